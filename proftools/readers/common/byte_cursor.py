"""Sequential decoding of bytes and variable-length integers."""

_CONTINUATION_BIT = 0x80
_PAYLOAD_MASK = 0x7F
_LAST_SHIFT = 56


class ByteCursor:
    """A position in `data`. Reading past the end raises IndexError."""

    def __init__(self, data: bytes, offset: int = 0) -> None:
        self.data = data
        self.offset = offset

    def read_byte(self) -> int:
        """Read one unsigned byte."""
        value = self.data[self.offset]
        self.offset += 1
        return value

    def read_bytes(self, size: int) -> bytes:
        """Read exactly `size` bytes."""
        end = self.offset + size
        if end > len(self.data):
            raise IndexError(f"expected {size} bytes, got {len(self.data) - self.offset}")
        value = self.data[self.offset : end]
        self.offset = end
        return value

    def read_varint(self) -> int:
        """Read an unsigned LEB128 integer. As in JFR, a ninth byte is the last and has 8 bits."""
        data, offset = self.data, self.offset
        value = shift = 0
        byte = data[offset]
        while byte >= _CONTINUATION_BIT and shift < _LAST_SHIFT:
            value |= (byte & _PAYLOAD_MASK) << shift
            shift += 7
            offset += 1
            byte = data[offset]
        self.offset = offset + 1
        return value | byte << shift

    def read_count(self) -> int:
        """Read the number of items that follow, each of which takes at least one byte."""
        count = self.read_varint()
        if count > len(self.data) - self.offset:
            raise IndexError(f"count {count} exceeds the remaining data")
        return count
