"""Reading gprof2dot's JSON."""

import json
import re

import pytest

from proftools.errors import InputError
from tests.helpers.commands import get_folded_stacks, read_from_bytes
from tests.helpers.format_fixtures import read_fixture


def test_read_cost_types_become_metrics():
    profile = read_from_bytes(read_fixture("two_costs.gprof2dot.json"))
    assert get_folded_stacks(profile) == {"main;malloc": 64, "main;parse;malloc": 5120}
    assert profile.metric.unit == "bytes"
    assert (profile.metrics[1].name, profile.metrics[1].unit, profile.metrics[1].total) == (
        "Time",
        "microseconds",
        3750,
    )


@pytest.mark.parametrize(
    ("event", "expected"),
    [
        ({"callchain": ["0"], "cost": [1]}, "expected int, got '0' at $.events[0].callchain[0]"),
        ({"callchain": [0]}, "missing required field cost at $.events[0]"),
        ({"callchain": [4], "cost": [1]}, "callchain refers to entry 4"),
        ({"callchain": [0], "cost": []}, "events[0].cost must have length 1, got 0"),
        ({"callchain": [0], "cost": [-3]}, "got -3"),
        ({"callchain": [0], "cost": [float("nan")]}, "got nan"),
    ],
)
def test_read_invalid_event_reports_location_and_value(event, expected):
    with pytest.raises(InputError, match=re.escape(expected)):
        read_from_bytes(json.dumps({"functions": [{"name": "main"}], "events": [event]}), "json")
