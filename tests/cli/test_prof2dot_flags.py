"""The flags of prof2dot."""

import pytest

from tests.helpers.commands import (
    DATA,
    run_command,
    run_expecting_error,
)


def test_prof2dot_gprof2dot_flags_take_effect():
    path = DATA / "text" / "cxx_argument_lists.perf.txt"
    flags = "-f perf -n0 -e0 -w -s -c pink --skew 0.5 --total callratios --show-samples"
    labels = "--node-label self-time --time-format %.4f --colour-nodes-by-selftime"
    dot = run_command("prof2dot", *flags.split(), *labels.split(), path).stdout.decode()
    assert '"shop\\nCart::total\\n(0.0010)\\n1 sample"' in dot
    assert (
        run_command("prof2dot", "--list-functions", "put*", path).stdout
        == b"put(double)\nput(int)\n"
    )
    assert "xperf is not supported" in run_expecting_error(
        "prof2dot", "-f", "xperf", path, status=2
    )


@pytest.mark.parametrize(
    "flag",
    ["--strip-hex", "--exact-names", "--confidence=9", "--period=1", "--compare-tolerance=0"],
)
def test_prof2dot_comparison_flag_without_compare_is_rejected(flag):
    assert "--compare BEFORE AFTER" in run_expecting_error(
        "prof2dot", flag, stdin=b"a 1\n", status=2
    )
