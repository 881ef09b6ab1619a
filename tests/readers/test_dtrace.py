"""Reading DTrace aggregations."""

from tests.helpers.commands import get_folded_stacks, read_from_bytes
from tests.helpers.format_fixtures import read_fixture


def test_read_keys_label_stacks_and_kernel_frames_are_marked():
    profile = read_from_bytes(read_fixture("kernel_and_user.dtrace.txt"))
    assert get_folded_stacks(profile, kernel=True, jit=True) == {
        "app;[unknown];main;checksum": 3,
        "app;main;Parser::parse;__pread;sys_syscall_[k];pread_[k];zfs_read_[k]": 12,
        "java;JavaMain;java/lang/String.hashCode()I_[j]": 5,
        "sched;idle_[k];[unix]_[k]": 40,
        "zpool": 2,
    }
    by_pid = read_from_bytes("     4120\n              app`main+0x1\n                7\n")
    assert (by_pid.stacks.threads[0].pid, by_pid.metric.total) == (4120, 7)
