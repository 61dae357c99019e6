"""The report's size, and the time until it is usable in a browser, for large nets.

    python benchmarks/report.py [--smollm MODEL.onnx INPUTS.npz] [--browser chromium] [--keep DIR]

It needs Node.js and `npm ci`. Usable means that the graph, the table and the charts are painted,
counted from the start of navigation. Each time is the median of three visits with empty caches.
The exit code is 1 if a limit is passed.
"""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from scale import chain, peak_megabytes

import netgraph
from netgraph import workspace
from netgraph.monitor import diagnose


def model(path, inputs):
    workspace.ResetWorkspace()
    for name, value in np.load(inputs).items():
        workspace.FeedBlob(name, value)
    return netgraph.load_net(path)


def measure(name, page, browser, most_megabytes, most_seconds):
    command = ["node", Path(__file__).with_suffix(".js"), browser, page]
    visits = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    usable, search, selection = np.median(visits, axis=0) / 1e3
    megabytes = page.stat().st_size / 1e6
    passes = megabytes < most_megabytes and usable < most_seconds
    print(
        f"{name}: {megabytes:.1f} MB, usable in {usable:.2f} s (limit {most_seconds} s), "
        f"search {search:.2f} s, selection {selection:.2f} s: {'ok' if passes else 'FAILED'}"
    )
    return passes


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument(
        "--smollm", nargs=2, metavar=("MODEL.onnx", "INPUTS.npz"), help="SmolLM2-135M"
    )
    parser.add_argument("--browser", default="chromium")
    parser.add_argument("--keep", type=Path, help="a folder for the pages; those in it are reused")
    args = parser.parse_args()
    browser = shutil.which(args.browser) or parser.error(f"{args.browser} is not installed")
    cases = [("20000-ops", lambda: chain(20_000)[0], np.inf, 5)]
    cases += [("smollm", lambda: model(*args.smollm), 8, 2)] * bool(args.smollm)
    passed = []
    with tempfile.TemporaryDirectory() as scratch:
        for name, make, *limits in cases:
            page = Path(args.keep or scratch, f"{name}.html")
            if not page.exists():
                page.parent.mkdir(parents=True, exist_ok=True)
                net, start = make(), time.process_time()
                diagnose(net, report=page)
                seconds, megabytes = time.process_time() - start, peak_megabytes()
                print(f"{name}: diagnosed and written in {seconds:.0f} CPU s, {megabytes:.0f} MB")
            passed.append(measure(name, page, browser, *limits))
    return int(not all(passed))


if __name__ == "__main__":
    sys.exit(main())
