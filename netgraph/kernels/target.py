"""The CPU that kernels are compiled for. NUMBA_CPU_NAME and NUMBA_CPU_FEATURES override it."""

import os

import numpy as np
from llvmlite import binding

from netgraph._system import level_2_cache_bytes


def _host_features() -> str:
    if os.environ.get("NUMBA_CPU_NAME", "").lower() == "generic":
        return ""
    try:
        return binding.get_host_cpu_features().flatten()
    except RuntimeError:
        return ""


TRIPLE: str = binding.get_process_triple()
CPU_NAME: str = os.environ.get("NUMBA_CPU_NAME") or binding.get_host_cpu_name()
FEATURES: str = os.environ.get("NUMBA_CPU_FEATURES", _host_features())
IS_X86 = TRIPLE.startswith("x86_64")
IS_ARM = TRIPLE.startswith(("aarch64", "arm64"))
L2_BYTES = level_2_cache_bytes()
CACHE_LINE = 64

if "+avx512f" in FEATURES.split(","):
    VECTOR_ISA, VECTOR_BYTES, VECTOR_REGISTERS = "AVX-512", 64, 32
elif "+avx2" in FEATURES.split(","):
    VECTOR_ISA, VECTOR_BYTES, VECTOR_REGISTERS = "AVX2", 32, 16
elif IS_ARM:
    VECTOR_ISA, VECTOR_BYTES, VECTOR_REGISTERS = "NEON", 16, 32
else:
    VECTOR_ISA, VECTOR_BYTES, VECTOR_REGISTERS = "generic", 16, 16
HAS_CHEAP_MASKS = VECTOR_ISA == "AVX-512"
MULTIPLIES_IN_HALVES = VECTOR_ISA == "AVX-512" and CPU_NAME == "znver4"


def lanes_of(dtype: np.dtype) -> int:
    """How many elements of this dtype one vector register holds."""
    return VECTOR_BYTES // dtype.itemsize
