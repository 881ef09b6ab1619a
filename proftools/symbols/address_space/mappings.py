"""The memory mappings of each process over time.

Samples with the same memory layout share an address space, so each address is symbolized once. A
process keeps its space while it only adds mappings, and gets a new one when it replaces any.
"""

from array import array
from bisect import bisect_left, bisect_right
from collections import abc
from collections.abc import Iterable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from proftools.arrays.columns import iterate_groups
from proftools.arrays.types import BoolArray, IntArray
from proftools.symbols.address_space.timeline import Timeline

_MAX_LAYERS = 32
_MAX_ADDRESS = (1 << 64) - 1
_MAX_TIME = (1 << 63) - 1


class Mapping(NamedTuple):
    """A range of addresses at which part of a file is mapped."""

    start: int
    end: int
    """The first address after the mapping."""
    offset: int
    """The file offset of `start`."""
    path: str
    build_id: str | None = None
    inode: int = 0
    pid: int = 0
    """The process that created the mapping. `ProcessMaps.add_mapping` sets it."""
    generation: int = 0

    def is_compatible_with(self, other: Mapping) -> bool:
        """Return whether any address in both this mapping and `other` has the same contents."""
        return (
            self.start - self.offset == other.start - other.offset
            and self.path == other.path
            and self.build_id == other.build_id
            and self.inode == other.inode
            and self.pid == other.pid
            and self.generation == other.generation
        )


class _Layer:
    """Sorted, disjoint address ranges with their mapping indices, copied from `original` if any."""

    def __init__(self, original: _Layer | None = None) -> None:
        self.starts: array[int] = array("Q", original.starts if original else ())
        self.ends: array[int] = array("Q", original.ends if original else ())
        self.mapping_indices: array[int] = array("q", original.mapping_indices if original else ())

    def find_overlap(self, start: int, end: int) -> slice:
        """Return the slice of the ranges that overlap the addresses from `start` up to `end`."""
        return slice(bisect_right(self.ends, start), bisect_left(self.starts, end))

    def insert_range(self, start: int, end: int, mapping_index: int) -> None:
        """Map `start` up to `end` to `mapping_index`, trimming or removing overlapped ranges."""
        overlap = self.find_overlap(start, end)
        first, last = overlap.start, overlap.stop - 1
        ranges = [(start, end, mapping_index)]
        if first <= last and self.starts[first] < start:
            ranges.insert(0, (self.starts[first], start, self.mapping_indices[first]))
        if first <= last and self.ends[last] > end:
            ranges.append((end, self.ends[last], self.mapping_indices[last]))
        columns = self.starts, self.ends, self.mapping_indices
        for column, values in zip(columns, zip(*ranges, strict=True), strict=True):
            column[overlap] = array(column.typecode, values)

    def find_mapping_indices(self, addresses: IntArray) -> IntArray:
        """Return the mapping index of each of the uint64 `addresses`, or -1."""
        rows = np.searchsorted(np.frombuffer(self.starts, np.uint64), addresses, "right") - 1
        is_mapped = (rows >= 0) & (addresses < np.frombuffer(self.ends, np.uint64)[rows])
        return np.where(is_mapped, np.frombuffer(self.mapping_indices, np.int64)[rows], -1)


class AddressSpace:
    """The mappings of one process at one time. A later mapping hides those that it overlaps."""

    def __init__(self, mappings: Iterable[Mapping] = ()) -> None:
        self.mapping_table = list(mappings)
        """The mappings by index. Derived spaces share this list and their older layers."""
        self._layers: tuple[_Layer, ...] = (_Layer(),)
        """The newest layer is first, and only that one is modified."""
        for mapping_index in range(len(self.mapping_table)):
            self.insert_mapping(mapping_index)

    @property
    def mappings(self) -> list[Mapping]:
        """The mappings, oldest first. Later ones may hide earlier ones partly or completely."""
        return [
            self.mapping_table[index]
            for layer in reversed(self._layers)
            for index in sorted(set(layer.mapping_indices))
        ]

    def insert_mapping(self, mapping_index: int) -> None:
        """Add entry `mapping_index` of `mapping_table` to this space."""
        mapping = self.mapping_table[mapping_index]
        end = min(mapping.end, _MAX_ADDRESS)
        if mapping.start < end:
            self._layers[0].insert_range(mapping.start, end, mapping_index)

    def has_conflicting_mapping(self, mapping: Mapping) -> bool:
        """Return whether adding `mapping` would change the contents of a mapped address."""
        overlapping = self._iterate_overlapping(mapping.start, mapping.end)
        return not all(map(mapping.is_compatible_with, overlapping))

    def find_mapping(self, address: int) -> Mapping | None:
        """Return the mapping that contains `address`."""
        for layer in self._layers:
            row = bisect_right(layer.ends, address)
            if row < len(layer.ends) and layer.starts[row] <= address:
                return self.mapping_table[layer.mapping_indices[row]]
        return None

    def find_mapping_indices(self, addresses: IntArray) -> IntArray:
        """Return the index in `mapping_table` for each of the uint64 `addresses`, or -1."""
        indices = np.full(len(addresses), -1)
        for layer in self._layers:
            if layer.mapping_indices and len(unmapped := np.flatnonzero(indices < 0)):
                indices[unmapped] = layer.find_mapping_indices(addresses[unmapped])
        return indices

    def create_copy(self) -> AddressSpace:
        """Return a space with the same mappings, which can be extended independently."""
        layers = self._layers
        if len(layers) >= _MAX_LAYERS:
            merged = _Layer(layers[-1])
            for layer in reversed(layers[:-1]):
                for entry in zip(layer.starts, layer.ends, layer.mapping_indices, strict=True):
                    merged.insert_range(*entry)
            layers = (merged,)
        return self._derive_space(_Layer(), *layers)

    def create_overlay(self, base: AddressSpace) -> AddressSpace:
        """Return a space that falls back to `base` for addresses that this one does not map."""
        return self._derive_space(*self._layers, *base._layers)

    def create_empty(self) -> AddressSpace:
        """Return a space without mappings that shares `mapping_table`."""
        return self._derive_space(_Layer())

    def _derive_space(self, *layers: _Layer) -> AddressSpace:
        space = AddressSpace()
        space.mapping_table, space._layers = self.mapping_table, layers
        return space

    def _iterate_overlapping(self, start: int, end: int) -> Iterator[Mapping]:
        for layer in self._layers:
            for index in layer.mapping_indices[layer.find_overlap(start, end)]:
                yield self.mapping_table[index]


