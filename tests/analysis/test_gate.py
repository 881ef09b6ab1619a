"""Comparisons of several runs and the regression gate, through prof-diff and the API."""

import io
import json
from pathlib import Path

import pytest

import proftools
from proftools import limits
from tests.helpers.commands import ROOT, run_command, run_expecting_error
from tests.helpers.comparisons import build_perf_text

JITTER = (0, 10, -10, 5, -5)


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_runs(side, texts):
    paths = [f"{side}-{number}.txt" for number in range(1, len(texts) + 1)]
    for path, text in zip(paths, texts, strict=True):
        Path(path).write_text(text)
    return paths


def write_sides(before, after):
    return ["--before", *write_runs("before", before), "--after", *write_runs("after", after)]


def build_runs(parse, render=1000, jitter=JITTER):
    return [
        f"main;parse {parse + offset}\nmain;render {render - offset // 2}\n" for offset in jitter
    ]


def build_callgrind(cost, call_count=1):
    return (
        f"events: Ir\nfn=main\n1 10\ncfn=work\ncalls={call_count} 1\n1 {cost}\nfn=work\n1 {cost}\n"
    )


def compare_texts(before, after, **options):
    sides = [
        [proftools.load(io.BytesIO(text.encode())) for text in side] for side in (before, after)
    ]
    return proftools.diff(*sides, **options)


def render_comparison(comparison, to, **options):
    out = io.BytesIO()
    comparison.write(out, to, **options)
    return out.getvalue().decode()


@pytest.mark.parametrize(
    ("after", "status", "expected"),
    [
        (build_runs(1200), 3, "Regression: the total changed by +10.0%"),
        (build_runs(1200, jitter=(0, 900, -900)), 4, "runs per side would decide it"),
        (build_runs(1040), 0, "This is within the limit of 5%. "),
        (build_runs(1040, jitter=(0, 400, -400)), 0, "too wide to exclude a regression"),
    ],
)
def test_fail_over_several_runs_prints_verdict(after, status, expected):
    arguments = write_sides(build_runs(1000), after)
    message = run_command("prof-diff", *arguments, "-q", "--fail-over=5", status=status).stderr
    for text in (expected, "95% confidence interval", "limit of 5%"):
        assert text in message.decode()


