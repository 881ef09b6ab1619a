"""The functions of a binary, from its symbol tables and its PLT.

Symbol tables are read with numpy, because pyelftools parses one entry at a time.
"""

import re
from collections import Counter
from collections.abc import Callable, Set
from typing import Any, NamedTuple

import numpy as np
from elftools.elf.constants import SHN_INDICES
from elftools.elf.enums import ENUM_ST_INFO_BIND, ENUM_ST_INFO_TYPE
from numpy.typing import NDArray

from proftools.arrays.columns import mark_run_starts
from proftools.arrays.ragged import concatenate_ranges
from proftools.arrays.types import IntArray
from proftools.model.names import strip_arguments
from proftools.symbols.demangle import demangle_full_signature, demangle_symbol
from proftools.symbols.elf.file import AddressArray, ElfImage, Section, StringTable
from proftools.symbols.elf.plt import Plt
from proftools.symbols.symbol_table import NO_SYMBOL, SymbolTable

STB_LOCAL = ENUM_ST_INFO_BIND["STB_LOCAL"]
_STB_GLOBAL = ENUM_ST_INFO_BIND["STB_GLOBAL"]
_STB_WEAK = ENUM_ST_INFO_BIND["STB_WEAK"]
_STT_NOTYPE = ENUM_ST_INFO_TYPE["STT_NOTYPE"]
_STT_FUNC = ENUM_ST_INFO_TYPE["STT_FUNC"]
# GNU uses the first OS-specific symbol type for indirect functions.
_STT_GNU_IFUNC = ENUM_ST_INFO_TYPE["STT_LOOS"]
_TYPE_MASK, _BINDING_SHIFT = 0xF, 4

_CLONE_SUFFIX = re.compile(r"\.(?:cold|part|isra|constprop|lto_priv|llvm)\b.*")
_NAME_PREFIX_BYTES = 32
_ELF32_SYM_FIELDS = [
    ("st_name", "u4"),
    ("st_value", "u4"),
    ("st_size", "u4"),
    ("st_info", "u1"),
    ("st_other", "u1"),
    ("st_shndx", "u2"),
]
_ELF64_SYM_FIELDS = [
    ("st_name", "u4"),
    ("st_info", "u1"),
    ("st_other", "u1"),
    ("st_shndx", "u2"),
    ("st_value", "u8"),
    ("st_size", "u8"),
]


class Alias(NamedTuple):
    """One of the symbols that start at the same address."""

    name: str
    size: int
    binding: int
    type: int

    @property
    def is_function(self) -> bool:
        """Whether the symbol is a function rather than an untyped label."""
        return self.type != _STT_NOTYPE

    @property
    def leading_underscore_count(self) -> int:
        """The number of leading underscores in the name."""
        return len(self.name) - len(self.name.lstrip("_"))


type AliasRanker = Callable[[Alias], tuple[int, ...]]
"""A sort key. The alias with the lowest key names the function, and table order breaks ties."""


def rank_as_perf(alias: Alias) -> tuple[int, ...]:
    """Return the sort key of `alias` in perf's order of preference."""
    displayed = alias._replace(name=strip_arguments(demangle_symbol(alias.name)))
    return (
        alias.size == 0,
        not alias.is_function,
        alias.binding == _STB_WEAK,
        alias.binding != _STB_GLOBAL,
        displayed.leading_underscore_count,
        -len(displayed.name),
    )


def strip_clone_suffix(name: str) -> str:
    """Return the symbol `name` without a suffix such as `.isra.0` or `.cold`."""
    return _CLONE_SUFFIX.sub("", name) if "." in name else name


def find_symbol_address(elf: ElfImage, name: str) -> int | None:
    """Return the value of the defined symbol `name` in `.symtab`, whatever its type."""
    section = elf.get_section(".symtab")
    string_section = section and elf.get_linked_section(section)
    if not section or not string_section:
        return None
    records = _read_symbol_records(elf, section)
    is_defined = records["st_shndx"] != SHN_INDICES.SHN_UNDEF
    # The linker can store a name as the suffix of a longer one, so every match is a candidate.
    for match in re.finditer(re.escape(name.encode() + b"\0"), elf.read(string_section)):
        values = records["st_value"][(records["st_name"] == match.start()) & is_defined]
        if len(values):
            return int(values[0])
    return None


def _read_symbol_records(elf: ElfImage, section: Section) -> NDArray[Any]:
    return elf.read_records(section, _ELF64_SYM_FIELDS if elf.is_64_bit else _ELF32_SYM_FIELDS)


class _SymbolColumns(NamedTuple):
    start: AddressArray
    size: AddressArray
    section_end: AddressArray
    name_offset: NDArray[Any]
    info: NDArray[Any]
    table_index: NDArray[Any]
    """The index of the symbol's string table. PLT stubs have the index after the last table."""


