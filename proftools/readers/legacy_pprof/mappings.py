"""The copy of /proc/self/maps that ends each file, and symbolization of stacks with it."""

import re
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from proftools.arrays.types import IntArray
from proftools.model.frames import make_unknown_frame
from proftools.model.names import decode_name
from proftools.readers.common.native_addresses import (
    FileLocation,
    create_symbolizer,
    symbolize_locations,
)
from proftools.readers.common.profile_builder import ProfileBuilder
from proftools.readers.common.source import InputStream, ReadOptions
from proftools.symbols.binaries import ModuleIdentity

MISSING_MAPPINGS_NOTE = "the file is truncated before its list of mappings, so nothing has a name"

# 557bdc697000-557bdc698000 r-xp 00001000 fe:00 2728090      /usr/bin/app
_MAPPING = re.compile(
    rb"([\da-f]{1,16})-([\da-f]{1,16})\s++[-r][-w][-x][-ps]\s++([\da-f]{1,15})\s++\S++"
    rb"\s++(\d{1,20})\s*+([^\0]*+)"
)
_MAX_MAPPING_BYTES = 1 << 60


class Mapping(NamedTuple):
    """The addresses from `start` up to `end`, which hold `module` from `file_offset` on."""

    start: int
    end: int
    file_offset: int
    module: ModuleIdentity


def parse_mapping(line: bytes) -> Mapping | None:
    """Parse `line`, or return None if it is not a mapping."""
    match = _MAPPING.fullmatch(line.strip())
    if match is None:
        return None
    start, end, file_offset = (int(field, 16) for field in match.group(1, 2, 3))
    path = decode_name(match[5])
    module = ModuleIdentity(path, inode=int(match[4]))
    return Mapping(start, min(end, start + _MAX_MAPPING_BYTES), file_offset, module)


def add_address_stacks(
    builder: ProfileBuilder,
    stacks: Sequence[Sequence[int]],
    mappings: Iterable[Mapping],
    source: InputStream,
    options: ReadOptions,
) -> tuple[IntArray, list[str]]:
    """Add `stacks` of instruction addresses, innermost first, and return their nodes and notes.

    The files have no build ids, so a binary is checked by its inode and modification time.
    """
    mappings = sorted(mappings, key=lambda mapping: mapping.start)
    starts = [mapping.start for mapping in mappings]
    addresses = dict.fromkeys(chain.from_iterable(stacks))
    locations: dict[int, FileLocation] = {}
    for address in addresses:
        index = bisect_right(starts, address) - 1
        if index >= 0 and address < (mapping := mappings[index]).end and mapping.module.path:
            locations[address] = mapping.module, address - mapping.start + mapping.file_offset
    symbolizer = create_symbolizer(options, source.modification_time)
    frames_by_address = symbolize_locations(symbolizer, locations)
    unknown = (make_unknown_frame(None),)
    ids_by_address = {
        address: list(map(builder.intern_frame, frames_by_address.get(address, unknown)))
        for address in addresses
    }
    nodes = [
        builder.tree.add_stack(
            chain.from_iterable(map(ids_by_address.__getitem__, reversed(stack)))
        )
        for stack in stacks
    ]
    return np.array(nodes, np.int32), symbolizer.notes
