"""int8, with the layers that it harms most backed off."""

import itertools
import math
import typing
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from netgraph.errors import NetError
from netgraph.ir.origin import shown_type
from netgraph.modifiers._base import NetModifier, as_net
from netgraph.modifiers._precision.calibration import Activation, calibrate
from netgraph.modifiers._precision.draft import Draft, Rewrite
from netgraph.modifiers._precision.layers import Layer, find_layers
from netgraph.modifiers._precision.ranges import Method, quantize_rows
from netgraph.modifiers._precision.subject import (
    Comparison,
    Errors,
    Runner,
    Sample,
    Subject,
    ToleranceError,
    checked_samples,
    checked_tolerance,
)
from netgraph.proto import NetDef, TensorProto

Form = Literal["int8", "int8 weights", "float32"]

_RANKING_RUNS, _FEWEST_RANKING_SAMPLES, _MOST_RANKING_SAMPLES = 500, 2, 8
_RUINED = 1e3  # stands for an infinite error in sums
_MARGIN = 0.98


class RankedLayer(NamedTuple):
    name: str
    """The op's own, or else that of its first output."""
    op_type: str
    blob: str
    weights: int
    damage: float
    """The outputs' error with this layer alone in int8. For a table, that is its weights."""
    weight_damage: float
    """The same with only its weights in int8."""
    form: Form


class Quantize(NetModifier):
    """Makes the products, convolutions and embedding tables of a float32 net int8.

    `samples` are dicts of inputs by name. They set the range of each layer's input, by
    `calibration`: "mse" (least squared error), "minmax", or "percentile", which keeps `percentile`
    per cent of the values from each end. Weights get a scale per channel. Where the input is 8 bits
    too, they use `weight_bits`: 7 is faster on CPUs without VNNI, and cannot saturate in any runtime.

    The layers that do most damage alone are backed off, to int8 weights and then to float32, until
    the outputs' relative error is within `tolerance`. If none is left, it raises `ToleranceError`.

    After a call, `layers` is that ranking, worst first, and `comparison` has the size, speed and
    error. With `per_blob`, `errors` has each blob's error on the worst sample.
    """

    def __init__(
        self,
        samples: Iterable[Sample] | Sample,
        tolerance: float | None = None,
        *,
        calibration: Method = "mse",
        percentile: float = 99.999,
        weight_bits: int = 7,
        per_blob: bool = False,
    ) -> None:
        if calibration not in typing.get_args(Method):
            raise NetError(f"calibration must be mse, minmax or percentile, not {calibration!r}.")
        if not isinstance(percentile, int | float) or not 50 < percentile <= 100:
            raise NetError(f"percentile must be above 50 and at most 100, not {percentile!r}.")
        if weight_bits not in (7, 8):
            raise NetError(f"weight_bits must be 7 or 8, not {weight_bits!r}.")
        self._samples, self._per_blob = checked_samples(samples), per_blob
        self._method, self._percentile = calibration, percentile
        self._largest = 2 ** (weight_bits - 1) - 1
        self.tolerance = checked_tolerance(0.05 if tolerance is None else tolerance)
        self.layers: list[RankedLayer] = []
        self.comparison: Comparison | None = None
        self.errors: dict[str, float] = {}

    def modify_net(self, net: Any, init_net: Any = None, *args: Any, **kwargs: Any) -> None:
        subject = Subject(
            as_net(net), None if init_net is None else as_net(init_net), self._samples
        )
        self.comparison, self.layers = None, []
        if not (layers := find_layers(subject)):
            raise NetError("The net has no product, convolution or table with float32 weights.")
        inputs = calibrate(subject, layers, self._method, self._percentile, self._largest)
        forms = _Forms(subject, layers, inputs, self._largest, self._method == "mse")
        damage = _damage_alone(subject, forms)
        chosen = {layer: next(iter(damage[layer])) for layer in layers}
        try:
            draft, runner, error, worst = self._back_off(subject, forms, damage, chosen)
        finally:
            ranking = (_ranked(subject, layer, damage[layer], chosen[layer]) for layer in layers)
            self.layers = sorted(ranking, key=lambda each: -each.damage)
        self.comparison = subject.compare(draft, runner, error)
        if self._per_blob:
            errors = subject.errors_by_blob(draft, worst)
            self.errors = {subject.old_name(name): each for name, each in errors.items()}
        subject.commit(draft)

    def _back_off(
        self,
        subject: Subject,
        forms: "_Forms",
        damage: Mapping[Layer, Mapping[Form, float]],
        chosen: dict[Layer, Form],
    ) -> tuple[Draft, Runner, float, Sample]:
        """Layers' errors add up roughly in their squares, so one check serves several steps."""

        def harm(layer: Layer) -> float:
            return min(damage[layer].get(chosen[layer], 0), _RUINED)

        def predicted() -> float:
            return math.hypot(*map(harm, chosen))

        while True:
            draft = forms.draft(chosen)
            runner = Runner(draft, subject.outputs)
            error, worst = subject.error_of(runner)
            if error <= self.tolerance:
                return draft, runner, error, worst
            aim = predicted() * (_MARGIN * self.tolerance / error if error < math.inf else 0.5)
            left = [layer for layer in chosen if chosen[layer] != "float32"]
            while left:
                layer = max(left, key=harm)
                chosen[layer] = "int8 weights" if chosen[layer] == "int8" else "float32"
                left = [each for each in left if chosen[each] != "float32"]
                if predicted() <= aim:
                    break
            if not left or (aim and not predicted()):
                raise ToleranceError(
                    f"No layer can be int8 within the tolerance of {self.tolerance:g}. The last "
                    f"choice that was tried left the outputs off by {error:.2g}."
                )


