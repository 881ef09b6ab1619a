"""Conversion of the frame and function tables to frames, and symbolization of addresses."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from proftools.arrays.interner import Interner
from proftools.formats.validation import INTEGER_LIMIT
from proftools.model.frames import Frame, classify_module, intern_frame_lists, make_unknown_frame
from proftools.model.profile import ProfileData
from proftools.readers.common.script_frames import make_script_frame
from proftools.readers.common.source import ReadOptions
from proftools.readers.firefox.columns import get_entry, get_optional_value
from proftools.readers.firefox.schema import (
    FrameTable,
    FuncTable,
    Library,
    OptionalInts,
    ResourceTable,
    SourceTable,
    Tables,
)
lazy from proftools.readers.common.native_addresses import create_symbolizer, symbolize_locations
lazy from proftools.symbols.binaries import ModuleIdentity

_ADDRESS_NAME = re.compile(r"0x[\da-f]+")
_FRAME_IS_INLINED, _FRAME_HAS_ADDRESS, _FRAME_HAS_LINE = 1 << 0, 1 << 1, 1 << 4
_FUNC_HAS_RESOURCE, _FUNC_HAS_SOURCE = 1 << 2, 1 << 3
_FUNC_HAS_LINE, _FUNC_HAS_COLUMN = 1 << 4, 1 << 5


class FrameConverter:
    """A converter of frame tables. Addresses stay placeholders until `symbolize` is called."""

    def __init__(self, options: ReadOptions) -> None:
        self._options = options
        self._libraries: Interner[tuple[str, str | None]] = Interner()
        """The path and build id of each library. A placeholder's disambiguator is its index."""

    def convert_tables(self, tables: Tables, json_path: str) -> list[Frame]:
        """Return a frame for each row of the frame table in `tables`, which are at `json_path`."""
        frames, funcs = tables.frame_table, tables.func_table
        if frames is None or funcs is None:
            raise ValueError(f"{json_path} lacks frameTable or funcTable")
        frames, funcs = _apply_frame_flags(frames), _apply_func_flags(funcs)
        resources = tables.resource_table or ResourceTable()
        functions = [
            _convert_function(tables, funcs, row, json_path) for row in range(len(funcs.name))
        ]
        result = []
        for row, func in enumerate(frames.func):
            frame = get_entry(f"{json_path}.frameTable.func", functions, func)
            library_index = get_optional_value(frames.lib, row)
            if library_index is None:
                resource = get_optional_value(funcs.resource, func)
                library_index = get_optional_value(resources.lib, resource)
            if library_index is not None:
                library = get_entry(f"{json_path} lib", tables.libs or (), library_index)
                address = get_optional_value(frames.address, row)
                frame = self._make_native_frame(frame, library, address)
            if self._options.lines and (line := get_optional_value(frames.line, row)):
                frame = frame._replace(line=line if line < INTEGER_LIMIT else None)
            if get_optional_value(frames.inline_depth, row):
                frame = frame._replace(inlined=True)
            result.append(frame)
        return result

    def _make_native_frame(self, function: Frame, library: Library, address: int | None) -> Frame:
        """Return the frame of `function` in `library`, or a placeholder for `address`."""
        path = library.path or library.name
        kind = classify_module(path)
        if address is None or not _ADDRESS_NAME.fullmatch(function.name):
            return Frame(function.name, path or None, kind, file=function.file)
        if address >= INTEGER_LIMIT >> 1:
            raise ValueError(f"frameTable.address must be less than 2**63, got {address}")
        library_id = self._libraries[path, library.code_id]
        return make_unknown_frame(path, kind, address)._replace(disambiguator=library_id)

    def symbolize(self, profile: ProfileData) -> ProfileData:
        """Replace the placeholders in `profile` by the functions at their addresses."""
        options, libraries = self._options, list(self._libraries)
        frame_lists: list[Sequence[Frame]] = [(frame,) for frame in profile.frames]
        ids_by_library = defaultdict(list)
        for frame_id, frame in enumerate(profile.frames):
            if frame.address is not None:
                ids_by_library[libraries[frame.disambiguator]].append(frame_id)
                frame_lists[frame_id] = (make_unknown_frame(frame.module, frame.kind),)
        if not ids_by_library:
            return profile
        symbolizer = create_symbolizer(options)
        locations = {}
        for (path, build_id), frame_ids in ids_by_library.items():
            # Without a build id, a file at that path could be any other build.
            if not (build_id and re.fullmatch(r"[\da-fA-F]+", build_id)) or "\0" in path:
                continue
            module = ModuleIdentity(path, build_id.lower())
            elf = symbolizer.open_binary(module)
            if elf is not None and elf.load_segments:
                addresses = np.array([profile.frames[i].address for i in frame_ids], np.uint64)
                addresses += np.uint64(elf.load_segments[0].address)
                offsets = elf.compute_file_offsets(addresses).tolist()
                for frame_id, offset in zip(frame_ids, offsets, strict=True):
                    locations[frame_id] = module, offset
        for frame_id, frame_list in symbolize_locations(symbolizer, locations).items():
            frame_lists[frame_id] = frame_list
        frames, id_lists = intern_frame_lists(frame_lists)
        profile = replace(profile, frames=frames, body=profile.stacks.expand_frames(id_lists))
        return profile.with_notes(*symbolizer.notes)


