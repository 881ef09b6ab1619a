"""Matching of the same function across profiles of different builds."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache, lru_cache, partial
from itertools import groupby
from typing import NamedTuple

from proftools.graph.arc_costs import aggregate_function_arcs
from proftools.model.frames import Frame, get_base_name, group_functions
from proftools.model.names import disambiguate_names, strip_arguments
from proftools.model.profile import Arcs, ProfileData
from proftools.model.v8_names import remove_v8_tier

_CLONE_SUFFIX = r"(?:constprop|isra|part|cold|lto_priv|llvm|localalias|specialized|__uniq|clone)"
# The parts that a compiler or a runtime adds to a name, which differ between builds or runs.
_UNSTABLE_NAME_PARTS = re.compile(
    # The lookahead for the first character is several times faster on long C++ names.
    r"(?=[ .:1\[$/+])(?:"
    rf"(?: \[clone [^\]]*\])+$| \((?:\.{_CLONE_SUFFIX}(?:\.\d+)*)+\)$"  # f(int) [clone .isra.0]
    rf"|(?<=.)(?:\.{_CLONE_SUFFIX}(?:\.\d+)+|\.localalias)(?=\.|$)"  # f.constprop.0.isra.0
    r"|(?<=.)\.cold$"
    r"|::h[0-9a-f]{16}(?=\.|$)|17h[0-9a-f]{16}(?=E)|(?<=\w)\[[0-9a-f]{12,16}\](?=::)"  # Rust
    r"|(?<=\$\$Lambda)(?:\$\d+)?[/.](?:0x[0-9a-f]+|\d+)"  # Java
    r"|(?<=.)\+0x[0-9a-f]+$)"
)
# A source file inside a name: `JS:run /src/app.js:12:3`, `run (src/app.py:12)`, `app.c:12`.
_SOURCE_LOCATION = re.compile(
    r"(?<![^\s(:])((?:\w+://)?(?:[^\s/():]*+/)*+)"
    r"([^\s/():]+\.(?:[cm]?[jt]s|py|rb|php|lua|pl|rs|go|java|[ch](?:c|pp|xx)?))((?::\d+)*)(?![^\s)])"
)
# libz.so.1.3, libc-2.31.so, perf-4120.map, jitted-4120-7.so
_MODULE_VERSION = re.compile(
    r"(?<=\.so)(?:\.\d+)+|-[\d.-]+(?=\.so|\.map)|-[0-9a-f]{16}(?=\.so|\]|$)| <\w+>(?=\]$)"
)
_HEX_ADDRESS = re.compile(r"0x[0-9a-fA-F]+")
# The process or thread id in a root of folded text: tid:7, thread (7), process 7:"app", P7, T0:7.
_TASK_ID = re.compile(r"^(tid:|thread \(|process |P|T(?:\d+:)?)(?:0x)?[\da-fA-F]+(?=$|\)|:\")")
_MAX_SEARCHED_NAME_LENGTH = 2000


class _FunctionOccurrence(NamedTuple):
    """A function in one of the profiles."""

    side: int
    """The index of its profile, or of the set of runs that its profile belongs to."""
    profile_index: int
    function_index: int
    frame: Frame
    location: tuple[str, ...]
    """The components that distinguish it from functions of the same name, most stable first."""


type _Group = list[_FunctionOccurrence]


def match_functions(
    functions_by_profile: Sequence[Sequence[Frame]],
    *,
    strip_hex: bool = False,
    exact_names: bool = False,
    side_by_profile: Sequence[int] = (),
) -> list[list[Frame]]:
    """Replace each function by the frame that represents it in all profiles.

    Functions match by name. Module, file and line only distinguish functions of the same name.
    `strip_hex` ignores addresses in names, and `exact_names` disables all other normalization.
    Profiles with equal entries in `side_by_profile` are runs of one build.
    """
    occurrences_by_name: dict[str, _Group] = defaultdict(list)
    # The runs of one program have most of their frames in common.
    split_frame = cache(partial(_split_name_and_location, exact_names=exact_names))
    for profile_index, functions in enumerate(functions_by_profile):
        side = side_by_profile[profile_index] if side_by_profile else profile_index
        for function_index, frame in enumerate(functions):
            if strip_hex and "0x" in frame.name:
                frame = _rename_frame(frame, _HEX_ADDRESS.sub("0x...", frame.name))
            if frame.kind == "marker" and not exact_names:
                frame = _rename_frame(frame, _TASK_ID.sub(r"\1N", frame.name))
            name, location = split_frame(frame)
            occurrence = _FunctionOccurrence(side, profile_index, function_index, frame, location)
            occurrences_by_name[name].append(occurrence)
    if not exact_names:
        _merge_omitted_arguments(occurrences_by_name)
    matches = [
        (_choose_common_frame(name, group), group)
        for name, occurrences in occurrences_by_name.items()
        for group in _partition_occurrences(occurrences)
    ]
    disambiguators = disambiguate_names([(frame.name, frame.module) for frame, _ in matches])
    result = [list(functions) for functions in functions_by_profile]
    for (frame, group), disambiguator in zip(matches, disambiguators, strict=True):
        if frame.disambiguator != disambiguator:
            frame = frame._replace(disambiguator=disambiguator)
        for occurrence in group:
            result[occurrence.profile_index][occurrence.function_index] = frame
    return result


def match_profiles(
    profiles: Sequence[ProfileData],
    *,
    strip_hex: bool = False,
    exact_names: bool = False,
    side_by_profile: Sequence[int] = (),
) -> list[ProfileData]:
    """Return `profiles` with equal frames for the functions that `match_functions` matches."""
    groupings = [group_functions(profile.frames) for profile in profiles]
    matched = match_functions(
        [functions for functions, _ in groupings],
        strip_hex=strip_hex,
        exact_names=exact_names,
        side_by_profile=side_by_profile,
    )
    result = []
    for profile, functions, (_, function_by_frame) in zip(
        profiles, matched, groupings, strict=True
    ):
        if profile.has_stacks:
            frames = [functions[function] for function in function_by_frame]
            result.append(replace(profile, frames=frames))
        else:
            result.append(_replace_arc_functions(profile, functions))
    return result


def _replace_arc_functions(profile: ProfileData, functions: list[Frame]) -> ProfileData:
    """Replace the functions of a `profile` with arcs by `functions`, merging equal ones."""
    assert isinstance(profile.body, Arcs)
    _, unmerged = aggregate_function_arcs(profile.frames, profile.body, profile.metric_index)
    merged_functions, arcs = aggregate_function_arcs(functions, unmerged, 0)
    if len(merged_functions) < len(functions):
        _, group_by_function = group_functions(functions)
        members_by_group: dict[int, list[int]] = defaultdict(list)
        for function, group in enumerate(group_by_function):
            members_by_group[group].append(function)
        # The input's totals remain valid for the functions that were not merged.
        input_totals = unmerged.costs[0].total_costs or ()
        merged_totals = arcs.costs[0].total_costs or ()
        totals = [
            merged_totals[group] if len(members) > 1 else input_totals[members[0]]
            for group, members in members_by_group.items()
        ]
        # A call from f to f.part.0 is not an additional call of f.
        call_counts = list(arcs.function_call_counts)
        calls = zip(unmerged.callers, unmerged.callees, unmerged.arc_call_counts, strict=True)
        for caller, callee, count in calls:
            group = group_by_function[callee]
            if count and caller != callee and group_by_function[caller] == group:
                call_counts[group] = max(0, (call_counts[group] or 0) - count)
        costs = replace(arcs.costs[0], total_costs=totals)
        arcs = replace(arcs, function_call_counts=call_counts, costs=(costs,))
    return replace(profile.with_single_metric(profile.metric, arcs), frames=merged_functions)


def _normalize_name(name: str) -> str:
    """Remove clone suffixes, hashes and offsets from `name`: `f.isra.0` becomes `f`."""
    if name.isidentifier():
        return name
    # Files that an earlier release exported still have V8's tiers in their names.
    return _UNSTABLE_NAME_PARTS.sub("", remove_v8_tier(Frame(name)).name) or name


@lru_cache(maxsize=4096)
def _split_module_path(module: str | None) -> tuple[str, tuple[str, ...]]:
    """Return the base name of `module` without its version, and its directories in reverse."""
    path = (module or "").removesuffix(" (deleted)")
    return _MODULE_VERSION.sub("", get_base_name(path)), tuple(reversed(path.split("/")[:-1]))


def _split_name_and_location(frame: Frame, *, exact_names: bool) -> tuple[str, tuple[str, ...]]:
    """Return the name by which `frame` is matched, and its `_FunctionOccurrence.location`."""
    module, module_directories = _split_module_path(frame.module)
    name, path, line = frame.name, "", ""
    # In compiled code `file` may be a header, so it is used only to distinguish static functions.
    if frame.file and (frame.disambiguator or frame.kind not in ("native", "kernel")):
        path = frame.file
    if not exact_names:
        name = _normalize_name(name) if frame.is_symbolized else _MODULE_VERSION.sub("", name)
        may_have_location = "." in name and len(name) < _MAX_SEARCHED_NAME_LENGTH
        if may_have_location and (match := _SOURCE_LOCATION.search(name)):
            directory, base_name, line = match.groups()
            if directory or line:
                path = directory + base_name
                # The line stays in the name of a frame that is a line, as when grouping by line.
                name = _SOURCE_LOCATION.sub(r"\2\3" if frame.line is not None else r"\2", name)
    file, *directories = reversed(path.split("/"))
    return name, (module, file, line, *directories, *module_directories)


def _merge_omitted_arguments(occurrences_by_name: dict[str, _Group]) -> None:
    """Move `f(int)` to the entry `f` if only other sides have that name.

    Folded stacks and the text of perf 6.1 have no argument lists, so they sum all overloads.
    """
    overloads_by_name: dict[str, list[str]] = defaultdict(list)
    for name in occurrences_by_name:
        if (bare_name := strip_arguments(name)) != name and bare_name in occurrences_by_name:
            overloads_by_name[bare_name].append(name)
    for bare_name, names in overloads_by_name.items():
        group = occurrences_by_name[bare_name]
        overloads = [occurrence for name in names for occurrence in occurrences_by_name[name]]
        is_native = all(occurrence.frame.kind == "native" for occurrence in overloads)
        if is_native and _collect_sides(group).isdisjoint(_collect_sides(overloads)):
            group += (o._replace(frame=_rename_frame(o.frame, bare_name)) for o in overloads)
            group.sort(key=lambda occurrence: occurrence.profile_index)
            for name in names:
                del occurrences_by_name[name]


def _collect_sides(group: _Group) -> set[int]:
    return {occurrence.side for occurrence in group}


def _partition_occurrences(occurrences: _Group) -> Iterator[_Group]:
    """Partition same-name `occurrences` until each group has at most one location per side."""
    pending = [(occurrences, 0)]
    while pending:
        group, depth = pending.pop()
        sides = _collect_sides(group)
        if len(group) == len(sides):
            yield group
            continue
        locations = {(member.side, member.location[depth:]) for member in group}
        if len(locations) == len(sides):
            yield group
            continue
        subgroups: dict[tuple[str, ...], _Group] = defaultdict(list)
        for occurrence in group:
            subgroups[occurrence.location[depth : depth + 1]].append(occurrence)
        parts = [(part, _collect_sides(part)) for part in subgroups.values()]
        if len(sides) > 1 and all(len(indices) == 1 for _, indices in parts):
            # No two sides agree on this component, as when the executable was renamed.
            pending.append((group, depth + 1))
            continue
        pending += [(part, depth + 1) for part, indices in parts if indices == sides]
        unmatched = [part for part, indices in parts if indices != sides]
        unmatched_sides = [i for part in unmatched for i in _collect_sides(part)]
        if unmatched and len(unmatched_sides) == len(set(unmatched_sides)):
            # Each side has at most one unmatched location, so the function moved.
            unmatched = [sorted(occurrence for part in unmatched for occurrence in part)]
        pending += [(part, depth + 1) for part in unmatched]


def _choose_common_frame(name: str, group: _Group) -> Frame:
    """Return the last frame of `group` that is not inlined, with the name that all share.

    `name` is the name by which the group was matched.
    """
    frame = group[-1].frame
    for occurrence in reversed(group):
        if not occurrence.frame.inlined:
            frame = occurrence.frame
            break
    if all(occurrence.frame.name == frame.name for occurrence in group):
        return frame if frame.raw_name is None else _rename_frame(frame, frame.name)
    has_one_location = all(
        len({occurrence.location for occurrence in occurrences}) == 1
        for _, occurrences in groupby(group, lambda occurrence: occurrence.side)
    )
    if has_one_location and frame.is_symbolized:
        name = _normalize_name(frame.name)
    return _rename_frame(frame, name)


def _rename_frame(frame: Frame, name: str) -> Frame:
    """Give `frame` a new `name`. Its raw name keeps the annotation, but no line, offset or tier."""
    if frame.raw_name is None:
        return frame._replace(name=name)
    annotation = frame.raw_name[-4:] if re.fullmatch(r"_\[[kjwi]\]", frame.raw_name[-4:]) else ""
    return frame._replace(name=name, raw_name=name + annotation)
