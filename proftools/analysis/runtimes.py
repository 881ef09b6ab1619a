"""Recognition of language runtimes whose functions have names only with a command-line flag."""

import re
from typing import NamedTuple

from proftools.analysis.advice import is_symbolized_on_load
from proftools.model.frames import get_base_name
from proftools.model.profile import ProfileData

_NATIVE_FORMATS = ("perf", "perf-data", "syscap", "recording")


class _Runtime(NamedTuple):
    language: str
    module_pattern: str
    """Matches the base name of the runtime's executable or library."""
    advice: str


_PYTHON = _Runtime(
    "Python",
    r"(?:lib)?python3[\d.]*[dt]?(?:\.so.*)?",
    "run python -X perf, or set PYTHONPERFSUPPORT=1 (Python 3.12 or later)",
)
_JAVASCRIPT = _Runtime(
    "JavaScript",
    r"node(?:js)?|libnode\.so.*",
    "run node --perf-basic-prof --interpreted-frames-native-stack",
)
_JAVA = _Runtime(
    "Java",
    r"libjvm\.so",
    "run java -XX:+UnlockDiagnosticVMOptions -XX:+DumpPerfMapAtExit "
    "-XX:+PreserveFramePointer, or jcmd PID Compiler.perfmap if it keeps running",
)
_JIT_RUNTIMES = (_JAVASCRIPT, _JAVA)
_PYTHON_FUNCTION_PREFIX = "py::"


def build_runtime_notes(profile: ProfileData) -> list[str]:
    """Return a note with the flag for each runtime whose functions `profile` does not name."""
    notes = []
    for runtime in _find_unnamed_runtimes(profile):
        advice = runtime.advice
        if runtime in _JIT_RUNTIMES and is_symbolized_on_load(profile):
            advice += "; if its perf-PID.map exists, put that in a --symbol-dir"
        notes.append(f"{runtime.language} functions have no names; to get them, {advice}")
    return notes


def has_unnamed_jit_runtime(profile: ProfileData) -> bool:
    """Return whether `build_runtime_notes` explains the missing perf map of `profile`."""
    return any(runtime in _JIT_RUNTIMES for runtime in _find_unnamed_runtimes(profile))


def has_unnamed_java(profile: ProfileData) -> bool:
    """Return whether `build_runtime_notes` has Java's flags, which also restore its callers."""
    return _JAVA in _find_unnamed_runtimes(profile)


def _find_unnamed_runtimes(profile: ProfileData) -> list[_Runtime]:
    if profile.format not in _NATIVE_FORMATS:
        return []
    jit_frames = [frame for frame in profile.frames if frame.kind == "jit"]
    named_maps = {frame.module for frame in jit_frames if frame.is_symbolized}
    candidates: list[_Runtime] = []
    if any(frame.module not in named_maps for frame in jit_frames):
        candidates += _JIT_RUNTIMES
    # perf's users often profile the interpreter itself, so only prof-record's are told.
    is_proftools_recording = profile.format != "perf" and not is_symbolized_on_load(profile)
    if is_proftools_recording and not any(
        frame.name.startswith(_PYTHON_FUNCTION_PREFIX) for frame in jit_frames
    ):
        candidates.append(_PYTHON)
    if not candidates:
        return []
    modules = {frame.module or "" for frame in profile.frames}
    module_names = set(map(get_base_name, modules))
    return [
        runtime
        for runtime in candidates
        if any(re.fullmatch(runtime.module_pattern, name) for name in module_names)
    ]
