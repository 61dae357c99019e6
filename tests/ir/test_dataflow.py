import numpy as np
import pytest

from netgraph import core, modifiers
from netgraph.ir.dataflow import Dataflow
from netgraph.proto import NetDef
from netgraph.workspace import Workspace


def op(*args, **kwargs):
    return core.CreateOperator(*args, **kwargs)


def net_of(*ops):
    return NetDef(name="net", op=ops)


def test_one_branch_does_not_supply_what_the_other_reads():
    branches = {"then_net": net_of(op("Relu", "x", "t")), "else_net": net_of(op("Relu", "t", "y"))}
    net = net_of(op("If", "flag", "y", **branches))
    assert Dataflow(net).needed() == ["flag", "x", "t"]
    assert core.get_undefined_blobs(core.get_ssa(net)[0]) == {"flag", "x", "t"}


def test_a_listed_output_can_also_be_read_inside():
    net = net_of(op("If", "flag", "y", then_net=net_of(op("Relu", "y", "y"))))
    assert Dataflow(net).needed() == ["flag", "y"]


@pytest.mark.parametrize("flag, expected", [(True, 0), (False, 2)])
def test_pruning_keeps_the_value_that_a_branch_may_leave(flag, expected):
    branch = op("If", "flag", "y", then_net=net_of(op("Relu", "x", "y")))
    net = net_of(op("Negative", "x", "y"), op("Exp", "x", "unused"), branch)
    assert core.get_op_ids_in_path(*core.get_ssa(net), [], ["y"]) == [0, 2]
    workspace = Workspace()
    workspace.feed_blob("x", np.float32([-2]))
    workspace.feed_blob("flag", np.array(flag))
    workspace.create_net(net, outputs=["y"])
    workspace.run_net("net")
    assert workspace.fetch_blob("y") == [expected]


def test_the_private_names_of_a_do_stay_inside():
    body = net_of(op("Negative", "a", "t"), op("Relu", "t", "b"))
    binding = {"net": body, "inner_blobs": ["a", "b"], "outer_blobs_idx": [0, 1]}
    do = op("Do", ["x", "scope"], ["y", "scope"], **binding)
    net = core.Net(net_of(op("CreateScope", [], "scope"), do))
    flow = Dataflow(net.Proto())
    assert flow.needed() == ["x"]
    assert set(flow.last) == {"scope", "x", "y"}
    modifiers.CheckFinite()(net)
    workspace = Workspace()
    workspace.feed_blob("x", np.float32([-2]))
    workspace.run_net_once(net)
    assert workspace.fetch_blob("y") == [2]
