"""Adjustment of self times, which gprof rounds to 0.01 s, so that they sum to the total."""

from proftools.readers.gprof.report import MAX_ROUNDING_ERROR, Report

_DECIMALS = 6


def reconcile_self_times(report: Report, total: float) -> float:
    """Adjust `report.self_times` within its rounding error, and return the rest of `total`.

    A tick that two functions share is printed as 0.01 for both, so the printed times can exceed
    the total. The result is negative if they exceed it by more than rounding explains.
    """
    printed = report.self_times
    if round(total - sum(printed), _DECIMALS) == 0:
        return 0.0
    times = list(printed)
    for function, estimate in report.self_time_estimates.items():
        error = estimate - printed[function]
        times[function] += max(-MAX_ROUNDING_ERROR, min(error, MAX_ROUNDING_ERROR))
    residual = total - sum(times)
    # A larger shortfall is the time of functions that are omitted or printed as 0.00.
    if residual <= MAX_ROUNDING_ERROR:
        times = _distribute_residual(times, printed, residual)
    _replace_self_times(report, times)
    return round(total - sum(times), _DECIMALS)


def _distribute_residual(times: list[float], printed: list[float], residual: float) -> list[float]:
    """Add `residual` to the nonzero `times`, so that each still rounds to its `printed` value."""
    bound = MAX_ROUNDING_ERROR if residual > 0 else -MAX_ROUNDING_ERROR
    slacks = [
        max(0.0, value + bound) - time if time else 0.0
        for time, value in zip(times, printed, strict=True)
    ]
    total_slack = sum(slacks)
    fraction = max(0.0, min(1.0, residual / total_slack)) if total_slack else 0.0
    # Rounding the running sum keeps the errors of many rows from accumulating.
    result, running_sum, previous_sum = [], 0.0, 0.0
    for time, slack in zip(times, slacks, strict=True):
        if not time:
            result.append(0.0)
            continue
        running_sum += time + slack * fraction
        rounded_sum = round(running_sum, _DECIMALS)
        result.append(round(rounded_sum - previous_sum, _DECIMALS))
        previous_sum = rounded_sum
    return result


def _replace_self_times(report: Report, times: list[float]) -> None:
    """Set `report.self_times` to `times`, and update the totals and in-arcs to match."""
    changes = [time - printed for time, printed in zip(times, report.self_times, strict=True)]
    report.self_times = times
    for function, change in enumerate(changes):
        if change:
            report.total_times[function] = max(
                times[function], round(report.total_times[function] + change, _DECIMALS)
            )
    for arc, callee in enumerate(report.callees):
        if not changes[callee]:
            continue
        time, call_count = report.arc_times[arc], report.call_counts[callee]
        if time is not None and call_count:
            fraction = min(1, report.arc_call_counts[arc] / call_count)
            report.arc_times[arc] = max(0.0, round(time + changes[callee] * fraction, _DECIMALS))
