"""Recurrent cells, under the parameter names of Caffe2's checkpoints. `netgraph.rnn` is faster."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any

from netgraph import brew, core
from netgraph._modeling import Initializer
from netgraph.caffe2.recurrent import recurrent_net
from netgraph.core import BlobReference
from netgraph.errors import NetError
from netgraph.model_helper import ModelHelper


def _constant(model: ModelHelper, name: str, size: int, value: float) -> BlobReference:
    return model.create_param(name, [size], Initializer("ConstantFill", value=value))


class LSTMInitializer:
    """Initial states that are trained, from zeros."""

    def __init__(self, hidden_size: int, roles: Sequence[str] = ("hidden", "cell")) -> None:
        self.hidden_size, self._roles = hidden_size, roles

    def create_states(self, model: ModelHelper) -> list[BlobReference]:
        return [_constant(model, f"initial_{r}_state", self.hidden_size, 0.0) for r in self._roles]


class RNNCell:
    """One step of a sequence. A subclass gives `get_state_names` and `_apply`.

    Or it gives `get_state_names_override` and `apply_override`, which need not add its scope.
    Sequences have shape [steps, batch, size], and states [1, batch, size].
    """

    def __init__(
        self, name: str | None = None, forward_only: bool = False, initializer: Any = None
    ) -> None:
        self.name, self.forward_only, self.initializer = name, forward_only, initializer
        self.recompute_blobs: list[Any] = []

    def scope(self, name: str) -> str:
        return f"{self.name}/{name}" if self.name else name

    def get_state_names_override(self) -> Sequence[str]:
        raise NotImplementedError

    def get_state_names(self) -> Sequence[str]:
        return [self.scope(name) for name in self.get_state_names_override()]

    def get_output_state_index(self) -> int:
        return 0

    def get_output_dim(self) -> int:
        raise NotImplementedError

    def prepare_input(self, model: ModelHelper, input_blob: Any) -> Any:
        """The work that needs no state, and so is done for all steps at once."""
        return input_blob

    def apply_override(self, model: ModelHelper, *step: Any) -> Sequence[Any]:
        """`_apply`, with every blob as a reference and inside the cell's name scope."""
        raise NotImplementedError

    def _apply(
        self,
        model: ModelHelper,
        input_t: Any,
        seq_lengths: Any,
        states: Sequence[Any],
        timestep: Any,
        extra_inputs: Any = None,
    ) -> Sequence[Any]:
        """The next states."""
        x, lengths, t, *states = (_reference(e) for e in (input_t, seq_lengths, timestep, *states))
        with core.NameScope(self.name or ""):
            return self.apply_override(model, x, lengths, states, t, extra_inputs)

    def _prepare_output(self, model: ModelHelper, states: Sequence[Any]) -> Any:
        """The cell's output, from the states of one step or from their whole sequences."""
        return states[self.get_output_state_index()]

    def apply(
        self,
        model: ModelHelper,
        input_t: Any,
        seq_lengths: Any,
        states: Sequence[Any],
        timestep: Any,
    ) -> tuple[Any, Sequence[Any]]:
        """Add one step to a model. Returns its output and the next states."""
        states = self._apply(
            model, self.prepare_input(model, input_t), seq_lengths, states, timestep
        )
        return self._prepare_output(model, states), states

    def _initial_states(self, model: ModelHelper) -> list[Any]:
        if self.initializer is None:
            raise NetError(f"{type(self).__name__} needs initial_states, or an initializer.")
        with core.NameScope(self.name or ""):
            return self.initializer.create_states(model)

    def apply_over_sequence(
        self,
        model: ModelHelper,
        inputs: Any,
        seq_lengths: Any = None,
        initial_states: Sequence[Any] | None = None,
        outputs_with_grads: Sequence[int] | None = None,
    ) -> tuple[Any, tuple[BlobReference, ...]]:
        """Returns the output sequence, and each state's sequence followed by its last value."""
        initial = self._initial_states(model) if initial_states is None else initial_states
        previous = [core.ScopedBlobReference(f"{name}_prev") for name in self.get_state_names()]
        if len(initial) != len(previous):
            raise NetError(f"The cell has {len(previous)} states, but {len(initial)} were given.")
        sequence = self.prepare_input(model, inputs)
        step = ModelHelper(self.name or "step", model.init_params, param_model=model)
        row, clock = map(core.ScopedBlobReference, ("input_t", "timestep"))
        following = self._apply(step, row, _reference(seq_lengths), previous, clock)
        results = recurrent_net(
            model.net,
            step.net,
            [(row, sequence)],
            zip(previous, initial, strict=True),
            dict(zip(previous, following, strict=True)),
            clock,
            self.name,
            outputs_with_grads or [2 * self.get_output_state_index()],
            forward_only=self.forward_only,
        )
        return self._prepare_output(model, results[::2]), results


