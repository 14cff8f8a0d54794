"""Tell from a metric's name whether a higher score is better.

A wrong guess reverses every verdict, so a name counts only if it is a known measure, such as `mean_path_error`.
One that is merely about such a measure, such as `error_reduction` or `missed_hits`, tells nothing.
"""

import itertools
import re


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_TO_LOWER = _words("loss error errors regret mse rmse mae nll perplexity mismatch cost_ratio")
_TO_RAISE = _words(
    "acc accuracy hit hits f1 auc auroc precision recall map ndcg mrr bleu r2 spearman kendall correlation reward "
    "likelihood exact identical optimal attachment"
)
_NEGATIONS = _words("neg negative")
# These say where or how a measure was taken, so they may follow it.
_PREPOSITIONS = _words("at on per for in to from until")
_QUALIFIERS = _words("rate score match mean avg macro micro weighted top k val test percent")
# These may turn a measure round.
_REVERSING = _words(
    "no non not minus inv inverse false wrong miss missed missing lost dropped gap drop avoided saved reduced zero"
)


def direction_of(name: str) -> bool | None:
    """Return whether a higher score is better, or None if the name does not tell."""
    if name in ("score", "whole_sentences") or name.startswith("span_f1_"):  # The last two are a tagger's.
        return True
    words = _words_in(name)
    if len(words) > 1 and words[0] in _NEGATIONS:
        direction = direction_of("_".join(words[1:]))
        # A "negative recall" may be that of the negative class.
        is_negation = direction is False or words[-1] == "likelihood"
        return not direction if is_negation and direction is not None else None
    subject = itertools.takewhile(lambda word: word not in _PREPOSITIONS, words)
    measure = [word for word in subject if re.sub(r"\d", "", word) not in {"", *_QUALIFIERS}]
    is_mixed = not _TO_LOWER.isdisjoint(words) and not _TO_RAISE.isdisjoint(words)
    if not measure or is_mixed or words[0] == "1" or not _REVERSING.isdisjoint(words):
        return None
    return True if measure[-1] in _TO_RAISE else False if measure[-1] in _TO_LOWER else None


def assumed_direction(name: str) -> bool:
    """Return the direction under `higher_is_better: assume`, which lowers only what mentions a loss or an error."""
    direction = direction_of(name)
    if direction is not None:
        return direction
    return name.lower().startswith("neg") or _TO_LOWER.isdisjoint(_words_in(name))


def _words_in(name: str) -> list[str]:
    return re.findall("cost_ratio|[a-z0-9]+", name.lower())
