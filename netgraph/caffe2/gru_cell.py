"""Where Caffe2 keeps its GRU."""

from netgraph.caffe2.rnn_cell import GRU, GRUCell

__all__ = ["GRU", "GRUCell"]
