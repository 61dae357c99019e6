"""An init net and a predict net as an ONNX model."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from netgraph import proto
from netgraph._loading.nets import weights_of
from netgraph.core import Net
from netgraph.errors import import_extra
from netgraph.onnx import export_model


def caffe2_net_to_onnx_model(
    predict_net: proto.NetDef,
    init_net: proto.NetDef | None = None,
    value_info: Mapping[str, tuple[int, Sequence[int]]] | None = None,
) -> Any:
    """`value_info` gives each real input's ONNX element type and shape."""
    dtype_of = import_extra("onnx.helper", "onnx", "Writing ONNX").tensor_dtype_to_np_dtype
    inputs = {n: np.zeros(shape, dtype_of(kind)) for n, (kind, shape) in (value_info or {}).items()}
    weights = {} if init_net is None else weights_of(Net(init_net))
    return export_model(Net(predict_net), inputs, weights)


class Caffe2Frontend:
    caffe2_net_to_onnx_model = staticmethod(caffe2_net_to_onnx_model)
