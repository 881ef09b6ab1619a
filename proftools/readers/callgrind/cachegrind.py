"""cachegrind lists a function once for each source file that has code inlined into it."""

from collections import defaultdict

from proftools.model.frames import Frame
from proftools.model.profile import ArcCosts, Arcs
from proftools.readers.callgrind.recursion import sum_selected

_HEADER_SUFFIXES = (".h", ".hh", ".hpp", ".hxx", ".tcc", ".inc", ".inl")


def merge_inlined_files(frames: list[Frame], arcs: Arcs) -> tuple[list[Frame], Arcs, list[int]]:
    """Merge `frames` by function name, as cg_annotate does.

    Return the merged frames, their costs, and the new index of each of `frames`.
    """
    indices_by_name = defaultdict(list)
    for index, frame in enumerate(frames):
        indices_by_name[frame.name].append(index)

    def rank_file(index: int) -> tuple[bool, float]:
        """Rank the file of frame `index`: a definition is most likely in a costly non-header."""
        file = frames[index].file or ""
        is_header = file.endswith(_HEADER_SUFFIXES) or "/include/" in file
        return bool(file) and not is_header, arcs.costs[0].self_costs[index]

    merged = [
        Frame(name, file=frames[max(indices, key=rank_file)].file)
        for name, indices in indices_by_name.items()
    ]
    index_by_name = {name: index for index, name in enumerate(indices_by_name)}
    new_indices = [index_by_name[frame.name] for frame in frames]
    costs = tuple(
        ArcCosts(
            sum_selected(new_indices, metric_costs.self_costs, range(len(frames)), len(merged)),
            None,
            [],
        )
        for metric_costs in arcs.costs
    )
    return merged, Arcs([], [], [], [None] * len(merged), costs), new_indices
