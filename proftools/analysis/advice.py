"""Explanations of missing source lines, each with a next step that applies to the input."""

from proftools.errors import UnsupportedError
from proftools.graph.costs import compute_costs
from proftools.model.frames import Frame, get_base_name, get_function_key
from proftools.model.profile import ProfileData

_RECORD_WITH_LINES = (
    "record with prof-record for compiled code, or with the runtime's own profiler for a script"
)
_LEGACY_PPROF_FORMATS = ("jemalloc", "gperftools-heap", "gperftools-cpu")
_ADVICE_BY_FORMAT = frozendict(
    {
        "perf": "pass the perf.data file itself, or the output of perf script -F +srcline",
        "gprof": "pass the executable and its gmon.out, or the output of gprof -l",
        "callgrind": "run Valgrind with --dump-line=yes on a binary with debug information",
        "pprof": "export it again from the original recording, with source lines",
        "speedscope": "export it again from the original recording, with source lines",
        **dict.fromkeys(("heaptrack", "dhat", "massif"), "build it with -g, and record again"),
        "pstats": "pstats has lines for Python functions only, not for built-in functions",
    }
)


class MissingLinesError(UnsupportedError):
    """An operation needs source lines that the profile does not have."""


def is_symbolized_on_load(profile: ProfileData) -> bool:
    """Return whether names and lines are looked up in the binaries when the input is read.

    Sysprof counts samples or bytes. A capture that prof-record wrote has its own event, and
    stores the names and lines that were found during the recording.
    """
    if profile.format == "syscap":
        return profile.metric.unit in ("samples", "bytes")
    return profile.format in ("perf-data", "gmon", "firefox", *_LEGACY_PPROF_FORMATS)


def is_unsampled_gmon_function(profile: ProfileData, function: Frame) -> bool:
    """Return whether `function` has no histogram ticks, a gmon.out's only source of addresses."""
    if profile.format != "gmon":
        return False
    costs, key = compute_costs(profile), get_function_key(function)
    return not any(
        self_cost and get_function_key(frame) == key
        for frame, self_cost in zip(costs.functions, costs.self_costs, strict=True)
    )


def explain_missing_lines(profile: ProfileData, function: Frame | None = None) -> str:
    """Return the next step for a `function` without lines, or else for the entire `profile`."""
    if function is None:
        function = _find_hottest_function(profile)
    elif is_unsampled_gmon_function(profile, function):
        return "it has no self samples, so use --descendants to see where its cost is"
    if function is not None and function.kind == "kernel":
        return "kernel code has no source lines, so choose a user-space function"
    if function is not None and function.kind == "jit":
        return _explain_jit_lines(function)
    if function is not None and function.kind == "native" and function.module:
        has_binaries = profile.format in ("syscap", "recording") or is_symbolized_on_load(profile)
        if has_binaries and not function.module.startswith("["):
            return _explain_native_lines(profile, function.module)
    if any(frame.line for frame in profile.frames):
        return "the input has lines for other functions only, which --lines lists"
    return _ADVICE_BY_FORMAT.get(profile.format, _RECORD_WITH_LINES)


def _find_hottest_function(profile: ProfileData) -> Frame | None:
    """Return the user-space function with the largest self cost, preferring JIT-compiled code.

    An interpreter's native functions hold the self cost, but its user needs the script's lines.
    """
    costs = compute_costs(profile)
    for frame, total in zip(costs.functions, costs.total_costs, strict=True):
        if frame.kind == "jit" and total >= profile.metric.total / 2:
            return frame
    indices = [i for i, frame in enumerate(costs.functions) if frame.kind in ("native", "jit")]
    if not indices:
        return None
    return costs.functions[max(indices, key=costs.self_costs.__getitem__)]


def _explain_jit_lines(function: Frame) -> str:
    if function.name.startswith("py::"):
        return "a perf map has no lines, so record with python -m profiling.sampling or py-spy"
    return "a perf map has no lines, so record with the runtime's own profiler"


def _explain_native_lines(profile: ProfileData, module: str) -> str:
    name = get_base_name(module)
    if any(frame.line and frame.module == module for frame in profile.frames):
        return f"the debug information of {name} covers other functions only, which --lines lists"
    if not is_symbolized_on_load(profile):
        return f"install the debug symbols of {name} or build it with -g, and record again"
    return (
        f"pass a directory with the debug symbols of {name} as --symbol-dir, "
        "or build it with -g and record again"
    )
