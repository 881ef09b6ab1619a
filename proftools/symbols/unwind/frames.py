"""The current frames of a batch of stack copies, and the step from those frames to their callers.

A step does not load the saved registers, because few of them are ever needed. It only notes the
offset in the stack copy at which each was saved.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from proftools.arrays.columns import iterate_groups
from proftools.arrays.ragged import lengths_to_offsets
from proftools.arrays.types import BoolArray, ByteArray, IntArray
from proftools.symbols.elf.file import ADDRESS_MASK
from proftools.symbols.unwind.architectures import Architecture
from proftools.symbols.unwind.cfi_interpreter import RegisterRule, RuleKind
from proftools.symbols.unwind.expressions import Words, evaluate_expression, wrap_to_int64
from proftools.symbols.unwind.row_table import MAX_OFFSET, RowTable

type Registers = Sequence[int | None]
"""Register values by DWARF register number, with None for an unknown value."""

WORD_BYTES = 8
# The locations of a register other than an offset in the stack copy.
_IN_VALUES, _UNKNOWN = -1, 4 * MAX_OFFSET


class StackCopies(NamedTuple):
    """The registers and the stack of each of a batch of samples."""

    architecture: Architecture
    registers: IntArray
    """An int64 matrix with a row for each sample and a column for each DWARF register number."""
    is_known: BoolArray
    """Which entries of `registers` were recorded."""
    data: ByteArray
    """The buffer of all stacks, which has at least `WORD_BYTES` bytes."""
    starts: IntArray
    """The offset in `data` of the byte at each sample's stack pointer."""
    sizes: IntArray


def pack_stack_copies(
    architecture: Architecture, registers: Sequence[Registers], stacks: Sequence[bytes]
) -> StackCopies:
    """Return a batch of samples with the corresponding entries of `registers` and `stacks`."""
    shape = len(stacks), architecture.register_count
    values = [(value or 0) & ADDRESS_MASK for row in registers for value in row]
    is_known = [value is not None for row in registers for value in row]
    sizes = np.array([len(stack) for stack in stacks], np.int64)
    return StackCopies(
        architecture,
        np.array(values, np.uint64).view(np.int64).reshape(shape),
        np.array(is_known, bool).reshape(shape),
        np.frombuffer(b"".join((*stacks, bytes(WORD_BYTES))), np.uint8),
        lengths_to_offsets(sizes)[:-1],
        sizes,
    )


class Step(NamedTuple):
    """The result of stepping each frame to its caller."""

    return_addresses: Words
    cfa_offsets: IntArray
    """The offset of each CFA from the start of its stack copy."""


