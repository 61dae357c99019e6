"""Shapes and types, without running anything."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from netgraph.ir.blob import name_of
from netgraph.ir.types import CODE_OF_DTYPE, FLOAT32, TensorType, dtype_of_code
from netgraph.proto import NetDef
from netgraph.runtime.shapes import infer_ops
from netgraph.workspace._current import Blobs, current
from netgraph.workspace._workspace import net_def_of


def InferShapesAndTypes(
    nets: Sequence[Any],
    blob_dimensions: Mapping[Any, Sequence[int]] | None = None,
    nets_proto: bool = False,
    blob_types: Mapping[Any, int] | None = None,
) -> tuple[dict[str, list[int]], dict[str, int]]:
    """The shape and `DataType` of every blob that can be worked out, without running anything.

    The inputs are the workspace's; or those in `blob_dimensions`, float32 unless in `blob_types`.
    """
    contents: dict[str, np.ndarray] = {}
    if blob_dimensions is None:
        values = {name: current()._store.peek(name) for name in Blobs()}
        contents = {n: v for n, v in values.items() if getattr(v, "dtype", None) in CODE_OF_DTYPE}
    joined = NetDef()
    for net in nets:
        joined.op.extend(net_def_of(net).op)
        contents |= getattr(net, "initializers", {})
    types = {name: TensorType(value.shape, value.dtype) for name, value in contents.items()}
    codes = {name_of(name): code for name, code in (blob_types or {}).items()}
    for blob, dims in (blob_dimensions or {}).items():
        name = name_of(blob)
        types[name] = TensorType(dims, dtype_of_code(codes[name]) if name in codes else FLOAT32)
    last: dict[str, TensorType | None] = dict(types)
    for op in infer_ops(joined, types, contents):
        last.update(zip(op.origin.outputs, op.outputs, strict=True))
    known = {name: tensor for name, tensor in last.items() if tensor is not None}
    return (
        {name: list(tensor.shape) for name, tensor in known.items()},
        {name: CODE_OF_DTYPE[tensor.dtype] for name, tensor in known.items()},
    )
