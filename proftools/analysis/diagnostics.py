"""Notes about weaknesses of a recording that affect how far its results can be trusted."""

from collections import defaultdict
from dataclasses import replace

lazy import numpy as np

from proftools.analysis.advice import is_symbolized_on_load
from proftools.analysis.runtimes import (
    build_runtime_notes,
    has_unnamed_java,
    has_unnamed_jit_runtime,
)
from proftools.analysis.waits import build_goroutine_notes
from proftools.model.frames import get_base_name
from proftools.model.profile import ProfileData
from proftools.model.units import compute_percentage, format_count, format_weight

_MIN_SAMPLE_COUNT = 100
_MAX_UNSYMBOLIZED_PERCENT = 50
# A program counts as blocked if it is on a CPU for less than this fraction of a long enough run.
_MAX_BLOCKED_CPU_FRACTION = 0.5
_MIN_BLOCKED_SECONDS = 0.1
_CPU_CLOCK_EVENTS = ("cpu-clock", "task-clock")
_PERF_FORMATS = ("perf", "perf-data")
# The symbolizer's note about a rebuilt binary has one of these after the binary's name.
_MISMATCH_PHRASES = ("differs from the recorded", "does not match the record")
# The symbolizer's note about JIT code without a perf map has this phrase.
_MISSING_MAP_PHRASE = "its perf-PID.map is missing"
_UNWINDING_PHRASE = "could not be unwound to their root"


def add_quality_notes(profile: ProfileData) -> ProfileData:
    """Return `profile` with its quality notes, and without a general note that they supersede."""
    notes = profile.notes
    if has_unnamed_jit_runtime(profile):
        notes = tuple(note for note in notes if _MISSING_MAP_PHRASE not in note)
        # Java's code has no frame pointers by default, so a larger stack copy would not help.
        is_mostly_unnamed = _compute_unsymbolized_percent(profile) > _MAX_UNSYMBOLIZED_PERCENT
        if is_mostly_unnamed and has_unnamed_java(profile):
            notes = tuple(note for note in notes if _UNWINDING_PHRASE not in note)
        profile = replace(profile, notes=notes)
    return profile.with_notes(*build_quality_notes(profile))


def build_quality_notes(profile: ProfileData) -> list[str]:
    """Return one note, with its next step, for each weakness of the recording `profile`."""
    notes = []
    sample_count = profile.sample_count
    has_few_samples = sample_count is not None and sample_count < _MIN_SAMPLE_COUNT
    if not profile.metric.total and not profile.has_stacks:
        notes.append(_explain_zero_total(profile))
    elif has_few_samples and profile.metric.unit != "bytes":
        samples, advice = format_count(sample_count or 0, "sample"), _suggest_more_samples(profile)
        notes.append(f"only {samples}, so percentages are imprecise; {advice}")
    if profile.lost_sample_count:
        notes.append(_explain_lost_samples(profile))
    if _lacks_callchains(profile):
        advice = "use perf record -g"
        if profile.format == "perf":
            advice += ", and perf script without -G"
        notes.append(f"recorded without -g, so callers are unknown; {advice}")
    percent = _compute_unsymbolized_percent(profile)
    if percent > _MAX_UNSYMBOLIZED_PERCENT and (symbol_advice := _suggest_symbol_source(profile)):
        notes.append(f"{percent:.0f}% of the cost is in code without symbols; {symbol_advice}")
    return [*notes, *build_runtime_notes(profile), *build_goroutine_notes(profile)]


def _compute_unsymbolized_percent(profile: ProfileData) -> float:
    """Return the percentage of the cost of `profile` whose leaf frame has no symbol."""
    unsymbolized_flags = [not frame.is_symbolized for frame in profile.frames]
    if not profile.has_stacks or not any(unsymbolized_flags):
        return 0.0
    weights = profile.stacks.sum_stack_weights(profile.metric_index)
    stack_mask = np.array([*unsymbolized_flags, False])[profile.stacks.get_leaf_frames()]
    return compute_percentage(float(weights[stack_mask].sum()), float(weights.sum()))


def _lacks_callchains(profile: ProfileData) -> bool:
    """Return whether `profile` is a perf recording in which no sample has a caller."""
    if not (profile.has_stacks and profile.format.startswith("perf") and profile.frames):
        return False
    samples, has_caller = profile.samples, profile.stacks.depths > 1
    return not (has_caller[samples.stack] & (samples.weight > 0)).any()


