"""Every modifier that promises to keep a net's results, on nets that the optimiser rewrites."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from netgraph import core, modifiers
from netgraph.workspace import Workspace

MODIFIERS = {
    "CheckFinite": lambda names: modifiers.CheckFinite(),
    "CheckFinite by name": lambda names: modifiers.CheckFinite(names),
    "WatchBlobs": lambda names: modifiers.WatchBlobs(every=2, per_channel=True),
    "LogBlobs": lambda names: modifiers.LogBlobs(names, summary=True),
    "ComputeHistogramForBlobs": lambda names: modifiers.ComputeHistogramForBlobs(names, 0),
    "ComputeNormForBlobs": lambda names: modifiers.ComputeNormForBlobs(names, 0),
    "ComputeStatisticsForBlobs": lambda names: modifiers.ComputeStatisticsForBlobs(names, 0),
    "GetEntryFromBlobs": lambda names: modifiers.GetEntryFromBlobs("y", 0, 1, 2),
    "ExtractInference": lambda names: modifiers.ExtractInference("y"),
    "FoldBatchNorm": lambda names: modifiers.FoldBatchNorm(),
    "StripDeviceState": lambda names: modifiers.StripDeviceState(),
}


def random_net(drawn):
    """Every image is [2, 4, 4, 4], so any step can follow any other."""
    net, rng = core.Net("random"), np.random.default_rng(drawn.randrange(99))

    def weight(*shape):
        name = f"w{len(net.initializers)}"
        net.initializers[name] = rng.uniform(0.1, 0.4, shape).astype(np.float32)
        return name

    def through_a_matrix(x, y):
        flat, _ = net.Reshape(
            net.Transpose(x, axes=[0, 2, 3, 1]), [f"{y}_flat", f"{y}_s"], shape=[8, 16]
        )
        net.Reshape(flat, [y, f"{y}_t"], shape=[2, 4, 4, 4])

    steps = [
        lambda x, y: net.Conv([x, weight(4, 4, 1, 1), weight(4)], y, kernel=1),
        lambda x, y: net.SpatialBN([x, *(weight(4) for _ in range(4))], y, is_test=1),
        lambda x, y: net.MaxPool(x, y, kernel=3, pad=1),
        lambda x, y: net.Relu(x, y),
        lambda x, y: net.Add([x, drawn.choice(names)], y),
        through_a_matrix,
    ]
    names = ["x"]
    for at, step in enumerate([steps[0], *drawn.choices(steps, k=drawn.randint(1, 4))]):
        in_place = step is steps[3] and drawn.random() < 0.5
        step(names[-1], name := names[-1] if in_place else f"v{at}")
        names.append(name)
    net.AddExternalOutput(net.FC([names[-1], weight(3, 64), weight(3)], "y"))
    return net, [*dict.fromkeys(names), "y"], rng.standard_normal((2, 4, 4, 4)).astype(np.float32)


def result(net, x, outputs):
    workspace = Workspace()
    workspace.feed_blob("x", x)
    workspace.create_net(net, outputs=outputs)
    workspace.run_net(net, 2)
    return workspace.fetch_blob("y")


@pytest.mark.parametrize("name", MODIFIERS)
@settings(max_examples=4)
@given(st.randoms(use_true_random=False))
def test_a_modifier_leaves_the_results_as_they_were(name, drawn):
    net, names, x = random_net(drawn)
    expected = result(net, x, None)
    MODIFIERS[name](names)(net)
    for outputs in (None, ["y"]):
        np.testing.assert_allclose(result(net, x, outputs), expected, rtol=1e-4, atol=1e-4)
