import numpy as np
import pytest

from netgraph import NetError, core, workspace
from netgraph.ir.registry import parse_operator

WARMUP = {
    "start_warmup_multiplier": 0.2,
    "constant_warmup_num_iter": 1,
    "linear_warmup_num_iter": 2,
}
COSINE = {"min_lr": 0.2, "max_lr": 1.0, "period": 2, "lr_shrink": 0.5}
COMPOSITE = {
    "sub_policy_num_iters": [1, 2, 1],
    "sub_policy_0_policy": "fixed",
    "sub_policy_1_policy": "exp",
    "sub_policy_1_gamma": 0.5,
    "sub_policy_2_policy": "fixed",
    "sub_policy_2_lr_scale": 3.0,
}
SCHEDULES = [
    ("fixed", {}, [1, 1]),
    ("step", {"stepsize": 2, "gamma": 0.5}, [1, 1, 0.5, 0.5, 0.25]),
    ("inv", {"gamma": 1.0, "power": 2.0}, [1, 1 / 4, 1 / 9]),
    ("poly", {"max_iter": 2, "power": 0.5}, [1, 0.5**0.5, 0, 0]),
    ("linearWarmup", {"num_iter": 2}, [0, 0.5, 1, 1]),
    ("constantWarmup", {"num_iter": 1}, [0.5, 1]),
    ("pieceWarmup", {"m1": 0.1, "n1": 1, "m2": 0.2, "n2": 3, "m3": 0.3}, [0.1, 0.2, 0.2, 0.3]),
    ("gate", {"num_iter": 1, "multiplier_1": 0.3, "multiplier_2": 0.7}, [0.3, 0.7]),
    (
        "hill",
        {"num_iter": 2, "gamma": 1.0, "power": 2.0, "end_multiplier": 0.2},
        [0, 0.5, 1, 0.25, 0.2],
    ),
    ("slope", {"num_iter_1": 1, "num_iter_2": 3, "multiplier_2": 0.2}, [1, 1, 0.6, 0.2, 0.2]),
    ("alter", {"active_period": 1, "inactive_period": 2, "active_first": 0}, [0, 0, 1, 0]),
    ("cyclical", {"max_lr": 6.0, "stepsize": 2, "decay": 0.5}, [1, 2, 3, 2, 1, 1.5, 2]),
    ("cosine", COSINE, [1, 0.6, 0.5, 0.3, 0.25]),
    ("cosine", {**COSINE, "t_mult": 2.0}, [1, 0.6, 0.5, 0.441421, 0.3, 0.158579, 0.25]),
    ("constantThenLinearWarmup", WARMUP, [0.2, 0.2, 0.6, 1, 1]),
    (
        "compositeCyclical",
        {**WARMUP, "cyclical_max_lr": 6.0, "cyclical_step_size": 2},
        [0.2, 0.2, 0.6, 1, 2, 3],
    ),
    (
        "compositeCosine",
        {**WARMUP, **{f"cosine_{name}": value for name, value in COSINE.items()}},
        [0.2, 0.2, 0.6, 1, 0.6, 0.5],
    ),
    ("composite", COMPOSITE, [1, 1, 0.25, 0.125, 3, 3]),
]


@pytest.mark.parametrize(("policy", "args", "multipliers"), SCHEDULES)
def test_schedule(policy, args, multipliers):
    net = core.Net("schedule")
    net.LearningRate("iter", "lr", base_lr=-2.0, policy=policy, **args)
    net.Iter("iter", "iter")
    workspace.FeedBlob("iter", np.int64([0]))
    workspace.CreateNet(net)
    for multiplier in multipliers:
        workspace.RunNet(net)
        assert workspace.FetchBlob("lr") == pytest.approx(-2 * multiplier, rel=1e-5)
    op = parse_operator(net.Proto().op[0])
    for iteration in np.arange(40)[:, None]:
        workspace.FeedBlob("iter", iteration)
        workspace.RunNet(net)
        assert workspace.FetchBlob("lr") == pytest.approx(op.reference(iteration), rel=1e-5)


def test_a_typo_in_a_sub_policy_is_caught():
    args = {**COMPOSITE, "sub_policy_1_gama": 0.5}
    with pytest.raises(NetError, match="Did you mean 'gamma'"):
        core.Net("typo").LearningRate("iter", "lr", base_lr=1.0, policy="composite", **args)
