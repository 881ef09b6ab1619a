"""The records of a gmon.out file, in the GNU layout and the two BSD layouts."""

import re
import struct
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from proftools.model.names import decode_c_string
from proftools.readers.common.source import InputStream

_TAG_HISTOGRAM, _TAG_ARC, _TAG_BASIC_BLOCKS = range(3)
_BSD44_VERSION, _SHARED_OBJECT_VERSION = 0x00051879, 0x1FFFF
_DEFAULT_RATE = 100
_RERUN_ADVICE = "run the program again to write a new one"


class AddressFormat(NamedTuple):
    """The byte order and address size, which only the executable's ELF header states."""

    byte_order: str
    address_bytes: int

    @property
    def struct_code(self) -> str:
        return "Q" if self.address_bytes == 8 else "I"


class Histogram(NamedTuple):
    """The number of clock ticks in each address bin from `low` up to `high`."""

    low: int
    high: int
    bin_count: int
    ticks: NDArray[np.uint16]
    """The ticks by bin. There are fewer than `bin_count` if the file is truncated."""
    rate: int = _DEFAULT_RATE
    dimension: str = "seconds"


class GmonRecords(NamedTuple):
    """The histograms of a gmon.out, and its arcs as columns of addresses and call counts."""

    histograms: list[Histogram]
    callers: NDArray[np.uint64]
    callees: NDArray[np.uint64]
    counts: NDArray[np.uint64]
    notes: list[str]
    truncated_at: int | None
    """The size of the file, if it ends inside a record."""


def parse_gmon(data: bytes, address_format: AddressFormat, source: InputStream) -> GmonRecords:
    """Parse `data`, the contents of `source`, whose addresses have `address_format`."""
    parser = _GmonParser(data, address_format, source)
    read_records = parser.read_gnu if data.startswith(b"gmon") else parser.read_bsd
    truncated_at = None
    try:
        read_records()
    except EOFError:
        truncated_at = len(data)
        if not parser.histograms and not parser.arc_blocks:
            raise source.make_error(f"is truncated at byte {len(data)}; {_RERUN_ADVICE}") from None
    empty_column = np.zeros(0, np.uint64)
    callers, callees, counts = (
        np.concatenate([empty_column, *(block[field] for block in parser.arc_blocks)])
        for field in ("caller", "callee", "count")
    )
    return GmonRecords(parser.histograms, callers, callees, counts, parser.notes, truncated_at)


