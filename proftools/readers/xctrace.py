"""Reader for the `time-profile` table that macOS's `xctrace export` writes as XML.

<row><sample-time id="1">57246708</sample-time><thread ref="2"/><weight id="9">1000000</weight>
<backtrace id="10"><frame id="13" name="start" addr="0x18d373904"><binary ref="12"/></frame>
</backtrace></row>

Each element occurs once with an `id`, and afterwards as a `ref` to that id.
"""

import re
from dataclasses import dataclass, field
from functools import cache
from typing import NoReturn
from xml.parsers import expat

from proftools.model.frames import Frame, make_unknown_frame
from proftools.model.profile import ProfileData
from proftools.model.stacks import Thread
from proftools.readers.common.call_tree import ROOT_NODE
from proftools.readers.common.documents import translate_decode_errors
from proftools.readers.common.lines import check_stack_depth
from proftools.readers.common.profile_builder import ProfileBuilder
from proftools.readers.common.source import InputStream, ReadOptions
from proftools.readers.common.tracer_symbols import parse_symbol

_CHUNK_BYTES = 1 << 20
_MAX_ELEMENT_DEPTH = 64
_THREAD_ID_SUFFIX = re.compile(r" ++0x[\da-f]++ \(")
_ADDRESS = re.compile(r"0x[\da-f]{1,16}")
_EXPORT_COMMAND = (
    "xctrace export --input FILE.trace "
    "--xpath '/trace-toc/run/data/table[@schema=\"time-profile\"]'"
)


@dataclass(eq=False, slots=True)
class _Element:
    """An XML element, in which each child that is a reference has been resolved."""

    tag: str
    attributes: dict[str, str]
    text: str = ""
    children: list[_Element] = field(default_factory=list)
    is_closed: bool = False
    """Whether the element is complete. The content of a reference to it is ignored."""

    def find_child(self, tag: str) -> _Element | None:
        """Return the first child with `tag`, if there is one."""
        for child in self.children:
            if child.tag == tag:
                return child
        return None

    def parse_integer(self, tag: str) -> int | None:
        """Return the text of the child with `tag` as an integer, if there is such a child."""
        child = self.find_child(tag)
        if child is None:
            return None
        if not child.text.isdecimal() or len(child.text) > 18:
            raise ValueError(f"<{tag}> must be an integer, got {child.text[:40]!r}")
        return int(child.text)


def read_xctrace(source: InputStream, options: ReadOptions) -> ProfileData:
    """Read the samples in `source`, with lines and addresses if `options` requests them."""
    table = _TimeProfileTable(source, options)
    parser = expat.ParserCreate()
    parser.buffer_text = True
    parser.StartElementHandler = table.start_element
    parser.EndElementHandler = table.end_element
    parser.CharacterDataHandler = table.add_text
    parser.StartDoctypeDeclHandler = _reject_doctype
    with translate_decode_errors(source, "xctrace"):
        try:
            while chunk := source.read(_CHUNK_BYTES):
                parser.Parse(bytes(chunk))
        except (expat.ExpatError, LookupError) as error:
            raise ValueError(str(error)) from None
        except ValueError as error:
            raise ValueError(f"line {parser.CurrentLineNumber}: {error}") from None
        profile = table.builder.build()
    if not profile.metric.total:
        raise source.make_error(f"has no time profile; export one with: {_EXPORT_COMMAND}")
    if table.is_incomplete:
        return profile.with_truncation("the XML is truncated; showing the rows that it contains")
    return profile


def _reject_doctype(*_: object) -> NoReturn:
    raise ValueError("it has a DOCTYPE, which xctrace does not write")


