"""The costs that a profile attributes to each function and to each call between two functions."""

from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from proftools.model.frames import Frame


class Edge(NamedTuple):
    """The calls from `caller` to `callee`, which are indices into `FunctionCosts.functions`."""

    caller: int
    callee: int
    cost: float | None
    """In a profile of arcs, None if the edge closes a cycle or passes through omitted functions."""
    call_count: int | None = None
    residual_cost: float = 0
    """The cost that passes through omitted functions."""
    recursive_cost: float | None = None
    """The measured cost of an arc that closes a cycle. It overlaps the cost of other edges."""


class FunctionCosts(NamedTuple):
    """One metric by function. All sequences are parallel to `functions`."""

    functions: Sequence[Frame]
    self_costs: Sequence[float]
    total_costs: Sequence[float]
    call_counts: Sequence[int | None]
    compute_edges: Callable[[Collection[int]], list[Edge]]
    """Return the edges among the given functions. Paths through others become residual edges."""
    recursive_call_counts: Sequence[int | None] | None = None
    """Each function's calls to itself, which `call_counts` excludes. None without call counts."""
    cycles: Sequence[int | None] | None = None
    """The cycle number of each mutually recursive function, from 1. None for exact stacks."""
