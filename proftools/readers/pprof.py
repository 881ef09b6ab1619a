"""Reader for pprof's protocol buffer, which Go's runtime and many other profilers write."""

from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from google.protobuf.message import DecodeError

from proftools import limits
from proftools.arrays.interner import Interner
from proftools.arrays.ragged import RaggedArray, lengths_to_offsets
from proftools.arrays.types import BoolArray, IntArray
from proftools.formats.extension import ESTIMATED_COMMENT, SAMPLED_HEAP_COMMENT, restore_data_loss
from proftools.formats.pprof import build_message_class
from proftools.formats.validation import check_length
from proftools.model.frames import Frame, classify_module, make_unknown_frame
from proftools.model.memory import is_memory_metric
from proftools.model.names import decode_name
from proftools.model.profile import Arcs, Metric, ProfileData
from proftools.model.stacks import Label, Samples, Stacks, Thread
from proftools.model.units import Unit, parse_unit
from proftools.readers.common.builder import (
    check_expanded_size,
    convert_to_weights,
    intern_stacks,
    reverse_rows,
)
from proftools.readers.common.documents import PARSE_ADVICE, translate_decode_errors
from proftools.readers.common.source import InputStream, ReadOptions
lazy from proftools.formats.pprof_extension import (
    decode_arcs,
    decode_pprof_extension,
    decode_sample_table,
)
lazy from proftools.formats.stored_tables import (
    decode_counters,
    decode_frames,
    decode_marks,
    decode_metrics,
    decode_threads,
)
lazy from proftools.readers.pprof_pruning import prune_dropped_frames
lazy from proftools.readers.pprof_symbols import symbolize_unnamed_locations
lazy from proftools.symbols.demangle import demangle_symbol

# Below this entry count, merging duplicates saves nothing.
_MIN_ENTRIES_TO_MERGE = 100_000
_FIRST_PREFIX_BYTES = 2 << 20
_MAX_ID_DIGITS = 18
_THREAD_NAME_LABELS = ("thread", "thread_name", "thread name", "comm")
_THREAD_ID_LABELS = ("tid", "thread_id", "thread id")
_BASELINE_LABEL = "pprof::base"
# The unit of a sample type whose unit is "count", by a word in its name.
_COUNT_UNIT_BY_WORD: frozendict[str, Unit] = frozendict(
    samples="samples",
    objects="objects",
    allocations="objects",
    contentions="contentions",
    goroutine="goroutines",
    goroutines="goroutines",
)


class _IdTable[Entry](dict[int, Entry]):
    """Entries by id. A missing id raises a ValueError that names the type of entry."""

    def __init__(self, entry_type: str, entries: Iterable[tuple[int, Entry]]) -> None:
        super().__init__(entries)
        self._entry_type = entry_type

    def __missing__(self, entry_id: int) -> Entry:
        raise ValueError(f"{self._entry_type} {entry_id} does not exist")


class _ValueColumn(NamedTuple):
    """The non-negative values of one metric, one per sample."""

    name: str
    unit: str
    values: IntArray


def read_pprof(source: InputStream, options: ReadOptions) -> ProfileData:
    """Read `source`. `options` selects lines and addresses, which our files always keep."""
    try:
        data = source.read_all()
        _check_repeated_entries(source, data)
        data, repeat_counts = _merge_duplicate_entries(data)
        message = build_message_class().FromString(data)
    except DecodeError:
        # The string table comes last, so a truncated file has no names.
        raise source.make_error(f"is truncated or is not a pprof file; {PARSE_ADVICE}") from None
    with translate_decode_errors(source, "pprof"):
        if message.HasField("extras"):
            return _read_embedded_profile(message)
        if not message.sample_type:
            raise ValueError("it has no sample types")
        return _build_profile(source, message, repeat_counts, options)


def _parse_prefix(class_name: str, prefix: bytes) -> Any:
    """Parse `prefix` as the message `class_name`, up to its end or its first error."""
    message = build_message_class(class_name)()
    with suppress(DecodeError):
        message.MergeFromString(prefix)
    return message


