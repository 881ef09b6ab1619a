"""Writer for pprof's gzipped protocol buffer, with an extension field that makes it lossless."""

import gzip
from collections.abc import Sequence
from typing import Any, BinaryIO

import numpy as np

from proftools.analysis.stack_paths import find_used_frames
from proftools.arrays.columns import round_preserving_sum, sum_by_group
from proftools.arrays.interner import Interner
from proftools.arrays.types import IntArray, WeightArray
from proftools.formats.extension import list_estimate_comments
from proftools.formats.integer_scale import choose_integer_scale
from proftools.formats.pprof import build_message_class
from proftools.formats.pprof_extension import encode_pprof_extension, encode_sample_table
from proftools.model.frames import NO_FRAMES, Frame, get_function_key
from proftools.model.profile import ProfileData
from proftools.model.stacks import Stacks, Thread
from proftools.model.units import COUNT_UNITS
from proftools.writers.common.redaction import redact_profile

# Higher levels take several times as long to save a few percent.
_GZIP_LEVEL = 3
_UINT64_LIMIT = 1 << 64
_INT64_LIMIT = 1 << 63


def write_pprof(profile: ProfileData, stacked: ProfileData, out: BinaryIO) -> list[str]:
    """Write one pprof sample per stack and thread of `stacked` to `out`, and return no notes.

    `stacked` is `profile` itself, or its estimated stacks if `profile` has only arcs.
    """
    if stacked is profile:
        profile = stacked = redact_profile(profile)
    else:
        profile, stacked = redact_profile(profile), redact_profile(stacked)
    message = build_message_class()()
    strings = Interner[str]({"": 0})
    stacks = stacked.stacks
    thread_count = max(1, len(stacks.threads))
    # The rows of all metrics that have the same stack and thread share one pprof sample.
    keys = [table.stack.astype(np.int64) * thread_count + table.thread for table in stacks.samples]
    distinct_keys, sample_indices = np.unique(np.concatenate(keys), return_inverse=True)
    table_ends = np.cumsum([len(table_keys) for table_keys in keys[:-1]], dtype=int)
    indexed_tables = list(zip(stacks.samples, np.split(sample_indices, table_ends), strict=True))
    weights = [
        sum_by_group(indices, table.weight, len(distinct_keys)) for table, indices in indexed_tables
    ]
    values = _add_sample_types(message, strings, stacked, weights)
    stack_ids, thread_ids = np.divmod(distinct_keys, thread_count)
    used_frame_ids = _add_samples(message, strings, stacks, stack_ids, thread_ids, values)
    frames = [stacked.frames[frame_id] for frame_id in used_frame_ids]
    _add_locations(message, strings, [*frames, NO_FRAMES])
    message.comment.extend(strings[text] for text in list_estimate_comments(stacked.metrics))
    message.string_table.extend(text.encode(errors="backslashreplace") for text in strings)
    if profile.has_stacks:
        for table, indices in indexed_tables:
            encode_sample_table(message.extras.rows.add(), table, indices)
        message.extras.json = encode_pprof_extension(profile, frames)
    else:
        message.extras.json = encode_pprof_extension(profile, profile.frames)
    out.write(gzip.compress(message.SerializeToString(), _GZIP_LEVEL, mtime=0))
    return []


def _add_sample_types(
    message: Any, strings: Interner[str], profile: ProfileData, weights: list[WeightArray]
) -> IntArray:
    """Add the metrics of `profile` to `message`, and return `weights` as an integer matrix.

    `weights` has one array per metric, and the matrix has one row per sample.
    """
    columns = []
    for metric, column in zip(profile.metrics, weights, strict=True):
        is_fractional = column.dtype.kind == "f"
        scale = choose_integer_scale(
            metric._replace(total=max(metric.total, column.sum().item())),
            np.unique(column).tolist() if is_fractional else (),
        )
        unit = "count" if scale.unit is None or scale.unit in COUNT_UNITS else scale.unit
        message.sample_type.add(type=strings[scale.name or "samples"], unit=strings[unit])
        if is_fractional or scale.factor != 1:
            column = round_preserving_sum(column, scale.factor)
        columns.append(column.astype(np.int64))
    default_type = message.sample_type[profile.metric_index]
    message.default_sample_type = default_type.type
    # pprof compares this field when it merges files.
    message.period_type.CopyFrom(default_type)
    return np.column_stack(columns)


def _add_samples(
    message: Any,
    strings: Interner[str],
    stacks: Stacks,
    stack_ids: IntArray,
    thread_ids: IntArray,
    values: IntArray,
) -> list[int]:
    """Add a sample to `message` for each row of `stack_ids`, `thread_ids` and `values`.

    Return the ids of the frames that the samples use, in the order of their location ids.
    """
    used_frame_ids, index_by_frame = find_used_frames(stacks, stack_ids)
    location_ids = (index_by_frame + 1)[stacks.frame_ids]
    # pprof omits a sample without locations from its tables, so an empty stack gets a placeholder.
    empty_stack = [len(used_frame_ids) + 1]
    labels = [_build_labels(thread, strings) for thread in stacks.threads]
    columns = stacks.offsets[stack_ids], stacks.offsets[stack_ids + 1], thread_ids, values
    for start, end, thread_id, row in zip(*(column.tolist() for column in columns), strict=True):
        leaf_first = location_ids[start:end][::-1].tolist() or empty_stack
        message.sample.add(location_id=leaf_first, value=row, label=labels[thread_id])
    return used_frame_ids


def _build_labels(thread: Thread, strings: Interner[str]) -> list[dict[str, int]]:
    """Return the `Label` messages that describe `thread`, adding their text to `strings`."""
    # Ids are written as strings, because pprof displays numeric labels as sizes and drops zeros.
    values = {
        "thread": thread.name,
        "process": thread.process,
        "pid": thread.pid,
        "tid": thread.tid,
    }
    label_keys = {label.key for label in thread.labels}
    messages = [
        {"key": strings[key], "str": strings[str(value)]}
        for key, value in values.items()
        if value not in (None, "") and key not in label_keys
    ]
    for key, value, unit in thread.labels:
        if isinstance(value, str):
            messages.append({"key": strings[key], "str": strings[value]})
        else:
            messages.append({"key": strings[key], "num": value, "num_unit": strings[unit]})
    return messages


def _add_locations(message: Any, strings: Interner[str], frames: Sequence[Frame]) -> None:
    """Add a location for each of `frames` to `message`, with its mapping and its function."""
    mapping_ids: dict[str | None, int] = {}
    function_ids: dict[tuple[object, ...], int] = {}
    for location_id, frame in enumerate(frames, 1):
        if frame.module not in mapping_ids:
            mapping_ids[frame.module] = len(mapping_ids) + 1
            # has_functions prevents pprof from opening the binary and symbolizing it again.
            message.mapping.add(
                id=mapping_ids[frame.module],
                memory_limit=_UINT64_LIMIT - 1,
                filename=strings[frame.module or "[unknown]"],
                has_functions=True,
            )
        key = (*get_function_key(frame), frame.file)
        if key not in function_ids:
            function_ids[key] = len(function_ids) + 1
            message.function.add(
                id=function_ids[key], name=strings[frame.name], filename=strings[frame.file or ""]
            )
        message.location.add(
            id=location_id,
            mapping_id=mapping_ids[frame.module],
            address=(frame.address or 0) % _UINT64_LIMIT,
            line=[{"function_id": function_ids[key], "line": (frame.line or 0) % _INT64_LIMIT}],
        )