class _TimeProfileTable:
    """Receives expat's events, and adds a sample for each complete row."""

    def __init__(self, source: InputStream, options: ReadOptions) -> None:
        self.builder = ProfileBuilder(source)
        self._source = source
        self._options = options
        self._metric = self.builder.add_metric("cpu", "nanoseconds")
        self._open_elements: list[_Element] = []
        self._element_by_id: dict[str, _Element] = {}
        self._node_by_backtrace: dict[_Element | None, int] = {None: ROOT_NODE}
        self._get_frame_id = cache(self._intern_frame)
        self._thread_index_by_element: dict[_Element | None, int] = {}
        self._row_count = 0

    @property
    def is_incomplete(self) -> bool:
        """Whether an element has not been closed."""
        return bool(self._open_elements)

    def start_element(self, tag: str, attributes: dict[str, str]) -> None:
        """Open the element `tag`, or the element that it refers to."""
        if len(self._open_elements) == _MAX_ELEMENT_DEPTH:
            raise ValueError(f"its elements are nested more than {_MAX_ELEMENT_DEPTH} deep")
        if reference := attributes.get("ref"):
            element = self._element_by_id.get(reference)
            if element is None:
                raise ValueError(f"<{tag}> refers to the id {reference[:40]}, which is not defined")
        else:
            element = _Element(tag, attributes)
        self._open_elements.append(element)

    def add_text(self, text: str) -> None:
        """Set `text` as the content of the open element."""
        if not self._open_elements[-1].is_closed:
            self._open_elements[-1].text += text.strip()

    def end_element(self, tag: str) -> None:
        """Close the element `tag`, and attach it to its parent."""
        element = self._open_elements.pop()
        if not element.is_closed:
            element.is_closed = True
            if element_id := element.attributes.get("id"):
                self._element_by_id[element_id] = element
        if tag == "row":
            self._add_row(element)
        elif self._open_elements and not (parent := self._open_elements[-1]).is_closed:
            parent.children.append(element)

    def _add_row(self, row: _Element) -> None:
        self._row_count += 1
        weight = row.parse_integer("weight")
        if weight is None:
            return
        # A row without a stack has <sentinel/> instead.
        backtrace = (row.find_child("tagged-backtrace") or row).find_child("backtrace")
        if backtrace and backtrace not in self._node_by_backtrace:
            frames = [child for child in backtrace.children if child.tag == "frame"]
            check_stack_depth(self._source, self._row_count, len(frames))
            frame_ids = map(self._get_frame_id, reversed(frames))
            self._node_by_backtrace[backtrace] = self.builder.tree.add_stack(frame_ids)
        thread = row.find_child("thread")
        if thread not in self._thread_index_by_element:
            parsed_thread = _parse_thread(thread) if thread else Thread()
            self._thread_index_by_element[thread] = self.builder.intern_thread(parsed_thread)
        self._metric.add_sample(
            self._node_by_backtrace[backtrace],
            weight,
            self._thread_index_by_element[thread],
            time=row.parse_integer("sample-time"),
            count=1,
        )

    def _intern_frame(self, element: _Element) -> int:
        return self.builder.intern_frame(_parse_frame(element, self._options))


def _parse_thread(element: _Element) -> Thread:
    """Parse a `<thread>`, whose `fmt` is such as `main  0x8480c1 (app, pid: 49374)`."""
    name = _THREAD_ID_SUFFIX.split(element.attributes.get("fmt", "")[:1024], maxsplit=1)[0]
    thread = Thread(name or None, tid=element.parse_integer("tid"))
    if process := element.find_child("process"):
        process_name = process.attributes.get("fmt", "").rpartition(" (")[0]
        return thread._replace(pid=process.parse_integer("pid"), process=process_name or None)
    return thread


def _parse_frame(element: _Element, options: ReadOptions) -> Frame:
    binary, location = element.find_child("binary"), element.find_child("source")
    module = binary.attributes.get("path") if binary else None
    name, address_text = element.attributes.get("name", ""), element.attributes.get("addr", "")
    address = None
    if options.addresses and _ADDRESS.fullmatch(address_text):
        address = int(address_text, 16)
    # A frame without a symbol has its address as its name.
    if not name or _ADDRESS.fullmatch(name):
        return make_unknown_frame(module, address=address)
    frame = parse_symbol(Frame(name, module, address=address))
    if location and (path := location.find_child("path")):
        line = location.attributes.get("line", "")
        has_line = options.lines and line.isdecimal() and len(line) < 10
        frame = frame._replace(file=path.text or None, line=(has_line and int(line)) or None)
    return frame
