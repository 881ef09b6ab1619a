"""Reader for the CPU profiles of gperftools, which consist of machine words.

0, 3, 0, PERIOD, 0          the header, with the period in microseconds
COUNT, DEPTH, ADDRESS...    one record for each stack, innermost address first
0, 1, 0                     the trailer, after which the mappings follow as text
"""

import struct

import numpy as np

from proftools import limits
from proftools.model.profile import ProfileData
from proftools.model.stacks import Samples
from proftools.readers.common.builder import convert_to_weights
from proftools.readers.common.documents import translate_decode_errors
from proftools.readers.common.profile_builder import ProfileBuilder
from proftools.readers.common.source import InputStream, ReadOptions
from proftools.readers.legacy_pprof.mappings import (
    MISSING_MAPPINGS_NOTE,
    add_address_stacks,
    parse_mapping,
)

_HEADER_WORD_COUNT = 5
_NANOSECONDS_PER_MICROSECOND = 1000
_MAX_SAMPLE_COUNT = 1 << 40


def read_gperftools_cpu(source: InputStream, options: ReadOptions) -> ProfileData:
    """Read `source`, whose word size and byte order follow from its header."""
    data = source.read_all()
    builder = ProfileBuilder(source)
    with translate_decode_errors(source, "gperftools CPU profile data"):
        byte_order, word_code, period = _parse_header(data)
        counts, mappings_offset = _parse_records(data, byte_order, word_code)
        weights = convert_to_weights("cpu", [count * period for count in counts.values()])
    if not counts:
        raise source.make_error("contains no samples; record for longer, and let the program exit")
    mappings = list(filter(None, map(parse_mapping, data[mappings_offset:].splitlines())))
    stacks = [_convert_return_addresses(stack) for stack in counts]
    nodes, notes = add_address_stacks(builder, stacks, mappings, source, options)
    sample_counts = np.array(list(counts.values()), np.int64)
    builder.add_metric("cpu", "nanoseconds").add_samples(
        Samples(nodes, np.zeros_like(nodes), weights, None, sample_counts)
    )
    profile = builder.build().with_notes(*notes)
    return profile if mappings else profile.with_truncation(MISSING_MAPPINGS_NOTE)


def _parse_header(data: bytes) -> tuple[str, str, int]:
    """Return the `struct` codes of the byte order and of a word, and the period in nanoseconds."""
    for byte_order, word_code in ("<Q", ">Q", "<I", ">I"):
        header = struct.Struct(f"{byte_order}{_HEADER_WORD_COUNT}{word_code}")
        if len(data) >= header.size:
            match header.unpack_from(data):
                case (0, 3, 0, period, 0) if period:
                    return byte_order, word_code, period * _NANOSECONDS_PER_MICROSECOND
    raise ValueError("it must start with the words 0, 3, 0, a period and 0")


def _parse_records(
    data: bytes, byte_order: str, word_code: str
) -> tuple[dict[tuple[int, ...], int], int]:
    """Return the sample count of each stack, and the offset of the text after the trailer."""
    prefix = struct.Struct(f"{byte_order}2{word_code}")
    word_size = prefix.size // 2
    counts: dict[tuple[int, ...], int] = {}
    offset = _HEADER_WORD_COUNT * word_size
    while offset + prefix.size <= len(data):
        count, depth = prefix.unpack_from(data, offset)
        if not 0 < depth <= limits.MAX_STACK_DEPTH or count > _MAX_SAMPLE_COUNT:
            raise ValueError(f"the record at byte {offset} has {count} samples of depth {depth}")
        end = offset + prefix.size + depth * word_size
        if end > len(data):
            break
        stack = struct.unpack_from(f"{byte_order}{depth}{word_code}", data, offset + prefix.size)
        if (count, stack) == (0, (0,)):
            return counts, end
        if count:
            counts[stack] = counts.get(stack, 0) + count
        offset = end
    return counts, len(data)


def _convert_return_addresses(stack: tuple[int, ...]) -> list[int]:
    """Move each address of `stack` but the innermost into its call instruction."""
    leaf, *callers = stack
    # Some unwinders report the interrupted instruction, which the profiler has already stored.
    if callers[:1] == [leaf]:
        del callers[0]
    return [leaf, *(address - 1 for address in callers)]
