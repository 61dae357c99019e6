"""The weights of a net that a modifier is given."""

from typing import Any

from netgraph import core
from netgraph.ir.operator import Effect
from netgraph.ir.registry import OPERATORS
from netgraph.workspace import Workspace


def loaded_weights(net: core.Net, init_net: core.Net | None) -> dict[str, Any]:
    """What the init net makes, and the net's own initializers, which are not copied."""
    workspace = Workspace()
    if init_net is not None:
        workspace.run_net_once(init_net)
    made = {name: workspace.fetch_blob(name) for name in workspace.blob_names()}
    return made | dict(net.initializers)


def randomly_filled(init_net: core.Net | None) -> set[str]:
    ops = () if init_net is None else init_net.Proto().op
    return {name for op in ops if OPERATORS[op.type].effects & Effect.RANDOM for name in op.output}
