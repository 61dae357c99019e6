"""What every optimizer shares: the learning rate, its multipliers and the state blobs."""

import collections
from typing import Any, NamedTuple

from netgraph import core, proto, scope, utils
from netgraph._modeling import ParameterInfo
from netgraph.core import BlobReference, GradientSlice, Net
from netgraph.errors import NetError
from netgraph.ir.registry import refuse_argument

_FLOAT32_MAX = 3.4028234663852886e38

_instance_counts: collections.Counter[str] = collections.Counter()


def reset_optimizer_instance_count() -> None:
    """Number the next optimizer of each class 0 again, as in `SgdOptimizer_0_lr_cpu`."""
    _instance_counts.clear()


class AuxOptimizerParams(NamedTuple):
    """An optimizer's state: blobs that belong to one parameter, and blobs that all share."""

    local: list[BlobReference]
    shared: list[BlobReference]


class Optimizer:
    """Calling one adds the ops that update a parameter. A subclass defines `_run`."""

    def __init__(self) -> None:
        self._aux_params = AuxOptimizerParams([], [])
        self._instance_num = _instance_counts[type(self).__name__]
        _instance_counts[type(self).__name__] += 1
        self._lr_multiplier: BlobReference | None = None
        self._scaled_by: dict[BlobReference, BlobReference] = {}

    def __call__(self, net: Net, param_init_net: Net, param: Any, grad: Any = None) -> None:
        """`param` is a `ParameterInfo` that has its gradient, or a blob with `grad` beside it."""
        if grad is not None:
            if isinstance(grad, str):
                grad = BlobReference(grad)
            param = ParameterInfo(None, param, grad=grad)
        if getattr(param, "grad", None) is None:
            raise NetError(f"The parameter {str(param)!r} has no gradient to update it with.")
        self._run(net, param_init_net, param)

    def _run(self, net: Net, param_init_net: Net, param_info: ParameterInfo) -> None:
        raise NotImplementedError

    def get_auxiliary_parameters(self) -> AuxOptimizerParams:
        return self._aux_params

    def add_lr_multiplier(self, lr_multiplier: Any) -> None:
        """Multiply the learning rate by this blob, in the updates added from now on."""
        self._lr_multiplier = None if lr_multiplier is None else BlobReference(lr_multiplier)

    def scale_learning_rate(self, scale: float) -> None:
        """Scale the base rate of the updates added from now on."""
        raise NetError(f"{type(self).__name__} has no learning rate to scale.")

    def get_cpu_blob_name(self, base_str: str, node_name: str = "") -> str:
        return f"{type(self).__name__}_{self._instance_num}_{base_str}{node_name}_cpu"

    def get_gpu_blob_name(self, base_str: str, gpu_id: int, node_name: str = "") -> str:
        return f"{type(self).__name__}_{self._instance_num}_{base_str}{node_name}_gpu{gpu_id}"

    def make_unique_blob_name(self, base_str: str) -> str:
        """A name for this optimizer's use on the current device."""
        device = scope.CurrentDeviceScope() or proto.DeviceOption()
        if core.IsGPUDeviceType(device.device_type):
            return self.get_gpu_blob_name(base_str, device.device_id, device.node_name)
        return self.get_cpu_blob_name(base_str, device.node_name)

    def build_lr(
        self,
        net: Net,
        param_init_net: Net,
        base_learning_rate: float,
        learning_rate_blob: Any = None,
        policy: str = "fixed",
        iter_val: int = 0,
        **kwargs: Any,
    ) -> tuple[BlobReference, BlobReference]:
        """The blobs that hold the learning rate and the iteration. `kwargs` go to LearningRate."""
        rate = BlobReference(learning_rate_blob or self.make_unique_blob_name("lr"), net)
        iteration = utils.BuildUniqueMutexIter(param_init_net, net, iter_val=iter_val)
        if kwargs.pop("weight_decay", None) is not None:
            refuse_argument(
                f"{type(self).__name__} has no argument 'weight_decay': "
                "call add_weight_decay before adding the optimizer."
            )
        if not net.BlobIsDefined(rate):
            base_lr = float(base_learning_rate)
            net.LearningRate(iteration, rate, base_lr=base_lr, policy=policy, **kwargs)
        if self._lr_multiplier is None:
            return rate, iteration
        scaled = BlobReference(self.make_unique_blob_name("scaled_lr"), net)
        if not net.BlobIsDefined(scaled) or self._scaled_by.get(scaled) != self._lr_multiplier:
            self._scaled_by[scaled] = self._lr_multiplier
            net.Mul([rate, self._lr_multiplier], scaled, broadcast=1)
        return scaled, iteration

    @staticmethod
    def dedup(net: Net, sparse_dedup_aggregator: str | None, grad: GradientSlice) -> GradientSlice:
        """A sparse gradient with each row once, if an aggregator ("sum" or "mean") is given."""
        if not sparse_dedup_aggregator:
            return grad
        return net.DeduplicateGradientSlices(grad, sparse_dedup_aggregator)

    def _state(self, init_net: Net, param: BlobReference, suffix: str, **kwargs: Any) -> Any:
        """Zeros like the parameter, kept from step to step."""
        blob = init_net.ConstantFill(param, param + suffix, value=0.0, like_input=1, **kwargs)
        self._aux_params.local.append(blob)
        return blob

    def _row_state(self, init_net: Net, param: BlobReference, suffix: str, **fill: Any) -> Any:
        """A number for each row of the parameter."""
        shape = init_net.Shape(param, param + "_shape")
        rows = init_net.Slice(shape, param + "_numrows", starts=[0], ends=[1])
        blob = init_net.ConstantFill(rows, param + suffix, input_as_shape=1, **fill)
        self._aux_params.local.append(blob)
        return blob

    def _one_number(self, init_net: Net, param: BlobReference, suffix: str, start: float) -> Any:
        """A number for the whole parameter."""
        blob = init_net.ConstantFill([], param + suffix, shape=[1], value=float(start))
        self._aux_params.local.append(blob)
        return blob

    def _share(self, blob: BlobReference) -> BlobReference:
        if blob not in self._aux_params.shared:
            self._aux_params.shared.append(blob)
        return blob

    def _constant(self, init_net: Net, name: str, value: float) -> BlobReference:
        """A blob of one float, filled once on each device."""
        device = scope.CurrentDeviceScope() or proto.DeviceOption()
        blob = BlobReference(f"{name}_{device.device_type}_{device.device_id}{device.node_name}")
        if not init_net.BlobIsDefined(blob):
            init_net.ConstantFill([], blob, shape=[1], value=float(value))
        return blob

    def _one(self, init_net: Net) -> BlobReference:
        return self._share(self._constant(init_net, "ONE", 1.0))

    def _with_lars(
        self, net: Net, init_net: Net, info: ParameterInfo, rate: Any, offset: float | None
    ) -> Any:
        """The rate, scaled by the parameter's norm over its gradient's. Sparse ones are left."""
        if offset is None or isinstance(info.grad, GradientSlice):
            return rate
        limits = {"lars_weight_decay": 0.0, "lars_trust": 1.0, "lars_lr_max": _FLOAT32_MAX}
        constants = [self._constant(init_net, name, value) for name, value in limits.items()]
        ratio = BlobReference(self.make_unique_blob_name(f"{info.blob}_lars"))
        net.Lars([info.blob, info.grad, *constants], ratio, offset=float(offset), lr_min=0.0)
        return net.Mul([rate, ratio], ratio + "_lr", broadcast=1)
