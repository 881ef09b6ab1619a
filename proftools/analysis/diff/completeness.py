"""Detection of the reasons why a profile cannot support a pass or fail verdict."""

from proftools.model.profile import ProfileData

MAX_LOST_FRACTION = 0.01
OMITTED_INPUTS_KEY = "omitted inputs"
"""The `ProfileData.metadata` key of a merge that lacks inputs, with a value such as `2 of 40`."""


def find_missing_data(profile: ProfileData) -> list[str]:
    """Return one message, with its next step, for each kind of data that `profile` lacks."""
    messages = []
    if omitted := profile.metadata.get(OMITTED_INPUTS_KEY):
        messages.append(
            f"{profile.source} is a partial sum ({omitted} inputs failed); "
            "fix or remove them and merge again"
        )
    elif profile.truncated:
        messages.append(f"{profile.source} is truncated; record or copy it again")
    if profile.lost_sample_count:
        lost_fraction = profile.lost_sample_count / (
            profile.lost_sample_count + _estimate_recorded_samples(profile)
        )
        if lost_fraction > MAX_LOST_FRACTION:
            messages.append(
                f"{profile.source} lost {lost_fraction:.1%} of its samples, more than the limit "
                f"of {MAX_LOST_FRACTION:.0%}; record again at a lower frequency (-F)"
            )
    return messages


def _estimate_recorded_samples(profile: ProfileData) -> float:
    """Return the sample count of the most frequent event, as it was before any filter."""
    if not profile.has_stacks:
        return profile.sample_count or 0
    counts = []
    for metric, samples in zip(profile.metrics, profile.stacks.samples, strict=True):
        count: float = len(samples)
        if samples.count is not None:
            count = int(samples.count.sum())
        elif period := metric.period or (1 if metric.unit == "samples" else None):
            count = samples.total / period
        if samples.total:
            count *= metric.total / samples.total
        counts.append(count)
    return max(counts)
