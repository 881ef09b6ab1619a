"""The filter options and their validation. docs/commands/filters.md describes each filter."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, get_args

from proftools.analysis.filters.time_range import TimeSpec, parse_time_range
from proftools.errors import OptionError

type Patterns = str | Sequence[str] | None
type Identifiers = str | int | Sequence[str | int] | None

PrivilegeLevel = Literal["user", "kernel"]
Grouping = Literal["function", "line", "file", "module"]

PRIVILEGE_LEVELS: tuple[PrivilegeLevel, ...] = get_args(PrivilegeLevel)
GROUPINGS: tuple[Grouping, ...] = get_args(Grouping)

_REGEX_FIELDS = ("focus", "ignore", "hide", "show", "show_from", "prune_from")
_REPEATABLE_FIELDS = (*_REGEX_FIELDS, "root", "leaf", "path", "process", "thread", "label")
LABEL_GROUPING_PREFIX = "label:"
_SOURCE_SUFFIX_PATTERN = r"\.(?:[ch](?:pp|xx)?|cc|hh|tcc|rs|go|zig|f90|[sS])(?![\w.])"


@dataclass(frozen=True, kw_only=True)
class Filters:
    """The parts of a profile to keep. Each field is the command-line flag of the same name.

    A field for patterns or identifiers accepts one value or several, of which any may match.
    An invalid value raises `OptionError`.
    """

    event: str | None = None
    focus: Patterns = None
    ignore: Patterns = None
    hide: Patterns = None
    show: Patterns = None
    show_from: Patterns = None
    prune_from: Patterns = None
    root: Patterns = None
    leaf: Patterns = None
    depth: int | None = None
    path: Patterns = None
    process: Identifiers = None
    thread: Identifiers = None
    label: Patterns = None
    time: TimeSpec | None = None
    only: PrivilegeLevel | None = None
    fold_recursion: bool = False
    fold_direct: bool = False
    group_by: str | None = None
    """One of `GROUPINGS`, or `label:KEY`."""
    count_samples: bool = False
    relative: bool = False

    def __post_init__(self) -> None:
        for field in _REPEATABLE_FIELDS:
            values = self.get_values(field)
            if "" in values:
                raise OptionError(field, "must not be empty; give it a value, or omit it")
            object.__setattr__(self, field, values or None)
        for selector in self.get_values("label"):
            if "=" not in selector[1:]:
                raise OptionError("label", f"must have the form KEY=VALUE, got {selector!r}")
        if self.only not in (None, *PRIVILEGE_LEVELS):
            choices = ", ".join(PRIVILEGE_LEVELS)
            raise OptionError("only", f"must be one of {choices}, got {self.only!r}")
        if self.group_by not in (None, *GROUPINGS) and not self.group_label_key:
            choices = ", ".join([*GROUPINGS, f"{LABEL_GROUPING_PREFIX}KEY"])
            raise OptionError("group_by", f"must be one of {choices}, got {self.group_by!r}")
        if self.depth is not None and self.depth < 0:
            raise OptionError("depth", f"must be at least 0, got {self.depth}")
        if self.time is not None:
            parse_time_range(self.time)

    def get_values(self, field: str) -> tuple[str, ...]:
        """Return the patterns or identifiers of `field` as strings."""
        value = getattr(self, field)
        if isinstance(value, str | int):
            return (str(value),)
        return tuple(map(str, value or ()))

    @property
    def group_label_key(self) -> str | None:
        """The KEY of `group_by="label:KEY"`, or None for another grouping."""
        if isinstance(self.group_by, str) and self.group_by.startswith(LABEL_GROUPING_PREFIX):
            return self.group_by.removeprefix(LABEL_GROUPING_PREFIX)
        return None

    @property
    def needs_lines(self) -> bool:
        """Whether the profile must be read with its source lines, which takes longer."""
        patterns = (pattern for field in _REGEX_FIELDS for pattern in self.get_values(field))
        return (
            self.group_by in ("line", "file")
            or self.path is not None
            or any(re.search(_SOURCE_SUFFIX_PATTERN, pattern) for pattern in patterns)
        )
