"""The declarations of the functions at an address, from DWARF's debugging information entries."""

import os
from collections import deque
from collections.abc import Iterator
from typing import Any, NamedTuple

from proftools.model.names import decode_name
from proftools.symbols.elf.debug_ranges import read_entry_ranges
from proftools.symbols.elf.file import ElfImage

# pyelftools' debugging information entry (DIE) and CompileUnit.
type Entry = Any
type Unit = Any

_SUBPROGRAM_TAG, _INLINED_TAG = "DW_TAG_subprogram", "DW_TAG_inlined_subroutine"
_BLOCK_TAG, _NAMESPACE_TAG = "DW_TAG_lexical_block", "DW_TAG_namespace"
_CLASS_TAGS = ("DW_TAG_structure_type", "DW_TAG_class_type", "DW_TAG_union_type")
_ORIGIN_ATTRIBUTES = ("DW_AT_abstract_origin", "DW_AT_specification")
_CODE_RANGE_ATTRIBUTES = frozenset(("DW_AT_high_pc", "DW_AT_ranges"))
_MAX_ORIGIN_COUNT = 8
# DW_LANG_C89, C, C99, C11, C17 and C23.
_C_LANGUAGES = (0x01, 0x02, 0x0C, 0x1D, 0x2C, 0x3E)


class Declaration(NamedTuple):
    """The name of a function and the source location at which it is declared."""

    name: str
    """The linkage name if there is one, and otherwise the name qualified by its scopes."""
    file: str = ""
    line: int = 0


class DeclarationReader:
    """A reader of the DWARF data of `elf` that parses only the compilation units it needs.

    pyelftools raises arbitrary exception types for malformed DWARF.
    """

    def __init__(self, elf: ElfImage) -> None:
        self._dwarf: Any = elf.parser.get_dwarf_info(
            relocate_dwarf_sections=False, follow_links=False
        )
        self._unit_index = self._dwarf.get_aranges()
        self._range_lists: Any = self._dwarf.range_lists()
        self._ranges: dict[int, list[range]] = {}
        self._declarations: dict[int, Declaration] = {}
        self._subprograms: dict[int, tuple[list[Entry], Iterator[Entry]]] = {}

    def find_declarations(self, address: int) -> list[Declaration]:
        """Return the function at `address`, followed by the functions inlined there."""
        unit = self._find_unit(address)
        entry = self._find_subprogram(unit, address) if unit else None
        declarations = []
        while entry is not None:
            if entry.tag != _BLOCK_TAG:
                declarations.append(self._get_declaration(entry))
            scopes = (
                child for child in entry.iter_children() if child.tag in (_INLINED_TAG, _BLOCK_TAG)
            )
            entry = next((scope for scope in scopes if self._covers_address(scope, address)), None)
        return declarations

    def _find_unit(self, address: int) -> Unit | None:
        """Return the compilation unit that covers `address`, using `.debug_aranges` if possible."""
        if self._unit_index and self._unit_index.entries:
            offset = self._unit_index.cu_offset_at_addr(address)
            if offset is not None:
                return self._dwarf.get_CU_at(offset)
        units = self._dwarf.iter_CUs()
        return next(
            (unit for unit in units if self._covers_address(unit.get_top_DIE(), address)), None
        )

    def _find_subprogram(self, unit: Unit, address: int) -> Entry | None:
        """Return the function of `unit` at `address`, resuming the scan of the previous call."""
        visited, unvisited = self._subprograms.setdefault(
            unit.cu_offset, ([], _iterate_subprograms(unit))
        )
        for entry in visited:
            if self._covers_address(entry, address):
                return entry
        for entry in unvisited:
            visited.append(entry)
            if self._covers_address(entry, address):
                return entry
        return None

    def _covers_address(self, entry: Entry, address: int) -> bool:
        if entry.offset not in self._ranges:
            self._ranges[entry.offset] = list(read_entry_ranges(entry, self._range_lists))
        return any(address in address_range for address_range in self._ranges[entry.offset])

    def _get_declaration(self, entry: Entry) -> Declaration:
        if entry.offset not in self._declarations:
            origins = _list_origins(entry)
            name = _get_string_attribute(origins, "DW_AT_linkage_name") or _qualify_name(entry)
            self._declarations[entry.offset] = Declaration(
                name, *self._find_source_location(origins[-1])
            )
        return self._declarations[entry.offset]

    def _find_source_location(self, entry: Entry) -> tuple[str, int]:
        """Return the file and line of `entry`. For a lambda, GCC stores them on its class."""
        while entry is not None and "DW_AT_decl_file" not in entry.attributes:
            entry = entry.get_parent()
        if entry is None:
            return "", 0
        header = self._dwarf.line_program_for_CU(entry.cu).header
        # Before DWARF 5, file indices start at 1 and directory 0 is implicit.
        file_index = entry.attributes["DW_AT_decl_file"].value
        directories = list(header.include_directory)
        if header.version < 5:
            file_index -= 1
            directories.insert(0, b"")
        file = header.file_entry[file_index]
        directory = directories[file.dir_index]
        build_directory = _get_string_attribute([entry.cu.get_top_DIE()], "DW_AT_comp_dir")
        path = os.path.join(build_directory, decode_name(directory), decode_name(file.name))
        line = entry.attributes.get("DW_AT_decl_line")
        return os.path.normpath(path), line.value if line else 0


