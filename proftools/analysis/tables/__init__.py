"""Tables of a profile's costs as lists of dictionaries. Costs are in the metric's unit."""

from collections.abc import Mapping
from typing import Any

type TableRow = Mapping[str, Any]
"""A row of any table, for code that formats columns by key. Each table has its own TypedDict."""
