"""Finding the source files that debug information refers to."""

import os
from collections.abc import Iterator, Sequence

from proftools import limits
from proftools.errors import InputError
from proftools.model.names import decode_name
from proftools.symbols.search_paths import (
    SymbolSearchPath,
    decode_recorded_path,
    open_elf,
    read_regular_file,
)


class SourceFiles:
    """A reader of the source files of `module`, which adds a note for each unavailable file.

    `recording_time` is a Unix timestamp. A file at its recorded path that was modified later is
    not read, because the recorded line numbers may refer to other text. A file in one of
    `source_dirs` or `search` is a copy that the user chose, so its timestamp proves nothing.
    """

    def __init__(
        self,
        module: str | None,
        source_dirs: Sequence[str],
        search: SymbolSearchPath,
        recording_time: float | None = None,
    ) -> None:
        for directory in source_dirs:
            if not os.path.isdir(directory):
                raise InputError(f"{directory} is not a directory; check --source-dir")
        # Exported profiles write home directories as `~`.
        self._module = _expand_home(module or "")
        self._source_dirs = source_dirs
        self._search_path = search
        self._recording_time = recording_time
        self.notes: list[str] = []

    def read_lines(self, path: str) -> list[str] | None:
        """Return the lines of the recorded source file `path`, or add a note and return None."""
        user_copy = _find_first_file(self._iterate_user_candidates(path))
        source_path = user_copy or _find_first_file(self._iterate_recorded_candidates(path))
        if source_path is None:
            self.notes.append(f"cannot find {path}; pass its directory as --source-dir")
            return None
        if os.path.getsize(source_path) > limits.MAX_SOURCE_FILE_BYTES:
            self.notes.append(
                f"{source_path} is over {limits.MAX_SOURCE_FILE_BYTES >> 20} MiB, too large to show"
            )
            return None
        if not (data := read_regular_file(source_path)):
            self.notes.append(f"{source_path} is empty or unreadable; try another --source-dir")
            return None
        if event := self._find_event_before_modification(source_path):
            if user_copy is None:
                self.notes.append(
                    f"{source_path} was modified after {event}, so only its line numbers are "
                    "shown; record again, or pass the recorded version's directory as --source-dir"
                )
                return None
            self.notes.append(
                f"{source_path} was modified after {event}; check that it is the recorded version"
            )
        # Unlike `splitlines`, compilers do not treat a form feed as a line terminator.
        text = decode_name(data).removeprefix("\ufeff").removesuffix("\n")
        return [line.rstrip() for line in text.split("\n")]

    def _find_event_before_modification(self, source_path: str) -> str | None:
        """Return "the recording" or the module's build if `source_path` changed after it."""
        modification_time = os.path.getmtime(source_path)
        if self._recording_time is not None and modification_time > self._recording_time:
            return "the recording"
        # An edit between the build and the recording also invalidates the line numbers.
        if open_elf(self._module) and modification_time > os.path.getmtime(
            decode_recorded_path(self._module)
        ):
            return f"{self._module} was built"
        return None

    def _iterate_user_candidates(self, path: str) -> Iterator[str]:
        components = os.path.normpath("/" + path).strip("/").split("/")
        # Another checkout shares a suffix of the path. The longest suffix is the best match.
        for directory in self._source_dirs:
            yield from (
                os.path.join(directory, *components[first:]) for first in range(len(components))
            )
        yield from self._search_path.iterate_user_paths(path)

    def _iterate_recorded_candidates(self, path: str) -> Iterator[str]:
        yield _expand_home(path)
        if self._module.startswith("/") and not os.path.isabs(path):
            yield os.path.join(os.path.dirname(self._module), path)


def _expand_home(path: str) -> str:
    return os.path.expanduser(path) if path.startswith("~/") else path


def _find_first_file(paths: Iterator[str]) -> str | None:
    return next(filter(os.path.isfile, map(decode_recorded_path, paths)), None)
