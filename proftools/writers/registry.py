"""The output formats: their suffixes, and their writer for each kind of subject.

Every writer is wrapped in a lambda, so that it is imported only when it is used.
"""

import os
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, BinaryIO, NamedTuple

from proftools.errors import UsageError
from proftools.graph.thresholds import Thresholds
lazy from proftools.writers.callgrind import write_callgrind
lazy from proftools.writers.chart.options import ChartOptions
lazy from proftools.writers.chart.writer import (
    write_diff_chart,
    write_flame_image,
    write_profile_chart,
    write_trend_chart,
)
lazy from proftools.writers.dot.render import write_graph_image
lazy from proftools.writers.dot.style import DiffDotStyle, DotStyle
lazy from proftools.writers.dot.writer import write_dot
lazy from proftools.writers.firefox.writer import write_firefox
lazy from proftools.writers.flamegraph.style import FlameStyle
lazy from proftools.writers.flamegraph.svg import write_flame_graph
lazy from proftools.writers.folded import write_folded
lazy from proftools.writers.graphml import write_graphml
lazy from proftools.writers.html.writer import write_comparison_report, write_report
lazy from proftools.writers.options import (
    ComparisonReportOptions,
    DiffTableOptions,
    FoldedOptions,
    NoOptions,
    ReportOptions,
    SyscapOptions,
    TableOptions,
)
lazy from proftools.writers.pprof import write_pprof
lazy from proftools.writers.speedscope import write_speedscope
lazy from proftools.writers.syscap.writer import write_syscap
lazy from proftools.writers.table.diff import write_diff_table
lazy from proftools.writers.table.top import write_top_output


class Subject(Enum):
    """What is written. The value is the phrase that messages use."""

    PROFILE = "a profile"
    COMPARISON = "a comparison"
    TABLE = "a table"
    TREND = "a trend"


class WriterInput(Enum):
    """The form in which the pipeline passes a subject to a writer."""

    UNCHANGED = auto()
    """The subject itself. The writer receives the thresholds."""
    PRUNED = auto()
    """The profile, or its pruned stacks if a threshold is set."""
    STACKS = auto()
    """Pruned stacks, which are estimated if the profile has only arcs."""
    PRUNED_AND_STACKS = auto()
    """The pair of `PRUNED` and `STACKS`."""
    CALL_GRAPH = auto()
    """A `networkx.DiGraph` to which the thresholds have been applied."""
    REPORT = auto()
    """A profile and its `EmbeddedCode`, or the `ComparisonViews` of a comparison."""
    CHART_DATA = auto()
    """The subject with the edge threshold applied. The node threshold becomes an option."""


class WriteRequest(NamedTuple):
    """The arguments of a writer, apart from its subject."""

    out: BinaryIO
    options: Any
    """An instance of the writer's options type."""
    image_format: str
    thresholds: Thresholds


class Writer(NamedTuple):
    """How one kind of subject is written in one format."""

    input: WriterInput
    get_options_type: Callable[[], type]
    write: Callable[[Any, WriteRequest], list[str] | None]
    """Writes the subject, and may return notes for the user."""


@dataclass(frozen=True, kw_only=True)
class OutputFormat:
    """A format that proftools writes."""

    name: str
    suffixes: tuple[str, ...]
    """The file name suffixes. The first is the default."""
    writers: dict[Subject, Writer]
    is_binary: bool = False
    is_private: bool = False
    """Whether a file in this format is readable by its owner only."""
    stores_lines: bool = False
    stores_labels: bool = False
    stores_events: bool = False
    """Whether the output holds every event, and not only the selected one."""
    uses_times: bool = True
    """Whether the output depends on individual samples and their timestamps."""

    @property
    def is_image(self) -> bool:
        """Whether the suffixes name image formats, such as `svg` and `png`."""
        return ".svg" in self.suffixes

    def get_writer(self, subject: Subject) -> Writer:
        """Return the writer for `subject`, or raise UsageError if this format cannot hold it."""
        if subject not in self.writers:
            names = ", ".join(list_output_formats(subject))
            raise UsageError(f"{subject.value} cannot be written as {self.name}; use {names}")
        return self.writers[subject]


