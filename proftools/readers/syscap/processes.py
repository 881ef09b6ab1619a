"""The names and the memory mappings of a Sysprof capture's processes over time."""

from operator import itemgetter

import numpy as np

from proftools.arrays.columns import iterate_slices
from proftools.arrays.hash_table import ColumnHashTable
from proftools.arrays.types import IntArray
from proftools.model.frames import get_base_name
from proftools.model.stacks import Thread
from proftools.readers.syscap.decoder import DecodedCapture
from proftools.symbols.address_space.mappings import ProcessMaps
from proftools.symbols.address_space.task_names import TaskNames

_ROWS_PER_BLOCK = 1 << 16
_MIN_TIME = -(1 << 63)
_MAX_COMM_LENGTH = 15


class ProcessHistory:
    """Replays a capture's process records, and assigns a thread and a view to each of its rows.

    A view is a pair of an address space and a pid. The pid is needed because a forked child
    shares its parent's address space id, while Sysprof stores symbols per pid.
    """

    def __init__(self, capture: DecodedCapture) -> None:
        self.process_maps = ProcessMaps()
        self.parent_by_pid: dict[int, int] = {}
        self._capture = capture
        self._task_names = TaskNames()
        self._first_time_by_pid: dict[int, int] = {}
        self._pid_by_tid: dict[int, int] = {}
        self._forked_ids = np.array([child_id for _, _, child_id in capture.forks], np.int32)
        rows = capture.rows
        blocks = list(iterate_slices(len(rows.pid), _ROWS_PER_BLOCK))
        for block in blocks:
            self._scan_threads(rows.pid[block], self._get_tids(block), rows.time[block])
        self._replay_forks()
        self._replay_names()
        self._replay_mappings()

        self.view_by_row, self.thread_by_row = np.empty((2, len(rows.pid)), np.int32)
        view_table = ColumnHashTable(np.int32, np.int32)
        thread_table = ColumnHashTable(np.int32, np.int32, np.int32)
        for block in blocks:
            pids, times = rows.pid[block], rows.time[block]
            space_ids = self.process_maps.find_space_ids(pids, times, np.zeros(len(pids), bool))
            self.view_by_row[block] = view_table.add(space_ids, pids)
            name_ids = self._task_names.find_name_ids(pids, times)
            self.thread_by_row[block] = thread_table.add(pids, self._get_tids(block), name_ids)
        self.space_by_view, self.pid_by_view = view_table.get_key_columns()
        names = self._task_names.names_by_id
        self.threads = [
            Thread(names[name_id] or f"[process {pid}]", pid, tid, names[name_id])
            for pid, tid, name_id in np.column_stack(thread_table.get_key_columns()).tolist()
        ]

    def _get_tids(self, block: slice) -> IntArray:
        """Return the tid of each row in `block`, or its pid if the tid is not valid."""
        pids, tids = self._capture.rows.pid[block], self._capture.rows.tid[block]
        # Before Sysprof 3.34, the field was uninitialized padding.
        is_valid = tids > 0 if self._capture.has_thread_ids else np.isin(tids, self._forked_ids)
        return np.where(is_valid, tids, pids)

    def _scan_threads(self, pids: IntArray, tids: IntArray, times: IntArray) -> None:
        """Record the process of each of `tids`, and the earliest of `times` for each of `pids`."""
        table = ColumnHashTable(np.int32, np.int32)
        pair_ids = table.add(pids, tids)
        pairs = np.column_stack(table.get_key_columns()).tolist()
        first_times = np.full(len(pairs), times.max())
        np.minimum.at(first_times, pair_ids, times)
        for (pid, tid), time in zip(pairs, first_times.tolist(), strict=True):
            self._pid_by_tid[tid] = pid
            self._first_time_by_pid[pid] = min(time, self._first_time_by_pid.get(pid, time))

    def _replay_forks(self) -> None:
        """Apply the FORK records, each of which holds two tids.

        The child is a process if any record has its id as a pid, and otherwise a thread.
        """
        capture = self._capture
        pids = {*self._first_time_by_pid, *capture.exited_pids}
        pids.update(pid for _, pid, _ in (*capture.mappings, *capture.process_names))
        for time, parent_tid, child_id in sorted(capture.forks, key=itemgetter(0)):
            parent_pid = parent_tid
            if parent_tid not in pids:
                parent_pid = self._pid_by_tid.get(parent_tid, parent_tid)
            if child_id not in pids:
                self._pid_by_tid[child_id] = parent_pid
            elif child_id != parent_pid:
                self.parent_by_pid[child_id] = parent_pid
                self.process_maps.add_fork(time, parent_pid, child_id)
                self._task_names.inherit_name(time, parent_pid, child_id)

    def _replay_names(self) -> None:
        """Apply the PROCESS records.

        An exec cannot be distinguished from a rename, so a new name removes no mappings.
        """
        named_pids = set(self.parent_by_pid)
        for time, pid, text in sorted(self._capture.process_names, key=itemgetter(0)):
            is_first = pid not in named_pids
            named_pids.add(pid)
            is_comm = not is_first and len(text) <= _MAX_COMM_LENGTH and not text.startswith("/")
            name = text if is_comm else _get_program_name(text)
            self._task_names.set_name(_MIN_TIME if is_first else time, pid, name or None)

    def _replay_mappings(self) -> None:
        """Apply the MAP records of the processes that have rows or children."""
        used_pids = {*self._first_time_by_pid, *self.parent_by_pid.values()}
        mappings = [
            (time, pid, mapping)
            for time, pid, mapping in self._capture.mappings
            if pid in used_pids
        ]
        mappings.sort(key=itemgetter(0))
        # Sysprof lists the mappings of a running process after sampling has begun. So they also
        # apply from the start, where the earliest of overlapping mappings takes precedence.
        for time, pid, mapping in reversed(mappings):
            if pid not in self.parent_by_pid and time > self._first_time_by_pid.get(pid, _MIN_TIME):
                self.process_maps.add_mapping(_MIN_TIME, pid, mapping)
        for time, pid, mapping in mappings:
            self.process_maps.add_mapping(time, pid, mapping)


def _get_program_name(command_line: str) -> str:
    """Return `app` for the `command_line` `/opt/demo/app --flag`, but keep `kworker/0:1`."""
    program = command_line.strip().partition(" ")[0]
    return get_base_name(program) if program.startswith(("/", "./", "../")) else program
