"""Wherever its guards hold, an expression of sizes gives what the same code gives on integers."""

import operator

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from netgraph.compiler.numbering import Numbering
from netgraph.ir.sizes import Scalar, Scope, larger, less, round_up, smaller, varies
from netgraph.kernels import sizing

STEPS = [
    operator.add,
    operator.sub,
    operator.mul,
    min,
    smaller,
    larger,
    less,
    lambda a, b: a // b if b else a,
    lambda a, b: a % b if b else b,
    lambda a, b: a * b // b if b else 0,
    lambda a, b: a if a == b else abs(b),
    lambda a, b: round_up(a * 0.3 + b),
    lambda a, b: int(a) + b,
]
sizes = st.lists(st.integers(0, 12), min_size=2, max_size=2)
steps = st.lists(
    st.tuples(st.sampled_from(STEPS), st.integers(0, 99), st.integers(0, 99)), max_size=6
)


def computed(program, given):
    made = [*given, 3, -2]
    for function, a, b in program:
        made.append(function(made[a % len(made)], made[b % len(made)]))
    return made


@settings(max_examples=400)
@given(steps, sizes, sizes)
def test_sizes_agree_with_integers(program, first, second):
    scope = Scope()
    variables = list(map(scope.variable, first))
    number = Numbering(scope, variables)
    places = number.each(computed(program, variables))
    share = number(Scalar(variables[0] / 7, np.dtype("f4")))
    start, rows, _ = number.finish()
    for values in (first, second):
        table = start.copy()
        table[:2] = values
        failed = sizing.evaluate(len(rows), rows, table, table.view("f8"), table.view("f4"))
        assert not failed or values != first
        if not failed:
            assert table[list(places)].tolist() == computed(program, values)
            assert table.view("f4")[2 * share] == np.float32(values[0] / 7)


def test_a_reshape_gives_back_its_constants():
    batch, past = map(Scope().variable, (3, 17))
    assert not varies((batch * (past + 1) * 384) // (batch * (past + 1) * 12))


def test_an_overflow_fails_like_a_guard():
    scope = Scope()
    size = scope.variable(5)
    number = Numbering(scope, [size])
    number(size * size * size)
    table, rows, _ = number.finish()
    table[0] = 1 << 22
    assert sizing.evaluate(len(rows), rows, table, table.view("f8"), table.view("f4"))
