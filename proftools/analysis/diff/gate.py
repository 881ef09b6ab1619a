"""The regression gate: whether the growth in a comparison is over a limit."""

import math
from typing import NamedTuple, get_args

from proftools.analysis.diff.change import Change
from proftools.analysis.diff.result import Diff, GateTarget, Outcome, Verdict
from proftools.analysis.diff.significance import compute_normal_critical_value
from proftools.errors import InputError, OptionError, UnsupportedError, UsageError
from proftools.graph.thresholds import compute_cutoff
from proftools.model.frames import Frame
from proftools.model.waits import IDLE_THREADS

DEFAULT_FUNCTION_THRESHOLD = 1.0
"""A function is gated if its self cost is at least this percentage of the total."""
_MIN_SUGGESTED_RUNS = 5
_POWER_QUANTILE = 0.8416
"""The normal quantile for a power of 80%."""


class _Candidate(NamedTuple):
    """A gated change. `frame` is None for a total."""

    change: Change
    frame: Frame | None = None


def evaluate_gate(
    diff: Diff, percent: float, fail_on: GateTarget = "total", threshold: float | None = None
) -> Verdict:
    """Return whether `fail_on` grew by more than `percent`.

    With `function`, `threshold` is the minimum self cost as a percentage of the total. Raise
    `InputError` if data is missing, which could hide the growth.
    """
    if not 0 <= percent < math.inf:
        raise OptionError("percent", f"must be finite and at least 0, got {percent:g}")
    if fail_on not in get_args(GateTarget):
        raise OptionError("fail_on", f"must be 'total', 'function' or 'calls', got {fail_on!r}")
    cutoff: float = 0
    if fail_on == "total":
        candidates = _list_total_candidates(diff)
    elif fail_on == "calls":
        candidates = _list_call_candidates(diff)
    else:
        threshold = DEFAULT_FUNCTION_THRESHOLD if threshold is None else threshold
        cutoff = compute_cutoff(threshold, max(diff.total_change.before, diff.total_change.after))
        candidates = _list_function_candidates(diff, cutoff)
    # Call counts are complete even if a run was too short to be sampled.
    if reasons := diff.missing_data + (() if fail_on == "calls" else diff.missing_costs):
        raise InputError(f"no verdict on incomplete data: {reasons[0]}")
    if not candidates:
        raise UnsupportedError(
            f"no function has a self cost of {threshold:g}% of the total; lower -n"
        )
    return _choose_verdict(candidates, percent, fail_on, cutoff)


def _list_total_candidates(diff: Diff) -> list[_Candidate]:
    change = diff.total_change
    if diff.normalized and all(
        math.isclose(total, diff.larger_total) for total in (change.before, change.after)
    ):
        raise UsageError(
            "--normalize makes the totals equal, so no growth of the total can be detected; "
            "omit it, or select a part with --focus and without --relative"
        )
    return [_Candidate(change)]


def _list_function_candidates(diff: Diff, cutoff: float) -> list[_Candidate]:
    """List the self costs of at least `cutoff`. That of idle threads only reflects the duration."""
    return [
        _Candidate(row.self_change, row.frame)
        for row in diff.functions
        if max(row.self_change.before, row.self_change.after) >= cutoff
        and row.frame.name != IDLE_THREADS.name
    ]


def _list_call_candidates(diff: Diff) -> list[_Candidate]:
    """List the call count of each function that was called before, and the sum of all calls."""
    if diff.calls_change is None:
        raise UnsupportedError(
            f"{diff.before.source} and {diff.after.source} do not both count calls; "
            "use --fail-on function, or profiles from gprof, callgrind or cProfile"
        )
    candidates = [
        _Candidate(row.calls_change, row.frame)
        for row in diff.functions
        if row.calls_change is not None and row.calls_change.before
    ]
    return [*candidates, _Candidate(diff.calls_change)]


def _choose_verdict(
    candidates: list[_Candidate], percent: float, fail_on: GateTarget, cutoff: float
) -> Verdict:
    """Return the verdict of the most severe of `candidates`.

    Among many functions some are always over the limit by chance, so growth that is not
    significant makes the verdict inconclusive only if it is at least `cutoff`.
    """
    candidates = sorted(candidates, key=lambda candidate: -candidate.change.delta)
    over_limit = [
        candidate
        for candidate in candidates
        if candidate.change.percent is None or candidate.change.percent > percent
    ]
    outcome: Outcome
    if matches := [candidate for candidate in over_limit if candidate.change.is_significant]:
        outcome = "regression"
    elif matches := [candidate for candidate in over_limit if candidate.change.delta >= cutoff]:
        outcome = "inconclusive"
    else:
        outcome = "pass"
        matches = [
            candidate for candidate in candidates if _may_exceed_limit(candidate.change, percent)
        ]
    change, frame = (matches or candidates)[0]
    return Verdict(
        outcome=outcome,
        limit=percent,
        fail_on=fail_on,
        change=change,
        function=frame,
        excludes_regression=not matches,
        required_runs=_estimate_required_runs(change) if outcome == "inconclusive" else None,
    )


def _may_exceed_limit(change: Change, percent: float) -> bool:
    """Return whether the confidence interval of `change` extends past `percent`."""
    if not change.margin:
        return False
    return change.delta + change.margin > change.before * percent / 100


def _estimate_required_runs(change: Change) -> int:
    """Return the runs per side that would make `change` significant with a probability of 80%."""
    old_count, new_count = len(change.before_runs) or 1, len(change.after_runs) or 1
    harmonic_mean = 2 / (1 / old_count + 1 / new_count)
    critical = compute_normal_critical_value(change.alpha)
    ratio = (critical + _POWER_QUANTILE) * change.standard_error / change.delta
    # The second term corrects the normal approximation of the t-test (Guenther, 1981).
    run_count = math.ceil(harmonic_mean * ratio**2 + critical**2 / 2)
    return max(run_count, min(old_count, new_count) + 1, _MIN_SUGGESTED_RUNS)
