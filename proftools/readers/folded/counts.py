"""Deciding whether the 2 in `main;worker 2 300` is a count or the end of a name.

The format is ambiguous. As in flamegraph.pl, it is a count if every line has one. A note reports
the ambiguous cases.
"""

import re
from typing import NamedTuple

import numpy as np

from proftools.arrays.interner import Interner
from proftools.arrays.interning import StackInterner
from proftools.arrays.types import IntArray
from proftools.model.names import decode_name, truncate_middle
from proftools.model.stacks import Stacks

COUNT_PATTERN = re.compile(rb"\d+(?:[.,]\d*)?(?:[eE][-+]?\d+)?|\.\d+")
# In fewer lines, all names may end in numbers by chance.
_MIN_CONCLUSIVE_LINES = 20
# A comparison may be corrupt if at most one in this many lines has a single count.
_LINES_PER_EXCEPTION = 20
_QUOTED_WIDTH = 60


class BaselineCounts(NamedTuple):
    """The distinct leaf frames of a comparison, each split into a name and a count."""

    names: list[bytes]
    counts: list[bytes]
    index_by_stack: IntArray
    """The index into `names` and `counts` of each stack's leaf."""


def find_baseline_counts(
    stacks: Stacks, stack_ids: IntArray, names: list[bytes]
) -> tuple[BaselineCounts | None, tuple[str, ...]]:
    """Return the counts that end the leaf `names`, or None if they are not counts; and notes.

    `stack_ids` has the stack of each line.
    """
    leaf_ids, index_by_stack = np.unique(stacks.get_leaf_frames(), return_inverse=True)
    leaf_texts = [names[leaf_id] for leaf_id in leaf_ids.tolist()]
    fields = list(map(_split_count, leaf_texts))
    index_by_line = index_by_stack[stack_ids]
    lacks_count = np.array([pair is None for pair in fields])
    uncounted_leaves = index_by_line[lacks_count[index_by_line]]
    line_count, uncounted_count = len(stack_ids), len(uncounted_leaves)
    if uncounted_count > max(1, line_count // _LINES_PER_EXCEPTION):
        return None, ()
    if uncounted_count == line_count:
        return None, ()
    if uncounted_count:
        first_leaf = quote_name(leaf_texts[uncounted_leaves[0]])
        return None, (
            f"only {line_count - uncounted_count:,} of {line_count:,} lines end in two numbers, so "
            "the first is read as part of a name; if they are counts before and after, fix the "
            f"malformed or truncated lines, first that of {first_leaf}",
        )
    pairs = [pair for pair in fields if pair is not None]
    baseline = BaselineCounts(
        [name for name, _ in pairs], [count for _, count in pairs], index_by_stack
    )
    if line_count >= _MIN_CONCLUSIVE_LINES and not _are_name_suffixes(baseline, stacks, leaf_ids):
        return baseline, ()
    return baseline, (
        "every line ends in two numbers, which are read as counts before and after; if the first "
        f"is part of a name, as in {quote_name(leaf_texts[index_by_line[0]])}, use -f collapse",
    )


def _are_name_suffixes(baseline: BaselineCounts, stacks: Stacks, leaf_ids: IntArray) -> bool:
    """Return whether the counts in `baseline` are more likely to be parts of names.

    A real comparison lists each stack once, and none of its callers has a count.
    """
    if np.count_nonzero(np.isin(stacks.frame_ids, leaf_ids, kind="table")) > len(stacks):
        return True
    interner = Interner[bytes]()
    name_ids = np.array([interner[name] for name in baseline.names])
    frame_ids = stacks.frame_ids.copy()
    frame_ids[stacks.offsets[1:] - 1] = name_ids[baseline.index_by_stack]
    return bool(StackInterner().add(frame_ids, stacks.offsets).max() < len(stacks) - 1)


def _split_count(text: bytes) -> tuple[bytes, bytes] | None:
    """Split `text`, such as `read 300`, into a possibly empty name and a count, if it has one."""
    parts = (b";" + text).rsplit(None, 1)
    if len(parts) == 2 and COUNT_PATTERN.fullmatch(parts[1]):
        return parts[0][1:], parts[1]
    return None


def quote_name(name: bytes) -> str:
    """Return `name`, which is a frame or a stack, truncated and quoted for a message."""
    return repr(truncate_middle(decode_name(name), _QUOTED_WIDTH))
