"""Fixtures and accessors shared by the tests of other tools' formats."""

import gzip

import numpy as np

from proftools.arrays.ragged import flatten_lists
from proftools.graph.costs import compute_costs
from proftools.model.frames import Frame
from proftools.model.profile import Counter, Mark, Metric, ProfileData
from proftools.model.stacks import Samples, Stacks, Thread
from tests.helpers.commands import (
    DATA,
)

FORMAT_DATA = DATA / "formats"

RECURSIVE_STACKS = "main;a;b;a;c 5\nmain;a 3\nb;b;b 2\nmain;b;operator<<(int) 7\n"


def read_fixture(name):
    data = (FORMAT_DATA / name).read_bytes()
    return gzip.decompress(data) if name.endswith(".gz") else data


def build_complete_profile():
    """Return a profile that uses every field of the model."""
    frames = [
        Frame("main", "/opt/app", file="app.c", line=0, address=0),
        Frame("tax", "/opt/app", inlined=True, file="tax.h", line=8, disambiguator=2),
        Frame(
            "[kernel]", "[kernel.kallsyms]", "kernel", is_symbolized=False, address=(1 << 64) - 5
        ),
        Frame("größe", kind="jit", raw_name="größe_[j]"),
    ]
    to_array = np.array
    samples = (
        Samples(to_array([1, 2]), to_array([0, 1]), to_array([0.25, 1e-9])),
        Samples(
            to_array([0, 1, 0]),
            to_array([1, 0, 0]),
            to_array([5, 1 << 60, 0]),
            to_array([30, 10, 20]),
            to_array([1, 4, 1]),
        ),
    )
    threads = [Thread("pool 1", 0, 0, "app"), Thread()]
    return ProfileData(
        frames,
        (
            Metric("before", None, 7.5),
            Metric("cpu-clock", "nanoseconds", (1 << 60) + 9, estimated=True, period=0.5),
        ),
        Stacks(*flatten_lists([[0, 1, 2], [0, 3], []]), threads, samples),
        metric_index=1,
        baseline_index=0,
        lost_sample_count=3,
        metadata={"command": "./app"},
        counters=(Counter("CPU", "Total", "All cores", [1, 2], [0.5, 99]),),
        marks=(Mark(10, 5, "gtk", "layout", "first"),),
    )


def get_function_costs(profile):
    """Return {name: (self cost, total cost, call count)} for the functions of `profile`."""
    costs = compute_costs(profile)
    rows = zip(costs.functions, costs.self_costs, costs.total_costs, costs.call_counts, strict=True)
    return {function.name: tuple(row) for function, *row in rows}


def get_edge_costs(profile):
    """Return {(caller, callee): (cost, call count)} for the call graph of `profile`."""
    costs = compute_costs(profile)
    names = [function.name for function in costs.functions]
    return {
        (names[edge.caller], names[edge.callee]): (edge.cost, edge.call_count)
        for edge in costs.compute_edges(range(len(names)))
    }
