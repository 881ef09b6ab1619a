"""Comparison of the JFR reader with the JDK's `jfr print --json`."""

import json
import re
import subprocess
from collections import Counter
from datetime import datetime

import pytest

from tests.helpers.commands import read_from_bytes

# The group of metrics that each event type belongs to, and the field with its weight.
EVENT_TYPES = {
    "jdk.ExecutionSample": ("periodic", None),
    "profiler.WallClockSample": ("periodic", "samples"),
    "jdk.NativeMethodSample": ("native", None),
    "jdk.CPUTimeSample": ("cpu-time", "samplingPeriod"),
    "jdk.ObjectAllocationSample": ("allocated", "weight"),
    "jdk.ObjectAllocationInNewTLAB": ("allocated", "tlabSize"),
    "jdk.ObjectAllocationOutsideTLAB": ("allocated", "allocationSize"),
    "profiler.Malloc": ("allocated", "size"),
    "jdk.JavaMonitorEnter": ("lock", "duration"),
    "jdk.ThreadPark": ("park", "duration"),
    "jdk.JavaMonitorWait": ("monitor-wait", "duration"),
    "jdk.ThreadSleep": ("sleep", "duration"),
}
GROUP_BY_METRIC = {"cpu": "periodic", "wall": "periodic", "allocated-tlab": "allocated"}
EARLIER_ALLOCATIONS = (("[before the first sample]", None),)


def parse_duration(text):
    """Convert a duration such as `PT1M0.5S` to nanoseconds."""
    hours, minutes, seconds = re.fullmatch(r"PT(?:(\d+)H)?(?:(\d+)M)?(?:(.+)S)?", text).groups("0")
    return round((3600 * int(hours) + 60 * int(minutes) + float(seconds)) * 1e9)


def convert_printed_stack(trace, depth):
    """Return the innermost `depth` frames of `trace` as (name without parameters, line)."""
    frames = []
    for frame in trace["frames"] if trace else ():
        method, line = frame["method"], frame["lineNumber"]
        name = method["name"].removesuffix("_[k]")
        if method["descriptor"] != "()L;" and frame["type"] != "Kernel":
            owner = re.sub(r"(?<=\$\$Lambda)[$+/.].*|[+/.]0x.*|/\d+$", "", method["type"]["name"])
            name = f"{owner.replace('/', '.')}.{name}"
        frames.append((name, line if line > 0 else None))
    if trace and trace["truncated"]:
        frames.append(("[cut]", None))
    return tuple(frames[:depth])


def read_printed_events(jfr, path, depth):
    """Return the weights by (group, thread name, stack), and the times, that `jfr` prints."""
    events = ",".join(EVENT_TYPES)
    argv = [jfr, "print", "--json", "--stack-depth", str(depth), "--events", events, path]
    weights, times = Counter(), []
    for event in json.loads(subprocess.check_output(argv))["recording"]["events"]:
        group, weight_field = EVENT_TYPES[event["type"]]
        values = event["values"]
        thread = values.get("sampledThread") or values.get("eventThread") or {}
        stack = convert_printed_stack(values["stackTrace"], depth)
        if event["type"] == "profiler.Malloc":
            stack = stack[1:]
        weight = values[weight_field] if weight_field else 1
        key = group, thread.get("javaName") or thread.get("osName") or None, stack
        weights[key] += parse_duration(weight) if isinstance(weight, str) else weight
        times.append(datetime.fromisoformat(values["startTime"]).timestamp())
    return weights, times


def read_decoded_events(path, depth):
    """Return the same as `read_printed_events`, from the reader."""
    profile = read_from_bytes(path.read_bytes(), lines=True)
    stacks = profile.stacks
    frames = [
        (frame.name.rpartition("(")[0] if frame.kind == "jit" else frame.name, frame.line)
        for frame in profile.frames
    ]
    weights, times = Counter(), []
    for metric, samples in zip(profile.metrics, stacks.samples, strict=True):
        if metric.name == "allocations":
            continue
        group = GROUP_BY_METRIC.get(metric.name, metric.name)
        column = samples.count if group in ("periodic", "native") else samples.weight
        for stack, thread, weight in zip(samples.stack, samples.thread, column, strict=True):
            frame_ids = stacks.frame_ids[stacks.offsets[stack] : stacks.offsets[stack + 1]]
            names = [frames[index] for index in frame_ids[::-1] if frames[index][0] != "[waiting]"]
            weights[group, stacks.threads[thread].name, tuple(names[:depth])] += int(weight)
        times += (samples.time / 1e9).tolist()
    return weights, times


def assert_matches_jfr_print(jfr, path, depth=2048):
    """Assert that the threads, stacks, lines, weights and times in `path` equal those of `jfr`."""
    expected, expected_times = read_printed_events(jfr, path, depth)
    actual, times = read_decoded_events(path, depth)
    assert expected
    assert sorted(times) == pytest.approx(sorted(expected_times), rel=0, abs=1e-5)
    # The weight that was moved from a thread's first allocation is missing from exactly one stack.
    for key in [key for key in actual if key[2] == EARLIER_ALLOCATIONS]:
        weight = actual.pop(key)
        (origin,) = [
            other
            for other in expected
            if other[:2] == key[:2] and expected[other] - actual[other] == weight
        ]
        actual[origin] += weight
    assert actual.keys() == expected.keys()
    for key, weight in expected.items():
        # The JDK truncates each duration to nanoseconds, and the reader rounds it.
        tolerance = 0 if key[0] in ("periodic", "native", "allocated") else len(times)
        assert abs(actual[key] - weight) <= tolerance, key
