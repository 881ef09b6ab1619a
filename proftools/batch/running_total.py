"""The sum of many profiles, computed without holding all of them in memory."""

from dataclasses import replace

from proftools.analysis.diagnostics import build_quality_notes
from proftools.analysis.diff.completeness import OMITTED_INPUTS_KEY
from proftools.analysis.filters import Filters, get_remaining_filters
from proftools.analysis.merge import can_compare_metrics, describe_metric, merge_profiles
from proftools.analysis.snapshots import check_addable, remove_inactive_peak
from proftools.errors import UnsupportedError
from proftools.model.profile import Arcs, ProfileData

# Pending profiles are merged once they have this many entries, or as many as the sum so far. The
# second condition keeps the time linear, because each merge processes the whole sum again.
_MIN_PENDING_ENTRIES = 1 << 20
# A frame or an arc takes about as much memory as this many array elements.
_ENTRIES_PER_OBJECT = 32
PARTIAL_SUM_ERROR = (
    "the sum was not written, because it lacks the inputs that failed; "
    "fix or remove them, or add --allow-partial"
)


class RunningTotal:
    """Accumulates profiles, and merges them whenever enough are pending."""

    def __init__(self) -> None:
        self._pending: list[ProfileData] = []
        self._pending_size, self._merged_size = 0, 0
        self._format_names: dict[str, None] = {}
        self._first_source = ""
        self._sources_by_note: dict[str, list[str]] = {}
        self.count = 0

    def add(self, profile: ProfileData) -> None:
        """Add `profile`, or raise UnsupportedError if its metric differs from that of the first."""
        if self._pending:
            self._check_compatible(self._pending[0], profile)
            check_addable(profile)
            check_addable(self._pending[0])
            profile = remove_inactive_peak(profile)
        self._first_source = self._first_source or profile.source
        self._format_names[profile.format] = None
        self.count += 1
        # Quality notes are computed again for the sum, since many short captures make a long one.
        quality_notes = build_quality_notes(profile)
        for note in profile.notes:
            if note not in quality_notes:
                self._sources_by_note.setdefault(note, []).append(profile.source)
        self._pending.append(replace(profile, notes=()))
        self._pending_size += _estimate_size(profile)
        if self._pending_size >= max(_MIN_PENDING_ENTRIES, self._merged_size):
            self._pending = [merge_profiles(self._pending)]
            self._pending_size, self._merged_size = 0, _estimate_size(self._pending[0])

    def _check_compatible(self, first: ProfileData, profile: ProfileData) -> None:
        if can_compare_metrics(first.metric, profile.metric):
            return
        advice = "omit it"
        if len(first.metrics) > 1 or len(profile.metrics) > 1:
            advice += ", or use --event"
        raise UnsupportedError(
            f"{profile.source} contains {describe_metric(profile.metric)}, which cannot be added "
            f"to the {describe_metric(first.metric)} of {self._first_source}; {advice}"
        )

    def finish(self, filters: Filters, failure_count: int) -> tuple[ProfileData, Filters]:
        """Return the sum, and those of `filters` that its parts have not been through.

        The sum is marked as incomplete if `failure_count` inputs could not be added.
        """
        total = replace(
            merge_profiles(self._pending),
            source=_describe_sources(self._first_source, self.count),
            format="+".join(self._format_names),
        )
        notes = (
            f"{_describe_sources(sources[0], len(sources))}: {note}"
            for note, sources in self._sources_by_note.items()
        )
        total = replace(total, notes=(*notes, *build_quality_notes(total)))
        if failure_count:
            omitted = f"{failure_count:,} of {failure_count + self.count:,}"
            total = replace(total, metadata={**total.metadata, OMITTED_INPUTS_KEY: omitted})
            total = total.with_truncation(f"the sum is partial: {omitted} inputs failed")
        return total, get_remaining_filters(total, filters)


def _estimate_size(profile: ProfileData) -> int:
    """Return the approximate size of `profile`, in array elements."""
    body = profile.body
    if isinstance(body, Arcs):
        return _ENTRIES_PER_OBJECT * (len(profile.frames) + len(body.callers))
    sample_count = sum(map(len, body.samples))
    return _ENTRIES_PER_OBJECT * len(profile.frames) + len(body.frame_ids) + sample_count


def _describe_sources(first_source: str, count: int) -> str:
    return first_source if count == 1 else f"{first_source} and {count - 1:,} more"
