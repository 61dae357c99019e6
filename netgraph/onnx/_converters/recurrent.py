"""LSTM, GRU and RNN, as one whole-sequence op per direction."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from netgraph.ir.registry import operator_class
from netgraph.ir.types import INT64
from netgraph.onnx._node import Node, converts

_DIRECTIONS = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}
_ACTIVATIONS = {"LSTM": ["sigmoid", "tanh", "tanh"], "GRU": ["sigmoid", "tanh"]}
_X, _W, _R, _BIAS, _LENGTHS, _HIDDEN, _CELL, _PEEPHOLES = range(8)


@converts("LSTM", "GRU", "RNN")
def recurrent(node: Node) -> None:
    reversals, hidden = _DIRECTIONS.get(node["direction"], []), _hidden_size(node)
    _refuse_variants(node, len(reversals))
    if not reversals or not hidden:
        return node.refuse("without a known direction and hidden size")
    batch_first = node["layout"]
    x = node.step("Transpose", node.inputs[_X], axes=[1, 0, 2]) if batch_first else node.inputs[_X]
    results = [_direction(node, x, at, reverse, hidden) for at, reverse in enumerate(reversals)]
    for at, (output, parts) in enumerate(
        zip(node.outputs, zip(*results, strict=True), strict=False)
    ):
        if output:
            if batch_first and at == 0:
                parts = tuple(node.step("Transpose", each, axes=[1, 0, 2]) for each in parts)
            axis = (at == 0) + bool(batch_first)
            stacked = [node.step("ExpandDims", each, dims=[axis]) for each in parts]
            node.emit("Concat", stacked, [output], axis=axis)


def _hidden_size(node: Node) -> int:
    last = (node.shape(_R) or ("",))[-1]
    return max(node["hidden_size"] or (last if isinstance(last, int) else 0), 0)


def _refuse_variants(node: Node, directions: int) -> None:
    node.ignore("activation_alpha", "activation_beta")  # sigmoid and tanh take neither
    activations = [name.lower() for name in node["activations"] or ()]
    if node.op_type == "RNN":
        supported = len(activations) >= directions and set(activations) <= {
            "tanh",
            "relu",
            "sigmoid",
        }
    else:
        supported = activations in ([], _ACTIVATIONS[node.op_type] * directions)
    if not supported:
        node.refuse(f"with the activations {', '.join(node['activations'])}")
    if node["input_forget"]:
        node.refuse("with input_forget")
    if node.input(_PEEPHOLES):
        node.refuse("with peepholes")


def _direction(node: Node, x: str, index: int, reverse: bool, hidden: int) -> Sequence[str]:
    """Y and the last states."""
    cell: Any = operator_class(node.op_type)
    direction, has_two_biases = node.constant(index, INT64), cell.bias_count == 2
    rows = (np.argsort(cell.onnx_gates)[:, None] * hidden + np.arange(hidden)).ravel()
    gate_rows = node.constant(rows)

    def part(slot: int, axis: int = 0) -> str:
        return node.step("Gather", node.inputs[slot], direction, axis=axis)

    def state(slot: int) -> str:
        if node.input(slot):
            return part(slot, 1 if node["layout"] else 0)
        return node.constant(np.zeros((1, hidden), node.dtype()))

    if node.input(_BIAS):
        both = part(_BIAS)
        halves = [
            node.step("Gather", both, each) for each in (gate_rows, node.constant(rows + rows.size))
        ]
        bias = node.step("Concat", *halves, axis=0) if has_two_biases else node.step("Add", *halves)
    else:
        bias = node.constant(np.zeros(rows.size * cell.bias_count, node.dtype()))
    weights = [node.step("Gather", part(slot), gate_rows) for slot in (_W, _R)]
    states = [state(slot) for slot in (_HIDDEN, _CELL)[: cell.state_count]]
    outputs = [node.temporary(name) for name in ("Y", "h", "c")[: 1 + len(states)]]
    inputs = [x, *weights, bias, *states, *filter(None, [node.input(_LENGTHS)])]
    args = node.attributes("linear_before_reset")
    if node.op_type == "RNN":
        args["activation"] = [*node["activations"], "tanh", "tanh"][index].lower()
    node.emit(node.op_type, inputs, outputs, reverse=reverse, **args)
    return outputs
