"""Running one batch on several MPI ranks, each on its share."""

import warnings
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from netgraph import distributed
from netgraph._loading.model import Model
from netgraph.errors import InputError, NetgraphWarning


class Shares:
    """Cuts the inputs that are as long as the first one. With one rank, it changes nothing."""

    def __init__(self, model: Model, inputs: Collection[str]) -> None:
        self._whole, self._lengths = set(model.needed), np.zeros(0)
        if distributed.size() == 1:
            return
        values = {name: model.workspace.fetch_blob(name) for name in inputs}
        arrays = {name: x for name, x in values.items() if isinstance(x, np.ndarray) and x.ndim}
        batch = next(map(len, arrays.values()), 0)
        if batch < distributed.size():
            raise InputError(
                f"The input's first axis has {batch} examples, too few for {distributed.size()} ranks."
            )
        for name, x in arrays.items():
            if len(x) == batch:
                model.workspace.feed_blob(name, distributed.shard(x))
                self._whole.discard(name)
        self._lengths = distributed.allgather(len(distributed.shard(range(batch))))

    def joined(self, outputs: Mapping[str, Any]) -> dict[str, Any]:
        """The outputs for the whole batch, on every rank."""
        return {name: self._join(name, value) for name, value in outputs.items()}

    def _join(self, name: str, value: Any) -> Any:
        if distributed.size() == 1 or name in self._whole:
            return value
        rows = distributed.allgather(len(value) if np.ndim(value) else -1)
        if not np.array_equal(rows, self._lengths) and distributed.rank() == 0:
            notice = (
                f"{name!r} has no batch axis, so it holds the ranks' results one after another."
            )
            warnings.warn(notice, NetgraphWarning, stacklevel=1)
        return distributed.allgather(value)
