"""Ops by name, and the parsing of an `OperatorDef` into one."""

import copy
import dataclasses
import functools
import math
import types
import typing
import warnings
from collections.abc import Callable
from typing import Any, Literal, TypeVar

import numpy as np
from google.protobuf.message import Message

from netgraph._settings import settings
from netgraph.errors import NetError, NetgraphWarning, suggestion
from netgraph.ir.arguments import argument_value
from netgraph.ir.operator import Operator
from netgraph.ir.origin import Origin
from netgraph.proto import Argument, OperatorDef

OperatorClass = TypeVar("OperatorClass", bound=type[Operator])

OPERATORS: dict[str, type[Operator]] = {}
"""Importing `netgraph.ops` fills it."""

HINTS = frozenset({
    "algo", "allow_broadcast_fastpath",
    "convolution_transform_strategy", "cudnn_exhaustive_search", "cudnn_state",
    "deterministic", "enable_tensor_core", "engine", "exhaustive_search", "float16_compute",
    "force_algo", "force_algo_dgrad", "force_algo_fwd", "force_algo_wgrad", "init_params",
    "net_pos", "only_loss",
    "order", "shared_buffer", "training_mode", "use_cudnn", "use_gpu_engine",
    "ws_nbytes_limit",
})  # fmt: skip
"""Arguments that pass on any op that has no use for them."""

_NOT_ARGUMENTS = {field.name for field in dataclasses.fields(Operator)}
_MISMATCH = object()
_warned: set[str] = set()


def register(*names: str) -> Callable[[OperatorClass], OperatorClass]:
    """Make an op available to nets: `@register("Conv", "Conv2D")`, the main name first.

    Registering one of your own names again replaces the op, for the nets created from then on.
    """

    def decorate(cls: OperatorClass) -> OperatorClass:
        for name in names:
            if name in OPERATORS and OPERATORS[name].__module__.startswith("netgraph."):
                raise NetError(f"An op named {name!r} is already registered by netgraph.")
        OPERATORS.update(dict.fromkeys(names, cls))
        return cls

    return decorate


def operator_class(op_type: str) -> type[Operator]:
    if op_type not in OPERATORS:
        raise NetError(f"Unknown op type {op_type!r}.{suggestion(op_type, OPERATORS)}")
    return OPERATORS[op_type]


def argument_fields(cls: type[Operator]) -> dict[str, dataclasses.Field]:
    return _argument_fields(cls)  # type: ignore[arg-type]  # mypy takes a class for unhashable


@functools.cache
def _argument_fields(cls: type[Operator]) -> dict[str, dataclasses.Field]:
    """By argument name. A field that would clash with another name ends in an underscore."""
    return {
        field.name.removesuffix("_"): field
        for field in dataclasses.fields(cls)
        if field.init and field.name not in _NOT_ARGUMENTS
    }


@functools.cache
def arity(signature: str) -> tuple[tuple[int, float], ...]:
    """The (fewest, most) inputs, then outputs, that a signature allows."""

    def bounds(side: str) -> tuple[int, float]:
        roles = side.replace(",", " ").split()
        most = math.inf if any(role[-1] in "+*" for role in roles) else len(roles)
        return sum(role[-1] not in "?*" for role in roles), most

    return tuple(map(bounds, signature.split("->")))


def _convert(value: Any, kind: Any) -> Any:
    origin, options = typing.get_origin(kind), typing.get_args(kind)
    if origin in (types.UnionType, typing.Union):
        # `int | float` keeps the kind that was given.
        ordered = sorted(options, key=lambda option: option is not type(value))
        converted = (_convert(value, option) for option in ordered)
        return next((each for each in converted if each is not _MISMATCH), _MISMATCH)
    if origin is Literal:
        choice = _convert(value, type(options[0]))
        return choice if choice in options else _MISMATCH
    if origin is tuple:
        given = value.tolist() if isinstance(value, np.ndarray) else value
        items = [_convert(each, options[0]) for each in (given if type(given) is list else [given])]
        return _MISMATCH if any(item is _MISMATCH for item in items) else tuple(items)
    if kind is np.ndarray and (type(value) in (int, float) or (type(value) is list and not value)):
        return np.array(value).ravel()
    if kind in (bool, float) and type(value) is int:
        return kind(value)
    if kind is str and isinstance(value, bytes):
        return value.decode(errors="replace")
    if not isinstance(value, kind):
        return _MISMATCH
    # A created net is a snapshot, so later edits to the proto must not reach its ops.
    return copy.deepcopy(value) if isinstance(value, Message) else value


