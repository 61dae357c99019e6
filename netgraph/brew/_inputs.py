"""Helpers that bring batches in from a database."""

from typing import Any

from netgraph.brew._helpers import Blob, add_op, helper
from netgraph.model_helper import ModelHelper


@helper
def db_input(model: ModelHelper, blobs_out: Any, batch_size: int, db: str, db_type: str) -> Any:
    """A blob for each tensor in the database's records, holding the next batch on each run."""
    return model.TensorProtosDBInput([], blobs_out, batch_size, db, db_type)


@helper
def image_input(
    model: ModelHelper,
    blob_in: Blob,
    blob_out: Any,
    order: str = "NCHW",
    use_gpu_transform: bool = False,
    **kwargs: Any,
) -> tuple[Any, ...]:
    """The images, in the layout `order`, and the labels of the reader's next batch."""
    images, *others = blob_out
    decoded = images + "_nhwc" if order == "NCHW" else images
    made, *labels = add_op(model, "ImageInput", blob_in, [decoded, *others], **kwargs)
    return model.net.NHWC2NCHW(made, images) if order == "NCHW" else made, *labels
