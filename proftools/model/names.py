"""Decoding, escaping, abbreviation and disambiguation of function names."""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from itertools import count
from typing import Any

from proftools.arrays.interner import Interner
from proftools.model.frames import Frame

# Control characters, and the characters that reorder text or that XML forbids.
_UNPRINTABLE_PATTERN = "[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
_ARGUMENT_LIST_END_PATTERN = (
    r"\)(?: const| volatile| &&?| noexcept)*((?: \[clone [^\]]*\])*(?:@\S+)?)$"
)
_BRACKET_OR_OPERATOR_PATTERN = r"operator\s*(?:<=>|<<=?|>>=?|<=?|>=?|->\*?)|->|[<>]"
_DIRECTORY_PATTERN = r"(?<![^\s(])(?:\w+://)?/*+(?:[^\s/]++/)++(?=[^\s/]+\.\w)"
_RETURN_TYPE_PATTERN = r"(?!.*\boperator\b)[^(]+ ([\w$][^ ]*)"
_JAVA_METHOD_PATTERN = r"(?:[a-z][\w$]*+\.)++[A-Z][\w$/]*+\.[\w$<>…]++"
_MAX_ABBREVIATION_LENGTH = 400
_MAX_SUFFIX_LENGTH = 200
ELLIPSIS = "…"


def decode_name(name: bytes) -> str:
    """Decode `name` as UTF-8, keeping invalid bytes visible as escapes such as `\\xe9`."""
    return name.decode("utf-8", "backslashreplace")


def decode_c_string(data: bytes) -> str:
    """Decode `data` up to its first NUL byte. The bytes after it may be uninitialized."""
    return decode_name(data.partition(b"\0")[0])


def escape_control_characters(text: str) -> str:
    """Replace each control character in `text` with its escape: ESC becomes `\\x1b`."""
    if text.isprintable():
        return text
    return re.sub(_UNPRINTABLE_PATTERN, lambda match: ascii(match[0])[1:-1], text)


def find_opening_parenthesis(text: str, closing_index: int) -> int:
    """Return the index in `text` of the `(` that matches the `)` at `closing_index`, or -1."""
    depth, index = 1, closing_index
    while depth and index >= 0:
        opening_index = text.rfind("(", 0, index)
        depth += text.count(")", max(0, opening_index), index) - 1
        index = opening_index
    return index


def strip_arguments(name: str) -> str:
    """Remove the argument list from `name`: `A::f(int) const` becomes `A::f`.

    The parentheses of `operator()`, a `[clone ...]` suffix and a symbol version are kept.
    """
    if ")" not in name:
        return name
    suffix = re.compile(_ARGUMENT_LIST_END_PATTERN).search(
        name, max(0, len(name) - _MAX_SUFFIX_LENGTH)
    )
    if not suffix or (opening_index := find_opening_parenthesis(name, suffix.start())) <= 0:
        return name
    base_name = name[:opening_index]
    if base_name.endswith((" ", ":")) or re.search(r"\boperator$", base_name[-len(" operator") :]):
        return name
    return base_name + suffix[1]


def strip_templates(name: str, replacement: str = "") -> str:
    """Substitute `replacement` for the template arguments in `name`.

    `map<K, V>::find` becomes `map::find`. A leading `<T as Trait>`, as in Rust, is kept.
    """
    if "<" not in name:
        return name
    parts, copied_end, depth = [], 0, 0
    for token in re.finditer(_BRACKET_OR_OPERATOR_PATTERN, name):
        start = token.start()
        if token[0] == "<" and (depth or (start and name[start - 1] not in "<:.(&*,")):
            if not depth:
                parts.append(name[copied_end:start].rstrip())
                copied_end = start
            depth += 1
        elif token[0] == ">" and depth:
            depth -= 1
            if not depth:
                parts.append(replacement)
                copied_end = token.end()
    return "".join(parts) + name[copied_end:]


def truncate_middle(text: str, width: int) -> str:
    """Limit `text` to `width` characters by replacing its middle with an ellipsis.

    The end of a name is its most specific part, so it gets two thirds of the width.
    """
    if len(text) <= width:
        return text
    prefix_length = (width - 1) // 3
    return text[:prefix_length] + ELLIPSIS + text[len(text) - (width - 1 - prefix_length) :]


def shorten_name(frame: Frame, width: int) -> str:
    """Return the longest abbreviation of the name of `frame` that fits in `width` characters."""
    abbreviations = list_abbreviations(frame)
    for abbreviation in abbreviations:
        if 0 < len(abbreviation) <= width:
            return abbreviation
    return truncate_middle(abbreviations[-1], width)


def shorten_names(frames: Sequence[Frame], width: int) -> list[str]:
    """Shorten the names of `frames` to `width`, appending `#2`, `#3` where they collide."""
    names = [shorten_name(frame, width) for frame in frames]
    ids_by_short_name: dict[str, Interner[tuple[str, int]]] = defaultdict(Interner)
    for index, (frame, name) in enumerate(zip(frames, names, strict=True)):
        number = ids_by_short_name[name][frame.name, frame.disambiguator] + 1
        if number > 1:
            names[index] = f"{truncate_middle(name, width - len(str(number)) - 2)} #{number}"
    return names


def list_abbreviations(frame: Frame) -> list[str]:
    """Return the name of `frame`, followed by successively shorter abbreviations of it."""
    abbreviations = [escape_control_characters(frame.name)]
    abbreviations.append(strip_arguments(abbreviations[0]))
    name = strip_templates(abbreviations[-1], f"<{ELLIPSIS}>").replace(
        "(anonymous namespace)", "(anon)"
    )
    abbreviations.append(name := truncate_middle(name, _MAX_ABBREVIATION_LENGTH))
    return_type_match = " " in name and re.fullmatch(_RETURN_TYPE_PATTERN, name)
    # Folded text has no argument lists to show that the first word is a type.
    if return_type_match and (
        abbreviations[1] != abbreviations[0]
        or re.fullmatch(_JAVA_METHOD_PATTERN, return_type_match[1])
    ):
        abbreviations.append(name := return_type_match[1])
    if "/" in name:
        abbreviations.append(name := re.sub(_DIRECTORY_PATTERN, "", name))
    if re.fullmatch(_JAVA_METHOD_PATTERN, name):
        abbreviations.append(".".join(name.split(".")[-2:]))
    elif "::" in name and frame.kind != "jit":
        abbreviations.append("::".join(re.split(r"::(?![^(<]*[)>])", name)[-2:]))
    return list(dict.fromkeys(abbreviations))


def disambiguate_names(
    names: Sequence[Hashable], sort_keys: Sequence[Any] | None = None
) -> list[int]:
    """Return the ordinal of each of `names` among its duplicates, starting at 0.

    Duplicates are ordered by `sort_keys` if given, and otherwise by their index.
    """
    occurrences = Counter(names)
    if len(occurrences) == len(names):
        return [0] * len(names)
    duplicate_indices = [index for index, name in enumerate(names) if occurrences[name] > 1]
    ordinals = [0] * len(names)
    counters: dict[Hashable, Iterator[int]] = defaultdict(count)
    if sort_keys is not None:
        duplicate_indices.sort(key=sort_keys.__getitem__)
    for index in duplicate_indices:
        ordinals[index] = next(counters[names[index]])
    return ordinals