def _reference(blob: Any) -> Any:
    return core.ScopedBlobReference(blob) if isinstance(blob, str) else blob


class _GatedCell(RNNCell):
    """A cell whose input goes through the product `i2h`, which makes `gate_count` gates."""

    gate_count = 1
    state_names: Sequence[str] = ("hidden_t",)

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        forget_bias: float = 0.0,
        memory_optimization: bool = False,
        drop_states: bool = False,
        initializer: Any = None,
        **kwargs: Any,
    ) -> None:
        roles = [name.removesuffix("_t") for name in self.state_names]
        super().__init__(initializer=initializer or LSTMInitializer(hidden_size, roles), **kwargs)
        self.input_size, self.hidden_size = input_size, hidden_size
        self.gates_size = self.gate_count * hidden_size
        self.forget_bias, self.drop_states = float(forget_bias), drop_states

    def get_state_names_override(self) -> Sequence[str]:
        return self.state_names

    def get_output_dim(self) -> int:
        return self.hidden_size

    def get_input_params(self) -> dict[str, str]:
        return {"weights": self.scope("i2h_w"), "biases": self.scope("i2h_b")}

    def get_recurrent_params(self) -> dict[str, str]:
        return {"weights": self.scope("gates_t_w"), "biases": self.scope("gates_t_b")}

    def prepare_input(self, model: ModelHelper, input_blob: Any) -> Any:
        return brew.fc(
            model, input_blob, self.scope("i2h"), self.input_size, self.gates_size, axis=2
        )

    def apply_override(self, model: ModelHelper, *step: Any) -> Sequence[Any]:
        input_t, seq_lengths, states, timestep, extra_inputs = step
        if extra_inputs:
            raise NetError(f"{type(self).__name__} takes no extra_inputs.")
        clock = [timestep] if seq_lengths is None else [seq_lengths, timestep]
        return self._next(model, states, self._gates(model, input_t, states[0]), clock)

    def _gates(self, model: ModelHelper, input_t: Any, hidden: Any) -> Any:
        gates = brew.fc(model, hidden, "gates_t", self.hidden_size, self.gates_size, axis=2)
        return model.net.Sum([gates, input_t], gates)

    def _next(self, model: ModelHelper, states: Sequence[Any], gates: Any, clock: list[Any]) -> Any:
        raise NotImplementedError

    def _unit_arguments(self, clock: list[Any]) -> dict[str, Any]:
        return {"drop_states": self.drop_states, "sequence_lengths": len(clock) > 1}


class BasicRNNCell(_GatedCell):
    """`h = activation(x @ w1.T + h @ w2.T + b)`, with "tanh" or "relu"."""

    def __init__(self, *sizes: Any, activation: str | None = None, **kwargs: Any) -> None:
        if activation not in ("tanh", "relu"):
            raise NetError(f"The activation must be 'tanh' or 'relu', not {activation!r}.")
        super().__init__(*sizes, **kwargs)
        self.activation = activation

    def _next(self, model: ModelHelper, states: Sequence[Any], gates: Any, clock: list[Any]) -> Any:
        net, activate = model.net, getattr(model.net, self.activation.capitalize())
        if len(clock) == 1:
            return [activate(gates, "hidden_t")]
        running = net.ExpandDims(net.GT(clock, "running"), "running_rows", dims=[0, 2])
        weight = net.StopGradient(
            net.Cast(running, "running_weight", to=core.DataType.FLOAT), "weight"
        )
        updated = activate(gates, "updated")
        if self.drop_states:
            return [net.Mul([updated, weight], "hidden_t")]
        change = net.Mul([net.Sub([updated, states[0]], "change"), weight], "running_change")
        return [net.Add([states[0], change], "hidden_t")]


class LSTMCell(_GatedCell):
    gate_count, state_names = 4, ("hidden_t", "cell_t")
    made_names = ("hidden_state", "cell_state")

    def _next(self, model: ModelHelper, states: Sequence[Any], gates: Any, clock: list[Any]) -> Any:
        arguments = self._unit_arguments(clock) | {"forget_bias": self.forget_bias}
        return model.net.LSTMUnit([*states, gates, *clock], self.made_names, **arguments)