def _write_flame(profile: Any, request: WriteRequest) -> None:
    if request.image_format == "svg":
        write_flame_graph(profile, request.out, request.options)
    else:
        write_flame_image(profile, request.out, request.options, request.image_format)


def _write_dot(graph: Any, request: WriteRequest) -> None:
    write_dot(graph, request.out, request.options)


def _write_graph_image(graph: Any, request: WriteRequest) -> None:
    write_graph_image(graph, request.out, request.options, request.image_format)


def _make_chart_writer(get_function: Callable[[], Callable[..., None]]) -> Writer:
    return Writer(
        WriterInput.CHART_DATA,
        lambda: ChartOptions,
        lambda subject, request: get_function()(
            subject, request.out, request.options, request.image_format
        ),
    )


def _make_table_format(name: str, suffix: str) -> OutputFormat:
    top_writer = Writer(
        WriterInput.UNCHANGED,
        lambda: TableOptions,
        lambda output, request: write_top_output(output, request.out, name, request.options),
    )
    diff_writer = Writer(
        WriterInput.UNCHANGED,
        lambda: DiffTableOptions,
        lambda diff, request: write_diff_table(
            diff, request.out, name, request.thresholds.node, request.options
        ),
    )
    writers = {Subject.TABLE: top_writer, Subject.COMPARISON: diff_writer}
    return OutputFormat(name=name, suffixes=(suffix,), writers=writers)


_FLAME_WRITER = Writer(WriterInput.STACKS, lambda: FlameStyle, _write_flame)
_FOLDED_WRITER = Writer(
    WriterInput.STACKS,
    lambda: FoldedOptions,
    lambda profile, request: write_folded(profile, request.out, request.options),
)

