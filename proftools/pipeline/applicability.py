"""Rejection of read options that have no effect on any input."""

import os
from collections.abc import Collection

from proftools.errors import InputError, OptionError, UsageError
from proftools.model.profile import ProfileData
from proftools.readers.common.source import ReadOptions
from proftools.readers.registry import get_input_format


def check_paths_exist(options: ReadOptions) -> None:
    """Raise InputError if `binary`, `sysroot` or one of `symbol_dirs` does not exist."""
    for path in (options.binary, *options.symbol_dirs, options.sysroot):
        if path and not os.path.exists(path):
            raise InputError(f"{path} does not exist; check the path")


def check_options_apply(options: ReadOptions, format_names: Collection[str]) -> None:
    """Raise UsageError for an option that the readers of all `format_names` ignore."""
    input_formats = [get_input_format(name) for name in format_names]
    actual = f"not to {_join_names(format_names)} input"
    uses_symbolizer = any(
        input_format.uses_symbolizer or (options.resymbolizes_text and input_format.supports_inline)
        for input_format in input_formats
    )
    if options.binary and "gmon" not in format_names:
        advice = "omit it"
        if uses_symbolizer:
            advice = f"use --symbol-dir {os.path.dirname(options.binary) or '.'}"
        raise UsageError(
            f"an executable ({options.binary}) applies only to gmon.out, {actual}; {advice}"
        )
    if not uses_symbolizer:
        problem = (
            f"applies only to formats that store addresses instead of names, {actual}; omit it"
        )
        if "perf" in format_names:
            problem = (
                "applies to perf text only with --inline, or with prof-top --lines or "
                "--annotate; omit it, or pass the perf.data file itself"
            )
        if options.symbol_dirs:
            raise OptionError("symbol_dirs", problem)
        if options.sysroot:
            raise OptionError("sysroot", problem)
        if options.debuginfod:
            raise OptionError("debuginfod", problem)
    stores_addresses = any(input_format.stores_addresses for input_format in input_formats)
    if options.addresses and not stores_addresses:
        raise OptionError(
            "addresses", f"applies only to formats that store addresses, {actual}; omit it"
        )


def can_honor_inline(profile: ProfileData, *, inline: bool) -> bool:
    """Return whether the reader of `profile` could honor this value of `ReadOptions.inline`."""
    has_inlined_frames = any(frame.inlined for frame in profile.frames)
    if inline:
        return has_inlined_frames or get_input_format(profile.format).supports_inline
    return not has_inlined_frames


def make_inline_error(format_names: Collection[str], *, inline: bool) -> OptionError:
    """Return the error for a value of `inline` that none of `format_names` can honor."""
    action = "look up" if inline else "remove"
    names = _join_names(format_names)
    return OptionError("inline", f"cannot {action} inlined frames in {names} input; omit it")


def _join_names(format_names: Collection[str]) -> str:
    return " or ".join(sorted(set(format_names)))
