"""The output directory of a batch, and the journal of what each output was made from.

An output is written in a work directory, entered in the journal, and only then renamed to its
final path. After a kill, every output is therefore complete, and one that the journal does not
describe exactly is written again.
"""

import json
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple, TextIO
lazy import fcntl

from proftools.batch.discovery import read_file_stamp
from proftools.batch.outcomes import ProfileSummary
from proftools.errors import OutputError
from proftools.pipeline.destination import open_atomic

STATE_DIRECTORY_NAME = ".proftools"
_WORK_DIRECTORY_PREFIX = "work-"


class _JournalEntry(NamedTuple):
    digest: str
    """A digest of everything that the output depends on."""
    stamp: str
    """The size and modification time of the output."""
    summary: ProfileSummary | None


class OutputDirectory:
    """The directory at `path`, locked for one batch."""

    def __init__(
        self, path: str, work_directory: str, entries: dict[str, _JournalEntry], journal: TextIO
    ) -> None:
        self.path = path
        self.work_directory = work_directory
        self._entries = entries
        self._journal = journal

    def find_up_to_date_summary(self, relative_path: str, digest: str) -> ProfileSummary | None:
        """Return the stored summary of an unmodified output that was made from `digest`."""
        entry = self._entries.get(relative_path)
        if entry is None or entry.digest != digest:
            return None
        if entry.stamp != read_file_stamp(os.path.join(self.path, relative_path)):
            return None
        return entry.summary

    def check_writable(self, relative_path: str) -> None:
        """Raise OutputError if `relative_path` exists and is not an output of an earlier run."""
        path = os.path.join(self.path, relative_path)
        if relative_path not in self._entries and os.path.lexists(path):
            raise OutputError(
                f"{path} exists and is not from prof-convert; move it, or use another --out-dir"
            )

    def publish(
        self,
        work_path: str,
        relative_path: str,
        digest: str = "",
        summary: ProfileSummary | None = None,
    ) -> None:
        """Enter the finished file `work_path` in the journal, and move it to `relative_path`."""
        self.check_writable(relative_path)
        path = os.path.join(self.path, relative_path)
        try:
            self._make_directories(relative_path.split("/")[:-1])
            entry = _JournalEntry(digest, read_file_stamp(work_path), summary)
            self._journal.write(_format_journal_line(relative_path, entry))
            self._journal.flush()
            os.replace(work_path, path)
        except OSError as error:
            raise _make_write_error(path, error) from error

    def _make_directories(self, names: list[str]) -> None:
        path = self.path
        for name in names:
            path = os.path.join(path, name)
            if os.path.islink(path):
                raise OutputError(f"{path} is a link; remove it, or use another --out-dir")
            with suppress(FileExistsError):
                os.mkdir(path)


@contextmanager
def open_output_directory(path: str) -> Iterator[OutputDirectory]:
    """Create and lock the directory at `path`, and provide it with a temporary work directory."""
    state_directory = os.path.join(path, STATE_DIRECTORY_NAME)
    journal_path = os.path.join(state_directory, "journal.jsonl")
    try:
        os.makedirs(state_directory, exist_ok=True)
        with _lock_directory(state_directory, path):
            # A run that was killed leaves its work directory behind.
            for name in os.listdir(state_directory):
                if name.startswith(_WORK_DIRECTORY_PREFIX):
                    shutil.rmtree(os.path.join(state_directory, name), ignore_errors=True)
            entries = _read_journal(journal_path, path)
            with open_atomic(journal_path) as out:
                out.writelines(_format_journal_line(*item).encode() for item in entries.items())
            with (
                open(journal_path, "a", encoding="ascii") as journal,
                tempfile.TemporaryDirectory(
                    prefix=_WORK_DIRECTORY_PREFIX, dir=state_directory, ignore_cleanup_errors=True
                ) as work_directory,
            ):
                yield OutputDirectory(path, os.path.abspath(work_directory), entries, journal)
    except OSError as error:
        raise _make_write_error(path, error) from error


@contextmanager
def _lock_directory(state_directory: str, path: str) -> Iterator[None]:
    with open(os.path.join(state_directory, "lock"), "ab") as lock_file:
        if sys.platform != "win32":
            try:
                fcntl.flock(lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise OutputError(f"another run is writing to {path}; wait for it") from None
        yield


def _format_journal_line(relative_path: str, entry: _JournalEntry) -> str:
    """Return the journal line of `entry`. The order of its values is a stored format."""
    stored_summary = None
    if summary := entry.summary:
        stored_summary = [summary.format, summary.event, summary.unit, summary.total, summary.notes]
    return json.dumps([relative_path, entry.digest, entry.stamp, stored_summary]) + "\n"


def _parse_summary(values: list[Any] | None) -> ProfileSummary | None:
    if not values:
        return None
    input_format, event, unit, total, notes = values
    return ProfileSummary(format=input_format, event=event, unit=unit, total=total, notes=notes)


def _read_journal(journal_path: str, directory: str) -> dict[str, _JournalEntry]:
    """Return the last entry of each output that still exists in `directory`."""
    entries = {}
    with suppress(FileNotFoundError), open(journal_path, "rb") as journal:
        for line in journal:
            # A kill may have truncated the last line.
            with suppress(ValueError, TypeError):
                relative_path, digest, stamp, summary = json.loads(line)
                if os.path.lexists(os.path.join(directory, relative_path)):
                    entries[relative_path] = _JournalEntry(digest, stamp, _parse_summary(summary))
    return entries


def _make_write_error(path: str, error: OSError) -> OutputError:
    reason = error.strerror or error
    return OutputError(f"cannot write to {path}: {reason}; check its space and permissions")
