"""The default text of bcc's profile and offcputime."""

import random

import pytest

from tests.helpers.commands import DATA, get_folded_stacks, read_from_bytes

OFF_CPU_TEXT = (DATA / "bcc" / "offcputime.bcc.txt").read_text()
HEADER = "Sampling at 49 Hertz of all threads by user + kernel stack... Hit Ctrl-C to end.\n\n"


def format_entry(names, command, count):
    frame_lines = "".join(f"    {name}\n" for name in reversed(names))
    return f"{frame_lines}    {'-':16} {command} (7)\n        {count}\n\n"


def test_read_offcputime_has_microseconds_and_kernel_frames():
    profile = read_from_bytes(OFF_CPU_TEXT)
    assert (profile.metric.name, profile.metric.unit) == ("off-cpu", "microseconds")
    assert get_folded_stacks(profile, kernel=True) == {
        "order_feed;[unknown];read;pipe_read_[k];finish_task_switch_[k]": 900,
        "shop;main;nanosleep;entry_SYSCALL_64_after_hwframe_[k];do_nanosleep_[k];schedule_[k];"
        "finish_task_switch_[k]": 300120,
    }


@pytest.mark.parametrize("seed", range(10))
def test_read_random_profile_equals_its_folded_output(seed):
    generator = random.Random(seed)
    expected = {}
    for _ in range(20):
        names = generator.choices(["main", "a::b", "parse", "f"], k=generator.randint(1, 6))
        expected[generator.choice(["app", "db"]), *names] = generator.randint(1, 999)
    text = HEADER + "".join(format_entry(key[1:], key[0], count) for key, count in expected.items())
    profile = read_from_bytes(text)
    assert get_folded_stacks(profile) == {";".join(key): count for key, count in expected.items()}
    assert profile.sample_count == sum(expected.values())


def test_read_addresses_with_user_stack_first_are_reordered():
    names = ["ffffffff81000010 sys_read", "0000000000401000 main", "0000000000401100 b'read'"]
    profile = read_from_bytes(HEADER + format_entry(names, "cat", 3))
    assert get_folded_stacks(profile, kernel=True) == {"cat;main;read;sys_read_[k]": 3}


@pytest.mark.parametrize("removed_length", [2, 4, 30, 70])
def test_read_truncated_text_omits_last_entry(removed_length):
    profile = read_from_bytes(OFF_CPU_TEXT[:-removed_length])
    assert (profile.truncated, profile.metric.total) == (True, 300120)
