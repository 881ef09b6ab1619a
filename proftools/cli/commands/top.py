"""prof-top: list functions, callers, descendants or source lines."""

from argparse import Namespace
from functools import partial
from typing import Literal

from proftools.analysis.filters import Filters
from proftools.analysis.filters.matching import choose_function
from proftools.analysis.tables.flat import SORT_KEYS, build_function_table, build_line_table
from proftools.analysis.waits import build_wait_tables, has_waits, select_wait_event
from proftools.cli.console import Console
from proftools.cli.inputs import (
    add_input_flags,
    build_filters,
    build_read_options,
    load_inputs,
    print_other_events,
)
from proftools.cli.outputs import add_output_flags, build_spec, choose_format, emit_output
from proftools.cli.parser import Parser, parse_positive_integer
from proftools.errors import NoMatchError, UnsupportedError, UsageError
from proftools.graph.costs import compute_costs
from proftools.graph.thresholds import compute_cutoff
from proftools.model.memory import is_memory_metric
from proftools.model.profile import ProfileData
from proftools.pipeline.load import is_executable_file
from proftools.pipeline.save import OutputSpec
from proftools.writers.options import TableOptions
from proftools.writers.registry import OutputFormat, Subject, get_output_format, list_output_formats
from proftools.writers.table import views
from proftools.writers.table.top import ProfileInfo, ProfileTables, Table
lazy from proftools.analysis.tables import trees
lazy from proftools.analysis.tables.annotation import select_hot_instructions
lazy from proftools.analysis.tables.events import build_event_table, select_metrics
lazy from proftools.analysis.tables.info import describe_profile
lazy from proftools.pipeline.annotate import AnnotateOptions, annotate_function

_ALL_EVENTS = ["all"]


def build_parser() -> Parser:
    """Return the parser of prof-top's arguments."""
    parser = Parser(
        "prof-top",
        "List the functions or lines with the highest cost, or a function's callers or callees.\n"
        "FUNC is a name, with or without its parameters, or a regular expression.",
        """
        perf script | prof-top
        prof-top perf.data --hide libc --sort total
        prof-top perf.data --callers checksum --levels 3
        prof-top perf.data --annotate parse_line
        """,
    )
    views_group = parser.add_argument_group("views (default: the table of functions)")
    add = views_group.add_mutually_exclusive_group().add_argument
    add("--callers", metavar="FUNC", help="list the callers of FUNC")
    add("--descendants", metavar="FUNC", help="list the tree of functions that FUNC calls")
    add("--lines", action="store_true", help="list source lines, including call sites")
    add("--annotate", metavar="FUNC", help="print the source of FUNC with the cost of each line")
    add("--waits", action="store_true", help="list the functions that waited, and for what")
    add(
        "--events",
        type=lambda text: text.split(","),
        metavar="NAMES",
        help="show these events side by side, separated by commas, or all of them with 'all'",
    )
    add("--info", action="store_true", help="describe the recording, its events and its threads")
    group = parser.add_argument_group("table")
    add = group.add_argument
    add("--sort", choices=SORT_KEYS, help="the sort column (default: self, or total for --lines)")
    add(
        "--levels",
        type=parse_positive_integer,
        metavar="N",
        help="the depth of the tree (default: 1 for --callers, unlimited for --descendants)",
    )
    add("--asm", action="store_true", help="with --annotate, add the instructions (needs objdump)")
    add(
        "--source-dir",
        dest="source_dirs",
        action="append",
        default=[],
        metavar="DIR",
        help="search this directory for source files (repeatable)",
    )
    add = group.add_mutually_exclusive_group().add_argument
    add(
        "--limit",
        type=parse_positive_integer,
        metavar="N",
        help="print at most N rows (default: as many as fit the terminal)",
    )
    add("--all", action="store_true", help="print all rows, even on a terminal")
    add = group.add_mutually_exclusive_group().add_argument
    add("--json", action="store_const", const="json", dest="to", help="print JSON")
    add("--csv", action="store_const", const="csv", dest="to", help="print CSV")
    add(
        "--to",
        choices=list_output_formats(Subject.TABLE),
        help="the output format (default: that of the suffix of -o, or text)",
    )
    add_output_flags(parser, "the output file; its suffix, such as .json, selects the format")
    add_input_flags(parser)
    return parser


