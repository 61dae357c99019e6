"""Branches and loops written as `with` blocks, around ops added through `ops`."""

import contextvars
from collections.abc import Iterable
from typing import Any, Self

import numpy as np

from netgraph import core
from netgraph.brew._control import add_nested
from netgraph.errors import NetError
from netgraph.ir.blob import require_op_method

_innermost = contextvars.ContextVar["NetBuilder | None"]("net_builder", default=None)


class NetBuilder:
    """Collects what is added in its block. `core.to_execution_step(builder)` makes it a step.

    `initial_scope` names blobs from outside that the body of an IfNet or a WhileNet may write.
    """

    _repeats = False

    def __init__(
        self,
        name: str | None = None,
        initial_scope: Iterable[Any] | None = None,
        _stop_blob_required: bool = False,
        _stop_blob: Any = None,
        _fullname: str | None = None,
        _use_control_ops: bool = False,
    ) -> None:
        self.name = _fullname or name or "builder"
        self._given = set(map(str, initial_scope or ()))
        self._children: list[Any] = []
        self._net: core.Net | None = None
        self._start = core.Net(f"{self.name}_start")
        self._stop = _stop_blob
        self._parent: NetBuilder | None = None
        self._last_branch: Any = None

    @staticmethod
    def current(required: bool = True) -> Any:
        if required and _innermost.get() is None:
            raise NetError("`ops` works only inside `with NetBuilder():`.")
        return _innermost.get()

    def __enter__(self) -> Self:
        self._parent = _innermost.get()
        _innermost.set(self)
        return self

    def __exit__(self, error_type: Any, *details: Any) -> None:
        _innermost.set(self._parent)
        if error_type is None and self._parent is not None:
            self._join(self._parent)

    def _join(self, parent: "NetBuilder") -> None:
        parent.add(self._as_step())

    def add(self, child: Any) -> Any:
        """Append a net or a step. Later ops go to that net, or else to a new one."""
        self._children.append(child)
        self._net = child if isinstance(child, core.Net) else None
        self._last_branch = None
        return child

    def current_net(self, name: str | None = None) -> core.Net:
        if self._net is None or name is not None:
            return self.add(core.Net(name or self.name))
        return self._net

    def get(self) -> list[Any]:
        """The nets and steps so far."""
        return self._children

    def stop_blob(self) -> core.BlobReference:
        if self._stop is None:
            self._stop = self._start.Const(False)
        return self._stop

    def stop_if(self, blob: Any) -> None:
        self.current_net().Copy(blob, self.stop_blob())
        self._net = None  # a step looks at its stop blob only between nets

    def _as_step(self) -> core.ExecutionStep:
        if self._stop is None:
            return core.execution_step(self.name, self._children)
        body = core.execution_step(
            self.name,
            self._children or [core.Net(self.name)],
            should_stop_blob=self._stop,
            only_once=not self._repeats,
        )
        return core.execution_step(self.name, [self._start, body])

    def _known_blobs(self) -> set[str]:
        known = self._given.union(self._parent._known_blobs() if self._parent else ())
        nets = (net for each in self._children for net in core.to_execution_step(each).Nets())
        return known.union(*(net.UsedBlobNames() for net in nets))


class _Guard(NetBuilder):
    def __init__(self, has_stopped_blob: Any = None, name: str | None = None) -> None:
        super().__init__(name or "guard")
        self._stop = self._start.Const(False, has_stopped_blob)

    def has_stopped(self) -> core.BlobReference:
        return self._stop


class _Loop(NetBuilder):
    _repeats = True

    def __init__(self, iters: Any = None, name: str | None = None) -> None:
        super().__init__(name or "loop")
        self.stop_blob()
        self._count = self._start.Const(np.int64(-1))
        self.current_net().Iter(self._count, self._count)
        if iters is not None:
            limit = self._start.Const(iters) if isinstance(iters, int | np.integer) else iters
            limit = self._start.Cast(limit, 1, to=core.DataType.INT64)
            self.stop_if(self.current_net().GE([self._count, limit]))

    def iter(self) -> core.BlobReference:
        """The number of the iteration, from 0."""
        return self._count


