"""Decoding of JFR values, whose layout is given by the types in each chunk's metadata."""

import re
import struct
from itertools import islice
from typing import Any, NamedTuple

from proftools import limits
from proftools.readers.common.byte_cursor import ByteCursor

STRING_TYPE = "java.lang.String"
VARINT_TYPES = frozenset({"char", "short", "int", "long"})
FIXED_TYPES = frozendict(
    {
        "boolean": struct.Struct("B"),
        "byte": struct.Struct("B"),
        "float": struct.Struct(">f"),
        "double": struct.Struct(">d"),
    }
)

_NULL, _EMPTY, _POOL_REFERENCE, _UTF8, _CHAR_ARRAY, _LATIN1 = range(6)
_VARINT_PATTERN = rb"[\x80-\xff]{0,8}+."

type Record = dict[str, Any]


class Field(NamedTuple):
    """A field of an event or of a constant."""

    name: str
    type_name: str
    is_reference: bool = False
    """The value is a key in the constant pool of `type_name`."""
    is_array: bool = False

    @property
    def is_varint(self) -> bool:
        return not self.is_array and (self.is_reference or self.type_name in VARINT_TYPES)


class Schema:
    """The types of one chunk."""

    def __init__(self, type_names: dict[int, str], fields: dict[str, list[Field]]) -> None:
        self.type_names = type_names
        """The name of each type id."""
        self.fields = fields
        self._element_patterns = {
            name: re.compile(_VARINT_PATTERN * len(fields[name]), re.DOTALL)
            for name in ("jdk.types.StackFrame",)
            if fields.get(name) and all(field.is_varint for field in fields[name])
        }
        self._encoded_elements: dict[bytes, bytes] = {}

    def read_field(self, cursor: ByteCursor, field: Field, depth: int = 0) -> Any:
        """Read the value of `field`. A reference gives its key."""
        if field.is_array:
            count = cursor.read_count()
            if not field.is_reference and field.type_name in self._element_patterns:
                return self._read_encoded_elements(cursor, field.type_name, count)
            element = field._replace(is_array=False)
            return [self.read_field(cursor, element, depth) for _ in range(count)]
        if field.is_reference:
            return cursor.read_varint()
        return self.read_value(cursor, field.type_name, depth)

    def read_value(self, cursor: ByteCursor, type_name: str, depth: int = 0) -> Any:
        """Read a number, a string or a `Record`, according to `type_name`."""
        if type_name in VARINT_TYPES:
            return cursor.read_varint()
        if type_name == STRING_TYPE:
            return read_string(cursor)
        if layout := FIXED_TYPES.get(type_name):
            return layout.unpack(cursor.read_bytes(layout.size))[0]
        if depth > limits.MAX_JFR_NESTING:
            raise ValueError(f"values are nested deeper than {limits.MAX_JFR_NESTING} levels")
        if not self.fields[type_name]:
            raise ValueError(f"type {type_name!r} has no fields")
        return {
            field.name: self.read_field(cursor, field, depth + 1)
            for field in self.fields[type_name]
        }

    def _read_encoded_elements(self, cursor: ByteCursor, type_name: str, count: int) -> list[bytes]:
        """Return the bytes of `count` values, so that each distinct value is decoded only once."""
        matches = self._element_patterns[type_name].finditer(cursor.data, cursor.offset)
        # The pattern fails only in the last few bytes of the data, so the matches are contiguous.
        elements = list(map(re.Match.group, islice(matches, count)))
        if len(elements) < count:
            raise IndexError(f"incomplete {type_name}")
        cursor.offset += sum(map(len, elements))
        return list(map(self._encoded_elements.setdefault, elements, elements, strict=True))


def read_string(cursor: ByteCursor) -> str | int:
    """Read a string, or its key in the string pool. A null string is empty."""
    tag = cursor.read_byte()
    if tag in (_NULL, _EMPTY):
        return ""
    if tag == _POOL_REFERENCE:
        return cursor.read_varint()
    if tag == _UTF8:
        return cursor.read_bytes(cursor.read_count()).decode("utf-8", "backslashreplace")
    if tag == _LATIN1:
        return cursor.read_bytes(cursor.read_count()).decode("latin-1")
    if tag == _CHAR_ARRAY:
        code_units = [cursor.read_varint() & 0xFFFF for _ in range(cursor.read_count())]
        return struct.pack(f">{len(code_units)}H", *code_units).decode("utf-16-be", "replace")
    raise ValueError(f"string encoding must be at most {_LATIN1}, got {tag}")
