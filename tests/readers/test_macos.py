"""The report of macOS's sample, and the XML of xctrace export."""

import random
from collections import Counter

import pytest

from proftools.errors import InputError
from proftools.model.stacks import Thread
from tests.helpers.commands import DATA, get_folded_stacks, read_from_bytes

SAMPLE_TEXT = (DATA / "macos" / "shop.sample.txt").read_text()
XCTRACE_TEXT = (DATA / "macos" / "shop.xctrace.xml").read_text()


def test_sample_inclusive_counts_become_self_counts():
    profile = read_from_bytes(SAMPLE_TEXT, lines=True)
    assert get_folded_stacks(profile) == {
        "Thread_71;main": 5,
        "Thread_71;main;price_cart": 40,
        "Thread_71;main;price_cart;[libtax.dylib]": 30,
        "Thread_71;main;read": 25,
        "worker;thread_start;__psynch_cvwait;[waiting: lock]_[w]": 100,
    }
    assert profile.stacks.threads[1] == Thread("worker", 4100, 72, "shop")
    assert (profile.frames[0].file, profile.frames[0].line) == ("main.c", 12)
    assert not profile.truncated


@pytest.mark.parametrize("seed", range(10))
def test_sample_random_tree_keeps_every_stack(seed):
    generator = random.Random(seed)
    stacks = [tuple(generator.choices("abc", k=generator.randint(1, 5))) for _ in range(50)]
    inclusive_counts = Counter(stack[:depth] for stack in stacks for depth in range(len(stack) + 1))
    lines = ["Call graph:"]
    for prefix, count in sorted(inclusive_counts.items()):
        label = f"{prefix[-1]}  (in app) + 1  [0x1]" if prefix else "Thread_1"
        lines.append(f"    {'+ ' * len(prefix)}{count} {label}")
    profile = read_from_bytes("\n".join([*lines, "", "Total number in stack:\n"]))
    assert get_folded_stacks(profile) == Counter(";".join(["Thread_1", *stack]) for stack in stacks)


def test_sample_without_trailer_is_truncated():
    assert read_from_bytes(SAMPLE_TEXT[: SAMPLE_TEXT.index("    100 Thread_72")]).truncated


def test_sample_child_above_parent_count_is_rejected():
    with pytest.raises(InputError, match=r"line 9 has a count of 90.*line 8"):
        read_from_bytes(SAMPLE_TEXT.replace("! 30", "! 90"))


def test_xctrace_references_weights_and_empty_stacks_are_kept():
    profile = read_from_bytes(XCTRACE_TEXT, lines=True)
    assert get_folded_stacks(profile) == {
        "main": 1000000,
        "main;main;Cart::price": 3000001,
        "main;main;[dyld]": 1000000,
    }
    assert profile.samples.time.tolist() == [1000000, 2000000, 3000000, 4000000]
    assert profile.stacks.threads == [Thread("main", 4100, 71, "shop")]
    assert ("/src/cart.cpp", 7) in {(frame.file, frame.line) for frame in profile.frames}


def test_xctrace_truncated_file_keeps_complete_rows():
    profile = read_from_bytes(XCTRACE_TEXT[: XCTRACE_TEXT.index('<backtrace id="15"')])
    assert (profile.truncated, profile.sample_count) == (True, 2)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (
            '<backtrace ref="7"/>',
            '<backtrace ref="99"/>',
            "line 5: <backtrace> refers to the id 99",
        ),
        (">2000001<", ">many<", "line 5: <weight> must be an integer, got 'many'"),
        ("</weight>", "</wait>", "mismatched tag: line 4"),
        ("<trace-query-result>", "<!DOCTYPE a []><trace-query-result>", "DOCTYPE"),
        ("weight", "size", "has no time profile"),
    ],
)
def test_xctrace_corrupt_file_is_rejected_with_location(old, new, message):
    with pytest.raises(InputError, match=message):
        read_from_bytes(XCTRACE_TEXT.replace(old, new))
