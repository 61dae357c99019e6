"""How far apart two values of one blob are."""

import dataclasses
import math
from typing import NamedTuple

import numpy as np

from netgraph.ir.types import computed_as, is_float

_LEAST_MASK, _SURELY_A_MASK = 9e3, 1e9


@dataclasses.dataclass(frozen=True)
class Difference:
    """One write, compared. `error` is the largest gap over the largest magnitude on either side.

    A mask's huge values count for neither. `local_error` is the same measure when the op is given
    the other side's inputs, so it leaves out what the op inherits.
    """

    op_index: int
    op_type: str
    blob: str
    error: float
    agrees: bool
    message: str
    cosine: float = 1.0
    snr_db: float = math.inf
    """The other side's power over that of the gap."""
    local_error: float = 0.0
    node_type: str = ""
    """The type of the ONNX node that the op was imported from."""
    module: str = ""
    """The PyTorch module that the op is part of."""
    sample: str | None = None

    def __str__(self) -> str:
        where = f" in {self.module}" * bool(self.module)
        op = f"op {self.op_index} ({self.node_type or self.op_type})"
        return f"{op}{where}, {self.blob!r}: {self.message}"


class Gap(NamedTuple):
    error: float
    message: str
    cosine: float = 1.0
    snr_db: float = math.inf


def _masked(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Where both are huge, if those are all of one sign and stand far apart from the rest."""
    least = np.where(np.sign(a) == np.sign(b), np.minimum(abs(a), abs(b)), 0)
    huge = np.asarray(least >= _LEAST_MASK)
    if huge.any():
        rest = least[~huge].max(initial=0)
        is_apart = rest < least[huge].min() / 100 and np.ptp(np.sign(a[huge])) == 0
        if not is_apart or (huge.all() and (a[huge] > 0).any()):
            return np.zeros_like(huge)
    return huge


def gap_between(ours: np.ndarray, theirs: np.ndarray, tolerance: float) -> Gap:
    if ours.shape != theirs.shape:
        return Gap(np.inf, f"shape {list(ours.shape)} against {list(theirs.shape)}", 0.0, -np.inf)
    ours, theirs = (x.astype(computed_as(x.dtype), copy=False) for x in (ours, theirs))
    same = np.asarray((ours == theirs) | ((ours != ours) & (theirs != theirs)))
    if same.all():
        return Gap(0.0, "equal")
    if ours.dtype.kind in "OSU" or theirs.dtype.kind in "OSU":
        return Gap(np.inf, "the texts differ", 0.0, -np.inf)
    a, b = ours.astype(float), theirs.astype(float)
    with np.errstate(all="ignore"):
        masked, larger = _masked(a, b), np.maximum(abs(a), abs(b))
        reach = max(abs(x[np.isfinite(x) & ~masked]).max(initial=0) for x in (a, b))
        # Each precision has its own number for "ruled out".
        same = same | (masked & (larger >= _SURELY_A_MASK) & (a < 0))
        exact = not (is_float(ours.dtype) or is_float(theirs.dtype))
        gaps = np.where(same, 0, np.inf if exact else abs(a - b) / np.where(masked, larger, reach))
        gaps[np.isnan(gaps)] = np.inf
        counted = ~(masked & (gaps <= tolerance)) & ~(same & ~np.isfinite(a))
        cosine, snr_db = _likeness(a[counted], b[counted])
    worst = np.unravel_index(gaps.argmax(), gaps.shape)
    count = f"{np.count_nonzero(gaps > tolerance):,} of {gaps.size:,} values differ"
    pair = f"at {list(map(int, worst))}, {ours[worst]!s} against {theirs[worst]!s}"
    return Gap(float(gaps[worst]), f"{count}; {pair}", cosine, snr_db)


def _likeness(a: np.ndarray, b: np.ndarray) -> tuple[float, float]:
    if not (np.isfinite(a).all() and np.isfinite(b).all()):
        return 0.0, -math.inf
    if np.array_equal(a, b):
        return 1.0, math.inf
    scale = max(abs(a).max(), abs(b).max())
    ours, theirs, noise = (np.linalg.norm(x / scale) for x in (a, b, a - b))
    cosine = np.vdot(a / scale, b / scale) / (ours * theirs) if ours and theirs else 0.0
    return float(np.clip(cosine, -1, 1)), float(20 * np.log10(theirs / noise))
