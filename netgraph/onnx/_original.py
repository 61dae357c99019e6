"""Which nodes of the model that a net was imported from can be written back as they were.

The model is translated again. A node is untouched if that gives the ops that the net still has,
whatever their blobs are now called. So no modifier has to say what it changed.
"""

import collections
import functools
from collections.abc import Collection, Hashable, Iterable, Mapping
from typing import NamedTuple

import numpy as np
import onnx

from netgraph.errors import FileError, NetError
from netgraph.ir.arguments import nested_nets
from netgraph.ir.blob import all_ops
from netgraph.ir.dataflow import Dataflow, is_probe
from netgraph.ir.origin import OnnxNode
from netgraph.ir.registry import parse_operator
from netgraph.ir.types import is_float
from netgraph.onnx import _fallback
from netgraph.onnx._builder import Builder
from netgraph.onnx._graphs import (
    constant_of,
    domain_of,
    given_to,
    names_within,
    opsets_of,
    reads_of,
    rename_reads,
    subgraphs_of,
    without,
)
from netgraph.onnx._reading import Stored, is_apart, named_tensors
from netgraph.onnx._schemas import NATIVE_OPSET, means_the_same, schema_of
from netgraph.onnx._source_net import SourceNet
from netgraph.onnx._tensors import DTYPE_OF_ELEMENT, declaration_of, store_in, type_of_array
from netgraph.onnx._translator import Part, Translator
from netgraph.proto import OperatorDef


class Untouched(NamedTuple):
    part: Part
    blobs: Mapping[str, str]
    """What the net now calls each blob of the node's ops."""


def _form_of(ops: Iterable[OperatorDef], blobs: dict[str, int]) -> list[Hashable]:
    """The ops with a number for each blob, which `blobs` collects."""

    def numbers(names: Iterable[str]) -> tuple[int, ...]:
        return tuple(blobs.setdefault(name, len(blobs)) for name in names)

    form: list[Hashable] = []
    for op in ops:
        if not is_probe(op):
            args = [a.name if a.HasField("n") else a.SerializeToString() for a in op.arg]
            form += [op.type, numbers(op.input), numbers(op.output), tuple(args)]
            for net in nested_nets(op):
                form += [tuple(_form_of(net.op, blobs)), numbers(net.external_output)]
    return form


def _renaming(old: Iterable[OperatorDef], new: Iterable[OperatorDef]) -> dict[str, str] | None:
    before, after = dict[str, int](), dict[str, int]()
    same = _form_of(old, before) == _form_of(new, after)
    return dict(zip(before, after, strict=True)) if same else None


def _same(a: np.ndarray | None, b: np.ndarray) -> bool:
    if a is None or (a.shape, a.dtype) != (b.shape, b.dtype):
        return False
    return a is b or a.tobytes() == b.tobytes()


