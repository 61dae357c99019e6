"""What a net says about the inputs that it expects. It travels as an argument of the NetDef."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np

from netgraph.ir.types import CODE_OF_DTYPE, Shape
from netgraph.proto import NetDef

_ARGUMENT = "declared_inputs_v1"
_DEFAULTS = "default_inputs_v1"
_FREE = -1
_DTYPES = {dtype.name: dtype for dtype in CODE_OF_DTYPE}


class Declaration(NamedTuple):
    dtype: np.dtype
    shape: tuple[int | str, ...] | None
    """A free axis is its name, which may be empty. None if even the rank is free."""

    def sample_shape(self, free_extent: int = 1) -> Shape:
        """A shape that fits."""
        return tuple(free_extent if isinstance(n, str) else n for n in self.shape or ())

    def __str__(self) -> str:
        axes = ["..."] if self.shape is None else [str(n) or "?" for n in self.shape]
        return f"{self.dtype}[{', '.join(axes)}]"


def declare_inputs(net: NetDef, declarations: Mapping[str, Declaration]) -> None:
    """Each is a tensor without data, whose strings name its dtype and then its free axes.

    They replace any earlier ones.
    """
    for position in reversed(range(len(net.arg))):
        if net.arg[position].name == _ARGUMENT:
            del net.arg[position]
    tensors = net.arg.add(name=_ARGUMENT).tensors
    for name, (dtype, shape) in declarations.items():
        tensor = tensors.add(name=name, string_data=[dtype.name.encode()])
        if shape is None:
            tensor.dims.append(_FREE)
        else:
            tensor.dims.extend(_FREE if isinstance(n, str) else n for n in shape)
            tensor.string_data.extend(n.encode() for n in shape if isinstance(n, str))


def declared_inputs(net: NetDef) -> dict[str, Declaration]:
    """Empty for a net that declares nothing, as Caffe2's do not."""
    found = {}
    for tensor in (each for arg in net.arg if arg.name == _ARGUMENT for each in arg.tensors):
        names = (each.decode(errors="replace") for each in tensor.string_data)
        dtype = _DTYPES.get(next(names, ""))
        shape = tuple(next(names, "") if n < 0 else n for n in tensor.dims)
        any_rank = list(tensor.dims) == [_FREE] and len(tensor.string_data) == 1
        if dtype is not None:
            found[tensor.name] = Declaration(dtype, None if any_rank else shape)
    return found


def declare_defaults(net: NetDef, names: Collection[str]) -> None:
    """The initializers that are only the default of an input."""
    if names:
        net.arg.add(name=_DEFAULTS, strings=sorted(name.encode() for name in names))


def declared_defaults(net: NetDef) -> set[str]:
    names = (name for arg in net.arg if arg.name == _DEFAULTS for name in arg.strings)
    return {name.decode(errors="replace") for name in names}
