"""Joining the two parts of a callchain that `perf script --no-merge-callchains` prints apart.

app 4100 5.000100: 250000 cpu-clock:
        ffffffff8100013e entry_SYSCALL_64_after_hwframe+0x76 ([kernel.kallsyms])
               300000001 (cookie) ([unknown])

app 4100 5.000200: DEFERRED CALLCHAIN [cookie: 300000001]
            55d0c0de11a3 main+0x13 (/opt/app)
"""

import re
from collections.abc import Iterable, Iterator

from proftools.readers.common.chunks import Chunk
from proftools.readers.perf_script.normalization import get_lines, replace_text

_COOKIE_FRAME = re.compile(rb"\s*([0-9a-f]+) \(cookie\)")
_DEFERRED_HEADER = re.compile(rb" DEFERRED CALLCHAIN \[cookie: ([0-9a-f]+)\]")


def has_deferred_callchains(head: bytes) -> bool:
    """Return whether the text that starts with `head` prints user callchains separately."""
    return b" (cookie)" in head or b" DEFERRED CALLCHAIN [" in head


def join_deferred_callchains(chunks: Iterable[Chunk]) -> Iterator[Chunk]:
    """Move each sample that ends in a cookie to the user frames with that cookie, and join them."""
    joiner, last_chunk = _CallchainJoiner(), None
    for chunk in chunks:
        if chunk.is_unterminated:
            last_chunk = chunk
            break
        last_chunk = chunk
        if lines := joiner.add_lines(get_lines(chunk)):
            yield replace_text(chunk, b"\n".join(lines))
    if last_chunk is None:
        return
    if lines := joiner.finish():
        yield replace_text(last_chunk._replace(is_unterminated=False), b"\n".join(lines))
    if last_chunk.is_unterminated:
        yield last_chunk


class _CallchainJoiner:
    """Collects the lines of each sample, which end at a blank line."""

    def __init__(self) -> None:
        self._block: list[bytes] = []
        self._samples_by_cookie: dict[bytes, list[list[bytes]]] = {}

    def add_lines(self, lines: list[bytes]) -> list[bytes]:
        """Append `lines`, and return the lines of the samples that are now complete."""
        output = []
        for line in lines:
            if line.strip():
                self._block.append(line)
            else:
                output += self._close_block()
        return output

    def finish(self) -> list[bytes]:
        """Return the remaining samples, including those whose user frames never came."""
        is_open, last_lines = bool(self._block), self._close_block()
        output: list[bytes] = []
        for samples in self._samples_by_cookie.values():
            for sample in samples:
                output += (*sample, b"")
        return output + (last_lines[:-1] if is_open else [])

    def _close_block(self) -> list[bytes]:
        block, self._block = self._block, []
        for index, line in enumerate(block):
            if b"cookie" not in line:
                continue
            if cookie := _COOKIE_FRAME.match(line):
                self._samples_by_cookie.setdefault(cookie[1], []).append(block[:index])
                return []
            if cookie := _DEFERRED_HEADER.search(line):
                output = block[:index]
                for sample in self._samples_by_cookie.pop(cookie[1], ()):
                    output += (*sample, *block[index + 1 :], b"")
                return output
        return [*block, b""]
