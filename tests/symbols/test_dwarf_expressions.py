"""Evaluation of DWARF expressions."""

import numpy as np
import pytest

from proftools.symbols.unwind.expressions import Words, evaluate_expression


class FakeFrames:
    """Frames with the `registers` by number, in which each word is its address plus 1."""

    def __init__(self, registers):
        self.registers = registers

    def __len__(self):
        return len(next(iter(self.registers.values())))

    def read_register(self, register):
        values = self.registers.get(register, [0] * len(self))
        return Words(np.array(values), np.full(len(self), register in self.registers))

    def read_memory(self, addresses):
        return Words(addresses + 1, addresses != 0)


def evaluate_code(code, registers):
    values, is_known = evaluate_expression(bytes.fromhex(code), FakeFrames(registers))
    return np.where(is_known, values.view(np.uint64), None).tolist()


@pytest.mark.parametrize(
    "code, value",
    [
        ("7708 8000 3f 1a 3b 2a 33 24 22", 0x7010),  # A PLT stub, after its push.
        ("7678 06", 0x1233),  # A realigned frame.
        ("09ff 35 2d", 1),
        ("31 32 33 17 1c 1e", 2**64 - 3),
        ("35 31 2801 00 36 2302", 7),
        ("0a3412 12 16 13 9401", 0x35),
    ],
)
def test_evaluate_expression_valid_code_returns_expected_value(code, value):
    assert evaluate_code(code, {6: [0x123A], 7: [0x7000], 16: [0x100B]}) == [value]


@pytest.mark.parametrize("code", ["", "22", "7000", "2ffdff", "ff", "0c00"])
def test_evaluate_expression_malformed_code_is_unknown(code):
    assert evaluate_code(code, {7: [0x7000]}) == [None]


def test_evaluate_expression_frames_branch_independently():
    # Count register 0 down to zero, and add 2 to the result in each iteration.
    code = "30 7000 16 2302 16 31 1c 12 28f6ff 13"
    assert evaluate_code(code, {0: [3, 1, 7, -1]}) == [6, 2, 14, None]


def test_evaluate_expression_unreadable_memory_affects_only_its_frame():
    assert evaluate_code("7000 06", {0: [8, 0]}) == [9, None]
