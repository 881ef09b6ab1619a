"""Each language recipe runs as written, and finds the loop that its text describes."""

import re
import subprocess

import pytest

from tests.docs.test_manual import ENVIRONMENT, LANGUAGE_RECIPES, find_code_blocks
from tests.helpers.commands import require_programs


@pytest.mark.parametrize("page", LANGUAGE_RECIPES, ids=lambda page: page.stem)
def test_recipe_finds_hot_line_and_compares_runs(page, tmp_path):
    require_programs(LANGUAGE_RECIPES[page])

    def run_script(script):
        argv = ["bash", "-eo", "pipefail", "-c", script]
        return subprocess.check_output(argv, cwd=tmp_path, env=ENVIRONMENT, text=True)

    create, record, inspect, compare = find_code_blocks(page, "sh")
    run_script(create)
    (source_path,) = tmp_path.iterdir()
    original_source = source_path.read_text()
    run_script(record)
    rows = re.findall(r"^ *[\d.]+% +([\d.]+)% +\d+  (.*)", run_script(inspect), re.M)
    _, hot_line = max(rows, key=lambda row: float(row[0]))
    # A JIT compiler can attribute the division to the loop's own line.
    assert re.search(r"n ?% ?d|for .*\bd\b", hot_line)
    assert re.search(r"^Total: .* → ", run_script(compare), re.M)
    assert source_path.read_text() != original_source
