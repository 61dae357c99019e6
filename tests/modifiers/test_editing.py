import numpy as np
import pytest

from netgraph import core, proto, scope, workspace
from netgraph.errors import BlobError, InputError, NetError
from netgraph.modifiers import (
    CheckFinite,
    ComputeHistogramForBlobs,
    ComputeNormForBlobs,
    NetEditor,
    NetModifier,
    WatchBlobs,
)
from tests.modifiers.nets import branching, mlp, run


class Halve(NetModifier):
    def __init__(self, blobs):
        self.blobs = blobs

    def edit(self, editor):
        for write in editor.select(self.blobs):
            half = editor.new_name(f"{write.blob}_half")
            editor.insert_after(write, "Scale", write.blob, half, scale=0.5)
            editor.replace_uses(write, half)


def test_each_write_of_a_name_is_a_value_of_its_own():
    editor = NetEditor(mlp())
    first, second = editor.select("hid*")
    assert [(each.op.type, each.op_index) for each in (first, second)] == [("FC", 0), ("Relu", 1)]
    assert [read.op.type for read in first.readers] == ["Relu"]
    assert second.sources == [first]
    assert editor.select("hidden", last=True) == [second]


def test_an_exact_name_wins_over_a_glob():
    net = core.Net("brackets")
    net.Relu("a[1]", "a1")
    assert [each.blob for each in NetEditor(net).select("a[1]")] == ["a[1]"]


def test_a_glob_passes_over_probes_and_outputs_that_hold_no_data():
    net = core.Net("bookkeeping")
    net.AddExternalInput("unused")
    net.Dropout("x", ["y", "mask"], is_test=1)
    net.Concat(["y", "y"], ["z", "sizes"])
    ComputeNormForBlobs("z", 0)(net)
    assert [each.blob for each in NetEditor(net).select("*")] == ["x", "y", "z"]
    assert NetEditor(net).select("z_l2_norm")


def test_a_users_modifier_rewires_readers_and_outputs_and_composes():
    net = mlp()
    run(net)
    hidden, w2, b2 = workspace.FetchBlobs(["hidden", "w2", "b2"])
    ComputeHistogramForBlobs("hidden", 0)(net)
    Halve(["hidden", "y"])(net)
    run(net)
    assert list(net.Proto().external_output) == ["y_half"]
    np.testing.assert_allclose(workspace.FetchBlob("y_half"), (hidden / 4 @ w2.T + b2) / 2, 0, 1e-5)


@pytest.mark.parametrize(("flag", "expected"), [(True, [0, 2]), (False, -np.exp([-1, 2]) / 2)])
def test_rewiring_reaches_into_and_out_of_nested_nets(flag, expected):
    net = branching()
    Halve(["inner", "y"])(net)
    workspace.FeedBlob("flag", np.array(flag))
    run(net)
    np.testing.assert_allclose(workspace.FetchBlob("z")[0], expected, rtol=1e-6)


def test_a_bare_netdef_is_edited_in_place_and_keeps_its_name():
    net = mlp().Proto()
    name, count = net.name, len(net.op)
    ComputeNormForBlobs("y", 0)(net)
    assert net.name == name and "LpNorm" in [op.type for op in net.op[count:]]
    with pytest.raises(NetError, match="Net or a NetDef"):
        WatchBlobs()("net.pb")


class FailsLate(NetModifier):
    def modify_net(self, net, init_net=None, grad_map=None, blob_to_device=None):
        net.Relu("y", "more")
        init_net.ConstantFill([], "zero", shape=[1])
        raise BlobError("too late")


@pytest.mark.parametrize("modifier", [Halve(["y", "hiden"]), FailsLate()])
def test_a_modifier_that_fails_changes_nothing(modifier):
    net, init_net = mlp(), core.Net("init")
    before = str(net.Proto())
    with pytest.raises(BlobError, match=r"Did you mean 'hidden'|too late"):
        modifier(net, init_net)
    assert str(net.Proto()) == before
    assert not init_net.Proto().op


def test_added_ops_run_where_the_blob_is():
    net, gpu = core.Net("devices"), core.DeviceOption(proto.CUDA, 1, random_seed=3)
    with scope.DeviceScope(gpu):
        net.Relu("x", "a")
        net.Relu("a", "b")
    ComputeNormForBlobs(["a", "b"], 0)(net, blob_to_device={"b": core.DeviceOption(proto.CUDA, 2)})
    options = [op.device_option for op in net.Proto().op if op.type == "LpNorm"]
    assert [(each.device_id, each.random_seed) for each in options] == [(1, 0), (2, 0)]


def test_errors_number_ops_as_the_user_did():
    net = mlp()
    WatchBlobs()(net)
    CheckFinite()(net)
    workspace.FeedBlob("w2", np.ones((3, 7), np.float32))
    with pytest.raises(InputError, match=r"op 2 \(FC\)") as caught:
        run(net)
    assert caught.value.op_index == 2
