"""Modifiers for a net that runs on several MPI ranks at once."""

import functools
import hashlib
import importlib
import math
from collections.abc import Collection, Iterator, MutableMapping, Sequence
from typing import Any

from netgraph import core
from netgraph.errors import NetError
from netgraph.ir.blob import all_ops, patterns_of
from netgraph.ir.dataflow import Write, is_probe
from netgraph.ir.operator import Effect, Operator
from netgraph.ir.registry import OPERATORS
from netgraph.modifiers._base import NetModifier, whole_number
from netgraph.modifiers._editor import NetEditor
from netgraph.modifiers._watching import arguments_of
from netgraph.proto import NetDef, OperatorDef

_BYTES_PER_ELEMENT = 4


def _fingerprint(net: NetDef) -> str:
    """Ranks may differ in their devices, their probes and the `shape`s that hold a batch size."""
    digest = hashlib.blake2b(digest_size=6)
    for op in all_ops(net):
        if not is_probe(op):
            plain = (arg for arg in op.arg if arg.name != "shape" and not arg.HasField("n"))
            args = sorted(arg.SerializeToString() for arg in plain)
            digest.update(repr((op.type, list(op.input), list(op.output), args)).encode())
    return digest.hexdigest()


def _initial_sizes(editor: NetEditor) -> dict[str, int]:
    """The elements of each blob that the init net writes, or 0 where its op does not say."""
    sizes = {name: value.size for name, value in editor.net.initializers.items()}
    for op in editor.init_net.Proto().op if editor.init_net else ():
        shape = next((arg.ints for arg in op.arg if arg.name == "shape"), [0])
        sizes.update(dict.fromkeys(op.output, math.prod(shape)))
    return sizes


class DataParallel(NetModifier):
    """Makes each rank's gradients the mean of all ranks'. Apply it between the gradients and the
    optimizer: `DataParallel()(net, init_net=init_net, grad_map=grad_map)`.

    The parameters are what `init_net` writes, which it then broadcasts from rank 0, and any
    `params` that you feed yourself. Dense gradients leave in buckets of `bucket_bytes` as the
    backward pass makes them. A sparse gradient gets a new entry in `grad_map`, with every rank's
    rows. Replicas are compared on one step in `check_every`, or never if that is 0. For a loss that
    is a sum over the batch, not a mean, pass `average=False`.
    """

    def __init__(
        self,
        *,
        params: Any = (),
        average: bool = True,
        bucket_bytes: int = 4 << 20,
        check_every: int = 100,
    ) -> None:
        self._params, self._average = patterns_of(params), bool(average)
        self._bucket_bytes = whole_number("bucket_bytes", bucket_bytes, 1)
        self._check_every = whole_number("check_every", check_every, 0)

    def edit(self, editor: NetEditor) -> None:
        importlib.import_module("netgraph.distributed")  # joins the job, if there is one
        sizes = _initial_sizes(editor)
        trained = self._trained(editor, sizes)
        fingerprint = _fingerprint(editor.net.Proto())
        sparse = {p: g for p, g in trained.items() if isinstance(g, core.GradientSlice)}
        dense = {str(g): sizes.get(p, 0) for p, g in trained.items() if p not in sparse}
        self._reduce_dense(editor, dense)
        self._gather_sparse(editor, sparse)
        if self._check_every:
            editor.append("CheckReplicas", list(trained), every_n=self._check_every)
        if editor.init_net is not None:
            read = {write.blob for write in editor.writes if write.op is None}
            shared = [core.BlobReference(name) for name in sizes if name in read]
            shared = [blob for blob in shared if editor.init_net.BlobIsDefined(blob)]
            editor.init_net.Barrier([], [], label=f"for the net with fingerprint {fingerprint}")
            if shared:
                editor.init_net.Broadcast(shared, shared)

    def _trained(self, editor: NetEditor, initialized: Collection[str]) -> dict[str, Any]:
        """{parameter: its gradient}"""
        gradients = {str(blob): grad for blob, grad in (editor.grad_map or {}).items()}
        named = [write.blob for write in editor.select(self._params, last=True)]
        trained = {name: gradients[name] for name in (*initialized, *named) if name in gradients}
        if not trained:
            raise NetError(
                "DataParallel found no parameter with a gradient. After AddGradientOperators, "
                "call it with init_net=model.param_init_net and grad_map=model.grad_map."
            )
        for write in editor.writes:
            op_type = write.op.type if write.op else None
            if op_type == "FinishAllreduce":
                raise NetError("DataParallel has already been applied to this net.")
            if write.blob in trained and op_type not in (None, "StopGradient"):
                raise NetError(
                    f"{op_type} has already updated {write.blob!r}. "
                    "Apply DataParallel before the optimizer."
                )
        return trained

    def _buckets(self, editor: NetEditor, sizes: dict[str, int]) -> Iterator[list[Write]]:
        """In the order that the backward pass completes them."""
        last = set(editor.select(list(sizes), last=True))
        bucket, held = list[Write](), 0
        for write in filter(last.__contains__, editor.writes):
            bucket.append(write)
            held += _BYTES_PER_ELEMENT * sizes[write.blob]
            if held >= self._bucket_bytes:
                yield bucket
                bucket, held = [], 0
        if bucket:
            yield bucket

    def _reduce_dense(self, editor: NetEditor, sizes: dict[str, int]) -> None:
        started = []
        for number, bucket in enumerate(self._buckets(editor, sizes)):
            names, ticket = [write.blob for write in bucket], editor.new_name(f"bucket{number}")
            editor.insert_after(bucket[-1], "StartAllreduce", names, ticket)
            started.append((bucket[-1], ticket, names))
        for write, ticket, names in started:
            editor.append("FinishAllreduce", [ticket, *names], names, write, average=self._average)

    def _gather_sparse(self, editor: NetEditor, slices: dict[str, core.GradientSlice]) -> None:
        if slices and not isinstance(editor.grad_map, MutableMapping):
            raise NetError("DataParallel replaces sparse gradients, so grad_map must be a dict.")
        for param, (indices, values) in slices.items():
            new = [editor.new_name(f"{param}_grad_all_{part}") for part in ("indices", "values")]
            editor.append("Allgather", indices, new[0])
            editor.append("Allgather", values, new[1], average=self._average)
            gathered = map(functools.partial(core.BlobReference, net=editor.net), new)
            editor.grad_map[param] = core.GradientSlice(*gathered)  # type: ignore[index]


