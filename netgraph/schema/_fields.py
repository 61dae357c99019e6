"""The kinds of field that a record is made of."""

import copy
from collections.abc import Iterator
from typing import Any, NamedTuple, Self

import numpy as np

from netgraph.errors import NetError, suggestion
from netgraph.ir.blob import BlobReference, NoSuchMethod

FIELD_SEPARATOR = ":"
_ANY_TYPE = np.dtype(np.void)


class FeatureSpec(NamedTuple):
    feature_type: Any = None
    feature_names: Any = None
    feature_ids: Any = None
    feature_is_request_only: Any = None
    desired_hash_size: Any = None
    feature_to_index: Any = None


class Metadata(NamedTuple):
    """Notes on a scalar. `categorical_limit` is one more than its largest integer value."""

    categorical_limit: int | None = None
    expected_value: Any = None
    feature_specs: FeatureSpec | None = None


class _NoSuchField(NetError, KeyError):
    __str__ = NetError.__str__


class WrongKind(NetError, TypeError):
    """Caffe2's schema raises Python's own errors, and its callers catch those."""


class _BadField(WrongKind, ValueError):
    pass


def _joined(outer: str, inner: str) -> str:
    return outer + FIELD_SEPARATOR + inner if outer and inner else outer or inner


class Field:
    """A tree whose leaves are `Scalar`s, each of them one blob. With blobs, it is a record."""

    def __init__(self, children: dict[str, "Field"]) -> None:
        self._children = children
        self._place: tuple[Field, str] | None = None
        for name, child in children.items():
            child._place = self, name

    def _leaves(self, prefix: str = "") -> Iterator[tuple[str, "Scalar"]]:
        for name, child in self._children.items():
            yield from child._leaves(_joined(prefix, name))

    def all_scalars(self) -> list["Scalar"]:
        return [scalar for _, scalar in self._leaves()]

    def field_names(self) -> list[str]:
        """The path of each scalar, such as "user:clicks:lengths"."""
        return [name for name, _ in self._leaves()]

    def field_types(self) -> list[np.dtype]:
        return [scalar.dtype for scalar in self.all_scalars()]

    def field_metadata(self) -> list[Metadata | None]:
        return [scalar.metadata for scalar in self.all_scalars()]

    def field_blobs(self) -> list[Any]:
        return [scalar.get() for scalar in self.all_scalars()]

    def has_blobs(self) -> bool:
        return all(scalar._blob is not None for scalar in self.all_scalars())

    def clone(self, keep_blobs: bool = True) -> Self:
        twin = object.__new__(type(self))
        Field.__init__(twin, {key: each.clone(keep_blobs) for key, each in self._children.items()})
        return twin

    def clone_schema(self) -> Self:
        return self.clone(keep_blobs=False)

    def _offset(self) -> int:
        if self._place is None:
            return 0
        parent, name = self._place
        siblings = list(parent._children)
        before = siblings[: siblings.index(name)]
        return parent._offset() + sum(len(parent._children[key].all_scalars()) for key in before)

    def slice(self) -> slice:
        """Where this field's scalars are among those of the whole record."""
        start = self._offset()
        return slice(start, start + len(self.all_scalars()))

    def _child(self, name: str) -> "Field | None":
        return self._children.get(name)

    def _find(self, path: str) -> "Field | None":
        head, _, rest = path.partition(FIELD_SEPARATOR)
        child = self._child(head)
        return child._find(rest) if rest and child is not None else child

    def _missing(self, name: str) -> str:
        known = [*self._children, *self.field_names()]
        return f"The {type(self).__name__} has no field {name!r}.{suggestion(name, known)}"

    def __getitem__(self, path: Any) -> Any:
        if (found := self._find(str(path))) is None:
            raise _NoSuchField(self._missing(str(path)))
        return found

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or "_children" not in vars(self):
            raise AttributeError(name)
        if (found := self._child(name)) is None:
            raise NoSuchMethod(self._missing(name))
        return found

    def __contains__(self, path: str) -> bool:
        return self._find(path) is not None

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Field) and (
            (self.field_names(), self.field_types(), self.field_metadata())
            == (other.field_names(), other.field_types(), other.field_metadata())
        )

    def __repr__(self) -> str:
        parts = (f"{name}={child!r}," for name, child in self._children.items())
        body = "".join(f"\n{part}".replace("\n", "\n  ") for part in parts)
        return f"{type(self).__name__}({body}\n)" if body else f"{type(self).__name__}()"


