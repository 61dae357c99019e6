"""Process-wide switches and limits. Each starts from the variable NETGRAPH_<NAME>."""

import contextlib
import dataclasses
import os
from collections.abc import Iterator
from typing import Any

from netgraph.errors import NetError, suggestion


@dataclasses.dataclass(slots=True)
class Settings:
    """A net reads these when it is first planned."""

    threads: int = 0
    """Threads for CPU kernels. 0 takes every core that the process may use."""
    optimize: bool = True
    """Fuse and fold ops, and reuse memory."""
    winograd: bool = True
    """Allow Winograd convolution, which is faster and rounds a little more."""
    round_16_bit: bool = True
    """Round each op's float16 or bfloat16 result. Without it, the next op reads the float32 one."""
    guard: bool = False
    """Poison fresh tensors, surround them with guard bytes, and check those after each run."""
    cuda_strict: bool = False
    """Make it an error for an op marked CUDA to run on the CPU."""
    cache_dir: str = ""
    """Where kernels and tuning results are kept. By default, the user's cache folder."""
    allow_outside_paths: bool = False
    """Let the Save, Load and Print ops of loaded nets reach outside the current folder."""
    ignore_unknown_arguments: bool = False
    """Warn of an argument that an op does not have, as it is built, instead of refusing it."""
    max_tensor_bytes: int = 16 << 30
    max_file_bytes: int = 8 << 30
    max_program_bytes: int = 256 << 20
    """How much of the cache folder compiled programs may take. 0 keeps none."""
    max_ops: int = 1_000_000
    max_nesting: int = 24
    mpi_timeout: int = 1800
    """Seconds that a rank waits for the others in one exchange. 0 waits for ever."""

    @contextlib.contextmanager
    def override(self, **changes: Any) -> Iterator[None]:
        """Change settings for the length of a `with` block."""
        names = [field.name for field in dataclasses.fields(self)]
        for name in changes.keys() - names:
            raise NetError(f"There is no setting {name!r}.{suggestion(name, names)}")
        before = {name: getattr(self, name) for name in changes}
        try:
            for name, value in changes.items():
                setattr(self, name, value)
            yield
        finally:
            for name, value in before.items():
                setattr(self, name, value)


def _parse(variable: str, text: str, kind: Any) -> Any:
    if kind is bool:
        if text.lower() not in ("0", "1", "false", "true", "no", "yes", "off", "on"):
            raise NetError(f"{variable} must be 0 or 1, not {text!r}.")
        return text.lower() in ("1", "true", "yes", "on")
    if kind is int and not text.isdecimal():
        raise NetError(f"{variable} must be a whole number, not {text!r}.")
    return kind(text)


def _from_environment() -> Settings:
    found = Settings()
    for field in dataclasses.fields(found):
        variable = f"NETGRAPH_{field.name.upper()}"
        if text := os.environ.get(variable, "").strip():
            setattr(found, field.name, _parse(variable, text, field.type))
    return found


settings = _from_environment()
