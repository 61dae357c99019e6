"""The ops of ONNX Runtime's own domain give what they give there."""

import numpy as np
import pytest

from netgraph import workspace
from netgraph.errors import NetError
from netgraph.onnx import import_model

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")

RNG = np.random.default_rng(0)


def normal(*shape):
    return RNG.standard_normal(shape, np.float32)


def int32(*values):
    return np.array(values, np.int32)


def one_node(op_type, inputs, outputs, attributes):
    """An input of None is left out, and so is an output without a dtype."""
    helper = onnx.helper
    names = ["" if x is None else f"x{at}" for at, x in enumerate(inputs)]
    feeds = {name: x for name, x in zip(names, inputs, strict=True) if name}
    results = [dtype and f"y{at}" for at, dtype in enumerate(outputs)]
    domain = "" if op_type == "SimplifiedLayerNormalization" else "com.microsoft"

    def described(name, dtype, shape=None):
        return helper.make_tensor_value_info(
            name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape
        )

    graph = helper.make_graph(
        [helper.make_node(op_type, names, results, domain=domain, **attributes)],
        "fused",
        [described(name, x.dtype, x.shape) for name, x in feeds.items()],
        [described(name, dtype) for name, dtype in zip(results, outputs, strict=True) if name],
    )
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10), feeds


def case(op_type, *inputs, outputs="f", **attributes):
    dtypes = [each.strip("-") for each in outputs]
    return pytest.param(op_type, inputs, dtypes, attributes, id=op_type)


X, GAMMA, BETA = normal(2, 3, 16), normal(16), normal(16)
IDS, FLAGS = int32([1, 4, 2], [0, 3, 3]), int32([1, 1, 1], [1, 1, 0])
PAST, TABLES = normal(2, 2, 2, 4, 8), normal(2, 12, 8)
Q, (K, V), CACHE = normal(2, 3, 64), normal(2, 2, 3, 32), normal(2, 2, 2, 8, 16)
GROUPED = {"num_heads": 4, "kv_num_heads": 2, "outputs": "fff"}
CASES = [
    case("SimplifiedLayerNormalization", X, GAMMA, epsilon=0.1, outputs="ff"),
    case("SkipLayerNormalization", X, normal(3, 16), GAMMA, BETA, normal(16), outputs="f--f"),
    case("SkipLayerNormalization", X, X * X, GAMMA),
    case("SkipSimplifiedLayerNormalization", X, X * X, GAMMA, BETA, epsilon=0.1, outputs="f--f"),
    case(
        "EmbedLayerNormalization", IDS, FLAGS, *normal(3, 5, 16), GAMMA, BETA, FLAGS, outputs="fif"
    ),
    case(
        "EmbedLayerNormalization",
        IDS,
        None,
        *normal(2, 5, 16),
        None,
        GAMMA,
        BETA,
        None,
        IDS[:1],
        outputs="fi",
    ),
    case("BiasGelu", X, BETA),
    case("FastGelu", X, BETA),
    case("QuickGelu", X),
    case("FusedMatMul", normal(3, 2, 16), X, alpha=0.5, transB=1, transBatchA=1),
    case("RotaryEmbedding", X, IDS.astype(np.int64), *TABLES[..., :4]),
    case(
        "RotaryEmbedding",
        X,
        np.array([5]),
        *TABLES[..., :2],
        num_heads=2,
        rotary_embedding_dim=4,
        interleaved=1,
    ),
    case("Attention", X, normal(16, 48), normal(48), int32(3, 2), num_heads=2),
    case(
        "Attention",
        X,
        normal(16, 40),
        normal(40),
        int32(3, 2, 1, 0),
        num_heads=2,
        qkv_hidden_sizes=[16, 16, 8],
    ),
    case(
        "Attention",
        X,
        normal(16, 48),
        normal(48),
        int32([1] * 7, [0, 0, *[1] * 5]),
        PAST,
        num_heads=2,
        unidirectional=1,
        outputs="ff",
    ),
    case(
        "MultiHeadAttention",
        X,
        *normal(2, 2, 3, 16),
        normal(48),
        None,
        normal(1, 2, 3, 7),
        *PAST,
        num_heads=2,
        unidirectional=1,
        scale=0.2,
        outputs="fff",
    ),
    case("MultiHeadAttention", X, *PAST, normal(48), int32([1, 1, 0, 1], [1] * 4), num_heads=2),
    case(
        "GroupQueryAttention",
        Q,
        K,
        V,
        None,
        None,
        int32(2, 2),
        np.array(3, np.int32),
        *TABLES,
        do_rotary=1,
        **GROUPED,
    ),
    case(
        "GroupQueryAttention",
        normal(2, 1, 128),
        None,
        None,
        *CACHE,
        int32(8, 8),
        int32(9),
        *TABLES,
        do_rotary=1,
        local_window_size=3,
        softcap=2.0,
        **GROUPED,
    ),
    case(
        "GroupQueryAttention",
        Q[:, :1],
        K[:, :1],
        V[:, :1],
        *CACHE * (np.arange(8) < 3)[:, None],
        int32(5, 3),
        int32(6),
        **GROUPED,
    ),
]


@pytest.mark.parametrize(("op_type", "inputs", "outputs", "attributes"), CASES)
def test_it_agrees_with_onnx_runtime(op_type, inputs, outputs, attributes):
    model, feeds = one_node(op_type, inputs, outputs, attributes)
    expected = onnxruntime.InferenceSession(model.SerializeToString()).run(None, feeds)
    actual = workspace.Predictor(None, import_model(model)).run(feeds)
    for got, wanted in zip(actual, expected, strict=True):
        assert got.dtype == wanted.dtype
        np.testing.assert_allclose(got, wanted, 1e-4, 1e-4)


def test_squares_of_float16_do_not_overflow():
    x = np.full((1, 1, 16), 300, np.float16)
    model, feeds = one_node(
        "SkipSimplifiedLayerNormalization", [x, x, np.ones(16, x.dtype)], "e", {}
    )
    np.testing.assert_array_equal(
        workspace.Predictor(None, import_model(model)).run(feeds)[0], x / 300
    )


def test_a_variant_that_is_not_built_is_refused():
    inputs = [Q, K, V, None, None, int32(2, 2), int32(3)]
    model, _ = one_node(
        "GroupQueryAttention", inputs, "f", {"num_heads": 4, "kv_num_heads": 2, "smooth_softmax": 1}
    )
    with pytest.raises(NetError, match="GroupQueryAttention with smooth_softmax"):
        import_model(model)


def test_an_input_that_a_later_runtime_adds_is_refused():
    model, _ = one_node("QuickGelu", [Q, None, K], "f", {})
    with pytest.raises(NetError, match="QuickGelu with input 2"):
        import_model(model)
