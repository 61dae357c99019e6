"""Caffe2 saves memory by renaming blobs. These give the net back as it is.

netgraph reuses memory itself, for the blobs that `CreateNet(net, outputs=...)` leaves out.
"""

import copy
import enum
from typing import Any, NamedTuple

from netgraph.core._analysis import net_def_of
from netgraph.proto import NetDef


class AssignmentAlgorithm(enum.Enum):
    GREEDY = 0
    DYNAMIC_PROGRAMMING = 1


class Optimization(NamedTuple):
    net: NetDef
    assignments: list[Any]
    blob_assignments: dict[str, str]


def _unchanged(net: Any, *options: Any, **more_options: Any) -> NetDef:
    return copy.deepcopy(net_def_of(net))


optimize_inference_fast = optimize_inference_for_dag = share_grad_blobs = _unchanged


def release_blobs_when_used(netproto: NetDef, *options: Any, **more_options: Any) -> NetDef:
    return _unchanged(netproto)


def optimize_interference(net: NetDef, *options: Any, **more_options: Any) -> Optimization:
    return Optimization(_unchanged(net), [], {})
