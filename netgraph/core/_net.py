"""The net builder."""

import collections
import functools
import numbers
import sys
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from netgraph import autodiff, proto, schema
from netgraph.core._analysis import get_op_ids_in_path, get_ssa, get_undefined_blobs
from netgraph.core._devices import DeviceOption
from netgraph.core._display import net_html
from netgraph.core._gradients import GradientMap, referenced
from netgraph.core._initializers import Initializers
from netgraph.core._naming import Numbering, UniqueNames
from netgraph.core._op_methods import OpMethods
from netgraph.core._operators import CreateOperator, ScopedName, blob_names
from netgraph.errors import NetError, suggestion
from netgraph.io.fills import init_net_for
from netgraph.ir.arguments import make_argument
from netgraph.ir.backward import GradientSlice
from netgraph.ir.blob import BlobReference, rename_in_net, with_nested_ops
from netgraph.ir.registry import arity, operator_class
from netgraph.ir.types import CODE_OF_DTYPE
from netgraph.ops import python

Blob = str | BlobReference
RemapFunctions = Mapping[str, Callable[..., None]]

_net_names = UniqueNames()


class Net(OpMethods):
    """A list of ops that grows by a method per op type: `y = net.Relu(x, "y")`.

    An op method takes inputs, outputs and the op's arguments. Outputs may be names, a count, or
    left out to have one named for you. It returns a `BlobReference`, or a tuple of several.

    A name that another net has gets a numeric suffix. A NetDef is copied, unless `inplace`.
    """

    def __init__(self, name_or_proto: str | proto.NetDef, inplace: bool = False) -> None:
        if isinstance(name_or_proto, str):
            self._net = proto.NetDef(name=name_or_proto)
        elif not isinstance(name_or_proto, proto.NetDef):
            kind = type(name_or_proto).__name__
            raise NetError(f"A Net is made from a name or a NetDef, not from a {kind}.")
        elif inplace:
            self._net = name_or_proto
        else:
            self._net = proto.NetDef()
            self._net.CopyFrom(name_or_proto)
        self._net.name = _net_names.claim(self._net.name or "net")
        self.initializers: dict[str, np.ndarray] = Initializers()
        """Weights that come with the net. A workspace feeds them when it creates the net."""
        self.from_file = not isinstance(name_or_proto, str)
        """Whether its Save, Load and Print ops are confined to the current folder."""
        self._defined: set[str] = set()
        self._may_be_edited = True
        self._reserved: set[str] = set()
        self._numbering = Numbering()
        self._attributes: dict[str, list[Any]] = collections.defaultdict(list)
        self._input_record: Any = None
        self._output_record: Any = None

    def Name(self) -> str:
        return self._net.name

    def Proto(self) -> proto.NetDef:
        """The NetDef itself, which may be edited."""
        self._may_be_edited = True
        return self._net

    def __str__(self) -> str:
        return self._net.name

    def __repr__(self) -> str:
        return f"<Net {self._net.name!r} of {len(self._net.op)} ops>"

    def _repr_html_(self) -> str:
        return net_html(self._net)

    # Blobs and their names

    def _defined_names(self) -> set[str]:
        if self._may_be_edited:
            self._defined = {name for op in self._net.op for name in op.output}
            self._defined.update(self._net.external_input)
            self._may_be_edited = False
        return self._defined

    def _require_defined(self, blob: Blob) -> BlobReference:
        name = str(blob)
        if name not in self._defined_names() and name not in (used := self.UsedBlobNames()):
            raise NetError(f"The net {self.Name()!r} has no blob {name!r}.{suggestion(name, used)}")
        return BlobReference(name, self)

    def BlobIsDefined(self, blob: Blob) -> bool:
        """Whether an op writes the blob, or it is an external input."""
        return str(blob) in self._defined_names()

    def UsedBlobNames(self) -> set[str]:
        ops = (inner for op in self._net.op for inner in with_nested_ops(op))
        names = {name for op in ops for name in (*op.input, *op.output)}
        return names.union(self._net.external_input, self._net.external_output)

    def UsesBlob(self, blob: Blob) -> bool:
        """Whether an op reads the blob, or it is an external input."""
        name = str(blob)
        return name in self._net.external_input or any(name in op.input for op in self._net.op)

    def GetBlobRef(self, blob_name: Blob) -> BlobReference:
        return self._require_defined(blob_name)

    def NextBlob(self, prefix: str = "unnamed") -> BlobReference:
        """Reserve a name that this net does not use: `prefix`, or else `prefix_auto_N`."""
        name = self._numbering.first_free(
            lambda number: f"{prefix}_auto_{number - 1}" if number else str(prefix),
            lambda name: name in self._reserved or self.BlobIsDefined(name),
        )
        self._reserved.add(name)
        return BlobReference(name)

    def NextScopedBlob(self, prefix: str = "unnamed") -> BlobReference:
        return self.NextBlob(ScopedName(prefix))

    def NextName(self, prefix: str | None = None, output_id: int | None = None) -> str:
        """A string that names no blob of this net yet, in the current name scope."""
        if not prefix:
            name = self._numbering.first_free(
                lambda number: f"{self.Name()}_blob_{number}",
                lambda name: name in self._reserved or self.BlobIsDefined(ScopedName(name)),
            )
            self._reserved.add(name)
            return name
        scoped, scope_length = ScopedName(f"{self.Name()}/{prefix}"), len(ScopedName(""))
        ending = "" if output_id is None else f":{output_id}"
        return self._numbering.first_free(
            lambda number: f"{scoped}_{number + 1}{ending}" if number else scoped + ending,
            self.BlobIsDefined,
        )[scope_length:]

    # Adding ops

    def _add_op(self, op_type: str, /, inputs: Any = (), outputs: Any = None, **kwargs: Any) -> Any:
        if outputs is None:
            fewest, most = arity(operator_class(op_type).signature)[1]
            outputs = self.NextName(op_type) if fewest <= 1 <= most else fewest
        if isinstance(outputs, numbers.Integral):
            outputs = [self.NextName(op_type, index) for index in range(outputs)]
        op = CreateOperator(op_type, inputs, outputs, **kwargs)
        for name in op.input:
            # Asking the old set first spares a rescan after every call of Proto().
            if name not in self._defined:
                self.AddExternalInput(name)
        self.extend_ops([op])
        for value in kwargs.values():
            if isinstance(value, Net):
                self._take_on(value)
        made = tuple(BlobReference(name, self) for name in op.output)
        return made[0] if len(made) == 1 else made or None

    def _take_on(self, other: "Net", rename: Callable[[str], str] = str) -> None:
        """Keep what travels with another net's ops."""
        self.from_file |= other.from_file
        self.initializers.update(
            (rename(name), each) for name, each in dict(other.initializers).items()
        )

    def extend_ops(self, new_ops: Iterable[proto.OperatorDef]) -> None:
        """Append copies of ops, as they are."""
        for op in list(new_ops):
            self._net.op.append(op)
            self._defined.update(op.output)

    def insert_op_at_idx(self, op: proto.OperatorDef, op_idx: int) -> None:
        self.Proto().op.insert(op_idx, op)

    def reroute_tensor(
        self, tensor: Blob, new_producer: proto.OperatorDef, can_modify: Iterable[proto.OperatorDef]
    ) -> None:
        """Insert an op before the ops `can_modify`, which then read its output for `tensor`."""
        ops, chosen = self.Proto().op, list(can_modify)
        readers = [at for at, op in enumerate(ops) if op in chosen and str(tensor) in op.input]
        if not readers:
            raise NetError(f"None of the ops given reads {str(tensor)!r} in this net.")
        for at in readers:
            ops[at].input[:] = [new_producer.output[0] if n == tensor else n for n in ops[at].input]
        ops.insert(readers[0], new_producer)

    def Const(
        self, array: Any, blob_out: Blob | None = None, dtype: DTypeLike | None = None
    ) -> Any:
        """Add an op that fills a blob with these values. Floats are float32 by default."""
        (name,) = blob_names(blob_out or self.NextName("GivenTensorFill", 0))
        for op in init_net_for({name: _constant(array, dtype)}).op:
            blobs = ([BlobReference(each) for each in side] for side in (op.input, op.output))
            self._add_op(op.type, *blobs, arg=op.arg)
        return BlobReference(name, self)

    def LogInfo(self, *msg_or_blobs: Any) -> None:
        """Print blobs, and strings as they are, on each run."""
        for each in msg_or_blobs:
            if isinstance(each, BlobReference):
                self.Print(each, [])
            else:
                self.Python(lambda *tensors, text=each: print(text, file=sys.stderr))([], [])

    def Python(  # type: ignore[override]
        self,
        f: python.Function,
        grad_f: python.Function | None = None,
        pass_workspace: bool = False,
        *,
        grad_output_indices: Iterable[int] | None = None,
        grad_input_indices: Iterable[int] | None = None,
    ) -> Callable[..., Any]:
        """An op method that calls `f(inputs, outputs)`: `net.Python(f)(["x"], ["y"])`.

        `f` reads `inputs[0].data` and calls `outputs[0].feed(array)`. `grad_f` gets the inputs,
        the outputs and the outputs' gradients, and feeds the inputs' gradients. With
        `pass_workspace`, both get a third argument, whose `blobs[name]` can `fetch` and `feed`.
        """
        return functools.partial(
            self._add_op,
            "Python",
            token=python.token_for(f, grad_f),
            pass_workspace=pass_workspace or None,
            grad_output_indices=grad_output_indices,
            grad_input_indices=grad_input_indices,
        )

    def AppendNet(self, net: "Net", device_option: proto.DeviceOption | None = None) -> "Net":
        """Add another net's ops, inputs and outputs. `device_option` marks the ops added."""
        if not isinstance(net, Net):
            raise NetError(f"AppendNet takes a Net, not a {type(net).__name__}.")
        start = len(self._net.op)
        self.AddExternalInputs(*net._net.external_input)
        self.extend_ops(net._net.op)
        outputs = dict.fromkeys([*self._net.external_output, *net._net.external_output])
        self._net.external_output[:] = outputs
        if device_option is not None:
            for op in self._net.op[start:]:
                op.device_option.CopyFrom(device_option)
        self._take_on(net)
        return self

    def AddGradientOperators(self, ys: Any, skip: int = 0) -> GradientMap:
        """Append the backward pass, and return {blob: its gradient}.

        `ys` lists the losses, or maps outputs to the blobs that hold their gradients. The first
        `skip` ops are left out. A sparse gradient is a `GradientSlice`.
        """
        seeds = autodiff.seeds_of(ys)
        for name in seeds:
            self._require_defined(name)
        ops, gradients = autodiff.backward_pass(self._net.op, seeds, skip)
        self.extend_ops(ops)
        return {BlobReference(x, self): referenced(dx, self) for x, dx in gradients.items()}

    def DeduplicateGradientSlices(self, g: GradientSlice, aggregator: str = "sum") -> GradientSlice:
        """The same sparse gradient with each row once: the sum or the mean of its repeats."""
        op_types = {"sum": "UnsortedSegmentSum", "mean": "UnsortedSegmentMean"}
        if aggregator.lower() not in op_types:
            raise NetError(f"The aggregator must be 'sum' or 'mean', not {aggregator!r}.")
        unique, positions = self.Unique([g.indices], 2)
        values = self._add_op(op_types[aggregator.lower()], [g.values, positions], 1)
        return GradientSlice(unique, values)

    # Inputs and outputs

    def AddExternalInput(self, *inputs: Blob) -> Any:
        """Declare blobs that come from outside. The names take no scope."""
        for name in map(str, inputs):
            if not self.BlobIsDefined(name):
                self._net.external_input.append(name)
                self._defined.add(name)
        made = [BlobReference(name, self) for name in inputs]
        return made[0] if len(made) == 1 else made

    def AddExternalOutput(self, *outputs: Blob) -> None:
        names = [str(self._require_defined(blob)) for blob in outputs]
        self._net.external_output[:] = dict.fromkeys([*self._net.external_output, *names])

    AddExternalInputs, AddExternalOutputs = AddExternalInput, AddExternalOutput

    def AddScopedExternalInputs(self, *inputs: Blob) -> Any:
        return self.AddExternalInput(*blob_names(inputs))

    def AddScopedExternalOutputs(self, *outputs: Blob) -> None:
        self.AddExternalOutput(*blob_names(outputs))

    def is_external_input(self, blob: Blob) -> bool:
        return str(blob) in self._net.external_input

    @property
    def external_inputs(self) -> list[BlobReference]:
        return [BlobReference(name, self) for name in self._net.external_input]

    @property
    def external_outputs(self) -> list[BlobReference]:
        return [BlobReference(name, self) for name in self._net.external_output]

    def input_record(self) -> Any:
        return self._input_record

    def output_record(self) -> Any:
        return self._output_record

    def set_input_record(self, input_record: Any) -> Any:
        """Describe the inputs. A record without blobs gets new ones, under the net's name."""
        record = schema.as_record(input_record)
        if not record.has_blobs():
            names = [self.NextScopedBlob(f"{self.Name()}/{name}") for name in record.field_names()]
            record = schema.from_blob_list(record, names)
        self.AddExternalInput(*record.field_blobs())
        self._input_record = record
        return record

    def set_output_record(self, record: Any) -> None:
        """Describe the outputs, and declare the record's blobs as external outputs."""
        record = schema.as_record(record)
        self.AddExternalOutput(*record.field_blobs())
        self._output_record = record

    def AppendOutputRecordField(self, field_name: str, record: Any) -> None:
        added = schema.Struct((field_name, record))
        self.set_output_record(
            added if self._output_record is None else self._output_record + added
        )

    # Copies

    def Clone(
        self,
        name: str,
        blob_remap: Mapping[Any, Any] | None = None,
        op_id_mask: Iterable[int] | None = None,
        remap_funcs: RemapFunctions | None = None,
        keep_schema: bool = True,
        update_external_list: bool = False,
    ) -> "Net":
        """A copy, with blobs renamed by `blob_remap` and only the ops listed in `op_id_mask`.

        `remap_funcs[op.type](op, prefix, blob_remap)` may edit a copied op further.
        `update_external_list` declares anew what the kept ops read from outside and leave behind.
        """
        new_names = {str(old): str(new) for old, new in (blob_remap or {}).items()}

        def rename(blob: Any) -> str:
            return new_names.get(str(blob), str(blob))

        def renamed(record: Any) -> Any:
            if record is None or not keep_schema:
                return None
            blobs = [BlobReference(rename(blob), clone) for blob in record.field_blobs()]
            return schema.from_blob_list(record, blobs)

        copy = proto.NetDef()
        copy.CopyFrom(self._net)
        copy.name = name
        if op_id_mask is not None:
            del copy.op[:]
            copy.op.extend(self._net.op[index] for index in op_id_mask)
        if new_names:
            rename_in_net(copy, rename)
        for op in copy.op:
            if remap_funcs and op.type in remap_funcs:
                remap_funcs[op.type](op, f"{name}/" if name else "", new_names)
        if update_external_list:
            _redeclare(copy)
        clone = Net(copy, inplace=True)
        clone.from_file = False
        clone._take_on(self, rename)
        clone._attributes.update((key, list(each)) for key, each in self._attributes.items())
        clone._input_record = renamed(self._input_record)
        clone._output_record = renamed(self._output_record)
        return clone

    def ClonePartial(
        self, name: str, inputs: Any, outputs: Any, remap_funcs: RemapFunctions | None = None
    ) -> tuple["Net", list[BlobReference]]:
        """The ops between `inputs` and `outputs` as a net of their own, and its outputs.

        `inputs` lists blobs, or maps them to new names. What the ops write goes under `name/`.
        """
        pairs = inputs.items() if isinstance(inputs, Mapping) else inputs
        given = dict[Any, Any](pair if isinstance(pair, tuple) else (pair, pair) for pair in pairs)
        new_names = {str(self._require_defined(old)): str(new) for old, new in given.items()}
        wanted = [str(self._require_defined(blob)) for blob in outputs]
        ssa, versions = get_ssa(self._net)
        kept = get_op_ids_in_path(ssa, versions, new_names, wanted)
        outside = get_undefined_blobs([ssa[index] for index in kept]) - new_names.keys()
        declared = [*new_names.values(), *sorted(outside)]
        for blob in (blob for index in kept for blob, _ in ssa[index][1] if blob not in outside):
            new_names.setdefault(blob, f"{name}/{blob}" if name else blob)
        clone = self.Clone(name, new_names, kept, remap_funcs, keep_schema=False)
        clone.Proto().external_input[:] = dict.fromkeys(declared)
        clone.Proto().external_output[:] = [new_names.get(blob, blob) for blob in wanted]
        clone.initializers = Initializers(
            (k, v) for k, v in dict(clone.initializers).items() if k in outside
        )
        return clone, clone.external_outputs

    # Settings

    def RunAllOnGPU(self, gpu_id: int = 0, use_cudnn: bool = False) -> None:
        """Run on a GPU every op that has no device option of its own."""
        self._net.device_option.MergeFrom(DeviceOption(proto.CUDA, gpu_id))
        if use_cudnn:
            for op in self._net.op:
                op.engine = "CUDNN"

    def set_rand_seed(
        self, seed: int = 100, sequence_seed: bool = True, seed_on_op_def: bool = False
    ) -> None:
        """Seed the ops so far with `seed`, `seed + 1`, ... Without `sequence_seed`, the net."""
        if not sequence_seed:
            self._net.device_option.random_seed = seed
            return
        for offset, op in enumerate(self._net.op):
            if not op.HasField("device_option"):
                op.device_option.CopyFrom(self._net.device_option)
            op.device_option.random_seed = seed + offset

    def AddArgument(self, arg_name: str, arg_value: Any) -> None:
        self._net.arg.append(make_argument(arg_name, arg_value))

    def add_attribute(self, name: str, obj: Any) -> None:
        """Attach a Python object. It is not saved with the net."""
        self._attributes[name].append(obj)

    def get_attributes(self, name: str) -> list[Any]:
        return self._attributes.get(name, [])


def _constant(values: Any, dtype: DTypeLike | None) -> np.ndarray:
    array = np.asarray(values, dtype)
    if array.dtype.kind in "SU":
        return array.astype(object)
    if array.dtype not in CODE_OF_DTYPE:
        raise NetError(f"A constant holds real numbers, bools or strings, not {array.dtype}.")
    return array.astype(np.float32) if dtype is None and array.dtype.kind == "f" else array


def _redeclare(net: proto.NetDef) -> None:
    """Declare as inputs what is read before it is written, and as outputs what is left unread."""
    ssa, versions = get_ssa(net)
    reads = [value for inputs, _ in ssa for value in inputs]
    writes = [value for _, outputs in ssa for value in outputs]
    read, declared = set(reads), set(net.external_output)
    net.external_input[:] = dict.fromkeys(name for name, version in reads if version == 0)
    net.external_output[:] = [
        name
        for name, version in writes
        if version == versions[name] and (name in declared or (name, version) not in read)
    ]
