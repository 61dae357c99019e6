"""Small random tensors for ops' `samples`."""

import numpy as np
from numpy.typing import DTypeLike


def floats(
    rng: np.random.Generator,
    *shape: int,
    within: tuple[float, float] = (-2, 2),
    dtype: DTypeLike = np.float32,
) -> np.ndarray:
    return rng.uniform(*within, shape).astype(dtype)


def integers(
    rng: np.random.Generator,
    *shape: int,
    within: tuple[int, int] = (-9, 10),
    dtype: DTypeLike = np.int32,
) -> np.ndarray:
    """The upper end of `within` is left out."""
    return rng.integers(*within, shape).astype(dtype)


def bools(rng: np.random.Generator, *shape: int) -> np.ndarray:
    return rng.random(shape) < 0.5


def draws(rng: np.random.Generator, *shapes: tuple[int, ...]) -> list[np.ndarray]:
    """A standard normal float32 array of each shape."""
    return [rng.standard_normal(shape, np.float32) for shape in shapes]