def describe_kind(kind: Any) -> str:
    """An argument's annotation in words."""
    origin, options = typing.get_origin(kind), typing.get_args(kind)
    if origin in (types.UnionType, typing.Union):
        return " or ".join(describe_kind(each) for each in options if each is not types.NoneType)
    if origin is Literal:
        return " or ".join(map(repr, options))
    if origin is tuple:
        return f"list of {describe_kind(options[0])}"
    return "list of numbers" if kind is np.ndarray else kind.__name__


def _check_blobs(cls: type[Operator], op: OperatorDef) -> None:
    sides = (("input", op.input), ("output", op.output))
    for (side, names), (fewest, most) in zip(sides, arity(cls.signature), strict=True):
        if not fewest <= len(names) <= most:
            plural = "" if len(names) == 1 else "s"
            raise NetError(f"it has {len(names)} {side}{plural}, but takes {cls.signature}")
        if not all(isinstance(name, str) for name in names):
            raise NetError(f"the name of an {side} is not UTF-8")
    if cls.in_place is None:
        return
    for written, name in enumerate(op.output):
        reads = [read for read, each in enumerate(op.input) if each == name]
        if reads and not any((read, written) in cls.in_place for read in reads):
            raise NetError(f"it cannot run in place, but {name!r} is both an input and an output")


def _family_of(name: str, fields: dict[str, dataclasses.Field]) -> str | None:
    """A field of type `tuple[Argument, ...]` gathers the arguments whose names extend its own."""
    families = (field.name for field in fields.values() if field.type == tuple[Argument, ...])
    return next((family for family in families if name.startswith(f"{family}_")), None)


def has_argument(cls: type[Operator], name: str) -> bool:
    """Whether the op uses an argument, or accepts it without effect."""
    fields = argument_fields(cls)
    return (
        name in fields
        or name in HINTS
        or name in cls.ignored_args
        or bool(_family_of(name, fields))
    )


def refuse_argument(complaint: str) -> None:
    """An error, or with `settings.ignore_unknown_arguments` one warning in the whole process."""
    if not settings.ignore_unknown_arguments:
        raise NetError(complaint)
    if complaint not in _warned:
        _warned.add(complaint)
        warnings.warn(f"{complaint} It is ignored.", NetgraphWarning, stacklevel=1)


def _raise(complaint: str) -> None:
    raise NetError(complaint)


def parse_operator(
    op: OperatorDef, index: int | None = None, on_unknown: Callable[[str], None] = _raise
) -> Operator:
    """Check an op and parse its arguments. `on_unknown` gets a sentence per unknown one."""
    cls = operator_class(op.type)
    fields = argument_fields(cls)
    with Origin.of(op, index).blamed():
        _check_blobs(cls, op)
        values: dict[str, Any] = {}
        for arg in op.arg:
            if arg.name in fields:
                kind, value = fields[arg.name].type, argument_value(arg)
                values[arg.name] = _convert(value, kind)
                if values[arg.name] is _MISMATCH:
                    shown = value.decode(errors="replace") if isinstance(value, bytes) else value
                    raise NetError(
                        f"argument {arg.name!r} must be {describe_kind(kind)}, not {shown!r:.60}"
                    )
            elif family := _family_of(str(arg.name), fields):
                values[family] = (*values.get(family, ()), copy.deepcopy(arg))
            elif not has_argument(cls, arg.name):
                on_unknown(
                    f"{op.type} has no argument {arg.name!r}.{suggestion(str(arg.name), fields)}"
                )
        for name, field in fields.items():
            if name not in values and field.default is field.default_factory is dataclasses.MISSING:
                raise NetError(f"argument {name!r} is required")
        given = {fields[name].name: value for name, value in values.items()}
        return cls(op_type=op.type, output_count=len(op.output), engine=op.engine, **given)


def parse_quietly(op: OperatorDef, index: int | None = None) -> Operator:
    """For code that only looks at a net. Running it reports the unknown arguments."""
    return parse_operator(op, index, on_unknown=lambda notice: None)
