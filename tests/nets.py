"""Building, running and looking inside small nets."""

import numpy as np

from netgraph import settings, workspace
from netgraph.ir.registry import parse_operator


def noise(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def run(net, feeds, outputs, **changes):
    """The outputs, from a workspace of its own and with guard bytes unless told otherwise."""
    space = workspace.Workspace()
    for name, value in feeds.items():
        space.feed_blob(name, value)
    with settings.override(**{"guard": True} | changes):
        space.create_net(net, outputs=outputs)
        space.run_net(net)
    return [space.fetch_blob(name) for name in outputs]


def reference(net, feeds, outputs):
    """The same by each op's NumPy reference, in float64."""
    blobs = {name: v.astype("f8") if v.dtype == "f4" else v for name, v in feeds.items()}
    for op in net.Proto().op:
        with np.errstate(all="ignore"):
            results = parse_operator(op).reference(*(blobs[name] for name in op.input))
        blobs.update(
            zip(op.output, results if isinstance(results, tuple) else [results], strict=False)
        )
    return [blobs[name] for name in outputs]


def assert_close(got, want, tolerance=2e-5):
    """Within a share of the largest finite value, and with NaN and infinity in the same places."""
    for ours, theirs in zip(got, want, strict=True):
        scale = np.abs(theirs[np.isfinite(theirs)]).max(initial=0)
        assert ours.shape == theirs.shape
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance * scale + 1e-7)


def executable_of(net, feeds, outputs):
    space = workspace.Workspace()
    for name, value in feeds.items():
        space.feed_blob(name, value)
    return next(space._create(net, outputs).plans())[1].executable


def kernels_of(net, feeds, outputs):
    """The kernels that a steady-state run launches."""
    return [launch.name for launch in executable_of(net, feeds, outputs).program.code.rows]
