import ml_dtypes
import numpy as np
import pytest

from netgraph import NetgraphError, core, workspace

X = np.float32([1, -2])


def test_blobs_is_a_view_of_the_current_workspace():
    workspace.blobs["x"] = X
    with workspace.WorkspaceGuard("elsewhere"):
        assert "x" not in workspace.blobs
        assert workspace.blobs.get("x") is None
    assert workspace.blobs["x"].tolist() == [1, -2]
    assert list(workspace.blobs) == ["x"]
    del workspace.blobs["x"]
    with pytest.raises(NetgraphError, match="'x' is not in the workspace"):
        workspace.blobs["x"]


def test_running_an_op_several_times():
    workspace.FeedBlob("x", X)
    workspace.CreateBlob("x")
    double = core.CreateOperator("Scale", "x", "x", scale=2.0)
    workspace.RunOperatorMultiple(double, 3)
    workspace.current().run(double)
    assert workspace.FetchBlob("x").tolist() == [16, -32]


def test_benchmark_net_runs_the_net():
    net = core.Net("net")
    net.Scale("x", "x", scale=2.0)
    workspace.FeedBlob("x", X)
    workspace.CreateNet(net)
    assert len(workspace.BenchmarkNet(net.Name(), 1, 2, False)) == 1
    assert workspace.FetchBlob("x").tolist() == [8, -16]


@pytest.mark.parametrize("placeholder", [False, True])
def test_a_predictor_finds_its_input_behind_a_weight(placeholder):
    init, net = core.Net("init"), core.Net("net")
    init.Const([10.0, 20.0], "w")
    if placeholder:
        init.Const([0.0], "x")
    net.AddExternalInputs("w", "x")
    net.Sub(["x", "w"], "y")
    assert workspace.Predictor(init, net).run([X])[0].tolist() == [-9, -22]


def test_names_may_be_bytes():
    net = core.Net("rectify")
    net.Relu("é", "y")
    with workspace.WorkspaceGuard(b"bytes"):
        assert workspace.CurrentWorkspace() == "bytes"
        workspace.FeedBlob("é".encode(), X)
        assert workspace.Blobs() == ["é"]
        workspace.CreateNet(net, outputs=b"y")
        workspace.RunNet(net.Name().encode())
        workspace.RunNet(net.Proto().SerializeToString())
        assert workspace.HasBlob(b"y")
        assert workspace.FetchBlob(b"y").tolist() == [1, 0]
        with pytest.raises(NetgraphError, match="not UTF-8"):
            workspace.FetchBlob(b"\xff")


@pytest.mark.parametrize("run", [workspace.RunOperatorOnce, workspace.RunNetOnce])
@pytest.mark.parametrize(("junk", "message"), [(b"\xff\xff", "not a serialized"), (3, "not a int")])
def test_what_is_no_op_or_net_is_refused(run, junk, message):
    with pytest.raises(NetgraphError, match=message):
        run(junk)


@pytest.mark.parametrize(
    ("value", "size"),
    [
        (np.ones((2, 3), ml_dtypes.bfloat16), 12),
        (workspace.Int8Tensor(np.ones((2, 3), np.uint8), 0.5, 1), 6),
        (np.full((2, 3), "four"), 24),
    ],
)
def test_every_kind_of_blob_has_a_size_and_a_shape(value, size):
    workspace.FeedBlob("x", value)
    assert workspace.GetBlobSizeBytes("x") == size
    assert workspace.C.Workspace.current.blobs["x"].shape == (2, 3)
