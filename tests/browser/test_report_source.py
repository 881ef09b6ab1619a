"""The Source view of a report, for a program that perf records."""

import subprocess

from tests.helpers.commands import record_with_perf, require_programs, run_command, run_top_json
from tests.helpers.report_page import (
    extract_report_data,
    format_percent,
    get_rows,
    locate_row,
    open_file,
    show_view,
)

PROGRAM = """\
static inline unsigned mix(unsigned hash, unsigned value) {
    return (hash ^ value) * 16777619u % 1000003;
}
int main(int argc, char **argv) {
    unsigned hash = argc;
    for (unsigned i = 0; i < 20000000; i++)
        hash = mix(hash, i);
    return hash == 7;
}
"""


def test_source_view_inlined_code_and_instructions_match_prof_top(page, tmp_path):
    (tmp_path / "app.c").write_text(PROGRAM)
    compiler = require_programs("gcc", "objdump")
    subprocess.run([compiler, "-O1", "-g", "app.c", "-o", "app"], cwd=tmp_path, check=True)
    recording = record_with_perf(tmp_path, "-e", "cpu-clock:u", "./app")
    path = tmp_path / "report.html"
    run_command("prof-convert", recording, "--source", "--asm", "-o", path)
    functions = [
        entry["functions"] for entry in extract_report_data(path.read_bytes())["disassemblies"]
    ]
    assert functions.count(functions[0]) == 1

    open_file(page, path, "#view=functions")
    top = run_top_json(recording)
    total, row = top["total"], get_rows(page, "function-list")[0]
    assert (row["name"], row["Self"]) == (
        "main",
        format_percent(top["functions"][0]["self"], total),
    )
    locate_row(page, "function-list", "main").click()
    show_view(page, "source")
    self_by_line = {row["Line"]: row["Self"] for row in get_rows(page, "hot-lines")}
    lines = run_top_json(recording, "--lines")["lines"]
    (inlined_line,) = (row for row in lines if (row["name"], row["line"]) == ("mix", 2))
    assert self_by_line["app.c:2"] == format_percent(inlined_line["self"], total) != "0.00%"
    source = [row["Source"] for row in get_rows(page, "function-code")]
    assert source[1:] == PROGRAM.splitlines()

    page.click("#show-instructions")
    actual = {row["Address"]: row["Self"] for row in get_rows(page, "function-code") if row["Self"]}
    instructions = run_top_json(recording, "--annotate", "main", "--asm")["instructions"]
    assert actual == {
        f"{row['address']:x}": format_percent(row["self"], total)
        for row in instructions
        if row["total"]
    }
