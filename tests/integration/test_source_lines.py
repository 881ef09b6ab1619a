"""Source lines and inlined functions from addr2line."""

import re
import shutil

import numpy as np
import pytest

from proftools.symbols.binaries import ModuleIdentity
from proftools.symbols.elf.debug_ranges import DebugRanges
from proftools.symbols.search_paths import load_elf
from proftools.symbols.symbolizer import Symbolizer
from tests.helpers.commands import (
    require_programs,
)
from tests.helpers.executables import compile_program, read_label_offsets, run_tool, symbolize_names

pytestmark = pytest.mark.usefixtures("build_id_cache")


@pytest.fixture(scope="module")
def original_binary(tmp_path_factory):
    return compile_program(tmp_path_factory.mktemp("original"))


@pytest.fixture
def executable(original_binary, tmp_path):
    return shutil.copy(original_binary, tmp_path / "app")


def test_symbolize_modules_runs_addr2line_once_per_module(
    executable, original_binary, tmp_path, monkeypatch
):
    (tmp_path / "bin").mkdir()
    wrapper = tmp_path / "bin/addr2line"
    wrapper.write_text(
        f'#!/bin/sh\necho run >> "{tmp_path}/runs"\nexec {require_programs("addr2line")} "$@"\n'
    )
    wrapper.chmod(0o755)
    offsets = read_label_offsets(executable)
    monkeypatch.setenv("PATH", str(wrapper.parent))
    file_offsets = {
        ModuleIdentity(str(path)): np.arange(offsets["internal"], offsets["exported"])
        for path in (executable, original_binary)
    }
    for result in Symbolizer(lines=True, inline=True).symbolize_modules(file_offsets).values():
        inline_stacks = {
            tuple((frame.name, frame.line, frame.inlined) for frame in frames)
            for frames in result.frame_lists
        }
        assert (("internal", 8, False), ("inner", 5, True)) in inline_stacks
        assert all(len({frame.module for frame in frames}) == 1 for frames in result.frame_lists)
    assert (tmp_path / "runs").read_text() == "run\nrun\n"
    outer_frames = Symbolizer(lines=True).symbolize(
        ModuleIdentity(str(executable)), file_offsets[ModuleIdentity(str(executable))]
    )
    assert {frame.line for (frame,) in outer_frames.frame_lists} - {7, 9} == {8}


def test_inline_frames_without_binutils_use_llvm_or_add_note(executable, tmp_path, monkeypatch):
    offsets, llvm = read_label_offsets(executable), require_programs("llvm-addr2line")
    body = range(offsets["internal"], offsets["exported"])
    expected = symbolize_names(executable, body, Symbolizer(inline=True))
    assert "internal;inner" in expected
    monkeypatch.setenv("PATH", str(tmp_path))
    symbolizer = Symbolizer(inline=True)
    assert set(symbolize_names(executable, body, symbolizer)) == {"internal"}
    assert "install binutils" in symbolizer.notes[0]
    (tmp_path / "llvm-addr2line").symlink_to(llvm)
    assert symbolize_names(executable, body, Symbolizer(inline=True)) == expected


LOCAL_FUNCTIONS = """volatile long sink;
namespace {
inline __attribute__((always_inline)) void guest() { sink = sink * 3; }
__attribute__((noipa)) void host() { sink = 1; guest(); sink = 2; }
}
int main() { host(); }
"""


def test_inline_local_cpp_functions_keep_their_names(tmp_path):
    executable = compile_program(tmp_path, source=LOCAL_FUNCTIONS, suffix=".cpp", compiler="g++")
    labels = read_label_offsets(executable)
    start, outer_name = labels["_ZN12_GLOBAL__N_14hostEv"], "(anonymous namespace)::host()"
    symbolizer = Symbolizer(inline=True)
    symbolizer.debug_names = True
    assert set(symbolize_names(executable, range(start, labels["main"]), symbolizer)) == {
        outer_name,
        f"{outer_name};(anonymous namespace)::guest",
    }
    inner = start + symbolize_names(executable, range(start, labels["main"]), symbolizer).index(
        f"{outer_name};(anonymous namespace)::guest"
    )
    assert symbolize_names(executable, [inner], symbolizer) == [
        f"{outer_name};(anonymous namespace)::guest"
    ]


SPLIT_INLINED_CODE = """volatile long sink;
static inline __attribute__((always_inline)) void guest(int n) {
    if (__builtin_expect(n == 7, 0)) { sink = 3; sink = 4; }
    sink = 5;
}
__attribute__((noinline)) void host(int n) { sink = 1; guest(n); sink = 2; }
int main(int argc, char **argv) { host(argc); }
"""


def test_inline_clang_function_with_several_ranges_is_found(tmp_path):
    require_programs("llvm-addr2line")
    executable = compile_program(tmp_path, "-gdwarf-5", source=SPLIT_INLINED_CODE, compiler="clang")
    labels = read_label_offsets(executable)
    body = range(labels["host"], labels["main"])
    assert "host;guest" in symbolize_names(executable, body, Symbolizer(inline=True))


@pytest.mark.parametrize("flags", [(), ("-gz",), ("-gdwarf64",)])
def test_select_covered_addresses_filters_only_with_complete_index(tmp_path, flags):
    executable = compile_program(tmp_path, *flags)
    elf, labels = load_elf(str(executable)), read_label_offsets(executable)
    start, main = elf.convert_file_offsets(np.array([labels["_start"], labels["main"]])).tolist()
    assert DebugRanges(elf).select_covered([start, main]) == ([start, main] if flags else [main])


