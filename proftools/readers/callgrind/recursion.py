"""valgrind's recursion levels: `fib'2` is `fib` where it is already on the stack."""

from collections.abc import Iterable
from typing import Any

from proftools.arrays.interner import Interner
from proftools.model.profile import ArcCosts, Arcs
from proftools.readers.callgrind.parser import FunctionKey


def get_base_function_name(key: FunctionKey) -> bytes | None:
    """Return the name in `key` without its level suffix, or None if it has no suffix."""
    name, _, level = key.name.rpartition(b"'")
    return name if name and level.isdigit() else None


def merge_recursion_levels(
    keys: list[FunctionKey], arcs: Arcs
) -> tuple[list[FunctionKey], Arcs, list[int]]:
    """Merge the recursion levels of each function in `keys` and `arcs`.

    The outermost level never nests, so its total is exact. Return the merged keys, their arcs, and
    the new index of each of `keys`.
    """
    base_names = list(map(get_base_function_name, keys))
    merged_ids: Interner[FunctionKey] = Interner()
    new_indices = [
        merged_ids[key._replace(name=name) if name else key]
        for key, name in zip(keys, base_names, strict=True)
    ]
    arc_ids: Interner[tuple[int, int]] = Interner()
    new_arc_indices = [
        arc_ids[new_indices[caller], new_indices[callee]]
        for caller, callee in zip(arcs.callers, arcs.callees, strict=True)
    ]
    arcs_from_outermost = [arc for arc, caller in enumerate(arcs.callers) if not base_names[caller]]
    arcs_to_outermost = [arc for arc, callee in enumerate(arcs.callees) if not base_names[callee]]
    outermost = [function for function, name in enumerate(base_names) if not name]
    callers, callees = [caller for caller, _ in arc_ids], [callee for _, callee in arc_ids]
    costs = []
    for metric_costs in arcs.costs:
        self_costs = sum_selected(
            new_indices, metric_costs.self_costs, range(len(keys)), len(merged_ids)
        )
        totals, profile_total = (
            sum_selected(new_indices, metric_costs.self_costs, outermost, len(merged_ids)),
            sum(self_costs),
        )
        # Calls out of an outermost level cannot nest, nor can calls into one.
        out_costs = sum_selected(
            new_arc_indices, metric_costs.arc_costs, arcs_from_outermost, len(arc_ids)
        )
        in_costs = sum_selected(
            new_arc_indices, metric_costs.arc_costs, arcs_to_outermost, len(arc_ids)
        )
        for caller, cost in zip(callers, out_costs, strict=True):
            totals[caller] += cost
        totals = [min(profile_total, max(pair)) for pair in zip(self_costs, totals, strict=True)]
        costs.append(
            ArcCosts(self_costs, totals, list(map(max, out_costs, in_costs, strict=False)))
        )
    counts = sum_selected(
        new_arc_indices, arcs.arc_call_counts, range(len(new_arc_indices)), len(arc_ids)
    )
    return list(merged_ids), Arcs(callers, callees, counts, [], tuple(costs)), new_indices


def sum_selected(
    group_by_index: list[int], values: Any, indices: Iterable[int], group_count: int
) -> list[Any]:
    """Sum the `values` at `indices` into `group_count` groups, according to `group_by_index`."""
    sums = [0] * group_count
    for index in indices:
        sums[group_by_index[index]] += values[index]
    return sums
