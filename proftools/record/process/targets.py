"""Tracking of the processes that a recording covers."""

import os
from collections.abc import Callable, Collection, Iterable
from contextlib import ExitStack, suppress

from proftools.errors import UnsupportedError, UsageError
from proftools.record.linux import procfs, syscalls


class ProcessTree:
    """The processes `root_pids` and their future descendants, including orphaned ones."""

    def __init__(self, root_pids: Iterable[int]) -> None:
        self.root_pids = list(root_pids)
        self._member_pids = set(self.root_pids)
        # Only future children inherit perf events, so all samplers exclude existing ones.
        self._excluded_pids = {
            child
            for pid in self.root_pids
            for tid in procfs.list_threads(pid)
            for child in procfs.list_children(pid, tid)
        }

    def add_processes(self, pids: Iterable[int]) -> None:
        self._member_pids.update(pids)

    def list_threads(self) -> list[tuple[int, int]]:
        """Update the tree from /proc, and return the pid and tid of each thread."""
        threads = []
        pending_pids = list(self._member_pids)
        while pending_pids:
            pid = pending_pids.pop()
            tids = procfs.list_threads(pid)
            if not tids:
                self._member_pids.discard(pid)
            for tid in tids:
                threads.append((pid, tid))
                new_pids = (
                    set(procfs.list_children(pid, tid)) - self._member_pids - self._excluded_pids
                )
                self._member_pids |= new_pids
                pending_pids += new_pids
        return threads

    def list_pids(self) -> list[int]:
        return list(dict.fromkeys(pid for pid, _ in self.list_threads()))


class SystemWideTarget:
    """All processes of `cgroup` and its descendants, or of the system if it is None."""

    def __init__(self, cgroup: str | None) -> None:
        if cgroup is not None and not os.path.isfile(os.path.join(cgroup, "cgroup.procs")):
            raise UsageError(f"{cgroup} is not a cgroup; specify a directory under /sys/fs/cgroup")
        self.cgroup = cgroup

    def list_pids(self) -> list[int]:
        if self.cgroup is None:
            return procfs.list_numeric_entries("/proc")
        directories = (directory for directory, _, _ in os.walk(self.cgroup))
        return [
            pid
            for directory in directories
            for pid in procfs.read_integers(f"{directory}/cgroup.procs")
        ]


def resolve_process_ids(ids: Iterable[int]) -> list[int]:
    """Return the distinct process ids for `ids`, which may include thread ids."""
    pids = []
    for task_id in ids:
        stat, tgid = procfs.read_stat(task_id), procfs.read_status(task_id).get("Tgid")
        if stat is None or stat.has_exited or tgid is None:
            raise UnsupportedError(f"no process {task_id} is running; find its id with ps or pgrep")
        pids.append(int(tgid))
    return list(dict.fromkeys(pids))


_PR_SET_CHILD_SUBREAPER = 36


class Subreaper:
    """Adopts orphans such as daemons, whose origin /proc does not show once init has them.

    Every new child of this process is treated as an orphan, so it must start no others.
    """

    def __init__(self, tree: ProcessTree, cleanup: ExitStack) -> None:
        self._tree = tree
        self._initial_children = _list_recorder_children()
        self.has_adopted = False
        with suppress(OSError):
            syscalls.invoke_syscall(syscalls.PRCTL, _PR_SET_CHILD_SUBREAPER, 1)
            cleanup.callback(syscalls.invoke_syscall, syscalls.PRCTL, _PR_SET_CHILD_SUBREAPER, 0)

    def collect_orphans(
        self, ignored_pids: Collection[int], before_reap: Callable[[], None] | None
    ) -> None:
        """Add new children except `ignored_pids` to the tree, and reap those that have exited.

        `before_reap` is called first, while their usage can still be read.
        """
        orphans = _list_recorder_children().difference(self._initial_children, ignored_pids)
        self._tree.add_processes(orphans)
        self.has_adopted |= bool(orphans)
        exited_pids = [
            pid for pid in orphans if (stat := procfs.read_stat(pid)) and stat.has_exited
        ]
        if exited_pids and before_reap:
            before_reap()
        for pid in exited_pids:
            with suppress(ChildProcessError):
                os.waitpid(pid, os.WNOHANG)


def _list_recorder_children() -> set[int]:
    # The kernel reparents orphans to the main thread.
    return set(procfs.list_children(os.getpid(), os.getpid()))
