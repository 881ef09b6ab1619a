"""Make an input with ten times the samples or functions of another.

usage: python -m benchmarks.tenfold INPUT OUTPUT
"""

import gzip
import json
import marshal
import struct
import sys
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

lazy from proftools.formats.pprof import build_message_class

_SCALE_FACTOR = 10


def _repeat_body(data: bytes, header_size: int = 0) -> Iterable[bytes]:
    return [data[:header_size], *[data[header_size:]] * _SCALE_FACTOR]


def _scale_perf_data(data: bytes) -> Iterable[bytes]:
    """Repeat the data section of `data`, and shift the offsets of the feature sections after it."""
    start, size = struct.unpack_from("<QQ", data, 40)
    end = start + size
    head, tail = bytearray(data[:start]), bytearray(data[end:])
    struct.pack_into("<Q", head, 48, size * _SCALE_FACTOR)
    for offset in range(0, 16 * int.from_bytes(data[72:104]).bit_count(), 16):
        struct.pack_into(
            "<Q",
            tail,
            offset,
            struct.unpack_from("<Q", tail, offset)[0] + size * (_SCALE_FACTOR - 1),
        )
    return [bytes(head), *_repeat_body(data[start:end]), bytes(tail)]


def _scale_json(data: bytes, key: str) -> Iterable[bytes]:
    document = json.loads(data)
    document.pop("proftools", None)
    document[key] *= _SCALE_FACTOR
    return [json.dumps(document, separators=(",", ":")).encode()]


def _scale_pprof(data: bytes) -> Iterable[bytes]:
    message = build_message_class().FromString(gzip.decompress(data))
    message.ClearField("extras")
    message.sample.extend(list(message.sample) * (_SCALE_FACTOR - 1))
    return [gzip.compress(message.SerializeToString(), 3)]


def _scale_pstats(data: bytes) -> Iterable[bytes]:
    """Copy the functions in `data`, with distinct file names for each copy."""
    stats, copies = marshal.loads(data), {}
    for copy in range(_SCALE_FACTOR):
        renamed_keys = {key: (sys.intern(f"{copy}/{key[0]}"), *key[1:]) for key in stats}
        for key, (*values, callers) in stats.items():
            copies[renamed_keys[key]] = (
                *values,
                {renamed_keys.get(caller, caller): arc for caller, arc in callers.items()},
            )
    return [marshal.dumps(copies)]


# A gprof report and Sysprof's XML number their entries throughout, so they cannot be repeated.
SCALER_BY_SUFFIX: dict[str, Callable[[bytes], Iterable[bytes]]] = {
    **dict.fromkeys(
        (".txt", ".folded", ".callgrind", ".dtrace", ".bpftrace", ".bcc", ".sample", ".jfr"),
        _repeat_body,
    ),
    ".data": _scale_perf_data,
    ".syscap": partial(_repeat_body, header_size=256),
    ".gmon": partial(_repeat_body, header_size=20),
    ".speedscope.json": partial(_scale_json, key="profiles"),
    ".gprof2dot.json": partial(_scale_json, key="events"),
    ".pb.gz": _scale_pprof,
    ".pstats": _scale_pstats,
}

if __name__ == "__main__":
    source, target = map(Path, sys.argv[1:])
    (scale,) = (
        scaler for suffix, scaler in SCALER_BY_SUFFIX.items() if source.name.endswith(suffix)
    )
    with target.open("wb") as out:
        out.writelines(scale(source.read_bytes()))
