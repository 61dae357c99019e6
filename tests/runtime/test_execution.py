import os
import signal
import threading
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from netgraph import core, settings, workspace
from netgraph.errors import BlobError, InputError
from netgraph.ir.arena import assign_offsets
from netgraph.ir.buffer import Memory
from tests.nets import assert_close, kernels_of, noise, reference, run


def feed(**blobs):
    for name, value in blobs.items():
        workspace.FeedBlob(name, value)


def dense_net(prefix=""):
    net = core.Net(f"{prefix}dense")
    net.Relu(net.FC([f"{prefix}x", f"{prefix}w"], f"{prefix}hidden"), f"{prefix}y")
    feed(**{f"{prefix}x": noise(200, 96), f"{prefix}w": noise(128, 96)})
    return net


names = st.sampled_from("abcd")


@given(
    st.lists(
        st.tuples(st.sampled_from(["Add", "Copy", "Transpose", "Flatten"]), names, names, names),
        min_size=1,
        max_size=8,
    ),
    st.sets(names),
)
def test_names_can_be_rewritten_in_any_order(ops, kept):
    net, feeds = core.Net("rewrites"), {name: noise(5, 5, seed=ord(name)) for name in "abcd"}
    for op, first, second, result in ops:
        if op == "Add":
            net.Add([first, second], result)
        elif first != result:
            getattr(net, op)(first, result)
    outputs = sorted(kept.intersection(name for op in net.Proto().op for name in op.output))
    assert_close(run(net, feeds, outputs, guard=False), reference(net, feeds, outputs))


@given(st.lists(st.tuples(st.integers(0, 5000), st.integers(0, 9), st.integers(0, 4)), max_size=30))
def test_memories_alive_together_never_overlap(requests):
    lifetimes = {Memory(size): (first, first + length) for size, first, length in requests}
    offsets, total = assign_offsets(lifetimes)
    for moment in range(14):
        alive = [
            m for m, (first, last) in lifetimes.items() if first <= moment <= last and m.nbytes
        ]
        end = 0
        for memory in sorted(alive, key=offsets.get):
            assert offsets[memory] >= end
            end = offsets[memory] + memory.nbytes
        assert end <= total


def test_a_dropped_blob_is_an_error_and_never_stale():
    net = dense_net()
    workspace.RunNetOnce(net)
    assert workspace.FetchBlob("hidden").shape == (200, 128)
    workspace.CreateNet(net, outputs=["y"])
    workspace.RunNet(net)
    with pytest.raises(BlobError, match="Add it to `outputs`"):
        workspace.FetchBlob("hidden")


def test_a_failed_run_keeps_earlier_writes_and_makes_no_later_ones():
    net = core.Net("lookup")
    net.Negative(net.Gather([net.Relu("x", "before"), "rows"], "taken"), "after")
    feed(x=noise(4, 3), rows=np.int32([1, 9]), after=np.float32([7]))
    workspace.CreateNet(net)
    with pytest.raises(InputError, match=r"op 1 \(Gather\)"):
        workspace.RunNet(net)
    assert workspace.FetchBlob("before").min() == 0
    assert not workspace.HasBlob("taken")
    assert workspace.FetchBlob("after").tolist() == [7]
    feed(rows=np.int32([1, 3]))
    workspace.RunNet(net)
    assert workspace.FetchBlob("after").shape == (2, 3)


def test_plans_follow_a_shape_that_is_fed():
    net = core.Net("shaped")
    net.Reshape(["x", net.Add(["shape", "shape"], "doubled")], ["y", "old"])
    workspace.CreateNet(net)
    for half in ([1, 6], [2, 3], [1, 6]):
        feed(x=noise(24), shape=np.int64(half))
        workspace.RunNet(net)
        assert list(workspace.FetchBlob("y").shape) == [2 * n for n in half]


def test_an_alias_shows_a_later_write_in_place():
    net = core.Net("alias")
    net.Alias("x", "same")
    net.Relu("x", "x")
    assert run(net, {"x": np.float32([-1, 2])}, ["same"])[0].tolist() == [0, 2]


