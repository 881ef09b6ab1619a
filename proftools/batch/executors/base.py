"""The executor protocol, and submission of jobs with a bound on how many are pending."""

import os
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import closing, suppress
from typing import Protocol

from proftools.batch.executors.local import LocalExecutor
from proftools.batch.jobs import Job, JobResult
from proftools.errors import InputError, OptionError, UnsupportedError
lazy from proftools.batch.executors.dask import DaskExecutor

_HEALTH_CHECK_INTERVAL_SECONDS = 2
# A round trip to a worker costs as much as reading a small file, so those are sent in groups.
_MAX_GROUP_BYTES = 1 << 20
# The pending groups hold at most this fraction of the jobs so far, to keep the load balanced.
_MAX_PENDING_FRACTION = 1 / 4


class Executor(Protocol):
    """The interface of the local and the Dask executor."""

    capacity: int
    """The number of groups of jobs to submit before waiting for one."""

    def submit(self, jobs: Sequence[Job]) -> Future[list[JobResult]]:
        """Start `jobs`, which one worker runs in order."""

    def check_health(self) -> None:
        """Raise UnsupportedError if pending jobs can no longer finish."""

    def close(self) -> None:
        """Cancel the pending jobs, and release the workers."""


def open_executor(worker_count: int | None, scheduler: str | None) -> closing[Executor]:
    """Connect to the Dask `scheduler`, or else start up to `worker_count` local processes."""
    if worker_count is not None and worker_count < 1:
        raise OptionError("jobs", f"must be at least 1, got {worker_count}")
    if scheduler:
        if worker_count is not None:
            raise OptionError("jobs", "does not apply to a cluster; omit it")
        return closing(DaskExecutor(scheduler))
    return closing(LocalExecutor(worker_count or os.process_cpu_count() or 1))


def run_jobs[Label](
    executor: Executor, jobs: Iterable[tuple[Label, Job]], *, in_order: bool = False
) -> Iterator[tuple[Label, JobResult]]:
    """Yield the label and result of each of `jobs`, as they finish or else `in_order`."""
    labels_by_future: dict[Future[list[JobResult]], list[Label]] = {}

    def wait_for_results() -> Iterator[tuple[Label, JobResult]]:
        futures = list(labels_by_future)[: 1 if in_order else None]
        while not (done := wait(futures, _HEALTH_CHECK_INTERVAL_SECONDS, FIRST_COMPLETED).done):
            executor.check_health()
        for future in done:
            if error := future.exception():
                raise UnsupportedError(f"cannot start a worker ({error}); lower -j") from error
            yield from zip(labels_by_future.pop(future), future.result(), strict=True)

    for group in _group_jobs(jobs, executor):
        labels = [label for label, _ in group]
        try:
            labels_by_future[executor.submit([job for _, job in group])] = labels
        except (InputError, OSError) as error:
            yield from ((label, JobResult(errors=[str(error)])) for label in labels)
        except Exception:
            executor.check_health()
            raise
        while len(labels_by_future) >= executor.capacity:
            yield from wait_for_results()
    while labels_by_future:
        yield from wait_for_results()


def _group_jobs[Label](
    jobs: Iterable[tuple[Label, Job]], executor: Executor
) -> Iterator[list[tuple[Label, Job]]]:
    """Split `jobs` into consecutive groups, in which only small inputs of a sum are combined."""
    group: list[tuple[Label, Job]] = []
    group_bytes = 0
    for job_count, (label, job) in enumerate(jobs):
        job_bytes = _get_job_size(job)
        if group and group_bytes + job_bytes > _MAX_GROUP_BYTES:
            yield group
            group, group_bytes = [], 0
        group.append((label, job))
        group_bytes += job_bytes
        max_length = job_count * _MAX_PENDING_FRACTION / executor.capacity
        if len(group) >= max_length or group_bytes > _MAX_GROUP_BYTES:
            yield group
            group, group_bytes = [], 0
    if group:
        yield group


def _get_job_size(job: Job) -> int:
    """Return the size of the input of `job` in bytes, or over the limit if it runs alone."""
    if not job.output_formats and os.path.isfile(job.path):
        with suppress(OSError):
            return os.path.getsize(job.path)
    return _MAX_GROUP_BYTES + 1
