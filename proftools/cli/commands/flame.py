"""flamegraph: draw a flame graph."""

import os
import re
from argparse import SUPPRESS, ArgumentTypeError, Namespace
from typing import Any

from proftools.cli.console import Console
from proftools.cli.inputs import add_input_flags, build_read_options, load_inputs
from proftools.cli.outputs import (
    add_output_flags,
    build_spec,
    choose_format,
    emit_output,
    reject_options,
)
from proftools.cli.parser import Parser, add_writer_flag, get_writer_keywords
from proftools.errors import make_open_error
from proftools.pipeline.destination import open_atomic
from proftools.writers.common.colors import FLAME_PALETTES
lazy from proftools.writers.flamegraph.style import MARGIN, FlameStyle

_PALETTE_FILE = "palette.map"
_BACKGROUNDS = frozendict(yellow="#f7f5d8", blue="#e8ebfb", green="#e6f3e6", grey="#f0f0f0")


def _parse_background(text: str) -> str:
    if text not in _BACKGROUNDS and not re.fullmatch(r"#[0-9a-fA-F]{6}", text):
        raise ArgumentTypeError(f"must be {', '.join(_BACKGROUNDS)} or #rrggbb, got {text!r}")
    return _BACKGROUNDS.get(text, text)


def _validate_min_width(text: str) -> str:
    if not re.fullmatch(r"(\d+\.?\d*|\.\d+)%?", text):
        raise ArgumentTypeError(f"must be pixels or a percentage such as 0.5%, got {text!r}")
    return text


# The flag, the field of FlameStyle, the type and name of its value, and its help.
_VALUE_FLAGS = (
    ("--title", "title", str, "TEXT", "the heading"),
    ("--subtitle", "subtitle", str, "TEXT", "the text that replaces the line of totals"),
    ("--notes", "notes", str, "TEXT", "a comment that is stored in the file but not shown"),
    ("--width", "width", int, "N", "the image width in pixels (default: 1200)"),
    ("--height", "row_height", float, "N", "the height of a frame in pixels (default: 16)"),
    (
        "--minwidth",
        "min_width",
        _validate_min_width,
        "N",
        "omit frames narrower than N pixels, or than N%% of the width (default: 0.1)",
    ),
    ("--fonttype", "font", str, "NAME", "the font family (default: Verdana)"),
    ("--fontsize", "font_size", float, "N", "the font size in pixels (default: 12)"),
    (
        "--fontwidth",
        "font_width",
        float,
        "N",
        "the mean character width, relative to the font size (default: 0.59)",
    ),
    ("--countname", "count_name", str, "TEXT", "the unit of the counts, such as samples or us"),
    ("--nametype", "name_type", str, "TEXT", "the label before a name (default: Function:)"),
    (
        "--colors",
        "colours",
        str,
        "NAME",
        f"the palette: {', '.join(FLAME_PALETTES)} (default: hot)",
    ),
    (
        "--bgcolors",
        "background",
        _parse_background,
        "COLOR",
        f"the background: {', '.join(_BACKGROUNDS)} or #rrggbb (default: #fbfaf7)",
    ),
    ("--total", "total", float, "N", "the count that the full width represents"),
    ("--factor", "factor", float, "N", "multiply the displayed counts by N (default: 1)"),
    ("--encoding", "encoding", str, "NAME", "the encoding of the SVG (default: utf-8)"),
)
_SWITCH_FLAGS = (
    ("--reverse", "reverse", "merge the stacks from their leaves instead of their roots"),
    ("--inverted", "inverted", "draw the roots at the top"),
    ("--flamechart", "chart", "keep the samples in time order"),
    ("--negate", "negate", "swap the colors of a differential flame graph"),
)


def build_parser() -> Parser:
    """Return the parser of flamegraph's arguments."""
    parser = Parser(
        "flamegraph",
        "Draw a profile as a flame graph. The flags are those of flamegraph.pl.",
        """
        perf script | prof-fold | flamegraph > flame.svg
        flamegraph perf.data --reverse --inverted -o callers.svg
        """,
    )
    group = parser.add_argument_group("appearance")
    for flag, option, value_type, metavar, help_text in _VALUE_FLAGS:
        add_writer_flag(group, option, flag, type=value_type, metavar=metavar, help=help_text)
    for flag, option, help_text in _SWITCH_FLAGS:
        add_writer_flag(group, option, flag, action="store_true", help=help_text)
    add_writer_flag(
        group,
        "palette",
        "--cp",
        action="store_true",
        help=f"keep colors consistent between runs, in ./{_PALETTE_FILE}",
    )
    group.add_argument(
        "--nameattr",
        metavar="FILE",
        help="read SVG attributes from lines of NAME<tab>href=...<tab>title=...",
    )
    # flamegraph.pl's flags for choosing colors. Here a color always depends on the name.
    group.add_argument("--hash", "--random", action="store_true", help=SUPPRESS)
    parser.enable_perl_syntax()
    add_output_flags(parser, "the output file: .svg, .png, .pdf, or another format's suffix")
    add_input_flags(parser)
    return parser


def run_command(args: Namespace, console: Console) -> int:
    """Draw the flame graph of the inputs."""
    output_format = choose_format(args, "flame")
    keywords = get_writer_keywords(args)
    if output_format.name != "flame":
        reject_options(keywords, output_format)
        reject_options({"nameattr"} if args.nameattr else set(), output_format)
    if "min_width" in keywords:
        keywords["min_width"] = _convert_to_pixels(keywords["min_width"], keywords)
    if args.nameattr:
        keywords["attributes"] = _read_attributes(args.nameattr)
    if "palette" in keywords:
        keywords["palette"] = _read_palette()
    spec = build_spec(args, output_format, keywords)
    uses_times = output_format.uses_times or "chart" in keywords
    profile = load_inputs(args, console, build_read_options(args)._replace(times=uses_times))
    emit_output(profile, spec, args, console)
    if "palette" in keywords:
        _write_palette(keywords["palette"])
    return 0


def _convert_to_pixels(min_width: str, keywords: dict[str, Any]) -> float:
    if not min_width.endswith("%"):
        return float(min_width)
    drawn_width: int = keywords.get("width", FlameStyle.width) - 2 * MARGIN
    return float(min_width.removesuffix("%")) * (drawn_width / 100)


def _read_attributes(path: str) -> dict[str, dict[str, str]]:
    """Read the lines `NAME<tab>KEY=VALUE<tab>...` of the file at `path`."""
    attributes: dict[str, dict[str, str]] = {}
    for line in _read_lines(path):
        name, *pairs = line.split("\t")
        attributes[name] = {}
        for pair in pairs:
            key, _, value = pair.partition("=")
            attributes[name][key] = value
    return attributes


def _read_palette() -> dict[str, str]:
    """Read the lines `NAME->COLOR` of the palette file, if it exists."""
    palette = {}
    if os.path.exists(_PALETTE_FILE):
        for line in _read_lines(_PALETTE_FILE):
            name, separator, color = line.rpartition("->")
            if separator:
                palette[name] = color
    return palette


def _write_palette(palette: dict[str, str]) -> None:
    with open_atomic(_PALETTE_FILE) as out:
        out.writelines(f"{name}->{color}\n".encode() for name, color in sorted(palette.items()))


def _read_lines(path: str) -> list[str]:
    try:
        with open(path, encoding="utf-8-sig", errors="backslashreplace") as file:
            return file.read().splitlines()
    except OSError as error:
        raise make_open_error(path, error) from error
