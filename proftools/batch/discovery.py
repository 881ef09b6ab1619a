"""Discovery of the captures in files, directories and archives."""

import os
import re
import shutil
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property, lru_cache
from typing import NamedTuple

from proftools import limits
from proftools.batch import archives
from proftools.batch.outcomes import Outcome
from proftools.errors import InputError, NotAProfileError, UnsupportedFormatError, make_open_error
from proftools.pipeline.existing_files import has_capture_name, is_bsd_gmon, is_executable
from proftools.pipeline.load import is_executable_file, is_executable_header
from proftools.readers.common.source import InputStream
from proftools.readers.registry import detect_format

_ARCHIVE_SUFFIX = r"(?i)(?<=.)(?:\.(?:tar|zip)(?:\.\w+)?|\.t(?:[gx]z|bz2?|zst))$"
_STACK_SEARCH_BYTES = 1 << 20


class InputFile(NamedTuple):
    """A file on disk or an extracted archive member."""

    name: str
    """The name that messages use."""
    path: str
    stamp: str
    """A string that changes when the content does."""
    relative_parts: tuple[str, ...]
    """The path components that its outputs mirror, as the input spells them."""
    is_extracted: bool = False


class DiscoveredCapture(NamedTuple):
    """A file that holds a profile in `format`."""

    file: InputFile
    format: str
    executable_groups: tuple[tuple[InputFile, ...], ...] = ()
    """For a gmon.out, the executables that may have written it, starting with its siblings.

    Each is the only file in a temporary directory.
    """


def read_file_stamp(path: str) -> str:
    """Return the size and modification time of `path`, or an empty string if it is missing."""
    with suppress(OSError):
        status = os.stat(path)
        return f"{status.st_size} {status.st_mtime_ns}"
    return ""


def get_root_name(path: str) -> str:
    """Return the name under which the outputs of the input `path` are written."""
    return os.path.basename(os.path.abspath(path))


def _is_perf_directory(path: str) -> bool:
    return all(os.path.isfile(os.path.join(path, name)) for name in ("data", "data.0"))


def _describe_file(path: str, relative_parts: tuple[str, ...]) -> InputFile:
    # A directory's modification time does not change when a file in it is rewritten.
    content = os.path.join(path, "data") if _is_perf_directory(path) else path
    return InputFile(
        os.fsencode(path).decode(errors="backslashreplace"),
        path,
        read_file_stamp(content),
        relative_parts,
    )


def list_files(inputs: Iterable[str], excluded_directory: str | None) -> list[InputFile]:
    """Return each file in `inputs` once, in a fixed order, skipping `excluded_directory`."""
    file_by_path: dict[str, InputFile] = {}
    for root in inputs:
        pending: list[tuple[str, tuple[str, ...]]] = [(root, (get_root_name(root),))]
        while pending:
            path, relative_parts = pending.pop()
            names = None
            is_link = len(relative_parts) > 1 and os.path.islink(path)
            if os.path.isdir(path) and not is_link and not _is_perf_directory(path):
                with suppress(OSError):
                    names = (
                        []
                        if os.path.realpath(path) == excluded_directory
                        else sorted(os.listdir(path))
                    )
            if names is None:
                file_by_path.setdefault(os.path.abspath(path), _describe_file(path, relative_parts))
            else:
                pending += [
                    (os.path.join(path, name), (*relative_parts, name)) for name in reversed(names)
                ]
    return list(file_by_path.values())


def remove_symlink_duplicates(files: Sequence[InputFile]) -> list[InputFile]:
    """Keep one entry of `files` for each real path, so that a sum counts a capture once."""
    file_by_real_path: dict[str, InputFile] = {}
    for file in files:
        file_by_real_path.setdefault(os.path.realpath(file.path), file)
    return list(file_by_real_path.values())


