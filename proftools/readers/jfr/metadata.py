"""The metadata event of a JFR chunk: a string table, and a tree of elements that define types.

<root><metadata><class name="jdk.ExecutionSample" id="101">
  <field name="stackTrace" class="26" constantPool="true"/> ...
"""

from collections.abc import Iterator
from typing import NamedTuple

from proftools import limits
from proftools.readers.common.byte_cursor import ByteCursor
from proftools.readers.jfr.values import Field, Schema, read_string

# Size, type id, start time, duration and metadata id.
_HEADER_VARINT_COUNT = 5


class _Element(NamedTuple):
    name: str
    attributes: dict[str, str]
    children: list[_Element]

    def iterate_children(self, name: str) -> Iterator[_Element]:
        """Yield the children that are called `name`."""
        return (child for child in self.children if child.name == name)


def read_schema(cursor: ByteCursor) -> Schema:
    """Read the metadata event at `cursor`."""
    for _ in range(_HEADER_VARINT_COUNT):
        cursor.read_varint()
    strings = [str(read_string(cursor)) for _ in range(cursor.read_count())]
    classes = [
        element
        for metadata in _read_element(cursor, strings, 0).iterate_children("metadata")
        for element in metadata.iterate_children("class")
    ]
    type_names = {int(element.attributes["id"]): element.attributes["name"] for element in classes}
    fields = {
        element.attributes["name"]: [
            Field(
                field.attributes["name"],
                type_names[int(field.attributes["class"])],
                is_reference=field.attributes.get("constantPool") == "true",
                is_array=field.attributes.get("dimension", "0") != "0",
            )
            for field in element.iterate_children("field")
        ]
        for element in classes
    }
    return Schema(type_names, fields)


def _read_element(cursor: ByteCursor, strings: list[str], depth: int) -> _Element:
    if depth > limits.MAX_JFR_NESTING:
        raise ValueError(f"metadata is nested deeper than {limits.MAX_JFR_NESTING} levels")
    read_varint = cursor.read_varint
    name = strings[read_varint()]
    attributes = {strings[read_varint()]: strings[read_varint()] for _ in range(read_varint())}
    children = [_read_element(cursor, strings, depth + 1) for _ in range(read_varint())]
    return _Element(name, attributes, children)
