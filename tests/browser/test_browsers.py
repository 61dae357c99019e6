"""Writes reports, and has `report.test.js` use them in each browser. `.ci/browser` sets it all up."""

import json
import os
import re
import shutil
import subprocess
import threading
from pathlib import Path

import numpy as np
import pytest

from netgraph import core, workspace
from netgraph.modifiers import WatchBlobs
from netgraph.monitor import Monitor, ReportServer, diagnose, write_report
from netgraph.monitor._report import write_error_report
from tests.monitor.report_nets import as_first_released, train, transformer

ROOT = Path(__file__).parents[2]
HOSTILE = '</script><img src=x onerror="window.hacked=1">&"$title %41 #a/<b>é</b>'


def installed(*names):
    found = next(filter(None, map(shutil.which, names)), None)
    if not (found and shutil.which("node") and (ROOT / "node_modules/puppeteer-core").exists()):
        stop = pytest.fail if os.environ.get("NETGRAPH_TEST_BROWSERS") else pytest.skip
        stop(f"needs {names[0]}, Node.js and `npm ci`")
    return found


def write_transformers(folder):
    net = transformer(broken="encoder.layer.3.attention.key.weight")
    diagnose(net, report=folder / "transformer.html")
    page = (folder / "transformer.html").read_text("utf-8")
    (folder / "plain.html").write_text(re.sub("(?s)<script.*?</script>", "", page), "utf-8")
    results = [f"/encoder/layer.{n}/output/dense/MatMul_output_0" for n in range(12)]
    errors = {blob: 1e-4 if n < 7 else 0.05 for n, blob in enumerate(results)}
    write_error_report(folder / "errors.html", net, errors, local_errors={results[7]: 0.04})


def write_training_runs(folder):
    logs, norms = [folder / "diverging.jsonl", folder / "calm.jsonl"], []

    def note(step, series):
        norms.append(series.latest.l2_norm if series.blob == "fc0" else 0)

    files = {"metrics": logs[0], "report": folder / "diverging.html", "on_sample": note}
    root = train("diverging", 150, bad_step=100, **files).findings()[0]
    train("calm", 150, metrics=logs[1])
    train("spike", 60, rate=1e-12, bad_step=37, report=folder / "spike.html")
    write_report(logs, folder / "both.html")
    write_report(as_first_released(logs[0], folder / "early.jsonl"), folder / "early.html")
    (folder / "expected.json").write_text(json.dumps({"peak": max(norms), "root": root.blob}))


def write_odd_net(folder):
    workspace.ResetWorkspace()
    net = core.Net(HOSTILE)
    net.Log("x", HOSTILE).Relu([], "__proto__")
    net.Copy("empty", "nothing")
    net.Relu("tiny", "same").Relu([], "same")
    feeds = {"x": [-1, 0, 3e38], "empty": [], "tiny": [1e-44, 1e-44]}
    for name, values in feeds.items():
        workspace.FeedBlob(name, np.float32(values))
    WatchBlobs()(net)
    with Monitor(net, report=folder / "odd.html") as monitor:
        monitor.write_report(folder / "unsampled.html")
        workspace.CreateNet(net)
        workspace.RunNet(net, 3)
    (folder / "notebook.html").write_text(
        f"<!DOCTYPE html><meta charset=utf-8>{monitor._repr_html_()}", "utf-8"
    )
    (folder / "hostile.txt").write_text(HOSTILE, "utf-8")


@pytest.fixture(scope="module")
def pages(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pages")
    for write in (write_transformers, write_training_runs, write_odd_net):
        write(folder)
    return folder


@pytest.mark.parametrize(
    "names", [("chromium", "chromium-browser"), ("firefox", "firefox-esr")], ids=min
)
def test_the_report_in(names, request, tmp_path):
    browser, growing = installed(*names), tmp_path / "growing.jsonl"
    settings = {"BROWSER": browser, "PAGES": request.getfixturevalue("pages"), "GROWING": growing}
    with ReportServer(growing) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        done = subprocess.run(
            ["node", "--test-reporter=spec", "tests/browser/report.test.js"],
            cwd=ROOT,
            env=os.environ
            | {name: str(value) for name, value in settings.items()}
            | {"SERVER": server.url},
            capture_output=True,
            text=True,
            timeout=600,
        )
        server.shutdown()
    print(done.stdout, done.stderr)
    assert done.returncode == 0
