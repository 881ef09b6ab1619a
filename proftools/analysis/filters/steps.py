"""Filter steps: frame filters whose patterns have been resolved to frames."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from proftools.model.frames import Frame

ELIDED_FRAME = Frame("[elided]", kind="elided")
"""Replaces removed callees, so that their cost does not become their caller's self cost."""

type Action = Literal["focus", "ignore", "root", "leaf", "depth", "hide", "show", "prune_from"]


class Step(NamedTuple):
    """One operation that applies equally to stacks and to arcs."""

    action: Action
    matches: Sequence[bool]
    """Whether each frame matches the filter."""
    depth: int | None = None
    """The number of calls to keep below a root or an outermost frame, or above a leaf."""
