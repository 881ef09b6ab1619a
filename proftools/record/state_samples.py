"""Symbolized samples with the state of their thread, and the leaf frames that show that state."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from proftools.arrays.interner import Interner
from proftools.arrays.ragged import concatenate_ranges, flatten_lists, lengths_to_offsets
from proftools.arrays.types import BoolArray, IntArray
from proftools.model.frames import KERNEL_MODULE, Frame, make_unknown_frame
from proftools.model.profile import ProfileData
from proftools.model.stacks import Samples, Stacks
from proftools.model.waits import WaitReason, make_wait_frame
from proftools.record.samples import WAIT_REASONS, SampleState

UNSAMPLED_KERNEL = Frame("[kernel]", KERNEL_MODULE, "kernel")


class StateSamples(NamedTuple):
    """Columns of samples. Each has the outermost `depth` frames of its `stack`."""

    stack: IntArray
    depth: IntArray
    state: IntArray
    """A `SampleState`."""
    reason: IntArray
    """An index into `WAIT_REASONS`, which applies only to the state BLOCKED."""
    thread: IntArray
    tid: IntArray
    time: IntArray
    weight: IntArray

    def take(self, rows: IntArray | BoolArray | slice) -> StateSamples:
        return StateSamples(*(column[rows] for column in self))


def concatenate_state_samples(parts: Sequence[StateSamples]) -> StateSamples:
    return StateSamples(*map(np.concatenate, zip(*parts, strict=True)))


def append_state_frames(profile: ProfileData, samples: StateSamples) -> ProfileData:
    """Replace the samples of `profile` with `samples`, whose stacks get the leaf of their state."""
    stacks = profile.stacks
    shape = len(stacks), int(stacks.depths.max()) + 1, len(SampleState), len(WAIT_REASONS)
    reason_ids = np.where(samples.state == SampleState.BLOCKED, samples.reason, 0)
    keys, stack_ids = np.unique(
        np.ravel_multi_index((samples.stack, samples.depth, samples.state, reason_ids), shape),
        return_inverse=True,
    )
    interner = Interner({frame: index for index, frame in enumerate(profile.frames)})
    base_ids, depths, states, reason_ids = np.unravel_index(keys, shape)
    leaf_ids, leaf_offsets = flatten_lists(
        [interner[frame] for frame in _get_leaf_frames(state, WAIT_REASONS[reason_id], depth)]
        for state, reason_id, depth in zip(
            states.tolist(), reason_ids.tolist(), depths.tolist(), strict=True
        )
    )
    frame_ids = stacks.frame_ids.take(concatenate_ranges(stacks.offsets[base_ids], depths))
    frame_ids = np.insert(frame_ids, np.repeat(np.cumsum(depths), np.diff(leaf_offsets)), leaf_ids)
    table = Samples(stack_ids.astype(np.int32), samples.thread, samples.weight, samples.time)
    body = Stacks(frame_ids, lengths_to_offsets(depths) + leaf_offsets, stacks.threads, (table,))
    return replace(profile, frames=list(interner), body=body)


def _get_leaf_frames(state: int, reason: WaitReason, depth: int) -> list[Frame]:
    """Return the frames to append to a stack of `depth` frames for a sample in `state`."""
    match state:
        case SampleState.BLOCKED:
            return [make_wait_frame(reason)]
        case SampleState.RUNNABLE:
            return [make_wait_frame(WaitReason.CPU)]
        case SampleState.IN_KERNEL:
            return [UNSAMPLED_KERNEL]
        case SampleState.UNSAMPLED if depth == 0:
            return [make_unknown_frame(None)]
    return []
