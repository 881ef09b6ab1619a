"""Classification of files on disk, so that no capture is overwritten or skipped by mistake."""

import os
import re

from proftools.errors import InputError, NotAProfileError, OutputError, UnsupportedFormatError
from proftools.pipeline.destination import find_descriptor_link
from proftools.readers.common.source import InputStream
from proftools.readers.registry import detect_format
from proftools.writers.registry import OutputFormat, Subject

_HEAD_BYTES = 1 << 16
# ELF, Mach-O (32-bit, 64-bit and universal), PE, and scripts.
_EXECUTABLE_MAGIC = rb"(?s)\x7fELF|[\xce\xcf]\xfa\xed\xfe|\xca\xfe\xba\xbe|MZ.{0,62}\0|#! ?/"
_ARCHIVE_MAGIC = rb"(?s)PK\x03\x04|.{257}ustar[\0 ]"
_GMON_NAME = r"gmon\.(?:out|sum)(?:\.\d+)?"
_CAPTURE_NAME = (
    r"(?is)(?:(?:.*[._-])?perf\.data(?:\.old|\.\d+)?"
    rf"|(?:.*[._-])?{_GMON_NAME}"
    r"|(?:callgrind|cachegrind)\.out(?:\.[\d.-]+)?"
    r"|.+\.(?:syscap|pprof|pb\.gz|prof|pstats|callgrind|folded|collapsed|speedscope\.json)"
    r"|.+\.(?:cpuprofile|jfr|firefox\.json)"
    r"|(?:massif|dhat)\.out(?:\.\d+)?|heaptrack\..+\.\d+|.+\.(?:heap|heapprofile|heaptrack)"
    r"|.+\.(?:perf|gprof)(?:\.txt)?"
    r")(?:\.(?:gz|bz2|xz|zst))?"
)


def has_capture_name(filename: str) -> bool:
    """Return whether `filename` follows a profiler's naming convention, such as `a.perf.data`."""
    return re.fullmatch(_CAPTURE_NAME, filename) is not None


def is_bsd_gmon(filename: str, head: bytes) -> bool:
    """Return whether a file can be an old BSD gmon.out, which has no magic number."""
    return re.fullmatch(_GMON_NAME, filename) is not None and b"\0" in head[:32]


def is_executable(head: bytes) -> bool:
    """Return whether a file that starts with `head` is a binary executable or a script."""
    return re.match(_EXECUTABLE_MAGIC, head) is not None


def check_replaceable(path: str | os.PathLike[str], output_format: OutputFormat | None) -> None:
    """Raise OutputError if `path` is an executable, an archive or a profile in another format.

    `output_format` is the format to be written, or None for plain text.
    """
    path = os.fspath(path)
    format_name = None
    # The table format json is unrelated to the input format of that name.
    if output_format and Subject.TABLE not in output_format.writers:
        format_name = output_format.name
    if not os.path.isfile(path) or find_descriptor_link(path):
        return
    try:
        with open(path, "rb") as stream:
            content = _describe_protected_content(InputStream(stream, path, path), format_name)
    except InputError, OSError:
        return
    if content:
        raise OutputError(
            f"refusing to overwrite {path}, which is {content}; "
            "choose another output path, or delete the file first"
        )


def _describe_protected_content(source: InputStream, format_name: str | None) -> str | None:
    """Describe what overwriting `source` would destroy, or return None if it may be replaced."""
    head = source.peek(_HEAD_BYTES)
    if is_executable(head):
        return "an executable"
    if re.match(_ARCHIVE_MAGIC, head):
        return "an archive"
    if is_bsd_gmon(os.path.basename(source.name), head):
        return "a profile in gmon format"
    try:
        input_format = detect_format(source).name
    except UnsupportedFormatError:
        return "a profile from another tool"
    except NotAProfileError:
        return None
    if input_format == format_name:
        return None
    if input_format == "folded" and not _is_mostly_stacks(head):
        return None
    return f"a profile in {input_format} format"


def _is_mostly_stacks(head: bytes) -> bool:
    """Distinguish folded stacks from a table or source listing with a few stack-like lines."""
    lines = [line for line in head.splitlines() if line.strip() and not line.startswith(b"#")]
    if len(head) == _HEAD_BYTES:
        del lines[-1:]
    stack_count = sum(bool(re.search(rb"[ \t]\d[\d.]*+\s*+$", line)) for line in lines)
    return 2 * stack_count >= len(lines)
