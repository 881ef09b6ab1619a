"""The layout of Sysprof's capture format, shared by its reader and its writer.

Layouts are `struct` formats without a byte order, which the file header specifies. What Sysprof
calls a frame is called a record here, so that "frame" always means a stack frame.
"""

from enum import IntEnum

MAGIC = 0xFDCA975E
FILE_HEADER = "IBB2x64sqq168x"
"""Magic, version, little-endian flag, wall-clock start, start time and end time."""
FILE_HEADER_BYTES = 256

RECORD_HEADER = "HhiqB7x"
"""The header of every record: length, CPU, pid, time and type."""
RECORD_HEADER_BYTES = 24
MAX_STACK_ENTRIES = 1024
"""Sysprof 45 and later drop a sample with more entries, including context markers."""


class RecordType(IntEnum):
    """The type field of a record header."""

    TIMESTAMP = 1
    SAMPLE = 2
    MAP = 3
    PROCESS = 4
    FORK = 5
    EXIT = 6
    JITMAP = 7
    COUNTER_DEFINITIONS = 8
    COUNTER_VALUES = 9
    MARK = 10
    METADATA = 11
    LOG = 12
    FILE_CHUNK = 13
    ALLOCATION = 14
    OVERLAY = 15


# The fixed-size prefix of each record body. A string or an array follows it.
MAP = "QQQQ"
"""Start, end, file offset and inode; then the path, optionally with `@` and a build id."""
MARK = "q24s40s"
"""Duration, group and name; then the message."""
METADATA = "40s"
"""Key; then the value."""
LOG = "8x32s"
"""Severity (skipped) and domain; then the message."""
FILE_CHUNK = "BxH256s"
"""Last-chunk flag, length and path; then the data."""
OVERLAY = "B3xHH"
"""Layer and the lengths of source and destination; then both."""
ARRAY_HEADER = "H6x"
"""The element count; then the counter definitions or the groups of counter values."""
COUNTER_DEFINITION = "32s32s52s3sB8x"
"""Category, name, description, id, and 1 if the values are doubles."""
COUNTER_GROUP_SLOTS = 8

SYMBOLS_FILE = "__symbols__"
SYMBOL_RECORD = [
    ("first", "u8"),
    ("end", "u8"),
    ("pid", "u4"),
    ("name", "u4"),
    ("tag", "u4"),
    ("padding", "u4"),
]
