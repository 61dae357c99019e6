"""Branches and loops. Their nets run in the same workspace as the net around them."""

import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from netgraph.errors import NetError
from netgraph.ir.blob import all_ops, rename_in_net
from netgraph.ir.context import Context
from netgraph.ir.graph import Graph, Value
from netgraph.ir.operator import Effect, HostOperator, Operator, Sample
from netgraph.ir.registry import register
from netgraph.ir.types import BOOL, TensorType, require
from netgraph.ops.containers import joined
from netgraph.proto import NetDef


def _holds(condition: Any) -> bool:
    is_flag = isinstance(condition, np.ndarray) and condition.dtype == BOOL and condition.size == 1
    require(is_flag, "the condition must be one bool")
    return bool(condition)


class _Nesting(HostOperator):
    """The inputs and outputs only declare what the nested nets read and write."""

    in_place = None
    effects = Effect.STATE


@register("If")
class If(_Nesting):
    """Runs `then_net` if the condition is true, and otherwise `else_net`."""

    then_net: NetDef
    else_net: NetDef | None = None
    signature = "condition, read* -> written*"

    def run(self, context: Context, inputs: Sequence[Any]) -> Sequence[Any]:
        branch = self.then_net if _holds(inputs[0]) else self.else_net
        if branch is not None:
            context.run_net(branch)
        return ()


@register("While")
class While(_Nesting):
    """Runs `loop_net` for as long as the condition is true. `cond_net` runs before each test.

    Differentiating it sets `history`: the blobs in `carried` are then copied to names under that one
    as each iteration starts, and the blob itself gets the number of iterations.
    """

    loop_net: NetDef
    cond_net: NetDef | None = None
    history: str = ""
    carried: tuple[str, ...] = ()
    signature = "condition, read* -> written*"

    def run(self, context: Context, inputs: Sequence[Any]) -> Sequence[Any]:
        for _ in self._iterations(context):
            pass
        return ()

    @functools.cached_property
    def _written(self) -> set[str]:
        nets = [net for net in (self.loop_net, self.cond_net) if net is not None]
        return {name for net in nets for each in all_ops(net) for name in each.output}

    def _iterations(self, context: Context) -> Iterator[None]:
        """Pauses after each."""
        name = context.origin.inputs[0]
        can_change = name in self._written
        for iteration in itertools.count():
            if self.history:
                context.feed(self.history, np.int64(iteration))
                for blob in self.carried:
                    context.feed(f"{self.history}/{iteration}/{blob}", context.fetch(blob))
            if self.cond_net is not None:
                context.run_net(self.cond_net)
            if not _holds(context.fetch(name)):
                break
            require(can_change, f"it would never end, since its nets do not write {name!r}")
            context.run_net(self.loop_net)
            yield


@register("Loop")
class Loop(While):
    """A While that also stacks what each iteration leaves in `loop_net`'s first external outputs.

    `axes` has the new axis of each result, and `reverse` whether the last iteration comes first.
    If there is no iteration, the results are the inputs `empty`.
    """

    axes: tuple[int, ...] = ()
    reverse: tuple[bool, ...] = ()
    signature = "condition, empty*, read* -> stacked*, written*"

    def run(self, context: Context, inputs: Sequence[Any]) -> Sequence[Any]:
        names = self.loop_net.external_output[: len(self.axes)]
        counts = len(names), len(self.reverse), len(inputs) - 1
        require(min(counts) >= len(self.axes), "each of axes needs a blob, a reverse and an empty")
        rows = [[context.fetch(name) for name in names] for _ in self._iterations(context)]
        if not rows:
            return inputs[1 : 1 + len(names)]
        require(all(isinstance(x, np.ndarray) for x in rows[0]), "it stacks dense tensors only")
        columns = zip(zip(*rows, strict=True), self.axes, self.reverse, strict=False)
        return [joined(xs[::-1] if back else xs, axis, new_axis=True) for xs, axis, back in columns]


@register("WhileGradient")
class WhileGradient(_Nesting):
    """Runs `step_net` for each iteration that a While recorded, from the last to the first.

    Before each, the blobs in `restored` get the values that those in `carried` had then.
    """

    step_net: NetDef
    history: str
    carried: tuple[str, ...] = ()
    restored: tuple[str, ...] = ()
    signature = "read* -> written*"

    def run(self, context: Context, inputs: Sequence[Any]) -> Sequence[Any]:
        count = np.asarray(context.fetch(self.history))
        require(
            count.size == 1 and count.dtype.kind == "i", f"{self.history!r} is no While's history"
        )
        require(len(self.carried) == len(self.restored), "carried and restored differ in length")
        for iteration in reversed(range(count.item())):
            for blob, name in zip(self.carried, self.restored, strict=True):
                context.feed(name, context.fetch(f"{self.history}/{iteration}/{blob}"))
            context.run_net(self.step_net)
        return ()


@register("Do")
class Do(_Nesting):
    """Runs `net` on blobs of its own, apart from `inner_blobs`, which are the op's.

    `outer_blobs_idx` gives the position of each among the op's distinct inputs and outputs. The
    last input and output is a blob from CreateScope, under whose name the net's own blobs go.
    """

    net: NetDef
    inner_blobs: tuple[str, ...] = ()
    outer_blobs_idx: tuple[int, ...] = ()
    signature = "read*, scope -> written*, scope"
    has_private_names = True
    ignored_args = ("copy_external_blobs", "reuse_workspace")

    def run(self, context: Context, inputs: Sequence[Any]) -> Sequence[Any]:
        if "net" not in context.state:
            context.state["net"] = self.bound(context.origin.inputs, context.origin.outputs)
        context.run_net(context.state["net"])
        return ()

    def bound(self, inputs: Sequence[str], outputs: Sequence[str]) -> NetDef:
        """The net, under the names that its blobs have in the workspace."""
        outer = dict(enumerate(dict.fromkeys([*inputs[:-1], *outputs[:-1]])))
        positions = self.outer_blobs_idx
        if len(positions) != len(self.inner_blobs) or not outer.keys() >= set(positions):
            raise NetError("outer_blobs_idx must give one of its blobs for each of inner_blobs")
        shared = {name: outer[at] for name, at in zip(self.inner_blobs, positions, strict=True)}
        net = NetDef()
        net.CopyFrom(self.net)
        rename_in_net(net, lambda name: shared.get(name, f"{outputs[-1]}/{name}"))
        return net


@register("CreateScope")
class CreateScope(Operator):
    """An empty blob, which stands for the private blobs of a Do."""

    signature = "-> scope"

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        return [TensorType([0], BOOL)]

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        return [graph.constant([], BOOL)]

    def reference(self, *inputs: Any) -> Any:
        return np.empty(0, BOOL)

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        yield Sample()
