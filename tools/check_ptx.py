"""Compile every CUDA kernel for sm_90, which needs the cuda extra but no GPU.

The kernels are those that the registry's samples launch, and those that only large tensors reach.
A kernel fails if it spills registers, keeps an array in local memory, or does float64 arithmetic
that nobody asked for.
"""

import argparse
import gc
import re
import sys
import types
from collections.abc import Iterator
from typing import Any

import numpy as np

from netgraph import core
from netgraph.compiler import passes
from netgraph.compiler.placement import Placement
from netgraph.ir.buffer import Buffer, Memory
from netgraph.ir.graph import Graph
from netgraph.ir.operator import HostOperator
from netgraph.ir.registry import OPERATORS, parse_operator
from netgraph.ir.types import FLOAT32, FLOAT64, INT64, TensorType
from netgraph.kernels.cuda.compiler import assemble, to_ptx
from netgraph.kernels.cuda.indexing import Matrix
from netgraph.kernels.cuda.language import FACTORIES, Geometry
from netgraph.kernels.cuda.launcher import Launch
from netgraph.kernels.signature import kind_of, words
from netgraph.runtime.cuda.device import CudaDevice
from netgraph.runtime.cuda.support import sample_graphs

CAPABILITY = (9, 0)
H100 = CudaDevice(types.SimpleNamespace(geometry=Geometry(blocks=132 * 8)))
QUARTER_TURN_SCALED = "0d3BF921FB54442D19"  # pi / 2**65, as PTX spells it
FAULT_WORD = Buffer(Memory(8), [1], INT64)

FLOAT64_BY_DESIGN = {
    "Watch": "moments that neither overflow nor lose small values",
    "Summarize": "the same moments",
    "Print": "the same moments",
    "SelfBinningHistogram": "the bins' edges",
    "Adam": "one bias correction, from an iteration count",
    "SparseAdam": "the same correction",
    "DecayAdagrad": "the same correction",
    "SmartDecaySparseAdam": "the same powers, once for each row",
    **dict.fromkeys(
        ("Float16UniformFill", "GaussianFill", "MSRAFill", "UniformFill", "XavierFill"),
        "53-bit draws, as on the CPU",
    ),
    **dict.fromkeys(
        ("BBoxTransform", "Int8RoIAlign", "RoIAlign", "RoIAlignGradient", "RoIAlignMax", "RoIPool"),
        "box coordinates, in the functions that the CPU uses too",
    ),
    **dict.fromkeys(("DFT", "STFT"), "sums that cancel, as most of a spectrum does"),
    "Det": "elimination, which loses digits",
    "LearningRate": "one value, from an iteration count that float32 cannot hold",
}
"""Ops whose float32 kernels may compute in float64, and why."""

LARGE_CALLS = [
    ("Conv", [(32, 128, 28, 28), (256, 128, 3, 3), (256,)], 1, {"kernel": 3, "pad": 1}),
    ("Conv", [(32, 256, 28, 28), (512, 256, 1, 1)], 1, {"kernel": 1}),
    ("Conv", [(8, 32, 56, 56), (32, 1, 3, 3)], 1, {"kernel": 3, "pad": 1, "group": 32}),
    (
        "ConvGradient",
        [(32, 512, 7, 7), (512, 512, 3, 3), (32, 512, 7, 7)],
        3,
        {"kernel": 3, "pad": 1},
    ),
    *(
        ("MatMul", [(2048, 2048)] * 2, 1, {"trans_a": a, "trans_b": b})
        for a in (0, 1)
        for b in (0, 1)
    ),
    ("FC", [(16, 9216), (256, 9216), (256,)], 1, {}),
    ("AccumulateHistogram", [(1 << 24,)], 2, {"num_buckets": 10_000}),
    ("SumSqrElements", [(1 << 24,)], 1, {}),
]
"""An op type, its inputs' shapes, how many outputs it has, and its arguments."""


def large_graphs() -> Iterator[tuple[str, Graph]]:
    for dtype, calls in ((FLOAT32, LARGE_CALLS), (FLOAT64, LARGE_CALLS[:1])):
        for op_type, shapes, output_count, args in calls:
            inputs = [f"x{at}" for at in range(len(shapes))]
            outputs = [f"y{at}" for at in range(output_count)]
            op, graph = core.CreateOperator(op_type, inputs, outputs, **args), Graph("cuda")
            values = [
                graph.input(x, TensorType(s, dtype)) for x, s in zip(inputs, shapes, strict=True)
            ]
            graph.outputs.update(zip(outputs, graph.add(parse_operator(op), *values), strict=True))
            passes.optimize(graph, ())
            yield op_type, graph


