"""Notes and errors give advice that applies to the input."""

from dataclasses import replace

import pytest

import proftools
from proftools.analysis.diagnostics import build_quality_notes
from proftools.errors import UnsupportedError
from tests.helpers.commands import (
    DATA,
    read_from_bytes,
)


def build_perf_text(function="f", module="/no/app", location=None):
    text = f"app 1 1.000000: 1 cpu-clock:\n\t{1:16x} {function} ({module})\n"
    return (text + (f"  {location}\n" if location else "") + "\n").encode()


def test_lines_method_without_loaded_lines_names_parameter():
    with pytest.raises(UnsupportedError, match="lines=True"):
        proftools.load(DATA / "formats" / "recursion.callgrind").lines()


@pytest.mark.parametrize(
    ("cpu_seconds", "expected_advice", "unexpected_advice"),
    [("0.004", "--wall", "longer"), ("1.9", "longer", "--wall")],
)
def test_few_samples_advice_depends_on_cpu_time(cpu_seconds, expected_advice, unexpected_advice):
    metadata = {"elapsed_seconds": "2.0", "cpu_seconds": cpu_seconds}
    note = build_quality_notes(replace(read_from_bytes(build_perf_text()), metadata=metadata))[0]
    assert expected_advice in note
    assert unexpected_advice not in note


@pytest.mark.parametrize(
    ("module", "expected_advice"),
    [
        ("[kernel.kallsyms]", "/proc/kallsyms"),
        ("/tmp/perf-1.map", "perf map"),
        ("/no/libfoo.so", "debug symbols of libfoo.so"),
    ],
)
def test_missing_symbols_advice_depends_on_module(module, expected_advice):
    assert (
        expected_advice
        in build_quality_notes(read_from_bytes(build_perf_text("[unknown]", module)))[-1]
    )
