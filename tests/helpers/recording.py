"""Workloads, privilege modes and measurements for the recorder's tests."""

import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections import Counter
from contextlib import suppress
from functools import cache
from pathlib import Path

import pytest

from proftools.pipeline.load import read_profile
from proftools.record.linux import procfs
from tests.helpers.commands import DATA, ROOT, require_programs, skip_or_fail

PERF_EVENT_OPEN, PTRACE = 298, 101
NOBODY = 65534
# Large packages that prof-record never imports.
UNUSED_PACKAGES = ("playwright", "scipy*", "pygraphviz*", "mypy*", "*mypyc*", "pip", "dask")
# The current user; an unprivileged user; an unprivileged user with perf_event_open denied.
PRIVILEGE_MODES = ("self", "user", "denied")

both_samplers = pytest.mark.parametrize("recorder", ["self", "denied"], indirect=True)


@cache
def _get_shared_directory():
    """Return a temporary directory that every user may read, unlike pytest's own."""
    directory = tempfile.TemporaryDirectory(prefix="proftools-test-")
    os.chmod(directory.name, 0o755)
    return directory


@cache
def build_program(name="workload", *flags):
    """Compile a C program with `flags` to an executable called `name`, and return its path."""
    has_own_source = name in ("deny", "short_waits", "system_calls")
    source = DATA / "record" / (f"{name}.c" if has_own_source else "workload.c")
    path = Path(_get_shared_directory().name) / name
    flags = flags or ("-O2", "-fomit-frame-pointer")
    subprocess.run([require_programs("gcc"), *flags, "-pthread", source, "-o", path], check=True)
    path.chmod(0o755)
    return path


def build_short_command():
    """Return a shell command that spends 0.15 s of CPU time in after_exec."""
    return shlex.join([str(build_program()), "exec"])


def _copy_world_readable(source, name, *excluded):
    """Copy the directory `source` to a temporary one that every user may read."""
    target = Path(_get_shared_directory().name) / name
    ignore = shutil.ignore_patterns("__pycache__", *excluded)
    shutil.copytree(source, target, ignore=ignore, ignore_dangling_symlinks=True)
    subprocess.run(["chmod", "-R", "a+rX", target], check=True)
    return target


def _can_run(command, popen_options):
    try:
        return (
            subprocess.run(command, cwd="/", capture_output=True, **popen_options).returncode == 0
        )
    except PermissionError:
        return False


@cache
def _prepare_unprivileged_user():
    """Return an interpreter, prof-record and the Popen keywords for the user NOBODY.

    An interpreter or a virtual environment under a private directory, such as /root, is copied.
    """
    package = _copy_world_readable(ROOT / "proftools", "proftools")
    script = _copy_world_readable(ROOT / "bin", "bin") / "prof-record"
    subprocess.run([sys.executable, "-E", "-m", "compileall", "-q", package], umask=0o022)
    environment = {"PATH": os.defpath, "PYTHONPATH": sysconfig.get_path("platlib")}
    popen_options = {"user": NOBODY, "group": NOBODY, "extra_groups": [], "env": environment}
    # The symbolic link of a virtual environment can lead through a private directory.
    python, prefix = Path(sys.executable).resolve(), Path(sys.base_prefix).resolve()
    if not _can_run([python, "-c", "import ctypes"], popen_options):
        copy = _copy_world_readable(prefix, "python", "site-packages", "test", "*.a")
        python = copy / python.relative_to(prefix)
        environment["LD_LIBRARY_PATH"] = str(copy / "lib")
    check_packages = [python, "-c", "from numpy import ndarray"]
    if not _can_run(check_packages, popen_options):
        packages = _copy_world_readable(environment["PYTHONPATH"], "packages", *UNUSED_PACKAGES)
        environment["PYTHONPATH"] = str(packages)
    subprocess.run(check_packages, cwd="/", check=True, **popen_options)
    return python, script, popen_options


