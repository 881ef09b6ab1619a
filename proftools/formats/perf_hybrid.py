"""The sum of an event that a hybrid CPU counts separately on each kind of core."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

from proftools.formats.perf import append_metric, concatenate_samples
from proftools.model.profile import ProfileData

# cpu_core/cycles/P, cpu_atom/cycles:u/, armv8_cortex_a53/cycles/, apple_firestorm_pmu/cycles/
_CORE_EVENT = re.compile(
    r"(?P<pmu>cpu_(?:core|atom|lowpower)|armv\d_\w+|apple_\w+_pmu|pmu\d+)"
    r"/(?P<event>[^/:]+):?(?P<inner_modifiers>\w*)/:?(?P<modifiers>\w*)"
)


def get_combined_name(name: str) -> str | None:
    """Return the event `name` without its kind of core and its precision, if it has a kind."""
    match = _CORE_EVENT.fullmatch(name)
    if match is None:
        return None
    modifiers = re.sub("[pP]", "", match["inner_modifiers"] + match["modifiers"])
    # Terms such as `period=1000` configure the sampling, not what is counted.
    event = re.sub(r",(?:period|freq|call-graph|stack-size)=\w+", "", match["event"])
    return f"{event}:{modifiers}" if modifiers else event


def add_hybrid_sums(profile: ProfileData, recorded_names: Iterable[str] = ()) -> ProfileData:
    """Add a metric for each event that was recorded on several kinds of core.

    `recorded_names` may list events without samples. A sum becomes the default metric if it has
    at least as many samples as the previous default.
    """
    names = [metric.name for metric in profile.metrics]
    pmus_by_event = defaultdict(set)
    for name in (*names, *recorded_names):
        if combined_name := get_combined_name(name):
            pmus_by_event[combined_name].add(name.partition("/")[0])
    for combined_name, pmus in pmus_by_event.items():
        indices = [i for i, name in enumerate(names) if get_combined_name(name) == combined_name]
        units = {profile.metrics[index].unit for index in indices}
        if len(pmus) < 2 or len(units) != 1 or combined_name in names:
            continue
        samples = concatenate_samples([profile.stacks.samples[index] for index in indices])
        profile = append_metric(profile, combined_name, units.pop(), samples)
        if profile.metric_index in indices or samples.sample_count > profile.samples.sample_count:
            profile = replace(profile, metric_index=len(profile.metrics) - 1)
    return profile
