"""The few ops that others expand into. The passes fuse these and move layouts through them."""

from netgraph.primitives.fusing import Fusing
from netgraph.primitives.mapping import Map, Reduce, elementwise, reduce
from netgraph.primitives.moving import (
    Broadcast,
    Concatenate,
    Iota,
    Permute,
    Pick,
    View,
    broadcast,
    concatenate,
    iota,
    reshape,
    transpose,
)

__all__ = [
    "Broadcast",
    "Concatenate",
    "Fusing",
    "Iota",
    "Map",
    "Permute",
    "Pick",
    "Reduce",
    "View",
    "broadcast",
    "concatenate",
    "elementwise",
    "iota",
    "reduce",
    "reshape",
    "transpose",
]
