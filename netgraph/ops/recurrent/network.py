"""Caffe2's RecurrentNetwork: any net as the step of a sequence, in a loop that the host runs."""

import copy
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from netgraph.errors import GradientError, NetError
from netgraph.ir.backward import Backward
from netgraph.ir.blob import all_ops, rename_in_net
from netgraph.ir.context import Context
from netgraph.ir.dataflow import Dataflow
from netgraph.ir.operator import Effect, HostOperator
from netgraph.ir.registry import register
from netgraph.ir.types import TensorType, require
from netgraph.ops.readers.handles import Handle
from netgraph.proto import NetDef


class _Link(NamedTuple):
    """At step `t`, the blob `inner` is `window` rows of the sequence `outer` from `t + offset`."""

    inner: str
    outer: str
    offset: int
    window: int = 1

    def rows(self, sequences: dict[str, np.ndarray], t: int) -> np.ndarray:
        return sequences[self.outer][t + self.offset : t + self.offset + self.window]


class _History(NamedTuple):
    """What the backward steps need from a forward run."""

    states: dict[str, np.ndarray]
    steps: list[dict[str, Any]]


class _Step:
    """A step net on blobs of its own, apart from those that it only reads from outside."""

    def __init__(
        self, net: NetDef, given: Iterable[str], outer: dict[str, str], scope: str
    ) -> None:
        written = {name for op in all_ops(net) for name in op.output}
        own = written.difference(Dataflow(net).needed()).union(given)
        self.names = outer | {name: f"{scope}/{name}" for name in own}
        self.written, self.net = written, copy.deepcopy(net)
        rename_in_net(self.net, lambda name: self.names.get(name, name))


def _links(*columns: Sequence[Any]) -> list[_Link]:
    if len({len(column) for column in columns}) > 1:
        raise NetError("the lists that describe its links differ in length")
    return [_Link(*row) for row in zip(*columns, strict=True)]


class _Recurrent(HostOperator):
    step_net: NetDef
    recurrent_states: tuple[str, ...] = ()
    initial_recurrent_state_ids: tuple[int, ...] = ()
    link_internal: tuple[str, ...] = ()
    link_external: tuple[str, ...] = ()
    link_offset: tuple[int, ...] = ()
    link_window: tuple[int, ...] = ()
    alias_src: tuple[str, ...] = ()
    alias_offset: tuple[int, ...] = ()
    timestep: str = "timestep"
    backward_step_net: NetDef | None = None
    backward_link_internal: tuple[str, ...] = ()
    backward_link_external: tuple[str, ...] = ()
    backward_link_offset: tuple[int, ...] = ()
    param: tuple[int, ...] = ()
    param_grads: tuple[str, ...] = ()
    outputs_with_grads: tuple[int, ...] = ()

    effects = Effect.STATE
    has_private_names = True
    ignored_args = (
        "alias_dst",
        "enable_rnn_executor",
        "recompute_blobs_on_backward",
        "rnn_executor.max_cuda_streams",
        "rnn_executor.num_threads",
        "rnn_executor_debug",
    )

    def __post_init__(self) -> None:
        windows = self.link_window or [1] * len(self.link_internal)
        self.links = _links(self.link_internal, self.link_external, self.link_offset, windows)
        sequences = [name.removesuffix("_grad") for name in self.backward_link_external]
        self.backward_links = _links(
            self.backward_link_internal, sequences, self.backward_link_offset
        )
        outer = (link.outer for link in self.links)
        self.scanned = list(dict.fromkeys(n for n in outer if n not in self.recurrent_states))
        if not self.scanned:
            raise NetError("it has no link to an input sequence")
        if len(self.recurrent_states) != len(self.initial_recurrent_state_ids):
            raise NetError("each of recurrent_states needs an entry in initial_recurrent_state_ids")
        if len(self.alias_src) != len(self.alias_offset) or {*self.alias_src} - {
            *self.recurrent_states
        }:
            raise NetError("alias_src must name recurrent states, each with an alias_offset")
        if {link.outer for link in self.backward_links} - {link.outer for link in self.links}:
            raise NetError("a backward link is to the gradient of a sequence that it lacks")

    def _outer_names(self, inputs: Sequence[str]) -> dict[str, str]:
        """The op's input for each weight of the step. They agree unless the net was renamed."""
        linked = {*self.link_internal, self.timestep}
        inner = [name for name in dict.fromkeys(self.step_net.external_input) if name not in linked]
        outer = inputs[len(self.scanned) + len(self.recurrent_states) :]
        is_renamed = len(inner) == len(outer) and not set(inner) <= set(inputs)
        return dict(zip(inner, outer, strict=True)) if is_renamed else {}

    def _inputs_by_name(self, inputs: Sequence[Any]) -> tuple[dict[str, Any], dict[str, Any]]:
        """The input sequences, and the initial states."""
        places = [*range(len(self.scanned)), *self.initial_recurrent_state_ids]
        require(all(0 <= at < len(inputs) for at in places), "it lacks a sequence or a state")
        require(all(hasattr(inputs[at], "shape") for at in places), "it takes tensors, not text")
        require(inputs[0].ndim >= 2, "a sequence must have shape [steps, batch, ...]")
        found = [inputs[at] for at in places]
        initial = zip(self.recurrent_states, found[len(self.scanned) :], strict=True)
        return dict(zip(self.scanned, found, strict=False)), dict(initial)

    def _first_rows(self, state: Any, batch: int) -> tuple[int, ...]:
        """The shape that an initial state has at the start of its sequence."""
        shape = (1, batch)[: max(3 - state.ndim, 0)] + state.shape
        require(
            state.ndim and shape[1] == batch,
            f"an initial state must have shape [size] or [1, {batch}, size], not {list(state.shape)}",
        )
        return shape


