"""The older way to build a model: layer helpers as methods."""

from typing import Any

from netgraph import brew, core, proto
from netgraph._modeling.initializers import Fill
from netgraph.errors import NetError
from netgraph.model_helper import ModelHelper

__all__ = ["CNNModelHelper"]


class CNNModelHelper(ModelHelper):
    """`model.Conv(...)` is `brew.conv(model, ...)`, and so on, all in the layout `order`."""

    def __init__(
        self,
        order: str = "NCHW",
        name: str | None = None,
        use_cudnn: bool = True,
        cudnn_exhaustive_search: bool = False,
        ws_nbytes_limit: int | None = None,
        init_params: bool = True,
        skip_sparse_optim: bool = False,
        param_model: ModelHelper | None = None,
    ) -> None:
        if order not in ("NCHW", "NHWC"):
            raise NetError(f"The order must be 'NCHW' or 'NHWC', not {order!r}.")
        super().__init__(
            name or "CNN",
            init_params,
            skip_sparse_optim=skip_sparse_optim,
            param_model=param_model,
            arg_scope={"order": order},
        )
        self.order, self.use_cudnn = order, use_cudnn
        self.cudnn_exhaustive_search = cudnn_exhaustive_search
        self.ws_nbytes_limit = ws_nbytes_limit

    Accuracy = brew.accuracy
    AddWeightDecay = brew.add_weight_decay
    AveragePool = brew.average_pool
    Concat = DepthConcat = brew.concat
    Conv = brew.conv
    ConvNd = brew.conv_nd
    ConvTranspose = brew.conv_transpose
    Dropout = brew.dropout
    FC = brew.fc
    GroupConv = brew.group_conv
    ImageInput = brew.image_input
    InstanceNorm = brew.instance_norm
    Iter = brew.iter
    LRN = brew.lrn
    MaxPool = brew.max_pool
    PRelu = brew.prelu
    Relu = brew.relu
    Softmax = brew.softmax
    SpatialBN = brew.spatial_bn
    SpatialGN = brew.spatial_gn
    Sum = brew.sum
    Transpose = brew.transpose

    def PadImage(self, blob_in: Any, blob_out: Any, **kwargs: Any) -> core.BlobReference:
        return self.net.PadImage(blob_in, blob_out, **{"order": self.order, **kwargs})

    @property
    def XavierInit(self) -> Fill:
        return "XavierFill", {}

    @property
    def MSRAInit(self) -> Fill:
        return "MSRAFill", {}

    @property
    def ZeroInit(self) -> Fill:
        return "ConstantFill", {}

    def ConstantInit(self, value: float) -> Fill:
        return "ConstantFill", {"value": float(value)}

    @property
    def CPU(self) -> proto.DeviceOption:
        return core.DeviceOption(proto.CPU)

    @property
    def GPU(self) -> proto.DeviceOption:
        return core.DeviceOption(proto.CUDA)
