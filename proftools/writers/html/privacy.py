"""The redaction of the HTML report, which also removes directories from paths."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

from proftools.arrays.interner import Interner
from proftools.model.frames import Frame, get_function_key
from proftools.model.names import disambiguate_names
from proftools.model.profile import ProfileData
from proftools.writers.common.redaction import redact_profile, redact_text, split_path

REDACTION_NOTE = (
    "The command's arguments, the host name, the directories of modules and source files, and "
    "the names of home directories are omitted."
)
_DIRECTORY_PATTERN = r"(?<![^\s'\"(=])(?:~|\.\.?)?/(?:[^/\s]+/)+(?=[^/\s])"


def redact_for_report(profile: ProfileData) -> ProfileData:
    """Return `profile` with the same costs and frame order, and without private details."""
    return replace(
        redact_profile(replace(profile, frames=())),
        frames=redact_report_frames(profile.frames),
        source=strip_directories(profile.source),
        notes=tuple(redact_note(note, [profile.source]) for note in profile.notes),
    )


def strip_directories(path: str) -> str:
    """Return the redacted last component of `path`."""
    return split_path(redact_text(path).rstrip("/"))[-1]


def redact_note(note: str, input_paths: Iterable[str]) -> str:
    """Remove the directories from the paths in `note`, including the relative `input_paths`."""
    for path in input_paths:
        if "/" in path:
            note = note.replace(path, strip_directories(path))
    return re.sub(_DIRECTORY_PATTERN, "", redact_text(note))


def _find_unique_suffixes(paths: Iterable[str]) -> dict[str, str]:
    """Return the fewest trailing components that distinguish each of `paths` from the others.

    /a/x/m.c, /a/y/m.c and /a/n.c become x/m.c, y/m.c and n.c.
    """
    components = {path: split_path(redact_text(path)) for path in sorted(set(paths))}
    suffixes: dict[str, str] = {}
    pending, length = list(components), 0
    while pending:
        length += 1
        suffixes.update({path: "/".join(components[path][-length:]) or path for path in pending})
        counts = Counter(suffixes[path] for path in pending)
        pending = [
            path
            for path in pending
            if counts[suffixes[path]] > 1 and len(components[path]) > length
        ]
    # Paths in different home directories can remain equal.
    ordinals = disambiguate_names(list(suffixes.values()))
    return {
        path: f"{suffix} #{ordinal + 1}" if ordinal else suffix
        for (path, suffix), ordinal in zip(suffixes.items(), ordinals, strict=True)
    }


def redact_report_frames(frames: Sequence[Frame]) -> list[Frame]:
    """Redact `frames` and shorten their paths. Distinct functions remain distinct."""
    modules = _find_unique_suffixes(frame.module for frame in frames if frame.module)
    files = _find_unique_suffixes(frame.file for frame in frames if frame.file)
    disambiguators: dict[tuple[str, str | None], Interner[object]] = defaultdict(Interner)
    redacted_frames = []
    for frame in frames:
        name, module = redact_text(frame.name), modules.get(frame.module or "")
        redacted_frames.append(
            frame._replace(
                name=name,
                module=module,
                file=files.get(frame.file or ""),
                disambiguator=disambiguators[name, module][get_function_key(frame)],
                raw_name=frame.raw_name and redact_text(frame.raw_name),
            )
        )
    return redacted_frames
