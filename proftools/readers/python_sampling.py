"""Reader for the `--binary` output of CPython's `profiling.sampling`.

A header is followed by the sample records, which may be compressed, then the tables of strings
and frames, optional statistics, and a footer. Each record changes the last stack of its thread.
"""

import io
import struct
from array import array
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple
lazy from compression import zstd

import numpy as np

from proftools import limits
from proftools.arrays.types import IntArray
from proftools.model.frames import Frame
from proftools.model.profile import ProfileData
from proftools.model.stacks import Samples, Thread
from proftools.readers.common.byte_cursor import ByteCursor
from proftools.readers.common.call_tree import NO_FRAME, ROOT_NODE
from proftools.readers.common.documents import translate_decode_errors
from proftools.readers.common.profile_builder import ProfileBuilder
from proftools.readers.common.script_frames import rank_disambiguators
from proftools.readers.common.source import InputStream, ReadOptions

_BYTE_ORDERS = frozendict({b"HCAT": "<", b"TACH": ">"})
_HEADER_LAYOUT = "4xI4xQQQ4xQQII"
_HEADER_BYTES = 64
_FOOTER_LAYOUT = "IIQ16x"
_FOOTER_BYTES = 32
_STATISTICS_LAYOUT = "16xd16x8s8x"
_STATISTICS_BYTES = 56
_THREAD_KEY_BYTES = 12
_VERSION = 1
_UNCOMPRESSED, _ZSTD = range(2)
_REPEAT, _FULL, _SHARED_SUFFIX, _POP_PUSH = range(4)
_HAS_GIL, _ON_CPU, _CPU_UNKNOWN, _REQUESTS_GIL = 1, 2, 4, 8
_MODE_MASK = 7
# These modes record only the matching samples. The other modes record all of them.
_FILTERED_MODES = frozendict({2: "cpu", 3: "gil", 5: "exception"})
_MICROSECOND_LIMIT = (1 << 62) // 1000
_MIN_NOTED_FAILURE_PERCENTAGE = 5
# The profiler's own launcher, which `replay` omits too.
_LAUNCHER_FILE = "_sync_coordinator.py"


class _Header(NamedTuple):
    version: int
    start_microseconds: int
    interval_microseconds: int
    sample_count: int
    strings_offset: int
    frames_offset: int
    compression: int
    configuration: int


@dataclass(slots=True)
class _ThreadState:
    index: int
    microseconds: int
    nodes: list[int] = field(default_factory=lambda: [ROOT_NODE])
    """The node of each prefix of the thread's last stack, starting with the empty one."""


def read_python_sampling(source: InputStream, options: ReadOptions) -> ProfileData:
    """Read `source`. Each sample weighs one sampling interval."""
    data = source.read_all()
    builder = ProfileBuilder(source, keep_times=options.times)
    with translate_decode_errors(source, "profiling.sampling data"):
        byte_order = _BYTE_ORDERS.get(data[:4])
        if byte_order is None:
            raise ValueError(f"expected b'HCAT' at offset 0, got {data[:4]!r}")
        footer = data[_HEADER_BYTES:][-_FOOTER_BYTES:].rjust(_FOOTER_BYTES, b"\0")
        string_count, frame_count, file_size = struct.unpack(byte_order + _FOOTER_LAYOUT, footer)
        if file_size != len(data):
            raise source.make_error(
                f"is truncated at {len(data):,} bytes, and its function names were at the end; "
                "copy or record it again"
            )
        header = _Header(*struct.unpack_from(byte_order + _HEADER_LAYOUT, data))
        _validate_header(header, len(data))
        frames = _read_frames(data, header, string_count, frame_count, keep_lines=options.lines)
        frame_ids = [NO_FRAME if frame is None else builder.intern_frame(frame) for frame in frames]
        records = _decompress_records(data, header)
        samples, statuses = _read_samples(records, header, byte_order, frame_ids, builder)
        del records
        _add_metrics(builder, header, samples, statuses)
        profile = rank_disambiguators(builder.build())
    if not len(profile.samples):
        raise source.make_error("contains no samples; record for longer")
    return profile.with_notes(*_describe_failures(data, byte_order))


