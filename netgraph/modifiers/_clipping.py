"""Gradient clipping."""

import functools
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from netgraph.errors import BlobError, GradientError, NetError, NetgraphWarning, suggestion
from netgraph.ir.backward import GradientSlice
from netgraph.ir.blob import patterns_of
from netgraph.modifiers._base import NetModifier
from netgraph.modifiers._data_parallel import is_exchange
from netgraph.modifiers._editor import NetEditor

_Add = Callable[..., Any]


def _values_of(gradient: Any) -> str:
    return str(gradient.values if isinstance(gradient, GradientSlice) else gradient)


class GradientClipping(NetModifier):
    """Clips, in place, the gradients that `grad_map` names: by value, or each to a norm.

    The limit of a norm is `clip_threshold`, times the parameter's norm with `use_parameter_norm`.
    Caffe2 then takes that limit for the next step's threshold; `compound_threshold=False` does not.
    `use_global_norm` scales all the gradients alike, by their joint norm. The ops go between the
    backward pass and the optimizer, whichever of the two modifications came first. After
    DataParallel, the default is to clip only the gradients that it has averaged.
    """

    BY_NORM, BY_VALUE = "by_norm", "by_value"
    L1_NORM, L2_NORM = "l1_norm", "l2_norm"
    GRAD_CLIP_METHODS = [BY_NORM, BY_VALUE]
    CLIP_GRADIENT_NORM_TYPES = [L2_NORM, L1_NORM]

    def __init__(
        self,
        grad_clip_method: str,
        clip_norm_type: str = "l2_norm",
        clip_threshold: float = 0.1,
        use_parameter_norm: bool = False,
        compute_norm_ratio: bool = False,
        clip_max: float = 1,
        clip_min: float = -1,
        blobs_to_include: Any = None,
        blobs_to_exclude: Any = None,
        *,
        use_global_norm: bool = False,
        compound_threshold: bool | None = None,
    ) -> None:
        for given, known in (
            (grad_clip_method, self.GRAD_CLIP_METHODS),
            (clip_norm_type, self.CLIP_GRADIENT_NORM_TYPES),
        ):
            if given not in known:
                raise NetError(f"GradientClipping takes {' or '.join(known)}, not {given!r}.")
        if not (clip_threshold > 0 and clip_min <= clip_max):
            raise NetError("clip_threshold must be above 0, and clip_min at most clip_max.")
        if use_global_norm and (use_parameter_norm or grad_clip_method != self.BY_NORM):
            raise NetError("use_global_norm needs by_norm, and rules out use_parameter_norm.")
        self.grad_clip_method, self.clip_norm_type = grad_clip_method, clip_norm_type
        self.clip_threshold = float(clip_threshold)
        self.clip_min, self.clip_max = float(clip_min), float(clip_max)
        self.use_parameter_norm, self.compute_norm_ratio = use_parameter_norm, compute_norm_ratio
        self.blobs_to_include, self.blobs_to_exclude = blobs_to_include, blobs_to_exclude
        self.use_global_norm, self.compound_threshold = use_global_norm, compound_threshold
        if use_parameter_norm and compound_threshold is None:
            notice = (
                "As in Caffe2, use_parameter_norm multiplies the threshold by the parameter's norm "
                "again on every step. Pass compound_threshold=False to keep it fixed."
            )
            warnings.warn(notice, NetgraphWarning, stacklevel=2)

    def _chosen(self, editor: NetEditor) -> dict[str, Any]:
        """{parameter: gradient}. Parameters that share a gradient blob count once."""
        if editor.grad_map is None:
            raise NetError("GradientClipping needs grad_map={parameter: its gradient}.")
        gradients = {str(name): gradient for name, gradient in editor.grad_map.items()}

        def named(blobs: Any) -> list[str]:
            names = []
            for pattern in patterns_of(blobs):
                known = [pattern] if pattern in gradients else editor.select(pattern)
                found = [
                    name for each in known if (name := getattr(each, "blob", each)) in gradients
                ]
                if not found:
                    raise BlobError(f"grad_map has no {pattern!r}.{suggestion(pattern, gradients)}")
                names += found
            return names

        # After DataParallel, an activation's gradient would give each rank a norm of its own.
        joining = (op for op in editor.net.Proto().op if is_exchange(op) and not op.is_gradient_op)
        joined = {name for op in joining for name in op.output}
        usual = [
            name for name, each in gradients.items() if _values_of(each) in joined
        ] or gradients
        included = usual if self.blobs_to_include is None else named(self.blobs_to_include)
        excluded = named(self.blobs_to_exclude or ())
        owners = {_values_of(gradients[name]): name for name in included if name not in excluded}
        for blob in owners:
            editor.select(blob)  # refuses a gradient of another net
        return {name: gradients[name] for name in owners.values()}

    def _adder(self, editor: NetEditor, gradients: dict[str, Any]) -> _Add:
        ops = editor.net.Proto().op
        blobs = set(map(_values_of, gradients.values()))
        first = next((at for at, op in enumerate(ops) if blobs.intersection(op.output)), 0)
        if not any(gradients.keys() & op.output and not op.is_gradient_op for op in ops[first:]):
            return editor.append
        backward = [
            at
            for at, op in enumerate(ops)
            if op.is_gradient_op or (is_exchange(op) and blobs.intersection(op.output))
        ]
        end = max(backward, default=-1)
        while 0 <= end < len(ops) - 1 and ops[end + 1].type in ("Sum", "Concat"):
            end += 1  # Caffe2 leaves the sums of partial gradients unmarked
        if not backward or any(gradients.keys() & op.output for op in ops[first : end + 1]):
            raise GradientError(
                "The net already updates the parameters, and not in one stretch after its backward "
                "pass. Apply GradientClipping before adding the optimizer."
            )
        return functools.partial(editor.insert_after, ops[end])

    def edit(self, editor: NetEditor) -> None:
        gradients = self._chosen(editor)
        add = self._adder(editor, gradients)
        if self.use_global_norm:
            return self._clip_together(editor, add, gradients)
        for name, gradient in gradients.items():
            if isinstance(gradient, GradientSlice):
                notice = f"The sparse gradient of {name!r} is clipped only with use_global_norm."
                warnings.warn(notice, NetgraphWarning, stacklevel=1)
                continue
            device = editor.device_of(gradient) or editor.device_of(name)
            self._clip(editor, functools.partial(add, device_option=device), name, str(gradient))

    def _power_sum(self, editor: NetEditor, add: _Add, blob: str) -> str:
        p = 2 if self.clip_norm_type == self.L2_NORM else 1
        return add("LpNorm", blob, editor.new_name(f"{blob}_{self.clip_norm_type}"), p=p)

    def _norm(self, editor: NetEditor, add: _Add, blob: str) -> str:
        total = self._power_sum(editor, add, blob)
        if self.clip_norm_type == self.L1_NORM:
            return total
        return add("Pow", total, editor.new_name(f"{total}_root"), exponent=0.5)

    def _clip(self, editor: NetEditor, add: _Add, parameter: str, gradient: str) -> None:
        if self.grad_clip_method == self.BY_VALUE:
            add("Clip", gradient, gradient, min=self.clip_min, max=self.clip_max)
            return
        norms = [self._norm(editor, add, gradient)]
        if self.use_parameter_norm:
            norms.append(self._norm(editor, add, parameter))
            if self.compute_norm_ratio:
                add("Div", norms, editor.new_name(f"{parameter}_norm_ratio"))
        args = {"threshold": self.clip_threshold, "compound": self.compound_threshold}
        add("ClipTensorByScaling", [gradient, *norms], gradient, **args)

    def _clip_together(self, editor: NetEditor, add: _Add, gradients: dict[str, Any]) -> None:
        if not gradients:
            return
        adders, parts = {}, []
        for name, gradient in gradients.items():
            blob = _values_of(gradient)
            device = editor.device_of(blob) or editor.device_of(name)
            own = adders[blob] = functools.partial(add, device_option=device)
            if isinstance(gradient, GradientSlice):  # a row that is named twice counts as its sum
                blob = own("DeduplicateRows", list(gradient), editor.new_name(f"{blob}_summed"))
            parts.append(self._power_sum(editor, own, blob))
        norm = own("Sum", parts, editor.new_name(f"global_grad_{self.clip_norm_type}"))
        if self.clip_norm_type == self.L2_NORM:
            own("Pow", norm, norm, exponent=0.5)
        editor.add_result(norm, (np.float32, (1,)))
        for blob, own in adders.items():
            own("ClipTensorByScaling", [blob, norm], blob, threshold=self.clip_threshold)
