"""Measuring, truncating and escaping text for terminals, SVG and HTML."""

import json
import os
from collections.abc import Callable

lazy from wcwidth import wcswidth

from proftools.model.names import ELLIPSIS, escape_control_characters
lazy from proftools.model.stacks import Thread


def measure_terminal_width(text: str) -> int:
    """Return the number of terminal cells that `text` occupies. It has no control characters."""
    # Importing wcwidth is slow, and nearly all text is ASCII or truncated ASCII.
    if text.replace(ELLIPSIS, "").isascii():
        return len(text)
    return wcswidth(text)


def truncate_end(text: str, max_width: float, measure: Callable[[str], float]) -> str:
    """Replace the end of `text` with an ellipsis if its width by `measure` exceeds `max_width`."""
    if measure(text) <= max_width:
        return text
    prefix = text[: max(0, int(max_width) - 1)]
    while prefix and measure(prefix + ELLIPSIS) > max_width:
        prefix = prefix[:-1]
    return prefix + ELLIPSIS


def escape_markup(text: str) -> str:
    """Escape `text` for element content or a double-quoted attribute."""
    text = escape_control_characters(text).replace("&", "&amp;").replace('"', "&quot;")
    return text.replace("<", "&lt;").replace(">", "&gt;")


def encode_script_json(data: object) -> str:
    """Encode `data` as JSON that cannot close an enclosing script element or CDATA section."""
    text = json.dumps(data, separators=(",", ":"))
    return text.replace("<", "\\u003c").replace(">", "\\u003e").replace("&", "\\u0026")


def read_asset(name: str) -> str:
    """Return the text of the file `name`, which is relative to the writers package."""
    with open(os.path.join(os.path.dirname(__file__), "..", name), encoding="utf-8") as file:
        return file.read()


def format_thread_label(thread: Thread) -> str:
    """Format `thread` as `pool 12`, or as `pool 12 in app` if its process has another name."""
    thread_id = thread.pid if thread.tid is None else thread.tid
    label = f"{thread.name or 'thread'} {'' if thread_id is None else thread_id}".strip()
    if thread.process and thread.process != thread.name:
        label += f" in {thread.process}"
    return escape_control_characters(label)
