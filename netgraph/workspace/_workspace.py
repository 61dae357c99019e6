"""One workspace."""

import contextlib
import copy
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from netgraph import core
from netgraph.errors import InputError, NetError, NetgraphError, suggestion
from netgraph.ir.blob import name_of
from netgraph.ir.declarations import declared_defaults
from netgraph.ir.pruning import drop_stand_ins
from netgraph.proto import DeviceOption, NetDef, OperatorDef, PlanDef
from netgraph.runtime.devices import device_for
from netgraph.runtime.net import CreatedNet
from netgraph.runtime.steps import StepOrder, check_step
from netgraph.runtime.store import Store


def _message(kind: Any, given: Any, expected: str) -> Any:
    """A message of this kind, given as itself or serialized."""
    if isinstance(given, bytes):
        try:
            return kind.FromString(given)
        except DecodeError:
            raise NetError(f"The bytes given are not a serialized {kind.__name__}.") from None
    if not isinstance(given, kind):
        raise NetError(f"Expected {expected}, not a {type(given).__name__}.")
    return given


def net_def_of(net: Any) -> NetDef:
    return _message(NetDef, net.Proto() if hasattr(net, "Proto") else net, "a Net or a NetDef")


def net_name_of(net: Any) -> str:
    """Bytes are a name if they read as one, and else a serialized net."""
    if isinstance(net, bytes) and (text := net.decode(errors="surrogateescape")).isprintable():
        return text
    return net if isinstance(net, str) else net_def_of(net).name


def _names(blobs: Any) -> list[str]:
    several = isinstance(blobs, Iterable) and not isinstance(blobs, str | bytes)
    return [name_of(each) for each in (blobs if several else [blobs])]


def _is_frozen(value: Any) -> bool:
    return isinstance(value, np.ndarray) and not value.flags.writeable


def state_of(net: CreatedNet) -> tuple[Any, ...]:
    """What a copy of a created net needs."""
    ops = {position: context.saved() for position, context in net.contexts.items()}
    return net.definition.SerializeToString(), net.outputs, net.state.confined, net.state.step, ops


def restored(state: tuple[Any, ...], store: Store) -> CreatedNet:
    definition, outputs, from_file, step, ops = state
    net = CreatedNet(NetDef.FromString(definition), store, outputs, from_file)
    net.state.step = step
    for position, saved in ops.items():
        net.contexts[position].restore(saved)
    return net


