"""Inputs and helpers for the tests that compare profiles."""

import io
from dataclasses import replace

import numpy as np

import proftools
from proftools.analysis.diff.compare import compare_profiles

BEFORE_TEXT = "main;parse 6000\nmain;render 3000\nmain;old 1000\n"
AFTER_TEXT = "main;parse 10500\nmain;render 3000\nmain;fresh 500\n"


def write_profile_pair(directory, before=BEFORE_TEXT, after=AFTER_TEXT):
    """Write the texts `before` and `after` to files in `directory`, and return their paths."""
    paths = directory / "before.txt", directory / "after.txt"
    for path, text in zip(paths, (before, after), strict=True):
        path.write_text(text)
    return paths


def render_diff(diff, to, **options):
    out = io.BytesIO()
    proftools.Comparison(diff).write(out, to, **options)
    return out.getvalue().decode()


def build_perf_text(samples, period, event="cpu-clock", comm="app", module="/bin/app"):
    return "".join(
        f"{comm} 7 1.000000: {period} {event}:\n"
        + "".join(f"\t{0x1000:16x} {name}+0x1 ({module})\n" for name in stack.split(";")[::-1])
        + "\n"
        for stack, count in samples.items()
        for _ in range(count)
    )


def replace_samples(profile, samples):
    body = replace(profile.stacks, samples=(samples,))
    return replace(profile, body=body, metrics=(profile.metric._replace(total=samples.total),))


def split_samples_randomly(profile, random):
    mask = random.random(len(profile.samples)) < 0.5
    return [replace_samples(profile, profile.samples.take(rows)) for rows in (mask, ~mask)]


def count_false_positives(profile, split_count, **options):
    """Return how many of `split_count` random splits of the samples have a significant change."""
    random, count = np.random.default_rng(1), 0
    for _ in range(split_count):
        diff = compare_profiles(*split_samples_randomly(profile, random), **options)
        count += diff.total_change.is_significant or any(
            row.self_change.is_significant or row.total_change.is_significant
            for row in diff.functions
        )
    return count
