"""A program bound to the blobs of one store. The runtime calls that a plan."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from netgraph.compiler.program import Port
from netgraph.ir.types import TensorType
from netgraph.runtime.context import NetState
from netgraph.runtime.device import Storage
from netgraph.runtime.executable import Executable
from netgraph.runtime.reordered import Reordered
from netgraph.runtime.store import Blob

_CHANGES_OF_A_FALSE_WEIGHT = 3


class BoundProgram:
    def __init__(self, net: NetState, executable: Executable) -> None:
        self.executable, self.program = executable, executable.program
        self._net, self._store = net, net.store
        program, blob = self.program, net.store.blob
        self._inputs = [(blob(port.name), port) for port in program.inputs]
        fixed = [(each, port) for each, port in self._inputs if not port.varies]
        self._fixed = [each for each, _ in fixed]
        self._fixed_keys = [self._type(port).key for _, port in fixed]
        self._varying = [
            (each, np.dtype(port.dtype), len(port.shape))
            for each, port in self._inputs
            if port.varies
        ]
        read = [each for each in program.examples if each.contents is not None]
        self._assumed = [
            (blob(e.name), bytes(e.contents or ())) for e in read if not e.free_contents
        ]
        self._assumed_versions: list[int] = []
        self._free_contents = [each.name for each in read if each.free_contents]
        self._written = [(blob(port.name), port) for port in program.outputs]
        self._outputs: dict[Blob, tuple[TensorType, tuple[Any]]] = {}
        """Each one's type, and the one place where a run leaves it."""
        self._dropped = [blob(name) for name in program.dropped]
        self._births: int | None = None
        self._weights = [
            blob(name) for name in {n for e in program.preparations for n in e.weights}
        ]
        self._weight_versions: list[int] | None = None
        self._runs_with_new_weights = 0
        self.false_weights: list[str] = []
        """Inputs that were taken for weights but keep changing. A new program would be faster."""
        self._generation: object = None
        self._shapes: list[int] = []
        self._located_for: list[int] | None = None
        self._fresh: dict[Blob, Storage] = {}

    def _type(self, port: Port) -> TensorType:
        return TensorType(map(self.executable.numbers.item, port.shape), port.dtype, port.encoding)

    def fits(self) -> bool:
        """Whether the program serves the store's blobs. If so, it takes on their sizes."""
        store = self._store
        if self._generation is not store.generation:
            if [blob.key for blob in self._fixed] != self._fixed_keys:
                return False
            self._shapes = []
            for blob, dtype, rank in self._varying:
                if blob.type is None or blob.key[1:] != (dtype, None) or len(blob.key[0]) != rank:
                    return False
                self._shapes += blob.key[0]
        if (
            self._assumed
            and (now := [b.version for b, _ in self._assumed]) != self._assumed_versions
        ):
            if any(store.peek(blob.name).tobytes() != want for blob, want in self._assumed):
                return False
            self._assumed_versions = now
        self._given = self._shapes
        for name in self._free_contents:
            self._given = self._given + store.peek(name).ravel().tolist()
        return self.executable.resize(self._given)

    def release(self) -> None:
        """For when another plan takes over."""
        self._generation, self._fresh = None, {}
        self.executable.release()

    def _describe_outputs(self) -> None:
        for blob, port in self._written:
            if port.varies or blob not in self._outputs:
                tensor = self._type(port)
                place: Any = self.executable.device
                if port.axes:
                    place = Reordered(tensor.shape, tensor.dtype, port.axes)
                self._outputs[blob] = (place.declared if port.axes else tensor), (place,)

    def _locate(self) -> None:
        store, executable, device = self._store, self.executable, self.executable.device
        if self._located_for != self._given:
            self._describe_outputs()
        storage, self._fresh = {}, {}
        for blob, port in self._written:
            tensor, (place,) = self._outputs[blob]
            if self.program.regions[port.region].kind == "blob":
                store.own(blob)
            if blob.key == tensor.key and not blob.borrowed:
                storage[port.region] = store.storage_on(blob, place)
            else:  # the blob keeps its old value until this one has been made
                storage[port.region] = self._fresh[blob] = executable.allocate(tensor.nbytes)
        for blob, port in self._inputs:
            held = blob.storage.get(device)
            storage[port.region] = store.storage_on(blob, device) if held is None else held
        executable.locate(storage)
        self._generation, self._located_for = store.generation, self._given

    def _get_ready(self) -> None:
        """All that comes before the tape: addresses, transfers, weights and random keys."""
        store, executable, device = self._store, self.executable, self.executable.device
        if self._generation is not store.generation or self._located_for != self._given:
            self._locate()
        for blob, _ in self._inputs:
            if device not in blob.current:
                store.bring_to(blob, device)
        versions = [blob.version for blob in self._weights]
        if versions == self._weight_versions:
            self._runs_with_new_weights = 0
        else:
            executable.prepare(lambda name: store.blob(name).version)
            self._runs_with_new_weights += 1
            if self._weight_versions and self._runs_with_new_weights > _CHANGES_OF_A_FALSE_WEIGHT:
                changes = zip(self._weights, versions, self._weight_versions, strict=True)
                self.false_weights = [blob.name for blob, now, before in changes if now != before]
            self._weight_versions = versions
        if self.program.random_keys:
            executable.draw_random_keys()
            store.draws += 1

    def run(self, execute: Callable[[Executable], None] | None = None) -> None:
        """It must have just been found to fit."""
        self._get_ready()
        try:
            self.executable.run(execute)
        except BaseException:
            self._publish_after_failure()
            raise
        self._publish(self._outputs)
        if self._births != self._store.births:  # there may be thousands to look at
            for blob in self._dropped:
                self._store.remove(blob, self._net.name)
            self._births = self._store.births
        if self.executable.guards:
            self.executable.guards.check()

    def _publish(self, blobs: Iterable[Blob]) -> None:
        for blob in blobs:
            if blob in self._fresh:
                tensor, (place,) = self._outputs[blob]
                self._store.replace(blob, tensor, place, self._fresh.pop(blob))
            else:
                blob.current = self._outputs[blob][1]
                blob.version += 1

    def _publish_after_failure(self) -> None:
        """The writes of earlier ops stay. An interrupt may have let more ops run than is known."""
        finished = self.executable.tape.finished if self.executable.tape else 0
        self._publish([blob for blob, port in self._written if port.ready_after <= finished])
        for blob in self._outputs:
            blob.version += 1
