"""Construction of a memory profile, whose stacks end at the callers of the allocator."""

import re
from collections.abc import Sequence

import numpy as np

from proftools.arrays.ragged import RaggedArray
from proftools.arrays.types import BoolArray, IntArray, WeightArray
from proftools.model.frames import Frame, get_base_name
from proftools.model.memory import UNIT_BY_MEMORY_EVENT
from proftools.model.profile import ProfileData
from proftools.model.stacks import Samples, Stacks
from proftools.model.units import Unit
from proftools.readers.common.builder import intern_stacks
from proftools.readers.common.profile_builder import MetricBuilder, ProfileBuilder
from proftools.readers.common.source import InputStream

# Everything that one of these functions calls is part of the allocator.
_ENTRY_POINT = re.compile(
    r"(?:(?:je_|_rjem_|tc_|mi_|__libc_|__GI___libc_)?"
    r"(?:[mcv]alloc|pvalloc|realloc(?:array)?|(?:posix_)?memalign|aligned_alloc|[mrx]allocx)"
    r"|tc_new\w*+|operator new(?:\[\])?(?:\(.*)?)(?:@.*)?"
)
# These forward to an entry point, but may also forward to a program's own allocator.
_WRAPPER = re.compile(
    r"(?:std::(?:__1::)?(?:__new_allocator|allocator|allocator_traits)|__gnu_cxx::new_allocator)"
    r"<.*>::allocate\(|(?:__rustc::)?__(?:rust|rdl)_(?:re)?alloc|alloc::alloc::"
)
_ALLOCATOR_MODULE = re.compile(r"lib(?:jemalloc|tcmalloc|mimalloc|heaptrack)|vgpreload_")


class HeapProfileBuilder(ProfileBuilder):
    """A builder of a profile whose events all stay selectable, even those with a total of 0.

    A program without leaks thus still has `leaked`, against which a later run can be gated.
    """

    def __init__(self, source: InputStream) -> None:
        super().__init__(source)
        self._events: list[MetricBuilder] = []

    def add_event(
        self,
        name: str,
        nodes: IntArray,
        weights: WeightArray,
        *,
        unit: Unit | None = None,
        times: IntArray | None = None,
        sample_counts: IntArray | None = None,
        estimated: bool = False,
    ) -> None:
        """Add the event `name`, with `weights` at the tree's `nodes`. The first one is the default.

        `unit` is needed only for an event that is not in `UNIT_BY_MEMORY_EVENT`.
        """
        event = self.add_metric(name, unit or UNIT_BY_MEMORY_EVENT[name])
        event.metric = event.metric._replace(estimated=estimated)
        samples = Samples(nodes, np.zeros(len(nodes), np.int32), weights, times, sample_counts)
        has_weight = weights > 0
        event.add_samples(samples if has_weight.all() else samples.take(has_weight))
        self._events.append(event)

    def build(self) -> ProfileData:
        """Return the profile without the allocator's frames."""
        profile = super().build()
        built = {
            metric.name: (metric, samples)
            for metric, samples in zip(profile.metrics, profile.stacks.samples, strict=True)
        }
        empty = Samples(np.zeros(0, np.int32), np.zeros(0, np.int32), np.zeros(0, np.int64))
        metrics, tables = zip(
            *(built.get(event.metric.name, (event.metric, empty)) for event in self._events),
            strict=True,
        )
        stacks = _trim_allocator_frames(profile.frames, profile.stacks)
        used_ids = np.flatnonzero(np.bincount(stacks.frame_ids))
        new_ids = np.zeros(len(profile.frames), np.int32)
        new_ids[used_ids] = np.arange(len(used_ids))
        frames, stacks = intern_stacks(
            [profile.frames[frame_id] for frame_id in used_ids.tolist()],
            RaggedArray(new_ids[stacks.frame_ids], stacks.offsets),
            stacks.threads,
            tables,
        )
        return ProfileData(frames, metrics, stacks, metrics.index(profile.metric))


def _trim_allocator_frames(frames: Sequence[Frame], stacks: Stacks) -> Stacks:
    """End each of `stacks` at the caller of the allocator, unless it has no such frame."""
    native_frames = [frame if frame.kind == "native" else Frame("") for frame in frames]
    is_entry_point: BoolArray = np.array(
        [bool(_ENTRY_POINT.fullmatch(frame.name)) for frame in native_frames], bool
    )
    is_wrapper: BoolArray = np.array(
        [
            bool(_WRAPPER.match(frame.name))
            or bool(_ALLOCATOR_MODULE.match(get_base_name(frame.module or "")))
            for frame in native_frames
        ],
        bool,
    )
    starts, ends = stacks.offsets[:-1], stacks.offsets[1:].copy()
    positions = np.flatnonzero(is_entry_point[stacks.frame_ids])
    np.minimum.at(ends, np.searchsorted(stacks.offsets, positions, "right") - 1, positions)
    pending = np.flatnonzero(ends > starts)
    while len(pending):
        leaf_indices = ends[pending] - 1
        leaf_ids = stacks.frame_ids[leaf_indices]
        pending = pending[is_wrapper[leaf_ids]]
        ends[pending] -= 1
        pending = pending[ends[pending] > starts[pending]]
    return stacks.trim(starts, np.where(ends > starts, ends, stacks.offsets[1:]))
