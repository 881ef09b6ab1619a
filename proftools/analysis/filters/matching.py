"""Matching of a user's patterns and names to frames, with suggestions when nothing matches."""

import re
import warnings
from collections.abc import Iterable, Sequence
from fnmatch import translate
from typing import NamedTuple
lazy from difflib import get_close_matches

from proftools.errors import NoMatchError, UsageError
from proftools.model.costs import FunctionCosts
from proftools.model.frames import (
    KERNEL_ENTRY,
    KERNEL_MODULE,
    WAITING,
    Frame,
    get_base_name,
    get_function_key,
)
from proftools.model.names import (
    ELLIPSIS,
    shorten_name,
    strip_arguments,
    strip_templates,
    truncate_middle,
)
from proftools.model.profile import ProfileData

_MAX_SUGGESTIONS = 3
_SUGGESTION_WIDTH = 60
_MAX_OTHER_MATCHES = 3
_OTHER_MATCH_WIDTH = 50


class _NameForms(NamedTuple):
    """The simplified forms of a name such as `a::f<T>(int)`: `a::f<T>`, `a::f` and `f`."""

    without_arguments: str
    without_templates: str
    unqualified: str


def simplify_name(name: str) -> _NameForms:
    """Return `name` without its arguments, then also its templates, then also its scope."""
    without_arguments = strip_arguments(name)
    without_templates = strip_templates(without_arguments)
    return _NameForms(without_arguments, without_templates, without_templates.rpartition("::")[2])


def is_kernel_frame(frame: Frame) -> bool:
    return frame.kind == "kernel" or frame == KERNEL_ENTRY


def collect_paths(frames: Sequence[Frame]) -> set[str]:
    """Return the module and source file paths of `frames`."""
    paths = {frame.module for frame in frames} | {frame.file for frame in frames}
    return {path for path in paths if path}


def search_texts(texts: set[str], pattern: str) -> set[str]:
    """Return the `texts` that contain a match of the regular expression `pattern`.

    A name copied from a table, such as `[libc.so.6]` or `operator[]`, is matched literally.
    """
    if pattern in texts:
        return {text for text in texts if pattern in text}
    try:
        # Python only warns about `[[:alpha:]]`, and interprets it differently from pprof.
        with warnings.catch_warnings(action="error"):
            regex = re.compile(pattern)
        return set(filter(regex.search, texts))
    except (re.error, OverflowError, RecursionError, Warning) as error:
        if literal_matches := {text for text in texts if pattern in text}:
            return literal_matches
        raise UsageError(
            f"{pattern} is neither part of a name nor a Python regular expression ({error}); "
            "escape each bracket, * and + with a backslash"
        ) from None


def match_regex(frames: Sequence[Frame], pattern: str) -> list[bool]:
    """Return whether `pattern` matches each frame's name, module or source file."""
    paths = collect_paths(frames)
    texts = {frame.name for frame in frames} | paths | set(map(get_base_name, paths))
    if any(frame.kind == "waiting" for frame in frames):
        texts.add(WAITING.name)
    matches = search_texts(texts, pattern)
    matched_paths = {path for path in paths if path in matches or get_base_name(path) in matches}
    # Drivers have their own modules and folded stacks have none, but all are kernel code.
    matches_kernel = KERNEL_MODULE in matched_paths or pattern == "kernel"
    return [
        frame.kind != "elided"
        and (
            frame.name in matches
            or frame.module in matched_paths
            or frame.file in matched_paths
            or (matches_kernel and is_kernel_frame(frame))
            # `[waiting]` stands for a wait with any reason.
            or (frame.kind == "waiting" and WAITING.name in matches)
        )
        for frame in frames
    ]


def match_glob(frames: Sequence[Frame], glob: str) -> list[bool]:
    """Return whether `glob` matches each frame's full name, with or without its arguments."""
    names = {frame.name for frame in frames if frame.kind != "elided"}
    matches = {glob} & names
    if not matches:
        match = re.compile(translate(glob)).match
        matches = {name for name in names if match(name) or match(strip_arguments(name))}
    return [frame.name in matches for frame in frames]


