"""The walk over a net that is being exported: names, types and branches."""

import collections
from collections.abc import Collection, Iterator, Sequence

import onnx
from onnx import helper

from netgraph.compiler.instruction import Instruction, parse_net
from netgraph.compiler.lowering import Lowering
from netgraph.errors import BlobError, InputError, NetError, suggestion
from netgraph.ir.blob import all_ops
from netgraph.ir.declarations import Declaration
from netgraph.ir.graph import Value
from netgraph.ir.types import TensorType
from netgraph.onnx._builder import Builder, read_by
from netgraph.onnx._jobs import Job
from netgraph.onnx._tensors import value_info
from netgraph.ops.control import If
from netgraph.proto import NetDef
from netgraph.runtime.evaluation import run_graph


def _needed(
    instructions: Sequence[Instruction], wanted: Collection[str]
) -> Iterator[tuple[Instruction, list[str]]]:
    """From the last back, the ops that `wanted` depends on, each with its results that are used."""
    live = set(wanted)
    for each in reversed(instructions):
        if used := [name for name in dict.fromkeys(each.writes) if name in live]:
            yield each, used
            live.difference_update(used)
            live.update(each.reads)


def _overwritten_aliases(instructions: Sequence[Instruction]) -> Iterator[Instruction]:
    """The ops that write in place to storage that has two names, which ONNX cannot say."""
    shared: set[str] = set()
    for each in instructions:
        if shared.intersection(each.reads, each.writes):
            yield each
        shared.difference_update(each.writes)
        if each.op.shares_storage and each.reads[0] != each.writes[0]:
            shared.update((each.reads[0], each.writes[0]))


class Writer:
    """The last value of a blob takes its name, unless an input or a weight has that."""

    def __init__(self, job: Job) -> None:
        self._job, given = job, {**job.weights, **job.inputs}
        ops = all_ops(job.net_def)
        self.builder = Builder(job.weights, [*given, *(name for op in ops for name in op.output)])
        self.problems: dict[str, list[str]] = collections.defaultdict(list)
        types = self.builder.types
        types.update((name, TensorType(x.shape, x.dtype)) for name, x in given.items())
        self._lowering = Lowering("cpu", types.get, given.__getitem__, run_graph)
        self._values = {name: name for name in given}
        """The ONNX value that each blob holds at this point."""

    def graph(self) -> onnx.GraphProto:
        """Without inputs and weights yet. It is of no use if there are `problems`."""
        self._write(self._job.net_def, self._job.outputs, nested=False)
        if self.problems:
            return onnx.GraphProto()
        values = list(map(self._read, self._job.outputs))
        outputs = [
            value_info(value, Declaration(tensor.dtype, ("",) * tensor.ndim))
            for value, tensor in zip(values, map(self.builder.type_of, values), strict=True)
        ]
        nodes, needed = [], set(values)
        for node in reversed(self.builder.written):
            if not needed.isdisjoint(node.output):
                nodes.append(node)
                needed |= read_by([node])
        return helper.make_graph(nodes[::-1], self._job.net_def.name or "net", [], outputs)

    def _refuse(self, each: Instruction, problem: str) -> None:
        self.problems[f"{each.origin.op_type}: {problem}"].append(f"op {each.origin.position}")

    def _read(self, blob: str) -> str:
        if blob not in self._values:
            hint = suggestion(blob, self._values)
            raise BlobError(f"blob {blob!r} is no input and no weight.{hint}")
        return self._values[blob]

    def _write(self, net: NetDef, wanted: Collection[str], nested: bool) -> None:
        builder, instructions = self.builder, parse_net(net)
        for each in _overwritten_aliases(instructions):
            self._refuse(each, "it writes in place to a blob that has an Alias")
        steps, so_far = list(_needed(instructions, wanted))[::-1], NetDef()
        last_writer = {name: each for each, _ in steps for name in each.writes}
        for each, used in steps:
            with each.origin.blamed():
                inputs = list(map(self._read, each.origin.inputs))
            so_far.op.append(net.op[each.origin.position or 0])
            made = self._infer(each, inputs, used, None if nested else so_far)
            first_node, values = len(builder.written), self._convert(each, inputs, used)
            names = {
                blob: builder.names.fresh(blob)
                if nested or last_writer[blob] is not each or blob in self._job.given
                else blob
                for blob in values
            }
            builder.name_results(zip(values.values(), names.values(), strict=True), first_node)
            self._values.update(names)
            self._lowering.written.update(made)
            builder.types.update((name, made.get(blob)) for blob, name in names.items())

    def _infer(
        self, each: Instruction, inputs: list[str], used: list[str], so_far: NetDef | None
    ) -> dict[str, Value]:
        """Validate an op and find its outputs' types. If those depend on data, run the net so far."""
        lowering = self._lowering
        if not all(self.builder.types[value] for value in inputs):
            return {}
        try:
            if not isinstance(each.op, If) and lowering.add(each):
                return {blob: lowering.written[blob] for blob in used if blob in lowering.written}
        except InputError:
            if so_far is not None:  # a branch may be meant for inputs unlike the samples
                raise
        if so_far is None or self.problems:
            return {}
        values = self._job.run(self._job.inputs, used, so_far)
        return dict(zip(used, map(lowering.graph.constant, values), strict=True))

    def _convert(self, each: Instruction, inputs: list[str], used: list[str]) -> dict[str, str]:
        """The ONNX value of each blob that the op writes. A failure is noted, to be listed."""
        outputs, name = each.origin.outputs, each.origin.name or used[0]
        try:
            if isinstance(each.op, If):
                then_branch = self._branch(each.op.then_net, used)
                else_branch = self._branch(each.op.else_net or NetDef(), used)
                self.builder.begin(used[0], name)
                branches = {"then_branch": then_branch, "else_branch": else_branch}
                made = self.builder.nodes("If", inputs[0], outputs=len(used), **branches)
                return dict(zip(used, made, strict=True))
            self.builder.begin(used[0], name)
            values = dict(zip(outputs, each.op.to_onnx(self.builder, inputs), strict=False))
            if missing := [blob for blob in used if blob not in values]:
                raise NetError(f"its output {missing[0]!r} has no ONNX mapping")
            return values
        except NetError as error:
            self._refuse(each, str(error).splitlines()[0])
            return {blob: self.builder.node("Identity") for blob in used}

    def _branch(self, net: NetDef, results: list[str]) -> onnx.GraphProto:
        builder, lowering = self.builder, self._lowering
        outer = builder.written, self._values, lowering.written
        builder.written, self._values = [], dict(self._values)
        lowering.written = dict(lowering.written)
        try:
            self._write(net, results, nested=True)
            copies = [builder.node("Identity", self._read(blob)) for blob in results]
            outputs = list(map(helper.make_empty_tensor_value_info, copies))
            return helper.make_graph(builder.written, net.name or "branch", [], outputs)
        finally:
            builder.written, self._values, lowering.written = outer
