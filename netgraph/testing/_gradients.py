"""Gradients against finite differences."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from netgraph import workspace
from netgraph.autodiff import backward_pass
from netgraph.errors import GradientError, NetError, suggestion
from netgraph.ir.backward import GradientSlice
from netgraph.ir.dataflow import Dataflow
from netgraph.proto import NetDef, OperatorDef
from netgraph.testing._doubled import DoubledNet, doubled, is_float

_ROUNDING = 8 * np.finfo(np.float64).eps
_STEP_FACTORS = (1, 1e-1, 1e-2)  # a smaller step gets clear of a kink, such as Relu's at 0


def check_backward(
    net: Any,
    inputs: Mapping[Any, Any] | Sequence[Any] = (),
    *,
    outputs: Iterable[Any] | None = None,
    wrt: Iterable[Any] | None = None,
    step: float = 1e-6,
    tolerance: float = 1e-5,
    elements: int = 24,
    seed: int = 0,
) -> dict[str, float]:
    """Raise AssertionError unless the gradients of an op or a net match central differences.

    Everything runs in float64 in a workspace of its own. Returns each checked blob's largest
    error, relative to its gradient's largest value; that is what `tolerance` bounds.

    Args:
        net: An OperatorDef, a Net or a NetDef, without gradient ops.
        inputs: Values by name, or in the order that they are first read. Whatever else is read,
            such as weights, comes from the current workspace.
        outputs: What to differentiate, as a sum with random weights. By default, those of the
            net's external outputs, or else of its last op's, that a gradient flows back from.
        wrt: The inputs to check. By default, every float input that gets a gradient.
        elements: How many elements of an input to check singly. A larger input is also checked
            along a random direction, which moves all of its elements.
    """
    proto = NetDef(op=[net]) if isinstance(net, OperatorDef) else _proto(net)
    ops, rng = list(proto.op), np.random.default_rng(seed)
    values = _starting_values(Dataflow(proto).needed(), inputs, getattr(net, "initializers", {}))
    forward = DoubledNet(ops, values, seed)
    forward.run()
    if outputs is None:
        candidates = proto.external_output or ops[-1].output
        names = _differentiable(ops, [y for y in candidates if is_float(forward.fetch(y))])
    else:
        names = _float_names(outputs, {y: forward.fetch(y) for op in ops for y in op.output})
    weights = {y: rng.standard_normal(forward.fetch(y).shape) for y in names}

    gradient_ops, gradients = backward_pass(ops, _seeds(names))
    seeded = {seed_name: weights[y] for y, seed_name in _seeds(names).items()}
    backward = DoubledNet([*ops, *gradient_ops], values | seeded, seed)
    backward.run()
    if wrt is None:
        wrt = [name for name, value in values.items() if is_float(value) and name in gradients]
    checked = _float_names(wrt, values)
    if not checked:
        raise GradientError("There is nothing to check: no float input gets a gradient.")

    errors = {}
    for name in checked:
        analytic = _dense(backward, gradients.get(name), values[name].shape, name)
        probe = _Probe(forward, name, values[name], weights, step, tolerance)
        errors[name] = max(probe.errors(analytic, elements, rng), default=0.0)
    return errors


def _proto(net: Any) -> NetDef:
    proto = net.Proto() if hasattr(net, "Proto") else net
    if not isinstance(proto, NetDef) or not proto.op:
        raise NetError(f"Expected an op, or a net with ops, not {type(net).__name__}.")
    return proto


def _starting_values(
    read: Sequence[str], inputs: Mapping[Any, Any] | Sequence[Any], known: Mapping[str, Any]
) -> dict[str, Any]:
    if not isinstance(inputs, Mapping):
        listed = [inputs] if isinstance(inputs, np.ndarray) else inputs
        if len(listed) > len(read):
            raise NetError(f"{len(listed)} inputs were given, but only {len(read)} are read.")
        inputs = dict(zip(read, listed, strict=False))
    given = {str(name): value for name, value in inputs.items()}
    for name in given.keys() - read:
        raise NetError(f"Nothing reads the input {name!r}.{suggestion(name, read)}")
    given = {**known, **given}
    return {n: doubled(given[n] if n in given else workspace.FetchBlob(n)) for n in read}


def _float_names(blobs: Any, values: Mapping[str, Any]) -> list[str]:
    single = isinstance(blobs, str) or not isinstance(blobs, Iterable)
    names = [str(each) for each in ([blobs] if single else blobs)]
    for name in names:
        if not is_float(values.get(name)):
            others = [each for each in values if each != name]
            raise GradientError(
                f"There is no float tensor {name!r} to use.{suggestion(name, others)}"
            )
    return names


def _seeds(outputs: Sequence[str]) -> dict[str, str]:
    return {name: f"_{name}_checked_grad" for name in outputs}


def _differentiable(ops: Sequence[OperatorDef], outputs: Sequence[str]) -> list[str]:
    """Leave out side results, such as a saved mean, whose gradient no rule takes."""

    def taken(names: Sequence[str]) -> list[str]:
        try:
            added, gradients = backward_pass(ops, _seeds(names))
        except GradientError:
            return []
        used = {name for op in added for name in op.input}
        for blob, gradient in gradients.items():
            if blob not in names:
                used.update(gradient if isinstance(gradient, GradientSlice) else [gradient])
        return [name for name, seed in _seeds(names).items() if seed in used]

    return taken(outputs) or [name for name in outputs if taken([name])] or list(outputs)


def _dense(backward: DoubledNet, gradient: Any, shape: tuple[int, ...], name: str) -> np.ndarray:
    dense = np.zeros(shape)
    if isinstance(gradient, GradientSlice):
        indices, rows = map(backward.fetch, gradient)
        np.add.at(dense, indices.ravel(), rows.reshape(indices.size, *shape[1:]))
    elif gradient is not None:
        dense = backward.fetch(gradient)
    if dense.shape != shape:
        raise AssertionError(
            f"The gradient of {name!r} has shape {list(dense.shape)}, not {list(shape)}."
        )
    return dense


class _Probe:
    """Finite differences of the weighted outputs, as one input moves."""

    def __init__(
        self,
        net: DoubledNet,
        name: str,
        start: np.ndarray,
        weights: Mapping[str, np.ndarray],
        step: float,
        tolerance: float,
    ) -> None:
        self.net, self.name, self.start, self.weights = net, name, start, weights
        self.step, self.tolerance = step, tolerance

    def _weighted_outputs(self, value: np.ndarray) -> np.ndarray:
        self.net.run({self.name: np.asarray(value)})
        return np.concatenate([np.ravel(w * self.net.fetch(y)) for y, w in self.weights.items()])

    def _slope(self, direction: np.ndarray, step: float) -> tuple[float, float]:
        """The derivative along a direction, and how far rounding alone may have moved it."""
        above, below = (self._weighted_outputs(self.start + s * direction) for s in (step, -step))
        moved = above != below
        noise = _ROUNDING * np.linalg.norm(above) / step
        return float(np.sum(above[moved] - below[moved]) / (2 * step)), float(noise)

    def _directions(self, count: int, rng: np.random.Generator) -> Iterator[tuple[str, np.ndarray]]:
        shape, size = self.start.shape, self.start.size
        for flat in np.sort(rng.choice(size, min(count, size), replace=False)):
            direction = np.zeros(shape)
            direction.flat[flat] = 1
            yield f"at {list(map(int, np.unravel_index(flat, shape)))}", direction
        if size > count:
            yield "along a random direction", rng.choice([-1, 1], shape) / np.sqrt(size)

    def errors(self, gradient: np.ndarray, count: int, rng: np.random.Generator) -> Iterator[float]:
        largest = np.abs(gradient).max(initial=0, where=np.isfinite(gradient))
        for place, direction in self._directions(count, rng):
            moved = direction != 0
            claimed, slopes = float(gradient[moved] @ direction[moved]), []
            for factor in _STEP_FACTORS:
                slope, noise = self._slope(direction, self.step * factor)
                scale = max(largest, abs(slope), np.nan_to_num(noise, posinf=0) / self.tolerance)
                slopes.append(slope)
                if abs(claimed - slope) <= self.tolerance * scale < np.inf:
                    yield float(abs(claimed - slope) / scale) if scale else 0.0
                    break
            else:
                raise AssertionError(
                    f"The gradient of {self.name!r} {place} is {claimed:.9g}, but finite "
                    f"differences give {slopes[0]:.9g} (tolerance {self.tolerance:g} of {scale:.3g})."
                )
