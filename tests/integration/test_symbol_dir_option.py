"""--symbol-dir is accepted wherever it has an effect."""

import subprocess

from tests.helpers.commands import require_programs, run_expecting_error, run_top_json

SOURCE = "int counter;\nint main(void) { return counter; }\n"
PERF_TEXT = b"app 1 1.000000: 1 cycles:\n\t%16x main+0x0 (/missing/app)\n\n"


def test_lines_perf_text_uses_symbol_dir(tmp_path):
    (tmp_path / "app.c").write_text(SOURCE)
    subprocess.run(
        [require_programs("gcc"), "-g", "-fPIE", "-pie", "app.c", "-o", "app"],
        cwd=tmp_path,
        check=True,
    )
    symbols = subprocess.check_output(
        [require_programs("nm"), tmp_path / "app"], text=True
    ).splitlines()
    address = next(int(line.split()[0], 16) for line in symbols if line.endswith(" main"))
    table = run_top_json("--lines", "--symbol-dir", tmp_path, stdin=PERF_TEXT % address)
    assert [row["line"] for row in table["lines"]] == [2]


def test_function_table_perf_text_rejects_symbol_dir(tmp_path):
    message = run_expecting_error(
        "prof-top", "--symbol-dir", tmp_path, stdin=PERF_TEXT % 0x1000, status=2
    )
    assert "or with prof-top --lines" in message


def test_annotate_missing_symbol_dir_is_rejected(tmp_path):
    arguments = "--annotate", "main", "--symbol-dir", tmp_path / "missing"
    assert "missing does not exist" in run_expecting_error(
        "prof-top", *arguments, stdin=PERF_TEXT % 0x1000
    )
