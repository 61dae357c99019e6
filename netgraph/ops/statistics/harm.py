"""Following NaNs and infinities through a net, element by element, to see which do harm.

Each op is run again with the bad values among its inputs mended. What is still bad in its result,
it made itself; the rest it inherited. Nothing here knows what any op computes.
"""

import dataclasses
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

import ml_dtypes
import numpy as np

from netgraph.errors import NetgraphError
from netgraph.ir.arguments import nested_nets
from netgraph.ir.dataflow import Dataflow, Step, Write, is_probe
from netgraph.ir.registry import OPERATORS
from netgraph.ir.types import COMPACT, FLOAT32, Shape, computed_as, is_float
from netgraph.ops.elementwise.formula import Elementwise
from netgraph.ops.statistics.finite import NonFiniteError
from netgraph.ops.statistics.replay import Replayer, can_replay
from netgraph.ops.statistics.summary import Statistics
from netgraph.proto import NetDef, OperatorDef

Values = dict[Write, Any]
Filler = Callable[[np.ndarray], Any]

_MOST_TOLD_APART = 6
"""Where more sources than this meet in one op, each gets the blame for all that is bad."""
_ORDINARY_VALUES = (0.5, 2.0)  # every function of one argument is finite at one of them


@dataclasses.dataclass(eq=False)
class Source:
    """The NaNs, or the infinities, that one op makes or that one blob brings in."""

    write: Write
    kind: str
    position: Shape
    value: float
    count: int
    size: int
    overflows: np.dtype | None = None
    """The narrow type whose range was left."""
    is_mask: bool = False
    is_computed: bool = False
    """It is made from floats, and not given or filled in."""
    operands: list[str] = dataclasses.field(default_factory=list)
    """Of an elementwise op: each input's value at `position`."""
    ranges: dict[str, Statistics] = dataclasses.field(default_factory=dict)
    carriers: dict[Write, str] = dataclasses.field(default_factory=dict)
    """The later writes that hold these values, or what became of them, each with its kind."""
    harms: Write | None = None
    """The first result that it spoils."""


def is_stray(write: Write, nans: int, size: int) -> bool:
    """A few NaNs in a blob that is given may mark missing values, but not once they have spread."""
    return write.op is None and 0 < nans < size


def _numbers(value: Any) -> np.ndarray:
    """A dense tensor, a sparse one's entries, or a sequence's elements in a row."""
    if isinstance(value, list):
        return np.concatenate([np.ravel(each) for each in value] or [np.zeros(0)])
    value = value.data if hasattr(value, "toarray") else value
    return value if isinstance(value, np.ndarray) else np.zeros(0, bool)


def _with_numbers(value: Any, numbers: np.ndarray) -> Any:
    if isinstance(value, list):
        parts = np.split(numbers, np.cumsum([each.size for each in value])[:-1])
        return [part.reshape(each.shape) for part, each in zip(parts, value, strict=True)]
    if hasattr(value, "toarray"):
        value = value.copy()
        value.data = numbers
        return value
    return numbers


def _wide(value: Any) -> np.ndarray:
    numbers = _numbers(value)
    return numbers.astype(computed_as(numbers.dtype), copy=False)


def _bad(value: Any) -> np.ndarray:
    numbers = _wide(value)
    return np.asarray(
        ~np.isfinite(numbers) if is_float(numbers.dtype) else np.zeros(numbers.shape, bool)
    )


def _mended(value: Any, where: np.ndarray, filler: Filler) -> Any:
    numbers = _numbers(value).copy()
    numbers[where] = filler(_wide(value)[where])
    return _with_numbers(value, numbers)


def _equal(a: Any, b: Any) -> bool:
    a, b = _wide(a), _wide(b)
    return np.array_equal(a, b, equal_nan=is_float(a.dtype))


def _close(a: Any, b: Any) -> bool:
    a, b = _wide(a), _wide(b)
    if a.shape != b.shape or not is_float(a.dtype):
        return _equal(a, b)
    floor = min(1e-3 * np.abs(a[np.isfinite(a)]).max(initial=0), 1e-4)
    return np.allclose(b, a, 1e-2, floor, equal_nan=True)


def _far_apart(choice: int) -> Filler:
    """Two sets of stand-ins. An op whose result is the same for both does not use the values."""

    def fill(bad: np.ndarray) -> np.ndarray:
        anything = np.random.default_rng(0).uniform(-1e4, 1e4, bad.shape) * (-1) ** choice
        return np.where(np.isnan(bad), anything, np.sign(bad) * (3e4, 6e4)[choice])

    return fill


