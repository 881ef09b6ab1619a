"""Parsing the frames of folded text, in which some profilers include a line or an offset."""

import re
from collections import defaultdict
from collections.abc import Callable

from proftools.arrays.interner import Interner
from proftools.model.frames import KERNEL_MODULE, NO_FRAMES, Frame, FrameKind
from proftools.model.names import find_opening_parenthesis
from proftools.model.v8_names import remove_v8_tier
from proftools.readers.common.tracer_symbols import parse_symbol

_KIND_BY_ANNOTATION: frozendict[str, FrameKind] = frozendict(
    {
        "_[k]": "kernel",
        "_[j]": "jit",
        "_[w]": "waiting",
        "_[i]": "other",
    }
)
_UNKNOWN_FRAME = r"\[(?:unknown|[^\]]*\.so[.\d]*)(?: <\w+>)?\]"
_PYTHON_FILE = r"(?:\.py[wx]?|<(?:frozen [\w.]++|string|stdin)>)"
# The process and thread that CPython, Austin and py-spy put at the root of a stack.
_TASK_LABEL = r"tid:\d+|P\d+|T\d+(?::\w+)?|thread \(\w+\).*|process \d+:\".*"
_LINE_NUMBER = re.compile(r"-?\d{1,9}")
_OFFSET = re.compile(r"\+(?:0x[\da-f]++|\d++)(?:$|@|_\[)")


def parse_frames(texts: list[str]) -> list[Frame]:
    """Return the frame for each of `texts`. The dialect is detected from all of them together."""
    frames = list(map(_parse_annotation, texts))
    all_text = "\n".join(texts)
    may_be_python = ".py" in all_text or ">:" in all_text
    if may_be_python and re.search(rf"(?m){_PYTHON_FILE}:[^\s:/]++:\d++$", all_text):
        return _parse_python_frames(frames, _split_cpython_frame)
    if may_be_python and re.search(rf"(?m){_PYTHON_FILE}:\d++\)$", all_text):
        return _parse_python_frames(frames, _split_py_spy_frame)
    # stackcollapse-bpftrace.pl leaves an offset on every frame. On a few, it is part of the name.
    if 2 * sum(1 for text in texts if "+" in text and _OFFSET.search(text)) > len(texts):
        return [parse_symbol(frame) if frame.is_symbolized else frame for frame in frames]
    return frames


def _parse_annotation(text: str) -> Frame:
    """Return the frame for `text`, whose suffix, such as `_[k]`, gives its kind."""
    if not text:
        return NO_FRAMES
    kind = _KIND_BY_ANNOTATION.get(text[-4:]) if len(text) > 4 else None
    name = text[:-4] if kind else text
    frame = Frame(
        name,
        KERNEL_MODULE if kind == "kernel" else None,
        kind or "other",
        inlined=kind == "other",
        is_symbolized=not (name[:1] == "[" and re.fullmatch(_UNKNOWN_FRAME, name)),
        raw_name=text,
    )
    return remove_v8_tier(frame) if ":" in name else frame


def _parse_python_frames(
    frames: list[Frame], split_frame: Callable[[str], tuple[str, str, str]]
) -> list[Frame]:
    """Separate function, file and line with `split_frame`. The file is also the module."""
    parsed = []
    lambda_lines: dict[tuple[str, str], Interner[str]] = defaultdict(Interner)
    for frame in frames:
        name, file, line = split_frame(frame.name)
        if name and file and _LINE_NUMBER.fullmatch(line):
            disambiguator = 0
            if name.endswith("<lambda>"):
                # Only its line distinguishes a lambda from the others in its scope.
                disambiguator = lambda_lines[name, file][line]
            line_number = int(line) if int(line) > 0 else None
            frame = frame._replace(
                name=name, module=file, file=file, line=line_number, disambiguator=disambiguator
            )
        elif re.fullmatch(_TASK_LABEL, frame.name):
            frame = frame._replace(kind="marker")
        parsed.append(frame)
    return parsed


def _split_cpython_frame(text: str) -> tuple[str, str, str]:
    """Split `app.py:Cart.add:12`, which Austin also writes, into function, file and line."""
    location, _, line = text.rpartition(":")
    # A path can contain a colon, and the name of a native function can contain two.
    file, _, name = location[: (location + "::").index("::")].rpartition(":")
    return (location[len(file) + 1 :] if name else ""), file, line


def _split_py_spy_frame(text: str) -> tuple[str, str, str]:
    """Split `Cart.add (app.py:12)` into function, file and line."""
    opening = find_opening_parenthesis(text, len(text) - 1) if text.endswith(")") else -1
    if opening < 1 or text[opening - 1] != " ":
        return text, "", ""
    file, _, line = text[opening + 1 : -1].rpartition(":")
    return text[: opening - 1], file, line
