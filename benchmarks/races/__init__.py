"""What is measured against what. Each function yields races on one device."""

from . import decisions, orders, runtime

RACES = [
    orders.soft_topk,
    orders.sorted_topk,
    orders.entropic_ranks,
    orders.everyday_calls,
    orders.one_long_row,
    orders.attention,
    orders.lap_sum,
    orders.projection,
    orders.sorting_network,
    decisions.sparse_matching,
    decisions.grid_paths,
    decisions.graph_paths,
    runtime.threads,
    runtime.twins,
    runtime.triton_kernels,
]
