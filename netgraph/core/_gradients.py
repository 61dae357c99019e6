"""Gradients as users see them: by `BlobReference`, and with rules of their own."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from netgraph import autodiff
from netgraph.ir.backward import GradientSlice
from netgraph.ir.blob import BlobReference
from netgraph.proto import OperatorDef

GradientMap: TypeAlias = dict[Any, Any]


def referenced(gradient: str | GradientSlice | None, net: Any = None) -> Any:
    if isinstance(gradient, GradientSlice):
        return GradientSlice(*(BlobReference(name, net) for name in gradient))
    return None if gradient is None else BlobReference(gradient, net)


class GradientRegistry:
    """Gradient rules written in Python, and gradients of ops that are in no net."""

    gradient_registry_ = autodiff.USER_RULES

    @classmethod
    def RegisterGradient(cls, op_type: str) -> Callable[[autodiff.UserRule], autodiff.UserRule]:
        """Decorate `rule(op, output_gradients) -> (ops, input_gradients)`.

        It takes the place of the op's built-in rule. None stands for no gradient.
        """

        def register(rule: autodiff.UserRule) -> autodiff.UserRule:
            autodiff.USER_RULES[op_type] = rule
            return rule

        return register

    @classmethod
    def GetGradientForOp(
        cls, op: OperatorDef, g_output: Sequence[Any]
    ) -> tuple[list[OperatorDef], list[Any]]:
        """The gradient ops of one op, and the gradient of each of its inputs.

        Caffe2's callers name a gradient for every output, and feed only the main one. So if all
        are named, those of side results, such as a saved mean, are passed over.
        """
        seeds = {y: dy for y, dy in zip(op.output, g_output, strict=False) if dy is not None}
        ops, gradients = autodiff.backward_pass(
            [op], autodiff.seeds_of(seeds), side_results=len(seeds) < len(op.output)
        )
        return ops, [gradients.get(name) for name in op.input]

    @classmethod
    def GetBackwardPass(
        cls, operators: Sequence[OperatorDef], ys: Any, ys_generate_gradient: bool = False
    ) -> tuple[list[OperatorDef], GradientMap]:
        """What `Net.AddGradientOperators` would add to these ops, and would return.

        The ops of a registered rule come as it made them: a net also marks them as gradient ops.
        """
        ops, gradients = autodiff.backward_pass(operators, autodiff.seeds_of(ys), mark_all=False)
        return ops, {BlobReference(x): referenced(dx) for x, dx in gradients.items()}
