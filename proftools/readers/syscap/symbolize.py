"""Symbolization of the addresses in a capture that Sysprof recorded.

The sources, in order of precedence, are jitmaps, the embedded symbol table, and then kallsyms or
the binaries. A binary is opened only for information that the capture lacks.
"""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from proftools.arrays.columns import iterate_groups
from proftools.arrays.types import IntArray
from proftools.formats import syscap
from proftools.model.frames import (
    KERNEL_MODULE,
    Frame,
    classify_module,
    is_anonymous_mapping,
    make_unknown_frame,
)
from proftools.readers.common.source import ReadOptions
from proftools.readers.syscap.decoder import DecodedCapture
from proftools.readers.syscap.mounts import HostPathResolver
from proftools.readers.syscap.processes import ProcessHistory
from proftools.readers.syscap.stacks import LocationFrames
from proftools.readers.syscap.symbol_table import EmbeddedSymbolTable
from proftools.symbols.address_space.callchains import (
    KERNEL_SPACE,
    MARKER_FRAME_BY_SPACE,
    LocationTable,
)
from proftools.symbols.binaries import KernelIdentity, ModuleIdentity
lazy from proftools.symbols.symbolizer import SymbolizedAddresses, Symbolizer

# The index of the frame list that holds the unknown frame.
_UNRESOLVED = 0
_MAX_ANCESTORS = 64


