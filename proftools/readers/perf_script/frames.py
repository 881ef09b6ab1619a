"""Parsing the frames and source lines of `perf script` text."""

import re
from collections.abc import Callable
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np

from proftools.arrays.columns import mark_run_starts
from proftools.arrays.interner import Interner
from proftools.arrays.interning import StackInterner
from proftools.arrays.ragged import RaggedArray
from proftools.arrays.types import BoolArray, IntArray
from proftools.model.address_runs import UNKNOWN_ADDRESS, AddressRun, find_period
from proftools.model.frames import Frame, classify_module, make_unknown_frame
from proftools.model.names import decode_name, find_opening_parenthesis
from proftools.model.v8_names import remove_v8_tier
from proftools.readers.common.source import ReadOptions
from proftools.readers.perf_script.normalization import contains_header
from proftools.readers.perf_script.signatures import strip_return_type

JOINED_LINE = -2
"""The frame id of a line that continues with the first line of another text."""
_FRAME_ID_MASK = (1 << 32) - 1
_MIN_KERNEL_ADDRESS = 0xFFFF << 48
# Higher values in a callchain are context markers, such as PERF_CONTEXT_USER.
_MIN_CONTEXT_MARKER = 2**64 - 4096

# \t            111c add_tax+0x1c (/opt/demo/lib/libtax.so (deleted))
_OFFSET = re.compile(rb"\+0x[0-9a-f]++(?= \(|\)?[ \t]*\n)")
_MODULE_WITHOUT_PATH = r"[^ (),*&]++(?: \(deleted\))?$|[^(),*&]*\.so\b"


class _PrintedLocation(NamedTuple):
    file: str | None
    line: int | None
    is_inlined: bool