class Workspace:
    """A set of named blobs and created nets. Feeding and fetching both copy.

    Threads may share one. A deep copy or a pickle has its blobs and nets, but no listeners.
    """

    def __init__(self) -> None:
        self._store = Store()
        self._nets: dict[str, CreatedNet] = {}
        self._resumed_steps: dict[str, int] = {}
        """From a checkpoint: the step at which each net that is not created yet goes on."""

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_nets": {name: state_of(net) for name, net in self._nets.items()}}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._nets = {name: restored(net, self._store) for name, net in state["_nets"].items()}

    def reset(self) -> None:
        """Forget every blob and net. Listeners stay, and so does the random sequence."""
        old, new = self._store, Store()
        new.listeners, new.seed, new.draws = old.listeners, old.seed, old.draws
        self._store, self._nets, self._resumed_steps = new, {}, {}

    def seed(self, seed: int) -> None:
        """Make the random ops that run from now on repeatable."""
        self._store.seed, self._store.draws = int(seed), 0

    def feed_blob(self, name: Any, value: Any, device_option: DeviceOption | None = None) -> bool:
        device = None if device_option is None else device_for(device_option, outright=True)
        self._store.feed(name_of(name), value)
        if device is not None:
            self._store.bring_to(self._store.blob(name_of(name)), device)
        return True

    def fetch_blob(self, name: Any) -> Any:
        return self._store.fetch(name_of(name))

    def fetch_device_array(self, name: Any) -> Any:
        """A copy of a blob on the GPU, with `__cuda_array_interface__` for CuPy or PyTorch."""
        return self._store.fetch_on_gpu(name_of(name))

    def has_blob(self, name: Any) -> bool:
        return name_of(name) in self._store

    def blob_names(self) -> list[str]:
        return self._store.names()

    def remove_blob(self, name: Any) -> None:
        self._store.remove(self._store.existing(name_of(name)))

    # `schema.FeedRecord` and `FetchRecord` take either this module or a Workspace.
    FeedBlob, FetchBlob = feed_blob, fetch_blob

    def _create(self, net: Any, outputs: Any = None, once: bool = False) -> CreatedNet:
        kept = None if outputs is None else _names(outputs)
        definition = net_def_of(net) if once else copy.deepcopy(net_def_of(net))
        if kept is not None and not once:
            drop_stand_ins(definition, kept)
        created = CreatedNet(definition, self._store, kept, getattr(net, "from_file", True))
        defaults = declared_defaults(definition)
        for name, value in dict(getattr(net, "initializers", {})).items():
            blob = self._store.blob(name)
            if name in defaults and blob.type and blob.version != blob.initial_version:
                continue  # the user has fed this input
            # What nobody can change need not be copied.
            self._store.feed(name, value, borrow=_is_frozen(value))
            blob.initial_version = blob.version
        self._store.require_files_unchanged()
        return created

    def _borrow(self, name: str, lender: "Workspace") -> None:
        """Take a blob without a copy. The lender must not write to it meanwhile."""
        self._store.feed(name, lender._store.peek(name), borrow=True)
        source, blob = lender._store.blob(name), self._store.blob(name)
        blob.initial_version = blob.version if source.version == source.initial_version else None

    def create_net(
        self, net: Any, overwrite: bool = False, *, outputs: Iterable[Any] | None = None
    ) -> bool:
        """Take a snapshot of a net, to be run by name.

        With `outputs`, only those blobs and the state that the net updates stay fetchable, and
        the rest can be fused away.
        """
        name = net_def_of(net).name
        if name in self._nets and not overwrite:
            raise NetError(f"Net {name!r} was already created. Pass overwrite=True to replace it.")
        self._nets[name] = self._create(net, outputs)
        self._nets[name].state.step = self._resumed_steps.pop(name, 0)
        return True

    def _created(self, net: Any) -> CreatedNet:
        name = net_name_of(net)
        if name not in self._nets:
            hint = suggestion(name, self._nets)
            raise NetError(f"Net {name!r} has not been created: call CreateNet first.{hint}")
        return self._nets[name]

    def run_net(self, net: Any, num_iter: int = 1, allow_fail: bool = False) -> bool:
        """Run a created net, given as itself or by name."""
        created = self._created(net)
        try:
            self._store.require_files_unchanged()
            for _ in range(num_iter):
                created.run()
        except NetgraphError:
            if allow_fail:
                return False
            raise
        return True

    def run_net_once(self, net: Any) -> bool:
        self._create(net, once=True).run()
        return True

    def run_operator_once(self, op: OperatorDef | bytes, num_runs: int = 1) -> bool:
        net = NetDef(op=[_message(OperatorDef, op, "an OperatorDef")])
        created = CreatedNet(net, self._store, from_file=False)
        for _ in range(num_runs):
            created.run()
        return True

    def run_plan(self, plan: core.Plan | core.ExecutionStep | PlanDef) -> bool:
        """Create a plan's nets, in place of any that have their names, and run its steps."""
        if isinstance(plan, core.ExecutionStep):
            plan = core.Plan(plan)
        if not isinstance(plan, core.Plan | PlanDef):
            raise NetError(f"Expected a Plan or an ExecutionStep, not a {type(plan).__name__}.")
        given: Iterable[Any] = plan.network if isinstance(plan, PlanDef) else plan.Nets()
        steps = (plan if isinstance(plan, PlanDef) else plan.Proto()).execution_step
        nets = {net_def_of(net).name: net for net in given}
        for step in steps:
            check_step(step, nets)
        for net in nets.values():
            self.create_net(net, overwrite=True)
        for step in steps:
            for name in StepOrder(self._says_stop).of(step):
                self._nets[name].run()
        return True

    def _says_stop(self, name: str) -> bool:
        if name not in self._store and any(name in net._written for net in self._nets.values()):
            return False  # a later net of the step writes it
        flag = self._store.peek(name)
        if not (isinstance(flag, np.ndarray) and flag.dtype == bool and flag.size == 1):
            raise InputError(f"The should_stop_blob {name!r} must hold one bool.")
        return bool(flag)

    def run(self, work: Any) -> bool:
        """Run a net, an op, a plan or a step, once."""
        if isinstance(work, core.Plan | core.ExecutionStep | PlanDef):
            return self.run_plan(work)
        if isinstance(work, OperatorDef):
            return self.run_operator_once(work)
        return self.run_net_once(work)

    @contextlib.contextmanager
    def listening(self, listener: Callable[[Any], None]) -> Iterator[None]:
        """For the length of a `with` block, hand `listener` whatever the ops report."""
        listeners = self._store.listeners
        listeners.append(listener)
        try:
            yield
        finally:
            listeners.remove(listener)
