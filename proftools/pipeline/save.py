"""The save path: choose a format, prepare the subject for its writer, and write atomically."""

import os
from dataclasses import dataclass, field, replace
from typing import Any, BinaryIO

from proftools.errors import OptionError, UsageError
from proftools.graph.thresholds import Thresholds
from proftools.model.profile import ProfileData
from proftools.pipeline.destination import open_atomic
from proftools.pipeline.existing_files import check_replaceable
from proftools.pipeline.load import Path
from proftools.pipeline.writer_inputs import prepare_comparison, prepare_profile
from proftools.writers.registry import (
    OUTPUT_FORMATS,
    OutputFormat,
    Subject,
    WriteRequest,
    WriterInput,
    find_output_format,
    get_output_format,
)
lazy from proftools.analysis.labels import remove_labels


@dataclass(frozen=True, kw_only=True)
class OutputSpec:
    """Everything that determines how a subject is written."""

    format: OutputFormat
    subject: Subject = Subject.PROFILE
    options: Any = None
    """An instance of the writer's options type, or None for its defaults."""
    thresholds: Thresholds = field(default_factory=Thresholds)
    image_format: str | None = None
    """`svg`, `png`, `pdf` or `ps`. The default follows the path's suffix, or else the format."""

    def __post_init__(self) -> None:
        self.format.get_writer(self.subject)
        if self.image_format is None:
            return
        if not self.format.is_image:
            raise OptionError("image", f"does not apply to {self.format.name} output; omit it")
        if f".{self.image_format}" not in self.format.suffixes:
            choices = ", ".join(suffix[1:] for suffix in self.format.suffixes)
            raise OptionError("image", f"must be one of {choices}, got {self.image_format!r}")


def choose_output_format(path: Path, name: str | None, subject: Subject) -> OutputFormat:
    """Return the format called `name`, or else the one that the suffix of `path` selects."""
    if name:
        return get_output_format(name, subject)
    if output_format := find_output_format(path, subject):
        return output_format
    suffixes = dict.fromkeys(
        output.suffixes[0] for output in OUTPUT_FORMATS if subject in output.writers
    )
    raise UsageError(f"no format has the suffix of {os.fspath(path)}; use {', '.join(suffixes)}")


def writes_all_events(profile: ProfileData, spec: OutputSpec) -> bool:
    """Return whether the output that `spec` describes holds every event of `profile`."""
    if profile.has_stacks or not spec.format.stores_events:
        return spec.format.stores_events
    # Stacks are estimated from arcs for the selected event only.
    writer_input = spec.format.get_writer(Subject.PROFILE).input
    is_pruned = writer_input is WriterInput.PRUNED and any(spec.thresholds)
    return not is_pruned and writer_input is not WriterInput.PRUNED_AND_STACKS


def write_output(value: Any, out: BinaryIO, spec: OutputSpec) -> list[str]:
    """Write `value`, which is of the kind `spec.subject`, to `out`. Return notes for the user."""
    writer = spec.format.get_writer(spec.subject)
    options = writer.get_options_type()() if spec.options is None else spec.options
    if writer.input is WriterInput.CHART_DATA and options.threshold is None:
        options = replace(options, threshold=spec.thresholds.node)
    if spec.subject is Subject.PROFILE:
        if value.has_stacks and not spec.format.stores_labels:
            value = remove_labels(value)
        value = prepare_profile(value, writer.input, spec.thresholds, options)
    elif spec.subject is Subject.COMPARISON:
        value, options = prepare_comparison(value, writer.input, spec.thresholds, options)
    image_format = spec.image_format or _get_default_image_format(spec)
    return writer.write(value, WriteRequest(out, options, image_format, spec.thresholds)) or []


def _get_default_image_format(spec: OutputSpec) -> str:
    if spec.subject is Subject.PROFILE:
        return spec.format.suffixes[0][1:]
    return "svg"


def save_output(value: Any, path: Path, spec: OutputSpec) -> list[str]:
    """Write `value` to the file at `path`, which is replaced only on success. Return notes."""
    if spec.format.is_image and spec.image_format is None:
        suffix = os.path.splitext(path)[1].lower()
        if suffix not in spec.format.suffixes:
            suffix = spec.format.suffixes[0]
        spec = replace(spec, image_format=suffix[1:])
    check_replaceable(path, spec.format)
    with open_atomic(path, private=spec.format.is_private) as out:
        return write_output(value, out, spec)
