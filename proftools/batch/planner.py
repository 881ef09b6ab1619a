"""One run of a batch: which jobs are needed, and the outcome of each input."""

import hashlib
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from proftools import __version__
from proftools.batch.discovery import CaptureDiscovery, DiscoveredCapture, read_file_stamp
from proftools.batch.executors.base import Executor, run_jobs
from proftools.batch.jobs import RESIDENT_DOT, Job, JobResult, JobSettings, write_outputs
from proftools.batch.outcomes import BatchSummary, Outcome, ProfileSummary, Status
from proftools.batch.output_directory import OutputDirectory
from proftools.batch.output_names import OutputNamer
from proftools.batch.running_total import PARTIAL_SUM_ERROR, RunningTotal
from proftools.errors import InputError, OutputError, ProftoolsError
from proftools.pipeline.existing_files import check_replaceable
from proftools.pipeline.load import ProgressCallback
from proftools.writers.registry import get_output_format

MERGED_NAME = "merged"
# The outcome of the sum sorts before those of the inputs.
_MERGED_INDEX = -1


def _compute_digest(*values: object) -> str:
    return hashlib.sha256(ascii(values).encode()).hexdigest()[:32]


class _OutputPlan(NamedTuple):
    """The outputs of one profile, and which of them an earlier run left up to date."""

    name: str
    digest: str
    """A digest of everything that the outputs depend on."""
    path_by_format: dict[str, str]
    up_to_date: dict[str, ProfileSummary]
    """The stored summary of each format whose output is up to date."""

    @property
    def stale_formats(self) -> list[str]:
        """The formats that must be written."""
        return [name for name in self.path_by_format if name not in self.up_to_date]


class BatchRun:
    """Converts or sums the captures of `discovery`, and collects their outcomes."""

    def __init__(
        self,
        discovery: CaptureDiscovery,
        executor: Executor,
        settings: JobSettings,
        work_directory: str,
        progress: ProgressCallback | None,
    ) -> None:
        self._discovery = discovery
        self._executor = executor
        self._settings = settings
        self._work_directory = work_directory
        self._progress = progress
        self._outcome_by_index: dict[int, Outcome] = {}
        options = settings.read_options
        dependencies = [*filter(None, (options.binary, options.sysroot)), *options.symbol_dirs]
        for directory in options.symbol_dirs:
            with suppress(OSError):
                names = sorted(os.listdir(directory))
                dependencies += [os.path.join(directory, name) for name in names]
        stamps = [(path, read_file_stamp(path)) for path in dependencies]
        self._settings_digest = _compute_digest(__version__, settings, stamps)

    def build_summary(self, input_paths: Sequence[str]) -> BatchSummary:
        """Return the outcomes, or raise InputError if `input_paths` held no profile."""
        outcomes = [self._outcome_by_index[index] for index in sorted(self._outcome_by_index)]
        if all(outcome.status in ("skipped", "unsupported") for outcome in outcomes):
            example = f" ({outcomes[0].reason})" if outcomes else ""
            location = input_paths[0] if len(input_paths) == 1 else "the inputs"
            raise InputError(f"there is no profile in {location}{example}; check the path")
        return BatchSummary(outcomes)

    def iterate_captures(self) -> Iterator[tuple[int, DiscoveredCapture]]:
        """Yield each capture with its input index, and record the outcome of every other input."""
        for index, item in enumerate(self._discovery):
            if isinstance(item, DiscoveredCapture):
                yield index, item
            else:
                self._record_outcome(index, item)

    def convert_captures(self, directory: OutputDirectory, namer: OutputNamer) -> None:
        """Write the stale outputs of each capture to `directory`."""

        def iterate_jobs() -> Iterator[tuple[tuple[int, DiscoveredCapture, _OutputPlan], Job]]:
            for index, capture in self.iterate_captures():
                paths = namer.reserve_paths(capture.file.relative_parts)
                digest = self._compute_capture_digest(capture)
                plan = _plan_outputs(directory, capture.file.name, digest, paths)
                if plan.stale_formats:
                    job = self._build_job(index, capture, plan.stale_formats)
                    yield (index, capture, plan), job
                else:
                    outcome = _publish_outputs(directory, plan, JobResult())
                    self._record_outcome(index, outcome, capture)

        for (index, capture, plan), result in run_jobs(self._executor, iterate_jobs()):
            self._record_outcome(index, _publish_outputs(directory, plan, result), capture)

    def sum_captures(self, captures: Iterable[tuple[int, DiscoveredCapture]]) -> RunningTotal:
        """Sum `captures` in input order, so that the same inputs give the same bytes."""
        total = RunningTotal()
        jobs = (((index, capture), self._build_job(index, capture)) for index, capture in captures)
        for (index, capture), result in run_jobs(self._executor, jobs, in_order=True):
            errors = result.errors
            try:
                if result.profile:
                    total.add(result.profile)
            except ProftoolsError as error:
                errors = [str(error)]
            outcome = _build_outcome(capture.file.name, "merged", errors)
            self._record_outcome(index, outcome._replace(summary=result.summary), capture)
        return total

    def convert_sum(
        self, directory: OutputDirectory, namer: OutputNamer, *, allow_partial: bool
    ) -> None:
        """Write the stale outputs of the sum of all captures to `directory`."""
        captures = list(self.iterate_captures())
        digest = _compute_digest([self._compute_capture_digest(item) for _, item in captures])
        paths = namer.reserve_paths([MERGED_NAME])
        plan = _plan_outputs(directory, MERGED_NAME, digest, paths)
        if not plan.stale_formats and not self._count_failures():
            for index, capture in captures:
                self._record_outcome(index, Outcome(capture.file.name, "merged"))
            self._record_outcome(_MERGED_INDEX, _publish_outputs(directory, plan, JobResult()))
            return
        total = self.sum_captures(captures)
        if not total.count:
            return
        if self._count_failures():
            if not allow_partial:
                outcome = _build_outcome(MERGED_NAME, "failed", [PARTIAL_SUM_ERROR])
                self._record_outcome(_MERGED_INDEX, outcome)
                return
            # With a random digest, no later run takes a partial sum for an up-to-date one.
            digest = _compute_digest(digest, os.urandom(8))
            plan = _plan_outputs(directory, MERGED_NAME, digest, paths)
        result = self._write_sum(total, plan.stale_formats)
        self._record_outcome(_MERGED_INDEX, _publish_outputs(directory, plan, result))

    def _write_sum(self, total: RunningTotal, format_names: Sequence[str]) -> JobResult:
        try:
            profile, filters = total.finish(self._settings.filters, self._count_failures())
            stem = os.path.join(self._work_directory, MERGED_NAME)
            settings = self._settings._replace(filters=filters)
            return write_outputs(profile, settings, format_names, stem)
        except ProftoolsError as error:
            return JobResult(errors=[str(error)])
        finally:
            RESIDENT_DOT.close()

    def _record_outcome(
        self, index: int, outcome: Outcome, capture: DiscoveredCapture | None = None
    ) -> None:
        self._outcome_by_index[index] = outcome
        if capture and capture.file.is_extracted:
            os.unlink(capture.file.path)
        if self._progress:
            input_count = self._discovery.known_count
            self._progress(min(len(self._outcome_by_index), input_count), input_count)

    def _count_failures(self) -> int:
        return sum(outcome.status == "failed" for outcome in self._outcome_by_index.values())

    def _build_job(
        self, index: int, capture: DiscoveredCapture, output_formats: Sequence[str] = ()
    ) -> Job:
        return Job(
            name=capture.file.name,
            path=capture.file.path,
            input_format=capture.format,
            executable_groups=[
                [file.path for file in group] for group in capture.executable_groups
            ],
            settings=self._settings,
            output_formats=output_formats,
            output_stem=os.path.join(self._work_directory, str(index)),
        )

    def _compute_capture_digest(self, capture: DiscoveredCapture) -> str:
        files = [capture.file, *(file for group in capture.executable_groups for file in group)]
        stamps = [(file.name, file.stamp) for file in files]
        return _compute_digest(self._settings_digest, capture.format, stamps)