class Frames:
    """One frame of each of `copies`, starting with the leaves."""

    def __init__(self, copies: StackCopies) -> None:
        architecture = self._architecture = copies.architecture
        self._words = np.ndarray(len(copies.data) - WORD_BYTES + 1, "<i8", copies.data, strides=1)
        self._values = copies.registers.copy()
        self.sample_indices = np.arange(len(copies.starts))
        self.addresses = copies.registers[:, architecture.instruction_pointer]
        self.max_offsets = copies.sizes - WORD_BYTES
        self._starts = copies.starts
        self._stack_addresses = copies.registers[:, architecture.stack_pointer]
        self._locations = np.where(copies.is_known, _IN_VALUES, _UNKNOWN).astype(np.int32)
        self._locations[:, architecture.instruction_pointer] = _UNKNOWN

    def __len__(self) -> int:
        return len(self.sample_indices)

    def take(self, indices: IntArray) -> Frames:
        """Return the frames at `indices`."""
        frames = object.__new__(Frames)
        frames._architecture, frames._words = self._architecture, self._words
        frames._values = self._values
        frames.sample_indices = self.sample_indices[indices]
        frames.addresses = self.addresses[indices]
        frames.max_offsets = self.max_offsets[indices]
        frames._starts = self._starts[indices]
        frames._stack_addresses = self._stack_addresses[indices]
        frames._locations = self._locations.take(indices, axis=0)
        return frames

    def read_register(self, register: int) -> Words:
        """Return the value of the DWARF register number `register` in each frame."""
        if register == self._architecture.instruction_pointer:
            return Words(self.addresses, np.ones(len(self), bool))
        if register >= self._architecture.register_count:
            return Words(self.addresses, np.zeros(len(self), bool))
        return self._load_registers(register, self._locations[:, register])

    def read_memory(self, addresses: IntArray) -> Words:
        """Return the word at each frame's entry of `addresses`."""
        offsets = addresses - self._stack_addresses
        is_known = (offsets >= 0) & (offsets <= self.max_offsets)
        return Words(self._words[np.where(is_known, self._starts + offsets, 0)], is_known)

    def step(self, table: RowTable, row_ids: IntArray, rows: IntArray) -> Step:
        """Restore the callers' registers. `rows` is `table.columns` at `row_ids`."""
        indices, locations = np.arange(len(self)), self._locations
        cfa_registers = rows["cfa_register"]
        cfas, has_cfa = self._load_registers(cfa_registers, locations[indices, cfa_registers])
        cfas += rows["cfa_offset"]
        # These rules refer to the callee's registers, so they are evaluated before any changes.
        computed = self._evaluate_computed_rules(table, row_ids, rows, Words(cfas, has_cfa))
        cfa_offsets = cfas - self._stack_addresses
        saved_offsets = table.saved_offsets.take(row_ids, axis=0)
        clamped_offsets = np.minimum(np.maximum(cfa_offsets, -MAX_OFFSET), MAX_OFFSET)
        saved_offsets += clamped_offsets.astype(np.int32)[:, None]
        # An epilogue keeps the rule of a popped register, which is below the stack pointer.
        np.putmask(locations, saved_offsets >= 0, saved_offsets)
        stack_pointer = self._architecture.stack_pointer
        self._values[self.sample_indices, stack_pointer] = cfas
        locations[:, stack_pointer] = _IN_VALUES
        for members, register, words in computed:
            self._values[self.sample_indices[members], register] = words.values
            locations[members, register] = np.where(words.is_known, _IN_VALUES, _UNKNOWN)
        return_registers = rows["return_address_register"]
        return_addresses, is_known = self._load_registers(
            return_registers, locations[indices, return_registers]
        )
        # The call overwrote the caller's own value of this register.
        locations[indices, return_registers] = _UNKNOWN
        return Step(Words(return_addresses, is_known & has_cfa), cfa_offsets)

    def _load_registers(self, registers: IntArray | int, locations: IntArray) -> Words:
        """Return the value of each frame's entry of `registers`, which is at `locations`."""
        is_in_values = locations == _IN_VALUES
        is_known = is_in_values | (locations <= self.max_offsets)
        values = self._values[self.sample_indices, registers]
        saved = (is_known ^ is_in_values).nonzero()[0]
        word_indices = (self._starts + locations)[saved]
        values[saved] = self._words[word_indices]
        return Words(values, is_known)

    def _evaluate_computed_rules(
        self, table: RowTable, row_ids: IntArray, rows: IntArray, cfas: Words
    ) -> list[tuple[IntArray, int, Words]]:
        """Evaluate CFA expressions into `cfas`, and return the results of `table.computed_rules`.

        Each result has the indices of its frames, a register number and the caller's values.
        """
        indices = rows["is_computed"].nonzero()[0]
        results = []
        for row_id, group in iterate_groups(row_ids[indices]):
            members = indices[group]
            frames = self.take(members)
            if (expression := table.rows[row_id].cfa_expression) is not None:
                cfas.values[members], cfas.is_known[members] = evaluate_expression(
                    expression, frames
                )
            for register, rule in table.computed_rules[row_id].items():
                results.append((members, register, frames._apply_rule(rule, cfas.values[members])))
        return results

    def _apply_rule(self, rule: RegisterRule, cfas: IntArray) -> Words:
        """Return the callers' values of a register according to `rule`."""
        match rule.kind:
            case RuleKind.OFFSET:
                return self.read_memory(cfas + wrap_to_int64(rule.operand))
            case RuleKind.VAL_OFFSET:
                return Words(cfas + wrap_to_int64(rule.operand), np.ones(len(self), bool))
            case RuleKind.REGISTER:
                return self.read_register(rule.operand)
            case RuleKind.EXPRESSION:
                addresses = evaluate_expression(rule.expression, self, cfas)
                words = self.read_memory(addresses.values)
                return Words(words.values, words.is_known & addresses.is_known)
            case RuleKind.VAL_EXPRESSION:
                return evaluate_expression(rule.expression, self, cfas)
            case RuleKind.UNDEFINED:
                return Words(cfas, np.zeros(len(self), bool))
