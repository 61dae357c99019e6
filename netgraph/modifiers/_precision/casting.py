"""Rewriting a net so that chosen ops work in 16 bits."""

import collections
from collections.abc import Collection, Mapping

import numpy as np

from netgraph.ir.arguments import make_argument
from netgraph.ir.registry import OPERATORS
from netgraph.ir.types import CODE_OF_DTYPE, FLOAT32
from netgraph.modifiers._precision.draft import Draft, Rewrite
from netgraph.modifiers._precision.islands import float_inputs, rounded
from netgraph.modifiers._precision.subject import Subject
from netgraph.ops.elementwise.casting import Cast
from netgraph.proto import OperatorDef

_LARGE = 1024


def _takes_any_dtype(subject: Subject, op: OperatorDef) -> bool:
    """Shape and ArgMax, say, read their one input as they find it."""
    is_plain = len(op.input) == 1 and not OPERATORS[op.type].effects
    return is_plain and all(
        name in subject.types and subject.types[name].dtype.kind in "bi" for name in op.output
    )


def _narrow_weights(
    subject: Subject,
    draft: Draft,
    constants: Mapping[str, np.ndarray],
    converted: Collection[int],
    for_range: Collection[int],
) -> set[str]:
    """The constants to store in 16 bits. An op that is kept only for range can widen a large one."""
    readers = collections.defaultdict(list)
    for at, op in enumerate(draft.net.op):
        for name in float_inputs(subject, op):
            readers[name].append(at)
    return {
        name
        for name, x in constants.items()
        if name not in subject.by_name and readers[name]
        if name in draft.weights or x.size > _LARGE
        if all(at in converted or (at in for_range and x.size > _LARGE) for at in readers[name])
    }


def convert(
    subject: Subject,
    draft: Draft,
    constants: Mapping[str, np.ndarray],
    dtype: np.dtype,
    converted: Collection[int],
    for_range: Collection[int],
) -> Draft:
    """The ops at the positions `converted` take and give `dtype`, under their old blob names.

    Inputs and outputs stay float32. A cast is named for its blob and its dtype.
    """
    rewrite = Rewrite(draft, subject.outputs)
    forms: dict[str, dict[np.dtype, str]] = {}
    """The blobs that hold a value in each dtype. The first is the one that was made."""
    for name in sorted(_narrow_weights(subject, draft, constants, converted, for_range)):
        narrow = rounded(constants[name], dtype)
        if name in draft.weights:
            rewrite.weights[name], forms[name] = narrow, {dtype: name}
        else:
            forms[name] = {dtype: rewrite.weight(f"{name}/{dtype}", narrow)}

    def read(name: str, wanted: np.dtype | None, target: str = "") -> str:
        known = forms.setdefault(name, {FLOAT32: name})
        made = next(iter(known.values()))
        if wanted is not None and wanted not in known:
            target = target or rewrite.fresh(f"{name}/{wanted}")
            known[wanted] = rewrite.add("Cast", [made], target, to=CODE_OF_DTYPE[wanted])
        return made if wanted is None else known[wanted]

    for at, op in enumerate(draft.net.op):
        rewrite.neighbour, floats = op, float_inputs(subject, op)
        wanted = dtype if at in converted else None if _takes_any_dtype(subject, op) else FLOAT32
        inputs = [read(name, wanted) if name in floats else name for name in op.input]
        results = list(filter(subject.is_float32, op.output)) if at in converted else []
        for name in results:
            is_fixed = name in subject.by_name
            forms[name] = {dtype: rewrite.fresh(f"{name}/{dtype}") if is_fixed else name}
        added = rewrite.copy(
            op, inputs, [forms[n][dtype] if n in results else n for n in op.output]
        )
        if results and OPERATORS[op.type] is Cast:  # from float32 to float32, as exporters write
            del added.arg[:]
            added.arg.append(make_argument("to", CODE_OF_DTYPE[dtype]))
        for name in subject.by_name.intersection(results):
            read(name, FLOAT32, target=name)
    return rewrite.finish()
