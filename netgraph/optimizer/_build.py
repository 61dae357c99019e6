"""Adding an optimizer to every parameter of a model."""

import warnings
from collections.abc import Iterable
from typing import Any

import numpy as np

from netgraph import core, proto, scope, workspace
from netgraph._modeling import ParameterInfo
from netgraph.core import BlobReference, GradientSlice
from netgraph.errors import NetError, NetgraphWarning
from netgraph.model_helper import ModelHelper
from netgraph.optimizer._base import Optimizer
from netgraph.optimizer._optimizers import (
    AdadeltaOptimizer,
    AdagradOptimizer,
    AdamOptimizer,
    DecayAdagradOptimizer,
    FtrlOptimizer,
    MultiPrecisionSgdOptimizer,
    RmsPropOptimizer,
    SgdOptimizer,
    StormOptimizer,
    WeightDecayBuilder,
    WngradOptimizer,
)

_LR_INJECTION = BlobReference("lr_injection")


def get_lr_injection() -> np.ndarray:
    return workspace.FetchBlob(_LR_INJECTION)


def set_lr_injection(lr_injection_value: float) -> None:
    """Between runs, multiply the rate of a model built with `allow_lr_injection=True`."""
    workspace.FeedBlob(_LR_INJECTION, np.array([lr_injection_value], np.float32))


def _values(info: ParameterInfo) -> BlobReference:
    return info.grad.values if isinstance(info.grad, GradientSlice) else info.grad


def _clipping_ratio(model: ModelHelper, infos: list[ParameterInfo], limit: float) -> BlobReference:
    """`limit / max(limit, the norm of all the gradients together)`."""
    if not limit > 0:
        raise NetError(f"max_gradient_norm must be positive, not {limit}.")
    net = model.net
    with core.NameScope("norm_clipped_grad_update"):
        squares = [
            net.SumSqrElements(_values(info), f"grad_{index}_squared_sum")
            for index, info in enumerate(infos)
        ]
        norm = net.Pow(net.Sum(squares, "grad_squared_full_sum"), "global_norm", exponent=0.5)
        clip = model.param_init_net.ConstantFill([], "clip_norm", shape=[], value=float(limit))
        return net.Div([clip, net.Max([norm, clip], "max_norm")], "norm_ratio")


def _add_updates(model: ModelHelper, infos: list[ParameterInfo], chosen: list[Optimizer]) -> None:
    """Each update runs where its parameter was made, or else where its gradient was."""
    devices = core.InferBlobDevices(model.net) | core.InferBlobDevices(model.param_init_net)
    for info, optimizer in zip(infos, chosen, strict=True):
        places = [devices.get(str(blob)) for blob in (info.blob, _values(info))]
        marked = [place for place in places if place is not None and place.ByteSize()]
        if not marked:
            optimizer(model.net, model.param_init_net, info)
            continue
        device = proto.DeviceOption()
        device.CopyFrom(marked[0])
        device.ClearField("random_seed")
        with scope.EmptyDeviceScope(), scope.DeviceScope(device):
            optimizer(model.net, model.param_init_net, info)


def _build(
    model: ModelHelper,
    optimizer: Optimizer,
    max_gradient_norm: float | None = None,
    allow_lr_injection: bool = False,
    parameters: Iterable[Any] | None = None,
) -> Any:
    infos = model.GetOptimizationParamInfo(parameters)
    if not infos:
        message = f"No parameter of the model {model.name!r} has a gradient, so nothing will train."
        warnings.warn(message, NetgraphWarning, stacklevel=3)
        return optimizer
    multiplier = None
    if max_gradient_norm is not None:
        multiplier = _clipping_ratio(model, infos, max_gradient_norm)
    if allow_lr_injection:
        injected = model.param_init_net.ConstantFill([], _LR_INJECTION, shape=[1], value=1.0)
        if multiplier is not None:
            injected = model.net.Mul([injected, multiplier], "lr_multiplier", broadcast=1)
        multiplier = injected
    chosen = [info.optimizer or optimizer for info in infos]
    if multiplier is not None:
        for each in chosen:
            each.add_lr_multiplier(multiplier)
    _add_updates(model, infos, chosen)
    return optimizer


def add_weight_decay(model: ModelHelper, weight_decay: float) -> None:
    """Add `weight_decay * w` to the gradient of each WEIGHT. Call it before `build_*`."""
    weights = set(model.weights)
    infos = [info for info in model.GetOptimizationParamInfo() if info.blob in weights]
    decayed = {info.name for info in infos}
    for op in model.net.Proto().op:
        for name in decayed.intersection(op.output).intersection(op.input):
            if op.type != "StopGradient":
                raise NetError(
                    f"Weight decay would have no effect: {op.type} has already updated {name!r}. "
                    "Add it before the optimizer."
                )
    _add_updates(model, infos, [WeightDecayBuilder(weight_decay)] * len(infos))


