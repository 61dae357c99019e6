"""Shorthands that make schemas, and comparisons between them."""

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from netgraph.errors import NetError
from netgraph.ir.types import CODE_OF_DTYPE, dtype_of_code
from netgraph.proto import TensorProto
from netgraph.schema._fields import (
    FIELD_SEPARATOR,
    Field,
    List,
    ListWithEvicted,
    Metadata,
    Scalar,
    Struct,
    WrongKind,
    _as_field,
)


def Map(
    keys: Any,
    values: Any,
    keys_name: str = "keys",
    values_name: str = "values",
    lengths_blob: Any = None,
) -> List:
    """A List of (key, value) Structs."""
    return List(Struct((keys_name, keys), (values_name, values)), lengths_blob)


def MapWithEvicted(
    keys: Any,
    values: Any,
    keys_name: str = "keys",
    values_name: str = "values",
    lengths_blob: Any = None,
    evicted_values: Any = None,
) -> ListWithEvicted:
    pairs = Struct((keys_name, keys), (values_name, values))
    return ListWithEvicted(pairs, lengths_blob, evicted_values)


def NamedTuple(name_prefix: str, *fields: Any) -> Struct:
    """A Struct whose fields are `<name_prefix>_0`, `<name_prefix>_1`, ..."""
    return Struct(*((f"{name_prefix}_{index}", field) for index, field in enumerate(fields)))


def Tuple(*fields: Any) -> Struct:
    """A Struct whose fields are `field_0`, `field_1`, ..."""
    return NamedTuple("field", *fields)


def RawTuple(num_fields: int, name_prefix: str = "field") -> Struct:
    """A Tuple of scalars of any type."""
    return NamedTuple(name_prefix, *[np.void] * num_fields)


def as_record(value: Any) -> Any:
    """A field from a dict, a list of (name, field) pairs, a list of fields, a blob or a dtype."""
    if isinstance(value, Field):
        return value
    if isinstance(value, dict):
        value = list(value.items())
    if not isinstance(value, list | tuple):
        return _as_field(value)
    if all(isinstance(each, tuple) and len(each) == 2 and type(each[0]) is str for each in value):
        return Struct(*((name, as_record(field)) for name, field in value))
    return Tuple(*map(as_record, value))


def from_dtype(dtype: Any, _outer_shape: tuple[int, ...] = ()) -> Field:
    """The schema of a NumPy dtype. A structured one gives a Struct."""
    kind = np.dtype(dtype)
    base, shape = kind.base, _outer_shape + kind.shape
    if base.names is None:
        return Scalar((base, shape))
    return Struct(*((name, from_dtype(base[name], shape)) for name in base.names))


def _from_paths(columns: list[tuple[list[str], Scalar]]) -> Field:
    if len(columns) == 1 and not any(columns[0][0]):
        return columns[0][1]
    groups: dict[str, list[tuple[list[str], Scalar]]] = {}
    for path, scalar in columns:
        if not path:
            raise NetError("A column's name is repeated, or is also the start of another's.")
        groups.setdefault(path[0], []).append((path[1:], scalar))
    children = {name: _from_paths(group) for name, group in groups.items()}
    if children.keys() == {"lengths", "values"}:
        return List(children["values"], children["lengths"])
    if children.keys() == {"lengths", "values", "_evicted_values"}:
        return ListWithEvicted(children["values"], children["lengths"], children["_evicted_values"])
    return Struct(*children.items())


def from_column_list(
    col_names: Sequence[str],
    col_types: Sequence[Any] | None = None,
    col_blobs: Sequence[Any] | None = None,
    col_metadata: Sequence[Metadata | None] | None = None,
) -> Any:
    """The inverse of `field_names()`, `field_types()`, `field_blobs()` and `field_metadata()`."""
    lists = [() if each is None else each for each in (col_types, col_blobs, col_metadata)]
    if any(len(each) not in (0, len(col_names)) for each in lists):
        raise NetError(f"Each list needs one entry for each of the {len(col_names)} columns.")
    columns = itertools.zip_longest(col_names, *lists)
    return _from_paths([(name.split(FIELD_SEPARATOR), Scalar(*rest)) for name, *rest in columns])


def from_blob_list(
    schema: Field, values: Iterable[Any], throw_on_type_mismatch: bool = False
) -> Any:
    """A copy of `schema` that holds these blobs or arrays, in the order of `field_names()`."""
    record, values = schema.clone_schema(), list(values)
    scalars = record.all_scalars()
    if len(values) != len(scalars):
        raise NetError(
            f"The schema has {len(scalars)} fields, but {len(values)} values were given."
        )
    for scalar, value in zip(scalars, values, strict=True):
        scalar.set_value(value, throw_on_type_mismatch)
    return record


def is_schema_subset(schema: Field, original_schema: Field) -> bool:
    return set(schema.field_names()) <= set(original_schema.field_names())


def equal_schemas(
    schema: Field,
    original_schema: Field,
    check_field_names: bool = True,
    check_field_types: bool = True,
    check_field_metas: bool = False,
) -> bool:
    checks = (
        (check_field_names, Field.field_names),
        (check_field_types, Field.field_types),
        (check_field_metas, Field.field_metadata),
    )
    return all(listed(schema) == listed(original_schema) for wanted, listed in checks if wanted)


def schema_check(schema: Any, previous: Field | None = None) -> Any:
    """`as_record(schema)`, which must match `previous`."""
    record = as_record(schema)
    if previous is not None and not equal_schemas(record, previous):
        raise NetError(f"The schemas differ: {record!r} and {previous!r}")
    return record


def attach_metadata_to_scalars(field: Field, metadata: Metadata) -> None:
    for scalar in field.all_scalars():
        scalar.set_metadata(metadata)


def data_type_for_dtype(dtype: Any) -> int:
    """The `core.DataType` of a NumPy dtype."""
    base = np.dtype(dtype).base
    if base.kind in "US":
        return TensorProto.STRING
    if base not in CODE_OF_DTYPE:
        raise WrongKind(f"No core.DataType stands for {base}.")
    return CODE_OF_DTYPE[base]


def dtype_for_core_type(core_type: int) -> type:
    """The NumPy scalar type of a `core.DataType`."""
    if core_type not in (*CODE_OF_DTYPE.values(), TensorProto.STRING):
        raise WrongKind(f"{core_type!r} is not a core.DataType that NumPy has a type for.")
    return str if core_type == TensorProto.STRING else dtype_of_code(core_type).type
