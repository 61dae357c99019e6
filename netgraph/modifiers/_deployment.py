"""Modifiers that leave out what a deployed net does not need."""

import contextlib
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from netgraph import core
from netgraph.errors import NetError, NetgraphError
from netgraph.ir.arguments import make_argument, nested_nets
from netgraph.ir.blob import all_ops, patterns_of
from netgraph.ir.declarations import Declaration, declare_inputs, declared_inputs
from netgraph.ir.registry import HINTS, OPERATORS, argument_fields
from netgraph.ir.types import FLOAT32, TensorType
from netgraph.modifiers._base import NetModifier
from netgraph.modifiers._editor import NetEditor
from netgraph.proto import NetDef, OperatorDef
from netgraph.runtime.shapes import infer_ops

_DEVICE_COPIES = ("CopyCPUToGPU", "CopyGPUToCPU", "CopyFromCPUInput", "EnsureCPUOutput")
_TRIAL_EXTENTS = (32, 64)


def _keep(items: Any, wanted: Any) -> None:
    for position in reversed(range(len(items))):
        if not wanted(position, items[position]):
            del items[position]


def _names_read(net: NetDef) -> set[str]:
    return {name for op in all_ops(net) for name in op.input}.union(net.external_output)


def remove_from_init_net(init: NetDef, names: Collection[str], net: NetDef) -> None:
    """Drop the ops that make these blobs, and those that only served them and not `net`."""
    gone, still_read, used = set(names), set[str](), _names_read(net)
    for position in reversed(range(len(init.op))):
        op = init.op[position]
        if op.output and gone.issuperset(op.output) and still_read.isdisjoint(op.output):
            gone.update(set(op.input) - used)
            del init.op[position]
        else:
            still_read.update(op.input)
    made = {name for op in init.op for name in op.output}
    _keep(init.external_output, lambda _, name: name in made or name not in gone)


def forget_unused(editor: NetEditor, names: Collection[str]) -> None:
    """Of these blobs, undeclare and stop initialising those that no op reads any more."""
    net = editor.net.Proto()
    unused = set(names) - _names_read(net)
    _keep(net.external_input, lambda _, name: name not in unused)
    for name in unused:
        editor.net.initializers.pop(name, None)
    if editor.init_net is not None:
        remove_from_init_net(editor.init_net.Proto(), unused, net)


def _strip(net: NetDef) -> None:
    for field in ("type", "num_workers", "partition_info"):
        net.ClearField(field)  # type: ignore[arg-type]
    holders: list[Any] = [net, *net.op]
    for holder in holders:
        option = holder.device_option
        seed = option.random_seed if option.HasField("random_seed") else None
        holder.ClearField("device_option")
        if seed is not None:
            holder.device_option.random_seed = seed
    for op in net.op:
        op.ClearField("engine")
        if op.type in _DEVICE_COPIES:
            op.type = "Copy"
        known: Any = OPERATORS.get(op.type)
        hints = HINTS.difference(argument_fields(known) if known else (), ["order"])
        _keep(op.arg, lambda _, arg, hints=hints: arg.name not in hints)
        for inner in nested_nets(op):
            _strip(inner)


class StripDeviceState(NetModifier):
    """Removes device marks, engines and tuning hints, from the init net too. Random seeds stay."""

    def edit(self, editor: NetEditor) -> None:
        for net in filter(None, (editor.net, editor.init_net)):
            _strip(net.Proto())


def _switch_to_inference(op: OperatorDef) -> None:
    if op.type in ("Dropout", "SpatialBN"):
        _keep(op.arg, lambda _, arg: arg.name != "is_test")
        op.arg.append(make_argument("is_test", 1))
        del op.output[1:]