def _ranked(
    subject: Subject, layer: Layer, damage: Mapping[Form, float], form: Form
) -> RankedLayer:
    op, weights = layer.op, damage["int8 weights"]
    names = subject.label(op), shown_type(op), subject.old_name(op.output[0])
    return RankedLayer(*names, layer.weight.size, damage.get("int8", weights), weights, form)


class _Forms:
    """Each layer's weight as integers, and the nets that are made with those."""

    def __init__(
        self,
        subject: Subject,
        layers: Sequence[Layer],
        inputs: Mapping[Layer, Activation],
        largest: int,
        may_clip: bool,
    ) -> None:
        self._subject, self.layers, self.inputs = subject, layers, inputs
        self.integers: dict[Layer, dict[Form, tuple[np.ndarray, np.ndarray]]] = {}
        """The rows and their scales in each form that a layer can take, the fastest first."""
        for layer in layers:
            rows, self.integers[layer] = layer.rows(), {}
            if x := inputs.get(layer):
                power = np.ones(rows.shape[1]) if x.power is None else x.power
                importance = (power / (power.max() or 1)).astype(rows.dtype) if may_clip else None
                evened = rows if x.factors is None else rows / x.factors
                self.integers[layer]["int8"] = quantize_rows(evened, largest, importance)
            self.integers[layer]["int8 weights"] = quantize_rows(rows, 127)

    def draft(self, chosen: Mapping[Layer, Form]) -> Draft:
        source = self._subject.draft
        rewrite = Rewrite(source, self._subject.outputs)
        at = {layer.position: layer for layer in chosen if chosen[layer] != "float32"}
        rounded: dict[Activation, str] = {}
        stored: dict[Any, list[str]] = {}
        for position, op in enumerate(source.net.op):
            rewrite.neighbour = op
            if (layer := at.get(position)) is None:
                rewrite.copy(op)
                continue
            x = self.inputs[layer] if chosen[layer] == "int8" else None
            if (key := (layer.weight_name, layer.axis, layer.is_table, x)) not in stored:
                stored[key] = self._store(rewrite, layer, chosen[layer])
            if layer.is_table:
                _look_up(rewrite, layer, *stored[key])
                continue
            if x is not None and x not in rounded:
                rounded[x] = x.rounded(rewrite)
            weight = rewrite.fresh(f"{layer.weight_name}/rounded")
            rewrite.add("DequantizeLinear", stored[key], weight, axis=layer.axis)
            rewrite.copy(op, [layer.input_name if x is None else rounded[x], weight])
        return rewrite.finish()

    def _store(self, rewrite: Rewrite, layer: Layer, form: Form) -> list[str]:
        (rows, scales), name = self.integers[layer][form], layer.weight_name
        parts = {"int8": layer.from_rows(rows), "scale": scales}
        if layer.is_table:
            parts["scale"] = scales[:, None]
        else:
            parts["zero"] = np.zeros(len(scales), np.int8)
        return [rewrite.weight(f"{name}/{role}", x) for role, x in parts.items()]


