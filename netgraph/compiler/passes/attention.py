"""Finds a product, a softmax and another product, however their operands are arranged."""

import math
import operator
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from netgraph.compiler.passes.matching import either_way, made_by, one_weight, without_views
from netgraph.compiler.passes.rewriting import Rewriter, compose
from netgraph.ir.buffer import Buffer, Memory
from netgraph.ir.expr import Expr, where
from netgraph.ir.graph import Node, Value
from netgraph.ir.primitive import Opaque
from netgraph.ir.sizes import known_equal, same_shape, varies
from netgraph.ir.types import FLOAT32, Shape, inverse_permutation
from netgraph.ops.softmax.ops import SoftmaxPass
from netgraph.primitives import Broadcast, Map, Permute, Pick, elementwise, reshape, transpose
from netgraph.primitives.attention import Attention, Strided
from netgraph.primitives.product import Product

_MOST_MAPS = 8


class _Seen(NamedTuple):
    """A value is `view` of `root`, times each of the `scales`."""

    root: Value
    view: Buffer
    scales: tuple[Value, ...] = ()

    @property
    def strided(self) -> Strided:
        view = self.view
        return Strided(view.shape, view.strides, view.offset // view.dtype.itemsize)


def _whole(value: Any) -> Buffer:
    return Buffer(Memory(value.nbytes), value.shape, value.dtype)


def _swaps_last_axes(axes: Shape) -> bool:
    return axes == (*range(len(axes) - 2), len(axes) - 1, len(axes) - 2)


def _seen(value: Value, shape: Shape, scaled: bool = False) -> _Seen:
    """The value in this shape, as a view of something as far upstream as can be."""
    value = without_views(value)
    node, inner = value.producer, None
    if (
        node
        and isinstance(node.op, Permute)
        and _swaps_last_axes(node.op.axes)
        and same_shape(value.shape[-2:], shape[-2:])
    ):
        inner = _seen(node.inputs[0], (*shape[:-2], shape[-1], shape[-2]), scaled)
        return inner._replace(view=inner.view.T)
    if node and isinstance(node.op, Permute | Pick | Broadcast):
        inner = _seen(node.inputs[0], node.inputs[0].shape, scaled)
        inner = inner._replace(view=node.op.shown(inner.view))
    for x, factor in either_way(made_by(value, operator.mul) if scaled else ()):
        if known_equal(factor.size, 1):
            inner = _seen(x, shape, scaled)
            return inner._replace(scales=(*inner.scales, factor))
    if inner and (view := inner.view.try_reshape(shape)):
        return inner._replace(view=view)
    return _Seen(value, _whole(value).reshape(*shape))


def _side(
    product: Node, side: int, batch: Shape, parts: Shape, scaled: bool = False
) -> _Seen | None:
    """An operand of a product as [*parts, rows, columns], where `parts` splits the axes `batch`."""
    assert isinstance(product.op, Product)
    value, axes = product.inputs[side], (product.op.a_axes, product.op.b_axes)[side]
    matrix = tuple(value.shape[axis] for axis in axes[-2:])
    if axes[:-2] == tuple(range(len(batch))) and same_shape(value.shape[:-2], batch):
        seen = _seen(value, (*parts, *value.shape[-2:]), scaled)
        return seen._replace(view=seen.view if axes[-1] > axes[-2] else seen.view.T)
    seen = _seen(value, value.shape, scaled)
    view = seen.view.transpose(*axes).broadcast_to((*batch, *matrix)).try_reshape((*parts, *matrix))
    return seen._replace(view=view) if view else None


def _ways_to_split(batch: Shape, values: Value) -> Iterator[Shape]:
    """Where heads share keys and values, those were repeated along an axis of their own."""
    repeated = without_views(values)
    is_repeated = repeated.producer and isinstance(repeated.producer.op, Broadcast)
    if is_repeated and same_shape(
        (math.prod(repeated.shape[:-2]), *repeated.shape[-2:]),
        (math.prod(batch), *values.shape[-2:]),
    ):
        yield repeated.shape[:-2]
    yield batch


def _is_nan(x: Any) -> Any:
    return x != x


def _softmax_of(rewriter: Rewriter, weights: Value) -> tuple[Node, bool] | None:
    """The softmax whose only use is these weights, and whether its NaNs are made zeros first."""
    reads, chosen = 1, made_by(weights, where)
    if rewriter.uses[weights] != 1:
        return None
    if chosen:
        is_nan, zero, weights = chosen
        if (
            list(made_by(is_nan, _is_nan)) != [weights]
            or rewriter.uses[is_nan] != 1
            or one_weight(rewriter, zero) != 0
        ):
            return None
        reads = 2
    node = weights.producer
    op = node.op.op if node and isinstance(node.op, Opaque) else None
    if not (
        node and isinstance(op, SoftmaxPass) and not op.logarithmic and op.axis == weights.ndim - 1
    ):
        return None
    return (
        (node, bool(chosen))
        if [rewriter.uses[each] for each in node.outputs] == [reads, 0, 0]
        else None
    )


def _chain_to(rewriter: Rewriter, scores: Value, room: int = _MOST_MAPS) -> list[Node] | None:
    """A product, and then the Maps that make the scores of it."""
    if found := rewriter.private(scores, Product):
        return None if found[1].epilogue or found[1].prologue else [found[0]]
    mapped = rewriter.private(scores, Map) if room else None
    for value in mapped[0].inputs if mapped else ():
        if (
            mapped
            and same_shape(value.shape, scores.shape)
            and (chain := _chain_to(rewriter, value, room - 1))
        ):
            return [*chain, mapped[0]]
    return None


def _order_wanted(rewriter: Rewriter, y: Value) -> Shape:
    """The heads usually go side by side next. The result may as well be written so."""
    reader = rewriter.sole_reader.get(y)
    if reader and isinstance(reader.op, Permute) and reader.op.axes[-1] == y.ndim - 1:
        return reader.op.axes
    return tuple(range(y.ndim))


def fuse_attention(rewriter: Rewriter, node: Node) -> Sequence[Value] | None:
    graph, op = rewriter.graph, node.op
    if (
        not isinstance(op, Product)
        or op.a_axes != tuple(range(len(op.a_axes)))
        or op.epilogue
        or op.engine
    ):
        return None
    (y,), softmax = node.outputs, _softmax_of(rewriter, node.inputs[0])
    chain = softmax and _chain_to(rewriter, softmax[0].inputs[0])
    if not (softmax and chain) or graph.device != "cpu" or y in rewriter.static:
        return None
    (product, *maps), scores = chain, chain[-1].outputs[0]
    batch, sides = y.shape[:-2], (*product.inputs, *node.inputs)
    if any(each.dtype != FLOAT32 or not each.size for each in sides) or scores.shape[:-2] != batch:
        return None
    made = {each.outputs[0] for each in chain}
    operands = list(dict.fromkeys(x for each in maps for x in each.inputs if x not in made))

    def adjusted(of: dict[Value, Expr]) -> Any:
        for each in maps:
            of[each.outputs[0]] = each.op.formula(*(of[x] for x in each.inputs))[0]  # type: ignore[attr-defined]
        return of[scores]

    order = _order_wanted(rewriter, y)
    result = y.like(y.shape[axis] for axis in order)
    for parts in _ways_to_split(batch, node.inputs[1]):
        q, k = (_side(product, side, batch, parts, scaled=True) for side in (0, 1))
        v = _side(node, 1, batch, parts)
        rest = [(x, _whole(x).broadcast_to(scores.shape)) for x in operands]
        rest.append((y, _whole(result).transpose(*inverse_permutation(order))))
        views = [view.try_reshape((*parts, *view.shape[-2:])) for _, view in rest]
        if q and k and v and all(views) and not varies(q.view.shape[-1], y.shape[-1]):
            break
    else:
        return None
    for each in (softmax[0], *chain[::-1]):
        rewriter.absorb(each)
    scale = graph.constant(1, FLOAT32)
    for factor in (*q.scales, *k.scales):
        scale = elementwise(graph, operator.mul, scale, reshape(graph, factor, ()))
    seen = [
        q,
        k._replace(view=k.view.T),
        v,
        *(_Seen(x, view) for (x, _), view in zip(rest, views, strict=True) if view),
    ]
    fused = Attention(
        views=tuple(each.strided for each in seen),
        shape=result.shape,
        scores=compose([product.outputs[0], *operands], adjusted),
        zero_bad_rows=softmax[1],
    )
    return [
        transpose(
            graph,
            graph.apply(fused, scale, *(each.root for each in seen[:-1])),
            inverse_permutation(order),
        )
    ]
