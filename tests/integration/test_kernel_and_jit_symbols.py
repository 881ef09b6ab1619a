"""Kernel and JIT function names from the running kernel and from Node.js."""

import re
import subprocess
from pathlib import Path

import numpy as np
import pytest

from proftools.symbols.demangle import demangle_symbol
from proftools.symbols.kernel import identify_running_kernel
from proftools.symbols.symbolizer import Symbolizer
from tests.helpers.commands import record_with_perf, require_programs, skip_or_fail

BUILD_ID = "ab" * 20


def get_frame_names(result):
    return [result.frame_lists[index][0].name for index in result.ids]


def symbolize_kernel_names(symbolizer, *addresses):
    return get_frame_names(symbolizer.symbolize_kernel(np.array(addresses, np.uint64)))


@pytest.fixture(autouse=True)
def cached_kallsyms(tmp_path, monkeypatch):
    monkeypatch.setenv("PERF_BUILDID_DIR", str(tmp_path))
    entry = tmp_path / ".build-id" / BUILD_ID[:2] / BUILD_ID[2:]
    entry.mkdir(parents=True)
    return entry / "kallsyms"


def test_kernel_names_match_perf_script(tmp_path):
    data = record_with_perf(
        tmp_path, "-e", "cpu-clock", "-g", "dd", "if=/dev/zero", "of=/dev/null", "count=200000"
    )
    argv = ["perf", "script", "-i", data, "--kallsyms", "/proc/kallsyms", "-F", "ip,sym,dso"]
    text = subprocess.check_output(argv, text=True)
    printed = dict(re.findall(r"(?m)^\t(\w+) (\w\S*) \(\[kernel.kallsyms\]\)$", text))
    # Code generated at run time is after `_etext`, and perf gives it the last symbol's name.
    (end,) = re.findall(r"(?m)^(\w+) . _etext$", Path("/proc/kallsyms").read_text())
    printed = {address: name for address, name in printed.items() if address < end}
    if not printed:
        skip_or_fail("this user may not read kernel addresses")
    actual = symbolize_kernel_names(
        Symbolizer(kernel=identify_running_kernel()), *(int(address, 16) for address in printed)
    )
    assert actual == [demangle_symbol(name) for name in printed.values()]


def test_jit_map_from_node_names_function(tmp_path):
    script = "function hot(n) { return n + 1 } for (let i = 0; i < 1e6; i++) hot(i);"
    script += "console.log(process.pid)"
    pid = int(
        subprocess.check_output(
            [require_programs("node"), "--perf-basic-prof", "-e", script], cwd=tmp_path
        )
    )
    path = Path(f"/tmp/perf-{pid}.map")
    try:
        start, _, name = [line for line in path.read_text().splitlines() if "hot " in line][
            -1
        ].split(" ", 2)
        ((frame,),) = Symbolizer().symbolize_jit(pid, np.array([int(start, 16)])).frame_lists
        assert frame.raw_name == name
        assert frame.name.startswith("JS:hot ")
    finally:
        path.unlink()
