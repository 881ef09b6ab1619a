"""A call tree, in which each distinct stack is one node."""

from array import array
from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from proftools.arrays.columns import iterate_slices
from proftools.arrays.types import IntArray
from proftools.readers.common.builder import compute_tree_depths

ROOT_NODE = 0
"""The node of the empty stack."""
NO_FRAME = -1
"""The frame id of a node that `CallTree.add_nodes` merges into its parent."""

_NODES_PER_BLOCK = 1 << 16


class CallTree:
    """A prefix tree of frame ids. Every node comes after its parent."""

    def __init__(self) -> None:
        self.parents = array("i", [ROOT_NODE])
        self.frame_ids = array("i", [NO_FRAME])
        self._children_by_frame: dict[int, dict[int, int]] = defaultdict(dict)
        """For each frame id, the node that has it below each parent."""

    def add_child(self, parent: int, frame_id: int) -> int:
        """Return the node of the stack `parent` followed by `frame_id`, adding it if it is new."""
        node_by_parent = self._children_by_frame[frame_id]
        node = node_by_parent.get(parent)
        if node is None:
            node = node_by_parent[parent] = len(self.parents)
            self.parents.append(parent)
            self.frame_ids.append(frame_id)
        return node

    def add_stack(self, frame_ids: Iterable[int], parent: int = ROOT_NODE) -> int:
        """Return the node of the stack `parent` followed by `frame_ids`, outermost first."""
        children = self._children_by_frame
        for frame_id in frame_ids:
            # Most nodes exist already, and no child is node 0.
            parent = children[frame_id].get(parent) or self.add_child(parent, frame_id)
        return parent

    def add_nodes(self, parents: IntArray, frame_ids: IntArray) -> IntArray:
        """Add the rows of a parent-linked table, in any order, and return the node of each row.

        `parents` has row indices, or -1 for a root. A row whose entry in `frame_ids` is `NO_FRAME`
        gets its parent's node. Raise ValueError if `parents` has a cycle.
        """
        order = np.argsort(compute_tree_depths(parents), kind="stable")
        # The additional last entry is the node of the parent -1.
        nodes = array("i", [ROOT_NODE]) * (len(parents) + 1)
        for block in iterate_slices(len(order), _NODES_PER_BLOCK):
            rows = order[block]
            for row, parent, frame_id in zip(
                rows.tolist(), parents[rows].tolist(), frame_ids[rows].tolist(), strict=True
            ):
                if frame_id == NO_FRAME:
                    nodes[row] = nodes[parent]
                else:
                    nodes[row] = self.add_child(nodes[parent], frame_id)
        node_by_row: IntArray = np.frombuffer(nodes, np.int32)[:-1]
        return node_by_row

    def release_index(self) -> None:
        """Free the index that finds existing nodes. No node may be added afterwards."""
        self._children_by_frame.clear()
