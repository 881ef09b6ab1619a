"""The entry points of a batch: converting every capture, and summing them."""

import os
import tempfile
from collections.abc import Iterable, Sequence
from contextlib import closing

from proftools import limits
from proftools.analysis.filters import Filters, apply_filters
from proftools.batch.discovery import (
    CaptureDiscovery,
    get_root_name,
    list_files,
    remove_symlink_duplicates,
)
from proftools.batch.executors.base import open_executor
from proftools.batch.index import INDEX_NAME, MANIFEST_NAME, render_index, render_manifest
from proftools.batch.jobs import JobSettings
from proftools.batch.outcomes import BatchSummary
from proftools.batch.output_directory import (
    STATE_DIRECTORY_NAME,
    OutputDirectory,
    open_output_directory,
)
from proftools.batch.output_names import OutputNamer
from proftools.batch.planner import BatchRun
from proftools.errors import InputError, UsageError
from proftools.graph.thresholds import Thresholds
from proftools.model.profile import ProfileData
from proftools.pipeline.applicability import check_options_apply, check_paths_exist
from proftools.pipeline.load import LoadOptions, Path, ProgressCallback
from proftools.readers.common.source import ReadOptions
from proftools.readers.registry import get_input_format
from proftools.writers.registry import get_output_format


def convert(
    inputs: Path | Iterable[Path],
    out_dir: Path,
    to: str | Iterable[str] = "flame",
    *,
    format: str | None = None,
    options: ReadOptions = ReadOptions(),
    filters: Filters = Filters(),
    thresholds: Thresholds = Thresholds(),
    merge: bool = False,
    allow_partial: bool = False,
    jobs: int | None = None,
    scheduler: str | None = None,
    unpack_limit: int = limits.MAX_EXTRACTED_BYTES,
    progress: ProgressCallback | None = None,
) -> BatchSummary:
    """Convert every capture in the files, directories and archives `inputs` to the formats `to`.

    The outputs mirror the inputs under `out_dir`, and those that are up to date are kept. A capture
    that fails raises nothing: see `BatchSummary.failures`. With `merge`, the outputs show the sum
    of the captures, and are written only if no input fails or `allow_partial` is set.

    `jobs` is the number of local workers (default: one per core), and `scheduler` is the address
    of a Dask cluster to use instead. `progress` is called with the number of finished files and
    the number of files known so far.
    """
    format_names = dict.fromkeys(map(str.strip, to.split(",") if isinstance(to, str) else to))
    output_formats = [get_output_format(name) for name in format_names]
    if not output_formats:
        raise UsageError("no output format is named; give one with --to")
    input_paths, output_path = _validate_inputs(inputs, format, options), os.fspath(out_dir)
    _check_output_is_separate(input_paths, output_path)
    if any(output_format.stores_lines for output_format in output_formats):
        options = options._replace(quick_lines=True)
    files = list_files(input_paths, excluded_directory=os.path.realpath(output_path))
    if merge:
        files = remove_symlink_duplicates(files)
    namer = OutputNamer(output_formats, _list_reserved_paths(input_paths, output_path))
    settings = _build_settings(options, filters, thresholds)
    # The executor closes first, so that no worker writes while the work directory is removed.
    with (
        open_executor(jobs, scheduler) as executor,
        open_output_directory(output_path) as directory,
        closing(executor),
    ):
        directory.check_writable(INDEX_NAME)
        directory.check_writable(MANIFEST_NAME)
        discovery = CaptureDiscovery(files, directory.work_directory, format, unpack_limit)
        run = BatchRun(discovery, executor, settings, directory.work_directory, progress)
        if merge:
            run.convert_sum(directory, namer, allow_partial=allow_partial)
        else:
            run.convert_captures(directory, namer)
        summary = run.build_summary(input_paths)
        _publish_text(directory, MANIFEST_NAME, render_manifest(summary))
        _publish_text(directory, INDEX_NAME, render_index(summary))
    _check_options_used(options, summary)
    return summary


