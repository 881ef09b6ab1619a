"""The kernel's symbol table, in the format of /proc/kallsyms.

ffffffff81371330 T kernel_clone
ffffffffc0a01000 t ext4_readdir  [ext4]
"""

import re
from binascii import unhexlify

import numpy as np

from proftools.arrays.columns import mark_run_starts
from proftools.arrays.interning import gather_fixed_width
from proftools.model.frames import KERNEL_MODULE
from proftools.model.names import decode_name
from proftools.symbols.elf.file import ADDRESS_MASK
from proftools.symbols.symbol_table import SymbolTable

_IS_CODE_TYPE = np.zeros(256, bool)
_IS_CODE_TYPE[list(b"tTwW")] = True
_HEX_DIGITS = b"0123456789abcdefABCDEF"
# The symbol type and the two spaces around it separate the address from the name.
_TYPE_FIELD_WIDTH = 3
# Unlisted code, such as a module that was loaded later, must not get the preceding symbol's name.
_MAX_FUNCTION_SIZE = 1 << 18


class Kallsyms(SymbolTable):
    """The functions listed in `text`, each extending to the next. Malformed lines are skipped."""

    def __init__(self, text: bytes) -> None:
        self._text = text if text.endswith(b"\n") else text + b"\n"
        self._address_width = width = 8 if text[8:9] == b" " else 16
        buffer = np.frombuffer(self._text, np.uint8)
        line_ends = np.flatnonzero(buffer == ord("\n"))
        line_starts = np.append(0, line_ends[:-1] + 1)
        line_starts = line_starts[line_ends - line_starts > width + _TYPE_FIELD_WIDTH]
        line_starts = line_starts[_IS_CODE_TYPE[buffer[line_starts + width + 1]]]
        digits = gather_fixed_width(buffer, line_starts, width)
        if digits.tobytes().translate(None, _HEX_DIGITS):
            is_valid = np.isin(digits, list(_HEX_DIGITS)).all(axis=1)
            line_starts, digits = line_starts[is_valid], digits[is_valid]
        addresses = np.frombuffer(unhexlify(digits.tobytes()), f">u{width // 2}").astype(np.uint64)
        order = np.argsort(addresses, kind="stable")
        # The kernel reports every address as 0 to an unprivileged user.
        order = order[addresses[order] != 0]
        run_starts = np.flatnonzero(mark_run_starts(addresses[order]))
        # perf displays the last of the symbols that share an address.
        last_aliases = order[np.append(run_starts, len(order))[1:] - 1]
        starts, self._line_starts = addresses[last_aliases], line_starts[last_aliases]
        sizes = np.append(starts[1:], np.uint64(ADDRESS_MASK))[: len(starts)] - starts
        super().__init__(starts, starts + np.minimum(sizes, _MAX_FUNCTION_SIZE))

    def get_name(self, index: int) -> str:
        """Return the name of symbol `index`."""
        return self._read_fields(index)[0]

    def get_module(self, index: int) -> str:
        """Return the module of symbol `index`, such as `[ext4]`, or `KERNEL_MODULE`."""
        fields = self._read_fields(index)
        return fields[1] if len(fields) > 1 else KERNEL_MODULE

    def find_address(self, name: str) -> int | None:
        """Return the address of the symbol `name` of any type, or None if missing or hidden."""
        name_offset = self._text.find(f" {name}\n".encode()) + 1
        end = max(0, name_offset - _TYPE_FIELD_WIDTH)
        digits = self._text[max(0, end - self._address_width) : end]
        if not re.fullmatch(rb"[0-9a-fA-F]+", digits):
            return None
        return int(digits, 16) or None

    def _read_fields(self, index: int) -> list[str]:
        start = self._line_starts.item(index) + self._address_width + _TYPE_FIELD_WIDTH
        return decode_name(self._text[start : self._text.index(b"\n", start)]).split() or [""]