def _read_code_symbols(elf: ElfImage, table: Section, table_index: int) -> _SymbolColumns:
    """Return the defined functions and the untyped code labels of the symbol table `table`."""
    records = _read_symbol_records(elf, table)
    # An end of 0 excludes the symbols of data sections and of reserved section indices.
    section_ends = [
        min(section.address + section.size, ElfImage.INVALID_ADDRESS) if section.executable else 0
        for section in elf.sections
    ]
    section_end = np.array([*section_ends, 0], np.uint64).take(records["st_shndx"], mode="clip")
    symbol_types, name_offsets = records["st_info"] & _TYPE_MASK, records["st_name"]
    is_code = (symbol_types == _STT_FUNC) | (symbol_types == _STT_GNU_IFUNC)
    string_section = elf.get_linked_section(table)
    strings = np.frombuffer(elf.read(string_section) if string_section else b"", np.uint8)
    labels = np.flatnonzero((symbol_types == _STT_NOTYPE) & (name_offsets < len(strings)))
    # Mapping symbols such as $x and $d only mark code and data regions on ARM and RISC-V.
    label_offsets = name_offsets[labels]
    first_characters = strings[label_offsets]
    is_code[labels] = first_characters != ord("$")
    rows = np.flatnonzero(is_code & (name_offsets != 0) & (records["st_value"] < section_end))
    starts = records["st_value"][rows].astype(np.uint64)
    if elf.machine == "EM_ARM":
        # The lowest bit marks a Thumb function.
        starts &= ~np.uint64(1)
    return _SymbolColumns(
        start=starts,
        size=records["st_size"][rows].astype(np.uint64),
        section_end=section_end[rows],
        name_offset=name_offsets[rows],
        info=records["st_info"][rows],
        table_index=np.full(len(rows), table_index, np.uint8),
    )


def _build_stub_symbols(plt: Plt, table_index: int) -> _SymbolColumns:
    zeros = np.zeros(len(plt.starts), np.uint8)
    ends = plt.starts + plt.sizes
    return _SymbolColumns(plt.starts, plt.sizes, ends, zeros, zeros, zeros + table_index)


def _compute_symbol_ends(
    starts: AddressArray, sizes: AddressArray, section_ends: AddressArray
) -> AddressArray:
    """Return the exclusive end of each symbol. `starts` must be sorted and distinct."""
    sized_ends = np.where(sizes > 0, starts + sizes, np.uint64(0))
    # A symbol of size 0 extends to the next symbol or to the end of its section.
    next_starts = np.append(starts[1:], np.uint64(ElfImage.INVALID_ADDRESS))[: len(starts)]
    inferred_ends = np.minimum(next_starts, section_ends)
    # A label inside a function covers no addresses.
    inferred_ends = np.where(np.maximum.accumulate(sized_ends) > starts, starts, inferred_ends)
    return np.where(sizes > 0, sized_ends, inferred_ends)


