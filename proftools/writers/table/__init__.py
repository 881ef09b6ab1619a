"""Tables as text, CSV and JSON."""

import os

TABLE_FORMATS = {".txt": "text", ".json": "json", ".csv": "csv"}


def find_table_format(path: str | os.PathLike[str]) -> str | None:
    """The kind of table that a file's suffix stands for."""
    return TABLE_FORMATS.get(os.path.splitext(path)[1].lower())
