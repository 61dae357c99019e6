"""An ONNX model to a net: its inputs, outputs and weights, and what to do about what is lacking."""

import collections
import warnings
from collections.abc import Sequence

from onnx import GraphProto

from netgraph import core
from netgraph.errors import BlobError, FileError, NetError, NetgraphWarning, suggestion
from netgraph.ir.declarations import Declaration, declare_defaults, declare_inputs
from netgraph.ir.origin import OnnxNode
from netgraph.ir.pruning import drop_stand_ins, keep_ops_leading_to
from netgraph.onnx._problems import listing
from netgraph.onnx._reading import Source, label_of, read_stored
from netgraph.onnx._source import attach_outline, defaults_of
from netgraph.onnx._tensors import DTYPE_OF_ELEMENT, declaration_of, tensor_part
from netgraph.onnx._translator import Part, Translator
from netgraph.ops.containers import declare_containers
from netgraph.proto import NetDef

_ADVICE = (
    "A tensor before those can be had with --output NAME (`outputs=` in Python), and "
    "--fallback onnxruntime (`fallback=`) runs them there."
)


def import_model(
    source: Source, strict: bool, outputs: Sequence[str] | None, fallback: str | None
) -> core.Net:
    if fallback not in (None, "onnxruntime"):
        raise NetError(f"fallback must be 'onnxruntime' or None, not {fallback!r}.")
    stored, label = read_stored(source), label_of(source)
    try:
        translator = Translator(stored, fallback is not None)
    except (FileError, UnicodeError) as error:
        raise FileError(f"{label} is not valid ONNX: {error}") from None
    graph, parts = stored.outline.graph, translator.parts
    wanted = [each.name for each in graph.output] if outputs is None else list(outputs)
    net_def = _net_def(graph, translator, wanted)
    declare_defaults(net_def, defaults_of(stored.outline))
    for name in outputs or ():
        if name not in translator.translation.names:
            hint = suggestion(name, [blob for op in net_def.op for blob in op.output])
            raise BlobError(f"{label} has no tensor {name!r}.{hint}")
    heading = f"{label} uses what netgraph does not support:"
    if any(part.problems for part in parts):
        if not strict:
            warnings.warn(str(_refusal(heading, parts)), NetgraphWarning, stacklevel=3)
        elif not drop_stand_ins(net_def, wanted):
            if outputs is not None:
                keep_ops_leading_to(net_def, wanted)
            left = {node.position for op in net_def.op if (node := OnnxNode.of(op))}
            refusal = _refusal(heading, [part for part in parts if part.position in left])
            raise NetError(f"{refusal}\n{_ADVICE}" if fallback is None else str(refusal))
    if counts := collections.Counter(translator.fallen_back):
        listed = ", ".join(f"{count} {op_type}" for op_type, count in counts.items())
        notice = f"These nodes of {label} run in ONNX Runtime: {listed}."
        warnings.warn(notice, NetgraphWarning, stacklevel=3)

    attach_outline(net_def, stored.outline)
    net = core.Net(net_def, inplace=True)
    net.initializers.update(translator.translation.initializers)
    return net


def _refusal(heading: str, parts: Sequence[Part]) -> NetError:
    places = collections.defaultdict[str, list[str]](list)
    for what, where in dict.fromkeys(problem for part in parts for problem in part.problems):
        places[what].append(where)
    return listing(heading, places)


def _net_def(graph: GraphProto, translator: Translator, outputs: Sequence[str]) -> NetDef:
    translation = translator.translation
    net = NetDef(
        name=graph.name or "onnx_model",
        op=[op for part in translator.parts for op in part.ops],
        external_input=[*translator.inputs, *translation.initializers],
        external_output=outputs,
    )
    declared, sequences, optionals = {}, [], []
    for name in translator.inputs:
        if (kind := translation.types.get(name)) is None or name in translation.unusable:
            continue
        if kind.HasField("optional_type"):
            optionals.append(name)
            kind = kind.optional_type.elem_type
        if kind.HasField("sequence_type"):
            sequences.append(name)
        if (dtype := DTYPE_OF_ELEMENT.get(tensor_part(kind).elem_type)) is not None:
            declared[name] = declaration_of(kind) or Declaration(dtype, None)
    declare_inputs(net, declared)
    declare_containers(net, sequences, optionals)
    return net
