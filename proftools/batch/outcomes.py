"""The outcome of each input of a batch."""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple, get_args

from proftools.model.profile import ProfileData
from proftools.model.units import Unit

Status = Literal["converted", "unchanged", "merged", "skipped", "unsupported", "failed"]


class ProfileSummary(NamedTuple):
    """The properties of a filtered profile that the index and the manifest list."""

    format: str
    event: str
    unit: Unit | None
    total: float
    notes: Sequence[str]

    @classmethod
    def from_profile(cls, profile: ProfileData, extra_notes: Sequence[str] = ()) -> ProfileSummary:
        """Summarize `profile`, and append `extra_notes` to its notes."""
        metric = profile.metric
        notes = tuple(dict.fromkeys([*profile.notes, *extra_notes]))
        return cls(profile.format, metric.name, metric.unit, float(metric.total), notes)


class Outcome(NamedTuple):
    """What a batch did with one input."""

    input: str
    """The path of the file. For an archive member, it is `ARCHIVE/MEMBER`."""
    status: Status
    reason: str | None = None
    """Why the input failed, was skipped or is unsupported. The message names the input."""
    outputs: Mapping[str, str] = {}
    """The path of each format, relative to the output directory. A failed input may have some."""
    summary: ProfileSummary | None = None


class BatchSummary(NamedTuple):
    """The outcomes of a batch."""

    outcomes: Sequence[Outcome]
    """The outcomes in the order of the inputs."""

    def select_outcomes(self, *statuses: Status) -> list[Outcome]:
        """Return the outcomes that have one of `statuses`."""
        return [outcome for outcome in self.outcomes if outcome.status in statuses]

    @property
    def failures(self) -> list[Outcome]:
        """The outcomes of the inputs that failed."""
        return self.select_outcomes("failed")

    @property
    def counts(self) -> dict[str, int]:
        """The number of outcomes with each status."""
        return {status: len(self.select_outcomes(status)) for status in get_args(Status)}

    def __str__(self) -> str:
        return ", ".join(f"{count:,} {status}" for status, count in self.counts.items() if count)

    def __repr__(self) -> str:
        return f"<BatchSummary: {self}>"
