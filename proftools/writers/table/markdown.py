"""GitHub Flavored Markdown for a pull-request comment, in which names stay text."""

import re
from collections.abc import Iterable, Sequence
from typing import BinaryIO

from proftools import limits
from proftools.model.names import escape_control_characters, truncate_middle
from proftools.writers.common.redaction import redact_text

DEFAULT_ROW_COUNT = 15
_MAX_CODE_LENGTH = 200
_TRUNCATION_NOTE = b"\nThe remaining rows exceed the size of a comment.\n"
# A word or a number with its punctuation, which can be neither markup, a link nor a mention.
_PLAIN_WORD = re.compile(r"\(?(?:[^\W_]+(?:['-][^\W_]+)*|[-+×]?[\d,.]+(?:e-\d+)?%?|[→…~])[).,;:?]*")


def quote_code(text: str) -> str:
    """Return `text` as a code span, in which Markdown, HTML, links and mentions have no effect."""
    text = truncate_middle(escape_control_characters(redact_text(text)), _MAX_CODE_LENGTH)
    if not text.strip():
        return ""
    # A browser would collapse the indentation of a tree or a source line.
    text = re.sub(r" {2,}", lambda match: "\N{NO-BREAK SPACE}" * len(match[0]), text)
    fence = "`" * (1 + max(map(len, re.findall(r"`+", text)), default=0))
    padding = " " if "`" in text else ""
    return f"{fence}{padding}{text}{padding}{fence}"


def escape_prose(text: str) -> str:
    """Put each word of `text` that Markdown could interpret into a code span."""
    tokens = escape_control_characters(redact_text(text)).split()
    return " ".join(map(_escape_word, tokens))


def _escape_word(word: str) -> str:
    if _PLAIN_WORD.fullmatch(word):
        return word
    text = word.rstrip(",;:")
    return quote_code(text) + word[len(text) :]


def format_markdown_table(
    headings: Sequence[str], is_left_aligned: Sequence[bool], rows: Iterable[Sequence[str]]
) -> list[str]:
    """Return the lines of a table, between blank lines. The cells are already Markdown."""
    delimiters = [":--" if is_left else "--:" for is_left in is_left_aligned]
    lines = [
        "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"
        for cells in (headings, delimiters, *rows)
    ]
    return ["", *lines, ""]


def write_markdown(out: BinaryIO, lines: Iterable[str]) -> None:
    """Write `lines` to `out`, omitting those that exceed the size of a comment."""
    text = re.sub(r"\n{3,}", "\n\n", "\n".join(lines)).strip("\n") + "\n"
    data = text.encode(errors="backslashreplace")
    if len(data) > limits.MAX_MARKDOWN_BYTES:
        end = data.rfind(b"\n", 0, limits.MAX_MARKDOWN_BYTES - len(_TRUNCATION_NOTE))
        data = data[: end + 1] + _TRUNCATION_NOTE
    out.write(data)
