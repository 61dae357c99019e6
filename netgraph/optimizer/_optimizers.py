"""The optimizers. Keywords that one does not name go to its LearningRate op, as `stepsize` does."""

from typing import Any

from netgraph._modeling import ParameterInfo
from netgraph.core import BlobReference, DataType, GradientSlice, Net
from netgraph.errors import NetError
from netgraph.optimizer._base import Optimizer


def _rate(value: float) -> float:
    if not value >= 0:
        raise NetError(f"A learning rate must be positive, not {value}. Optimizers set the sign.")
    return value


class SgdOptimizer(Optimizer):
    """Gradient descent. With `momentum`, it is Nesterov's unless `nesterov=False`.

    `lars` is the offset of layer-wise rate scaling, which is off by default.
    """

    def __init__(
        self,
        base_learning_rate: float = 0.01,
        policy: str = "fixed",
        momentum: float = 0.0,
        nesterov: bool = True,
        sparse_dedup_aggregator: str | None = None,
        lars: float | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__()
        self.base_learning_rate, self.policy = _rate(base_learning_rate), policy
        self.momentum, self.nesterov, self.lars = momentum, nesterov, lars
        self.sparse_dedup_aggregator, self.init_kwargs = sparse_dedup_aggregator, kwargs

    def scale_learning_rate(self, scale: float) -> None:
        self.base_learning_rate *= scale

    def _run(self, net: Net, param_init_net: Net, param_info: ParameterInfo) -> None:
        if self.base_learning_rate == 0:
            return
        param, grad = param_info.blob, param_info.grad
        # The momentum ops subtract their step, and the weighted sums add it.
        signed = self.base_learning_rate if self.momentum else -self.base_learning_rate
        rate, _ = self.build_lr(net, param_init_net, signed, policy=self.policy, **self.init_kwargs)
        rate = self._with_lars(net, param_init_net, param_info, rate, self.lars)
        one = self._one(param_init_net)
        if sparse := isinstance(grad, GradientSlice):
            grad = self.dedup(net, self.sparse_dedup_aggregator, grad)
        if not self.momentum:
            if sparse:
                net.ScatterWeightedSum([param, one, grad.indices, grad.values, rate], param)
            else:
                net.WeightedSum([param, one, grad, rate], param)
            return
        velocity = self._state(param_init_net, param, "_momentum")
        update = net.SparseMomentumSGDUpdate if sparse else net.MomentumSGDUpdate
        values, indices = (grad.values, [grad.indices]) if sparse else (grad, [])
        update(
            [values, velocity, rate, param, *indices],
            [values, velocity, param],
            momentum=float(self.momentum),
            nesterov=self.nesterov,
        )


class MultiPrecisionSgdOptimizer(SgdOptimizer):
    """SGD on the float32 copy of each float16 parameter that `PseudoFP16Initializer` made."""

    def _run(self, net: Net, param_init_net: Net, param_info: ParameterInfo) -> None:
        single = (param_info.blob_copy or {}).get(DataType.FLOAT)
        if single is None:
            return super()._run(net, param_init_net, param_info)
        grad = param_info.grad
        values = grad.values if isinstance(grad, GradientSlice) else grad
        values = net.HalfToFloat(values, values + "_fp32")
        grad = grad._replace(values=values) if isinstance(grad, GradientSlice) else values
        super()._run(net, param_init_net, ParameterInfo(None, single, grad=grad))
        net.FloatToHalf(single, param_info.blob)


class WeightDecayBuilder(Optimizer):
    """Adds `weight_decay * parameter` to the gradient, for the optimizer that comes after it."""

    def __init__(self, weight_decay: float) -> None:
        super().__init__()
        self.weight_decay = weight_decay
        self._names: dict[str, str] = {}

    def _name(self, init_net: Net) -> str:
        """Caffe2's "wd", unless the net already has a decay."""
        is_taken = any(name.startswith("wd_") for name in init_net.UsedBlobNames())
        return self._names.setdefault(
            init_net.Name(), f"wd_{self._instance_num}" if is_taken else "wd"
        )

    def _run(self, net: Net, param_init_net: Net, param_info: ParameterInfo) -> None:
        param, grad = param_info.blob, param_info.grad
        if isinstance(grad, GradientSlice):
            raise NetError(
                f"Weight decay needs a dense gradient, and that of {str(param)!r} is sparse. "
                "Create that parameter without the WEIGHT tag."
            )
        decay = self._constant(param_init_net, self._name(param_init_net), self.weight_decay)
        net.WeightedSum([grad, self._one(param_init_net), param, decay], grad)


class _Adaptive(Optimizer):
    """Those whose rate is called `alpha`, and whose ops take (param, *state, gradient, ...)."""

    def __init__(
        self, alpha: float, policy: str, aggregator: str | None, lr_kwargs: dict[str, Any]
    ) -> None:
        super().__init__()
        self.alpha, self.policy = _rate(alpha), policy
        self.sparse_dedup_aggregator, self.init_kwargs = aggregator, lr_kwargs

    def scale_learning_rate(self, scale: float) -> None:
        self.alpha *= scale

    def _schedule(self, net: Net, init_net: Net, sign: int = -1) -> tuple[Any, Any]:
        base = sign * self.alpha
        return self.build_lr(net, init_net, base, policy=self.policy, **self.init_kwargs)

    def _update(
        self,
        net: Net,
        op_type: str,
        info: ParameterInfo,
        state: list[BlobReference],
        *after: BlobReference,
        **arguments: float,
    ) -> None:
        gradient = [info.grad]
        if isinstance(info.grad, GradientSlice):
            gradient = list(self.dedup(net, self.sparse_dedup_aggregator, info.grad))
            op_type = op_type if "Sparse" in op_type else f"Sparse{op_type}"
        floats = {key: v if isinstance(v, bool) else float(v) for key, v in arguments.items()}
        updated = [info.blob, *state]
        getattr(net, op_type)([*updated, *gradient, *after], updated, **floats)

    def __call__(self, net: Net, param_init_net: Net, param: Any, grad: Any = None) -> None:
        if self.alpha > 0:
            super().__call__(net, param_init_net, param, grad)


class AdagradOptimizer(_Adaptive):
    """Steps of `alpha * g / (sqrt(sum of g ** 2) + epsilon)`.

    `rowWise` keeps one sum for each row of a parameter whose gradient is sparse. `weight_decay`
    spares parameters of one axis, such as biases.
    """

    def __init__(
        self,
        alpha: float = 0.01,
        epsilon: float = 1e-4,
        decay: float = 1,
        weight_decay: float = 0.0,
        policy: str = "fixed",
        sparse_dedup_aggregator: str | None = None,
        rowWise: bool = False,
        engine: str = "",
        lars: float | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(alpha, policy, sparse_dedup_aggregator, kwargs)
        self.epsilon, self.decay, self.weight_decay = epsilon, decay, weight_decay
        self.rowWise, self.lars = rowWise, lars

    def _run(self, net: Net, param_init_net: Net, param_info: ParameterInfo) -> None:
        param, sparse = param_info.blob, isinstance(param_info.grad, GradientSlice)
        if sparse and self.decay != 1:
            raise NetError(f"Adagrad's decay must be 1 for the sparse gradient of {str(param)!r}.")
        rate, _ = self._schedule(net, param_init_net)
        rate = self._with_lars(net, param_init_net, param_info, rate, self.lars)
        arguments = {"epsilon": self.epsilon} | ({} if sparse else {"decay": self.decay})
        if self.weight_decay and len(param_info.shape or ()) != 1:
            arguments["weight_decay"] = self.weight_decay
        if sparse and self.rowWise:
            sums = self._row_state(param_init_net, param, "_avg_squared_sum", value=0.0)
            self._update(net, "RowWiseSparseAdagrad", param_info, [sums], rate, **arguments)
        else:
            sums = self._state(param_init_net, param, "_squared_sum")
            self._update(net, "Adagrad", param_info, [sums], rate, **arguments)


class AdamOptimizer(_Adaptive):
    """Steps of `alpha * mean(g) / (sqrt(mean(g ** 2)) + epsilon)`, on corrected moving means.

    As in Caffe2, two options change only the updates from sparse gradients. `enableRAdam` rectifies
    the first steps, and `use_smart_decay` makes up for the steps that a row has missed.
    """

    def __init__(
        self,
        alpha: float = 0.001,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-8,
        policy: str = "fixed",
        *,
        sparse_dedup_aggregator: str | None = None,
        engine: str = "",
        enableRAdam: bool = False,
        use_smart_decay: bool = False,
        **kwargs: Any,
    ) -> None:
        if enableRAdam and use_smart_decay:
            raise NetError("AdamOptimizer takes enableRAdam or use_smart_decay, not both.")
        for variant in ("rowWise", "use_lr_adaption"):
            if kwargs.pop(variant, False):
                raise NetError(f"AdamOptimizer does not support {variant}.")
        super().__init__(alpha, policy, sparse_dedup_aggregator, kwargs)
        self.beta1, self.beta2, self.epsilon = beta1, beta2, epsilon
        self.enableRAdam, self.use_smart_decay = enableRAdam, use_smart_decay

    def _run(self, net: Net, param_init_net: Net, param_info: ParameterInfo) -> None:
        param, sparse = param_info.blob, isinstance(param_info.grad, GradientSlice)
        rate, iteration = self._schedule(net, param_init_net)
        suffixes = "_first_moment", "_second_moment"
        op_type, state = "Adam", [self._state(param_init_net, param, each) for each in suffixes]
        arguments = {"beta1": self.beta1, "beta2": self.beta2, "epsilon": self.epsilon}
        if self.use_smart_decay:  # Caffe2's checkpoints have this blob for dense gradients too
            seen = self._row_state(param_init_net, param, "_last_seen", dtype=DataType.INT64)
            if sparse:
                op_type, state = "SmartDecaySparseAdam", [*state, seen]
        if self.enableRAdam and sparse:
            arguments["enableRAdam"] = True
        self._update(net, op_type, param_info, state, rate, self._share(iteration), **arguments)


class DecayAdagradOptimizer(_Adaptive):
    """Adagrad with momentum and decoupled weight decay. A sparse gradient gets plain Adagrad."""

    def __init__(
        self,
        alpha: float = 0.01,
        beta1: float = 0.0,
        beta2: float = 0.999,
        epsilon: float = 0.1,
        weight_decay: float = 0.0,
        *,
        bias_correction_first: bool = True,
        policy: str = "fixed",
        engine: str = "",
        **kwargs: Any,
    ) -> None:
        super().__init__(alpha, policy, None, kwargs)
        self.beta1, self.epsilon, self.weight_decay = beta1, epsilon, weight_decay
        self.bias_correction_first = bias_correction_first

    def _run(self, net: Net, param_init_net: Net, param_info: ParameterInfo) -> None:
        param, (rate, iteration) = param_info.blob, self._schedule(net, param_init_net)
        if isinstance(param_info.grad, GradientSlice):
            sums = self._state(param_init_net, param, "_squared_sum")
            return self._update(net, "Adagrad", param_info, [sums], rate, epsilon=self.epsilon)
        suffixes = "_first_mo1ment", "_second_moment"  # spelt as in Caffe2's checkpoints
        updated = [param, *(self._state(param_init_net, param, suffix) for suffix in suffixes)]
        net.DecayAdagrad(
            [*updated, param_info.grad, rate, self._share(iteration)],
            updated,
            beta1=float(self.beta1),
            epsilon=float(self.epsilon),
            weight_decay=float(self.weight_decay),
            bias_correction_first=self.bias_correction_first,
        )


class WngradOptimizer(_Adaptive):
    """Steps of `alpha * g / b`. Each parameter has one `b`, which grows by `sum(g ** 2) / b`."""

    def __init__(
        self,
        alpha: float = 1.0,
        epsilon: float = 1e-9,
        policy: str = "fixed",
        sparse_dedup_aggregator: str | None = None,
        engine: str = "",
        moment_init: float = 100.0,
        lars: float | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(alpha, policy, sparse_dedup_aggregator, kwargs)
        self.epsilon, self.moment_init, self.lars = epsilon, moment_init, lars

    def _run(self, net: Net, param_init_net: Net, param_info: ParameterInfo) -> None:
        param, grad, init = param_info.blob, param_info.grad, param_init_net
        rate = self._with_lars(net, init, param_info, self._schedule(net, init)[0], self.lars)
        b = self._one_number(init, param, "_moment", self.moment_init)
        one = self._constant(init, "ONE", 1.0)
        epsilon = self._constant(init, f"wngrad_epsilon_{self._instance_num}", self.epsilon)
        divisor = net.Add([b, epsilon], b + "_divisor")
        step = net.Div([rate, divisor], param + "_rate")
        if isinstance(grad, GradientSlice):
            indices, grad = self.dedup(net, self.sparse_dedup_aggregator, grad)
            net.ScatterWeightedSum([param, one, indices, grad, step], param)
        else:
            net.WeightedSum([param, one, grad, step], param)
        net.Add([b, net.Div([net.SumSqrElements(grad, b + "_squares"), divisor], b + "_growth")], b)


class StormOptimizer(_Adaptive):
    """Steps of `r * m`, where `r = lr / cbrt(beta + sum of g ** 2)` for the whole parameter.

    `m` is a moving mean of the gradients, in which the newest has the share `momentum * r ** 2`.
    """

    def __init__(
        self,
        lr: float = 0.1,
        momentum: float = 10.0,
        beta: float = 0.1,
        grad_sq_init: float = 0.01,
        policy: str = "fixed",
        sparse_dedup_aggregator: str | None = None,
        lars: float | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(lr, policy, sparse_dedup_aggregator, kwargs)
        self.momentum, self.beta, self.grad_sq_init, self.lars = momentum, beta, grad_sq_init, lars

    def _run(self, net: Net, param_init_net: Net, param_info: ParameterInfo) -> None:
        param, init = param_info.blob, param_init_net
        rate = self._with_lars(net, init, param_info, self._schedule(net, init)[0], self.lars)
        updated = [
            param,
            self._state(init, param, "_moment"),
            self._one_number(init, param, "_grad_sq_sum", self.grad_sq_init),
        ]
        update, gradient = net.Storm, [param_info.grad]
        if isinstance(param_info.grad, GradientSlice):
            indices, values = self.dedup(net, self.sparse_dedup_aggregator, param_info.grad)
            update, gradient = net.SparseStorm, [values, indices]
        update(
            [*updated, *gradient, rate],
            updated,
            momentum=float(self.momentum),
            beta=float(self.beta),
        )


class AdadeltaOptimizer(_Adaptive):
    """Steps of `alpha * g`, times the recent steps' size over the recent gradients'."""

    def __init__(
        self,
        alpha: float = 0.01,
        epsilon: float = 1e-4,
        decay: float = 0.95,
        policy: str = "fixed",
        sparse_dedup_aggregator: str | None = None,
        engine: str = "",
        **kwargs: Any,
    ) -> None:
        super().__init__(alpha, policy, sparse_dedup_aggregator, kwargs)
        self.epsilon, self.decay = epsilon, decay

    def _run(self, net: Net, param_init_net: Net, param_info: ParameterInfo) -> None:
        rate, _ = self._schedule(net, param_init_net)
        suffixes = "_squared_moment", "_squared_moment_update"
        moments = [self._state(param_init_net, param_info.blob, suffix) for suffix in suffixes]
        arguments = {"epsilon": self.epsilon, "decay": self.decay}
        self._update(net, "Adadelta", param_info, moments, rate, **arguments)


class FtrlOptimizer(_Adaptive):
    """Follow the regularized leader, with L1 and L2 penalties `lambda1` and `lambda2`."""

    def __init__(
        self,
        alpha: float = 0.01,
        beta: float = 1e-4,
        lambda1: float = 0,
        lambda2: float = 0,
        sparse_dedup_aggregator: str | None = None,
        engine: str = "",
    ) -> None:
        super().__init__(alpha, "fixed", sparse_dedup_aggregator, {})
        self.beta, self.lambda1, self.lambda2 = beta, lambda1, lambda2

    def _run(self, net: Net, param_init_net: Net, param_info: ParameterInfo) -> None:
        sums = self._state(param_init_net, param_info.blob, "_ftrl_nz", extra_shape=[2])
        penalties = {"lambda1": self.lambda1, "lambda2": self.lambda2}
        self._update(net, "Ftrl", param_info, [sums], alpha=self.alpha, beta=self.beta, **penalties)


class RmsPropOptimizer(_Adaptive):
    """Steps of `alpha * g / sqrt(mean(g ** 2) + epsilon)`, on a moving mean."""

    def __init__(
        self,
        alpha: float = 0.01,
        decay: float = 0.9,
        momentum: float = 0.0,
        epsilon: float = 1e-5,
        policy: str = "fixed",
        engine: str = "",
        **kwargs: Any,
    ) -> None:
        super().__init__(alpha, policy, None, kwargs)
        self.decay, self.momentum, self.epsilon = decay, momentum, epsilon

    def _run(self, net: Net, param_init_net: Net, param_info: ParameterInfo) -> None:
        param, grad = param_info.blob, param_info.grad
        if isinstance(grad, GradientSlice):
            raise NetError(f"RMSProp needs a dense gradient, and that of {str(param)!r} is sparse.")
        rate, _ = self._schedule(net, param_init_net, sign=1)
        squares = self._state(param_init_net, param, "_mean_squares")
        velocity = self._state(param_init_net, param, "_momentum")
        step = param + "_grad_o"
        net.RmsProp(
            [grad, squares, velocity, self._constant(param_init_net, "ONE", 1.0)],
            [step, squares, velocity],
            decay=float(self.decay),
            momentum=float(self.momentum),
            epsilon=float(self.epsilon),
        )
        net.MomentumSGDUpdate([step, velocity, rate, param], [step, velocity, param])