def is_exchange(op: OperatorDef) -> bool:
    """An exchange gives every rank the same result."""
    return Effect.COLLECTIVE in OPERATORS.get(op.type, Operator).effects


def replicated(writes: Sequence[Write], parameters: Collection[str]) -> set[Write]:
    """The values that every rank holds a copy of, as against a share."""
    state = {write.blob for write in writes if write.op is not None}.union(parameters)
    found: set[Write] = set()
    for write in writes:
        if write.op is None:
            if write.blob in state:
                found.add(write)
        elif is_exchange(write.op) or found.issuperset(write.sources):
            found.add(write)
    return found


class MergeAcrossRanks(NetModifier):
    """Makes the results of ComputeHistogramForBlobs and ComputeNormForBlobs span all ranks.

    Apply it after those, with the `init_net`. Counts and sums are added up. What every rank has a
    copy of, such as a parameter or its averaged gradient, is counted once.
    """

    observes = True

    def edit(self, editor: NetEditor) -> None:
        importlib.import_module("netgraph.distributed")
        checked = (op for op in editor.net.Proto().op if op.type == "CheckReplicas")
        parameters = {name for op in checked for name in op.input}.union(_initial_sizes(editor))
        copies = replicated(editor.writes, parameters)
        results = [
            write
            for write in editor.writes
            if write.op
            and is_probe(write.op)
            and write.op.type in ("AccumulateHistogram", "LpNorm")
        ]
        if not results:
            raise NetError("Apply ComputeHistogramForBlobs or ComputeNormForBlobs first.")
        for write in results:
            if write in copies or any(read.op.type == "Allreduce" for read in write.readers):
                continue
            assert write.op is not None
            args = {"average": bool(arguments_of(write.op).get("average"))}
            if write.readers:
                editor.insert_before(
                    write.readers[0].op, "Allreduce", write.blob, write.blob, **args
                )
            else:
                editor.insert_after(write, "Allreduce", write.blob, write.blob, **args)
