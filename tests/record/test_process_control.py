"""Tests that prof-record leaves the command, its signals and the user's files unaffected."""

import errno
import gc
import os
import shlex
import shutil
import signal
import stat
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

import proftools
from proftools.errors import OptionError
from proftools.record.linux import procfs
from proftools.record.options import RecordOptions
from proftools.record.recorder import record_profile
from tests.helpers.commands import ROOT, skip_or_fail
from tests.helpers.recording import (
    PERF_EVENT_OPEN,
    PTRACE,
    both_samplers,
    build_program,
    build_short_command,
    parse_workload_output,
    require_perf_events,
    require_ptrace_attach,
    sum_stack_weights,
    wait_for_cpu_time,
    wait_for_exit,
    wait_for_samples,
    wait_until,
)


def test_launch_streams_arguments_and_status_pass_through(recorder):
    script = 'cat; echo "$@"; echo oops >&2; exit 7'
    result = recorder.run("-q", "sh", "-c", script, "sh", "-o", "--", "-q", input="in\n", status=7)
    assert (result.stdout, result.stderr) == ("in\n-o -- -q\n", "oops\n")


@pytest.mark.parametrize("ignored", ["URG", "INT HUP CHLD"])
def test_launch_signals_descriptors_and_limits_are_inherited(recorder, ignored):
    shell = ["bash", "-c", f'trap "" {ignored}; ulimit -Sn 500; exec 9</dev/null "$@"', "bash"]
    for command in (
        ["grep", "-hE", "^Sig(Blk|Ign)|open files", "/proc/self/status", "/proc/self/limits"],
        ["ls", "/proc/self/fd"],
    ):
        unrecorded = wait_for_exit(recorder.spawn(*shell, *command))
        assert (
            wait_for_exit(recorder.spawn(*shell, *recorder.argv, *command)).stdout
            == unrecorded.stdout
        )


def test_launch_environment_reaches_command_but_not_capture(recorder):
    # With no locale, Python sets LC_CTYPE for itself.
    environment = {"PATH": os.defpath, "TOKEN": "hunter2-secret"}
    result = recorder.run("--", "env", env=environment)
    assert result.stdout == "".join(f"{name}={value}\n" for name, value in environment.items())
    recorder.run("--", build_program(), "exec", env=environment, umask=0)
    assert b"hunter2" not in recorder.capture_path.read_bytes()
    assert stat.S_IMODE(recorder.capture_path.stat().st_mode) == 0o600


@both_samplers
def test_sigint_during_recording_writes_capture(recorder):
    process = recorder.start("--", build_program(), "serve")
    pid = parse_workload_output(process.stdout.readline())["pid"]
    wait_for_samples(process, pid)
    os.killpg(process.pid, signal.SIGINT)
    # The recorder must terminate by SIGINT too, so that a shell loop ends.
    wait_for_exit(process, -signal.SIGINT)
    assert sum_stack_weights(recorder.load_capture(), "main", "heavy") > 0
    assert procfs.read_stat(pid) is None


@pytest.mark.parametrize(("send_signal", "number"), [(os.killpg, "SIGINT"), (os.kill, "SIGTERM")])
@pytest.mark.parametrize("path", [os.defpath, "/nonexistent"])
def test_signal_forwarding_any_sender_delivers_once(recorder, send_signal, number, path):
    process = recorder.start("--", build_program(), "serve", 40, env={"PATH": path})
    process.stdout.readline()
    send_signal(process.pid, getattr(signal, number))
    wait_for_exit(process, 41)
    assert sum_stack_weights(recorder.load_capture(), "main", "light") > 0


@both_samplers
def test_sigint_while_attached_leaves_process_running(recorder):
    if recorder.privilege_mode == "denied":
        require_ptrace_attach()
    pid = parse_workload_output(recorder.spawn(build_program(), "serve").stdout.readline())["pid"]
    process = recorder.start("-p", pid)
    wait_for_samples(process, pid)
    os.killpg(process.pid, signal.SIGINT)
    wait_for_exit(process)
    assert sum_stack_weights(recorder.load_capture(), "main", "heavy") > 0
    assert procfs.read_status(pid)["TracerPid"] == "0"
    wait_for_cpu_time(pid, 0)


def test_duration_expired_terminates_command(recorder):
    recorder.run("--duration", 0.5, "--", build_program(), "serve")
    assert recorder.load_capture().metric.total > 0


