"""pprof labels: selection, grouping, listing and export."""

import gzip
import io
import json
import random
from collections import Counter

import pytest

import proftools
from proftools.formats.pprof import build_message_class
from tests.helpers.commands import get_folded_stacks, run_top_json, write_to_bytes
from tests.helpers.pprof_builder import build_pprof

SAMPLES = [
    ("main;parse", 10, {"tenant": "a", "route": "get"}),
    ("main;parse", 20, {"tenant": "b", "route": "get"}),
    ("main;store", 40, {"tenant": "a", "route": "put", "bytes": 512}),
    ("main", 5, {}),
]


def load_samples(samples=SAMPLES, **filters):
    return proftools.load(io.BytesIO(build_pprof(samples)), **filters)


@pytest.mark.parametrize(
    ("selectors", "expected"),
    [
        ("tenant=a", {"main;parse": 10, "main;store": 40}),
        (["tenant=a", "tenant=b"], {"main;parse": 30, "main;store": 40}),
        (["tenant=a", "route=get"], {"main;parse": 10}),
        ("bytes=512", {"main;store": 40}),
    ],
)
def test_label_filter_matches_any_value_of_every_key(selectors, expected):
    profile = load_samples(label=selectors)
    assert get_folded_stacks(profile) == expected
    assert profile.metric.total == 75


@pytest.mark.parametrize(
    ("filters", "message"),
    [
        ({"label": "tenant=c"}, "the values are a, b"),
        ({"label": "user=c"}, "the keys are bytes, route, tenant"),
        ({"group_by": "label:user"}, "the keys are bytes, route, tenant"),
        ({"label": "tenant"}, "KEY=VALUE, got 'tenant'"),
        ({"group_by": "label:"}, "label:KEY, got 'label:'"),
        ({"thread": "main"}, "name their thread"),
    ],
)
def test_label_filter_without_match_lists_choices(filters, message):
    with pytest.raises(proftools.ProftoolsError, match=message):
        load_samples(**filters)


def test_group_by_label_adds_root_frame():
    assert get_folded_stacks(load_samples(group_by="label:tenant")) == {
        "tenant=(none);main": 5,
        "tenant=a;main;parse": 10,
        "tenant=a;main;store": 40,
        "tenant=b;main;parse": 20,
    }


def test_top_group_by_label_lists_values():
    rows = run_top_json("--group-by", "label:tenant", stdin=build_pprof(SAMPLES))["functions"]
    actual = [(row["name"], row["total"]) for row in rows]
    assert actual == [("tenant=a", 50), ("tenant=b", 20), ("tenant=(none)", 5)]


@pytest.mark.parametrize("seed", range(10))
def test_label_totals_agree_in_info_filter_and_grouping(seed):
    generator = random.Random(seed)
    samples = [
        (
            ";".join(generator.choices("abc", k=generator.randint(1, 4))),
            generator.randint(1, 99),
            {"key": generator.choice("xyz")},
        )
        for _ in range(30)
    ]
    expected = Counter()
    for _, weight, labels in samples:
        expected[labels["key"]] += weight
    profile = load_samples(samples)
    assert {row["value"]: row["total"] for row in profile.info()["labels"]} == expected
    totals = {row["name"]: row["total"] for row in profile.filter(group_by="label:key").functions()}
    for value, weight in expected.items():
        assert totals[f"key={value}"] == weight
        assert sum(get_folded_stacks(profile.filter(label=f"key={value}")).values()) == weight


@pytest.mark.parametrize("keeps_extension", [True, False])
def test_pprof_export_retains_labels(keeps_extension):
    profile = load_samples()
    data = write_to_bytes(profile, "pprof")
    if not keeps_extension:
        message = build_message_class().FromString(gzip.decompress(data))
        message.ClearField("extras")
        data = message.SerializeToString()
    assert proftools.load(io.BytesIO(data)).info()["labels"] == profile.info()["labels"]
    assert {"key": "bytes", "value": 512, "total": 40} in profile.info()["labels"]


def test_labels_do_not_split_threads_in_other_outputs():
    profile = load_samples()
    assert profile.info()["threads"] == []
    assert len(json.loads(write_to_bytes(profile, "speedscope"))["profiles"]) == 1