def _check_repeated_entries(source: InputStream, data: bytes) -> None:
    """Reject `data` from `source` if it repeats millions of strings or labels.

    Parsing prefixes of increasing size bounds the memory use.
    """
    prefix_size, previous_size = _FIRST_PREFIX_BYTES, 2 * limits.PPROF_UNCHECKED_ENTRIES
    while previous_size < len(data):
        prefix = data[:prefix_size]
        message = _parse_prefix("LabelsAndStrings", prefix)
        strings, label_count = message.string_table, len(message.sample.label)
        if len(strings) > limits.PPROF_UNCHECKED_ENTRIES and len(strings) > 2 * len(set(strings)):
            raise source.make_error(
                f"has more than {limits.PPROF_UNCHECKED_ENTRIES:,} strings, most of them "
                "duplicates; export it again"
            )
        if label_count > limits.PPROF_UNCHECKED_ENTRIES:
            sample_count = len(_parse_prefix("UnparsedProfile", prefix).sample)
            if label_count > limits.PPROF_LABELS_PER_SAMPLE * sample_count:
                raise source.make_error(
                    f"has more than {limits.PPROF_LABELS_PER_SAMPLE} labels per sample; "
                    "export it with fewer labels"
                )
        prefix_size, previous_size = 4 * prefix_size, prefix_size


def _merge_duplicate_entries(data: bytes) -> tuple[bytes, list[int] | None]:
    """Return the profile `data` with each distinct entry once, and each sample's repeat count.

    A few compressed kilobytes can contain millions of equal samples, and a parsed sample takes
    hundreds of bytes. The counts are None if `data` is returned unchanged.
    """
    message = build_message_class("UnparsedProfile").FromString(data)
    tables = message.mapping, message.location, message.function
    entry_count = len(message.sample) + sum(map(len, tables))
    # The rows in our extension refer to samples by index.
    if entry_count < _MIN_ENTRIES_TO_MERGE or message.extras:
        return data, None
    repeat_counts = Counter(message.sample)
    for table, entries in [(message.sample, repeat_counts), *zip(tables, tables, strict=True)]:
        distinct_entries = dict.fromkeys(entries)
        del table[:]
        table.extend(distinct_entries)
    return message.SerializeToString(), list(repeat_counts.values())


def _read_location_paths(message: Any) -> RaggedArray:
    """Return each sample's locations, root first, as indices into `message.location`."""
    id_lists = [sample.location_id for sample in message.sample]
    offsets = lengths_to_offsets(np.fromiter(map(len, id_lists), np.int64, len(id_lists)))
    index_by_id = _IdTable(
        "location", ((location.id, index) for index, location in enumerate(message.location))
    )
    # A slice copies a repeated field at once, which is faster than iterating over it.
    location_ids = chain.from_iterable(id_list[:] for id_list in id_lists)
    indices = np.fromiter(map(index_by_id.__getitem__, location_ids), np.int32, offsets[-1])
    return reverse_rows(RaggedArray(indices, offsets))


def _build_profile(
    source: InputStream, message: Any, repeat_counts: list[int] | None, options: ReadOptions
) -> ProfileData:
    """Convert the standard fields of `message`, whose samples occur `repeat_counts` times."""
    strings = _IdTable("string", enumerate(map(decode_name, message.string_table)))
    sample_types = [(strings[entry.type], strings[entry.unit]) for entry in message.sample_type]
    values = _read_sample_values(message, repeat_counts)
    threads, thread_indices, is_baseline = _read_labels(message, strings)
    # pprof -diff_base stores the baseline's samples negated, with a label.
    values[is_baseline] *= -1
    if (values < 0).any(axis=0).all():
        raise source.make_error(
            "has negative values, so it is a difference; give the two profiles to prof-diff"
        )
    default_name = strings[message.default_sample_type]
    columns, metric_index, notes = _select_columns(sample_types, values, default_name)
    sample_counts = next(
        (column.values for column in columns if (column.name, column.unit) == ("samples", "count")),
        None,
    )
    comments = {strings[comment] for comment in message.comment}
    selections = [(column, column.name, ~is_baseline) for column in columns]
    baseline_index = None
    if is_baseline.any():
        baseline_index = len(selections)
        selections.append((columns[metric_index], "base", is_baseline))
    metrics, samples = [], []
    for column, name, row_mask in selections:
        unit, factor = parse_unit(column.unit, _infer_count_unit(column.name))
        weights = convert_to_weights(name, column.values.tolist(), factor)
        all_samples = Samples(np.arange(len(values)), thread_indices, weights, None, sample_counts)
        samples.append(all_samples.take(row_mask & (weights > 0)))
        is_sampled_heap = SAMPLED_HEAP_COMMENT in comments and is_memory_metric(
            Metric(column.name, unit, 0)
        )
        estimated = is_sampled_heap or ESTIMATED_COMMENT in comments
        metrics.append(Metric(name, unit, samples[-1].total, estimated))
    symbolized: dict[int, Sequence[Frame]] = {}
    if any(location.mapping_id and not location.line for location in message.location):
        symbolized, symbol_notes = symbolize_unnamed_locations(message, strings, source, options)
        notes += symbol_notes
    frames, frames_by_location = _read_frames(message, strings, symbolized, options)
    location_paths = _read_location_paths(message)
    frame_counts = np.array(list(map(len, frames_by_location)), np.int64)
    check_expanded_size(source, int(frame_counts[location_paths.values].sum()))
    expanded = Stacks(*location_paths, (), ()).expand_frames(frames_by_location)
    if drop_pattern := strings[message.drop_frames]:
        keep_pattern = strings[message.keep_frames]
        expanded = prune_dropped_frames(expanded, frames, drop_pattern, keep_pattern)
    paths = RaggedArray(expanded.frame_ids, expanded.offsets)
    frames, stacks = intern_stacks(frames, paths, threads, samples)
    return ProfileData(frames, tuple(metrics), stacks, metric_index, baseline_index, tuple(notes))


