"""Conversion of the Gecko format, whose tables are rows, to the processed format.

"samples": {"schema": {"stack": 0, "time": 1}, "data": [[1, 0.5], [2, 1.5]]}
"""

import re
from bisect import bisect_right
from collections.abc import Iterator
from typing import Any

from msgspec import Raw, Struct, field

from proftools.arrays.interner import Interner
from proftools.formats.typed_json import convert_document, decode_json
from proftools.formats.validation import check_indices
from proftools.readers.firefox.columns import get_entry
from proftools.readers.firefox.schema import (
    CounterSamples,
    FrameTable,
    FuncTable,
    Library,
    MarkerTable,
    Meta,
    OptionalInts,
    ProcessedCounter,
    ProcessedThread,
    ResourceTable,
    SampleTable,
    StackTable,
    TimedTable,
)

# 0x7f3a12c04d10
_ADDRESS = re.compile(r"0x[\da-f]{1,16}")
# nsThread::Run() (in libxul.so) + 312
_NATIVE_LOCATION = re.compile(r"(?s)(.*) \(in ([^()]*+)\)(?: \+ \d++| \([^()]*+\))?")
# render (https://example.org/app.js:12:5)[3], or only the part in parentheses
_SCRIPT_POSITION = re.compile(r":(\d{1,9})(?::(\d{1,9}))?(\))?(?:\[\d{1,9}\])?\Z")


class _RowTable(Struct):
    schema: dict[str, int] = {}
    data: list[list[Any] | None] = []


class _GeckoThread(Struct, rename="camel"):
    samples: _RowTable
    stack_table: _RowTable
    frame_table: _RowTable
    string_table: list[str]
    markers: _RowTable = field(default_factory=_RowTable)
    name: str | None = None
    process_name: str | None = None
    pid: int | str | None = None
    tid: int | str | None = None


class _GeckoCounter(Struct):
    name: str = ""
    category: str = ""
    description: str = ""
    samples: _RowTable | None = None
    sample_groups: Any = None


class _GeckoFrames(Struct):
    location: list[int] = []
    line: OptionalInts = []


class ProcessDocument(Struct):
    """The top level of a file in either format, or an entry of `processes` in the Gecko format."""

    meta: Meta | None = None
    libs: list[Library] | str = []
    """Early versions have JSON in a string."""
    threads: list[Raw] = []
    counters: list[Raw] = []
    processes: list[Raw] = []


def iterate_gecko_entries(
    document: ProcessDocument,
) -> Iterator[tuple[ProcessedThread | ProcessedCounter, str]]:
    """Yield the threads and counters of `document` and its subprocesses, with their JSON paths."""
    start_time = (document.meta or Meta()).start_time
    pending = [(document, "$")]
    for process, process_path in pending:
        # Each process measures times from its own start.
        time_offset = process.meta.start_time - start_time if process.meta else 0
        libraries = process.libs
        if isinstance(libraries, str):
            libraries = decode_json(libraries.encode(), list[Library], f"{process_path}.libs")
        libraries = sorted(libraries, key=lambda library: library.start)
        for index, data in enumerate(process.threads):
            path = f"{process_path}.threads[{index}]"
            thread = decode_json(data, _GeckoThread | str, path)
            if isinstance(thread, str):
                # Early versions store a subprocess as JSON in a string.
                pending.append((decode_json(thread.encode(), ProcessDocument, path), path))
            else:
                yield _convert_thread(thread, libraries, time_offset, path), path
        for index, data in enumerate(process.counters):
            path = f"{process_path}.counters[{index}]"
            yield _convert_counter(decode_json(data, _GeckoCounter, path), time_offset, path), path
        for index, data in enumerate(process.processes):
            path = f"{process_path}.processes[{index}]"
            pending.append((decode_json(data, ProcessDocument, path), path))


def get_group_samples(sample_groups: Any) -> Any:
    """Return `samples` of the first of `sample_groups`, where older counters have them."""
    group = sample_groups[0] if sample_groups and isinstance(sample_groups, list) else sample_groups
    return group.get("samples", {}) if isinstance(group, dict) else {}


def _transpose_table[Table](table: _RowTable, schema: type[Table], json_path: str) -> Table:
    """Convert `table`, at `json_path`, to the columns `schema`. Rows omit trailing nulls."""
    rows = [row or [] for row in table.data]
    columns = {
        name: [row[index] if index < len(row) else None for row in rows]
        for name, index in table.schema.items()
        if name in schema.__struct_encode_fields__ and index >= 0  # type: ignore[attr-defined]
    }
    return convert_document(columns, schema, json_path)


def _shift_times(table: TimedTable, time_offset: float) -> None:
    table.time = [time + time_offset for time in table.time]


