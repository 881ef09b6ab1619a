"""The table in docs/limits.md agrees with proftools/limits.py."""

import re

from proftools import limits
from tests.helpers.commands import ROOT

SHIFT_BY_SUFFIX = {"": 0, "MiB": 20, "GiB": 30}


def test_limits_table_lists_every_constant_value():
    lines = (ROOT / "docs" / "limits.md").read_text().splitlines()
    cells = "\n".join(line.split("|")[2] for line in lines if line.startswith("|"))
    documented = {
        int(digits.replace(",", "")) << SHIFT_BY_SUFFIX[suffix]
        for digits, suffix in re.findall(
            r"(?<![\w\\])(\d[\d,]*) ?([MG]iB)?", cells.replace("×", " ")
        )
    }
    defined = set()
    for name, value in vars(limits).items():
        if name.isupper():
            defined.update(value if isinstance(value, tuple) else [value])
    assert documented == defined
