"""Pairing the results of a live PyTorch model's modules with the writes of its ONNX export."""

import collections
import inspect
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from netgraph.errors import NetError
from netgraph.ir.dataflow import Write, real_readers
from netgraph.ir.origin import module_of
from netgraph.ir.types import is_float
from netgraph.monitor._difference import gap_between

Record = tuple[str, np.ndarray]


def is_module(value: Any) -> bool:
    """Without importing torch, which a user who has a module has done."""
    return all(hasattr(value, name) for name in ("named_modules", "register_forward_hook"))


def _arrays(result: Any) -> Iterator[np.ndarray]:
    """Copies, since a later module may work in place."""
    if isinstance(result, Mapping | list | tuple):
        for each in result.values() if isinstance(result, Mapping) else result:
            yield from _arrays(each)
    elif hasattr(result, "is_floating_point") and result.is_floating_point():
        tensor = result.detach().cpu()
        yield np.array((tensor if tensor.element_size() > 2 else tensor.float()).numpy())


def _record(model: Any, inputs: Mapping[str, np.ndarray]) -> list[Record]:
    """What each module returns, in the order in which they do."""
    import torch

    records: list[Record] = []
    modules = dict(model.named_modules())
    training = {name: module.training for name, module in modules.items()}
    device = next((each.device for each in model.parameters()), None)
    tensors = {name: torch.tensor(x, device=device) for name, x in inputs.items()}
    by_name = inputs.keys() <= inspect.signature(model.forward).parameters.keys()
    hooks = [
        module.register_forward_hook(
            lambda _, __, result, name=name: records.extend((name, x) for x in _arrays(result))
        )
        for name, module in modules.items()
    ]
    try:
        with torch.no_grad():
            model.eval()(*() if by_name else tensors.values(), **tensors if by_name else {})
    finally:
        for hook, (name, module) in zip(hooks, modules.items(), strict=True):
            hook.remove()
            module.training = training[name]
    return records


def _parents(path: str) -> list[str]:
    """The module and all that hold it, the whole model last."""
    steps = path.split(".") if path else []
    return [".".join(steps[:count]) for count in range(len(steps), -1, -1)]


def _translation(paths: Collection[str], known: Collection[str]) -> dict[str, str]:
    """From the export's module paths to the model's. Either may have been wrapped in another."""

    def translated(path: str, theirs: str, ours: str) -> str | None:
        if not f"{path}.".startswith(ours):
            return None
        name = (theirs + f"{path}."[len(ours) :]).rstrip(".")
        # TorchScript's exporter numbers the later calls of a module.
        plain = ".".join(re.sub(r"_\d+$", "", step) for step in name.split("."))
        return next(
            (each for each in (name, re.sub(r"_\d+$", "", name), plain) if each in known), None
        )

    def prefixes(names: Collection[str]) -> list[str]:
        heads = {".".join(name.split(".")[:n]) + "." for name in names if name for n in (1, 2)}
        return sorted(heads, key=lambda head: (len(head), head))

    choices = [("", ""), *(("", p) for p in prefixes(paths)), *((p, "") for p in prefixes(known))]
    best = max(choices, key=lambda choice: sum(bool(translated(p, *choice)) for p in paths))
    found = {path: (translated(each, *best) for each in _parents(path)) for path in paths}
    return {path: next(filter(None, names), "") for path, names in found.items()}


def module_values(
    model: Any, inputs: Mapping[str, np.ndarray], ours: Mapping[Write, Any], outputs: Sequence[str]
) -> tuple[dict[Write, np.ndarray], dict[Write, str]]:
    """The model's tensor for each write that leaves a module, and the name of that module."""
    records, known = _record(model, inputs), dict(model.named_modules())
    floats = [
        w for w, x in ours.items() if w.op and isinstance(x, np.ndarray) and is_float(x.dtype)
    ]
    ops = [op for write in floats for op in (write.op, *(read.op for read in real_readers(write)))]
    names = _translation({module_of(op) for op in ops if op is not None}, known)
    leaving: dict[str, list[Write]] = collections.defaultdict(list)
    for write in floats:
        is_output = write.is_last and write.blob in outputs
        readers = [_parents(names[module_of(read.op)]) for read in real_readers(write)]
        for name in _parents(names[module_of(write.op)]):  # type: ignore[arg-type]
            if is_output or any(name not in each for each in readers):
                leaving[name].append(write)
    pairs: dict[Write, tuple[float, np.ndarray, str]] = {}
    previous: list[Write] = []
    for name, theirs in records:
        # A module without ops of its own, such as a folded batch norm, ends where the last one did.
        alike = [w for w in leaving.get(name, previous) if ours[w].shape == theirs.shape]
        if not alike:
            previous = []
            continue
        errors = [gap_between(ours[write], theirs, 0).error for write in alike]
        error, write = min(zip(errors, alike, strict=True), key=lambda pair: pair[0])
        previous = [write]
        if write not in pairs or error < pairs[write][0]:
            pairs[write] = error, theirs, name
    if not pairs:
        raise NetError("No tensor of the PyTorch model has a counterpart of its shape in the net.")
    return {w: pair[1] for w, pair in pairs.items()}, {w: pair[2] for w, pair in pairs.items()}
