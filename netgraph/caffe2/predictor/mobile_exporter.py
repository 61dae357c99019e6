"""A net and its weights as two NetDefs, which `workspace.Predictor` takes."""

import copy
from collections.abc import Iterable
from typing import Any

from netgraph import core, proto
from netgraph.core._analysis import net_def_of
from netgraph.io.fills import add_fills
from netgraph.ir.arguments import make_argument


def add_tensor(net: proto.NetDef, name: Any, blob: Any) -> None:
    """Add the ops that fill a blob with this array."""
    add_fills(net, {str(name): blob})


def Export(workspace: Any, net: Any, params: Iterable[Any]) -> tuple[proto.NetDef, proto.NetDef]:
    """The init net, which holds the values that `params` have in `workspace`, and the predict net."""
    init_net, predict_net = proto.NetDef(), copy.deepcopy(net_def_of(net))
    weights = {str(name): workspace.FetchBlob(name) for name in params}
    add_fills(init_net, weights)
    ssa, versions = core.get_ssa(predict_net)
    reads = dict.fromkeys(value for inputs, _ in ssa for value in inputs)
    inputs = [name for name, version in reads if version == 0 and name not in weights]
    for name in inputs:  # Caffe2's Predictor wants every input to exist
        init_net.op.add(type="ConstantFill", output=[name], arg=[make_argument("shape", [1, 1])])
    unread = [
        name for name, version in versions.items() if version and (name, version) not in reads
    ]
    predict_net.external_input[:] = [*inputs, *weights]
    predict_net.external_output[:] = list(predict_net.external_output) or unread
    return init_net, predict_net
