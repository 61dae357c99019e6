"""Spectra."""

from netgraph.ir.types import FLOAT32
from netgraph.onnx._node import Node, converts


@converts("DFT")
def dft(node: Node) -> None:
    inputs = [node.inputs[0], node.operand("", 1), node.operand("axis", 2)]
    node.emit("DFT", inputs, **node.attributes("inverse", "onesided"))


@converts("STFT")
def stft(node: Node) -> None:
    inputs = [*node.inputs[:2], node.operand("", 2, node.dtype()), node.operand("", 3)]
    node.emit("STFT", inputs, onesided=node["onesided"])


@converts("MelWeightMatrix")
def mel_weight_matrix(node: Node) -> None:
    node.ignore("output_datatype")
    node.emit_and_cast("MelWeightMatrix", node.inputs, FLOAT32)
