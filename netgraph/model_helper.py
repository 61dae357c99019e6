"""A net, the net that initializes it, and its parameters."""

import collections
from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping, Sequence
from typing import Any

from netgraph import core, proto, scope
from netgraph._modeling import ParameterInfo, ParameterTags, parameter_sharing_context
from netgraph.core import BlobReference, GradientSlice
from netgraph.errors import GradientError, NetError, suggestion
from netgraph.ir.blob import require_op_method
from netgraph.ir.origin import Origin
from netgraph.ir.registry import OPERATORS
from netgraph.optimizer_context import _optimizer_for

__all__ = ["ExtractPredictorNet", "ModelHelper"]

_FROM_INIT_NET = "/param_init_net"


def _as_tags(tags: str | Iterable[str] | None) -> list[str]:
    return [tags] if isinstance(tags, str) else list(tags or ())


def _under(namescope: str | None, blobs: Iterable[Any]) -> list[Any]:
    prefix = scope.CurrentNameScope() if namescope is None else namescope
    prefix = prefix.removesuffix("/") + "/" if prefix else ""
    return [blob for blob in blobs if str(blob).startswith(prefix)]


class _ParameterGradients(MutableMapping[Any, Any]):
    """The parameters' part of a gradient map. An edit to either shows in both."""

    def __init__(self, gradients: dict[Any, Any], params: Iterable[Any]) -> None:
        self._gradients, self._params = gradients, dict.fromkeys(params)

    def __getitem__(self, param: Any) -> Any:
        if param not in self._params:
            raise KeyError(param)
        return self._gradients[param]

    def __setitem__(self, param: Any, gradient: Any) -> None:
        self._params[param], self._gradients[param] = None, gradient

    def __delitem__(self, param: Any) -> None:
        del self._params[param], self._gradients[param]

    def __iter__(self) -> Iterator[Any]:
        return (param for param in self._params if param in self._gradients)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __repr__(self) -> str:
        return repr(dict(self))


