"""The learning-rate policies in plain Python, with branches and loops, to check the formulas by."""

import math
from typing import Any


def _between(start: float, end: float, share: float) -> float:
    return start * (1 - share) + end * share


def _triangles(i: int, peak: float, stepsize: int, decay: float) -> float:
    cycle, within = divmod(i, 2 * stepsize)
    height = min(within, 2 * stepsize - within) / stepsize
    return _between(1, peak, height * decay**cycle)


def _restarts(
    i: float, low: float, high: float, length: float, growth: float, shrink: float
) -> float:
    count, i = divmod(i, length) if growth == 1 else (0, i)
    while i >= length:
        if not length:  # ever shorter cycles have run out
            return math.nan
        count, i, length = count + 1, i - length, length * growth
    return _between(low, high, math.cos(math.pi / 2 * i / length) ** 2) * shrink**count


def _warmed_up(op: Any, i: int) -> float:
    i -= op.constant_warmup_num_iter
    if i < 0:
        return op.start_warmup_multiplier
    if i < op.linear_warmup_num_iter:
        return _between(op.start_warmup_multiplier, 1, i / op.linear_warmup_num_iter)
    i -= op.linear_warmup_num_iter
    if op.policy == "compositeCyclical":
        peak = abs(op.cyclical_max_lr / op.base_lr) if op.base_lr else 0
        return _triangles(i, peak, op.cyclical_step_size, op.cyclical_decay)
    if op.policy == "compositeCosine":
        heights = op.cosine_min_lr, op.cosine_max_lr
        return _restarts(i, *heights, op.cosine_period, op.cosine_t_mult, op.cosine_lr_shrink)
    return 1


def multiplier(op: Any, i: int) -> float:
    """What a LearningRate op multiplies its base rate by at iteration `i`."""
    match op.policy:
        case "fixed":
            return 1
        case "step":
            return op.gamma ** (i // op.stepsize)
        case "exp":
            return op.gamma**i
        case "inv":
            return 1 / (1 + op.gamma * i) ** op.power
        case "poly":
            return ((op.max_iter - i) / op.max_iter) ** op.power if i < op.max_iter else 0
        case "linearWarmup" | "hill" if i < op.num_iter:
            return _between(op.start_multiplier, 1, i / op.num_iter)
        case "linearWarmup":
            return 1
        case "hill":
            return max(1 / (1 + op.gamma * (i - op.num_iter)) ** op.power, op.end_multiplier)
        case "constantWarmup":
            return op.multiplier if i < op.num_iter else 1
        case "pieceWarmup":
            return op.m1 if i < op.n1 else op.m2 if i < op.n2 else op.m3
        case "gate":
            return op.multiplier_1 if i < op.num_iter else op.multiplier_2
        case "slope" if i < op.num_iter_1:
            return op.multiplier_1
        case "slope":
            share = (i - op.num_iter_1) / max(op.num_iter_2 - op.num_iter_1, 1)
            return max(_between(op.multiplier_1, op.multiplier_2, share), op.multiplier_2)
        case "alter":
            within = i % (op.active_period + op.inactive_period)
            return within < op.active_period if op.active_first else within >= op.inactive_period
        case "cyclical":
            highest = 0.005 if op.max_lr is None else op.max_lr
            return _triangles(
                i, abs(highest / op.base_lr) if op.base_lr else 0, op.stepsize, op.decay
            )
        case "cosine":
            high = 0.5 if op.max_lr is None else op.max_lr
            return _restarts(i, op.min_lr, high, op.period_, op.t_mult, op.lr_shrink)
        case "composite":
            parts, counts = op.sub_policies(), op.sub_policy_num_iters
            part = parts[sum(i > sum(counts[:n]) for n in range(1, len(parts)))]
            return part.lr_scale * multiplier(part, i)
    return _warmed_up(op, i)
