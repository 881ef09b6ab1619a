"""A profile for each event of a report, whose size does not depend on the other events."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from proftools.analysis.labels import remove_labels
from proftools.arrays.ragged import concatenate_ranges, lengths_to_offsets
from proftools.arrays.types import IntArray
from proftools.model.frames import Frame, group_functions
from proftools.model.profile import ProfileData
from proftools.model.stacks import Stacks


class EventExtractor:
    """Extracts the events of `profile`, so that many events do not each visit all its functions."""

    def __init__(self, profile: ProfileData) -> None:
        self._profile = remove_labels(profile)

    @cached_property
    def _functions(self) -> tuple[list[Frame], IntArray]:
        functions, function_by_frame = group_functions(self._profile.frames)
        return functions, np.array(function_by_frame, np.int32)

    def extract_event(self, metric_index: int) -> ProfileData:
        """Return a profile without labels that has the function costs of one metric."""
        profile = replace(self._profile, metric_index=metric_index)
        if not profile.has_stacks:
            return profile
        stacks, samples = profile.stacks, profile.samples
        if 2 * len(samples) >= len(stacks):
            return profile.with_single_metric(profile.metric, replace(stacks, samples=(samples,)))
        functions, function_by_frame = self._functions
        stack_ids, stack_column = np.unique(samples.stack, return_inverse=True)
        thread_ids, thread_column = np.unique(samples.thread, return_inverse=True)
        starts = stacks.offsets[stack_ids]
        depths = stacks.offsets[stack_ids + 1] - starts
        entries = function_by_frame[stacks.frame_ids[concatenate_ranges(starts, depths)]]
        is_used = np.zeros(len(functions), bool)
        is_used[entries] = True
        body = Stacks(
            (np.cumsum(is_used, dtype=np.int32) - 1)[entries],
            lengths_to_offsets(depths),
            [stacks.threads[thread_id] for thread_id in thread_ids.tolist()],
            (replace(samples, stack=stack_column, thread=thread_column),),
        )
        frames = [functions[function] for function in np.flatnonzero(is_used).tolist()]
        return replace(profile.with_single_metric(profile.metric, body), frames=frames)