def merge_inputs(
    inputs: Path | Iterable[Path],
    *,
    format: str | None = None,
    options: ReadOptions = ReadOptions(),
    filters: Filters = Filters(),
    jobs: int | None = None,
    scheduler: str | None = None,
    unpack_limit: int = limits.MAX_EXTRACTED_BYTES,
    progress: ProgressCallback | None = None,
    output_path: Path | None = None,
) -> tuple[ProfileData, BatchSummary]:
    """Return the filtered sum of every capture in `inputs`, and the outcome of each.

    The arguments are those of `convert`. `output_path` is the file that the sum is to replace,
    which must not be among the inputs. If an input fails, the sum is marked as `truncated`.
    """
    input_paths = _validate_inputs(inputs, format, options)
    files = remove_symlink_duplicates(list_files(input_paths, excluded_directory=None))
    real_paths = (os.path.realpath(file.path) for file in files)
    if output_path and os.path.realpath(output_path) in real_paths:
        raise UsageError(f"{os.fspath(output_path)} is also an input; choose another name with -o")
    settings = _build_settings(options, filters, Thresholds())
    with (
        tempfile.TemporaryDirectory() as work_directory,
        open_executor(jobs, scheduler) as executor,
    ):
        discovery = CaptureDiscovery(files, work_directory, format, unpack_limit)
        run = BatchRun(discovery, executor, settings, work_directory, progress)
        total = run.sum_captures(run.iterate_captures())
        summary = run.build_summary(input_paths)
    if not total.count:
        raise InputError(f"nothing could be read: {summary.failures[0].reason}")
    _check_options_used(options, summary)
    profile, remaining_filters = total.finish(filters, len(summary.failures))
    return apply_filters(profile, remaining_filters), summary


def _validate_inputs(
    inputs: Path | Iterable[Path], format_name: str | None, options: ReadOptions
) -> list[str]:
    """Return the paths of `inputs`. An error that would fail every capture is raised once, here."""
    if isinstance(inputs, str | os.PathLike):
        inputs = [inputs]
    paths = [os.fspath(path) for path in inputs]
    if not paths or "-" in paths:
        raise UsageError("name the files, directories or archives; standard input cannot be one")
    if format_name:
        get_input_format(format_name)
    check_paths_exist(options)
    return paths


def _check_output_is_separate(input_paths: Sequence[str], output_path: str) -> None:
    """Reject outputs inside an input directory, where the next run would read them as profiles."""
    for path in filter(os.path.isdir, input_paths):
        mirror_path = os.path.join(output_path, get_root_name(path))
        if os.path.realpath(path) in map(os.path.realpath, (output_path, mirror_path)):
            raise UsageError(f"the outputs would be in {path} itself; choose another --out-dir")


def _list_reserved_paths(input_paths: Sequence[str], output_path: str) -> list[str]:
    """Return the paths in the output directory that no output may take, including inputs."""
    prefix = os.path.join(os.path.realpath(output_path), "")
    real_paths = map(os.path.realpath, input_paths)
    contained = [path.removeprefix(prefix) for path in real_paths if path.startswith(prefix)]
    return [INDEX_NAME, MANIFEST_NAME, STATE_DIRECTORY_NAME, *contained]


def _build_settings(options: ReadOptions, filters: Filters, thresholds: Thresholds) -> JobSettings:
    read_options = LoadOptions(read_options=options, filters=filters).resolve_read_options()
    return JobSettings(read_options._replace(progress=None), filters, thresholds)


def _publish_text(directory: OutputDirectory, name: str, chunks: Iterable[str]) -> None:
    work_path = os.path.join(directory.work_directory, name)
    with open(work_path, "w", encoding="utf-8") as out:
        out.writelines(chunks)
    directory.publish(work_path, name)


def _check_options_used(options: ReadOptions, summary: BatchSummary) -> None:
    """Raise UsageError for an option that applied to no capture. A failed one may have used it."""
    format_names = set()
    for outcome in summary.outcomes:
        if outcome.summary:
            format_names.update(outcome.summary.format.split("+"))
    if format_names and not summary.failures:
        check_options_apply(options, format_names)
