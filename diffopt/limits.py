"""Refuse a request that cannot fit in memory, before anything is allocated."""

import os

from .arguments import whole_number
from .kernels.runtime import is_exporting

_max_entries = int(float(os.environ.get("DIFFOPT_MAX_ENTRIES", 2**30)))


def set_max_entries(entries: int) -> int:
    """Set how many entries a call's largest array may have, and return the old limit.

    The default is 2^30, or the environment variable `DIFFOPT_MAX_ENTRIES`. An array as large as the input is always
    allowed.

    Example:
        >>> old = set_max_entries(2**33)
        >>> set_max_entries(old)
        8589934592
    """
    global _max_entries
    old, _max_entries = _max_entries, whole_number("entries", entries, 1)
    return old


def fits(entries: int, given: int) -> bool:
    if is_exporting():  # The comparison would become a bound on the exported graph's batch size.
        return True
    return entries <= _max_entries or entries <= given


def refusal(what: str, entries: int, shape: tuple[int, ...], remedy: str) -> ValueError:
    return ValueError(
        f"{what} of scores shaped {shape} needs an array of {entries:,} entries ({entries * 4 / 1e9:,.0f} GB or more), "
        f"and the limit is {_max_entries:,}. {remedy} Or raise the limit with diffopt.set_max_entries."
    )
