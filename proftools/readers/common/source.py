"""The two arguments of every reader: the input stream and the read options."""

import io
import os
import stat
from collections.abc import Callable
from typing import BinaryIO, NamedTuple

from proftools import limits
from proftools.errors import InputError
from proftools.readers.common.streams import (
    READ_BYTES,
    PeekableStream,
    RawStreamAdapter,
    open_decoder,
)

type ProgressCallback = Callable[[int, int | None], None]

_MAX_MAGIC_BYTES = 10


class ReadOptions(NamedTuple):
    """The options that a caller passes to a reader."""

    binary: str | None = None
    """The executable that wrote a gmon.out."""
    symbol_dirs: tuple[str, ...] = ()
    """Directories to search for binaries and debug files."""
    sysroot: str | None = None
    """A copy of the recording machine's file system."""
    lines: bool = False
    """Keep or look up source lines, so that each frame is a line rather than a function."""
    addresses: bool = False
    """Keep each frame's address."""
    inline: bool | None = None
    """True looks up inlined frames, and False removes them. None looks up unwound stacks only."""
    progress: ProgressCallback | None = None
    """Called periodically with the number of bytes read and, if known, the input's size."""
    times: bool = True
    """Keep each sample's timestamp. If False, a reader may sum equal samples to save memory."""
    modules: bool = True
    """Determine each frame's module. If False, a reader may omit those that need a lookup."""
    quick_lines: bool = False
    """Keep source lines if the input contains them, or is small enough for a quick lookup."""
    optional_inline: bool = False
    """If `inline` is None, look up inlined frames even where that is not the default. Only the
    HTML report uses those, to attribute costs to their lines."""
    debuginfod: bool = False
    """Download missing binaries and debug files from the servers in `DEBUGINFOD_URLS`."""

    @property
    def resymbolizes_text(self) -> bool:
        """Whether frames that already have names are looked up in debug information."""
        return self.inline is not None and (self.inline or self.lines)


class InputStream:
    """The decompressed bytes of one input, which are read once from start to end."""

    def __init__(
        self,
        stream: BinaryIO,
        name: str,
        path: str | None = None,
        progress: ProgressCallback | None = None,
    ) -> None:
        self.name = name
        """The name of the input in messages."""
        self.path = path
        """The input's file, if it has one. The file itself may be compressed."""
        self._progress = progress
        self.position = 0
        """The number of bytes that have been consumed."""
        self._layers = [PeekableStream.from_file(stream)]
        while decoder := open_decoder(self.peek(_MAX_MAGIC_BYTES), self._layers[-1]):
            if len(self._layers) > limits.MAX_NESTED_ENCODINGS:
                raise self.make_error(
                    f"is compressed more than {limits.MAX_NESTED_ENCODINGS} times; decompress it"
                )
            self._layers.append(decoder)
        self.is_unencoded = len(self._layers) == 1
        """Whether the bytes are read as stored, without decompression or transcoding."""
        self.size = _get_regular_file_size(stream) if self.is_unencoded else None
        """The number of bytes in the input, if that is known in advance."""

    def _call_stream[Argument, Result](
        self, method: Callable[[Argument], Result], argument: Argument
    ) -> Result:
        """Return `method(argument)`, and convert any exception to InputError."""
        try:
            return method(argument)
        except Exception as error:  # Each decompressor has its own exception types.
            if isinstance(error, OSError) and error.errno is not None:
                advice = "check the path and the device that holds it"
            elif len(self._layers) > 1:
                advice = "its compressed data is corrupt, so copy or compress it again"
            else:
                advice = "pass a path, or a stream that is open for reading bytes"
            raise self.make_error(f"cannot be read ({error}); {advice}") from error

    @property
    def is_truncated(self) -> bool:
        """Whether a compressed stream ended before its end marker."""
        return any(layer.is_truncated for layer in self._layers)

    @property
    def modification_time(self) -> float | None:
        """The file's modification time. A binary that is newer is not the recorded one."""
        return os.path.getmtime(self.path) if self.path and os.path.isfile(self.path) else None

    def make_error(self, message: str) -> InputError:
        """Return an InputError that consists of the input's name followed by `message`."""
        return InputError(f"{self.name} {message}")

    def peek(self, size: int) -> bytes:
        """Return up to `size` bytes without consuming them."""
        return self._call_stream(self._layers[-1].peek, size)

    def read_into(self, buffer: memoryview) -> int:
        """Fill `buffer` and return the byte count, which is less only at the end of the input."""
        byte_count = 0
        while byte_count < len(buffer):
            read_count = self._call_stream(self._layers[-1].readinto, buffer[byte_count:])
            if not read_count:
                break
            byte_count += read_count
        self.position += byte_count
        if self._progress:
            self._progress(self.position, self.size)
        return byte_count

    def read(self, size: int) -> bytearray:
        """Return the next `size` bytes, or fewer at the end of the input."""
        data = bytearray(size)
        with memoryview(data) as view:
            byte_count = self.read_into(view)
        del data[byte_count:]
        return data

    def read_all(self) -> bytes:
        """Return the rest of the input, for formats that cannot be streamed."""
        return b"".join(self._read_remaining_blocks())

    def _read_remaining_blocks(self) -> list[bytearray]:
        """Return the rest of the input, or raise InputError if it exceeds the size limit."""
        blocks = []
        # Reading a file of known size in one block avoids copies.
        read_size = READ_BYTES if self.size is None else self.size + 1
        while max(self.position, self.size or 0) <= limits.MAX_BUFFERED_INPUT_BYTES:
            blocks.append(self.read(read_size))
            if len(blocks[-1]) < read_size:
                return blocks
            read_size = READ_BYTES
        raise self.make_error(
            f"is larger than this format's limit of {limits.MAX_BUFFERED_INPUT_BYTES >> 30} GiB; "
            "profile a shorter run"
        )

    def read_text(self) -> str:
        """Return the rest of the input as text, with CRLF and CR converted to LF."""
        blocks = self._read_remaining_blocks()
        data = blocks.pop() if len(blocks) == 1 else b"".join(blocks)
        del blocks
        text = data.decode("utf-8", "backslashreplace")
        # This is the newline translation of io.TextIOWrapper, without its copy of the bytes.
        return io.IncrementalNewlineDecoder(None, translate=True).decode(text, final=True)

    def open_text(self, encoding: str) -> io.TextIOWrapper:
        """Return a text stream of the rest of the input, with CRLF and CR converted to LF."""
        return io.TextIOWrapper(io.BufferedReader(RawStreamAdapter(self.read_into)), encoding)


def _get_regular_file_size(stream: BinaryIO) -> int | None:
    """Return the size of `stream` in bytes, or None if it is not a regular file."""
    try:
        status = os.fstat(stream.fileno())
    except AttributeError, OSError:
        return None
    return status.st_size if stat.S_ISREG(status.st_mode) else None
