"""A parser for callgrind files, which sums their cost lines by function and by arc.

events: Ir Dr
fl=(1) app.c        name compression: from here on, (1) alone means this name
fn=(1) main
16 20 4             a position, then its self cost for each event
cfn=(2) parse
calls=3 50
+1 400 90           after calls=, the inclusive cost of those calls
"""

import re
from collections import defaultdict
from typing import Any, NamedTuple

from proftools import limits
from proftools.arrays.interner import Interner
from proftools.formats.extension import EXTENSION_KEY
from proftools.model.names import decode_name
from proftools.readers.common.lines import LineReader
from proftools.readers.common.source import InputStream, ReadOptions

# A line's costs are packed into one integer, so that one addition serves all events.
_EVENT_BITS = 128
_MAX_CACHED_LINES = 1 << 17

_COST, _CALLS, _CALLEE, _CALLEE_FILE, _CALLEE_OBJECT, _FUNCTION, _FILE, _OBJECT, _OTHER = range(9)
# The line kind of each key, and the name table in which its ids are resolved.
_NAME_KEYS = frozendict(
    {
        b"fn": (_FUNCTION, "fn"),
        b"cfn": (_CALLEE, "fn"),
        b"jfn": (_OTHER, "fn"),
        **dict.fromkeys((b"fl", b"fi", b"fe"), (_FILE, "fl")),
        **dict.fromkeys((b"cfl", b"cfi"), (_CALLEE_FILE, "fl")),
        b"jfi": (_OTHER, "fl"),
        b"ob": (_OBJECT, "ob"),
        b"cob": (_CALLEE_OBJECT, "ob"),
    }
)
_HEADER = re.compile(rb"(?:# )?(\w+):(.*)")
_POSITION = re.compile(rb"[-+]?(?:0x[\da-fA-F]{1,16}|\d{1,20})|\*")


class FunctionKey(NamedTuple):
    """The `ob=`, `fl=` and `fn=` values that identify a function."""

    binary: bytes
    file: bytes
    name: bytes


def _parse_integer(text: bytes) -> int:
    return int(text, 16) if b"x" in text else int(text)


