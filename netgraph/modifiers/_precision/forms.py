"""Each layer's weight as integers, and the nets that are made with those."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from netgraph.modifiers._precision.calibration import Activation, Form, Rounded
from netgraph.modifiers._precision.draft import Draft, Rewrite
from netgraph.modifiers._precision.layers import Layer
from netgraph.modifiers._precision.ranges import quantize_rows
from netgraph.modifiers._precision.subject import Subject
from netgraph.proto import TensorProto


class Forms:
    def __init__(
        self,
        subject: Subject,
        layers: Sequence[Layer],
        inputs: Mapping[Layer, Mapping[Form, Activation]],
        largest: int,
        may_clip: bool,
    ) -> None:
        self._subject = subject
        self.inputs = {layer: inputs.get(layer, {}) for layer in layers}
        self.integers: dict[Layer, dict[Form, tuple[np.ndarray, np.ndarray]]] = {}
        """The rows and their scales in each form that a layer can take, the fastest first."""
        for layer in layers:
            rows, self.integers[layer] = layer.rows(), {}
            for form, x in self.inputs[layer].items():
                power = np.ones(rows.shape[1]) if x.power is None else x.power
                importance = (power / (power.max() or 1)).astype(rows.dtype) if may_clip else None
                evened = rows if x.factors is None else rows / x.factors
                self.integers[layer][form] = quantize_rows(evened, largest, importance)
            self.integers[layer]["int8 weights"] = quantize_rows(rows, 127)

    def shift(self, layer: Layer, form: Form) -> np.ndarray | None:
        """What rounding the weights takes from each of the layer's results, on average."""
        if layer.input_means is None:
            return None
        (rows, scales), x = self.integers[layer][form], self.inputs[layer].get(form)
        means = layer.input_means.astype(np.float32)
        evened = means if x is None or x.factors is None else means * x.factors
        return layer.rows() @ means - rows @ evened * scales

    def draft(self, chosen: Mapping[Layer, Form]) -> Draft:
        source = self._subject.draft
        rewrite = Rewrite(source, self._subject.outputs)
        at = {layer.position: layer for layer in chosen if chosen[layer] != "float32"}
        rounded: dict[Activation, Rounded] = {}
        stored: dict[Any, list[str]] = {}
        for position, op in enumerate(source.net.op):
            rewrite.neighbour = op
            if (layer := at.get(position)) is None:
                rewrite.copy(op)
                continue
            x = self.inputs[layer].get(chosen[layer])
            if (key := (layer.weight_name, layer.axis, layer.is_table, x)) not in stored:
                stored[key] = self._store(rewrite, layer, chosen[layer])
            if layer.is_table:
                _look_up(rewrite, layer, *stored[key])
                continue
            if x is not None and x not in rounded:
                rounded[x] = x.rounded(rewrite)
            weight = rewrite.fresh(f"{layer.weight_name}/rounded")
            rewrite.add("DequantizeLinear", stored[key], weight, axis=layer.axis)
            shift = self.shift(layer, chosen[layer])
            shifts = [] if shift is None else [rewrite.weight(f"{op.output[0]}/shift", shift)]
            given = Rounded(layer.input_name) if x is None else rounded[x]
            add_layer(rewrite, layer, given, weight, shifts)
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


def add_layer(
    rewrite: Rewrite, layer: Layer, x: Rounded, weight: str, shifts: Sequence[str]
) -> None:
    """The layer's op on this input and this weight, plus `shifts`, under its old name."""
    inputs, result = [x.values, weight], layer.op.output[0]
    steps = [("Add", each) for each in shifts]
    if x.peaks is not None:  # the bias must not be scaled with the rows
        steps = [("Mul", x.peaks), *(("Add", bias) for bias in layer.op.input[2:]), *steps]
    names = [*(rewrite.fresh(f"{result}/partial") for _ in steps), result]
    added = rewrite.copy(layer.op, inputs[::-1] if layer.is_table else inputs, names[:1])
    if x.peaks is not None:
        del added.input[2:]
    for (op_type, operand), (before, after) in zip(steps, itertools.pairwise(names), strict=True):
        rewrite.add(op_type, [before, operand], after, broadcast=True)