class CaptureSymbolizer:
    """Assigns a list of frames to each location of a capture."""

    def __init__(
        self, capture: DecodedCapture, processes: ProcessHistory, options: ReadOptions
    ) -> None:
        self._capture, self._processes, self._options = capture, processes, options
        self._frame_lists: list[Sequence[Frame]] = [(make_unknown_frame(None),)]
        self._list_ids = np.zeros(0, np.int64)
        self._symbolizer: Symbolizer | None = None
        self.notes: list[str] = []
        data = capture.files.read_file(syscap.SYMBOLS_FILE) or b""
        byte_order = capture.reader.byte_order
        # Only the old table, whose ranges include their end, is stored uncompressed.
        includes_end = syscap.SYMBOLS_FILE in capture.files
        try:
            self._table = EmbeddedSymbolTable(data, byte_order, includes_end=includes_end)
        except ValueError as error:
            self._table = EmbeddedSymbolTable(b"", byte_order, includes_end=False)
            self.notes.append(f"the symbol table {error}, so names must come from the binaries")

    def symbolize_locations(self, locations: LocationTable) -> LocationFrames:
        """Return the frames of each of `locations`, whose `space` column holds view ids."""
        self._list_ids = np.full(len(locations.address), _UNRESOLVED)
        for space_id, frame in MARKER_FRAME_BY_SPACE.items():
            self._assign_frames(np.flatnonzero(locations.space == space_id), frame)
        self._apply_jitmaps(locations.address)
        is_unresolved = self._list_ids == _UNRESOLVED
        kernel_rows = np.flatnonzero(is_unresolved & (locations.space == KERNEL_SPACE))
        if len(kernel_rows):
            self._symbolize_kernel(kernel_rows, locations)
        self._symbolize_user(np.flatnonzero(is_unresolved & (locations.space >= 0)), locations)
        if self._symbolizer is not None:
            self.notes += self._symbolizer.notes
        return LocationFrames(self._frame_lists, self._list_ids)

    def _get_symbolizer(self) -> Symbolizer:
        """Return the symbolizer whose notes are reported, creating it on first use."""
        if self._symbolizer is None:
            self._symbolizer = self._create_symbolizer()
        return self._symbolizer

    def _create_symbolizer(self) -> Symbolizer:
        options = self._options
        return Symbolizer(
            options.symbol_dirs,
            options.sysroot,
            lines=options.lines,
            inline=options.optional_inline if options.inline is None else options.inline,
            addresses=options.addresses,
            debuginfod=options.debuginfod,
            recorded_by=self._capture.modification_time,
        )

    def _assign_frames(self, rows: IntArray, *frames: Frame) -> None:
        self._list_ids[rows] = len(self._frame_lists)
        self._frame_lists.append(frames)

    def _merge_symbolized(self, rows: IntArray, symbolized: SymbolizedAddresses) -> None:
        """Assign the frames in `symbolized` to the locations at `rows`.

        A function that the capture names keeps that name, and gains lines and inlined frames.
        """
        current_ids = self._list_ids[rows]
        is_new = current_ids == _UNRESOLVED
        self._list_ids[rows[is_new]] = len(self._frame_lists) + symbolized.ids[is_new]
        self._frame_lists += symbolized.frame_lists
        named_rows = rows[~is_new]
        for id_pair, members in iterate_groups(
            current_ids[~is_new] << 32 | symbolized.ids[~is_new]
        ):
            current_id, symbolized_id = divmod(id_pair, 1 << 32)
            (function,) = self._frame_lists[current_id]
            outer, *inlined = symbolized.frame_lists[symbolized_id]
            function = function._replace(file=outer.file, line=outer.line, address=outer.address)
            self._assign_frames(named_rows[members], function, *inlined)

    def _apply_jitmaps(self, addresses: IntArray) -> None:
        """Resolve the synthetic jitmap `addresses`, which are valid in every process."""
        name_by_address = self._capture.jit_name_by_address
        jit_addresses = np.fromiter(name_by_address, np.uint64, len(name_by_address))
        rows = np.flatnonzero(np.isin(addresses, jit_addresses))
        for address, members in iterate_groups(addresses[rows]):
            self._assign_frames(rows[members], Frame(name_by_address[address], kind="jit"))

    def _assign_table_names(
        self, rows: IntArray, name_offsets: IntArray, module: str | None
    ) -> None:
        """Assign the table's names at `name_offsets` to `rows`, as functions of `module`."""
        for name_offset, members in iterate_groups(name_offsets):
            if name := self._table.get_name(name_offset):
                self._assign_frames(rows[members], Frame(name, module, classify_module(module)))

    def _symbolize_kernel(self, rows: IntArray, locations: LocationTable) -> None:
        """Resolve the kernel `locations` at `rows` from the table, then from kallsyms."""
        name_offsets = self._table.find_kernel_name_offsets(locations.address[rows])
        self._assign_table_names(rows, name_offsets, KERNEL_MODULE)
        rows = rows[self._list_ids[rows] == _UNRESOLVED]
        if len(rows):
            symbolizer = self._get_symbolizer()
            # The kernel is relocated at every boot, so its release does not identify a kallsyms.
            symbolizer.kernel = KernelIdentity(
                kallsyms=self._capture.files.read_file("/proc/kallsyms")
            )
            call_addresses = locations.address[rows] - locations.is_return_address[rows]
            self._merge_symbolized(rows, symbolizer.symbolize_kernel(call_addresses))

    def _symbolize_user(self, rows: IntArray, locations: LocationTable) -> None:
        """Resolve the user `locations` at `rows` from the table, then binaries and JIT maps."""
        processes, options = self._processes, self._options
        process_maps = processes.process_maps
        addresses, view_ids = locations.address[rows], locations.space[rows]
        call_addresses = addresses - locations.is_return_address[rows]
        mapping_indices = process_maps.find_mapping_indices(
            processes.space_by_view[view_ids], call_addresses
        )
        needs_debug_info = options.lines or options.inline or options.addresses
        path_resolver = HostPathResolver(self._capture.files, self._capture.overlays_by_pid)
        groups_by_module: dict[ModuleIdentity, list[IntArray]] = defaultdict(list)
        for _, members in iterate_groups(mapping_indices << 32 | view_ids):
            first_member = int(members[0])
            view_id = int(view_ids[first_member])
            pid = int(processes.pid_by_view[view_id])
            mapping_index = int(mapping_indices[first_member])
            mapping = process_maps.mappings[mapping_index] if mapping_index >= 0 else None
            path = None
            if mapping and not is_anonymous_mapping(mapping.path):
                path = mapping.path.removesuffix(" (deleted)")
            unresolved = members
            for table_pid in self._list_ancestors(pid, mapping.pid if mapping else None):
                name_offsets = self._table.find_name_offsets(table_pid, addresses[unresolved])
                self._assign_table_names(rows[unresolved], name_offsets, path)
                unresolved = unresolved[self._list_ids[rows[unresolved]] == _UNRESOLVED]
            if mapping is None:
                continue
            if path is None:
                if len(unresolved):
                    symbolized = self._get_symbolizer().symbolize_jit(
                        pid, call_addresses[unresolved]
                    )
                    self._merge_symbolized(rows[unresolved], symbolized)
            elif needs_debug_info or len(unresolved):
                host_paths = path_resolver.find_host_paths(mapping.pid, mapping.path)
                module = ModuleIdentity(mapping.path, mapping.build_id, mapping.inode, host_paths)
                groups_by_module[module].append(members if needs_debug_info else unresolved)
        file_offsets = process_maps.compute_file_offsets(mapping_indices, call_addresses)
        self._symbolize_binaries(rows, file_offsets, groups_by_module)

    def _symbolize_binaries(
        self,
        rows: IntArray,
        file_offsets: IntArray,
        groups_by_module: dict[ModuleIdentity, list[IntArray]],
    ) -> None:
        """Look up `file_offsets` in binaries. Each group holds indices into it and into `rows`."""
        required: dict[ModuleIdentity, IntArray] = {}
        optional: dict[ModuleIdentity, IntArray] = {}
        for module, groups in groups_by_module.items():
            members = np.concatenate(groups)
            if (self._list_ids[rows[members]] == _UNRESOLVED).any():
                required[module] = members
            else:
                optional[module] = members

        def apply_symbolizer(
            symbolizer: Symbolizer, modules: dict[ModuleIdentity, IntArray]
        ) -> None:
            offsets_by_module = {
                module: file_offsets[members] for module, members in modules.items()
            }
            results = symbolizer.symbolize_modules(offsets_by_module)
            for module, members in modules.items():
                self._merge_symbolized(rows[members], results[module])

        if required:
            apply_symbolizer(self._get_symbolizer(), required)
        if optional:
            # These binaries only add lines, so a separate symbolizer discards the notes about them.
            apply_symbolizer(self._create_symbolizer(), optional)

    def _list_ancestors(self, pid: int, mapping_pid: int | None) -> list[int]:
        """Return `pid` and its ancestors up to `mapping_pid`, the process that created the mapping.

        Sysprof stores no symbols for a forked child, but its parent's apply to inherited mappings.
        """
        pids = [pid]
        while pids[-1] != mapping_pid and len(pids) < _MAX_ANCESTORS:
            parent_pid = self._processes.parent_by_pid.get(pids[-1])
            if parent_pid is None:
                break
            pids.append(parent_pid)
        return pids
