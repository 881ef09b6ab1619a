"""mypy checks the keywords in a user's script."""

import re
import subprocess
import sys

from tests.helpers.commands import ROOT, TIMEOUT_SECONDS

SCRIPT = """\
import proftools

profile = proftools.load("perf.data", focus="parse")
profile.filter(show_from="main").save("out.svg", font_size=9)
proftools.load("perf.data", focsu="parse")
profile.save("out.svg", fontsize=9)
profile.chart("top", limt=3)
proftools.diff(profile, profile).save("out.csv", hide_nosie=True)
proftools.capture(["./app"], frequncy=99)
"""
# Only the modules that declare the keywords are analyzed, since all imports take minutes.
CONFIG = """\
[mypy]
mypy_path = {root}
follow_imports = skip
no_site_packages = True
[mypy-proftools,proftools.api.*,proftools.writers.chart.options]
follow_imports = silent
"""


def test_mypy_misspelled_keywords_are_rejected(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    (tmp_path / "mypy.ini").write_text(CONFIG.format(root=ROOT))
    result = subprocess.run(
        [sys.executable, "-m", "mypy", "script.py"],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        timeout=TIMEOUT_SECONDS,
    )
    errors = re.findall(r"error: (.*)", result.stdout)
    rejected = re.findall(r'error: Unexpected keyword argument "(\w+)"', result.stdout)
    assert rejected == ["focsu", "fontsize", "limt", "hide_nosie", "frequncy"], result
    assert len(errors) == len(rejected), errors
