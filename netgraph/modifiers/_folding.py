"""Folding batch normalization into the weights before it."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from netgraph import core
from netgraph.errors import NetError, RunError
from netgraph.io.fills import add_fills
from netgraph.ir.dataflow import Write
from netgraph.ir.registry import OPERATORS, parse_quietly
from netgraph.modifiers._base import NetModifier, as_net, restored_on_error
from netgraph.modifiers._deployment import forget_unused, remove_from_init_net
from netgraph.modifiers._editor import NetEditor
from netgraph.modifiers._weights import loaded_weights, randomly_filled
from netgraph.ops.conv.layers import Conv
from netgraph.ops.matmul.dense import FC
from netgraph.ops.vision.conv_transpose import ConvTranspose
from netgraph.proto import OperatorDef
from netgraph.workspace import Workspace


class _Pair(NamedTuple):
    layer: OperatorDef
    norm: OperatorDef


def _parsed(op: OperatorDef) -> Any:
    """Untyped, since callers read the arguments of the op type that they have checked for."""
    return parse_quietly(op)


def _loaded(net: core.Net, init_net: core.Net | None) -> Workspace:
    workspace = Workspace()
    for name, value in loaded_weights(net, init_net).items():
        workspace.feed_blob(name, value)
    return workspace


def _foldable(result: Write, outputs: Any) -> _Pair | None:
    def is_constant(write: Write) -> bool:
        return write.op is None and write.is_last

    def is_private(write: Write) -> bool:
        fetched = write.is_last and write.blob in outputs
        return len(write.readers) == 1 and not (fetched or write._is_pinned)

    norm = result.op
    if norm is None or norm.type != "SpatialBN" or not _parsed(norm).is_test:
        return None
    between, *statistics = result.sources
    layer = between.op
    if layer is None or between._after.net is not result._after.net:
        return None
    if OPERATORS.get(layer.type) not in (Conv, ConvTranspose, FC):
        return None
    weights, settings = between.sources[1:], _parsed(layer)
    if isinstance(settings, FC):
        channels_agree = (settings.axis, settings.axis_w) == (1, 1)
    else:
        channels_agree = settings.order == _parsed(norm).order
    constant = all(map(is_constant, [*weights, *statistics]))
    if channels_agree and constant and all(map(is_private, [between, *weights])):
        return _Pair(layer, norm) if result.blob == norm.output[0] else None
    return None


def _factor_per_weight(layer: OperatorDef, weight: np.ndarray, factor: np.ndarray) -> np.ndarray:
    """Each output channel's factor, shaped to multiply the weights that make that channel."""
    spatial, settings = (1,) * (weight.ndim - 2), _parsed(layer)
    if isinstance(settings, FC) and not settings.outputs_first:
        return factor.reshape(weight.shape[1:])
    if not isinstance(settings, ConvTranspose):
        return factor.reshape(len(weight), 1, *spatial)
    # The weight is [inputs, outputs per group, ...], and a group's inputs are consecutive.
    rows = factor.reshape(settings.group, -1).repeat(len(weight) // settings.group, axis=0)
    shape = (*spatial, -1) if settings.order == "NHWC" else (-1, *spatial)
    return rows.reshape(len(weight), *shape)


def _folded(pair: _Pair, values: Workspace) -> tuple[np.ndarray, np.ndarray]:
    weight, *biases = map(values.fetch_blob, pair.layer.input[1:])
    scale, shift, mean, variance = (values.fetch_blob(n).astype(float) for n in pair.norm.input[1:])
    try:
        with np.errstate(all="ignore"):
            factor = scale / np.sqrt(variance + _parsed(pair.norm).epsilon)
            bias = ((biases[0].ravel() if biases else 0) - mean) * factor + shift
            folded = weight * _factor_per_weight(pair.layer, weight, factor)
            return folded.reshape(weight.shape).astype(weight.dtype), bias.astype(weight.dtype)
    except ValueError:
        names = f"{pair.layer.input[1]!r} and {pair.norm.input[1]!r}"
        raise NetError(f"The shapes of {names} do not fit together.") from None


class FoldBatchNorm(NetModifier):
    """Folds each test-mode SpatialBN into the Conv, ConvTranspose or FC before it.

    The weights are changed where they are kept: in `init_net`, or in the net's own initializers. A
    fold is left out if the value between has another reader, or the weight or bias is shared.
    `verify_on` maps inputs to sample arrays; the outputs must then agree before and after, to
    `tolerance` of their largest magnitude. `folded` is the number of folds that the last call made.
    """

    def __init__(self, verify_on: Mapping[Any, Any] | None = None, tolerance: float = 1e-3) -> None:
        self._inputs, self._tolerance = verify_on, tolerance
        self.folded = 0

    def modify_net(self, net: Any, init_net: Any = None, *args: Any, **kwargs: Any) -> None:
        nets = as_net(net), None if init_net is None else as_net(init_net)
        before = self._outputs(*nets)
        with restored_on_error(*nets):
            self._fold_all(NetEditor(*nets))
            for name, after in self._outputs(*nets).items():
                reach = np.abs(before[name][np.isfinite(before[name])]).max(initial=0)
                if not np.allclose(after, before[name], 0, self._tolerance * reach, equal_nan=True):
                    change = np.abs(after - before[name]).max()
                    raise RunError(f"Folding changed {name!r} by {change:.3g}, so it was undone.")

    def _outputs(self, net: core.Net, init_net: core.Net | None) -> dict[str, np.ndarray]:
        if self._inputs is None or not net.Proto().op:
            return {}
        workspace, proto = _loaded(net, init_net), net.Proto()
        for name, value in self._inputs.items():
            workspace.feed_blob(name, value)
        workspace.run_net_once(proto)
        names = proto.external_output or proto.op[-1].output[:1]
        return {name: workspace.fetch_blob(name).astype(float) for name in names}

    def _fold_all(self, editor: NetEditor) -> None:
        net, init_net = editor.net, editor.init_net
        pairs = [pair for w in editor.writes if (pair := _foldable(w, net.Proto().external_output))]
        self.folded = 0
        if not pairs:
            return
        values, changed, spare = _loaded(net, init_net), dict[str, np.ndarray](), []
        _require_weights(pairs, values, init_net)
        for layer, norm in pairs:
            weight, bias = _folded(_Pair(layer, norm), values)
            if not (np.isfinite(weight).all() and np.isfinite(bias).all()):
                continue  # so that the fault stays where it is
            if len(layer.input) == 2:
                layer.input.append(editor.new_name(f"{layer.input[1]}_bias"))
                net.AddExternalInput(layer.input[2])
            changed |= {layer.input[1]: weight, layer.input[2]: bias}
            spare += norm.input[1:]
            _bypass(editor, layer, norm)
            self.folded += 1
        editor.commit()
        if init_net is None or net.initializers:
            net.initializers.update(changed)
        else:
            init = init_net.Proto()
            declared = list(init.external_output)
            remove_from_init_net(init, changed, net.Proto())
            add_fills(init, changed)
            init.external_output[:] = dict.fromkeys([*declared, *changed] if declared else ())
        forget_unused(editor, spare)


def _require_weights(pairs: list[_Pair], values: Workspace, init_net: core.Net | None) -> None:
    random = randomly_filled(init_net)
    for name in (name for pair in pairs for op in pair for name in op.input[1:]):
        if not values.has_blob(name):
            raise NetError(f"FoldBatchNorm needs the value of {name!r}: give it the init net.")
        if name in random:
            raise NetError(
                f"The init net fills {name!r} at random. FoldBatchNorm needs the trained weights: "
                "export them, or put them in net.initializers and give no init net."
            )


def _bypass(editor: NetEditor, layer: OperatorDef, norm: OperatorDef) -> None:
    """Have the layer write the norm's result, unless that name is in use until then."""
    (_, start), (_, stop) = editor._place_of(layer), editor._place_of(norm)
    result = norm.output[0]
    adjacent = stop == start + 1
    if result == layer.output[0] or (adjacent and result not in layer.input):
        layer.output[0] = result
    else:
        editor.insert_before(norm, "Copy", layer.output[0], result)
    editor.remove(norm)
