"""The advice about missing symbols depends on why the binary was not used."""

from dataclasses import replace

import pytest

from proftools.analysis.diagnostics import build_quality_notes
from tests.helpers.commands import read_from_bytes

UNNAMED_SAMPLE = b"app 1 1.000000: 1 cycles:\n\t          401000 [unknown] (/opt/app)\n\n"


@pytest.mark.parametrize(
    ("binary", "expected"),
    [("/opt/app", "pass the recorded build of app"), ("/opt/lib.so", "debug symbols of app")],
)
def test_quality_notes_rebuilt_binary_changes_advice_for_that_binary(binary, expected):
    note = f"{binary} differs from the recorded file (it is newer than the recording)"
    profile = replace(read_from_bytes(UNNAMED_SAMPLE), notes=(note,))
    assert expected in build_quality_notes(profile)[-1]
