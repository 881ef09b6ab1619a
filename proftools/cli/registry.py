"""The commands. Each module is imported only when its command runs."""

from argparse import Namespace
from collections.abc import Callable
from typing import NamedTuple, Protocol

from proftools.cli.console import Console
lazy from proftools.cli.commands import chart, convert, diff, dot, flame, fold, record, top
lazy from proftools.cli.parser import Parser


class CommandModule(Protocol):
    """The functions that each module in `cli.commands` defines."""

    def build_parser(self) -> Parser:
        """Return the parser of the command's arguments."""

    def run_command(self, args: Namespace, console: Console) -> int:
        """Run the command with the parsed `args`, and return its exit status."""


class Command(NamedTuple):
    """A command: its standalone `name`, and the `summary` that `proftools --help` prints."""

    name: str
    summary: str
    get_module: Callable[[], CommandModule]


# The keys are the subcommands of `proftools`.
COMMANDS = frozendict(
    dot=Command("prof2dot", "write a call graph", lambda: dot),
    fold=Command("prof-fold", "write folded stacks", lambda: fold),
    flame=Command("flamegraph", "draw a flame graph", lambda: flame),
    top=Command("prof-top", "list functions, callers, descendants or lines", lambda: top),
    diff=Command("prof-diff", "compare profiles", lambda: diff),
    chart=Command("prof-chart", "draw a chart", lambda: chart),
    convert=Command("prof-convert", "convert files, directories or archives", lambda: convert),
    record=Command("prof-record", "record a program", lambda: record),
)