def _infer_count_unit(sample_type: str) -> Unit:
    """Return what a `sample_type` such as `alloc_objects` counts."""
    units = filter(None, map(_COUNT_UNIT_BY_WORD.get, sample_type.split("_")))
    return next(units, "events")


def _read_sample_values(message: Any, repeat_counts: list[int] | None) -> IntArray:
    """Return a matrix with a row per sample of `message`, multiplied by its `repeat_counts`."""
    type_count = len(message.sample_type)
    rows = [sample.value[:] for sample in message.sample]
    if invalid_lengths := set(map(len, rows)) - {type_count}:
        raise ValueError(
            f"a sample must have one value for each sample type: expected {type_count}, "
            f"got {min(invalid_lengths)}"
        )
    if repeat_counts:
        rows = [
            [value * count for value in row] for row, count in zip(rows, repeat_counts, strict=True)
        ]
    return np.array(rows, np.int64).reshape(len(rows), type_count)


def _select_columns(
    sample_types: list[tuple[str, str]], matrix: IntArray, default_name: str
) -> tuple[list[_ValueColumn], int, list[str]]:
    """Return the metrics in `matrix`, the index of the default metric, and notes for the user.

    `sample_types` has each column's name and unit. The default metric is `default_name` if that
    has any cost. In Go's delta heap profile, `inuse_space` is negative where memory was freed.
    Such a sample type becomes the two metrics `inuse_space_increase` and `inuse_space_decrease`.
    """
    unsigned, signed, signed_names = [], [], []
    for (name, unit), values in zip(sample_types, matrix.T, strict=True):
        if (values < 0).any():
            signed_names.append(name)
            signed.append(_ValueColumn(f"{name}_increase", unit, np.maximum(values, 0)))
            signed.append(_ValueColumn(f"{name}_decrease", unit, np.maximum(-values, 0)))
        else:
            unsigned.append(_ValueColumn(name, unit, values))
    columns = unsigned + signed
    if not default_name or default_name not in dict(sample_types):
        default_name, _ = sample_types[-1]
    candidates = [*reversed(range(len(unsigned))), *range(len(unsigned), len(columns))]
    metric_index = max(
        candidates,
        key=lambda index: (
            bool(columns[index].values.any()),
            columns[index].name == default_name,
        ),
    )
    notes = []
    if signed_names:
        notes.append(
            f"negative values in {', '.join(signed_names)}: each of these events is split into "
            "NAME_increase and NAME_decrease"
        )
    selected_name = columns[metric_index].name
    if selected_name != default_name and default_name not in signed_names:
        notes.append(f"the event {default_name} has no cost, so the default is {selected_name}")
    return columns, metric_index, notes


def _read_labels(message: Any, strings: _IdTable[str]) -> tuple[list[Thread], IntArray, BoolArray]:
    """Return the threads in `message`, each sample's thread, and a mask of baseline samples."""
    label_set_ids = Interner[tuple[tuple[int, int, int, int], ...]]()
    set_by_sample = [
        label_set_ids[tuple((item.key, item.str, item.num, item.num_unit) for item in sample.label)]
        for sample in message.sample
    ]
    thread_ids = Interner[Thread]()
    thread_by_set, baseline_by_set = [], []
    for label_set in label_set_ids:
        labels = {
            Label(strings[key], strings[text] if text else number, strings[unit]): None
            for key, text, number, unit in label_set
        }
        program_labels = [label for label in labels if label.key != _BASELINE_LABEL]
        thread_by_set.append(thread_ids[_build_thread(program_labels)])
        baseline_by_set.append(len(program_labels) < len(labels))
    thread_indices = np.array(thread_by_set, np.int32)[set_by_sample]
    return list(thread_ids), thread_indices, np.array(baseline_by_set, bool)[set_by_sample]


