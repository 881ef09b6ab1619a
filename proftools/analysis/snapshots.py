"""The rule that states of a heap at different moments are never added."""

from dataclasses import replace

from proftools.errors import UnsupportedError
from proftools.model.memory import SNAPSHOT_METADATA
from proftools.model.profile import ProfileData


def check_addable(profile: ProfileData) -> None:
    """Raise UnsupportedError if the active metric of `profile` is a snapshot."""
    if SNAPSHOT_METADATA.items() <= profile.metadata.items():
        raise UnsupportedError(
            f"{profile.source} is a snapshot of a heap, and snapshots cannot be added; "
            "pass one of them, or compare two with prof-diff"
        )
    if profile.metric.name == "peak":
        raise UnsupportedError(
            f"the peak of {profile.source} cannot be added to a peak at another moment; pass one "
            "profile, compare two with prof-diff, or sum --event allocated or --event leaked"
        )


def remove_inactive_peak(profile: ProfileData) -> ProfileData:
    """Return `profile` without its event `peak`, unless that is active, so that no sum has it."""
    kept = [
        index
        for index, metric in enumerate(profile.metrics)
        if metric.name != "peak" or index == profile.metric_index
    ]
    if len(kept) == len(profile.metrics) or not profile.has_stacks:
        return profile
    baseline = profile.baseline_index
    return replace(
        profile,
        metrics=tuple(profile.metrics[index] for index in kept),
        body=replace(profile.stacks, samples=tuple(profile.stacks.samples[i] for i in kept)),
        metric_index=kept.index(profile.metric_index),
        baseline_index=kept.index(baseline) if baseline in kept else None,
    )
