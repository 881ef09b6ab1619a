"""Tables of a function's source lines and instructions, each with its cost."""

import re
from bisect import bisect_right
from collections.abc import Callable, Sequence
from itertools import compress, pairwise
from typing import TypedDict

from proftools.analysis.filters.matching import match_function, simplify_name
from proftools.arrays.interner import Interner
from proftools.graph.costs import compute_group_costs
from proftools.model.frames import Frame
from proftools.model.profile import ProfileData

_CONTEXT_LINES = 2
_CONTEXT_INSTRUCTIONS = 4
_MAX_UNABRIDGED_INSTRUCTIONS = 30
# An instruction is hot if it has this fraction of its function's cost.
_HOT_INSTRUCTION_FRACTION = 0.01
# The search distance for a function's first and last line, and the longest run of lines without
# cost that is shown in full.
_MAX_GAP_LINES = 40
_MAX_SEARCHED_LINE_LENGTH = 400
# The group id of the frames that belong to no row.
_OTHER_GROUP = 0


class SourceRow(TypedDict):
    """A source line. `text` is None if the file is unavailable."""

    file: str | None
    line: int | None
    self: float
    total: float
    text: str | None


class InstructionRow(TypedDict):
    """A machine instruction, with its disassembly in `text`."""

    address: int
    file: str | None
    line: int | None
    self: float
    total: float
    text: str


def build_source_table(
    profile: ProfileData, function: Frame, read_lines: Callable[[str], Sequence[str] | None]
) -> list[SourceRow]:
    """Return the lines of `function` that have cost, with context, the costliest file first.

    `read_lines` returns the lines of a file, or None. Cost without a source location is in a
    last row, whose file and line are None.
    """
    location_ids = Interner[tuple[str | None, int | None]]()
    group_by_frame = []
    for frame, is_match in zip(profile.frames, match_function(profile, function), strict=True):
        if not is_match:
            group_by_frame.append(_OTHER_GROUP)
        elif frame.file and frame.line:
            group_by_frame.append(location_ids[frame.file, frame.line] + 1)
        else:
            group_by_frame.append(location_ids[None, None] + 1)
    self_costs, totals = compute_group_costs(profile, group_by_frame, len(location_ids) + 1)
    totals_by_file: dict[str, dict[int, float]] = {}
    for group, (file, line) in enumerate(location_ids, 1):
        if file and line and totals[group]:
            totals_by_file.setdefault(file, {})[line] = totals[group]

    def build_row(file: str | None, line: int | None, text: str | None) -> SourceRow:
        row = SourceRow(file=file, line=line, self=0, total=0, text=text)
        if (file, line) in location_ids:
            group = location_ids[file, line] + 1
            row["self"], row["total"] = self_costs[group], totals[group]
        return row

    rows = []
    for file in sorted(
        totals_by_file, key=lambda file: (-sum(totals_by_file[file].values()), file)
    ):
        source = read_lines(file) or ()
        for line in _add_context_lines(sorted(totals_by_file[file]), source, function):
            rows.append(build_row(file, line, source[line - 1] if line <= len(source) else None))
    unlocated_row = build_row(None, None, None)
    if unlocated_row["total"]:
        rows.append(unlocated_row)
    return rows


def build_instruction_table(
    profile: ProfileData,
    function: Frame,
    instructions: Sequence[tuple[int, int, str, str | None, int | None]],
) -> list[InstructionRow]:
    """Return a row with the costs of each of the `instructions` of `function`.

    `instructions` holds tuples of address, size, text, file and line, in address order.
    """
    starts = [address for address, *_ in instructions]
    ends = [address + size for address, size, *_ in instructions]

    # The host of an inlined function has other instructions, whose costs are not the function's.
    function_frames = compress(profile.frames, match_function(profile, function))
    function_addresses = {frame.address for frame in function_frames}

    def find_group(frame: Frame) -> int:
        if (
            frame.module != function.module
            or frame.address is None
            or frame.address not in function_addresses
        ):
            return _OTHER_GROUP
        group = bisect_right(starts, frame.address)
        return group if group and frame.address < ends[group - 1] else _OTHER_GROUP

    group_by_frame = list(map(find_group, profile.frames))
    self_costs, totals = compute_group_costs(profile, group_by_frame, len(instructions) + 1)
    return [
        InstructionRow(
            address=address,
            file=file,
            line=line,
            self=self_costs[group],
            total=totals[group],
            text=text,
        )
        for group, (address, _, text, file, line) in enumerate(instructions, 1)
    ]


def select_hot_instructions(rows: Sequence[InstructionRow]) -> list[int]:
    """Return the indices of the hot instructions among `rows` and of those around them."""
    if len(rows) <= _MAX_UNABRIDGED_INSTRUCTIONS:
        return list(range(len(rows)))
    totals = [row["total"] for row in rows]
    cutoff = min(max(totals), _HOT_INSTRUCTION_FRACTION * sum(totals))
    indices: set[int] = set()
    for index, total in enumerate(totals):
        if total >= cutoff:
            start, end = index - _CONTEXT_INSTRUCTIONS, index + _CONTEXT_INSTRUCTIONS + 1
            indices.update(range(max(0, start), min(len(rows), end)))
    return sorted(indices)


def find_hottest_frame(profile: ProfileData, function: Frame) -> Frame:
    """Return the frame of `function` with the largest total, which selects an inlined copy."""
    frame_indices = range(len(profile.frames))
    _, totals = compute_group_costs(profile, frame_indices, len(frame_indices))
    matches = compress(frame_indices, match_function(profile, function))
    return profile.frames[max(matches, key=totals.__getitem__)]


def _add_context_lines(lines: list[int], source: Sequence[str], function: Frame) -> list[int]:
    """Return the sorted `lines` and the line numbers of `source` to show around them."""
    result = set(lines)
    if existing_lines := [line for line in lines if line <= len(source)]:
        first, last = _find_function_extent(existing_lines[0], existing_lines[-1], source, function)
        for start, end in pairwise([first, *existing_lines, last]):
            if end - start <= _MAX_GAP_LINES:
                result.update(range(start, end + 1))
            else:
                result.update(range(start, start + _CONTEXT_LINES + 1))
                result.update(range(end - _CONTEXT_LINES, end + 1))
    return sorted(result)


def _find_function_extent(
    first: int, last: int, source: Sequence[str], function: Frame
) -> tuple[int, int]:
    """Return the lines of the definition and the closing brace around lines `first` to `last`.

    Where one is not found in `source`, the extent includes `_CONTEXT_LINES` instead.
    """
    name = simplify_name(function.name).unqualified.partition(".")[0]
    definition = re.compile(rf"(?<![\w.>]){re.escape(name)}\s*[(<](?![^{{]*;\s*$)")
    start = None
    for line in range(first, max(0, first - _MAX_GAP_LINES), -1):
        if definition.search(source[line - 1], 0, _MAX_SEARCHED_LINE_LENGTH):
            start = line
            break
    if start is not None:
        brace_depth = 0
        for line in range(start, min(len(source), last + _MAX_GAP_LINES) + 1):
            text = source[line - 1]
            brace_depth += text.count("{") - text.count("}")
            if line >= last and brace_depth <= 0 and "}" in text:
                return start, line
    return start or max(1, first - _CONTEXT_LINES), min(len(source), last + _CONTEXT_LINES)
