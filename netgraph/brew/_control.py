"""Branches and loops whose bodies are models."""

from collections.abc import Iterable
from typing import Any

from netgraph import core
from netgraph.brew._helpers import Blob, helper
from netgraph.core._operators import blob_names
from netgraph.model_helper import ModelHelper


def add_nested(
    outer: core.Net, op_type: str, condition: Blob, external_blobs: Any, **bodies: Any
) -> None:
    """Add an op that holds nets. It lists what they read and write outside themselves."""
    (condition_name,) = blob_names(condition)
    shared = {condition_name, *map(str, external_blobs), *blob_names(external_blobs)}
    reads, writes, nets = [condition_name], [], {}
    for role, body in bodies.items():
        if body is None:
            continue
        net = getattr(body, "net", body)
        ssa, _ = core.get_ssa(net)
        outside = core.get_undefined_blobs(ssa)
        written = [name for _, outputs in ssa for name, _ in outputs]
        local = {name: f"{net.Name()}/{name}" for name in set(written) - shared - outside}
        nets[role] = net.Clone(net.Name(), local)
        del nets[role].Proto().external_input[:], nets[role].Proto().external_output[:]
        reads += sorted(outside)
        writes += [name for name in written if name not in local]
    getattr(outer, op_type)(_references(reads), _references(writes), **nets)


def _references(names: Iterable[str]) -> list[core.BlobReference]:
    return [core.BlobReference(name) for name in dict.fromkeys(names)]


@helper
def cond(
    model: ModelHelper,
    cond_blob: Blob,
    external_blobs: Iterable[Blob],
    then_model: ModelHelper,
    else_model: ModelHelper | None = None,
) -> None:
    """Run one of two models. What a branch makes is its own, unless in `external_blobs`."""
    add_nested(
        model.net, "If", cond_blob, list(external_blobs), then_net=then_model, else_net=else_model
    )


@helper
def loop(
    model: ModelHelper,
    cond_blob: Blob,
    external_blobs: Iterable[Blob],
    loop_model: ModelHelper,
    cond_model: ModelHelper | None = None,
) -> None:
    """Run `loop_model` while `cond_blob` is true. `cond_model` runs before each test of it."""
    add_nested(
        model.net,
        "While",
        cond_blob,
        list(external_blobs),
        loop_net=loop_model,
        cond_net=cond_model,
    )
