"""The units of counters, which the chart, the report and the Firefox Profiler export share."""

from dataclasses import replace

import pytest

from proftools.model.counter_units import infer_counter_unit
from proftools.model.memory import make_memory_counter
from proftools.model.profile import Counter
from proftools.writers.firefox.timeline import build_counter
from proftools.writers.html.timeline import TimeGrid, encode_timeline
from tests.helpers.commands import read_from_bytes


@pytest.mark.parametrize(
    ("category", "name", "description", "expected"),
    [
        ("Memory", "Used", "Memory used by system", "bytes"),
        ("Memory", "Used", "Memory used by process", "pages"),
        ("Memory", "malloc", "Amount of allocated memory", "bytes"),
        ("Storage", "Read", "Bytes so far", "bytes"),
        ("cache", "used_bytes", "", "bytes"),
        ("CPU Percent", "Total CPU 0", "Total CPU usage 0", "%"),
        ("Battery", "Charge (%)", "", "%"),
        ("RAPL", "Package Watt", "", "W"),
        ("Memory", "Page faults", "", None),
        ("v8", "heap objects", "", None),
        ("Memory", "Resident", "Kilobytes", None),
        ("Network", "Received", "Bytes per second", None),
        ("Heap", "Blocks over 512 bytes", "", None),
        ("Server", "Latency", "99th percentile", None),
        ("Server", "99% latency", "", None),
        ("Cache", "Hits", "Percent of bytes", None),
    ],
)
def test_infer_counter_unit_returns_only_stated_unit(category, name, description, expected):
    assert infer_counter_unit(category, name, description) == expected


def test_encode_timeline_sysprof_process_memory_is_in_pages():
    counter = Counter("Memory", "Used", "Memory used by process", [0, 5], [2048, 4096])
    profile = replace(read_from_bytes(b"main 1\n"), counters=(counter,))
    timeline, _ = encode_timeline(profile, TimeGrid(0, 0, 10, 1))
    assert timeline["counters"][0]["scales"] == [(1.0, "pages")]


def test_build_counter_heap_size_is_in_bytes():
    counter = make_memory_counter("heap size", [0], [2048])
    assert build_counter(counter, 0, "1")["display"]["unit"] == "bytes"
