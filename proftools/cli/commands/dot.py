"""prof2dot: write or draw the call graph."""

from argparse import SUPPRESS, Namespace
from fnmatch import fnmatchcase

from proftools.cli.comparison import add_comparison_flags, load_comparison, reject_comparison_flags
from proftools.cli.console import Console
from proftools.cli.inputs import add_input_flags, build_read_options, load_inputs
from proftools.cli.outputs import (
    add_output_flags,
    build_spec,
    choose_format,
    emit_output,
    open_text_output,
)
from proftools.cli.parser import Parser, add_writer_flag, get_writer_keywords, parse_percentage
from proftools.errors import NoMatchError, UsageError
from proftools.model.names import escape_control_characters
from proftools.model.profile import ProfileData
from proftools.writers.dot.style import COLOR_MAPS, NODE_LABELS
from proftools.writers.registry import Subject
lazy from proftools.analysis.tables.flat import build_function_table


def build_parser() -> Parser:
    """Return the parser of prof2dot's arguments."""
    parser = Parser(
        "prof2dot",
        "Write a profile's call graph as DOT, or draw it. The flags are those of gprof2dot.\n"
        "The defaults are -n 0.5 and -e 0.1. Without -n, at most 80 functions are kept.",
        """
        gprof app | prof2dot | dot -Tsvg > graph.svg
        perf script | prof2dot -o graph.png
        prof2dot ./app gmon.out -n 2 -z 'parse*' -o graph.svg
        prof2dot --compare before.data after.data -o changes.svg
        """,
    )
    _add_style_flags(parser)
    _add_compare_flags(parser)
    add_output_flags(parser, "the output file; .svg, .png, .pdf and .ps are drawn as images")
    add_input_flags(parser)
    return parser


def _add_style_flags(parser: Parser) -> None:
    group = parser.add_argument_group("appearance")
    add_writer_flag(
        group,
        "colour_map",
        *("-c", "--colormap", "--colourmap"),
        choices=COLOR_MAPS,
        metavar="NAME",
        help=f"the color map: {', '.join(COLOR_MAPS)} (default: color)",
    )
    add_writer_flag(
        group,
        "skew",
        "--skew",
        type=float,
        metavar="X",
        help="skew the color scale; below 1, low costs get warmer colors (default: 1)",
    )
    add_writer_flag(
        group,
        "colour_by_self",
        *("--color-nodes-by-selftime", "--colour-nodes-by-selftime"),
        action="store_true",
        help="color each node by its self cost instead of its total",
    )
    for option, flags, help_text in (
        ("strip", ("-s", "--strip"), "remove parameters and template arguments from names"),
        ("full_names", ("--full-names",), "do not shorten long names"),
        ("show_samples", ("--show-samples",), "show the self sample count of each function"),
    ):
        add_writer_flag(group, option, *flags, action="store_true", help=help_text)
    add_writer_flag(
        group,
        "node_labels",
        "--node-label",
        action="append",
        choices=NODE_LABELS,
        metavar="VALUE",
        help=f"a value to show in each node (repeatable): {', '.join(NODE_LABELS)} "
        "(default: both percentages)",
    )
    add_writer_flag(
        group,
        "time_format",
        "--time-format",
        metavar="FORMAT",
        help="the printf format of times in labels, such as %%.3f",
    )
    group.add_argument(
        "--list-functions",
        metavar="GLOB",
        help="list matching names instead of drawing; + lists all, and %%GLOB adds their costs",
    )
    # gprof2dot's flags for what proftools always does: wrap long names, and count totals exactly.
    group.add_argument("-w", "--wrap", action="store_true", help=SUPPRESS)
    group.add_argument("--total", choices=("callratios", "callstacks"), help=SUPPRESS)


def _add_compare_flags(parser: Parser) -> None:
    group = parser.add_argument_group("comparison")
    group.add_argument(
        "--compare", action="store_true", help="draw the changes from the first FILE to the second"
    )
    add_writer_flag(
        group,
        "tolerance",
        "--compare-tolerance",
        type=parse_percentage,
        metavar="PERCENT",
        help="ignore changes up to this percentage of the total (default: 0.001)",
    )
    for direction in ("slower", "faster"):
        add_writer_flag(
            group,
            "only",
            f"--compare-only-{direction}",
            action="store_const",
            const=direction,
            help=f"show only the changes of functions that became {direction}",
        )
    # A comparison is always colored by the difference.
    group.add_argument("--compare-color-by-difference", action="store_true", help=SUPPRESS)
    add_comparison_flags(group)


def run_command(args: Namespace, console: Console) -> int:
    """Write the call graph of the inputs, or of their comparison."""
    output_format = choose_format(args, "dot", preferred="graph")
    keywords = get_writer_keywords(args)
    if args.compare:
        if args.list_functions is not None:
            raise UsageError("--list-functions conflicts with --compare; use prof-diff instead")
        spec = build_spec(args, output_format, keywords, Subject.COMPARISON)
        emit_output(load_comparison(args, console), spec, args, console)
        return 0
    reject_comparison_flags(args, "--compare BEFORE AFTER")
    if keywords.keys() & {"tolerance", "only"} or args.compare_color_by_difference:
        raise UsageError("the --compare-* flags require --compare BEFORE AFTER")
    spec = build_spec(args, output_format, keywords)
    read_options = build_read_options(args)._replace(times=output_format.uses_times)
    profile = load_inputs(args, console, read_options)
    if args.list_functions is None:
        emit_output(profile, spec, args, console)
    else:
        _list_functions(profile, args)
    return 0


def _list_functions(profile: ProfileData, args: Namespace) -> None:
    """Print the functions that `--list-functions` selects, sorted by name."""
    selector = args.list_functions
    glob = "*" if selector in ("+", "%", "%+") else selector.removeprefix("%")
    rows = build_function_table(profile, threshold=args.node_threshold)
    matches = [dict(row) for row in rows if fnmatchcase(row["name"], glob)]
    if not matches:
        raise NoMatchError(f"no function matches {glob}; --list-functions + lists them all")
    keys = ("module", "self", "total", "calls") if selector.startswith("%") else ()
    with open_text_output(args) as out:
        for row in sorted(matches, key=lambda row: str(row["name"])):
            fields = [str(row["name"])]
            fields += [f"{key}={row[key]}" for key in keys if row[key] is not None]
            out.write(("\t".join(map(escape_control_characters, fields)) + "\n").encode())
