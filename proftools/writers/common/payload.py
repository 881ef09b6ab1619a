"""Encoding of the data that a page's script reads: JSON, with numpy arrays as binary columns."""

import base64
import json
import zlib
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from proftools.analysis.stack_paths import SortedPaths
from proftools.arrays.front_coding import FrontCodedRows, front_code_rows

type JsonObject = dict[str, Any]
"""It may contain arrays of uint16, int32 or float64, which become typed arrays."""

# Higher levels take several times as long on call trees, and save a tenth.
_COMPRESSION_LEVEL = 4
_COLUMN_ALIGNMENT = 8


class Payload(NamedTuple):
    """Two deflated parts in base64, in which nothing can be interpreted as markup."""

    description: str
    columns: str


def encode_payload(data: JsonObject) -> Payload:
    """Encode `data` for `decodePayload` in assets/payload.js."""
    columns = bytearray()

    def append_column(array: NDArray[Any]) -> JsonObject:
        # A typed array must start at a multiple of its item size.
        columns.extend(bytes(-len(columns) % _COLUMN_ALIGNMENT))
        offset = len(columns)
        columns.extend(array.astype(array.dtype.newbyteorder("<"), copy=False).tobytes())
        return {"column": array.dtype.str[1:], "offset": offset, "length": len(array)}

    description = json.dumps(data, default=append_column, allow_nan=False, separators=(",", ":"))
    return Payload(_compress_to_base64(description.encode()), _compress_to_base64(columns))


def _compress_to_base64(data: bytes | bytearray) -> str:
    return base64.b64encode(zlib.compress(data, _COMPRESSION_LEVEL)).decode()


def encode_paths(paths: SortedPaths) -> JsonObject:
    """Encode each of `paths` as the labels that it adds to a prefix of the previous one.

    A;B;C, A;B;D and A;E give `shared` [0, 2, 1], `added` [3, 1, 1] and `labels` A B C D E.
    """
    return encode_front_coded_paths(front_code_rows(paths.keys, paths.dtype))


def encode_front_coded_paths(paths: FrontCodedRows) -> JsonObject:
    """Return the result of `encode_paths` for `paths` that are already front-coded."""
    labels = paths.suffixes.values
    return {
        "shared": paths.prefix_lengths,
        "added": paths.suffixes.lengths.astype(np.int32),
        "labels": labels.view(">u2" if labels.itemsize == 2 else ">i4"),
    }