def all_graphs() -> Iterator[tuple[str, Graph]]:
    yield from large_graphs()
    for cls, name in {cls: name for name, cls in reversed(OPERATORS.items())}.items():
        if not issubclass(cls, HostOperator):
            yield from ((name, graph) for graph in sample_graphs(cls))


def launches_of(graph: Graph) -> list[Launch]:
    if not all(node.op.binds_on("cuda") for node in graph.nodes):
        return []
    placed = Placement(graph, H100.emitter(), ())
    return [each for each in placed.emit.launches if each.kernel]


def without_ranks(args: Any) -> Any:
    """Kernels that differ only in how many axes they count through are the same code."""
    if isinstance(args, Matrix):
        return kind_of(args.data)
    return tuple(map(without_ranks, args)) if isinstance(args, tuple) else kind_of(args)


def faults_of(launch: Launch, float64_allowed: bool) -> tuple[list[str], str]:
    """What is wrong with a launch's kernel, and a line on what it uses."""
    args = (FAULT_WORD, 1, launch.args)
    ptx = to_ptx(launch.kernel, tuple(map(kind_of, args)), CAPABILITY)
    report, faults = assemble(ptx, CAPABILITY)[1], []
    parameters = ptx.partition(".entry ")[2].partition(")")[0].count(".param")
    if parameters != len(list(words(args))):
        faults.append(f"it has {parameters} parameters, not one for each word that is passed")
    stack, *spills = map(int, re.search(r"(\d+) bytes stack.* (\d+) .* (\d+) ", report).groups())
    if any(spills):
        faults.append(f"it spills {max(spills)} bytes")
    # For huge angles, the library's sine and cosine use a small array and one float64 product.
    trigonometric = QUARTER_TURN_SCALED in ptx
    if stack and not trigonometric:
        faults.append(f"it keeps {stack} bytes in local memory")
    doubles = set(re.findall(r"^\s*(?!ld|st|mov|selp)([a-z][\w.]*\.f64[\w.]*)", ptx, re.MULTILINE))
    doubles -= {"cvt.rn.f64.s64", "mul.f64", "cvt.rn.f32.f64"} if trigonometric else set()
    if doubles and not float64_allowed:
        faults.append(f"it computes in float64: {', '.join(sorted(doubles))}")
    return faults, re.search(r"Used .*", report)[0]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ops", nargs="*", help="check only these op types")
    parser.add_argument("-v", "--verbose", action="store_true", help="print what each kernel uses")
    parser.add_argument("--half", type=int, choices=(0, 1), help="compile only every other kernel")
    options = parser.parse_args()

    kernels: dict[Any, tuple[str, Launch, bool]] = {}
    for op_type, graph in all_graphs():
        if op_type in options.ops or not options.ops:
            given = [*graph.inputs.values(), *graph.outputs.values()]
            given += [v for node in graph.nodes for v in node.inputs if v.producer is None]
            allowed = op_type in FLOAT64_BY_DESIGN or any(v.dtype == FLOAT64 for v in given)
            for launch in launches_of(graph):
                key = (launch.kernel, without_ranks(launch.args))
                if key not in kernels or (kernels[key][2] and not allowed):
                    kernels[key] = (op_type, launch, allowed)

    gc.freeze()
    gc.set_threshold(100_000)  # Numba makes many objects, and collecting them is slow
    failed, chosen = 0, list(kernels.values())
    chosen = chosen if options.half is None else chosen[options.half :: 2]
    for op_type, launch, float64_allowed in chosen:
        try:
            faults, usage = faults_of(launch, float64_allowed)
        except Exception as error:
            faults, usage = [f"it does not compile: {error}"], ""
        failed += bool(faults)
        if faults or options.verbose:
            print(f"{op_type}, kernel {launch.name}: {'; '.join(faults) or usage}", flush=True)
    unused = [each.__name__ for each in FACTORIES if not each.cache_info().currsize]
    if unused and not options.ops:
        failed += len(unused)
        print(f"Nothing launches {', '.join(unused)}: add to LARGE_CALLS.")
    print(f"NumPy {np.__version__}: {len(chosen)} kernels compiled for sm_90, {failed} failed")
    return int(failed > 0 or not kernels)


if __name__ == "__main__":
    sys.exit(main())
