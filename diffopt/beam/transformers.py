"""A model of Hugging Face Transformers as a `StepModel`."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from ..arguments import ArgumentTypeError, signature_of
from ..kernels.selection import stable_argsort
from .generation_rules import rules_of
from .settings import listed

State = dict[str, Any]


def from_transformers(model: Any, input_ids: Tensor, attention_mask: Tensor | None = None) -> dict[str, Any]:
    """The keyword arguments of `beam_search` and the beam losses for this model and batch.

    They may be used any number of times. The start and end tokens come from `model.generation_config`, as do rules such
    as `no_repeat_ngram_size`. You add `beam`, `max_length` and `length_penalty`, which are `generate`'s `num_beams`,
    `max_new_tokens` and `length_penalty`.

    Args:
        model: An encoder-decoder or decoder-only model that can `generate`.
        input_ids: (batch, length): the encoder's input, or else the prompts, padded on either side.
        attention_mask: (batch, length), 0 for padding. By default, 0 for the padding token unless that also ends a
            text.
    """
    if not getattr(model, "can_generate", bool)():
        raise ArgumentTypeError(
            f"{type(model).__name__} cannot generate. Load it with AutoModelForCausalLM or AutoModelForSeq2SeqLM."
        )
    if not isinstance(input_ids, Tensor) or input_ids.ndim != 2 or input_ids.is_floating_point():
        raise ArgumentTypeError('input_ids must be a (batch, length) tensor of tokens, as with return_tensors="pt"')
    config = model.generation_config
    ends = listed(config.eos_token_id)
    if attention_mask is None:
        has_padding = config.pad_token_id not in (None, *ends)
        attention_mask = input_ids != config.pad_token_id if has_padding else torch.ones_like(input_ids)
    if attention_mask.shape != input_ids.shape or not attention_mask.any(1).all():
        raise ValueError("attention_mask must have the shape of input_ids, and leave a token in every row")
    mask = attention_mask.long()

    if model.config.is_encoder_decoder:
        start = config.bos_token_id if config.decoder_start_token_id is None else config.decoder_start_token_id
        arguments = {"model": _EncoderDecoder(model), "state": {"source": input_ids, "mask": mask}, "start": start}
        given, mask = torch.full_like(input_ids[:, :1], start), torch.ones_like(mask[:, :1])
    else:
        padding_first = stable_argsort(mask)
        given, mask = input_ids.gather(1, padding_first), mask.gather(1, padding_first)
        arguments = {"model": _DecoderOnly(model), "state": {"mask": mask}, "prompt": given}
    optional = {"rules": rules_of(config, given, mask.bool(), input_ids), "early_stopping": config.early_stopping}
    return arguments | {"end": ends or None} | {name: value for name, value in optional.items() if value}


class _Decoder:
    """It is fed tokens and not their embeddings, since some models scale those only when they look them up."""

    def __init__(self, model: Any) -> None:
        self.model = model
        # A wrapper, such as PEFT's, passes every argument on to the model inside.
        inner: Callable[[], Any] = getattr(model, "get_base_model", lambda: model)
        self.accepted = signature_of(type(inner()).forward).parameters
        self.cache_name = "cache" if "cache" in self.accepted else "past_key_values"

    def embed(self, tokens: Tensor) -> Tensor:
        return tokens

    def _run(self, cache: Any, **arguments: Any) -> tuple[Tensor, Any]:
        output = self.model(**arguments | {self.cache_name: cache}, use_cache=True, return_dict=True)
        if output.get(self.cache_name) is None:
            raise ValueError(
                f"{type(self.model).__name__} keeps no cache of keys and values, which the search needs. If it uses "
                "activation checkpointing, turn that off."
            )
        return output.logits[:, -1].float().log_softmax(1), output[self.cache_name]


class _EncoderDecoder(_Decoder):
    def read(self, tokens: Tensor, state: State) -> tuple[Tensor, State]:
        memory = self.model.get_encoder()(input_ids=state["source"], attention_mask=state["mask"])[0]
        return self._decode(tokens, {"memory": memory, "mask": state["mask"], "cache": None})

    def step(self, inputs: Tensor, state: State) -> tuple[Tensor, State]:
        return self._decode(inputs[:, None], state)

    def _decode(self, tokens: Tensor, state: State) -> tuple[Tensor, State]:
        encoded = {"encoder_outputs": (state["memory"],), "attention_mask": state["mask"]}
        scores, cache = self._run(state["cache"], **encoded, decoder_input_ids=tokens)
        return scores, state | {"cache": cache}


class _DecoderOnly(_Decoder):
    def read(self, tokens: Tensor, state: State) -> tuple[Tensor, State]:
        mask = state["mask"]
        if tokens.shape != mask.shape:
            raise ValueError(
                "A decoder-only model's prompt is its input_ids: give neither `start` nor another `prompt`"
            )
        return self._decode(tokens, mask, None)

    def step(self, inputs: Tensor, state: State) -> tuple[Tensor, State]:
        return self._decode(inputs[:, None], pad(state["mask"], (0, 1), value=1), state["cache"])

    def _decode(self, tokens: Tensor, mask: Tensor, cache: Any) -> tuple[Tensor, State]:
        positions = (mask.cumsum(1) - 1).clamp(min=0)[:, -tokens.shape[1] :]
        optional = {"position_ids": positions, "logits_to_keep": 1}
        accepted = {name: value for name, value in optional.items() if name in self.accepted}
        scores, cache = self._run(cache, input_ids=tokens, attention_mask=mask, **accepted)
        return scores, {"mask": mask, "cache": cache}
