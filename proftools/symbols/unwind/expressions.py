"""Evaluation of DWARF expressions, which describe PLT stubs, signal frames and realigned stacks.

An expression is evaluated for many frames at once. Each stack entry is an int64 array with one
value per frame.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
lazy from elftools.dwarf.dwarf_expr import DW_OP_opcode2name

from proftools.arrays.types import BoolArray, IntArray
from proftools.symbols.elf.file import ADDRESS_MASK
from proftools.symbols.unwind.cursor import BadFrameInfoError, Cursor

_MAX_OPERATION_COUNT = 1000


class Words(NamedTuple):
    """One 64-bit value for each frame, as int64. It is arbitrary where it is not known."""

    values: IntArray
    is_known: BoolArray


class FrameReader(Protocol):
    """The registers and the memory of some frames."""

    def __len__(self) -> int: ...

    def read_register(self, register: int) -> Words:
        """Return the value of the DWARF register number `register` in each frame."""

    def read_memory(self, addresses: IntArray) -> Words:
        """Return the word at each frame's entry of `addresses`."""


def _shift_right_logically(values: IntArray, bit_counts: IntArray) -> IntArray:
    shifted: IntArray = values.view(np.uint64) >> bit_counts.view(np.uint64)
    return shifted


_UNARY_OPERATIONS: frozendict[str, Callable[[IntArray], Any]] = frozendict(
    DW_OP_abs=np.abs, DW_OP_neg=np.negative, DW_OP_not=np.invert
)
_BINARY_OPERATIONS: frozendict[str, Callable[[IntArray, IntArray], Any]] = frozendict(
    DW_OP_and=np.bitwise_and,
    DW_OP_minus=np.subtract,
    DW_OP_mul=np.multiply,
    DW_OP_or=np.bitwise_or,
    DW_OP_plus=np.add,
    DW_OP_shl=np.left_shift,
    DW_OP_shr=_shift_right_logically,
    DW_OP_shra=np.right_shift,
    DW_OP_xor=np.bitwise_xor,
    DW_OP_eq=np.equal,
    DW_OP_ge=np.greater_equal,
    DW_OP_gt=np.greater,
    DW_OP_le=np.less_equal,
    DW_OP_lt=np.less,
    DW_OP_ne=np.not_equal,
)
_REGISTER_BY_OPERATION = frozendict({f"DW_OP_breg{number}": number for number in range(32)})
_LITERAL_BY_OPERATION = frozendict({f"DW_OP_lit{number}": number for number in range(32)})
_CONSTANT_SIZE_BY_OPERATION = frozendict(
    {f"DW_OP_const{size}{sign}": size for size in (1, 2, 4, 8) for sign in "us"}
)


def wrap_to_int64(value: int) -> int:
    """Return the signed 64-bit integer that equals `value` modulo 2**64."""
    return ((value + (1 << 63)) & ADDRESS_MASK) - (1 << 63)


def evaluate_expression(expression: bytes, frames: FrameReader, *initial_stack: IntArray) -> Words:
    """Return the value that `expression` leaves on top of a stack that starts as `initial_stack`.

    It is unknown if the expression is malformed, does not terminate or needs an unknown value.
    """
    result = Words(np.zeros(len(frames), np.int64), np.zeros(len(frames), bool))
    paths = [_ExecutionPath(Cursor(expression), frames, initial_stack, ~result.is_known)]
    while paths:
        path = paths.pop()
        try:
            path.run(paths)
            np.copyto(result.values, path.stack[-1], where=path.is_active)
        except BadFrameInfoError, IndexError:
            continue
        result.is_known[path.is_active] = True
    return result


