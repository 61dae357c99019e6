"""Gives each number of a program its place in a table, and the steps that fill that in."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from netgraph.compiler.program import Number, Sizing
from netgraph.ir.sizes import Real, Scalar, Scope, Size, estimate
from netgraph.ir.types import FLOAT32
from netgraph.kernels.sizing import OPS


class Numbering:
    """`given` are the sizes that a run will supply, as the compiler has them."""

    def __init__(self, scope: Scope, given: Sequence[Any]) -> None:
        self._scope, self._given = scope, given
        self._start: list[int] = [0] * len(given)
        self._constants: dict[int, Number] = {}
        self._steps: dict[tuple[str, Number, Number], Number] = {}
        self._sizes: dict[int, Number] = {}
        self._atoms: dict[int, Number] = {}
        for position, size in reversed(list(enumerate(given))):
            if type(size) is Size:
                (((atom,), _),) = size.terms.items()
                self._atoms[atom] = position

    def __call__(self, number: Any) -> Number:
        """An int, a `Size` or a `Scalar`."""
        if type(number) is int:
            if number not in self._constants:
                self._constants[number] = self._new(number)
            return self._constants[number]
        if type(number) is Scalar:
            if number.dtype.kind != "f":
                return self(number.number)
            real = self._real(number.number)
            return self._step("single", real) if number.dtype == FLOAT32 else real
        if type(number) is not Size:
            return self(int(number))
        if id(number) not in self._sizes:
            terms = [self._term(*each) for each in sorted(number.terms.items(), reverse=True)]
            self._sizes[id(number)] = functools.reduce(functools.partial(self._step, "+"), terms)
        return self._sizes[id(number)]

    def each(self, numbers: Sequence[Any]) -> tuple[Number, ...]:
        return tuple(map(self, numbers))

    def _new(self, value: int = 0) -> Number:
        self._start.append(value)
        return len(self._start) - 1

    def _step(self, op: str, a: Number, b: Number = 0) -> Number:
        if (op, a, b) not in self._steps:
            self._steps[op, a, b] = self._new()
        return self._steps[op, a, b]

    def _term(self, atoms: Sequence[int], factor: int) -> Number:
        factors = [*map(self._atom, atoms), *([] if atoms and factor == 1 else [self(factor)])]
        return functools.reduce(functools.partial(self._step, "*"), factors)

    def _atom(self, atom: int) -> Number:
        if atom not in self._atoms:
            op, a, b = self._scope.atoms[atom]
            operands = (self._real(a),) if op == "ceil" else (self(a), self(b))
            self._atoms[atom] = self._step(op, *operands)
        return self._atoms[atom]

    def _real(self, number: Any) -> Number:
        if type(number) is Real:
            if id(number) not in self._sizes:
                op, a, b = number.operation
                self._sizes[id(number)] = self._step(op, self._real(a), self._real(b))
            return self._sizes[id(number)]
        if type(number) is Size:
            return self._step("real", self(number))
        return self(np.float64(number).view(np.int64).item())

    def finish(self) -> Sizing:
        """Add the guards. Nothing may compare a size after this."""
        for position, size in enumerate(self._given):
            if self(size) != position:
                self._step("==", position, self(size))
        for op, a, b in self._scope.guards.values():
            self._step(op, self(a), self(b))
        self._start[: len(self._given)] = map(estimate, self._given)
        steps = [(OPS.index(op), to, a, b) for (op, a, b), to in self._steps.items()]
        return Sizing(
            np.array(self._start, np.int64),
            np.array(steps, np.int64).reshape(-1, 4),
            len(self._given),
        )
