"""Disambiguation of inlined functions that have equal names."""

import subprocess

import numpy as np
import pytest

from proftools.model.frames import get_function_key
from proftools.symbols import search_paths
from proftools.symbols.binaries import ModuleIdentity
from proftools.symbols.elf import parser
from proftools.symbols.search_paths import load_elf
from proftools.symbols.symbolizer import Symbolizer
from tests.helpers.commands import require_programs


def compile_program(directory, sources, *flags, compiler="gcc"):
    directory.mkdir(exist_ok=True)
    for name, text in sources.items():
        (directory / name).write_text(text)
    units = [name for name in sources if not name.endswith(".h")]
    subprocess.run(
        [require_programs(compiler), "-g", *flags, *units, "-o", "app"], cwd=directory, check=True
    )
    return directory / "app"


def list_call_paths(executable):
    """Return the distinct sequences of a function and the functions inlined into it."""
    text = load_elf(str(executable)).get_section(".text")
    symbolizer = Symbolizer(inline=True)
    result = symbolizer.symbolize(
        ModuleIdentity(str(executable)), np.arange(text.offset, text.offset + text.size)
    )
    assert symbolizer.notes == []
    return result.frame_lists


LAMBDAS = """volatile double sink;
template <class F> static inline void repeat(long n, F f) { for (long i = 0; i < n; i++) f(i); }
namespace {
struct Reader { void step() { sink = sink + 3; } };
struct Writer { void step() { sink = sink * 5; } };
}
__attribute__((noinline)) void parse(long n) {
  repeat(n, [](long i) { sink = sink * 0.5 + i; });
  repeat(n, [](long i) { sink = sink * 0.75 + i; });
  Reader().step();
}
__attribute__((noinline)) void render(long n) {
  repeat(n, [](long i) { sink = sink * 0.25 - i; });
  Writer().step();
}
int main(int count, char **) { parse(count); render(count); }
"""


@pytest.mark.parametrize("debug_flag", ["-gdwarf-4", "-gdwarf-5", "-gz"])
def test_inlined_local_cpp_functions_get_qualified_names(tmp_path, debug_flag):
    executable = compile_program(tmp_path, {"app.cpp": LAMBDAS}, "-O2", debug_flag, compiler="g++")
    inline_stacks = list_call_paths(executable)
    names = {frame.name for frames in inline_stacks for frame in frames[1:]}
    assert {name for name in names if not name.startswith("repeat<")} == {
        "parse::{lambda#1}::operator()",
        "parse::{lambda#2}::operator()",
        "render::{lambda#1}::operator()",
        "(anonymous namespace)::Reader::step",
        "(anonymous namespace)::Writer::step",
    }


def test_inlined_names_from_mapped_sections_equal_those_from_copies(tmp_path, monkeypatch):
    executable = compile_program(tmp_path, {"app.cpp": LAMBDAS}, "-O2", "-g", compiler="g++")
    expected = list_call_paths(executable)
    assert any("lambda#2" in frame.name for frames in expected for frame in frames)
    monkeypatch.setattr(search_paths, "_MIN_MMAP_BYTES", 0)
    monkeypatch.setattr(parser, "_MIN_VIEW_BYTES", 0)
    assert list_call_paths(executable) == expected


@pytest.mark.parametrize("suffix", ["c", "cpp"])
def test_inlined_static_functions_are_identified_by_declaration(tmp_path, suffix):
    def build_unit(name, factor):
        return f"""#include "common.h"
static inline void step(void) {{ sink = sink * {factor}; }}
void {name}(void) {{ step(); shared(); }}
"""

    sources = {
        "common.h": "extern volatile long sink; static inline void shared(void) { sink++; }\n",
        f"first.{suffix}": build_unit("first", 3),
        f"second.{suffix}": build_unit("second", 7),
        f"main.{suffix}": "volatile long sink; int main() {}",
    }
    inline_stacks = list_call_paths(compile_program(tmp_path, sources, "-O2"))
    functions = {get_function_key(frame) for frames in inline_stacks for frame in frames[1:]}
    assert sorted(name for name, _, _ in functions) == ["shared", "step", "step"]


SORT_WITH_LAMBDA = """#include <algorithm>
long values[1000];
int main(int count, char **) {
  std::sort(values, values + count, [](long a, long b) { return a > b; });
}
"""


def test_inlined_template_in_header_has_its_scope_in_every_host(tmp_path):
    executable = compile_program(tmp_path, {"app.cpp": SORT_WITH_LAMBDA}, "-O2", compiler="g++")
    text = load_elf(str(executable)).get_section(".text")
    # GNU addr2line gives a host its mangled name after a query in the host's own code.
    offsets = np.arange(text.offset, text.offset + text.size)
    stacks = Symbolizer(inline=True).symbolize(ModuleIdentity(str(executable)), offsets)
    is_inlined = np.array([len(frames) > 1 for frames in stacks.frame_lists])[stacks.ids]
    result = Symbolizer(inline=True).symbolize(ModuleIdentity(str(executable)), offsets[is_inlined])
    names = {frame.name for frames in result.frame_lists for frame in frames[1:]}
    assert {name.partition("<")[0] for name in names if "__unguarded_partition<" in name} == {
        "std::__unguarded_partition"
    }