@pytest.mark.parametrize("recorder", ["denied"], indirect=True)
class TestPtrace:
    def test_ptrace_epoll_wait_is_not_interrupted(self, recorder):
        result = recorder.run("--wall", "-F", 4000, "--", build_program(), "epoll", 700)
        assert parse_workload_output(result.stdout) == {"interrupted": 0}

    @pytest.mark.parametrize(("device", "blocks"), [("zero", 500), ("urandom", 8)])
    def test_ptrace_long_device_read_is_not_truncated(self, recorder, device, blocks):
        result = recorder.run("dd", f"if=/dev/{device}", "of=/dev/null", "bs=8M", f"count={blocks}")
        assert f"{blocks}+0 records in" in result.stderr
        assert any(frame.name.endswith("read") for frame in recorder.load_capture().frames)

    def test_ptrace_raised_signals_are_all_delivered(self, recorder):
        result = recorder.run("-F", 4000, "--", build_program(), "signals", 100_000)
        assert parse_workload_output(result.stdout) == {"caught": 100_000}

    def test_ptrace_job_control_and_killed_recorder_leave_tracee_running(self, recorder):
        process = recorder.start("--", build_program(), "serve")
        pid = parse_workload_output(process.stdout.readline())["pid"]
        try:
            os.kill(pid, signal.SIGSTOP)
            wait_until(lambda: procfs.read_stat(pid).state == "T")
            os.kill(pid, signal.SIGCONT)
            wait_until(lambda: procfs.read_stat(pid).state == "R")
            process.kill()
            process.wait()
            wait_for_cpu_time(pid, 0)
            assert procfs.read_status(pid)["TracerPid"] == "0"
        finally:
            os.kill(pid, signal.SIGKILL)

    def test_ptrace_sigtstp_stops_recorder_after_detaching(self, recorder):
        require_ptrace_attach()
        pid = parse_workload_output(recorder.spawn(build_program(), "serve").stdout.readline())[
            "pid"
        ]
        process = recorder.start("-F", 20_000, "-p", pid)
        wait_for_samples(process, pid)
        for _ in range(40):
            process.send_signal(signal.SIGTSTP)
            os.waitpid(process.pid, os.WUNTRACED)
            assert procfs.read_status(pid)["TracerPid"] == "0"
            process.send_signal(signal.SIGCONT)
            wait_for_cpu_time(pid, 0)
        process.terminate()
        wait_for_exit(process)

    def test_ptrace_many_short_processes_all_finish(self, recorder):
        script = "for i in $(seq 150); do echo $i | cat; done | wc -l"
        assert recorder.run("-F", 4000, "sh", "-c", script).stdout == "150\n"


def run_expecting_rejection(recorder, *args, status=1):
    """Return the one-line error for `args`, after checking that no file changed."""
    recorder.capture_path.write_text("earlier")
    recorder.capture_path.chmod(0o666)
    before = sorted(recorder.directory.iterdir())
    (line,) = recorder.run(*args, status=status).stderr.splitlines()
    assert sorted(recorder.directory.iterdir()) == before
    assert recorder.capture_path.read_text() == "earlier"
    return line


@pytest.mark.parametrize(
    ("args", "status", "message"),
    [
        (["--", "no-such-program"], 127, "cannot run no-such-program: No such file"),
        (["--", "/etc/passwd"], 126, "Permission denied"),
        (["-o", "absent/x.svg", "touch", "ran"], 1, "create its directory first"),
        (["-o", "x" * 300, "touch", "ran"], 1, "name too long"),
        (["-o", ".", "touch", "ran"], 1, "name a file"),
        (["-o", "-", "touch", "ran"], 2, "belongs to the program"),
        (["touch", "ran", "capture.syscap"], 2, "is also an input"),
        (["-p", 1 << 23], 1, "no process 8388608"),
        (["-p", 1 << 23, "touch", "ran"], 2, "cannot be combined"),
        (["--cgroup", "."], 2, "is not a cgroup"),
        (["--cgroup", ".", "--wall"], 2, "cannot be used with a cgroup"),
        (["--duration", "nan", "touch", "ran"], 2, "duration"),
        ([], 2, "nothing to record"),
    ],
)
def test_arguments_invalid_are_rejected_before_launch(recorder, args, status, message):
    assert message in run_expecting_rejection(recorder, *args, status=status)


def test_cgroup_without_perf_controller_is_rejected(recorder):
    (recorder.directory / "cgroup.procs").touch()
    line = run_expecting_rejection(recorder, "--cgroup", recorder.directory, "true")
    if "is denied" in line:
        skip_or_fail("this user may not sample CPUs")
    assert "perf_event controller" in line