def run_command(args: Namespace, console: Console) -> int:
    """Write the view that `args` select."""
    _validate_flags(args)
    if args.events and args.events != _ALL_EVENTS and not args.event:
        args.event = args.events[0]
    if args.to:
        output_format = get_output_format(args.to, Subject.TABLE)
    else:
        output_format = choose_format(args, "text", Subject.TABLE, preferred="chart")
    if Subject.TABLE not in output_format.writers:
        _emit_profile(output_format, args, console)
        return 0
    if args.info and output_format.name == "markdown":
        raise UsageError("--info cannot be written as markdown; use text, json or csv")
    read_options = build_read_options(args)._replace(times=args.info)
    profile = load_inputs(
        args,
        console,
        read_options,
        _get_source_view(args),
        prefer_waits=args.waits,
        list_other_events=False,
    )
    shows_several_events = not args.info and _shows_several_events(profile, output_format, args)
    if not (shows_several_events and all(map(is_memory_metric, profile.metrics))):
        print_other_events(profile, args, console)
    output: ProfileInfo | ProfileTables
    if args.info:
        output = ProfileInfo(describe_profile(profile))
    else:
        if shows_several_events:
            tables = [_build_event_table(profile, args)]
        else:
            tables = _build_tables(profile, args, console)
        if output_format.name != "json" and not any(table.rows for table in tables):
            raise _make_empty_table_error(profile, args)
        output = ProfileTables(profile, tables, _is_filtered(args))
    options = TableOptions(limit=args.limit, fit_screen=not args.all)
    spec = OutputSpec(format=output_format, subject=Subject.TABLE, options=options)
    emit_output(output, spec, args, console)
    return 0


def _is_tree_view(args: Namespace) -> bool:
    return args.callers is not None or args.descendants is not None


def _get_source_view(args: Namespace) -> Literal["lines", "source", "instructions"] | None:
    if args.annotate is not None:
        return "instructions" if args.asm else "source"
    return "lines" if args.lines else None


def _is_filtered(args: Namespace) -> bool:
    filters = build_filters(args)
    return filters != Filters(event=filters.event, count_samples=filters.count_samples)


def _validate_flags(args: Namespace) -> None:
    """Raise UsageError for a flag that has no effect on the selected view."""
    if args.asm and args.annotate is None:
        raise UsageError("--asm requires --annotate FUNC")
    if args.source_dirs and args.annotate is None:
        raise UsageError("--source-dir requires --annotate FUNC")
    if args.levels and not _is_tree_view(args):
        raise UsageError("--levels requires --callers FUNC or --descendants FUNC")
    if args.sort and (_is_tree_view(args) or args.waits or args.info or args.annotate is not None):
        raise UsageError("--sort applies only to the function table and --lines; omit it")
    if args.group_by and _get_source_view(args):
        raise UsageError("--group-by merges the lines that --lines and --annotate list; omit it")


def _emit_profile(output_format: OutputFormat, args: Namespace, console: Console) -> None:
    """Write the profile in `output_format`, which holds no tables."""
    if _is_tree_view(args) or _get_source_view(args) or args.waits or args.info or args.events:
        raise UsageError(f"{args.output} cannot hold this table; use .txt, .md, .json or .csv")
    keywords = {name: vars(args)[name] for name in ("limit", "sort") if vars(args)[name]}
    spec = build_spec(args, output_format, keywords)
    emit_output(load_inputs(args, console), spec, args, console)


def _build_tables(profile: ProfileData, args: Namespace, console: Console) -> list[Table]:
    if args.annotate is not None:
        return _build_annotation_tables(profile, args, console)
    if _is_tree_view(args):
        return [_build_tree_table(profile, args, console)]
    if args.waits:
        if not has_waits(profile):
            if has_waits(select_wait_event(profile)):
                raise UnsupportedError(
                    f"the event {profile.metric.name} has no waits; omit --event"
                )
            raise UnsupportedError(f"{profile.source} has no waits; record with prof-record --wall")
        return _build_wait_tables(profile, args)
    is_default_view = not (args.lines or args.sort or args.group_by)
    if is_default_view and has_waits(profile):
        return [*_build_wait_tables(profile, args), _build_flat_table(profile, args)]
    return [_build_flat_table(profile, args)]


def _shows_several_events(
    profile: ProfileData, output_format: OutputFormat, args: Namespace
) -> bool:
    """Return whether `args` ask for several events, or for the default text of a heap profile."""
    if args.events:
        return True
    selects_view = args.event or args.waits or _is_tree_view(args) or _get_source_view(args)
    if selects_view or args.group_by or args.sort == "calls" or len(profile.metrics) == 1:
        return False
    return output_format.name in ("text", "markdown") and profile.metric.name in ("peak", "leaked")


