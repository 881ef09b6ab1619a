"""Conversion between JSON text and msgspec structs.

msgspec's parser rejects lone surrogates and NaN, which other tools write, so it is used only for
large inputs, in `decode_json`. Its encoder would change the bytes that we write.
"""

import json
import re
import reprlib
from collections.abc import Buffer, Callable
from typing import Any

import msgspec

type Number = int | float
"""A number that stays an exact integer if it is one. msgspec would convert it for `float`."""

# The first two alternatives skip an escaped backslash and a complete surrogate pair.
_SURROGATE_ESCAPE = re.compile(
    r"\\(?:\\|u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w|(u[dD][89a-fA-F][\da-fA-F]{2}))"
)
# Expected `int`, got `str` - at `$.frames.line[3]`
_TYPE_ERROR = re.compile(r"(Expected .*?)(?:, got `\w+`)? - at `\$(.*)`")
_PATH_STEP = re.compile(r"\.(\w+)|\[(\d+)\]")
# The first alternative skips a string.
_NON_FINITE_NUMBER = re.compile(r'("(?:[^"\\]|\\.)*+"?)|NaN|-?Infinity')
_ERROR_OFFSET = re.compile(r"\(byte (\d+)\)")


def parse_json(text: str | bytes, parse_float: Callable[[str], float] | None = None) -> Any:
    r"""Parse `text` into built-in types, passing `parse_float` to `json.loads`.

    No output can encode a lone surrogate, so one becomes its visible escape, such as `\ud800`.
    """
    if isinstance(text, bytes):
        text = text.decode(errors="backslashreplace")
    return json.loads(_SURROGATE_ESCAPE.sub(_escape_lone_surrogate, text), parse_float=parse_float)


def _escape_lone_surrogate(match: re.Match[str]) -> str:
    if match[1] is None:
        return match[0]
    return "\\" + match[0].lower()


def decode_json(
    data: Buffer, schema: Any, json_path: str = "$", *, first_offset: int = 0, first_index: int = 0
) -> Any:
    """Decode `data` directly to the type `schema`. NaN and infinities become null.

    Raise ValueError with the location in the file, in which `data` is at `json_path` and at the
    byte `first_offset`. If `data` is a part of an array, that part starts at `first_index`.
    """
    try:
        return msgspec.json.decode(data, type=schema)
    except ValueError:
        text = bytes(data).decode(errors="replace")
    text = _SURROGATE_ESCAPE.sub(_escape_lone_surrogate, text)
    if "NaN" in text or "Infinity" in text:
        text = _NON_FINITE_NUMBER.sub(lambda match: match[1] or "null", text)
    try:
        # JSON has one number type, so 2.0 is a valid index.
        return msgspec.json.decode(text, type=schema, strict=False)
    except msgspec.ValidationError as error:
        try:
            message = _describe_validation_error(str(error), json.loads(text), "$")
        except ValueError, LookupError:
            message = str(error)
        message = re.sub(
            r"(?<= at )`?\$(?:\[(\d+)\])?(?=\S*$)",
            lambda match: json_path + (f"[{int(match[1]) + first_index}]" if match[1] else ""),
            message,
        )
        raise ValueError(message if "$" in message else f"{message} at {json_path}") from None
    except msgspec.DecodeError as error:
        raise ValueError(
            _ERROR_OFFSET.sub(lambda match: f"at byte {int(match[1]) + first_offset}", str(error))
        ) from None


def convert_document[Schema](document: Any, schema: type[Schema], json_path: str = "$") -> Schema:
    """Convert the parsed `document`, which is at `json_path` in its file, to `schema`.

    Raise ValueError with the path and the value of the first mismatch.
    """
    try:
        return msgspec.convert(document, schema)
    except msgspec.ValidationError as error:
        raise ValueError(_describe_validation_error(str(error), document, json_path)) from None


def _describe_validation_error(message: str, document: Any, json_path: str) -> str:
    """Add the offending value in `document` to msgspec's `message`, which gives only its type."""
    if match := _TYPE_ERROR.fullmatch(message):
        expectation, path = match.groups()
        value = document
        # msgspec writes a key of a dictionary as `[...]`, so the value is then the dictionary.
        for key, index in _PATH_STEP.findall(path.partition("[...]")[0]):
            value = value[key or int(index)]
        message = f"{expectation}, got {reprlib.repr(value)} at {json_path}{path}"
    message = message.replace(" - at ", " at ").replace("`", "")
    return message[:1].lower() + message[1:]


def encode_json(value: Any, *, compact: bool = True) -> bytes:
    """Serialize `value`, which may contain structs and numpy values, as ASCII JSON.

    Unless `compact`, a space follows each comma and colon.
    """
    document = msgspec.to_builtins(value, enc_hook=_convert_to_builtin)
    return json.dumps(document, separators=(",", ":") if compact else None).encode()


def _convert_to_builtin(value: Any) -> Any:
    """Convert `value`, a numpy scalar or any sequence, to a type that JSON supports."""
    return value.tolist() if hasattr(value, "tolist") else list(value)
