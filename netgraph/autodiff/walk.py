"""The walk from the last op to the first, which sums each blob's gradient over its readers."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NoReturn

from netgraph.autodiff.loops import Iteration
from netgraph.autodiff.names import Gradient, GradientNames, blobs_of
from netgraph.autodiff.rules import USER_RULES, Rule, named
from netgraph.errors import GradientError
from netgraph.ir.backward import Backward, GradientSlice
from netgraph.ir.blob import BlobReference
from netgraph.ir.dataflow import Dataflow, Write, is_probe
from netgraph.ir.origin import Origin
from netgraph.proto import NetDef, OperatorDef

Seeds = Mapping[str, Gradient | None]
"""{output: the blob that holds its gradient}. None marks a loss, whose gradient is all ones."""


def seeds_of(ys: Any) -> Seeds:
    """From a loss, a list of losses, or {output: its gradient}."""
    if isinstance(ys, Mapping):
        return {str(y): named(dy) for y, dy in ys.items()}
    losses = list(ys) if isinstance(ys, Iterable) and not isinstance(ys, str) else [ys]
    if not all(isinstance(y, str | BlobReference) for y in losses):
        raise GradientError(f"Give a list of losses or {{output: its gradient}}, not {ys!r:.80}.")
    return dict.fromkeys(map(str, losses))


def backward_pass(
    ops: Sequence[OperatorDef],
    seeds: Seeds,
    skip: int = 0,
    mark_all: bool = True,
    side_results: bool = True,
) -> tuple[list[OperatorDef], dict[str, Gradient]]:
    """The gradient ops, and {blob: its gradient}. A name written twice has its first value's.

    Without `mark_all`, only the ops of built-in rules are sure to have `is_gradient_op`. Without
    `side_results`, the gradient of an output such as a saved mean is passed over.
    """
    walk = _Walk(list(ops), GradientNames(), side_results=side_results)
    for op, reads, writes in walk.steps:
        if not op.is_gradient_op:
            walk.names.protect(_blobs([*reads, *writes]))
    for seed in seeds.values():
        walk.names.protect(blobs_of(seed))
    walk.refuse_idle_stops(seeds)
    walk.run(seeds, skip)
    for op in walk.added if mark_all else ():
        op.is_gradient_op = True
    return walk.added, walk.gradients


def _blobs(values: Iterable[Write]) -> list[str]:
    return [value.blob for value in values]


class _Walk:
    """`later_writer` names the op, after all of these, that overwrites a blob."""

    def __init__(
        self,
        ops: list[OperatorDef],
        names: GradientNames,
        later_writer: Callable[[str], Origin | None] = lambda name: None,
        side_results: bool = True,
    ) -> None:
        self.ops, self.names, self.later_writer = ops, names, later_writer
        self.side_results = side_results
        self.added: list[OperatorDef] = []
        self.parts: dict[str, list[Gradient]] = {}
        """What the readers so far contribute to the value that each name has at this point."""
        self.gradients: dict[str, Gradient] = {}
        self.neighbour = OperatorDef()
        """The forward op whose device and source line go to the ops added next."""
        self.steps = Dataflow(NetDef(op=ops)).steps
        self.last_writer: dict[str, int] = {}
        self.first_reads: list[list[str]] = []
        """For each op, the values that no earlier op reads: their sums are complete after it."""
        self.read: set[Write] = set()
        for position, (_, reads, writes) in enumerate(self.steps):
            self.first_reads.append(_blobs(value for value in reads if value not in self.read))
            self.read.update(reads)
            self.last_writer.update(dict.fromkeys(_blobs(writes), position))

    def run(self, seeds: Seeds, skip: int = 0) -> list[str]:
        """Returns the blobs that have a gradient for the value that they came in with."""
        for name, seed in seeds.items():
            self._seed(name, seed)
        for position in reversed(range(skip, len(self.ops))):
            self._step_back_over(position)
        incoming = list(self.parts)
        for name in incoming:
            self._finish(name)
        return incoming

    def _refuse(self, position: int, problem: str) -> NoReturn:
        with Origin.of(self.ops[position], position).blamed():
            raise GradientError(problem)

    def refuse_idle_stops(self, seeds: Seeds) -> None:
        for position, (op, _, writes) in enumerate(self.steps):
            if op.type != "StopGradient" or op.input == op.output or is_probe(op):
                continue
            if any(y.is_last and y not in self.read and y.blob not in seeds for y in writes):
                advice = "Use the output, or give it the input's name."
                self._refuse(position, f"nothing reads its output, so it stops nothing. {advice}")

    def _emit(self, op_type: str, inputs: Sequence[str], outputs: list[str], **args: Any) -> str:
        back = Backward(self.neighbour, ())
        back.add(op_type, inputs, outputs, **args)
        back.ops[0].ClearField("engine")
        self._append(back.ops)
        return outputs[0]

    def _append(self, ops: list[OperatorDef]) -> None:
        for op in ops:
            if self.neighbour.debug_info and not op.debug_info:
                op.debug_info = self.neighbour.debug_info
        self.added += ops

    def _seed(self, name: str, seed: Gradient | None) -> None:
        if name in self.last_writer:
            self.neighbour = self.ops[self.last_writer[name]]
        if seed is None:
            seed = self.names.claim(f"{name}_autogen_grad")
            self._emit("ConstantFill", [name], [seed], value=1.0, like_input=1)
        else:
            self.names.hold(seed)
        self.parts[name] = [seed]

    def _step_back_over(self, position: int) -> None:
        op = self.ops[position]
        if any(value.blob in self.parts for value in self.steps[position].writes):
            self.neighbour = op
            if op.type == "If" and op.type not in USER_RULES:
                self._apply_branches(position)
            elif op.type == "While" and op.type not in USER_RULES:
                self._apply_loop(position)
            else:
                self._apply_rule(position)
        for name in self.first_reads[position]:
            if name in self.parts:
                self._sum(name)

    def _apply_rule(self, position: int) -> None:
        op = self.ops[position]
        rule = Rule(op, [self._finish(name) for name in op.output], self.names, self.side_results)
        rule.apply(position)
        needed = {name for added in rule.ops for name in added.input}
        needed.update(name for gradient in rule.input_gradients for name in blobs_of(gradient))
        self._check_reads(position, [name for name in (*rule.x, *rule.y) if name in needed])
        for name, gradient in zip(op.input, rule.input_gradients, strict=True):
            if gradient is not None or name in op.output:
                self.names.release(self.gradients.pop(name, None))
        for index, name in enumerate(op.input):
            rule.reuse_name(index)
            if (gradient := rule.input_gradients[index]) is not None:
                self.names.hold(gradient)
                self.parts.setdefault(name, []).append(gradient)
        self._append(rule.ops)

    def _apply_branches(self, position: int) -> None:
        """Another If, whose branches write the same gradients: zeros where one has none."""
        op, step = self.ops[position], self.steps[position]
        condition, writes = op.input[0], _blobs(step.writes)
        if condition in writes:
            self._refuse(position, f"its gradient needs {condition!r}, which it overwrites")
        self._check_reads(position, [condition])
        seeds = {name: self._finish(name) for name in writes if name in self.parts}
        wanted = dict.fromkeys([*_blobs(step.reads), *seeds])
        results = {name: self.names.claim(f"{name}_grad") for name in wanted}
        nets = {arg.name: list(arg.n.op) for arg in op.arg}
        walks = {
            role: _Walk(nets.get(role, []), self.names, lambda name: self._writer(name, position))
            for role in ("then_net", "else_net")
        }
        incoming = {role: walk.run(seeds) for role, walk in walks.items()}
        for name, result in results.items():
            if not any(name in names for names in incoming.values()):
                self.names.release(result)
                continue
            for role, walk in walks.items():
                walk._assign(result, walk.gradients[name] if name in incoming[role] else None, name)
            self.parts.setdefault(name, []).append(result)
        for walk in walks.values():
            for gradient in walk.gradients.values():
                self.names.release(gradient)
        written = [part for name, part in results.items() if part in self.parts.get(name, ())]
        if written:
            branches = {role: NetDef(op=walk.added) for role, walk in walks.items()}
            self._emit("If", [condition], written, **branches)

    def _assign(self, result: str, gradient: Gradient | None, of: str) -> str:
        """Write the gradient of a blob, dense, under a given name: zeros if it has none."""
        if gradient is None:
            return self._emit("ConstantFill", [of], [result], value=0.0, like_input=1)
        if isinstance(gradient, str):
            return self._emit("Copy", [gradient], [result])
        return self._emit("SparseToDense", [*gradient, of], [result])

    def _apply_loop(self, position: int) -> None:
        """A loop in reverse, which runs each iteration again and then its gradient ops."""
        op = self.ops[position]
        history = self.names.claim(f"_{op.input[0]}_loop{position}")
        with Origin.of(op, position).blamed():
            iteration = Iteration(op, history)
        seeds = {name: self._finish(name) for name in iteration.results if name in self.parts}
        if unsupported := iteration.test_writes.intersection(seeds):
            self._refuse(
                position, f"{min(unsupported)!r}, which cond_net writes, cannot have a gradient"
            )
        # A value needs a gradient if one that has a gradient follows from it in a later iteration.
        flowing: dict[str, str] = {}
        reached = list(seeds)
        while reached:
            flowing |= {name: self.names.claim(f"{name}_grad") for name in reached}
            step = _Walk(iteration.ops, self.names)
            incoming = step.run({iteration.results[name]: flowing[name] for name in flowing})
            reached = [
                name
                for name, before in iteration.carried.items()
                if before in incoming and name not in flowing
            ]
        shared = [name for name in incoming if name not in iteration.carried.values()]
        outside = {name for each in iteration.ops for name in each.input}
        self._check_reads(position, [*sorted(outside), *(flowing.keys() - seeds.keys())])

        for name in shared:
            total = self._assign(self.names.claim(f"{name}_grad"), None, name)
            part = step._assign(f"{history}/part/{name}", step.gradients[name], name)
            step._emit("Sum", [total, part], [total])
            self.parts.setdefault(name, []).append(total)
        for name, gradient in flowing.items():
            self._assign(gradient, seeds.get(name), name)
            before = iteration.carried.get(name, iteration.results[name])
            has_one = name in iteration.carried and before in incoming
            step._assign(
                f"{history}/next/{name}", step.gradients[before] if has_one else None, before
            )
            self.parts[name] = [gradient]
        for name, gradient in flowing.items():  # only now, as one may be read for another
            step._emit("Copy", [f"{history}/next/{name}"], [gradient])
        iteration.record_in(op, history)
        self._emit(
            "WhileGradient",
            [],
            list(flowing.values()),
            step_net=NetDef(op=[*iteration.ops, *step.added]),
            history=history,
            carried=list(iteration.carried),
            restored=list(iteration.carried.values()),
        )

    def _writer(self, name: str, position: int) -> Origin | None:
        writer = self.last_writer.get(name, -1)
        return Origin.of(self.ops[writer], writer) if writer > position else self.later_writer(name)

    def _check_reads(self, position: int, names: Iterable[str]) -> None:
        """The backward pass runs last, so it sees only the last value of each name."""
        for name in names:
            if writer := self._writer(name, position):
                problem = f"its gradient needs {str(name)!r}, which {writer} overwrites"
                self._refuse(position, f"{problem}. Give that op's output another name.")

    def _finish(self, name: str) -> Gradient | None:
        """The gradient of the value that `name` has at this point, whose readers are all behind."""
        if name not in self.parts:
            return None
        self._sum(name)
        self.names.release(self.gradients.get(name))
        (self.gradients[name],) = self.parts.pop(name)
        return self.gradients[name]

    def _sum(self, name: str) -> None:
        parts = self.parts[name]
        if len(parts) == 1:
            return
        sparse = [part for part in parts if isinstance(part, GradientSlice)]
        if len(sparse) == len(parts):
            indices, values = zip(*sparse, strict=True)
            total: Gradient = GradientSlice(
                self._concat(indices, f"{name}_grad_indices_concat"),
                self._concat(values, f"{name}_grad_values_concat"),
            )
            for part in parts:
                self.names.release(part)
        else:
            total = self._add_up([self._dense(name, part) for part in parts], f"{name}_grad")
        self.parts[name] = [total]

    def _concat(self, blobs: Sequence[str], wanted: str) -> str:
        outputs = [self.names.claim(wanted), self.names.claim(f"{wanted}_split")]
        return self._emit("Concat", blobs, outputs, axis=0)

    def _dense(self, name: str, part: Gradient) -> str:
        if isinstance(part, str):
            return part
        dense = self._emit("SparseToDense", [*part, name], [self.names.claim(f"{name}_grad")])
        self.names.release(part)
        return dense

    def _add_up(self, blobs: list[str], wanted: str) -> str:
        blobs.sort(key=lambda blob: blob != wanted)  # Sum may overwrite only its first input
        self.names.release(blobs[0])
        total = self._emit("Sum", blobs, [self.names.claim(wanted)])
        self.added[-1].ClearField("is_gradient_op")
        for blob in blobs[1:]:
            self.names.release(blob)
        return total
