"""The tables of functions, modules and files, which all views and events of a page share."""

from collections.abc import Iterable, Sequence

import numpy as np

from proftools.analysis.waits import rank_waiting_frame
from proftools.arrays.types import IntArray
from proftools.model.frames import Frame, get_function_key, group_functions
from proftools.model.names import escape_control_characters, list_abbreviations, shorten_names
from proftools.writers.common.colors import build_color_legend, choose_flame_color, to_hex
from proftools.writers.common.payload import JsonObject
from proftools.writers.flamegraph.layout import ROOT

_SHORT_NAME_WIDTH = 56


class FunctionTable:
    """The functions of `frames` in name order, which is the order of siblings in a flame graph."""

    def __init__(self, frames: Sequence[Frame]) -> None:
        functions, _ = group_functions(frames)
        self._functions = sorted(
            functions, key=lambda frame: (frame.name, frame.module or "", frame.disambiguator)
        )
        self._index_by_key = {
            get_function_key(frame): index for index, frame in enumerate(self._functions)
        }
        files = sorted({frame.file for frame in frames if frame.file})
        self.index_by_file = {file: index for index, file in enumerate(files)}

    def __len__(self) -> int:
        return len(self._functions)

    def find_indices(self, frames: Iterable[Frame]) -> IntArray:
        """Return the function index of each of `frames`, or -1 for one that is not in the table."""
        indices = [self._index_by_key.get(get_function_key(frame), -1) for frame in frames]
        return np.array(indices, np.int32)

    def encode_functions(self) -> JsonObject:
        """Return the fields of `Report` in assets/types.d.ts that describe the functions."""
        functions = self._functions
        modules = sorted({frame.module or "" for frame in functions})
        index_by_module = {module: index for index, module in enumerate(modules)}
        abbreviations = list(map(list_abbreviations, functions))
        short_names = shorten_names(functions, _SHORT_NAME_WIDTH)
        has_waits = any(frame.kind == "waiting" for frame in functions)
        return {
            "functions": {
                "names": abbreviations,
                "shortNames": [
                    "" if short_name == names[0] else short_name
                    for short_name, names in zip(short_names, abbreviations, strict=True)
                ],
                "module": np.array(
                    [index_by_module[frame.module or ""] for frame in functions], np.int32
                ),
                "colors": [to_hex(choose_flame_color(frame)) for frame in functions],
                "kinds": [frame.kind for frame in functions],
                "waitRanks": list(map(rank_waiting_frame, functions)) if has_waits else [],
            },
            "modules": list(map(escape_control_characters, modules)),
            "files": list(map(escape_control_characters, self.index_by_file)),
            "rootColor": to_hex(choose_flame_color(ROOT)),
            "colorLegend": list(build_color_legend(functions).items()),
        }


class FrameTable:
    """The distinct combinations of function, line, inlining and instruction, in function order."""

    def __init__(self, functions: FunctionTable) -> None:
        self._functions = functions
        self._blocks: list[IntArray] = []
        self._size = 0

    def add_frames(self, frames: Sequence[Frame], instruction_ids: Sequence[int] = ()) -> IntArray:
        """Add `frames`, and return their indices. Those of unknown functions get index 0."""
        index_by_file = self._functions.index_by_file
        rows = np.column_stack(
            (
                self._functions.find_indices(frames),
                [index_by_file.get(frame.file or "", -1) for frame in frames],
                [min(frame.line or 0, np.iinfo(np.int32).max) for frame in frames],
                [frame.inlined for frame in frames],
                instruction_ids or [-1] * len(frames),
            )
        )
        is_known = (rows[:, 0] >= 0) & [
            not frame.file or frame.file in index_by_file for frame in frames
        ]
        distinct_rows, row_indices = np.unique(rows[is_known], axis=0, return_inverse=True)
        indices = np.zeros(len(frames), np.int32)
        indices[is_known] = row_indices.ravel() + self._size
        self._blocks.append(distinct_rows)
        self._size += len(distinct_rows)
        return indices

    def encode_frames(self) -> JsonObject:
        """Return the `FrameTable` of assets/types.d.ts."""
        columns = np.concatenate(self._blocks).astype(np.int32).T
        return dict(zip(("fn", "file", "line", "inlined", "instruction"), columns, strict=True))
