"""run, inspect, modify, convert and devices, called as the shell calls them."""

import json
import os
import shlex
from pathlib import Path

import numpy as np
import pytest

import netgraph
from netgraph import core
from netgraph.cli import main

X = np.float32([[1.5, -2.25, 0.5], [-0.75, 4.5, 2]])
W = np.float32([[0.5, -0.25, 1], [-1.5, 0.75, 0.125]])
B = np.float32([0.5, -1])
Y = np.maximum(X @ W.T + B, 0)


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    net, init = core.Net("dense"), core.Net("dense_init")
    net.FC(["x", init.Const(W, "w"), init.Const(B, "b")], "hidden").Relu([], "y")
    netgraph.save_net(net, "net.pbtxt")
    netgraph.save_net(init, "init.pb")
    np.save("x.npy", X)


def cli(line):
    try:
        return main(shlex.split(line))
    except SystemExit as stop:
        return stop.code


def output_of(line):
    assert cli(f"run {line} --save out.npy") == 0
    return np.load("out.npy")


def save_op(op_type, inputs, **args):
    net = core.Net("single")
    getattr(net, op_type)(inputs, "y", **args)
    netgraph.save_net(net, "single.pb")


@pytest.mark.parametrize("array", [X.astype(">f8"), X.astype("f2"), np.asfortranarray(X)])
def test_any_array_of_floats_runs_as_float32(array):
    np.save("a=b.npy", array)
    np.testing.assert_array_equal(
        output_of("net.pbtxt --init init.pb --input a=b.npy"), Y, strict=True
    )


def test_archives_hold_weights_and_inputs():
    np.savez("weights.npz", w=W, b=B)
    np.savez("inputs.npz", x=X, unused=B)
    np.testing.assert_array_equal(output_of("net.pbtxt --init weights.npz --input inputs.npz"), Y)


def test_a_column_of_whole_numbers_becomes_indices_where_the_net_needs_them():
    save_op("Gather", ["x", "rows"])
    Path("rows.csv").write_text("row\n1\n1\n0\n")
    found = output_of("single.pb --input x=x.npy --input rows=rows.csv")
    np.testing.assert_array_equal(found.reshape(3, 3), X[[1, 1, 0]])


def test_a_seed_repeats_random_inputs():
    line = "net.pbtxt --init init.pb --random-input x=50x3 --output hidden --seed"
    first, again, other = (output_of(f"{line} {seed}") for seed in (1, 1, 2))
    assert np.array_equal(first, again) and not np.array_equal(first, other)


def test_run_prints_strict_json(capsys):
    np.save("x.npy", X * np.nan)
    assert cli("run net.pbtxt --init init.pb --input x.npy --output hidden --json") == 0
    found = json.loads(capsys.readouterr().out, parse_constant=pytest.fail)["outputs"]["hidden"]
    assert (found["shape"], found["mean"]) == ([2, 2], None)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("run init.pb --init net.pbtxt", "swapped"),
        ("run net.pbtxt --input x.npy", "'w', 'b': give the weights with --init"),
        ("run net.pbtxt --init init.pb", "'x': give --input"),
        ("run net.pbtxt --init init.pb --input xx=x.npy", "Did you mean 'x'"),
        ("run net.pbtxt --init init.pb --input x=x.npz", "Did you mean 'x.npy'"),
        ("run net.pbtxt --init init.pb --input x=init.pb", "init.pb is not an .npy"),
        ("run net.pbtxt --init init.pb --input x.npy --input x.npy", "twice"),
        ("run net.pbtxt --init init.pb --input x.npy --dtype x=int32", "do not fit in int32"),
        ("run net.pbtxt --init init.pb --input x.npy --output hiden", "Did you mean 'hidden'"),
        ("run net.pbtxt --init init.pb --random-input 2,7", "float32[2, 7] (random)"),
        ("run net.pbtxt --init init.pb --random-input 999999,999999", "over the limit"),
        ("run net.pbtxt --init init.pb --input x.npy --save x.npy", "also reads"),
        ("run net.pbtxt --init init.pb --input x.npy --save y.bin", "format of y.bin"),
        ("run net.pbtxt --init init.pb --input x.npy --save no/y.npz", "does not exist"),
        ("run net.pbtxt --iters 0", "--iters"),
        ("modify net.pbtxt -o new.pb", "No modifier"),
        ("modify net.pbtxt -o new.pb --norm 'conv*'", "matches no blob"),
        ("modify net.pbtxt -o new.pb --modifier absent:Thing", "Cannot import"),
        ("modify net.pbtxt -o new.pb --modifier 'WatchBlobs(open(1))'", "literals"),
        ("convert net.pbtxt -o new.pb --verify", "must be ONNX"),
        ("rnu net.pbtxt", "Did you mean 'run'"),
    ],
)
def test_bad_input_is_named_and_nothing_is_written(capsys, line, words):
    before = sorted(os.listdir())
    assert cli(line) == 2
    assert words in capsys.readouterr().err
    assert sorted(os.listdir()) == before


def test_inspect_counts_parameters_and_flops(capsys):
    assert cli("inspect net.pbtxt --init init.pb --random-input 5,3 --json") == 0
    found = json.loads(capsys.readouterr().out)
    assert found["outputs"] == [{"name": "y", "dtype": "float32", "shape": [5, 2]}]
    assert (found["parameters"], found["ops"][0]["flops"]) == (8, 2 * 5 * 3 * 2)