class ModelHelper:
    """`net` computes, and `param_init_net` gives the parameters their first values.

    Add layers with `netgraph.brew`, and bare ops with `model.net.Op(...)` or `model.Op(...)`.
    `arg_scope` holds default arguments for brew's helpers, such as `{"order": "NHWC"}`. Without
    `init_params`, helpers add no fills: use that for a test or deployment twin of a model.
    `param_model` is a model whose parameters and init net this one shares.
    """

    def __init__(
        self,
        name: str | None = None,
        init_params: bool = True,
        allow_not_known_ops: bool = True,
        skip_sparse_optim: bool = False,
        param_model: "ModelHelper | None" = None,
        arg_scope: Mapping[str, Any] | None = None,
    ) -> None:
        self.name = name or "model"
        self.net = core.Net(self.name)
        self.init_params, self.skip_sparse_optim = init_params, skip_sparse_optim
        self.arg_scope = {"order": "NCHW", "use_cudnn": True, "cudnn_exhaustive_search": False}
        self.arg_scope.update(arg_scope or {})
        self.weights: list[BlobReference] = []
        self.biases: list[BlobReference] = []
        self.gradient_ops_added = False
        self.grad_map: dict[Any, Any] = {}
        self._devices: list[Any] = []
        shared = param_model
        self.param_init_net: core.Net = (
            shared.param_init_net if shared else core.Net(f"{self.name}_init")
        )
        self.params: list[BlobReference] = shared.params if shared else []
        self.param_to_grad: MutableMapping[Any, Any] = shared.param_to_grad if shared else {}
        self._computed_params: list[BlobReference] = shared._computed_params if shared else []
        self._parameters_info: dict[str, ParameterInfo] = shared._parameters_info if shared else {}

    def get_name(self) -> str:
        return self.name

    def Proto(self) -> proto.NetDef:
        return self.net.Proto()

    def InitProto(self) -> proto.NetDef:
        return self.param_init_net.Proto()

    def RunAllOnGPU(self, gpu_id: int = 0, use_cudnn: bool = False) -> None:
        self.param_init_net.RunAllOnGPU(gpu_id, use_cudnn)
        self.net.RunAllOnGPU(gpu_id, use_cudnn)

    def GetCompleteNet(self) -> core.Net:
        """The init net's ops and then the net's, as one new net."""
        whole = self.param_init_net.Clone(f"{self.name}_complete_net")
        for op in whole.Proto().op:
            op.debug_info += _FROM_INIT_NET
        if self.net.Proto().HasField("type"):
            whole.Proto().type = self.net.Proto().type
        return whole.AppendNet(self.net)

    def ConstructInitTrainNetfromNet(self, net: core.Net) -> None:
        """Take this model's two nets from one that `GetCompleteNet` made."""
        marks = [op.debug_info.endswith(_FROM_INIT_NET) for op in net.Proto().op]
        self.param_init_net, self.net = (
            net.Clone(
                f"{net.Name()}/{role}",
                op_id_mask=[at for at, mark in enumerate(marks) if mark == (role == "init")],
                update_external_list=True,
            )
            for role in ("init", "train")
        )

    def CreateDB(self, blob_out: Any, db: str, db_type: str, **kwargs: Any) -> BlobReference:
        """A reader of a database, which the init net opens."""
        return self.param_init_net.CreateDB([], blob_out, db=str(db), db_type=db_type, **kwargs)

    def TensorProtosDBInput(
        self, unused_blob_in: Any, blob_out: Any, batch_size: int, db: str, db_type: str
    ) -> Any:
        """Open a database, and take a batch from it on each run."""
        name = f"dbreader_{db}"
        if self.param_init_net.BlobIsDefined(core.ScopedName(name)):
            reader = core.ScopedBlobReference(name)
        else:
            reader = self.CreateDB(name, db, db_type)
        return self.net.TensorProtosDBInput(reader, blob_out, batch_size=batch_size)

    def GetDevices(self) -> list[Any]:
        """Those that `data_parallel_model` spread the model over."""
        return list(self._devices)

    def __getattr__(self, op_type: str) -> Callable[..., Any]:
        require_op_method(self, op_type)
        return getattr(self.net, op_type)

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *OPERATORS})

    def _repr_html_(self) -> str:
        return self.net._repr_html_()

    def create_param(
        self,
        param_name: str | BlobReference,
        shape: Sequence[int],
        initializer: Any,
        tags: str | Iterable[str] | None = None,
    ) -> BlobReference:
        """Make a parameter, or return the one that already has this name.

        A string takes the name scope, as `ParameterSharing` redirects it.
        """
        name = str(param_name)
        if not isinstance(param_name, BlobReference):
            name = parameter_sharing_context.get_parameter_name(name)
        if (known := self._parameters_info.get(name)) is not None:
            if known.shape is not None and list(known.shape) != list(shape):
                raise NetError(
                    f"The parameter {name!r} has shape {list(known.shape)}, "
                    f"so a layer that needs {list(shape)} cannot share it."
                )
            return known.blob
        info = initializer.create_param(BlobReference(name), self.param_init_net, shape)
        info.optimizer = _optimizer_for(_as_tags(tags))
        self._parameters_info[name] = info
        self.AddParameter(info.blob, tags)
        return info.blob

    def AddParameter(self, param: BlobReference, tags: str | Iterable[str] | None = None) -> None:
        """Count an existing blob among the parameters."""
        given = _as_tags(tags)
        computed = ParameterTags.COMPUTED_PARAM in given
        (self._computed_params if computed else self.params).append(param)
        if ParameterTags.WEIGHT in given:
            self.weights.append(param)
        if ParameterTags.BIAS in given:
            self.biases.append(param)

    def get_param_info(self, param: str | BlobReference) -> ParameterInfo:
        name = str(param)
        if name not in self._parameters_info:
            known = list(map(str, self.GetAllParams("")))
            if name not in known:
                raise NetError(f"The model has no parameter {name!r}.{suggestion(name, known)}")
            self._parameters_info[name] = ParameterInfo(None, param)
        return self._parameters_info[name]

    def GetParams(self, namescope: str | None = None, top_scope: bool = False) -> list[Any]:
        """The trained parameters under a name scope, by default the current one."""
        return _under(namescope, self.params)

    def GetComputedParams(self, namescope: str | None = None) -> list[Any]:
        """The parameters that are not trained, such as a batch normalization's running mean."""
        return _under(namescope, self._computed_params)

    def GetAllParams(self, namescope: str | None = None) -> list[Any]:
        return self.GetParams(namescope) + self.GetComputedParams(namescope)

    def Validate(self) -> list[str]:
        """The parameters that are listed twice, and so would be updated twice."""
        counts = collections.Counter(map(str, self.params))
        return sorted(name for name, count in counts.items() if count > 1)

    def AddGradientOperators(self, ys: Any, skip: int = 0) -> dict[Any, Any]:
        """`Net.AddGradientOperators`, which also fills `param_to_grad`."""
        if self.gradient_ops_added:
            raise GradientError("The model already has its gradient ops. Give all losses at once.")
        self.grad_map = self.net.AddGradientOperators(ys, skip)
        self.gradient_ops_added = True
        self._separate_gradients()
        self.param_to_grad = _ParameterGradients(self.grad_map, self.params)
        return self.grad_map

    def _separate_gradients(self) -> None:
        """Updates write into a parameter's gradient, so no two parameters may share one."""
        taken: set[BlobReference] = set()
        devices = core.InferBlobDevices(self.net)
        for param, gradient in self.get_param_to_grad(self.params).items():
            sparse = isinstance(gradient, GradientSlice)
            values = gradient.values if sparse else gradient
            if values in taken:
                own = self.net.NextBlob(f"{param}_grad")
                values = self.net.Copy(values, own, device_option=devices.get(values))
                self.grad_map[param] = gradient._replace(values=values) if sparse else values
            taken.add(values)

    def get_param_to_grad(self, params: Iterable[Any]) -> dict[Any, Any]:
        if not self.gradient_ops_added:
            raise GradientError("The model has no gradients yet. Call AddGradientOperators first.")
        return {param: self.grad_map[param] for param in params if param in self.grad_map}

    def GetOptimizationParamInfo(self, params: Iterable[Any] | None = None) -> list[ParameterInfo]:
        """The parameters that have a gradient, by default those in the current name scope."""
        infos = []
        chosen = self.GetParams() if params is None else list(params)
        for param in chosen:
            self.get_param_info(param)  # refuses a misspelt name
        for param, gradient in self.get_param_to_grad(chosen).items():
            if not (self.skip_sparse_optim and isinstance(gradient, GradientSlice)):
                infos.append(self.get_param_info(param))
                infos[-1].grad = gradient
        return infos


