"""Inference behind one call."""

import itertools
import threading
import warnings
import weakref
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from netgraph import _system
from netgraph.errors import NetError, NetgraphWarning, suggestion
from netgraph.ir.blob import all_ops, name_of
from netgraph.ir.dataflow import Dataflow
from netgraph.ir.declarations import declared_inputs
from netgraph.ops.containers import Containers
from netgraph.proto import NetDef
from netgraph.workspace._workspace import Workspace, net_def_of, restored, state_of


def _inputs_in_order(net: NetDef, init_net: NetDef | None, workspace: Workspace) -> list[str]:
    """The order in which a list of inputs is taken. Weights come last."""
    declared = list(declared_inputs(net))
    read, written = dict[str, None](), set[str]()
    for step in Dataflow(net).steps:
        read.update(dict.fromkeys(each.blob for each in step.reads if each.blob not in written))
        written.update(each.blob for each in step.writes)
    names = list(dict.fromkeys([*declared, *net.external_input, *read]))
    if declared:
        return names
    filled, first = workspace.has_blob, next(iter(read), None)
    unread, names = [n for n in names if n not in read], [n for n in names if n in read]
    # An init net may fill a real input with a stand-in, and a weight may be declared first.
    fills = (op for op in (init_net.op if init_net else ()) if op.type == "ConstantFill")
    stand_ins = {name for op in fills for name in op.output if filled(name)}
    if not all(map(filled, names)):  # then a bias is likelier than a stand-in
        stand_ins = {name for name in stand_ins if workspace.fetch_blob(name).size <= 1}
    leading = list(itertools.takewhile(lambda name: name in stand_ins or not filled(name), names))
    leading = leading if first in leading else []
    rest = sorted(names[len(leading) :], key=lambda name: filled(name) * (1 + (name != first)))
    return [*leading, *rest, *unread]


class Predictor:
    """A net and its weights in a workspace of their own, keeping nothing but the outputs.

    Threads may share one, and take turns. It can be copied and pickled.
    """

    def __init__(self, init_net: Any, predict_net: Any) -> None:
        self.workspace = Workspace()
        net = net_def_of(predict_net)
        if init_net is not None:
            self.workspace.run_net_once(init_net)
        self._outputs = list(net.external_output or (net.op[-1].output[:1] if net.op else ()))
        self._net = self.workspace._create(predict_net, self._outputs)
        self._inputs = _inputs_in_order(
            net, None if init_net is None else net_def_of(init_net), self.workspace
        )
        self._known = frozenset(self._inputs)
        self._declared, self._containers = declared_inputs(net), Containers(net)
        self._has_default = frozenset(
            getattr(predict_net, "initializers", ()) if self._declared else ()
        )
        self._begin()

    def _begin(self) -> None:
        self._lock, self._shapes, self._lent = threading.RLock(), dict[str, Any](), dict[int, Any]()
        _predictors.add(self)

    def __getstate__(self) -> dict[str, Any]:
        with self._lock:
            own = {k: v for k, v in vars(self).items() if k not in ("_lock", "_shapes", "_lent")}
            return own | {"_net": state_of(self._net)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _net=restored(state["_net"], state["workspace"]._store))
        self._begin()

    def run(self, inputs: Sequence[Any] | Mapping[str, Any]) -> list[Any]:
        """Feed the inputs, by name or in the net's order, and return its outputs.

        A value given for an ONNX model's default or weight holds for this request alone.
        """
        given, store = self._by_name(inputs), self.workspace._store
        if self._containers.names:
            given = dict(self._containers.encoded(given))
        with self._lock:
            store.require_files_unchanged()
            if left_out := [name for name in self._declared if name not in given and name in store]:
                names = ", ".join(map(repr, left_out))
                notice = f"The request leaves out {names}, so the last one's value is used."
                warnings.warn(notice, NetgraphWarning, stacklevel=2)
            defaults = {name: store.fetch(name) for name in self._has_default.intersection(given)}
            if defaults:
                self._warn_of_constants(defaults)
            try:
                for name, value in given.items():
                    store.feed(name, value, borrow=id(value) in self._lent)
                self._net.run()
                return self._results()
            finally:
                for name, value in defaults.items():
                    store.feed(name, value)

    def _warn_of_constants(self, weights: Collection[str]) -> None:
        read = {name for op in all_ops(self._net.definition) for name in op.input}
        for name in sorted(set(weights).difference(read, self._outputs)):
            notice = f"The value given for {name!r} has no effect: it is unused, or was a constant."
            warnings.warn(notice, NetgraphWarning, stacklevel=3)

    def _by_name(self, inputs: Sequence[Any] | Mapping[str, Any]) -> dict[str, Any]:
        if not isinstance(inputs, Mapping):
            given = [inputs] if isinstance(inputs, np.ndarray) else inputs
            most = len(self._declared or self._inputs)
            extra = zip(self._inputs[most:], given[most:], strict=False)
            # Only an array just like an ONNX default may stand for it.
            if len(given) > len(self._inputs) or not all(self._is_like(*each) for each in extra):
                raise NetError(f"The net has {most} inputs, but {len(given)} were given.")
            return dict(zip(self._inputs, given, strict=False))
        named = {name_of(name): value for name, value in inputs.items()}
        for name in named.keys() - self._known:
            raise NetError(f"The net has no input {name!r}.{suggestion(name, self._inputs)}")
        return named

    def _is_like(self, name: str, value: Any) -> bool:
        key = np.shape(value), getattr(value, "dtype", None), None
        return self.workspace._store.blob(name).key == key

    def _results(self) -> list[Any]:
        """An output whose shape keeps changing is new memory anyway, so it is not copied.

        Nor is it when it comes back as an input, as a cache of keys and values does.
        """
        store, results, self._lent = self.workspace._store, [], {}
        for name in self._outputs:
            blob = store.existing(name)
            changed = self._shapes.get(name, blob.key) != blob.key
            self._shapes[name] = blob.key
            lend = changed and name not in self._net.carried and not blob.borrowed
            results.append(store.lend(name) if lend else store.fetch(name))
            if lend:
                self._lent[id(results[-1])] = results[-1]
        return results


_predictors: weakref.WeakSet[Predictor] = weakref.WeakSet()


def _unlock_after_fork() -> None:
    for predictor in _predictors:
        predictor._lock = threading.RLock()


_system.at_fork(after_in_child=_unlock_after_fork)
