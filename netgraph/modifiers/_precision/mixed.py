"""Float16 or bfloat16, with the few ops that need it left in float32."""

import bisect
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from netgraph.errors import NetError
from netgraph.ir.origin import shown_type
from netgraph.ir.types import HALVES
from netgraph.modifiers._base import NetModifier, as_net
from netgraph.modifiers._precision.casting import convert
from netgraph.modifiers._precision.draft import Draft
from netgraph.modifiers._precision.errors import Errors
from netgraph.modifiers._precision.islands import Islands, with_smaller_masks
from netgraph.modifiers._precision.subject import (
    Comparison,
    Runner,
    Sample,
    Subject,
    ToleranceError,
    checked_samples,
    checked_tolerance,
)

_TOLERANCES = {"float16": 0.01, "bfloat16": 0.05}
_MOST_TRIED_SINGLY = 16


class KeptOp(NamedTuple):
    """An op that stays in float32."""

    name: str
    """The op's own, or else that of its first output."""
    op_type: str
    blob: str
    reason: str


class MixedPrecision(NetModifier):
    """Converts a float32 net and its weights to float16 or bfloat16, but for the ops that need more.

    `samples` are dicts of inputs by name. An op stays in float32 if a value that it reads or makes
    comes within a factor of `headroom` of overflowing on them, or underflows. More stay if the
    outputs' relative error is still over `tolerance`: by default 0.01, or 0.05 for bfloat16. If that
    takes over half of the ops, it raises `ToleranceError`. Inputs and outputs keep their dtypes.

    After a call, `kept` lists those ops with the reasons, `converted` counts the others, `masks`
    names the constants that were brought into range, and `comparison` has the size, speed and
    error. With `per_blob`, `errors` has each blob's error on the worst sample.
    """

    def __init__(
        self,
        samples: Iterable[Sample] | Sample,
        dtype: Any = "float16",
        tolerance: float | None = None,
        *,
        headroom: float = 2.0,
        per_blob: bool = False,
    ) -> None:
        named = (each for each in HALVES if dtype in (each.name, each.type) or dtype is each)
        if (found := next(named, None)) is None:
            raise NetError(f"dtype must be float16 or bfloat16, not {dtype!r}.")
        if not isinstance(headroom, int | float) or not 1 <= headroom < math.inf:
            raise NetError(f"headroom must be a number from 1 up, not {headroom!r}.")
        self._dtype, self._headroom, self._per_blob = found, headroom, per_blob
        self._samples = checked_samples(samples)
        self.tolerance = checked_tolerance(
            _TOLERANCES[found.name] if tolerance is None else tolerance
        )
        self.kept: list[KeptOp] = []
        self.converted = 0
        self.masks: list[str] = []
        self.comparison: Comparison | None = None
        self.errors: dict[str, float] = {}

    def modify_net(self, net: Any, init_net: Any = None, *args: Any, **kwargs: Any) -> None:
        subject = Subject(
            as_net(net), None if init_net is None else as_net(init_net), self._samples
        )
        self.comparison = None
        search = _Search(subject, self._dtype, self._headroom, self.tolerance)
        try:
            draft, runner, error, worst = search.run()
        finally:
            ops, self.masks = search.source.net.op, search.masks
            self.kept = [
                KeptOp(
                    subject.label(ops[at]),
                    shown_type(ops[at]),
                    subject.old_name(ops[at].output[0]),
                    why,
                )
                for at, why in sorted(search.reasons.items())
            ]
            self.converted = len(search.converted())
        self.comparison = subject.compare(draft, runner, error)
        if self._per_blob:
            errors = subject.errors_by_blob(draft, worst)
            self.errors = {subject.old_name(name): each for name, each in errors.items()}
        subject.commit(draft)


def _given_floats(subject: Subject, draft: Draft) -> dict[str, np.ndarray]:
    """The float32 weights, and the results of the fills that hold their values."""
    made = (name for op in draft.net.op if not op.input for name in op.output)
    read, constant = draft.names_read() - subject.rewritten, draft.constants()
    names = [n for n in (*draft.weights, *made) if n in read and n in constant]
    return subject.values_of(draft, list(filter(subject.is_float32, names)))