def _plan_outputs(
    directory: OutputDirectory, name: str, digest: str, path_by_format: dict[str, str]
) -> _OutputPlan:
    up_to_date = {}
    for format_name, path in path_by_format.items():
        if summary := directory.find_up_to_date_summary(path, digest):
            up_to_date[format_name] = summary
    return _OutputPlan(name, digest, path_by_format, up_to_date)


def _publish_outputs(directory: OutputDirectory, plan: _OutputPlan, result: JobResult) -> Outcome:
    """Move the outputs of `result` into `directory`, and return the outcome of `plan`."""
    errors, available_formats = list(result.errors), set(plan.up_to_date)
    for format_name, work_path in result.output_paths.items():
        relative_path = plan.path_by_format[format_name]
        try:
            target = os.path.join(directory.path, relative_path)
            check_replaceable(target, get_output_format(format_name))
            directory.publish(work_path, relative_path, plan.digest, result.summary)
            available_formats.add(format_name)
        except OutputError as error:
            errors.append(str(error))
    outcome = _build_outcome(plan.name, "converted" if plan.stale_formats else "unchanged", errors)
    outputs = {
        name: path for name, path in plan.path_by_format.items() if name in available_formats
    }
    summary = result.summary or next(iter(plan.up_to_date.values()), None)
    return outcome._replace(outputs=outputs, summary=summary)


def _build_outcome(name: str, status: Status, errors: Sequence[str]) -> Outcome:
    """Return an outcome with `status`, or a failure if there are `errors`."""
    if not errors:
        return Outcome(name, status)
    reason = ". ".join(errors)
    return Outcome(name, "failed", reason if reason.startswith(name) else f"{name}: {reason}")