class LayerNormLSTMCell(LSTMCell):
    """An LSTM that normalizes its gates."""

    made_names = ("hidden_t", "cell_t")

    def _gates(self, model: ModelHelper, input_t: Any, hidden: Any) -> Any:
        gates = super()._gates(model, input_t, hidden)
        return brew.layer_norm(model, gates, "gates_t_norm", self.gates_size, axis=-1)[0]


class MILSTMCell(LSTMCell):
    """An LSTM whose gates are `(alpha * x + beta1) * h + beta2 * x + b`, after both products."""

    made_names = ("hidden_t_intermediate", "cell_t")

    def _gates(self, model: ModelHelper, input_t: Any, hidden: Any) -> Any:
        net = model.net
        h = brew.fc(model, hidden, "prev_t", self.hidden_size, self.gates_size, axis=2)
        starts = {"alpha": 1.0, "beta1": 1.0, "beta2": 1.0, "b": 0.0}
        alpha, beta1, beta2, b = (
            _constant(model, n, self.gates_size, v) for n, v in starts.items()
        )
        factor = net.ElementwiseLinear([input_t, alpha, beta1], "factor", axis=2)
        term = net.ElementwiseLinear([input_t, beta2, b], "term", axis=2)
        return net.Sum([net.Mul([factor, h], "product"), term], "gates_t")


class GRUCell(_GatedCell):
    """With `linear_before_reset`, the reset gate applies after the state's product, as in cuDNN."""

    gate_count = 3

    def __init__(self, *sizes: Any, linear_before_reset: bool = False, **kwargs: Any) -> None:
        super().__init__(*sizes, **kwargs)
        self.linear_before_reset = linear_before_reset

    def _gates(self, model: ModelHelper, input_t: Any, hidden: Any) -> Any:
        net, roles = model.net, ("reset", "update", "output")

        def product(state: Any, role: str) -> Any:
            return brew.fc(
                model, state, f"{role}_gate_t", self.hidden_size, self.hidden_size, axis=2
            )

        given = net.Split(input_t, [f"input_t_{role}" for role in roles], axis=2)
        gates = [net.Sum([product(hidden, roles[at]), given[at]], roles[at]) for at in range(2)]
        reset = net.Sigmoid(gates[0], "reset_gate_t_sigmoid")
        if self.linear_before_reset:
            kept = net.Mul([reset, product(hidden, "output")], "kept")
        else:
            kept = product(net.Mul([reset, hidden], "kept"), "output")
        return brew.concat(model, [*gates, net.Sum([kept, given[2]], "output")], "gates_t", axis=2)

    def _next(self, model: ModelHelper, states: Sequence[Any], gates: Any, clock: list[Any]) -> Any:
        return [
            model.net.GRUUnit([*states, gates, *clock], "hidden_t", **self._unit_arguments(clock))
        ]


