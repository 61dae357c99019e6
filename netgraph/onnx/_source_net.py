"""A net with its weights, sample inputs and outputs: what is exported, and then verified."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from netgraph.errors import BlobError, NetError, suggestion
from netgraph.ir.blob import BlobReference, all_ops
from netgraph.ir.declarations import declared_inputs
from netgraph.ir.types import CODE_OF_DTYPE
from netgraph.ops.containers import Containers
from netgraph.proto import NetDef
from netgraph.workspace import Workspace

Arrays = Mapping[Any, np.ndarray]
_SAMPLE_EXTENT = 2


def _by_name(arrays: Arrays | None) -> dict[str, np.ndarray]:
    return {str(name): np.asarray(value) for name, value in dict(arrays or {}).items()}


class SourceNet:
    def __init__(
        self, net: Any, inputs: Arrays | None, weights: Arrays | None, outputs: Iterable[Any] | None
    ) -> None:
        self.net_def: NetDef = net.Proto() if hasattr(net, "Proto") else net
        if not isinstance(self.net_def, NetDef):
            raise NetError(f"Expected a Net or a NetDef, not a {type(net).__name__}.")
        self.known_weights = weights = _by_name(getattr(net, "initializers", None)) | _by_name(
            weights
        )
        declared, samples = declared_inputs(self.net_def), _by_name(inputs)
        self.made_up = declared.keys() - samples.keys()
        """The inputs that were given no sample. Theirs may not fit one another."""
        self.inputs = {
            name: np.ones(each.sample_shape(_SAMPLE_EXTENT), each.dtype)
            for name, each in declared.items()
        } | samples
        self._containers = Containers(self.net_def)
        ops = list(all_ops(self.net_def))
        read = {name for op in ops for name in op.input}.union(self.net_def.external_output)
        self.weights = {n: x for n, x in weights.items() if n in read and n not in self.inputs}
        self.given = {*self.weights, *self.inputs}
        last = self.net_def.op[-1].output[:1] if self.net_def.op else ()
        named = [outputs] if isinstance(outputs, str | BlobReference) else outputs
        self.outputs = list(dict.fromkeys(map(str, named or self.net_def.external_output or last)))
        known = self.given.union(*(op.output for op in ops))
        for name in self.outputs:
            if name not in known:
                raise BlobError(f"The net has no blob {name!r}.{suggestion(name, known)}")
        if not self.outputs:
            raise NetError("The net has no outputs.")

    def is_dense(self, name: str) -> bool:
        array = self.inputs[name] if name in self.inputs else self.weights[name]
        return array.dtype in CODE_OF_DTYPE and name not in self._containers.names

    def batched_inputs(self) -> list[str]:
        """Those whose first axis is as long as the first input's."""
        extents = {name: x.shape[0] for name, x in self.inputs.items() if x.ndim}
        return [name for name, n in extents.items() if n == next(iter(extents.values()))]

    def run(
        self, inputs: Arrays, outputs: Sequence[str], net_def: NetDef | None = None
    ) -> list[np.ndarray]:
        workspace, net_def = Workspace(), net_def or self.net_def
        for name, value in {**self.weights, **inputs}.items():
            workspace.feed_blob(name, value)
        workspace.create_net(net_def, outputs=outputs)
        workspace.run_net(net_def)
        return [workspace.fetch_blob(name) for name in outputs]