def _as_field(value: Any, keep_blobs: bool = True) -> Field:
    """A copy of a field; or a `Scalar` from a dtype or a blob."""
    if isinstance(value, Field):
        return value.clone(keep_blobs)
    if isinstance(value, BlobReference | np.ndarray | np.generic | int | float | list):
        return Scalar(blob=value)
    return Scalar(dtype=value)


class Scalar(Field):
    """One tensor. `dtype` describes a row: `np.float32`, or `(np.float32, (3, 4))`.

    `blob` is a `BlobReference` or an array. Without a dtype, any type will do.
    """

    def __init__(
        self, dtype: Any = None, blob: Any = None, metadata: Metadata | None = None
    ) -> None:
        super().__init__({})
        self._metadata: Metadata | None = None
        self.set(dtype, blob, metadata)

    def _leaves(self, prefix: str = "") -> Iterator[tuple[str, "Scalar"]]:
        yield prefix, self

    def clone(self, keep_blobs: bool = True) -> Self:
        twin = copy.copy(self)
        twin._place = None
        if not keep_blobs:
            twin._blob = None
        return twin

    def field_type(self) -> np.dtype:
        return self.dtype

    def get(self) -> Any:
        """The blob, or the array."""
        if self._blob is None:
            raise NetError("This Scalar has no blob yet. Make a record with schema.NewRecord.")
        return self._blob

    __call__ = get

    def id(self) -> int:
        """The position of this scalar in the whole record."""
        return self._offset()

    @property
    def metadata(self) -> Metadata | None:
        return self._metadata

    def set_metadata(self, value: Metadata) -> None:
        if not isinstance(value, Metadata):
            raise NetError(f"Metadata must be a schema.Metadata, not a {type(value).__name__}.")
        if value.categorical_limit is not None and self.dtype.base.kind not in "iuV":
            raise NetError(f"Only integers have a categorical_limit, and this is {self.dtype}.")
        self._metadata = value

    def set_type(self, dtype: Any) -> None:
        if isinstance(dtype, tuple) and dtype[1:] == (1,):  # NumPy 1 would drop this axis
            dtype = dtype[0], (1,)
        try:
            kind = np.dtype(_ANY_TYPE if dtype is None else dtype)
        except (TypeError, ValueError):
            raise _BadField(f"{dtype!r:.60} is neither a field, a dtype nor a blob.") from None
        if kind.base.names:
            raise WrongKind("A Scalar cannot have a structured dtype. Use schema.from_dtype.")
        self.dtype: np.dtype = kind

    def set_value(
        self, blob: Any, throw_on_type_mismatch: bool = False, unsafe: bool = False
    ) -> None:
        """Change the blob. An array is converted to the dtype, unless that is to be an error."""
        strict = throw_on_type_mismatch and isinstance(blob, np.ndarray)
        if strict and self.dtype.base not in (_ANY_TYPE, blob.dtype):
            raise NetError(f"The field holds {self.dtype.base}, but the array is {blob.dtype}.")
        self.set(self.dtype, blob)

    def set(
        self,
        dtype: Any = None,
        blob: Any = None,
        metadata: Metadata | None = None,
        unsafe: bool = False,
    ) -> None:
        if isinstance(blob, str | bytes):
            raise NetError(f"Is {blob!r} a name or a value? Use a BlobReference or an np.array.")
        self.set_type(dtype)
        if blob is not None and not isinstance(blob, BlobReference):
            typed = self.dtype.base != _ANY_TYPE
            try:
                blob = np.asarray(blob, self.dtype.base if typed else None)
            except (TypeError, ValueError, OverflowError) as error:
                raise NetError(f"The field cannot hold {blob!r:.60}: {error}") from None
            if blob.size == 0 and blob.ndim == 1:
                blob = blob.reshape(0, *self.dtype.shape)
            self.set_type((blob.dtype, blob.shape[1:]))
        self._blob = blob
        if metadata is not None:
            self.set_metadata(metadata)

    def __repr__(self) -> str:
        return f"Scalar({self.dtype!r}, {self._blob!r}, {self._metadata!r})"


