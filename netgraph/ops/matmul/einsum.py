"""Sums of products in Einstein's notation, as a chain of matrix products."""

import functools
import itertools
import math
import operator
import re
from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from netgraph.errors import NetError
from netgraph.ir.backward import Backward
from netgraph.ir.graph import Graph, Value
from netgraph.ir.operator import Operator, Sample
from netgraph.ir.registry import register
from netgraph.ir.sizes import estimate
from netgraph.ir.types import (
    INT64,
    NUMBERS,
    Shape,
    TensorType,
    common_dtype,
    require,
    require_shape,
)
from netgraph.ops.exporting import ExportedAsIs
from netgraph.ops.matmul.integers import number_product
from netgraph.ops.sample_tensors import draws
from netgraph.ops.shaping.gathering import add_back, take
from netgraph.primitives import broadcast, elementwise, iota, reduce, reshape, transpose

_Labels = tuple[str, ...]
"""A name for each axis: a letter, or "-1" for the last axis under an ellipsis, and so on."""
_TERM = r"[a-zA-Z]*(?:\.\.\.)?[a-zA-Z]*"


class _Factor(NamedTuple):
    """A tensor whose labels are distinct."""

    value: Value
    labels: _Labels

    def extents(self, labels: Iterable[str]) -> Shape:
        return tuple(self.value.shape[self.labels.index(each)] for each in labels)

    def ordered(self, graph: Graph, labels: Sequence[str]) -> Value:
        """With the axes of `labels`, of extent 1 where it has no such axis."""
        order = [self.labels.index(each) for each in labels if each in self.labels]
        shape = [self.extents([each])[0] if each in self.labels else 1 for each in labels]
        return reshape(graph, transpose(graph, self.value, order), shape)

    def summed(self, graph: Graph, kept: Collection[str]) -> "_Factor":
        axes = [at for at, each in enumerate(self.labels) if each not in kept]
        if not axes:
            return self
        labels = tuple(each for each in self.labels if each in kept)
        total = reduce(graph, "sum", axes, self.value)
        return _Factor(reshape(graph, total, self.extents(labels)), labels)


def _diagonal_positions(graph: Graph, shape: Shape, labels: _Labels) -> Value:
    """Where the elements whose equal labels have equal indices lie, with an axis for each label."""
    distinct, terms = list(dict.fromkeys(labels)), []
    for at, label in enumerate(distinct):
        stride = sum(math.prod(shape[axis + 1 :]) for axis, e in enumerate(labels) if e == label)
        steps = iota(graph, shape[labels.index(label)], len(distinct) - 1 - at)
        terms.append(elementwise(graph, operator.mul, steps, graph.constant(stride, INT64)))
    return functools.reduce(functools.partial(elementwise, graph, operator.add), terms)


def _factor(graph: Graph, x: Value, labels: _Labels, extents: dict[str, int]) -> _Factor:
    """Without repeated labels, and without the axes that are only broadcast."""
    if len(set(labels)) < len(labels):
        x = take(graph, reshape(graph, x, [x.size]), _diagonal_positions(graph, x.shape, labels))
    whole = _Factor(x, tuple(dict.fromkeys(labels)))
    kept = tuple(each for each in whole.labels if whole.extents([each]) == (extents[each],))
    return _Factor(reshape(graph, x, whole.extents(kept)), kept)


def _product(graph: Graph, a: _Factor, b: _Factor, needed: Collection[str]) -> _Factor:
    a, b = a.summed(graph, {*needed, *b.labels}), b.summed(graph, {*needed, *a.labels})
    batch = [each for each in a.labels if each in b.labels and each in needed]
    terms = [each for each in a.labels if each in b.labels and each not in needed]
    rows = [each for each in a.labels if each not in b.labels]
    columns = [each for each in b.labels if each not in a.labels]
    labels = (*batch, *rows, *columns)
    if not terms:
        y = elementwise(graph, operator.mul, a.ordered(graph, labels), b.ordered(graph, labels))
        return _Factor(y, labels)

    def matrices(x: _Factor, first: list[str], second: list[str]) -> Value:
        shape = (*x.extents(batch), math.prod(x.extents(first)), math.prod(x.extents(second)))
        return reshape(graph, x.ordered(graph, [*batch, *first, *second]), shape)

    y = number_product(graph, matrices(a, rows, terms), matrices(b, terms, columns))
    return _Factor(reshape(graph, y, a.extents(batch + rows) + b.extents(columns)), labels)


def _contract(
    graph: Graph, factors: Sequence[_Factor], result: _Labels, extents: dict[str, int]
) -> Value:
    """Each step multiplies the two factors whose product is smallest."""

    def needed_after(pair: tuple[int, int]) -> set[str]:
        return set(result).union(*(f.labels for at, f in enumerate(factors) if at not in pair))

    def size_of(pair: tuple[int, int]) -> int:
        labels = {each for at in pair for each in factors[at].labels} & needed_after(pair)
        return math.prod(estimate(extents[each]) for each in labels)

    while len(factors) > 1:
        pair = min(itertools.combinations(range(len(factors)), 2), key=size_of)
        made = _product(graph, factors[pair[0]], factors[pair[1]], needed_after(pair))
        factors = [made, *(each for at, each in enumerate(factors) if at not in pair)]
    return factors[0].summed(graph, result).ordered(graph, result)