def test_required_runs_make_inconclusive_change_significant():
    def evaluate_runs(run_count):
        jitter = [(-400, 400)[index % 2] for index in range(run_count)]
        runs = build_runs(1000, jitter=jitter), build_runs(1200, jitter=jitter)
        return compare_texts(*runs).gate(5).verdict

    verdict = evaluate_runs(4)
    assert verdict.outcome == "inconclusive"
    assert evaluate_runs(verdict.required_runs).outcome == "regression"
    assert evaluate_runs(verdict.required_runs // 3).outcome == "inconclusive"


def test_diff_function_absent_from_run_counts_as_zero():
    comparison = compare_texts(["m;a 100\nm;b 30\n", "m;a 100\n", "m;a 100\n"], ["m;a 100\n"] * 2)
    (row,) = [row for row in comparison.functions() if row["name"] == "b"]
    assert (row["self_before"], row["self_noise"]) == (10, True)
    assert comparison.whole.before_runs == (130, 100, 100)
    assert render_comparison(comparison.before, "folded") == "m;a 100\nm;b 10\n"


def test_diff_side_with_arcs_and_stacks_has_correct_mean():
    arcs = proftools.load(ROOT / "tests" / "data" / "text" / "gprof_cycle.gprof.txt")
    text = build_perf_text({"main": 30}, 10_000_007)
    runs = [arcs, proftools.load(io.BytesIO(text.encode()))]
    comparison = proftools.diff(runs, runs, normalize=True)
    self_costs = [row["self"] for row in comparison.after.functions()]
    assert sum(self_costs) == pytest.approx(comparison.whole.after, rel=1e-3)


def test_diff_outlier_is_reported_and_excluded():
    arguments = write_sides([*build_runs(1000), *build_runs(9000, jitter=[0])], build_runs(1200))
    result = run_command("prof-diff", *arguments, "--json", "--fail-over=5", status=3)
    document = json.loads(result.stdout)
    assert b"before-6.txt is an outlier" in result.stderr
    assert [run["is_excluded"] for run in document["before_runs"]] == [False] * 5 + [True]
    assert document["total_before"] == pytest.approx(2000, abs=1)
    assert document["verdict"]["outcome"] == "regression"


def test_diff_paired_runs_cancel_drift():
    drift = (0, 800, 1600, 400, 1200)
    runs = build_runs(1000, jitter=drift), build_runs(1200, jitter=drift)
    assert compare_texts(*runs).whole.noise
    assert compare_texts(*runs, paired=True).exceeds(5)


def test_diff_renamed_executable_with_duplicate_name_in_some_runs_matches():
    def build_side(module):
        text = build_perf_text({"_start": 50}, 1000, module=module)
        return [text, text + build_perf_text({"_start": 1}, 1000, module="/lib/ld.so")]

    rows = compare_texts(build_side("/old"), build_side("/new")).functions()
    assert [row["status"] for row in rows] == [None, None]


@pytest.mark.parametrize("to", ["flame", "dot"])
def test_image_run_variation_is_drawn_as_noise(to):
    jitter = (0, 9000, -9000)
    noisy = compare_texts(
        build_runs(10_000, 9000, jitter), build_runs(12_000, 9000, jitter), period=1
    )
    text = render_comparison(noisy, to)
    marker = "+20.0%, within noise" if to == "flame" else "+2,000 ~"
    assert marker in text
    assert marker not in render_comparison(
        compare_texts(build_runs(10_000), build_runs(12_000), period=1), to
    )


def test_diff_one_run_per_side_states_what_was_tested():
    text = render_comparison(compare_texts(["m;a 1000\n"], ["m;a 2000\n"]), "text")
    assert "beyond sampling noise" in text and "Only sampling noise was tested" in text
    assert "significant" not in text


@pytest.mark.parametrize("run_count", [1, 3])
def test_gate_deterministic_input_is_exact(run_count):
    runs = [build_callgrind(99_990)] * run_count, [build_callgrind(99_991)] * run_count
    comparison = compare_texts(*runs)
    assert comparison.whole.interval == (1, 1)
    assert comparison.exceeds(0) and not comparison.exceeds(0.01)


def test_fail_on_function_detects_change_that_total_hides():
    arguments = [*write_sides(build_runs(1000), build_runs(1200, 800)), "--fail-over=5"]
    run_command("prof-diff", *arguments)
    result = run_command("prof-diff", *arguments, "--fail-on=function", status=3)
    assert b"the self cost of parse changed by +20.0%" in result.stderr


def test_fail_on_function_ignores_function_below_threshold():
    comparison = compare_texts(["m;a 9000\nm;b 10\n"] * 5, ["m;a 9000\nm;b 50\n"] * 5)
    assert not comparison.exceeds(5, "function")
    assert comparison.gate(5, "function", threshold=0.1).verdict.function.name == "b"


@pytest.mark.parametrize("run_count", [1, 2])
def test_fail_on_calls_gates_call_counts(run_count):
    runs = [build_callgrind(500, 10)] * run_count, [build_callgrind(500, 12)] * run_count
    comparison = compare_texts(*runs)
    assert comparison.exceeds(19, "calls")
    assert not comparison.exceeds(20, "calls") and not comparison.exceeds(0)
    calls = {row["name"]: row["calls"] for row in comparison.after.functions()}
    assert calls["work"] == 12


def test_fail_over_filter_must_match_in_some_run_of_each_side():
    before = ["m;a 100\nm;b 9\n", "m;a 100\n"]
    flags = ["--focus=^b$", "--fail-over=5"]
    run_command("prof-diff", *write_sides(before, before), *flags)
    message = run_expecting_error("prof-diff", "-q", *write_sides(before, ["m;a 9\n"] * 2), *flags)
    assert "no verdict on incomplete data" in message


def test_fail_over_one_run_without_cost_exits_1():
    arguments = write_sides([build_callgrind(90)] * 5, [build_callgrind(90)] * 5)
    Path("after-3.txt").write_text("events: Ir\nfn=main\n1 0\n")
    message = run_expecting_error("prof-diff", "-q", *arguments, "--fail-over=5")
    assert "after-3.txt has no cost" in message


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("--before before-1.txt", "give --before and --after"),
        ("--before before-1.txt ./before-1.txt --after after-1.txt", "has ./before-1.txt twice"),
        ("x --before before-1.txt --after after-1.txt", "x is on neither side"),
        ("--before before-1.txt --after after-1.txt -o after-1.txt", "is also an input"),
        ("before-1.txt after-1.txt --paired", "got 1 and 1"),
        ("before-1.txt after-1.txt --fail-on total", "requires --fail-over"),
        ("before-1.txt after-1.txt --repeat 3", "requires --before-command"),
        ("--before-command true", "--after-command must name a program"),
        ("--before-command 'a --after-command b", "cannot be split"),
    ],
)
def test_prof_diff_invalid_flags_exit_2(arguments, expected):
    write_sides(["m;a 1\n"], ["m;a 1\n"])
    assert expected in run_expecting_error("prof-diff", *arguments.split(), status=2)