class _Search:
    def __init__(
        self, subject: Subject, dtype: np.dtype, headroom: float, tolerance: float
    ) -> None:
        self._subject, self._dtype, self._tolerance = subject, dtype, tolerance
        self._constants = _given_floats(subject, subject.draft)
        self.source, self.masks = with_smaller_masks(subject, self._constants, dtype)
        if (
            self.masks
            and subject.error_of(Runner(self.source, subject.outputs))[0] > tolerance / 10
        ):
            self.source, self.masks = subject.draft, []  # they were numbers that matter
        elif self.masks:
            self._constants = _given_floats(subject, self.source)
        islands = Islands(subject, self.source, self._constants, dtype, headroom)
        self._convertible, self.reasons = islands.convertible, dict(islands.reasons)
        ops, unfit = self.source.net.op, islands.unfit.keys() & self._constants.keys()
        self._for_range = {at for at in islands.reasons if unfit.isdisjoint(ops[at].input)}
        self._most_kept = len(self.reasons) + len(self.converted()) // 2

    def converted(self) -> list[int]:
        return [at for at in self._convertible if at not in self.reasons]

    def _draft(self, also_kept: Sequence[int] = ()) -> Draft:
        converted = set(self.converted()).difference(also_kept)
        given = self._subject, self.source, self._constants
        return convert(*given, self._dtype, converted, self._for_range)

    def run(self) -> tuple[Draft, Runner, float, Sample]:
        if not self._convertible:
            raise NetError("The net has no float32 op to convert.")
        if not self.converted():
            raise ToleranceError(f"No op of the net can work in {self._dtype}.")
        while True:
            draft = self._draft()
            runner = Runner(draft, self._subject.outputs)
            error, worst = self._subject.error_of(runner)
            if error <= self._tolerance:
                return draft, runner, error, worst
            if not self._keep_more(draft, worst):
                raise ToleranceError(
                    f"In {self._dtype} the outputs are off by {error:.2g}, and keeping half of the "
                    f"ops in float32 does not bring that within the tolerance of {self._tolerance:g}."
                )

    def _suspects(self, draft: Draft, sample: Sample) -> dict[int, str]:
        """The converted ops by the error that each adds, each with those that make its inputs.

        Where nearly equal values cancel, it is the rounding of the inputs that does the harm.
        """
        errors, ops = self._subject.errors_by_blob(draft, sample), self.source.net.op
        maker = {name: at for at in self.converted() for name in ops[at].output}

        def growth(at: int) -> float:
            sides = ops[at].input, ops[at].output
            before, after = (max(errors.get(name, 0) for name in side) for side in sides)
            return after - before if before < math.inf else 0

        found: dict[int, str] = {}
        for at in sorted(self.converted(), key=growth, reverse=True):
            found.setdefault(at, f"it adds an error of {max(growth(at), 0):.2g}")
            for source in (maker[name] for name in ops[at].input if name in maker):
                found.setdefault(source, f"{self._subject.label(ops[at])!r} needs its precision")
        return found

    def _keep_more(self, draft: Draft, sample: Sample) -> bool:
        """Keep as few of the suspects as bring this sample within the tolerance, if any do."""
        suspects, expected = self._suspects(draft, sample), self._subject.exact(sample)

        def suffice(kept: Sequence[int]) -> bool:
            actual = Runner(self._draft(kept), self._subject.outputs)(sample)
            return Errors().add(expected, actual).worst <= self._tolerance

        chosen = _fewest(list(suspects)[: self._most_kept - len(self.reasons)], suffice)
        self.reasons |= {at: suspects[at] for at in chosen}
        return bool(chosen)


def _fewest(order: Sequence[int], suffice: Callable[[Sequence[int]], bool]) -> list[int]:
    """The shortest start of `order` that suffices, less those that it can do without."""
    if not order or not suffice(order):
        return []
    counts = range(1, len(order))
    chosen = list(order[: 1 + bisect.bisect_left(counts, True, key=lambda n: suffice(order[:n]))])
    for each in chosen[-2::-1] if len(chosen) <= _MOST_TRIED_SINGLY else ():
        if suffice(rest := [other for other in chosen if other != each]):
            chosen = rest
    return chosen
