"""Tasks that decode by a beam search, in the way that does best on validation."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, Literal, get_args

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from diffopt import beam_search
from diffopt.arguments import one_of, real_number, whole_number
from diffopt.beam import Merge
from diffopt.losses import BeamLoss, CrossEntropyLoss
from diffopt.problems import Argmax
from diffopt.solvers import DifferentiableSolver

from ..data.batches import Batch
from ..training.optimizers import OptimizerSpec, SchedulerSpec
from ..training.task import LossSpec, Task

Decoding = Literal["best", "log-probabilities", "raw", "greedy"]
_DECODINGS = get_args(Decoding)[1:]


def normalised(scores: Tensor, share: float) -> Tensor:
    """Subtract this share of each row's log-sum-exp. That leaves raw scores at 0, and log-probabilities at 1."""
    if share == 0:
        return scores
    return scores.log_softmax(1) if share == 1 else scores - share * scores.logsumexp(1, keepdim=True)


class ChoosesDecoding(Task):
    """A task that validates several ways of decoding, and then tests and predicts with the best.

    A subclass sets `decodings`, registers the buffer `best_decoding` with an index into them, and writes `evaluate_as`.
    """

    decodings: Sequence[Any]
    best_decoding: Tensor

    @abstractmethod
    def evaluate_as(self, batch: Batch, decoding: Any) -> tuple[Tensor, ...]:
        """Decode a batch in this way, and return the arguments for the metric's `update`."""

    @property
    def chosen_decoding(self) -> Any:
        return self.decodings[min(int(self.best_decoding), len(self.decodings) - 1)]

    def evaluate(self, batch: Batch) -> tuple[Tensor, ...]:
        return self.evaluate_as(batch, self.chosen_decoding)

    def on_validation_epoch_start(self) -> None:
        self._by_decoding = [self.make_metrics().to(self.device) for _ in self.decodings]

    def validation_step(self, batch: Batch, index: int) -> None:
        for decoding, metrics in zip(self.decodings, self._by_decoding, strict=True):
            metrics.update(*self.evaluate_as(batch, decoding))

    def on_validation_epoch_end(self) -> None:
        scores = [float(each.compute()[self.headline]) for each in self._by_decoding]
        best = scores.index(max(scores))
        self.best_decoding = torch.tensor(best, device=self.device)
        self._log_metrics("val", self._by_decoding[best])


class BeamTask(ChoosesDecoding):
    """A task that decides word by word from left to right, trained by teacher forcing or through the beam.

    A subclass writes `search` and `forced_scores`. A batch's second tensor is 0 after each sentence's end, and its
    third holds the right decisions.
    """

    def __init__(
        self,
        solver: DifferentiableSolver | None,
        loss: LossSpec,
        optimizer: OptimizerSpec,
        scheduler: SchedulerSpec,
        beam: int,
        merge: Merge,
        self_normalise: float,
        decoding: Decoding,
        normalisation: float,
    ) -> None:
        super().__init__(solver, loss, optimizer, scheduler=scheduler)
        if not isinstance(self.criterion, BeamLoss | CrossEntropyLoss):
            raise ValueError(
                f"{type(self).__name__} needs CrossEntropyLoss or a BeamLoss, got {type(self.criterion).__name__}"
            )
        self.beam, self.merge = whole_number("beam", beam, 1), one_of("merge", merge, get_args(Merge))
        self.self_normalise = real_number("self_normalise", self_normalise, 0)
        self.decoding = one_of("decoding", decoding, get_args(Decoding))
        self.normalisation = real_number("normalisation", normalisation, 0, 1)
        self.decodings = _DECODINGS if decoding == "best" else [decoding]
        self.register_buffer("best_decoding", torch.tensor(0))

    @abstractmethod
    def search(self, batch: Batch, normalisation: float) -> dict[str, Any]:
        """Return the `model`, `state` and `start` of a beam search over scores that are `normalised` by this share."""

    @abstractmethod
    def forced_scores(self, batch: Batch) -> Tensor:
        """Return the (sentences, words, choices) scores of each step under teacher forcing."""

    def batch_loss(self, batch: Batch) -> Tensor:
        mask, target = batch[1] != 0, batch[2]
        if isinstance(self.criterion, BeamLoss):
            search = self.search(batch, normalisation=0)
            loss: Tensor = self.criterion(target=target, mask=mask, beam=self.beam, merge=self.merge, **search)
            return loss
        scores = self.forced_scores(batch)[mask]
        loss = self.apply_loss(Argmax(), scores, nn.functional.one_hot(target[mask], scores.shape[1]))
        for_each_word: Tensor = loss + self.self_normalise * scores.logsumexp(1).square().mean()
        return for_each_word * mask.sum() / len(mask)

    def decisions(self, batch: Batch, decoding: str) -> Tensor:
        """Decode a batch, and return the (sentences, words) indices of the choices."""
        if len(batch[0]) == 0:
            return batch[1]
        search = self.search(batch, 1 if decoding == "log-probabilities" else self.normalisation)
        longest = batch[1].shape[1]
        beam, lengths = 1 if decoding == "greedy" else self.beam, (batch[1] != 0).sum(1)
        found = beam_search(**search, beam=beam, max_length=longest, lengths=lengths).tokens[:, 0]
        return pad(found, (0, longest - found.shape[1]))
