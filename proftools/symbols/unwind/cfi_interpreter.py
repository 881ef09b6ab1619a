"""Execution of DWARF call frame instructions, which produces the unwind table of a function.

Each row of the table defines the canonical frame address (CFA), which is the caller's stack
pointer, and a rule for restoring each of the caller's registers.

Compilers emit the same few prologues and epilogues for all functions. So the interpreter is a state
machine that executes each distinct run of instructions once per state, and caches the transition.
"""

import re
from collections.abc import Iterator
from enum import IntEnum, auto
from typing import NamedTuple

lazy from elftools.dwarf.constants import DW_CFA

from proftools.symbols.unwind.cursor import BadFrameInfoError, Cursor

# Three instructions have their opcode in the high two bits and an operand in the low six.
_PRIMARY_OPCODE_MASK, _OPERAND_MASK = 0xC0, 0x3F
# pyelftools does not define these extensions.
_DW_CFA_GNU_NEGATIVE_OFFSET_EXTENDED = 0x2F
_DW_CFA_AARCH64_NEGATE_RA_STATE_OPCODES = (0x2C, 0x2D)
_MAX_REMEMBERED_STATES = 64
# Higher numbers are vector and control registers, which unwinding does not need.
_MAX_REGISTER = 32

# The instructions up to and including the next advance, if all of them are common ones.
_INSTRUCTION_RUN = re.compile(
    rb"""( (?:
        [\x00\x0a\x0b\x2d\xc0-\xff]                 # nop, remember, restore, negate_ra_state
      | [\x06-\x08\x0d\x0e\x2e\x80-\xbf] [\x80-\xff]*+ .  # those with one LEB128 operand
      | [\x05\x09\x0c] (?: [\x80-\xff]*+ . ){2}          # those with two
    )*+ )
    ( [\x40-\x7f] | \x02. | \x03.. | \x04.... | \Z )   # advance_loc, or the end
    """,
    re.DOTALL | re.VERBOSE,
)


class RuleKind(IntEnum):
    """The register rules of the DWARF specification, which locate a register's previous value."""

    OFFSET = auto()
    """The value is saved at the CFA plus the operand."""
    VAL_OFFSET = auto()
    """The value is the CFA plus the operand."""
    REGISTER = auto()
    """The value is in the register whose number is the operand."""
    EXPRESSION = auto()
    """The value is saved at the address that the expression computes."""
    VAL_EXPRESSION = auto()
    """The value is the result of the expression."""
    UNDEFINED = auto()
    """The value cannot be recovered."""


class RegisterRule(NamedTuple):
    """The rule for restoring one register of the caller."""

    kind: RuleKind
    operand: int = 0
    expression: bytes = b""


class UnwindRow(NamedTuple):
    """One row of an unwind table: the rules for a range of instruction addresses."""

    cfa_register: int
    cfa_offset: int
    return_address_register: int
    rules: frozendict[int, RegisterRule] = frozendict()
    """The rules by register number. A register without a rule keeps its value."""
    cfa_expression: bytes | None = None
    """If present, it computes the CFA instead of `cfa_register` plus `cfa_offset`."""
    is_signal_frame: bool = False
    """The caller was interrupted, so its address is not a return address."""


class Cie(NamedTuple):
    """A common information entry, which holds what the FDEs of many functions share."""

    code_alignment_factor: int
    data_alignment_factor: int
    return_address_register: int
    pointer_encoding: int
    has_augmentation_data: bool
    is_signal_frame: bool
    initial_instructions: bytes


class _State:
    """The current `row`, the `remembered` rows, and the cached transitions to other states."""

    def __init__(self, row: UnwindRow, remembered: tuple[UnwindRow, ...]) -> None:
        self.row = row
        self.remembered = remembered
        self.transitions: dict[bytes, _State] = {}
        """The next state for each run of instructions, without its advance."""


