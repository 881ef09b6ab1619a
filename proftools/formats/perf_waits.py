"""The off-CPU and wall-clock metrics of a perf recording, in which waits end in a wait frame."""

import re
from dataclasses import replace

import numpy as np

from proftools.arrays.interner import Interner
from proftools.arrays.ragged import concatenate_ranges, lengths_to_offsets
from proftools.arrays.types import BoolArray, IntArray
from proftools.formats.perf import OFF_CPU_EVENT, append_metric, concatenate_samples, is_clock_event
from proftools.model.frames import Frame
from proftools.model.profile import ProfileData
from proftools.model.stacks import Samples
from proftools.model.waits import WaitReason, make_wait_frame

OFF_CPU_METRIC, WALL_METRIC = "off-cpu", "wall-clock"
NO_STACK = -1
"""The stack id of a wait whose stack was not recorded."""

# A long wait is split into slices, so that timelines and time ranges see it throughout.
_SLICES_PER_DURATION = 1000
_MAX_EXTRA_SLICES = 200_000

# The kernel functions that identify a wait. The first matching entry applies.
_KERNEL_PATTERN_BY_REASON = frozendict(
    {
        WaitReason.DISK: r"io_schedule\w*|folio_wait_\w+|wait_on_page_\w+|jbd2_log_wait_commit"
        r"|submit_bio_wait|balance_dirty_pages|vfs_fsync\w*|do_fsync",
        WaitReason.LOCK: r"_*futex_\w+|do_futex|do_semtimedop|locks_lock_\w+|do_lock_file_wait",
        WaitReason.SLEEP: r"do_nanosleep|do_sigtimedwait|sigsuspend|\w+_sys_pause",
        WaitReason.CHILD: r"do_wait|kernel_wait4|kernel_waitid|wait_for_vfork_done",
        WaitReason.TERMINAL: r"n_tty_(?:read|write)",
        WaitReason.PIPE_OR_SOCKET: r"(?:anon_|fifo_)?pipe_(?:read|write)|sock_(?:recv|send)msg"
        r"|sock_(?:read|write)_iter|_*sys_(?:connect|accept4|recvfrom|sendto|recvmsg|sendmsg)"
        r"|do_accept|ep_poll|do_epoll_wait",
    }
)
# To the kernel, a join is a futex wait like any other, so this user function takes precedence.
_JOIN_PATTERN = r"(?:_+GI)?_*pthread_(?:clock|timed)?join(?:_ex|_np)?(?:@.*)?"
_REASONS = (WaitReason.CHILD, *_KERNEL_PATTERN_BY_REASON, WaitReason.OTHER)
_JOIN_INDEX = 0
_OTHER_INDEX = _REASONS.index(WaitReason.OTHER)


def find_clock_samples(profile: ProfileData) -> Samples | None:
    """Return the samples of the event of `profile` that measures CPU time, if there is one."""
    for metric, samples in zip(profile.metrics, profile.stacks.samples, strict=True):
        if is_clock_event(metric.name) and metric.unit == "nanoseconds":
            return samples
    return None


def add_bpf_wait_metrics(profile: ProfileData) -> ProfileData:
    """Add the off-CPU and wall-clock metrics if `profile` is from `perf record --off-cpu`."""
    keys = [(metric.name.partition(":")[0], metric.unit) for metric in profile.metrics]
    if (OFF_CPU_EVENT, "nanoseconds") not in keys:
        return profile
    index = keys.index((OFF_CPU_EVENT, "nanoseconds"))
    tables = list(profile.stacks.samples)
    waits = tables[index]
    if waits.time is not None and ((waits.time < 0) | (waits.time >= 1 << 62)).any():
        # perf sums these waits in the kernel, and writes them with a placeholder timestamp.
        waits = tables[index] = replace(waits, time=None)
        profile = replace(profile, body=replace(profile.stacks, samples=tuple(tables)))
    elif waits.time is not None:
        # A sample is written when its wait ends.
        waits = replace(waits, time=waits.time - waits.weight.astype(np.int64))
    return add_wait_metrics(profile, waits, np.zeros(len(waits), bool), find_clock_samples(profile))


