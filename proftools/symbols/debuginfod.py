"""Download of binaries and debug files by build id, through elfutils' `debuginfod-find`."""

import os
from typing import Literal
lazy import shutil
lazy import subprocess

from proftools.errors import UsageError

type ArtifactKind = Literal["executable", "debuginfo"]

_PROGRAM = "debuginfod-find"
# A server that lacks the file answers with status 404, which the client reports as ENOENT.
_NOT_FOUND_MESSAGE = "No such file or directory"


class DebuginfodClient:
    """A client of the servers in `DEBUGINFOD_URLS`, which requests each file at most once.

    `debuginfod-find` applies the timeout (`DEBUGINFOD_TIMEOUT`) and caches files between runs.
    """

    def __init__(self) -> None:
        if not os.environ.get("DEBUGINFOD_URLS", "").strip():
            raise UsageError(
                "debuginfod needs a server, but DEBUGINFOD_URLS is not set; "
                "set it to the URL of your distribution's or your own server"
            )
        if shutil.which(_PROGRAM) is None:
            raise UsageError(f"{_PROGRAM} is not installed; install the debuginfod package")
        self._path_by_request: dict[tuple[ArtifactKind, str], str | None] = {}
        self.notes: list[str] = []
        """Messages about failures other than a missing file."""

    def fetch_file(self, kind: ArtifactKind, build_id: str) -> str | None:
        """Return the local path of the file of this `kind` and `build_id`, if a server has it."""
        if (kind, build_id) not in self._path_by_request:
            self._path_by_request[kind, build_id] = self._run_request(kind, build_id)
        return self._path_by_request[kind, build_id]

    def _run_request(self, kind: ArtifactKind, build_id: str) -> str | None:
        result = subprocess.run(
            [_PROGRAM, kind, build_id],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            env={**os.environ, "LC_ALL": "C"},
        )
        if result.returncode == 0:
            return os.fsdecode(result.stdout.removesuffix(b"\n"))
        reason = result.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        if _NOT_FOUND_MESSAGE not in reason:
            reason = reason or f"exit status {result.returncode}"
            self.notes.append(f"{_PROGRAM} failed ({reason}); check DEBUGINFOD_URLS")
        return None
