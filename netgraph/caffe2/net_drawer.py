"""Nets as pydot graphs. Making a picture of one, as `create_png` does, needs Graphviz."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

from netgraph import core, proto
from netgraph.errors import NetgraphWarning, import_extra

OP_STYLE = {"shape": "box", "style": "filled,rounded", "fillcolor": "#dbe9f6", "color": "#2b6cb0"}
BLOB_STYLE = {"shape": "ellipse", "color": "#718096"}

NodeProducer = Callable[..., Any]


def _pydot() -> Any:
    return import_extra("pydot", "caffe2", "Drawing a net")


def _quoted(text: str) -> str:
    escaped = text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
    return f'"{escaped}"'


def GetOpNodeProducer(append_output: bool, **kwargs: Any) -> NodeProducer:
    def node(op: proto.OperatorDef, op_id: int) -> Any:
        title = f"{op.name}/{op.type}" if op.name else op.type
        lines = [f"{title} (op#{op_id})", *(op.output if append_output else ())]
        return _pydot().Node(f"op{op_id}", label=_quoted("\n".join(lines)), **kwargs)

    return node


def GetBlobNodeProducer(**kwargs: Any) -> NodeProducer:
    return lambda node_name, label: _pydot().Node(node_name, label=label, **kwargs)


def _start(ops_or_net: Any, name: str | None, rankdir: str) -> tuple[Any, proto.NetDef]:
    net = ops_or_net.Proto() if hasattr(ops_or_net, "Proto") else ops_or_net
    if not isinstance(net, proto.NetDef):
        net = proto.NetDef(op=net)
    return _pydot().Dot(_quoted(name or net.name or "net"), rankdir=rankdir), net


def _link(graph: Any, source: Any, target: Any) -> None:
    graph.add_edge(_pydot().Edge(source, target))


def GetPydotGraph(
    operators_or_net: Any,
    name: str | None = None,
    rankdir: str = "LR",
    op_node_producer: NodeProducer | None = None,
    blob_node_producer: NodeProducer | None = None,
) -> Any:
    """A node for each op, and one for each value that a blob takes."""
    graph, net = _start(operators_or_net, name, rankdir)
    op_node = op_node_producer or GetOpNodeProducer(False, **OP_STYLE)
    blob_node = blob_node_producer or GetBlobNodeProducer(**BLOB_STYLE)
    values: dict[tuple[str, int], Any] = {}
    for index, (reads, writes) in enumerate(core.get_ssa(net)[0]):
        graph.add_node(node := op_node(net.op[index], index))
        for value in (*reads, *writes):
            if value not in values:
                values[value] = blob_node(f"blob{len(values)}", label=_quoted(value[0]))
                graph.add_node(values[value])
        for value in reads:
            _link(graph, values[value], node)
        for value in writes:
            _link(graph, node, values[value])
    return graph


def GetPydotGraphMinimal(
    operators_or_net: Any,
    name: str | None = None,
    rankdir: str = "LR",
    minimal_dependency: bool = False,
    op_node_producer: NodeProducer | None = None,
) -> Any:
    """The ops alone. `minimal_dependency` leaves out each edge that a longer path implies."""
    graph, net = _start(operators_or_net, name, rankdir)
    op_node = op_node_producer or GetOpNodeProducer(False, **OP_STYLE)
    ssa, _ = core.get_ssa(net)
    producers, nodes, ancestors = core.get_output_producers(ssa), [], list[set[int]]()
    for index, (reads, _) in enumerate(ssa):
        nodes.append(op_node(net.op[index], index))
        graph.add_node(nodes[index])
        parents = {producers[value] for value in reads if value in producers}
        implied = set[int]().union(*(ancestors[each] for each in parents))
        ancestors.append(parents | implied if minimal_dependency else set())
        for parent in sorted(parents - implied):
            _link(graph, nodes[parent], nodes[index])
    return graph


def GetOperatorMapForPlan(plan_def: proto.PlanDef) -> dict[str, Sequence[proto.OperatorDef]]:
    return {f"{plan_def.name}_{net.name}": net.op for net in plan_def.network}


def GetPlanGraph(plan_def: Any, name: str | None = None, rankdir: str = "TB") -> Any:
    """The tree of a plan's steps, with the nets as its leaves."""
    plan = plan_def.Proto() if hasattr(plan_def, "Proto") else plan_def
    graph = _pydot().Dot(_quoted(name or plan.name or "plan"), rankdir=rankdir)

    def add(label: str, parent: Any, style: dict[str, str]) -> Any:
        node = _pydot().Node(f"node{len(graph.get_edges())}_{bool(parent):d}", **style)
        node.set_label(_quoted(label))
        graph.add_node(node)
        if parent:
            _link(graph, parent, node)
        return node

    def add_step(step: proto.ExecutionStep, parent: Any) -> None:
        node = add(
            step.name + (f" x{step.num_iter}" if step.num_iter > 1 else ""), parent, OP_STYLE
        )
        for net in step.network:
            add(net, node, BLOB_STYLE)
        for substep in step.substep:
            add_step(substep, node)

    root = add(plan.name, None, OP_STYLE)
    for step in plan.execution_step:
        add_step(step, root)
    return graph


def GetGraphPngSafe(func: Callable[..., Any], *args: Any, **kwargs: Any) -> bytes | None:
    """The picture of `func(...)`; or a warning and None, where Graphviz is missing or fails."""
    graph = func(*args, **kwargs)
    try:
        return graph.create_png()
    except (OSError, AssertionError) as error:
        warnings.warn(f"Cannot draw the graph: {error}", NetgraphWarning, stacklevel=2)
        return None
