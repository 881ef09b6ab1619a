"""Restoring of the data that proftools embeds in the Sysprof captures that it writes."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import repeat

import numpy as np

from proftools.arrays.interner import Interner
from proftools.arrays.types import IntArray
from proftools.formats import syscap_extension
from proftools.formats.extension import TRUNCATED_ORIGINAL_NOTE
from proftools.formats.syscap_extension import EXTENSION_FILE, Extension, NewerVersionError
from proftools.model.frames import Frame, make_unknown_frame
from proftools.model.profile import Metric, ProfileData
from proftools.model.sample_builders import promote_on_overflow
from proftools.readers.common.source import ReadOptions
from proftools.readers.syscap.embedded_files import EmbeddedFiles
from proftools.readers.syscap.stacks import LocationFrames
from proftools.symbols.address_space.callchains import MARKER_FRAME_BY_SPACE, LocationTable

_MAX_ERROR_LENGTH = 80
_MAX_ADDRESS = 2**64 - 1


def read_extension(files: EmbeddedFiles) -> tuple[Extension | None, list[str]]:
    """Return the extension in `files`, if any, and a note if it is unusable and so ignored."""
    data = files.read_file(EXTENSION_FILE)
    if not data:
        return None, []
    consequence = "so only names and sample counts are shown"
    try:
        return syscap_extension.decode_extension(data), []
    except NewerVersionError:
        return None, [f"a newer proftools wrote this capture, {consequence}; upgrade to see all"]
    except ValueError as error:
        reason = str(error)[:_MAX_ERROR_LENGTH]
        return None, [f"its {EXTENSION_FILE} is corrupt ({reason}), {consequence}"]


def get_ignored_option_notes(extension: Extension, options: ReadOptions) -> list[str]:
    """Return a note for each of `options` that cannot change the names in `extension`."""
    has_inlined_frames = any(frame.inlined for frame in extension.functions)
    value_by_flag = {
        "--symbol-dir": options.symbol_dirs,
        "--sysroot": options.sysroot,
        "--debuginfod": options.debuginfod,
        "--inline": options.inline and not has_inlined_frames,
    }
    return [
        f"{flag} has no effect on function names: proftools resolved them when it wrote the capture"
        for flag, value in value_by_flag.items()
        if value
    ]


def symbolize_from_extension(
    extension: Extension, options: ReadOptions, locations: LocationTable
) -> LocationFrames:
    """Return the frames that `extension` stores for `locations`, with the detail in `options`."""
    frame_lists, stored_list_ids = _build_frame_lists(extension, options)
    unknown_id = len(frame_lists)
    frame_lists.append((make_unknown_frame(None),))
    # A sentinel follows the sorted addresses, so that every search returns a valid row.
    stored_addresses = np.array([*extension.frames.synthetic_address, _MAX_ADDRESS], np.uint64)
    list_id_by_row = np.array([*stored_list_ids, unknown_id])

    def find_list_ids(addresses: IntArray) -> IntArray:
        rows = np.minimum(np.searchsorted(stored_addresses, addresses), len(stored_addresses) - 1)
        return np.where(stored_addresses[rows] == addresses, list_id_by_row[rows], unknown_id)

    list_ids = find_list_ids(locations.address)
    # In a stack that exceeds Sysprof's depth limit, one address replaces all outer frames.
    is_placeholder = np.isin(locations.address, np.array(list(extension.outer_frames), np.uint64))
    for row in np.flatnonzero(is_placeholder).tolist():
        outer_addresses = np.array(extension.outer_frames[int(locations.address[row])], np.uint64)
        outer_ids = find_list_ids(outer_addresses).tolist()
        list_ids[row] = len(frame_lists)
        frame_lists.append([frame for list_id in outer_ids for frame in frame_lists[list_id]])
    for space_id, frame in MARKER_FRAME_BY_SPACE.items():
        list_ids[locations.space == space_id] = len(frame_lists)
        frame_lists.append((frame,))
    return LocationFrames(frame_lists, list_ids)


def _build_frame_lists(
    extension: Extension, options: ReadOptions
) -> tuple[list[Sequence[Frame]], list[int]]:
    """Return the distinct frame lists under `options`, and each stored frame's list id.

    A list holds one frame, or none if it is an inlined frame that `options` hides.
    """
    columns = extension.frames
    has_lines = options.lines or options.quick_lines
    lines = columns.line if has_lines else repeat(None)
    addresses = columns.address if options.addresses else repeat(None)
    interner = Interner[tuple[int, int | None, int | None]]()
    list_ids = [
        interner[key] for key in zip(columns.function_index, lines, addresses, strict=False)
    ]
    functions_with_lines = {
        function_id
        for function_id, line in zip(columns.function_index, columns.line, strict=True)
        if line is not None
    }
    frame_lists: list[Sequence[Frame]] = []
    for function_id, line, address in interner:
        frame = extension.functions[function_id]
        if frame.inlined and options.inline is False:
            frame_lists.append(())
            continue
        # Without its line, a frame represents the entire function, which may span several files.
        file = frame.file if has_lines or function_id not in functions_with_lines else None
        frame_lists.append((frame._replace(file=file, line=line, address=address),))
    return frame_lists, list_ids


def restore_profile(profile: ProfileData, extension: Extension) -> ProfileData:
    """Apply `extension` to `profile`, which holds the standard records, to recover the original."""
    stacks, samples = profile.stacks, profile.samples
    samples = replace(
        samples,
        weight=promote_on_overflow(np.broadcast_to(np.array(extension.period), len(samples))),
        time=samples.time if extension.has_timestamps else None,
        count=samples.count if extension.has_sample_counts else None,
    )
    threads = [
        extension.threads.get((thread.pid or 0, thread.tid or 0), thread)
        for thread in stacks.threads
    ]
    counters = list(profile.counters)
    for index, (category, name, description) in enumerate(extension.counter_texts[: len(counters)]):
        counters[index] = counters[index]._replace(
            category=category, name=name, description=description
        )
    marks = list(profile.marks)
    for index, (group, name, message) in extension.mark_texts.items():
        if 0 <= index < len(marks):
            marks[index] = marks[index]._replace(group=group, name=name, message=message)
    period = extension.period if extension.has_sample_counts else None
    metric = Metric(extension.event, extension.unit, samples.total, extension.estimated, period)
    if extension.truncated:
        profile = profile.with_truncation(TRUNCATED_ORIGINAL_NOTE)
    return replace(
        profile,
        metrics=(metric, *profile.metrics[1:]),
        body=replace(stacks, threads=threads, samples=(samples, *stacks.samples[1:])),
        lost_sample_count=extension.lost_sample_count,
        metadata=extension.metadata,
        counters=tuple(counters),
        marks=tuple(marks),
    )
