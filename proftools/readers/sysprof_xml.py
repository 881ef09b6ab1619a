"""Reader for the XML that Sysprof saved before version 3.20: named objects and a call tree.

<object id="2"><name>"main"</name>...</object>
<node id="4"><object>2</object><parent>1</parent><self>8</self>...</node>
"""

from typing import NamedTuple, NoReturn
from xml.parsers import expat

import numpy as np

from proftools.arrays.interner import Interner
from proftools.model.frames import KERNEL_ENTRY, Frame, make_unknown_frame
from proftools.model.profile import Metric, ProfileData
from proftools.model.stacks import Samples, Thread
from proftools.readers.common.builder import build_tree_paths, convert_to_weights, intern_stacks
from proftools.readers.common.documents import translate_decode_errors
from proftools.readers.common.source import InputStream, ReadOptions

_CHUNK_BYTES = 1 << 20
_ROOT_NAMES = ("Everything", "[Everything]")
_KERNEL_NAMES = ("kernel", "in kernel", KERNEL_ENTRY.name)


class _XmlNode(NamedTuple):
    object_id: int
    parent_id: int
    self_samples: int


class _SysprofXmlParser:
    """Collects the objects and nodes of one document, keyed by their ids."""

    def __init__(self, source: InputStream) -> None:
        self.object_names: dict[int, str] = {}
        self.nodes: dict[int, _XmlNode] = {}
        self.is_truncated = False
        self._source = source
        self._element_id = ""
        self._fields: dict[str, str] = {}
        self._text_chunks: list[str] = []

    def parse_document(self) -> None:
        """Parse the source. An incomplete document sets `is_truncated` and is not an error."""
        parser = expat.ParserCreate()
        parser.buffer_text = True
        parser.StartElementHandler = self._start_element
        parser.EndElementHandler = self._end_element
        parser.CharacterDataHandler = self._text_chunks.append
        parser.StartDoctypeDeclHandler = self._reject_doctype
        try:
            while chunk := self._source.read(_CHUNK_BYTES):
                parser.Parse(bytes(chunk))
        except expat.ExpatError as error:
            raise self._source.make_error(
                f"is not XML ({error}); remove any text around the XML, or save it again"
            ) from None
        try:
            parser.Parse(b"", True)  # noqa: FBT003 (`isfinal` is positional-only)
        except expat.ExpatError:
            self.is_truncated = True

    def _reject_doctype(self, *_: object) -> NoReturn:
        # Only a DOCTYPE can declare entities, and Sysprof writes none.
        raise self._source.make_error("has a DOCTYPE, which no Sysprof profile has; remove it")

    def _start_element(self, tag: str, attributes: dict[str, str]) -> None:
        self._text_chunks.clear()
        if "id" in attributes:
            self._element_id = attributes["id"]
            self._fields = {}

    def _end_element(self, tag: str) -> None:
        fields = self._fields
        if tag == "node":
            self.nodes[int(self._element_id)] = _XmlNode(
                int(fields["object"]), int(fields["parent"]), int(fields["self"])
            )
        elif tag == "object" and "name" in fields:
            name = fields["name"].strip().removeprefix('"').removesuffix('"')
            self.object_names[int(self._element_id)] = name
        else:
            fields[tag] = "".join(self._text_chunks)
        self._text_chunks.clear()


def read_sysprof_xml(source: InputStream, options: ReadOptions) -> ProfileData:
    """Read `source`, with one thread per process. No `options` apply to this format."""
    parser = _SysprofXmlParser(source)
    with translate_decode_errors(source, "Sysprof XML"):
        parser.parse_document()
        if not parser.nodes:
            if parser.is_truncated:
                raise source.make_error("is truncated before its call tree; save it again")
            raise source.make_error("contains no samples; save it again")
        profile = _build_profile(source, parser)
    if parser.is_truncated:
        return profile.with_truncation("the XML is truncated; showing its complete nodes")
    return profile


def _build_profile(source: InputStream, parser: _SysprofXmlParser) -> ProfileData:
    """Convert the call tree that `parser` read from `source` to stacks, breadth first.

    The top levels of the tree are "Everything" and the processes, which are labels and not frames.
    """
    child_ids: dict[int, list[int]] = {}
    for node_id, node in parser.nodes.items():
        child_ids.setdefault(node.parent_id, []).append(node_id)
    frame_by_object = {object_id: index for index, object_id in enumerate(parser.object_names)}
    thread_ids = Interner[Thread]({Thread(): 0})
    parents, frame_ids = [0], [0]
    sample_nodes, sample_threads, sample_counts = [], [], []
    queue = [(node_id, 0, 0) for node_id in child_ids.pop(0, ())]
    for node_id, tree_index, thread_index in queue:
        object_id, _, self_samples = parser.nodes[node_id]
        if object_id not in parser.object_names:
            raise ValueError(f"node {node_id} refers to object {object_id}, which does not exist")
        name = parser.object_names[object_id]
        is_top_level = tree_index == 0 and thread_index == 0
        if is_top_level and name in _ROOT_NAMES:
            pass
        elif is_top_level and name.startswith("[") and name.endswith("]"):
            thread_index = thread_ids[Thread(name[1:-1], process=name[1:-1])]
        else:
            parents.append(tree_index)
            frame_ids.append(frame_by_object[object_id])
            tree_index = len(parents) - 1
        if self_samples:
            sample_nodes.append(tree_index)
            sample_threads.append(thread_index)
            sample_counts.append(self_samples)
        queue += [(child_id, tree_index, thread_index) for child_id in child_ids.pop(node_id, ())]
    if child_ids and not parser.is_truncated:
        raise ValueError(f"the children of node {min(child_ids)} are unreachable from the root")
    weights = convert_to_weights("self", sample_counts)
    samples = Samples(np.arange(len(weights)), np.array(sample_threads, np.int32), weights)
    paths = build_tree_paths(source, parents, frame_ids, np.array(sample_nodes, np.int32))
    frames = list(map(_build_frame, parser.object_names.values()))
    frames, stacks = intern_stacks(frames, paths, list(thread_ids), [samples])
    return ProfileData(frames, (Metric("samples", "samples", samples.total, period=1),), stacks)


def _build_frame(name: str) -> Frame:
    """Return the frame for an object's `name`, which may be one of Sysprof's placeholders."""
    if name in _KERNEL_NAMES:
        return KERNEL_ENTRY
    if name.startswith("In file "):
        return make_unknown_frame(name.removeprefix("In file "))
    if not name or name.startswith(("???", "No map")):
        return make_unknown_frame(None)
    return Frame(name)
