"""Caffe2's RecurrentNetwork: any net as the step of a sequence, in the loop of `ops/loops.py`.

The loop's blobs go under the name of the op's last output, where the gradient finds them again.
"""

import copy
import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from netgraph.errors import GradientError, NetError
from netgraph.ir.backward import Backward
from netgraph.ir.blob import all_ops, rename_in_net
from netgraph.ir.context import Context
from netgraph.ir.dataflow import Dataflow, is_probe
from netgraph.ir.operator import Effect, HostOperator
from netgraph.ir.registry import register
from netgraph.ir.types import UINT8, TensorType, require
from netgraph.ops.loops import Carried, Scanned, Stacked, loop_ops
from netgraph.proto import NetDef, OperatorDef


def _by_offset(
    inner: Sequence[str], outer: Sequence[str], offsets: Sequence[int]
) -> list[dict[str, str]]:
    """{sequence: the step's blob} for the row `t`, and for the row after it."""
    if not len(inner) == len(outer) == len(offsets) or set(offsets) - {0, 1}:
        raise NetError("each link needs an internal name, an external name and an offset of 0 or 1")
    links = list(zip(inner, outer, offsets, strict=True))
    return [{sequence: blob for blob, sequence, at in links if at == row} for row in (0, 1)]


def _written(net: NetDef) -> set[str]:
    return {name for op in all_ops(net) for name in op.output}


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
        self._now, self._next = _by_offset(self.link_internal, self.link_external, self.link_offset)
        states = set(self.recurrent_states)
        self._scanned = [name for name in self._now if name not in states]
        if set(self.link_window) - {1}:
            raise NetError("a link_window of more than one row is not supported")
        if not self._scanned or states != self._next.keys() or states - self._now.keys():
            raise NetError("it needs a link to an input sequence, and two links to each state")
        if len(self.recurrent_states) != len(self.initial_recurrent_state_ids):
            raise NetError("each of recurrent_states needs an entry in initial_recurrent_state_ids")
        if len(self.alias_src) != len(self.alias_offset) or set(self.alias_src) - states:
            raise NetError("alias_src must name recurrent states, each with an alias_offset")

    def _sequences_and_states(self, inputs: Sequence[Any]) -> tuple[Sequence[Any], dict[str, Any]]:
        places = [*range(len(self._scanned)), *self.initial_recurrent_state_ids]
        require(all(0 <= at < len(inputs) for at in places), "it lacks a sequence or a state")
        require(all(hasattr(inputs[at], "ndim") for at in places), "it takes dense tensors")
        sequences = inputs[: len(self._scanned)]
        require(inputs[0].ndim >= 2, "a sequence must have shape [steps, batch, ...]")
        steps = inputs[0].shape[0]
        require(
            all(x.ndim and x.shape[0] == steps for x in sequences), "the sequences differ in length"
        )
        pairs = zip(self.recurrent_states, self.initial_recurrent_state_ids, strict=True)
        return sequences, {name: inputs[at] for name, at in pairs}

    def _row_shape(self, state: Any, batch: int) -> tuple[int, ...]:
        """The shape that the step sees an initial state in."""
        shape = (1, batch)[: max(3 - state.ndim, 0)] + state.shape
        require(
            state.ndim and shape[:2] == (1, batch),
            f"an initial state must have shape [size] or [1, {batch}, size], not {list(state.shape)}",
        )
        return shape

    def _remembered(self) -> list[str]:
        """The blobs of each step that its backward step reads, apart from the sequences' rows."""
        changing = _written(self.step_net).union(self._now[name] for name in self.recurrent_states)
        return [n for n in Dataflow(self.backward_step_net or NetDef()).needed() if n in changing]

    def _rows(self, scope: str, reverse: bool) -> list[Scanned]:
        blobs = [self.timestep, *(self._now[name] for name in self._scanned)]
        return [Scanned(f"{scope}/all/{n}", f"{scope}/{n}", reverse=reverse) for n in blobs]

    def _private(
        self, net: NetDef, given: Iterable[str], inputs: Sequence[str], scope: str
    ) -> NetDef:
        """A step whose blobs are its own, apart from those that it reads from outside."""
        linked = {*self.link_internal, self.timestep}
        weights = [
            name for name in dict.fromkeys(self.step_net.external_input) if name not in linked
        ]
        outer = inputs[len(self._scanned) + len(self.recurrent_states) :]
        # The step calls its weights what the op does, unless the net around it was renamed.
        is_renamed = len(weights) == len(outer) and not set(weights) <= set(inputs)
        names = dict(zip(weights, outer, strict=True)) if is_renamed else {}
        # A monitor knows what the probes write by name.
        probed = (name for op in all_ops(net) if is_probe(op) for name in op.output)
        own = _written(net).difference(Dataflow(net).needed(), probed).union(linked, given)
        names |= {name: f"{scope}/{name}" for name in own}
        body = copy.deepcopy(net)
        rename_in_net(body, lambda name: names.get(name, name))
        return body

    def _loop(self, body: NetDef, prefix: str, **parts: Any) -> NetDef:
        numbers = itertools.count()
        ops = loop_ops(body, lambda role: f"{prefix}/{role}{next(numbers)}", **parts)
        return NetDef(op=ops, device_option=self.step_net.device_option)


