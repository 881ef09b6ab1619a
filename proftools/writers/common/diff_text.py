"""Text and color intensity for the changes in a comparison."""

from proftools.analysis.diff.result import Change, Diff, FunctionChange
from proftools.model.profile import get_event_name
from proftools.model.units import Unit, format_weight, get_symbol_unit

NOISE_MARK = "~"


def format_signed_weight(value: float, unit: Unit | None) -> str:
    """Format `value` in `unit` with an explicit sign."""
    if not value:
        return "0"
    text = format_weight(value, unit)
    return f"+{text}" if value > 0 else text


def format_relative_change(change: Change) -> str:
    """Format `change` as `+40.0%`, or as `×25` from tenfold on. A zero baseline gives ""."""
    percent = change.percent
    if percent is None:
        return ""
    if percent >= 900:
        return f"×{change.after / change.before:,.0f}"
    if 0 < abs(percent) < 0.05:
        return f"{percent:+.1g}%"
    return f"{percent:+.1f}%"


def format_interval(change: Change, unit: Unit | None) -> str:
    """Format the interval of `change` as `+3.1% to +8.0%`, in `unit` for growth from 0, or ""."""
    if not change.margin or change.interval is None:
        return ""
    if change.percent_interval is None:
        return " to ".join(format_signed_weight(bound, unit) for bound in change.interval)
    return " to ".join(f"{bound:+,.1f}%" for bound in change.percent_interval)


def describe_noise(diff: Diff) -> str:
    """Return the name of the noise that the tests of `diff` account for."""
    return "run-to-run variation" if diff.method == "runs" else "sampling noise"


def format_noise_mark(change: Change) -> str:
    """Return the suffix that marks `change` as within noise, or ""."""
    return f" {NOISE_MARK}" if change.noise and change.delta else ""


def format_status(row: FunctionChange) -> str:
    """Return `new`, `removed` or "", with `?` if sampling could have missed the function."""
    if not row.status:
        return ""
    if row.total_change.noise and row.calls_delta is None:
        return f"{row.status}?"
    return row.status


def format_before_after(change: Change, unit: Unit | None) -> str:
    """Format `change` as `950 ms → 1.2 s`, or as `80 → 95 ms` if the unit symbols are equal."""
    (before, _, before_symbol), (after, _, after_symbol) = (
        format_weight(cost, unit).partition(" ") for cost in (change.before, change.after)
    )
    if not change.after:
        after_symbol = before_symbol
    if not change.before or before_symbol == after_symbol or get_symbol_unit(unit) is None:
        before_symbol = ""
    return " ".join(filter(None, (before, before_symbol, "→", after, after_symbol)))


def format_diff_summary(diff: Diff) -> str:
    """Format the total of `diff`, as in `Total: 1.2 s → 1.5 s (+25.0%, within noise)`."""
    total_change, metric = diff.total_change, diff.after.metric
    is_filtered = max(total_change.before, total_change.after) < diff.larger_total * (1 - 1e-9)
    remarks = [format_relative_change(total_change) or "all new"]
    if total_change.noise is not None and total_change.delta:
        significant = "significant" if diff.method == "runs" else "beyond sampling noise"
        remarks.append("within noise" if total_change.noise else significant)
    if diff.method == "runs" and (interval := format_interval(total_change, metric.unit)):
        remarks.append(f"{diff.confidence:g}% interval {interval}")
    if diff.normalized:
        remarks.append("before is scaled to after's total")
    event_name = get_event_name(metric)
    event = "" if event_name in ("", "time", metric.unit) else f" of {event_name}"
    label = "Selected" if is_filtered else "Total"
    return (
        f"{label}: {format_before_after(total_change, metric.unit)}{event} ({', '.join(remarks)})"
    )


def compute_color_intensity(change: Change, max_delta: float) -> float:
    """Scale `change` by `max_delta` to -1..1. Noise is always paler than a significant change."""
    if not change.delta:
        return 0
    magnitude: float = min(1, abs(change.delta) / max_delta) ** 0.5
    if change.noise is not None:
        magnitude = 0.04 + 0.1 * magnitude if change.noise else 0.35 + 0.65 * magnitude
    return magnitude if change.delta > 0 else -magnitude
