"""Profiles that exercise every field of the syscap writer."""

import numpy as np

from proftools.arrays.ragged import flatten_lists
from proftools.model.frames import KERNEL_ENTRY, TRUNCATED_ROOT, WAITING, Frame, make_unknown_frame
from proftools.model.profile import Counter, Mark, Metric, ProfileData
from proftools.model.stacks import Samples, Stacks, Thread
from tests.helpers.commands import read_from_bytes, write_to_bytes

PERIOD = 250_000

MAIN = Frame("main", "/opt/app", file="app.c", line=7, address=0x1139)

INLINED = Frame("clamp<int>(int)", "/opt/app", inlined=True, file="util.h", line=3, address=0x1139)

DUPLICATE_NAME = Frame("main", "/opt/app", disambiguator=1)

SCRIPT = Frame("JS:*größe app.js:1", "/tmp/perf-10.map", "jit")

SCHEDULE = Frame("schedule", "[kernel.kallsyms]", "kernel")

UNKNOWN = make_unknown_frame("/lib/libz.so.1")

APP, WORKER = Thread("app", 10, 10, "app"), Thread("pool 1", 10, 11, "app")

RENAMED, CHILD = Thread("pool 2", 10, 11, "app"), Thread("sh", 12, 12, "sh")

ALL_ROWS = [
    (APP, (MAIN, INLINED)),
    (APP, (MAIN, INLINED)),
    (WORKER, (TRUNCATED_ROOT, UNKNOWN, SCRIPT)),
    (WORKER, (DUPLICATE_NAME, KERNEL_ENTRY, SCHEDULE, WAITING)),
    (RENAMED, (DUPLICATE_NAME,)),
    (CHILD, (KERNEL_ENTRY, SCHEDULE)),
    (CHILD, ()),
]

METADATA_FIELDS = {
    "lost_sample_count": 3,
    "metadata": {"command": "./app 'a b'", "started": "2027-01-02T16:13:45Z"},
    "counters": (
        Counter("CPU", "Use", "é" * 60, [5, 9], [0.5, 99.5]),
        Counter("Memory", "Resident", "bytes", [7], [2**60 + 1]),
    ),
    "marks": (Mark(5, 20, "gc", "pause", "young"), Mark(6, 0, "g" * 30, "n" * 50)),
}


def build_profile(rows, **fields):
    frames = list(dict.fromkeys(frame for _, stack in rows for frame in stack))
    threads = list(dict.fromkeys(thread for thread, _ in rows))
    frame_ids = {frame: number for number, frame in enumerate(frames)}
    ones, index = np.ones(len(rows), np.int64), np.arange(len(rows))
    thread_ids = np.array([threads.index(thread) for thread, _ in rows], np.int32)
    samples = Samples(index, thread_ids, PERIOD * ones, 1000 - index, ones)
    body = Stacks(
        *flatten_lists([frame_ids[item] for item in stack] for _, stack in rows),
        threads,
        (samples,),
    )
    metric = Metric("cpu-clock", "nanoseconds", samples.total, period=PERIOD)
    return ProfileData(frames, (metric,), body, **fields)


def get_rows(profile):
    body, samples = profile.stacks, profile.samples
    ids = [body.frame_ids[body.offsets[item] : body.offsets[item + 1]] for item in samples.stack]
    stacks = [tuple(profile.frames[frame] for frame in stack) for stack in ids]
    return [(body.threads[item], stack) for item, stack in zip(samples.thread, stacks, strict=True)]


def round_trip_profile(profile, **options):
    return read_from_bytes(write_to_bytes(profile, "syscap"), **options)
