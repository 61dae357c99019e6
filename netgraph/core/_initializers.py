"""The weights that come with a net."""

from typing import Any

import numpy as np

from netgraph.io.mapping import require_intact


class Initializers(dict[str, np.ndarray]):
    """Loaded weights are held read-only, so that nets and workspaces can share them uncopied.

    Looking one up first swaps it for a copy, which may be edited. `dict(initializers)` gives the
    arrays as they are held.
    """

    def __getitem__(self, name: str) -> np.ndarray:
        value = super().__getitem__(name)
        if isinstance(value, np.ndarray) and not value.flags.writeable:
            require_intact(value)
            value = self[name] = value.copy()
        return value

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self else default  # noqa: SIM401

    def _editable(self) -> "dict[str, np.ndarray]":
        return {name: self[name] for name in self}

    def values(self) -> Any:
        return self._editable().values()

    def items(self) -> Any:
        return self._editable().items()

    def copy(self) -> "Initializers":
        return Initializers(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return Initializers, (dict(self),)
