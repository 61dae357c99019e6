"""A language model decoding a token at a time, with float32 weights and with float16 ones.

    python benchmarks/decode.py MODEL.onnx [--threads N]

MODEL is a float32 decoder, such as SmolLM2-135M. Its inputs are input_ids, attention_mask,
position_ids and a cache of [batch, heads, length, size] tensors whose names start with "past".
"""

import argparse
import functools
import os

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from timing import race

import netgraph
from netgraph import workspace
from netgraph.onnx import import_model

CACHED_TOKENS = 32
LEAST_COSINE = 0.999


def with_float16_weights(model):
    """Each matrix is stored as float16 and cast where it is read. The activations stay float32."""
    casts = []
    for tensor in model.graph.initializer:
        if tensor.data_type == TensorProto.FLOAT and len(tensor.dims) == 2:
            name, half = tensor.name, f"{tensor.name}/float16"
            tensor.CopyFrom(
                numpy_helper.from_array(np.float16(numpy_helper.to_array(tensor)), half)
            )
            casts.append(helper.make_node("Cast", [half], [name], to=TensorProto.FLOAT))
    for cast in casts:
        model.graph.node.insert(0, cast)
    return model


def next_token_inputs(model):
    rng = np.random.default_rng(0)
    inputs = {
        "input_ids": np.int64([[1000]]),
        "attention_mask": np.ones((1, CACHED_TOKENS + 1), np.int64),
        "position_ids": np.int64([[CACHED_TOKENS]]),
    }
    for each in model.graph.input:
        if each.name.startswith("past"):
            _, heads, _, size = (dim.dim_value for dim in each.type.tensor_type.shape.dim)
            inputs[each.name] = rng.standard_normal((1, heads, CACHED_TOKENS, size), np.float32) / 8
    return {each.name: inputs[each.name] for each in model.graph.input}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", help="the ONNX file")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=7)
    args = parser.parse_args()

    netgraph.settings.threads = args.threads
    model = with_float16_weights(onnx.load(args.model))
    nets, inputs = (netgraph.load_net(args.model), import_model(model)), next_token_inputs(model)
    rivals = [functools.partial(workspace.Predictor(None, net).run, inputs) for net in nets]
    single, half = (np.float64(rival()[0]).ravel() for rival in rivals)
    cosine = single @ half / (np.linalg.norm(single) * np.linalg.norm(half))
    assert cosine >= LEAST_COSINE, f"the logits differ: their cosine is {cosine}"
    single_time, half_time = race(rivals, args.rounds)
    print(
        f"{args.threads} threads, {CACHED_TOKENS} tokens cached, cosine of the logits {cosine:.6f}"
    )
    print(
        f"float32 {single_time:.1f} ms, float16 {half_time:.1f} ms: {single_time / half_time:.2f}x"
    )


if __name__ == "__main__":
    main()