def _convert_counter(counter: _GeckoCounter, time_offset: float, path: str) -> ProcessedCounter:
    rows = counter.samples or convert_document(
        get_group_samples(counter.sample_groups), _RowTable, f"{path}.sample_groups"
    )
    samples = _transpose_table(rows, CounterSamples, f"{path}.samples")
    _shift_times(samples, time_offset)
    return ProcessedCounter(counter.name, counter.category, counter.description, samples)


def _convert_thread(
    thread: _GeckoThread, libraries: list[Library], time_offset: float, json_path: str
) -> ProcessedThread:
    """Convert `thread`, at `json_path`, whose process maps the sorted `libraries`."""
    samples = _transpose_table(thread.samples, SampleTable, f"{json_path}.samples")
    _shift_times(samples, time_offset)
    markers = _transpose_table(thread.markers, MarkerTable, f"{json_path}.markers")
    for times in (markers.time, markers.start_time, markers.end_time):
        times[:] = [None if time is None else time + time_offset for time in times]
    result = ProcessedThread(
        string_array=thread.string_table,
        stack_table=_transpose_table(thread.stack_table, StackTable, f"{json_path}.stackTable"),
        libs=libraries,
        samples=samples,
        markers=markers,
        name=thread.name,
        process_name=thread.process_name,
        pid=thread.pid,
        tid=thread.tid,
    )
    frames = _transpose_table(thread.frame_table, _GeckoFrames, f"{json_path}.frameTable")
    _convert_frames(result, frames, json_path)
    _split_return_addresses(result, json_path)
    return result


def _convert_frames(thread: ProcessedThread, gecko_frames: _GeckoFrames, json_path: str) -> None:
    """Fill the frame, function and resource tables of `thread` from `gecko_frames`."""
    strings, libraries = thread.string_array or [], thread.libs or []
    library_starts = [library.start for library in libraries]
    resource_ids: Interner[str] = Interner()
    frames = FrameTable(list(range(len(gecko_frames.location))), line=gecko_frames.line)
    funcs = FuncTable([])

    def add_string(text: str) -> int:
        strings.append(text)
        return len(strings) - 1

    check_indices(f"{json_path}.frameTable.location", gecko_frames.location, len(strings))
    for string_index in gecko_frames.location:
        name = strings[string_index]
        address = library_index = resource = file = line = column = None
        if _ADDRESS.fullmatch(name):
            index = bisect_right(library_starts, int(name, 16)) - 1
            if index >= 0 and int(name, 16) < libraries[index].end:
                library_index = index
                address = int(name, 16) - libraries[index].start + libraries[index].offset
        elif match := _NATIVE_LOCATION.fullmatch(name):
            name, resource = match[1], resource_ids[match[2]]
        elif (match := _SCRIPT_POSITION.search(name)) and (not match[3] or " (" in name):
            url = name[: match.start()]
            name, _, url = url.rpartition(" (") if match[3] else ("", "", url)
            # A script that another one loaded has both URLs: loader.js -> app.js
            file = add_string(url.rpartition(" -> ")[2])
            line, column = int(match[1]), int(match[2] or 0)
        frames.address.append(address)
        frames.lib.append(library_index)
        funcs.name.append(add_string(name))
        funcs.resource.append(resource)
        funcs.file_name.append(file)
        funcs.line_number.append(line)
        funcs.column_number.append(column)
    thread.frame_table, thread.func_table = frames, funcs
    thread.resource_table = ResourceTable([add_string(name) for name in resource_ids])


def _split_return_addresses(thread: ProcessedThread, json_path: str) -> None:
    """Move the addresses of callers in `thread` into their call instructions.

    The Gecko format has return addresses, and one frame may be both a caller and a leaf. So each
    frame gets a second row for leaves, and each sampled stack gets a second row that uses it.
    """
    frames, stacks, samples = thread.frame_table, thread.stack_table, thread.samples
    assert frames is not None and stacks is not None
    frame_count, stack_count = len(frames.func), len(stacks.frame)
    check_indices(f"{json_path}.stackTable.frame", stacks.frame, frame_count)
    frames.address[:0] = [address - 1 if address else address for address in frames.address]
    for column in (frames.func, frames.lib, frames.line):
        column *= 2
    leaf_ids: Interner[int] = Interner()
    samples.stack = [
        None if stack is None else stack_count + leaf_ids[stack] for stack in samples.stack
    ]
    check_indices(f"{json_path}.samples.stack", list(leaf_ids), stack_count)
    for stack in leaf_ids:
        stacks.prefix.append(get_entry(f"{json_path}.stackTable.prefix", stacks.prefix, stack))
        stacks.frame.append(stacks.frame[stack] + frame_count)
