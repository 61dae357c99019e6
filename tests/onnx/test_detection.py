"""The head of Caffe2's Faster R-CNN, exported."""

import numpy as np
import pytest

from netgraph import core
from netgraph.onnx import export_model, verify
from tests.onnx.models import floats, onnx

CLASSES = 4
WEIGHTS = {
    "anchors": np.float32([[-8, -8, 23, 23], [-20, -4, 35, 19], [0, -16, 15, 31]]),
    "class_w": 2 * floats(CLASSES, 8),
    "class_b": floats(CLASSES),
    "box_w": floats(4 * CLASSES, 8),
    "box_b": floats(4 * CLASSES),
}


def head(one, **limits):
    net = core.Net("head")
    given = [net.Sigmoid("logits", "scores"), "deltas", "im_info", "anchors"]
    net.GenerateProposals(
        given, ["rois", "roi_probs"], pre_nms_topN=40, post_nms_topN=15, legacy_plus_one=one
    )
    net.RoIAlign(["features", "rois"], "pooled", pooled_h=2, pooled_w=2, spatial_scale=1 / 16)
    net.Softmax(net.FC(["pooled", "class_w", "class_b"], "class_logits"), "probs")
    given = ["rois", net.FC(["pooled", "box_w", "box_b"], "steps"), "im_info"]
    net.BBoxTransform(
        given, ["moved", "splits"], weights=[10.0, 10.0, 5.0, 5.0], legacy_plus_one=one
    )
    results = ["score", "box", "class", "per_image", "keeps", "keeps_size"]
    net.BoxWithNMSLimit(["probs", "moved", "splits"], results, legacy_plus_one=one, **limits)
    net.AddExternalOutput("rois", "roi_probs", "moved", *results)
    return net


def images(count, height, width, scale=1.5):
    return {
        "logits": floats(count, 3, height, width),
        "deltas": 0.3 * floats(count, 12, height, width),
        "features": floats(count, 2, height, width),
        "im_info": np.float32([[16 * height - at, 16 * width, scale] for at in range(count)]),
    }


@pytest.mark.parametrize(
    "net",
    [
        head(1, detections_per_im=7),
        head(0, detections_per_im=0, score_thresh=0.2, output_classes_include_bg_cls=0),
        head(1, score_thresh=2.0),
    ],
)
def test_it_agrees_in_onnx_runtime_on_any_batch(net):
    model = export_model(net, images(1, 5, 6), WEIGHTS)
    onnx.checker.check_model(model, full_check=True)
    for inputs in (images(1, 5, 6), images(3, 5, 6), images(1, 5, 6, scale=100)):
        results = verify(model, net, inputs, WEIGHTS)
        assert len(results) == 18 and [each.blob for each in results if not each.agrees] == []
