"""The entries of a report's menus of processes, threads and labels."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from typing import Literal, TypedDict

import numpy as np

from proftools.model.names import escape_control_characters
from proftools.model.profile import ProfileData
from proftools.model.stacks import Thread
from proftools.model.units import format_count

# A label with more values than this, such as a request id, lists only its heaviest ones.
_MAX_VALUES_PER_LABEL = 200


class ThreadGroup(TypedDict):
    """A menu entry, which selects the samples of `threads`."""

    key: str
    """The identifier in the page's URL."""
    label: str
    kind: Literal["process", "name", "thread", "label"]
    depth: int
    threads: list[int]
    """Indices into `Stacks.threads`."""


class ThreadMenus:
    """Builds the menus for the threads of `profile` that have samples in any metric."""

    def __init__(self, profile: ProfileData) -> None:
        stacks = profile.stacks
        self._threads = stacks.threads
        self._weights = stacks.sum_thread_weights(profile.metric_index).tolist()
        weights = [stacks.sum_thread_weights(index) for index in range(len(stacks.samples))]
        self._indices: list[int] = np.flatnonzero(np.any(weights, axis=0)).tolist()

    def _sum_weights(self, indices: Iterable[int]) -> float:
        return float(sum(self._weights[index] for index in indices))

    def _group_threads(
        self, indices: Iterable[int], get_key: Callable[[Thread], Hashable]
    ) -> list[list[int]]:
        """Partition the threads at `indices` by `get_key`, the heaviest group first."""
        groups: dict[Hashable, list[int]] = defaultdict(list)
        for index in indices:
            groups[get_key(self._threads[index])].append(index)
        return sorted(groups.values(), key=self._sum_weights, reverse=True)

    def _join_names(self, indices: list[int], get_name: Callable[[Thread], str | None]) -> str:
        """Return the names of one task, which has several after an exec: `sh → make`."""
        names = dict.fromkeys(filter(None, (get_name(self._threads[index]) for index in indices)))
        return " → ".join(names)

    def build_thread_groups(self) -> list[ThreadGroup]:
        """Return each process, followed by its threads. Equally named ones also form a group.

        A process or a thread is identified by its id, as for --process and --thread.
        """
        processes = self._group_threads(self._indices, lambda thread: thread.pid)
        groups: list[ThreadGroup] = []
        for members in processes:
            pid = self._threads[members[0]].pid
            tasks = self._group_threads(
                members, lambda thread: thread.name if thread.tid is None else thread.tid
            )
            depth = 0
            if len(processes) > 1 and len(tasks) > 1 and pid is not None:
                main_threads = [index for index in members if self._threads[index].tid == pid]
                name = self._join_names(
                    main_threads or members[:1], lambda thread: thread.process or thread.name
                )
                label = f"Process {name} {pid} ({format_count(len(tasks), 'thread')})"
                groups.append(_make_group("process", str(pid), label, depth, members))
                depth = 1
            groups += self._build_task_groups(tasks, depth)
        return groups

    def _build_task_groups(self, tasks: list[list[int]], depth: int) -> list[ThreadGroup]:
        """Return the entries for `tasks`, which are the threads of one process."""
        tasks_by_name: dict[str, list[list[int]]] = defaultdict(list)
        for task in tasks:
            tasks_by_name[self._join_names(task, lambda thread: thread.name)].append(task)
        groups = []
        for name, named_tasks in tasks_by_name.items():
            pid = self._threads[named_tasks[0][0]].pid
            task_depth = depth
            if len(named_tasks) > 1 and len(tasks_by_name) > 1:
                label = f"{name or 'unnamed'} ({format_count(len(named_tasks), 'thread')})"
                members = [index for task in named_tasks for index in task]
                groups.append(_make_group("name", f"{pid}:{name}", label, depth, members))
                task_depth += 1
            for task in named_tasks:
                thread = self._threads[task[0]]
                task_id = thread.pid if thread.tid is None else thread.tid
                label = f"{name or 'thread'} {'' if task_id is None else task_id}".strip()
                if thread.process and thread.process not in name.split(" → "):
                    label += f" in {thread.process}"
                identifier = f"{pid}:{name if thread.tid is None else thread.tid}"
                groups.append(_make_group("thread", identifier, label, task_depth, task))
        return groups

    def build_label_groups(self) -> list[ThreadGroup]:
        """Return an entry for each `KEY=VALUE`, by key and then by descending weight."""
        members_by_key: dict[str, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
        for index in self._indices:
            for label in self._threads[index].labels:
                members_by_key[label.key][f"{label.key}={label.value}"].append(index)
        groups = []
        for _, members_by_text in sorted(members_by_key.items()):
            entries = sorted(members_by_text.items(), key=lambda item: -self._sum_weights(item[1]))
            for text, members in entries[:_MAX_VALUES_PER_LABEL]:
                groups.append(_make_group("label", text, text, 0, sorted(set(members))))
        return groups


def _make_group(
    kind: Literal["process", "name", "thread", "label"],
    identifier: str,
    label: str,
    depth: int,
    threads: list[int],
) -> ThreadGroup:
    return ThreadGroup(
        key=escape_control_characters(f"{kind}:{identifier}"),
        label=escape_control_characters(label),
        kind=kind,
        depth=depth,
        threads=threads,
    )
