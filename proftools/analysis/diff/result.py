"""The result of a comparison."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypedDict, get_args

from proftools.analysis.diff.change import Change as Change
from proftools.errors import OptionError
from proftools.graph.thresholds import compute_cutoff, limit_rows
from proftools.model.frames import Frame
from proftools.model.profile import ProfileData
lazy from proftools.analysis.diff.overlay import overlay_profiles

SortKey = Literal["self", "total"]
GateTarget = Literal["total", "function", "calls"]
type FunctionStatus = Literal["new", "removed"]
type Outcome = Literal["pass", "inconclusive", "regression"]
type Method = Literal["runs", "sampling", "exact", "untested"]


def validate_sort_key(sort: SortKey) -> SortKey:
    """Return `sort`, or raise `OptionError` if it is not a `SortKey`."""
    if sort not in get_args(SortKey):
        raise OptionError("sort", f"must be 'self' or 'total', got {sort!r}")
    return sort


class ChangeRow(TypedDict):
    """A `FunctionChange` with the keys of the JSON and CSV outputs."""

    name: str
    module: str | None
    self_before: float
    self_after: float
    self_change: float
    self_noise: bool | None
    total_before: float
    total_after: float
    total_change: float
    total_noise: bool | None
    calls_before: int | None
    calls_after: int | None
    status: FunctionStatus | None
    self_change_low: float | None
    self_change_high: float | None
    total_change_low: float | None
    total_change_high: float | None


class FunctionChange(NamedTuple):
    """The costs and call counts of one function in both profiles."""

    frame: Frame
    self_change: Change = Change(0, 0)
    total_change: Change = Change(0, 0)
    calls_before: int | None = None
    calls_after: int | None = None
    status: FunctionStatus | None = None
    calls_change: Change | None = None
    """The unrounded call counts and their test, or None unless both sides count calls."""

    def get_change(self, sort: SortKey) -> Change:
        return self.self_change if sort == "self" else self.total_change

    @property
    def calls_delta(self) -> int | None:
        """The change in the call count, or None unless both profiles count calls."""
        if self.calls_before is None or self.calls_after is None:
            return None
        return self.calls_after - self.calls_before

    def to_row(self) -> ChangeRow:
        self_low, self_high = self.self_change.interval or (None, None)
        total_low, total_high = self.total_change.interval or (None, None)
        return {
            "name": self.frame.name,
            "module": self.frame.module,
            "self_before": self.self_change.before,
            "self_after": self.self_change.after,
            "self_change": self.self_change.delta,
            "self_noise": self.self_change.noise,
            "total_before": self.total_change.before,
            "total_after": self.total_change.after,
            "total_change": self.total_change.delta,
            "total_noise": self.total_change.noise,
            "calls_before": self.calls_before,
            "calls_after": self.calls_after,
            "status": self.status,
            "self_change_low": self_low,
            "self_change_high": self_high,
            "total_change_low": total_low,
            "total_change_high": total_high,
        }


class Changes(NamedTuple):
    """All changes in a comparison."""

    total: Change
    functions: list[FunctionChange]
    calls: Change | None


@dataclass(eq=False)
class LazyChanges:
    """Changes that are computed on first use, because outputs of stacks do not need them."""

    value: Changes | Callable[[], Changes]

    def resolve(self) -> Changes:
        if not isinstance(self.value, Changes):
            self.value = self.value()
        return self.value


class Run(NamedTuple):
    """One of the profiles on one side of a comparison."""

    source: str
    total: float
    is_excluded: bool = False
    """Whether the means omit this run, because it or its pair is an outlier."""


class Verdict(NamedTuple):
    """The result of the regression gate."""

    outcome: Outcome
    """`regression` and `inconclusive` are over the limit, and only the first is significant."""
    limit: float
    """The permitted growth in percent."""
    fail_on: GateTarget
    change: Change
    """The change that determined the outcome."""
    function: Frame | None
    """The function of `change`, or None for a total."""
    excludes_regression: bool
    """Whether no gated change has a confidence interval that extends past the limit."""
    required_runs: int | None
    """For an inconclusive outcome, about how many runs per side would decide it."""


@dataclass(frozen=True, eq=False, repr=False)
class Diff:
    """Two profiles in a common unit, with equal frames for matching functions, and the changes.

    With several runs, `before` and `after` are the means of the runs that are not excluded.
    """

    before: ProfileData
    after: ProfileData
    total_change: Change
    """The cost that remains after the filters."""
    changes: LazyChanges
    confidence: float
    normalized: bool = False
    notes: tuple[str, ...] = ()
    missing_data: tuple[str, ...] = ()
    """The reasons why the gate can give no verdict, each with its next step."""
    missing_costs: tuple[str, ...] = ()
    """Like `missing_data`, for profiles without cost. Their call counts can still be gated."""
    method: Method = "untested"
    """What was tested: variation between runs, sampling noise only, or nothing."""
    before_runs: tuple[Run, ...] = ()
    after_runs: tuple[Run, ...] = ()
    is_paired: bool = False
    outliers: tuple[str, ...] = ()
    """One message for each outlier run. They are also among the `notes`."""
    verdict: Verdict | None = None
    """The result of the gate, if a limit was set."""

    @property
    def functions(self) -> list[FunctionChange]:
        """The change of each function, sorted by descending absolute change in self cost."""
        return self.changes.resolve().functions

    @property
    def calls_change(self) -> Change | None:
        """The sum of all call counts, or None unless both sides count calls."""
        return self.changes.resolve().calls

    @property
    def estimated(self) -> bool:
        return self.before.metric.estimated or self.after.metric.estimated

    @property
    def larger_total(self) -> float:
        """The total to which thresholds refer."""
        return max(self.before.metric.total, self.after.metric.total)

    def rank_functions(
        self,
        sort: SortKey = "self",
        threshold: float | None = None,
        limit: int | None = None,
        hide_noise: bool = False,
    ) -> list[FunctionChange]:
        """Return up to `limit` functions, by descending absolute change in their `sort` cost.

        With several runs, significant changes come first. A function's total must be at least
        `threshold` percent in either profile. `hide_noise` omits the functions whose costs and
        call count have no significant change.
        """
        cutoff = compute_cutoff(threshold, self.larger_total)
        rows = [
            row
            for row in self.functions
            if max(row.total_change.before, row.total_change.after) >= cutoff
        ]
        if hide_noise:
            rows = [
                row
                for row in rows
                if row.self_change.is_significant
                or row.total_change.is_significant
                or (row.calls_change is not None and row.calls_change.is_significant)
            ]
        if validate_sort_key(sort) == "total":
            rows.sort(key=lambda row: -abs(row.total_change.delta))
        if self.method == "runs":
            rows.sort(key=lambda row: not row.get_change(sort).is_significant)
        return limit_rows(rows, limit)

    def build_overlay(self) -> ProfileData:
        """Combine both profiles into one with a baseline, for flame graphs and folded text."""
        return overlay_profiles(self.before, self.after)

    def __repr__(self) -> str:
        return f"<Diff {self.before.source!r} to {self.after.source!r}: {self.total_change}>"
