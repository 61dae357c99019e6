"""Time what watching costs on ResNet-50, against the same net unwatched, and on awkward values."""

import argparse
import contextlib

import numpy as np
from nets import resnet50
from timing import interleave

from netgraph import core, modifiers, monitor
from netgraph.workspace import Workspace

RARELY = 100


def watch_one_tensor(values, **arguments):
    net, workspace = core.Net("one_tensor"), Workspace()
    net.Watch("x", "record", **arguments)
    workspace.feed_blob("x", values)
    workspace.create_net(net)
    for _ in range(8):  # what is never fed again is taken for a weight, and measured once
        workspace.feed_blob("x", values)
        workspace.run_net(net)
    return lambda: workspace.run_net(net)


def awkward_values(rounds):
    ordinary = np.random.default_rng(0).standard_normal((56 * 56, 256), np.float32)
    with_nans = ordinary.copy()
    with_nans.flat[::1000] = np.nan
    steps = {
        "one tensor of ordinary values": watch_one_tensor(ordinary),
        "values near 1e-15": watch_one_tensor(ordinary * np.float32(1e-15)),
        "one NaN in 1,000": watch_one_tensor(with_nans),
        "with statistics per channel": watch_one_tensor(ordinary, channel_axis=1),
    }
    times = interleave(list(steps.values()), rounds)
    for name, milliseconds in zip(steps, times, strict=True):
        print(f"{name:<40}{milliseconds:8.2f} ms {milliseconds / times[0]:6.2f}x")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=150)
    args = parser.parse_args()

    original, feeds, source, result = resnet50(args.batch)
    relus = sorted({op.output[0] for op in original.Proto().op if op.type == "Relu"})
    histograms = modifiers.ComputeHistogramForBlobs(relus, 0, upper_bound=4.0)

    def stepper(listening, modifier=None, results=()):
        net, workspace = core.Net(original.Proto()), Workspace()
        for name, value in feeds.items():
            workspace.feed_blob(name, value)
        if modifier:
            modifier(net)
        if isinstance(modifier, modifiers.WatchBlobs):
            listening.enter_context(monitor.Monitor(net, workspace))
        workspace.create_net(net, outputs=[result, *results])

        def step():
            workspace.feed_blob(source, feeds[source])
            workspace.run_net(net)
            return workspace.fetch_blob(result)

        return step

    with contextlib.ExitStack() as listening:
        shares = [blob + histograms.field_name_suffix() for blob in relus]
        steps = {
            "unwatched": stepper(listening),
            "ComputeHistogramForBlobs on the ReLUs": stepper(listening, histograms, shares),
            "CheckFinite": stepper(listening, modifiers.CheckFinite()),
            "WatchBlobs('*')": stepper(listening, modifiers.WatchBlobs()),
            "a step that is not sampled": stepper(listening, modifiers.WatchBlobs(every=RARELY)),
        }
        times = dict(zip(steps, interleave(list(steps.values()), args.rounds), strict=True))

    # A median sees only the common kind of step, so the rare one is added in.
    *_, sampled, skipped = times.values()
    times[f"WatchBlobs('*', every={RARELY})"] = (sampled + (RARELY - 1) * skipped) / RARELY
    for name, milliseconds in times.items():
        print(f"{name:<40}{milliseconds:8.2f} ms {milliseconds / times['unwatched'] - 1:+7.1%}")
    awkward_values(args.rounds)


if __name__ == "__main__":
    main()