class ElfSymbols(SymbolTable):
    """One entry for each distinct start address of the code symbols and PLT stubs of `binary`.

    `symbol_file` supplies `.symtab`, and `rank` chooses among aliases. Names are mangled.
    """

    def __init__(
        self, binary: ElfImage, symbol_file: ElfImage | None, rank: AliasRanker = rank_as_perf
    ) -> None:
        self._rank_alias = rank
        self._plt = Plt(binary)
        self._binary = binary
        self.symbol_file = symbol_file
        self._string_tables: list[StringTable] = []
        tables: list[_SymbolColumns] = []
        for elf, section_name in ((symbol_file, ".symtab"), (binary, ".dynsym")):
            if elf and (section := elf.get_section(section_name)):
                tables.append(_read_code_symbols(elf, section, len(tables)))
                self._string_tables.append(elf.get_string_table(section))
        tables.append(_build_stub_symbols(self._plt, len(tables)))
        self._columns = columns = _SymbolColumns(*map(np.concatenate, zip(*tables, strict=True)))
        self._sorted_rows = np.argsort(columns.start, kind="stable")
        run_starts = np.flatnonzero(mark_run_starts(columns.start[self._sorted_rows]))
        self._alias_offsets = np.append(run_starts, len(self._sorted_rows))
        first_rows = self._sorted_rows[run_starts]
        starts = columns.start[first_rows]
        sizes = np.maximum.reduceat(columns.size[self._sorted_rows], run_starts)
        ends = _compute_symbol_ends(starts, sizes, columns.section_end[first_rows])
        super().__init__(starts, ends)

    def get_names(self, indices: IntArray) -> list[str]:
        """Return the preferred name of each entry in `indices`, or "" for `NO_SYMBOL`."""
        offsets = self._alias_offsets[indices]
        counts = np.where(indices == NO_SYMBOL, 0, self._alias_offsets[indices + 1] - offsets)
        row_array = self._sorted_rows[concatenate_ranges(offsets, counts)]
        alias_names, rows = self._read_names(row_array), row_array.tolist()
        names, end = [], 0
        for count in counts.tolist():
            start, end = end, end + count
            if count == 0:
                names.append("")
            # An exported function is in both tables under the same name.
            elif count == 1 or len(set(alias_names[start:end])) == 1:
                names.append(alias_names[start])
            else:
                aliases = map(
                    self._build_alias, rows[start:end], alias_names[start:end], strict=True
                )
                names.append(min(aliases, key=self._rank_alias).name)
        return names

    def find_clones(self, base_names: Set[str]) -> list[tuple[str, int]]:
        """Return the name and address of each symbol that is one of `base_names` or its clone.

        A base name that has only one symbol may be omitted, and one with a dot, as in Go, is.
        """
        prefixes = {name.encode()[:_NAME_PREFIX_BYTES] for name in base_names if "." not in name}
        if not prefixes or not self._string_tables:
            return []
        # Comparing prefixes first avoids decoding every name of the table.
        rows = np.flatnonzero(self._columns.table_index == 0)
        offsets = self._columns.name_offset[rows]
        texts = self._string_tables[0].gather_prefixes(offsets, _NAME_PREFIX_BYTES)
        texts *= np.logical_and.accumulate((texts != 0) & (texts != ord(".")), axis=1)
        row_prefixes = texts.view(f"S{_NAME_PREFIX_BYTES}").ravel().tolist()
        counts = Counter(row_prefixes)
        prefixes = {prefix for prefix in prefixes if counts.get(prefix, 0) > 1}
        rows = rows[np.fromiter(map(prefixes.__contains__, row_prefixes), bool, len(rows))]
        symbols = zip(self._read_names(rows), self._columns.start[rows].tolist(), strict=True)
        return [(name, start) for name, start in symbols if strip_clone_suffix(name) in base_names]

    def list_aliases(self, index: int) -> list[Alias]:
        """Return all symbols that start at the address of entry `index`."""
        start, end = self._alias_offsets.item(index), self._alias_offsets.item(index + 1)
        rows = self._sorted_rows[start:end]
        return list(map(self._build_alias, rows.tolist(), self._read_names(rows), strict=True))

    def list_name_variants(self, index: int) -> set[str]:
        """Return the names, without arguments, that perf or gprof may print for entry `index`."""
        names = {alias.name for alias in self.list_aliases(index)}
        names |= {name.partition("@")[0] for name in names}
        names |= set(map(strip_clone_suffix, names))
        return {
            strip_arguments(variant)
            for name in names
            for variant in (name, demangle_symbol(name), demangle_full_signature(name))
        }

    def has_name(self, index: int, name: str) -> bool:
        """Return whether `name` is one of the name variants of entry `index`."""
        return strip_arguments(name) in self.list_name_variants(index)

    def has_name_prefix(self, prefix: str) -> bool:
        """Return whether the name of any symbol, defined or not, starts with `prefix`."""
        return any(table.has_prefix(prefix) for table in self._string_tables)

    def _read_names(self, rows: IntArray) -> list[str]:
        tables, columns = self._string_tables, self._columns
        return [
            tables[table_index][name_offset]
            if table_index < len(tables)
            else self._plt.find_stub_name(start, self._get_dynamic_name, self._find_ifunc_name)
            for table_index, name_offset, start in zip(
                columns.table_index[rows].tolist(),
                columns.name_offset[rows].tolist(),
                columns.start[rows].tolist(),
                strict=True,
            )
        ]

    def _build_alias(self, row: int, name: str) -> Alias:
        info = self._columns.info.item(row)
        return Alias(name, self._columns.size.item(row), info >> _BINDING_SHIFT, info & _TYPE_MASK)

    def _get_dynamic_name(self, symbol_index: int) -> str:
        section = self._binary.get_section(".dynsym")
        if section is None:
            return ""
        records = _read_symbol_records(self._binary, section)
        if symbol_index >= len(records):
            return ""
        return self._binary.get_string_table(section)[int(records["st_name"][symbol_index])]

    def _find_ifunc_name(self, address: int) -> str:
        """Return the indirect function, such as `strlen`, whose resolver is at `address`."""
        (index,) = self.find_indices(np.array([address], np.uint64)).tolist()
        if index == NO_SYMBOL or address in self._plt:
            return ""
        ifuncs = [alias for alias in self.list_aliases(index) if alias.type == _STT_GNU_IFUNC]
        if not ifuncs:
            return ""
        return min(
            ifuncs, key=lambda alias: (alias.leading_underscore_count, self._rank_alias(alias))
        ).name
