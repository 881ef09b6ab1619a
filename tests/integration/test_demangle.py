"""Demangled names, compared with c++filt and perf."""

import re

import pytest

from proftools.model.names import strip_arguments
from proftools.symbols.demangle import demangle_full_signature, demangle_symbol
from tests.helpers.executables import read_label_offsets, run_tool, symbolize_names
from tests.helpers.perf_writer import USER, PerfWriter

pytestmark = pytest.mark.usefixtures("build_id_cache")


def test_demangle_libstdcxx_symbols_match_cxxfilt():
    library = run_tool("g++", "-print-file-name=libstdc++.so").strip()
    symbols = re.findall(r"(?m) [TW] (_Z[^@\s]+)", run_tool("nm", "-D", library))
    assert len(symbols) > 1000
    reference_names = run_tool("c++filt", "-i", "-p", input="\n".join(symbols)).splitlines()
    for symbol, name in zip(symbols, reference_names, strict=True):
        # c++filt keeps the arguments of thunks.
        assert name in (demangle_symbol(symbol), strip_arguments(demangle_symbol(symbol)))
    assert (
        list(map(demangle_full_signature, symbols))
        == run_tool("c++filt", "-i", input="\n".join(symbols)).splitlines()
    )


CPP_SOURCE = """#include <algorithm>
#include <map>
#include <string>
#include <vector>
int main() {
    std::map<std::string, std::vector<int>> map;
    for (int i = 0; i < 60000; i++) map[std::to_string(i % 99)].push_back(i * 7919 % 1009);
    for (auto &pair : map)
        std::sort(pair.second.begin(), pair.second.end(), [](auto a, auto b) { return a > b; });
}"""

RUST_SOURCE = """fn main() {
    let mut map = std::collections::HashMap::new();
    for i in 0..60000 { map.entry(format!("{}", i % 99)).or_insert_with(Vec::new).push(i); }
}"""


@pytest.mark.parametrize(
    ("source", "command"),
    [
        (CPP_SOURCE, "g++ app.cc"),
        (RUST_SOURCE, "rustc app.rs"),
        (RUST_SOURCE, "rustc -Csymbol-mangling-version=v0 app.rs"),
    ],
    ids=["c++", "rust", "rust v0"],
)
def test_demangle_cpp_and_rust_names_match_perf_script(tmp_path, source, command):
    (tmp_path / command.split()[-1]).write_text(source)
    run_tool(*command.split(), "-o", "app", cwd=tmp_path)
    # One sample in each function, because a real run would sample only some.
    writer, base = PerfWriter().add_event(), 1 << 32
    writer.add_mmap(1, 7, base, 1 << 28, str(tmp_path / "app"))
    for offset in read_label_offsets(tmp_path / "app").values():
        writer.add_sample(2, 7, [USER, base + offset])
    (data := tmp_path / "perf.data").write_bytes(writer.build_file())
    text = run_tool("perf", "script", "-i", data, "--no-inline", "-F", "ip,sym,dso")
    printed = dict(re.findall(rf"(?m)^\t *(\w+) (.*) \({re.escape(str(tmp_path))}/app\)$", text))
    printed = {
        int(offset, 16): name
        for offset, name in printed.items()
        if "::" in name and "@plt" not in name
    }
    assert len(set(printed.values())) > 100
    assert list(map(strip_arguments, symbolize_names(tmp_path / "app", printed))) == list(
        printed.values()
    )