@register("RecurrentNetwork")
class RecurrentNetwork(_Recurrent):
    """Runs `step_net` once for each row of the input sequences. `rnn_cell` builds this op.

    At step `t`, each blob of `link_internal` is row `t + link_offset` of the sequence that
    `link_external` names: an input, or one of `recurrent_states`, which start from inputs. Each
    output is a state of `alias_src`, from row `alias_offset` on. The last is for the gradient.
    """

    signature = "sequences+, initial_states*, weights* -> states*, history"

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        _, initial = self._inputs_by_name(inputs)
        (steps, batch, *_), outputs = inputs[0].shape, []
        for name, offset in zip(self.alias_src, self.alias_offset, strict=True):
            rows, *rest = self._first_rows(initial[name], batch)
            rows = -offset if offset < 0 else rows + steps - offset
            outputs.append(TensorType([rows, *rest], initial[name].dtype))
        return outputs

    def _prepare(self, context: Context) -> tuple[_Step, list[str]]:
        """The step, and those of its blobs that the backward step reads."""
        linked, origin = {*self.link_internal, self.timestep}, context.origin
        if self.output_count != len(self.alias_src) + 1:
            raise NetError("it needs an output for each of alias_src, and one more")
        step = _Step(self.step_net, linked, self._outer_names(origin.inputs), origin.outputs[-1])
        needed = Dataflow(self.backward_step_net or NetDef()).needed()
        return step, [name for name in needed if name in step.written and name not in linked]

    def run(self, context: Context, inputs: Sequence[Any]) -> Sequence[Any]:
        if "step" not in context.state:
            context.state["step"] = self._prepare(context)
        step, remembered = context.state["step"]
        sequences, initial = self._inputs_by_name(inputs)
        count, batch = inputs[0].shape[:2]
        history = _History({}, [])
        for name, state in initial.items():
            rows, *rest = self._first_rows(state, batch)
            sequences[name] = history.states[name] = np.zeros([count + rows, *rest], state.dtype)
            sequences[name][:rows] = state
        for link in self.links:
            is_within = 0 <= link.offset <= len(sequences[link.outer]) - count + 1 - link.window
            require(is_within, f"{link.outer!r} is too short for {count} steps")
        made = [
            e for e in self.links if e.inner in step.written and e.outer in initial and e.offset
        ]
        given = [link for link in self.links if link not in made]
        for t in range(count):
            context.feed(step.names[self.timestep], np.array([t], np.int32))
            for link in given:
                context.feed(step.names[link.inner], link.rows(sequences, t))
            context.run_net(step.net)
            for link in made:
                _fitted(context.fetch(step.names[link.inner]), link, sequences, t, add=False)
            history.steps.append({name: context.fetch(step.names[name]) for name in remembered})
        aliases = zip(self.alias_src, self.alias_offset, strict=True)
        return [*(sequences[name][at:] for name, at in aliases), Handle.of(history, b"steps")]

    def gradient(self, back: Backward) -> None:
        if self.backward_step_net is None:
            raise GradientError("it was built with forward_only")
        chosen = [at for at in range(len(self.alias_src)) if back.has_dy(at)]
        wanted = [*range(len(self.scanned)), *self.param, *self.initial_recurrent_state_ids]
        if not all(0 <= at < len(back.x) for at in wanted):
            raise GradientError("param or initial_recurrent_state_ids is out of range")
        inputs = [*map(back.dy, chosen), *back.x, *back.y]
        outputs = [back.dx(at) for at in wanted]
        back.add(
            "RecurrentNetworkGradient", inputs, outputs, inherit=True, outputs_with_grads=chosen
        )


