"""Parsing and error reporting for inputs that are decoded in one piece."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
lazy import json

from proftools.readers.common.source import InputStream
lazy from proftools.formats.typed_json import parse_json

PARSE_ADVICE = "omit -f if you gave it, or else export the profile again"

_MAX_PROBLEM_LENGTH = 200


@contextmanager
def translate_decode_errors(source: InputStream, format: str) -> Iterator[None]:
    """Convert errors caused by invalid values in `source` to an InputError that names `format`.

    A TypeError propagates: types are validated first, so it indicates a bug in the reader.
    """
    try:
        yield
    except (ValueError, LookupError, OverflowError, RecursionError) as error:
        problem = f"missing key {error}" if isinstance(error, KeyError) else str(error)
        raise source.make_error(
            f"is not valid {format} ({problem[:_MAX_PROBLEM_LENGTH]}); {PARSE_ADVICE}"
        ) from error


def parse_json_object(source: InputStream, text: str) -> dict[str, Any]:
    """Parse `text`, the content of `source`. Call this inside `translate_decode_errors`."""
    text = text.rstrip()
    try:
        document = parse_json(text, parse_float=_parse_number)
    except json.JSONDecodeError as error:
        if error.pos and not text.endswith("}") and error.msg != "Extra data":
            raise source.make_error(
                "is truncated, so its JSON cannot be parsed; export it again"
            ) from None
        raise source.make_error(
            f"is not JSON at line {error.lineno}, column {error.colno} ({error.msg.lower()}); "
            f"remove any text around the JSON, {PARSE_ADVICE}"
        ) from None
    if not isinstance(document, dict):
        raise ValueError(f"expected a JSON object, got {type(document).__name__}")
    return document


def _parse_number(text: str) -> float:
    """Parse `text`, as an int if possible. JSON has one number type, so 2.0 is a valid index."""
    number = float(text)
    return int(number) if number.is_integer() else number