class Struct(Field):
    """Named fields: `Struct(("image", np.float32), ("user:id", np.int64))`. A colon nests.

    Reach one as `record.user.id`, `record["user:id"]` or by position. A list of names picks a
    smaller Struct. `+` merges two Structs, and `-` takes one's fields out of another.
    """

    def __init__(self, *fields: tuple[str, Any]) -> None:
        children: dict[str, Field] = {}
        for pair in fields:
            if not (isinstance(pair, tuple | list) and len(pair) == 2 and isinstance(pair[0], str)):
                raise NetError(f"A Struct takes (name, field) pairs, not {pair!r:.60}.")
            name, _, rest = pair[0].partition(FIELD_SEPARATOR)
            if name in ("", "lengths"):
                raise NetError(f"A Struct's field cannot be named {name!r}.")
            field = Struct((rest, pair[1])) if rest else _as_field(pair[1])
            children[name] = _merged(name, children[name], field) if name in children else field
        super().__init__(children)

    @property
    def fields(self) -> dict[str, Field]:
        return self._children

    def get_children(self) -> list[tuple[str, Field]]:
        return list(self._children.items())

    def get(self, item: str, default_value: Any = None) -> Any:
        found = self._find(item)
        return default_value if found is None else found

    def __len__(self) -> int:
        return len(self._children)

    def __getitem__(self, item: Any) -> Any:
        if isinstance(item, list | tuple):
            names = [list(self._children)[key] if isinstance(key, int) else key for key in item]
            return Struct(*((name, self[name]) for name in names))
        if isinstance(item, int):
            return list(self._children.values())[item]
        return super().__getitem__(item)

    def __setattr__(self, name: str, value: Any) -> None:
        if not name.startswith("_"):
            raise WrongKind(
                f"A Struct cannot be changed. Add Struct(({name!r}, ...)) to it instead."
            )
        super().__setattr__(name, value)

    def __add__(self, other: "Struct") -> "Struct":
        if not isinstance(other, Struct):
            return NotImplemented
        return Struct(*self.get_children(), *other.get_children())

    def __sub__(self, other: "Struct") -> "Struct":
        if not isinstance(other, Struct):
            return NotImplemented
        kept: list[tuple[str, Field]] = []
        for name, field in self.get_children():
            removed = other.get(name)
            if isinstance(field, Struct) and isinstance(removed, Struct):
                kept += [(name, rest)] if (rest := field - removed) else []
            elif removed is None:
                kept.append((name, field))
            elif type(removed) is not type(field):
                kinds = f"a {type(removed).__name__} from a {type(field).__name__}"
                raise WrongKind(f"The field {name!r} differs in kind: cannot take {kinds}.")
        return Struct(*kept)


def _merged(name: str, first: Field, second: Field) -> Struct:
    if not (isinstance(first, Struct) and isinstance(second, Struct)):
        raise _BadField(f"The field {name!r} is given twice.")
    return first + second


class List(Field):
    """A list in each row, stored as `lengths` and all the rows' `values` end to end.

    The fields of a Struct of values can be reached from the list itself.
    """

    def __init__(self, values: Any, lengths_blob: Any = None) -> None:
        super().__init__(self._parts(values, lengths_blob))

    @staticmethod
    def _parts(values: Any, lengths: Any) -> dict[str, Field]:
        lengths = lengths.clone() if isinstance(lengths, Field) else Scalar(np.int32, lengths)
        return {"lengths": lengths, "values": _as_field(values)}

    def _child(self, name: str) -> Field | None:
        values = self._children["values"]
        if name != "lengths" and isinstance(values, Struct) and name in values.fields:
            return values.fields[name]
        return values if name in ("value", "items", "_items") else self._children.get(name)

    def _find(self, path: str) -> Field | None:
        # A path from field_names() always goes through "values", as in a Map's "values:keys".
        head, _, rest = path.partition(FIELD_SEPARATOR)
        inner = self._children["values"]._find(rest) if head == "values" and rest else None
        return super()._find(path) if inner is None else inner


class ListWithEvicted(List):
    """A List that also carries the ids that were evicted from a hash table."""

    def __init__(self, values: Any, lengths_blob: Any = None, evicted_values: Any = None) -> None:
        given = isinstance(evicted_values, Field)
        evicted = evicted_values.clone() if given else Scalar(np.int64, evicted_values)
        Field.__init__(self, self._parts(values, lengths_blob) | {"_evicted_values": evicted})