class _Summation(Operator):
    equation: str

    def __post_init__(self) -> None:
        if not re.fullmatch(rf"{_TERM}(,{_TERM})*+(->{_TERM})?", self.equation.replace(" ", "")):
            raise NetError(f"{self.equation!r:.60} is not an equation like 'ij,jk->ik'")

    def _labels(self, operands: Sequence[Any]) -> tuple[list[_Labels], _Labels, dict[str, int]]:
        """Those of each operand and of the result, and the extent of each."""

        def spelt(term: str, hidden: int) -> _Labels:
            before, ellipsis, after = term.partition("...")
            return (*before, *map(str, range(-hidden if ellipsis else 0, 0)), *after)

        left, arrow, right = self.equation.replace(" ", "").partition("->")
        terms, extents, each_labels = left.split(","), dict[str, int](), []
        require(len(terms) == len(operands), f"the equation has {len(terms)} operands")
        for term, x in zip(terms, operands, strict=True):
            labels = spelt(term, x.ndim + 3 - len(term))
            require(len(labels) == x.ndim, f"{term!r} does not fit a tensor of rank {x.ndim}")
            each_labels.append(labels)
            for label, n in zip(labels, x.shape, strict=True):
                known = extents.setdefault(label, n)
                agrees = n == x.shape[labels.index(label)] and (n == known or 1 in (n, known))
                name = label if label.isalpha() else "..."
                require(agrees, f"{name} stands for both {known} and {n}")
                extents[label] = known if n == known or n == 1 else n
        if not arrow:
            right = "..." + "".join(sorted(e for e in left if e.isalpha() and left.count(e) == 1))
        result = spelt(right, sum(not label.isalpha() for label in extents))
        valid = len(set(result)) == len(result) and set(result) <= set(extents)
        require(valid, "the result's letters must be distinct, and be among the operands'")
        return each_labels, result, extents

    def _in_numpy(self, *operands: Any) -> Any:
        left, arrow, right = self.equation.replace(" ", "").partition("->")
        if not arrow or "..." in right:
            return np.asarray(np.einsum(left + arrow + right, *operands))
        y = np.einsum(f"{left}->...{right}", *operands)
        return np.asarray(np.sum(y, tuple(range(y.ndim - len(right))), y.dtype))


@register("Einsum")
class Einsum(_Summation, ExportedAsIs):
    """Y = numpy.einsum(equation, X0, X1, ...)"""

    signature = "X+ -> Y"

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        _, result, extents = self._labels(inputs)
        return [TensorType([extents[each] for each in result], common_dtype(inputs, NUMBERS))]

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        labels, result, extents = self._labels(inputs)
        factors = [_factor(graph, *each, extents) for each in zip(inputs, labels, strict=True)]
        return [_contract(graph, factors, result, extents)]

    def reference(self, *inputs: Any) -> Any:
        return self._in_numpy(*inputs)

    def gradient(self, back: Backward) -> None:
        outputs = [back.dx(at) for at in range(len(back.x))]
        back.add("EinsumGradient", [back.dy(), *back.x], outputs, inherit=True)

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        yield Sample(*draws(rng, (2, 4, 3), (2, 4, 5)), equation="ndq,ndk->nqk")
        yield Sample(*draws(rng, (2, 3, 3), (1, 3, 4), (5,)), equation="...ii, ...ij, k -> j...")
        yield Sample(*draws(rng, (0, 3), (3, 2)), equation="ij,jk")
        yield Sample(
            *draws(rng, (2, 3), (4, 2)), equation="ij,jk", error="j stands for both 3 and 4"
        )
        yield Sample(*draws(rng, (2,)), equation="i>", error="not an equation")


@register("EinsumGradient")
class EinsumGradient(_Summation):
    """Each dXi is the same sum of products, with dY in place of Xi."""

    signature = "dY, X+ -> dX+"

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        dy, *operands = inputs
        common_dtype(inputs)
        require(self.output_count == len(operands), "it takes an X for each output")
        require_shape("dY", dy, Einsum(equation=self.equation).infer(operands)[0].shape)
        return [x.like() for x in operands]

    def expand(self, graph: Graph, inputs: Sequence[Value]) -> Sequence[Value]:
        (dy, *operands), gradients = inputs, []
        labels, result, extents = self._labels(operands)
        factors = [_factor(graph, *each, extents) for each in zip(operands, labels, strict=True)]
        for at, (x, own) in enumerate(zip(operands, factors, strict=True)):
            others = [_Factor(dy, result), *factors[:at], *factors[at + 1 :]]
            dx = broadcast(graph, _contract(graph, others, own.labels, extents), own.value.shape)
            if len(set(labels[at])) < x.ndim:
                diagonal = _diagonal_positions(graph, x.shape, labels[at])
                dx = add_back(graph, reshape(graph, dx, diagonal.shape), diagonal, 0, x.size)
            gradients.append(reshape(graph, dx, x.shape))
        return gradients

    def reference(self, dy: Any, *operands: Any) -> Any:
        gradients = tuple(np.zeros_like(x) for x in operands)
        for at, dx in enumerate(gradients):
            for element, unit in zip(np.ndindex(dx.shape), np.eye(dx.size), strict=True):
                y = self._in_numpy(*operands[:at], unit.reshape(dx.shape), *operands[at + 1 :])
                dx[element] = np.sum(dy * y)
        return gradients

    @classmethod
    def samples(cls, rng: np.random.Generator) -> Iterable[Sample]:
        yield Sample(*draws(rng, (2, 4), (2, 3), (3, 4)), equation="ij,jk", outputs=2)
        yield Sample(*draws(rng, (0,), (0, 3)), equation="ij->i")
        yield Sample(*draws(rng, (3,), (2, 3)), equation="ij->i", error="dY must have shape")