def _operands(op: OperatorDef, inputs: list[Any], shape: Shape, position: Shape) -> list[str]:
    along_an_axis = any(arg.name == "axis" for arg in op.arg)  # Caffe2's own way to broadcast
    if not issubclass(OPERATORS[op.type], Elementwise) or along_an_axis:
        return []
    try:
        there = [np.broadcast_to(_wide(each), shape)[position] for each in inputs]
    except ValueError:
        return []
    return [f"{name!r} is {float(x):.6g}" for name, x in zip(op.input, there, strict=False)]


class Trace:
    """One run of a net, done again.

    `given` has the values that come from outside, and those of the ops that cannot run again; it
    returns None for others. With `rounding`, every float32 value is rounded to that type.
    """

    def __init__(
        self,
        flow: Dataflow,
        results: Collection[Write],
        given: Callable[[Write], Any],
        replayer: Replayer,
        rounding: np.dtype | None = None,
    ) -> None:
        self.sources: list[Source] = []
        self.values: Values = {}
        """Those that an op has still to read, and those of the last op."""
        self.error: tuple[Step, NetgraphError] | None = None
        """The first op that refused its inputs."""
        self._flow, self._results, self._given = flow, set(results), given
        self._replayer, self._rounding = replayer, rounding
        self._taints: dict[Write, dict[Source, Any]] = {}
        """Which elements of a value are bad by the fault of each source."""
        self._shadows: dict[Write, dict[Source, Any]] = {}
        """What a value would be if a source were finite, where NaNs alone do not show the harm."""

    def steps(self) -> Iterator[Step]:
        """Run the ops, and yield after each."""
        steps = [step for step in self._flow.steps if not is_probe(step.op)]
        last_use = {w: at for at, step in enumerate(steps) for w in (*step.writes, *step.reads)}
        for at, step in enumerate(steps):
            with np.errstate(all="ignore"):
                self._run(step)
            yield step
            for write in (*step.reads, *step.writes):
                if last_use[write] == at:
                    for table in (self.values, self._taints, self._shadows):
                        table.pop(write, None)

    def run(self, last_bad_op: float = np.inf) -> list[Source]:
        """The harmful sources, one for each write. No value is bad after op `last_bad_op`."""
        for step in self.steps():
            if step.writes and step.writes[0].op_index > last_bad_op and not self._in_doubt():
                break
        return self.harmful()

    def harmful(self) -> list[Source]:
        found: dict[Write, Source] = {}
        for source in self.sources:
            if source.harms is not None:
                found.setdefault(source.write, source)
        return list(found.values())

    def _in_doubt(self) -> bool:
        tables = (*self._taints.values(), *self._shadows.values())
        return any(source.harms is None for table in tables for source in table)

    def _rounded(self, values: Values) -> Values:
        if self._rounding is None:
            return values
        return {
            write: x.astype(self._rounding).astype(FLOAT32)
            if isinstance(x, np.ndarray) and x.dtype == FLOAT32
            else x
            for write, x in values.items()
        }

    def _evaluate(self, step: Step, changed: Mapping[Write, Any]) -> Values:
        """Nothing, if the op refuses these inputs."""
        try:
            return self._rounded(self._replayer.run(step, self.values | dict(changed)))
        except NetgraphError:
            return {}

    def _with_mended(self, step: Step, sources: Collection[Source], filler: Filler) -> Values:
        """The op's results once the values that are bad by these sources alone are replaced."""
        changed = {}
        for write in step.reads:
            if write in self.values and (taints := self._taints.get(write)):
                where = _bad(self.values[write])
                for source, mask in taints.items():
                    where = where if source in sources else where & ~mask
                changed[write] = _mended(self.values[write], np.asarray(where), filler)
        return self._evaluate(step, changed)

    def _run(self, step: Step) -> None:
        for write in step.reads:
            is_new = write.op is None and write not in self.values
            if is_new and (value := self._given(write)) is not None:
                self.values |= self._rounded({write: value})
                self._add_sources(write, _bad(self.values[write]), step, value)
                self._judge(write)
        exact = {w: x for w in step.writes if (x := self._given(w)) is not None}
        replayed = not exact and can_replay(step.op)
        if replayed:
            try:
                exact = self._replayer.run(step, self.values)
            except NetgraphError as error:
                self.error = self.error or (step, error)
        self.values |= (made := self._rounded(exact))
        arriving = list(dict.fromkeys(s for w in step.reads for s in self._taints.get(w, ())))
        own = {write: mask for write, x in made.items() if (mask := _bad(x)).any()}
        if arriving and replayed and own:
            self._share_out(step, arriving, own)
        elif arriving and not replayed:
            self._pass_through(step, arriving, own)
        self._follow_shadows(step, made if replayed else {})
        if replayed and not made:
            for source in arriving:
                source.harms = source.harms or source.write
        elif replayed:
            self._find_decisions(step, arriving, made)
            self._find_spreading(step, arriving, made)
        for write, mask in own.items():
            self._add_sources(write, mask, step, exact[write])
        for write in step.writes:
            self._judge(write)

    def _taint(self, write: Write, source: Source, mask: Any) -> None:
        if mask.any():
            self._taints.setdefault(write, {})[source] = mask
            if write in self.values:
                has_nan = np.isnan(_wide(self.values[write])[mask]).any()
                source.carriers[write] = "nan" if has_nan else "inf"

    def _judge(self, write: Write) -> None:
        if write in self._results:
            for source in (*self._taints.get(write, ()), *self._shadows.get(write, ())):
                source.harms = source.harms or write

    def _share_out(self, step: Step, arriving: list[Source], own: Values) -> None:
        """Leave in `own` what the op would make from finite inputs, and taint the rest."""

        def still_bad(results: Values, write: Write, among: np.ndarray) -> np.ndarray:
            found = _bad(results.get(write))
            return np.asarray(among & (found if found.shape == among.shape else False))

        bad = dict(own)
        for value in _ORDINARY_VALUES:
            if any(mask.any() for mask in own.values()):
                results = self._with_mended(step, arriving, lambda _, value=value: value)  # type: ignore[misc]
                own.update({write: still_bad(results, write, own[write]) for write in own})
        alone = {
            source: self._with_mended(step, set(arriving) - {source}, lambda _: _ORDINARY_VALUES[0])
            for source in (arriving if 1 < len(arriving) <= _MOST_TOLD_APART else ())
        }
        for write in bad:
            inherited = np.asarray(bad[write] & ~own[write])
            shares = {s: still_bad(results, write, inherited) for s, results in alone.items()}
            joint = inherited & ~np.any([*shares.values(), np.zeros_like(inherited)], axis=0)
            # Where it takes two, as in Min(x, inf), the bound is not what went wrong.
            suspects = [each for each in arriving if each.is_computed] or arriving
            shares = {s: (joint & (s in suspects)) | shares.get(s, False) for s in arriving}
            # A mask is infinite on purpose, so the op that turns it into NaN is the one at fault.
            spoiled = nans = inherited & np.isnan(_wide(self.values[write]))
            for source, mask in shares.items():
                spoiled = spoiled if source.is_mask else spoiled & ~mask
            own[write] = own[write] | spoiled
            for source, mask in shares.items():
                self._taint(write, source, np.asarray(mask & ~nans if source.is_mask else mask))

    def _pass_through(self, step: Step, arriving: list[Source], own: Values) -> None:
        """An op that cannot run again is taken to hand on whatever it is given."""
        for write in step.writes:
            if write in own or write not in self.values:
                mask = own.pop(write, np.True_)
                for source in arriving:
                    self._taint(write, source, mask)

    def _find_decisions(self, step: Step, arriving: list[Source], made: Values) -> None:
        """An index or a comparison that turns on a bad value is finite, and still wrong."""
        decisions = [write for write, x in made.items() if not is_float(_numbers(x).dtype)]
        for source in arriving if decisions else ():
            if source.harms is None and source.overflows is None:
                a, b = (self._with_mended(step, [source], _far_apart(n)) for n in (0, 1))
                for write in decisions:
                    if write in a and write in b and not _equal(a[write], b[write]):
                        other = b[write] if _equal(a[write], made[write]) else a[write]
                        self._shadows.setdefault(write, {})[source] = other

    def _find_spreading(self, step: Step, arriving: list[Source], made: Values) -> None:
        """A guard further on may hide a stray NaN that has spread: the result is finite but wrong."""
        for source in arriving:
            nans = source.count * (source.kind == "nan")
            is_followed = any(source in self._shadows.get(each, ()) for each in step.reads)
            if is_followed or not is_stray(source.write, nans, source.size):
                continue
            for write in made:
                if np.count_nonzero(self._taints.get(write, {}).get(source, 0)) > source.count:
                    mended = self._with_mended(step, [source], lambda _: _ORDINARY_VALUES[0])
                    if write in mended:
                        self._shadows.setdefault(write, {})[source] = mended[write]

    def _follow_shadows(self, step: Step, made: Values) -> None:
        shadows = {write: self._shadows[write] for write in step.reads if write in self._shadows}
        for source in dict.fromkeys(each for table in shadows.values() for each in table):
            if source.harms is not None:
                continue
            changed = {write: table[source] for write, table in shadows.items() if source in table}
            others = self._evaluate(step, changed) if made else {}
            if step.writes and not others:
                source.harms = step.writes[0]
            for write in others.keys() & made.keys():
                if source.overflows is not None and source not in self._taints.get(write, ()):
                    # The infinity ends here. Would the largest finite value have done as well?
                    source.harms = source.harms or (
                        None if _close(made[write], others[write]) else write
                    )
                elif not _equal(made[write], others[write]):
                    self._shadows.setdefault(write, {})[source] = others[write]

    def _add_sources(self, write: Write, own: np.ndarray, step: Step, unrounded: Any) -> None:
        if not own.any():
            return
        value, inputs = self.values[write], [self.values.get(each) for each in write.sources]
        numbers, stored = _wide(value), _numbers(value).dtype
        computed = any(is_float(_numbers(each).dtype) for each in inputs)
        narrow = stored if stored in COMPACT and computed else None
        if self._rounding is not None and (own & ~_bad(unrounded)).any():
            narrow = self._rounding
        for kind, mask in (("nan", own & np.isnan(numbers)), ("inf", own & np.isinf(numbers))):
            if not (mask := np.asarray(mask)).any():
                continue
            position = tuple(map(int, np.unravel_index(mask.argmax(), mask.shape)))
            source = Source(
                write, kind, position, float(numbers[position]), int(mask.sum()), mask.size
            )
            source.is_computed = computed
            self.sources.append(source)
            self._taints.setdefault(write, {})[source] = mask
            if kind == "inf":
                two_valued = ((numbers == 0) | (numbers == -np.inf)).all()
                source.is_mask = bool(
                    narrow is None and two_valued and not (computed and mask.all())
                )
            if kind == "inf" and narrow is not None:
                source.overflows, largest = narrow, float(ml_dtypes.finfo(narrow).max)
                saturated = _mended(value, mask, lambda x, top=largest: np.sign(x) * top)  # type: ignore[misc]
                self._shadows.setdefault(write, {})[source] = saturated
            if write.op is not None and any(nested_nets(step.op)) and can_replay(step.op):
                self._look_inside(step, source)
            elif write.op is not None:
                source.operands = _operands(write.op, inputs, mask.shape, position)
                source.ranges = {
                    name: Statistics.of(_wide(x), False)
                    for name, x in zip(write.op.input, inputs, strict=False)
                    if _numbers(x).size and _numbers(x).dtype != object
                }

    def _look_inside(self, step: Step, source: Source) -> None:
        """Move the blame to the first op of the nested nets that gives a value of this kind."""

        def nested(flow: Dataflow, index: int) -> list[Write]:
            inside = (w for w in flow.writes if w._is_nested and w.op_index == index)
            return [w for w in inside if not (w._is_joined or is_probe(w.op))]

        net = NetDef(op=[step.op])
        flow = Dataflow(net)
        for number, write in reversed(list(enumerate(nested(flow, 0)))):
            check = OperatorDef(type="CheckFinite", input=[write.blob])
            check.arg.add(name="op_index", i=number)
            check.arg.add(name="passes", s=b"inf" if source.kind == "nan" else b"")
            write._after.net.op.insert(write._after.position, check)
        blobs = {
            write.blob: _mended(x, _bad(x), lambda _: _ORDINARY_VALUES[0])
            if write in self._taints
            else x
            for write in step.reads
            if (x := self.values.get(write)) is not None
        }
        try:
            self._replayer.run_op(net.op[0], blobs)
        except NonFiniteError as error:
            source.carriers[source.write] = source.kind
            source.write = nested(self._flow, source.write.op_index)[error.op_index or 0]
            source.position, source.value = error.position, error.value
            source.count, source.size = error._counts
        except NetgraphError:
            pass  # the op that holds the nets keeps the blame