def ExtractPredictorNet(
    net_proto: proto.NetDef | core.Net,
    input_blobs: Iterable[Any],
    output_blobs: Iterable[Any],
    device: proto.DeviceOption | None = None,
    renames: Mapping[Any, Any] | None = None,
    disabled_inputs: Iterable[Any] | None = None,
) -> tuple[core.Net, list[str]]:
    """The ops that compute the outputs from the inputs, and the parameters that they read.

    `device` marks every op. An op that reads one of `disabled_inputs` is left out.
    """
    source = net_proto if isinstance(net_proto, core.Net) else core.Net(net_proto)
    inputs = [str(source.GetBlobRef(blob)) for blob in input_blobs]
    outputs = [str(source.GetBlobRef(blob)) for blob in output_blobs]
    kept = _needed_ops(source.Proto(), inputs, outputs, set(map(str, disabled_inputs or ())))
    new_names = {str(old): str(new) for old, new in (renames or {}).items()}
    name = net_proto.Name() if isinstance(net_proto, core.Net) else net_proto.name
    net = source.Clone(f"{name}_predict", new_names, kept, None, False, update_external_list=True)
    inputs, outputs = ([new_names.get(blob, blob) for blob in each] for each in (inputs, outputs))
    extracted = net.Proto()
    parameters = [blob for blob in extracted.external_input if blob not in inputs]
    extracted.external_input[:] = inputs + parameters
    extracted.external_output[:] = outputs
    if device is not None:
        for op in extracted.op:
            op.device_option.CopyFrom(device)
    return net, parameters


def _needed_ops(
    net_def: proto.NetDef, inputs: list[str], outputs: list[str], disabled: set[str]
) -> list[int]:
    ssa, _ = core.get_ssa(net_def)
    reads = [{name for name, _ in op_inputs} for op_inputs, _ in ssa]
    first_reader: dict[str, int] = {}
    for index in reversed(range(len(ssa))):
        first_reader.update(dict.fromkeys(reads[index].intersection(inputs), index))
    wanted, kept = set(outputs), []
    for index in reversed(range(len(ssa))):
        op = net_def.op[index]
        # An input is given from outside, so what writes it before its first reader is cut off.
        writes = {name for name, _ in ssa[index][1] if index >= first_reader.get(name, 0)}
        if op.is_gradient_op or reads[index] & disabled or not writes & wanted:
            continue
        if any(arg.name == "is_test" and not arg.i for arg in op.arg):
            with Origin.of(op, index).blamed():
                raise NetError("it is in training mode. Extract from a model built with is_test=1.")
        wanted -= writes
        wanted |= reads[index]
        kept.append(index)
    return kept[::-1]
