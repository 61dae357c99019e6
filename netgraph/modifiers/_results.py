"""Caffe2's modifiers that compute a result blob from the last value of each chosen blob."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from netgraph import core
from netgraph.errors import NetError
from netgraph.ir.blob import patterns_of
from netgraph.modifiers._base import NetModifier, whole_number
from netgraph.modifiers._editor import NetEditor

_Add = Callable[..., Any]


class _ResultPerBlob(NetModifier):
    """Each result is printed every `logging_frequency` steps, or never if that is below 1."""

    observes = True
    _field_type: Any = (np.float64, (1,))

    def __init__(self, blobs: Any, logging_frequency: int) -> None:
        self._blobs = patterns_of(blobs)
        self._logging_frequency = whole_number("logging_frequency", logging_frequency, -1)

    def field_name_suffix(self) -> str:
        """What follows a blob's name in the name of its result."""
        raise NotImplementedError

    def _compute(self, add: _Add, name: Callable[[str], str], blob: str) -> str:
        """Add the ops, and return the result's name."""
        raise NotImplementedError

    def edit(self, editor: NetEditor) -> None:
        name = functools.cache(editor.new_name)  # the branches of an If share one result
        results = {}
        for write in editor.select(self._blobs, last=True):
            add = functools.partial(editor.insert_after, write)
            result = results[write.blob] = self._compute(add, name, write.blob)
            if self._logging_frequency >= 1:
                add("Print", result, every_n=self._logging_frequency)
        for result in results.values():
            editor.add_result(result, self._field_type)


def _as_float(add: _Add, blob: str, result: str) -> str:
    return add("Cast", blob, result, to=core.DataType.FLOAT)


class ComputeHistogramForBlobs(_ResultPerBlob):
    """Gives `<blob>_curr_normalized_hist`: `num_buckets + 2` shares that sum to 1.

    The first is of the values below `lower_bound`; the last is of those from `upper_bound` on, and
    NaN. With `accumulate`, it is `<blob>_acc_normalized_hist`, over all the steps so far.
    """

    def __init__(
        self,
        blobs: Any,
        logging_frequency: int,
        num_buckets: int = 30,
        lower_bound: float = 0.0,
        upper_bound: float = 1.0,
        accumulate: bool = False,
    ) -> None:
        super().__init__(blobs, logging_frequency)
        self._accumulate = accumulate
        self._buckets: dict[str, Any] = {
            "num_buckets": whole_number("num_buckets", num_buckets, 1),
            "lower_bound": float(lower_bound),
            "upper_bound": float(upper_bound),
        }
        self._field_type = (np.float32, (num_buckets + 2,))

    def field_name_suffix(self) -> str:
        return "_acc_normalized_hist" if self._accumulate else "_curr_normalized_hist"

    def _compute(self, add: _Add, name: Callable[[str], str], blob: str) -> str:
        values = _as_float(add, blob, name(f"{blob}_float"))
        counts = [name(f"{blob}_curr_hist"), name(f"{blob}_acc_hist")]
        add("AccumulateHistogram", values, counts, **self._buckets)
        chosen = _as_float(add, counts[bool(self._accumulate)], name(f"{blob}_cast_hist"))
        return add("NormalizeL1", chosen, name(blob + self.field_name_suffix()))


class ComputeNormForBlobs(_ResultPerBlob):
    """Gives `<blob>[_row_N][_averaged]_l<p>_norm`: the sum, or the mean, of |x| ** p.

    As in Caffe2, no root is taken. `row_index` measures one row of a matrix.
    """

    def __init__(
        self,
        blobs: Any,
        logging_frequency: int,
        p: int = 2,
        compute_averaged_norm: bool = False,
        row_index: int | None = None,
    ) -> None:
        super().__init__(blobs, logging_frequency)
        if p not in (1, 2):
            raise NetError(f"p must be 1 or 2, not {p!r}.")
        self._p, self._averaged = int(p), bool(compute_averaged_norm)
        self.row_index = None if row_index is None else whole_number("row_index", row_index, 0)

    def field_name_suffix(self) -> str:
        return f"{'_averaged' * self._averaged}_l{self._p}_norm"

    def _compute(self, add: _Add, name: Callable[[str], str], blob: str) -> str:
        if (row := self.row_index) is not None:
            blob = add(
                "Slice", blob, name(f"{blob}_row_{row}"), starts=[row, 0], ends=[row + 1, -1]
            )
        values = _as_float(add, blob, name(f"{blob}_float"))
        result = name(blob + self.field_name_suffix())
        norm = add("LpNorm", values, result, p=self._p, average=self._averaged)
        add("StopGradient", norm, name(f"{result}_stop_gradient"))  # Caffe2 gives this blob too
        return norm


class ComputeStatisticsForBlobs(_ResultPerBlob):
    """Gives `<blob>_summary`: the min, max, mean and sample standard deviation."""

    def field_name_suffix(self) -> str:
        return "_summary"

    def _compute(self, add: _Add, name: Callable[[str], str], blob: str) -> str:
        values = _as_float(add, blob, name(f"{blob}_float"))
        return add("Summarize", values, name(blob + self.field_name_suffix()), to_file=0)


class GetEntryFromBlobs(_ResultPerBlob):
    """Gives `<blob>_<i1>_<i2>`, one entry of a matrix; or with `i2=-1`, the row `<blob>_<i1>_all`."""

    _field_type = np.float64

    def __init__(self, blobs: Any, logging_frequency: int, i1: int = 0, i2: int = 0) -> None:
        super().__init__(blobs, logging_frequency)
        self._row, self._column = whole_number("i1", i1, 0), whole_number("i2", i2, -1)

    def field_name_suffix(self) -> str:
        return f"_{self._row}_{'all' if self._column < 0 else self._column}"

    def _compute(self, add: _Add, name: Callable[[str], str], blob: str) -> str:
        result, rows = name(blob + self.field_name_suffix()), [self._row, self._row + 1]
        if self._column >= 0:
            row = add("Slice", blob, name(f"{result}_row"), starts=[rows[0], 0], ends=[rows[1], -1])
            return add("Slice", row, result, starts=[0, self._column], ends=[-1, self._column + 1])
        return add("Slice", blob, result, starts=[rows[0], 0], ends=[rows[1], -1])
