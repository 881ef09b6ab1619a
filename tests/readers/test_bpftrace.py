"""Reading bpftrace maps."""

import pytest

from proftools.analysis.filters import select_event
from proftools.graph.costs import compute_costs
from tests.helpers.commands import get_folded_stacks, read_from_bytes
from tests.helpers.format_fixtures import read_fixture


def test_read_maps_become_metrics():
    profile = read_from_bytes(read_fixture("two_maps.bpftrace.txt"))
    prefix = "app;__libc_start_call_main;main"
    assert get_folded_stacks(profile) == {f"{prefix};checksum": 1, f"{prefix};parse;checksum": 5}
    sizes = select_event(profile, "@bytes")
    assert get_folded_stacks(sizes) == {f"{prefix};checksum": 3, f"{prefix};parse;checksum": 5000}
    assert compute_costs(sizes).functions[0].module == "/opt/demo/app"


@pytest.mark.parametrize("order", [1, -1])
def test_read_kernel_stack_in_either_order_is_innermost(order):
    parts = ["\n    vfs_read+5\n    entry_SYSCALL_64+118\n", "\n    read+18\n    main+4\n"]
    text = f"@[{', '.join(parts[::order])}, cat]: 42\n@[, , idle]: 3\n@other[cat]: 9\n"
    profile = read_from_bytes(text)
    stack = "cat;main;read;entry_SYSCALL_64_[k];vfs_read_[k]"
    assert get_folded_stacks(profile, kernel=True) == {stack: 42, "idle": 3}
    assert "skipped 1 line" in profile.notes[0]
