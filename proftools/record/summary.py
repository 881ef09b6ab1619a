"""The summary of a recording, in the style of `perf stat`."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from proftools.model.profile import Metric
from proftools.model.units import format_weight, get_symbol_unit


class ResourceUsage(NamedTuple):
    user: float
    """Seconds of CPU time."""
    system: float
    context_switches: int | None
    """None if a process exited before its count was read."""
    page_faults: int
    peak_memory: int | None
    """The peak RSS in bytes of the largest process or of the system, or None if unknown."""
    read_bytes: int
    """Bytes read from storage, which excludes those that the page cache supplied."""
    written_bytes: int


class RecordSummary(NamedTuple):
    elapsed: float
    """Seconds."""
    usage: ResourceUsage
    samples: int
    lost: int
    hardware: Mapping[str, int]
    """The counts of the hardware events that the CPU supports, such as cycles."""
    longest_delay: float | None = None
    """The longest delay of a poll in seconds, with `wall` or ptrace."""

    def format_lines(self, memory_metrics: Sequence[Metric] = ()) -> list[str]:
        """Format one aligned line for each total. `memory_metrics` replace the sample count."""
        usage = self.usage
        utilization = (usage.user + usage.system) / self.elapsed if self.elapsed else 0
        rows = [
            (f"{self.elapsed:.3f} s", "elapsed"),
            (f"{usage.user:.3f} s", "user"),
            (f"{usage.system:.3f} s", f"system ({utilization:.2f} CPUs utilized in total)"),
        ]
        if usage.context_switches is not None:
            rows.append((f"{usage.context_switches:,}", "context switches"))
        rows.append((f"{usage.page_faults:,}", "page faults"))
        if usage.peak_memory is not None:
            rows.append((format_weight(usage.peak_memory, "bytes"), "peak memory"))
        rows.append((format_weight(usage.read_bytes, "bytes"), "read from storage"))
        rows.append((format_weight(usage.written_bytes, "bytes"), "written to storage"))
        for name, count in self.hardware.items():
            if name == "instructions" and (cycles := self.hardware.get("cycles")):
                name += f" ({count / cycles:.2f} per cycle)"
            rows.append((f"{count:,}", name))
        for metric in memory_metrics:
            rows.append((format_weight(metric.total, get_symbol_unit(metric.unit)), metric.name))
        if not memory_metrics:
            rows.append((f"{self.samples:,}", f"samples ({self.lost:,} lost)"))
        if self.longest_delay is not None:
            rows.append((f"{self.longest_delay:.3f} s", "longest delay of a sample"))
        return [f"{value:>16}  {name}" for value, name in rows]
