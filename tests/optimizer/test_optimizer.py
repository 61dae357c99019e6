import numpy as np
import pytest

from netgraph import NetgraphError, brew, core, optimizer, proto, workspace
from netgraph._modeling import Initializer, ParameterTags
from netgraph.model_helper import ModelHelper
from netgraph.optimizer_context import UseOptimizer

START = np.float32([[1, -2], [3, 0.5], [-1, 4]])
STEPS = 3


def parameter(model, name="w", tag=ParameterTags.WEIGHT):
    return model.create_param(name, [3, 2], Initializer("GivenTensorFill", values=START), tag)


def bowl(sparse=False):
    """The loss is half the sum of squares, so a row's gradient is the row."""
    model = ModelHelper()
    w = parameter(model)
    if sparse:
        w = model.Gather([w, model.net.Const(np.int32([2, 0]))])
    model.AddGradientOperators([model.Scale(model.Sqr(w), scale=0.5)])
    return model


def train(model, name="w", steps=STEPS):
    workspace.RunNetOnce(model.param_init_net)
    workspace.CreateNet(model.net)
    workspace.RunNet(model.net, steps)
    return workspace.FetchBlob(name)


def sgd(w, state, t):
    return w - 0.1 * w


def stepped(w, state, t):
    return w - 0.1 * 0.5**t * w


def momentum(w, state, t):
    state[0] = 0.9 * state[0] + 0.1 * w
    return w - state[0]


def nesterov(w, state, t):
    state[0] = 0.9 * state[0] + 0.1 * w
    return w - 0.9 * state[0] - 0.1 * w


def adagrad(w, state, t):
    state[0] += w**2
    return w - 0.1 * w / (np.sqrt(state[0]) + 1e-4)


def row_wise_adagrad(w, state, t):
    state[0] += (w**2).mean(1, keepdims=True)
    return w - 0.1 * w / (np.sqrt(state[0]) + 1e-4)


def adam(w, state, t):
    state[:] = 0.9 * state[0] + 0.1 * w, 0.999 * state[1] + 0.001 * w**2
    correction = np.sqrt(1 - 0.999 ** (t + 1)) / (1 - 0.9 ** (t + 1))
    return w - 0.1 * correction * state[0] / (np.sqrt(state[1]) + 1e-8)


def adadelta(w, state, t):
    state[0] = 0.95 * state[0] + 0.05 * w**2
    step = w * np.sqrt((state[1] + 1e-4) / (state[0] + 1e-4))
    state[1] = 0.95 * state[1] + 0.05 * step**2
    return w - 0.1 * step


def rms_prop(w, state, t):
    state[0] = 0.9 * state[0] + 0.1 * w**2
    return w - 0.1 * w / np.sqrt(state[0] + 1e-5)


def ftrl(w, state, t):
    total = state[0] + w**2
    state[:] = total, state[1] + w - (np.sqrt(total) - np.sqrt(state[0])) / 0.1 * w
    return -state[1] / ((1e-4 + np.sqrt(total)) / 0.1)


def storm(w, state, t):
    state[1] += np.sum(w**2)
    rate = 0.1 / np.cbrt(0.1 + 0.01 + state[1])
    state[0] += 10 * rate**2 * (w - state[0])
    return w - rate * state[0]


def rectified_adam(w, state, t):
    """The first steps use the first moment alone."""
    state[0] = 0.9 * state[0] + 0.1 * w
    return w - 0.1 * state[0] / (1 - 0.9 ** (t + 1))


def lars(w, state, t):
    return w - 0.1 / (1 + 0.5) * w


def clipped(w, state, t):
    return w - 0.1 * w * min(1, 2 / np.linalg.norm(w))


BUILDERS = {
    sgd: lambda m: optimizer.build_sgd(m, 0.1),
    stepped: lambda m: optimizer.build_sgd(m, 0.1, policy="step", stepsize=1, gamma=0.5),
    momentum: lambda m: optimizer.build_sgd(m, 0.1, momentum=0.9, nesterov=False),
    nesterov: lambda m: optimizer.build_sgd(m, 0.1, momentum=0.9),
    clipped: lambda m: optimizer.build_sgd(m, 0.1, max_gradient_norm=2),
    adagrad: lambda m: optimizer.build_adagrad(m, 0.1),
    adam: lambda m: optimizer.build_adam(m, 0.1),
    adadelta: lambda m: optimizer.build_adadelta(m, 0.1),
    ftrl: lambda m: optimizer.build_ftrl(m, alpha=0.1),
    rms_prop: lambda m: optimizer.build_rms_prop(m, 0.1),
    storm: lambda m: optimizer.build_storm(m, 0.1),
    rectified_adam: lambda m: optimizer.build_adam(m, 0.1, enableRAdam=True),
    lars: lambda m: optimizer.build_sgd(m, 0.1, lars=0.5),
    row_wise_adagrad: lambda m: optimizer.build_adagrad(m, 0.1, rowWise=True),
}
DENSE = [(rule, False) for rule in BUILDERS if rule not in (row_wise_adagrad, rectified_adam)]
SPARSE = [(rule, True) for rule in BUILDERS if rule not in (rms_prop, lars)]


@pytest.mark.parametrize(("rule", "sparse"), DENSE + SPARSE)
def test_updates_follow_their_formulas(rule, sparse):
    model = bowl(sparse)
    BUILDERS[rule](model)
    expected, rows, state = START.astype(np.float64), [0, 2] if sparse else [0, 1, 2], [0.0, 0.0]
    for iteration in range(1, STEPS + 1):
        expected[rows] = rule(expected[rows], state, iteration)
    np.testing.assert_allclose(train(model), expected, 1e-4, 1e-6)


