"""Jobs of a few ranks on this machine, against one process."""

import json
import os
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import netgraph
from netgraph import NetError, checkpoint, core, modifiers, workspace

TRAINER = Path(__file__).with_name("trainer.py")
trainer = SimpleNamespace(**runpy.run_path(str(TRAINER)))


def launch(ranks, *words, cwd=None):
    pytest.importorskip("mpi4py")
    mpiexec = shutil.which("mpiexec", path=Path(sys.executable).parent)
    if not mpiexec:
        pytest.skip("the mpich package is not installed")
    environment = os.environ | {"PYTHONPATH": str(Path(netgraph.__file__).parents[1])}
    command = [mpiexec, "-hosts", "127.0.0.1", "-n", str(ranks), sys.executable, *map(str, words)]
    with subprocess.Popen(
        command,
        cwd=cwd,
        env=environment,
        text=True,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    ) as job:
        try:
            output = job.communicate(timeout=240)[0]
        finally:
            job.terminate()  # mpiexec takes its ranks with it
    return job.returncode, output


def train_alone(parallel=False):
    workspace.ResetWorkspace()
    model = trainer.build(parallel=parallel)
    trainer.start(model)
    for number in range(trainer.STEPS):
        trainer.step(model, number)
    return trainer.results(model)


def assert_ranks_match(folder, ranks, expected):
    for rank in range(ranks):
        with np.load(folder / f"rank{rank}.npz") as found:
            for name, value in expected.items():
                np.testing.assert_allclose(found[name], value, 1e-5, 1e-6, err_msg=name)


def test_one_process_runs_as_it_did():
    np.testing.assert_equal(train_alone(parallel=True), train_alone())


@pytest.mark.parametrize("ranks", [2, 4])
def test_ranks_give_one_process_s_weights_histograms_and_norms(tmp_path, ranks):
    expected = train_alone()
    code, output = launch(ranks, TRAINER, "train", tmp_path)
    assert code == 0, output
    assert expected["hidden_acc_hist"].sum() == trainer.STEPS * trainer.BATCH * 6
    assert_ranks_match(tmp_path, ranks, expected)


def test_a_killed_rank_ends_the_job_which_resumes_on_other_ranks(tmp_path):
    expected = {name: value for name, value in train_alone().items() if "hist" not in name}
    assert launch(4, TRAINER, "die", tmp_path)[0] != 0
    assert checkpoint.load(tmp_path / "saved.safetensors") == {"step": 2}
    code, output = launch(2, TRAINER, "train", tmp_path)
    assert code == 0, output
    assert_ranks_match(tmp_path, 2, expected)


@pytest.mark.parametrize(
    ("scenario", "message"),
    [
        ("raise", "rank 1 of 2 failed"),
        ("leave", "rank 1 has exited"),
        ("other_shape", "rank 1 is at Broadcast of fc1_w (float32[7, 3]"),
        ("other_op", "built different nets"),
    ],
)
def test_a_fault_ends_the_job_with_a_message(tmp_path, scenario, message):
    code, output = launch(2, TRAINER, scenario, tmp_path)
    assert code != 0
    assert message in output


def test_a_stuck_rank_is_named_after_the_timeout(monkeypatch):
    monkeypatch.setenv("NETGRAPH_MPI_TIMEOUT", "1")
    script = (
        "import time, netgraph.distributed as d; d.rank() == 1 and time.sleep(200); d.barrier()"
    )
    code, output = launch(3, "-c", script)
    assert code != 0
    assert re.search(
        r"rank [02] gave up waiting for rank 1 after .* at distributed.barrier", output
    )


def test_an_exception_before_a_rank_has_joined_ends_the_job():
    script = "import os, netgraph.core; assert os.environ['PMI_RANK'] == '0'; import netgraph.distributed"
    code, output = launch(2, "-c", script)
    assert code != 0
    assert "a rank failed" in output


def test_a_monitor_merges_the_ranks_and_names_the_one_at_fault(tmp_path):
    code, output = launch(3, TRAINER, "watch", tmp_path)
    assert code == 0, output
    assert sorted(os.listdir(tmp_path)) == ["0.jsonl", "report.html"]
    assert "It starts on rank 1." in (tmp_path / "report.html").read_text()
    lines = map(json.loads, (tmp_path / "0.jsonl").read_text().splitlines())
    first = {(each["blob"], each.get("rank")): each for each in lines if each["step"] == 0}
    assert [first["x", rank]["shape"] for rank in (0, 2, None)] == [[3, 3], [2, 3], [8, 3]]
    for blob, copies in (("x", 1), ("fc1_w", 3)):
        shares = sum(sum(first[blob, rank]["counts"]) for rank in range(3))
        assert sum(first[blob, None]["counts"]) * copies == shares


def test_run_shards_its_input(tmp_path):
    net, x = core.Net("sharded"), np.arange(-4, 6, dtype=np.float32).reshape(5, 2)
    net.Relu("x", "y")
    netgraph.save_net(net, tmp_path / "net.pb")
    np.save(tmp_path / "x.npy", x)
    words = "-m netgraph run net.pb --input x.npy --save y.npy --norm x --metrics m.jsonl"
    code, output = launch(2, *words.split(), cwd=tmp_path)
    assert (code, output.count("argmax")) == (0, 1), output
    np.testing.assert_array_equal(np.load(tmp_path / "y.npy"), np.maximum(x, 0))
    assert json.loads((tmp_path / "m.jsonl").read_text())["count"] == x.size


def test_ranks_share_the_cores(monkeypatch):
    monkeypatch.delenv("NETGRAPH_THREADS", raising=False)
    script = (
        "import netgraph.distributed; from netgraph.runtime import threads;"
        "assert threads.thread_count() == max(threads.available_cores() // 2, 1)"
    )
    code, output = launch(2, "-c", script)
    assert code == 0, output


def test_buckets_start_during_the_backward_pass():
    types = [op.type for op in trainer.build().net.Proto().op]
    last_gradient = len(types) - 1 - types[::-1].index("FCGradient")
    assert types.index("StartAllreduce") < last_gradient < types.index("FinishAllreduce")


def test_misuse_is_refused_and_changes_nothing():
    model = trainer.build(parallel=False)
    before = str(model.net.Proto()), str(model.param_init_net.Proto())
    with pytest.raises(NetError, match="before the optimizer"):
        modifiers.DataParallel()(model.net, model.param_init_net, model.grad_map)
    with pytest.raises(NetError, match="no parameter with a gradient"):
        modifiers.DataParallel()(model.net, core.Net("empty"), model.grad_map)
    assert (str(model.net.Proto()), str(model.param_init_net.Proto())) == before
