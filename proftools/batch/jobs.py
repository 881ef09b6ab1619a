"""The conversion of one capture, which is the same in a local worker and on a cluster."""

import io
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from proftools.analysis.diagnostics import build_other_events_notes, get_missing_lines_notes
from proftools.analysis.filters import Filters, apply_filters, apply_per_input_filters
from proftools.batch.outcomes import ProfileSummary
from proftools.batch.output_names import get_output_suffix
from proftools.errors import InputError, ProftoolsError
from proftools.graph.thresholds import Thresholds
from proftools.model.frames import get_base_name
from proftools.model.names import truncate_middle
from proftools.model.profile import ProfileData
from proftools.pipeline.load import add_report_read_options, read_profile
from proftools.pipeline.save import OutputSpec, save_output, write_output, writes_all_events
from proftools.readers.common.source import ReadOptions
from proftools.writers.dot.render import ResidentDot
from proftools.writers.registry import get_output_format
lazy from proftools.writers.flamegraph.style import FlameStyle

RESIDENT_DOT = ResidentDot()
_MAX_TITLE_LENGTH = 80


class JobSettings(NamedTuple):
    """The settings that all jobs of a batch share."""

    read_options: ReadOptions
    filters: Filters
    thresholds: Thresholds


class Job(NamedTuple):
    """One capture to read and convert."""

    name: str
    path: str
    input_format: str
    executable_groups: Sequence[Sequence[str]]
    """The paths of `DiscoveredCapture.executable_groups`."""
    settings: JobSettings
    output_formats: Sequence[str]
    """If empty, the job returns the profile, with only its event and time range selected."""
    output_stem: str
    """Each output is written to this path, followed by the suffix of its format."""


class JobResult(NamedTuple):
    """What a job produced."""

    output_paths: Mapping[str, str] = {}
    """The path of each format that was written."""
    errors: Sequence[str] = ()
    summary: ProfileSummary | None = None
    profile: ProfileData | None = None


def run_job(job: Job) -> JobResult:
    """Run `job`. Errors are returned, because one bad capture must not stop the others."""
    try:
        profile = _read_capture(job)
        if job.output_formats:
            return write_outputs(profile, job.settings, job.output_formats, job.output_stem)
        profile = apply_per_input_filters(profile, job.settings.filters)
        return JobResult(summary=ProfileSummary.from_profile(profile), profile=profile)
    except Exception as error:
        message = _describe_error(error)
        for group in job.executable_groups:
            for path in group:
                message = message.replace(path, os.path.basename(path))
        return JobResult(errors=[message])


def _describe_error(error: Exception) -> str:
    if isinstance(error, ProftoolsError):
        return str(error)
    if isinstance(error, MemoryError):
        return "out of memory; lower -j, or use a machine with more"
    return f"{type(error).__name__}: {error}; convert it separately, and report this"


def write_outputs(
    profile: ProfileData, settings: JobSettings, format_names: Sequence[str], output_stem: str
) -> JobResult:
    """Filter `profile` and write each of `format_names`. A failed one does not stop the others."""
    profile = apply_filters(profile, settings.filters)
    output_paths: dict[str, str] = {}
    failed_formats_by_reason: dict[str, list[str]] = {}
    specs = [
        OutputSpec(format=get_output_format(name), thresholds=settings.thresholds)
        for name in format_names
    ]
    notes = []
    if not settings.filters.event and not all(writes_all_events(profile, spec) for spec in specs):
        notes += build_other_events_notes(profile)
    notes += get_missing_lines_notes(profile, settings.read_options.lines)
    formats_by_note: dict[str, list[str]] = {}
    for name, spec in zip(format_names, specs, strict=True):
        if name == "flame":
            spec = replace(spec, options=FlameStyle(title=_format_flame_title(profile.source)))
        path = output_stem + get_output_suffix(spec.format)
        try:
            if not (name == "graph" and _try_resident_dot(profile, path, settings.thresholds)):
                for note in save_output(profile, path, spec):
                    formats_by_note.setdefault(note, []).append(name)
            output_paths[name] = path
        except Exception as error:
            failed_formats_by_reason.setdefault(_describe_error(error), []).append(name)
    notes += [f"{', '.join(names)}: {note}" for note, names in formats_by_note.items()]
    errors = [
        f"no {', '.join(names)}: {reason}" for reason, names in failed_formats_by_reason.items()
    ]
    return JobResult(output_paths, errors, ProfileSummary.from_profile(profile, notes))


def _format_flame_title(source: str) -> str:
    """Return the name of the capture `source`, without directories, which may be private."""
    return truncate_middle(get_base_name(source), _MAX_TITLE_LENGTH)


def _try_resident_dot(profile: ProfileData, path: str, thresholds: Thresholds) -> bool:
    """Render a small call graph to `path` without starting dot. Return whether that worked."""
    source = io.BytesIO()
    write_output(
        profile, source, OutputSpec(format=get_output_format("dot"), thresholds=thresholds)
    )
    svg = RESIDENT_DOT.render_svg(source.getvalue())
    if svg is None:
        return False
    with open(path, "wb") as out:
        out.write(svg)
    return True


def _read_capture(job: Job) -> ProfileData:
    """Read the capture of `job`. A gmon.out is tried with each group of executables in turn."""
    options = job.settings.read_options
    if "html" in job.output_formats:
        options = add_report_read_options(options, job.settings.filters, is_sum=False)
    if job.input_format != "gmon":
        return read_profile(job.path, job.input_format, options, job.name)
    *preferred_groups, last_group = [group for group in job.executable_groups if group] or [()]
    for group in preferred_groups:
        with suppress(InputError):
            return _read_gmon(job, group)
    return _read_gmon(job, last_group)


def _read_gmon(job: Job, executables: Sequence[str]) -> ProfileData:
    options = job.settings.read_options
    directories = (*map(os.path.dirname, executables), *options.symbol_dirs)
    with open(job.path, "rb") as stream:
        profile = read_profile(
            stream, job.input_format, options._replace(symbol_dirs=directories), job.name
        )
    # The executable's directory is temporary, and must not keep two runs from being summed.
    frames = [
        frame._replace(module=frame.module and get_base_name(frame.module))
        for frame in profile.frames
    ]
    metadata = dict(profile.metadata)
    if "program" in metadata:
        metadata["program"] = get_base_name(metadata["program"])
    return replace(profile, frames=frames, metadata=metadata)
