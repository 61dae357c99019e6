"""--samples: a folder of requests."""

import json
from pathlib import Path

import numpy as np
import pytest

from netgraph import core, save_net
from netgraph.cli import main


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    net = core.Net("logs")
    net.Log(net.Add(["x", "y"], "sum"), "z")
    save_net(net, "net.pb")
    Path("set").mkdir()
    Path("set/.DS_Store").write_bytes(b"\0\1")
    for n in range(4):
        np.savez(f"set/a={n}.npz", x=np.full((n + 1, 2), n, np.float32), y=np.float32([1, 2]))


def test_each_file_is_one_request():
    Path("out").mkdir()
    assert main(["run", "net.pb", "--samples", "set", "--save", "out/{}.npy"]) == 0
    for n in range(4):
        np.testing.assert_allclose(
            np.exp(np.load(f"out/a={n}.npy")), [[n + 1, n + 2]] * (n + 1), 1e-6
        )
    assert main(["run", "net.pb", "--samples", "set", "--save", "out.npy"]) == 2
    assert main(["run", "net.pb", "--samples", "set", "--save", "set/{}.npz"]) == 2


def test_a_bad_file_is_named_and_the_others_still_run(capsys):
    Path("set/a=0.npz").write_bytes(b"PK\3\4 cut short")
    np.savez("set/a=2.npz", x=np.float32([1, 2]))
    np.savez("set/b.npz", x=np.float32([1, 2, 3]), y=np.float32([1, 2]))
    assert main(["run", "net.pb", "--samples", "set/*.npz", "--json"]) == 2
    printed = capsys.readouterr()
    found = json.loads(printed.out)
    assert [each["sample"] for each in found["samples"]] == ["set/a=1.npz", "set/a=3.npz"]
    assert list(found["refused"]) == ["set/a=0.npz", "set/a=2.npz", "set/b.npz"]
    assert "set/a=2.npz lacks the input 'y'" in printed.err


def test_a_fixed_input_goes_with_every_sample(capsys):
    np.save("y.npy", np.float32([0, 1]))
    for n in (2, -1):
        np.save(f"{n}.npy", np.float32([n, n]))
    words = ["run", "net.pb", "--input", "y=y.npy", "--samples", "2.npy", "--samples=-1.npy"]
    assert main([*words, "--check-finite"]) == 1
    assert "error: -1.npy: op 1 (Log) made" in capsys.readouterr().err
    assert main(["run", "net.pb", "--samples", "none*"]) == 2