def _validate_header(header: _Header, file_size: int) -> None:
    if header.version != _VERSION:
        raise ValueError(f"version must be {_VERSION}, got {header.version}")
    if not _HEADER_BYTES <= header.strings_offset <= header.frames_offset <= file_size:
        raise ValueError(
            f"the table offsets must ascend from {_HEADER_BYTES} to {file_size}, "
            f"got {header.strings_offset} and {header.frames_offset}"
        )
    if not 0 < header.interval_microseconds < _MICROSECOND_LIMIT:
        raise ValueError(f"the interval is out of range: {header.interval_microseconds} µs")
    if header.sample_count > limits.MAX_PYTHON_SAMPLES:
        raise ValueError(
            f"{header.sample_count:,} samples exceed the limit of {limits.MAX_PYTHON_SAMPLES:,}"
        )


def _read_frames(
    data: bytes, header: _Header, string_count: int, frame_count: int, *, keep_lines: bool
) -> Iterator[Frame | None]:
    """Yield each entry of the frame table, or None for a frame of the profiler itself."""
    cursor = ByteCursor(data, header.strings_offset)
    try:
        strings = [
            cursor.read_bytes(cursor.read_count()).decode("utf-8", "backslashreplace")
            for _ in range(string_count)
        ]
        cursor.offset = header.frames_offset
        for _ in range(frame_count):
            file, name = strings[cursor.read_varint()], strings[cursor.read_varint()]
            # The line is zigzag-encoded, so an odd value is negative, which means unknown.
            encoded_line = cursor.read_varint()
            line = 0 if encoded_line % 2 else encoded_line // 2 % (1 << 31)
            # Skip the end line, the column, the end column and the opcode.
            for _ in range(3):
                cursor.read_varint()
            cursor.read_byte()
            if file.endswith(_LAUNCHER_FILE):
                yield None
            elif file == "~":  # <GC> or <native>
                yield Frame(name, kind="other")
            else:
                frame = Frame(name, file, "other", file=file)
                if name.endswith("<lambda>"):
                    # Only its line distinguishes a lambda from the others in its scope.
                    frame = frame._replace(disambiguator=line)
                yield frame._replace(line=line) if keep_lines and line else frame
    except IndexError as error:
        raise ValueError(f"table entry before offset {cursor.offset}: {error}") from error


def _decompress_records(data: bytes, header: _Header) -> bytes:
    records = data[_HEADER_BYTES : header.strings_offset]
    if header.compression == _UNCOMPRESSED or not records:
        return records
    if header.compression != _ZSTD:
        raise ValueError(f"compression must be 0 or 1, got {header.compression}")
    output = io.BytesIO()
    try:
        with zstd.open(io.BytesIO(records)) as stream:
            while block := stream.read(1 << 20):
                output.write(block)
                if output.tell() > limits.MAX_BUFFERED_INPUT_BYTES:
                    gibibytes = limits.MAX_BUFFERED_INPUT_BYTES >> 30
                    raise ValueError(f"the samples exceed the limit of {gibibytes} GiB")
    except (zstd.ZstdError, EOFError) as error:
        raise ValueError(f"samples at offset {_HEADER_BYTES}: {error}") from error
    return output.getvalue()


