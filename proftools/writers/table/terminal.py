"""Text for a terminal. Control characters in names are always escaped."""

import os
from collections.abc import Iterable
from typing import BinaryIO, Literal, NamedTuple
lazy import textwrap

from proftools.model.names import escape_control_characters
lazy from proftools.writers.table.markdown import escape_prose

type TextStyle = Literal["bold", "dim", "red", "green", "yellow", "cyan"]

_SGR_CODES = frozendict(bold=1, dim=2, red=31, green=32, yellow=33, cyan=36)
MIN_ROW_COUNT = 10


class Terminal(NamedTuple):
    """The capabilities of an output. The default is a file or a pipe: no size and no color."""

    width: int | None = None
    height: int | None = None
    supports_color: bool = False
    is_markdown: bool = False

    @classmethod
    def from_stream(cls, out: BinaryIO) -> Terminal:
        """Return the size and color support of `out`."""
        if not out.isatty():
            return cls()
        width, height = os.get_terminal_size(out.fileno())
        requested_width = os.environ.get("COLUMNS", "")
        if requested_width.isdecimal() and int(requested_width):
            width = int(requested_width)
        is_plain = os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb"
        return cls(width or 80, height or 24, supports_color=not is_plain)

    def count_available_rows(self, reserved_lines: int) -> int | None:
        """Return how many table rows fit beside `reserved_lines`, or None without a height."""
        if self.height is None:
            return None
        return max(self.height - reserved_lines, MIN_ROW_COUNT)

    def apply_style(self, text: str, style: TextStyle | None = None) -> str:
        """Escape the control characters in `text`, and apply `style` if color is supported."""
        text = escape_control_characters(text)
        return (
            f"\x1b[{_SGR_CODES[style]}m{text}\x1b[0m"
            if self.supports_color and style and text
            else text
        )

    def wrap(self, text: str, style: TextStyle | None = None) -> list[str]:
        """Wrap `text` to the terminal's width, and apply `style` to each line."""
        if self.is_markdown:
            return [escape_prose(text)]
        if self.width is None:
            return [self.apply_style(text, style)]
        lines = textwrap.wrap(escape_control_characters(text), self.width, break_on_hyphens=False)
        return [self.apply_style(line, style) for line in lines]


def write_lines(out: BinaryIO, lines: Iterable[str]) -> None:
    """Write `lines` to `out` as UTF-8."""
    out.write("".join(f"{line}\n" for line in lines).encode(errors="backslashreplace"))