def _explain_lost_samples(profile: ProfileData) -> str:
    lost_count = profile.lost_sample_count
    percent = compute_percentage(lost_count, lost_count + (profile.sample_count or 0))
    advice = "record at a lower sampling rate"
    if profile.format in _PERF_FORMATS:
        advice = "lower the rate with -F, or give perf record a larger buffer with -m"
    elif profile.format == "recording":
        advice = "raise -c" if profile.metric.unit == "events" else "lower -F or --stack-size"
    return f"{format_count(lost_count, 'sample')} ({percent:.1f}%) lost while recording; {advice}"


def _explain_zero_total(profile: ProfileData) -> str:
    if any(metric.total for metric in profile.metrics):
        return f"{profile.metric.name} is 0, so only calls are known; choose another --event"
    note = "no time accumulated, so only calls are known; run the program for longer"
    if profile.format in ("gprof", "gmon"):
        note += ", or use prof-record, which also sees time in libraries and the kernel"
    return note


def _suggest_more_samples(profile: ProfileData) -> str:
    """Return how to get more samples: a longer run does not help a program that is blocked."""
    event = profile.metric.name.partition(":")[0]
    if profile.format == "recording" and profile.metric.unit == "events":
        return "record for longer" if profile.metric.period == 1 else "record with a lower -c"
    if not profile.has_stacks or not (event in _CPU_CLOCK_EVENTS or "cycles" in event):
        return "record for longer"
    if any(frame.kind == "waiting" for frame in profile.frames):
        return "record for longer"
    # prof-record states both times for a process. Other recorders leave only the samples.
    try:
        elapsed_seconds = float(profile.metadata["elapsed_seconds"])
        cpu_seconds = float(profile.metadata["cpu_seconds"])
    except KeyError, ValueError:
        if profile.format == "recording":
            # A recording of an entire system or cgroup, for which --wall is rejected.
            return "record for longer"
        return "record for longer, or use prof-record --wall if the program mostly blocks"
    is_blocked = cpu_seconds < elapsed_seconds * _MAX_BLOCKED_CPU_FRACTION
    if is_blocked and elapsed_seconds >= _MIN_BLOCKED_SECONDS:
        return (
            f"the program was blocked for most of {format_weight(elapsed_seconds, 'seconds')}, "
            "so record with prof-record --wall"
        )
    return "record for longer"


def _suggest_symbol_source(profile: ProfileData) -> str | None:
    """Return the advice for the module that has the largest self cost without symbols.

    Return None if another note already has that advice.
    """
    leaves = profile.stacks.get_leaf_frames()
    weights = profile.stacks.sum_stack_weights(profile.metric_index)
    self_costs = np.bincount(leaves[leaves >= 0], weights[leaves >= 0], len(profile.frames))
    cost_by_module: dict[tuple[str, str], float] = defaultdict(float)
    for frame, self_cost in zip(profile.frames, self_costs.tolist(), strict=True):
        if not frame.is_symbolized:
            cost_by_module[frame.kind, frame.module or ""] += self_cost
    kind, module = max(cost_by_module, key=cost_by_module.__getitem__)
    if kind == "kernel":
        return "most is kernel code, whose names need the recording machine's /proc/kallsyms"
    if kind == "jit":
        has_map_note = any(_MISSING_MAP_PHRASE in note for note in profile.notes)
        if has_map_note or has_unnamed_jit_runtime(profile):
            return None
        return "have the JIT write its perf map, and record again"
    if not module or module.startswith("["):
        return "record an unstripped build, and have any JIT write its perf map"
    name = get_base_name(module)
    # The debug symbols of a rebuilt binary would be rejected like the binary itself.
    if any(f"{name} {phrase}" in note for note in profile.notes for phrase in _MISMATCH_PHRASES):
        return f"pass the recorded build of {name} in a --symbol-dir, or record again"
    if is_symbolized_on_load(profile):
        return (
            f"install the debug symbols of {name}, or pass a directory with an "
            "unstripped copy as --symbol-dir"
        )
    step = "run perf script" if profile.format == "perf" else "record"
    return f"install the debug symbols of {name}, and {step} again"


def build_other_events_notes(profile: ProfileData) -> list[str]:
    """Return a note that lists the events of `profile` that are not shown, if there are any."""
    shown_indices = (profile.metric_index, profile.baseline_index)
    names = [metric.name for i, metric in enumerate(profile.metrics) if i not in shown_indices]
    if not names:
        return []
    return [f"showing {profile.metric.name}; pick another with --event: {', '.join(names)}"]


def get_missing_lines_notes(profile: ProfileData, lines: bool) -> list[str]:
    """Return a note if `lines` were requested and no frame of `profile` has one."""
    if not lines or any(frame.line is not None for frame in profile.frames):
        return []
    return [f"--lines has no effect: no source lines are known for {profile.source}"]
