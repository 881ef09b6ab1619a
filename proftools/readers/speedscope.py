"""Reader for speedscope's JSON, which py-spy, rbspy, pyinstrument and dotnet-trace write."""

import json
import re
from contextlib import suppress
from typing import Any, Literal, NamedTuple

import msgspec
import numpy as np
from msgspec import Struct

from proftools import limits
from proftools.arrays.ragged import RaggedArray, flatten_lists, lengths_to_offsets
from proftools.arrays.types import IntArray, WeightArray
from proftools.errors import InputError
from proftools.formats.extension import EXTENSION_KEY, restore_data_loss
from proftools.formats.speedscope import SpeedscopeExtension
from proftools.formats.stored_tables import (
    FrameTable,
    decode_frames,
    decode_metrics,
    decode_threads,
)
from proftools.formats.typed_json import Number, convert_document
from proftools.formats.validation import NUMBER_LIMIT, check_indices, check_length, check_range
from proftools.model.frames import Frame
from proftools.model.profile import Metric, ProfileData
from proftools.model.sample_builders import promote_on_overflow
from proftools.model.stacks import Samples, Thread
from proftools.model.units import SECONDS_PER_UNIT, Unit, parse_unit
from proftools.readers.common.builder import (
    build_tree_paths,
    convert_to_weights,
    flatten_index_lists,
    intern_stacks,
)
from proftools.readers.common.call_tree import ROOT_NODE, CallTree
from proftools.readers.common.documents import parse_json_object, translate_decode_errors
from proftools.readers.common.lines import check_stack_depth
from proftools.readers.common.source import InputStream, ReadOptions

# py-spy: Process 812 Thread 0x7F1C "MainThread"
_PY_SPY_THREAD = re.compile(r'(?:Process (\d{1,9}) )?Thread (0x[\dA-Fa-f]{1,15}|\d{1,18}) "(.*)"')

# In valid JSON this can only match a key, because a quote inside a string is escaped.
_SAMPLES_ARRAY = re.compile(r'[{,]\s*+"samples"\s*+:\s*+(\[\s*+\[[][\d,\s]*\])')
_STACK_SEPARATOR = re.compile(r"\]\s*+(,)\s*+\[")
_BLOCK_CHARACTERS = 1 << 19
_PLACEHOLDER_KEY = "\0samples"


class _SharedFrame(Struct):
    name: str
    file: str | None = None
    line: Any = None
    """Validated only if line numbers are requested."""


class _SharedTables(Struct):
    frames: list[_SharedFrame]


class _FrameEvent(Struct):
    type: Literal["O", "C"]
    """Whether the frame is opened or closed."""
    frame: int
    at: Number


class _SampledProfile(Struct, tag="sampled"):
    samples: list[list[int]] | dict[str, int]
    """The stacks, or the placeholder that `_extract_sample_arrays` substituted for them."""
    weights: list[Number]
    name: str = ""
    unit: str = "none"


class _EventedProfile(Struct, tag="evented"):
    events: list[_FrameEvent]
    name: str = ""
    unit: str = "none"


class _SpeedscopeDocument(Struct):
    shared: _SharedTables
    profiles: list[_SampledProfile | _EventedProfile]
    extension: SpeedscopeExtension | None = msgspec.field(default=None, name=EXTENSION_KEY)


class _ThreadSamples(NamedTuple):
    """The samples of one entry of `profiles`, which is usually a thread."""

    unit: Unit | None
    paths: RaggedArray
    path_indices: IntArray
    """The row of `paths` for each sample."""
    weights: WeightArray
    has_unclosed_frames: bool = False


def read_speedscope(source: InputStream, options: ReadOptions) -> ProfileData:
    """Read `source`, with one metric per unit. `options.lines` keeps line numbers."""
    with translate_decode_errors(source, "speedscope JSON"):
        json_object, sample_arrays = _parse_document(source)
        document = convert_document(json_object, _SpeedscopeDocument)
        del json_object
        if not document.profiles:
            raise source.make_error("contains no profiles; record for longer")
        frame_count = len(document.shared.frames)
        thread_samples = []
        for index, entry in enumerate(document.profiles):
            json_path = f"profiles[{index}]"
            if isinstance(entry, _EventedProfile):
                thread_samples.append(_convert_events(source, entry, json_path, frame_count))
            else:
                thread_samples.append(
                    _convert_samples(entry, json_path, frame_count, sample_arrays)
                )
        profile = _build_profile(document, thread_samples, options)
    if any(thread.has_unclosed_frames for thread in thread_samples):
        return profile.with_notes("some frames are never closed; they end with the last event")
    return profile


