"""Parallel conversion of the profiles in files, directories and archives."""

from proftools.batch.conversion import convert, merge_inputs
from proftools.batch.outcomes import BatchSummary, Outcome

__all__ = ["BatchSummary", "Outcome", "convert", "merge_inputs"]
