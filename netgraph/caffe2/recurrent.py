"""Any net as the step of a sequence."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from netgraph import autodiff, core, proto
from netgraph.core import BlobReference, GradientSlice
from netgraph.core._operators import blob_names
from netgraph.errors import NetError
from netgraph.ir.dataflow import Dataflow


def _backward(
    step: proto.NetDef,
    states: list[tuple[str, str, str]],
    scanned: dict[str, str],
    weights: list[str],
) -> dict[str, Any]:
    """The op's arguments that describe one step's gradient. `param` counts from the first weight."""
    seeds = {following: f"{following}_grad" for _, following, _ in states}
    ops, gradients = autodiff.backward_pass(step.op, seeds)
    net = proto.NetDef(name=f"{step.name}_backward", op=ops, type="simple")

    def gradient_of(name: str) -> str:
        """A blob of its own, since Caffe2 gives each the memory of a different sequence."""
        found, own = gradients.get(name), f"{name}_grad"
        if isinstance(found, GradientSlice):
            net.op.add(type="SparseToDense", input=[*found, name], output=[own := f"{own}_dense"])
        elif found is None:
            zero = core.CreateOperator("Scale", BlobReference(name), BlobReference(own), scale=0.0)
            net.op.append(zero)
        elif found != own:
            net.op.add(type="Copy", input=[found], output=[own := f"{own}_own"])
        return own

    links = []
    for previous, following, sequence in states:
        links.append((seeds[following], f"{sequence}_grad", 1))
        if previous in gradients:
            links.append((gradient_of(previous), f"{sequence}_grad", 0))
    links += [(gradient_of(n), f"{each}_grad", 0) for n, each in scanned.items() if n in gradients]
    trained = {at: gradient_of(name) for at, name in enumerate(weights) if name in gradients}
    net.external_input.extend(Dataflow(net).needed())
    inner, outer, offsets = zip(*links, strict=True)
    first_weight = len(scanned) + len(states)
    return {
        "backward_step_net": net,
        "backward_link_internal": inner,
        "backward_link_external": outer,
        "backward_link_offset": offsets,
        "param": [first_weight + at for at in trained],
        "param_grads": list(trained.values()),
    }


def recurrent_net(
    net: core.Net,
    cell_net: core.Net,
    inputs: Iterable[tuple[Any, Any]],
    initial_cell_inputs: Iterable[tuple[Any, Any]],
    links: Mapping[Any, Any],
    timestep: Any = None,
    scope: str | None = None,
    outputs_with_grads: Sequence[int] = (0,),
    recompute_blobs_on_backward: Any = None,
    forward_only: bool = False,
) -> tuple[BlobReference, ...]:
    """Add a RecurrentNetwork. Returns each state's whole sequence, then its last value.

    `inputs` pairs a blob of `cell_net` with the sequence whose rows it gets, `initial_cell_inputs`
    pairs a state with its first value, and `links` maps a state to the blob that is its next value.
    Every output that the loss depends on passes its gradient back, whatever `outputs_with_grads`.
    """
    inputs, initial = list(inputs), list(initial_cell_inputs)
    following = {str(previous): str(made) for previous, made in links.items()}
    if following.keys() != {str(state) for state, _ in initial}:
        raise NetError("links and initial_cell_inputs must name the same states.")
    scope = scope or f"{net.Name()}/recurrent"
    scanned = {str(inner): blob_names(outer)[0] for inner, outer in inputs}
    states = [(str(each), following[str(each)], f"{scope}/{each}_states") for each, _ in initial]
    clock = "timestep" if timestep is None else str(timestep)

    step = proto.NetDef(name=cell_net.Name(), op=cell_net.Proto().op, type="simple")
    linked = [*scanned, clock, *following]
    weights = [name for name in Dataflow(step).needed() if name not in linked]
    step.external_input.extend([*linked, *weights])
    step.external_output.extend(following.values())

    rows = [row for old, new, name in states for row in ((old, name, 0), (new, name, 1))]
    inner, outer, offsets = zip(*rows, *((*pair, 0) for pair in scanned.items()), strict=True)
    outputs = [BlobReference(new + end) for _, new, _ in states for end in ("_all", "_last")]
    arguments = {} if forward_only else _backward(step, states, scanned, weights)
    return net.RecurrentNetwork(
        [*(pair[1] for pair in (*inputs, *initial)), *map(BlobReference, weights)],
        [*outputs, f"{scope}/step_workspaces"],
        step_net=step,
        timestep=clock,
        recurrent_states=[name for _, _, name in states],
        initial_recurrent_state_ids=range(len(inputs), len(inputs) + len(states)),
        link_internal=inner,
        link_external=outer,
        link_offset=offsets,
        alias_src=[name for _, _, name in states for _ in range(2)],
        alias_dst=outputs,
        alias_offset=[1, -1] * len(states),
        outputs_with_grads=None if forward_only else outputs_with_grads,
        **arguments,
    )[:-1]


def set_rnn_executor_config(rnn_op: Any, *options: Any, **more_options: Any) -> None:
    """Does nothing: the steps run in order, each on netgraph's threads."""
