"""The keys of an exported predictor's parts."""

from netgraph.io.predictors import Keys as predictor_constants

__all__ = ["predictor_constants"]
