"""Reading pprof files from Go, and files with negative, zero and repeated values."""

import gzip

import pytest

from proftools.errors import InputError
from proftools.formats.pprof import build_message_class
from tests.helpers.commands import (
    get_folded_stacks,
    read_from_bytes,
)
from tests.helpers.format_fixtures import (
    get_function_costs,
    read_fixture,
)


def build_pprof(type_names, rows, default_index=None):
    """Return a profile with one sample in the function `main` for each of `rows`."""
    message = build_message_class()()
    message.string_table.extend([b"", b"main", b"bytes", *map(str.encode, type_names)])
    for index in range(len(type_names)):
        message.sample_type.add(type=3 + index, unit=2)
    if default_index is not None:
        message.default_sample_type = 3 + default_index
    message.function.add(id=1, name=1)
    message.location.add(id=1, line=[{"function_id": 1}])
    for values in rows:
        message.sample.add(location_id=[1], value=values)
    return message.SerializeToString()


def test_read_go_profile_has_inlined_frames_labels_and_counts():
    profile = read_from_bytes(read_fixture("go_cpu.pb.gz"))
    assert (
        (profile.metric.name, profile.metric.unit, profile.metric.total),
        profile.sample_count,
    ) == (("cpu", "nanoseconds", 330_000_000), 33)
    assert get_function_costs(profile)["main.checksum"][:2] == (170_000_000, 330_000_000)
    assert {frame.name for frame in profile.frames if frame.inlined} == {"main.mix"}
    assert (
        sum(w for stack, w in get_folded_stacks(profile).items() if stack.startswith("worker;"))
        == 220e6
    )
    heap_metric = read_from_bytes(read_fixture("go_heap.pb.gz")).metric
    assert (heap_metric.name, heap_metric.unit) == ("inuse_space", "bytes")


@pytest.mark.parametrize("default_index", [None, 0, 1])
def test_read_delta_heap_splits_signed_type(default_index):
    profile = read_from_bytes(build_pprof(["alloc", "inuse"], [[24, 8], [0, -5]], default_index))
    totals = {metric.name: metric.total for metric in profile.metrics}
    assert totals == {"alloc": 24, "inuse_increase": 8, "inuse_decrease": 5}
    assert profile.metric.name == "alloc"


@pytest.mark.parametrize("default_index", [None, 2])
def test_read_default_type_without_cost_selects_another(default_index):
    assert (
        read_from_bytes(build_pprof(["a", "b", "c"], [[1, 2, 0]], default_index)).metric.name == "b"
    )


def test_read_repeated_samples_sums_values():
    samples = build_message_class()(sample=[{"location_id": [1], "value": [3]}]).SerializeToString()
    assert get_folded_stacks(read_from_bytes(build_pprof(["a"], [[1]]) + samples * 200_000)) == {
        "main": 600_001
    }


def test_read_empty_samples_is_rejected():
    with pytest.raises(InputError, match="one value for each sample type"):
        read_from_bytes(gzip.compress(build_pprof(["a"], []) + b"\x12\x00" * 200_000))


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"string_table": [b"a"] * 600_000}, "most of them duplicates"),
        ({"sample": [{"value": [1], "label": [{}] * 600_000}]}, "labels per sample"),
    ],
    ids=["strings", "labels"],
)
def test_read_repeated_strings_or_labels_is_rejected(fields, expected):
    with pytest.raises(InputError, match=expected):
        read_from_bytes(
            build_pprof(["a"], [[1]]) + build_message_class()(**fields).SerializeToString()
        )
