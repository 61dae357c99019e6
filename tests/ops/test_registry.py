"""What must hold for every op, checked on the samples that it declares. Select one with -k."""

import numpy as np
import pytest

from netgraph.autodiff import backward_pass
from netgraph.errors import GradientError, NetgraphError
from netgraph.ir.backward import Backward
from netgraph.ir.encoding import Encoded
from netgraph.ir.operator import HostOperator, Operator
from netgraph.ir.registry import OPERATORS, arity, parse_operator
from netgraph.ir.types import TensorType
from netgraph.proto import NetDef
from netgraph.runtime.shapes import infer_ops
from netgraph.testing import check_backward
from tests.ops.calls import (
    NAMES,
    as_array,
    calls_of,
    check_against_reference,
    reference_outputs,
    run_guarded,
)

CALLS = [call for name in NAMES for call in calls_of(name)]
GOOD = [call for call in CALLS if call.sample.error is None]
BAD = [call for call in CALLS if call.sample.error is not None]


@pytest.fixture(autouse=True)
def in_a_temporary_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def is_float(value):
    return isinstance(value, np.ndarray | np.generic) and value.dtype.kind == "f"


def gets_a_gradient(call):
    if OPERATORS[call.name].gradient is Operator.gradient:
        return False
    if any(isinstance(value, Encoded) for value in call.sample.inputs):
        return False  # test_sparse.py checks these through dense tensors
    if call.sample.differentiable is not None:
        return len(call.sample.differentiable) > 0
    op = call.op()
    for seeded in (op.output, *([name] for name in op.output)):
        try:
            gradients = backward_pass([op], {name: f"d{name}" for name in seeded})[1]
        except GradientError:
            continue
        return any(is_float(value) and name in gradients for name, value in call.inputs.items())
    return False


@pytest.mark.parametrize("name", NAMES)
def test_the_definition_is_complete(name):
    cls = OPERATORS[name]
    assert cls.__doc__ and not cls.__doc__.startswith(f"{cls.__name__}("), "it has no docstring"
    if not issubclass(cls, HostOperator):  # some need files or other blobs: they have own tests
        assert cls.reference is not Operator.reference, "it has no reference"
        assert any(call.name == name for call in GOOD), "it has no good sample"


@pytest.mark.parametrize("call", GOOD, ids=str)
def test_forward(call):
    op, inputs = call.op(), call.inputs
    workspace = check_against_reference(op, inputs)
    for name, value in inputs.items():
        np.testing.assert_array_equal(as_array(workspace.fetch_blob(name)), as_array(value))

    dense = {n: np.asarray(v) for n, v in inputs.items() if isinstance(v, np.ndarray | np.generic)}
    types = {name: TensorType(value.shape, value.dtype) for name, value in dense.items()}
    (inferred,) = infer_ops(NetDef(op=[op]), types, dense)
    for name, tensor in zip(op.output, inferred.outputs, strict=True):
        if tensor is not None and tensor.encoding is None:
            made = workspace.fetch_blob(name)
            assert (made.shape, made.dtype) == (tensor.shape, tensor.dtype)


def first_good(name):
    return next(call for call in GOOD if call.name == name)


@pytest.mark.parametrize(
    "name", sorted({call.name for call in GOOD if OPERATORS[call.name].in_place})
)
def test_in_place(name):
    call = first_good(name)
    op = call.op()
    parsed, inputs = parse_operator(op), call.inputs
    if parsed.keeps_shape_in_place:
        inputs = dict(
            zip(inputs, map(np.array, np.broadcast_arrays(*inputs.values())), strict=True)
        )
    for read, written in dict(parsed.in_place).items():
        if read < len(op.input) and written < len(op.output) and op.output[written][0] == "y":
            op.output[written] = op.input[read]
    check_against_reference(op, inputs)


@pytest.mark.parametrize("call", BAD, ids=str)
def test_bad_input_is_refused(call):
    with pytest.raises(NetgraphError, match=call.sample.error) as caught:
        run_guarded(call.op(), call.inputs)
    assert call.name in str(caught.value)


@pytest.mark.parametrize("call", [call for call in GOOD if gets_a_gradient(call)], ids=str)
def test_gradient(call):
    op, chosen = call.op(), call.sample.differentiable
    wrt = None if chosen is None else [op.input[at] for at in chosen]
    assert max(check_backward(op, call.inputs, wrt=wrt, elements=12).values()) <= 1e-5
    doubles = {n: v.astype(np.float64) if is_float(v) else v for n, v in call.inputs.items()}
    check_against_reference(op, doubles)


@pytest.mark.parametrize(
    "name", sorted({c.name for c in GOOD if 1 < arity(OPERATORS[c.name].signature)[1][1] < 9})
)
def test_no_gradient_of_a_side_result_is_dropped(name):
    call = [each for each in GOOD if each.name == name][-1]
    op = call.op()
    op.output[:] = [f"y{at}" for at in range(arity(OPERATORS[name].signature)[1][1])]
    back = Backward(op, [f"d{y}" for y in op.output])
    try:
        parse_operator(op).gradient(back)
    except GradientError:
        return
    used = {*(blob for added in back.ops for blob in added.input), *back.input_gradients}
    for y, value in reference_outputs(op, call.inputs).items():
        assert f"d{y}" in used or not (any(back.input_gradients) and is_float(value)), y
