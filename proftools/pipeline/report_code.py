"""Collection of the source files and the disassembly that a report embeds."""

import os
from bisect import bisect_right
from collections import defaultdict

from proftools import limits
from proftools.analysis.advice import explain_missing_lines
from proftools.errors import OptionError, UnsupportedError
from proftools.graph.costs import compute_group_costs
from proftools.model.build_ids import find_build_id
from proftools.model.frames import group_functions
from proftools.model.profile import ProfileData
from proftools.model.units import format_count
from proftools.pipeline.annotate import find_recording_time
from proftools.symbols.search_paths import SymbolSearchPath
from proftools.symbols.source_files import SourceFiles
from proftools.writers.html.embedded_code import Disassembly, EmbeddedCode
from proftools.writers.options import ReportOptions
lazy from proftools.symbols.disassembly import disassemble_function
lazy from proftools.symbols.symbolizer import Symbolizer


def collect_report_code(profile: ProfileData, options: ReportOptions) -> EmbeddedCode:
    """Return the code that `options` requests for the frames of `profile` that have cost."""
    notes: list[str] = []
    lines_by_path = _read_source_files(profile, options, notes) if options.source else {}
    disassemblies = _disassemble_functions(profile, options, notes) if options.instructions else []
    return EmbeddedCode(lines_by_path, disassemblies, notes)


def _rank_frames(profile: ProfileData) -> list[int]:
    """Return the ids of the frames that have cost, by the self cost of their function."""
    frame_ids = range(len(profile.frames))
    _, frame_totals = compute_group_costs(profile, frame_ids, len(frame_ids))
    functions, function_by_frame = group_functions(profile.frames)
    self_costs, _ = compute_group_costs(profile, function_by_frame, len(functions))
    return sorted(
        (frame_id for frame_id in frame_ids if frame_totals[frame_id]),
        key=lambda frame_id: (-self_costs[function_by_frame[frame_id]], -frame_totals[frame_id]),
    )


def _read_source_files(
    profile: ProfileData, options: ReportOptions, notes: list[str]
) -> dict[str, list[str]]:
    """Return the lines of each source file up to the size limit, and append to `notes`."""
    module_by_path: dict[str, str | None] = {}
    for frame in map(profile.frames.__getitem__, _rank_frames(profile)):
        if frame.file and frame.line:
            module_by_path.setdefault(frame.file, frame.module)
    if not module_by_path:
        raise OptionError(
            "source",
            f"needs source lines, and none are known for {profile.source}; "
            + explain_missing_lines(profile),
        )
    search_path = SymbolSearchPath(options.symbol_dirs, options.sysroot)
    recording_time = find_recording_time(profile, options.input_paths or [profile.source])
    lines_by_path, file_notes, size = {}, [], 0
    for path, module in module_by_path.items():
        files = SourceFiles(module, options.source_dirs, search_path, recording_time)
        lines = files.read_lines(path)
        file_notes += files.notes
        size += sum(map(len, lines or ()))
        if size > limits.MAX_REPORT_SOURCE_BYTES:
            notes.append(
                f"the report embeds only {limits.MAX_REPORT_SOURCE_BYTES >> 20} MiB of source "
                "code, from the heaviest functions; select a part with --focus"
            )
            break
        if lines:
            lines_by_path[path] = lines
    notes += _summarize_notes(file_notes, "file")
    return lines_by_path


def _disassemble_functions(
    profile: ProfileData, options: ReportOptions, notes: list[str]
) -> list[Disassembly]:
    """Disassemble the functions with the largest self costs, and append to `notes`."""
    pending_by_module: dict[str, set[int]] = defaultdict(set)
    candidates = []
    for frame_id in _rank_frames(profile) if profile.has_stacks else ():
        frame = profile.frames[frame_id]
        if frame.address is not None and frame.module and frame.kind == "native":
            pending_by_module[frame.module].add(frame_id)
            candidates.append((frame_id, frame.module, frame.address))
    if not candidates:
        raise OptionError(
            "instructions",
            f"needs stacks with the addresses of native code, and {profile.source} has none; "
            "use a perf.data file, loaded with addresses=True from Python",
        )
    symbolizer = Symbolizer(options.symbol_dirs, options.sysroot)
    disassemblies: list[Disassembly] = []
    errors: dict[str, str] = {}
    for frame_id, module, address in candidates:
        frame, pending = profile.frames[frame_id], pending_by_module[module]
        if frame_id not in pending or not frame.is_symbolized or module in errors:
            continue
        # A different symbol name reveals a rebuilt binary. Inlined code has its host's symbol.
        symbol = None if frame.inlined else frame.name
        build_id = find_build_id(profile.metadata, module)
        try:
            instructions = disassemble_function(
                symbolizer, os.path.expanduser(module), address, symbol, build_id
            )
        except UnsupportedError as error:
            errors[module] = str(error)
            continue
        starts = [instruction.address for instruction in instructions]
        end = starts[-1] + instructions[-1].size
        row_by_frame = {
            member: bisect_right(starts, member_address) - 1
            for member in sorted(pending)
            if starts[0] <= (member_address := profile.frames[member].address or 0) < end
        }
        pending.difference_update(row_by_frame)
        disassemblies.append(Disassembly(instructions, row_by_frame))
        if len(disassemblies) == limits.MAX_REPORT_DISASSEMBLIES:
            break
    notes += _summarize_notes(list(errors.values()), "module")
    return disassemblies


def _summarize_notes(notes: list[str], noun: str) -> list[str]:
    """Return the first of `notes`, each of which is about one `noun`, and a count of the rest."""
    if len(notes) <= 1:
        return notes
    return [f"{notes[0]} (and similar notes on {format_count(len(notes) - 1, f'other {noun}')})"]
