"""Matching the start of an input against the signatures of formats."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Protocol

from proftools.errors import NotAProfileError, UnsupportedFormatError
from proftools.readers.common.source import InputStream

# Most formats are identified by their first kilobytes, but one folded line can be far longer.
HEAD_SIZES = (1 << 13, 1 << 17, 1 << 23)


class Signature(NamedTuple):
    """A test that identifies a format from the start of an input, in linear time."""

    required_substrings: tuple[bytes, ...]
    """One of these must occur. Searching for them is far cheaper than compiling `pattern`."""
    pattern: bytes | None = None
    """A regular expression to search for. If None, the input must start with a substring."""
    complete_lines: bool = False
    """Match `pattern` against complete lines only, not the partial line that ends the head."""
    min_fraction: float = 0
    """The fraction of lines, other than blank lines and comments, that `pattern` must match."""
    allows_color: bool = False
    """The reader removes terminal color codes, so `pattern` is matched without them."""

    def matches(self, head: bytes, lines: bytes) -> bool:
        """Test `head`, the start of an input. `lines` is `head` without its partial last line."""
        if self.pattern is None:
            return head.startswith(self.required_substrings)
        text = lines if self.complete_lines else head
        if self.allows_color and b"\x1b" in text:
            text = re.sub(rb"\x1b\[[\d;]*+[mK]", b"", text)
        # The search for a single byte is much faster, and rules out most substrings.
        if not any(part[0] in text and part in text for part in self.required_substrings):
            return False
        if not re.search(self.pattern, text):
            return False
        if not self.min_fraction:
            return True
        line_count = len(re.findall(rb"(?m)^[ \t]*+[^#\s]", text))
        return len(re.findall(self.pattern, text)) >= self.min_fraction * line_count


class UnsupportedInput(NamedTuple):
    """A kind of file that users mistake for a supported profile."""

    signature: Signature
    advice: str
    """The error message, which follows the input's name."""
    is_profile: bool = False
    """Whether it is another tool's profile, and not a file such as an image."""


class _NamedFormat(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def signature(self) -> Signature: ...


_FOLDED_COUNT = rb"[ \t]-?\d++(?:[.,]\d*+)?(?:[eE][-+]?\d++)?[ \t\r]*+$"
# Prose and source code also have semicolons, but they put a space after them.
_FOLDED_STACK = Signature(
    (b";",), rb"(?m)^(?!# )[^\0\n;]++;\S[^\0\n]*" + _FOLDED_COUNT, complete_lines=True
)
_MOSTLY_COUNTED_LINES = Signature(
    (b";",), rb"(?m)^(?!# )[^\0\n]*" + _FOLDED_COUNT, complete_lines=True, min_fraction=0.5
)
_FOLDED_FILE_NAME = r"(?i)\.(?:folded|collapsed?|stacks)(?:\.[^/]*)?$"


def extract_complete_lines(head: bytes, requested_size: int) -> bytes:
    """Return the complete lines of `head`, the first `requested_size` bytes of an input."""
    if b"\0" in head:
        return head
    lines = head.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if _has_lone_cr(head) else head
    if len(head) < requested_size:
        return lines
    return lines[: lines.rfind(b"\n") + 1]


def _has_lone_cr(head: bytes) -> bool:
    return b"\r" in head and bool(re.search(rb"\r[^\r\n]|\r\Z", head))


def iterate_matches[Format: _NamedFormat](
    candidates: Sequence[Format | UnsupportedInput], head: bytes, lines: bytes
) -> Iterator[Format | UnsupportedInput]:
    """Yield the `candidates` whose signature matches `head` and its complete `lines`."""
    return (candidate for candidate in candidates if candidate.signature.matches(head, lines))


def find_format_name(
    source: InputStream, candidates: Sequence[_NamedFormat | UnsupportedInput], *, discovered: bool
) -> str | None:
    """Return the name of the first of `candidates` that matches `source`, or None.

    Raise NotAProfileError if `source` is empty or matches an `UnsupportedInput`. If `discovered`,
    folded text needs stronger evidence.
    """
    for size in HEAD_SIZES:
        head = source.peek(size)
        is_entire_input = len(head) < size
        if is_entire_input and not head.strip():
            raise NotAProfileError(
                f"{source.name} is empty; pass the output of perf script or gprof, or a capture"
            )
        lines = extract_complete_lines(head, size)
        for match in iterate_matches(candidates, head, lines):
            if isinstance(match, UnsupportedInput):
                error_type = UnsupportedFormatError if match.is_profile else NotAProfileError
                raise error_type(f"{source.name} {match.advice}")
            if match.name != "folded" or _is_plausibly_folded(source, lines, discovered=discovered):
                return match.name
        if is_entire_input or b"\0" in head:
            return None
    if not discovered and b"\n" not in head and b";" in head:
        # The count of a very deep first stack lies beyond the head.
        return "folded"
    return None


def _is_plausibly_folded(source: InputStream, lines: bytes, *, discovered: bool) -> bool:
    """Distinguish folded `lines` from other text that ends in numbers, like `app 1.2`."""
    if re.search(_FOLDED_FILE_NAME, source.name):
        return True
    if discovered:
        return _FOLDED_STACK.matches(lines, lines) and _MOSTLY_COUNTED_LINES.matches(lines, lines)
    return b";" in lines or not re.search(r"(?i)(?:^|/)version(?:\.txt)?$", source.name)
