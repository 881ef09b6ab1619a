"""Combination of two matched profiles into one profile with a baseline metric."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from proftools.analysis.diff.scaling import convert_to_common_unit, scale_profile
from proftools.analysis.diff.significance import compute_effective_period
from proftools.arrays.columns import round_preserving_sum, sum_by_group
from proftools.graph.stack_estimation import estimate_stacks
from proftools.model.profile import ProfileData
from proftools.model.stacks import Samples, Stacks, Thread


def overlay_profiles(before: ProfileData, after: ProfileData) -> ProfileData:
    """Return the stacks of both, with `after` as the active metric and `before` as its baseline."""
    before, after = convert_to_common_unit([ensure_stacks(before), ensure_stacks(after)])
    old_stacks, new_stacks = before.stacks, after.stacks
    baseline_samples = replace(
        before.samples,
        stack=before.samples.stack + len(new_stacks),
        thread=before.samples.thread + len(new_stacks.threads),
    )
    frame_ids = np.concatenate((new_stacks.frame_ids, old_stacks.frame_ids))
    frame_ids[len(new_stacks.frame_ids) :] += len(after.frames)
    body = Stacks(
        frame_ids,
        np.concatenate((new_stacks.offsets, old_stacks.offsets[1:] + new_stacks.offsets[-1])),
        _match_thread_names(new_stacks.threads, old_stacks.threads),
        (after.samples, baseline_samples),
    )
    estimated = before.metric.estimated or after.metric.estimated
    return ProfileData(
        [*after.frames, *before.frames],
        tuple(
            profile.metric._replace(estimated=estimated, period=compute_effective_period(profile))
            for profile in (after, before)
        ),
        body,
        baseline_index=1,
        source=f"{before.source} → {after.source}",
        format=after.format,
    )


def round_baseline(profile: ProfileData) -> ProfileData:
    """Round the baseline weights of `profile` to integers, preserving their sum."""
    assert profile.baseline_index is not None
    stacks = profile.stacks
    tables, thread_count = list(stacks.samples), len(stacks.threads)
    baseline = tables[profile.baseline_index]
    keys, row_by_sample = np.unique(
        baseline.stack.astype(np.int64) * thread_count + baseline.thread, return_inverse=True
    )
    weights = round_preserving_sum(sum_by_group(row_by_sample, baseline.weight, len(keys)))
    tables[profile.baseline_index] = Samples(keys // thread_count, keys % thread_count, weights)
    return replace(profile, body=replace(stacks, samples=tuple(tables)))


def ensure_stacks(profile: ProfileData) -> ProfileData:
    """Return `profile` with stacks, estimated if necessary, in its original scale."""
    result = estimate_stacks(profile)
    if result.metric.name == profile.metric.name:
        return result
    # The estimation scaled fractional costs to integers, by a factor specific to this profile.
    result = scale_profile(result, profile.metric.total / (result.metric.total or 1))
    return result.with_metric(result.metric._replace(name=profile.metric.name))


def _match_thread_names(
    new_threads: Sequence[Thread], old_threads: Sequence[Thread]
) -> list[Thread]:
    """Concatenate `new_threads` and `old_threads`, giving a renamed thread its new name.

    Each path starts with its thread's name, so a renamed program would otherwise share none.
    """
    new_names = {thread.name for thread in new_threads if thread.name}
    old_names = {thread.name for thread in old_threads if thread.name}
    if not new_names or not old_names:
        return [thread._replace(name=None) for thread in (*new_threads, *old_threads)]
    added_names, removed_names = new_names - old_names, old_names - new_names
    if len(added_names) == len(removed_names) == 1:
        (new_name,) = added_names
        old_threads = [
            thread._replace(name=new_name) if thread.name in removed_names else thread
            for thread in old_threads
        ]
    return [*new_threads, *old_threads]
