"""Print the README's table of ratios.

    python benchmarks/headline.py [WORD ...] [--rounds N]

It needs `pip install onnxruntime openvino torch huggingface_hub`, and downloads MiniLM. With words,
only the rows that hold one are timed. Rivals take turns, and their results are compared first.
"""

import argparse
import itertools

import numpy as np
import onnxruntime
import openvino
import torch
from huggingface_hub import hf_hub_download
from nets import resnet50
from timing import race

import netgraph
from netgraph import brew, model_helper, optimizer, workspace
from netgraph.onnx import export_model, import_model
from netgraph.runtime.threads import thread_count

MINILM = "Xenova/all-MiniLM-L6-v2"


def runtimes(model, requests, least_cosine=0.9999):
    """For each runtime, a function that answers all the requests. `model` is the bytes of ONNX."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = thread_count()
    session = onnxruntime.InferenceSession(model, options)
    hints = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": thread_count()}
    core = openvino.Core()
    request = core.compile_model(core.read_model(model), "CPU", hints).create_infer_request()
    answers = {
        "netgraph": workspace.Predictor(None, import_model(model)).run,
        "ONNX Runtime": lambda inputs: session.run(None, inputs),
        "OpenVINO": request.infer,
    }
    ours, theirs = (answers[name](requests[0])[0] for name in ("netgraph", "ONNX Runtime"))
    assert np.vdot(ours, theirs) >= least_cosine * np.linalg.norm(ours) * np.linalg.norm(theirs)
    return {
        name: lambda answer=answer: list(map(answer, requests)) for name, answer in answers.items()
    }


def classify():
    net, weights, source, _ = resnet50()
    inputs = {source: weights.pop(source)}
    return runtimes(export_model(net, inputs, weights).SerializeToString(), [inputs])


def embed(shapes, file="model.onnx", **options):
    rng = np.random.default_rng(0)
    requests = [
        {"input_ids": tokens, "attention_mask": np.ones_like(tokens), "token_type_ids": 0 * tokens}
        for tokens in (rng.integers(1000, 5000, shape) for shape in shapes)
    ]
    with open(hf_hub_download(MINILM, f"onnx/{file}"), "rb") as model:
        return runtimes(model.read(), requests, **options)


def train(image_channels, features):
    """An SGD step on 64 images of 28 x 28: 3x3 convolutions with pooling, and then dense layers."""
    model, layers, top = model_helper.ModelHelper("step"), [], "x"
    for at, (before, after) in enumerate(itertools.pairwise(image_channels)):
        top = brew.relu(
            model, brew.conv(model, top, f"c{at}", before, after, kernel=3, pad=1), f"r{at}"
        )
        top = brew.max_pool(model, top, f"p{at}", kernel=2, stride=2)
        layers += (
            torch.nn.Conv2d(before, after, 3, padding=1),
            torch.nn.ReLU(),
            torch.nn.MaxPool2d(2),
        )
    layers.append(torch.nn.Flatten())
    for at, (before, after) in enumerate(itertools.pairwise(features)):
        top = brew.fc(
            model, brew.relu(model, top, f"h{at}") if at else top, f"f{at}", before, after
        )
        layers += [torch.nn.ReLU()] * (at > 0) + [torch.nn.Linear(before, after)]
    model.net.SoftmaxWithLoss([top, "label"], ["prob", "loss"])
    model.AddGradientOperators(["loss"])
    optimizer.build_sgd(model, 0.01)

    rival, space = torch.nn.Sequential(*layers), workspace.Workspace()
    space.run_net_once(model.param_init_net)
    for name, value in zip(model.params, rival.parameters(), strict=True):
        space.feed_blob(name, value.detach().numpy())
    space.create_net(model.net, outputs=["loss"])
    x, labels, sgd = (
        torch.randn(64, 1, 28, 28),
        torch.randint(10, [64]),
        torch.optim.SGD(rival.parameters(), 0.01),
    )

    def ours():
        space.feed_blob("x", x.numpy())
        space.feed_blob("label", labels.int().numpy())
        space.run_net(model.net)
        return space.fetch_blob("loss")

    def theirs():
        sgd.zero_grad()
        loss = torch.nn.functional.cross_entropy(rival(x), labels)
        loss.backward()
        sgd.step()
        return loss.item()

    for _ in range(2):
        np.testing.assert_allclose(ours(), theirs(), rtol=1e-3)
    return {"netgraph": ours, "PyTorch": theirs}


WORK = {
    "ResNet-50, batch 1": classify,
    "MiniLM, 128 tokens": lambda: embed([(1, 128)]),
    "MiniLM, six shapes in turn": lambda: embed(
        [(1, 9), (2, 31), (1, 78), (3, 17), (1, 44), (2, 60)]
    ),
    "MiniLM in int8, 128 tokens": lambda: embed(
        [(1, 128)], "model_quantized.onnx", least_cosine=0.98
    ),
    "A training step of an MLP": lambda: train([1], [784, 256, 10]),
    "A training step of a conv net": lambda: train([1, 32, 64], [64 * 49, 128, 10]),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("words", nargs="*", default=[""])
    parser.add_argument("--rounds", type=int, default=7)
    args = parser.parse_args()
    torch.set_num_threads(thread_count())
    print(f"netgraph {netgraph.__version__}, {thread_count()} threads\n")
    print("| Work | netgraph | Rivals | Ratio to the fastest |\n|---|---|---|---|")
    for label, prepare in WORK.items():
        if any(word in label for word in args.words):
            rivals = prepare()
            ours, *others = race(list(rivals.values()), args.rounds)
            shown = ", ".join(
                f"{name} {ms:.3g} ms" for name, ms in zip(list(rivals)[1:], others, strict=True)
            )
            print(f"| {label} | {ours:.3g} ms | {shown} | {min(others) / ours:.2f} |", flush=True)


if __name__ == "__main__":
    main()
