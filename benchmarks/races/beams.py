"""Beam search on pretrained models, which are downloaded."""

from collections.abc import Iterator

import torch

import diffopt

from ..harness import Side
from .race import Race

_TEXTS = [
    "The house is wonderful.",
    "Two dogs are playing with a red ball in the garden behind the old church.",
    "A man in a blue shirt is standing on a ladder and cleaning a window.",
    "Nobody knew why the train was late.",
]


def transformers_search(device: torch.device) -> Iterator[Race]:
    """The error is that of the best hypothesis's score, from `generate`'s."""
    import transformers as hf

    for name, loader, prefix, side in (
        ("google-t5/t5-small", hf.AutoModelForSeq2SeqLM, "translate English to German: ", "right"),
        ("distilbert/distilgpt2", hf.AutoModelForCausalLM, "", "left"),
    ):
        model = loader.from_pretrained(name).to(device)
        tokenizer = hf.AutoTokenizer.from_pretrained(name, padding_side=side)
        tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
        given = tokenizer([prefix + text for text in _TEXTS], padding=True, return_tensors="pt").to(device)

        @torch.no_grad()
        def ours(model=model, given=given):
            arguments = diffopt.from_transformers(model, given.input_ids, given.attention_mask)
            return diffopt.beam_search(**arguments, beam=4, max_length=24, length_penalty=1.0).scores[:, 0]

        def theirs(model=model, given=given, **more):
            return model.generate(**given, num_beams=4, max_new_tokens=24, length_penalty=1.0, **more)

        truth = theirs(output_scores=True, return_dict_in_generate=True).sequences_scores.double()
        sides = Side("diffopt", ours, truth), Side("`generate`", theirs)
        yield Race(f"Beam search on {name.partition('/')[2]}", "4 inputs, beam 4, 24 steps", *sides, 1 / 1.2)
