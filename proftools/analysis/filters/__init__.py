"""Filters that select and transform parts of a profile."""

from proftools.analysis.filters.apply import (
    apply_filters,
    apply_per_input_filters,
    get_remaining_filters,
    select_event,
)
from proftools.analysis.filters.options import Filters

__all__ = [
    "Filters",
    "apply_filters",
    "apply_per_input_filters",
    "get_remaining_filters",
    "select_event",
]
