"""Symbolization of the locations in a pprof file that have only an address."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from proftools.model.frames import Frame, classify_module
from proftools.readers.common.native_addresses import (
    FileLocation,
    create_symbolizer,
    symbolize_locations,
)
from proftools.readers.common.source import InputStream, ReadOptions
from proftools.symbols.binaries import ModuleIdentity

_MAX_FILE_OFFSET = 1 << 62


def symbolize_unnamed_locations(
    message: Any, strings: Mapping[int, str], source: InputStream, options: ReadOptions
) -> tuple[dict[int, Sequence[Frame]], list[str]]:
    """Return the frames, by id, of the locations in `message` that get a name, and notes.

    A binary must have the mapping's build id or, without one, be older than `source`.
    """
    mappings = {}
    for mapping in message.mapping:
        path, build_id = strings[mapping.filename], strings[mapping.build_id].lower()
        is_file = bool(path) and not path.startswith("[") and "\0" not in path
        # A producer that set has_functions has already looked for the names.
        if is_file and not mapping.has_functions and classify_module(path) == "native":
            # Go's own build ids are not hexadecimal, and are not those of the ELF note.
            module = ModuleIdentity(path, build_id if re.fullmatch(r"[\da-f]+", build_id) else None)
            mappings[mapping.id] = mapping, module
    locations: dict[int, FileLocation] = {}
    for location in message.location:
        if not location.line and location.mapping_id in mappings:
            mapping, module = mappings[location.mapping_id]
            offset = location.address - mapping.memory_start + mapping.file_offset
            is_mapped = mapping.memory_start <= location.address < mapping.memory_limit
            if is_mapped and offset < _MAX_FILE_OFFSET:
                locations[location.id] = module, offset
    symbolizer = create_symbolizer(options, source.modification_time)
    frames_by_id = symbolize_locations(symbolizer, locations)
    named = {key: frames for key, frames in frames_by_id.items() if frames[0].is_symbolized}
    return named, symbolizer.notes
