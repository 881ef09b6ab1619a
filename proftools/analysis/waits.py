"""Attribution of off-CPU time to the program's own functions, from the stacks' leaf frames."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, TypedDict

lazy import numpy as np

from proftools.arrays.interner import Interner
from proftools.model.frames import Frame, get_function_key
from proftools.model.names import strip_arguments, strip_templates
from proftools.model.profile import ProfileData
from proftools.model.waits import IDLE_THREADS, WaitReason, get_wait_reason
lazy from proftools.arrays.columns import sum_by_group
lazy from proftools.arrays.types import BoolArray, IntArray

_LIBRARY_MODULE_PATTERN = (
    r"^(?:/usr)?/lib.*\.so\b|^\[|"
    r"(?:^|/)(?:ld-|lib(?:c|pthread|rt|std|stdc\+\+|c\+\+|gcc_s|gomp)[.-])[^/]*$"
)
# The standard libraries of C, C++, Rust and Go, where they are inlined or statically linked.
_LIBRARY_NAME_PATTERN = (
    r"__|_IO_|<?(?:std|core|alloc)::|"
    r"(?:runtime|sync|syscall|time|os|net|io|bufio)\.(?:[A-Za-z(].*)(?<!\.\d)$|"
    r"(?:internal|runtime|os)/|(?:pthread|sem|futex|epoll|lll)_\w+$|"
    r"(?:(?:u|nano|clock_nano)?sleep|p?(?:read|write)v?(?:64)?|f(?:read|write|gets|sync|datasync)|"
    r"p?poll|p?select|(?:recv|send)(?:from|to|msg)?|accept4?|connect|wait(?:pid|id|4)?|syscall)"
    r"(?:@.*)?$"
)
# The standard libraries of Python, Java and Node.js, as their perf maps name them.
_SCRIPT_LIBRARY_PATTERN = (
    r"/lib/python3[\d.]*t?/(?!site-packages)|<frozen |^(?:\S+ )?(?:java|jdk|sun)\.| node:"
)
# In captures from before wait reasons, this frame precedes `[waiting]` in a run queue wait.
_RUNNABLE_MARKER = "[runnable]"
# The start of a thread can be sampled, so an idle thread may spend this fraction outside its wait.
_MAX_STARTUP_FRACTION = 0.005
# A thread that waits for one of these is doing its work, not waiting for any.
_DELIBERATE_REASONS = (WaitReason.SLEEP, WaitReason.DISK, WaitReason.CHILD)
# A thread lasts until the end of its process if it reaches this fraction of its duration.
_MIN_LASTING_FRACTION = 0.9
# The Go runtime's own threads block in these functions, and goroutines never do.
_GO_THREAD_WAITS = ("runtime.futex", "runtime.futex.abi0", "runtime.usleep", "runtime.usleep.abi0")
_NOT_WAITING = -1
_UNKNOWN_FUNCTION = Frame("[unknown]", is_symbolized=False)
# The preference for a frame as the function that waited. The innermost of the best rank wins.
_NO_CODE_RANK, _LIBRARY_RANK, _PROGRAM_RANK, _SCRIPT_RANK = range(4)


class WaitRow(TypedDict):
    """The `total` time for which `threads` threads waited for `reason` in one function."""

    name: str
    module: str | None
    reason: str
    total: float
    threads: int


class WaitTables(NamedTuple):
    """The waits of a profile by descending total. Each waiting sample is in exactly one row."""

    waits: list[WaitRow]
    idle_threads: list[WaitRow]
    """The waits of the threads that `find_idle_threads` selects."""


class _WaitSite(NamedTuple):
    function: Frame
    reason: WaitReason


def has_waits(profile: ProfileData) -> bool:
    """Return whether the active metric of `profile` has off-CPU samples."""
    if not profile.has_stacks:
        return False
    wait_flags = [get_wait_reason(frame) is not None for frame in profile.frames]
    if not any(wait_flags):
        return False
    is_wait = np.array([*wait_flags, False])[profile.stacks.get_leaf_frames()]
    return bool(profile.stacks.sum_stack_weights(profile.metric_index)[is_wait].any())


def build_goroutine_notes(profile: ProfileData) -> list[str]:
    """Return a note if the waits of `profile` are those of the threads of a Go program."""
    has_go_threads = any(frame.name in _GO_THREAD_WAITS for frame in profile.frames)
    if not (has_go_threads and has_waits(profile)):
        return []
    return [
        "these are the waits of Go's threads, not of its goroutines; to see those, write a trace "
        "with runtime/trace or go test -trace, and open the output of go tool trace -pprof=sync "
        "TRACE (or -pprof=net)"
    ]


def select_wait_event(profile: ProfileData) -> ProfileData:
    """Activate the largest metric of `profile` that has waits, unless the active one has any."""
    if has_waits(profile):
        return profile
    views = (
        replace(profile, metric_index=index, baseline_index=None)
        for index in range(len(profile.metrics))
    )
    return max(filter(has_waits, views), key=lambda view: view.metric.total, default=profile)


def rank_waiting_frame(frame: Frame) -> int:
    """Return the preference for `frame` as the function that waited. Higher is better."""
    if frame.kind not in ("native", "jit", "other") or get_wait_reason(frame):
        return _NO_CODE_RANK
    if frame.kind == "jit":
        # An interpreter's own functions are library code to the script that it runs.
        is_script = frame.is_symbolized and not re.search(_SCRIPT_LIBRARY_PATTERN, frame.name)
        return _SCRIPT_RANK if is_script else _LIBRARY_RANK
    # The name of a template instance starts with its return type.
    name = strip_templates(strip_arguments(frame.name)).rpartition(" ")[2]
    is_library = (
        re.search(_LIBRARY_MODULE_PATTERN, frame.module or "")
        or re.match(_LIBRARY_NAME_PATTERN, frame.name)
        or re.match(_LIBRARY_NAME_PATTERN, name)
    )
    return _LIBRARY_RANK if is_library else _PROGRAM_RANK


def find_waiting_functions(profile: ProfileData) -> IntArray:
    """Return the frame id of the function that waits in each stack, or -1 if it is no wait.

    That is the innermost function outside the kernel and the system's libraries, if there is one.
    A stack without user-space code gives its leaf.
    """
    stacks = profile.stacks
    ranks = np.array([rank_waiting_frame(frame) for frame in profile.frames], np.int64)
    function_ids: IntArray = np.full(len(stacks), _NOT_WAITING)
    for rows, frame_ids, depths in stacks.iterate_blocks():
        if entry_count := len(frame_ids):
            scores = ranks[frame_ids] * entry_count + np.arange(entry_count)
            best_scores = np.maximum.reduceat(scores, (np.cumsum(depths) - depths)[depths > 0])
            function_ids[rows][depths > 0] = frame_ids[best_scores % entry_count]
    wait_flags = [get_wait_reason(frame) is not None for frame in profile.frames]
    function_ids[~np.array([*wait_flags, False])[stacks.get_leaf_frames()]] = _NOT_WAITING
    return function_ids


def _is_named_wait(frame: Frame) -> bool:
    """Return whether `frame` is a runtime's own name for a wait, such as V8's `(idle)`."""
    return frame.kind == "waiting" and not frame.name.endswith("]")


def _find_wait_sites(profile: ProfileData) -> tuple[list[_WaitSite], IntArray]:
    """Return the distinct pairs of function and reason, and each stack's index in them or -1."""
    stacks, frames = profile.stacks, profile.frames
    function_ids = find_waiting_functions(profile)
    rows = np.flatnonzero(function_ids != _NOT_WAITING)
    leaf_indices = stacks.offsets[rows + 1] - 1
    root_indices = stacks.offsets[rows]
    parent_indices = np.maximum(leaf_indices - 1, root_indices)
    parent_ids = stacks.frame_ids[parent_indices]
    keys, key_ids = np.unique(
        np.column_stack((function_ids[rows], parent_ids, stacks.frame_ids[leaf_indices])),
        axis=0,
        return_inverse=True,
    )
    site_ids = Interner[_WaitSite]()
    site_id_by_key = []
    for function_id, parent_id, leaf_id in keys.tolist():
        function = frames[function_id]
        if function_id == leaf_id and not _is_named_wait(function):
            function = _UNKNOWN_FUNCTION
        name, module, disambiguator = get_function_key(function)
        reason = get_wait_reason(frames[leaf_id]) or WaitReason.OTHER
        if frames[parent_id].name == _RUNNABLE_MARKER:
            reason = WaitReason.CPU
        if not _is_named_wait(function):
            function = Frame(name, module, disambiguator=disambiguator)
        site_id_by_key.append(site_ids[_WaitSite(function, reason)])
    site_id_by_stack: IntArray = np.full(len(stacks), _NOT_WAITING)
    site_id_by_stack[rows] = np.array(site_id_by_key, np.int64)[key_ids]
    return list(site_ids), site_id_by_stack