class Original:
    def __init__(self, outline: onnx.ModelProto, job: SourceNet) -> None:
        self.outline, self._job = outline, job
        self.opset = opsets_of(outline).get("", NATIVE_OPSET)
        groups = collections.defaultdict(list)
        for op in job.net_def.op:
            if (node := OnnxNode.of(op)) and not is_probe(op):
                groups[node.position].append(op)
        self._stored = Stored(outline, self._current_values(groups))
        falls_back = any(op.type == _fallback.OP_TYPE for op in all_ops(job.net_def))
        try:
            self._translator = Translator(self._stored, falls_back)
        except FileError as error:
            raise NetError(
                f"The model that the net was imported from is damaged: {error}"
            ) from None
        self._translation = translation = self._translator.translation
        self.parts = {part.position: part for part in self._translator.parts}
        self._stale = {
            name
            for name, array in translation.initializers.items()
            if name in job.known_weights and not _same(job.known_weights[name], array)
        }
        """Weights that the outline holds other values for."""
        self._untouched: dict[int, Untouched] = {}
        for position, part in self.parts.items():
            blobs = _renaming(part.ops, groups[position]) if groups[position] else None
            if blobs is not None and self._has_its_own_weights(part, blobs):
                self._untouched[position] = Untouched(part, blobs)

    def _current_values(self, groups: Mapping[int, list[OperatorDef]]) -> dict[str, np.ndarray]:
        """Of the large tensors. The small ones are updated in the outline."""
        values, arrays = dict(self._job.known_weights), {}
        for position, node in enumerate(self.outline.graph.node):
            ops = groups.get(position, [])
            if is_apart(constant_of(node)) and len(ops) == 1 and not ops[0].input:
                values[node.output[0]] = parse_operator(ops[0]).reference()
        initializers = {each.name for each in self.outline.graph.initializer}
        for name, tensor in named_tensors(self.outline.graph):
            x, kind = values.get(name), (tuple(tensor.dims), DTYPE_OF_ELEMENT.get(tensor.data_type))
            if x is None or kind[1] is None or (x.shape, x.dtype) != kind:
                continue
            if is_apart(tensor):
                arrays[name] = x
            elif name in initializers:
                store_in(tensor, x)
        return arrays

    def _has_its_own_weights(self, part: Part, blobs: Mapping[str, str]) -> bool:
        """Those of its subgraphs, which are written back within it."""
        if not subgraphs_of(part.node):
            return True
        initializers, weights = self._translation.initializers, self._job.known_weights
        own = (blobs.keys() & initializers.keys()).difference(reads_of(part.node))
        return all(_same(weights.get(blobs[name]), initializers[name]) for name in own)

    def whole(self) -> onnx.ModelProto | None:
        """The model itself with today's weights, if that is still what the net computes."""
        job, graph, steps = self._job, self.outline.graph, Dataflow(self._job.net_def).steps
        if job.outputs != list(dict.fromkeys(each.name for each in graph.output)) or self._stale:
            return None
        if any(is_apart(t) and name not in self._stored.arrays for name, t in named_tensors(graph)):
            return None
        inputs = set(self._translator.inputs)
        for name in job.inputs.keys() - job.made_up:
            declared = declaration_of(self._translation.types.get(name))
            if name not in inputs or (declared and declared.dtype != job.inputs[name].dtype):
                return None
        live = set(job.outputs)
        for op, reads, writes in reversed(steps):
            if not live.isdisjoint(each.blob for each in writes):
                found = self._untouched.get(node.position) if (node := OnnxNode.of(op)) else None
                if found is None or any(old != new for old, new in found.blobs.items()):
                    return None
                live.difference_update(each.blob for each in writes)
                live.update(each.blob for each in reads)
        if not live <= inputs | self._translation.initializers.keys() or not inputs >= job.made_up:
            return None
        if list(self.parts) != sorted(self.parts):
            ordered = onnx.GraphProto(node=[part.node for part in self.parts.values()])
            del graph.node[:]
            graph.node.extend(ordered.node)
        return self._stored.whole()

    def untouched_in(self, opset: int) -> dict[int, Untouched]:
        """By position. In another opset, a node must also mean the same there."""
        kept = self._untouched.items()
        return {at: e for at, e in kept if opset == self.opset or self._holds(e.part, opset)}

    def _holds(self, part: Part, opset: int) -> bool:
        node = part.node
        if any((f.domain, f.name) == (node.domain, node.op_type) for f in self.outline.functions):
            return False  # a function has an opset of its own, which must agree with the model's
        is_same = means_the_same(node.op_type, opset, self.opset)
        if (domain_of(node) or is_same) and not subgraphs_of(node):
            return True
        try:
            return _renaming(part.ops, self._translator.again(part, opset).ops) is not None
        except FileError:
            return False

    def all_names(self) -> list[str]:
        graph = self.outline.graph
        made = (name for node in graph.node for name in (*node.output, *names_within(node)))
        return [*given_to(graph), *made]

    def write(
        self, kept: Untouched, builder: Builder, values: Mapping[str, str], taken: Collection[str]
    ) -> dict[str, str] | None:
        """Add the node, and give the value of each blob that it makes. None if it no longer fits.

        `values` has those of the blobs so far, and `taken` the blobs that the rest of the net needs.
        """
        (_, original, _, _), blobs = kept
        reads = reads_of(original)
        absorbed = [name for name in reads if name not in blobs]
        if not all(name in self._translation.constants for name in absorbed):
            return None
        if not all(blobs[name] in values for name in reads if name in blobs):
            return None
        names = {n: values[blobs[n]] for n in reads if n in blobs}
        for name in absorbed:
            names[name] = self._absorbed(name, original, names, builder, taken)
        node = without(original)
        rename_reads(node, names)
        node.output[:] = [name and builder.fresh(node.op_type) for name in original.output]
        made = {old: new for old, new in zip(original.output, node.output, strict=True) if old}
        for old, new in made.items():
            if old in self._translation.constants:
                builder.contents[new] = self._translation.constants[old]
            if kind := self._kind_of(old, names, builder):
                builder.kinds[new] = kind
        if is_apart(tensor := constant_of(node)) and tensor:
            store_in(tensor, builder.contents[node.output[0]])
        builder.written.append(node)
        # It may not be valid in this opset, or for the dtypes that it now has.
        if not builder.checks(len(builder.written) - 1):
            del builder.written[-1]
            return None
        return {blobs[old]: new for old, new in made.items() if old in blobs}

    def _absorbed(
        self,
        name: str,
        reader: onnx.NodeProto,
        names: Mapping[str, str],
        builder: Builder,
        taken: Collection[str],
    ) -> str:
        """A value for a constant input that the node's ops hold as an argument."""
        array = self._translation.constants[name]
        schema = schema_of(reader.op_type, "", builder.opset)
        dtype = builder.dtype_of(names.get(reader.input[0], "")) if reader.input else None
        if schema and dtype is not None and is_float(array.dtype) and name in reader.input:
            formal = schema.inputs[min(list(reader.input).index(name), len(schema.inputs) - 1)]
            if formal.type_str == schema.inputs[0].type_str:
                with np.errstate(over="ignore"):
                    array = array.astype(dtype)
        if _same(builder.value_of(name), array):
            return name
        if (
            name in taken
            or name in builder.kinds
            or not _same(self._translation.constants[name], array)
        ):
            return builder.constant(array)
        builder.kinds[name] = type_of_array(array)
        if (maker := self._constant_nodes.get(name)) and not is_apart(constant_of(maker)):
            builder.written.append(without(maker))
            builder.contents[name] = array
        else:
            builder.constants[name] = array
        return name

    @functools.cached_property
    def _constant_nodes(self) -> dict[str, onnx.NodeProto]:
        return {each.output[0]: each for each in self.outline.graph.node if constant_of(each)}

    def _kind_of(
        self, output: str, names: Mapping[str, str], builder: Builder
    ) -> onnx.TypeProto | None:
        """For where ONNX cannot infer it: as it was, if the types of the inputs are too."""
        before = self._translation.types
        for name, value in names.items():
            declared, now = declaration_of(before.get(name)), builder.dtype_of(value)
            if declared and (now is None or now != declared.dtype):
                return None
        return before.get(output)
