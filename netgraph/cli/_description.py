"""What can be said of a model without running it."""

import collections
from typing import Any

from netgraph._loading.model import Model
from netgraph.cli._inputs.feeding import known_blobs
from netgraph.compiler.instruction import unsupported_ops
from netgraph.errors import NetgraphError
from netgraph.ir.blob import all_ops
from netgraph.ir.declarations import declared_inputs
from netgraph.ir.origin import OnnxNode, shown_type
from netgraph.ir.types import TensorType
from netgraph.proto import NetDef
from netgraph.runtime.shapes import InferredOp, infer_ops


def _blob(name: str, tensor: TensorType | None) -> dict[str, Any]:
    shape, dtype = (list(tensor.shape), str(tensor.dtype)) if tensor else (None, None)
    return {"name": name, "dtype": dtype, "shape": shape}


def _node_counts(net: NetDef) -> collections.Counter[str]:
    """By the types that the user knows. The ops of one ONNX node count once."""
    nodes = {
        (node.position, node.op_type, op.name) if (node := OnnxNode.of(op)) else at: shown_type(op)
        for at, op in enumerate(all_ops(net))
    }
    return collections.Counter(nodes.values())


def describe(model: Model, inputs: list[str]) -> dict[str, Any]:
    """JSON values. A type that cannot be worked out is null, and `problem` is a refused op's error.

    `inputs` are the real ones. Of those not yet fed, a declared one counts its free axes as 1.
    """
    net, (types, contents) = model.net.Proto(), known_blobs(model)
    for name in model.placeholders:
        types.pop(name, None)
    for name, declared in declared_inputs(net).items():
        if declared.shape is not None:
            types.setdefault(name, TensorType(declared.sample_shape(), declared.dtype))
    inferred, problem = list[InferredOp](), None
    try:
        for each in infer_ops(net, types, contents):
            inferred.append(each)  # one by one, to keep what comes before an error
    except NetgraphError as error:
        problem = str(error)

    parameters = [name for name in model.needed if name not in inputs]
    uncounted = {name: types[name].size for name in parameters if name in types}
    ops, last = [], dict[str, TensorType | None](types)
    for index, op in enumerate(net.op):
        found = inferred[index] if index < len(inferred) else None
        outputs = dict(
            zip(op.output, found.outputs if found else [None] * len(op.output), strict=True)
        )
        last.update(outputs)
        ops.append({
            "index": index,
            "type": op.type,
            "node_type": shown_type(op),
            "name": op.name,
            "inputs": list(op.input),
            "outputs": [_blob(name, tensor) for name, tensor in outputs.items()],
            "parameters": sum(uncounted.pop(name, 0) for name in op.input),
            "flops": found.flops if found else 0,
        })  # fmt: skip
    counts = collections.Counter(op.type for op in all_ops(net))
    return {
        "name": net.name,
        "inputs": [_blob(name, types.get(name)) for name in inputs],
        "outputs": [_blob(name, last.get(name)) for name in model.outputs()],
        "weights": [_blob(name, types.get(name)) for name in parameters],
        "ops": ops,
        "op_counts": dict(counts.most_common()),
        "node_counts": dict(_node_counts(net).most_common()),
        "parameters": sum(types[name].size for name in parameters if name in types),
        "flops": sum(each.flops for each in inferred),
        "unsupported": unsupported_ops(net),
        "problem": problem,
    }
