"""The error that each layer causes in the outputs when it alone is quantized."""

import collections
import contextlib
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from netgraph.modifiers._precision.calibration import Form, Rounded
from netgraph.modifiers._precision.draft import Draft, Rewrite
from netgraph.modifiers._precision.errors import Errors
from netgraph.modifiers._precision.forms import Forms, add_layer
from netgraph.modifiers._precision.layers import Layer
from netgraph.modifiers._precision.subject import Runner, Sample, Subject
from netgraph.proto import NetDef

_RUNS, _FEWEST_SAMPLES, _MOST_SAMPLES = 500, 2, 8


class _Trials:
    """The float32 net, with a branch after each layer that does it again in one form.

    So one compiled net, and one spare weight, serve every trial.
    """

    def __init__(self, subject: Subject, forms: Forms) -> None:
        rewrite, at = Rewrite(subject.draft, subject.outputs), {x.position: x for x in forms.inputs}
        self._weight, self._shift = rewrite.fresh("trial/weight"), rewrite.fresh("trial/shift")
        self._forms = forms
        self._switches = collections.defaultdict[Layer | Form, str](
            lambda: rewrite.weight("trial/switch", np.array(False))
        )

        @contextlib.contextmanager
        def only_if(chosen: Layer | Form, result: str) -> Iterator[None]:
            start = len(rewrite.net.op)
            yield
            branch = NetDef(op=rewrite.net.op[start:])
            del rewrite.net.op[start:]
            rewrite.add("If", [self._switches[chosen]], result, then_net=branch)

        for position, op in enumerate(subject.draft.net.op):
            rewrite.neighbour = op
            rewrite.copy(op)
            if (layer := at.get(position)) is None:
                continue
            with only_if(layer, op.output[0]):
                for form in forms.integers[layer]:
                    with only_if(form, op.output[0]):
                        x = forms.inputs[layer].get(form)
                        given = x.rounded(rewrite) if x else Rounded(layer.input_name)
                        shifts = [] if layer.input_means is None else [self._shift]
                        add_layer(rewrite, layer, given, self._weight, shifts)
        self._runner = Runner(Draft(rewrite.net, rewrite.weights), subject.outputs)

    def run(self, layer: Layer, form: Form, samples: Sequence[Sample]) -> list[Any]:
        feed, (rows, scales) = self._runner.workspace.feed_blob, self._forms.integers[layer][form]

        def switch(on: bool) -> None:
            for name in (self._switches[layer], self._switches[form]):
                feed(name, np.array(on))

        feed(self._weight, layer.from_rows(rows * scales[:, None]))
        if (shift := self._forms.shift(layer, form)) is not None:
            feed(self._shift, shift)
        switch(True)
        results = list(map(self._runner, samples))
        switch(False)
        return results


def damage_alone(subject: Subject, forms: Forms) -> dict[Layer, dict[Form, float]]:
    """Each layer's error in each form, on a few samples that are spread evenly over all."""
    count = min(
        max(_RUNS // sum(map(len, forms.integers.values())), _FEWEST_SAMPLES), _MOST_SAMPLES
    )
    step = max(subject.sample_count // count, 1)
    samples = list(itertools.islice(subject.samples(), 0, step * count, step))
    expected, trials = list(map(subject.exact, samples)), _Trials(subject, forms)
    damage: dict[Layer, dict[Form, float]] = {layer: {} for layer in forms.integers}
    for layer, choices in forms.integers.items():
        for form in choices:
            errors = Errors()
            for pair in zip(expected, trials.run(layer, form, samples), strict=True):
                errors.add(*pair)
            damage[layer][form] = errors.worst
    return damage
