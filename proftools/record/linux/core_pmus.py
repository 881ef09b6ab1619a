"""The performance monitoring units (PMUs) of a hybrid CPU, which has one per kind of core."""

from collections.abc import Mapping
from pathlib import Path

from proftools.record.events import TYPE_SOFTWARE
from proftools.record.linux.perf_event import ANY_CPU, PerfEventAttr
from proftools.record.linux.procfs import parse_cpu_list

_DEVICES_DIRECTORY = Path("/sys/bus/event_source/devices")
_PMU_TYPE_SHIFT = 32

type CorePmus = Mapping[int, list[int]]
"""The CPUs of each PMU, by its type number."""


def read_core_pmus(directory: Path = _DEVICES_DIRECTORY) -> CorePmus:
    """Return the PMUs under `directory` that belong to cores, or none if all cores are alike."""
    pmus = {
        int(path.with_name("type").read_text()): parse_cpu_list(path.read_text())
        for path in sorted(directory.glob("*/cpus"))
    }
    return pmus if len(pmus) > 1 else {}


def expand_for_pmus(attr: PerfEventAttr, cpu: int, pmus: CorePmus) -> list[PerfEventAttr]:
    """Return the events that together measure `attr` on `cpu`, which may be ANY_CPU.

    A hardware event that names no PMU counts on only one kind of core.
    """
    if attr.type == TYPE_SOFTWARE or not pmus:
        return [attr]
    return [
        attr._replace(config=attr.config | pmu_type << _PMU_TYPE_SHIFT)
        for pmu_type, cpus in pmus.items()
        if cpus and (cpu == ANY_CPU or cpu in cpus)
    ]