class DropoutCell(RNNCell):
    """Another cell, with dropout on its output. Its states pass on whole."""

    def __init__(
        self,
        internal_cell: RNNCell,
        dropout_ratio: float | None = None,
        use_cudnn: bool = False,
        *,
        is_test: bool,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.internal_cell, self.dropout_ratio, self.is_test = internal_cell, dropout_ratio, is_test
        for method in (
            "_apply", "_initial_states", "get_output_dim", "get_output_state_index",
            "get_state_names", "prepare_input",
        ):  # fmt: skip
            setattr(self, method, getattr(internal_cell, method))

    def _prepare_output(self, model: ModelHelper, states: Sequence[Any]) -> Any:
        output = self.internal_cell._prepare_output(model, states)
        if self.dropout_ratio is None:
            return output
        dropped = model.net.NextBlob(f"{output}_with_dropout")
        return brew.dropout(model, output, dropped, ratio=self.dropout_ratio, is_test=self.is_test)


class MultiRNNCell(RNNCell):
    """A stack of cells. Each layer in `residual_output_layers` adds its input to its output."""

    def __init__(
        self,
        cells: Sequence[RNNCell],
        residual_output_layers: Sequence[int] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.cells, self.residual_output_layers = cells, residual_output_layers or ()
        if not cells or not all(0 < layer < len(cells) for layer in self.residual_output_layers):
            raise NetError("A stack needs cells, and a residual layer needs a layer below it.")

    def _layers(self, states: Sequence[Any]) -> Iterator[tuple[int, RNNCell, Sequence[Any]]]:
        for layer, cell in enumerate(self.cells):
            count = len(cell.get_state_names())
            yield layer, cell, states[:count]
            states = states[count:]

    def get_state_names(self) -> Sequence[str]:
        return [
            self.scope(f"layer_{layer}/{name}")
            for layer, cell in enumerate(self.cells)
            for name in cell.get_state_names()
        ]

    def get_output_state_index(self) -> int:
        below = sum(len(cell.get_state_names()) for cell in self.cells[:-1])
        return below + self.cells[-1].get_output_state_index()

    def get_output_dim(self) -> int:
        return self.cells[-1].get_output_dim()

    def prepare_input(self, model: ModelHelper, input_blob: Any) -> Any:
        input_blob = _reference(input_blob)
        with core.NameScope(self.name or ""):
            return self.cells[0].prepare_input(model, input_blob)

    def _initial_states(self, model: ModelHelper) -> list[Any]:
        states = []
        for layer, cell in enumerate(self.cells):
            with core.NameScope(self.scope(f"layer_{layer}")):
                states += cell._initial_states(model)
        return states

    def _output_of(self, model: ModelHelper, layer: int, states: Sequence[Any], below: Any) -> Any:
        output = self.cells[layer]._prepare_output(model, states)
        if layer not in self.residual_output_layers:
            return output
        return model.net.Sum([output, below], model.net.NextBlob(f"{output}_residual"))

    def apply_override(self, model: ModelHelper, *step: Any) -> Sequence[Any]:
        x, lengths, states, t, extra_inputs = step
        following: list[Any] = []
        for layer, cell, own in self._layers(states):
            with core.NameScope(f"layer_{layer}"):
                prepared = cell.prepare_input(model, x) if layer else x
                made = cell._apply(
                    model, prepared, lengths, own, t, None if layer else extra_inputs
                )
                following += made
                if layer + 1 < len(self.cells):
                    x = self._output_of(model, layer, made, x)
        return following

    def _prepare_output(self, model: ModelHelper, states: Sequence[Any]) -> Any:
        lowest = max(set(range(len(self.cells))) - set(self.residual_output_layers))
        output = None
        for layer, _, own in list(self._layers(states))[lowest:]:
            output = self._output_of(model, layer, own, output)
        return output


def _over_sequence(
    cell_class: type[_GatedCell],
    model: ModelHelper,
    input_blob: Any,
    seq_lengths: Any,
    initial_states: Sequence[Any] | None,
    dim_in: int,
    dim_out: int | Sequence[int],
    scope: str | None = None,
    outputs_with_grads: Sequence[int] = (0,),
    return_params: bool = False,
    memory_optimization: bool = False,
    forget_bias: float = 0.0,
    forward_only: bool = False,
    drop_states: bool = False,
    return_last_layer_only: bool = True,
    static_rnn_unroll_size: int | None = None,
    **cell_kwargs: Any,
) -> list[Any]:
    """A layer, or a stack if `dim_out` is a list. Returns each state's sequence and last value."""
    sizes = list(dim_out) if isinstance(dim_out, Sequence) else [dim_out]
    cell_kwargs |= {
        "forget_bias": forget_bias,
        "drop_states": drop_states,
        "forward_only": forward_only,
    }
    cells = [
        cell_class(before, size, name=None if sizes[1:] else scope, **cell_kwargs)
        for before, size in zip([dim_in, *sizes], sizes, strict=False)
    ]
    cell = MultiRNNCell(cells, name=scope, forward_only=forward_only) if sizes[1:] else cells[0]
    top = 2 * cell.get_output_state_index()
    chosen = [top + at for at in outputs_with_grads]
    _, states = cell.apply_over_sequence(model, input_blob, seq_lengths, initial_states, chosen)
    results: list[Any] = list(states[top:] if return_last_layer_only else states)
    if return_params:
        if sizes[1:]:
            raise NetError("return_params is for a single layer.")
        results.append(
            {"input": cells[0].get_input_params(), "recurrent": cells[0].get_recurrent_params()}
        )
    return results


LSTM = functools.partial(_over_sequence, LSTMCell)
GRU = functools.partial(_over_sequence, GRUCell)
BasicRNN = functools.partial(_over_sequence, BasicRNNCell)
MILSTM = functools.partial(_over_sequence, MILSTMCell)
LayerNormLSTM = functools.partial(_over_sequence, LayerNormLSTMCell)
