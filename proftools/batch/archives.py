"""Extraction of tar and zip archives within limits. A member's name is never used as a path."""

import hashlib
import os
import stat
import tarfile
import tempfile
import time
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from typing import IO, Any, NamedTuple

from proftools import limits
from proftools.errors import InputError
from proftools.model.units import format_weight
from proftools.readers.common.source import InputStream

_COPY_BUFFER_BYTES = 1 << 18
_UNKNOWN_WEEKDAY_YEARDAY_DST = (0, 0, -1)
_ZIP_MAGIC = (b"PK\x03\x04", b"PK\x05\x06")
_ZIP_ENCRYPTED_FLAG = 1
_ZIP_TIME_RESOLUTION_SECONDS = 2


class ExtractionLimitError(InputError):
    """An archive exceeds a limit. `extract_archive` prefixes the message with its name."""


class ArchiveMember(NamedTuple):
    """One file in an archive."""

    name: str
    path: str | None = None
    """The extracted file. None for a symbolic link or a device, and after an error."""
    digest: str = ""
    error: str | None = None


class ExtractionLimit:
    """Counts the bytes and members of an archive and of the archives nested in it."""

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._byte_count = 0
        self._member_count = 0

    def consume(self, byte_count: int, member_count: int = 1) -> None:
        """Add to the counts, and raise ExtractionLimitError if one exceeds its limit."""
        self._byte_count += byte_count
        self._member_count += member_count
        if self._member_count > limits.MAX_ARCHIVE_MEMBERS:
            raise ExtractionLimitError(
                f"has more than the limit of {limits.MAX_ARCHIVE_MEMBERS:,} members; split it"
            )
        if self._byte_count > self._max_bytes:
            size = format_weight(self._max_bytes, "bytes")
            raise ExtractionLimitError(
                f"extracts to more than the limit of {size}; raise --unpack-limit"
            )


def is_archive(source: InputStream) -> bool:
    """Return whether `source` starts with a zip or tar header."""
    head = source.peek(tarfile.BLOCKSIZE)
    if head.startswith(_ZIP_MAGIC):
        return True
    try:
        tarfile.TarInfo.frombuf(head, "utf-8", "replace")
    except tarfile.HeaderError:
        return False
    return True


def extract_archive(
    source: InputStream, directory: str, limit: ExtractionLimit
) -> Iterator[ArchiveMember]:
    """Extract the members of `source` into `directory`, under generated names.

    Raises InputError at the point where the archive is truncated or corrupt.
    """
    extract_members = _extract_zip if source.peek(4) in _ZIP_MAGIC else _extract_tar
    try:
        yield from extract_members(source, directory, limit)
    except ExtractionLimitError as error:
        raise ExtractionLimitError(f"{source.name} {error}") from None
    except InputError:
        raise
    except Exception as error:  # Each archive format and decompressor has its own exceptions.
        raise source.make_error(_describe_extraction_error(error)) from error


def _describe_extraction_error(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"cannot be extracted ({error.strerror}); check the space in the output directory"
    return f"cannot be extracted ({error}); get an intact copy without a password"


def _store_member(
    name: str, content: IO[bytes], modification_time: float, directory: str
) -> ArchiveMember:
    descriptor, path = tempfile.mkstemp(dir=directory)
    digest = hashlib.sha256()
    with open(descriptor, "wb") as out:
        while chunk := content.read(_COPY_BUFFER_BYTES):
            digest.update(chunk)
            out.write(chunk)
    # Readers reject a binary whose modification time is later than the capture's.
    with suppress(OverflowError, ValueError):
        os.utime(path, (modification_time, modification_time))
    return ArchiveMember(name, path, digest.hexdigest())


class _LimitedReader:
    """A stream that raises ExtractionLimitError when more than `remaining_bytes` are read."""

    def __init__(self, source: InputStream) -> None:
        self._source = source
        self.remaining_bytes = limits.MAX_TAR_HEADER_BYTES

    def read(self, size: int) -> bytes:
        self.remaining_bytes -= size
        if self.remaining_bytes < 0:
            max_size = format_weight(limits.MAX_TAR_HEADER_BYTES, "bytes")
            raise ExtractionLimitError(
                f"has a member header over the limit of {max_size}; create the archive again"
            )
        return bytes(self._source.read(size))


class _StrictTarInfo(tarfile.TarInfo):
    """Rejects a corrupt or missing header, which tarfile treats as the end of the archive."""

    @classmethod
    def fromtarfile(cls, archive: tarfile.TarFile) -> Any:
        try:
            return super().fromtarfile(archive)
        except tarfile.HeaderError as error:
            if type(error).__name__ == "EOFHeaderError":
                raise
            raise tarfile.ReadError(f"{error} at byte {archive.offset}") from error


def _extract_tar(
    source: InputStream, directory: str, limit: ExtractionLimit
) -> Iterator[ArchiveMember]:
    stream: Any = _LimitedReader(source)
    path_by_name: dict[str, str | None] = {}
    with tarfile.open(mode="r|", fileobj=stream, tarinfo=_StrictTarInfo) as archive:
        while header := archive.next():
            limit.consume(max(header.size, 0))
            stream.remaining_bytes = header.size + limits.MAX_TAR_HEADER_BYTES
            if header.isreg() and (content := archive.extractfile(header)):
                member = _store_member(header.name, content, header.mtime, directory)
                path_by_name[header.name] = member.path
                yield member
            elif header.islnk() and (target_path := path_by_name.get(header.linkname)):
                # tar stores the second name of a file as a hard link to the first.
                limit.consume(os.path.getsize(target_path), member_count=0)
                with open(target_path, "rb") as target:
                    yield _store_member(header.name, target, header.mtime, directory)
            elif not header.isdir():
                yield ArchiveMember(header.name)


def _extract_zip(
    source: InputStream, directory: str, limit: ExtractionLimit
) -> Iterator[ArchiveMember]:
    path = source.path
    if path is None or not source.is_unencoded:
        # A zip file is read from its end, so a compressed one is first decompressed to a file.
        descriptor, path = tempfile.mkstemp(dir=directory)
        with open(descriptor, "wb") as out:
            while chunk := source.read(_COPY_BUFFER_BYTES):
                limit.consume(len(chunk), member_count=0)
                out.write(chunk)
    with zipfile.ZipFile(path) as archive:
        entries = archive.infolist()
        limit.consume(sum(entry.file_size for entry in entries), len(entries))
        for entry in entries:
            if stat.S_ISLNK(entry.external_attr >> 16):
                yield ArchiveMember(entry.filename)
            elif not entry.filename.endswith("/"):
                yield _extract_zip_entry(archive, entry, directory)


def _extract_zip_entry(
    archive: zipfile.ZipFile, entry: zipfile.ZipInfo, directory: str
) -> ArchiveMember:
    # Opened by name, an encrypted entry gives an error that names it instead of showing its repr.
    is_encrypted = entry.flag_bits & _ZIP_ENCRYPTED_FLAG
    try:
        with archive.open(entry.filename if is_encrypted else entry) as content:
            stored_time = time.mktime(entry.date_time + _UNKNOWN_WEEKDAY_YEARDAY_DST)
            latest_time = stored_time + _ZIP_TIME_RESOLUTION_SECONDS
            return _store_member(entry.filename, content, latest_time, directory)
    except Exception as error:  # Entries are compressed separately, so the others may be intact.
        return ArchiveMember(entry.filename, error=_describe_extraction_error(error))
