"""The data with which a flame graph's search covers every frame, including those not drawn."""

from functools import lru_cache

import numpy as np

from proftools.analysis.stack_paths import rank_labels
from proftools.arrays.front_coding import front_code_rows
from proftools.arrays.types import IntArray
from proftools.model.frames import get_base_name
from proftools.model.names import escape_control_characters
from proftools.writers.common.payload import (
    JsonObject,
    Payload,
    encode_front_coded_paths,
    encode_payload,
)
from proftools.writers.common.redaction import redact_text
from proftools.writers.flamegraph.layout import FlameLayout


def encode_search_data(layout: FlameLayout) -> Payload:
    """Encode the paths of `layout`, and the names and files of their labels."""
    labels, drawn_labels = layout.find_used_labels(), set(layout.labels)
    # The script already has the names of the drawn labels.
    names = [
        "" if label in drawn_labels else redact_text(layout.frames[label].name) for label in labels
    ]
    return encode_payload(
        {
            "labels": labels,
            "names": list(map(escape_control_characters, names)),
            "searchPaths": _list_search_paths(layout, labels),
            "paths": encode_weighted_paths(layout),
        }
    )


def encode_weighted_paths(layout: FlameLayout) -> JsonObject:
    """Encode the paths of `layout` from left to right, for assets/path_search.js.

    `weights` has the widths, followed by the baseline and the active metric if there are both.
    """
    path_ids: IntArray = np.arange(len(layout.paths.keys))
    paths = layout.front_coded_paths
    if layout.in_time_order:
        path_ids, distinct_keys = rank_labels(layout.paths.keys)
        paths = front_code_rows(distinct_keys, layout.paths.dtype)
    return {
        **encode_front_coded_paths(paths),
        "order": np.diff(path_ids, prepend=0).astype(np.int32),
        "weights": [weights.astype(np.float64) for weights in layout.paths.weights],
    }


def _list_search_paths(layout: FlameLayout, labels: list[int]) -> list[list[str]]:
    """Return the base names of the modules and source files of each of `labels`."""
    paths_by_label: dict[int, set[str | None]] = {label: set() for label in labels}
    for frame, label in layout.labeled_frames:
        if label in paths_by_label:
            paths_by_label[label].update((frame.module, frame.file))
    return [
        sorted({_format_base_name(path) for path in paths if path})
        for paths in paths_by_label.values()
    ]


@lru_cache(maxsize=4096)
def _format_base_name(path: str) -> str:
    return escape_control_characters(get_base_name(redact_text(path).replace("\\", "/")))
