"""The layers of an input stream: pipes, lookahead, decompression and transcoding."""

import codecs
import io
import select
from collections.abc import Buffer, Callable
from typing import Any, BinaryIO, Self
lazy import bz2
lazy import gzip
lazy import lzma
lazy from compression import zstd

READ_BYTES = 1 << 20

_GZIP_MAGIC = b"\x1f\x8b"
_XZ_MAGIC = b"\xfd7zXZ\x00"
_BZIP2_MAGICS = tuple(b"BZh%d1AY&SY" % level for level in range(1, 10))
_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
# The UTF-32 marks come before the UTF-16 marks, because BOM_UTF32_LE starts with BOM_UTF16_LE.
_ENCODING_BY_BYTE_ORDER_MARK = frozendict(
    {
        codecs.BOM_UTF8: "utf-8-sig",
        codecs.BOM_UTF32_LE: "utf-32",
        codecs.BOM_UTF32_BE: "utf-32",
        codecs.BOM_UTF16_LE: "utf-16",
        codecs.BOM_UTF16_BE: "utf-16",
    }
)

type _ReadInto = Callable[[memoryview], int]


class RawStreamAdapter(io.RawIOBase):
    """A file object that reads with the function `read_into`. Closing it closes nothing else."""

    def __init__(self, read_into: _ReadInto) -> None:
        self._read_into = read_into

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Buffer, /) -> int:
        return self._read_into(memoryview(buffer))


class PeekableStream:
    """A stream whose next bytes can be inspected before they are consumed."""

    def __init__(self, read: Callable[[int], bytes], read_into: _ReadInto | None = None) -> None:
        """Wrap the function `read`. If given, `read_into` avoids a copy of the same bytes."""
        self._read = read
        self._read_into = read_into
        self._lookahead = b""
        self.is_truncated = False

    @classmethod
    def from_file(cls, file: BinaryIO) -> Self:
        """Wrap `file`, which may be a regular file, a pipe or any object with a `read` method."""
        stream: Any = _open_pipe(file) if _is_pipe(file) else file
        return cls(getattr(stream, "read1", stream.read), getattr(stream, "readinto", None))

    def _read_block(self, size: int) -> bytes:
        """Read once from the wrapped stream, and treat truncation as the end of the input."""
        if self.is_truncated:
            return b""
        try:
            return bytes(self._read(size))
        except EOFError:
            self.is_truncated = True
            return b""

    def peek(self, size: int) -> bytes:
        """Return up to `size` bytes without consuming them."""
        blocks, byte_count = [self._lookahead], len(self._lookahead)
        while byte_count < size and (block := self._read_block(min(size - byte_count, READ_BYTES))):
            blocks.append(block)
            byte_count += len(block)
        self._lookahead = b"".join(blocks)
        return self._lookahead[:size]

    def readinto(self, buffer: memoryview) -> int:
        """Read into `buffer` and return the byte count, which is 0 only at the end."""
        if self._read_into and not self._lookahead:
            return int(self._read_into(buffer))
        data = self.peek(min(len(buffer), len(self._lookahead) or READ_BYTES))
        self._lookahead = self._lookahead[len(data) :]
        buffer[: len(data)] = data
        return len(data)


def open_decoder(head: bytes, stream: PeekableStream) -> PeekableStream | None:
    """Return `stream` decompressed or transcoded to UTF-8, or None if `head` needs neither.

    `head` is the start of `stream`, with its magic number or byte-order mark.
    """
    file = io.BufferedReader(RawStreamAdapter(stream.readinto))
    # With `read1`, a decompressor returns all the data that precedes a truncation.
    if head.startswith(_GZIP_MAGIC):
        return PeekableStream(gzip.open(file).read1)
    if head.startswith(_XZ_MAGIC):
        return PeekableStream(lzma.open(file).read1)
    if head.startswith(_BZIP2_MAGICS):
        return PeekableStream(bz2.open(file).read1)
    if head.startswith(_ZSTD_MAGIC):
        return PeekableStream(zstd.open(file).read1)
    for mark, encoding in _ENCODING_BY_BYTE_ORDER_MARK.items():
        if head.startswith(mark):
            return _transcode_to_utf8(io.TextIOWrapper(file, encoding, "backslashreplace", ""))
    return None


def _transcode_to_utf8(text: io.TextIOWrapper) -> PeekableStream:
    return PeekableStream(lambda size: text.read(size).encode())


def _is_pipe(file: BinaryIO) -> bool:
    """Return whether `file` reads directly from a descriptor that cannot seek."""
    # The descriptor of any other kind of stream does not show whether it has data.
    is_file = isinstance(getattr(file, "raw", file), io.FileIO) and not file.closed
    return is_file and hasattr(select, "poll") and not file.seekable()


def _open_pipe(pipe: Any) -> RawStreamAdapter:
    """Return a stream that polls `pipe` before each read.

    A blocked read would hold the lock of `pipe`, which delays closing it and exiting. Polling
    also handles a pipe that its writer made non-blocking.
    """
    read_once = getattr(pipe, "readinto1", pipe.readinto)
    poller = select.poll()
    poller.register(pipe, select.POLLIN)

    def read_when_ready(buffer: memoryview) -> int:
        poller.poll()
        return int(read_once(buffer))

    return RawStreamAdapter(read_when_ready)
