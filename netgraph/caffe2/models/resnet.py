"""ResNet and ResNeXt, with the blob names that Caffe2's checkpoints have."""

from typing import Any

from netgraph import brew
from netgraph.errors import NetError

_MSRA = ("MSRAFill", dict[str, Any]())
_BLOCKS_PER_STAGE = {
    18: (2, 2, 2, 2),
    34: (3, 4, 6, 3),
    50: (3, 4, 6, 3),
    101: (3, 4, 23, 3),
    152: (3, 8, 36, 3),
    200: (3, 24, 36, 3),
}


class ResNetBuilder:
    """Adds layers and residual blocks after `prev_blob`, which follows the last of them."""

    def __init__(
        self,
        model: Any,
        prev_blob: Any,
        no_bias: bool,
        is_test: bool,
        bn_epsilon: float = 1e-5,
        bn_momentum: float = 0.9,
    ) -> None:
        self.model, self.prev_blob, self.no_bias = model, prev_blob, bool(no_bias)
        self.comp_count = self.comp_idx = 0
        self._bn = {"epsilon": bn_epsilon, "momentum": bn_momentum, "is_test": is_test}

    def _conv(self, source: Any, name: str, *sizes: int, **args: Any) -> Any:
        args |= {"weight_init": _MSRA, "no_bias": self.no_bias}
        return brew.conv(self.model, source, name, *sizes, **args)

    def add_conv(
        self,
        in_filters: int,
        out_filters: int,
        kernel: int,
        stride: int = 1,
        group: int = 1,
        pad: int = 0,
    ) -> Any:
        self.comp_idx += 1
        name = f"comp_{self.comp_count}_conv_{self.comp_idx}"
        sizes = (in_filters, out_filters, kernel)
        self.prev_blob = self._conv(
            self.prev_blob, name, *sizes, stride=stride, group=group, pad=pad
        )
        return self.prev_blob

    def add_relu(self) -> Any:
        self.prev_blob = brew.relu(self.model, self.prev_blob, self.prev_blob)
        return self.prev_blob

    def add_spatial_bn(self, num_filters: int) -> Any:
        name = f"comp_{self.comp_count}_spatbn_{self.comp_idx}"
        self.prev_blob = brew.spatial_bn(self.model, self.prev_blob, name, num_filters, **self._bn)
        return self.prev_blob

    def _add_block(
        self, width: int, layers: list[tuple[int, int, int, int]], normalize: bool
    ) -> None:
        """Each layer is (filters, kernel, stride, group)."""
        shortcut, filters, self.comp_idx = self.prev_blob, width, 0
        for out_filters, kernel, stride, group in layers:
            if self.comp_idx:
                self.add_relu()
            self.add_conv(filters, out_filters, kernel, stride, group, pad=kernel // 2)
            filters = out_filters
            if normalize:
                self.add_spatial_bn(filters)
        stride = max(layer[2] for layer in layers)
        if filters != width or stride > 1:
            name = f"shortcut_projection_{self.comp_count}"
            shortcut = self._conv(shortcut, name, width, filters, 1, stride=stride)
            if normalize:
                shortcut = brew.spatial_bn(
                    self.model, shortcut, f"{name}_spatbn", filters, **self._bn
                )
        name = f"comp_{self.comp_count}_sum_{self.comp_idx}"
        self.prev_blob = brew.sum(self.model, [shortcut, self.prev_blob], name)
        self.add_relu()
        self.comp_count += 1

    def add_bottleneck(
        self,
        input_filters: int,
        base_filters: int,
        output_filters: int,
        stride: int = 1,
        group: int = 1,
        spatial_batch_norm: bool = True,
    ) -> int:
        layers = [
            (base_filters, 1, 1, 1),
            (base_filters, 3, stride, group),
            (output_filters, 1, 1, 1),
        ]
        self._add_block(input_filters, layers, spatial_batch_norm)
        return output_filters

    def add_simple_block(
        self,
        input_filters: int,
        num_filters: int,
        down_sampling: bool = False,
        spatial_batch_norm: bool = True,
    ) -> None:
        layers = [(num_filters, 3, 2 if down_sampling else 1, 1), (num_filters, 3, 1, 1)]
        self._add_block(input_filters, layers, spatial_batch_norm)


def create_resnet_32x32(
    model: Any,
    data: Any,
    num_input_channels: int,
    num_groups: int,
    num_labels: int,
    is_test: bool = False,
) -> Any:
    """The CIFAR network, with `2 * num_groups` blocks at each of three sizes. Returns its softmax."""
    stem = brew.conv(model, data, "conv1", num_input_channels, 16, kernel=3, stride=1)
    stem = brew.spatial_bn(model, stem, "conv1_spatbn", 16, epsilon=1e-3, is_test=is_test)
    builder, width = ResNetBuilder(model, brew.relu(model, stem, "relu1"), False, is_test), 16
    for filters in (16, 32, 64):
        for _ in range(2 * num_groups):
            builder.add_simple_block(width, filters, down_sampling=filters != width)
            width = filters
    pooled = brew.average_pool(model, builder.prev_blob, "final_avg", kernel=8, stride=1)
    return brew.softmax(model, brew.fc(model, pooled, "last_out", width, num_labels), "softmax")


def create_resnext(
    model: Any,
    data: Any,
    num_input_channels: int,
    num_labels: int,
    num_layers: int,
    num_groups: int,
    num_width_per_group: int,
    label: Any = None,
    is_test: bool = False,
    no_loss: bool = False,
    no_bias: bool = True,
    conv1_kernel: int = 7,
    conv1_stride: int = 2,
    final_avg_kernel: int = 7,
    log: Any = None,
    bn_epsilon: float = 1e-5,
    bn_momentum: float = 0.9,
) -> Any:
    """Returns the softmax; with `label`, the softmax and the loss; with `no_loss`, the scores."""
    if num_layers not in _BLOCKS_PER_STAGE:
        raise NetError(f"num_layers must be one of {list(_BLOCKS_PER_STAGE)}, not {num_layers}.")
    builder = ResNetBuilder(model, data, no_bias, is_test, bn_epsilon, bn_momentum)
    stem = builder._conv(
        data, "conv1", num_input_channels, 64, conv1_kernel, stride=conv1_stride, pad=3
    )
    stem = brew.spatial_bn(model, stem, "conv1_spatbn_relu", 64, **builder._bn)
    stem = brew.relu(model, stem, stem)
    builder.prev_blob, width = brew.max_pool(model, stem, "pool1", kernel=3, stride=2, pad=1), 64
    for stage, blocks in enumerate(_BLOCKS_PER_STAGE[num_layers]):
        inner = num_groups * num_width_per_group << stage
        outer = (64 if num_layers < 50 else 256) << stage
        for block in range(blocks):
            stride = 2 if stage and not block else 1
            width = builder.add_bottleneck(width, inner, outer, stride, num_groups)
    pooled = brew.average_pool(model, builder.prev_blob, "final_avg", global_pooling=True)
    scores = brew.fc(model, pooled, f"last_out_L{num_labels}", width, num_labels)
    if no_loss:
        return scores
    if label is None:
        return brew.softmax(model, scores, "softmax")
    return model.SoftmaxWithLoss([scores, label], ["softmax", "loss"])


def create_resnet50(
    model: Any,
    data: Any,
    num_input_channels: int,
    num_labels: int,
    label: Any = None,
    is_test: bool = False,
    no_loss: bool = False,
    no_bias: bool = False,
    *sizes: int,
    **options: Any,
) -> Any:
    """`create_resnext` with 50 layers and one group, and by default with biases."""
    shape, switches = (num_input_channels, num_labels, 50, 1, 64), (is_test, no_loss, no_bias)
    return create_resnext(model, data, *shape, label, *switches, *sizes, **options)
