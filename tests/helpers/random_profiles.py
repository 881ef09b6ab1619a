"""Random profiles, and reference implementations of the filters on stacks written as strings.

Each letter of a stack is a function, root first. A final `.` is the elided frame.
"""

from hypothesis import strategies as st

from proftools.model.frames import Frame
from proftools.model.profile import Metric, ProfileData
from proftools.model.stacks import build_stacks_from_lists

NAMES = "ABCDE"
FRAMES = [
    Frame("A", "/bin/app", file="src/one.c", line=1),
    Frame("B", "/bin/app", file="src/two.c", line=2),
    Frame("C", "/lib/libx.so", file="x/three.c", line=3),
    Frame("D", "/lib/libx.so", file="x/three.c", line=4),
    Frame("E", "[ext4]", "kernel"),
]

random_stacks = st.lists(
    st.tuples(st.text(NAMES, max_size=12), st.integers(1, 99)), min_size=1, max_size=12
)
random_names = st.text(NAMES, min_size=1, max_size=2)


def build_stack_profile(stacks):
    """Build a profile from (stack, weight) pairs. Its second metric is three times the first."""
    weights = [weight for _, weight in stacks]
    frame_ids = [[NAMES.index(name) for name in stack] for stack, _ in stacks]
    metrics = Metric("one", None, sum(weights)), Metric("two", None, 3 * sum(weights))
    body = build_stacks_from_lists(frame_ids, weights, [3 * weight for weight in weights])
    return ProfileData(FRAMES, metrics, body)


def find_match_indices(stack, names):
    """Return the indices in `stack` of the functions in `names`."""
    return [index for index, name in enumerate(stack) if name in names]


def remove_names(stack, names):
    return "".join(name for name in stack if name not in names)


def truncate_stack(stack, end):
    """Replace the frames of `stack` from index `end` by the elided frame."""
    return stack[:end] + "." if end < len(stack) else stack


def trim_to_root(stack, names, depth=None):
    """Keep `stack` from its first match to `depth` calls below the matches, or return None."""
    indices = find_match_indices(stack, names)
    if not indices:
        return None
    if depth is None:
        return stack[indices[0] :]
    end = indices[0] + depth + 1
    for index in indices:
        if index < end:
            end = index + depth + 1
    return truncate_stack(stack, end)[indices[0] :]


def trim_to_leaf(stack, names, depth=None):
    """Keep `stack` from `depth` calls above the matches to its last match, or return None."""
    indices = find_match_indices(stack, names)
    if not indices:
        return None
    start = 0
    if depth is not None:
        start = indices[-1] - depth
        for index in reversed(indices):
            if index >= start:
                start = index - depth
    return truncate_stack(stack, indices[-1] + 1)[max(start, 0) :]


def prune_callees(stack, names):
    indices = find_match_indices(stack, names)
    return stack[: indices[-1] + 1] if indices else stack


# Each function returns the filtered stack, or None if the filter drops the sample.
REFERENCE_FILTERS = frozendict(
    focus=lambda stack, names: stack if find_match_indices(stack, names) else None,
    ignore=lambda stack, names: None if find_match_indices(stack, names) else stack,
    hide=lambda stack, names: remove_names(stack, names) or (None if stack else ""),
    show=lambda stack, names: remove_names(stack, set(NAMES) - set(names)) or None,
    show_from=trim_to_root,
    prune_from=prune_callees,
    root=trim_to_root,
    leaf=trim_to_leaf,
)


def format_perf_sample(thread_name, task_ids, time, weight):
    """Return one sample of function `f` as perf script text. `task_ids` is `PID/TID`."""
    return f"{thread_name} {task_ids} {time:.6f}: {weight} cpu-clock:\n\t{1:16x} f (/a)\n\n"


LABELED_PERF_TEXT = "".join(
    [
        format_perf_sample("app", "10/10", 100, 1),
        format_perf_sample("worker 1", "10/11", 101, 2),
        format_perf_sample("worker 2", "10/12", 102, 4),
        format_perf_sample("app2", "20/20", 104, 8),
    ]
)