def build_sgd(
    model: ModelHelper,
    base_learning_rate: float,
    max_gradient_norm: float | None = None,
    allow_lr_injection: bool = False,
    **kwargs: Any,
) -> SgdOptimizer:
    """Update every parameter that has a gradient. `kwargs` are `SgdOptimizer`'s.

    `max_gradient_norm` lowers the rate on a step whose gradients' joint norm is above it.
    `allow_lr_injection` lets `set_lr_injection` scale the rate between runs.
    """
    optimizer = SgdOptimizer(base_learning_rate, **kwargs)
    return _build(model, optimizer, max_gradient_norm, allow_lr_injection)


def build_multi_precision_sgd(
    model: ModelHelper,
    base_learning_rate: float,
    max_gradient_norm: float | None = None,
    allow_lr_injection: bool = False,
    **kwargs: Any,
) -> MultiPrecisionSgdOptimizer:
    """As `build_sgd`, with `MultiPrecisionSgdOptimizer`."""
    optimizer = MultiPrecisionSgdOptimizer(base_learning_rate, **kwargs)
    return _build(model, optimizer, max_gradient_norm, allow_lr_injection)


def build_adam(
    model: ModelHelper,
    base_learning_rate: float,
    max_gradient_norm: float | None = None,
    allow_lr_injection: bool = False,
    **kwargs: Any,
) -> AdamOptimizer:
    """As `build_sgd`, with `AdamOptimizer`."""
    optimizer = AdamOptimizer(base_learning_rate, **kwargs)
    return _build(model, optimizer, max_gradient_norm, allow_lr_injection)


def build_rms_prop(
    model: ModelHelper,
    base_learning_rate: float,
    max_gradient_norm: float | None = None,
    allow_lr_injection: bool = False,
    **kwargs: Any,
) -> RmsPropOptimizer:
    """As `build_sgd`, with `RmsPropOptimizer`."""
    optimizer = RmsPropOptimizer(base_learning_rate, **kwargs)
    return _build(model, optimizer, max_gradient_norm, allow_lr_injection)


def build_adagrad(
    model: ModelHelper,
    base_learning_rate: float,
    parameters: Iterable[Any] | None = None,
    max_gradient_norm: float | None = None,
    allow_lr_injection: bool = False,
    **kwargs: Any,
) -> AdagradOptimizer:
    """As `build_sgd`, with `AdagradOptimizer`, and only for `parameters` if those are given."""
    optimizer = AdagradOptimizer(base_learning_rate, **kwargs)
    return _build(model, optimizer, max_gradient_norm, allow_lr_injection, parameters)


def build_adadelta(
    model: ModelHelper,
    base_learning_rate: float,
    parameters: Iterable[Any] | None = None,
    max_gradient_norm: float | None = None,
    allow_lr_injection: bool = False,
    **kwargs: Any,
) -> AdadeltaOptimizer:
    """As `build_adagrad`, with `AdadeltaOptimizer`."""
    optimizer = AdadeltaOptimizer(base_learning_rate, **kwargs)
    return _build(model, optimizer, max_gradient_norm, allow_lr_injection, parameters)


def build_decay_adagrad(
    model: ModelHelper,
    base_learning_rate: float,
    max_gradient_norm: float | None = None,
    allow_lr_injection: bool = False,
    **kwargs: Any,
) -> DecayAdagradOptimizer:
    """As `build_sgd`, with `DecayAdagradOptimizer`."""
    optimizer = DecayAdagradOptimizer(base_learning_rate, **kwargs)
    return _build(model, optimizer, max_gradient_norm, allow_lr_injection)


def build_wngrad(
    model: ModelHelper,
    base_learning_rate: float,
    parameters: Iterable[Any] | None = None,
    max_gradient_norm: float | None = None,
    allow_lr_injection: bool = False,
    **kwargs: Any,
) -> WngradOptimizer:
    """As `build_adagrad`, with `WngradOptimizer`."""
    optimizer = WngradOptimizer(base_learning_rate, **kwargs)
    return _build(model, optimizer, max_gradient_norm, allow_lr_injection, parameters)


def build_storm(
    model: ModelHelper,
    base_learning_rate: float,
    parameters: Iterable[Any] | None = None,
    max_gradient_norm: float | None = None,
    allow_lr_injection: bool = False,
    **kwargs: Any,
) -> StormOptimizer:
    """As `build_adagrad`, with `StormOptimizer`."""
    optimizer = StormOptimizer(base_learning_rate, **kwargs)
    return _build(model, optimizer, max_gradient_norm, allow_lr_injection, parameters)


def build_ftrl(model: ModelHelper, engine: str = "", **kwargs: Any) -> FtrlOptimizer:
    """Update every parameter that has a gradient. `kwargs` are `FtrlOptimizer`'s."""
    return _build(model, FtrlOptimizer(**kwargs))
