"""The argument parser class, and the types of arguments that several commands take."""

import argparse
from collections.abc import Sequence
from typing import Any, NoReturn

from proftools import __version__
from proftools.errors import UsageError

_WRITER_OPTION_PREFIX = "writer."


class Parser(argparse.ArgumentParser):
    """A parser whose help ends with examples, and whose usage errors are one line."""

    def __init__(self, name: str, description: str, examples: str) -> None:
        example_lines = "".join(f"  {line.strip()}\n" for line in examples.strip().split("\n"))
        super().__init__(
            prog=name,
            usage=f"{name} [options] [FILE...]",
            description=description,
            epilog=f"examples:\n{example_lines}",
            formatter_class=lambda prog: argparse.RawDescriptionHelpFormatter(
                prog, max_help_position=30, width=100
            ),
        )
        self._perl_flags: list[str] | None = None
        self.add_argument("--version", action="version", version=f"proftools {__version__}")
        self.add_argument("-q", "--quiet", action="store_true", help="do not print notes")

    def error(self, message: str) -> NoReturn:
        """Raise UsageError instead of exiting."""
        raise UsageError(f"{message}; see {self.prog} --help")

    def enable_perl_syntax(self) -> None:
        """Accept `-title`, and unique prefixes of the flags added so far, as Perl scripts do."""
        self._perl_flags = [*self._option_string_actions, "--event-filter"]

    def parse_arguments(self, argv: Sequence[str]) -> argparse.Namespace:
        """Parse `argv`, in which options and file names may alternate."""
        argv = [self._normalize_perl_flag(argument) for argument in argv]
        # Intermixed parsing mishandles `--`.
        return self.parse_args(argv) if "--" in argv else self.parse_intermixed_args(argv)

    def _normalize_perl_flag(self, argument: str) -> str:
        name, equals, value = argument.lstrip("-").partition("=")
        if self._perl_flags is None or not argument.startswith("-") or not name:
            return argument
        if len(name) == 1 and argument[1] != "-":
            return argument
        if f"--{name}" in self._option_string_actions:
            return f"--{name}{equals}{value}"
        matches = [flag for flag in self._perl_flags if flag.startswith(f"--{name}")]
        return f"{matches[0]}{equals}{value}" if len(matches) == 1 else argument

    def find_flag(self, option: str) -> str:
        """Return the long flag that sets the Python keyword `option`, or else `option` itself."""
        for action in self._actions:
            if action.dest.removeprefix(_WRITER_OPTION_PREFIX) == option:
                for flag in action.option_strings:
                    if flag.startswith("--"):
                        return flag
        return option


def add_writer_flag(group: Any, option: str, *flags: str, **settings: Any) -> None:
    """Add `flags` to the argument `group` for the field `option` of a writer's options.

    `settings` are those of `add_argument`. The default is that of the options dataclass.
    """
    dest = _WRITER_OPTION_PREFIX + option
    group.add_argument(*flags, dest=dest, default=argparse.SUPPRESS, **settings)


def get_writer_keywords(args: argparse.Namespace) -> dict[str, Any]:
    """Return the value of each writer option whose flag was given."""
    return {
        dest.removeprefix(_WRITER_OPTION_PREFIX): value
        for dest, value in vars(args).items()
        if dest.startswith(_WRITER_OPTION_PREFIX)
    }


def parse_percentage(text: str) -> float:
    """Parse a number from 0 to 100, with or without `%`."""
    try:
        value = float(text.removesuffix("%"))
    except ValueError:
        raise argparse.ArgumentTypeError(f"must be a percentage, got {text!r}") from None
    if not 0 <= value <= 100:
        raise argparse.ArgumentTypeError(f"must be between 0 and 100, got {text}")
    return value


def parse_positive_integer(text: str) -> int:
    """Parse an integer of at least 1."""
    try:
        value = int(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"must be an integer, got {text!r}") from None
    if value < 1:
        raise argparse.ArgumentTypeError(f"must be at least 1, got {text}")
    return value
