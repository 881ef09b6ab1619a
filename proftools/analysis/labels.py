"""Selection, grouping and totals by the key-value labels of samples, as in pprof."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from proftools.arrays.interner import Interner
from proftools.arrays.ragged import concatenate_ranges, lengths_to_offsets
from proftools.arrays.types import BoolArray
from proftools.errors import NoMatchError
from proftools.model.frames import Frame
from proftools.model.profile import ProfileData
from proftools.model.stacks import Label, Stacks, Thread

_MISSING_VALUE = "(none)"
_MAX_SUGGESTIONS = 8


def has_labels(profile: ProfileData) -> bool:
    """Return whether any sample of `profile` can have a label."""
    return profile.has_stacks and any(thread.labels for thread in profile.stacks.threads)


def remove_labels(profile: ProfileData) -> ProfileData:
    """Return `profile` without labels, so that each thread occurs once."""
    if not has_labels(profile):
        return profile
    stacks, threads = profile.stacks, Interner[Thread]()
    new_ids = np.array([threads[thread._replace(labels=())] for thread in stacks.threads], np.int32)
    tables = tuple(replace(table, thread=new_ids[table.thread]) for table in stacks.samples)
    return replace(profile, body=replace(stacks, threads=list(threads), samples=tables))


def sum_label_weights(profile: ProfileData) -> dict[Label, float]:
    """Return the total of each label in the active metric, omitting labels without cost."""
    totals: dict[Label, float] = {}
    if has_labels(profile):
        weights = profile.stacks.sum_thread_weights(profile.metric_index).tolist()
        for thread, weight in zip(profile.stacks.threads, weights, strict=True):
            for label in thread.labels if weight else ():
                totals[label] = totals.get(label, 0) + weight
    return totals


def match_labels(profile: ProfileData, selectors: Sequence[str]) -> tuple[BoolArray, list[str]]:
    """Return a mask of the threads that match `selectors`, each of the form `KEY=VALUE`.

    A thread must match one selector of each key. Also return a message for each selector that
    matches nothing.
    """
    threads = profile.stacks.threads
    mask_by_key: dict[str, BoolArray] = {}
    messages = []
    for selector in selectors:
        key, _, value = selector.partition("=")
        matches = np.array([value in _get_values(thread, key) for thread in threads], bool)
        mask_by_key[key] = matches | mask_by_key.get(key, False)
        if not matches.any():
            advice = _describe_choices(profile, key)
            messages.append(f"--label {selector} matches no sample in {profile.source}; {advice}")
    mask: BoolArray = np.logical_and.reduce(list(mask_by_key.values()))
    return mask, messages


def split_by_label(profile: ProfileData, key: str) -> ProfileData:
    """Put the frame `KEY=VALUE` at the root of each stack, for its sample's value of `key`."""
    threads = profile.stacks.threads
    values = [",".join(_get_values(thread, key)) or _MISSING_VALUE for thread in threads]
    if not any(_get_values(thread, key) for thread in threads):
        advice = _describe_choices(profile, key)
        raise NoMatchError(f"--group-by label:{key} matches no label in {profile.source}; {advice}")
    value_ids = Interner[str]()
    value_by_thread = np.array([value_ids[value] for value in values], np.int64)
    stacks, value_count = profile.stacks, len(value_ids)
    keys = [
        table.stack.astype(np.int64) * value_count + value_by_thread[table.thread]
        for table in stacks.samples
    ]
    distinct_keys = np.unique(np.concatenate(keys))
    old_stacks, root_values = np.divmod(distinct_keys, value_count)
    depths = stacks.depths[old_stacks]
    old_frames = stacks.frame_ids[concatenate_ranges(stacks.offsets[old_stacks], depths)]
    root_positions = lengths_to_offsets(depths)[:-1]
    frame_ids = np.insert(old_frames, root_positions, root_values + len(profile.frames))
    tables = tuple(
        replace(table, stack=np.searchsorted(distinct_keys, table_keys))
        for table, table_keys in zip(stacks.samples, keys, strict=True)
    )
    roots = [Frame(f"{key}={value}", kind="other") for value in value_ids]
    body = Stacks(frame_ids, lengths_to_offsets(depths + 1), threads, tables)
    return replace(profile, frames=[*profile.frames, *roots], body=body)


def _get_values(thread: Thread, key: str) -> list[str]:
    return [str(label.value) for label in thread.labels if label.key == key]


def _describe_choices(profile: ProfileData, key: str) -> str:
    """Return advice that lists the values of `key`, or else the keys that `profile` has."""
    labels = {label for thread in profile.stacks.threads for label in thread.labels}
    if not labels:
        return "it has no labels, so omit the flag"
    noun, choices = "values", sorted({str(label.value) for label in labels if label.key == key})
    if not choices:
        noun, choices = "keys", sorted({label.key for label in labels})
    if len(choices) > _MAX_SUGGESTIONS:
        return f"prof-top --info lists the {noun}"
    return f"the {noun} are {', '.join(choices)}"
