"""The tables under `shared`: strings, sources, resources, functions, frames and stacks."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from proftools.arrays.hash_table import ColumnHashTable
from proftools.arrays.interner import Interner
from proftools.arrays.types import IntArray
from proftools.model.frames import Frame, get_base_name, group_functions
from proftools.model.stacks import Stacks

type Table = dict[str, Any]

FRAME_CATEGORIES = frozendict(
    {
        "other": ("Other", "grey"),
        "native": ("Native", "yellow"),
        "kernel": ("Kernel", "orange"),
        "jit": ("JIT", "green"),
        "waiting": ("Waiting", "blue"),
    }
)
"""The name and color of the category of each frame kind. The first is the default."""

_RESOURCE_TYPE_UNKNOWN = 0


def make_table(row_count: int, **columns: Any) -> Table:
    """Return a table of `row_count` rows. A column that is not a list is repeated in every row."""
    table = {
        name: column if isinstance(column, list) else [column] * row_count
        for name, column in columns.items()
    }
    return {"length": row_count, **table}


def build_frame_tables(frames: Sequence[Frame], strings: Interner[str]) -> dict[str, Table]:
    """Return the tables that describe `frames`, and add their text to `strings`."""
    functions, function_by_frame = group_functions(frames)
    modules: Interner[str] = Interner()
    files: Interner[str] = Interner()
    category_by_kind = {kind: index for index, kind in enumerate(FRAME_CATEGORIES)}
    # The viewer looks up a frame's line in its function's file.
    lines = [
        frame.line if frame.file == functions[function].file else None
        for frame, function in zip(frames, function_by_frame, strict=True)
    ]
    func_table = make_table(
        len(functions),
        name=[strings[frame.name] for frame in functions],
        isJS=False,
        relevantForJS=False,
        resource=[modules[frame.module] if frame.module else -1 for frame in functions],
        source=[files[frame.file] if frame.file else None for frame in functions],
        lineNumber=None,
        columnNumber=None,
    )
    return {
        "funcTable": func_table,
        "frameTable": make_table(
            len(frames),
            func=function_by_frame,
            line=lines,
            column=None,
            address=-1,
            inlineDepth=[int(frame.inlined) for frame in frames],
            category=[category_by_kind.get(frame.kind, 0) for frame in frames],
            subcategory=0,
            nativeSymbol=None,
            innerWindowID=0,
        ),
        "resourceTable": make_table(
            len(modules),
            name=[strings[get_base_name(module)] for module in modules],
            lib=None,
            host=None,
            type=_RESOURCE_TYPE_UNKNOWN,
        ),
        "sources": make_table(
            len(files),
            filename=[strings[file] for file in files],
            id=None,
            startLine=1,
            startColumn=1,
            sourceMapURL=None,
        ),
        "nativeSymbols": make_table(0, libIndex=[], address=[], name=[], functionSize=[]),
    }


def build_stack_table(
    stacks: Stacks, stack_ids: IntArray, index_by_frame: IntArray, empty_frame_index: int
) -> tuple[Table, IntArray]:
    """Return the prefix tree of the `stack_ids` in `stacks`, and the row of every stack in it.

    `index_by_frame` gives each frame's row in the frame table. An empty stack gets the frame in
    the row `empty_frame_index`, because the viewer ignores samples without a stack.
    """
    edges = ColumnHashTable(np.int32, np.int32)
    rows = np.full(len(stacks), -1, np.int32)
    depths = stacks.depths
    empty_ids = stack_ids[depths[stack_ids] == 0]
    rows[empty_ids] = edges.add(
        rows[empty_ids], np.full(len(empty_ids), empty_frame_index, np.int32)
    )
    # Adding one level at a time puts each parent before its children, as the format requires.
    depth = 0
    while len(stack_ids := stack_ids[depths[stack_ids] > depth]):
        frames = index_by_frame[stacks.frame_ids[stacks.offsets[stack_ids] + depth]]
        rows[stack_ids] = edges.add(rows[stack_ids], frames.astype(np.int32))
        depth += 1
    parents, frames = (column.tolist() for column in edges.get_key_columns())
    prefixes = [None if parent < 0 else parent for parent in parents]
    return make_table(len(frames), frame=frames, prefix=prefixes), rows