def test_ring_buffer_mmap_denied_note_names_memlock_limit(recorder, monkeypatch):
    def raise_permission_error(*_):
        raise PermissionError(errno.EPERM, os.strerror(errno.EPERM))

    require_perf_events(recorder.run("true"))
    monkeypatch.setattr(
        "proftools.record.perf_events.ring_buffer.mmap",
        SimpleNamespace(mmap=raise_permission_error, PAGESIZE=4096),
    )
    assert "ulimit -l" in record_profile(RecordOptions(command=["true"])).profile.notes[0]


def test_permissions_all_samplers_denied_error_names_causes(recorder):
    recorder.deny_syscalls(PERF_EVENT_OPEN, PTRACE)
    line = run_expecting_rejection(recorder, "touch", "ran")
    assert "perf_event_open is denied" in line
    assert "seccomp filter denies ptrace" in line


@pytest.mark.parametrize("recorder", ["user"], indirect=True)
def test_attach_other_users_process_is_rejected(recorder):
    if os.geteuid():
        skip_or_fail("needs two users")
    other = recorder.spawn("cat", user=0)
    assert "belongs to another user" in run_expecting_rejection(recorder, "-p", other.pid)


@pytest.mark.parametrize("recorder", ["user"], indirect=True)
def test_output_other_users_file_in_sticky_directory_is_rejected(recorder):
    if os.geteuid():
        skip_or_fail("needs two users")
    os.chown(recorder.directory, 0, 0)
    recorder.directory.chmod(0o1777)
    assert "not permitted" in run_expecting_rejection(recorder, "touch", "ran")


def run_in_shell(recorder, script, *args, status=0, **popen_options):
    """Run the shell `script`, in which "$@" is prof-record with `args`."""
    argv = ["sh", "-c", script, "sh", *recorder.argv, *args]
    return wait_for_exit(recorder.spawn(*argv, **popen_options), status)


def test_output_same_as_standard_stream_is_rejected(recorder):
    (recorder.directory / "log").write_text("earlier")
    result = run_in_shell(
        recorder, '"$@" >>log', "-o", "/dev/stdout", build_program(), "exec", status=2
    )
    assert "standard stream" in result.stderr
    assert (recorder.directory / "log").read_text() == "earlier"


def test_streams_closed_or_full_keep_exit_status(recorder):
    assert run_in_shell(recorder, '"$@" 2>&-', "echo", "mine").stdout == "mine\n"
    assert run_in_shell(recorder, '"$@" 2>&-', "no-such-program", status=127).stdout == ""
    run_in_shell(recorder, '"$@" 2>/dev/full', "no-such-program", status=127)
    assert "closed" in run_in_shell(recorder, '"$@" -o - -p $$ >&-', status=1).stderr
    closed = "for n in 0 1 2; do test ! -e /proc/$$/fd/$n || exit 9; done"
    run_in_shell(recorder, '"$@" <&- >&- 2>&-', "sh", "-c", f"{closed}; {build_short_command()}")
    assert sum_stack_weights(recorder.load_capture(), "after_exec") > 0


def test_output_working_directory_deleted_is_rejected_or_rescued(recorder):
    enter = 'mkdir gone; cd gone; "$@"'
    result = run_in_shell(
        recorder, enter.replace('"$@"', 'rmdir ../gone; "$@"'), "echo", "ran", status=1
    )
    assert (result.stdout, len(result.stderr.splitlines())) == ("", 1)
    environment = {"PATH": os.defpath, "TMPDIR": str(recorder.directory)}
    # Reading the clock puts samples in the vDSO, whose name is no absolute path.
    clock = "import time; [time.monotonic() for _ in range(1_000_000)]"
    script = f"{build_short_command()}; {shlex.quote(sys.executable)} -c '{clock}'; rmdir ../gone"
    run_in_shell(recorder, enter, "sh", "-c", script, status=1, env=environment)
    (recorder.directory / "rescued.syscap").rename(recorder.capture_path)
    assert sum_stack_weights(recorder.load_capture(), "after_exec") > 0


def test_output_backup_rename_fails_recording_is_rescued(recorder):
    longest = recorder.directory / ("x" * os.pathconf(recorder.directory, "PC_NAME_MAX"))
    longest.write_text("earlier")
    result = recorder.run("-o", longest, "sh", "-c", f"{build_short_command()}; exit 3", status=1)
    assert "rescued.syscap" in result.stderr
    assert longest.read_text() == "earlier"


