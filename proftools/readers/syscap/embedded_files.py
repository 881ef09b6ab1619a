"""The files that a Sysprof capture embeds as FILE_CHUNK records."""

import re
import zlib
from collections import defaultdict
from operator import attrgetter
from typing import NamedTuple

from proftools import limits
from proftools.formats import syscap
from proftools.formats.syscap_extension import EXTENSION_FILE
from proftools.model.names import decode_c_string
from proftools.readers.syscap.records import RecordReader, SyscapRecord

_USED_PATH_PATTERN = re.compile(
    rf"(?:{syscap.SYMBOLS_FILE}|{EXTENSION_FILE}|/proc/(?:kallsyms|mounts|\d+/mountinfo)"
    r"|(?:/proc/\d+/root)?/\.flatpak-info)(?:\.gz)?"
)
# The flag is a C bit field, so its position depends on the byte order.
_LAST_CHUNK_FLAG_BY_BYTE_ORDER = frozendict({"<": 0x01, ">": 0x80})
_GZIP_WBITS = 16 + zlib.MAX_WBITS


class _FileChunk(NamedTuple):
    time: int
    file_offset: int
    is_last: bool
    data: bytes


class EmbeddedFiles:
    """Collects the chunks of the embedded files that the reader uses, and joins them on request."""

    def __init__(self, reader: RecordReader) -> None:
        self._reader = reader
        self._chunks_by_path: dict[str, list[_FileChunk]] = defaultdict(list)

    def __contains__(self, path: str) -> bool:
        """Return whether a chunk has exactly this `path`, with no `.gz` appended."""
        return path in self._chunks_by_path

    def parse_chunk(self, record: SyscapRecord) -> None:
        """Store the FILE_CHUNK `record` if its file is one that the reader uses."""
        flags, length, raw_path, data = self._reader.unpack_body(syscap.FILE_CHUNK, record)
        self._reader.check_body_size(record, len(record.body) - len(data) + length)
        path = decode_c_string(raw_path)
        if not _USED_PATH_PATTERN.fullmatch(path):
            return
        if path == "/.flatpak-info":
            # Old versions of Sysprof distinguish these files by the record's pid.
            path = f"/proc/{record.pid}/root{path}"
        is_last = bool(flags & _LAST_CHUNK_FLAG_BY_BYTE_ORDER[self._reader.byte_order])
        chunk = _FileChunk(record.time, record.file_offset, is_last, data[:length])
        self._chunks_by_path[path].append(chunk)

    def read_file(self, path: str) -> bytes | None:
        """Return the content of `path` or `path.gz`, or None if its last chunk is missing."""
        stored_path = path if path in self else f"{path}.gz"
        chunks = sorted(self._chunks_by_path.get(stored_path, ()), key=attrgetter("time"))
        last_index = next((index for index, chunk in enumerate(chunks) if chunk.is_last), None)
        if last_index is None:
            return None
        data = b"".join(chunk.data for chunk in chunks[: last_index + 1])
        if stored_path == path:
            return data
        return self._decompress_file(data, stored_path, chunks[0].file_offset)

    def _decompress_file(self, data: bytes, path: str, offset: int) -> bytes:
        """Decompress the gzip stream `data`. `path` and `offset` are for error messages."""
        stream, max_size = zlib.decompressobj(_GZIP_WBITS), limits.MAX_SYSCAP_FILE_BYTES
        try:
            content = stream.decompress(data, max_size + 1)
        except zlib.error as error:
            problem = f"the embedded file {path} cannot be decompressed ({error})"
            raise self._reader.make_error(offset, problem) from error
        if len(content) > max_size:
            problem = f"the embedded file {path} exceeds the limit of {max_size >> 20} MiB"
            raise self._reader.make_error(offset, problem)
        if not stream.eof:
            raise self._reader.make_error(offset, f"the embedded file {path} is truncated")
        return content
