"""A function per ONNX op, which adds the ops that do its work. Importing this fills the table."""

from netgraph.onnx._converters import (
    arithmetic,
    direct,
    layers,
    quantized,
    recurrent,
    shapes,
    windows,
)

__all__ = ["arithmetic", "direct", "layers", "quantized", "recurrent", "shapes", "windows"]
