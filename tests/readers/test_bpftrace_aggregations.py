"""Dumps, keys, kernel stacks and truncation in bpftrace output."""

import pytest

from tests.helpers.commands import get_folded_stacks, read_from_bytes


def format_map(*entries):
    return "".join(f"@[\n    {leaf}+4\n    main+9\n]: {value}\n" for leaf, value in entries)


@pytest.mark.parametrize("separator", ["", "\n", "^C\n"])
def test_bpftrace_cumulative_dumps_count_once(separator):
    first, last = format_map(("a", 2), ("b", 5)), format_map(("c", 1), ("a", 4), ("b", 9))
    profile = read_from_bytes(first + separator + last)
    assert get_folded_stacks(profile) == {"main;a": 4, "main;b": 9, "main;c": 1}
    assert "printed 2 times" in profile.notes[-1]


def test_bpftrace_cleared_dumps_are_summed():
    profile = read_from_bytes(
        format_map(("a", 2), ("b", 5)) + "\n" + format_map(("b", 3), ("a", 4))
    )
    assert (get_folded_stacks(profile), profile.notes) == ({"main;a": 6, "main;b": 8}, ())


def test_bpftrace_repeated_key_in_one_dump_is_summed():
    assert get_folded_stacks(read_from_bytes(format_map(("a", 2), ("a", 5)))) == {"main;a": 7}


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(("kernel_root", "user_root"), [("vfs_read", "load"), ("drv_io", "main")])
def test_bpftrace_short_kstack_is_innermost(order, kernel_root, user_root):
    stacks = [f"\n    drv_copy+5\n    {kernel_root}+8\n", f"\n    read+18\n    {user_root}+4\n"]
    profile = read_from_bytes(f"@[{', '.join(stacks[::order])}]: 42\n")
    assert get_folded_stacks(profile, kernel=True) == {
        f"{user_root};read;{kernel_root}_[k];drv_copy_[k]": 42
    }


def test_bpftrace_debug_information_is_location_and_spelling():
    profile = read_from_bytes("@[\n  [inlined] mix@/src/w.c:3\n  copy@V_2+9@/m/a@v1/w.c:20\n]: 4\n")
    assert [(frame.name, frame.file, frame.line, frame.inlined) for frame in profile.frames] == [
        ("mix", "/src/w.c", 3, True),
        ("copy@V_2", "/m/a@v1/w.c", 20, False),
    ]
    assert get_folded_stacks(profile) == {"copy@V_2+9@/m/a@v1/w.c:20;[inlined] mix@/src/w.c:3": 4}


@pytest.mark.parametrize(
    ("ending", "expected"),
    [("@[\n    a+4\n", True), ("@[\n    a+4\n]: ", True), ("", False), ("@n: 3\n$ ", False)],
)
def test_bpftrace_truncated_only_for_partial_last_entry(ending, expected):
    profile = read_from_bytes(format_map(("a", 2)) + ending)
    assert (get_folded_stacks(profile), profile.truncated) == ({"main;a": 2}, expected)
