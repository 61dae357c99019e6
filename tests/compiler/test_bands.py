import pytest
from hypothesis import given
from hypothesis import strategies as st

from netgraph import settings, workspace
from netgraph.compiler.passes import bands
from tests.compiler.layers import Layers
from tests.nets import assert_close, executable_of, reference


def is_banded(layers, output):
    return any("short_tapes" in name for name in layers.kernels(output))


@pytest.fixture(scope="module", autouse=True)
def small_cache():
    """Makes bands pay on small nets, whatever the processor."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(bands, "L2_BYTES", 32 << 10)
        patch.setattr(bands, "_NS_PER_BYTE_SPILLED", 100)
        yield


def inverted_residual(batch, height=60, stride=1):
    layers = Layers((batch, 3, height, 15))
    x = layers.conv("x")
    wide = layers.relu(layers.conv(x, kernel=1, filters=64))
    narrow = layers.pointwise(layers.relu(layers.depthwise(wide, stride=stride)))
    return layers, layers.residual(narrow, x if stride == 1 else layers.conv("x", stride=stride))


@given(st.integers(1, 3), st.integers(40, 61), st.integers(1, 2), st.integers(1, 3))
def test_bands_give_the_whole_result(batch, height, stride, threads):
    layers, y = inverted_residual(batch, height, stride)
    with settings.override(threads=threads):
        assert is_banded(layers, y)
        layers.check([y])
        layers.check([y], guard=False)


def test_bands_take_less_memory(monkeypatch):
    layers, y = inverted_residual(2, 120)
    with settings.override(threads=2):
        banded = executable_of(layers.net, layers.feeds, [y]).nbytes("arena")
        monkeypatch.setattr(bands, "_MOST_BANDS", 0)
        assert not is_banded(layers, y)
        assert banded < executable_of(layers.net, layers.feeds, [y]).nbytes("arena") / 2


def test_bands_pool_and_write_into_a_concatenation():
    layers = Layers((2, 3, 60, 15))
    x = layers.conv("x")
    pooled = layers.add("MaxPool", [layers.conv(x, kernel=1, filters=64)], kernel=3, pad=1)
    y = layers.conv(layers.join(layers.pointwise(pooled), x))
    with settings.override(threads=2):
        assert is_banded(layers, y)
        layers.check([y])


def test_bands_follow_weights_that_change():
    layers, y = inverted_residual(1)
    for name, value in layers.feeds.items():
        workspace.FeedBlob(name, value)
    with settings.override(threads=2):
        assert is_banded(layers, y)
        workspace.CreateNet(layers.net, outputs=[y])
        for name in [*layers.feeds, *["w3"] * 6]:  # in the end, too often to count as a weight
            layers.feeds[name] = layers.feeds[name] * -1.5
            workspace.FeedBlob(name, layers.feeds[name])
            workspace.RunNet(layers.net)
            assert_close([workspace.FetchBlob(y)], reference(layers.net, layers.feeds, [y]))
