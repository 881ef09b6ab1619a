"""Table rows as CSV and JSON."""

import csv
import io
import json
from collections.abc import Mapping, Sequence
from typing import Any, BinaryIO

from proftools.model.names import escape_control_characters

_FORMULA_PREFIXES = ("=", "+", "-", "@")


def write_json(out: BinaryIO, document: Mapping[str, Any]) -> None:
    """Write `document` to `out` as printable ASCII, which is also safe on a terminal."""
    out.write(json.dumps(document).encode() + b"\n")


def write_csv(
    out: BinaryIO, rows: Sequence[Mapping[str, Any]], keys: Sequence[str] | None = None
) -> None:
    """Write a header of `keys`, by default those of the first row, and then `rows` to `out`."""
    keys = keys or list(rows[0] if rows else ())
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(keys)
    writer.writerows([_escape_csv_formula(row.get(key)) for key in keys] for row in rows)
    out.write(text.getvalue().encode())


def _escape_csv_formula(value: object) -> object:
    """Prefix an apostrophe if a spreadsheet would evaluate `value`, such as `-[View draw]`."""
    if not isinstance(value, str):
        return value
    text = escape_control_characters(value)
    return "'" + text if text.lstrip().startswith(_FORMULA_PREFIXES) else text
