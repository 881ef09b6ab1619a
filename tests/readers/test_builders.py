"""The builders for stacks, parent-linked trees and spans that readers share."""

import io
import random
from collections import Counter

import numpy as np
import pytest

from proftools.model.frames import Frame
from proftools.model.stacks import Thread
from proftools.readers.common.builder import compute_self_weights, compute_tree_depths
from proftools.readers.common.call_tree import NO_FRAME, ROOT_NODE, CallTree
from proftools.readers.common.profile_builder import ProfileBuilder
from proftools.readers.common.source import InputStream
from proftools.readers.common.spans import Spans, iterate_span_samples, nest_spans


def get_path(tree, node):
    path = []
    while node != ROOT_NODE:
        path.append(tree.frame_ids[node])
        node = tree.parents[node]
    return tuple(reversed(path))


def sum_spans_by_path(spans):
    tree, weights = CallTree(), Counter()
    nested = nest_spans(tree, Spans(*np.array(spans).T))
    for samples in iterate_span_samples(tree, nested, 0):
        for node, weight in zip(samples.stack.tolist(), samples.weight.tolist(), strict=True):
            weights[get_path(tree, node)] += weight
    return weights, nested.shortened_span_count


def test_profile_builder_omits_unused_frames_and_empty_metrics():
    builder = ProfileBuilder(InputStream(io.BytesIO(), "input"))
    builder.add_metric("empty", "bytes")
    cpu_time = builder.add_metric("cpu", "nanoseconds")
    builder.add_stack([Frame("unused")])
    thread = builder.intern_thread(Thread("worker"))
    for time in (10, 20):
        node = builder.add_stack([Frame("main"), Frame("parse")])
        cpu_time.add_sample(node, 5, thread, time=time, count=2)
    profile = builder.build()
    assert [frame.name for frame in profile.frames] == ["main", "parse"]
    assert profile.stacks.frame_ids.tolist() == [0, 1]
    assert [(metric.name, metric.total) for metric in profile.metrics] == [("cpu", 10)]
    assert profile.samples.time.tolist() == [10, 20]
    assert profile.sample_count == 4


def test_add_nodes_children_first_merges_equal_stacks():
    tree = CallTree()
    nodes = tree.add_nodes(np.array([2, 2, 3, -1]), np.array([8, 8, 7, NO_FRAME]))
    assert [get_path(tree, node) for node in nodes] == [(7, 8), (7, 8), (7,), ()]
    assert nodes[0] == nodes[1]


@pytest.mark.parametrize("length", [1, 2, 3, 4, 5, 8, 9, 1000])
def test_tree_depths_chain_counts_ancestors(length):
    assert compute_tree_depths(np.arange(length) - 1).tolist() == list(range(length))


def test_tree_depths_cycle_raises():
    with pytest.raises(ValueError, match="index 1 form a cycle"):
        compute_tree_depths(np.array([-1, 2, 1]))


def test_self_weights_subtract_children():
    weights = compute_self_weights(np.array([-1, 0, 0, 1]), np.array([10, 4, 3, 5]))
    assert weights.tolist() == [3, 0, 3, 5]


def test_nest_spans_child_outlasting_parent_is_shortened():
    assert sum_spans_by_path([(5, 11, 1), (0, 10, 0)]) == ({(0,): 5, (0, 1): 5}, 1)


def test_nest_spans_sibling_starting_early_keeps_its_duration():
    assert sum_spans_by_path([(9, 100, 1), (0, 10, 0)]) == ({(0,): 9, (1,): 91}, 1)


@pytest.mark.parametrize("seed", range(20))
def test_nest_spans_random_nesting_matches_generated_costs(seed, monkeypatch):
    monkeypatch.setattr("proftools.readers.common.spans._SPANS_PER_BLOCK", seed + 1)
    generator = random.Random(seed)
    spans, expected = [], Counter()

    def add_children(path, start, end):
        while start < end:
            child_end = generator.randint(start + 1, end)
            if len(path) < 5 and generator.random() < 0.7:
                frame_id = generator.randrange(3)
                spans.append((start, child_end, frame_id))
                add_children((*path, frame_id), start, child_end)
            elif path:
                expected[path] += child_end - start
            start = child_end

    add_children((), 0, 1000)
    spans += [(time, time, 9) for time in range(0, 1000, 50)]
    spans.sort(key=lambda span: span[1])
    assert sum_spans_by_path(spans) == (expected, 0)
