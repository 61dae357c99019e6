"""A net to stand in for the one that an early metrics file does not hold."""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from netgraph.ir.origin import PROBE
from netgraph.monitor._finding import Finding
from netgraph.monitor._series import NetMap
from netgraph.proto import NetDef

Line = dict[str, Any]

_MOST_OPS = 1_000_000
_ROLES = ("input", "weight", "activation", "gradient")


class _Key(NamedTuple):
    op_index: int
    op_type: str
    blob: str
    role: str
    kind: str

    @classmethod
    def of(cls, line: Line) -> "_Key":
        key = cls(int(line["op_index"]), *(str(line[name]) for name in cls._fields[1:]))
        if not 0 <= key.op_index < _MOST_OPS or key.role not in _ROLES:
            raise ValueError("its op_index or its role is out of range")
        return key


class StandIn:
    """Each op has its number, its type and its watched results, but not the results that it reads."""

    def __init__(self, lines: Iterable[Line]) -> None:
        rhythms: dict[_Key, int] = {}
        for line in lines:
            key = _Key.of(line)
            rhythms[key] = hash((rhythms.get(key, 0), line["step"], line.get("rank")))
        self._records = {key: f"\0record {number}" for number, key in enumerate(rhythms)}
        self.net = NetDef(name="log")
        self._add_ops()
        together: dict[int, list[str]] = {}  # what is sampled on the same steps
        for key, rhythm in rhythms.items():
            together.setdefault(rhythm, []).append(self._records[key])
        for records in together.values():
            self.net.op.add(type="ReportWatched", name=PROBE, input=records)

    def _add_ops(self) -> None:
        by_op: dict[int, list[_Key]] = {}
        for key in self._records:
            by_op.setdefault(key.op_index, []).append(key)
        gradients = [key.op_index for key in self._records if key.role == "gradient"]
        updates_start = min(gradients, default=_MOST_OPS)
        for index in range(max(by_op) + 1):
            keys = by_op.get(index, [])
            outside = [key for key in keys if key.role in ("input", "weight")]
            read = [key for key in outside if key.role == "input" or index <= updates_start]
            made = [key for key in keys if key not in read]
            self._watch(read)
            op = self.net.op.add(type=keys[0].op_type if keys else "")
            op.input.extend(dict.fromkeys(key.blob for key in outside))
            op.output.extend(
                dict.fromkeys(key.blob for key in made) or [f"op {index}"] * bool(keys)
            )
            self._watch(made)

    def _watch(self, keys: Sequence[_Key]) -> None:
        for key in keys:
            self.net.op.add(type="Watch", name=PROBE, input=[key.blob], output=[self._records[key]])

    def record_of(self, line: Line) -> str:
        return self._records[_Key.of(line)]

    def restore_roles(self, net: NetMap) -> None:
        for key, record in self._records.items():
            net.roles[net.watched[record]] = key.role
        net.has_updates = any(w.op and role == "weight" for w, role in net.roles.items())

    @staticmethod
    def under_the_first(findings: Sequence[Finding]) -> list[Finding]:
        """With no edges to follow, each fault would be a root cause of its own."""
        faults = [each for each in findings if each.is_fault]
        if len(faults) < 2:
            return list(findings)
        later = [
            *faults[0].consequences,
            *(e for root in faults[1:] for e in (root, *root.consequences)),
        ]
        caveat = (
            " The log does not hold its net, so later faults are taken to follow from this one."
        )
        first = dataclasses.replace(
            faults[0], message=faults[0].message + caveat, consequences=later
        )
        return [first, *(each for each in findings if not each.is_fault)]
