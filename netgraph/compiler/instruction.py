"""The ops of a NetDef, parsed once."""

import dataclasses
import warnings
from collections.abc import Iterator

import netgraph.ops  # noqa: F401 (fills the registry)
from netgraph._settings import settings
from netgraph.errors import LimitError, NetError, NetgraphWarning, suggestion
from netgraph.ir.arguments import nested_nets
from netgraph.ir.dataflow import Dataflow
from netgraph.ir.operator import Operator
from netgraph.ir.origin import PROBE, Origin
from netgraph.ir.registry import OPERATORS, parse_operator
from netgraph.proto import DeviceOption, NetDef, OperatorDef


@dataclasses.dataclass(eq=False)
class Instruction:
    op: Operator
    origin: Origin
    option: DeviceOption
    reads: tuple[str, ...]
    """The inputs, and whatever a nested net reads or writes."""
    writes: tuple[str, ...]


def _ops_within(op: OperatorDef, depth: int = 1) -> Iterator[OperatorDef]:
    for net in nested_nets(op):
        if depth > settings.max_nesting:
            raise LimitError(
                f"Nets are nested more than {settings.max_nesting} deep (NETGRAPH_MAX_NESTING)."
            )
        for inner in net.op:
            yield inner
            yield from _ops_within(inner, depth + 1)


def unsupported_ops(net: NetDef) -> list[str]:
    """The op types, nested ones included, that netgraph does not have."""
    types = (each.type for op in net.op for each in (op, *_ops_within(op)))
    return list(dict.fromkeys(each for each in types if each not in OPERATORS))


def parse_net(net: NetDef) -> list[Instruction]:
    """Every unsupported op is named in one error. An unknown argument gets one warning."""
    if len(net.op) > settings.max_ops:
        raise LimitError(
            f"The net has {len(net.op):,} ops, over the limit of {settings.max_ops:,} (NETGRAPH_MAX_OPS)."
        )
    if missing := unsupported_ops(net):
        hint = suggestion(str(missing[0]), OPERATORS) if len(missing) == 1 else ""
        raise NetError(f"Unknown or unsupported op types: {', '.join(map(str, missing))}.{hint}")
    instructions, ignored, probes = [], set[str](), 0
    for index, step in enumerate(Dataflow(net).steps):
        op, option = step.op, DeviceOption()
        option.CopyFrom(op.device_option if op.HasField("device_option") else net.device_option)
        writes = tuple(each.blob for each in step.writes)
        # What a nested net may leave unwritten can also be left from an earlier run.
        reads = tuple(each.blob for each in step.reads + [w for w in step.writes if w._is_joined])
        parsed = parse_operator(op, index, ignored.add)
        instructions.append(
            Instruction(parsed, Origin.of(op, index, probes), option, reads, writes)
        )
        probes += op.name == PROBE
    for notice in sorted(ignored):
        warnings.warn(f"{notice} It is ignored.", NetgraphWarning, stacklevel=1)
    return instructions
