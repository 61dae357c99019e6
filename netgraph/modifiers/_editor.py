"""The few verbs that modifiers are written with."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

from netgraph import core, schema
from netgraph.errors import NetError
from netgraph.ir.blob import BlobReference, patterns_of
from netgraph.ir.dataflow import Dataflow, Place, Read, Write, is_probe
from netgraph.ir.origin import PROBE
from netgraph.modifiers._selection import select
from netgraph.proto import DeviceOption, OperatorDef


class NetEditor:
    """Collects changes to a net, which `commit` makes all at once.

    Until then it shows the net as it was, so a modifier never meets its own ops, and one that
    fails changes nothing.
    """

    def __init__(
        self,
        net: core.Net,
        init_net: core.Net | None = None,
        grad_map: Mapping[Any, Any] | None = None,
        blob_to_device: Mapping[Any, DeviceOption] | None = None,
        modify_output_record: bool = False,
        observing: bool = False,
    ) -> None:
        self.net, self.init_net, self.grad_map = net, init_net, grad_map
        self._devices = {str(blob): option for blob, option in (blob_to_device or {}).items()}
        self._recording, self._observing = modify_output_record, observing
        self._flow = Dataflow(net.Proto())
        self._taken = net.UsedBlobNames().union(net.initializers)
        if init_net is not None:
            self._taken |= init_net.UsedBlobNames()
        self._added: list[tuple[Place, OperatorDef]] = []
        self._removed: dict[int, Place] = {}
        self._rewired: list[tuple[Read, str]] = []
        self._new_outputs: dict[str, str] = {}
        self._fields: list[tuple[str, Any]] = []

    @property
    def writes(self) -> Sequence[Write]:
        """Every value, in the order of the net. Nested nets are included."""
        return self._flow.writes

    @property
    def ops(self) -> Sequence[OperatorDef]:
        """Every op, nested ones included."""
        return self._flow.ops

    def select(self, blobs: Any, last: bool = False) -> list[Write]:
        """Each value of the blobs with these names or globs; with `last`, the final one of each.

        An exact name wins over a glob. A name or glob that matches nothing is an error.
        """
        return select(self.writes, patterns_of(blobs), last)

    def new_name(self, wanted: str) -> str:
        """`wanted` in the current name scope, with a number added if the name is in use."""
        scoped = core.ScopedName(wanted)
        candidates = itertools.chain([scoped], (f"{scoped}_auto_{n}" for n in itertools.count()))
        name = next(each for each in candidates if each not in self._taken)
        self._taken.add(name)
        return name

    def insert_after(
        self, where: Write | OperatorDef, op_type: str, inputs: Any, outputs: Any = (), **args: Any
    ) -> Any:
        """Add an op right after a write or an op, on the same device. Returns `outputs`."""
        if isinstance(where, Write):
            net, position = where._after
            neighbour = where.op or next((read.op for read in where.readers), None)
            args.setdefault("device_option", self._devices.get(where.blob))
        else:
            net, position = self._place_of(where)
            neighbour, position = where, position + 1
        while position < len(net.op) and is_probe(net.op[position]):
            position += 1
        return self._add(Place(net, position), neighbour, op_type, inputs, outputs, args)

    def insert_before(
        self, op: OperatorDef, op_type: str, inputs: Any, outputs: Any = (), **args: Any
    ) -> Any:
        return self._add(self._place_of(op), op, op_type, inputs, outputs, args)

    def append(
        self, op_type: str, inputs: Any, outputs: Any = (), beside: Write | None = None, **args: Any
    ) -> Any:
        """Add an op at the end of the net. With `beside`, of that write's net, on its device."""
        net = self.net.Proto() if beside is None else beside._after.net
        if beside is not None:
            args.setdefault("device_option", self._devices.get(beside.blob))
        neighbour = None if beside is None else beside.op
        return self._add(Place(net, len(net.op)), neighbour, op_type, inputs, outputs, args)

    def replace_uses(self, write: Write, blob: Any) -> None:
        """Make the ops that read a value, and the net's outputs, take `blob` instead.

        Probes go on watching the old value.
        """
        if write._is_pinned:
            self.insert_after(write, "Copy", blob, write.blob)
            return
        self._rewired += [(read, str(blob)) for read in write.readers if not is_probe(read.op)]
        if write.is_last and write.op is not None:
            self._new_outputs[write.blob] = str(blob)

    def remove(self, op: OperatorDef) -> None:
        self._removed[id(op)] = self._place_of(op)

    def device_of(self, blob: Any) -> DeviceOption | None:
        """Where the caller's `blob_to_device` puts a blob, if it says."""
        return self._devices.get(str(blob))

    def add_result(self, blob: Any, dtype: Any) -> None:
        """Add a field to the net's output record, if the caller asked for that."""
        if self._recording:
            self._fields.append((str(blob), schema.Scalar(dtype, BlobReference(blob, self.net))))

    def _place_of(self, op: OperatorDef) -> Place:
        if id(op) not in self._flow.places:
            raise NetError(
                f"That {getattr(op, 'type', type(op).__name__)} is not an op of the net."
            )
        return self._flow.places[id(op)]

    def _add(
        self,
        place: Place,
        neighbour: OperatorDef | None,
        op_type: str,
        inputs: Any,
        outputs: Any,
        args: dict[str, Any],
    ) -> Any:
        reads, writes = ([BlobReference(n) for n in patterns_of(b)] for b in (inputs, outputs))
        op = core.CreateOperator(op_type, reads, writes, PROBE * self._observing, **args)
        inherits = args.get("device_option") is None
        if inherits and neighbour is not None and neighbour.HasField("device_option"):
            op.device_option.CopyFrom(neighbour.device_option)
            op.device_option.ClearField("random_seed")
        self._taken.update(op.output)
        self._added.append((place, op))
        return outputs

    def commit(self) -> None:
        """Make the changes. The editor is then spent."""
        for (op, slot), name in self._rewired:
            op.input[slot] = name
        changes: list[tuple[Place, OperatorDef | None]] = [*self._added]
        changes += [(place, None) for place in self._removed.values()]
        changes.sort(key=lambda change: change[0].position)
        for (net, position), added in reversed(changes):  # so that earlier positions stay true
            if added is None:
                del net.op[position]
            else:
                net.op.insert(position, added)
        self._rename_outputs()
        for name, field in self._fields:
            self.net.AppendOutputRecordField(name, field)

    def _rename_outputs(self) -> None:
        def renamed(blobs: Any) -> list[str]:
            return [self._new_outputs.get(str(blob), str(blob)) for blob in blobs]

        declared, record = self.net.Proto().external_output, self.net.output_record()
        declared[:] = renamed(declared)
        if record is not None and self._new_outputs:
            blobs = [BlobReference(name, self.net) for name in renamed(record.field_blobs())]
            self.net.set_output_record(schema.from_blob_list(record, blobs))