def add_wait_metrics(
    profile: ProfileData, waits: Samples, is_preempted: BoolArray, on_cpu: Samples | None
) -> ProfileData:
    """Add `waits` as the off-CPU metric, and their sum with `on_cpu` as the wall-clock metric.

    Weights are nanoseconds. The time of a wait is its start, and its stack may be `NO_STACK`.
    """
    profile, stack_ids = _append_wait_stacks(profile, waits.stack, is_preempted)
    waits = _slice_waits(replace(waits, stack=stack_ids))
    profile = append_metric(profile, OFF_CPU_METRIC, "nanoseconds", waits)
    if on_cpu is None:
        return profile
    return append_metric(profile, WALL_METRIC, "nanoseconds", concatenate_samples([on_cpu, waits]))


def _classify_frame(frame: Frame) -> int:
    """Return the index in `_REASONS` of the reason that `frame` indicates."""
    if frame.kind == "kernel":
        for index, pattern in enumerate(_KERNEL_PATTERN_BY_REASON.values(), _JOIN_INDEX + 1):
            if re.fullmatch(pattern, frame.name.partition(".")[0]):
                return index
    elif re.fullmatch(_JOIN_PATTERN, frame.name):
        return _JOIN_INDEX
    return _OTHER_INDEX


def classify_wait_stacks(profile: ProfileData, stack_ids: IntArray) -> list[WaitReason]:
    """Return the reason that each of the stacks `stack_ids` of a blocked thread indicates."""
    entries, depths = _gather_stacks(profile, stack_ids)
    reason_by_frame = np.array(list(map(_classify_frame, profile.frames)), np.int64)
    indices = np.full(len(stack_ids), _OTHER_INDEX)
    np.minimum.at(indices, np.repeat(np.arange(len(stack_ids)), depths), reason_by_frame[entries])
    return [_REASONS[index] for index in indices.tolist()]


def _gather_stacks(profile: ProfileData, stack_ids: IntArray) -> tuple[IntArray, IntArray]:
    """Return the concatenated frame ids and the depths of `stack_ids`, which may be `NO_STACK`."""
    stacks = profile.stacks
    depths = np.append(stacks.depths, 0)[stack_ids]
    return stacks.frame_ids[concatenate_ranges(stacks.offsets[stack_ids], depths)], depths


def _append_wait_stacks(
    profile: ProfileData, stack_ids: IntArray, is_preempted: BoolArray
) -> tuple[ProfileData, IntArray]:
    """Add a copy of each of `stack_ids` that ends in a wait frame, and return the copies' ids."""
    stacks = profile.stacks
    keys, inverse = np.unique(2 * stack_ids.astype(np.int64) + is_preempted, return_inverse=True)
    entries, depths = _gather_stacks(profile, keys >> 1)
    reasons = classify_wait_stacks(profile, keys >> 1)
    for index in np.flatnonzero(keys & 1).tolist():
        reasons[index] = WaitReason.CPU
    wait_frame_ids = Interner[Frame]()
    leaf_ids = [len(profile.frames) + wait_frame_ids[make_wait_frame(reason)] for reason in reasons]
    body = replace(
        stacks,
        frame_ids=np.append(stacks.frame_ids, np.insert(entries, np.cumsum(depths), leaf_ids)),
        offsets=np.append(stacks.offsets, stacks.offsets[-1] + np.cumsum(depths + 1)),
    )
    profile = replace(profile, frames=[*profile.frames, *wait_frame_ids], body=body)
    return profile, (len(stacks) + inverse).astype(np.int32)


def _slice_waits(waits: Samples) -> Samples:
    """Split each long wait into consecutive samples with the same total weight."""
    if waits.time is None or waits.weight.dtype.kind == "f":
        return waits
    duration = int((waits.time + waits.weight).max() - waits.time.min())
    length = max(1, duration // _SLICES_PER_DURATION, int(waits.total) // _MAX_EXTRA_SLICES)
    counts = np.maximum(1, -(-waits.weight // length))
    rows = np.repeat(np.arange(len(waits)), counts)
    elapsed = length * (np.arange(len(rows)) - lengths_to_offsets(counts)[rows])
    times = waits.time[rows] + elapsed
    slices = replace(
        waits.take(rows), weight=np.minimum(waits.weight[rows] - elapsed, length), time=times
    )
    return slices.take(np.argsort(times, kind="stable"))
