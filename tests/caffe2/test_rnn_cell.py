import json
from pathlib import Path

import numpy as np
import pytest

import netgraph
from netgraph import GradientError, core, model_helper, modifiers, monitor, workspace
from netgraph.caffe2 import rnn_cell
from netgraph.testing import check_backward

LENGTHS = np.int32([3, 1])


def built(layer=rnn_cell.LSTM, size=2, steps=3, **options):
    model, random = model_helper.ModelHelper("model"), np.random.default_rng(0)
    results = layer(model, "x", "lengths", None, 3, size, scope="cell", **options)
    for param in model.params:
        shape = model.get_param_info(param).shape
        workspace.FeedBlob(param, random.uniform(-1, 1, shape).astype(np.float32))
    workspace.FeedBlob("x", random.standard_normal((steps, 2, 3), np.float32))
    workspace.FeedBlob("lengths", LENGTHS)
    return model, results


def lstm_in_numpy():
    names = "i2h_w i2h_b gates_t_w gates_t_b initial_hidden_state initial_cell_state"
    w, b, u, a, h, c = (workspace.FetchBlob(f"cell/{name}") for name in names.split())
    hidden = []
    for t, x in enumerate(workspace.FetchBlob("x")):
        *gates, new = np.split(x @ w.T + b + h @ u.T + a, 4, -1)
        i, f, o = 1 / (1 + np.exp(-np.array(gates)))
        running = (t < LENGTHS)[:, None]
        c = np.where(running, f * c + i * np.tanh(new), c)
        hidden.append(h := np.where(running, o * np.tanh(c), h))
    return np.array(hidden), c[None]


def test_a_saved_and_renamed_lstm_runs_with_only_its_outputs_kept():
    model, (hidden, _, _, cell) = built()
    expected = lstm_in_numpy()
    netgraph.save_net(model.net.Clone("renamed", {"cell/gates_t_w": "moved"}), "lstm.pbtxt")
    workspace.blobs["moved"] = workspace.blobs.pop("cell/gates_t_w")
    workspace.FeedBlob("timestep", b"a blob of the user's")
    workspace.CreateNet(net := netgraph.load_net("lstm.pbtxt"), outputs=[hidden, cell])
    workspace.RunNet(net)
    for found, wanted in zip(workspace.FetchBlobs([hidden, cell]), expected, strict=True):
        np.testing.assert_allclose(found, wanted, atol=1e-5)
    assert workspace.FetchBlob("timestep") == b"a blob of the user's"


def test_the_gradients_of_a_stack_reach_every_input():
    model, results = built(size=[2, 2], return_last_layer_only=False)
    inputs = {"x": workspace.FetchBlob("x")}
    wrt = ["x", *map(str, model.params)]
    errors = check_backward(model.net, inputs, outputs=results[3:5], wrt=wrt, elements=2)
    assert errors.keys() == set(wrt)


def test_a_gru_stack_returns_its_top_layer():
    model, results = built(rnn_cell.GRU, [2, 5], forward_only=True)
    shapes, _ = workspace.InferShapesAndTypes([model.net])
    assert [shapes[name] for name in results] == [[3, 2, 5], [1, 2, 5]]
    with pytest.raises(GradientError, match="forward_only"):
        model.AddGradientOperators([results[0]])


def test_without_steps_the_last_state_is_the_first():
    model, (hidden, last, *_) = built(steps=0)
    gradients = model.AddGradientOperators({last: core.BlobReference("dy")})
    workspace.FeedBlob("dy", np.ones((1, 2, 2), np.float32))
    workspace.RunNetOnce(model.net)
    assert workspace.FetchBlob(hidden).shape == (0, 2, 2)
    assert workspace.FetchBlob(gradients["cell/initial_hidden_state"]).tolist() == [2, 2]


def test_a_blob_inside_the_step_is_watched():
    model, _ = built()
    modifiers.WatchBlobs("cell/hidden_state", per_channel=True, histogram=False)(model.net)
    with monitor.Monitor(model.net, metrics="metrics.jsonl"):
        workspace.RunNetOnce(model.net)
    lines = map(json.loads, Path("metrics.jsonl").read_text().splitlines())
    largest = [line["max"] for line in lines if line.get("blob") == "cell/hidden_state"]
    assert largest == pytest.approx(lstm_in_numpy()[0].max((1, 2)).tolist(), abs=1e-5)


def test_an_overflow_is_found_inside_the_step():
    model, _ = built(rnn_cell.BasicRNN, activation="relu")
    workspace.FeedBlob("cell/gates_t_w", np.full((2, 2), 3e38, np.float32))
    workspace.FeedBlob("cell/initial_hidden_state", np.ones(2, np.float32))
    modifiers.CheckFinite()(model.net)
    with pytest.raises(modifiers.NonFiniteError, match=r"'cell/(gates_t|change)' has"):
        workspace.RunNetOnce(model.net)