def _build_event_table(profile: ProfileData, args: Namespace) -> Table:
    metrics = select_metrics(profile, None if args.events == _ALL_EVENTS else args.events)
    if not args.events:
        metrics = [metric for metric in metrics if is_memory_metric(metric)]
    cost, title = args.sort or "self", args.group_by or "function"
    rows = build_event_table(profile, metrics, cost, args.node_threshold)
    format_rows = partial(views.format_event_table, metrics=metrics, cost=cost, title=title)
    return Table("functions", rows, format_rows)


def _build_wait_tables(profile: ProfileData, args: Namespace) -> list[Table]:
    waits, idle_threads = build_wait_tables(profile)
    cutoff = compute_cutoff(args.node_threshold, profile.metric.total)
    return [
        Table(
            key,
            [row for row in rows if row["total"] >= cutoff],
            partial(views.format_wait_table, title=title),
        )
        for key, rows, title in (
            ("waits", waits, "function that waited"),
            ("idle_threads", idle_threads, "idle threads, which never ran"),
        )
    ]


def _build_flat_table(profile: ProfileData, args: Namespace) -> Table:
    if args.lines:
        line_rows = build_line_table(profile, args.sort or "total", args.node_threshold)
        table = Table("lines", line_rows, views.format_line_table)
    elif key := build_filters(args).group_label_key:
        rows = build_function_table(profile, args.sort or "total", args.node_threshold)
        label_rows = [row for row in rows if row["name"].startswith(f"{key}=")]
        table = Table("functions", label_rows, partial(views.format_function_table, title="label"))
    else:
        function_rows = build_function_table(profile, args.sort or "self", args.node_threshold)
        format_rows = partial(views.format_function_table, title=args.group_by or "function")
        table = Table("functions", function_rows, format_rows)
    if args.sort == "calls" and table.rows and not any(row.get("calls") for row in table.rows):
        raise UnsupportedError(f"{profile.source} counts no calls for this table; use --sort self")
    return table


def _build_tree_table(profile: ProfileData, args: Namespace, console: Console) -> Table:
    thresholds = (args.node_threshold, args.edge_threshold)
    threshold = max((value for value in thresholds if value is not None), default=None)
    costs = compute_costs(profile)
    if args.callers is not None:
        key, function, levels = "callers", args.callers, args.levels or 1
        build_rows = trees.build_caller_table
    else:
        key, function, levels = "descendants", args.descendants, args.levels
        build_rows = trees.build_descendant_table
    _, notes = choose_function(costs, function)
    console.print_notes(notes)
    rows = build_rows(profile, function, levels, threshold, costs=costs)
    unit = "function" if build_filters(args).group_label_key else args.group_by or "function"
    title = f"{unit} and its {key}"
    format_rows = partial(views.format_tree_table, title=title)
    is_estimated = not profile.has_stacks
    return Table(key, rows, format_rows, trees.select_top_branches, estimated=is_estimated)


def _build_annotation_tables(
    profile: ProfileData, args: Namespace, console: Console
) -> list[Table]:
    options = AnnotateOptions(
        instructions=args.asm,
        source_dirs=args.source_dirs,
        symbol_dirs=args.symbol_dirs,
        sysroot=args.sysroot,
        input_paths=[path for path in args.files if not is_executable_file(path)],
    )
    annotation = annotate_function(profile, args.annotate, options)
    console.print_notes(annotation.notes)
    indices = None if args.all else select_hot_instructions(annotation.instructions)
    format_instructions = partial(views.format_instruction_table, indices=indices)
    tables = (
        Table("source", annotation.source, views.format_source_table, None),
        Table("instructions", annotation.instructions, format_instructions, None),
    )
    return [table for table in tables if table.rows]


def _make_empty_table_error(
    profile: ProfileData, args: Namespace
) -> NoMatchError | UnsupportedError:
    if args.node_threshold and profile.frames:
        return NoMatchError(f"nothing reaches {args.node_threshold:g}%; lower -n")
    if _is_filtered(args):
        advice = "use fewer filters"
    elif len(profile.metrics) > 1:
        advice = "choose another --event"
    elif profile.format == "perf" and not profile.frames:
        advice = "use perf script -F +ip,+sym"
    else:
        advice = "record again with call stacks"
    return UnsupportedError(f"{profile.source} has no frames with any cost; {advice}")