class CfiInterpreter:
    """An interpreter for the FDEs of `cie`. It raises BadFrameInfoError for corrupt entries."""

    def __init__(self, cie: Cie) -> None:
        self.cie = cie
        self._states: dict[tuple[UnwindRow, tuple[UnwindRow, ...]], _State] = {}
        self._delta_by_advance: dict[bytes, int] = {}
        # -1 is no register, so the CFA is unknown until an instruction defines it.
        row = UnwindRow(-1, 0, cie.return_address_register, is_signal_frame=cie.is_signal_frame)
        self._initial_state = state = _State(row, ())
        cursor = Cursor(cie.initial_instructions)
        while cursor.position < len(cursor.data):
            state, _ = self._execute_run(state, cursor, 0)
        self._initial_state = state

    def iterate_rows(self, cursor: Cursor, start: int, end: int) -> Iterator[tuple[int, UnwindRow]]:
        """Execute the instructions at `cursor`, for the function from `start` up to `end`.

        Yield the end address and the contents of each row, in address order.
        """
        data, position = cursor.data, cursor.position
        state, address = self._initial_state, start
        while position < len(data):
            if run := _INSTRUCTION_RUN.match(data, position):
                (instructions, advance), position = run.groups(), run.end()
                state = state.transitions.get(instructions) or self._add_transition(
                    state, instructions
                )
                address_delta = self._delta_by_advance.get(advance) or self._add_advance(advance)
            else:
                cursor.position = position
                state, address_delta = self._execute_run(state, cursor, address)
                position = cursor.position
            if address_delta:
                address += address_delta
                yield address, state.row
        yield max(address, end), state.row

    def _add_transition(self, state: _State, instructions: bytes) -> _State:
        """Execute `instructions` from `state`, and cache the resulting state."""
        state.transitions[instructions], _ = self._execute_run(state, Cursor(instructions), 0)
        return state.transitions[instructions]

    def _add_advance(self, advance: bytes) -> int:
        """Execute the instruction `advance`, and cache its address delta."""
        _, address_delta = self._execute_run(self._initial_state, Cursor(advance), 0)
        self._delta_by_advance[advance] = address_delta
        return address_delta

    def _execute_run(self, state: _State, cursor: Cursor, address: int) -> tuple[_State, int]:
        """Execute instructions from `state` at `address`, up to and including the next advance.

        Return the new state, and by how much the address advances.
        """
        row, remembered, address_delta = state.row, state.remembered, None
        while address_delta is None and cursor.position < len(cursor.data):
            byte = cursor.read_byte()
            opcode = byte & _PRIMARY_OPCODE_MASK or byte
            match opcode:
                case DW_CFA.advance_loc:
                    address_delta = (byte & _OPERAND_MASK) * self.cie.code_alignment_factor
                case DW_CFA.advance_loc1 | DW_CFA.advance_loc2 | DW_CFA.advance_loc4:
                    size = 1 << (opcode - DW_CFA.advance_loc1)
                    address_delta = cursor.read_integer(size) * self.cie.code_alignment_factor
                case DW_CFA.set_loc:
                    address_delta = max(0, cursor.read_pointer(self.cie.pointer_encoding) - address)
                case DW_CFA.remember_state if len(remembered) < _MAX_REMEMBERED_STATES:
                    remembered = (*remembered, row)
                case DW_CFA.restore_state if remembered:
                    row, remembered = remembered[-1], remembered[:-1]
                case DW_CFA.nop:
                    pass
                case _:
                    row = self._update_row(row, opcode, byte & _OPERAND_MASK, cursor)
        if row is not state.row or remembered is not state.remembered:
            state = self._states.setdefault((row, remembered), _State(row, remembered))
        return state, address_delta or 0

    def _update_row(self, row: UnwindRow, opcode: int, operand: int, cursor: Cursor) -> UnwindRow:
        """Return `row` after the instruction `opcode`, whose low six bits are `operand`."""
        data_factor = self.cie.data_alignment_factor
        match opcode:
            case DW_CFA.def_cfa_offset:
                return row._replace(cfa_offset=cursor.read_leb128())
            case DW_CFA.offset:
                rule = RegisterRule(RuleKind.OFFSET, cursor.read_leb128() * data_factor)
                return _set_rule(row, operand, rule)
            case DW_CFA.restore | DW_CFA.restore_extended:
                register = operand if opcode == DW_CFA.restore else cursor.read_leb128()
                return _set_rule(row, register, self._initial_state.row.rules.get(register))
            case DW_CFA.def_cfa_offset_sf:
                return row._replace(cfa_offset=cursor.read_leb128(signed=True) * data_factor)
            case DW_CFA.def_cfa | DW_CFA.def_cfa_register | DW_CFA.def_cfa_sf:
                register, offset = cursor.read_leb128(), row.cfa_offset
                if opcode == DW_CFA.def_cfa:
                    offset = cursor.read_leb128()
                elif opcode == DW_CFA.def_cfa_sf:
                    offset = cursor.read_leb128(signed=True) * data_factor
                return row._replace(cfa_register=register, cfa_offset=offset, cfa_expression=None)
            case DW_CFA.def_cfa_expression:
                return row._replace(cfa_expression=cursor.read_block())
            case DW_CFA.same_value:
                return _set_rule(row, cursor.read_leb128(), None)
            case DW_CFA.GNU_args_size:
                cursor.read_leb128()
                return row
        # The unwinder removes the signature from every return address, signed or not.
        if opcode in _DW_CFA_AARCH64_NEGATE_RA_STATE_OPCODES:
            return row
        register = cursor.read_leb128()
        return _set_rule(row, register, _read_register_rule(opcode, cursor, data_factor))


def _set_rule(row: UnwindRow, register: int, rule: RegisterRule | None) -> UnwindRow:
    """Return `row` with `rule` for `register`, or without a rule for it if `rule` is None."""
    if register > _MAX_REGISTER:
        return row
    if rule is not None:
        return row._replace(rules=row.rules | {register: rule})
    rules = dict(row.rules)
    rules.pop(register, None)
    return row._replace(rules=frozendict(rules))


def _read_register_rule(opcode: int, cursor: Cursor, data_alignment_factor: int) -> RegisterRule:
    """Read the rule that the instruction `opcode` defines. `cursor` is after its register."""
    match opcode:
        case DW_CFA.offset_extended | DW_CFA.offset_extended_sf:
            offset = cursor.read_leb128(signed=opcode == DW_CFA.offset_extended_sf)
            return RegisterRule(RuleKind.OFFSET, offset * data_alignment_factor)
        case DW_CFA.val_offset | DW_CFA.val_offset_sf:
            offset = cursor.read_leb128(signed=opcode == DW_CFA.val_offset_sf)
            return RegisterRule(RuleKind.VAL_OFFSET, offset * data_alignment_factor)
        case DW_CFA.undefined:
            return RegisterRule(RuleKind.UNDEFINED)
        case DW_CFA.register:
            return RegisterRule(RuleKind.REGISTER, cursor.read_leb128())
        case DW_CFA.expression:
            return RegisterRule(RuleKind.EXPRESSION, expression=cursor.read_block())
        case DW_CFA.val_expression:
            return RegisterRule(RuleKind.VAL_EXPRESSION, expression=cursor.read_block())
    if opcode == _DW_CFA_GNU_NEGATIVE_OFFSET_EXTENDED:
        return RegisterRule(RuleKind.OFFSET, -cursor.read_leb128() * data_alignment_factor)
    raise BadFrameInfoError
