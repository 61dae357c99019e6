"""Names that stay clear of the user's."""

import collections
from collections.abc import Iterable


class Names:
    def __init__(self, reserved: Iterable[str]) -> None:
        self._taken = set(reserved)
        self._repeats = collections.Counter[str]()

    def __contains__(self, name: str) -> bool:
        return name in self._taken

    def release(self, name: str) -> None:
        self._taken.discard(name)

    def fresh(self, wanted: str) -> str:
        """`wanted` if it is free, or else `wanted_2`, `wanted_3`, ..."""
        name = wanted
        while name in self._taken:
            self._repeats[wanted] += 1
            name = f"{wanted}_{self._repeats[wanted] + 1}"
        self._taken.add(name)
        return name
