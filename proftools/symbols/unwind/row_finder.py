"""Lookup of the unwind rows for run-time addresses, with a cache for each address space."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from itertools import repeat
from typing import Any

import numpy as np
from numpy.typing import NDArray

from proftools.arrays.types import IntArray
from proftools.symbols.address_space.mappings import AddressSpace, Mapping
from proftools.symbols.elf.file import ADDRESS_MASK, AddressArray, ElfImage
from proftools.symbols.unwind.architectures import AARCH64, Architecture
from proftools.symbols.unwind.fallback_rows import (
    AARCH64_SIGNAL_ROW,
    is_aarch64_signal_trampoline,
    is_frameless,
)
from proftools.symbols.unwind.frame_info import CallFrameInfo
from proftools.symbols.unwind.row_table import (
    FRAME_POINTER_ROW,
    FRAMELESS_ROW,
    UNKNOWN_BINARY_ROW,
    UNMAPPED_ROW,
    RowTable,
)

type ImageLookup = Callable[[Mapping], ElfImage | None]
type AddressListener = Callable[[Mapping, AddressArray], None]

_MAX_CACHED_SPACES = 256


class SpaceCache(dict[int, int]):
    """The row ids of the mapped addresses of `space` that have been looked up."""

    def __init__(self, space: AddressSpace) -> None:
        self.space = space


class RowFinder:
    """Finds rows in the binaries of `architecture`. `Unwinder` describes the other parameters."""

    def __init__(
        self,
        architecture: Architecture,
        find_image: ImageLookup,
        find_debug_file: ImageLookup,
        on_new_addresses: AddressListener,
    ) -> None:
        self.table = RowTable(architecture)
        self._architecture = architecture
        self._find_image, self._find_debug_file = find_image, find_debug_file
        self._on_new_addresses = on_new_addresses
        self._cfi_by_binary: dict[ElfImage, CallFrameInfo] = {}
        self._cache_by_space: dict[AddressSpace, SpaceCache] = {}

    def get_caches(self, spaces: Sequence[AddressSpace]) -> NDArray[Any]:
        """Return an object array with the cache of each of `spaces`."""
        if len(self._cache_by_space) > _MAX_CACHED_SPACES:
            self._cache_by_space.clear()
        for space in set(spaces).difference(self._cache_by_space):
            self._cache_by_space[space] = SpaceCache(space)
        return np.fromiter(map(self._cache_by_space.get, spaces), object, len(spaces))

    def find_row_ids(self, caches: NDArray[Any], addresses: IntArray) -> IntArray:
        """Return the row id for each of the int64 `addresses`, in the space of its cache."""

        def look_up(cache_list: list[SpaceCache], address_list: list[int]) -> IntArray:
            cached_ids = map(dict.get, cache_list, address_list, repeat(UNMAPPED_ROW))
            return np.fromiter(cached_ids, np.int64, len(address_list))

        row_ids = look_up(caches.tolist(), addresses.tolist())
        # An unmapped address is never cached, because a mapping may be added there later.
        missing = (row_ids == UNMAPPED_ROW).nonzero()[0]
        if len(missing):
            cache_list, address_list = caches[missing].tolist(), addresses[missing].tolist()
            self._fill_caches(cache_list, address_list)
            row_ids[missing] = look_up(cache_list, address_list)
        return row_ids

    def open_binary(self, mapping: Mapping) -> tuple[ElfImage, CallFrameInfo] | None:
        """Return the binary of `mapping` and its unwind tables, if it has this architecture."""
        elf = self._find_image(mapping)
        if not elf or elf.machine != self._architecture.elf_machine or not elf.is_64_bit:
            return None
        if elf not in self._cfi_by_binary:
            self._cfi_by_binary[elf] = CallFrameInfo(elf, partial(self._find_debug_file, mapping))
        return elf, self._cfi_by_binary[elf]

    def _fill_caches(self, caches: list[SpaceCache], addresses: list[int]) -> None:
        """Add each of `addresses` that is mapped to its entry of `caches`."""
        requests: dict[Mapping, list[tuple[SpaceCache, int]]] = defaultdict(list)
        for cache, address in zip(caches, addresses, strict=True):
            if address not in cache and (
                mapping := cache.space.find_mapping(address & ADDRESS_MASK)
            ):
                cache[address] = UNKNOWN_BINARY_ROW
                requests[mapping].append((cache, address))
        for mapping, entries in requests.items():
            if binary := self.open_binary(mapping):
                shift = mapping.offset - mapping.start
                file_offsets = [(address + shift) & ADDRESS_MASK for _, address in entries]
                row_ids = self._find_in_binary(mapping, *binary, file_offsets)
                for (cache, address), row_id in zip(entries, row_ids, strict=True):
                    cache[address] = row_id

    def _find_in_binary(
        self, mapping: Mapping, elf: ElfImage, cfi: CallFrameInfo, file_offsets: list[int]
    ) -> list[int]:
        """Return the row id for each of `file_offsets` in `elf`, the binary of `mapping`."""
        addresses = elf.convert_file_offsets(np.array(file_offsets, np.uint64))
        self._on_new_addresses(mapping, addresses)
        row_ids = []
        for file_offset, row in zip(file_offsets, cfi.find_rows(addresses), strict=True):
            if self._architecture is AARCH64 and is_aarch64_signal_trampoline(elf, file_offset):
                row_ids.append(self.table.intern_row(AARCH64_SIGNAL_ROW))
            elif row:
                row_ids.append(self.table.intern_row(row))
            elif is_frameless(self._architecture, elf, file_offset):
                row_ids.append(FRAMELESS_ROW)
            else:
                row_ids.append(FRAME_POINTER_ROW)
        return row_ids