class _GmonParser:
    """A sequential parser, which raises EOFError if the data ends inside a record."""

    def __init__(self, data: bytes, address_format: AddressFormat, source: InputStream) -> None:
        self._data, self._address_format, self._source = data, address_format, source
        self._offset = 0
        self.histograms: list[Histogram] = []
        self.arc_blocks: list[NDArray[Any]] = []
        self.notes: list[str] = []

    def _make_corruption_error(self, offset: int, problem: str) -> Exception:
        return self._source.make_error(f"is corrupt at byte {offset} ({problem}); {_RERUN_ADVICE}")

    def _skip_bytes(self, size: int) -> None:
        self._offset += size
        if self._offset > len(self._data):
            raise EOFError

    def _unpack_fields(self, fields: str) -> tuple[Any, ...]:
        """Consume the `struct` format `fields`, in which `P` is an address of the executable."""
        layout = self._address_format.byte_order + fields.replace(
            "P", self._address_format.struct_code
        )
        start = self._offset
        self._skip_bytes(struct.calcsize(layout))
        return struct.unpack_from(layout, self._data, start)

    def _peek_array(self, dtype: np.dtype[Any], max_count: int) -> NDArray[Any]:
        """Return up to `max_count` items of `dtype` at the current offset, without advancing."""
        max_count = min(max_count, (len(self._data) - self._offset) // dtype.itemsize)
        return np.frombuffer(self._data, dtype, max_count, self._offset)

    def _make_arc_dtype(self, count_code: str, *tag_fields: tuple[str, str]) -> np.dtype[Any]:
        """Return the data type of an arc: `tag_fields`, two addresses and a `count_code` value."""
        byte_order, address_code = (
            self._address_format.byte_order,
            self._address_format.byte_order + self._address_format.struct_code,
        )
        return np.dtype(
            [
                *tag_fields,
                ("caller", address_code),
                ("callee", address_code),
                ("count", byte_order + count_code),
            ]
        )

    def read_gnu(self) -> None:
        """Read the GNU layout: a header, followed by tagged records in any order."""
        (version,) = self._unpack_fields("4xI12x")
        if version == _SHARED_OBJECT_VERSION:
            raise self._source.make_error(
                "is a shared library's profile from LD_PROFILE; read it with sprof"
            )
        if version > 1:
            raise self._make_corruption_error(4, f"unknown version {version:#x}")
        arc_dtype = self._make_arc_dtype("I", ("tag", "B"))
        arc_sequence = re.compile(rb"(?s)(?:\x01.{%d})*+" % (arc_dtype.itemsize - 1))
        while (start := self._offset) < len(self._data):
            tag = self._data[start]
            if tag == _TAG_HISTOGRAM:
                low, high, bin_count, rate, dimension = self._unpack_fields("xPPII15sx")
                self._read_histogram(start, low, high, bin_count, rate, decode_c_string(dimension))
            elif tag == _TAG_ARC:
                match = arc_sequence.match(self._data, start)
                count = (match.end() - start) // arc_dtype.itemsize if match else 0
                self.arc_blocks.append(self._peek_array(arc_dtype, count))
                self._skip_bytes(max(count, 1) * arc_dtype.itemsize)
            elif tag == _TAG_BASIC_BLOCKS and version == 1:
                (count,) = self._unpack_fields("xI")
                self._skip_bytes(count * 2 * self._address_format.address_bytes)
            else:
                raise self._make_corruption_error(start, f"unknown record tag {tag}")

    def read_bsd(self) -> None:
        """Read a BSD layout: a header, one histogram, and arcs up to the end of the file."""
        low, high, size = self._unpack_fields("PPI")
        version_bytes, rate = struct.pack(self._address_format.byte_order + "I", _BSD44_VERSION), 0
        if self._data.startswith(version_bytes, self._offset):
            (rate,) = self._unpack_fields("4xI12x")
        elif not (size == self._offset or 0 < (size - self._offset) // 2 <= high - low):
            # The old layout has no magic number, so only a consistent header identifies it.
            raise self._source.make_error(
                "is not a gmon.out; omit -f and --binary to detect its format"
            )
        # A file that has only call counts has no histogram.
        if size != self._offset:
            if not rate:
                rate = _DEFAULT_RATE
                self.notes.append(f"this BSD file states no rate; assuming {rate} ticks per second")
            self._read_histogram(0, low, high, (size - self._offset) // 2, rate, "seconds")
        arc_dtype = self._make_arc_dtype(self._address_format.struct_code)
        self.arc_blocks.append(self._peek_array(arc_dtype, len(self._data)))
        if (len(self._data) - self._offset) % arc_dtype.itemsize:
            raise EOFError

    def _read_histogram(
        self, start: int, low: int, high: int, bin_count: int, rate: int, dimension: str
    ) -> None:
        """Validate the histogram header at offset `start`, and consume its `bin_count` bins."""
        if not 0 < bin_count <= high - low:
            raise self._make_corruption_error(
                start, f"{bin_count:,} bins for the addresses {low:#x}-{high:#x}"
            )
        if rate == 0:
            raise self._make_corruption_error(start, "a clock rate of 0")
        if self.histograms and dimension != self.histograms[0].dimension:
            raise self._make_corruption_error(
                start, f"histograms in {self.histograms[0].dimension!r} and {dimension!r}"
            )
        ticks = self._peek_array(np.dtype(self._address_format.byte_order + "H"), bin_count)
        self.histograms.append(Histogram(low, high, bin_count, ticks, rate, dimension))
        self._skip_bytes(2 * bin_count)
