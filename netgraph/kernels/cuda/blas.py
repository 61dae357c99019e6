"""Matrix products by cuBLAS, through CuPy, for ops with `engine="BLAS"`."""

import importlib
import importlib.util
import types
from typing import Any

from netgraph.ir.buffer import Buffer
from netgraph.ir.context import Context
from netgraph.ir.emitter import Epilogue
from netgraph.kernels.cuda.launcher import Callback, Launcher


def is_available() -> bool:
    return importlib.util.find_spec("cupy") is not None


def _in_order(array: Any) -> Any:
    """Without its stream, which CuPy would wait for. The product is queued on that same one."""
    described = array.__cuda_array_interface__ | {"stream": None}
    return types.SimpleNamespace(__cuda_array_interface__=described, owner=array)


def _multiply(context: Context, a: Any, b: Any, product: Any) -> None:
    cupy = importlib.import_module("cupy")
    with cupy.cuda.Stream.null:  # the tape's stream, whichever the caller has made current
        a, b, product = (cupy.asarray(_in_order(each)) for each in (a, b, product))
        cupy.matmul(a, b, out=product)


def matmul(emit: Launcher, a: Buffer, b: Buffer, output: Buffer, epilogue: Epilogue | None) -> None:
    direct = output.contiguous and epilogue is None
    product = output if direct else emit.temporary(output.shape, a.dtype)
    emit.call(Callback(_multiply, [a, b], [product], arrays="device"))
    if not direct:
        function, operands = epilogue or Epilogue(lambda x: x)
        emit.map(function, [product, *operands], [output])
