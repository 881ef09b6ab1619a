"""The top level of the Firefox Profiler's JSON, which samply, CPython and Firefox write."""

import re
from collections.abc import Iterator
from dataclasses import replace
from operator import attrgetter

import numpy as np
from msgspec import Raw, structs

from proftools.arrays.types import IntArray
from proftools.formats.extension import restore_data_loss
from proftools.formats.stored_tables import decode_frames, decode_metrics, decode_threads
from proftools.formats.typed_json import decode_json
from proftools.formats.validation import check_indices, check_length
from proftools.model.profile import Counter, Mark, ProfileData
from proftools.model.stacks import Thread
from proftools.readers.common.documents import translate_decode_errors
from proftools.readers.common.json_stream import TRUNCATED_JSON_NOTE, JsonStream
from proftools.readers.common.profile_builder import ProfileBuilder
from proftools.readers.common.script_frames import rank_disambiguators
from proftools.readers.common.source import InputStream, ReadOptions
from proftools.readers.firefox.columns import convert_indices, get_entry
from proftools.readers.firefox.frames import FrameConverter
from proftools.readers.firefox.gecko import ProcessDocument, iterate_gecko_entries
from proftools.readers.firefox.samples import SampleConverter
from proftools.readers.firefox.schema import (
    Library,
    Meta,
    ProcessedCounter,
    ProcessedThread,
    Tables,
)
from proftools.readers.firefox.timeline import convert_counter, convert_markers

_FIRST_SHARED_STRINGS_VERSION = 56
# samply appends .1 to an id that was reused, as after exec.
_TASK_ID = re.compile(r"(\d{1,18})(?:\.\d+)?")


def read_firefox(source: InputStream, options: ReadOptions) -> ProfileData:
    """Read `source`, in the processed or the Gecko format, and symbolize its addresses."""
    stream = JsonStream(source)
    with translate_decode_errors(source, "Firefox Profiler JSON"):
        document, shared = _read_document(stream)
        version = (document.meta or Meta()).preprocessed_profile_version or 0
        lacks_shared = version >= _FIRST_SHARED_STRINGS_VERSION and shared is None
        if stream.is_truncated and (document.meta is None or lacks_shared or not document.threads):
            raise source.make_error(
                "is truncated before the end of its first thread or its tables; export it again"
            )
        if document.meta is None:
            raise KeyError("meta")
        shared = shared or Tables()
        shared.libs = document.libs if isinstance(document.libs, list) else []
        converter = _ProfileConverter(source, options, document.meta, shared)
        entries = _iterate_entries(document) if version else iterate_gecko_entries(document)
        for entry, json_path in entries:
            if isinstance(entry, ProcessedThread):
                converter.add_thread(entry, json_path)
            elif options.times and (counter := convert_counter(entry, json_path)).times:
                converter.counters.append(counter)
        profile = converter.build()
    if not len(profile.samples):
        raise source.make_error("contains no samples; record for longer")
    return profile.with_truncation(TRUNCATED_JSON_NOTE) if stream.is_truncated else profile


def _read_document(stream: JsonStream) -> tuple[ProcessDocument, Tables | None]:
    """Return the document in `stream`, whose threads are not yet decoded, and its `shared`."""
    document, shared = ProcessDocument(), None
    with stream.read_document():
        for key in stream.iterate_keys():
            json_path = f"$.{key}"
            if key == "meta":
                document.meta = stream.read_value(Meta, json_path)
            elif key == "libs":
                document.libs = stream.read_value(list[Library] | str, json_path)
            elif key == "profile":
                # Firefox's former performance panel wraps the Gecko format.
                document = stream.read_value(ProcessDocument, json_path)
            elif key == "shared":
                shared = stream.read_value(Tables, json_path)
            elif key in ("threads", "counters", "processes") and stream.peek_token() != b"n":
                for entries in stream.iterate_array(Raw, json_path):
                    getattr(document, key).extend(entries)
            else:
                stream.skip_value()
    return document, shared


