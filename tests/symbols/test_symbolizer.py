"""Symbol lookup, and the handling of missing or corrupt files."""

import os

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from proftools.errors import InputError
from proftools.symbols.binaries import ModuleIdentity
from proftools.symbols.elf.file import ElfImage
from proftools.symbols.elf.symbols import ElfSymbols
from proftools.symbols.search_paths import SymbolSearchPath
from proftools.symbols.source_files import SourceFiles
from proftools.symbols.symbol_table import SymbolTable
from proftools.symbols.symbolizer import Symbolizer
from tests.helpers.commands import (
    DATA,
)
from tests.helpers.executables import symbolize_names


@given(st.dictionaries(st.integers(0, 60), st.integers(0, 25)))
def test_symbol_table_random_ranges_returns_covering_symbol(sizes):
    starts = np.array(sorted(sizes), np.uint64)
    ends = starts + np.array([sizes[start] for start in sorted(sizes)], np.uint64)
    for address, index in enumerate(SymbolTable(starts, ends).find_indices(np.arange(90))):
        covering = np.flatnonzero((starts <= address) & (address < ends))
        assert index in (covering if len(covering) else [-1])


def test_symbolize_non_regular_file_is_not_opened(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    symbolizer = Symbolizer()
    for path in (tmp_path / "pipe", tmp_path, tmp_path / "absent", "a\0b"):
        assert symbolize_names(path, [4096], symbolizer) == [f"[{os.path.basename(path)}]"]
    assert len(symbolizer.notes) == 4
    with pytest.raises(InputError, match="is not a directory"):
        Symbolizer([str(tmp_path / "absent")])


def test_notes_many_missing_binaries_are_summarized():
    symbolizer = Symbolizer()
    for path in ["[heap]", "//anon", *(f"/absent/lib{n}.so" for n in range(30))]:
        symbolizer.open_binary(ModuleIdentity(path))
    assert symbolizer.notes[0].startswith("/absent/lib0.so is missing")
    assert symbolizer.notes[5:] == ["25 more binaries are missing or differ"]


VALID_ELF = (DATA / "gmon" / "x86_64-cxx" / "prog").read_bytes()


@pytest.mark.filterwarnings("error")
@given(
    st.lists(
        st.tuples(st.integers(4, 2500) | st.integers(-7000, -1), st.sampled_from([0, 1, 127, 255])),
        max_size=200,
    ),
    st.none() | st.integers(0, len(VALID_ELF)),
)
def test_elf_image_corrupt_file_is_rejected_or_read_without_error(changes, length):
    data = bytearray(VALID_ELF)
    for position, value in changes:
        data[position] = value
    try:
        elf = ElfImage(bytes(data[:length]), "corrupt")
    except InputError:
        return
    symbols = ElfSymbols(elf, elf)
    indices = np.unique(symbols.find_indices(elf.convert_file_offsets(np.arange(0, len(data), 4))))
    assert len(symbols.get_names(indices)) == len(indices)


@pytest.mark.parametrize(("size", "message"), [(0, "is empty"), (65 << 20, "too large")])
def test_source_file_empty_or_too_large_is_not_reported_missing(tmp_path, size, message):
    with open(tmp_path / "a.c", "wb") as file:
        file.truncate(size)
    files = SourceFiles(None, [], SymbolSearchPath())
    assert files.read_lines(str(tmp_path / "a.c")) is None
    assert message in files.notes[0]
