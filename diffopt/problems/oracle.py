"""A user's own solver as a problem."""

import multiprocessing
from collections.abc import Callable
from functools import partial
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from ..arguments import ArgumentTypeError, boolean, one_of, whole_number
from ..kernels.runtime import Handle, Kernel, target_of
from .base import LinearProblem

Arrays = Literal["auto", "torch", "numpy"]


class Oracle(LinearProblem):
    """Any function that returns the best answer to scores or costs.

    The answer has the input's shape and optimises its inner product with the input. (`Perturbed` also smooths
    functions that do neither, outside `torch.compile`.) `fn` is never given NaN. It sees a masked entry as `-inf`
    when maximising and `+inf` when minimising. Build an Oracle outside a compiled function.

    Args:
        fn: The solver, in torch or NumPy.
        sense: Whether it maximises or minimises.
        event_dims: How many trailing dimensions of the input make one instance.
        batched: Whether `fn` takes a stack of instances, or one at a time.
        arrays: What `fn` is given. "auto" offers a tensor, and a NumPy array if that raises.
        workers: Processes that share the instances, for a slow `fn`. They start on first use, and one that dies
            is replaced. With 0 it runs in this process.

    Example:
        >>> positives = Oracle(lambda scores: scores > 0)
        >>> positives.solve(torch.tensor([0.3, -1.0, 2.0]))
        tensor([1., 0., 1.])
    """

    may_be_heuristic = True
    takes_float64 = False

    def __init__(
        self,
        fn: Callable[[Any], Any],
        sense: Literal["max", "min"] = "max",
        event_dims: int = 1,
        batched: bool = True,
        *,
        arrays: Arrays = "auto",
        workers: int = 0,
    ) -> None:
        if not callable(fn):
            raise ArgumentTypeError(f"fn must be a function from scores to the best answer, got {fn!r}")
        self.sense = one_of("sense", sense, ("max", "min"))
        self.event_dims = whole_number("event_dims", event_dims, 1)
        arrays = one_of("arrays", arrays, ("auto", "torch", "numpy"))
        self._caller = Handle(_Caller(fn, boolean("batched", batched), arrays, whole_number("workers", workers, 0)))
        self._caller_key = self._caller.key

    def exact(self, scores: Tensor, mask: Tensor) -> Tensor:
        (answers,) = _ORACLE(scores.detach().masked_fill(~mask, self.absent), self._caller_key)
        return answers * mask if answers.shape == mask.shape else answers


class _Caller:
    """Calls the function, here or in a pool of workers that lives as long as the Oracle."""

    def __init__(self, fn: Callable[[Any], Any], batched: bool, arrays: Arrays, workers: int) -> None:
        self.settings = (fn, batched, arrays, workers)
        self.solve = partial(_solve, fn, batched, arrays)
        self.workers = workers
        self.pools: dict[int | None, Any] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return _Caller, self.settings

    def __call__(self, scores: Tensor) -> Tensor:
        process = multiprocessing.current_process()
        if len(scores) == 0:
            return torch.empty_like(scores)
        if self.workers == 0 or process.daemon:  # A data loader's worker may not have children.
            return self.solve(scores)
        if process.pid not in self.pools:
            from ..kernels.runtime.processes import WorkerPool  # Importing joblib would slow `import diffopt`.

            self.pools[process.pid] = WorkerPool(self.workers, {"OMP_NUM_THREADS": "1"})
        shares = [share.numpy(force=True) for share in scores.chunk(4 * self.workers)]
        answers = self.pools[process.pid].map(partial(_solve_array, self.solve), shares)
        return torch.from_numpy(np.concatenate(answers)).to(scores.device)


def _solve_array(solve: Callable[[Tensor], Tensor], scores: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    return solve(torch.from_numpy(scores)).numpy(force=True)


def _solve(fn: Callable[[Any], Any], batched: bool, arrays: Arrays, scores: Tensor) -> Tensor:
    if arrays == "auto":
        try:
            return _solve(fn, batched, "torch", scores.clone())
        except (TypeError, AttributeError, ValueError, RuntimeError) as with_tensor:
            try:
                return _solve(fn, batched, "numpy", scores)
            except Exception as with_array:
                with_tensor.add_note(f"Given a NumPy array instead of a tensor, the oracle raised {with_array!r}")
            raise
    given = scores.numpy(force=True) if arrays == "numpy" else scores
    if not batched:
        return torch.stack([_as_answer(fn(instance), scores) for instance in given])
    answers = _as_answer(fn(given), scores)
    if answers.shape[:1] != scores.shape[:1]:
        raise ValueError(
            f"The oracle returned shape {tuple(answers.shape)} for a batch of shape {tuple(scores.shape)}; "
            "if it solves one instance at a time, pass batched=False"
        )
    return answers


def _as_answer(answer: Any, scores: Tensor) -> Tensor:
    if answer is None:
        raise ValueError("The oracle returned None; it must return an answer for every instance")
    tensor = answer if isinstance(answer, Tensor) else torch.from_numpy(np.array(answer))
    return tensor.to(scores.device, scores.dtype, copy=True)


_ORACLE = Kernel(
    "oracle",
    allocate=lambda scores, key: [scores.new_empty(scores.shape)],
    portable=lambda scores, key: [target_of(key)(scores)],
)