def match_prefix(frames: Sequence[Frame], prefix: str) -> list[bool]:
    """Return whether the path or base name of each frame's file or module starts with `prefix`.

    A directory that holds both a binary and its sources selects by source file, which excludes
    the library code that was compiled into the binary.
    """
    matches = {
        path
        for path in collect_paths(frames)
        if path.startswith(prefix) or get_base_name(path).startswith(prefix)
    }
    modules_with_sources = {
        frame.module
        for frame in frames
        if frame.file in matches
        and frame.module
        and frame.module.removesuffix(get_base_name(frame.module)).startswith(prefix)
    }
    return [
        frame.file in matches
        or (frame.module in matches and frame.module not in modules_with_sources)
        for frame in frames
    ]


def match_function(profile: ProfileData, function: Frame) -> list[bool]:
    """Return whether each frame of `profile` belongs to `function`."""
    key = get_function_key(function)
    return [get_function_key(frame) == key for frame in profile.frames]


def choose_function(costs: FunctionCosts, query: str) -> tuple[Frame, list[str]]:
    """Return the match of `query` with the largest total, and a note that lists any others."""
    function, *other_matches = (costs.functions[index] for index in rank_matches(costs, query))
    if not other_matches:
        return function, []
    labels = []
    for rank, frame in enumerate(other_matches[:_MAX_OTHER_MATCHES], 2):
        label = f"#{rank} {shorten_name(frame, _OTHER_MATCH_WIDTH)}"
        if frame.module:
            label += f" in {get_base_name(frame.module)}"
        labels.append(label)
    if len(other_matches) > _MAX_OTHER_MATCHES:
        labels.append(ELLIPSIS)
    note = (
        f"{query} matches {len(other_matches) + 1:,} functions, showing the one with the largest "
        f"total; select another as in '{query}#2': {', '.join(labels)}"
    )
    return function, [note]


def rank_matches(costs: FunctionCosts, query: str) -> list[int]:
    """Return the indices of the functions that match `query`, by descending total.

    A `query` such as `name#2` selects only the second of them.
    """
    name, _, rank = query.rpartition("#")
    has_rank = (
        bool(name) and rank.isdecimal() and all(frame.name != query for frame in costs.functions)
    )
    indices = _find_functions(costs.functions, name.rstrip() if has_rank else query)
    indices.sort(key=lambda index: (-costs.total_costs[index], str(costs.functions[index])))
    if not has_rank:
        return indices
    if not 1 <= int(rank) <= len(indices):
        raise NoMatchError(f"there is no {query}; choose a number from 1 to {len(indices)}")
    return [indices[int(rank) - 1]]


def _find_functions(functions: Sequence[Frame], query: str) -> list[int]:
    """Return the indices that match `query` by full name, else simplified name, else regex."""
    if not query:
        raise UsageError("the function name is empty; prof-top lists the names")
    names = {function.name for function in functions if function.kind != "elided"}
    matches = (
        {query} & names
        or {name for name in names if query in simplify_name(name)}
        or search_texts(names, query)
    )
    if not matches:
        raise NoMatchError(f"no function is called {query}; {suggest_names(query, names)}")
    return [index for index, function in enumerate(functions) if function.name in matches]


def suggest_names(
    pattern: str, names: Iterable[str], fallback: str = "prof-top lists the names"
) -> str:
    """Return a question that lists the `names` most similar to `pattern`, or else `fallback`."""
    literal = re.sub(r"[\^$*?\\]", "", pattern.replace(".*", "")).lower()
    name_by_form: dict[str, str] = {}
    for name in sorted(set(names), key=lambda name: (len(name), name)):
        forms = simplify_name(name)
        for form in (*forms, forms.unqualified.partition(".")[0]):
            name_by_form.setdefault(form.lower(), forms.without_arguments)
    similar = [form for form in name_by_form if literal and literal in form][:_MAX_SUGGESTIONS]
    similar += get_close_matches(literal, name_by_form, _MAX_SUGGESTIONS)
    if not similar:
        return fallback
    labels = [truncate_middle(name_by_form[form], _SUGGESTION_WIDTH) for form in similar]
    return f"did you mean {' or '.join(list(dict.fromkeys(labels))[:_MAX_SUGGESTIONS])}?"
