"""A reader for the little-endian integers and 64-bit pointers of call frame information."""

from elftools.dwarf.enums import DW_EH_encoding_flags

from proftools.symbols.elf.file import ADDRESS_MASK

# A pointer encoding has a value format in its low four bits and a base in its high four bits.
_FORMAT_MASK, _BASE_MASK = 0x07, 0xF0
_DW_EH_PE_ULEB128 = DW_EH_encoding_flags["DW_EH_PE_uleb128"]
_DW_EH_PE_SIGNED = DW_EH_encoding_flags["DW_EH_PE_signed"]
_DW_EH_PE_PCREL = DW_EH_encoding_flags["DW_EH_PE_pcrel"]
_SIZE_BY_FORMAT = frozendict(
    (DW_EH_encoding_flags[f"DW_EH_PE_{name}"], size)
    for name, size in (("absptr", 8), ("udata2", 2), ("udata4", 4), ("udata8", 8))
)
_LEB128_CONTINUATION_BIT, _LEB128_SIGN_BIT, _LEB128_VALUE_MASK = 0x80, 0x40, 0x7F


class BadFrameInfoError(Exception):
    """Call frame information is corrupt or unsupported."""


class Cursor:
    """A read position in `data`, whose first byte is at the ELF address `address`.

    Reading outside `data` raises BadFrameInfoError.
    """

    def __init__(self, data: bytes | memoryview, position: int = 0, address: int = 0) -> None:
        self.data = data
        self.position = position
        self.address = address

    def read_bytes(self, size: int) -> bytes:
        """Read `size` bytes."""
        start, self.position = self.position, self.position + size
        if start < 0 or self.position > len(self.data):
            raise BadFrameInfoError
        return bytes(self.data[start : self.position])

    def read_byte(self) -> int:
        """Read one unsigned byte."""
        if not 0 <= self.position < len(self.data):
            raise BadFrameInfoError
        self.position += 1
        return self.data[self.position - 1]

    def read_integer(self, size: int, *, signed: bool = False) -> int:
        """Read an integer of `size` bytes."""
        start, self.position = self.position, self.position + size
        if start < 0 or self.position > len(self.data):
            raise BadFrameInfoError
        return int.from_bytes(self.data[start : self.position], "little", signed=signed)

    def read_leb128(self, *, signed: bool = False) -> int:
        """Read a variable-length integer of at most ten bytes."""
        value = 0
        for shift in range(0, 70, 7):
            byte = self.read_byte()
            value |= (byte & _LEB128_VALUE_MASK) << shift
            if not byte & _LEB128_CONTINUATION_BIT:
                if signed and byte & _LEB128_SIGN_BIT:
                    value -= 1 << (shift + 7)
                return value
        raise BadFrameInfoError

    def read_block(self) -> bytes:
        """Read an unsigned LEB128 length and that many bytes."""
        return self.read_bytes(self.read_leb128())

    def read_encoded_value(self, encoding: int) -> int:
        """Read a value in the format of the pointer encoding `encoding`, ignoring its base."""
        value_format, signed = encoding & _FORMAT_MASK, bool(encoding & _DW_EH_PE_SIGNED)
        if value_format == _DW_EH_PE_ULEB128:
            return self.read_leb128(signed=signed)
        if value_format not in _SIZE_BY_FORMAT:
            raise BadFrameInfoError
        return self.read_integer(_SIZE_BY_FORMAT[value_format], signed=signed)

    def read_pointer(self, encoding: int) -> int:
        """Read an absolute or PC-relative pointer with the `DW_EH_PE_*` flags `encoding`."""
        if encoding & _BASE_MASK == _DW_EH_PE_PCREL:
            base = self.address + self.position
        elif encoding & _BASE_MASK == 0:
            base = 0
        else:
            raise BadFrameInfoError
        return (base + self.read_encoded_value(encoding)) & ADDRESS_MASK
