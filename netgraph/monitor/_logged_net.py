"""The net as a metrics file carries it: its ops without their tensors, as one short text."""

import base64
import zlib

from google.protobuf.message import DecodeError

from netgraph.ir.arguments import nested_nets
from netgraph.proto import NetDef

_LARGEST_ARGUMENT, _LARGEST_NET = 1024, 1 << 28


def _drop_tensors(net: NetDef) -> None:
    for op in net.op:
        for inner in nested_nets(op):
            _drop_tensors(inner)
        for arg in op.arg:
            if not (arg.HasField("n") or arg.nets) and arg.ByteSize() > _LARGEST_ARGUMENT:
                name = arg.name
                arg.Clear()
                arg.name = name


def encode_net(net: NetDef) -> str:
    light = NetDef()
    light.CopyFrom(net)
    del light.arg[:]  # such as the outline of an ONNX model
    _drop_tensors(light)
    return base64.b64encode(zlib.compress(light.SerializeToString())).decode()


def decode_net(text: str) -> NetDef:
    """Raises ValueError for a text that `encode_net` did not make."""
    inflater = zlib.decompressobj()
    try:
        net = NetDef.FromString(inflater.decompress(base64.b64decode(text), _LARGEST_NET))
    except (zlib.error, DecodeError):
        raise ValueError("its net is damaged") from None
    if not inflater.eof:
        raise ValueError("its net is cut short or too large")
    return net
