"""Inlined frames in `perf script` text, without the binaries."""

import subprocess
import sys
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.helpers.commands import read_from_bytes

MODULE = "/missing/app"


def format_sample(*lines):
    """Format `lines` of address, name and module, which are outermost first."""
    callchain = (f"\t{a:16x} {name}+0x4 ({module})\n" for a, name, module in reversed(lines))
    return f"app  41   1.000000: 1 cycles: \n{''.join(callchain)}\n"


def read_stacks(text):
    """Return the stack of each sample, with an asterisk after each inlined frame."""
    profile = read_from_bytes(text)
    names = [frame.name + "*" * frame.inlined for frame in profile.frames]
    stacks = [
        " ".join(names[index] for index in profile.stacks.frame_ids[start:end])
        for start, end in pairwise(profile.stacks.offsets)
    ]
    return [stacks[index] for index in profile.samples.stack]


@pytest.mark.parametrize(
    "entry, expected",
    [
        ([("sort", MODULE), ("merge", "inlined")], "sort merge*"),
        ([("sort", "inlined"), ("merge", "inlined")], "sort merge*"),
        ([("sort", "inlined"), ("sort", "inlined")], "sort sort*"),
        ([("sort", "inlined")], "sort"),
        ([("sort", "inlined"), ("ns::sort", MODULE)], "ns::sort ns::sort*"),
        ([("sort", MODULE), ("merge", "inlined"), ("sort", MODULE)], "sort merge* sort*"),
    ],
)
@given(st.lists(st.integers(1, 6), max_size=4))
def test_recursion_through_one_address_has_one_host_per_call(entry, expected, depths):
    depths = [2, 3, *depths]
    lines = [(0x2004, name, module) for name, module in entry]
    text = "".join(format_sample((0x1004, "main", MODULE), *lines * depth) for depth in depths)
    assert read_stacks(text) == ["main" + f" {expected}" * depth for depth in depths]


def test_host_without_module_gets_module_of_its_page():
    text = format_sample(
        (0x55BE15344104, "main", MODULE),
        (0x55BE15344204, "operator()", "inlined"),
        (0x7FAEEE226104, "start", "/missing/lib.so"),
        (0x7FAEEE226204, "operator()", "inlined"),
    )
    frames = read_from_bytes(text).frames
    assert {f.module for f in frames if f.name == "operator()"} == {MODULE, "/missing/lib.so"}


def test_last_stack_with_known_root_at_new_address_is_not_truncated():
    text = format_sample((0x1004, "main", MODULE), (0x1004, "f", "inlined"))
    text += format_sample((0x1008, "main", MODULE)).removesuffix("\n")
    assert not read_from_bytes(text).truncated


@pytest.mark.parametrize(
    "address, name, module, opens_binaries",
    [
        (0x55BE15344204, "ns::f", sys.executable, False),
        (0x55BE15344204, "f", "inlined", True),
        # With file offsets, perf is right about C. Folded stacks do not show the module of `f`.
        (0x2204, "f", "inlined", False),
    ],
)
def test_fold_opens_binaries_only_if_they_can_change_output(address, name, module, opens_binaries):
    text = format_sample((address - 0x100, "main", sys.executable), (address, name, module))
    code = (
        "import sys; from proftools.cli.main import run_command; "
        "assert run_command('fold', ['-q']) == 0; print('elftools' in sys.modules)"
    )
    output = subprocess.check_output([sys.executable, "-c", code], input=text, text=True)
    assert output.splitlines() == [f"app;main;{name} 1", str(opens_binaries)]
