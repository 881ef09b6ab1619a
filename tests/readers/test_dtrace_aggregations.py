"""Dumps, keys, kernel stacks and truncation in DTrace output."""

import pytest

from tests.helpers.commands import get_folded_stacks, read_from_bytes


def format_frames(*symbols):
    return "".join(f"{'':14}{symbol}+0x10\n" for symbol in symbols)


@pytest.mark.parametrize(
    ("ending", "expected"),
    [(format_frames("app`f"), True), ("", False), ("  done\n", False), ("see `man x'\n", False)],
)
def test_dtrace_truncated_only_for_partial_last_entry(ending, expected):
    profile = read_from_bytes(f"{format_frames('app`main')}{7:17}\n{ending}")
    assert (get_folded_stacks(profile), profile.truncated) == ({"main": 7}, expected)


def test_dtrace_key_after_stack_labels_it():
    stack = format_frames("app`f", "app`main")
    profile = read_from_bytes(
        f"\n  {'idle':50}{1:17}\n\n{stack}  {'my app':50}{4:17}\n\n  {'sched':50}{9:17}\n"
    )
    assert get_folded_stacks(profile) == {"idle": 1, "my_app;main;f": 4, "sched": 9}
    assert (profile.notes, profile.truncated) == ((), False)


def test_dtrace_number_between_stacks_is_pid():
    profile = read_from_bytes(
        f"{format_frames('unix`trap')}{4120:9}\n{format_frames('app`main')}{7:17}\n"
    )
    assert get_folded_stacks(profile, pid=True) == {"main;trap": 7}
    assert profile.stacks.threads[0].pid == 4120


@pytest.mark.parametrize("order", [1, -1])
def test_dtrace_kernel_stack_is_innermost_in_either_order(order):
    stacks = [format_frames("zfs`zfs_read", "unix`syscall"), format_frames("app`read", "app`main")]
    profile = read_from_bytes("\n" + "\n".join(stacks[::order]) + f"{3:17}\n")
    assert get_folded_stacks(profile, kernel=True) == {"main;read;syscall_[k];zfs_read_[k]": 3}


def test_dtrace_rust_escapes_are_decoded():
    symbol = "app`_$LT$a..B$u20$as$u20$a..C$GT$::f::_$u7b$$u7b$closure$u7d$$u7d$::h0123456789abcdef"
    assert get_folded_stacks(read_from_bytes(f"{format_frames(symbol)}{3:17}\n")) == {
        "<a::B as a::C>::f::{{closure}}": 3
    }
