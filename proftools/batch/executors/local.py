"""Execution of jobs in worker processes on this machine.

A worker reads lists of jobs from standard input and writes pickled results to standard output.
`ProcessPoolExecutor` does not fit: there, the death of one worker fails every job without
identifying the one that caused it, and workers outlive a parent that is killed.
"""

import gc
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress

from proftools.batch.jobs import RESIDENT_DOT, Job, JobResult, run_job

_WORKER_SCRIPT = (
    f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import run_worker; run_worker()"
)


def run_worker() -> None:
    """Run the jobs on standard input until it closes, which it does when the parent exits."""
    # Text that a library prints must not corrupt the stream of results.
    result_stream = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    # Profiles allocate many objects and few reference cycles, so collections rarely free any.
    gc.set_threshold(50_000, 10, 10)
    # Freeing a large block raises glibc's mmap threshold, so that later jobs reuse pages.
    bytes(30 << 20)
    with suppress(EOFError, BrokenPipeError):
        while True:
            results = list(map(run_job, pickle.load(sys.stdin.buffer)))
            pickle.dump(results, result_stream, pickle.HIGHEST_PROTOCOL)
            result_stream.flush()
    RESIDENT_DOT.close()
    os._exit(0)


class LocalExecutor:
    """Runs jobs in `worker_count` processes. One thread feeds each, and restarts it if it dies."""

    def __init__(self, worker_count: int) -> None:
        self.capacity = 4 * worker_count
        self._threads = ThreadPoolExecutor(worker_count)
        self._worker_by_thread: dict[int, subprocess.Popen[bytes]] = {}
        self._lock = threading.Lock()
        self._is_closed = False
        # A worker that is killed cannot remove its temporary files.
        self._temporary_directory = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)

    def submit(self, jobs: Sequence[Job]) -> Future[list[JobResult]]:
        """Queue `jobs` for the next free worker."""
        return self._threads.submit(self._run_jobs, jobs)

    def check_health(self) -> None:
        """Do nothing, because a worker that dies is replaced."""

    def close(self) -> None:
        """Kill the workers, and remove their temporary files."""
        with self._lock:
            self._is_closed = True
            for worker in self._worker_by_thread.values():
                worker.kill()
        self._threads.shutdown(cancel_futures=True)
        for worker in self._worker_by_thread.values():
            _reap_worker(worker)
        self._temporary_directory.cleanup()

    def _ensure_worker(self) -> subprocess.Popen[bytes]:
        """Return the worker of the current thread, and start it if there is none."""
        thread_id = threading.get_ident()
        with self._lock:
            if self._is_closed:
                raise OSError("the batch has ended")
            if thread_id not in self._worker_by_thread:
                self._worker_by_thread[thread_id] = subprocess.Popen(
                    [sys.executable, "-c", _WORKER_SCRIPT, *sys.path],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.DEVNULL,
                    env={
                        "OPENBLAS_NUM_THREADS": "1",
                        **os.environ,
                        "TMPDIR": self._temporary_directory.name,
                    },
                )
            return self._worker_by_thread[thread_id]

    def _run_jobs(self, jobs: Sequence[Job]) -> list[JobResult]:
        worker = self._ensure_worker()
        assert worker.stdin and worker.stdout
        try:
            pickle.dump(jobs, worker.stdin)
            worker.stdin.flush()
            results: list[JobResult] = pickle.load(worker.stdout)
        except EOFError, OSError, pickle.UnpicklingError:
            with self._lock:
                del self._worker_by_thread[threading.get_ident()]
            status = _reap_worker(worker)
            if len(jobs) == 1:
                return [JobResult(errors=[_describe_exit_status(status)])]
            # Running the jobs separately identifies the one that the worker died of.
            return [result for job in jobs for result in self._run_jobs([job])]
        return results


def _reap_worker(worker: subprocess.Popen[bytes]) -> int:
    """Close the pipes of `worker`, wait for it, and return its exit status."""
    with suppress(OSError), worker:
        pass
    return worker.wait()


def _describe_exit_status(status: int) -> str:
    cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
    return f"its worker died ({cause}); if memory ran out, run again with a lower -j"