def _iterate_subprograms(unit: Unit) -> Iterator[Entry]:
    """Yield the functions that have code, breadth-first because most are at the top level."""
    queue = deque([unit.get_top_DIE()])
    while queue:
        for child in queue.popleft().iter_children():
            if child.tag in (_SUBPROGRAM_TAG, _BLOCK_TAG, _NAMESPACE_TAG, *_CLASS_TAGS):
                queue.append(child)
            if child.tag == _SUBPROGRAM_TAG and child.attributes.keys() & _CODE_RANGE_ATTRIBUTES:
                yield child


def _list_origins(entry: Entry) -> list[Entry]:
    """Return `entry` and the entries that it completes. The declaration is last."""
    origins = [entry]
    for _ in range(_MAX_ORIGIN_COUNT):
        links = [name for name in _ORIGIN_ATTRIBUTES if name in origins[-1].attributes]
        if not links:
            break
        origins.append(origins[-1].get_DIE_from_attribute(links[0]))
    return origins


def _get_string_attribute(entries: list[Entry], attribute: str) -> str:
    """Return `attribute` from the first of `entries` that has it, or an empty string."""
    for entry in entries:
        if attribute in entry.attributes:
            return decode_name(entry.attributes[attribute].value)
    return ""


def _qualify_name(entry: Entry) -> str:
    """Return the name of `entry` with its scopes, such as `parse::{lambda#1}::operator()`."""
    origins = _list_origins(entry)
    name = _get_string_attribute(origins, "DW_AT_name")
    language = origins[-1].cu.get_top_DIE().attributes.get("DW_AT_language")
    # C has no scopes, and finding a parent parses all preceding entries of the unit.
    if language and language.value in _C_LANGUAGES:
        return name
    scope = origins[-1].get_parent()
    while scope.tag == _BLOCK_TAG:
        scope = scope.get_parent()
    if not name and entry.tag == _NAMESPACE_TAG:
        name = "(anonymous namespace)"
    elif not name and entry.tag in _CLASS_TAGS:
        kind = "lambda" if _is_callable(entry) else "unnamed type"
        preceding_classes = (
            sibling
            for sibling in _iterate_unnamed_classes(scope)
            if sibling.offset < entry.offset and _is_callable(sibling) == _is_callable(entry)
        )
        name = f"{{{kind}#{1 + sum(1 for _ in preceding_classes)}}}"
    if scope.tag in (_SUBPROGRAM_TAG, _NAMESPACE_TAG, *_CLASS_TAGS):
        return f"{_qualify_name(scope)}::{name}"
    return name


def _iterate_unnamed_classes(scope: Entry) -> Iterator[Entry]:
    for child in scope.iter_children():
        if child.tag == _BLOCK_TAG:
            yield from _iterate_unnamed_classes(child)
        elif child.tag in _CLASS_TAGS and "DW_AT_name" not in child.attributes:
            yield child


def _is_callable(class_entry: Entry) -> bool:
    names = (
        _get_string_attribute([member], "DW_AT_name") for member in class_entry.iter_children()
    )
    return any(name.startswith("operator()") for name in names)
