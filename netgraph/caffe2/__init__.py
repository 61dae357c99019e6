"""Caffe2's own imports, answered by netgraph, and the modules that only its scripts need."""

from netgraph.caffe2._imports import install

__all__ = ["install"]
