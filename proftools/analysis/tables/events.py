"""The table of functions with the costs of several events side by side."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from proftools.analysis.filters.apply import select_event
from proftools.errors import OptionError
from proftools.graph.costs import compute_costs
from proftools.graph.thresholds import compute_cutoff, limit_rows
from proftools.model.frames import get_function_key
from proftools.model.profile import Metric, ProfileData
from proftools.model.units import compute_percentage

type EventRow = dict[str, Any]
"""`name`, `module` and `inlined`, `self` and `total` of the active event, and `EVENT_self` and
`EVENT_total` of each event."""


def select_metrics(profile: ProfileData, events: Sequence[str] | None) -> list[Metric]:
    """Return the metrics of `profile` that `events` name, or all of them if it is None."""
    if events is None:
        return list(profile.metrics)
    if isinstance(events, str) or not events:
        raise OptionError("events", f"must be a list of event names, got {events!r}")
    return list(dict.fromkeys(select_event(profile, event).metric for event in events))


def build_event_table(
    profile: ProfileData,
    metrics: Sequence[Metric],
    sort: str = "self",
    threshold: float | None = None,
    limit: int | None = None,
) -> list[EventRow]:
    """Return up to `limit` functions whose total in any of `metrics` reaches `threshold` percent.

    They are ordered by the `sort` cost of the active event, and then by their largest share.
    """
    if sort not in ("self", "total"):
        raise OptionError("sort", f"must be self or total for several events, got {sort!r}")
    zeros = {f"{metric.name}_{key}": 0 for metric in metrics for key in ("self", "total")}
    rows: dict[tuple[str, str | None, int], EventRow] = {}
    selected_keys = set()
    for metric in dict.fromkeys([*metrics, profile.metric]):
        costs = compute_costs(replace(profile, metric_index=profile.metrics.index(metric)))
        cutoff = compute_cutoff(threshold, metric.total)
        for frame, self_cost, total in zip(
            costs.functions, costs.self_costs, costs.total_costs, strict=True
        ):
            if not total or frame.kind == "elided":
                continue
            key = get_function_key(frame)
            row = rows.setdefault(
                key,
                {"name": frame.name, "module": frame.module, "self": 0, "total": 0}
                | zeros
                | {"inlined": frame.inlined},
            )
            if metric == profile.metric:
                row |= {"self": self_cost, "total": total}
            if metric in metrics:
                row |= {f"{metric.name}_self": self_cost, f"{metric.name}_total": total}
                if total >= cutoff:
                    selected_keys.add(key)

    def get_sort_key(row: EventRow) -> tuple[Any, ...]:
        share = max(compute_percentage(row[f"{m.name}_{sort}"], m.total) for m in metrics)
        return -row[sort], -share, -row["self"], -row["total"], row["name"], row["module"] or ""

    selected_rows = (row for key, row in rows.items() if key in selected_keys)
    return limit_rows(sorted(selected_rows, key=get_sort_key), limit)
