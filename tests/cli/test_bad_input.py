"""Invalid and unusual text input, through every command."""

import re

import pytest

from tests.helpers.inputs import INVALID_INPUTS
from tests.helpers.text_profiles import (
    IMAGE_CASES,
    TYPICAL_STACKS,
    each_command,
    format_as_folded,
    format_as_perf,
    run_case,
)

pytestmark = [
    pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning"),
    pytest.mark.usefixtures("temporary_working_directory"),
]


@each_command
def test_command_invalid_input_prints_one_line_and_writes_no_file(name):
    for data, cause in INVALID_INPUTS.values():
        output, messages = run_case(name, data)
        assert output is None and cause in messages


@pytest.mark.parametrize("name", IMAGE_CASES)
@pytest.mark.parametrize("format_stacks", [format_as_perf, format_as_folded])
def test_image_zero_total_is_rejected(name, format_stacks):
    output, messages = run_case(name, format_stacks(TYPICAL_STACKS, weight=0))
    assert output is None and re.search(r"total is 0|\bcost\b", messages)


@pytest.mark.parametrize("name", ["dot", "graph", "flame", "top", "descendants", "chart"])
def test_command_perf_samples_are_weighted_by_period(name):
    text = format_as_perf([["main", "light"]], 1000) + format_as_perf([["main", "heavy"]], 9000)
    assert re.search(r"\b90\.00?%", run_case(name, text)[0])


def test_fold_decimal_comma_is_parsed():
    assert run_case("fold", "main;a 2\nmain;b 1,5\n")[0] == "main;a 2\nmain;b 1.5\n"
