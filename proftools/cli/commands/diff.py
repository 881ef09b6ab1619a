"""prof-diff: compare two profiles or two sets of runs, and gate on the change."""

import math
from argparse import ArgumentTypeError, Namespace
from contextlib import suppress
from dataclasses import replace

from proftools.analysis.diff.gate import DEFAULT_FUNCTION_THRESHOLD, evaluate_gate
from proftools.cli.comparison import add_comparison_flags
from proftools.cli.console import Console
from proftools.cli.inputs import add_input_flags
from proftools.cli.outputs import (
    add_output_flags,
    build_spec,
    check_output,
    choose_format,
    emit_output,
    reject_options,
)
from proftools.cli.parser import (
    Parser,
    add_writer_flag,
    get_writer_keywords,
    parse_positive_integer,
)
from proftools.cli.recorded_comparison import add_recording_flags, load_or_record_comparison
from proftools.errors import OptionError
from proftools.writers.common.verdict_text import describe_method, format_verdict
from proftools.writers.registry import Subject, WriterInput, get_output_format, list_output_formats

_STATUS_BY_OUTCOME = frozendict({"pass": 0, "regression": 3, "inconclusive": 4})


def _parse_growth_limit(text: str) -> float:
    with suppress(ValueError):
        if 0 <= (value := float(text.removesuffix("%"))) < math.inf:
            return value
    raise ArgumentTypeError(f"must be a percentage of at least 0, got {text!r}")


def build_parser() -> Parser:
    """Return the parser of prof-diff's arguments."""
    parser = Parser(
        "prof-diff",
        "Show the changes from one profile to another. Put an executable before each gmon.out.",
        """
        prof-diff before.data after.data
        prof-diff before.data after.data -o diff.svg
        prof-diff --before nightly/*.data --after after.data --focus parse --fail-over 10
        prof-diff --before-command old/app --after-command new/app --repeat 3 -o result.md
        prof-diff old/app old/gmon.out new/app new/gmon.out --to graph -o diff.png
        """,
    )
    parser.usage = (
        "prof-diff [options] BEFORE AFTER\n"
        "       prof-diff [options] --before FILE... --after FILE...\n"
        "       prof-diff [options] --before-command CMD --after-command CMD"
    )
    group = parser.add_argument_group("comparison")
    add_comparison_flags(group, "-s")
    add_recording_flags(parser)
    group = parser.add_argument_group("regression gate")
    group.add_argument(
        "--fail-over",
        type=_parse_growth_limit,
        metavar="PERCENT",
        help="if the growth is over PERCENT, exit with status 3 if it is significant and 4 if it "
        "is not; exit with status 1 if the data is incomplete",
    )
    group.add_argument(
        "--fail-on",
        choices=("total", "function", "calls"),
        help="gate the filtered total, the self cost of each function with at least "
        f"{DEFAULT_FUNCTION_THRESHOLD:g}%% of it (see -n), or call counts (default: total)",
    )
    group = parser.add_argument_group("table")
    add_writer_flag(
        group,
        "sort",
        "--sort",
        choices=("self", "total"),
        help="the cost whose change orders the rows (default: self)",
    )
    add_writer_flag(
        group,
        "limit",
        "--limit",
        type=parse_positive_integer,
        metavar="N",
        help="print at most N rows (default: as many as fit the terminal)",
    )
    add_writer_flag(
        group,
        "hide_noise",
        "--hide-noise",
        action="store_true",
        help="omit the functions without a significant change",
    )
    group.add_argument("--json", dest="to", action="store_const", const="json", help="print JSON")
    group.add_argument("--csv", dest="to", action="store_const", const="csv", help="print CSV")
    group.add_argument(
        "--to",
        choices=list_output_formats(Subject.COMPARISON),
        help="the output format (default: that of the suffix of -o, or text)",
    )
    add_output_flags(
        parser,
        "the output file: .svg, .png or .pdf (a flame graph), .html (a report), .dot, "
        ".folded, .md, .json or .csv",
    )
    add_input_flags(parser, "the two profiles; - is standard input")
    return parser


def run_command(args: Namespace, console: Console) -> int:
    """Write the comparison, and return the verdict of `--fail-over` as the exit status."""
    if args.to:
        output_format = get_output_format(args.to, Subject.COMPARISON)
    else:
        output_format = choose_format(args, "text", Subject.COMPARISON)
    spec = build_spec(args, output_format, get_writer_keywords(args), Subject.COMPARISON)
    writer_input = output_format.get_writer(Subject.COMPARISON).input
    has_edges = writer_input in (WriterInput.STACKS, WriterInput.CALL_GRAPH, WriterInput.REPORT)
    if args.edge_threshold is not None and not has_edges:
        reject_options({"edge_threshold"}, output_format)
    check_output(args, output_format)
    if args.fail_on and args.fail_over is None:
        raise OptionError("fail_on", "requires --fail-over PERCENT")
    diff = load_or_record_comparison(args, console)
    if args.fail_over is not None:
        verdict = evaluate_gate(diff, args.fail_over, args.fail_on or "total", args.node_threshold)
        diff = replace(diff, verdict=verdict)
    # A reader that closes the pipe early, such as head, must not change the verdict.
    with suppress(BrokenPipeError):
        emit_output(diff, spec, args, console)
    if diff.verdict is None:
        return 0
    console.print_message(f"{format_verdict(diff)} {describe_method(diff)}")
    return _STATUS_BY_OUTCOME[diff.verdict.outcome]
