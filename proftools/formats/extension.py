"""Definitions shared by the extensions that proftools adds to other tools' formats.

Stored files must keep loading: add optional keys, and never rename one or change its meaning.
This module does not import msgspec, so that reading a file without an extension does not either.
"""

from collections.abc import Iterable
from dataclasses import replace

from proftools.formats.validation import INTEGER_LIMIT
from proftools.model.memory import is_memory_metric
from proftools.model.profile import Metric, ProfileData

EXTENSION_KEY = "proftools"
ESTIMATED_COMMENT = "Estimated: costs were shared out by call counts"
"""Written to a field that the format's viewers display. The pprof reader matches this text."""
SAMPLED_HEAP_COMMENT = "Estimated: costs were scaled up from sampled allocations"
TRUNCATED_ORIGINAL_NOTE = "the file was converted from a truncated profile, so costs may be missing"


def get_estimate_comment(metric: Metric) -> str:
    """Return the comment that tells a format's viewers how `metric` was estimated."""
    return SAMPLED_HEAP_COMMENT if is_memory_metric(metric) else ESTIMATED_COMMENT


def list_estimate_comments(metrics: Iterable[Metric]) -> list[str]:
    """Return the distinct comments of those of `metrics` that are estimated."""
    return sorted({get_estimate_comment(metric) for metric in metrics if metric.estimated})


def restore_data_loss(
    profile: ProfileData, *, lost_sample_count: int, truncated: bool
) -> ProfileData:
    """Return `profile` with the `lost_sample_count` and `truncated` state of its original."""
    if not 0 <= lost_sample_count < INTEGER_LIMIT:
        raise ValueError(f"lost must be an unsigned 64-bit integer, got {lost_sample_count}")
    profile = replace(profile, lost_sample_count=lost_sample_count)
    if truncated:
        return profile.with_truncation(TRUNCATED_ORIGINAL_NOTE)
    return profile