def test_source_lines_of_unindexed_unit_are_found(tmp_path):
    other = compile_program(
        tmp_path, "-c", source="int other(int n) { return n + 1; }", name="other"
    )
    run_tool("objcopy", "-R", ".debug_aranges", "-R", ".rela.debug_aranges", other)
    executable = compile_program(tmp_path, other)
    result = Symbolizer(lines=True).symbolize(
        ModuleIdentity(str(executable)), np.array([read_label_offsets(executable)["other"]])
    )
    assert result.frame_lists[0][0].line == 1
    elf, labels = load_elf(str(executable)), read_label_offsets(executable)
    offsets = np.array([labels["_start"], labels["main"], labels["other"]])
    start, *covered = elf.convert_file_offsets(offsets).tolist()
    assert DebugRanges(elf).select_covered([start, *covered]) == covered


def test_source_lines_ignore_llvm_options_in_environment(executable, tmp_path, monkeypatch):
    file_offsets = np.array([read_label_offsets(executable)["exported"]])
    (tmp_path / "llvm-addr2line").symlink_to(require_programs("llvm-addr2line"))
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("LLVM_ADDR2LINE_OPTS", "--pretty-print")
    assert (
        Symbolizer(lines=True)
        .symbolize(ModuleIdentity(str(executable)), file_offsets)
        .frame_lists[0][0]
        .line
        == 10
    )


STATIC_FUNCTIONS = """#include "shared.h"
static __attribute__((noipa)) int work(int n) { return n * FACTOR; }
int ENTRY(int n) { return work(n) + helper(n); }
"""


@pytest.mark.parametrize("inline", [False, True])
@pytest.mark.parametrize(("suffix", "compiler"), [(".c", "gcc"), (".cpp", "g++")])
def test_static_functions_differ_by_defining_file(tmp_path, suffix, compiler, inline):
    require_programs("llvm-addr2line")
    header = "static __attribute__((noipa)) int helper(int n) { return n + 5; }\n"
    (tmp_path / "shared.h").write_text(header)
    language = {"source": STATIC_FUNCTIONS, "suffix": suffix, "compiler": compiler}
    other = compile_program(tmp_path, "-c", "-DENTRY=other", "-DFACTOR=3", name="other", **language)
    executable = compile_program(tmp_path, other, "-w", "-DENTRY=main", "-DFACTOR=7", **language)
    listing = run_tool("objdump", "-dF", executable)
    offsets = re.findall(r"(?m)^\w+ <\w*(?:work|helper)\w*> \(File Offset: (\w+)\):$", listing)
    assert len(offsets) == 4
    result = Symbolizer(inline=inline).symbolize(
        ModuleIdentity(str(executable)), np.array([int(offset, 16) for offset in offsets])
    )
    functions = {(frame.name[:4], frame.disambiguator) for (frame,) in result.frame_lists}
    assert functions == {("work", 0), ("work", 1), ("help", 0)}


PARTLY_INLINED_FUNCTION = """static inline __attribute__((always_inline)) int work(int n) {
    __asm__ volatile("nop");
    return n * 3;
}
int (*POINTER)(int) = work;
int ENTRY(int n) { return work(n) + 1; }
"""


@pytest.mark.parametrize("inline", [False, True])
def test_static_function_number_is_independent_of_other_samples(tmp_path, inline):
    def list_flags(name):
        return "-O1", "-w", f"-DENTRY={name}", f"-DPOINTER={name}_pointer"

    source = PARTLY_INLINED_FUNCTION
    other = compile_program(tmp_path, "-c", *list_flags("other"), name="other", source=source)
    executable = compile_program(tmp_path, other, *list_flags("main"), source=source)
    listing = run_tool("objdump", "-dF", executable)
    offsets = re.findall(r"(?m)^\w+ <(?:work|main|other)> \(File Offset: (\w+)\):$", listing)
    assert len(offsets) == 4
    numbers_by_file = {}
    for offset in offsets:
        ((*_, frame),) = (
            Symbolizer(inline=inline, lines=True)
            .symbolize(ModuleIdentity(str(executable)), np.array([int(offset, 16)]))
            .frame_lists
        )
        if frame.name == "work":
            numbers_by_file.setdefault(frame.file, []).append(frame.disambiguator)
    copy_count = 2 if inline else 1
    assert sorted(numbers_by_file.values()) == [[0] * copy_count, [1] * copy_count]


def test_source_lines_of_first_function_in_header_name_that_header(tmp_path):
    require_programs("llvm-addr2line")
    (tmp_path / "shared.h").write_text("\n\nint helper(int n) { return n + 5; }\n")
    source = '#include "shared.h"\nint main(int argc, char **argv) { return helper(argc); }\n'
    executable = compile_program(tmp_path, "-gdwarf-5", source=source)
    result = Symbolizer(lines=True).symbolize(
        ModuleIdentity(str(executable)), np.array([read_label_offsets(executable)["helper"]])
    )
    ((frame,),) = result.frame_lists
    assert (frame.file, frame.line) == (str(tmp_path / "shared.h"), 3)
