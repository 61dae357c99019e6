"""What Quantize gains and loses on real models.

    python benchmarks/precision.py minilm [--model model.onnx] [--samples DIR]
    python benchmarks/precision.py fashion [--trained fashion_mnist_out] [--data DIR]

Each prints its figure beside its target, and exits with 1 if it falls short. With --converted FILE,
MiniLM in int8 is kept there, and taken from there the next time.

minilm calibrates on .npz files of inputs; without them, on sentences of the Penn Treebank, which
needs the treebank and tokenizers packages. fashion takes what examples/fashion_mnist.py exports.
"""

import argparse
import functools
import os
import sys
from pathlib import Path

import numpy as np
from timing import interleave

import netgraph
from netgraph import modifiers
from netgraph.workspace import Predictor

MINILM = "Xenova/all-MiniLM-L6-v2"
CALIBRATION_SENTENCES = 64
TOKENS = 128


def read_samples(path):
    files = sorted(Path(path).glob("*.npz")) if os.path.isdir(path) else [path]
    return [dict(np.load(file)) for file in files]


def download():
    from huggingface_hub import hf_hub_download

    return hf_hub_download(MINILM, "onnx/model.onnx")


def treebank_sentences():
    import treebank
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_pretrained(MINILM)
    tokenizer.no_padding()
    lines = [line for line in treebank.penn["valid"].splitlines() if "<unk>" not in line]
    return [request(tokenizer.encode(line).ids) for line in lines[: CALIBRATION_SENTENCES + 16]]


def request(tokens):
    ids = np.int64([tokens])
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids}


def before_and_after(path, modifier, kept_at):
    if kept_at and os.path.exists(kept_at):
        net = netgraph.load_net(kept_at)
    else:
        modifier(net := netgraph.load_net(path))
        if kept_at:
            netgraph.save_net(net, kept_at)
    return Predictor(None, netgraph.load_net(path)), Predictor(None, net)


def relative_error(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


def minilm(args):
    samples = read_samples(args.samples) if args.samples else treebank_sentences()
    split = len(samples) * 4 // 5
    modifier = modifiers.Quantize(samples[:split])
    models = before_and_after(args.model or download(), modifier, args.converted)
    held_out = [np.concatenate([m.run(x)[0].ravel() for x in samples[split:]]) for m in models]
    print(
        f"error on {len(samples) - split} unseen sentences: {relative_error(*held_out[::-1]):.3f}"
    )
    text = np.concatenate([x["input_ids"][0] for x in samples])
    print("tokens  float32 ms  int8 ms  speed-up")
    speed_ups = []
    for inputs in (samples[-1], request(np.resize(text, TOKENS))):
        exact, fast = interleave([functools.partial(m.run, inputs) for m in models], args.rounds)
        speed_ups.append(exact / fast)
        print(f"{inputs['input_ids'].size:6}  {exact:10.2f}  {fast:7.2f}  {exact / fast:7.2f}x")
    print(f"int8 MiniLM: {min(speed_ups):.2f}x float32, for a target of 1.25x")
    return min(speed_ups) >= 1.25


def fashion(args):
    sys.path.append(str(Path(__file__).parents[1] / "examples"))
    from fashion_mnist import load_split

    def accuracy(init_net, net):
        predictor = Predictor(init_net, net)
        guesses = [predictor.run([x])[0].argmax(1) for x in np.array_split(images, 100)]
        return 100 * np.mean(np.concatenate(guesses) == labels)

    images, labels = load_split(args.data, "t10k")
    calibration = np.split(load_split(args.data, "train")[0][:800], 8)
    init_net, net = (netgraph.load_net(args.trained / f"{n}_net.pb") for n in ("init", "predict"))
    before = accuracy(init_net, net)
    modifiers.FoldBatchNorm()(net, init_net)
    (modifier := modifiers.Quantize([{"data": x} for x in calibration]))(net, init_net)
    after = accuracy(init_net, net)
    print("layers:", ", ".join(f"{each.name} {each.form}" for each in modifier.layers))
    print(f"test accuracy: {before:.2f}% in float32, {after:.2f}% in int8")
    print(f"int8 Fashion-MNIST: {before - after:.2f} points lost, for a target of at most 0.3")
    return before - after <= 0.3


def main():
    cases = {"minilm": minilm, "fashion": fashion}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("case", choices=cases)
    parser.add_argument("--model", help="the ONNX file")
    parser.add_argument("--samples", help="an .npz file of inputs, or a folder of them")
    parser.add_argument("--converted", help="an ONNX file to keep the converted model in")
    parser.add_argument("--trained", type=Path, default="fashion_mnist_out")
    parser.add_argument("--data", type=Path, default="/usr/share/datasets/fashion-mnist")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=60)
    args = parser.parse_args()
    netgraph.settings.threads = args.threads
    return int(not cases[args.case](args))


if __name__ == "__main__":
    sys.exit(main())
