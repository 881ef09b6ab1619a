"""A decoder for the marshaled dictionary in a pstats file.

    {(file, line, name): (primitive calls, calls, self, total, callers)}
    callers = {(file, line, name): (calls, primitive calls, self, total)}

`marshal.loads` can crash the interpreter on corrupt data, so this one structure is decoded here.
"""

from struct import Struct
from typing import Any

from proftools.model.names import decode_name

type FunctionKey = tuple[str, int, str]
"""The file, line and name of a function."""

# The flag in the type code of a value that later values may reference.
_FLAG_REF = 0x80
_TYPE_BY_CODE = [chr(code % _FLAG_REF) for code in range(256)]
_TYPE_REF, _TYPE_FLOAT, _TYPE_NULL = b"rg0"
_TYPE_SMALL_TUPLE, _TYPE_TUPLE, _TYPE_DICT = ")", "(", "{"
_TYPE_TRUE, _TYPE_CODE, _TYPE_LONG = "T", "c", "l"
_TYPE_INTERNED, _TYPE_STRING_REF = "t", "R"
_TUPLE_TYPES = _TYPE_SMALL_TUPLE + _TYPE_TUPLE
_SHORT_STRING_TYPES, _STRING_TYPES = "zZ", "aAstu"
# A long integer is a sequence of 15-bit digits.
_DIGIT_BITS, _MAX_DIGIT_COUNT = 15, 4
_unpack_size = Struct("<xI").unpack_from
_NUMBER_STRUCTS = frozendict(i=Struct("<xi"), I=Struct("<xq"), g=Struct("<xd"))
_COMMON_VALUES_STRUCT = Struct("<BIBIBdBd")
# Python 3.15's sampling profiler adds this key; its counts are samples and not calls.
_SAMPLED_MARKER = "__sampled__"


class CodeObjectError(Exception):
    """The file has a code object, which `python -m profile` writes in place of a name."""


class _FunctionId(int):
    """The id of a function key. Its type distinguishes it from the integers in the file."""

    __slots__ = ()