class CallgrindParser:
    """The state and results of parsing one file. Most lines repeat, so each result is cached."""

    def __init__(self, source: InputStream, options: ReadOptions) -> None:
        self.lines = LineReader(source)
        self.events: list[str] = []
        self.headers: dict[bytes, bytes] = {}
        self.function_ids: Interner[tuple[bytes, bytes, bytes]] = Interner()
        """The id of each `FunctionKey`, held as a plain tuple because that is faster to build."""
        self.self_costs: dict[int, int] = defaultdict(int)
        self.self_costs_by_line: dict[tuple[int, bytes, int], int] = defaultdict(int)
        self.arcs: dict[tuple[int, int], list[int]] = {}
        """For a caller and a callee, the number of calls and their cost."""
        self.stated_total: int | None = None
        self.is_truncated = False
        self._source = source
        self._keeps_lines = options.lines
        self._position_names = [b"line"]
        self._event_shifts: list[int] = []
        self._name_tables: dict[str, dict[bytes, bytes]] = {"fn": {}, "fl": {}, "ob": {}}
        self._line_cache: dict[bytes, tuple[int, Any]] = {}
        self._source_line = 0

    def parse(self) -> None:
        """Read the input, filling `function_ids`, `self_costs`, `arcs` and `headers`."""
        function_ids, self_costs = self.function_ids, self.self_costs
        arcs, line_cache = self.arcs, self._line_cache
        binary = file = callee = b""
        callee_binary = callee_file = arc = None
        function, self_cost = -1, 0
        for block in self.lines.read_blocks():
            if len(line_cache) > _MAX_CACHED_LINES:
                line_cache.clear()
            for line_number, line in block:
                kind, value = line_cache.get(line) or self._parse_line(line_number, line)
                if kind == _COST:
                    if self._keeps_lines and self._update_source_line(line) and not arc:
                        self.self_costs_by_line[function, file, self._source_line] += value
                    if arc:
                        arc[1] += value
                        arc = None
                    else:
                        self_cost += value
                elif kind == _CALLS:
                    key = callee_binary or binary, callee_file or file, callee
                    pair = function, function_ids[key]
                    arc = arcs.get(pair) or arcs.setdefault(pair, [0, 0])
                    arc[0] += value
                    callee_binary = callee_file = None
                elif kind == _CALLEE:
                    callee = value
                elif kind == _CALLEE_FILE:
                    callee_file = value
                elif kind == _FILE:
                    file = value
                elif kind == _CALLEE_OBJECT:
                    callee_binary = value
                elif kind == _FUNCTION:
                    self_costs[function] += self_cost
                    function = function_ids[binary, file, value]
                    self_cost, arc = 0, None
                elif kind == _OBJECT:
                    binary = value
        self_costs[function] += self_cost
        if self_costs.pop(-1) or any(caller < 0 for caller, _ in arcs):
            raise self._source.make_error("has costs before its first fn= line; export it again")
        self.is_truncated |= bool(arc) or self._is_trailer_missing()

    @property
    def is_cachegrind(self) -> bool:
        """Whether the parsed file is cachegrind's, which has no creator, objects or calls."""
        return (
            self.headers.keys() - {b"desc", b"summary"} == {b"cmd"}
            and self.events[:1] == ["Ir"]
            and not self.arcs
            and not any(binary for binary, _, _ in self.function_ids)
        )

    @property
    def is_yappi(self) -> bool:
        return self.headers.get(b"creator") == b"yappi"

    def _is_trailer_missing(self) -> bool:
        """Return whether the line with which the producer ends every file is missing."""
        creator = self.headers.get(b"creator", b"")
        if creator.startswith((b"callgrind-", b"proftools")):
            return self.stated_total is None
        if creator.startswith(b"xdebug") or self.is_cachegrind:
            return b"summary" not in self.headers and self.stated_total is None
        return False

    def _parse_line(self, line_number: int, line: bytes) -> tuple[int, Any]:
        """Return the kind and the value of `line`, and cache them unless it changes the state."""
        parsed: tuple[int, Any]
        text = line.strip()
        key, equals, rest = text.partition(b"=")
        try:
            if not self.events or not text:
                return self._parse_header(text)
            if not equals and text[0] in b"0123456789+-*":
                parsed = _COST, self._parse_costs(text.split(), len(self._position_names))
            elif key in _NAME_KEYS:
                kind, table = _NAME_KEYS[key]
                name, is_definition = self._resolve_name(table, rest.lstrip())
                if is_definition:
                    # yappi defines all names before its first function.
                    return (_OTHER if self.is_yappi else kind), name
                parsed = kind, name
            elif key == b"calls":
                parsed = _CALLS, _parse_integer(rest.split()[0])
                if not 0 <= parsed[1] < 1 << 64:
                    raise ValueError
            elif key in (b"jump", b"jcnd", b"rec") or key.startswith(b"frfn"):
                return _OTHER, None
            else:
                return self._parse_header(text)
        except ValueError, LookupError:
            if self.lines.is_unterminated:
                self.is_truncated = True
            elif self.events and (key in _NAME_KEYS or key == b"calls"):
                # The following costs would be attributed to the wrong function.
                raise self._source.make_error(
                    f"line {line_number} is corrupt or uses an undefined name id "
                    f"({decode_name(text[:60])!r}); get an intact copy"
                ) from None
            elif self.events:
                self.lines.report_unparsed(line_number, line)
            return _OTHER, None
        self._line_cache[line] = parsed
        return parsed

    def _resolve_name(self, table: str, text: bytes) -> tuple[bytes, bool]:
        """Resolve `text`, which is `(7) main`, `(7)` or `main`, in the name table `table`.

        Return the name, and whether `text` defines its id.
        """
        name_id, parenthesis, name = text.partition(b")")
        if not (parenthesis and name_id[:1] == b"(" and name_id[1:].isdigit()):
            return text, False
        names = self._name_tables[table]
        if not (name := name.lstrip()):
            # Old versions of callgrind never name the unknown object.
            return names.get(name_id, b"???") if table == "ob" else names[name_id], False
        if names.get(name_id, b"" if table == "ob" else name) != name:
            self._line_cache.clear()
        names[name_id] = name
        return name, True

    def _parse_costs(self, fields: list[bytes], position_count: int) -> int:
        """Pack the costs in `fields`, which follow `position_count` positions, into one integer."""
        if len(fields) > position_count + len(self._event_shifts):
            raise ValueError
        if not all(map(_POSITION.fullmatch, fields[:position_count])):
            raise ValueError
        packed = 0
        for shift, field in zip(self._event_shifts, fields[position_count:], strict=False):
            if field == b".":
                continue
            cost = int(field) if field.isdigit() else _parse_integer(field)
            if cost >= 1 << 64:
                raise ValueError
            # Xdebug 2 writes freed memory as a negative cost, where Xdebug 3 writes 0.
            if cost < 0 and not self.headers.get(b"creator", b"").startswith(b"xdebug"):
                raise self._source.make_error(
                    f"has the negative cost {cost}, so it is a difference such as cg_diff writes; "
                    "pass the two original profiles to prof-diff"
                )
            packed += max(cost, 0) << shift
        return packed

    def _update_source_line(self, line: bytes) -> bool:
        """Apply the absolute or relative position in `line`, and return whether it is known."""
        fields = dict(zip(self._position_names, line.split(), strict=False))
        if (field := fields.get(b"line", b"*")) != b"*":
            self._source_line = _parse_integer(field) + (
                self._source_line if field[0] in b"+-" else 0
            )
        return self._source_line > 0

    def _parse_header(self, text: bytes) -> tuple[int, None]:
        """Apply the header line `text`. Raise ValueError unless it is a header or a comment."""
        match = _HEADER.match(text)
        if not match or (text[:1] == b"#" and match[1] != EXTENSION_KEY.encode()):
            if text[:1] not in b"#=":
                raise ValueError
        elif match[1] == b"events":
            names = decode_name(match[2]).split()
            self.events = list(dict.fromkeys(self.events + names))
            if (event_count := max(len(self.events), len(names))) > limits.MAX_CALLGRIND_EVENTS:
                raise self._source.make_error(
                    f"has {event_count} events, more than the limit of "
                    f"{limits.MAX_CALLGRIND_EVENTS}; record fewer events"
                )
            self._event_shifts = [self.events.index(name) * _EVENT_BITS for name in names]
            self._line_cache.clear()
        elif match[1] == b"positions":
            self._position_names = match[2].split()
            self._line_cache.clear()
        elif match[1] == b"totals":
            self.stated_total = (self.stated_total or 0) + self._parse_costs(match[2].split(), 0)
        elif match[1] == EXTENSION_KEY.encode() and match[1] in self.headers:
            raise self._source.make_error(
                "is a concatenation of several files; pass them separately to add them"
            )
        else:
            self.headers[match[1]] = match[2].strip()
        return _OTHER, None


def unpack_event_costs(packed: list[int], event_index: int, event_count: int) -> list[int]:
    """Extract the costs at `event_index` from `packed`, whose items have `event_count` events."""
    if event_count == 1:
        return packed
    shift, mask = event_index * _EVENT_BITS, (1 << _EVENT_BITS) - 1
    return [cost >> shift & mask for cost in packed]
