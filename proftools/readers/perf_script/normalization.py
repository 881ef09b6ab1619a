"""Repair of `perf script` text whose separators differ from the ones that perf prints."""

import re
from collections.abc import Iterable

import numpy as np

from proftools.arrays.interning import BUFFER_PADDING_BYTES, extract_slices
from proftools.arrays.ragged import lengths_to_offsets
from proftools.readers.common.chunks import Chunk

_NO_BREAK_SPACE = "\xa0".encode()
# Android's simpleperf: shop\t4100 [001] 50.000000:\t\t1000000 task-clock:u:
_TAB_AFTER_FIELD = re.compile(rb"\t(?<=\S\t)\t*+")
# Separate patterns are faster than an alternation, because each starts with a literal.
_TAB_BEFORE_TIME = re.compile(rb"\t(?<=\S\t)[\d/ \t\[\]]{0,48}\d\.\d{6,9}:")
_TAB_AFTER_TIME = re.compile(rb"\.\d{6,9}:\t")
# A text without a final newline, then the first line of another text:
# main (/opt/shop)shop 4100 50.001000: 250000 cycles:
_MODULE_BEFORE_HEADER = re.compile(
    rb"( \((?:[/\[][^()\n]{0,4096}+|inlined)\))"
    rb"(?=# |.{1,96}?\d(?:\.\d{6,9}:(?: |$)| +[\w/-]+(?::\w+)?:(?: |$)))"
)
_HEADER_END = re.compile(rb" \d++\.\d{6}(?:\d{3})?:(?: ++\d++)?(?: ++\S+:)? *$")


def needs_normalization(head: bytes) -> bool:
    """Return whether `head` separates fields with tabs or, after pasting, no-break spaces."""
    return _NO_BREAK_SPACE in head or bool(
        _TAB_BEFORE_TIME.search(head) or _TAB_AFTER_TIME.search(head)
    )


def normalize_text(text: bytes) -> bytes:
    """Return `text` with spaces as its only field separators."""
    return _TAB_AFTER_FIELD.sub(b" ", text.replace(_NO_BREAK_SPACE, b" "))


def normalize_chunk(chunk: Chunk) -> Chunk:
    """Return `chunk` with spaces as its only field separators."""
    return replace_text(chunk, normalize_text(b"\n".join(get_lines(chunk))))


def contains_header(frame_text: bytes) -> bool:
    """Return whether the first line of another text is appended to `frame_text`."""
    # Both patterns need one of these, which the `::` in C++ and Rust names does not match.
    if not (b": " in frame_text or b"# " in frame_text or frame_text.endswith(b":")):
        return False
    return bool(_MODULE_BEFORE_HEADER.search(frame_text) or _HEADER_END.search(frame_text))


def split_joined_lines(chunk: Chunk, line_indices: Iterable[int]) -> Chunk:
    """Insert the missing newline after the module in each of the lines `line_indices`."""
    lines = get_lines(chunk)
    for index in line_indices:
        lines[index] = _MODULE_BEFORE_HEADER.sub(rb"\1\n", lines[index])
    return replace_text(chunk, b"\n".join(lines))


def get_lines(chunk: Chunk) -> list[bytes]:
    """Return the lines of `chunk` without their terminators."""
    return extract_slices(chunk.buffer, chunk.starts, chunk.ends)


def replace_text(chunk: Chunk, text: bytes) -> Chunk:
    """Return a chunk of the lines in `text` that has the same line number as `chunk`."""
    offsets = lengths_to_offsets(np.array([len(line) + 1 for line in text.split(b"\n")]))
    buffer = np.frombuffer(text + b"\n" + bytes(BUFFER_PADDING_BYTES), np.uint8)
    return chunk._replace(buffer=buffer, starts=offsets[:-1], ends=offsets[1:] - 1)
