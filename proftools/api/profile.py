"""The public `Profile`."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import BinaryIO, Literal, Unpack

lazy from matplotlib.axes import Axes

from proftools.analysis.advice import MissingLinesError
from proftools.analysis.filters import Filters, apply_filters
from proftools.analysis.tables.events import EventRow, build_event_table, select_metrics
from proftools.api.keywords import (
    AnnotateKeywords,
    ChartKeywords,
    FilterKeywords,
    ProfileOutputKeywords,
)
from proftools.api.output import build_output_spec, render_notebook_svg, require_binary_stream
from proftools.graph.thresholds import Thresholds
from proftools.model.options import build_options
from proftools.model.profile import Metric, ProfileData
from proftools.pipeline.load import Path
from proftools.pipeline.save import choose_output_format, save_output, write_output
from proftools.writers.chart.options import ProfileChartKind, build_chart_options
from proftools.writers.registry import Subject, get_output_format
lazy from proftools.analysis.tables.flat import (
    FunctionRow,
    LineRow,
    SortKey,
    build_function_table,
    build_line_table,
)
lazy from proftools.analysis.tables.info import ProfileInfo, describe_profile
lazy from proftools.analysis.tables.sample_columns import SampleColumns, build_sample_columns
lazy from proftools.analysis.tables.trees import TreeRow, build_caller_table, build_descendant_table
lazy from proftools.analysis.waits import WaitTables, build_wait_tables, select_wait_event
lazy from proftools.graph.call_graph import CallGraph, build_call_graph
lazy from proftools.pipeline.annotate import AnnotateOptions, Annotation, annotate_function
lazy from proftools.writers.chart.writer import draw_profile_chart


@dataclass(frozen=True, repr=False)
class Profile:
    """An immutable profile. Each filter returns a new one, so calls can be chained."""

    data: ProfileData
    """The frames, stacks or arcs. Their layout is internal, and may change between releases."""

    @property
    def source(self) -> str:
        """The name of the input."""
        return self.data.source

    @property
    def format(self) -> str:
        """The name of the input format."""
        return self.data.format

    @property
    def metric(self) -> Metric:
        """The selected event, with its `name`, `unit`, `total` and whether it is `estimated`."""
        return self.data.metric

    @property
    def metrics(self) -> tuple[Metric, ...]:
        """Every event in the profile. `filter(event=name)` selects one."""
        return self.data.metrics

    @property
    def sample_count(self) -> int | None:
        """The number of samples of the selected event, or None if the input does not say."""
        return self.data.sample_count

    @property
    def metadata(self) -> Mapping[str, str]:
        """Properties of the recording, such as its command line."""
        return self.data.metadata

    @property
    def notes(self) -> tuple[str, ...]:
        """The notes that a command would print on standard error."""
        return self.data.notes

    def filter(self, **filters: Unpack[FilterKeywords]) -> Profile:
        """Apply `filters` in the same order as the commands do. `--show-from` is `show_from`."""
        with self._suggest_loading_lines():
            return Profile(apply_filters(self.data, build_options(Filters, filters, "filter")))

    def focus(self, *patterns: str) -> Profile:
        """Keep the samples that have a frame matching one of `patterns`."""
        return self.filter(focus=patterns)

    def ignore(self, *patterns: str) -> Profile:
        """Drop the samples that have a frame matching one of `patterns`."""
        return self.filter(ignore=patterns)

    def hide(self, *patterns: str) -> Profile:
        """Remove the frames that match `patterns`, and move their cost to their callers."""
        return self.filter(hide=patterns)

    def show(self, *patterns: str) -> Profile:
        """Keep only the frames that match `patterns`."""
        return self.filter(show=patterns)

    def show_from(self, *patterns: str) -> Profile:
        """Start each stack at its outermost frame that matches `patterns`."""
        return self.filter(show_from=patterns)

    def prune_from(self, *patterns: str) -> Profile:
        """End each stack at its innermost frame that matches `patterns`."""
        return self.filter(prune_from=patterns)

    def functions(
        self, sort: SortKey = "self", threshold: float | None = None, limit: int | None = None
    ) -> list[FunctionRow]:
        """Return up to `limit` functions whose total reaches `threshold` percent, by `sort`."""
        return build_function_table(self.data, sort, threshold, limit)

    def event_table(
        self,
        events: Sequence[str] | None = None,
        sort: Literal["self", "total"] = "self",
        threshold: float | None = None,
        limit: int | None = None,
    ) -> list[EventRow]:
        """Return the functions with `EVENT_self` and `EVENT_total` for `events`, or for all."""
        metrics = select_metrics(self.data, events)
        return build_event_table(self.data, metrics, sort, threshold, limit)

    def waits(self) -> WaitTables:
        """Return which functions waited, for how long and for what, with idle threads apart.

        If the selected event has no waits, this uses one that has, such as `wall-clock`.
        """
        return build_wait_tables(select_wait_event(self.data))

    def lines(
        self, sort: SortKey = "total", threshold: float | None = None, limit: int | None = None
    ) -> list[LineRow]:
        """Return the source lines, as `functions` does. Load the profile with `lines=True`."""
        with self._suggest_loading_lines():
            return build_line_table(self.data, sort, threshold, limit)

    def callers(
        self, function: str, levels: int | None = 1, threshold: float | None = None
    ) -> list[TreeRow]:
        """Return `function` at depth 0, then `levels` levels of its callers, depth first."""
        return build_caller_table(self.data, function, levels, threshold)

    def descendants(
        self, function: str, levels: int | None = None, threshold: float | None = None
    ) -> list[TreeRow]:
        """Return `function` at depth 0, then `levels` levels of its callees, depth first."""
        return build_descendant_table(self.data, function, levels, threshold)

    def annotate(
        self, function: str, instructions: bool = False, **options: Unpack[AnnotateKeywords]
    ) -> Annotation:
        """Return the source of `function` with the cost of each line.

        Load the profile with `lines=True`, and for `instructions` also with `addresses=True`.
        """
        keywords = {"instructions": instructions, **options}
        with self._suggest_loading_lines():
            return annotate_function(
                self.data, function, build_options(AnnotateOptions, keywords, "annotate")
            )

    def samples(self) -> SampleColumns:
        """Return the time, thread, stack and weight of each sample, for `pandas.DataFrame`."""
        return build_sample_columns(self.data)

    def info(self) -> ProfileInfo:
        """Describe the recording, as `prof-top --info --json` does."""
        return describe_profile(self.data)

    def call_graph(
        self, node_threshold: float | None = None, edge_threshold: float | None = None
    ) -> CallGraph:
        """Return the `networkx.DiGraph` that prof2dot draws. Thresholds of 0 keep everything."""
        return build_call_graph(self.data, Thresholds(node_threshold, edge_threshold))

    def chart(
        self,
        kind: ProfileChartKind = "top",
        ax: Axes | None = None,
        **options: Unpack[ChartKeywords],
    ) -> Axes:
        """Draw a chart of `kind` on `ax`, or on a new figure, and return the Axes."""
        return draw_profile_chart(self.data, build_chart_options(kind, options), ax)

    def write(
        self,
        out: BinaryIO,
        to: str,
        node_threshold: float | None = None,
        edge_threshold: float | None = None,
        **options: Unpack[ProfileOutputKeywords],
    ) -> list[str]:
        """Write the format `to` to the binary stream `out`, and return notes about the output."""
        thresholds = Thresholds(node_threshold, edge_threshold)
        spec = build_output_spec(get_output_format(to), Subject.PROFILE, thresholds, options)
        return write_output(self.data, require_binary_stream(out), spec)

    def save(
        self,
        path: Path,
        to: str | None = None,
        node_threshold: float | None = None,
        edge_threshold: float | None = None,
        **options: Unpack[ProfileOutputKeywords],
    ) -> list[str]:
        """Write the format `to`, or else that of the suffix, to `path`, and return notes."""
        output_format = choose_output_format(path, to, Subject.PROFILE)
        thresholds = Thresholds(node_threshold, edge_threshold)
        spec = build_output_spec(output_format, Subject.PROFILE, thresholds, options)
        return save_output(self.data, path, spec)

    @contextmanager
    def _suggest_loading_lines(self) -> Iterator[None]:
        """Name `lines=True` in a `MissingLinesError`, because `load` omits lines by default."""
        try:
            yield
        except MissingLinesError as error:
            if any(frame.line for frame in self.data.frames):
                raise
            cause, _, advice = str(error).partition("; ")
            raise MissingLinesError(
                f"{cause}; load it with lines=True, and if that finds none: {advice}"
            ) from None

    def __repr__(self) -> str:
        metric = self.metric
        total = f"{metric.name or 'total'} {metric.total} {metric.unit or ''}".rstrip()
        return f"<Profile {self.source!r} ({self.format}): {total}>"

    def _repr_svg_(self) -> str:
        return render_notebook_svg(self.write)