class _ExecutionPath:
    """The evaluation for those `frames` that have taken the same branches, marked `is_active`."""

    def __init__(
        self, cursor: Cursor, frames: FrameReader, stack: Sequence[IntArray], is_active: BoolArray
    ) -> None:
        self._cursor, self._frames = cursor, frames
        self.stack, self.is_active = list(stack), is_active
        self.operation_count = 0

    def run(self, other_paths: list[_ExecutionPath]) -> None:
        """Execute to the end. Frames that branch differently move to one of `other_paths`."""
        cursor = self._cursor
        while cursor.position != len(cursor.data):
            self.operation_count += 1
            if self.operation_count > _MAX_OPERATION_COUNT:
                raise BadFrameInfoError
            operation = DW_OP_opcode2name.get(cursor.read_byte(), "")
            if operation == "DW_OP_bra":
                self._branch(other_paths)
            elif (values := self._execute_operation(operation)) is not None:
                if isinstance(values, int):
                    values = np.full(len(self._frames), wrap_to_int64(values))
                self.stack.append(values.astype(np.int64, copy=False))

    def _branch(self, other_paths: list[_ExecutionPath]) -> None:
        cursor = self._cursor
        displacement = cursor.read_integer(2, signed=True)
        is_taken = self.is_active & (self.stack.pop() != 0)
        if np.array_equal(is_taken, self.is_active):
            cursor.position += displacement
        elif is_taken.any():
            target = Cursor(cursor.data, cursor.position + displacement)
            other_paths.append(_ExecutionPath(target, self._frames, self.stack, is_taken))
            other_paths[-1].operation_count = self.operation_count
            self.is_active = self.is_active & ~is_taken

    def _require_known(self, words: Words) -> IntArray:
        """Return the values of `words`, and deactivate the frames in which they are unknown."""
        self.is_active = self.is_active & words.is_known
        return words.values

    def _execute_operation(self, operation: str) -> IntArray | int | None:
        """Execute `operation`, and return the value to push on the stack, if any."""
        cursor, stack = self._cursor, self.stack
        result: IntArray | int | None = None
        match operation:
            case _ if operation in _REGISTER_BY_OPERATION:
                base = self._frames.read_register(_REGISTER_BY_OPERATION[operation])
                result = self._require_known(base) + wrap_to_int64(cursor.read_leb128(signed=True))
            case _ if operation in _LITERAL_BY_OPERATION:
                result = _LITERAL_BY_OPERATION[operation]
            case _ if operation in _BINARY_OPERATIONS:
                result = _BINARY_OPERATIONS[operation](stack.pop(-2), stack.pop())
            case _ if operation in _UNARY_OPERATIONS:
                result = _UNARY_OPERATIONS[operation](stack.pop())
            case _ if operation in _CONSTANT_SIZE_BY_OPERATION:
                size = _CONSTANT_SIZE_BY_OPERATION[operation]
                result = cursor.read_integer(size, signed=operation.endswith("s"))
            case "DW_OP_deref" | "DW_OP_deref_size":
                size = 8 if operation == "DW_OP_deref" else cursor.read_byte()
                words = self._require_known(self._frames.read_memory(stack.pop()))
                result = words & wrap_to_int64((1 << 8 * size) - 1)
            case "DW_OP_constu" | "DW_OP_consts":
                result = cursor.read_leb128(signed=operation == "DW_OP_consts")
            case "DW_OP_plus_uconst":
                result = stack.pop() + wrap_to_int64(cursor.read_leb128())
            case "DW_OP_dup":
                result = stack[-1]
            case "DW_OP_over":
                result = stack[-2]
            case "DW_OP_pick":
                result = stack[-1 - cursor.read_byte()]
            case "DW_OP_swap":
                result = stack.pop(-2)
            case "DW_OP_rot":
                stack[-3:] = stack[-1], stack[-3], stack[-2]
            case "DW_OP_drop":
                stack.pop()
            case "DW_OP_skip":
                displacement = cursor.read_integer(2, signed=True)
                cursor.position += displacement
            case "DW_OP_nop":
                pass
            case _:
                raise BadFrameInfoError
        return result
