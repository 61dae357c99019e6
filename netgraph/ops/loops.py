"""Loops that count, carry values, walk along tensors and stack their results, as plain ops.

All of that is spelled out around a While, so whatever reads, watches or exports a net needs to
know that one kind of loop only.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from netgraph.ir.arguments import make_argument
from netgraph.ir.dataflow import Dataflow
from netgraph.proto import NetDef, OperatorDef, TensorProto


class Carried(NamedTuple):
    """The body reads `current`: first a copy of `initial`, and then what it left in `following`."""

    initial: str
    current: str
    following: str
    final: str


class Scanned(NamedTuple):
    """The body reads `current`: one slice of `source` after another, without the axis."""

    source: str
    current: str
    axis: int = 0
    reverse: bool = False


class Stacked(NamedTuple):
    """`result` gets each iteration's `element`, along a new axis. Without any, it gets `empty`."""

    element: str
    result: str
    empty: str
    axis: int = 0
    reverse: bool = False


class _Ops(list[OperatorDef]):
    def add(self, op_type: str, inputs: Sequence[str], *outputs: str, **args: Any) -> str:
        arguments = [make_argument(*each) for each in args.items()]
        self.append(OperatorDef(type=op_type, input=inputs, output=outputs, arg=arguments))
        return outputs[0]

    def integer(self, blob: str, value: int) -> str:
        return self.add("ConstantFill", [], blob, value=value, dtype=TensorProto.INT64)


def loop_ops(
    body: NetDef,
    fresh: Callable[[str], str],
    *,
    count: str = "",
    condition: str = "",
    again: str = "",
    iteration: str = "",
    carried: Sequence[Carried] = (),
    scanned: Sequence[Scanned] = (),
    stacked: Sequence[Stacked] = (),
) -> list[OperatorDef]:
    """The ops that run `body` until the first of these, which are all blobs, says to stop.

    `count` is an int64, and by default the length of what is `scanned`. `condition` is a bool for
    the first iteration, and the body leaves one in `again` for the next. It may read its number
    in `iteration`. `fresh` gives an unused name for a role.
    """
    before, step, after = _Ops(), _Ops(), _Ops()
    index, one = before.integer(iteration or fresh("iteration"), 0), before.integer(fresh("one"), 1)
    if scanned and not count:
        count = _longest(scanned, before, fresh)
    goes_on = fresh("goes_on")

    def test(ops: _Ops, flag: str) -> None:
        if count and flag:
            ops.add("And", [ops.add("LT", [index, count], fresh("within")), flag], goes_on)
        elif count:
            ops.add("LT", [index, count], goes_on)
        elif flag:
            ops.add("Copy", [flag], goes_on)
        else:
            ops.add("LT", [index, one], goes_on)  # true, as it comes before the first iteration

    test(before, condition)
    for each in carried:
        before.add("Copy", [each.initial], each.current)
        if each.final:
            after.add("Copy", [each.current], each.final)
    for source, current, axis, reverse in scanned:
        at = index
        if reverse:
            at = step.add("Sub", [before.integer(fresh("last"), -1), index], fresh("position"))
        step.add("Gather", [source, at], current, axis=axis, wrap_indices=True)
    step.extend(body.op)

    updated = [index, *(each.current for each in carried)]

    def held(blob: str) -> str:
        """A result may be one of the blobs that are about to change."""
        return step.add("Copy", [blob], fresh("held")) if blob in updated else blob

    elements, flag = [held(each.element) for each in stacked], held(again)
    for each, following in [(each, held(each.following)) for each in carried]:
        step.add("Copy", [following], each.current)
    step.add("Add", [index, one], index)
    if count or flag:
        test(step, flag)

    written = [*updated, goes_on]
    net = NetDef(name=body.name, op=step, external_output=[*elements, *written])
    inputs = [goes_on, *(each.empty for each in stacked), *Dataflow(net).needed()]
    if stacked:
        outputs = [*(each.result for each in stacked), *written]
        axes, backwards = [each.axis for each in stacked], [each.reverse for each in stacked]
        before.add("Loop", inputs, *outputs, loop_net=net, axes=axes, reverse=backwards)
    else:
        before.add("While", inputs, *written, loop_net=net)
    return [*before, *after]


def _longest(scanned: Sequence[Scanned], ops: _Ops, fresh: Callable[[str], str]) -> str:
    """If the lengths differ, the loop stops with an index out of range in the shortest."""
    lengths = []
    for each in scanned:
        shape = ops.add("Shape", [each.source], fresh("shape"))
        axis = ops.integer(fresh("axis"), each.axis)
        lengths.append(ops.add("Gather", [shape, axis], fresh("length"), wrap_indices=True))
    return lengths[0] if len(lengths) == 1 else ops.add("Max", lengths, fresh("length"))
