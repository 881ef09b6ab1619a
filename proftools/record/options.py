"""The options of a recording."""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Literal

from proftools import limits
from proftools.errors import OptionError, ProftoolsError, UsageError
from proftools.model.memory import UNIT_BY_MEMORY_EVENT
from proftools.record.events import DEFAULT_EVENT, SamplingEvent, get_sampling_event

# An odd frequency avoids sampling in lockstep with a program's timers.
DEFAULT_FREQUENCY = 999
COARSE_PERIOD_FACTOR = 4
"""Without a `frequency`, the period of a large wall-clock recording grows by this factor."""
DEFAULT_STACK_BYTES = 32 << 10
_MIN_STACK_BYTES = 512
# The kernel rejects a period with the top bit set.
_MAX_PERIOD = (1 << 63) - 1


class LaunchError(ProftoolsError):
    """The command could not be started. `status` is the shell's exit status: 126 or 127."""

    def __init__(self, message: str, status: int = 126) -> None:
        super().__init__(message)
        self.status = status


def _is_sequence_of(items: object, item_types: tuple[type, ...]) -> bool:
    if isinstance(items, str | bytes) or not isinstance(items, Sequence):
        return False
    return all(isinstance(item, item_types) for item in items)


def _check_range(option: str, value: int | None, minimum: int, maximum: int) -> None:
    if value is not None and not minimum <= value <= maximum:
        raise OptionError(option, f"must be between {minimum} and {maximum}, got {value}")


@dataclass(frozen=True, kw_only=True)
class RecordOptions:
    """The target and the sampling settings of a recording.

    The target is a `command`, running `pids`, a `cgroup` or the whole `system`. With `cgroup` or
    `system`, a command only determines how long the recording lasts.
    """

    command: Sequence[str | os.PathLike[str]] = ()
    pids: Sequence[int] = ()
    system: bool = False
    cgroup: str | os.PathLike[str] | None = None
    """The directory of a cgroup."""
    duration: float | None = None
    """The time limit in seconds. A command that runs longer is sent SIGTERM."""
    frequency: int | None = None
    """Samples per second for each thread."""
    event: str = DEFAULT_EVENT
    """The name that perf gives the software or hardware event to sample."""
    period: int | None = None
    """The number of events per sample, for an `event` that is not a clock."""
    inline: bool | None = None
    """Whether inlined functions get frames of their own. By default they do, unless `memory`."""
    memory: bool = False
    """Whether to trace every heap allocation. `event` then selects one of the memory events."""
    wall: bool = False
    """Whether to sample wall-clock time, which includes the time spent blocked."""
    call_graph: Literal["dwarf", "fp"] = "dwarf"
    stack_bytes: int | None = None
    """The number of bytes of each stack to copy for unwinding."""
    environment: Mapping[str, str] | None = None
    """The command's environment. The default is that of this process."""

    def __post_init__(self) -> None:
        self._check_types()
        self._check_target()
        if self.memory:
            self._check_memory()
        else:
            self._check_event()
        if self.duration is not None and not 0 < self.duration < math.inf:
            raise OptionError("duration", f"must be finite and greater than 0, got {self.duration}")
        _check_range("frequency", self.frequency, 1, limits.MAX_SAMPLING_FREQUENCY)
        _check_range("stack_bytes", self.stack_bytes, _MIN_STACK_BYTES, limits.MAX_STACK_COPY_BYTES)
        if self.call_graph not in ("dwarf", "fp"):
            raise OptionError("call_graph", f"must be 'dwarf' or 'fp', got {self.call_graph!r}")

    def _check_types(self) -> None:
        """Raise OptionError for a field of the wrong type."""
        if not _is_sequence_of(self.command, (str, os.PathLike)):
            raise OptionError(
                "command", f"must be a list with one string per argument, got {self.command!r}"
            )
        if not _is_sequence_of(self.pids, (Integral,)):
            raise OptionError("pids", f"must be a list of integers, got {self.pids!r}")
        for name, value in (self.environment or {}).items():
            if not _is_sequence_of((name, value), (str, bytes, os.PathLike)):
                # The value may be a secret, so only its type is shown.
                raise OptionError(
                    "environment",
                    f"must map strings to strings, got {name!r}: {type(value).__name__}",
                )
        for option in ("duration", "frequency", "period", "stack_bytes"):
            if not isinstance(number := getattr(self, option), Real | None):
                raise OptionError(option, f"must be a number, got {number!r}")

    def _check_memory(self) -> None:
        """Raise OptionError for an option that applies only to sampling."""
        if self.event not in (DEFAULT_EVENT, *UNIT_BY_MEMORY_EVENT):
            choices = ", ".join(UNIT_BY_MEMORY_EVENT)
            raise OptionError("event", f"must be one of {choices} for memory, got {self.event!r}")
        if self.pids or self.is_per_cpu:
            raise OptionError(
                "memory", "needs a command to start; for a running process, run: heaptrack -p PID"
            )
        for option in ("wall", "frequency", "period", "stack_bytes", "call_graph"):
            if getattr(self, option) not in (None, False, "dwarf"):
                raise OptionError(option, "applies only to sampling, not to memory; omit it")

    def _check_event(self) -> None:
        """Raise OptionError if `event` is unknown or conflicts with another option."""
        event = get_sampling_event(str(self.event))
        _check_range("period", self.period, 1, _MAX_PERIOD)
        if event.is_clock and self.period is not None:
            raise OptionError(
                "period", f"does not apply to {event.name}; set the frequency instead"
            )
        if not event.is_clock and self.frequency is not None:
            raise OptionError(
                "frequency", f"does not apply to {event.name}; set the period instead"
            )
        if not event.is_clock and self.wall:
            raise OptionError("wall", f"samples time, not {event.name}; omit one of the two")

    def _check_target(self) -> None:
        """Raise UsageError if the target is missing or conflicts with another option."""
        if not (self.command or self.pids or self.is_per_cpu):
            raise UsageError("nothing to record; specify a command or a process id")
        if self.pids and (self.command or self.is_per_cpu):
            raise OptionError(
                "pids", "cannot be combined with a command, a cgroup or all CPUs; choose one"
            )
        if self.wall and self.is_per_cpu:
            raise OptionError(
                "wall", "cannot be used with a cgroup or all CPUs; specify a command or process id"
            )

    @property
    def is_per_cpu(self) -> bool:
        """Whether events are opened per CPU, as opposed to per thread."""
        return self.system or self.cgroup is not None

    @property
    def keeps_inlined_frames(self) -> bool:
        """`inline`, or its default."""
        return not self.memory if self.inline is None else self.inline

    @property
    def effective_frequency(self) -> int:
        """`frequency`, or its default."""
        return DEFAULT_FREQUENCY if self.frequency is None else self.frequency

    @property
    def sampling_event(self) -> SamplingEvent:
        """The event that `event` names."""
        return get_sampling_event(self.event)

    @property
    def effective_period(self) -> int:
        """The weight of one sample: nanoseconds for a clock, and otherwise a number of events."""
        period = self.period or self.sampling_event.default_period
        return int(period or round(1e9 / self.effective_frequency))