# A suffix that several formats share selects the first of them, unless the caller prefers another.
OUTPUT_FORMATS = (
    OutputFormat(
        name="dot",
        suffixes=(".dot", ".gv"),
        writers={
            Subject.PROFILE: Writer(WriterInput.CALL_GRAPH, lambda: DotStyle, _write_dot),
            Subject.COMPARISON: Writer(WriterInput.CALL_GRAPH, lambda: DiffDotStyle, _write_dot),
        },
        uses_times=False,
    ),
    OutputFormat(
        name="flame",
        suffixes=(".svg", ".png", ".pdf"),
        writers={Subject.PROFILE: _FLAME_WRITER, Subject.COMPARISON: _FLAME_WRITER},
        uses_times=False,
    ),
    OutputFormat(
        name="graph",
        suffixes=(".svg", ".png", ".pdf", ".ps"),
        writers={
            Subject.PROFILE: Writer(WriterInput.CALL_GRAPH, lambda: DotStyle, _write_graph_image),
            Subject.COMPARISON: Writer(
                WriterInput.CALL_GRAPH, lambda: DiffDotStyle, _write_graph_image
            ),
        },
        uses_times=False,
    ),
    OutputFormat(
        name="folded",
        suffixes=(".folded", ".collapsed"),
        writers={Subject.PROFILE: _FOLDED_WRITER, Subject.COMPARISON: _FOLDED_WRITER},
        uses_times=False,
    ),
    OutputFormat(
        name="chart",
        suffixes=(".png", ".svg", ".pdf"),
        writers={
            Subject.PROFILE: _make_chart_writer(lambda: write_profile_chart),
            Subject.COMPARISON: _make_chart_writer(lambda: write_diff_chart),
            Subject.TREND: _make_chart_writer(lambda: write_trend_chart),
        },
    ),
    OutputFormat(
        name="html",
        suffixes=(".html",),
        writers={
            Subject.PROFILE: Writer(
                WriterInput.REPORT,
                lambda: ReportOptions,
                lambda pair, request: write_report(
                    pair[0], pair[1], request.out, request.options, request.thresholds
                ),
            ),
            Subject.COMPARISON: Writer(
                WriterInput.REPORT,
                lambda: ComparisonReportOptions,
                lambda views, request: write_comparison_report(views, request.out, request.options),
            ),
        },
        stores_lines=True,
        stores_labels=True,
        stores_events=True,
    ),
    OutputFormat(
        name="pprof",
        suffixes=(".pb.gz", ".pprof"),
        writers={
            Subject.PROFILE: Writer(
                WriterInput.PRUNED_AND_STACKS,
                lambda: NoOptions,
                lambda pair, request: write_pprof(pair[0], pair[1], request.out),
            )
        },
        is_binary=True,
        stores_lines=True,
        stores_labels=True,
        stores_events=True,
    ),
    OutputFormat(
        name="speedscope",
        suffixes=(".speedscope.json",),
        writers={
            Subject.PROFILE: Writer(
                WriterInput.STACKS,
                lambda: NoOptions,
                lambda profile, request: write_speedscope(profile, request.out),
            )
        },
    ),
    OutputFormat(
        name="firefox",
        suffixes=(".firefox.json",),
        writers={
            Subject.PROFILE: Writer(
                WriterInput.STACKS,
                lambda: NoOptions,
                lambda profile, request: write_firefox(profile, request.out),
            )
        },
        stores_lines=True,
    ),
    OutputFormat(
        name="callgrind",
        suffixes=(".callgrind",),
        writers={
            Subject.PROFILE: Writer(
                WriterInput.PRUNED,
                lambda: NoOptions,
                lambda profile, request: write_callgrind(profile, request.out),
            )
        },
        stores_lines=True,
        stores_events=True,
        uses_times=False,
    ),
    OutputFormat(
        name="syscap",
        suffixes=(".syscap",),
        writers={
            Subject.PROFILE: Writer(
                WriterInput.STACKS,
                lambda: SyscapOptions,
                lambda profile, request: write_syscap(
                    profile, request.out, redact=request.options.redact
                ),
            )
        },
        is_binary=True,
        is_private=True,
        stores_lines=True,
    ),
    OutputFormat(
        name="graphml",
        suffixes=(".graphml",),
        writers={
            Subject.PROFILE: Writer(
                WriterInput.CALL_GRAPH,
                lambda: NoOptions,
                lambda graph, request: write_graphml(graph, request.out),
            )
        },
        uses_times=False,
    ),
    _make_table_format("text", ".txt"),
    _make_table_format("json", ".json"),
    _make_table_format("csv", ".csv"),
    _make_table_format("markdown", ".md"),
)


def list_output_formats(subject: Subject = Subject.PROFILE) -> list[str]:
    """Return the names of the formats that can hold `subject`."""
    return [output.name for output in OUTPUT_FORMATS if subject in output.writers]


def get_output_format(name: str, subject: Subject = Subject.PROFILE) -> OutputFormat:
    """Return the format called `name`, or raise UsageError if it cannot hold `subject`."""
    for output_format in OUTPUT_FORMATS:
        if output_format.name == name:
            output_format.get_writer(subject)
            return output_format
    names = ", ".join(list_output_formats(subject))
    raise UsageError(f"unknown output format {name!r}; valid formats: {names}")


def find_output_format(
    path: str | os.PathLike[str], subject: Subject = Subject.PROFILE, preferred: str = "flame"
) -> OutputFormat | None:
    """Return the format that the suffix of `path` selects, or None if there is none.

    `preferred` names the format that wins if several have the suffix, as with `.svg`. The table
    suffixes, such as `.txt`, are not specific enough to select a format for a profile.
    """
    filename = os.fspath(path).lower()
    for output_format in (get_output_format(preferred), *OUTPUT_FORMATS):
        is_excluded = subject is Subject.PROFILE and subject not in output_format.writers
        if filename.endswith(output_format.suffixes) and not is_excluded:
            return output_format
    return None
