"""`ProfileData`: frames, metrics, notes, and a body of either stacks or arcs.

This module does not import numpy, which only stacks need.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

from proftools.errors import UnsupportedError
from proftools.model.frames import Frame
from proftools.model.units import SECONDS_PER_UNIT, Unit
lazy from proftools.model.stacks import Samples, Stacks

type ProfileBody = Stacks | Arcs
"""Unlike a field annotation, this alias does not load `Stacks` and numpy."""


@dataclass(frozen=True)
class ArcCosts:
    """The costs of one metric in a profile that has arcs."""

    self_costs: Sequence[float]
    """The self cost of each frame."""
    total_costs: Sequence[float] | None = None
    """The cost of each frame including its callees, if the input states it."""
    arc_costs: Sequence[float | None] | None = None
    """The cost that each arc propagates to its caller, if stated. It is None inside a cycle."""


@dataclass(frozen=True)
class Arcs:
    """The body of a profile that has caller-callee pairs but no stacks.

    Arc `i` leads from frame `callers[i]` to frame `callees[i]`. A pair may occur more than once.
    """

    callers: Sequence[int]
    callees: Sequence[int]
    arc_call_counts: Sequence[int | None]
    """The number of calls along each arc."""
    function_call_counts: Sequence[int | None]
    """The number of calls to each frame from other functions, or None if not counted."""
    costs: tuple[ArcCosts, ...]
    """One for each metric of the profile."""


UNFILTERED_CALL_COUNTS = ("call counts", "of the whole run")
"""An entry of `ProfileData.metadata` that marks filtered costs with unfiltered call counts."""


class Metric(NamedTuple):
    """A measured quantity, such as CPU time. Different metrics are never added."""

    name: str
    """The event, such as `cpu-clock`, `time` or `allocated`; empty where the input names none."""
    unit: Unit | None
    total: float
    """The denominator of percentages. Filters change it only with the `relative` option."""
    estimated: bool = False
    """Whether some cost was distributed in proportion to call counts."""
    period: float | None = None
    """The weight of one sample, if all weights are equal and the body has no sample counts."""
    has_placeholder_name: bool = False
    """Whether `name` labels a column, such as `after` in two-count folded text, not an event."""


class Counter(NamedTuple):
    """A quantity over time, such as CPU use or memory."""

    category: str
    name: str
    description: str
    times: Sequence[int]
    """Nanoseconds, on the samples' clock."""
    values: Sequence[float]


class Mark(NamedTuple):
    """A named time interval, in nanoseconds on the samples' clock."""

    start: int
    duration: int
    group: str
    name: str
    message: str = ""


@dataclass(frozen=True, repr=False, eq=False)
class ProfileData:
    """An immutable profile. Operations return a new one through `dataclasses.replace`."""

    frames: Sequence[Frame]
    metrics: tuple[Metric, ...]
    body: ProfileBody
    metric_index: int = 0
    """The index of the active metric, which is the one that outputs show."""
    baseline_index: int | None = None
    """Index of the metric to compare the active one with, as in two-count folded text."""
    notes: tuple[str, ...] = ()
    """One-line messages for the user. The commands print them on standard error."""
    source: str = ""
    format: str = ""
    lost_sample_count: int = 0
    """Samples that the recorder reported as lost."""
    truncated: bool = False
    """Whether the input ended early, so that costs may be missing."""
    metadata: Mapping[str, str] = field(default_factory=dict)
    """Properties of the recording, such as its command line."""
    counters: tuple[Counter, ...] = ()
    marks: tuple[Mark, ...] = ()
    time_origin: int | None = None
    """The first timestamp before filters removed samples, from which `--time` counts."""
    has_optional_inlining: bool = False
    """Whether the inlined frames were looked up only for `ReadOptions.optional_inline`."""

    @property
    def metric(self) -> Metric:
        return self.metrics[self.metric_index]

    @property
    def has_stacks(self) -> bool:
        return not isinstance(self.body, Arcs)

    @property
    def stacks(self) -> Stacks:
        if isinstance(self.body, Arcs):
            raise UnsupportedError(
                f"{self.source} has a call graph but no stacks; record with prof-record or perf"
            )
        return self.body

    @property
    def samples(self) -> Samples:
        """The samples of the active metric."""
        return self.stacks.samples[self.metric_index]

    @property
    def sample_count(self) -> int | None:
        """The number of samples of the active metric, or None if the input does not state it."""
        period = self.metric.period
        if isinstance(self.body, Arcs):
            return round(self.metric.total / period) if period else None
        if self.samples.count is not None:
            return int(self.samples.count.sum())
        return round(float(self.samples.weight.sum()) / period) if period else None

    def with_notes(self, *notes: str) -> Self:
        """Return a copy with `notes` appended, omitting duplicates."""
        return replace(self, notes=tuple(dict.fromkeys(self.notes + notes)))

    def with_truncation(self, note: str) -> Self:
        """Return the profile marked as truncated, with a `note` that says where the input ends."""
        return replace(self.with_notes(note), truncated=True)

    def with_metric(self, metric: Metric) -> Self:
        """Return a copy in which `metric` replaces the active metric."""
        metrics = list(self.metrics)
        metrics[self.metric_index] = metric
        return replace(self, metrics=tuple(metrics))

    def with_single_metric(self, metric: Metric, body: ProfileBody) -> Self:
        """Return a copy that has only `metric`, whose costs are in `body`."""
        return replace(self, metrics=(metric,), metric_index=0, baseline_index=None, body=body)

    def __repr__(self) -> str:
        name, unit, total = self.metric.name, self.metric.unit, self.metric.total
        return f"<Profile {self.source!r} ({self.format}): {name or 'total'} {total} {unit or ''}>"


def get_event_name(metric: Metric) -> str:
    """Return the name of `metric` without perf's precision modifiers, such as `:ppp`."""
    name = "" if metric.has_placeholder_name else re.sub(r":[pP]+$", "", metric.name)
    return name or ("time" if metric.unit in SECONDS_PER_UNIT else "")