@pytest.mark.parametrize("status", [0, 3])
def test_output_existing_capture_is_kept_as_old(recorder, status):
    recorder.capture_path.write_text("previous")
    (recorder.directory / "capture.syscap.old").write_text("oldest")
    result = recorder.run("sh", "-c", f"{build_short_command()}; exit {status}", status=status)
    assert "capture.syscap.old" in result.stderr
    assert (recorder.directory / "capture.syscap.old").read_text() == "previous"
    assert sum_stack_weights(recorder.load_capture(), "after_exec") > 0


def test_output_executable_is_rejected_before_launch(recorder):
    program = Path(shutil.copy(build_program(), recorder.directory))
    assert "executable" in run_expecting_rejection(recorder, "-o", program, "touch", "ran")
    assert program.read_bytes() == build_program().read_bytes()


def test_capture_keeps_command_arguments(recorder):
    recorder.run("--", build_program(), "exec")
    assert recorder.load_capture().metadata["command"] == build_short_command()


@pytest.mark.parametrize("options", [["-F", 1], []])
def test_advice_blocked_program_names_wall(recorder, options):
    recorder.capture_path.write_text("previous")
    errors = recorder.run(*options, "sleep", 0.3).stderr
    assert "--wall" in errors
    assert "longer" not in errors


def test_output_without_samples_keeps_existing_file(recorder):
    recorder.capture_path.write_text("earlier")
    assert "no samples" in recorder.run("-q", "-F", 1, "true").stderr
    assert recorder.capture_path.read_text() == "earlier"


def test_output_write_fails_recording_is_rescued(recorder):
    (recorder.directory / "out").mkdir()
    result = recorder.run(
        "-o", "out/x.svg", "sh", "-c", f"{build_short_command()}; rmdir out", status=1
    )
    assert "rescued.syscap" in result.stderr
    (recorder.directory / "rescued.syscap").rename(recorder.capture_path)
    assert sum_stack_weights(recorder.load_capture(), "after_exec") > 0


def test_output_suffix_selects_format(recorder):
    recorder.run("-o", "flame.svg", "--", build_program(), "exec")
    assert "after_exec" in (recorder.directory / "flame.svg").read_text()
    assert not recorder.capture_path.exists()


def test_capture_executable_deleted_keeps_symbols(recorder):
    program = Path(shutil.copy(build_program(), recorder.directory))
    recorder.run("--", program, "exec")
    program.unlink()
    assert sum_stack_weights(recorder.load_capture(), "main", "after_exec", "leaf") > 0


@pytest.mark.parametrize(
    "options",
    [
        {"command": "true"},
        {"command": Path("true")},
        {"command": ["sleep", 1]},
        {"pids": 4120},
        {"command": ["true"], "duration": "1"},
        {"command": ["true"], "environment": {"JOBS": 2}},
    ],
)
def test_api_option_of_wrong_type_error_names_option(options):
    with pytest.raises(OptionError, match=list(options)[-1]):
        proftools.capture(**options)


def test_api_capture_prints_only_command_output(recorder):
    call = "import proftools; assert proftools.capture(['echo', 'mine']).profile.notes"
    python = [build_program("deny"), PERF_EVENT_OPEN, sys.executable, "-W", "error"]
    result = wait_for_exit(
        recorder.spawn(*python, "-c", call, env={**os.environ, "PYTHONPATH": str(ROOT)})
    )
    assert (result.stdout, result.stderr) == ("mine\n", "")


def test_record_profile_caller_state_is_restored(capfd):
    def get_process_state():
        gc.collect()
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, [])
        return os.listdir("/proc/self/fd"), signal.getsignal(signal.SIGINT), mask

    with subprocess.Popen(["sh", "-c", "exit 5"]) as unrelated_child:
        record_profile(RecordOptions(command=["true"]))
        before = get_process_state()
        assert (
            record_profile(
                RecordOptions(command=["sh", "-c", "exit $CODE"], environment={"CODE": "4"})
            ).status
            == 4
        )
        assert get_process_state() == before
    assert unrelated_child.returncode == 5
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("option", "value"),
    [("duration", -1), ("frequency", 0), ("stack_bytes", 511), ("call_graph", "lbr")],
)
def test_record_options_invalid_value_error_names_option_and_value(option, value):
    with pytest.raises(OptionError, match=f"^{option} must be .*, got {value!r}$"):
        RecordOptions(command=["true"], **{option: value})
