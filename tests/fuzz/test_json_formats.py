"""A JSON profile with one value replaced gives a profile or a one-line error."""

import json
import random
import warnings

import pytest

from proftools.errors import InputError
from tests.helpers.commands import DATA, read_from_bytes, write_to_bytes

PATHS = [
    DATA / "cpuprofile" / "node.cpuprofile",
    DATA / "trace_events" / "clang.trace.json",
    DATA / "firefox" / "samply.firefox.json",
    DATA / "firefox" / "cpython.firefox.json",
]
REPLACEMENTS = [None, -1, 0, 1, 7, 0.5, -(2**31), 2**31, 2**63, 10**30, 1e300, "", "x", [], {}, [0]]


def replace_random_value(document, rng):
    container = document
    while True:
        key = rng.choice(list(container) if isinstance(container, dict) else range(len(container)))
        value = container[key]
        if not (value and isinstance(value, dict | list)) or rng.random() < 0.1:
            container[key] = rng.choice(REPLACEMENTS)
            return
        container = value


@pytest.mark.parametrize("path", PATHS, ids=lambda path: path.name)
def test_read_replaced_value_returns_profile_or_one_line_error(path, iteration_count=100):
    data, rng = path.read_bytes(), random.Random(path.name)
    format_name = read_from_bytes(data).format
    for _ in range(iteration_count):
        document = json.loads(data)
        replace_random_value(document, rng)
        options = {"lines": rng.random() < 0.5, "times": rng.random() < 0.7}
        with warnings.catch_warnings(action="error"):
            try:
                profile = read_from_bytes(json.dumps(document), format_name, **options)
            except InputError as error:
                assert "\n" not in str(error)
                continue
            restored = read_from_bytes(write_to_bytes(profile, "firefox"))
        assert restored.samples.total == pytest.approx(profile.samples.total)
