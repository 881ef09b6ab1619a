"""Reader for the JSON of Valgrind's DHAT and of dhat-rs.

{"dhatFileVersion": 2, "mode": "heap", "bklt": true, "bkacc": true,
 "pps": [{"tb": 2000000, "tbk": 40, "gb": 1050000, "eb": 2000000, "fs": [1, 2]}],
 "ftbl": ["[root]", "0x48417B4: malloc (in vgpreload_dhat.so)", "0x1091AD: leak (app.c:9)"]}
"""

from dataclasses import replace
from operator import attrgetter

import numpy as np
from msgspec import Struct, field

from proftools.formats.typed_json import convert_document
from proftools.formats.validation import check_indices
from proftools.model.profile import ProfileData
from proftools.model.units import Unit
from proftools.readers.common.builder import convert_to_weights
from proftools.readers.common.documents import parse_json_object, translate_decode_errors
from proftools.readers.common.heap_builder import HeapProfileBuilder
from proftools.readers.common.source import InputStream, ReadOptions
from proftools.readers.valgrind.frames import FrameParser

_FILE_VERSION = 2


class _ProgramPoint(Struct, gc=False):
    """A stack. Its own maximum, `mb`, is not read, because such maxima cannot be added."""

    frames: list[int] = field(name="fs")
    total_bytes: int = field(name="tb")
    total_blocks: int = field(name="tbk")
    peak_bytes: int = field(name="gb", default=0)
    end_bytes: int = field(name="eb", default=0)
    read_bytes: int = field(name="rb", default=0)
    written_bytes: int = field(name="wb", default=0)


class _Document(Struct):
    version: int = field(name="dhatFileVersion")
    mode: str
    program_points: list[_ProgramPoint] = field(name="pps")
    frame_table: list[str] = field(name="ftbl")
    has_lifetimes: bool = field(name="bklt", default=False)
    has_accesses: bool = field(name="bkacc", default=False)
    command: str = field(name="cmd", default="")


def read_dhat(source: InputStream, options: ReadOptions) -> ProfileData:
    """Read `source`. Inlined functions count in their callers, unless `options` requests them."""
    builder, frame_parser = HeapProfileBuilder(source), FrameParser(options)
    with translate_decode_errors(source, "DHAT JSON"):
        document = convert_document(parse_json_object(source, source.read_text()), _Document)
        if document.version != _FILE_VERSION:
            raise ValueError(f"dhatFileVersion must be {_FILE_VERSION}, got {document.version}")
        nodes = np.zeros(len(document.program_points), np.int32)
        for index, point in enumerate(document.program_points):
            check_indices(f"pps[{index}].fs", point.frames, len(document.frame_table))
            labels = [document.frame_table[frame] for frame in point.frames]
            nodes[index] = builder.add_stack(frame_parser.parse_stack(labels))
        for event, attribute, unit in _list_events(document):
            values = list(map(attrgetter(attribute), document.program_points))
            builder.add_event(event, nodes, convert_to_weights(event, values), unit=unit)
    metadata = {"command": document.command} if document.command else {}
    return replace(frame_parser.rank_files(builder.build()), metadata=metadata)


def _list_events(document: _Document) -> list[tuple[str, str, Unit]]:
    """Return the name, the attribute of `_ProgramPoint` and the unit of each event."""
    if document.mode == "copy":
        return [("copied", "total_bytes", "bytes"), ("copies", "total_blocks", "calls")]
    if document.mode.endswith("ad-hoc"):
        return [("units", "total_bytes", "events"), ("events", "total_blocks", "events")]
    events: list[tuple[str, str, Unit]] = []
    if document.has_lifetimes:
        events += [("peak", "peak_bytes", "bytes"), ("leaked", "end_bytes", "bytes")]
    events += [("allocated", "total_bytes", "bytes"), ("allocations", "total_blocks", "objects")]
    if document.has_accesses:
        events += [("read", "read_bytes", "bytes"), ("written", "written_bytes", "bytes")]
    return events