class StatsTable:
    """The contents of a pstats file as columns. The caller must validate the counts and times.

    Each `_read` method takes an offset, and its result ends with the offset of the next value.
    """

    def __init__(self, data: bytes) -> None:
        self.function_ids: dict[FunctionKey, _FunctionId] = {}
        self.function_values: dict[int, tuple[Any, ...]] = {}
        """For each function with an entry: primitive calls, calls, self time and total time."""
        self.callers: list[int] = []
        self.callees: list[int] = []
        self.arc_values: list[Any] = []
        """For each arc, its four values or only its call count."""
        self.has_sampled_marker = self.is_truncated = False
        self._size = len(data)
        # A zero byte is not a type code, so this padding replaces a bounds check in each read.
        self._data = data + bytes(2 * _COMMON_VALUES_STRUCT.size)
        self._references: list[Any] = []
        self._python2_strings: list[str] = []
        offset = self._read_dict_header(0)
        while self._data[offset] != _TYPE_NULL:
            function_count, arc_count = len(self.function_ids), len(self.callers)
            try:
                offset = self._read_entry(offset)
            except EOFError:
                self.function_ids = dict(list(self.function_ids.items())[:function_count])
                del self.callers[arc_count:], self.arc_values[arc_count:]
                self.is_truncated = True
                break
        self.callers = list(map(int, self.callers))

    def _read_entry(self, offset: int) -> int:
        """Read the function at `offset`, with its values and its callers."""
        data, callers, arc_values = self._data, self.callers, self.arc_values
        function, offset = self._read_key(offset)
        if function is None:
            self.has_sampled_marker = True
            return self._read_scalar(offset)[1]
        if function in self.function_values:
            raise self._make_error(offset - 1, "a function without an earlier entry")
        size, _, offset = self._read_tuple_header(offset)
        if size != 5:
            raise self._make_error(offset, "a function's 5-tuple")
        values, offset = self._read_values(offset)
        offset = self._read_dict_header(offset)
        while data[offset] != _TYPE_NULL:
            caller, offset = self._read_key(offset)
            if caller is None:
                raise self._make_error(offset, "a caller")
            if _TYPE_BY_CODE[data[offset]] in _TUPLE_TYPES:
                size, reference_index, offset = self._read_tuple_header(offset)
                if size != 4:
                    raise self._make_error(offset, "a caller's 4-tuple")
                arc, offset = self._read_values(offset)
                if reference_index is not None:
                    self._references[reference_index] = arc
            else:
                arc, offset = self._read_scalar(offset)
            callers.append(caller)
            arc_values.append(arc)
        self.callees += [int(function)] * (len(callers) - len(self.callees))
        self.function_values[function] = values
        return offset + 1

    def _read_key(self, offset: int) -> tuple[_FunctionId | None, int]:
        """Read the key at `offset` as a function id, or as None for the sampler's marker."""
        if self._data[offset] == _TYPE_REF:
            function, end = self._read_scalar(offset)
            if type(function) is not _FunctionId:
                raise self._make_error(end - 1, "a function")
            return function, end
        size, reference_index, offset = self._read_tuple_header(offset)
        file, offset = self._read_scalar(offset)
        if size == 1 and file == _SAMPLED_MARKER:
            return None, offset
        line, offset = self._read_scalar(offset)
        name, offset = self._read_scalar(offset)
        if size != 3 or type(file) is not str or type(line) is not int or type(name) is not str:
            raise self._make_error(offset - 1, "a file, a line and a name")
        function = self.function_ids.setdefault(
            (file, line, name), _FunctionId(len(self.function_ids))
        )
        if reference_index is not None:
            self._references[reference_index] = function
        return function, offset

    def _read_values(self, offset: int) -> tuple[tuple[Any, ...], int]:
        """Read the two counts and two times at `offset`."""
        type1, first_count, type2, second_count, type3, self_time, type4, total = (
            _COMMON_VALUES_STRUCT.unpack_from(self._data, offset)
        )
        # Small integers are marshaled as references, so nearly all values have this layout.
        if type1 == type2 == _TYPE_REF and type3 == type4 == _TYPE_FLOAT:
            references = self._references
            if first_count < len(references) > second_count:
                return (
                    references[first_count],
                    references[second_count],
                    self_time,
                    total,
                ), offset + _COMMON_VALUES_STRUCT.size
        first_count, offset = self._read_scalar(offset)
        second_count, offset = self._read_scalar(offset)
        self_time, offset = self._read_scalar(offset)
        total, offset = self._read_scalar(offset)
        return (first_count, second_count, self_time, total), offset

    def _read_tuple_header(self, offset: int) -> tuple[int, int | None, int]:
        """Read the size of the tuple at `offset`, and reserve its reference index if it has one."""
        code, reference_index = self._data[offset], None
        if code >= _FLAG_REF:
            reference_index = len(self._references)
            self._references.append(None)
        if (type_code := _TYPE_BY_CODE[code]) == _TYPE_SMALL_TUPLE:
            return self._data[offset + 1], reference_index, offset + 2
        if type_code == _TYPE_TUPLE:
            return _unpack_size(self._data, offset)[0], reference_index, offset + 5
        raise self._make_error(offset, "a tuple")

    def _read_dict_header(self, offset: int) -> int:
        if _TYPE_BY_CODE[code := self._data[offset]] != _TYPE_DICT:
            raise self._make_error(offset, "a function's callers")
        if code >= _FLAG_REF:
            self._references.append(None)
        return offset + 1

    def _read_scalar(self, offset: int) -> tuple[Any, int]:
        """Read the number, string or reference at `offset`."""
        data = self._data
        value: Any
        if (code := data[offset]) == _TYPE_REF:
            (index,) = _unpack_size(data, offset)
            if index >= len(self._references):
                raise self._make_error(offset + 4, "a reference to an earlier value")
            return self._references[index], offset + 5
        if number_struct := _NUMBER_STRUCTS.get(type_code := _TYPE_BY_CODE[code]):
            value, end = number_struct.unpack_from(data, offset)[0], offset + number_struct.size
        elif type_code in _SHORT_STRING_TYPES:
            value, end = self._read_string(offset + 2, data[offset + 1])
        else:
            value, end = self._read_uncommon_scalar(offset, type_code)
        if code >= _FLAG_REF:
            self._references.append(value)
        return value, end

    def _read_uncommon_scalar(self, offset: int, type_code: str) -> tuple[Any, int]:
        """Read the boolean, long string, Python 2 string or long integer at `offset`."""
        (size,) = _unpack_size(self._data, offset)
        if type_code == _TYPE_TRUE:
            return True, offset + 1
        if type_code == _TYPE_CODE:
            raise CodeObjectError
        if type_code in _STRING_TYPES:
            text, end = self._read_string(offset + 5, size)
            if type_code == _TYPE_INTERNED:
                self._python2_strings.append(text)
            return text, end
        if type_code == _TYPE_STRING_REF and size < len(self._python2_strings):
            return self._python2_strings[size], offset + 5
        if type_code == _TYPE_LONG and size <= _MAX_DIGIT_COUNT:
            digits = Struct(f"<{size}H").unpack_from(self._data, offset + 5)
            return sum(
                digit << _DIGIT_BITS * i for i, digit in enumerate(digits)
            ), offset + 5 + 2 * size
        raise self._make_error(offset, "a number or a string")

    def _read_string(self, start: int, size: int) -> tuple[str, int]:
        if start + size > self._size:
            raise EOFError
        return decode_name(self._data[start : start + size]), start + size

    def _make_error(self, offset: int, expected: str) -> Exception:
        """Return the error for a value other than `expected`, or EOFError past the end."""
        if offset >= self._size:
            return EOFError()
        return ValueError(f"expected {expected} near byte {offset:,}")
