"""The text of perf report --stdio."""

import random

import pytest

import proftools
from proftools.errors import InputError
from tests.helpers.commands import DATA, get_folded_stacks, read_from_bytes

FLAT_TEXT = (DATA / "perf_report" / "flat.perf-report.txt").read_text()
FOLDED_TEXT = (DATA / "perf_report" / "folded.perf-report.txt").read_text()
EXPECTED_STACKS = {
    "shop;main;parse;checksum": 20_000_000,
    "shop;main;render;checksum": 10_000_000,
    "shop;main;render": 15_000_000,
    "shop;main;clear_page": 5_000_000,
}


def read_costs(text):
    rows = proftools.Profile(read_from_bytes(text)).functions()
    return {row["name"]: (row["self"], row["total"]) for row in rows}


def test_flat_rows_of_one_function_are_summed():
    profile = read_from_bytes(FLAT_TEXT)
    assert (profile.metric.unit, profile.sample_count) == ("nanoseconds", 100)
    self_costs = {name: cost for name, (cost, _) in read_costs(FLAT_TEXT).items()}
    assert self_costs == {"checksum": 3e7, "render": 1.5e7, "clear_page": 3e6, "[libc.so.6]": 2e6}


def test_pasted_rows_without_header_keep_percentages():
    text = (
        "Why is this slow?\n"
        "+   90.00%     5.00%  shop  shop       [.] main        ◆\n"
        "-   85.00%    85.00%  shop  libc.so.6  [.] memcpy      ▒\n"
    )
    assert read_costs(text) == {"main": (5, 90), "memcpy": (85, 85), "[unattributed]": (10, 10)}


def test_folded_counts_give_exact_stacks():
    profile = read_from_bytes(FOLDED_TEXT)
    assert get_folded_stacks(profile) == EXPECTED_STACKS
    assert (profile.sample_count, profile.metric.estimated) == (100, False)
    assert sum(frame.name == "render" for frame in profile.frames) == 1


@pytest.mark.parametrize(("old", "new"), [("  ", " \xa0"), ("\n", "\r"), ("%", "%\x1b[m")])
def test_pasted_text_gives_same_stacks(old, new):
    assert get_folded_stacks(read_from_bytes(FOLDED_TEXT.replace(old, new))) == EXPECTED_STACKS


def test_folded_percentages_in_callee_order_give_same_stacks():
    lines = []
    for line in FOLDED_TEXT.splitlines():
        if line[0].isdigit():
            count, names = line.split()
            line = f"{count}.00% {';'.join(reversed(names.split(';')))}"
        lines.append(line)
    assert get_folded_stacks(read_from_bytes("\n".join(lines))) == EXPECTED_STACKS


def test_folded_omitted_counts_keep_row_costs_and_mark_estimate():
    profile = read_from_bytes(FOLDED_TEXT.replace("20 main;render;checksum\n", ""))
    assert get_folded_stacks(profile)["shop;main;parse;checksum"] == 30_000_000
    assert profile.metric.estimated


@pytest.mark.parametrize("seed", range(10))
def test_rounded_random_rows_sum_to_total(seed):
    generator = random.Random(seed)
    counts = [generator.randint(1, 50) for _ in range(40)]
    text = "".join(
        f"  {100 * count / sum(counts):.2f}%  app  app  [.] f{index}\n"
        for index, count in enumerate(counts)
    )
    costs = read_costs(text)
    assert sum(cost for cost, _ in costs.values()) == pytest.approx(100)
    assert costs["f0"][0] == pytest.approx(100 * counts[0] / sum(counts), abs=0.02)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("  70.00%  a  a  [.] f\n  70.00%  a  a  [.] g\n", "add up to 140.00%"),
        (FLAT_TEXT.replace("event 'cpu-clock'", "events 'a, b'"), "line 1 .* --no-group"),
        ("# Overhead  Command\n  99.00%  shop\n", "--sort symbol"),
    ],
)
def test_ambiguous_report_is_rejected_with_next_step(text, message):
    with pytest.raises(InputError, match=message):
        read_from_bytes(text)
