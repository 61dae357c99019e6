import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import numpy as np

from netgraph import cli

ROOT = Path(__file__).parents[2]


def script(path, *arguments):
    return subprocess.run(
        [sys.executable, "-m", "netgraph", "script", str(path), *arguments],
        env=os.environ | {"PYTHONPATH": str(ROOT)},
        capture_output=True,
        text=True,
    )


def test_a_script_trains_from_lmdb_checkpoints_and_exports():
    done = script(ROOT / "examples/caffe2_style/lenet_from_lmdb.py", "root")
    assert done.returncode == 0, done.stderr
    assert float(done.stdout.split()[-1]) > 0.9
    made = ["checkpoint_00030.lmdb", "checkpoint_00060.lmdb", "lenet.minidb", "train-lmdb"]
    assert (os.listdir(), sorted(os.listdir("root"))) == (["root"], made)

    bars = np.full((2, 1, 12, 12), 0.15, np.float32)
    bars[0, 0, 5, 2:-2] = bars[1, 0, 2:-2, 5] = 1
    np.save("bars.npy", bars)
    assert cli.main(["run", "root/lenet.minidb", "--input", "bars.npy", "--save", "out.npy"]) == 0
    assert np.load("out.npy").argmax(1).tolist() == [0, 1]


def test_a_script_gets_its_arguments_its_neighbours_and_one_warning():
    os.mkdir("code")
    Path("code/neighbour.py").write_text("import caffe2.python.predictor.mobile_exporter")
    Path("code/old.py").write_text(
        "import sys, neighbour, numpy as np\n"
        "from caffe2.python import core, layers, workspace\n"
        "from caffe2.python.modeling.initializers import Initializer\n"
        "net = core.Net('n')\n"
        "for name in 'ab': net.CreateBlobsQueue([], name, run_once=0)\n"
        "workspace.RunNetOnce(net)\n"
        "print(__name__, sys.argv[1:], np.float(2), workspace.Blobs())\n"
        "try: import caffe2.python.binarysize\n"
        "except ImportError as error: print(error)\n"
        "layers.FC\n"
    )
    done = script("code/old.py", "--threads", "-h")
    first, second = done.stdout.splitlines()
    assert first == "__main__ ['--threads', '-h'] 2.0 ['a', 'b']"
    assert "netgraph has no caffe2.python.binarysize" in second
    assert (done.returncode, done.stderr.count("run_once")) == (1, 1)
    assert 'old.py", line 10' in done.stderr and "runpy" not in done.stderr
    assert done.stderr.endswith("no caffe2.python.layers. Use model_helper and brew.\n")


def test_importing_netgraph_does_not_claim_the_name():
    importlib.import_module("netgraph.caffe2")
    found = importlib.util.find_spec("caffe2")
    assert found is None or "netgraph" not in type(found.loader).__module__