def _build_thread(labels: list[Label]) -> Thread:
    """Return the thread that the conventional keys among `labels` describe, with all `labels`."""
    values = {label.key: str(label.value) for label in labels}
    return Thread(
        name=next(filter(None, map(values.get, _THREAD_NAME_LABELS)), None),
        pid=_parse_id(values.get("pid", "")),
        tid=_parse_id(next(filter(None, map(values.get, _THREAD_ID_LABELS)), "")),
        process=values.get("process"),
        labels=tuple(sorted(labels, key=lambda label: label.key)),
    )


def _parse_id(text: str) -> int | None:
    return int(text) if text.isdecimal() and len(text) <= _MAX_ID_DIGITS else None


def _read_frames(
    message: Any,
    strings: _IdTable[str],
    symbolized: dict[int, Sequence[Frame]],
    options: ReadOptions,
) -> tuple[list[Frame], list[Sequence[int]]]:
    """Return the frames in `message`, and the frame indices of each location.

    A location's frames are its function, followed by the functions that were inlined into it.
    `symbolized` has the frames, by id, of the locations that `message` does not name.
    """
    modules = {mapping.id: strings[mapping.filename] for mapping in message.mapping}
    functions = _IdTable(
        "function",
        (
            (entry.id, (_get_function_name(entry, strings), strings[entry.filename] or None))
            for entry in message.function
        ),
    )
    frames: list[Frame] = []
    frames_by_location: list[Sequence[int]] = []
    for location in message.location:
        module = modules.get(location.mapping_id)
        if module in ("", "[unknown]"):
            module = None
        kind = classify_module(module)
        address = location.address if options.addresses else None
        first_index = len(frames)
        for depth, line in enumerate(reversed(location.line)):
            name, file = functions[line.function_id] if line.function_id else ("", None)
            line_number = line.line if options.lines and line.line > 0 else None
            if name:
                frames.append(
                    Frame(
                        name,
                        module,
                        kind,
                        inlined=depth > 0,
                        file=file,
                        line=line_number,
                        address=address,
                    )
                )
        if len(frames) == first_index:
            frames += symbolized.get(location.id) or [make_unknown_frame(module, kind, address)]
        frames_by_location.append(range(first_index, len(frames)))
    return frames, frames_by_location


def _get_function_name(function: Any, strings: _IdTable[str]) -> str:
    """Return the demangled name of the `Function` message `function`."""
    name = strings[function.name or function.system_name]
    if name.startswith(("_Z", "_R")):
        return demangle_symbol(name)
    return name


def _read_embedded_profile(message: Any) -> ProfileData:
    """Restore the exact profile that proftools wrote, from the extension field of `message`."""
    extension = decode_pprof_extension(message.extras.json)
    frames = decode_frames(extension.frames)
    metrics = decode_metrics(extension.metrics)
    body: Stacks | Arcs
    if extension.arcs:
        body = decode_arcs(extension.arcs, len(frames), len(metrics))
    elif extension.threads:
        check_length("rows", message.extras.rows, len(metrics))
        # The last location is the placeholder for an empty stack.
        check_length("location", message.location, len(frames) + 1)
        threads = decode_threads(extension.threads)
        samples = [
            decode_sample_table(table, len(message.sample), len(threads))
            for table in message.extras.rows
        ]
        stacks = Stacks(*_read_location_paths(message), (), ())
        stacks = stacks.keep_positions(stacks.frame_ids < len(frames))
        paths = RaggedArray(stacks.frame_ids, stacks.offsets)
        frames, body = intern_stacks(frames, paths, threads, samples)
    else:
        raise ValueError("the extension has neither arcs nor threads")
    profile = ProfileData(
        frames,
        metrics,
        body,
        extension.active,
        extension.baseline,
        metadata=extension.details,
        counters=decode_counters(extension.counters),
        marks=decode_marks(extension.marks),
    )
    return restore_data_loss(
        profile, lost_sample_count=extension.lost, truncated=extension.truncated
    )
