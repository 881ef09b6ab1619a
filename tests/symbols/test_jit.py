"""JIT function names from perf map files."""

import os

import numpy as np

from proftools.symbols.symbolizer import Symbolizer


def get_frame_names(result):
    return [result.frame_lists[index][0].name for index in result.ids]


def symbolize_jit_names(directory, text, *addresses):
    (directory / "perf-0.map").write_bytes(text)
    return get_frame_names(
        Symbolizer([str(directory)]).symbolize_jit(0, np.array(addresses, np.uint64))
    )


def test_jit_map_reused_address_has_latest_name(tmp_path):
    text = b"1000 100 old\nnonsense\n0x1040 0x10 JS:*f /a b.js:1\r\n2000 0 empty\n3000 8 caf\xe9"
    expected = ["old", "JS:f /a b.js:1", "old", "[perf-0.map]", "[perf-0.map]", "caf\\xe9"]
    assert (
        symbolize_jit_names(tmp_path, text, 0x103F, 0x1040, 0x1050, 0x1100, 0x2000, 0x3007)
        == expected
    )


def test_jit_map_zero_padded_java_entries_are_parsed(tmp_path):
    text = b"0x00007fea80ec71a0 0x0000000000000200 int J.f(int)\n"
    names = symbolize_jit_names(tmp_path, text, 0x7FEA80EC739F, 0x7FEA80EC73A0)
    assert names == ["int J.f(int)", "[perf-0.map]"]


def test_jit_map_missing_adds_note():
    symbolizer = Symbolizer()
    symbolizer.symbolize_jit(0, np.array([1]))
    assert "perf-PID.map is missing" in symbolizer.notes[0]


def test_jit_map_fifo_is_not_opened(tmp_path):
    os.mkfifo(tmp_path / "perf-0.map")
    assert get_frame_names(Symbolizer([str(tmp_path)]).symbolize_jit(0, np.array([1]))) == [
        "[perf-0.map]"
    ]