def _look_up(rewrite: Rewrite, layer: Layer, table: str, scales: str) -> None:
    """Only the rows that are looked up are widened."""
    result, parts = layer.op.output[0], []
    for source, role in ((table, "int8"), (scales, "scale")):
        parts.append(rewrite.fresh(f"{result}/{role}"))
        added = rewrite.copy(layer.op, [source], parts[-1:])
        added.ClearField("name")
        added.ClearField("debug_info")
    wide = rewrite.add("Cast", parts[:1], rewrite.fresh(f"{result}/wide"), to=TensorProto.FLOAT)
    rewrite.add("Mul", [wide, parts[1]], result, broadcast=True)


class _Trials:
    """The float32 net, with a branch after each layer that redoes it in one form.

    So one compiled net, and one spare weight, serve every trial.
    """

    def __init__(self, subject: Subject, forms: _Forms) -> None:
        rewrite, at = Rewrite(subject.draft, subject.outputs), {x.position: x for x in forms.layers}
        self._weight, self._rounds_input = (
            rewrite.fresh("trial/weight"),
            rewrite.fresh("trial/int8"),
        )
        self._switches: dict[Layer, str] = {}

        def taken_from(start: int) -> NetDef:
            branch = NetDef(op=rewrite.net.op[start:])
            del rewrite.net.op[start:]
            return branch

        for position, op in enumerate(subject.draft.net.op):
            rewrite.neighbour = op
            rewrite.copy(op)
            if (layer := at.get(position)) is None:
                continue
            start, result = len(rewrite.net.op), op.output[0]
            rewrite.copy(op, [self._weight] if layer.is_table else [op.input[0], self._weight])
            if layer in forms.inputs:
                branches = {"else_net": taken_from(start)}
                rewrite.copy(op, [forms.inputs[layer].rounded(rewrite), self._weight])
                branches["then_net"] = taken_from(start)
                rewrite.add("If", [self._rounds_input], result, **branches)
            self._switches[layer] = rewrite.weight("trial/switch", np.array(False))
            rewrite.add("If", [self._switches[layer]], result, then_net=taken_from(start))
        self._runner = Runner(Draft(rewrite.net, rewrite.weights), subject.outputs)

    def run(
        self, layer: Layer, form: Form, weight: np.ndarray, samples: Sequence[Sample]
    ) -> list[Any]:
        feed = self._runner.workspace.feed_blob
        feed(self._weight, weight)
        feed(self._rounds_input, np.array(form == "int8"))
        feed(self._switches[layer], np.array(True))
        results = list(map(self._runner, samples))
        feed(self._switches[layer], np.array(False))
        return results


def _damage_alone(subject: Subject, forms: _Forms) -> dict[Layer, dict[Form, float]]:
    """On a few of the samples, spread evenly over them."""
    count = _RANKING_RUNS // sum(map(len, forms.integers.values()))
    count = min(max(count, _FEWEST_RANKING_SAMPLES), _MOST_RANKING_SAMPLES)
    step = max(subject.sample_count // count, 1)
    samples = list(itertools.islice(subject.samples(), 0, step * count, step))
    expected, trials = list(map(subject.exact, samples)), _Trials(subject, forms)
    damage: dict[Layer, dict[Form, float]] = {layer: {} for layer in forms.layers}
    for layer, choices in forms.integers.items():
        for form, (rows, scales) in choices.items():
            errors, weight = Errors(), layer.from_rows(rows * scales[:, None])
            for pair in zip(expected, trials.run(layer, form, weight, samples), strict=True):
                errors.add(*pair)
            damage[layer][form] = errors.worst
    return damage