def build_wait_runs(fetch):
    return [
        f"main;fetch;usleep;[waiting: sleep] {fetch + offset}\n"
        f"main;retry;usleep;[waiting: sleep] {5000 - offset}\n"
        for offset in JITTER
    ]


def test_gate_function_wait_growth_names_the_waiting_function():
    comparison = compare_texts(build_wait_runs(200), build_wait_runs(400))
    verdict = comparison.gate(5, "function").verdict
    assert (verdict.outcome, verdict.function.name) == ("regression", "fetch [waiting: sleep]")
    totals = {row["name"]: row["total_after"] for row in comparison.functions()}
    assert (totals["fetch"], totals["[waiting: sleep]"], comparison.whole.after) == (
        400,
        5400,
        5400,
    )


def test_comparison_profiles_keep_wait_reasons():
    comparison = compare_texts(build_wait_runs(200), build_wait_runs(400))
    rows = comparison.after.waits().waits
    assert [(row["name"], row["reason"]) for row in rows] == [
        ("retry", "sleep"),
        ("fetch", "sleep"),
    ]


def test_trend_chart_waits_have_one_line_per_function():
    texts = build_wait_runs(200)[0], build_wait_runs(400)[0]
    ax = proftools.trend_chart([proftools.load(io.BytesIO(text.encode())) for text in texts])
    assert [200, 400] in [list(line.get_ydata()) for line in ax.lines]


def test_markdown_omits_functions_without_cost():
    comparison = compare_texts(build_runs(1000), build_runs(1200))
    assert "`main`" not in render_comparison(comparison, "markdown")
    assert "`main`" in render_comparison(comparison, "markdown", sort="total")


def test_markdown_starts_with_verdict():
    arguments = write_sides(build_runs(1000), build_runs(1200))
    run_command("prof-diff", *arguments, "--fail-over=5", "-o", "result.md", status=3)
    text = Path("result.md").read_text()
    assert text.startswith("**Regression:** the total changed by +10.0%")
    assert "| --: |\n| `parse` | +200 | +20.0% | " in text


@pytest.mark.parametrize("command", ["prof-diff", "prof-top"])
@pytest.mark.parametrize(
    ("name", "cell"),
    [
        ("operator|", r"`operator\|`"),
        ("<img src=x>@user", "`<img src=x>@user`"),
        ("a`b``", "``` a`b`` ```"),
        ("run /home/ada/app.js", "`run ~/app.js`"),
    ],
)
def test_markdown_names_stay_text(command, name, cell):
    Path("@a_.txt").write_text(f"main;{name} 500\n")
    paths = ["@a_.txt"] * (2 if command == "prof-diff" else 1)
    text = run_command(command, *paths, "--to=markdown").stdout.decode()
    assert f"| {cell} |" in text and "`@a_.txt`" in text


@pytest.mark.parametrize("command", ["prof-diff", "prof-top"])
def test_markdown_large_profile_fits_comment(command):
    Path("a.txt").write_text("".join(f"main;f{index}{'x' * 900} 5\n" for index in range(600)))
    arguments = (command, *["a.txt"] * (2 if command == "prof-diff" else 1), "--to=markdown")
    assert run_command(*arguments).stdout.count(b"\n|") == 17
    output = run_command(*arguments, "--limit=600").stdout
    assert len(output) <= limits.MAX_MARKDOWN_BYTES
    assert output.endswith(b"|\n\nThe remaining rows exceed the size of a comment.\n")


def test_diff_chart_shows_intervals_and_runs():
    comparison = compare_texts(build_runs(1000), build_runs(1200)[:3])
    lines = comparison.chart(limit=1).lines
    positions = {line.get_label(): sorted(line.get_xdata()) for line in lines}
    assert positions["run before"] == [-10, -5, 0, 5, 10]
    assert positions["run after"] == [190, 200, 210]
    row = comparison.functions()[0]
    assert [row["self_change_low"], row["self_change_high"]] in positions.values()


def test_trend_chart_has_total_and_omits_sparse_functions():
    texts = b"m;a 100\nm;rare 2\n", b"m;a 200\n"
    ax = proftools.trend_chart([proftools.load(io.BytesIO(text)) for text in texts])
    assert [list(line.get_ydata()) for line in ax.lines] == [[100, 200], [102, 200]]
