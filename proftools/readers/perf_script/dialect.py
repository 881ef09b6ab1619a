"""Inferring the fields of `perf script` text from its first samples."""

import re
from collections import Counter
from functools import lru_cache
from itertools import pairwise

from proftools.readers.common.source import InputStream
from proftools.readers.perf_script.layout import (
    FRAME,
    HEADER,
    THREAD_IDS,
    TIMESTAMP,
    Dialect,
    classify_record,
    find_timestamp,
    is_frame,
    is_single_line_sample,
    parse_layout,
)

# A sample's time, or a frame. A log, comments or system-wide mmap records may precede it.
_SAMPLE = re.compile(rb"\.\d{6}(?:\d{3})?:(?!\s*PERF_RECORD_)|\t[ \da-f]{15}[\da-f]\s")
_SEARCH_SIZES = (1 << 18, 1 << 22, 1 << 25)
_HEAD_BYTES = 1 << 18
_CONTEXT_LINES = 3
_INSPECTED_LINE_BYTES = 1024
_TIMED_LINE_COUNT = 1000
# Without timestamps, the fields are more ambiguous.
_UNTIMED_LINE_COUNT = 4000
# perf pads a thread id to five columns.
THREAD_ID_WIDTH = 5
_DIGITS_TO_ZERO = bytes.maketrans(b"123456789", b"0" * 9)

# Lines have few distinct shapes, which also recur in the other inputs of a merge.
_parse_cached_layout = lru_cache(maxsize=1024)(parse_layout)


def peek_first_samples(source: InputStream) -> bytes:
    """Return text from just above the first sample of `source`, or else from its start."""
    for size in _SEARCH_SIZES:
        text = source.peek(size)
        # Search complete lines only, so that a record's type is not separated from its time.
        if match := _SAMPLE.search(text, 0, text.rfind(b"\n") + 1):
            start = match.start()
            for _ in range(_CONTEXT_LINES + 1):
                start = max(0, text.rfind(b"\n", 0, start))
            return source.peek(start + _HEAD_BYTES)[start:]
    return source.peek(_HEAD_BYTES)


def detect_dialect(text: bytes) -> Dialect:
    """Return the dialect of `text`, the first samples of an input, from the shapes of its lines."""
    lines = text.replace(b"\r\r\n", b"\n").translate(_DIGITS_TO_ZERO).splitlines()
    if len(lines) > 1 and not text.endswith((b"\n", b"\r")):
        lines.pop()
    lines = [line[:_INSPECTED_LINE_BYTES] for line in lines[:_UNTIMED_LINE_COUNT]]
    dialect = _detect_fields(lines[:_TIMED_LINE_COUNT])
    if not dialect.has_times:
        dialect = _detect_fields(lines)
    kinds = (_parse_cached_layout(line, dialect).kind for line in lines)
    if dialect.has_callchains and (HEADER, FRAME) not in pairwise(kinds):
        return dialect._replace(is_double_spaced=True)
    return dialect


def _detect_fields(lines: list[bytes]) -> Dialect:
    """Return whether the samples in `lines` have times, callchains, headers and thread ids."""
    shapes = {line for line in set(lines) if line.strip() and classify_record(line) is None}
    lines = [line for line in lines if line in shapes]
    timed_shapes = set(filter(find_timestamp, shapes))
    timed_lines = [line for line in lines if line in timed_shapes]
    lines = [line for line in lines if not line.startswith(b"#") or line in timed_shapes]
    # A thread's name can look like a time, but not like one with perf's six or nine decimals.
    has_times = any(map(TIMESTAMP.search, timed_lines))
    if timed_lines and not has_times:
        header_count = sum(not (line.startswith(b" ") or is_frame(line)) for line in lines)
        has_times = header_count - len(timed_lines) <= len(timed_lines) + _CONTEXT_LINES
    if has_times:
        has_callchains = any(line not in timed_shapes and is_frame(line) for line in lines)
        dialect = Dialect(has_times=True, has_callchains=has_callchains)
        return _detect_thread_ids(dialect, timed_lines)
    lines_above_frames = [
        previous
        for previous, line in pairwise([b"", *lines])
        if is_frame(line) and not is_single_line_sample(line)
    ]
    if not lines_above_frames:
        return _detect_thread_ids(Dialect(has_times=False, has_callchains=False), lines)
    dialect = Dialect(has_times=False, has_callchains=True)
    headers = [
        line for line in lines_above_frames if _parse_cached_layout(line, dialect).kind == HEADER
    ]
    # A single header may be text that was pasted above samples without headers.
    if not headers or (len(headers) == 1 and len(lines_above_frames) > 200):
        return dialect._replace(is_headerless=True)
    return _detect_thread_ids(dialect, headers)


def _detect_thread_ids(dialect: Dialect, lines: list[bytes]) -> Dialect:
    """Return `dialect` with `has_thread_ids` set from the headers in `lines`.

    A thread's name may end in a number, but only thread ids occur in every header.
    """
    matches = []
    for line, count in Counter(lines).items():
        layout = _parse_cached_layout(line, dialect)
        if layout.kind == HEADER:
            matches += [THREAD_IDS.search(line[: layout.thread_end])] * count
    # Without timestamps there is less evidence, so the ids must also be padded.
    all_have_ids = all(
        match and (dialect.has_times or len(match[0]) >= THREAD_ID_WIDTH) for match in matches
    )
    nearly_all_have_ids = len(matches) > 100 and sum(map(bool, matches)) > 0.99 * len(matches)
    return dialect._replace(has_thread_ids=all_have_ids or nearly_all_have_ids)
