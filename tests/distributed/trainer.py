"""One rank of the jobs that test_data_parallel.py starts: `trainer.py SCENARIO FOLDER`."""

import os
import signal
import sys
import warnings
from pathlib import Path
from unittest import mock

import numpy as np

from netgraph import brew, checkpoint, distributed, modifiers, monitor, optimizer, workspace
from netgraph.model_helper import ModelHelper

BATCH, STEPS, ROWS = 8, 4, 11


def build(hidden=6, activation="Relu", parallel=True):
    """An embedding, so that one gradient is sparse, under two dense layers."""
    model = ModelHelper("trainer")
    table = model.create_param("table", [ROWS, 3], modifiers.Initializer("GaussianFill"))
    x = model.net.Add([model.net.Gather([table, "ids"], "embedded"), "data"], "x")
    x = getattr(model.net, activation)(brew.fc(model, x, "fc1", 3, hidden), "hidden")
    _, loss = model.net.SoftmaxWithLoss(
        [brew.fc(model, x, "fc2", hidden, 4), "label"], ["p", "loss"]
    )
    nets = {"init_net": model.param_init_net, "grad_map": model.AddGradientOperators([loss])}
    if parallel:
        modifiers.DataParallel(bucket_bytes=64, check_every=1)(model.net, **nets)
    else:  # DataParallel leaves the activations out of the clipping
        nets["grad_map"] = {p: g for p, g in model.grad_map.items() if p in model.params}
    modifiers.GradientClipping("by_norm", clip_threshold=0.3, use_global_norm=True)(
        model.net, **nets
    )
    optimizer.build_sgd(model, 0.5)
    modifiers.ComputeHistogramForBlobs(["hidden", "fc1_w"], -1, 8, accumulate=True)(model.net)
    modifiers.ComputeNormForBlobs(["hidden", "fc1_w"], -1)(model.net)
    if parallel:
        modifiers.MergeAcrossRanks()(model.net, init_net=model.param_init_net)
    return model


def start(model):
    workspace.seed(distributed.rank())  # only the broadcast makes the replicas alike
    workspace.RunNetOnce(model.param_init_net)
    workspace.CreateNet(model.net)


def step(model, number, spoil=False):
    rng = np.random.default_rng(number)
    batch = {
        "ids": rng.integers(0, ROWS, BATCH, np.int32),
        "data": rng.standard_normal((BATCH, 3), np.float32) * np.float32(np.nan if spoil else 1),
        "label": rng.integers(0, 4, BATCH, np.int32),
    }
    for name, values in batch.items():
        workspace.FeedBlob(name, distributed.shard(values))
    workspace.RunNet(model.net)


def results(model):
    names = [*map(str, model.params), "hidden_acc_hist", "fc1_w_acc_hist"]
    return {n: workspace.FetchBlob(n) for n in [*names, "hidden_l2_norm", "fc1_w_l2_norm"]}


def train(folder, die_at=None):
    model, saved = build(), folder / "saved.safetensors"
    start(model)
    for number in range(checkpoint.load(saved)["step"] if saved.exists() else 0, STEPS):
        if number == die_at and distributed.rank() == 1:
            os.kill(os.getpid(), signal.SIGKILL)
        step(model, number)
        if distributed.rank() == 0:
            checkpoint.save(saved, model, metadata={"step": number + 1})
        distributed.barrier()
    np.savez(folder / f"rank{distributed.rank()}.npz", **results(model))


def watch(model, folder):
    """A healthy step, one on which the last rank has drifted, and one on which rank 1 gets NaN."""
    modifiers.WatchBlobs(["x", "hidden", "fc1_w"])(model.net)
    start(model)
    files = {"metrics": folder / f"{distributed.rank()}.jsonl", "report": folder / "report.html"}
    with monitor.Monitor(model.net, ranks="each", **files) as watching:
        step(model, 0)
        if distributed.rank() == distributed.size() - 1:
            workspace.FeedBlob("fc2_b", workspace.FetchBlob("fc2_b") + 0.01)
        step(model, 1)
        step(model, 2, spoil=distributed.rank() == 1)
    faults = [(each.kind, each.blob, each.rank) for each in watching.findings() if each.is_fault]
    assert faults == [("nan", "x", 1), ("drift", "fc2_b", distributed.size() - 1)], faults


def exchange():
    rank, size = distributed.rank(), distributed.size()
    assert distributed.allreduce(rank + 1) == size * (size + 1) // 2
    assert distributed.allreduce([1.0, rank], average=True).tolist() == [1, (size - 1) / 2]
    assert distributed.broadcast(np.float16(rank), root=1) == 1
    assert distributed.broadcast(np.arange(3) + rank).tolist() == [0, 1, 2]
    rows = np.arange(2 * (size - 1)).reshape(-1, 2)  # the last rank's share is empty
    np.testing.assert_array_equal(distributed.allgather(distributed.shard(rows)), rows)
    assert len(distributed.shard(range(size + 1), drop_remainder=True)) == 1


def main(scenario, folder):
    odd_one = distributed.rank() == distributed.size() - 1
    warnings.simplefilter("error" if scenario == "train" else "default")
    if scenario in ("train", "die"):
        exchange()
        with mock.patch("netgraph.io.mpi._MOST_BYTES_AT_ONCE", 8):
            exchange()
        return train(folder, die_at=2 if scenario == "die" else None)
    model = build(
        hidden=7 if odd_one and scenario == "other_shape" else 6,
        activation="Tanh" if odd_one and scenario == "other_op" else "Relu",
    )
    if scenario == "watch":
        return watch(model, folder)
    start(model)
    if odd_one and scenario == "raise":
        raise ValueError("a bad batch")
    if odd_one and scenario == "leave":
        return None
    return step(model, 0)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