class CaptureDiscovery:
    """Yields a capture, or else an outcome, for each of `files`. Archives are extracted lazily."""

    def __init__(
        self, files: Sequence[InputFile], work_directory: str, format: str | None, unpack_limit: int
    ) -> None:
        self.known_count = len(files)
        """The number of results, which grows as archives are extracted."""
        self._files, self._work_directory, self._format = files, work_directory, format
        self._unpack_limit = unpack_limit
        self._get_sibling_executables = lru_cache(maxsize=64)(self._find_executables_in)

    def __iter__(self) -> Iterator[DiscoveredCapture | Outcome]:
        for file in self._files:
            for item in self._classify_file(file, archives.ExtractionLimit(self._unpack_limit), 0):
                if isinstance(item, DiscoveredCapture) and item.format == "gmon":
                    nearby_groups = item.executable_groups
                    if not item.file.is_extracted:
                        nearby_groups = (self._get_sibling_executables(os.path.dirname(file.path)),)
                    item = item._replace(
                        executable_groups=(*nearby_groups, self._explicit_executables)
                    )
                yield item

    def _classify_file(
        self, file: InputFile, limit: archives.ExtractionLimit, depth: int
    ) -> Iterator[DiscoveredCapture | Outcome]:
        try:
            if _is_perf_directory(file.path):
                yield DiscoveredCapture(file, "perf-data")
                return
            if os.path.isdir(file.path) and not os.path.islink(file.path):
                os.listdir(file.path)
            # A dangling link is an error only if the user named it, or if its name is a capture's.
            is_optional = len(file.relative_parts) > 1 and not has_capture_name(
                file.relative_parts[-1]
            )
            exists = os.path.lexists if is_optional else os.path.exists
            if exists(file.path) and not os.path.isfile(file.path):
                raise NotAProfileError(f"{file.name} is not a regular file")
            with open(file.path, "rb") as stream:
                source = InputStream(stream, file.name, file.path)
                if archives.is_archive(source):
                    yield from self._classify_members(file, source, limit, depth)
                    return
                capture = DiscoveredCapture(file, _choose_format(file, source, self._format))
            yield capture
        except UnsupportedFormatError as error:
            yield Outcome(file.name, "unsupported", str(error))
        except NotAProfileError as error:
            yield Outcome(file.name, "skipped", str(error).partition("; ")[0])
        except InputError as error:
            yield Outcome(file.name, "failed", str(error))
        except OSError as error:
            yield Outcome(file.name, "failed", str(make_open_error(file.name, error)))

    def _classify_members(
        self, archive: InputFile, source: InputStream, limit: archives.ExtractionLimit, depth: int
    ) -> Iterator[DiscoveredCapture | Outcome]:
        """Extract all members first, since an executable may follow its gmon.out."""
        if depth >= limits.MAX_ARCHIVE_DEPTH:
            raise source.make_error(
                f"is nested deeper than {limits.MAX_ARCHIVE_DEPTH} archives; extract it"
            )
        directory = tempfile.mkdtemp(dir=self._work_directory)
        members: list[archives.ArchiveMember] = []
        extraction_error = None
        try:
            for member in archives.extract_archive(source, directory, limit):
                members.append(member)
        except archives.ExtractionLimitError:
            shutil.rmtree(directory)
            raise
        except InputError as error:
            extraction_error = error
        members.sort(key=lambda member: member.name)
        self.known_count += len(members) - (extraction_error is None)
        root = (
            *archive.relative_parts[:-1],
            re.sub(_ARCHIVE_SUFFIX, "", archive.relative_parts[-1]),
        )
        files = [_describe_member(archive.name, root, member) for member in members]
        by_directory: dict[tuple[str, ...], list[InputFile]] = defaultdict(list)
        for file in files:
            if is_executable_file(file.path):
                by_directory[file.relative_parts[:-1]].append(self._isolate_executable(file))
        all_executables = tuple(
            executable for group in by_directory.values() for executable in group
        )
        for member, file in zip(members, files, strict=True):
            if member.error:
                yield Outcome(file.name, "failed", f"{file.name} {member.error}")
            elif not member.path:
                yield Outcome(file.name, "skipped", f"{file.name} is a link or a device")
            else:
                for item in self._classify_file(file, limit, depth + 1):
                    if isinstance(item, DiscoveredCapture) and item.format == "gmon":
                        siblings = tuple(by_directory.get(file.relative_parts[:-1], ()))
                        item = item._replace(
                            executable_groups=(*item.executable_groups, siblings, all_executables)
                        )
                    yield item
        if extraction_error:
            raise extraction_error

    def _find_executables_in(self, directory: str) -> tuple[InputFile, ...]:
        with suppress(OSError):
            paths = (os.path.join(directory, name) for name in sorted(os.listdir(directory or ".")))
            return self._find_executables_among(paths)
        return ()

    def _find_executables_among(self, paths: Iterable[str]) -> tuple[InputFile, ...]:
        executables = filter(is_executable_file, paths)
        return tuple(
            self._isolate_executable(_describe_file(path, (get_root_name(path),)))
            for path in executables
        )

    @cached_property
    def _explicit_executables(self) -> tuple[InputFile, ...]:
        """The executables that are named as inputs, as in `prof2dot ./app gmon.out`."""
        return self._find_executables_among(
            file.path for file in self._files if len(file.relative_parts) == 1
        )

    def _isolate_executable(self, executable: InputFile) -> InputFile:
        """Link `executable` into a directory of its own, which is quick for a reader to search."""
        name = re.sub(r"[\0/\\]|^\.+$|^$", "_", executable.relative_parts[-1])[-60:]
        path = os.path.join(tempfile.mkdtemp(dir=self._work_directory), name)
        try:
            os.symlink(os.path.abspath(executable.path), path)
        except OSError:
            shutil.copyfile(executable.path, path)
        return executable._replace(path=path)


