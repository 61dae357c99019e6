"""A net to an ONNX model: the inputs, the weights and the opset around its nodes."""

import contextlib
from collections.abc import Mapping, Sequence

import numpy as np
import onnx
from onnx import GraphProto, ModelProto, ValueInfoProto, helper, version_converter

import netgraph
from netgraph.errors import NetError
from netgraph.ir.declarations import Declaration, declared_inputs
from netgraph.onnx._builder import Builder
from netgraph.onnx._graphs import opsets_of, reads_of, without
from netgraph.onnx._original import Original
from netgraph.onnx._problems import listing
from netgraph.onnx._schemas import MOST_ELEMENTS_FOR_INFERENCE, NATIVE_OPSET
from netgraph.onnx._source import defaults_of, outline_of
from netgraph.onnx._source_net import SourceNet
from netgraph.onnx._tensors import DATA_FIELDS, declaration_of, store_in, type_of_array, value_info
from netgraph.onnx._writer import Outdated, Writer

_FIRST_IR_WITH_PLAIN_WEIGHTS = 4


def export_model(job: SourceNet, opset: int | None) -> ModelProto:
    outline = outline_of(job.net_def)
    original = None if outline is None else Original(outline, job)
    if original and opset in (None, original.opset):
        if model := original.whole():
            return model
        with contextlib.suppress(Outdated):
            return _written(job, original.opset, original, None)
    return _written(job, NATIVE_OPSET, original, opset)


def _written(
    job: SourceNet, opset: int, original: Original | None, converted_to: int | None
) -> ModelProto:
    source = original.outline if original else ModelProto()
    inputs = _inputs(job, source.graph)
    writer = Writer(job, {each.name: each.type for each in inputs}, opset, original)
    nodes, outputs = writer.nodes()
    if writer.problems:
        raise listing("The net cannot be exported to ONNX:", writer.problems)
    model, builder = _shell(source, job, opset, nodes), writer.builder
    read = {name for node in nodes for name in reads_of(node)}.union(outputs)
    graph, declared = model.graph, {each.name: each for each in source.graph.output}
    graph.node.extend(nodes)
    graph.input.extend(each for each in inputs if each.name in job.inputs or each.name in read)
    graph.output.extend(_output(value, builder, declared.get(value)) for value in outputs)
    made = read.union(*(node.output for node in nodes))
    graph.value_info.extend(
        each
        for each in source.graph.value_info
        if each.name in made and _still_holds(each, builder)
    )

    # The large weights stand as inputs until ONNX's own tools, which stop at 2 GiB, are done.
    weights = {name: each for name, each in builder.constants.items() if name in read}
    large = {name: x for name, x in weights.items() if x.size > MOST_ELEMENTS_FOR_INFERENCE}
    _add_weights(graph, {name: x for name, x in weights.items() if name not in large}, source)
    count = len(graph.input)
    graph.input.extend(
        ValueInfoProto(name=name, type=type_of_array(x)) for name, x in large.items()
    )
    inferred = onnx.shape_inference.infer_shapes(model, data_prop=not original).graph.output
    for output, known in zip(graph.output, inferred, strict=True):
        if output != declared.get(output.name):
            output.CopyFrom(known)
    if converted_to not in (None, opset):
        model = _converted(model, converted_to)
    del model.graph.input[count:]
    _add_weights(model.graph, large, source)
    defaults = defaults_of(source) & weights.keys()
    model.graph.input.extend(
        each for each in source.graph.input if each.name in defaults and _still_holds(each, builder)
    )
    return model


def _shell(
    source: ModelProto, job: SourceNet, opset: int, nodes: Sequence[onnx.NodeProto]
) -> ModelProto:
    """A model with an empty graph, and whatever its source said of itself."""
    model = without(source, "graph", "opset_import", "training_info")
    if not source.HasField("graph"):
        model.producer_name, model.producer_version = "netgraph", netgraph.__version__
    opsets = dict.fromkeys((each.domain for each in nodes if each.domain != "ai.onnx"), 1)
    opsets |= opsets_of(source) | {"": opset}
    if opset != opsets_of(source).get(""):
        del model.functions[:]
    model.opset_import.extend(helper.make_opsetid(*each) for each in opsets.items())
    least = helper.find_min_ir_version_for([helper.make_opsetid("", opset)], ignore_unknown=True)
    model.ir_version = max(model.ir_version, least, _FIRST_IR_WITH_PLAIN_WEIGHTS)
    rebuilt = ("node", "initializer", "sparse_initializer", "input", "output", "value_info")
    model.graph.CopyFrom(without(source.graph, *rebuilt))
    model.graph.name = source.graph.name or job.net_def.name or "net"
    return model


def _inputs(job: SourceNet, source: GraphProto) -> list[ValueInfoProto]:
    declared, batched = declared_inputs(job.net_def), job.batched_inputs()
    weights = {each.name for each in source.initializer}
    known = {each.name: each for each in source.input if each.name not in weights}
    inputs = {
        n: known[n] for n in job.net_def.external_input if n in known and n not in job.weights
    }
    for name, x in job.inputs.items():
        free = ("batch", *x.shape[1:]) if name in batched else x.shape
        wanted = Declaration(x.dtype, declared[name].shape if name in declared else free)
        if name in known and declaration_of(known[name].type) in (None, wanted):
            inputs[name] = known[name]
        else:
            inputs[name] = value_info(name, wanted)
    return list(inputs.values())


def _still_holds(described: ValueInfoProto, builder: Builder) -> bool:
    """A modifier may have changed the tensor's type."""
    before, dtype = declaration_of(described.type), builder.dtype_of(described.name)
    if before is None or dtype is None:
        return before is None
    sample = builder.types.get(described.name)
    if sample is None or before.shape is None:
        return dtype == before.dtype
    pairs = zip(before.shape, sample.shape, strict=False)
    fits = len(before.shape) == sample.ndim and all(a == b or isinstance(a, str) for a, b in pairs)
    return fits and dtype == before.dtype


def _output(value: str, builder: Builder, declared: ValueInfoProto | None) -> ValueInfoProto:
    if declared and (_still_holds(declared, builder) or builder.dtype_of(value) is None):
        return declared
    if sample := builder.types.get(value):
        return value_info(value, Declaration(sample.dtype, ("",) * sample.ndim))
    return ValueInfoProto(name=value, type=builder.kinds.get(value))


def _add_weights(graph: GraphProto, weights: Mapping[str, np.ndarray], source: ModelProto) -> None:
    notes = {each.name: each for each in source.graph.initializer}
    for name, array in weights.items():
        tensor = graph.initializer.add(name=name)
        if name in notes:
            tensor.CopyFrom(without(notes[name], *DATA_FIELDS))
        store_in(tensor, array)


def _converted(model: ModelProto, opset: int) -> ModelProto:
    try:
        converted = version_converter.convert_version(model, opset)
        least = helper.find_min_ir_version_for(converted.opset_import, ignore_unknown=True)
        converted.ir_version = max(least, _FIRST_IR_WITH_PLAIN_WEIGHTS)
        onnx.checker.check_model(converted)
    except Exception as error:  # the converter raises several kinds, with no common base
        reason = str(error).strip().partition("\n")[0].rpartition("failed: ")[2]
        raise NetError(
            f"The net cannot be written at opset {opset}: {reason} Opset {NATIVE_OPSET} will do."
        ) from None
    return converted
