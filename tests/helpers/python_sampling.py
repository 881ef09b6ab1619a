"""The stacks of a `profiling.sampling --binary` file, from proftools and from CPython."""

from collections import Counter
from profiling.sampling.binary_reader import BinaryReader
from profiling.sampling.stack_collector import CollapsedStackCollector

from tests.helpers.commands import read_from_bytes


def count_replayed_stacks(path):
    """Return the sample count of each (stack, thread id), as `replay --collapsed` computes it."""
    collector = CollapsedStackCollector(1)
    with BinaryReader(str(path)) as reader:
        reader.replay_samples(collector)
    counts = Counter()
    for (stack, tid), count in collector.stack_counter.items():
        counts[tuple((file, max(line, 0), name) for file, line, name in stack), tid] += count
    return counts


def count_decoded_stacks(path):
    """Return the same as `count_replayed_stacks`, from the reader."""
    profile = read_from_bytes(path.read_bytes(), lines=True)
    stacks = profile.stacks
    frames = [(frame.file or "~", frame.line or 0, frame.name) for frame in profile.frames]
    counts = Counter()
    for stack, thread in zip(profile.samples.stack, profile.samples.thread, strict=True):
        frame_ids = stacks.frame_ids[stacks.offsets[stack] : stacks.offsets[stack + 1]]
        counts[tuple(frames[index] for index in frame_ids), stacks.threads[thread].tid] += 1
    return counts
