"""Accessors for the costs of profiles that have arcs, and the gmon.out fixtures."""

import struct
from collections import Counter

from proftools.graph.costs import compute_costs
from proftools.pipeline.load import read_profile
from proftools.readers.common.source import ReadOptions
from tests.helpers.commands import DATA, read_from_bytes

GMON_DIRECTORY = DATA / "gmon"
PIE_DIRECTORY = GMON_DIRECTORY / "x86_64-pie"
PIE_DATA = (PIE_DIRECTORY / "gmon.out").read_bytes()
# The offsets of the histogram and of the first arc in a 64-bit gmon.out.
BINS_OFFSET = 61
ARCS_OFFSET = BINS_OFFSET + 2 * struct.unpack_from("<I", PIE_DATA, 37)[0]


def get_function_values(profile):
    """Return {function name: (self cost, total cost, call count)}."""
    costs = compute_costs(profile)
    rows = zip(costs.self_costs, costs.total_costs, costs.call_counts, strict=True)
    return dict(zip((function.name for function in costs.functions), rows, strict=True))


def get_values(profile, column):
    """Return {function name: value} for one `column` of the profile's costs."""
    costs = compute_costs(profile)
    names = [function.name for function in costs.functions]
    assert len(set(names)) == len(names)
    return dict(zip(names, getattr(costs, column), strict=True))


def get_self_times(profile):
    """Return {function name: self time} for the functions that have any."""
    return {name: round(row[0], 6) for name, row in get_function_values(profile).items() if row[0]}


def get_arc_call_counts(profile):
    """Return {(caller name, callee name): call count} for the arcs that have a count."""
    body, counts = profile.body, Counter()
    for caller, callee, count in zip(body.callers, body.callees, body.arc_call_counts, strict=True):
        if count is not None:
            counts[profile.frames[caller].name, profile.frames[callee].name] += count
    return dict(counts)


def load_gmon(directory, name="gmon.out", **options):
    """Read the file `name` with the `prog` in `directory`, which is absolute or a fixture."""
    directory = GMON_DIRECTORY / directory
    return read_profile(directory / name, None, ReadOptions(str(directory / "prog"), **options))


def read_gmon_bytes(data, executable=PIE_DIRECTORY / "prog"):
    return read_from_bytes(data, "gmon", binary=str(executable))


def replace_ticks(data, ticks):
    """Return the 64-bit file `data` with `ticks`, {address: count}, binned as glibc does."""
    low, high, bin_count = struct.unpack_from("<QQI", data, 21)
    (ratio,) = struct.unpack("f", struct.pack("f", 2 * bin_count / (high - low)))
    counts = [0] * bin_count
    for address, count in ticks.items():
        counts[(address - low) // 2 * int(ratio * 65536) // 65536] += count
    histogram = struct.pack(f"<{bin_count}H", *counts)
    return data[:BINS_OFFSET] + histogram + data[BINS_OFFSET + len(histogram) :]
