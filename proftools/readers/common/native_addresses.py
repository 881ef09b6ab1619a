"""Symbolization for formats that store a module and an offset instead of a function's name."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from proftools.model.frames import Frame
from proftools.readers.common.source import ReadOptions
from proftools.symbols.binaries import ModuleIdentity
from proftools.symbols.symbolizer import Symbolizer

type FileLocation = tuple[ModuleIdentity, int]
"""A module, and the offset of an instruction in its file."""


def create_symbolizer(options: ReadOptions, recorded_by: float | None = None) -> Symbolizer:
    """Return a symbolizer for `options` that rejects binaries newer than `recorded_by`."""
    return Symbolizer(
        options.symbol_dirs,
        options.sysroot,
        recorded_by=recorded_by,
        lines=options.lines,
        inline=bool(options.inline),
        addresses=options.addresses,
        debuginfod=options.debuginfod,
    )


def symbolize_locations[Key](
    symbolizer: Symbolizer, locations: dict[Key, FileLocation]
) -> dict[Key, Sequence[Frame]]:
    """Return the frames at each of `locations`, outermost first."""
    keys_by_module = defaultdict(list)
    for key, (module, _) in locations.items():
        keys_by_module[module].append(key)
    file_offsets = {
        module: np.array([locations[key][1] for key in keys], np.uint64)
        for module, keys in keys_by_module.items()
    }
    return {
        key: result.frame_lists[list_id]
        for module, result in symbolizer.symbolize_modules(file_offsets).items()
        for key, list_id in zip(keys_by_module[module], result.ids.tolist(), strict=True)
    }