def _iterate_entries(
    document: ProcessDocument,
) -> Iterator[tuple[ProcessedThread | ProcessedCounter, str]]:
    """Yield the threads and counters of the processed `document`, with their JSON paths."""
    for key, schema in (("threads", ProcessedThread), ("counters", ProcessedCounter)):
        for index, data in enumerate(getattr(document, key)):
            json_path = f"$.{key}[{index}]"
            yield decode_json(data, schema, json_path), json_path


class _ProfileConverter:
    """A converter of threads, one at a time, that may use the tables in `shared`."""

    def __init__(
        self, source: InputStream, options: ReadOptions, meta: Meta, shared: Tables
    ) -> None:
        self.counters: list[Counter] = []
        self._marks: list[Mark] = []
        self._options, self._meta, self._shared = options, meta, shared
        self._builder = ProfileBuilder(source, keep_times=options.times)
        self._frames = FrameConverter(options)
        self._thread_count = 0
        self._stored_metric, self._stored_threads = None, None
        if meta.extension is not None:
            self._stored_metric = decode_metrics(meta.extension.metrics)[0]
            self._stored_threads = decode_threads(meta.extension.threads)
        self._samples = SampleConverter(self._builder, meta, self._stored_metric)
        self._shared_nodes = self._add_stacks(shared, "$.shared")

    def add_thread(self, thread: ProcessedThread, json_path: str) -> None:
        """Add the samples and markers of `thread`, which is at `json_path`."""
        for name in Tables.__struct_fields__:
            if getattr(thread, name) is None and name != "stack_table":
                setattr(thread, name, getattr(self._shared, name))
        identity = Thread(
            thread.name or None,
            _parse_task_id(thread.pid),
            _parse_task_id(thread.tid),
            thread.process_name or None,
        )
        if self._stored_threads is not None:
            identity = get_entry(json_path, self._stored_threads, self._thread_count)
        self._thread_count += 1
        if thread.samples.stack or thread.js_allocations or thread.native_allocations:
            nodes = self._shared_nodes
            if thread.stack_table is not None:
                nodes = self._add_stacks(thread, json_path)
            self._samples.add_thread(
                thread, self._builder.intern_thread(identity), nodes, json_path
            )
        if thread.markers is not None and self._options.times:
            strings, categories = thread.string_array or [], self._meta.categories
            self._marks += convert_markers(
                thread.markers, strings, categories, f"{json_path}.markers"
            )

    def _add_stacks(self, tables: Tables, json_path: str) -> IntArray:
        """Add the stack table in `tables`, at `json_path`, and return the node of each row."""
        stacks = tables.stack_table
        if stacks is None:
            return np.zeros(0, np.int32)
        if self._meta.extension is None:
            frames = self._frames.convert_tables(tables, json_path)
        else:
            frames = decode_frames(self._meta.extension.frames)
        if stacks.prefix_offset is not None:
            prefixes = [
                row - offset if offset else None for row, offset in enumerate(stacks.prefix_offset)
            ]
            stacks = structs.replace(stacks, prefix=prefixes)
        path = f"{json_path}.stackTable"
        check_length(f"{path}.prefix", stacks.prefix, len(stacks.frame))
        check_indices(f"{path}.frame", stacks.frame, len(frames))
        frame_ids = np.fromiter(map(self._builder.intern_frame, frames), np.int32)
        return self._builder.tree.add_nodes(
            convert_indices(f"{path}.prefix", stacks.prefix, len(stacks.frame)),
            frame_ids[np.array(stacks.frame, np.int32)],
        )

    def build(self) -> ProfileData:
        """Return the profile of all threads."""
        marks = tuple(sorted(self._marks, key=attrgetter("start")))
        profile = replace(self._builder.build(), counters=tuple(self.counters), marks=marks)
        extension = self._meta.extension
        if extension is None or self._stored_metric is None:
            return rank_disambiguators(self._frames.symbolize(profile))
        return restore_data_loss(
            profile.with_metric(self._stored_metric),
            lost_sample_count=extension.lost,
            truncated=extension.truncated,
        )


def _parse_task_id(value: int | str | None) -> int | None:
    """Return the pid or tid `value` as an integer, or None if it is not one."""
    match = _TASK_ID.fullmatch(str(value))
    return int(match[1]) if match else None
