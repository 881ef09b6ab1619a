"""The form in which charts of self costs show a profile that has waits."""

from proftools.analysis.waits import find_idle_threads, has_waits, label_waits
from proftools.model.profile import ProfileData
from proftools.model.units import format_count


def prepare_waits(profile: ProfileData) -> tuple[ProfileData, list[str]]:
    """Return `profile` with its waits labeled, and subtitle parts that say what that omits."""
    if not has_waits(profile):
        return profile, []
    idle_count = int(find_idle_threads(profile).sum())
    omissions = [f"{format_count(idle_count, 'idle thread')} omitted"] if idle_count else []
    return label_waits(profile), omissions