class _Branch(NetBuilder):
    """One of If, Elif and Else, as a step. `earlier` says that a branch before it was taken."""

    def __init__(self, cond: Any, name: str | None = None, earlier: Any = None) -> None:
        super().__init__(name or "branch")
        start = self._start
        earlier = start.Const(False) if earlier is None else earlier
        cond = start.Const(True) if cond is None else cond
        self._taken = start.Or([earlier, cond])
        self.stop_if(start.Or([earlier, start.Not(cond)]))

    def _join(self, parent: NetBuilder) -> None:
        super()._join(parent)
        parent._last_branch = self

    def Elif(self, cond: Any, name: str | None = None) -> "_Branch":
        return _Branch(cond, name, self._taken)

    def Else(self, name: str | None = None) -> "_Branch":
        return _Branch(None, name, self._taken)


class _Body(NetBuilder):
    """A block that becomes one net, inside an op."""

    def _merged(self) -> core.Net:
        if self._stop is not None or not all(isinstance(e, core.Net) for e in self._children):
            raise NetError("Inside IfNet and WhileNet, only those two can branch or repeat.")
        merged = core.Net(self.name)
        for net in self._children:
            merged.AppendNet(net)
        return merged

    def _add_op(self, parent: NetBuilder, op_type: str, cond: Any, **bodies: Any) -> None:
        shared = [core.BlobReference(name) for name in parent._known_blobs()]
        add_nested(parent.current_net(), op_type, cond, shared, **bodies)


class _IfNet(_Body):
    def __init__(self, cond: Any, name: str | None = None, then: "_IfNet | None" = None) -> None:
        super().__init__(name or ("else" if then else "then"))
        self._cond, self._then = cond, then

    def _join(self, parent: NetBuilder) -> None:
        nets = [each._merged() for each in (self._then, self) if each]
        if self._then:
            del parent.current_net().Proto().op[-1]  # the If that had no else_net
        self._add_op(
            parent, "If", self._cond, **dict(zip(("then_net", "else_net"), nets, strict=False))
        )
        parent._last_branch = None if self._then else self

    def Else(self, name: str | None = None) -> "_IfNet":
        return _IfNet(self._cond, name, self)


class _WhileNet(_Body):
    condition: core.Net | None = None

    def _join(self, parent: NetBuilder) -> None:
        if self.condition is None:
            raise NetError("A WhileNet needs a `with ops.Condition():` block.")
        flag = parent.current_net().Const(False)
        self.condition.Copy(core.BlobReference(self.condition.Proto().op[-1].output[0]), flag)
        self._add_op(parent, "While", flag, loop_net=self._merged(), cond_net=self.condition)


class _Condition(_Body):
    def _join(self, parent: NetBuilder) -> None:
        net = self._merged()
        if not (isinstance(parent, _WhileNet) and net.Proto().op and net.Proto().op[-1].output):
            raise NetError("A Condition belongs in a WhileNet, and its last op gives one bool.")
        parent.condition = net


class Operations:
    """`ops.Relu(x)` adds to the innermost builder's net. The other methods open blocks."""

    loop, stop_guard = _Loop, _Guard
    If, IfNet, WhileNet, Condition = _Branch, _IfNet, _WhileNet, _Condition

    def net(self, net: core.Net | None = None, name: str | None = None) -> core.Net:
        """The net that ops go to. A given one is added, and becomes that net."""
        builder = NetBuilder.current()
        return builder.current_net(name) if net is None else builder.add(net)

    def __getattr__(self, op_type: str) -> Any:
        if op_type not in ("Const", "LogInfo"):
            require_op_method(self, op_type)
        NetBuilder.current()._last_branch = None
        return getattr(self.net(), op_type)

    def stop_if(self, blob: Any) -> None:
        """Leave the innermost block, if this bool is true."""
        NetBuilder.current().stop_if(blob)

    def stop(self) -> None:
        self.stop_if(self.Const(True))

    def Else(self, name: str | None = None) -> NetBuilder:
        branch = NetBuilder.current()._last_branch
        if branch is None:
            raise NetError("An Else must come straight after an If or an IfNet.")
        return branch.Else(name)


ops = Operations()