def test_inspect_and_convert_work_on_ops_that_cannot_run(capsys):
    text = Path("net.pbtxt").read_text()
    Path("net.pbtxt").write_text(text.replace('"FC"', '"OddFC"').replace('"Relu"', '"OddRelu"'))
    assert cli("convert net.pbtxt -o net.pb") == cli("inspect net.pb") == 0
    lines = [line.split(maxsplit=1) for line in capsys.readouterr().out.splitlines()]
    assert ["inputs", "x"] in lines and ["unsupported", "OddFC, OddRelu"] in lines
    assert cli("run net.pb") == 2
    assert "OddFC, OddRelu" in capsys.readouterr().err


def test_modify_applies_a_user_s_class_and_the_built_in_ones():
    Path("mine.py").write_text(
        "from netgraph.modifiers import NetModifier\n"
        "class Scale(NetModifier):\n"
        "    def __init__(self, by): self.by = by\n"
        "    def modify_net(self, net, **unused): net.Scale('y', 'y', scale=self.by)\n"
    )
    assert cli("modify net.pbtxt -o new.pb --modifier 'mine.py:Scale(by=2.0)' --norm y") == 0
    found = output_of("new.pb --init init.pb --input x.npy --output y_l2_norm")
    np.testing.assert_allclose(found, ((2 * Y) ** 2).sum())


def test_convert_joins_and_parts_the_weights():
    assert cli("convert net.pbtxt --init init.pb -o whole.pb") == 0
    assert cli("convert whole.pb -o bare.pb --init-out w.safetensors") == 0
    np.testing.assert_array_equal(output_of("whole.pb --input x.npy"), Y)
    np.testing.assert_array_equal(output_of("bare.pb --init w.safetensors --input x.npy"), Y)
    assert cli("run bare.pb --input x.npy") == 2


def test_convert_goes_to_onnx_and_back_verified(capsys):
    pytest.importorskip("onnxruntime")
    assert cli("convert net.pbtxt --init init.pb --input x.npy -o net.onnx --verify") == 0
    assert cli("convert net.onnx -o back.pb --verify") == 0
    assert "yes" in capsys.readouterr().out
    for net in ("net.onnx", "back.pb"):
        np.testing.assert_allclose(output_of(f"{net} --input x.npy"), Y)


def test_devices_describes_this_machine(capsys):
    assert cli("devices") == 0
    assert "BLAS" in capsys.readouterr().out
    assert cli("devices --json") == 0
    assert json.loads(capsys.readouterr().out)["cpu"]["vector_bits"] in (128, 256, 512)


class TestImages:
    PIXELS = np.random.default_rng(0).integers(0, 256, (4, 6, 3), np.uint8)

    @pytest.fixture(autouse=True)
    def pillow(self, files):
        self.Image = pytest.importorskip("PIL.Image")
        self.Image.fromarray(self.PIXELS).save("in.png")
        save_op("Copy", "x")

    def test_channels_layout_crop_mean_and_std(self):
        options = "--channels bgr --layout nhwc --crop 2x4 --mean 1,2,3 --std 2"
        expected = (self.PIXELS[None, 1:3, 1:5, ::-1] - np.float32([1, 2, 3])) / 2
        np.testing.assert_array_equal(output_of(f"single.pb --input in.png {options}"), expected)

    def test_resize_keeps_the_aspect(self):
        assert output_of("single.pb --input in.png --resize 8").shape == (1, 3, 8, 12)

    def test_exif_rotation(self):
        exif = self.Image.Exif()
        exif[0x0112] = 6
        self.Image.fromarray(self.PIXELS).save("in.png", exif=exif)
        found = output_of("single.pb --input in.png --layout nhwc")[0]
        np.testing.assert_array_equal(found, np.rot90(self.PIXELS, -1))

    def test_transparency_is_white_and_deep_grey_is_scaled(self):
        self.Image.new("LA", (1, 1), (9, 0)).save("clear.png")
        self.Image.fromarray(np.uint16([[257 * 9]])).save("deep.png")
        assert output_of("single.pb --input clear.png").ravel().tolist() == [255] * 3
        assert output_of("single.pb --input deep.png --channels grey").item() == 9

    @pytest.mark.parametrize("options", ["", "--channels bgr --mean 0.4,0.5,0.6 --std 0.2"])
    def test_a_saved_image_undoes_the_reading(self, options):
        assert cli(f"run single.pb --input in.png --save out.png {options}") == 0
        np.testing.assert_array_equal(self.Image.open("out.png"), self.PIXELS)

    def test_a_net_that_takes_packed_bytes_gets_them(self, capsys):
        save_op("PackedInt8BGRANHWCToNCHWCStylizerPreprocess", ["x", "b"], noise_std=0.0)
        np.savez("mean.npz", b=np.zeros(3, np.float32))
        found = output_of("single.pb --init mean.npz --input in.png")
        np.testing.assert_array_equal(found[0], self.PIXELS.transpose(2, 0, 1)[::-1])
        assert "bgra in nhwc" in capsys.readouterr().err


@pytest.mark.parametrize("command", ["convert", "modify --strip-devices"])
def test_the_net_does_not_overwrite_its_weights(capsys, command):
    before = Path("init.pb").read_bytes()
    assert cli(f"{command} net.pbtxt --init init.pb -o init.pb --init-out ./init.pb") == 2
    assert "both the net and its weights" in capsys.readouterr().err
    assert Path("init.pb").read_bytes() == before


def test_inspect_prints_the_plan(capsys):
    assert cli("inspect net.pbtxt --init init.pb --input x.npy --plan") == 0
    printed = capsys.readouterr().out
    assert printed.count("= Product(") == 1 and "# ops [0, 1]" in printed
    assert "Program 0:" in printed and "# op 0 (FC)" in printed
