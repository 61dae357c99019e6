"""Internal: rewrites of the SSA graph."""

from collections.abc import Collection

from netgraph._settings import settings
from netgraph.compiler.passes import affine, bands, fusion, integers, layout
from netgraph.compiler.passes.dead_code import remove_dead_code
from netgraph.compiler.passes.rewriting import Rewriter, Rule
from netgraph.ir.graph import Graph

RULES: tuple[Rule, ...] = (
    layout.sink_transposes,
    integers.multiply_integers,
    layout.share_transposes,
    layout.sink_views,
    affine.merge_lines,
    affine.scale_weights,
    integers.absorb_maps,
    fusion.fuse_maps,
    integers.absorb_remaining_maps,
    fusion.fuse_epilogues,
    layout.multiply_channels_first,
    fusion.fuse_prologues,
    bands.split_into_bands,
)


def optimize(graph: Graph, changing: Collection[str], threads: int = 1) -> None:
    """`changing` names the blobs that are not to be taken for weights."""
    remove_dead_code(graph)
    for rule in RULES if settings.optimize and len(graph.nodes) > 1 else ():
        Rewriter(graph, changing, threads).run(rule)
        if settings.guard:
            graph.verify()
