"""How to run a layer, where `netgraph tune` found that by search. Otherwise rules decide."""

import contextlib
import dataclasses
import hashlib
import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from netgraph._settings import settings
from netgraph.kernels import cache, target
from netgraph.kernels.tile import TILES

FORMAT = 1
ALGORITHMS = ("", "direct", "winograd2", "winograd4")
_LARGEST_BLOCK = 1 << 16


class Choice(NamedTuple):
    """A field left at its default is decided by rule."""

    algorithm: str = ""
    vectors: int = 0
    """The width of the tile."""
    block: int = 0
    """Tiles of rows per work item."""

    @property
    def is_valid(self) -> bool:
        whole = type(self.vectors) is int and type(self.block) is int
        return (
            whole
            and self.algorithm in ALGORITHMS
            and self.vectors in (0, *TILES)
            and 0 <= self.block <= _LARGEST_BLOCK
        )


def cpu_key() -> str:
    features = hashlib.sha256(target.FEATURES.encode()).hexdigest()[:8]
    return f"{target.CPU_NAME} {target.VECTOR_ISA} {features}, {target.L2_BYTES >> 10} KiB of L2"


def tuning_file() -> Path:
    return cache.cache_folder() / "tuning.json"


def _stored_file() -> Path:
    """Version 0.1 kept it in the folder that is right for Linux, on every system."""
    if settings.cache_dir or tuning_file().exists():
        return tuning_file()
    folder = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(folder, "netgraph", "tuning.json")


def read_all() -> dict[str, dict[str, Choice]]:
    """The stored choices, by CPU and then by layer. What is damaged is left out."""
    found: dict[str, dict[str, Choice]] = {}
    with contextlib.suppress(
        OSError, ValueError, TypeError, AttributeError, KeyError, RecursionError
    ):
        stored = json.loads(_stored_file().read_bytes())
        for cpu, layers in stored["cpus"].items() if stored["format"] == FORMAT else ():
            for layer, fields in layers.items():
                with contextlib.suppress(TypeError):
                    if (choice := Choice(**fields)).is_valid:
                        found.setdefault(cpu, {})[layer] = choice
    return found


def serialize(choices: dict[str, dict[str, Choice]]) -> str:
    cpus = {
        cpu: {layer: c._asdict() for layer, c in layers.items()} for cpu, layers in choices.items()
    }
    return json.dumps({"format": FORMAT, "cpus": cpus}, indent=1, sort_keys=True)


@dataclasses.dataclass
class Trial:
    """Choices to use in place of the stored ones, and the layers that were planned meanwhile."""

    choices: dict[str, Choice]
    algorithms: dict[str, Sequence[str]] = dataclasses.field(default_factory=dict)


_trials: list[Trial] = []


@contextlib.contextmanager
def trying(choices: dict[str, Choice]) -> Iterator[Trial]:
    _trials.append(Trial(choices))
    try:
        yield _trials[-1]
    finally:
        _trials.pop()


def in_trial() -> bool:
    return bool(_trials)


class Tuning:
    """The choices for one plan."""

    def __init__(self, threads: int, by_rule: bool = False) -> None:
        self._threads = threads
        self._choices: dict[str, Choice] | None = {} if by_rule else None
        self.last_layer = ""

    def choose(self, layer: str, algorithms: Sequence[str] = ("direct",)) -> Choice:
        self.last_layer = layer = f"{layer}, {self._threads} threads"
        if self._choices is None:
            self._choices = _trials[-1].choices if _trials else read_all().get(cpu_key(), {})
        if _trials:
            _trials[-1].algorithms[layer] = algorithms
        choice = self._choices.get(layer, Choice())
        return choice if choice.algorithm in ("", *algorithms) else Choice()
