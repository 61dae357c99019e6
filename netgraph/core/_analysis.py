"""A net's dataflow in Caffe2's form, as numbered versions of names."""

from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

from netgraph.ir.dataflow import Dataflow
from netgraph.proto import NetDef

Versioned: TypeAlias = tuple[str, int]
Ssa: TypeAlias = list[tuple[list[Versioned], list[Versioned]]]


def net_def_of(net: Any) -> NetDef:
    return net if isinstance(net, NetDef) else net.Proto()


def get_ssa(net: Any, blob_versions: dict[str, int] | None = None) -> tuple[Ssa, dict[str, int]]:
    """Each op's inputs and outputs as (name, version), and each name's last version.

    Version 0 comes from outside the net. What an op's nested nets read and write counts as its own.
    """
    versions = {} if blob_versions is None else blob_versions
    net_def = net_def_of(net)
    for name in net_def.external_input:
        versions.setdefault(name, 0)
    ssa: Ssa = []
    for _, reads, writes in Dataflow(net_def).steps:
        inputs = [(each.blob, versions.setdefault(each.blob, 0)) for each in reads]
        versions.update((each.blob, versions.get(each.blob, 0) + 1) for each in writes)
        ssa.append((inputs, [(each.blob, versions[each.blob]) for each in writes]))
    return ssa, versions


def get_undefined_blobs(ssa: Ssa) -> set[str]:
    """The blobs that are read before anything writes them."""
    return {name for inputs, _ in ssa for name, version in inputs if version == 0}


def get_output_producers(ssa: Ssa) -> dict[Versioned, int]:
    return {output: index for index, (_, outputs) in enumerate(ssa) for output in outputs}


def get_op_ids_in_path(
    ssa: Ssa, blob_versions: Mapping[str, int], inputs: Iterable[Any], outputs: Iterable[Any]
) -> list[int]:
    """The positions of the ops that compute the last values of `outputs` from those of `inputs`."""
    given = {(str(name), blob_versions[str(name)]) for name in inputs}
    wanted = [(str(name), blob_versions[str(name)]) for name in outputs]
    producers = get_output_producers(ssa)
    needed: set[int] = set()
    while wanted:
        value = wanted.pop()
        if value not in given and value in producers and producers[value] not in needed:
            needed.add(producers[value])
            wanted += ssa[producers[value]][0]
    return sorted(needed)
