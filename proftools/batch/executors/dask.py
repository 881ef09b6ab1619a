"""Execution of jobs on a Dask cluster. Files are sent with the jobs, so no disk is shared."""

import os
import pickle
import tempfile
import threading
import time
import warnings
from collections.abc import Mapping, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

lazy from distributed import Client

from proftools import __version__, limits
from proftools.batch.jobs import Job, JobResult, run_job
from proftools.batch.output_names import get_output_suffix
from proftools.errors import InputError, OutputError, UnsupportedError
from proftools.pipeline.destination import open_atomic
from proftools.writers.registry import get_output_format

_MAX_PENDING_JOBS = 256
# A worker process has one resident dot process, which serves one thread at a time.
_WORKER_LOCK = threading.Lock()


class DaskExecutor:
    """Runs jobs on the cluster whose scheduler is at `address`."""

    def __init__(self, address: str) -> None:
        try:
            client_class: Any = Client
        except ImportError:
            raise UnsupportedError(
                "--scheduler requires Dask; install it with: pip install 'dask[distributed]'"
            ) from None
        self._address = address
        try:
            self._client = client_class(
                address, timeout=limits.SCHEDULER_TIMEOUT_SECONDS, set_as_default=False
            )
        except (OSError, ValueError) as error:
            raise UnsupportedError(
                f"no Dask scheduler answers at {address}; start one with: dask scheduler"
            ) from error
        self._remote_executor = self._client.get_executor(pure=False)
        self._result_writer = ThreadPoolExecutor(1)
        self._last_worker_time = time.monotonic()
        self.capacity = 2
        self.check_health()

    def check_health(self) -> None:
        """Update `capacity`. Raises UnsupportedError if the scheduler or all workers are gone."""
        disconnected = UnsupportedError(
            f"the scheduler at {self._address} is gone; run again to convert the rest"
        )
        # Dask cancels every job before it tries to reconnect, so waiting would save none.
        if self._client.status != "running":
            raise disconnected
        try:
            thread_count = sum(self._client.nthreads().values())
        except Exception as error:  # Dask raises many types of exception for a lost connection.
            raise disconnected from error
        self.capacity = min(2 * thread_count + 2, _MAX_PENDING_JOBS)
        if thread_count:
            self._last_worker_time = time.monotonic()
        elif time.monotonic() - self._last_worker_time > limits.WORKER_TIMEOUT_SECONDS:
            raise UnsupportedError(
                f"the cluster at {self._address} has had no worker for "
                f"{limits.WORKER_TIMEOUT_SECONDS} s; start one with: dask worker {self._address}"
            )

    def submit(self, jobs: Sequence[Job]) -> Future[list[JobResult]]:
        """Send `jobs` and their input files to the cluster."""
        files = {
            path: (Path(path).read_bytes(), os.path.getmtime(path))
            for path in set[str]().union(*map(_list_input_paths, jobs))
        }
        # Pickled, because Dask searches tuples and lists for references to other tasks.
        payload = pickle.dumps((jobs, files))
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            remote_future = self._remote_executor.submit(run_remote_jobs, __version__, payload)
        future: Future[list[JobResult]] = Future()
        # Dask runs callbacks on its event loop, which a slow disk must not block.
        remote_future.add_done_callback(
            lambda _: self._result_writer.submit(
                lambda: future.set_result(_receive_results(jobs, remote_future))
            )
        )
        return future

    def close(self) -> None:
        """Disconnect from the scheduler."""
        self._client.close()
        self._result_writer.shutdown(cancel_futures=True)


def _list_input_paths(job: Job) -> set[str]:
    """Return the files that `job` reads, or raise InputError if they cannot be sent."""
    paths = {job.path, *(path for group in job.executable_groups for path in group)}
    if binary := job.settings.read_options.binary:
        paths.add(binary)
    max_bytes = limits.MAX_REMOTE_JOB_BYTES
    if os.path.isdir(job.path) or sum(map(os.path.getsize, paths)) > max_bytes:
        raise InputError(
            f"a directory, or more than {max_bytes >> 30} GiB, is not sent to a cluster; "
            "convert it without --scheduler"
        )
    return paths


def run_remote_jobs(client_version: str, payload: bytes) -> bytes:
    """Run the pickled jobs in `payload` on a worker. Return their results and outputs, pickled."""
    if client_version != __version__:
        return pickle.dumps(f"a worker has proftools {__version__}; install {client_version} there")
    jobs, files = pickle.loads(payload)
    with _WORKER_LOCK, tempfile.TemporaryDirectory() as directory:
        local_paths = {}
        for path, (content, modification_time) in files.items():
            local_path = os.path.join(tempfile.mkdtemp(dir=directory), os.path.basename(path))
            Path(local_path).write_bytes(content)
            os.utime(local_path, (modification_time, modification_time))
            local_paths[path] = local_path
        return pickle.dumps([_run_with_local_paths(job, local_paths, directory) for job in jobs])


def _run_with_local_paths(
    job: Job, local_paths: Mapping[str, str], directory: str
) -> tuple[JobResult, dict[str, bytes]]:
    """Run `job` on the copies of its files in `local_paths`. Return its result and its outputs."""
    read_options = job.settings.read_options
    if read_options.binary:
        read_options = read_options._replace(binary=local_paths[read_options.binary])
    local_job = job._replace(
        path=local_paths[job.path],
        executable_groups=[
            [local_paths[path] for path in group] for group in job.executable_groups
        ],
        settings=job.settings._replace(read_options=read_options),
        output_stem=os.path.join(directory, "output"),
    )
    result = run_job(local_job)
    return result, {name: Path(path).read_bytes() for name, path in result.output_paths.items()}


def _receive_results(jobs: Sequence[Job], remote_future: Future[bytes]) -> list[JobResult]:
    """Return the result of each of `jobs` from `remote_future`, and write their outputs."""
    try:
        reply = pickle.loads(remote_future.result())
        if not isinstance(reply, str):
            return [_store_outputs(job, *entry) for job, entry in zip(jobs, reply, strict=True)]
        message = reply
    except CancelledError:
        message = "the connection to the scheduler was lost; run again"
    except OutputError as error:
        message = str(error)
    except Exception as error:  # Dask has already retried the jobs on other workers.
        cause = f"{type(error).__name__}: {str(error)[:200]}"
        message = f"the cluster failed ({cause}); see the workers' logs"
    return [JobResult(errors=[message])] * len(jobs)


def _store_outputs(job: Job, result: JobResult, outputs: Mapping[str, bytes]) -> JobResult:
    """Write the `outputs` of `job` to local files, and return `result` with their paths."""
    output_paths = {}
    for name, content in outputs.items():
        output_format = get_output_format(name)
        output_paths[name] = job.output_stem + get_output_suffix(output_format)
        with open_atomic(output_paths[name], private=output_format.is_private) as out:
            out.write(content)
    return result._replace(output_paths=output_paths)