def _convert_function(tables: Tables, funcs: FuncTable, row: int, json_path: str) -> Frame:
    """Return the frame for `row` of `funcs`, which belong to `tables` at `json_path`."""

    def get_string(column: OptionalInts, index: int | None) -> str | None:
        string_index = get_optional_value(column, index)
        if string_index is None:
            return None
        return get_entry(f"{json_path}.funcTable", tables.string_array or (), string_index)

    name = get_entry(f"{json_path}.funcTable.name", tables.string_array or (), funcs.name[row])
    source = get_optional_value(funcs.source, row)
    file = get_string(funcs.file_name, row)
    file = file or get_string((tables.sources or SourceTable()).filename, source)
    if file:
        line = get_optional_value(funcs.line_number, row)
        return make_script_frame(name, file, line, get_optional_value(funcs.column_number, row))
    resource = get_optional_value(funcs.resource, row)
    module = get_string((tables.resource_table or ResourceTable()).name, resource)
    return Frame(name or "(anonymous)", module or None, "other")


def _mask_column(column: OptionalInts, flags: list[int], mask: int) -> OptionalInts:
    """Return `column` with None in each row whose `flags` lack the bit `mask`."""
    return [value if bits & mask else None for value, bits in zip(column, flags, strict=False)]


def _apply_frame_flags(table: FrameTable) -> FrameTable:
    """Convert `table` to the layout that has null instead of flags."""
    if table.flags is None:
        return table
    return FrameTable(
        table.func,
        address=_mask_column(table.address, table.flags, _FRAME_HAS_ADDRESS),
        line=_mask_column(table.line, table.flags, _FRAME_HAS_LINE),
        inline_depth=[bits & _FRAME_IS_INLINED for bits in table.flags],
        lib=_mask_column(table.lib, table.flags, _FRAME_HAS_ADDRESS),
    )


def _apply_func_flags(table: FuncTable) -> FuncTable:
    """Convert `table` to the layout that has null instead of flags."""
    if table.flags is None:
        return table
    return FuncTable(
        table.name,
        resource=_mask_column(table.resource, table.flags, _FUNC_HAS_RESOURCE),
        source=_mask_column(table.source, table.flags, _FUNC_HAS_SOURCE),
        line_number=_mask_column(table.line_number, table.flags, _FUNC_HAS_LINE),
        column_number=_mask_column(table.column_number, table.flags, _FUNC_HAS_COLUMN),
    )
