"""The blobs that a segment reads, as the compiler sees them: some of their sizes are free."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np

from netgraph.compiler.program import Example
from netgraph.ir.sizes import Scope, table, varies
from netgraph.ir.types import INDICES, TensorType

_MOST_FREE_ELEMENTS = 16


class Sources:
    """`earlier` are the blobs as other compilations met them. What has changed since is left free.

    So are the `declared` axes. But 0 and 1 are never free, since they broadcast and can be empty.
    """

    def __init__(
        self,
        type_of: Callable[[str], TensorType | None],
        contents_of: Callable[[str], np.ndarray],
        earlier: Mapping[str, Example] = {},
        declared: Mapping[str, Collection[int]] = {},
    ) -> None:
        self.scope, self.examples = Scope(), dict[str, Example]()
        self._type_of, self._contents_of = type_of, contents_of
        self._earlier, self._declared = earlier, declared
        self._types: dict[str, TensorType] = {}
        self._contents: dict[str, np.ndarray] = {}
        self._variables: dict[int, Any] = {}

    def without_free_sizes(self) -> "Sources":
        return Sources(self._type_of, self._contents_of)

    def _variable(self, value: int) -> Any:
        """Sizes that are equal today are taken to stay so. A guard finds out if they do not."""
        if value > 1 and value not in self._variables:
            self._variables[value] = self.scope.variable(value)
        return self._variables.get(value, value)

    def type_of(self, name: str) -> TensorType | None:
        tensor = self._type_of(name)
        if tensor is None:
            return None
        free, before = set(self._declared.get(name, ())), self._earlier.get(name)
        if before and len(before.shape) == tensor.ndim:
            changed = (axis for axis, n in enumerate(tensor.shape) if n != before.shape[axis])
            free.update(before.free_axes, changed)
        self.examples[name] = Example(name, tensor.shape, tuple(sorted(free)), None, False)
        if free and tensor.encoding is None:
            tensor = tensor.like(
                self._variable(n) if axis in free else n for axis, n in enumerate(tensor.shape)
            )
        self._types[name] = tensor
        return tensor

    def contents_of(self, name: str) -> np.ndarray:
        values, before = np.array(self._contents_of(name)), self._earlier.get(name)
        contents = tuple(values.tobytes())
        known = before is not None and before.contents is not None
        changed = before is not None and (before.free_contents or before.contents != contents)
        free = known and changed and values.dtype in INDICES and values.size <= _MOST_FREE_ELEMENTS
        self.examples[name] = self.examples[name]._replace(contents=contents, free_contents=free)
        tuple(map(int, self._types[name].shape))  # the contents hold for this shape alone
        if free:
            values = self._contents[name] = table(
                map(self._variable, values.ravel().tolist()), values.shape
            )
        return values

    def given(self) -> list[Any]:
        """What a run supplies: the shapes that vary, and then the contents that are free."""
        shapes = [each.shape for each in self._types.values() if varies(*each.shape)]
        contents = [
            self._contents[name].ravel().tolist() for name in self._types if name in self._contents
        ]
        return [n for each in (*shapes, *contents) for n in each]

    def variable_positions(self) -> list[int]:
        """Where each of the scope's variables is among the `given` sizes."""
        given = list(map(id, self.given()))
        return [given.index(id(each)) for each in self._variables.values()]
