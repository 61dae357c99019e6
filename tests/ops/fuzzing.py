"""Random nets over the whole registry, valid and nearly valid.

Each op, run alone, must match its reference or raise NetgraphError, and leave its guard bytes
whole. The ops that ran then make a net, whose optimised results must match theirs.

    python -m tests.ops.fuzzing --seconds 240

runs many, in child processes so that a crash is seen. `--first SEED --count 1` repeats one.
"""

import argparse
import contextlib
import faulthandler
import functools
import io
import multiprocessing
import operator
import random as random_module
import sys
import tempfile
import time
import traceback
import warnings

import numpy as np

from netgraph import core
from netgraph._settings import settings
from netgraph.errors import NetgraphError
from netgraph.ir.graph import Graph
from netgraph.ir.operator import Effect, HostOperator
from netgraph.ir.registry import OPERATORS, parse_operator
from netgraph.ir.types import ValuesUnknown
from netgraph.proto import NetDef
from netgraph.workspace import Workspace
from tests.ops.calls import (
    NAMES,
    as_array,
    assert_matches,
    calls_of,
    reference_outputs,
    run_guarded,
)
from tests.ops.mutations import MUTATIONS, Draft

MOST_OPS = 5
LARGEST_TENSOR = 1 << 22
# Chained and mutated inputs are not as well conditioned as the samples are.
PRECISION = 1e-3
# These read what the forward op saved, which their references compute afresh from its inputs.
RECOMPUTING = ("GRUGradient", "LSTMGradient")


@functools.cache
def good_calls(name):
    return [call for call in calls_of(name) if call.sample.error is None]


def is_dense(value):
    return isinstance(value, np.ndarray | np.generic) and value.dtype != object


def _described(value):
    return f"{value.dtype}{list(value.shape)}" if is_dense(value) else type(value).__name__


def _effects(op, inputs):
    """Those of the op and of all that it expands into."""
    parsed, graph = parse_operator(op), Graph()
    if not isinstance(parsed, HostOperator) and all(map(is_dense, inputs.values())):
        with contextlib.suppress(ValuesUnknown):
            graph.add(parsed, *(graph.constant(inputs[name]) for name in op.input))
    return functools.reduce(operator.or_, (node.op.effects for node in graph.nodes), parsed.effects)