def test_a_steady_run_allocates_no_tensor():
    net = dense_net()
    workspace.CreateNet(net)
    workspace.RunNet(net, 2)
    tracemalloc.start()
    workspace.RunNet(net, 5)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 200 * 128 * 4 / 10


def test_results_do_not_depend_on_the_thread_count():
    net, feeds = core.Net("threads"), {"x": noise(300, 200), "w": noise(130, 200)}
    net.SumElements(net.FC(["x", "w"], "y"), "total")
    one, five = (run(net, feeds, ["y", "total"], threads=count) for count in (1, 5))
    assert_close(one, five, 0)


def test_two_callers_share_the_workers():
    nets, wrong = {prefix: dense_net(prefix) for prefix in "ab"}, []
    want = np.maximum(noise(200, 96) @ noise(128, 96).T, 0)

    def repeat(prefix):
        for sign in [-1, 1] * 100:
            feed(**{f"{prefix}x": sign * noise(200, 96)})
            workspace.RunNet(nets[prefix])
            wrong.append(
                np.allclose(workspace.FetchBlob(f"{prefix}y"), want, atol=1e-3) != (sign > 0)
            )

    with settings.override(threads=3):
        threads = [threading.Thread(target=repeat, args=prefix) for prefix in nets]
        for net, thread in zip(nets.values(), threads, strict=True):
            workspace.CreateNet(net)
            thread.start()
        for thread in threads:
            thread.join()
    assert wrong == [False] * 400


@pytest.mark.filterwarnings("ignore:.*fork.*")
@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_runs_the_parents_net():
    net = dense_net()
    with settings.override(threads=2):
        workspace.CreateNet(net)
        workspace.RunNet(net)
    want = workspace.FetchBlob("y")
    if (child := os.fork()) == 0:
        try:
            feed(y=np.zeros_like(want))
            workspace.RunNet(net)
            os._exit(int(not np.array_equal(workspace.FetchBlob("y"), want)))
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0


def test_ctrl_c_stops_a_long_loop():
    net = dense_net()
    workspace.CreateNet(net)
    workspace.RunNet(net)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Timer(0.05, signal.raise_signal, [signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        workspace.RunNet(net, 10**9)
    signal.signal(signal.SIGINT, before)
    workspace.RunNet(net)
    assert_close([workspace.FetchBlob("y")], [np.maximum(noise(200, 96) @ noise(128, 96).T, 0)])


def test_an_output_that_follows_from_weights_alone_is_written_on_every_run():
    net = core.Net("constant")
    net.Flatten(net.Exp(net.ConstantFill([], "zeros", shape=[2, 2, 2], value=0.0), "ones"), "y")
    workspace.CreateNet(net, outputs=["y"])
    for junk in (noise(2, 4), noise(3)):
        workspace.RunNet(net)
        feed(y=junk)
        workspace.RunNet(net)
        assert workspace.FetchBlob("y").tolist() == [[1] * 4] * 2


def test_kept_blobs_are_transposed_only_when_read():
    net, reader = core.Net("image"), core.Net("reader")
    net.MaxPool(net.Relu(net.Conv(["x", "w"], "conv"), "relu"), "pool", kernel=2)
    reader.Negative("relu", "negated")
    workspace.CreateNet(net)
    workspace.CreateNet(reader)
    for seed in range(3):
        feeds = {"x": noise(2, 8, 6, 7, seed=seed), "w": noise(8, 8, 3, 3)}
        feed(**feeds)
        workspace.RunNet(net)
        workspace.RunNet(reader)
        conv, relu, pool = reference(net, feeds, ["conv", "relu", "pool"])
        assert_close(workspace.FetchBlobs(["conv", "negated", "pool"]), [conv, -relu, pool])
    assert kernels_of(net, feeds, None).count("transpose") == 1


def test_a_long_chain_of_joins_is_planned():
    net, joined, count = core.Net("appending"), "x", 1100
    for _ in range(count):
        joined, _ = net.Concat([joined, "x"], 2, axis=1)
    net.Relu(joined, "y")
    x = noise(2, 3)
    assert_close(run(net, {"x": x}, ["y"]), [np.tile(np.maximum(x, 0), count + 1)], 0)