def _choose_format(file: InputFile, source: InputStream, requested_format: str | None) -> str:
    """Return the format in which to read `file`.

    Raises NotAProfileError for a file to skip, and InputError for a corrupt capture.
    """
    filename = file.relative_parts[-1]
    if requested_format and not is_executable_header(source.peek(4)):
        input_format = requested_format
    else:
        input_format = _detect_format(filename, source, is_discovered=len(file.relative_parts) > 1)
    is_explicit = requested_format is not None and len(file.relative_parts) == 1
    # A line such as "release 3" in a VERSION file is also a valid folded stack of one frame.
    if (
        input_format in ("folded", "collapse")
        and not (is_explicit or has_capture_name(filename))
        and b";" not in source.peek(_STACK_SEARCH_BYTES)
    ):
        raise NotAProfileError(f"{file.name} has no call stacks and is not named *.folded")
    return input_format


def _detect_format(filename: str, source: InputStream, *, is_discovered: bool) -> str:
    try:
        needs_evidence = is_discovered and not has_capture_name(filename)
        return detect_format(source, discovered=needs_evidence).name
    except UnsupportedFormatError:
        raise
    except NotAProfileError as error:
        # The missing part may have held captures: bzip2 decodes nothing of a truncated block.
        if source.is_truncated:
            raise source.make_error("is truncated compressed data; get a complete copy") from None
        head = source.peek(64)
        # macOS archivers store a file's metadata as ._NAME.
        if is_executable(head) or filename.startswith("._"):
            raise
        if is_bsd_gmon(filename, head):
            return "gmon"
        is_input_name = has_capture_name(filename) or re.search(_ARCHIVE_SUFFIX, filename)
        # Many programs use the suffix .data, so only an empty file counts as a failed recording.
        if not head and (is_input_name or filename.endswith(".data")):
            raise source.make_error("is empty; record or copy it again, or remove it") from None
        if is_input_name:
            cause = str(error).partition("; ")[0]
            raise InputError(f"{cause}, despite its name; restore, rename or remove it") from None
        raise


def _describe_member(
    archive: str, root: tuple[str, ...], member: archives.ArchiveMember
) -> InputFile:
    name = member.name.removeprefix("./").encode(errors="backslashreplace").decode()
    parts = [part for part in re.split(r"[/\\]", member.name) if part not in ("", ".", "..")]
    relative_parts = (*root, *(parts or ["unnamed"]))
    return InputFile(
        f"{archive}/{name}", member.path or "", member.digest, relative_parts, is_extracted=True
    )
