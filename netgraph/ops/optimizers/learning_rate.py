"""Learning-rate schedules."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np

from netgraph.errors import NetError, suggestion
from netgraph.ir import expr
from netgraph.ir.arguments import make_argument
from netgraph.ir.graph import Graph, Value
from netgraph.ir.operator import Operator, Sample
from netgraph.ir.registry import parse_operator, register
from netgraph.ir.types import FLOAT32, FLOAT64, INDICES, TensorType, require_scalar
from netgraph.ops.optimizers import learning_rate_reference
from netgraph.primitives import elementwise, reshape
from netgraph.proto import Argument, OperatorDef

Policy: TypeAlias = Callable[["LearningRate", Any], Any]
"""`(op, iteration) -> multiplier`, as expressions."""


def _pieces(i: Any, *pieces: tuple[float, Any], last: Any) -> Any:
    """The value of the first (end, value) whose end lies beyond `i`, or else `last`."""
    result = 0 * i + last
    for end, value in reversed(pieces):
        result = expr.where(i < end, value, result)
    return result


def _ramp(i: Any, start: float, end: float, length: int) -> Any:
    return start + (end - start) * i / max(length, 1)


def _inv(op: "LearningRate", i: Any) -> Any:
    return expr.power(1 + op.gamma * i, -op.power)


def _hill(op: "LearningRate", i: Any) -> Any:
    fall = expr.maximum(_inv(op, expr.maximum(i - op.num_iter, 0)), op.end_multiplier)
    return _pieces(i, (op.num_iter, _ramp(i, op.start_multiplier, 1, op.num_iter)), last=fall)


def _slope(op: "LearningRate", i: Any) -> Any:
    line = _ramp(i - op.num_iter_1, op.multiplier_1, op.multiplier_2, op.num_iter_2 - op.num_iter_1)
    return _pieces(i, (op.num_iter_1, op.multiplier_1), last=expr.maximum(line, op.multiplier_2))


def _alter(op: "LearningRate", i: Any) -> Any:
    first = op.active_period if op.active_first else op.inactive_period
    phase = i % (op.active_period + op.inactive_period)
    return _pieces(phase, (first, float(op.active_first)), last=float(not op.active_first))


def _cyclical(op: "LearningRate", i: Any) -> Any:
    cycles = expr.floor(i / (2 * op.stepsize))
    height = 1 - abs(i / op.stepsize - 2 * cycles - 1)
    peak = abs((0.005 if op.max_lr is None else op.max_lr) / op.base_lr) if op.base_lr else 0
    return 1 + (peak - 1) * height * expr.power(op.decay, cycles)


def _cosine(op: "LearningRate", i: Any) -> Any:
    if op.t_mult == 1:
        restarts = expr.floor(i / op.period_)
        phase = i / op.period_ - restarts
    else:
        grown = 1 + i / op.period_ * (op.t_mult - 1)
        # The small term keeps rounding from putting a restart one iteration late.
        restarts = expr.floor(expr.log(grown) / math.log(op.t_mult) + 1e-12)
        phase = (grown / expr.power(op.t_mult, restarts) - 1) / (op.t_mult - 1)
    span = (0.5 if op.max_lr is None else op.max_lr) - op.min_lr
    return (op.min_lr + span * (1 + expr.cos(math.pi * phase)) / 2) * expr.power(
        op.lr_shrink, restarts
    )


def _after_warmup(policy: Policy) -> Policy:
    def warmed(op: "LearningRate", i: Any) -> Any:
        low, flat = op.start_warmup_multiplier, op.constant_warmup_num_iter
        end = flat + op.linear_warmup_num_iter
        rise = _ramp(i - flat, low, 1, op.linear_warmup_num_iter)
        return _pieces(i, (flat, low), (end, rise), last=policy(op, expr.maximum(i - end, 0)))

    return warmed


def _late_cyclical(op: "LearningRate", i: Any) -> Any:
    plain = dataclasses.replace(
        op, max_lr=op.cyclical_max_lr, stepsize=op.cyclical_step_size, decay=op.cyclical_decay
    )
    return _cyclical(plain, i)


def _late_cosine(op: "LearningRate", i: Any) -> Any:
    names = ("min_lr", "max_lr", "t_mult", "lr_shrink")
    given = {name: getattr(op, f"cosine_{name}") for name in names}
    return _cosine(dataclasses.replace(op, period_=op.cosine_period, **given), i)


def _composite(op: "LearningRate", i: Any) -> Any:
    *values, last = (part.lr_scale * part.multiplier_at(i) for part in op.sub_policies())
    ends = (total + 1 for total in itertools.accumulate(op.sub_policy_num_iters))
    return _pieces(i, *zip(ends, values, strict=False), last=last)


# Each policy, and the arguments that it needs to be above 0.
_POLICIES: dict[str, tuple[Policy, str]] = {
    "fixed": (lambda op, i: 0 * i + 1, ""),
    "step": (lambda op, i: expr.power(op.gamma, expr.floor(i / op.stepsize)), "gamma stepsize"),
    "exp": (lambda op, i: expr.power(op.gamma, i), "gamma"),
    "inv": (_inv, "gamma power"),
    "poly": (
        lambda op, i: expr.power(expr.maximum(1 - i / op.max_iter, 0), op.power),
        "max_iter power",
    ),
    "linearWarmup": (
        lambda op, i: _pieces(
            i, (op.num_iter, _ramp(i, op.start_multiplier, 1, op.num_iter)), last=1
        ),
        "",
    ),
    "constantWarmup": (lambda op, i: _pieces(i, (op.num_iter, op.multiplier), last=1), ""),
    "pieceWarmup": (
        lambda op, i: _pieces(i, (op.n1, op.m1), (op.n2, op.m2), last=op.m3),
        "",
    ),
    "gate": (
        lambda op, i: _pieces(i, (op.num_iter, op.multiplier_1), last=op.multiplier_2),
        "",
    ),
    "hill": (_hill, "gamma power"),
    "slope": (_slope, "num_iter_2"),
    "alter": (_alter, "active_period inactive_period"),
    "cyclical": (_cyclical, "stepsize"),
    "cosine": (_cosine, "period_ t_mult"),
    "constantThenLinearWarmup": (_after_warmup(lambda op, i: 1), ""),
    "compositeCyclical": (
        _after_warmup(_late_cyclical),
        "cyclical_step_size",
    ),
    "compositeCosine": (
        _after_warmup(_late_cosine),
        "cosine_period cosine_t_mult",
    ),
    "composite": (_composite, ""),
}


@register("LearningRate")
class LearningRate(Operator):
    """lr = base_lr * multiplier, where `policy` makes the multiplier of the iteration i.

    - fixed: 1
    - step: gamma ** (i // stepsize)
    - exp: gamma ** i
    - inv: (1 + gamma * i) ** -power
    - poly: (1 - i / max_iter) ** power, and 0 past max_iter
    - linearWarmup: a line from start_multiplier to 1 at num_iter
    - constantWarmup: multiplier before num_iter, then 1
    - pieceWarmup: m1 before n1, m2 before n2, then m3
    - gate: multiplier_1 before num_iter, then multiplier_2
    - hill: linearWarmup, then inv down to end_multiplier
    - slope: multiplier_1 until num_iter_1, then a line down to multiplier_2 at num_iter_2
    - alter: 1 for active_period iterations and 0 for inactive_period, in turn
    - cyclical: triangles from base_lr to max_lr and back, stepsize each way, shrunk by decay
    - cosine: half a cosine from max_lr to min_lr over period. Each restart is t_mult times as
      long and lr_shrink times as high
    - constantThenLinearWarmup: start_warmup_multiplier for constant_warmup_num_iter iterations,
      then a line to 1 over linear_warmup_num_iter
    - compositeCyclical, compositeCosine: that warm-up, then cyclical or cosine, whose arguments
      take the prefix cyclical_ or cosine_
    - composite: a policy for each entry of sub_policy_num_iters, through its last iteration.
      Their arguments take the prefix sub_policy_N_, and lr_scale multiplies each
    """

    base_lr: float
    policy: str
    gamma: float = 0.0
    power: float = 0.0
    stepsize: int = 0
    max_iter: int = 0
    num_iter: int = 0
    start_multiplier: float = 0.0
    end_multiplier: float = 0.0
    multiplier: float = 0.5
    multiplier_1: float = 1.0
    multiplier_2: float = 1.0
    num_iter_1: int = 0
    num_iter_2: int = 0
    m1: float = 0.5
    n1: int = 0
    m2: float = 0.5
    n2: int = 0
    m3: float = 0.5
    active_period: int = 0
    inactive_period: int = 0
    active_first: bool = True
    min_lr: float = 0.1
    max_lr: float | None = None
    decay: float = 1.0
    period_: int = 50
    t_mult: float = 1.0
    lr_shrink: float = 0.99
    start_warmup_multiplier: float = 0.1
    constant_warmup_num_iter: int = 10_000_000
    linear_warmup_num_iter: int = 10_000_000
    cyclical_max_lr: float = 0.05
    cyclical_step_size: int = 1_000_000
    cyclical_decay: float = 1.0
    cosine_min_lr: float = 0.1
    cosine_max_lr: float = 0.5
    cosine_period: int = 50
    cosine_t_mult: float = 1.0
    cosine_lr_shrink: float = 0.99
    sub_policy_num_iters: tuple[int, ...] = ()
    sub_policy: tuple[Argument, ...] = ()
    lr_scale: float = 1.0
    signature = "iter -> lr"

    def __post_init__(self) -> None:
        if self.policy not in _POLICIES:
            raise NetError(
                f"there is no policy {self.policy!r}.{suggestion(self.policy, _POLICIES)}"
            )
        for name in _POLICIES[self.policy][1].split():
            if not getattr(self, name) > 0:
                raise NetError(f"the {self.policy} policy needs a {name.rstrip('_')} above 0")
        if self.policy == "composite":
            if min(self.sub_policy_num_iters, default=0) < 1:
                raise NetError("the composite policy needs sub_policy_num_iters above 0")
            self.sub_policies()

    def sub_policies(self) -> list["LearningRate"]:
        parts: list[Any] = []
        for index in range(len(self.sub_policy_num_iters)):
            prefix = f"sub_policy_{index}_"
            op = OperatorDef(type="LearningRate", input=["iter"], output=[prefix + "lr"])
            op.arg.append(make_argument("base_lr", self.base_lr))
            for arg in self.sub_policy:
                if arg.name.startswith(prefix):
                    op.arg.append(arg)
                    op.arg[-1].name = arg.name.removeprefix(prefix)
            parts.append(parse_operator(op))
        return parts

    def multiplier_at(self, iteration: Any) -> Any:
        return _POLICIES[self.policy][0](self, iteration)

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        require_scalar("iter", inputs[0], INDICES)
        return [TensorType((), FLOAT32)]

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        def rate(count: Any) -> Any:
            multiplier = self.multiplier_at(expr.cast(count, FLOAT64))
            return expr.cast(self.base_lr * multiplier, FLOAT32)

        return [elementwise(graph, rate, reshape(graph, inputs[0], ()))]

    def reference(self, iteration: Any) -> Any:
        return np.array(
            self.base_lr * learning_rate_reference.multiplier(self, iteration.item()), FLOAT32
        )

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        i = np.array([7], np.int64)
        yield Sample(i, base_lr=-0.1, policy="step", stepsize=3, gamma=0.7)
        yield Sample(i, base_lr=0.1, policy="cosine", period=4, t_mult=2.0)
        yield Sample(i, base_lr=0.1, policy="step", gamma=0.7, error="stepsize above 0")
        yield Sample(i, base_lr=0.1, policy="cosin", error="Did you mean 'cosine'")
