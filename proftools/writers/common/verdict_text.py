"""Text for the verdict of the regression gate, and for the tests on which it is based."""

from collections.abc import Callable

from proftools.analysis.diff.result import Diff, Verdict
from proftools.model.names import truncate_middle
from proftools.model.units import format_count, get_symbol_unit
from proftools.writers.common.diff_text import (
    describe_noise,
    format_before_after,
    format_interval,
    format_relative_change,
)

_MAX_NAME_LENGTH = 200
_REPEAT_ADVICE = "pass several runs to --before and --after"


def describe_method(diff: Diff) -> str:
    """Return sentences that state what was tested in `diff`, and how to test the rest."""
    match diff.method:
        case "runs" if diff.is_paired:
            return f"Costs are means per run, from {len(diff.before_runs)} pairs of runs."
        case "runs":
            before = format_count(len(diff.before_runs), "run")
            return (
                f"Costs are means per run, from {before} before and {len(diff.after_runs)} after."
            )
        case "sampling":
            return (
                "Only sampling noise was tested. "
                f"To test run-to-run variation too, {_REPEAT_ADVICE}."
            )
        case "exact":
            return "The costs are exact event counts."
        case "untested":
            return f"Noise was not tested. To test run-to-run variation, {_REPEAT_ADVICE}."


def format_verdict(diff: Diff, quote_name: Callable[[str], str] = str) -> str:
    """Return sentences with the verdict of `diff`, the deciding change, its interval and the limit.

    `quote_name` formats the name of a function.
    """
    verdict = diff.verdict
    assert verdict is not None
    change = verdict.change
    unit = None if verdict.fail_on == "calls" else get_symbol_unit(diff.after.metric.unit)
    details = format_before_after(change, unit)
    if interval := format_interval(change, unit):
        details += f"; {diff.confidence:g}% confidence interval {interval}"
    elif change.margin == 0:
        details += "; exact"
    else:
        details += "; no confidence interval"
    growth = f"changed by {format_relative_change(change)}" if change.before else "is new"
    subject = _describe_subject(verdict, quote_name)
    return (
        f"{verdict.outcome.capitalize()}: {subject} {growth} ({details}). "
        f"{_explain_outcome(diff, verdict)}"
    )


def _describe_subject(verdict: Verdict, quote_name: Callable[[str], str]) -> str:
    if verdict.function is None:
        return "the total call count" if verdict.fail_on == "calls" else "the total"
    name = quote_name(truncate_middle(verdict.function.name, _MAX_NAME_LENGTH))
    return f"the {'call count' if verdict.fail_on == 'calls' else 'self cost'} of {name}"


def _explain_outcome(diff: Diff, verdict: Verdict) -> str:
    limit = f"the limit of {verdict.limit:g}%"
    if verdict.outcome == "regression":
        if not verdict.change.margin:
            return f"This is over {limit}."
        return f"This is over {limit} and beyond {describe_noise(diff)}."
    if verdict.outcome == "inconclusive":
        return (
            f"This is over {limit} but within {describe_noise(diff)}. "
            f"About {verdict.required_runs:,} runs per side would decide it."
        )
    text = f"This is within {limit}"
    if verdict.fail_on != "total":
        text = f"No function is significantly over {limit}"
    if verdict.excludes_regression:
        return f"{text}."
    return f"{text}, but the interval is too wide to exclude a regression; record more runs."