def _sum_thread_sites(
    profile: ProfileData, site_id_by_stack: IntArray
) -> list[tuple[int, int, float]]:
    """Return the thread index, site id and weight of each pair that has weight."""
    samples, thread_count = profile.samples, len(profile.stacks.threads)
    pairs, pair_ids = np.unique(
        site_id_by_stack[samples.stack] * thread_count + samples.thread, return_inverse=True
    )
    weights = sum_by_group(pair_ids, samples.weight, len(pairs)).tolist()
    return [
        (pair % thread_count, pair // thread_count, weight)
        for pair, weight in zip(pairs.tolist(), weights, strict=True)
        if weight
    ]


def find_idle_threads(profile: ProfileData) -> BoolArray:
    """Return a mask of the threads that never ran, such as the unused workers of a pool.

    Such a thread waits for work in a single function, until the end of its process if the samples
    have timestamps. A main thread is never idle, because its wait is the program's.
    """
    return _find_idle_threads(profile, *_find_wait_sites(profile))


def _find_idle_threads(
    profile: ProfileData, sites: list[_WaitSite], site_id_by_stack: IntArray
) -> BoolArray:
    threads = profile.stacks.threads
    cpu_weights = [0.0] * len(threads)
    blocked_weights: list[dict[_WaitSite, float]] = [{} for _ in threads]
    for thread_index, site_id, weight in _sum_thread_sites(profile, site_id_by_stack):
        if site_id == _NOT_WAITING:
            cpu_weights[thread_index] = weight
        elif sites[site_id].reason != WaitReason.CPU:
            blocked_weights[thread_index][sites[site_id]] = weight
    is_idle: BoolArray = np.zeros(len(threads), bool)
    for index, thread in enumerate(threads):
        if thread.tid != thread.pid and (weights := blocked_weights[index]):
            site = max(weights, key=weights.__getitem__)
            other_weight = cpu_weights[index] + sum(weights.values()) - weights[site]
            has_run = other_weight > _MAX_STARTUP_FRACTION * weights[site]
            is_idle[index] = not has_run and site.reason not in _DELIBERATE_REASONS
    is_idle &= _find_lasting_threads(profile)
    # Where a filter leaves only such threads, they are what the user asked for.
    if not profile.stacks.sum_thread_weights(profile.metric_index)[~is_idle].any():
        is_idle[:] = False
    return is_idle


def _find_lasting_threads(profile: ProfileData) -> BoolArray:
    """Return a mask of the threads that may have samples until the end of their process."""
    samples, threads = profile.samples, profile.stacks.threads
    is_lasting: BoolArray = np.ones(len(threads), bool)
    if samples.time is None or profile.metric.unit != "nanoseconds" or not len(samples):
        return is_lasting
    # A row may represent an interval that starts at its timestamp.
    end_times = np.zeros(len(threads))
    np.maximum.at(end_times, samples.thread, samples.time - samples.time.min() + samples.weight)
    last_times = np.zeros(len(threads))
    np.maximum.at(last_times, samples.thread, samples.time - samples.time.min())
    end_time_by_pid: dict[int | None, float] = defaultdict(float)
    for thread, last_time in zip(threads, last_times.tolist(), strict=True):
        end_time_by_pid[thread.pid] = max(end_time_by_pid[thread.pid], last_time)
    process_end_times = np.array([end_time_by_pid[thread.pid] for thread in threads])
    is_lasting &= end_times >= _MIN_LASTING_FRACTION * process_end_times
    return is_lasting


def build_wait_tables(profile: ProfileData) -> WaitTables:
    """Return which functions of `profile` waited, for how long and for what."""
    if not has_waits(profile):
        return WaitTables([], [])
    sites, site_id_by_stack = _find_wait_sites(profile)
    is_idle = _find_idle_threads(profile, sites, site_id_by_stack).tolist()
    weights_by_row: dict[tuple[int, bool], list[float]] = defaultdict(list)
    for thread_index, site_id, weight in _sum_thread_sites(profile, site_id_by_stack):
        if site_id != _NOT_WAITING:
            weights_by_row[site_id, is_idle[thread_index]].append(weight)
    tables = WaitTables([], [])
    for (site_id, is_idle_row), weights in weights_by_row.items():
        function, reason = sites[site_id]
        rows = tables.idle_threads if is_idle_row else tables.waits
        rows.append(
            WaitRow(
                name=function.name,
                module=function.module,
                reason=reason.value,
                total=sum(weights),
                threads=len(weights),
            )
        )
    for rows in tables:
        rows.sort(key=lambda row: (-row["total"], row["name"], row["reason"]))
    return tables


def label_waits(profile: ProfileData) -> ProfileData:
    """Drop the idle threads of `profile`, and append to each wait a leaf that names its function.

    Self costs then distinguish `flush [waiting: disk]` from `load [waiting: disk]`.
    """
    sites, site_id_by_stack = _find_wait_sites(profile)
    is_idle = _find_idle_threads(profile, sites, site_id_by_stack)
    labeled = _append_labels(profile, list(map(_make_label, sites)), site_id_by_stack)
    samples = profile.samples.take(~is_idle[profile.samples.thread])
    return labeled.with_single_metric(profile.metric, replace(labeled.stacks, samples=(samples,)))


def label_waits_of_runs(profiles: Sequence[ProfileData]) -> list[ProfileData]:
    """Label the waits of `profiles` as `label_waits` does, but keep all samples.

    The label is `IDLE_THREADS` for a function in which only idle threads wait in every profile.
    """
    sites_by_index = {
        index: _find_wait_sites(profile)
        for index, profile in enumerate(profiles)
        if has_waits(profile)
    }
    active_functions = set()
    for index, (sites, site_id_by_stack) in sites_by_index.items():
        is_idle = _find_idle_threads(profiles[index], sites, site_id_by_stack)
        for thread_index, site_id, _ in _sum_thread_sites(profiles[index], site_id_by_stack):
            if site_id != _NOT_WAITING and not is_idle[thread_index]:
                active_functions.add(sites[site_id].function)
    labeled = list(profiles)
    for index, (sites, site_id_by_stack) in sites_by_index.items():
        labels = [
            _make_label(site) if site.function in active_functions else IDLE_THREADS
            for site in sites
        ]
        labeled[index] = _append_labels(profiles[index], labels, site_id_by_stack)
    return labeled


def _make_label(site: _WaitSite) -> Frame | None:
    """Return the leaf to append to the waits of `site`, or None if theirs already has a name."""
    if _is_named_wait(site.function):
        return None
    name = f"{strip_arguments(site.function.name)} [waiting: {site.reason}]"
    return site.function._replace(name=name, kind="waiting")


def _append_labels(
    profile: ProfileData, labels: Sequence[Frame | None], site_id_by_stack: IntArray
) -> ProfileData:
    """Append `labels[site_id]` to each stack of `profile` that has a site id and a label."""
    stacks = profile.stacks
    label_ids = Interner[Frame]()
    # The last entry is for the index `_NOT_WAITING`.
    frame_id_by_site = np.array(
        [_NOT_WAITING if label is None else label_ids[label] for label in (*labels, None)], np.int64
    )
    is_wait = frame_id_by_site[site_id_by_stack] != _NOT_WAITING
    frame_ids = np.insert(
        stacks.frame_ids,
        stacks.offsets[1:][is_wait],
        len(profile.frames) + frame_id_by_site[site_id_by_stack[is_wait]],
    )
    offsets = stacks.offsets + np.concatenate(([0], np.cumsum(is_wait)))
    body = replace(stacks, frame_ids=frame_ids, offsets=offsets)
    return replace(profile, frames=[*profile.frames, *label_ids], body=body)
