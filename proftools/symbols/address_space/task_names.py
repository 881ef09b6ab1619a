"""The names of processes and threads over time."""

from proftools.arrays.interner import Interner
from proftools.arrays.types import IntArray
from proftools.symbols.address_space.timeline import Timeline


class TaskNames:
    """The name of each task (process or thread) at each time. Events may arrive in any order."""

    def __init__(self) -> None:
        self.names_by_id: list[str | None] = [None]
        """The names by id. Id 0 means that a task has no name."""
        self._name_ids = Interner[str | None]({None: 0})
        self._timeline = Timeline()

    def set_name(self, time: int, task: int, name: str | None) -> None:
        """Record that `task` has `name` from `time` on."""
        name_id = self._name_ids[name]
        if name_id == len(self.names_by_id):
            self.names_by_id.append(name)
        self._timeline.schedule_update(time, task, lambda _: name_id)

    def inherit_name(self, time: int, parent: int, child: int) -> None:
        """Record that `child` takes the name that `parent` has at `time`."""
        self._timeline.schedule_update(time, child, lambda name_ids: name_ids.get(parent, 0))

    def find_name_ids(self, tasks: IntArray, times: IntArray) -> IntArray:
        """Return the name id of each of `tasks` at the corresponding entry of `times`."""
        return self._timeline.find_values(tasks, times)
