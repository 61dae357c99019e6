"""What the compiler makes of a net, as text."""

from collections.abc import Iterator

from netgraph.ir.printing import graph_lines
from netgraph.kernels.walker import GRAIN, ITEMS, ROW_WORDS
from netgraph.runtime.executable import Executable
from netgraph.runtime.net import CreatedNet


def program_lines(executable: Executable) -> Iterator[str]:
    """Its memory and its launches, at the sizes that it last took on."""
    program, code = executable.program, executable.program.code
    yield (
        f"{len(code.rows)} launches; {executable.nbytes('arena'):,} bytes of arena; "
        f"{executable.nbytes('prepared'):,} bytes of weights prepared by "
        f"{len(program.preparing.rows)} launches; {len(program.sizing.steps)} steps of sizing"
    )
    for at, row in enumerate(code.rows):
        line = f"{at}: {row.name.lstrip('_')}"
        if executable.device.kind == "cpu":
            items, grain = executable.numbers[code.numbers[at * ROW_WORDS :][[ITEMS, GRAIN]]]
            line += f", {items} items" + f" in chunks of {grain}" * bool(grain < items)
            line += "" if row.op is None else f"  # {executable.context(row.op).origin}"
        yield line


def plan_lines(net: CreatedNet) -> Iterator[str]:
    """Each segment's graph and program. To see the later ones, the earlier ones are run."""
    for number, (planner, plan) in enumerate(net.plans()):
        graph: list[str] = []
        planner.compile(planner.sources(), lambda made: graph.extend(graph_lines(made)))  # noqa: B023
        yield f"Graph {number}, on {planner.device.kind}:"
        yield from (f"  {line}" for line in graph)
        yield f"Program {number}:"
        yield from (f"  {line}" for line in program_lines(plan.executable))
