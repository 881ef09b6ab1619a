"""Profiles for the tests of the HTML report."""

import random

import numpy as np

from proftools.arrays.ragged import flatten_lists
from proftools.model.frames import Frame
from proftools.model.profile import Metric, ProfileData
from proftools.model.stacks import Label, Samples, Stacks, Thread, build_stacks_from_lists

SMALL_TEXT = "main;parse;scan 30\nmain;parse 10\nmain;render;draw 40\nmain;render;scan 20\n"
MODULE_BY_FUNCTION = frozendict(
    main="app", alpha="app", beta="app", gamma="libx.so", delta="libx.so", epsilon="liby.so"
)
FIRST_TIMESTAMP = 100 * 10**9
SAMPLING_INTERVAL = 10**7
# Thread 20 calls exec, and both processes have a thread called pool.
THREADS = (
    Thread("app", 10, 10),
    Thread("pool", 10, 11, labels=(Label("route", "/a"),)),
    Thread("pool", 10, 11, labels=(Label("route", "/b"),)),
    Thread("pool", 10, 12, labels=(Label("route", "/a"),)),
    Thread("sh", 20, 20),
    Thread("make", 20, 20),
    Thread("pool", 20, 21),
)


def build_simple_profile(frames, stacks, weights, **fields):
    """Build a profile without threads or times. `stacks` holds indices into `frames`."""
    body = build_stacks_from_lists(stacks, weights)
    return ProfileData(frames, (Metric("", None, sum(weights)),), body, source="test", **fields)


def build_random_profile(seed, sample_count=400):
    """Build two events on `THREADS`, with recursion, source lines and an inlined function.

    There is one sample every 10 ms, and every fourth is a page fault.
    """
    generator = random.Random(seed)
    frames = [
        Frame(name, f"/usr/lib/{module}", file=f"/src/{name}.c", line=line)
        for name, module in MODULE_BY_FUNCTION.items()
        for line in (1, 2)
    ]
    frames.append(Frame("helper", "/usr/lib/app", inlined=True, file="/src/helper.h", line=7))
    stacks = []
    for _ in range(sample_count):
        stack = [generator.randrange(2)]
        for function in generator.choices(range(1, 6), (5, 4, 2, 1, 1), k=generator.randint(0, 6)):
            stack.append(2 * function + generator.randrange(2))
            if function == 1 and generator.random() < 0.4:
                stack.append(len(frames) - 1)
        stacks.append(stack)
    rows = np.arange(sample_count, dtype=np.int32)
    samples = Samples(
        rows,
        np.array(generator.choices(range(len(THREADS)), k=sample_count), np.int32),
        np.array([generator.randint(1, 9) * 250_000 for _ in rows]),
        FIRST_TIMESTAMP + rows.astype(np.int64) * SAMPLING_INTERVAL,
    )
    tables = samples.take(rows % 4 != 3), samples.take(rows % 4 == 3)
    metrics = (
        Metric("cpu-clock", "nanoseconds", tables[0].total),
        Metric("page-faults", "events", tables[1].total),
    )
    body = Stacks(*flatten_lists(stacks), THREADS, tables)
    return ProfileData(frames, metrics, body, source="random.data", format="perf-data")
