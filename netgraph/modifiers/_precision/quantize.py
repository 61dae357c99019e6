"""int8, with the layers that it harms most backed off."""

import itertools
import math
import typing
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from netgraph.errors import NetError
from netgraph.ir.origin import shown_type
from netgraph.modifiers._base import NetModifier, as_net
from netgraph.modifiers._precision.calibration import Form, calibrate
from netgraph.modifiers._precision.damage import damage_alone
from netgraph.modifiers._precision.draft import Draft
from netgraph.modifiers._precision.forms import Forms
from netgraph.modifiers._precision.layers import Layer, find_layers
from netgraph.modifiers._precision.ranges import Method
from netgraph.modifiers._precision.subject import (
    Comparison,
    Runner,
    Sample,
    Subject,
    ToleranceError,
    checked_samples,
    checked_tolerance,
)

_COSTS: dict[Form, float] = {"int8": 0, "int8 by row": 0.1, "int8 weights": 1, "float32": 2}
"""Roughly what each form gives up for each weight, in speed or size."""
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
    form: Form
    damage_left: float
    """The outputs' error with this layer alone in the form that it was given."""


class Quantize(NetModifier):
    """Makes the products, convolutions and embedding tables of a float32 net int8.

    `samples` are dicts of inputs by name. They set the range of each layer's input, by
    `calibration`: "mse" (least squared error), "minmax", or "percentile", which keeps `percentile`
    per cent of the values from each end. Weights get a scale per channel. Where the input is 8 bits
    too, they use `weight_bits`: 7 is faster on CPUs without VNNI, and cannot saturate in any runtime.

    Until the outputs' relative error is within `tolerance`, the layers that do most damage alone for
    their size are backed off: to a scale for each row of the input, to int8 weights with a float32
    input, or to float32. If none is left, it raises `ToleranceError`.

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
        forms = Forms(subject, layers, inputs, self._largest, self._method == "mse")
        damage = damage_alone(subject, forms)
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
        forms: Forms,
        damage: Mapping[Layer, Mapping[Form, float]],
        chosen: dict[Layer, Form],
    ) -> tuple[Draft, Runner, float, Sample]:
        """Layers' errors add up roughly in their squares, so one check serves several steps."""

        def harm(layer: Layer, form: Form) -> float:
            return min(damage[layer].get(form, 0), _RUINED) ** 2

        def predicted() -> float:
            return math.sqrt(sum(itertools.starmap(harm, chosen.items())))

        def steps() -> Iterator[tuple[float, Layer, Form]]:
            """Each way to back one layer off, with the harm that it removes for its cost."""
            for layer, now in chosen.items():
                later: list[Form] = [*damage[layer], "float32"]
                for form in later[later.index(now) + 1 :]:
                    cost = layer.weight.size * (_COSTS[form] - _COSTS[now])
                    yield (harm(layer, now) - harm(layer, form)) / cost, layer, form

        while True:
            draft = forms.draft(chosen)
            runner = Runner(draft, subject.outputs)
            error, worst = subject.error_of(runner)
            if error <= self.tolerance:
                return draft, runner, error, worst
            aim = predicted() * (_MARGIN * self.tolerance / error if error < math.inf else 0.5)
            while best := max(steps(), key=lambda step: step[0], default=None):
                chosen[best[1]] = best[2]
                if predicted() <= aim:
                    break
            if best is None or set(chosen.values()) == {"float32"} or (aim and not predicted()):
                raise ToleranceError(
                    f"No layer can be int8 within the tolerance of {self.tolerance:g}. The last "
                    f"choice that was tried left the outputs off by {error:.2g}."
                )


def _ranked(
    subject: Subject, layer: Layer, damage: Mapping[Form, float], form: Form
) -> RankedLayer:
    names = subject.label(layer.op), shown_type(layer.op), subject.old_name(layer.op.output[0])
    at_first = next(iter(damage.values()))
    return RankedLayer(*names, layer.weight.size, at_first, form, damage.get(form, 0.0))
