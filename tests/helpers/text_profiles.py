"""Stacks rendered as gprof, perf script and folded text, and commands that read such text."""

import io
import os
import re
from collections import Counter, defaultdict
from contextlib import redirect_stderr
from itertools import pairwise
from pathlib import Path
from xml.etree import ElementTree

import pytest

from proftools.cli import main
from tests.helpers.names import SPECIAL_CHARACTER_NAMES
from tests.helpers.report_page import extract_report_text

# Each reads the file `in`, and writes the file that its last argument names.
COMMAND_CASES = {
    "dot": "dot in -o out.dot",
    "graph": "dot in -o out.svg",
    "fold": "fold in -o out.folded",
    "flame": "flame in -o out.svg",
    "top": "top in -o out.txt",
    "descendants": "top in --descendants main -o out.txt",
    "csv": "top in -o out.csv",
    "diff": "diff in in -o out.txt",
    "diff flame": "diff in in -o out.svg",
    "chart": "chart in -o out.svg",
    "flame chart": "chart in --kind flame -o out.svg",
    "report": "convert in -o out.html",
}
IMAGE_CASES = ("dot", "graph", "flame", "diff flame", "chart", "flame chart", "report")
ESCAPED_NAMES = [
    *SPECIAL_CHARACTER_NAMES,
    *("$a${b}", "<script>alert(1)</script>", "&#1", "a\x01b", "=1+1"),
    *("(anonymous namespace)::f", "A::operator()", "A::operator->", "a->b"),
]


def format_as_folded(stacks, weight=1):
    return "".join(f"{';'.join(stack)} {weight}\n" for stack in stacks)


def format_as_perf(stacks, weight=1):
    return "".join(
        f"app 7 {n}.500000: {weight} cycles:\n"
        + "".join(f"\t  4010 {name}+0x4 (/bin/app)\n" for name in reversed(stack))
        + "\n"
        for n, stack in enumerate(stacks, 1)
    )


def format_as_gprof(stacks, weight=1):
    """Return a gprof report in which each of `stacks` takes `weight` seconds."""
    self_counts = Counter(stack[-1] for stack in stacks)
    total_counts = Counter(name for stack in stacks for name in dict.fromkeys(stack))
    arcs = Counter(pair for stack in stacks for pair in dict.fromkeys(pairwise(stack)))
    labels = {name: f"{name} [{number}]" for number, name in enumerate(total_counts, 1)}
    callers, callees = defaultdict(list), defaultdict(list)
    for (caller, callee), count in arcs.items():
        columns = f"{'':16}0.00    {weight * count:.2f}       1/1      "
        callers[callee].append(f"{columns}{labels[caller]}\n")
        callees[caller].append(f"{columns}{labels[callee]}\n")
    entries = (
        ("".join(callers[name]) or f"{'':49}<spontaneous>\n")
        + f"[{number}]    10.0    {weight * self_counts[name]:.2f}"
        + f"    {weight * (count - self_counts[name]):.2f}"
        + f" {len(callers[name]) or '':7}         {labels[name]}\n"
        + f"{''.join(callees[name])}{'-' * 47}\n"
        for number, (name, count) in enumerate(total_counts.items(), 1)
    )
    return f"index % time    self  children    called     name\n{''.join(entries)}\f\n"


TEXT_FORMATTERS = {"gprof": format_as_gprof, "perf": format_as_perf, "folded": format_as_folded}
TYPICAL_STACKS = [["main", "parse", "scan"], ["main", "render", "draw"], ["main", "render", "fill"]]


def run_case(name, data):
    """Run `COMMAND_CASES[name]` on `data` in the working directory, which must be empty.

    Return its output, or None if it failed, and its standard error.
    """
    Path("in").write_bytes(data.encode() if isinstance(data, str) else data)
    subcommand, *argv = COMMAND_CASES[name].split()
    out = Path(argv[-1])
    with redirect_stderr(io.StringIO()) as stderr:
        status = main.run_command(subcommand, argv)
    messages = stderr.getvalue()
    if status:
        assert status in (1, 2) and os.listdir() == ["in"]
        assert len([line for line in messages.splitlines() if ": note: " not in line]) == 1
        return None, messages
    text = out.read_bytes().decode()
    out.unlink()
    if out.suffix == ".svg":
        assert ElementTree.fromstring(text).tag.endswith("svg")
    # A file of folded stacks is data for other programs, and keeps names as they are.
    assert name == "fold" or not re.search("[\0\x01\f\x1b\uffff]", text)
    return extract_report_text(text.encode()) if name == "report" else text, messages


each_command = pytest.mark.parametrize("name", COMMAND_CASES)
each_format = pytest.mark.parametrize(
    "format_stacks", TEXT_FORMATTERS.values(), ids=TEXT_FORMATTERS
)