def test_smart_decay_makes_up_for_the_steps_that_a_row_missed():
    model = ModelHelper()
    model.AddGradientOperators([model.Gather([parameter(model), "row"])])
    optimizer.build_adam(model, 0.1, beta1=0.5, beta2=0.75, epsilon=0, use_smart_decay=True)
    workspace.RunNetOnce(model.param_init_net)
    for row in (0, 1, 1, 0):
        workspace.FeedBlob("row", np.int32([row]))
        workspace.RunNetOnce(model.net)
    first_moments, second = 0.25 + 0.125 + (0.0625 + 0.5), 0.75**3 * 0.25 + 0.25
    moved = 0.1 * (0.5 / 0.25**0.5 + first_moments / second**0.5)
    np.testing.assert_allclose(workspace.FetchBlob("w")[::2], START[::2] - [[moved], [0]], 1e-5)
    assert workspace.FetchBlob("w_last_seen").tolist() == [5, 4, 0]


def test_weight_decay_spares_biases_and_shared_gradients():
    model = ModelHelper()
    total = model.Sum([parameter(model), parameter(model, "b", ParameterTags.BIAS)])
    model.AddGradientOperators([total])
    optimizer.add_weight_decay(model, 0.5)
    optimizer.build_sgd(model, 0.1, momentum=0.9, nesterov=False)
    np.testing.assert_allclose(train(model, steps=1), START - 0.1 * (1 + 0.5 * START), 1e-6)
    np.testing.assert_allclose(workspace.FetchBlob("b"), START - 0.1, 1e-6)


def test_adagrads_own_weight_decay_spares_vectors():
    model = ModelHelper()
    model.AddGradientOperators([brew.fc(model, "x", "y", 2, 3)])
    optimizer.build_adagrad(model, 0.1, weight_decay=0.5)
    decayed = [op for op in model.Proto().op if any(a.name == "weight_decay" for a in op.arg)]
    assert [op.output[0] for op in decayed] == ["y_w"]


def test_a_parameter_can_have_its_own_optimizer():
    model = ModelHelper()
    with UseOptimizer({ParameterTags.BIAS: optimizer.SgdOptimizer(1.0)}):
        both = [parameter(model), parameter(model, "b", ParameterTags.BIAS)]
    model.AddGradientOperators([model.Sum(both)])
    optimizer.build_sgd(model, 0.25)
    np.testing.assert_allclose(train(model, steps=1), START - 0.25)
    np.testing.assert_allclose(workspace.FetchBlob("b"), START - 1)


@pytest.mark.parametrize("edited", ["grad_map", "param_to_grad"])
def test_a_replaced_gradient_is_the_one_applied(edited):
    model = bowl()
    getattr(model, edited)["w"] = model.Negative(model.grad_map["w"])
    assert model.param_to_grad == {"w": model.grad_map["w"]}
    optimizer.build_sgd(model, 0.5)
    np.testing.assert_allclose(train(model, steps=1), START * 1.5)


def test_the_rate_can_be_changed_between_runs():
    model = bowl()
    optimizer.build_sgd(model, 0.5, allow_lr_injection=True)
    train(model, steps=1)
    optimizer.set_lr_injection(0.5)
    workspace.RunNet(model.net)
    np.testing.assert_allclose(workspace.FetchBlob("w"), START * 0.5 * 0.75)


def test_state_has_caffe2s_names_and_the_parameters_device():
    gpu = core.DeviceOption(proto.CUDA, 1)
    with core.DeviceScope(gpu):
        model = bowl()
    state = optimizer.build_adam(model, 0.1).get_auxiliary_parameters()
    assert state == (["w_first_moment", "w_second_moment"], ["optimizer_iteration"])
    assert model.Proto().op[-1].device_option == gpu


def test_a_seed_repeats_a_run():
    def weights(seed):
        workspace.ResetWorkspace()
        workspace.seed(seed)
        model = ModelHelper()
        y = brew.dropout(model, brew.fc(model, "x", "y", 2, 8), "kept", is_test=False)
        model.AddGradientOperators([y])
        optimizer.build_sgd(model, 0.1)
        workspace.FeedBlob("x", START)
        return train(model, "y_w").tolist()

    assert weights(1) == weights(1) != weights(2)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: optimizer.build_sgd(ModelHelper(), 0.1), "AddGradientOperators first"),
        (lambda: optimizer.build_sgd(bowl(), -0.1), "must be positive"),
        (lambda: optimizer.build_sgd(bowl(), 0.1, step_size=3), "Did you mean 'stepsize'"),
        (lambda: optimizer.build_rms_prop(bowl(True), 0.1), "'w' is sparse"),
        (lambda: optimizer.build_adagrad(bowl(), 0.1, parameters=["ww"]), "Did you mean 'w'"),
        (lambda: bowl().AddGradientOperators(["w"]), "already has"),
    ],
)
def test_mistakes(build, message):
    with pytest.raises(NetgraphError, match=message):
        build()


def test_weight_decay_after_the_optimizer_is_refused():
    model = bowl()
    optimizer.build_sgd(model, 0.1)
    with pytest.raises(NetgraphError, match="before the optimizer"):
        optimizer.add_weight_decay(model, 0.1)


def test_each_update_takes_the_multiplier_given_last():
    model, descent = ModelHelper(), optimizer.SgdOptimizer(0.5)
    for name, multiplier in (("a", 1.0), ("b", 0.5)):
        descent.add_lr_multiplier(model.net.Const(multiplier))
        descent(model.net, model.param_init_net, parameter(model, name), model.net.Const(START))
    np.testing.assert_allclose(train(model, "a", steps=1), 0.5 * START)
    np.testing.assert_allclose(workspace.FetchBlob("b"), 0.75 * START)
