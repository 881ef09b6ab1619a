"""Application of the filters to a profile, in a fixed order."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from proftools.analysis.filters import matching
from proftools.analysis.filters.options import Filters, PrivilegeLevel
from proftools.analysis.filters.steps import ELIDED_FRAME, Action, Step
from proftools.errors import NoMatchError, UnsupportedError
from proftools.graph.costs import compute_filtered_totals, use_sample_counts_as_costs
from proftools.model.frames import Frame, get_base_name, group_functions
from proftools.model.memory import get_canonical_event_name
from proftools.model.profile import UNFILTERED_CALL_COUNTS, Arcs, ProfileData
lazy from proftools.analysis.filters.arcs import filter_arcs, remove_recursive_arcs
lazy from proftools.analysis.filters.grouping import group_frames
lazy from proftools.analysis.filters.samples import (
    find_time_span,
    select_labels,
    select_threads,
    select_time_range,
)
lazy from proftools.analysis.filters.stacks import (
    collapse_direct_recursion,
    collapse_recursion,
    filter_stacks,
)
lazy from proftools.analysis.labels import split_by_label


class _FrameFilter(NamedTuple):
    """A field of `Filters`, the action that it performs, and how its patterns match frames."""

    field: str
    action: Action
    match: Callable[[Sequence[Frame], str], list[bool]]


# The filters are applied in this order.
_FRAME_FILTERS = (
    _FrameFilter("focus", "focus", matching.match_regex),
    _FrameFilter("ignore", "ignore", matching.match_regex),
    _FrameFilter("root", "root", matching.match_glob),
    _FrameFilter("leaf", "leaf", matching.match_glob),
    _FrameFilter("hide", "hide", matching.match_regex),
    _FrameFilter("show", "show", matching.match_regex),
    _FrameFilter("path", "show", matching.match_prefix),
    _FrameFilter("show_from", "root", matching.match_regex),
    _FrameFilter("prune_from", "prune_from", matching.match_regex),
)
# These filters remove their matches, so the result is valid even if there are none.
_NON_FATAL_FILTERS = ("ignore", "hide", "prune_from")


class _UnmatchedFilters:
    """Collects the messages about filters without a match. If `strict`, a fatal one raises."""

    def __init__(self, *, strict: bool) -> None:
        self._strict = strict
        self.notes: list[str] = []
        self.unmatched_selections: list[str] = []
        self.has_fatal = False

    def add_messages(
        self, messages: Sequence[str], *, fatal: bool, is_selection: bool = True
    ) -> None:
        """Record `messages`, which are `fatal` if their filter leaves the profile empty."""
        if is_selection:
            self.unmatched_selections += messages
        if messages and fatal:
            self.has_fatal = True
            if self._strict:
                raise NoMatchError(messages[0])
        self.notes += messages


def apply_filters(profile: ProfileData, filters: Filters, *, strict: bool = True) -> ProfileData:
    """Apply `filters` to every metric of `profile`.

    An empty result raises `NoMatchError` if `strict`, and otherwise adds a note.
    """
    return _apply_filters(profile, filters, _UnmatchedFilters(strict=strict))


def apply_filters_leniently(
    profile: ProfileData, filters: Filters
) -> tuple[ProfileData, list[str]]:
    """Return the filtered `profile`, and a message for each selecting filter without a match."""
    unmatched = _UnmatchedFilters(strict=False)
    return _apply_filters(profile, filters, unmatched), unmatched.unmatched_selections


def apply_per_input_filters(profile: ProfileData, filters: Filters) -> ProfileData:
    """Apply the event, time and count `filters` to one of several profiles that will be merged.

    Each input has its own clock, and may have a different default event.
    """
    per_input = Filters(event=filters.event, time=filters.time, count_samples=filters.count_samples)
    return apply_filters(profile, per_input, strict=False)


def get_remaining_filters(merged: ProfileData, filters: Filters) -> Filters:
    """Return the `filters` to apply to the `merged` results of `apply_per_input_filters`."""
    if filters.time is not None and not len(merged.samples):
        raise NoMatchError(
            f"--time {filters.time} contains no samples of {merged.source}; use a wider range"
        )
    return replace(filters, time=None)


def select_event(profile: ProfileData, event: str) -> ProfileData:
    """Make `event` the active metric. `cycles` also matches `cycles:u`, if that is unambiguous."""
    names = [metric.name for metric in profile.metrics]
    indices = [index for index, name in enumerate(names) if name == event]
    if not indices:
        indices = [index for index, name in enumerate(names) if name.partition(":")[0] == event]
    if not indices:
        indices = [
            index for index, name in enumerate(names) if event in name.replace("/", ":").split(":")
        ]
    if not indices:
        canonical_name = get_canonical_event_name(event)
        indices = [
            index
            for index, name in enumerate(names)
            if get_canonical_event_name(name) == canonical_name
        ]
    if len(indices) != 1:
        choices = ", ".join(name for name in names if name)
        advice = f"choose from {choices}" if choices else "it has no named events, so omit --event"
        raise NoMatchError(f"{profile.source} has no single event called {event}; {advice}")
    return replace(profile, metric_index=indices[0], baseline_index=None)


def _apply_filters(
    profile: ProfileData, filters: Filters, unmatched: _UnmatchedFilters
) -> ProfileData:
    if filters.event is not None:
        profile = select_event(profile, filters.event)
    if filters.count_samples:
        profile = _count_samples(profile)
    if filters == Filters(event=filters.event, count_samples=filters.count_samples):
        return profile
    had_content = _has_content(profile)
    if profile.has_stacks and profile.time_origin is None and (span := find_time_span(profile)):
        profile = replace(profile, time_origin=span[0])
    profile = _filter_samples(profile, filters, unmatched)
    profile = _filter_frames(profile, filters, unmatched)
    if had_content and not _has_content(profile) and not unmatched.has_fatal:
        message = f"the filters leave nothing of {profile.source}; relax or remove one"
        unmatched.add_messages([message], fatal=True)
    if filters.group_label_key:
        profile = split_by_label(profile, filters.group_label_key)
    elif filters.group_by is not None:
        profile = group_frames(profile, filters.group_by)
    if filters.fold_recursion or filters.fold_direct:
        profile = _fold_recursion(profile, direct_only=not filters.fold_recursion)
    if filters.relative:
        totals = zip(profile.metrics, compute_filtered_totals(profile), strict=True)
        metrics = tuple(metric._replace(total=total) for metric, total in totals)
        profile = replace(profile, metrics=metrics)
    return profile.with_notes(*unmatched.notes)


def _count_samples(profile: ProfileData) -> ProfileData:
    """Return the active metric of `profile` with a weight of 1 for each sample."""
    if profile.metric.unit == "samples":
        return profile
    if counted_profile := use_sample_counts_as_costs(profile):
        return counted_profile
    raise UnsupportedError(
        f"--count-samples needs the number of samples, and {profile.source} has only their "
        "summed weights; omit it, or use the original recording"
    )


def _has_content(profile: ProfileData) -> bool:
    """Return whether `profile` has a function, or a sample of its active or baseline metric."""
    if isinstance(profile.body, Arcs):
        return any(frame.kind != "elided" for frame in profile.frames)
    indices = (profile.metric_index, profile.baseline_index)
    return any(len(profile.body.samples[index]) for index in indices if index is not None)


def _filter_samples(
    profile: ProfileData, filters: Filters, unmatched: _UnmatchedFilters
) -> ProfileData:
    """Apply the time, process, thread and label `filters`."""
    fields = [
        field
        for field in ("time", "process", "thread", "label")
        if getattr(filters, field) is not None
    ]
    if not fields:
        return profile
    if not profile.has_stacks:
        raise UnsupportedError(
            f"--{fields[0]} needs samples, and {profile.source} has only totals per function; "
            "record with prof-record or perf"
        )
    # The time filter is first, because its offsets refer to the first unfiltered sample.
    if filters.time is not None:
        profile, messages = select_time_range(profile, filters.time)
        unmatched.add_messages(messages, fatal=True)
    for label in ("process", "thread"):
        if values := filters.get_values(label):
            profile, messages = select_threads(profile, label, values)
            unmatched.add_messages(messages, fatal=len(messages) == len(values))
    if selectors := filters.get_values("label"):
        profile, messages = select_labels(profile, selectors)
        unmatched.add_messages(messages, fatal=not len(profile.samples))
    return profile


def _filter_frames(
    profile: ProfileData, filters: Filters, unmatched: _UnmatchedFilters
) -> ProfileData:
    """Apply the `filters` that match frames, and the depth limit."""
    frames = list(profile.frames)
    if ELIDED_FRAME not in frames:
        frames.append(ELIDED_FRAME)
    elided_frame = frames.index(ELIDED_FRAME)
    steps = list(_build_steps(profile, frames, filters, unmatched))
    if not steps:
        return profile
    if not isinstance(profile.body, Arcs):
        stacks = filter_stacks(profile.body, steps, elided_frame)
        may_elide = filters.leaf is not None or filters.depth is not None
        return replace(profile, frames=frames if may_elide else profile.frames, body=stacks)
    frames, arcs = filter_arcs(frames, profile.body, profile.metric_index, steps, elided_frame)
    return replace(
        profile,
        frames=frames,
        body=arcs,
        metrics=tuple(metric._replace(estimated=True) for metric in profile.metrics),
        metadata=dict([*profile.metadata.items(), UNFILTERED_CALL_COUNTS]),
    ).with_notes(
        "without stacks, filtered costs are estimated from each caller's fraction, "
        "and the remaining calls keep their unfiltered counts"
    )


def _build_steps(
    profile: ProfileData, frames: Sequence[Frame], filters: Filters, unmatched: _UnmatchedFilters
) -> Iterator[Step]:
    """Match `filters` against `frames`, and yield the steps in their order of application."""
    if filters.only is not None:
        kernel_flags = list(map(matching.is_kernel_frame, frames))
        selects_kernel = filters.only == "kernel"
        if not any(kernel_flags):
            message = _describe_missing_kernel_frames(profile, filters.only)
            unmatched.add_messages([message], fatal=selects_kernel, is_selection=selects_kernel)
        if selects_kernel:
            yield Step("focus", kernel_flags)
        elif any(kernel_flags):
            yield Step("ignore", kernel_flags)
    for field, action, match in _FRAME_FILTERS:
        if field == "root" and filters.depth is not None and not (filters.root or filters.leaf):
            yield Step("depth", (), filters.depth)
        matches = {pattern: match(frames, pattern) for pattern in filters.get_values(field)}
        if not matches:
            continue
        messages = [
            _describe_unmatched_pattern(profile, field, pattern)
            for pattern, flags in matches.items()
            if not any(flags)
        ]
        has_match, is_selection = len(messages) < len(matches), field not in _NON_FATAL_FILTERS
        unmatched.add_messages(
            messages, fatal=is_selection and not has_match, is_selection=is_selection
        )
        if has_match or is_selection:
            depth = filters.depth if field in ("root", "leaf") else None
            yield Step(action, list(map(any, zip(*matches.values(), strict=True))), depth)


def _describe_missing_kernel_frames(profile: ProfileData, level: PrivilegeLevel) -> str:
    advice = "record with permission to sample the kernel"
    if not profile.has_stacks:
        advice = "omit --only, because this format records user code only"
    elif profile.format == "folded":
        advice += ", and fold with --kernel"
    return f"--only {level} finds no kernel frames in {profile.source}; {advice}"


def _describe_unmatched_pattern(profile: ProfileData, field: str, pattern: str) -> str:
    """Return a message that says what `pattern` was matched against, with similar names."""
    names = {frame.name for frame in profile.frames}
    paths = matching.collect_paths(profile.frames)
    if field in ("root", "leaf"):
        target, advice = "function", matching.suggest_names(pattern, names)
    elif field == "path":
        fallback = "prof-top --lines --csv lists them" if paths else "it names none"
        target, advice = "file or module", matching.suggest_names(pattern, paths, fallback)
    else:
        target = "function"
        if any(frame.file for frame in profile.frames):
            target = "function, module or file"
        elif paths:
            target = "function or module"
        advice = matching.suggest_names(pattern, names | set(map(get_base_name, paths)))
    flag = "--" + field.replace("_", "-")
    return f"{flag} {pattern} matches no {target} in {profile.source}; {advice}"


def _fold_recursion(profile: ProfileData, *, direct_only: bool) -> ProfileData:
    """Remove the self-calls from `profile` and, unless `direct_only`, indirect recursion too."""
    if isinstance(profile.body, Arcs):
        arcs = remove_recursive_arcs(
            profile.frames, profile.body, profile.metric_index, direct_only=direct_only
        )
        return replace(profile, body=arcs)
    _, function_by_frame = group_functions(profile.frames)
    collapse = collapse_direct_recursion if direct_only else collapse_recursion
    return replace(profile, body=collapse(profile.body, function_by_frame))
