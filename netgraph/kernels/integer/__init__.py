"""Exact products of uint8 data with 8-bit weights, on x86 processors.

VNNI multiplies bytes into 32-bit sums. Without it, `vpmaddubsw` adds two neighbouring products in
16 bits, and the tile adds two such sums before it widens them. Either could overflow, so packing
cuts the weights into pieces for which no data can make that happen. Most need no second piece.
"""

from netgraph.kernels.integer.product import multiply
from netgraph.kernels.integer.tile import IS_AVAILABLE

__all__ = ["IS_AVAILABLE", "multiply"]
