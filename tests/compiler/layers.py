import numpy as np

from netgraph import core
from tests.nets import assert_close, kernels_of, noise, reference, run


class Layers:
    """A net and its weights, grown a layer at a time. `blobs` maps names to channel counts."""

    def __init__(self, shape):
        self.net, self.feeds = core.Net("layers"), {"x": noise(*shape)}
        self.blobs = {"x": shape[1]}

    def weight(self, *shape, positive=False):
        name, values = f"w{len(self.feeds)}", noise(*shape, seed=len(self.feeds))
        self.feeds[name] = (
            np.abs(values) + 0.5 if positive else values / np.float32(values[0].size ** 0.5)
        )
        return name

    def add(self, op, inputs, channels=None, extra=(), **args):
        name = f"blob{len(self.blobs)}"
        getattr(self.net, op)(inputs, [name, *(f"{name}_{each}" for each in extra)], **args)
        self.blobs[name] = channels or self.blobs[inputs[0]]
        return name

    def conv(self, x, kernel=3, filters=8, **args):
        weights = [self.weight(filters, self.blobs[x] // args.get("group", 1), kernel, kernel)]
        return self.add(
            "Conv", [x, *weights, self.weight(filters)], filters, pad=kernel // 2, **args
        )

    def pointwise(self, x):
        return self.conv(x, kernel=1)

    def depthwise(self, x, **args):
        return self.conv(x, filters=self.blobs[x], group=self.blobs[x], **args)

    def bn(self, x):
        statistics = [
            self.weight(self.blobs[x], positive=last) for last in (False, False, False, True)
        ]
        return self.add("SpatialBN", [x, *statistics], is_test=1)

    def scale(self, x):
        return self.add("Mul", [x, self.weight(self.blobs[x])], broadcast=1, axis=1)

    def shift(self, x):
        return self.add("Sub", [x, self.weight(self.blobs[x])], broadcast=1, axis=1)

    def relu(self, x):
        return self.add("Relu", [x])

    def pool(self, x):
        return self.add("AveragePool", [x], kernel=3, pad=1)

    def join(self, x, other):
        return self.add("Concat", [other, x], self.blobs[x] + self.blobs[other], ["sizes"])

    def residual(self, x, other):
        return self.add("Sum", [x, other if self.blobs[other] == self.blobs[x] else x])

    def check(self, outputs, **changes):
        want = reference(self.net, self.feeds, outputs)
        assert_close(run(self.net, self.feeds, outputs, **changes), want)

    def kernels(self, output):
        return kernels_of(self.net, self.feeds, [output])