def _declarations_of(net: core.Net, names: Sequence[str]) -> dict[str, Declaration]:
    """Of blobs inside a net that declares its inputs. An axis is free if it follows a free one."""
    declared, weights = declared_inputs(net.Proto()), net.initializers
    dense = {
        name: x for name, x in weights.items() if isinstance(x, np.ndarray) and x.dtype != object
    }
    found: dict[str, list[TensorType]] = {name: [] for name in names if name not in declared}
    for extent in _TRIAL_EXTENTS if found else ():
        types = {name: TensorType(x.shape, x.dtype) for name, x in dense.items()}
        types |= {name: TensorType(d.sample_shape(extent), d.dtype) for name, d in declared.items()}
        made = {name: types.get(name) for name in found}
        with contextlib.suppress(NetgraphError):  # later ops may refuse these extents
            for op in infer_ops(net.Proto(), types, dense):
                made.update(zip(op.origin.outputs, op.outputs, strict=True))
        for name in found:
            found[name] += filter(None, [made[name]])

    def declaration(seen: list[TensorType]) -> Declaration:
        if len(seen) < len(_TRIAL_EXTENTS) or len({each.ndim for each in seen}) > 1:
            return Declaration(seen[0].dtype if seen else FLOAT32, None)
        axes = zip(*(each.shape for each in seen), strict=True)
        return Declaration(
            seen[0].dtype, tuple(int(a[0]) if len(set(a)) == 1 else "" for a in axes)
        )

    return {name: declaration(found[name]) if name in found else declared[name] for name in names}


class ExtractInference(NetModifier):
    """Keeps only the ops that `outputs` need, in test mode, and only their weights.

    `inputs` are blobs that will be fed, so that what makes them can go too. Those of the net's
    own inputs that the rest still needs stay, after them.
    """

    def __init__(self, outputs: Any, inputs: Any = ()) -> None:
        self._outputs, self._inputs = patterns_of(outputs), patterns_of(inputs)
        if not self._outputs:
            raise NetError("ExtractInference needs at least one output.")

    def edit(self, editor: NetEditor) -> None:
        net = editor.net.Proto()
        outputs, inputs = (
            list(dict.fromkeys(write.blob for write in editor.select(blobs, last=True)))
            for blobs in (self._outputs, self._inputs)
        )
        before = editor.net.UsedBlobNames().union(editor.net.initializers)
        declared = declared_inputs(net)
        declared = declared and _declarations_of(editor.net, inputs) | declared
        kept = set(core.get_op_ids_in_path(*core.get_ssa(net), inputs, outputs))
        for write in editor.select(inputs, last=True):
            if (
                write.op is not None
                and write.blob in write.op.output
                and write.blob not in write.op.input
            ):
                # The op may stay for another of its outputs, and must not write over what is fed.
                slot = list(write.op.output).index(write.blob)
                write.op.output[slot] = editor.new_name(f"{write.blob}_unused")
        if any(net.op[position].is_gradient_op for position in kept):
            raise NetError(f"The last values of {outputs} depend on the net's backward pass.")
        _keep(net.op, lambda position, _: position in kept)
        net.external_output[:] = outputs
        read = _names_read(net)
        for op in all_ops(net):
            if read.isdisjoint(set(op.output[1:]).difference(op.input)):
                _switch_to_inference(op)
            if op.type == "SoftmaxWithLoss" and read.isdisjoint(op.output[1:]):
                op.type = "Softmax"
                del op.input[1:], op.output[1:]
                _keep(op.arg, lambda _, arg: arg.name == "axis")
        ssa, versions = core.get_ssa(net)
        kept = set(core.get_op_ids_in_path(ssa, versions, (), outputs))
        _keep(net.op, lambda position, _: position in kept)
        needed = core.get_undefined_blobs(core.get_ssa(net)[0])
        net.external_input[:] = dict.fromkeys([*inputs, *net.external_input, *sorted(needed)])
        editor.net._output_record = None
        if editor.init_net is not None:
            before |= editor.init_net.UsedBlobNames()
        forget_unused(editor, before)
        if declared:
            declare_inputs(
                net, {n: each for n, each in declared.items() if n in net.external_input}
            )
