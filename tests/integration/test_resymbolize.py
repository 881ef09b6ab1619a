"""Source lines and inlined functions for the output of `perf script`."""

import re
import shutil

import pytest

from proftools.symbols.printed_modules import is_c_binary
from proftools.symbols.symbolizer import Symbolizer
from tests.helpers.commands import (
    get_folded_stacks,
    read_from_bytes,
    record_with_perf,
)
from tests.helpers.executables import compile_program, read_label_offsets, run_tool

pytestmark = pytest.mark.usefixtures("build_id_cache")


@pytest.fixture(scope="module")
def original_binary(tmp_path_factory):
    return compile_program(tmp_path_factory.mktemp("original"))


@pytest.fixture
def executable(original_binary, tmp_path):
    return shutil.copy(original_binary, tmp_path / "app")


@pytest.mark.parametrize("flags", ["-pie", "-no-pie"])
@pytest.mark.parametrize("callchain_flags", [["-g"], []], ids=["callchains", "no callchains"])
def test_resymbolize_adds_inlined_frames_lines_and_elf_addresses(tmp_path, flags, callchain_flags):
    executable = compile_program(tmp_path, flags, "-O0")
    data = record_with_perf(tmp_path, "-e", "cpu-clock:u", *callchain_flags, "./app", "30000000")
    text = run_tool("perf", "script", "-i", data, "--no-inline")
    profile = read_from_bytes(text, inline=True, lines=True, addresses=True)
    stacks = get_folded_stacks(profile, lines=True)
    # The call on line 11 returns to the first instruction of line 12.
    leaf_pattern = r"internal:app.c:8;inner\S*:app.c:5\S*$"
    if callchain_flags:
        leaf_pattern = "exported:app.c:11;" + leaf_pattern
    assert re.search(leaf_pattern, re.sub(r"/[^;]*/", "", max(stacks, key=stacks.get)))
    start, size = (
        int(digits, 16)
        for digits in re.search(
            r"(\w+) (\w+) t internal", run_tool("nm", "-S", executable)
        ).groups()
    )
    assert all(
        start <= frame.address < start + size
        for frame in profile.frames
        if frame.name in ("internal", "inner")
    )

    compile_program(tmp_path, flags, "-O0", "-Dinternal=renamed")
    stale = read_from_bytes(text, inline=True, lines=True)
    assert "inner" not in {frame.name for frame in stale.frames}
    assert any(note.startswith(f"{executable} differs") for note in stale.notes)


def test_resymbolize_inlined_frames_are_not_duplicated(tmp_path):
    compile_program(tmp_path, "-O0")
    data = record_with_perf(
        tmp_path, "-e", "cpu-clock:u", "--call-graph", "dwarf", "./app", "30000000"
    )
    text = run_tool("perf", "script", "-i", data, "--inline")
    assert "inner" in text
    profile = read_from_bytes(text, inline=True, lines=True)
    stacks = get_folded_stacks(profile)
    assert re.search(r";main;exported;internal;inner(_\[i\])?$", max(stacks, key=stacks.get))
    assert 5 in {frame.line for frame in profile.frames if frame.name == "inner"}


@pytest.mark.parametrize("stub_name", ["_init", ".plt"])
def test_resymbolize_misnamed_plt_stub_does_not_reject_binary(executable, stub_name):
    offsets = read_label_offsets(executable)
    text = "".join(
        f"app 1 1.000000: 1 cpu-clock:\n\t{offsets[label]:16x} {name}+0x0 ({executable})\n\n"
        for label, name in (("exported", "exported"), ("puts@plt", stub_name))
    )
    frames = read_from_bytes(text, inline=True, lines=True).frames
    assert {frame.line for frame in frames if frame.name == "exported"} == {10}


@pytest.mark.parametrize(
    ("compiler", "suffix", "function_count", "expected"),
    [("gcc", ".c", 1100, True), ("g++", ".cpp", 1100, False), ("g++", ".cpp", 0, False)],
)
def test_is_c_binary_requires_many_symbols_without_mangled_names(
    tmp_path, compiler, suffix, function_count, expected
):
    functions = "".join(f"void f{index}(void) {{}}\n" for index in range(function_count))
    source = functions + "int main(void) { return 0; }\n"
    executable = compile_program(tmp_path, "-O0", source=source, suffix=suffix, compiler=compiler)
    assert is_c_binary(str(executable), Symbolizer()) == expected


def test_resymbolize_keeps_static_functions_of_two_files_apart(tmp_path):
    source = "static void work(void) {}\nint ENTRY(void) { work(); return 0; }\n"
    other = compile_program(tmp_path, "-O0", "-c", "-DENTRY=other", name="other", source=source)
    executable = compile_program(tmp_path, "-O0", other, "-DENTRY=main", source=source)
    listing = run_tool("objdump", "-dF", executable)
    text = "".join(
        f"app 1 1.000000: 1 cpu-clock:\n\t{int(offset, 16):16x} work+0x0 ({executable})\n\n"
        for offset in re.findall(r"<work> \(File Offset: (\w+)\):", listing)
    )
    frames = read_from_bytes(text, inline=True).frames
    assert {frame.disambiguator for frame in frames if frame.name == "work"} == {0, 1}
