"""Internal: rewrites of the SSA graph."""

import contextlib
from collections.abc import Collection, Iterator

from netgraph._settings import settings
from netgraph.compiler.passes import (
    affine,
    attention,
    bands,
    fusion,
    halves,
    integers,
    layer_norm,
    layout,
    statistics,
    winograd,
)
from netgraph.compiler.passes.dead_code import remove_dead_code
from netgraph.compiler.passes.rewriting import Rewriter, Rule
from netgraph.ir.graph import Graph

RULES: tuple[Rule, ...] = (
    statistics.share_tallies,
    # Patterns come early, while the graph is still as it was written.
    attention.fuse_attention,
    layer_norm.fuse_layer_norms,
    # Then transposes and views move out of the way, so that what can fuse is side by side.
    layout.sink_transposes,
    integers.multiply_integers,
    layout.share_transposes,
    layout.sink_views,
    # Scales go into weights before fusion would put them into formulas.
    affine.merge_lines,
    affine.scale_weights,
    halves.take_before_widening,
    halves.read_narrow_weights,
    integers.absorb_maps,
    fusion.fuse_maps,
    integers.absorb_remaining_maps,
    fusion.fuse_epilogues,
    # These turn on what each layer has become.
    layout.multiply_channels_first,
    fusion.fuse_prologues,
    winograd.spare_exact_zeros,
    bands.split_into_bands,
)


@contextlib.contextmanager
def _checked(name: str, graph: Graph) -> Iterator[None]:
    try:
        yield
        if settings.guard:
            graph.verify()
    except Exception as error:
        error.add_note(f"In the pass {name}. NETGRAPH_OPTIMIZE=0 turns the passes off.")
        raise


def optimize(graph: Graph, changing: Collection[str], threads: int = 1) -> None:
    """`changing` names the blobs that are not to be taken for weights."""
    remove_dead_code(graph)
    rewriter = Rewriter(graph, changing, threads)
    if not settings.optimize or len(graph.nodes) < 2:
        return
    for rule in RULES:
        with _checked(rule.__name__, graph):
            rewriter.run(rule)
    with _checked(statistics.measure_on_the_way.__name__, graph):
        statistics.measure_on_the_way(rewriter)
