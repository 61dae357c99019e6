"""Findings from a replay of one step, which has seen the values themselves."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import ml_dtypes
import numpy as np

from netgraph.ir.dataflow import Write, real_readers
from netgraph.ir.origin import shown_type
from netgraph.ir.types import FLOAT16, FLOAT32
from netgraph.monitor._finding import Claim, Finding, finding_at, not_finite_in_words
from netgraph.monitor._series import NetMap
from netgraph.monitor._symptoms import ranges_in_words
from netgraph.ops.statistics.harm import Source, Trace
from netgraph.ops.statistics.replay import Replayer

_PARTED = 0.1
"""A value whose error is over this share of its norm no longer says the same."""
_LARGEST_CONSTANT = 16


@dataclasses.dataclass
class Rerun:
    """One run of a net, which can be done again."""

    net: NetMap
    given: Callable[[Write], Any]
    replayer: Replayer
    number: int
    sample: str | None

    def trace(self, rounding: np.dtype | None = None, given: Any = None) -> Trace:
        return Trace(self.net.flow, self.net.results, given or self.given, self.replayer, rounding)

    def claim(self, write: Write, kind: str, message: str, **more: Any) -> Claim:
        finding = finding_at(write, kind, message, self.number, sample=self.sample, **more)
        return Claim(write, finding, self.number, is_not_finite=True)

    def claim_of(self, source: Source, lead: str = "") -> Claim:
        write, role = source.write, self.net.roles[source.write]
        counts = self.number, source.count, source.size
        message = not_finite_in_words(write, role, source.kind, *counts)
        message = (
            lead + message + f", the first at {list(source.position)}" * bool(source.position) + "."
        )
        if source.overflows is not None:
            largest = float(ml_dtypes.finfo(source.overflows).max)
            message += f" {source.overflows} ends at {largest:.5g}."
        if source.operands:
            message += f" There, {' and '.join(source.operands)}."
        else:
            message += ranges_in_words(write, source.ranges)
        if source.harms not in (None, write):
            message += f" It spoils {source.harms.blob!r}."  # type: ignore[union-attr]
        kind = "fp16_overflow" if source.overflows == FLOAT16 else source.kind
        claim = self.claim(write, kind, message, position=list(source.position))
        claim.finding.consequences = [
            self.claim(each, its_kind, f"It is not finite where {write.blob!r} reaches it.").finding
            for each, its_kind in source.carriers.items()
        ]
        return claim

    def in_low_precision(self, dtype: np.dtype) -> Iterator[Claim]:
        """What goes wrong when every float32 value is rounded to `dtype`, and only then."""
        return (claim._replace(is_foreseen=True) for claim in self._rounded(dtype))

    def _rounded(self, dtype: np.dtype) -> Iterator[Claim]:
        exact, rounded, lead = self.trace(), self.trace(dtype), f"In {dtype}: "
        flushed: dict[Write, np.ndarray] = {}
        errors: dict[Write, float] = {}
        for step, _ in zip(exact.steps(), rounded.steps(), strict=True):
            for write in (*step.reads, *step.writes):
                a, b = exact.values.get(write), rounded.values.get(write)
                if write in errors or not all(isinstance(x, np.ndarray) for x in (a, b)):
                    continue
                errors[write] = _relative_error(a, b)
                if not write.sources and _becomes_zero(a, b):
                    flushed[write] = np.array(a)
        known = {source.write for source in exact.harmful()}
        sources = [source for source in rounded.harmful() if source.write not in known]
        faults, spoiled = dict[Write, Claim](), set[Write]()
        for source in sources:
            if source.write not in spoiled:
                faults[source.write] = self.claim_of(source, lead)
            spoiled.update(source.carriers)
        parted = [w for w in self.net.results if errors.get(w, 0) > _PARTED]
        yield from self._underflows(dtype, flushed, faults)
        yield from faults.values()
        for source in rounded.sources:
            if source.harms is None and source.overflows is not None:
                message = f"{lead}It becomes {source.value}, which does no harm on this input."
                message += _readers_in_words(source.write)
                kind = "fp16_overflow" if dtype == FLOAT16 else "inf"
                yield self.claim(source.write, kind, message, is_fault=False)
        if parted and not (sources or known):
            write = self._where_it_parts(parted[0], errors)
            message = (
                f"{lead}Rounding moves it by {errors[write]:.0%} of its size, "
                f"and the result {parted[0].blob!r} by {errors[parted[0]]:.0%}."
            )
            yield self.claim(write, "precision", message)
        elif rounded.error and not (exact.error or sources):
            step, error = rounded.error
            reason = str(error).partition("\n")[0].partition(": ")[2]
            yield self.claim(step.writes[0], "precision", f"{lead}It refuses its inputs: {reason}")

    def _where_it_parts(self, write: Write, errors: dict[Write, float]) -> Write:
        """Go upstream for as long as an input is nearly as wrong."""
        while (worst := max(write.sources, key=lambda w: errors.get(w, 0), default=None)) and (
            errors.get(worst, 0) > min(errors[write], 1) / 8
        ):
            write = worst
        return write

    def _underflows(
        self, dtype: np.dtype, flushed: dict[Write, np.ndarray], faults: dict[Write, Claim]
    ) -> Iterator[Claim]:
        """Small constants that become zero. Each takes over the faults that go when it is raised."""
        least = float(ml_dtypes.finfo(dtype).smallest_normal)
        raised = {write: np.asarray(np.sign(x) * least, FLOAT32) for write, x in flushed.items()}
        cured: list[Write] = []
        if flushed and faults:
            mended = self.trace(dtype, lambda w: raised[w] if w in raised else self.given(w)).run()
            cured = [write for write in faults if write not in {each.write for each in mended}]
        effects: dict[Write, list[Finding]] = {write: [] for write in flushed}
        for write in cured:
            if (cause := _nearest(write, list(flushed))) is not None:
                effect = faults.pop(write).finding
                effects[cause] += [effect, *effect.consequences]
                effect.consequences = []
        for write, x in flushed.items():
            message = f"In {dtype}: {write.blob!r}, which is {abs(x).max():.3g}, becomes zero."
            message += _readers_in_words(write)
            for effect in effects[write][:1]:
                message += f" That makes {effect.kind} in {effect.blob!r} at {effect.position}."
            yield self.claim(
                write,
                "underflow",
                message,
                is_fault=bool(effects[write]),
                consequences=effects[write],
            )


def _becomes_zero(exact: Any, rounded: Any) -> bool:
    is_small = exact.dtype == FLOAT32 and exact.size <= _LARGEST_CONSTANT
    return bool(is_small and exact.any() and not rounded.any())


def _nearest(write: Write, candidates: Sequence[Write]) -> Write | None:
    level, seen = [write], {write}
    while level:
        if found := [each for each in candidates if each in level]:
            return found[0]
        level = [source for each in level for source in each.sources if source not in seen]
        seen.update(level)
        level = list(dict.fromkeys(level))
    return None


def _readers_in_words(write: Write) -> str:
    readers = [
        f"{shown_type(op)} {op.name or op.output[0]!r}"
        for op, _ in real_readers(write)
        if op.output
    ]
    return f" It is read by {', '.join(readers)}." * bool(readers)


def _relative_error(exact: Any, rounded: Any) -> float:
    if exact.shape != rounded.shape:
        return np.inf
    if exact.dtype != FLOAT32:
        return 0.0
    both = np.isfinite(exact) & np.isfinite(rounded)
    a, b = exact[both].astype(float), rounded[both].astype(float)
    return float(np.linalg.norm(a - b) / (np.linalg.norm(a) or np.inf))
