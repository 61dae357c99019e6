"""The types that a net's blobs take on its sample inputs, found op by op as it is exported."""

from collections.abc import Mapping, Sequence

import numpy as np

from netgraph.compiler.instruction import Instruction
from netgraph.compiler.lowering import Lowering
from netgraph.errors import InputError, NetgraphError
from netgraph.ir.graph import Value
from netgraph.ir.types import TensorType
from netgraph.onnx._source_net import SourceNet
from netgraph.proto import NetDef
from netgraph.runtime.evaluation import run_graph

State = Mapping[str, Value | None]


class SampleTypes:
    def __init__(self, job: SourceNet) -> None:
        self._job, given = job, {**job.weights, **job.inputs}
        dense = {name: x for name, x in given.items() if job.is_dense(name)}
        types = {name: TensorType(x.shape, x.dtype) for name, x in dense.items()}
        self._lowering = Lowering("cpu", types.get, dense.__getitem__, run_graph)
        self.state: dict[str, Value | None] = {name: self._lowering.read(name) for name in dense}
        """Each blob at this point. None where its type cannot be worked out."""

    def step(self, each: Instruction, used: Sequence[str], so_far: NetDef | None) -> None:
        """Validate an op and type its results. If that depends on data, run the net so far.

        Without `so_far` the op is nested, and may be meant for inputs unlike the samples.
        """
        try:
            found = self._results(each, used, so_far)
        except NetgraphError as error:
            excused = self._job.made_up or (so_far is None and isinstance(error, InputError))
            if not excused:
                raise
            found = {}
        self.state.update((name, found.get(name)) for name in each.writes)

    def _results(self, each: Instruction, used: Sequence[str], so_far: NetDef | None) -> State:
        lowering = self._lowering
        inputs = {name: self.state.get(name) for name in each.origin.inputs}
        if all(inputs.values()):
            lowering.written = {name: value for name, value in inputs.items() if value}
            if lowering.add(each):
                return lowering.written
        elif self._job.made_up:
            return {}
        if so_far is None:
            return {}
        values = self._job.run(self._job.inputs, used, so_far)
        arrays = zip(used, values, strict=True)
        return {n: lowering.graph.constant(x) for n, x in arrays if isinstance(x, np.ndarray)}