@register("RecurrentNetwork")
class RecurrentNetwork(_Recurrent):
    """Runs `step_net` once for each row of the input sequences. `rnn_cell` builds this op.

    At step `t`, each blob of `link_internal` is row `t + link_offset` of the sequence that
    `link_external` names: an input, or one of `recurrent_states`, which start from inputs. Each
    output is a state of `alias_src`, from row `alias_offset` on. The last is for the gradient.
    """

    signature = "sequences+, initial_states*, weights* -> states*, history"

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        _, initial = self._sequences_and_states(inputs)
        (steps, batch, *_), outputs = inputs[0].shape, []
        for name, offset in zip(self.alias_src, self.alias_offset, strict=True):
            rows = -offset if offset < 0 else steps + 1 - offset
            outputs.append(initial[name].like([rows, *self._row_shape(initial[name], batch)[1:]]))
        return [*outputs, TensorType([0], UINT8)]

    def _forward_loop(self, inputs: Sequence[str], scope: str) -> NetDef:
        require(
            self.output_count == len(self.alias_src) + 1, "it needs one more output than aliases"
        )
        kept = dict.fromkeys([*self._next.values(), *self._remembered()])
        return self._loop(
            self._private(self.step_net, (), inputs, scope),
            f"{scope}/forward",
            scanned=self._rows(scope, reverse=False),
            carried=[
                Carried(
                    f"{scope}/first/{name}", f"{scope}/{self._now[name]}", f"{scope}/{made}", ""
                )
                for name, made in self._next.items()
            ],
            stacked=[Stacked(f"{scope}/{n}", f"{scope}/all/{n}", inputs[0]) for n in kept],
        )

    def run(self, context: Context, inputs: Sequence[Any]) -> Sequence[Any]:
        scope, (sequences, initial) = context.origin.outputs[-1], self._sequences_and_states(inputs)
        if "loop" not in context.state:
            context.state["loop"] = self._forward_loop(context.origin.inputs, scope)
        steps, batch = inputs[0].shape[:2]
        states = {n: np.broadcast_to(x, self._row_shape(x, batch)) for n, x in initial.items()}
        if steps:
            sequences = [np.arange(steps, dtype=np.int32), *sequences]
            for rows, sequence in zip(self._rows(scope, False), sequences, strict=True):
                context.feed(rows.source, sequence[:, None])
            for name, first in states.items():
                context.feed(f"{scope}/first/{name}", first)
            context.run_net(context.state["loop"])
            for name, first in states.items():
                made = context.fetch(f"{scope}/all/{self._next[name]}")
                require(made.shape[1:] == first.shape, f"the step changes the shape of {name!r}")
                states[name] = np.concatenate([first, made[:, 0]])
        aliases = zip(self.alias_src, self.alias_offset, strict=True)
        return [*(states[name][at:] for name, at in aliases), np.empty(0, UINT8)]

    def gradient(self, back: Backward) -> None:
        if self.backward_step_net is None:
            raise GradientError("it was built with forward_only")
        chosen = [at for at in range(len(self.alias_src)) if back.has_dy(at)]
        wanted = [*range(len(self._scanned)), *self.param, *self.initial_recurrent_state_ids]
        if not all(0 <= at < len(back.x) for at in wanted):
            raise GradientError("param or initial_recurrent_state_ids is out of range")
        inputs = [*map(back.dy, chosen), *back.x, *back.y]
        outputs = [back.dx(at) for at in wanted]
        back.add(
            "RecurrentNetworkGradient", inputs, outputs, inherit=True, outputs_with_grads=chosen
        )


