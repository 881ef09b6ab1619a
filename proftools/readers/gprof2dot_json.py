"""Reader for gprof2dot's JSON, which memtrail and custom tools write.

{"version": 0, "costs": [{"description": "Memory", "unit": "bytes"}],
 "functions": [{"name": "main", "module": "app"}, {"name": "malloc"}],
 "events": [{"callchain": [1, 0], "cost": [64]}]}
"""

import reprlib

import numpy as np
from msgspec import Struct

from proftools.arrays.interner import Interner
from proftools.formats.typed_json import Number, convert_document
from proftools.model.frames import Frame, classify_module
from proftools.model.names import disambiguate_names
from proftools.model.profile import Metric, ProfileData
from proftools.model.stacks import Samples, Stacks, Thread
from proftools.model.units import parse_unit
from proftools.readers.common.builder import (
    convert_to_weights,
    flatten_index_lists,
    intern_stacks,
    reverse_rows,
)
from proftools.readers.common.documents import parse_json_object, translate_decode_errors
from proftools.readers.common.source import InputStream, ReadOptions

_PEEK_BYTES = 1 << 16
_WRONG_FORMAT_MESSAGE = "is not gprof2dot's JSON; omit -f to detect its format"


class _CostType(Struct):
    description: str | None = None
    unit: str | None = None


class _Function(Struct):
    name: str
    module: str | None = None
    process: str | None = None


class _Event(Struct):
    callchain: list[int]
    """Indices of functions, leaf first."""
    cost: list[Number]


class _Gprof2dotDocument(Struct):
    functions: list[_Function]
    events: list[_Event]
    costs: list[_CostType] | None = None


def read_gprof2dot_json(source: InputStream, options: ReadOptions) -> ProfileData:
    """Read `source`, with one metric per cost type. No `options` apply to this format."""
    with translate_decode_errors(source, "gprof2dot JSON"):
        return _build_profile(_parse_document(source))


def _parse_document(source: InputStream) -> _Gprof2dotDocument:
    """Parse and validate the JSON in `source`."""
    if b"{" not in source.peek(_PEEK_BYTES):
        raise source.make_error(_WRONG_FORMAT_MESSAGE)
    json_object = parse_json_object(source, source.read_text())
    if "functions" not in json_object and "events" not in json_object:
        raise source.make_error(_WRONG_FORMAT_MESSAGE)
    if (version := json_object.get("version", 0)) != 0:
        raise source.make_error(
            f"has version {reprlib.repr(version)} of gprof2dot's JSON, but only version 0 is "
            "supported; export it as version 0"
        )
    document = convert_document(json_object, _Gprof2dotDocument)
    if not document.events:
        raise source.make_error("has an empty events list; check that its producer recorded any")
    return document


def _build_profile(document: _Gprof2dotDocument) -> ProfileData:
    """Convert `document` to a profile in which a sample's thread is its leaf's process."""
    functions, events = document.functions, document.events
    callchains = [event.callchain for event in events]
    paths = reverse_rows(flatten_index_lists("callchain", callchains, len(functions)))
    # An empty callchain has the leaf -1, which selects the final None.
    process_names = [*(function.process for function in functions), None]
    process_ids = Interner[str | None]()
    thread_by_function = np.array([process_ids[name] for name in process_names], np.int32)
    thread_indices = thread_by_function[Stacks(*paths, (), ()).get_leaf_frames()]
    cost_types = document.costs or [_CostType()]
    for index, event in enumerate(events):
        if len(event.cost) < len(cost_types):
            raise ValueError(
                f"events[{index}].cost must have length {len(cost_types)}, got {len(event.cost)}"
            )
    metrics, samples = [], []
    for index, cost_type in enumerate(cost_types):
        name = cost_type.description or ""
        unit, factor = parse_unit(cost_type.unit or name)
        costs = [event.cost[index] for event in events]
        weights = convert_to_weights(f"cost {index} of events", costs, factor)
        samples.append(Samples(np.arange(len(events)), thread_indices, weights))
        metrics.append(Metric(name, unit, samples[-1].total))
    threads = [Thread(name, process=name) for name in process_ids]
    frames, stacks = intern_stacks(_build_frames(functions), paths, threads, samples)
    return ProfileData(frames, tuple(metrics), stacks)


def _build_frames(functions: list[_Function]) -> list[Frame]:
    """Return a frame for each of `functions`. Equal entries, such as statics, stay distinct."""
    keys = [(function.name, function.module, function.process) for function in functions]
    return [
        Frame(name, module or None, classify_module(module), disambiguator=disambiguator)
        for (name, module, _), disambiguator in zip(keys, disambiguate_names(keys), strict=True)
    ]