def _read_samples(
    records: bytes, header: _Header, byte_order: str, frame_ids: list[int], builder: ProfileBuilder
) -> tuple[Samples, IntArray]:
    """Return the samples in `records`, and the status flags of each."""
    cursor = ByteCursor(records)
    threads: dict[bytes, _ThreadState] = {}
    nodes, thread_indices, times, statuses = array("i"), array("i"), array("q"), array("B")
    while (record_offset := cursor.offset) < len(records):
        try:
            thread_key = cursor.read_bytes(_THREAD_KEY_BYTES)
            thread = threads.get(thread_key)
            if thread is None:
                (tid,) = struct.unpack_from(byte_order + "q", thread_key)
                index = builder.intern_thread(Thread(tid=tid))
                thread = threads[thread_key] = _ThreadState(index, header.start_microseconds)
            encoding = cursor.read_byte()
            count = cursor.read_count() if encoding == _REPEAT else 1
            if len(times) + count > header.sample_count:
                raise ValueError(f"the header declares only {header.sample_count} samples")
            for _ in range(count):
                thread.microseconds += cursor.read_varint()
                times.append(thread.microseconds)
                statuses.append(cursor.read_byte())
            if thread.microseconds >= _MICROSECOND_LIMIT:
                raise ValueError(f"the time is out of range: {thread.microseconds} µs")
            if encoding != _REPEAT:
                _update_stack(cursor, encoding, thread.nodes, frame_ids, builder)
        except (IndexError, ValueError, OverflowError) as error:
            raise ValueError(f"record at offset {record_offset} of the samples: {error}") from error
        nodes.extend([thread.nodes[-1]] * count)
        thread_indices.extend([thread.index] * count)
    if len(times) != header.sample_count:
        raise ValueError(f"the header declares {header.sample_count} samples, got {len(times)}")
    samples = Samples(
        np.frombuffer(nodes, np.int32),
        np.frombuffer(thread_indices, np.int32),
        np.full(len(times), header.interval_microseconds * 1000),
        np.frombuffer(times, np.int64) * 1000,
    )
    return samples, np.frombuffer(statuses, np.uint8)


def _update_stack(
    cursor: ByteCursor,
    encoding: int,
    nodes: list[int],
    frame_ids: list[int],
    builder: ProfileBuilder,
) -> None:
    """Apply the stack change at `cursor` to `nodes`, which is `_ThreadState.nodes`."""
    depth = len(nodes) - 1
    if encoding == _FULL:
        shared_count = 0
    elif encoding == _SHARED_SUFFIX:
        shared_count = cursor.read_varint()
    elif encoding == _POP_PUSH:
        shared_count = depth - cursor.read_varint()
    else:
        raise ValueError(f"encoding must be at most {_POP_PUSH}, got {encoding}")
    if not 0 <= shared_count <= depth:
        raise ValueError(f"it keeps {shared_count} frames of a stack of {depth}")
    del nodes[shared_count + 1 :]
    new_count = cursor.read_count()
    if shared_count + new_count > limits.MAX_STACK_DEPTH:
        raise ValueError(f"its stack exceeds the limit of {limits.MAX_STACK_DEPTH:,} frames")
    node = nodes[-1]
    for frame_id in reversed([frame_ids[cursor.read_varint()] for _ in range(new_count)]):
        if frame_id != NO_FRAME:
            node = builder.tree.add_child(node, frame_id)
        nodes.append(node)


def _add_metrics(
    builder: ProfileBuilder, header: _Header, samples: Samples, statuses: IntArray
) -> None:
    """Add each metric that `statuses` determines completely in the recording's mode."""
    # Like `replay`, omit the samples of threads that have no Python frame.
    has_stack = samples.stack != ROOT_NODE
    mode_name = _FILTERED_MODES.get(header.configuration & _MODE_MASK)
    masks = {mode_name or "wall": has_stack}
    if mode_name is None:
        if not (statuses & _CPU_UNKNOWN).any():
            masks["cpu"] = has_stack & (statuses & _ON_CPU != 0)
        masks["gil"] = has_stack & (statuses & _HAS_GIL != 0)
        masks["gil-wait"] = has_stack & (statuses & _REQUESTS_GIL != 0)
    assert samples.time is not None
    order = np.argsort(samples.time, kind="stable")
    for name, mask in masks.items():
        metric = builder.add_metric(name, "nanoseconds", header.interval_microseconds * 1000)
        metric.add_samples(samples.take(order[mask[order]]))


def _describe_failures(data: bytes, byte_order: str) -> Iterator[str]:
    """Yield a note if the statistics before the footer report many failed samples."""
    offset = len(data) - _FOOTER_BYTES - _STATISTICS_BYTES
    percentage, signature = struct.unpack_from(byte_order + _STATISTICS_LAYOUT, data, offset)
    if signature == b"TACHSTAT" and _MIN_NOTED_FAILURE_PERCENTAGE <= percentage <= 100:
        yield (
            f"the profiler failed to read {percentage:.0f}% of its samples, which are missing "
            "from these times; its --blocking option prevents failures caused by changing stacks"
        )
