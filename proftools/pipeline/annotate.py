"""Annotation of a function: its costs joined to its source files and its disassembly."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from itertools import compress
from typing import NamedTuple

from proftools.analysis.advice import (
    MissingLinesError,
    explain_missing_lines,
    is_symbolized_on_load,
    is_unsampled_gmon_function,
)
from proftools.analysis.filters.matching import choose_function, match_function
from proftools.analysis.tables.annotation import (
    InstructionRow,
    SourceRow,
    build_instruction_table,
    build_source_table,
    find_hottest_frame,
)
from proftools.errors import UnsupportedError
from proftools.graph.costs import compute_costs
from proftools.model.build_ids import find_build_id
from proftools.model.frames import Frame
from proftools.model.names import shorten_name
from proftools.model.profile import ProfileData
from proftools.symbols.search_paths import SymbolSearchPath, open_elf
from proftools.symbols.source_files import SourceFiles
lazy from proftools.symbols.disassembly import disassemble_function
lazy from proftools.symbols.symbolizer import Symbolizer

_NAME_WIDTH = 60
_MAX_INSTRUCTION_BYTES = 15
# The start time of a recording is rounded down to a second.
_START_TIME_RESOLUTION_SECONDS = 1


class Annotation(NamedTuple):
    """The source lines and the instructions of a function, with their costs."""

    source: list[SourceRow]
    """Rows with file, line, self, total and text. Empty if no line is known."""
    instructions: list[InstructionRow]
    """Rows that also have an address. Empty unless instructions were requested."""
    notes: list[str]


@dataclass(frozen=True, kw_only=True)
class AnnotateOptions:
    """What an annotation includes, and where its files are searched."""

    instructions: bool = False
    """Include the disassembly."""
    source_dirs: Sequence[str] = ()
    symbol_dirs: Sequence[str] = ()
    sysroot: str | None = None
    input_paths: Sequence[str] = ()
    """The files that the profile was read from. The default is `profile.source`."""


def annotate_function(
    profile: ProfileData, function: str, options: AnnotateOptions = AnnotateOptions()
) -> Annotation:
    """Annotate `function` in a `profile` that has lines and, for instructions, addresses."""
    frame, notes = choose_function(compute_costs(profile), function)
    files = SourceFiles(
        frame.module,
        options.source_dirs,
        SymbolSearchPath(options.symbol_dirs, options.sysroot),
        find_recording_time(profile, options.input_paths or [profile.source]),
    )
    source = build_source_table(profile, frame, files.read_lines)
    if not any(row["line"] for row in source):
        source = []
    name = shorten_name(frame, _NAME_WIDTH)
    if options.instructions:
        code = _build_instruction_table(profile, frame, options.symbol_dirs, options.sysroot)
        if code:
            notes += _build_other_copies_notes(profile, frame, code)
            return Annotation(source, code, notes + files.notes)
        if source:
            advice = "drop --asm to see its source"
            if frame.kind == "native" and profile.format in ("perf", "syscap", "recording"):
                advice += ", or pass a perf.data file or a new capture from prof-record"
            raise UnsupportedError(f"{profile.source} contains no addresses for {name}; {advice}")
        raise MissingLinesError(
            f"{profile.source} contains no addresses and no source lines for {name}; "
            + explain_missing_lines(profile, frame)
        )
    if source:
        return Annotation(source, [], notes + files.notes)
    advice = explain_missing_lines(profile, frame)
    if _can_disassemble(profile, frame):
        advice += "; add --asm to see its instructions"
    raise MissingLinesError(f"no source lines are known for {name}; {advice}")


def _can_disassemble(profile: ProfileData, function: Frame) -> bool:
    """Return whether loading `profile` with addresses would locate `function` in an ELF file."""
    if (
        not is_symbolized_on_load(profile)
        or function.kind != "native"
        or not function.is_symbolized
    ):
        return False
    if is_unsampled_gmon_function(profile, function):
        return False
    return open_elf(function.module or "") is not None


def find_recording_time(profile: ProfileData, input_paths: Sequence[str]) -> float | None:
    """Return the earliest known upper bound on the recording's start, as a Unix timestamp."""
    bounds = [os.path.getmtime(path) for path in input_paths if os.path.isfile(path)]
    with suppress(ValueError, OverflowError):
        started = datetime.fromisoformat(profile.metadata.get("started", "")).timestamp()
        # A capture with an unknown start time states the epoch.
        if started > 0:
            bounds.append(started + _START_TIME_RESOLUTION_SECONDS)
    return min(bounds, default=None)


def _build_instruction_table(
    profile: ProfileData, function: Frame, symbol_dirs: Sequence[str], sysroot: str | None
) -> list[InstructionRow]:
    """Return the instructions of `function`, or no rows if it has no address in an ELF file."""
    frame = find_hottest_frame(profile, function)
    if frame.address is None or frame.module is None or frame.kind != "native":
        return []
    # A different symbol name reveals a rebuilt binary. Inlined code has its host's symbol.
    symbol = frame.name if frame.is_symbolized and not frame.inlined else None
    code = disassemble_function(
        Symbolizer(symbol_dirs, sysroot),
        os.path.expanduser(frame.module),
        frame.address,
        symbol,
        find_build_id(profile.metadata, frame.module),
    )
    return build_instruction_table(profile, function, code)


def _build_other_copies_notes(
    profile: ProfileData, function: Frame, code: Sequence[InstructionRow]
) -> list[str]:
    """Return a note if `function` has addresses outside `code`, where it was also inlined."""
    # A return address is stored minus 1, so it may follow the start of the last instruction.
    start, end = code[0]["address"], code[-1]["address"] + _MAX_INSTRUCTION_BYTES
    frames = compress(profile.frames, match_function(profile, function))
    if all(frame.address is None or start <= frame.address < end for frame in frames):
        return []
    name = shorten_name(function, _NAME_WIDTH)
    return [f"{name} has several copies; showing the hottest, and --focus CALLER selects another"]