class _SpaceVersion(NamedTuple):
    space: AddressSpace
    owner_pid: int | None
    """The only process that may extend `space`. A forked child shares it until it maps a file."""
    exec_id: int
    """The exec event that the space descends from, or 0."""
    space_before_exec: AddressSpace


class ProcessMaps:
    """The address spaces of all processes over time. Events may be added in any order."""

    def __init__(self) -> None:
        empty_space = AddressSpace()
        self.mappings = empty_space.mapping_table
        self._timeline = Timeline()
        self._versions = [_SpaceVersion(empty_space, None, 0, empty_space)]
        self._exec_id_by_version = array("i", [0])
        self._first_user_time_by_exec = array("q", [-_MAX_TIME])
        self._overlay_by_space_id: dict[int, AddressSpace] = {}

    def add_mapping(self, time: int, pid: int, mapping: Mapping) -> None:
        """Record that process `pid` created `mapping` at `time`."""
        self.mappings.append(mapping._replace(pid=pid))
        update = partial(self._apply_mapping, pid, len(self.mappings) - 1)
        self._timeline.schedule_update(time, pid, update)

    def add_fork(self, time: int, parent: int, child: int) -> None:
        """Record that process `child` inherited the mappings of `parent` at `time`."""
        if parent != child:
            self._timeline.schedule_update(time, child, lambda versions: versions.get(parent, 0))

    def add_exec(self, time: int, pid: int) -> None:
        """Record that process `pid` called exec at `time`.

        The previous mappings remain as a fallback until the first sample in user mode, because
        the kernel still reports the previous executable's call to execve until then.
        """
        self._timeline.schedule_update(time, pid, partial(self._apply_exec, pid))

    def find_space_ids(self, pids: IntArray, times: IntArray, in_user: BoolArray) -> IntArray:
        """Return the address space id of each sample. `in_user` marks samples in user mode.

        An id is twice the version index, plus 1 while an exec is in progress.
        """
        versions = self._timeline.find_values(pids, times)
        exec_ids = np.frombuffer(self._exec_id_by_version, np.int32).take(versions)
        first_user_times = np.frombuffer(self._first_user_time_by_exec, np.int64)
        np.minimum.at(first_user_times, exec_ids[in_user], times[in_user])
        space_ids: IntArray = 2 * versions + (times < first_user_times.take(exec_ids))
        return space_ids

    def get_space(self, space_id: int) -> AddressSpace:
        """Return the address space for a `space_id` from `find_space_ids`."""
        version_index, is_during_exec = divmod(space_id, 2)
        version = self._versions[version_index]
        if not is_during_exec:
            return version.space
        if space_id not in self._overlay_by_space_id:
            overlay = version.space.create_overlay(version.space_before_exec)
            self._overlay_by_space_id[space_id] = overlay
        return self._overlay_by_space_id[space_id]

    def find_mapping_indices(self, space_ids: IntArray, addresses: IntArray) -> IntArray:
        """Return the index in `mappings` for each of the uint64 `addresses` in its space, or -1."""
        indices = np.full(len(addresses), -1)
        for space_id, rows in iterate_groups(space_ids):
            if space_id >= 0:
                indices[rows] = self.get_space(space_id).find_mapping_indices(addresses[rows])
        return indices

    def compute_file_offsets(self, mapping_indices: IntArray, addresses: IntArray) -> IntArray:
        """Convert `addresses` to file offsets. Those with a mapping index of -1 are unchanged."""
        deltas = [(mapping.offset - mapping.start) & _MAX_ADDRESS for mapping in self.mappings]
        offsets: IntArray = addresses + np.array([*deltas, 0], np.uint64)[mapping_indices]
        return offsets

    def _apply_mapping(
        self, pid: int, mapping_index: int, version_by_pid: abc.Mapping[int, int]
    ) -> int:
        """Add a mapping to the space of `pid`, copying it if needed, and return its version."""
        version_index = version_by_pid.get(pid, 0)
        version, mapping = self._versions[version_index], self.mappings[mapping_index]
        if version.owner_pid != pid or version.space.has_conflicting_mapping(mapping):
            version = version._replace(space=version.space.create_copy(), owner_pid=pid)
            version_index = self._add_version(version)
        version.space.insert_mapping(mapping_index)
        return version_index

    def _apply_exec(self, pid: int, version_by_pid: abc.Mapping[int, int]) -> int:
        """Give `pid` an empty address space, and return its version."""
        previous = self._versions[version_by_pid.get(pid, 0)].space
        exec_id = len(self._first_user_time_by_exec)
        self._first_user_time_by_exec.append(_MAX_TIME)
        return self._add_version(_SpaceVersion(previous.create_empty(), pid, exec_id, previous))

    def _add_version(self, version: _SpaceVersion) -> int:
        self._versions.append(version)
        self._exec_id_by_version.append(version.exec_id)
        return len(self._versions) - 1