def _fitted(value: Any, link: _Link, sequences: dict[str, np.ndarray], t: int, add: bool) -> None:
    """Put what a step made into its rows of a sequence."""
    rows = link.rows(sequences, t)
    if np.size(value) != rows.size:
        shapes = f"{list(np.shape(value))}, but its sequence takes {list(rows.shape)}"
        require(False, f"the step gave {link.inner!r} the shape {shapes}")
    if add:
        rows += value.reshape(rows.shape)
    else:
        rows[...] = value.reshape(rows.shape)


@register("RecurrentNetworkGradient")
class RecurrentNetworkGradient(_Recurrent):
    """Runs `backward_step_net` for each step of a RecurrentNetwork, from the last to the first.

    It takes the gradients of `outputs_with_grads`, then that op's inputs and outputs. It gives the
    gradients of the sequences, of the inputs listed in `param`, and of the initial states.
    """

    signature = "dY*, X+, Y+ -> dX+"
    in_place = None

    def _prepare(self, context: Context, history: _History) -> _Step:
        if self.backward_step_net is None or len(self.param) != len(self.param_grads):
            raise NetError("it needs a backward_step_net, and one of param_grads for each param")
        net, names = copy.deepcopy(self.backward_step_net), context.origin.inputs
        totals = [f"{name}/total{at}" for at, name in enumerate(self.param_grads)]
        for total, part in zip(totals, self.param_grads, strict=True):
            net.op.add(type="Sum", input=[total, part], output=[total])
        given = {*self.link_internal, *self.backward_link_internal, self.timestep, *totals}
        forward_inputs = names[len(self.outputs_with_grads) : -len(self.alias_src) - 1]
        outer = self._outer_names(forward_inputs)
        context.state["totals"] = totals
        context.state["needed"] = set(Dataflow(net).needed())
        return _Step(net, given.union(*history.steps[:1]), outer, names[-1])

    def run(self, context: Context, inputs: Sequence[Any]) -> Sequence[Any]:
        history: Any = getattr(inputs[-1], "target", None)
        require(isinstance(history, _History), "its last input must come from a RecurrentNetwork")
        if "step" not in context.state or not history.steps or context.state["was_empty"]:
            context.state.update(step=self._prepare(context, history), was_empty=not history.steps)
        step, totals, needed = (context.state[key] for key in ("step", "totals", "needed"))
        dys, xs = inputs[: len(self.outputs_with_grads)], inputs[len(self.outputs_with_grads) :]
        sequences, initial = self._inputs_by_name(xs)
        sequences |= history.states
        gradients = {name: np.zeros_like(each) for name, each in sequences.items()}
        for at, dy in zip(self.outputs_with_grads, dys, strict=True):
            require(0 <= at < len(self.alias_src), "outputs_with_grads is out of range")
            rows = gradients[self.alias_src[at]][self.alias_offset[at] :]
            require(np.shape(dy) == rows.shape, f"the gradient of output {at} has the wrong shape")
            rows += dy
        require(all(0 <= at < len(xs) for at in self.param), "param is out of range")
        for total, at in zip(totals, self.param, strict=True):
            context.feed(step.names[total], np.zeros_like(xs[at]))

        given = [(link, sequences) for link in self.links if link.inner in needed]
        given += [(link, gradients) for link in self.backward_links if link.offset]
        available = step.written.union(link.inner for link, _ in given)
        made = [e for e in self.backward_links if not e.offset and e.inner in available]
        for t in reversed(range(len(history.steps))):
            context.feed(step.names[self.timestep], np.array([t], np.int32))
            for name, value in history.steps[t].items():
                context.feed(step.names[name], value)
            for link, source in given:
                context.feed(step.names[link.inner], link.rows(source, t))
            context.run_net(step.net)
            for link in made:
                _fitted(context.fetch(step.names[link.inner]), link, gradients, t, add=True)

        of_states = []
        for name, state in initial.items():
            rows = gradients[name][: len(gradients[name]) - len(history.steps)]
            of_states.append(rows.sum((0, 1)) if state.ndim == 1 else rows.reshape(state.shape))
        scanned = self.scanned[: self.output_count - len(totals) - len(initial)]
        of_params = [context.fetch(step.names[total]) for total in totals]
        return [*(gradients[name] for name in scanned), *of_params, *of_states]
