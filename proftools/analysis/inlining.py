"""Removal of the inlined frames that an input stores."""

from dataclasses import replace

from proftools.model.frames import intern_frame_lists
from proftools.model.profile import ProfileData


def remove_inlined_frames(profile: ProfileData) -> ProfileData:
    """Return `profile` with the cost of each inlined frame moved to the function that contains it.

    A profile without stacks is returned unchanged.
    """
    if not profile.has_stacks or not any(frame.inlined for frame in profile.frames):
        return profile
    frames, replacements = intern_frame_lists(
        () if frame.inlined else (frame,) for frame in profile.frames
    )
    return replace(profile, frames=frames, body=profile.stacks.expand_frames(replacements))
