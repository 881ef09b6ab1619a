"""Removal of command-line arguments, host names and user names from outputs meant for sharing."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache, lru_cache
from typing import Any

from proftools.model.frames import Frame, get_function_key
from proftools.model.profile import UNFILTERED_CALL_COUNTS, ProfileData

# Every other key of `ProfileData.metadata` is private.
_PUBLIC_METADATA_KEYS = ("architecture", "kernel", "sysprof", "started", UNFILTERED_CALL_COUNTS[0])
_POSIX_HOME = (
    r"(?:(?<![\w.~-])|(?<=file://))"
    r"(?:(?:/var|/usr|/export|/nfs|/data)?/(?:home|Users)/[^/\s]+|/root)(?![^/\s])"
)
# C:\Users\ada, also as a file URL or as seen from WSL, Cygwin or MSYS. The name may have spaces.
_WINDOWS_HOME = (
    r"(?<!\w)(?:/?[A-Za-z]:|(?:/mnt|/cygdrive)?/[a-z])[\\/]+(?i:users)[\\/]+"
    r"(?:[^\\/:\n]+(?=[\\/])|[^\\/\s]+)"
)
_HOME_DIRECTORY = re.compile(f"{_WINDOWS_HOME}|{_POSIX_HOME}")
# The root frame of py-spy --subprocesses: process 812:"python app.py --token=abc"
_PROCESS_FRAME = re.compile(r'(process \d+:"\S+) .*')


def redact_profile(profile: ProfileData) -> ProfileData:
    """Return `profile` with the same costs and without arguments, host name or user names."""
    if profile.has_stacks:
        threads = [
            _redact_fields(thread._replace(labels=tuple(map(_redact_fields, thread.labels))))
            for thread in profile.stacks.threads
        ]
        profile = replace(profile, body=replace(profile.stacks, threads=threads))
    return replace(
        profile,
        frames=_redact_frames(profile.frames),
        metadata=_redact_metadata(profile.metadata),
        metrics=tuple(map(_redact_fields, profile.metrics)),
        counters=tuple(map(_redact_fields, profile.counters)),
        marks=tuple(map(_redact_fields, profile.marks)),
    )


# The same few paths recur in every frame.
@lru_cache(maxsize=1024)
def redact_text(text: str) -> str:
    """Replace the home directories in `text`: `/home/ada/app.js` becomes `~/app.js`."""
    if match := _PROCESS_FRAME.match(text):
        text = f'{match[1]}"'
    # Searching for these words is many times faster than the pattern, which needs one of them.
    if "/home/" in text or "/root" in text or "users" in text.casefold():
        return _HOME_DIRECTORY.sub("~", text)
    return text


def redact_frame(frame: Frame) -> Frame:
    """Return `frame` for display. Unlike in `redact_profile`, two functions may become equal."""
    redacted: Frame = _redact_fields(frame)
    return redacted


def split_path(path: str) -> list[str]:
    """Return the components of the POSIX or Windows `path`."""
    return path.replace("\\", "/").split("/")


def _redact_fields(record: Any) -> Any:
    """Apply `redact_text` to each string field of the named tuple `record`."""
    return record._make(redact_text(value) if isinstance(value, str) else value for value in record)


def _redact_metadata(metadata: Mapping[str, str]) -> dict[str, str]:
    """Return the public entries of `metadata`, and the base name of the program."""
    public_metadata = {
        key: value for key, value in metadata.items() if key in _PUBLIC_METADATA_KEYS
    }
    argv = redact_text(metadata.get("command", "")).split()
    command = ""
    # NAME=value before a command is an environment variable, and may be a secret.
    if argv and "=" not in argv[0]:
        command = argv[0].strip("'\"")
    program = split_path(redact_text(metadata.get("program", command)))[-1]
    # perf records its own command line.
    if not program or re.fullmatch(r"perf(?:_[\d.-]+)?", program):
        return public_metadata
    return {"program": program, **public_metadata}


def _redact_frames(frames: Sequence[Frame]) -> list[Frame]:
    """Redact names and paths. Functions that become equal get distinct disambiguators."""

    @cache
    def redact_optional_text(text: str | None) -> str | None:
        return text and redact_text(text)

    next_disambiguator = max((frame.disambiguator for frame in frames), default=0) + 1
    disambiguators: dict[object, int] = {}
    used_keys = set()
    redacted_frames = []
    for frame in frames:
        original_key = get_function_key(frame)
        texts = frame.name, frame.module, frame.file, frame.raw_name
        name, module, file, raw_name = redacted_texts = tuple(map(redact_optional_text, texts))
        if original_key not in disambiguators:
            disambiguators[original_key] = frame.disambiguator
            if (name, module, frame.disambiguator) in used_keys:
                disambiguators[original_key] = next_disambiguator
                next_disambiguator += 1
            used_keys.add((name, module, frame.disambiguator))
        disambiguator = disambiguators[original_key]
        if redacted_texts != texts or disambiguator != frame.disambiguator:
            frame = frame._replace(
                name=name or "",
                module=module,
                file=file,
                raw_name=raw_name,
                disambiguator=disambiguator,
            )
        redacted_frames.append(frame)
    return redacted_frames
