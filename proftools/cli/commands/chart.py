"""prof-chart: draw a chart."""

import logging
import os
import re
from argparse import ArgumentTypeError, Namespace
from collections.abc import Iterator

from proftools.analysis.filters import apply_filters
from proftools.cli.comparison import add_comparison_flags, load_comparison, reject_comparison_flags
from proftools.cli.console import Console
from proftools.cli.inputs import add_input_flags, build_filters, load_inputs, read_inputs
from proftools.cli.outputs import add_output_flags, build_spec, emit_output
from proftools.cli.parser import (
    Parser,
    add_writer_flag,
    get_writer_keywords,
    parse_positive_integer,
)
from proftools.errors import UsageError
from proftools.model.profile import ProfileData
from proftools.writers.chart.options import CHART_KINDS, DEFAULT_DPI, ChartOptions
from proftools.writers.chart.theme import THEMES
from proftools.writers.registry import Subject, get_output_format

_SUBJECT_BY_KIND = frozendict(diff=Subject.COMPARISON, trend=Subject.TREND)


def _parse_size(text: str) -> tuple[float, float | None]:
    match = re.fullmatch(r"(\d+\.?\d*)(?:[x,](\d+\.?\d*))?", text)
    if not match:
        raise ArgumentTypeError(f"must be WIDTH or WIDTHxHEIGHT in inches, got {text!r}")
    return float(match[1]), float(match[2]) if match[2] else None


def build_parser() -> Parser:
    """Return the parser of prof-chart's arguments."""
    parser = Parser(
        "prof-chart",
        "Draw a chart of a profile. The kinds are:\n"
        + "\n".join(f"  {name:9} {kind.description}" for name, kind in CHART_KINDS.items()),
        """
        prof-chart perf.data -o top.png
        prof-chart capture.syscap --kind timeline --dark -o timeline.svg
        prof-chart nightly/*.data --kind trend --size 8x4 -o trend.pdf
        """,
    )
    group = parser.add_argument_group("chart")
    add_writer_flag(
        group,
        "kind",
        "--kind",
        choices=CHART_KINDS,
        metavar="KIND",
        help="one of the kinds above (default: top)",
    )
    add_writer_flag(group, "title", "--title", metavar="TEXT", help="the heading")
    add_writer_flag(
        group,
        "limit",
        "--limit",
        type=parse_positive_integer,
        metavar="N",
        help="draw at most N bars or series (default: 15 bars, 8 series)",
    )
    add_writer_flag(
        group,
        "sort",
        "--sort",
        choices=("self", "total"),
        help="the cost that ranks the functions (default: self)",
    )
    add_writer_flag(
        group,
        "size",
        "--size",
        type=_parse_size,
        metavar="WxH",
        help="the size in inches (default: 10 wide, and as high as the content)",
    )
    add_writer_flag(
        group,
        "dpi",
        "--dpi",
        type=parse_positive_integer,
        metavar="N",
        help=f"the pixels per inch (default: {DEFAULT_DPI})",
    )
    add_writer_flag(group, "theme", "--theme", choices=THEMES, help="the colors (default: light)")
    add_writer_flag(
        group,
        "theme",
        "--dark",
        action="store_const",
        const="dark",
        help="the same as --theme dark",
    )
    add_comparison_flags(parser.add_argument_group("with --kind diff"))
    add_output_flags(
        parser, "the output file: .png, .svg or .pdf (default: SVG on standard output)"
    )
    add_input_flags(parser)
    return parser


def run_command(args: Namespace, console: Console) -> int:
    """Draw the chart that `args` describe."""
    output_format = get_output_format("chart")
    suffix = os.path.splitext(args.output or "")[1].lower()
    if suffix and suffix not in output_format.suffixes:
        raise UsageError(f"a chart cannot be written as {suffix}; use .png, .svg or .pdf")
    keywords = get_writer_keywords(args)
    subject = _SUBJECT_BY_KIND.get(keywords.get("kind", ChartOptions.kind), Subject.PROFILE)
    if subject is not Subject.COMPARISON:
        reject_comparison_flags(args, "--kind diff")
    spec = build_spec(args, output_format, keywords, subject, image_format=suffix[1:] or "svg")
    # matplotlib logs messages about its font cache and its directories, which users cannot act on.
    logging.getLogger("matplotlib").setLevel(logging.ERROR)
    value: object
    if subject is Subject.COMPARISON:
        value = load_comparison(args, console)
    elif subject is Subject.TREND:
        value = _iterate_filtered_profiles(args, console)
    else:
        value = load_inputs(args, console)
    emit_output(value, spec, args, console)
    return 0


def _iterate_filtered_profiles(args: Namespace, console: Console) -> Iterator[ProfileData]:
    """Yield each input with the filters applied. A filter may match nothing in some of them."""
    for unfiltered in read_inputs(args, console):
        profile = apply_filters(unfiltered, build_filters(args), strict=False)
        console.print_notes(f"{profile.source}: {note}" for note in profile.notes)
        yield profile