class FrameTable:
    """Assigns frame ids to lines. Lines that differ only in their address have the same id.

    Where addresses matter, `merge_addresses` replaces those ids by the ids of address runs.
    """

    def __init__(self, options: ReadOptions) -> None:
        self.frames: list[Frame] = []
        """The frame of each id. For an address run, that is its outermost frame."""
        self.has_inlined_frames = False
        self._options = options
        self._has_symbol_without_module = False
        self._id_by_frame: dict[Frame, int] = {}
        self._ids_without_offset: list[int] = []
        self._location_ids = Interner[_PrintedLocation]()
        self._parse_cached_symbol = cache(self._parse_symbol)
        self._run_by_id: dict[int, AddressRun] = {}
        self._run_ids: dict[tuple[int, int], int] = {}
        self._run_texts: StackInterner | None = None
        self._run_by_text: dict[int, AddressRun] = {}

    def _parse_symbol(self, text: bytes) -> int:
        """Return the frame id for `text`, a symbol and module without an offset."""
        frame = _parse_symbol_text(text)
        return JOINED_LINE if frame is None else self._intern_frame(frame)

    def _intern_frame(self, frame: Frame) -> int:
        """Return the id of `frame`, and append it to `frames` if it is new."""
        frame_id = self._id_by_frame.get(frame)
        if frame_id is None:
            id_without_offset = len(self.frames)
            if frame.address is not None:
                id_without_offset = self._intern_frame(frame._replace(address=None))
            frame_id = self._id_by_frame[frame] = len(self.frames)
            self.frames.append(frame)
            self._ids_without_offset.append(id_without_offset)
            self.has_inlined_frames |= frame.inlined
            self._has_symbol_without_module |= frame.is_symbolized and not frame.module
        return frame_id

    @property
    def uses_runs(self) -> bool:
        """Whether the lines are merged into address runs from now on."""
        options = self._options
        return self.has_inlined_frames or options.addresses or options.resymbolizes_text

    @property
    def needs_addresses(self) -> bool:
        """Whether to parse addresses. They also identify kernel frames that have no module."""
        return self.uses_runs or self._has_symbol_without_module

    def parse_symbols(self, texts: list[bytes]) -> list[int]:
        """Return the frame id for each of `texts`, such as `add_tax+0x1c (/opt/demo/shop)`."""
        without_offsets = _OFFSET.sub(b"", b"\n".join(texts) + b"\n").split(b"\n")
        frame_ids = list(map(self._parse_cached_symbol, without_offsets[:-1]))
        # With `-F +srcline`, an inlined frame has no module, and its mark is in the next line.
        if not self.needs_addresses:
            return frame_ids
        for index, (text, frame_id) in enumerate(zip(texts, frame_ids, strict=True)):
            if frame_id == JOINED_LINE or (frame := self.frames[frame_id]).kind != "native":
                continue
            if (self.uses_runs or frame.module) and (offset := _OFFSET.search(text + b"\n")):
                frame_ids[index] = self._intern_frame(frame._replace(address=int(offset[0], 16)))
        return frame_ids

    def merge_addresses(self, stacks: RaggedArray, addresses: IntArray) -> RaggedArray:
        """Return `stacks`, which are leaf first, combined with the `addresses` of their frames."""
        frame_ids = self._mark_kernel_frames(stacks.values, addresses)
        if not self.uses_runs or not len(frame_ids):
            return RaggedArray(self._remove_offsets(frame_ids), stacks.offsets)
        is_leaf = np.zeros(len(frame_ids) + 1, bool)
        is_leaf[stacks.offsets] = True
        is_run_start = mark_run_starts(addresses) | is_leaf[:-1] | (addresses == UNKNOWN_ADDRESS)
        starts = np.flatnonzero(is_run_start)
        is_kernel = np.array([frame.kind == "kernel" for frame in self.frames])[frame_ids[starts]]
        # The user frame that entered the kernel was interrupted, so it has no return address.
        is_sampled = is_leaf[starts]
        is_sampled[1:] |= is_kernel[:-1] & ~is_kernel[1:]
        run_addresses = addresses[starts]
        if not self._options.addresses:
            run_addresses[is_kernel] = UNKNOWN_ADDRESS
        lines = RaggedArray(frame_ids, np.append(starts, len(frame_ids)))
        run_ids = self._intern_runs(lines, run_addresses, is_sampled)
        return RaggedArray(run_ids, np.searchsorted(starts, stacks.offsets))

    def _remove_offsets(self, frame_ids: IntArray) -> IntArray:
        """Return `frame_ids` without the symbol offsets that `parse_symbols` keeps as addresses."""
        return np.array(self._ids_without_offset, np.int32).take(frame_ids)

    def _mark_kernel_frames(self, frame_ids: IntArray, addresses: IntArray) -> IntArray:
        """Return `frame_ids`, with frames at kernel `addresses` marked if they have no module."""
        # If modules are printed, `[unknown] ([unknown])` alone does not cause addresses to be read.
        has_modules = any(frame.module for frame in self.frames)
        lacks_module = [
            not frame.module and (frame.is_symbolized or not has_modules) for frame in self.frames
        ]
        is_kernel = (addresses >= _MIN_KERNEL_ADDRESS) & (addresses < _MIN_CONTEXT_MARKER)
        indices = np.flatnonzero(np.array(lacks_module, bool)[frame_ids] & is_kernel)
        frame_ids[indices] = self._derive_frames(
            frame_ids[indices],
            np.zeros_like(indices),
            lambda frame, _: frame._replace(kind="kernel"),
        )
        return frame_ids

    def _intern_runs(
        self, lines: RaggedArray, addresses: IntArray, is_sampled: BoolArray
    ) -> IntArray:
        """Return the id of each run, whose frame ids are a row of `lines`, innermost first."""
        self._run_texts = self._run_texts or StackInterner()
        frame_ids = self._remove_offsets(lines.values)
        text_ids = self._run_texts.add(frame_ids, lines.offsets)
        variants = text_ids.astype(np.int64) * 2 + is_sampled
        _, address_ids = np.unique(addresses, return_inverse=True)
        _, rows, inverse = np.unique(
            variants << 32 | address_ids, return_index=True, return_inverse=True
        )
        run_ids = []
        columns = (rows, variants[rows], addresses[rows])
        for row, variant, address in zip(*(column.tolist() for column in columns), strict=True):
            run_id = self._run_ids.get((variant, address))
            if run_id is None:
                start, end = lines.offsets.item(row), lines.offsets.item(row + 1)
                text = self._get_run_text(text_ids.item(row), frame_ids[start:end])
                symbol_offset = self.frames[lines.values.item(end - 1)].address
                run = AddressRun(
                    text.frames, address, symbol_offset, is_sampled.item(row), text.period
                )
                run_id = self._run_ids[variant, address] = len(self.frames)
                self._run_by_id[run_id] = run
                self.frames.append(run.host)
                self._ids_without_offset.append(run_id)
            run_ids.append(run_id)
        return np.array(run_ids, np.int32)[inverse]

    def _get_run_text(self, text_id: int, frame_ids: IntArray) -> AddressRun:
        """Return the run without an address that has `frame_ids`, which are innermost first."""
        if text_id not in self._run_by_text:
            ids = tuple(frame_ids.tolist())
            frames = tuple(self.frames[frame_id] for frame_id in reversed(ids))
            self._run_by_text[text_id] = AddressRun(frames, period=find_period(ids))
        return self._run_by_text[text_id]

    def get_run(self, frame_id: int) -> AddressRun:
        """Return the address run of `frame_id`. A frame that was not merged is a run of its own."""
        return self._run_by_id.get(frame_id) or AddressRun((self.frames[frame_id],))

    def parse_locations(self, lines: list[bytes]) -> list[int]:
        """Return the location id for each of `lines`, such as `  tax.h:8 (inlined)`.

        An unknown location is printed as `  shop[1234]` or `  ??:0`.
        """
        location_ids = []
        for line in lines:
            text = decode_name(line).strip()
            file = line_number = None
            if self._options.lines and (match := re.match(r"(.*):(\d{1,9})\b", text)):
                line_number = 0
                if match[1] not in ("??", "") and int(match[2]):
                    file, line_number = match[1], int(match[2])
            location = _PrintedLocation(file, line_number, text.endswith("(inlined)"))
            location_ids.append(self._location_ids[location])
        return location_ids

    def apply_locations(self, frame_ids: IntArray, location_ids: IntArray) -> IntArray:
        """Return the ids of the frames `frame_ids` at the source locations `location_ids`."""
        locations = list(self._location_ids)

        def set_location(frame: Frame, location_id: int) -> Frame:
            file, line, is_inlined = locations[location_id]
            return frame._replace(file=file, line=line, inlined=frame.inlined or is_inlined)

        return self._derive_frames(frame_ids, location_ids, set_location)

    def _derive_frames(
        self, frame_ids: IntArray, arguments: IntArray, derive: Callable[[Frame, int], Frame]
    ) -> IntArray:
        """Return the id of `derive(frame, argument)` for each pair, once per distinct pair."""
        keys, inverse = np.unique(arguments.astype(np.int64) << 32 | frame_ids, return_inverse=True)
        derived_ids = [
            self._intern_frame(derive(self.frames[key & _FRAME_ID_MASK], key >> 32))
            for key in keys.tolist()
        ]
        return np.array(derived_ids, np.int32)[inverse]


