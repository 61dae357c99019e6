import numpy as np
import pytest

from netgraph import NetError, core, custom, workspace
from netgraph.ir.registry import OPERATORS
from netgraph.testing import check_backward


@pytest.fixture(autouse=True)
def forgetting_new_ops():
    before = set(OPERATORS)
    yield
    for name in OPERATORS.keys() - before:
        del OPERATORS[name]


def define(function, inputs="X"):
    @custom.register("Mine")
    class Mine(custom.Elementwise):
        gain: float = 1.0
        signature = f"{inputs} -> Y"

        def formula(self, *values):
            return self.gain * function(*values)


def test_a_formula_gives_its_own_gradient_through_broadcasting():
    def everything(a, b):
        smooth = custom.erf(a) * custom.tanh(b) - custom.sin(a) / custom.sqrt(b) + custom.cos(-a)
        growing = custom.power(b, a) + custom.expm1(a) * custom.log(b) + custom.log1p(abs(a))
        return smooth + growing + custom.maximum(a, b) + custom.floor(a) + a % b

    define(everything, "A, B")
    random = np.random.default_rng(0)
    inputs = {"a": random.uniform(-2, 2, (3, 4)), "b": random.uniform(0.5, 2, 4)}
    errors = check_backward(core.CreateOperator("Mine", ["a", "b"], "y", gain=3.0), inputs)
    assert errors.keys() == {"a", "b"}


def test_a_gradient_is_finite_where_the_formula_is():
    define(lambda x: custom.where(x > 0, custom.sqrt(x), custom.sigmoid(x)))
    net = core.Net("net")
    net.AddGradientOperators([net.Mine("x", "y")])
    workspace.FeedBlob("x", np.float32([-200, 0, 4]))
    workspace.RunNetOnce(net)
    np.testing.assert_allclose(workspace.FetchBlob("x_grad"), [0, 0.25, 0.25], atol=1e-7)


def test_registering_again_replaces_an_op_but_not_one_of_netgraphs():
    workspace.FeedBlob("x", np.float32([5]))
    for function, expected in ((lambda x: x + 3, 8), (lambda x: x + 4, 9)):
        define(function)
        workspace.RunOperatorOnce(core.CreateOperator("Mine", "x", "y", debug_info=""))
        assert workspace.FetchBlob("y") == expected
    with pytest.raises(NetError, match="already registered by netgraph"):
        custom.register("Relu")(OPERATORS["Mine"])
