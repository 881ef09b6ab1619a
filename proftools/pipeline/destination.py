"""Opening of output files, which are replaced atomically."""

import errno
import os
import re
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

from proftools.errors import OutputError

_MAX_SYMLINK_DEPTH = 40


def find_descriptor_link(path: str | os.PathLike[str]) -> str | None:
    """Return the `/proc/PID/fd/N` or `/dev/fd/N` that `path` leads to, as `/dev/stdout` does."""
    current = os.fspath(path)
    for _ in range(_MAX_SYMLINK_DEPTH):
        directory = os.path.realpath(os.path.dirname(current))
        current = os.path.join(directory, os.path.basename(current))
        if re.fullmatch(r"(?:/dev|/proc/\d+(?:/task/\d+)?)/fd/\d{1,9}", current):
            return current
        if not os.path.islink(current):
            break
        current = os.path.join(directory, os.readlink(current))
    return None


@contextmanager
def open_in_place(file: str | os.PathLike[str] | int) -> Iterator[BinaryIO]:
    """Write to a descriptor at its offset, or append to a path. A descriptor stays open."""
    is_descriptor = isinstance(file, int)
    with open(file, "wb" if is_descriptor else "ab", closefd=not is_descriptor) as out:
        try:
            yield out
        except KeyboardInterrupt:
            # Discard the buffer: flushing it into a full pipe would block the exit.
            out.raw.close()
            raise


@contextmanager
def open_atomic(path: str | os.PathLike[str], *, private: bool = False) -> Iterator[BinaryIO]:
    """Open a stream whose data replaces the file at `path` only if the block raises nothing.

    A device, a pipe or an open descriptor such as `/dev/stdout` is written in place. A `private`
    file is readable by its owner only.
    """
    temporary_path = None
    try:
        target = os.path.realpath(path)
        existing = os.stat(path) if os.path.exists(path) else None
        link = find_descriptor_link(path)
        if link or (existing and not stat.S_ISREG(existing.st_mode)):
            file: str | os.PathLike[str] | int = path
            if link and os.path.dirname(link) == os.path.realpath("/dev/fd"):
                file = int(os.path.basename(link))
            with open_in_place(file) as out:
                yield out
            return
        if existing and not os.access(target, os.W_OK):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
        temporary_path = os.path.join(
            os.path.dirname(target), f".proftools-{os.urandom(6).hex()}.tmp"
        )
        mode = stat.S_IMODE(existing.st_mode) if existing else 0o666
        if private:
            mode = 0o600
        with open(
            temporary_path, "xb", opener=lambda name, flags: os.open(name, flags, mode)
        ) as out:
            if existing:
                os.chmod(temporary_path, mode)
            yield out
        os.replace(temporary_path, target)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise make_write_error(os.fspath(path), error) from error
    finally:
        if temporary_path:
            with suppress(OSError):
                os.unlink(temporary_path)


def make_write_error(name: str, error: OSError) -> OutputError:
    """Return the error for the output `name` that could not be written."""
    advice = {
        errno.ENOSPC: "free some space",
        errno.EDQUOT: "free some space",
        errno.ENOENT: "create its directory first",
    }.get(error.errno or 0, "choose another output path")
    return OutputError(f"cannot write {name}: {error.strerror or error}; {advice}")