class Recorder:
    """Runs prof-record in its own directory, in one of PRIVILEGE_MODES."""

    def __init__(self, privilege_mode):
        self.privilege_mode, self.python = privilege_mode, sys.executable
        self.argv, self.popen_options = [sys.executable, ROOT / "bin" / "prof-record"], {}
        self.directory = Path(tempfile.mkdtemp(dir=_get_shared_directory().name))
        self.capture_path = self.directory / "capture.syscap"
        self._processes = []
        if privilege_mode != "self" and os.geteuid() == 0:
            self.python, script, self.popen_options = _prepare_unprivileged_user()
            self.argv = [self.python, script]
            os.chown(self.directory, NOBODY, NOBODY)
        if privilege_mode == "denied":
            self.deny_syscalls(PERF_EVENT_OPEN)

    def deny_syscalls(self, *calls):
        self.argv = [build_program("deny"), ",".join(map(str, calls)), *self.argv]

    def spawn(self, *argv, **popen_options):
        """Start `argv` as the recorder's user, in a new process group."""
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        popen_options = {**pipes, **self.popen_options, "process_group": 0, **popen_options}
        process = subprocess.Popen(
            list(map(str, argv)), cwd=self.directory, text=True, **popen_options
        )
        self._processes.append(process)
        return process

    def start(self, *args, **popen_options):
        return self.spawn(*self.argv, *args, **popen_options)

    def run(self, *args, status=0, input=None, **popen_options):
        return wait_for_exit(self.start(*args, **popen_options), status, input)

    def measure_workload(self, *args):
        steal_time = read_steal_time()
        result = self.run(*args)
        return Measurement(result, self.load_capture(), read_steal_time() - steal_time)

    def load_capture(self):
        return read_profile(self.capture_path)

    def close(self):
        for process in self._processes:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
            with process:
                pass


class Measurement:
    """A recording, the times that the workload measured, and the tolerance between them."""

    def __init__(self, result, profile, steal_time):
        self.stderr, self.profile, self.clocks = (
            result.stderr,
            profile,
            parse_workload_output(result.stdout),
        )
        delay = re.search(r"([\d.]+) s  longest delay", result.stderr)
        # A delayed poll shifts both ends of an interval, and run queue time between two functions
        # can be attributed to either.
        self.tolerance = 3e9 * float(delay[1] if delay else 0) + sum_stack_weights(
            profile, "[waiting: CPU]"
        )
        self.tolerance += steal_time + (profile.lost_sample_count + 3) * profile.metric.period

    def approximate_time(self, nanoseconds, relative_tolerance=0.15):
        return pytest.approx(nanoseconds, abs=relative_tolerance * nanoseconds + self.tolerance)

    def sum_stack_weights(self, *path, **labels):
        return sum_stack_weights(self.profile, *path, **labels)


def read_steal_time():
    """Return the total steal time of this machine's CPUs in nanoseconds."""
    return round(
        1e9
        * procfs.convert_ticks_to_seconds(procfs.read_key_values("/proc/stat")["cpu"].split()[7])
    )


def wait_for_exit(process, status=0, input=None):
    stdout, stderr = process.communicate(input, timeout=120)
    assert "Traceback" not in (stderr or ""), stderr
    assert process.returncode == status, stderr
    return subprocess.CompletedProcess(process.args, status, stdout, stderr)


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def wait_for_cpu_time(pid, duration):
    before = procfs.read_stat(pid).user
    wait_until(lambda: procfs.read_stat(pid).user > before + duration)


def get_open_files(pid):
    names = []
    for link in Path(f"/proc/{pid}/fd").iterdir():
        with suppress(OSError):
            names.append(os.readlink(link))
    return " ".join(names)


def wait_for_samples(process, *pids):
    """Wait until the recorder `process` has sampled each of the busy `pids` many times."""
    # The pidfd is the last descriptor that the recorder opens before it samples.
    wait_until(lambda: "pidfd" in get_open_files(process.pid))

    def count_voluntary_switches(pid):
        return int(procfs.read_status(pid)["voluntary_ctxt_switches"])

    for pid in pids:
        before = count_voluntary_switches(pid)
        wait_for_cpu_time(pid, 0.1)
        if "perf_event" not in get_open_files(process.pid):
            wait_until(lambda: count_voluntary_switches(pid) > before + 20)  # noqa: B023


def parse_workload_output(text):
    """Sum the `name value` lines of `text` by name."""
    totals = Counter()
    for name, value in map(str.split, text.splitlines()):
        totals[name] += int(value)
    return totals


def sum_stack_weights(profile, *path, **labels):
    """Sum the samples whose stack contains the call `path` and whose thread has `labels`."""
    stacks, samples = profile.stacks, profile.samples
    expected_path, total = ";" + "".join(f"{name};" for name in path), 0
    names = [profile.frames[frame].name for frame in stacks.frame_ids]
    for stack, thread, weight in zip(samples.stack, samples.thread, samples.weight, strict=True):
        line = ";".join(["", *names[stacks.offsets[stack] : stacks.offsets[stack + 1]], ""])
        if expected_path in line and labels.items() <= stacks.threads[thread]._asdict().items():
            total += int(weight)
    return total


def require_perf_events(result):
    if "ptrace" in result.stderr:
        skip_or_fail("this user may not call perf_event_open")


def require_ptrace_attach():
    """Skip or fail the test unless a process may trace one that is not its descendant."""
    if procfs.read_sysctl("kernel.yama.ptrace_scope"):
        skip_or_fail("kernel.yama.ptrace_scope allows tracing only descendants")
