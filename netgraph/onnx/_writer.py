"""The walk over a net that is being exported: names, branches and loops."""

import collections
import contextlib
from collections.abc import Collection, Iterator, Mapping, Sequence

import numpy as np
import onnx
from onnx import TensorProto, helper

from netgraph.compiler.instruction import Instruction
from netgraph.errors import BlobError, NetError, suggestion
from netgraph.ir.blob import all_ops
from netgraph.ir.graph import Value
from netgraph.ir.origin import OnnxNode
from netgraph.ir.types import FLOAT32, HALVES, INT64, is_float
from netgraph.onnx._builder import Builder
from netgraph.onnx._graphs import leading_to
from netgraph.onnx._original import Original, Untouched
from netgraph.onnx._samples import SampleTypes
from netgraph.onnx._schemas import NATIVE_OPSET, means_the_same
from netgraph.onnx._source_net import SourceNet
from netgraph.onnx._steps import Step, grouped, needed, overwritten_aliases, steps_of
from netgraph.onnx._tensors import tensor_type, without_shape
from netgraph.ops.control import If, Loop, While
from netgraph.proto import NetDef


class Outdated(Exception):
    """A mapping needs a newer opset than the one being written."""


class Writer:
    """The last value of a blob takes its name, unless an input or a weight has that."""

    def __init__(
        self,
        job: SourceNet,
        inputs: Mapping[str, onnx.TypeProto],
        opset: int,
        original: Original | None,
    ) -> None:
        self._job, self._original = job, original
        self._untouched = original.untouched_in(opset) if original else {}
        self._given = {*job.weights, *inputs}
        reserved = [*self._given, *(name for op in all_ops(job.net_def) for name in op.output)]
        reserved += original.all_names() if original else []
        self.builder = builder = Builder(job.weights, reserved, opset)
        self.problems: dict[str, list[str]] = collections.defaultdict(list)
        self._samples = SampleTypes(job)
        builder.kinds.update(inputs)
        builder.types.update((name, self._samples.state.get(name)) for name in self._given)
        for each in self._untouched.values():
            builder.node_names.fresh(each.part.node.name)
        self._values = {name: name for name in self._given}
        """The ONNX value that each blob holds at this point."""

    def nodes(self) -> tuple[list[onnx.NodeProto], list[str]]:
        """And the values of the outputs. They are of no use if there are `problems`."""
        self._write(self._job.net_def, self._job.outputs, nested=False)
        outputs, written = list(map(self._read, self._job.outputs)), self.builder.written
        is_needed = leading_to(outputs, written)
        return [node for node, keep in zip(written, is_needed, strict=True) if keep], outputs

    def _refuse(self, each: Instruction, problem: str) -> None:
        self.problems[f"{each.origin.shown_type}: {problem}"].append(f"op {each.origin.number}")

    def _read(self, blob: str) -> str:
        if blob not in self._values:
            hint = suggestion(blob, self._values)
            raise BlobError(f"blob {blob!r} is no input and no weight.{hint}")
        return self._values[blob]

    def _write(self, net: NetDef, wanted: Collection[str], nested: bool) -> None:
        everything, so_far = steps_of(net), NetDef()
        for each in overwritten_aliases(everything):
            self._refuse(each, "it writes in place to a blob that has an Alias")
        steps = needed(everything, wanted)[0]
        last_writer = {name: step.instruction for step in steps for name in step.instruction.writes}

        def finish(group: Sequence[Step], values: Mapping[str, str], first_node: int) -> None:
            own = [step.instruction for step in group]
            names = {
                blob: self.builder.names.fresh(blob)
                if nested or blob in self._given or last_writer.get(blob, own[0]) not in own
                else blob
                for blob in values
            }
            self._name(values, names, first_node)

        def sample(step: Step) -> None:
            so_far.op.append(step.op)
            self._samples.step(
                step.instruction, step.used, None if nested or self.problems else so_far
            )

        taken = self._given.union(last_writer)
        for kept, group in grouped(steps, wanted, {} if nested else self._untouched):
            first_node = len(self.builder.written)
            if kept and (values := self._restored(kept, group, taken)) is not None:
                for step in group:
                    sample(step)
                finish(group, values, first_node)
                continue
            for step in group:
                with step.instruction.origin.blamed():
                    inputs = list(map(self._read, step.instruction.origin.inputs))
                first_node, before = len(self.builder.written), self._samples.state
                if isinstance(step.instruction.op, If | While):
                    values, inner = self._nesting(step, inputs)
                    self._samples.state = before
                    sample(step)
                    before.update((n, before.get(n) or inner.get(n)) for n in step.used)
                else:
                    sample(step)
                    values = self._converted(step, inputs)
                self._annotate(step, first_node)
                finish([step], values, first_node)

    def _name(self, values: Mapping[str, str], names: Mapping[str, str], first_node: int) -> None:
        builder = self.builder
        builder.name_results(zip(values.values(), names.values(), strict=True), first_node)
        self._values.update(names)
        for blob, name in names.items():
            sample = builder.types[name] = self._samples.state.get(blob)
            if sample and name not in builder.kinds:
                element = helper.np_dtype_to_tensor_dtype(sample.dtype)
                builder.kinds[name] = tensor_type(element, (None,) * sample.ndim)

    def _restored(
        self, kept: Untouched, group: Sequence[Step], taken: Collection[str]
    ) -> dict[str, str] | None:
        assert self._original is not None
        self.builder.begin(group[-1].used[0], "")
        values = self._original.write(kept, self.builder, self._values, taken)
        if values is None:
            self.builder.node_names.release(kept.part.node.name)
        return values

    def _annotate(self, step: Step, first_node: int) -> None:
        """What is written in place of a node keeps its notes."""
        origin = OnnxNode.of(step.op)
        if self._original and origin and (part := self._original.parts.get(origin.position)):
            for node in self.builder.written[first_node:] if part.node.name == step.op.name else ():
                node.metadata_props.extend(part.node.metadata_props)
                if part.node.doc_string:
                    node.doc_string = part.node.doc_string

    def _converted(self, step: Step, inputs: list[str]) -> dict[str, str]:
        """The ONNX value of each blob that the op writes. A failure is noted, to be listed."""
        builder, each, first_node = self.builder, step.instruction, len(self.builder.written)
        builder.begin(step.used[0], each.origin.name or step.used[0])
        dtypes = list(map(builder.dtype_of, inputs))
        try:
            values = self._mapped(step, inputs)
            is_valid = builder.checks(first_node)
            if not is_valid and any(e is not None and e in HALVES for e in dtypes):
                builder.undo(first_node)
                values = self._mapped_in_float32(step, inputs)
                is_valid = builder.checks(first_node)
        except NetError as error:
            self._refuse(each, str(error).splitlines()[0])
            return {blob: builder.node("Identity") for blob in step.used}
        self._require_current(is_valid, first_node)
        return values

    def _require_current(self, is_valid: bool, first_node: int) -> None:
        opset, nodes = self.builder.opset, self.builder.written[first_node:]
        is_valid &= all(means_the_same(node.op_type, opset, NATIVE_OPSET) for node in nodes)
        if opset < NATIVE_OPSET and not is_valid:
            raise Outdated

    def _mapped(self, step: Step, inputs: Sequence[str]) -> dict[str, str]:
        made = step.instruction.op.to_onnx(self.builder, inputs)
        values = dict(zip(step.instruction.origin.outputs, made, strict=False))
        if missing := [blob for blob in step.used if blob not in values]:
            raise NetError(f"its output {missing[0]!r} has no ONNX mapping")
        return values

    def _mapped_in_float32(self, step: Step, inputs: Sequence[str]) -> dict[str, str]:
        """As netgraph itself runs an op that does not take 16-bit floats."""
        builder, first_node = self.builder, len(self.builder.written)
        dtypes = [FLOAT32 if (each := builder.dtype_of(x)) is None else each for x in inputs]

        def widened(value: str) -> str:
            if (array := builder.value_of(value)) is not None:
                return builder.constant(array, FLOAT32)
            wide, sample = builder.node("Cast", value, to=FLOAT32), builder.types.get(value)
            builder.types[wide] = sample and sample.like(dtype=FLOAT32)
            return wide

        wide = [widened(x) if e in HALVES else x for x, e in zip(inputs, dtypes, strict=True)]
        builder.checks(first_node)
        values = self._mapped(step, wide)
        builder.checks(first_node)
        for blob, value in values.items():
            sample, dtype = self._samples.state.get(blob), builder.dtype_of(value)
            wanted = sample.dtype if sample else next(filter(is_float, dtypes))
            if wanted in HALVES and (sample or (dtype is not None and dtype == FLOAT32)):
                values[blob] = builder.node("Cast", value, to=wanted)
        return values

    # Branches and loops

    def _nesting(self, step: Step, inputs: list[str]) -> tuple[dict[str, str], Mapping]:
        """The values of the op's results, and their sample types as its nets leave them."""
        op, first_node = step.instruction.op, len(self.builder.written)
        self._samples.state = dict(self._samples.state)
        assert isinstance(op, If | While)
        values = self._branches(step, op, inputs[0]) if isinstance(op, If) else self._loop(step, op)
        self._require_current(True, first_node)
        return values, self._samples.state

    @contextlib.contextmanager
    def _inside(self, nodes: list[onnx.NodeProto], values: dict[str, str]) -> Iterator[None]:
        outer = self.builder.written, self._values
        self.builder.written, self._values = nodes, values
        try:
            yield
        finally:
            self.builder.written, self._values = outer

    def _subgraph(
        self, name: str, inputs: Sequence[str], nodes: list[onnx.NodeProto], results: Sequence[str]
    ) -> onnx.GraphProto:
        def described(value: str, kind: onnx.TypeProto | None) -> onnx.ValueInfoProto:
            return onnx.ValueInfoProto(name=value, type=kind)

        kinds = self.builder.kinds
        with self._inside(nodes, {}):
            copies = [self.builder.node("Identity", value) for value in results]
        made = [
            described(c, k and without_shape(k))
            for c, k in zip(copies, map(kinds.get, results), strict=True)
        ]
        return helper.make_graph(nodes, name, [described(e, kinds.get(e)) for e in inputs], made)

    def _nothing_like(self, value: str) -> str:
        """For a blob that a net may leave unwritten, which ONNX cannot say."""
        dtype = self.builder.dtype_of(value)
        return self.builder.constant([], FLOAT32 if dtype is None else dtype)

    def _results(
        self, blobs: Sequence[str], made: Sequence[str], like: Sequence[str]
    ) -> dict[str, str]:
        kinds = self.builder.kinds
        kinds.update(
            (a, without_shape(kinds[b])) for a, b in zip(made, like, strict=True) if b in kinds
        )
        return dict(zip(blobs, made, strict=True))

    def _branches(self, step: Step, op: If, condition: str) -> dict[str, str]:
        sides, before, after = [], self._samples.state, dict[str, Value | None]()
        for net in (op.then_net, op.else_net or NetDef()):
            nodes, values, self._samples.state = [], dict(self._values), dict(before)  # type: ignore[var-annotated]
            with self._inside(nodes, values):
                self._write(net, step.used, nested=True)
            sides.append((net.name or "branch", nodes, values))
            after |= {blob: each for blob, each in self._samples.state.items() if each}
        self._samples.state = after
        self.builder.begin(step.used[0], step.op.name or step.used[0])
        with self._inside([], sides[1][2] | sides[0][2]):
            either = list(map(self._read, step.used))
        first_name = self.builder.node_names.fresh(step.op.name or step.used[0])
        graphs = [
            self._subgraph(
                name,
                [],
                nodes,
                [
                    values.get(b) or self._nothing_like(v)
                    for b, v in zip(step.used, either, strict=True)
                ],
            )
            for name, nodes, values in sides
        ]
        self.builder.node_names.release(first_name)
        made = self.builder.nodes(
            "If", condition, outputs=len(step.used), then_branch=graphs[0], else_branch=graphs[1]
        )
        return self._results(step.used, made, either)

    def _loop(self, step: Step, op: While) -> dict[str, str]:
        builder, condition = self.builder, step.op.input[0]
        test = op.cond_net or NetDef()
        body = NetDef(op=[*op.loop_net.op, *test.op])
        count = len(op.axes) if isinstance(op, Loop) else 0
        elements, stacked = op.loop_net.external_output[:count], step.op.output[:count]
        steps = steps_of(body)
        written = {name for each in steps for name in each.instruction.writes}
        wanted = {condition, *elements, *written.intersection(step.used)}
        while not (earlier := written & needed(steps, wanted)[1]) <= wanted:
            wanted |= earlier
        self._write(test, needed(steps, wanted)[1] | wanted, nested=True)
        kept = written.intersection(step.used) | (earlier & self._values.keys())
        carried = sorted(kept)

        builder.begin(step.used[0], step.op.name or step.used[0])
        inputs = [builder.fresh(role) for role in ("iteration", "condition")]
        builder.kinds[inputs[0]] = tensor_type(TensorProto.INT64, ())
        builder.kinds[inputs[1]] = tensor_type(TensorProto.BOOL, ())
        nodes: list[onnx.NodeProto] = []
        values = dict(self._values)
        for blob in carried:
            inputs.append(builder.names.fresh(blob))
            if blob in values:
                builder.types[inputs[-1]] = builder.types.get(values[blob])
                if kind := builder.kinds.get(values[blob]):
                    builder.kinds[inputs[-1]] = without_shape(kind)
                values[blob] = inputs[-1]
        with self._inside(nodes, values):
            self._write(body, {condition, *elements, *carried}, nested=True)
            results = list(map(self._read, [condition, *carried, *elements]))

        builder.begin(step.used[0], step.op.name or step.used[0])
        finals = results[1 : 1 + len(carried)]
        initial = [
            self._values.get(b) or self._nothing_like(v)
            for b, v in zip(carried, finals, strict=True)
        ]
        graph = self._subgraph(op.loop_net.name or "body", inputs, nodes, results)
        first = self._read(condition)
        made = builder.nodes("Loop", "", first, *initial, outputs=len(results) - 1, body=graph)
        found = self._results([*carried, *stacked], made, results[1:])
        if isinstance(op, Loop):
            for blob, element, axis, back in zip(
                stacked, results[1 + len(carried) :], op.axes, op.reverse, strict=False
            ):
                try:
                    found[blob] = self._arranged(found[blob], element, axis, back)
                except NetError as error:
                    self._refuse(step.instruction, str(error))
        return found

    def _arranged(self, stack: str, element: str, axis: int, reverse: bool) -> str:
        """ONNX's Loop stacks along the first axis, in order."""
        builder = self.builder
        if reverse:
            bounds = (builder.constant([n], INT64) for n in (-1, np.iinfo(INT64).min, 0, -1))
            stack = builder.node("Slice", stack, *bounds)
        if axis:
            rest = list(range(1, builder.type_of(element).ndim + 1))
            axis %= len(rest) + 1
            stack = builder.node("Transpose", stack, perm=[*rest[:axis], 0, *rest[axis:]])
        return stack