def _parse_document(source: InputStream) -> tuple[dict[str, Any], list[RaggedArray]]:
    """Return the JSON object in `source` and the `samples` arrays that were extracted from it."""
    text = source.read_text()
    try:
        remaining_text, sample_arrays = _extract_sample_arrays(source, text)
    except msgspec.DecodeError, OverflowError:
        pass
    else:
        with suppress(InputError):
            return parse_json_object(source, remaining_text), sample_arrays
    # Only the unmodified text gives the correct location of an error.
    return parse_json_object(source, text), []


def _extract_sample_arrays(source: InputStream, text: str) -> tuple[str, list[RaggedArray]]:
    """Return `text`, from `source`, with placeholders for its `samples` arrays, and the arrays.

    As Python lists, the stacks of a large file would exhaust memory.
    """
    sample_arrays: list[RaggedArray] = []
    segments, end = [], 0
    for match in _SAMPLES_ARRAY.finditer(text):
        placeholder = json.dumps({_PLACEHOLDER_KEY: len(sample_arrays)})
        segments += [text[end : match.start(1)], placeholder]
        end = match.end(1)
        sample_arrays.append(_parse_stacks(source, text, match.start(1) + 1, end - 1))
    return "".join([*segments, text[end:]]), sample_arrays


def _parse_stacks(source: InputStream, text: str, start: int, end: int) -> RaggedArray:
    """Parse `text[start:end]` of `source`, such as `[0,1],[0,2]`, one block at a time."""
    frame_ids, depths = bytearray(), []
    while start < end:
        separator = _STACK_SEPARATOR.search(text, start + _BLOCK_CHARACTERS, end)
        block_end = separator.start(1) if separator else end
        # Only the last stack of a block can be long. Check it before it becomes a list.
        stack_start = max(start, text.rfind("[", start, block_end))
        depth = text.count(",", stack_start, block_end) + 1
        if depth > limits.MAX_STACK_DEPTH:
            check_stack_depth(source, text.count("\n", 0, stack_start) + 1, depth)
        stacks = msgspec.json.decode(f"[{text[start:block_end]}]", type=list[list[int]])
        block = flatten_lists(stacks)
        frame_ids += block.values.data
        depths.append(block.lengths)
        start = block_end + 1
    offsets = lengths_to_offsets(np.concatenate(depths))
    return RaggedArray(np.frombuffer(frame_ids, np.int32), offsets)


def _convert_samples(
    profile: _SampledProfile, json_path: str, frame_count: int, sample_arrays: list[RaggedArray]
) -> _ThreadSamples:
    """Convert the sampled `profile` at `json_path`, whose stacks may be in `sample_arrays`."""
    column_name = f"{json_path}.samples"
    if isinstance(profile.samples, list):
        paths = flatten_index_lists(column_name, profile.samples, frame_count)
    elif _PLACEHOLDER_KEY in profile.samples:
        paths = sample_arrays[profile.samples[_PLACEHOLDER_KEY]]
        if paths.values.size:
            check_indices(column_name, [int(paths.values.max())], frame_count)
    else:
        raise ValueError(f"expected array, got object at $.{column_name}")
    unit, factor = parse_unit(profile.unit)
    check_length(f"{json_path}.weights", profile.weights, paths.row_count)
    weights = convert_to_weights(f"{json_path}.weights", profile.weights, factor)
    return _ThreadSamples(unit, paths, np.arange(len(weights)), weights)


def _convert_events(
    source: InputStream, profile: _EventedProfile, json_path: str, frame_count: int
) -> _ThreadSamples:
    """Convert the evented `profile` at `json_path` of `source`, which has `frame_count` frames.

    The frames that are open between two consecutive events form one sample.
    """
    events = profile.events
    check_indices(f"{json_path}.events", [event.frame for event in events], frame_count)
    times = [event.at for event in events]
    check_range(f"the time of {json_path}.events", times, -NUMBER_LIMIT, NUMBER_LIMIT)
    tree, node = CallTree(), ROOT_NODE
    sample_nodes, durations = [], []
    for index, event in enumerate(events):
        duration = event.at - times[index - 1] if index else 0
        if duration < 0:
            raise ValueError(
                f"{json_path}: event {index} at {event.at} is earlier than the previous event"
            )
        # At the root node no frame is open, so the thread is idle.
        if duration and node:
            sample_nodes.append(node)
            durations.append(duration)
        if event.type == "O":
            node = tree.add_child(node, event.frame)
        elif node and tree.frame_ids[node] == event.frame:
            node = tree.parents[node]
        else:
            raise ValueError(
                f"{json_path}: event {index} closes frame {event.frame}, which is not the "
                "innermost open frame"
            )
    distinct_nodes, path_indices = np.unique(np.array(sample_nodes, np.int64), return_inverse=True)
    paths = build_tree_paths(source, tree.parents, tree.frame_ids, distinct_nodes)
    unit, factor = parse_unit(profile.unit)
    weights = convert_to_weights(f"{json_path} durations", durations, factor)
    return _ThreadSamples(unit, paths, path_indices, weights, has_unclosed_frames=node > 0)


