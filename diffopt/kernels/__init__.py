"""The numerics: Numba loops for CPUs, each beside its plain torch twin. Nothing here is public."""
