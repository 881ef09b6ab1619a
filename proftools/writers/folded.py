"""Folded stacks, as stackcollapse-perf.pl prints them, but without truncating names."""

import re
from collections.abc import Sequence
from typing import BinaryIO

import numpy as np

from proftools.analysis.stack_paths import SortedPaths, build_sorted_paths, rank_labels
from proftools.arrays.types import WeightArray
from proftools.model.frames import NO_FRAMES, Frame, get_base_name
from proftools.model.memory import describe_estimate, has_estimated_stacks
from proftools.model.names import escape_control_characters, strip_arguments
from proftools.model.profile import ProfileData
from proftools.model.stacks import Thread
from proftools.writers.options import FoldedOptions

_BLOCK_LINES = 512


def write_folded(profile: ProfileData, out: BinaryIO, options: FoldedOptions) -> list[str]:
    """Write one line for each distinct stack of `profile`, sorted bytewise."""
    stacks, frames = profile.stacks, profile.frames
    show_lines = options.lines and any(frame.line is not None for frame in frames)
    is_java = any((thread.name or "").startswith("java") for thread in stacks.threads)
    names = [
        _format_frame(frame, options, is_java=is_java, show_lines=show_lines) for frame in frames
    ]
    threads = [_format_thread(thread, options) for thread in stacks.threads]
    empty_stack_names = [name or NO_FRAMES.name for name in threads]
    # Labels include the separator, so that sorting by label sorts the lines bytewise.
    texts = [name + ";" for name in names + threads] + names + empty_stack_names
    if out.isatty():
        texts = list(map(escape_control_characters, texts))
    labels, sorted_texts = rank_labels([text.encode() for text in texts])
    inner_labels, thread, leaf_labels, empty_stack_labels = np.split(
        labels, np.cumsum([len(names), len(threads), len(names)])
    )
    thread[[not name for name in threads]] = -1
    metric_indices = (
        [profile.metric_index]
        if profile.baseline_index is None
        else [profile.baseline_index, profile.metric_index]
    )
    paths = build_sorted_paths(
        stacks,
        metric_indices,
        inner=inner_labels,
        leaf=leaf_labels,
        thread=thread,
        lone_thread=empty_stack_labels,
    )
    _write_lines(paths, sorted_texts, out)
    if profile.metric.estimated or profile.metric.unit == "microseconds":
        note = f"the weights are {profile.metric.unit or profile.metric.name}"
        if profile.metric.estimated:
            subject = "the stacks" if has_estimated_stacks(profile.metric) else "they"
            note += f", and {subject} are {describe_estimate(profile.metric)}"
        return [note]
    return []


def _write_lines(paths: SortedPaths, texts: Sequence[bytes], out: BinaryIO) -> None:
    """Write a line for each of `paths` to `out`. `texts` holds the bytes of each label."""
    text_by_label = np.array(texts, object)
    for start in range(0, len(paths.keys), _BLOCK_LINES):
        end = start + _BLOCK_LINES
        labels, offsets = paths.get_columns(start, end)
        fragments = text_by_label.take(labels)
        formatted_weights = zip(
            *(_format_weights(column[start:end]) for column in paths.weights), strict=True
        )
        fragments[offsets[1:] - 1] += np.array(
            [b" %b\n" % b" ".join(row) for row in formatted_weights], object
        )
        out.write(b"".join(fragments.tolist()))


def _format_weights(weights: WeightArray) -> list[bytes]:
    """Format each of `weights` as a decimal number."""
    if weights.dtype.kind != "f":
        return [b"%d" % weight for weight in weights.tolist()]
    # 15 significant digits hide rounding error. Other tools do not parse exponents.
    return [
        np.format_float_positional(weight, 15, fractional=False, trim="-").encode()
        for weight in weights.tolist()
    ]


def _format_frame(frame: Frame, options: FoldedOptions, *, is_java: bool, show_lines: bool) -> str:
    """Return the text of `frame` in a folded line. `is_java` strips the `L` of class names."""
    name = frame.name
    if frame.raw_name is not None:
        name = frame.raw_name
        # Except for a V8 name, the raw name already contains any location that is known.
        show_lines = show_lines and frame.kind == "jit"
    elif not frame.is_symbolized:
        if name == frame.module:
            # stackcollapse-perf.pl prints `[[vdso]]`, and stored stacks should still compare.
            name = f"[{name}]"
        if options.addresses and frame.address is not None:
            name = f"{name[:-1]} <{frame.address:x}>]"
    elif frame.kind in ("native", "kernel"):
        name = strip_arguments(name)
    elif is_java and re.match(r"L[\w$]+/", name):
        name = name[1:]
    suffix = _choose_suffix(frame, options)
    if not name.endswith(suffix):
        name += suffix
    if show_lines and (location := _format_location(frame)):
        name += f":{location}"
    return _replace_separators(name)


def _choose_suffix(frame: Frame, options: FoldedOptions) -> str:
    """Return the annotation for the kind of `frame`, such as `_[k]`, or ""."""
    if frame.kind == "jit" and frame.inlined:
        return "_[i]"
    if frame.kind == "jit" and options.jit:
        return "_[j]"
    if frame.kind == "kernel" and options.kernel:
        return "_[k]"
    return "_[w]" if frame.kind == "waiting" else ""


def _format_location(frame: Frame) -> str:
    """Return `file:line` for `frame`, or its module if the line is unknown."""
    if frame.line is not None:
        return f"{get_base_name(frame.file or '??')}:{frame.line}"
    return re.sub(r"\[.*?\]", "", get_base_name(frame.module or ""))


def _format_thread(thread: Thread, options: FoldedOptions) -> str:
    """Return the root frame for `thread`: `name`, `name-pid` or `name-pid/tid`."""
    label = thread.name or ""
    if (options.pid or options.tid) and (label or thread.tid is not None):
        label += f"-{'?' if thread.pid is None else thread.pid}"
        if options.tid:
            label += f"/{'?' if thread.tid is None else thread.tid}"
    return _replace_separators(label).replace(" ", "_")


def _replace_separators(name: str) -> str:
    """Replace the frame and line separators in `name`, since the format has no escapes."""
    return name.replace(";", ":").replace("\n", " ").replace("\r", " ")