@register("RecurrentNetworkGradient")
class RecurrentNetworkGradient(_Recurrent):
    """Runs `backward_step_net` for each step of a RecurrentNetwork, from the last to the first.

    It takes the gradients of `outputs_with_grads`, then that op's inputs and outputs. It gives the
    gradients of the sequences, of the inputs listed in `param`, and of the initial states.
    """

    signature = "dY*, X+, Y+ -> dX+"
    in_place = None

    def __post_init__(self) -> None:
        super().__post_init__()
        of = [name.removesuffix("_grad") for name in self.backward_link_external]
        self._gives, self._takes = _by_offset(
            self.backward_link_internal, of, self.backward_link_offset
        )
        if self.backward_step_net is None or len(self.param) != len(self.param_grads):
            raise NetError("it needs a backward_step_net, and one of param_grads for each param")
        if not all(0 <= at < len(self.alias_src) for at in self.outputs_with_grads):
            raise NetError("outputs_with_grads is out of range")
        # Caffe2 also links the gradient of a state that nothing reads, and leaves it zero.
        made = _written(self.backward_step_net).union(self._takes.values())
        self._gives = {name: blob for name, blob in self._gives.items() if blob in made}

    def _backward_loop(self, inputs: Sequence[str], scope: str) -> NetDef:
        assert self.backward_step_net is not None
        remembered, carried, ops = self._remembered(), [], []
        scanned = self._rows(scope, reverse=True)
        scanned += [Scanned(f"{scope}/all/{n}", f"{scope}/{n}", reverse=True) for n in remembered]
        for name in self.recurrent_states:
            zeros, later, outside, final = (
                f"{scope}/{role}/{name}" for role in ("zeros", "later", "outside", "final")
            )
            given = f"{scope}/{self._gives[name]}" if name in self._gives else zeros
            carried.append(Carried(zeros, later, given, final))
            scanned.append(Scanned(f"{scope}/all/outside/{name}", outside, reverse=True))
            if name in self._takes:
                taken = f"{scope}/{self._takes[name]}"
                ops.append(OperatorDef(type="Add", input=[later, outside], output=[taken]))
        own = [*remembered, *self.backward_link_internal, *self.param_grads]
        ops += self._private(self.backward_step_net, own, inputs, scope).op
        for at, part in enumerate(self.param_grads):
            total = f"{scope}/total/{at}"
            ops.append(OperatorDef(type="Sum", input=[total, f"{scope}/{part}"], output=[total]))
        stacked = [
            Stacked(
                f"{scope}/{self._gives[name]}", f"{scope}/gradient/{name}", inputs[0], reverse=True
            )
            for name in self._scanned
            if name in self._gives
        ]
        parts = {"scanned": scanned, "carried": carried, "stacked": stacked}
        return self._loop(NetDef(op=ops), f"{scope}/backward", **parts)

    def run(self, context: Context, inputs: Sequence[Any]) -> Sequence[Any]:
        forward = slice(len(self.outputs_with_grads), -len(self.alias_src) - 1)
        scope, xs = context.origin.inputs[-1], inputs[forward]
        sequences, initial = self._sequences_and_states(xs)
        require(all(0 <= at < len(xs) for at in self.param), "param is out of range")
        if "loop" not in context.state:
            context.state["loop"] = self._backward_loop(context.origin.inputs[forward], scope)
        steps, batch = xs[0].shape[:2]
        outside = {
            name: np.zeros((steps + 1, *self._row_shape(x, batch)[1:]), x.dtype)
            for name, x in initial.items()
        }
        for at, dy in zip(self.outputs_with_grads, inputs, strict=False):
            rows = outside[self.alias_src[at]][self.alias_offset[at] :]
            require(np.shape(dy) == rows.shape, f"the gradient of output {at} has the wrong shape")
            rows += dy
        of_sequences = [np.zeros_like(x) for x in sequences]
        of_params = [np.zeros_like(xs[at]) for at in self.param]
        of_states = {name: rows[:1] for name, rows in outside.items()}
        if steps:
            for at, zeros in enumerate(of_params):
                context.feed(f"{scope}/total/{at}", zeros)
            for name, rows in outside.items():
                context.feed(f"{scope}/zeros/{name}", np.zeros_like(rows[:1]))
                context.feed(f"{scope}/all/outside/{name}", rows[1:, None])
            context.run_net(context.state["loop"])
            of_params = [context.fetch(f"{scope}/total/{at}") for at in range(len(of_params))]
            of_states = {n: x + context.fetch(f"{scope}/final/{n}") for n, x in of_states.items()}
            of_sequences = [
                context.fetch(f"{scope}/gradient/{name}")[:, 0] if name in self._gives else zeros
                for name, zeros in zip(self._scanned, of_sequences, strict=True)
            ]
        of_initial = [
            of_states[name].sum((0, 1)) if x.ndim == 1 else of_states[name].reshape(x.shape)
            for name, x in initial.items()
        ]
        # Caffe2 asks for the first sequence's gradient only.
        count = self.output_count - len(of_params) - len(of_initial)
        return [*of_sequences[:count], *of_params, *of_initial]
