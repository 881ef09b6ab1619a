"""The `drop_frames` and `keep_frames` patterns of a pprof file, applied as pprof applies them."""

import re
from collections.abc import Sequence

import numpy as np
import re2

from proftools.arrays.ragged import lengths_to_offsets
from proftools.model.frames import Frame
from proftools.model.stacks import Stacks

# A parenthesis starts the parameter list, unless it is part of one of these names.
_NAME_PATTERN = re.compile(r"\.?((?:\(anonymous namespace\)|operator\(\)|[^(])*+)")


def prune_dropped_frames(
    stacks: Stacks, frames: Sequence[Frame], drop_pattern: str, keep_pattern: str
) -> Stacks:
    """End each stack before its outermost frame that matches `drop_pattern` but not `keep_pattern`.

    Matching frames at the root of a stack are kept. Raises ValueError for an invalid pattern.
    """
    drop, keep = _compile_pattern(drop_pattern), _compile_pattern(keep_pattern)
    dropped_flags = []
    for frame in frames:
        name = _NAME_PATTERN.findall(frame.name)[0]
        is_kept = not frame.is_symbolized or (keep_pattern and keep.fullmatch(name))
        dropped_flags.append(not is_kept and drop.fullmatch(name) is not None)
    is_dropped = np.array(dropped_flags, bool)[stacks.frame_ids]
    starts, ends = stacks.offsets[:-1], stacks.offsets[1:].copy()
    stack_by_position = np.repeat(np.arange(len(stacks)), stacks.depths)
    kept_counts = lengths_to_offsets(~is_dropped)
    has_kept_caller = kept_counts[:-1] > kept_counts[starts][stack_by_position]
    positions = np.flatnonzero(is_dropped & has_kept_caller)
    np.minimum.at(ends, stack_by_position[positions], positions)
    return stacks.trim(starts, ends)


def _compile_pattern(pattern: str) -> re2._Regexp:
    # The patterns are in RE2's syntax, and RE2 matches in linear time whatever a file contains.
    options = re2.Options()
    options.log_errors = False
    try:
        return re2.compile(pattern, options)
    except re2.error:
        raise ValueError(f"the frame pattern {pattern[:80]!r} is not valid") from None
