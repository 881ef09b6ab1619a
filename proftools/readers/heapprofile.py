"""Reader for V8's `.heapprofile`, the sampled objects that were live when profiling stopped.

{"head": {"callFrame": {"functionName": "(root)", ...}, "selfSize": 0, "id": 1, "children": [...]},
 "samples": [{"size": 524320, "nodeId": 7, "ordinal": 3}]}
"""

from collections import Counter
from dataclasses import replace

import numpy as np
from msgspec import Struct

from proftools.formats.typed_json import convert_document
from proftools.model.memory import SNAPSHOT_METADATA
from proftools.model.profile import ProfileData
from proftools.readers.common.builder import convert_to_weights
from proftools.readers.common.call_tree import ROOT_NODE
from proftools.readers.common.documents import parse_json_object, translate_decode_errors
from proftools.readers.common.heap_builder import HeapProfileBuilder
from proftools.readers.common.script_frames import rank_disambiguators
from proftools.readers.common.source import InputStream, ReadOptions
from proftools.readers.common.v8_samples import CallFrame, convert_call_frame


class _Node(Struct, rename="camel"):
    call_frame: CallFrame
    self_size: float
    """Bytes, which V8 has already scaled by the sampling probability."""
    id: int = 0
    children: list[_Node] = []


class _Sample(Struct, rename="camel", gc=False):
    node_id: int


class _Document(Struct):
    head: _Node
    samples: list[_Sample] = []


def read_heapprofile(source: InputStream, options: ReadOptions) -> ProfileData:
    """Read `source`. Its sizes come from the tree, which can differ slightly from its samples."""
    builder = HeapProfileBuilder(source)
    with translate_decode_errors(source, "V8 heap profile JSON"):
        document = convert_document(parse_json_object(source, source.read_text()), _Document)
        count_by_id = Counter(sample.node_id for sample in document.samples)
        nodes, sizes, sample_counts = [], [], []
        pending = [(document.head, ROOT_NODE)]
        while pending:
            entry, node = pending.pop()
            if frame := convert_call_frame(entry.call_frame, keep_lines=options.lines):
                node = builder.add_stack([frame], node)
            nodes.append(node)
            sizes.append(entry.self_size)
            sample_counts.append(max(1, count_by_id[entry.id]))
            pending += [(child, node) for child in reversed(entry.children)]
        builder.add_event(
            "leaked",
            np.array(nodes, np.int32),
            convert_to_weights("selfSize", sizes),
            sample_counts=np.array(sample_counts) if count_by_id else None,
            estimated=True,
        )
    return replace(rank_disambiguators(builder.build()), metadata=dict(SNAPSHOT_METADATA))
