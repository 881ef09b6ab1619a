"""Incremental decoding of a JSON document, whose large arrays are read one block at a time."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import msgspec
import numpy as np

from proftools import limits
from proftools.formats.typed_json import decode_json
from proftools.readers.common.source import InputStream

TRUNCATED_JSON_NOTE = "the JSON is truncated; showing what it contains"

_BLOCK_BYTES = 1 << 19
_MIN_SCAN_BYTES = 1 << 10
_MAX_TITLE_BYTES = 1 << 12
_DOCUMENT_START = re.compile(rb'(?:\A|[\r\n])[ \t]*+(?=\{\s*+"|\[\s*+\{)')
_WHITESPACE = re.compile(rb"[ \t\r\n]*+")
_KEY = re.compile(rb'("(?:[^"\\]|\\.)*+")\s*+:')
_LAST_OBJECT_SEPARATOR = re.compile(rb"(?s).*\}\s*+(?=,\s*+\{)")
_IS_STRUCTURAL = bytes(byte in b'"[]{},' for byte in range(256))
_DEPTH_CHANGES = np.array([(byte in b"[{") - (byte in b"]}") for byte in range(256)], np.int8)


class _TruncatedJsonError(Exception):
    """The input ends inside a value."""


class JsonStream:
    """A cursor in the JSON document of `source`. Use it inside `read_document`.

    Invalid JSON raises ValueError with the byte offset or the JSON path.
    """

    def __init__(self, source: InputStream) -> None:
        self.is_truncated = False
        """Whether the input ended inside the document."""
        self.is_between_elements = False
        """Whether it ended in an array of objects, and no partial element was discarded."""
        self._source = source
        self._buffer = bytearray()
        self._position = 0
        self._discarded_bytes = 0

    @contextmanager
    def read_document(self) -> Iterator[None]:
        """Skip any title, and leave the `with` block early if the document is truncated."""
        self._fill(_MAX_TITLE_BYTES)
        if match := _DOCUMENT_START.search(self._buffer, 0, _MAX_TITLE_BYTES):
            self._position = match.end()
        try:
            yield
        except _TruncatedJsonError:
            self.is_truncated = True
            return
        with suppress(_TruncatedJsonError):
            self.peek_token()
            raise self._make_syntax_error("the end of the input after the JSON document")

    def peek_token(self) -> bytes:
        """Skip whitespace, and return the next byte without consuming it."""
        while self._fill(1):
            match = _WHITESPACE.match(self._buffer, self._position)
            assert match is not None
            self._position = match.end()
            if self._position < len(self._buffer):
                return bytes(self._buffer[self._position : self._position + 1])
        raise _TruncatedJsonError

    def iterate_keys(self) -> Iterator[str]:
        """Yield each key of the object at the cursor. The caller must consume its value."""
        self._consume_token(b"{")
        while self.peek_token() != b"}":
            has_more_input = self._fill(_BLOCK_BYTES)
            match = _KEY.match(self._buffer, self._position)
            if match is None:
                if not has_more_input and self._buffer.find(b"}", self._position) < 0:
                    raise _TruncatedJsonError
                raise self._make_syntax_error("a key")
            key = decode_json(bytes(match[1]), str, first_offset=self._get_offset())
            self._position = match.end()
            yield key
            if self.peek_token() != b"}":
                self._consume_token(b",")
        self._position += 1

    def read_value(self, schema: Any, json_path: str) -> Any:
        """Decode the value at the cursor, which is at `json_path`, as the type `schema`."""
        self.peek_token()
        length, is_terminated = self._scan_values(0)
        if not is_terminated:
            self._check_last_value(length)
        offset = self._get_offset()
        return decode_json(self._consume_bytes(length), schema, json_path, first_offset=offset)

    def skip_value(self) -> None:
        """Consume the value at the cursor, checking only its syntax."""
        if self.peek_token() == b"[":
            for _ in self.iterate_array(msgspec.Raw, "$"):
                pass
        else:
            self.read_value(msgspec.Raw, "$")

    def iterate_array(self, element_schema: Any, json_path: str) -> Iterator[list[Any]]:
        """Yield the array at the cursor, which is at `json_path`, as lists of `element_schema`."""
        schema: Any = list[element_schema]
        decoder, element_count = msgspec.json.Decoder(schema), 0
        self._consume_token(b"[")
        while True:
            self.is_between_elements = True
            if self.peek_token() == b"]":
                break
            self.is_between_elements = False
            elements = self._decode_to_likely_boundary(decoder)
            if elements is None:
                length, is_terminated = self._scan_values(_BLOCK_BYTES)
                if not is_terminated:
                    self._check_last_value(length)
                offset = self._get_offset() - 1
                data = b"[" + self._consume_bytes(length) + b"]"
                elements = decode_json(
                    data, schema, json_path, first_offset=offset, first_index=element_count
                )
            element_count += len(elements)
            yield elements
            self.is_between_elements = True
            if self.peek_token() != b"]":
                self._consume_token(b",")
        self.is_between_elements = False
        self._position += 1

    def _decode_to_likely_boundary(self, decoder: msgspec.json.Decoder[Any]) -> list[Any] | None:
        """Decode the elements up to a block's last apparent separator, or return None.

        Decoding succeeds only if the separator is a real one, so most blocks need no scan.
        """
        self._fill(_BLOCK_BYTES)
        start, end = self._position, self._position + _BLOCK_BYTES
        if self._buffer.startswith(b"{", start):
            match = _LAST_OBJECT_SEPARATOR.match(self._buffer, start, end)
            end = match.end() if match else start
        else:
            end = self._buffer.rfind(b",", start, end)
        if end <= start:
            return None
        try:
            elements: list[Any] = decoder.decode(b"".join((b"[", self._buffer[start:end], b"]")))
        except ValueError:
            return None
        self._position = end
        return elements

    def _scan_values(self, min_length: int) -> tuple[int, bool]:
        """Return the length of some values at the cursor, and whether a delimiter follows them.

        The values end with their container or at the first comma after `min_length` bytes. At the
        end of the input they end at the last comma or, if there is none, with the input.
        """
        length, last_comma, depth, in_string = 0, 0, 0, False
        is_escaped, window_length = False, _MIN_SCAN_BYTES
        while True:
            self._fill(length + window_length)
            start = self._position + length
            window = self._buffer[start : start + window_length]
            if not window:
                return last_comma or length, last_comma > 0
            if is_escaped:
                window[0] = ord("_")
            window = window.replace(b"\\\\", b"__").replace(b'\\"', b"__")
            is_escaped = window.endswith(b"\\")
            positions = np.flatnonzero(np.frombuffer(window.translate(_IS_STRUCTURAL), bool))
            if len(positions):
                codes = np.frombuffer(window, np.uint8)[positions]
                is_quoted = np.logical_xor.accumulate(codes == ord('"')) ^ in_string
                depths = np.cumsum(_DEPTH_CHANGES[codes] * ~is_quoted) + depth
                is_comma = (codes == ord(",")) & ~is_quoted & (depths == 0)
                positions += length
                ends = positions[(depths < 0) | (is_comma & (positions >= min_length))]
                if len(ends):
                    return int(ends[0]), True
                last_comma = int(positions[is_comma].max(initial=last_comma))
                depth, in_string = int(depths[-1]), bool(is_quoted[-1])
            length += len(window)
            window_length = min(4 * window_length, _BLOCK_BYTES)

    def _check_last_value(self, length: int) -> None:
        """Raise an error unless the input's last `length` bytes are an object or an array."""
        data = self._buffer[self._position : self._position + length].rstrip()
        try:
            # A truncated number, such as `1.`, would be reported as malformed.
            decode_json(
                data.rstrip(b"+-.0123456789eE"), msgspec.Raw, first_offset=self._get_offset()
            )
        except ValueError as error:
            if "truncated" not in str(error):
                raise
            raise _TruncatedJsonError from None
        if not data.endswith((b"}", b"]")):
            raise _TruncatedJsonError

    def _fill(self, length: int) -> bool:
        """Buffer `length` bytes after the cursor, and return False if the input has fewer."""
        if len(self._buffer) - self._position >= length:
            return True
        if length > limits.MAX_BUFFERED_INPUT_BYTES:
            raise self._source.make_error(
                f"has a JSON value at byte {self._get_offset()} that is larger than the limit of "
                f"{limits.MAX_BUFFERED_INPUT_BYTES >> 30} GiB; profile a shorter run"
            )
        del self._buffer[: self._position]
        self._discarded_bytes += self._position
        self._position = 0
        self._buffer += self._source.read(max(_BLOCK_BYTES, length - len(self._buffer)))
        return len(self._buffer) >= length

    def _get_offset(self) -> int:
        return self._discarded_bytes + self._position

    def _consume_bytes(self, length: int) -> bytearray:
        self._position += length
        return self._buffer[self._position - length : self._position]

    def _consume_token(self, expected: bytes) -> None:
        if self.peek_token() != expected:
            raise self._make_syntax_error(repr(expected.decode()))
        self._position += 1

    def _make_syntax_error(self, expected: str) -> ValueError:
        actual = self._buffer[self._position : self._position + 20].decode(errors="replace")
        return ValueError(f"expected {expected} at byte {self._get_offset()}, got {actual!r}")
