"""The source files and the disassembly that a report contains on request."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

lazy from proftools.symbols.disassembly import Instruction

type Instructions = Sequence[Instruction]


class Disassembly(NamedTuple):
    """The instructions of one function, and the frames whose address is among them."""

    instructions: Instructions
    row_by_frame: Mapping[int, int]
    """The index in `instructions` for each such frame id."""


class EmbeddedCode(NamedTuple):
    """The code that belongs to the frames of a profile."""

    lines_by_path: Mapping[str, Sequence[str]] = frozendict()
    """The lines of each source file, by the path that the frames have."""
    disassemblies: Sequence[Disassembly] = ()
    notes: Sequence[str] = ()