def _build_profile(
    document: _SpeedscopeDocument, thread_samples: list[_ThreadSamples], options: ReadOptions
) -> ProfileData:
    """Combine `thread_samples` with the frames and the extension of `document`."""
    units = list(dict.fromkeys(thread.unit for thread in thread_samples))
    samples = [_concatenate_samples(thread_samples, unit) for unit in units]
    extension = document.extension
    if extension is None:
        # The name of a file's only profile is a title, not a thread name.
        is_title = len(document.profiles) == 1
        threads = [_parse_thread(entry.name, is_title=is_title) for entry in document.profiles]
        is_time = len(units) == 1 and units[0] in SECONDS_PER_UNIT
        metrics = tuple(
            Metric("time" if is_time else unit or "", unit, table.total)
            for unit, table in zip(units, samples, strict=True)
        )
    else:
        threads = decode_threads(extension.threads)
        metrics = decode_metrics(extension.metrics)
        check_length("threads.name", threads, len(thread_samples))
        check_length("metrics.name", metrics, len(samples))
    paths = RaggedArray(
        np.concatenate([thread.paths.values for thread in thread_samples]),
        lengths_to_offsets(np.concatenate([thread.paths.lengths for thread in thread_samples])),
    )
    frames, stacks = intern_stacks(_build_frames(document, options), paths, threads, samples)
    metric_index = next((index for index, metric in enumerate(metrics) if metric.total), 0)
    profile = ProfileData(frames, metrics, stacks, metric_index)
    if extension is None:
        return profile
    return restore_data_loss(
        profile, lost_sample_count=extension.lost, truncated=extension.truncated
    )


def _build_frames(document: _SpeedscopeDocument, options: ReadOptions) -> list[Frame]:
    """Return the frames of `document`, with lines if `options` requests them or we wrote it."""
    shared_frames = document.shared.frames
    names = [frame.name for frame in shared_frames]
    files = [frame.file for frame in shared_frames]
    lines: list[int | None] = []
    if options.lines or document.extension is not None:
        raw_lines = [frame.line for frame in shared_frames]
        lines = convert_document(raw_lines, list[int | None], "the line of $.shared.frames")
    if document.extension is None:
        # A script's module is its file.
        table = FrameTable(module=files, kind=["other"] * len(names))
    else:
        table = document.extension.frames
    return decode_frames(msgspec.structs.replace(table, name=names, file=files, line=lines))


def _parse_thread(name: str, *, is_title: bool) -> Thread:
    """Return the thread for a profile's `name`, which is ignored if `is_title` and not py-spy's."""
    if match := _PY_SPY_THREAD.fullmatch(name):
        pid_text, tid_text, thread_name = match.groups()
        pid = int(pid_text or 0)
        tid = int(tid_text, 16 if tid_text.startswith("0x") else 10)
        return Thread(thread_name or None, pid or None, tid)
    if is_title or not name:
        return Thread()
    return Thread(name)


def _concatenate_samples(thread_samples: list[_ThreadSamples], unit: Unit | None) -> Samples:
    """Concatenate the entries of `thread_samples` that have `unit`."""
    path_offsets = lengths_to_offsets(
        np.array([thread.paths.row_count for thread in thread_samples])
    )
    path_indices, thread_indices, weights = [], [], []
    for index, thread in enumerate(thread_samples):
        if thread.unit == unit:
            path_indices.append(thread.path_indices + path_offsets[index])
            thread_indices.append(np.full(len(thread.weights), index, np.int32))
            weights.append(thread.weights)
    return Samples(
        np.concatenate(path_indices),
        np.concatenate(thread_indices),
        promote_on_overflow(np.concatenate(weights)),
    )
