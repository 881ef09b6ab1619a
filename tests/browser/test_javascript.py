"""The unit tests of the JavaScript modules, which Node.js runs."""

import subprocess

from tests.helpers.commands import ROOT, TIMEOUT_SECONDS, require_programs


def test_javascript_unit_tests_pass():
    argv = [require_programs("node"), "--test", ROOT / "tests" / "browser" / "report.test.js"]
    result = subprocess.run(argv, capture_output=True, text=True, timeout=TIMEOUT_SECONDS)
    assert result.returncode == 0, result.stdout
