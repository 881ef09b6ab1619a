"""The distinct unwind rows of all binaries, as columns that numpy can index by row id."""

import numpy as np

from proftools.symbols.unwind.architectures import Architecture
from proftools.symbols.unwind.cfi_interpreter import RegisterRule, RuleKind, UnwindRow
from proftools.symbols.unwind.expressions import wrap_to_int64
from proftools.symbols.unwind.fallback_rows import build_fallback_rows

# The ids of the fallback rows. The first three follow the frame pointer, and the fourth is for a
# leaf that has no frame record. These four do not recover the exact stack pointer on AArch64.
UNMAPPED_ROW, UNKNOWN_BINARY_ROW, FRAME_POINTER_ROW, LINK_REGISTER_ROW, FRAMELESS_ROW = range(5)

MAX_OFFSET = 1 << 28
"""Offsets are clamped to this magnitude, which exceeds any stack copy, to add them as int32."""
_NOT_SAVED = -4 * MAX_OFFSET
_INITIAL_CAPACITY = 256


class RowTable:
    """The unwind rows of `architecture`, each with an id that indexes `rows` and `columns`."""

    def __init__(self, architecture: Architecture) -> None:
        self.architecture = architecture
        self.rows: list[UnwindRow] = []
        self.columns = np.zeros(
            _INITIAL_CAPACITY,
            np.dtype(
                [
                    ("cfa_offset", np.int64),
                    ("cfa_register", np.int64),
                    ("return_address_register", np.int64),
                    # The row to use if the stack pointer is only a lower bound.
                    ("frame_pointer_variant", np.int64),
                    ("is_outermost", bool),
                    ("is_signal_frame", bool),
                    # Whether the row has a CFA expression or any entry in `computed_rules`.
                    ("is_computed", bool),
                    ("is_in_link_register", bool),
                ],
                align=True,
            ),
        )
        self.saved_offsets = np.zeros((_INITIAL_CAPACITY, architecture.register_count), np.int32)
        """The offset from the CFA of each saved register, and a large negative value otherwise."""
        self.computed_rules: list[dict[int, RegisterRule]] = []
        """The rules that `saved_offsets` cannot express, by register."""
        self._id_by_row: dict[UnwindRow, int] = {}
        fallback = build_fallback_rows(architecture)
        for row in [fallback.frame_pointer] * 3 + [fallback.frameless] * 2:
            self._append_row(row)

    def intern_row(self, row: UnwindRow) -> int:
        """Return the id of `row`, which is from an FDE. An invalid row gets a fallback's id."""
        row_id = self._id_by_row.get(row)
        if row_id is None:
            registers = range(self.architecture.register_count)
            has_cfa = row.cfa_expression is not None or row.cfa_register in registers
            is_valid = has_cfa and row.return_address_register in registers
            row_id = self._id_by_row[row] = self._append_row(row) if is_valid else FRAME_POINTER_ROW
        return row_id

    def _append_row(self, row: UnwindRow) -> int:
        architecture, row_id = self.architecture, len(self.rows)
        if row_id == len(self.columns):
            self.columns = np.concatenate((self.columns, self.columns))
            self.saved_offsets = np.concatenate((self.saved_offsets, self.saved_offsets))
        offsets, computed_rules = [_NOT_SAVED] * architecture.register_count, {}
        for register, rule in row.rules.items():
            if register >= architecture.register_count:
                continue
            if rule.kind is RuleKind.OFFSET and register != architecture.stack_pointer:
                offsets[register] = max(-MAX_OFFSET, min(rule.operand, MAX_OFFSET))
            else:
                computed_rules[register] = rule
        self.rows.append(row)
        self.computed_rules.append(computed_rules)
        self.saved_offsets[row_id] = offsets
        return_rule = row.rules.get(row.return_address_register)
        if return_rule is None:
            is_outermost = architecture.link_register is None
        else:
            is_outermost = return_rule.kind is RuleKind.UNDEFINED
        variant_id = self._intern_frame_pointer_variant(row)
        self.columns[row_id] = (
            wrap_to_int64(row.cfa_offset),
            row.cfa_register if row.cfa_expression is None else architecture.stack_pointer,
            row.return_address_register,
            row_id if variant_id is None else variant_id,
            is_outermost,
            row.is_signal_frame,
            bool(computed_rules) or row.cfa_expression is not None,
            return_rule is None and row.return_address_register == architecture.link_register,
        )
        return row_id

    def _intern_frame_pointer_variant(self, row: UnwindRow) -> int | None:
        """Return the id of a row that equals `row`, but finds the CFA from the frame pointer.

        On AArch64, the frame pointer may point anywhere in its frame, so following it does not
        recover the caller's stack pointer. It does point at the slot where it was saved.
        """
        architecture = self.architecture
        rule = row.rules.get(architecture.frame_pointer)
        if (
            architecture.link_register is None
            or row.cfa_register != architecture.stack_pointer
            or row.is_signal_frame
            or rule is None
            or rule.kind is not RuleKind.OFFSET
        ):
            return None
        return self.intern_row(
            row._replace(cfa_register=architecture.frame_pointer, cfa_offset=-rule.operand)
        )
