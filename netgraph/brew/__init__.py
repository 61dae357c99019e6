"""Layer helpers: each adds its ops to a model's net, and its parameters to the init net.

hidden = brew.relu(model, brew.fc(model, "x", "fc1", dim_in=784, dim_out=128), "relu1")
"""

from netgraph.brew import _helpers
from netgraph.brew._control import cond, loop
from netgraph.brew._helpers import arg_scope
from netgraph.brew._inputs import db_input, image_input
from netgraph.brew._linear import (
    conv,
    conv_nd,
    conv_transpose,
    elementwise_linear,
    fc,
    group_conv,
    masked_conv,
)
from netgraph.brew._normalization import (
    instance_norm,
    l2_normalize,
    layer_norm,
    lrn,
    spatial_bn,
    spatial_gn,
)
from netgraph.brew._simple import (
    accuracy,
    add_weight_decay,
    arg_min,
    average_pool,
    batch_mat_mul,
    concat,
    depth_concat,
    dropout,
    iter,
    mat_mul,
    max_pool,
    prelu,
    reduce_sum,
    relu,
    softmax,
    sub,
    sum,
    tanh,
    transpose,
)
from netgraph.errors import suggestion
from netgraph.ir.blob import NoSuchMethod

__all__ = [
    "Register",
    "accuracy",
    "add_weight_decay",
    "arg_min",
    "arg_scope",
    "average_pool",
    "batch_mat_mul",
    "concat",
    "cond",
    "conv",
    "conv_nd",
    "conv_transpose",
    "db_input",
    "depth_concat",
    "dropout",
    "elementwise_linear",
    "fc",
    "group_conv",
    "has_helper",
    "image_input",
    "instance_norm",
    "iter",
    "l2_normalize",
    "layer_norm",
    "loop",
    "lrn",
    "masked_conv",
    "mat_mul",
    "max_pool",
    "prelu",
    "reduce_sum",
    "relu",
    "softmax",
    "spatial_bn",
    "spatial_gn",
    "sub",
    "sum",
    "tanh",
    "transpose",
]

_registered: dict[str, _helpers.Helper] = {}


def has_helper(helper_or_helper_name: _helpers.Helper | str) -> bool:
    name = getattr(helper_or_helper_name, "__name__", helper_or_helper_name)
    return name in __all__ or name in _registered


def Register(helper: _helpers.Helper) -> _helpers.Helper:
    """Make a function, whose first argument is a model, `brew.<its name>`. Scopes then apply."""
    if has_helper(helper):
        raise NoSuchMethod(f"brew already has a helper named {helper.__name__!r}.")
    _registered[helper.__name__] = _helpers.helper(helper)
    return _registered[helper.__name__]


def __getattr__(name: str) -> _helpers.Helper:
    if name in _registered:
        return _registered[name]
    advice = suggestion(name, [*__all__, *_registered])
    if name == "video_input":
        advice = " netgraph decodes no video: pass each batch to workspace.FeedBlob."
    raise NoSuchMethod(f"brew has no helper {name!r}.{advice}")
