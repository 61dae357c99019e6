"""The tensors that an input file could stand for, the likeliest first."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from netgraph.errors import InputError
from netgraph.io.images import CHANNELS, ImageOptions, picture_to_tensor
from netgraph.ir.emitter import check_size
from netgraph.ir.types import FLOAT16, FLOAT32, FLOAT64, INT32, INT64, UINT8, Shape, TensorType

_USUAL_DTYPES = (FLOAT32, FLOAT64, INT32, INT64, UINT8, FLOAT16)
_EXACT_IN_FLOAT32 = 1 << 24


class Reading(NamedTuple):
    type: TensorType
    make: Callable[[], np.ndarray]
    image: ImageOptions | None = None


def _holds(dtype: np.dtype, array: np.ndarray) -> bool:
    """Floats may round, but nothing may overflow, wrap or lose a fraction."""
    if np.can_cast(array.dtype, dtype):
        return True
    with np.errstate(all="ignore"):
        cast = array.astype(dtype)
    if dtype.kind == "f":
        return np.array_equal(np.isinf(cast), np.isinf(array))
    return np.array_equal(cast, array)


def array_readings(
    array: np.ndarray, dtype: np.dtype | None, is_table: bool = False
) -> Iterator[Reading]:
    """Floats are float32 if the net allows. Integers stay as they are, unless they were text."""
    dtypes: list[np.dtype] = [dtype] if dtype else list(_USUAL_DTYPES)
    if not dtype and array.dtype.kind != "f":
        if not is_table or np.abs(array).max() > _EXACT_IN_FLOAT32:
            dtypes.insert(0, array.dtype)
    elif not dtype and not is_table:
        dtypes = [FLOAT32, FLOAT64, FLOAT16]
    shapes = [array.shape, (array.size,)] if is_table and 1 in array.shape else [array.shape]
    for each in dict.fromkeys(dtypes):
        if _holds(each, array):
            for shape in shapes:
                make = functools.partial(array.reshape(shape).astype, each, copy=False)
                yield Reading(TensorType(shape, each), make)
        elif dtype:
            raise InputError(f"its values do not fit in {dtype}.")


def image_readings(
    picture: Any, options: ImageOptions, dtype: np.dtype | None
) -> Iterator[Reading]:
    """What the options leave open is float32 RGB in NCHW if the net allows."""
    channel_choices = [options.channels] if options.channels else ["rgb", "grey", "rgba"]
    if not any(map(options.fits, channel_choices)):
        raise InputError("--mean and --std take one value, or one per channel.")
    for each in [dtype] if dtype else (FLOAT32, UINT8, FLOAT64, FLOAT16):
        for channels in filter(options.fits, channel_choices):
            if each == UINT8 and channels == "rgba" and not options.channels:
                channels = "bgra"  # Caffe2's nets for phones take packed BGRA bytes
            count, size = len(CHANNELS[channels]), (picture.height, picture.width)
            for layout in [options.layout] if options.layout else ("nchw", "nhwc"):
                chosen = dataclasses.replace(options, channels=channels, layout=layout)
                shape = (1, count, *size) if layout == "nchw" else (1, *size, count)
                make = functools.partial(picture_to_tensor, picture, chosen, each)
                yield Reading(TensorType(shape, each), make, chosen)


def _random(tensor: TensorType, rng: np.random.Generator) -> np.ndarray:
    if tensor.dtype.kind == "f":
        return rng.standard_normal(tensor.shape, np.float32).astype(tensor.dtype, copy=False)
    return rng.integers(0, 256 if tensor.dtype == UINT8 else 2, tensor.shape, tensor.dtype)


def random_readings(
    shape: Shape, dtype: np.dtype | None, rng: np.random.Generator
) -> Iterator[Reading]:
    """Standard normal floats, any bytes, or other integers of 0 and 1, which most indices allow."""
    dtypes: Sequence[np.dtype] = [dtype] if dtype else _USUAL_DTYPES
    check_size(TensorType(shape, dtypes[0]))
    for each in dtypes:
        tensor = TensorType(shape, each)
        yield Reading(tensor, functools.partial(_random, tensor, rng))