class RandomNet:
    def __init__(self, random):
        self.random = random
        self.ops, self.fed = [], {}
        self.made = {}
        """The results of the ops, each run alone."""

    def _input(self, value):
        name = f"x{len(self.fed)}"
        self.fed[name] = value
        return name

    def _draw(self, name):
        """An op, and whether it is a sample as it was written."""
        random, call = self.random, self.random.choice(good_calls(name))
        inputs = [np.asarray(each) if is_dense(each) else each for each in call.sample.inputs]
        draft = Draft(OPERATORS[name], inputs, len(call.op().output), dict(call.sample.args))
        mutations = [random.choice(MUTATIONS) for _ in range(random.choice([0, 1, 1, 2, 3]))]
        for mutation in mutations:
            mutation(draft, random)
        names = [self._input(value) for value in draft.inputs]
        linked = bool(names and self.made) and random.random() < 0.7
        if linked:
            earlier, first = random.choice(sorted(self.made)), draft.inputs[0]
            for at, value in enumerate(draft.inputs):
                alike = is_dense(value) and is_dense(first) and value.shape == first.shape
                if at == 0 or (alike and value.dtype == first.dtype):
                    names[at] = earlier
        outputs = [f"y{len(self.fed)}_{len(self.ops)}_{at}" for at in range(draft.outputs)]
        build = functools.partial(core.CreateOperator, name, names, outputs, **draft.args)
        return build, not mutations and not linked

    def add(self, name):
        build, must_run = self._draw(name)
        values = self.fed | self.made
        inputs = {each: values[each] for each in build.args[1]}
        shown = [_described(inputs[each]) for each in build.args[1]]
        with _noted(f"in {name}({', '.join(shown)}) -> {len(build.args[2])}, {build.keywords}"):
            try:
                op = build()
                workspace = run_guarded(op, inputs)
            except NetgraphError as error:
                if must_run or "wrote outside" in str(error):
                    raise
                return
            if any(is_dense(each) and each.dtype == np.float16 for each in inputs.values()):
                return  # it ran in float32, which test_16_bit.py checks the values of
            results = {y: workspace.fetch_blob(y) for y in op.output if workspace.has_blob(y)}
            effects = _effects(op, inputs)
            # An op with nothing to write does not look at its inputs' values. A reference does.
            if any(as_array(each).size for each in results.values()):
                unchecked = Effect.RANDOM in effects or (name in RECOMPUTING and not must_run)
                with contextlib.suppress(*[NotImplementedError] * unchecked):  # Dropout's mask
                    for output, expected in reference_outputs(op, inputs).items():
                        assert_matches(results[output], expected, output, unchecked, PRECISION)
        if not effects:
            self.ops.append(op)
            self.made |= {output: value for output, value in results.items() if is_dense(value)}

    def check_together(self):
        read = {name for op in self.ops for name in op.input}
        kept = [name for name in self.made if name not in read or self.random.random() < 0.2]
        if len(self.ops) < 2 or not kept:
            return
        listing = (f"{op.type}({', '.join(op.input)}) -> {', '.join(op.output)}" for op in self.ops)
        with _noted(f"in the net {'; '.join(listing)}"), settings.override(guard=True):
            workspace = Workspace()
            for name in sorted(read.intersection(self.fed)):
                workspace.feed_blob(name, self.fed[name])
            workspace.create_net(NetDef(name="random", op=self.ops), outputs=kept)
            workspace.run_net("random", 2)
            for name in kept:
                assert_matches(workspace.fetch_blob(name), self.made[name], name, False, PRECISION)


@contextlib.contextmanager
def _noted(note):
    try:
        yield
    except Exception as error:
        error.add_note(f"{note:.400}")
        raise


def check_random_net(random, names=NAMES):
    """`random` is a `random.Random`. Ops may write files in the current folder."""
    net, names = RandomNet(random), [name for name in names if good_calls(name)]
    with settings.override(max_tensor_bytes=LARGEST_TENSOR), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for _ in range(random.randint(1, MOST_OPS)):
            net.add(random.choice(names))
        net.check_together()


def _check_seeds(options, seed, failures):
    """Go on from `seed`, which the parent reads if this process dies."""
    while seed.value < options.first + options.count and time.time() < options.deadline:
        faulthandler.dump_traceback_later(120, exit=True, file=sys.__stderr__)
        try:
            with contextlib.redirect_stderr(io.StringIO()):  # what Print and its like say
                check_random_net(random_module.Random(seed.value), options.op or NAMES)
        except Exception:
            failures.value += 1
            print(f"seed {seed.value} failed\n{traceback.format_exc(limit=-2)}", flush=True)
        seed.value += 1


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--first", type=int, default=0, help="the first net's seed")
    parser.add_argument("--count", type=int, default=1 << 30, help="the most nets to try")
    parser.add_argument("--op", nargs="+", choices=NAMES, metavar="OP", help="use only these ops")
    options = parser.parse_args()
    options.deadline = time.time() + options.seconds
    processes = multiprocessing.get_context("fork")
    seed, failures = processes.RawValue("q", options.first), processes.RawValue("q", 0)
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        while True:
            child = processes.Process(target=_check_seeds, args=(options, seed, failures))
            child.start()
            child.join()
            if child.exitcode == 0:
                break
            print(f"seed {seed.value} crashed or hung: exit code {child.exitcode}\n", flush=True)
            seed.value, failures.value = seed.value + 1, failures.value + 1
    print(f"{seed.value - options.first} nets, {failures.value} failed")
    return 1 if failures.value else 0


if __name__ == "__main__":
    sys.exit(main())