def split_module(text: str) -> tuple[str, str | None]:
    """Split `text`, such as `f(int) (/opt/a (b)/lib.so)`, into the symbol and module, if any."""
    if not text.endswith(")"):
        return text, None
    padded = " " + text
    # perf 3.x prints an empty module if it is unknown.
    if padded.endswith(" ()") and not padded.endswith("operator ()"):
        return text[:-2].rstrip(), ""
    start = find_opening_parenthesis(padded, len(padded) - 1) - 1
    if start < 0 or padded[start] != " " or not _is_module_name(padded[start + 2 : -1]):
        # A path may contain an unbalanced parenthesis.
        start = max(padded.rfind(" (/"), padded.rfind(" (["))
        if start < 0:
            return text, None
    return padded[1:start].rstrip(), padded[start + 2 : -1].removesuffix(" (deleted)")


def _is_module_name(text: str) -> bool:
    return text.startswith(("/", "[")) or bool(re.match(_MODULE_WITHOUT_PATH, text))


# The inputs of a sum have most of their frames in common.
@lru_cache(maxsize=1 << 12)
def _parse_symbol_text(text: bytes) -> Frame | None:
    """Return the frame for `text`, or None if a sample header is joined to it."""
    return None if contains_header(text) else _parse_frame(decode_name(text).strip())


def _parse_frame(text: str) -> Frame:
    """Parse `text`, such as `add_tax (/opt/demo/shop)` or `add_tax (inlined)`."""
    name, module = split_module(text)
    is_inlined = module == "inlined"
    if is_inlined or module in ("", "[unknown]"):
        module = None
    kind = classify_module(module)
    if name in ("", "[unknown]"):
        return make_unknown_frame(module, kind)
    if kind != "jit":
        name = strip_return_type(name)
    frame = Frame(name, module, kind, is_inlined)
    return remove_v8_tier(frame) if ":" in name else frame
