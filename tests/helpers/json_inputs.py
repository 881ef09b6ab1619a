"""Helpers for the tests of the JSON readers."""

import json
from collections import Counter

from tests.helpers.commands import read_from_bytes


def read_json(document, **options):
    return read_from_bytes(json.dumps(document), **options)


def sum_by_stack(profile, metric_name=None, format_frame=lambda frame: frame.name):
    """Return the weight of each stack, such as `main;parse`, for `metric_name` or the default."""
    names = [metric.name for metric in profile.metrics]
    index = profile.metric_index if metric_name is None else names.index(metric_name)
    stacks, weights = profile.stacks, Counter()
    for stack, weight in enumerate(stacks.sum_stack_weights(index).tolist()):
        frame_ids = stacks.frame_ids[stacks.offsets[stack] : stacks.offsets[stack + 1]]
        weights[";".join(format_frame(profile.frames[i]) for i in frame_ids)] += weight
    return dict(+weights)


def sum_by_line(profile):
    return sum_by_stack(profile, None, lambda frame: f"{frame.name}:{frame.line}")
