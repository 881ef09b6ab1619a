"""The options of the writers that have no style module. This module imports no library."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from proftools.errors import OptionError


@dataclass(frozen=True, kw_only=True)
class NoOptions:
    """The options of a writer that has none."""


@dataclass(frozen=True, kw_only=True)
class FoldedOptions:
    """The annotations in folded stacks, as in stackcollapse-perf.pl."""

    pid: bool = False
    """Append the process id to the thread name."""
    tid: bool = False
    """Append the process id and the thread id to the thread name."""
    kernel: bool = False
    """Append `_[k]` to kernel frames."""
    jit: bool = False
    """Append `_[j]` to JIT frames."""
    addresses: bool = False
    """Append the address to frames without a symbol."""
    lines: bool = False
    """Append the source file and line to frames that have them."""


@dataclass(frozen=True, kw_only=True)
class ReportOptions:
    """The options of the HTML report."""

    title: str | None = None
    """The heading. The default is the name of the input."""
    source: bool = False
    """Embed the source files that have cost. The profile must have been read with lines."""
    instructions: bool = False
    """Embed the disassembly of the heaviest functions. The profile must have addresses."""
    source_dirs: Sequence[str] = ()
    """Directories to search for source files."""
    symbol_dirs: Sequence[str] = ()
    """Directories to search for binaries."""
    sysroot: str | None = None
    input_paths: Sequence[str] = ()
    """The files that the profile was read from, which date it. The default is its source."""

    def __post_init__(self) -> None:
        if self.source_dirs and not self.source:
            raise OptionError("source_dirs", "applies only if the source is embedded; add --source")


@dataclass(frozen=True, kw_only=True)
class ComparisonReportOptions:
    """The options of the HTML page of a comparison."""

    title: str | None = None
    """The heading. The default names both inputs."""


@dataclass(frozen=True, kw_only=True)
class SyscapOptions:
    """The options of a Sysprof capture."""

    redact: bool = True
    """Remove command-line arguments, the host name and the names of home directories."""


@dataclass(frozen=True, kw_only=True)
class TableOptions:
    """The options of prof-top's tables."""

    limit: int | None = None
    """The maximum number of rows."""
    fit_screen: bool = True
    """Without a `limit`, print no more rows on a terminal than fit its height."""


@dataclass(frozen=True, kw_only=True)
class DiffTableOptions:
    """The options of prof-diff's table."""

    sort: Literal["self", "total"] = "self"
    """The cost whose change orders the rows."""
    limit: int | None = None
    """The maximum number of rows."""
    hide_noise: bool = False
    """Omit the functions without a significant change."""
