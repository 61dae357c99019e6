"""Feeding a model from input files, each read in the first way that its net accepts."""

import dataclasses
import itertools
import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from netgraph._loading.model import Model, blaming, listed
from netgraph.cli._inputs.readings import Reading, array_readings, image_readings, random_readings
from netgraph.errors import BlobError, InputError, NetgraphError, NetgraphWarning, suggestion
from netgraph.io.arrays import read_npy
from netgraph.io.content import Kind, Source, opened
from netgraph.io.images import ImageOptions, read_picture
from netgraph.io.tables import TableOptions, read_table
from netgraph.io.tensors import ARCHIVE_KINDS, read_archive
from netgraph.ir.declarations import Declaration, declared_inputs
from netgraph.ir.types import CODE_OF_DTYPE, Shape, TensorType
from netgraph.runtime.shapes import infer_ops

_OPS_TRIED_AFTER_THE_READER = 8
_MOST_COMBINATIONS = 200


@dataclasses.dataclass
class InputRequest:
    files: Sequence[str] = ()
    """Each is NAME=FILE, or just FILE where the name is plain."""
    random: Sequence[tuple[str | None, Shape]] = ()
    dtypes: Mapping[str, np.dtype] = dataclasses.field(default_factory=dict)
    table: TableOptions = dataclasses.field(default_factory=TableOptions)
    image: ImageOptions = dataclasses.field(default_factory=ImageOptions)
    seed: int | None = None
    unnamed_files: Sequence[str] = ()
    """Paths, even if they have an = in them."""


class Fed(NamedTuple):
    origin: str
    """The file, or "random"."""
    type: TensorType | None
    image: ImageOptions | None = None


def known_blobs(model: Model) -> tuple[dict[str, TensorType], dict[str, np.ndarray]]:
    """The types and contents of the workspace's numeric blobs, as `infer_ops` takes them."""
    store = model.workspace._store
    types = {name: tensor for name in store.names() if (tensor := store.blob(name).type)}
    return types, {name: store.peek(name) for name in types if not types[name].encoding}


