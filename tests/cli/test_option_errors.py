"""An invalid option is reported by its parameter in the API, and by its flag in a command."""

import ast
import io

import pytest

import proftools
from proftools.cli.registry import COMMANDS
from proftools.errors import OptionError
from tests.helpers.commands import ROOT, run_expecting_error
from tests.helpers.inputs import PERF_TEXT

# No flag passes a user's value to these parameters.
API_ONLY_OPTIONS = {"command", "environment", "image", "labels", "max_bins", "threshold"}
# The parser rejects each invalid value of `--fail-over`, so `percent` never receives one.
PARSER_VALIDATED_OPTIONS = {"percent"}


def collect_literal_option_names():
    """Return each string literal that the source passes as the option of an OptionError."""
    names = set()
    for path in (ROOT / "proftools").rglob("*.py"):
        source = path.read_text(encoding="utf-8")
        if "OptionError(" not in source:
            continue
        for node in ast.walk(ast.parse(source)):
            match node:
                case ast.Call(ast.Name("OptionError"), [ast.Constant(name), *_]):
                    names.add(name)
    return names


def test_option_error_every_option_has_flag():
    parsers = [command.get_module().build_parser() for command in COMMANDS.values()]
    names = collect_literal_option_names()
    assert {"depth", "colour_map"} <= names
    without_flag = {
        name for name in names if all(parser.find_flag(name) == name for parser in parsers)
    }
    assert without_flag - API_ONLY_OPTIONS == PARSER_VALIDATED_OPTIONS


@pytest.mark.parametrize(
    ("command", "flag", "output_format", "parameter", "value"),
    [
        ("flamegraph", "--fontsize", "flame", "font_size", -1),
        ("flamegraph", "--height", "flame", "row_height", -1),
        ("prof2dot", "--skew", "dot", "skew", -1),
        ("prof2dot", "--time-format", "dot", "time_format", "%q"),
        ("prof-chart", "--limit", "chart", "limit", 5000),
        ("prof-chart", "--dpi", "chart", "dpi", 1),
    ],
)
def test_invalid_writer_option_names_parameter_or_flag(
    command, flag, output_format, parameter, value, tmp_path
):
    with pytest.raises(OptionError, match=f"^{parameter} .*{value}"):
        proftools.load(PERF_TEXT).write(io.BytesIO(), output_format, **{parameter: value})
    arguments = PERF_TEXT, f"{flag}={value}", "-o", tmp_path / "out"
    assert run_expecting_error(command, *arguments, status=2).startswith(f"{command}: {flag} ")


def test_empty_filter_pattern_names_parameter_or_flag():
    with pytest.raises(OptionError, match=r"^show_from must not be empty"):
        proftools.load(PERF_TEXT, show_from="")
    message = run_expecting_error("prof-top", PERF_TEXT, "--show-from=", status=2)
    assert message.startswith("prof-top: --show-from must not be empty")


@pytest.mark.parametrize("value", ["-1", "nan", "inf"])
def test_invalid_growth_limit_names_percent_or_fail_over(value):
    profile = proftools.load(PERF_TEXT)
    with pytest.raises(OptionError, match=f"^percent .*{value}"):
        proftools.diff(profile, profile).exceeds(float(value))
    arguments = PERF_TEXT, PERF_TEXT, f"--fail-over={value}"
    message = run_expecting_error("prof-diff", *arguments, status=2)
    assert "--fail-over" in message and value in message
