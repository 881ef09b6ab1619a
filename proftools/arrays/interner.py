"""Assignment of consecutive ids to hashable keys. This module does not import numpy."""

from collections.abc import Iterable


class Interner[Key](dict[Key, int]):
    """A dictionary in which `interner[key]` assigns the next id to a new key, starting at 0.

    `list(interner)` gives the keys in the order of their ids.
    """

    __slots__ = ()

    def __missing__(self, key: Key) -> int:
        key_id = self[key] = len(self)
        return key_id

    def intern_all(self, keys: Iterable[Key]) -> list[int]:
        """Return the id of each of `keys`. This is faster than indexing if many keys are new."""
        # The size is read anew for each key, so it is always the next unused id.
        next_ids = iter(self.__len__, None)
        return list(map(self.setdefault, keys, next_ids, strict=False))
