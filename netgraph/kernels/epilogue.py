"""What a kernel does to a result while it is still in a register: bias, residual, activation."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from netgraph.ir.buffer import Buffer
from netgraph.ir.emitter import Emitter, Epilogue
from netgraph.ir.formula import Formula, trace
from netgraph.ir.sizes import varies
from netgraph.kernels.lanes import Lanes
from netgraph.kernels.strided import ONE_FOR_A_ROW, AccessKinds, access_kinds

NO_EPILOGUE = Epilogue(lambda result: result)


class CompiledEpilogue(NamedTuple):
    """The compiled part of an epilogue, and how it reaches each operand."""

    formula: Formula
    kinds: AccessKinds

    def shared(
        self, vector: Lanes, pointers: Sequence[Any], column: Any, mask: Any = None
    ) -> dict[int, Any]:
        """The operands that all rows share, so that they are loaded once."""
        return {
            at: self._load(vector, at, pointers[at], column, mask)
            for at, kind in enumerate(self.kinds)
            if kind.shared
        }

    def _load(self, vector: Lanes, at: int, pointer: Any, column: Any, mask: Any) -> Any:
        dtype = self.formula.input_dtypes[1 + at]
        if self.kinds[at].form == ONE_FOR_A_ROW.form:
            return vector.load_one(pointer, dtype)
        return vector.load(vector.builder.gep(pointer, [column]), dtype, mask)

    def emit(
        self,
        vector: Lanes,
        result: Any,
        pointers: Sequence[Any],
        column: Any,
        mask: Any = None,
        shared: dict[int, Any] | None = None,
    ) -> None:
        """`pointers` are to the start of a row of each operand, and then of the output."""
        operands = [
            shared[at] if shared and at in shared else self._load(vector, at, pointer, column, mask)
            for at, pointer in enumerate(pointers[:-1])
        ]
        dtypes = self.formula.input_dtypes
        (value,) = vector.evaluate(self.formula, [result, *operands], dtypes)
        place = vector.builder.gep(pointers[-1], [column])
        vector.store(place, value, self.formula.output_dtypes[0], mask)


def _last_stride(buffer: Buffer) -> int:
    return buffer.strides[-1] if buffer.shape[-1] > 1 else 1


def compile_epilogue(
    emit: Emitter,
    epilogue: Epilogue | None,
    output: Buffer,
    shape: Sequence[int],
    result_dtype: np.dtype | None = None,
) -> tuple[CompiledEpilogue, list[Buffer]] | None:
    """The operands and then the output, all viewed as `shape`; or None if their strides forbid it."""
    function, operands = epilogue or NO_EPILOGUE
    given = output.dtype if result_dtype is None else result_dtype
    formula = trace(function, [given, *(each.dtype for each in operands)])
    formula, constants = formula.with_constants_as_inputs()
    views = []
    for each in (*operands, *map(emit.constant, constants), output):
        view = each.broadcast_to(output.shape).try_reshape(shape)
        if view is None or _last_stride(view) not in (0, 1):
            return None
        views.append(view)
    kinds = []
    for view in views[:-1]:
        by_row = any(
            (varies(n) or n > 1) and stride
            for n, stride in zip(view.shape[:-1], view.strides, strict=False)
        )
        (kind,) = access_kinds([_last_stride(view)])
        kinds.append(kind._replace(shared=not by_row))
    return CompiledEpilogue(formula, tuple(kinds)), views


def apply_epilogue(
    emit: Emitter, epilogue: Epilogue | None, result: Buffer, output: Buffer
) -> None:
    """The same as a pass of its own, for when a kernel cannot take it."""
    function, operands = epilogue or NO_EPILOGUE
    emit.map(function, [result, *operands], [output])