class _Feeder:
    def __init__(self, model: Model, request: InputRequest, real: list[str]) -> None:
        self._model, self._request = model, request
        self._declared = declared_inputs(model.net.Proto())
        self._known = {*model.needed, *model.net.Proto().external_input}
        self._real = real
        self._readings: dict[str, list[Reading]] = {}
        self.fed: dict[str, Fed] = {}
        self.values: dict[str, Any] = {}
        for name in request.dtypes:
            self._checked(name)

    def _checked(self, name: str | None) -> str:
        if name is None and len(self._real) != 1:
            have = f"the inputs {listed(self._real)}" if self._real else "no input left to feed"
            raise BlobError(f"{self._model.path} has {have}, so say which blob is meant: NAME=...")
        if name is not None and name not in self._known:
            hint = suggestion(name, self._known) or f" It takes {listed(self._real) or 'none'}."
            raise BlobError(f"{self._model.path} has no input {name!r}.{hint}")
        return self._real[0] if name is None else name

    def _dtype(self, name: str) -> np.dtype | None:
        declared = self._declared[name].dtype if name in self._declared else None
        return self._request.dtypes.get(name, declared)

    def _offer(self, name: str, origin: str, readings: Iterator[Reading] | None = None) -> None:
        if name in self.fed:
            raise InputError(
                f"Input {name!r} is given twice: {self.fed[name].origin} and {origin}."
            )
        self.fed[name] = Fed(origin, None)
        if readings is not None:
            with blaming(origin):
                offered = list(readings)
                if not offered:
                    raise InputError("its values do not fit in float64.")
            declared = self._declared.get(name)
            self._readings[name] = [r for r in offered if _as_declared(r.type, declared)] or offered

    def _add_value(self, name: str, path: str, value: Any, is_table: bool = False) -> None:
        if isinstance(value, np.ndarray) and (
            value.dtype in CODE_OF_DTYPE or value.dtype.kind == "f"
        ):
            self._offer(name, path, array_readings(value, self._dtype(name), is_table))
        else:
            self._offer(name, path)
            self.values[name] = value

    def _add_archive(self, name: str | None, source: Source) -> None:
        def choose(held: list[str]) -> list[str]:
            matching = [key for key in held if (key == name if name else key in self._known)]
            if not matching and len(held) != 1:
                wanted = repr(name) if name else "an input of the net"
                raise source.error(f"has no array named as {wanted}. It holds {listed(held)}")
            return matching or held

        for key, value in read_archive(source, choose).items():
            target = name or (key if key in self._known else self._checked(None))
            self._add_value(target, str(source.path), value)

    def add_option(self, given: str) -> None:
        before, equals, path = given.partition("=")
        named = equals and (before in self._known or not os.path.exists(given))
        name, path = (self._checked(before), os.path.expanduser(path)) if named else (None, given)
        self.add_file(name, path)

    def add_file(self, name: str | None, path: str) -> None:
        with opened(path) as source:
            if source.kind in ARCHIVE_KINDS:
                return self._add_archive(name, source)
            name = self._checked(name)
            if source.kind is Kind.NPY:
                return self._add_value(name, path, read_npy(source))
            if source.kind is Kind.TEXT:
                return self._add_value(name, path, read_table(source, self._request.table), True)
            if source.kind is not Kind.IMAGE:
                raise source.mistaken_for("an .npy or .npz file, a table or an image")
            picture = read_picture(source, self._request.image)
        return self._offer(
            name, path, image_readings(picture, self._request.image, self._dtype(name))
        )

    def add_random(self, name: str | None, shape: Shape, rng: np.random.Generator) -> None:
        name = self._checked(name)
        self._offer(name, "random", random_readings(shape, self._dtype(name), rng))

    def _choose(self) -> dict[str, Reading]:
        """If the net accepts no combination, the first: running it will say what is wrong."""
        if all(len(each) == 1 for each in self._readings.values()):
            return {name: only for name, (only,) in self._readings.items()}
        net, (types, contents) = self._model.net.Proto(), known_blobs(self._model)
        unread, last = set(self._readings), 0
        for index, op in enumerate(net.op):
            if not unread.isdisjoint(op.input):
                unread, last = unread.difference(op.input), index
        for name in self._readings:
            contents.pop(name, None)

        def accepted(choice: Sequence[Reading]) -> bool:
            offered = {name: each.type for name, each in zip(self._readings, choice, strict=True)}
            ops = infer_ops(net, types | offered, contents)
            try:
                list(itertools.islice(ops, last + 1 + _OPS_TRIED_AFTER_THE_READER))
            except NetgraphError:
                return False
            return True

        choices = list(
            itertools.islice(itertools.product(*self._readings.values()), _MOST_COMBINATIONS)
        )
        best = next(filter(accepted, choices), choices[0])
        return dict(zip(self._readings, best, strict=True))

    def make(self) -> None:
        for name, reading in self._choose().items():
            self.values[name] = reading.make()
            self.fed[name] = Fed(self.fed[name].origin, reading.type, reading.image)
            if reading.image and reading is not self._readings[name][0]:
                form = f"{reading.image.channels} in {reading.image.layout}, {reading.type}"
                subject = "Each picture" if self._request.unnamed_files else self.fed[name].origin
                notice = f"{subject} is read as {form}, to suit the net."
                warnings.warn(notice, NetgraphWarning, stacklevel=1)


def _as_declared(tensor: TensorType, declared: Declaration | None) -> bool:
    if declared is None or declared.shape is None:
        return True
    pairs = zip(tensor.shape, declared.shape, strict=False)
    return tensor.ndim == len(declared.shape) and all(
        isinstance(d, str) or n == d for n, d in pairs
    )


def read_inputs(
    model: Model, request: InputRequest, real: list[str]
) -> tuple[dict[str, Any], dict[str, Fed]]:
    """The inputs' values, and what each became. `real` are those that a file need not name."""
    feeder, rng = _Feeder(model, request, real), np.random.default_rng(request.seed)
    for given in request.files:
        feeder.add_option(given)
    for path in request.unnamed_files:
        feeder.add_file(None, path)
    for name, shape in request.random:
        feeder.add_random(name, shape, rng)
    feeder.make()
    return feeder.values, feeder.fed


def feed_inputs(model: Model, request: InputRequest) -> dict[str, Fed]:
    """Put the inputs in the model's workspace, and say what each became."""
    values, fed = read_inputs(model, request, model.real_inputs())
    model.feed(values)
    return fed
