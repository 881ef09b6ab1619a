"""The public `Comparison`."""

from dataclasses import replace
from typing import BinaryIO, Unpack

lazy from matplotlib.axes import Axes

from proftools.api.keywords import ComparisonOutputKeywords
from proftools.api.output import build_output_spec, render_notebook_svg, require_binary_stream
from proftools.api.profile import Profile
from proftools.errors import OptionError
from proftools.graph.thresholds import Thresholds
from proftools.pipeline.load import Path
from proftools.pipeline.save import choose_output_format, save_output, write_output
from proftools.writers.chart.options import RankedChartKeywords
from proftools.writers.registry import Subject, get_output_format
lazy from proftools.analysis.diff.gate import evaluate_gate
lazy from proftools.analysis.diff.result import ChangeRow, Diff, GateTarget, SortKey
lazy from proftools.writers.chart.writer import diff_chart
lazy from proftools.writers.common.diff_text import format_diff_summary


class Comparison:
    """The changes from one profile, or set of runs, to another."""

    def __init__(self, diff: Diff) -> None:
        self._diff = diff
        self.before = Profile(diff.before)
        self.after = Profile(diff.after)
        self.whole = diff.total_change
        """The change of the total: `before`, `after`, `delta`, `percent`, `noise`, `interval`."""
        self.before_runs = diff.before_runs
        """The `source`, `total` and `is_excluded` of each run."""
        self.after_runs = diff.after_runs
        self.verdict = diff.verdict
        """The result of `gate`, or None."""
        self.notes = diff.notes

    def functions(
        self, sort: SortKey = "self", threshold: float | None = None, limit: int | None = None
    ) -> list[ChangeRow]:
        """Return the rows of `prof-diff --json`, starting with the largest change in `sort`."""
        return [change.to_row() for change in self._diff.rank_functions(sort, threshold, limit)]

    def exceeds(self, percent: float, fail_on: GateTarget = "total") -> bool:
        """Return whether `fail_on` grew significantly, and by more than `percent`.

        Raises InputError if a profile is incomplete or a filter matches nothing on one side.
        """
        return evaluate_gate(self._diff, percent, fail_on).outcome == "regression"

    def gate(
        self, percent: float, fail_on: GateTarget = "total", threshold: float | None = None
    ) -> Comparison:
        """Return a copy whose `verdict` and outputs state the result of `--fail-over percent`.

        `threshold` is the minimum self cost of a gated function, as a percentage of the total.
        """
        if threshold is not None and fail_on != "function":
            raise OptionError("threshold", f"requires fail_on='function', got {fail_on!r}")
        verdict = evaluate_gate(self._diff, percent, fail_on, threshold)
        return Comparison(replace(self._diff, verdict=verdict))

    def chart(self, ax: Axes | None = None, **options: Unpack[RankedChartKeywords]) -> Axes:
        """Draw the largest changes on `ax`, or on a new figure, and return the Axes."""
        return diff_chart(self._diff, ax=ax, **options)

    def write(
        self,
        out: BinaryIO,
        to: str,
        node_threshold: float | None = None,
        edge_threshold: float | None = None,
        **options: Unpack[ComparisonOutputKeywords],
    ) -> list[str]:
        """Write the format `to` to the binary stream `out`, and return notes about the output."""
        output_format = get_output_format(to, Subject.COMPARISON)
        thresholds = Thresholds(node_threshold, edge_threshold)
        spec = build_output_spec(output_format, Subject.COMPARISON, thresholds, options)
        return write_output(self._diff, require_binary_stream(out), spec)

    def save(
        self,
        path: Path,
        to: str | None = None,
        node_threshold: float | None = None,
        edge_threshold: float | None = None,
        **options: Unpack[ComparisonOutputKeywords],
    ) -> list[str]:
        """Write the format `to`, or else that of the suffix, to `path`, and return notes."""
        output_format = choose_output_format(path, to, Subject.COMPARISON)
        thresholds = Thresholds(node_threshold, edge_threshold)
        spec = build_output_spec(output_format, Subject.COMPARISON, thresholds, options)
        return save_output(self._diff, path, spec)

    def __repr__(self) -> str:
        summary = format_diff_summary(self._diff)
        return f"<Comparison {self.before.source!r} to {self.after.source!r}. {summary}>"

    def _repr_svg_(self) -> str:
        return render_notebook_svg(self.write)
