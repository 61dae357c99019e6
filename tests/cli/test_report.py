import http.client
import json
import shutil
import threading

import numpy as np
import pytest

from netgraph import core, workspace
from netgraph.cli import main
from netgraph.modifiers import LogBlobs, WatchBlobs
from netgraph.monitor import Monitor, ReportServer
from tests.monitor.report_nets import as_first_released, data_of, train


@pytest.fixture(scope="module")
def diverged(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    train("run", 70, bad_step=50, metrics=folder / "run.jsonl", report=folder / "run.html")
    return folder / "run.jsonl"


def report(tmp_path, *logs):
    assert main(["report", *map(str, logs), "-o", str(tmp_path / "out.html")]) == 0
    return data_of(tmp_path / "out.html")


def watched(data):
    return {each["label"]: each for each in data["values"] if "history" in each}


def test_a_log_gives_the_page_that_its_run_wrote(diverged, tmp_path):
    (replayed,), (direct,) = report(tmp_path, diverged), data_of(diverged.with_suffix(".html"))
    assert direct["findings"][0]["isFault"]
    assert replayed == direct


def test_a_log_of_the_first_release_gives_the_same_figures(diverged, tmp_path):
    early, full = report(tmp_path, as_first_released(diverged, tmp_path / "early.jsonl"), diverged)
    assert not early["hasGraph"] and watched(early).keys() == watched(full).keys()
    for label, value in watched(full).items():
        for name in ("role", "at", "min", "max", "nans", "l2", "history"):
            assert watched(early)[label][name] == value[name]
    (root,) = [each for each in early["findings"] if "message" in each and each["isFault"]]
    assert root["step"] == 50


@pytest.mark.parametrize("is_early", [False, True])
def test_blobs_that_are_sampled_on_different_steps(tmp_path, is_early):
    net, log = core.Net("rhythms"), tmp_path / "log.jsonl"
    net.Relu("x", "x").Scale([], "y", scale=2.0)
    for modifier in (
        WatchBlobs("x", 2, per_channel=True),
        WatchBlobs("y", 3, histogram=False),
        LogBlobs("y"),
    ):
        modifier(net)
    workspace.FeedBlob("x", np.float32([[3, 4]]))
    workspace.CreateNet(net)
    with Monitor(net, metrics=log):
        workspace.RunNet(net, 7)
    (data,) = report(tmp_path, as_first_released(log, log) if is_early else log)
    steps = {
        label: [first for first, *_ in data["timelines"][value["history"]["timeline"]]["whole"]]
        for label, value in watched(data).items()
    }
    assert steps == {"x (input)": [0, 2, 4, 6], "x (op 0)": [0, 2, 4, 6], "y": [0, 3, 6]}
    assert watched(data)["y"]["l2"] == 10


def test_runs_are_named_by_what_their_paths_do_not_share(diverged, tmp_path):
    for name in ("fast", "slow"):
        (tmp_path / name).mkdir()
        shutil.copy(diverged, tmp_path / name)
    runs = report(tmp_path, tmp_path / "fast/run.jsonl", tmp_path / "slow/run.jsonl")
    assert [each["name"] for each in runs] == ["fast", "slow"]


def test_a_log_that_was_cut_off_or_saved_on_windows(diverged, tmp_path):
    text = diverged.read_bytes()
    cut = text[: text.index(b'"step":9,') + 30]
    (tmp_path / "cut.jsonl").write_bytes(b"\xef\xbb\xbf" + cut.replace(b"\n", b"\r\n\r\n"))
    assert report(tmp_path, tmp_path / "cut.jsonl")[0]["timelines"][0]["whole"][-1] == [8, 8, 1]


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda lines: [], "no whole sample"),
        (lambda lines: ["step,loss", "0,1.5"], "Line 1 of"),
        (lambda lines: ['{"step": 1}'], "lacks 'format'"),
        (lambda lines: ['{"format": 2}'], "later netgraph"),
        (lambda lines: [*lines[:70], "[1]"], "Line 71 of"),
        (lambda lines: [*lines[:3], *lines[4:]], "missing"),
        (lambda lines: [json.dumps(json.loads(lines[0]) | {"net": "AAAA"})], "damaged"),
        (lambda lines: [json.dumps(json.loads(lines[0]) | {"edges": [1]})], "Line 1 of"),
    ],
)
def test_a_bad_log_is_refused_and_the_old_page_stays(diverged, tmp_path, capsys, damage, words):
    log, page = tmp_path / "bad.jsonl", tmp_path / "out.html"
    log.write_text("".join(f"{line}\n" for line in damage(diverged.read_text().splitlines())))
    page.write_text("old")
    assert main(["report", str(log), "-o", str(page)]) == 2
    assert words in capsys.readouterr().err and page.read_text() == "old"


def test_the_page_cannot_take_the_place_of_its_log(diverged, capsys):
    assert main(["report", str(diverged), "-o", str(diverged)]) == 2
    assert "overwrite" in capsys.readouterr().err


@pytest.fixture
def served(tmp_path):
    with ReportServer(tmp_path / "live.jsonl") as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def get(server, target, **headers):
    connection = http.client.HTTPConnection(*server.server_address)
    connection.request("GET", target, headers=headers)
    with connection.getresponse() as response:
        return response.status, response.read().decode()


def test_the_server_follows_a_log_that_grows_and_is_replaced(served, diverged, tmp_path):
    text, version = diverged.read_text(), ""
    for step in (3, 20, 5):
        (tmp_path / "live.jsonl").write_text(text[: text.index(f'"step":{step},')])
        data = json.loads(get(served, f"/data.json?after={version}")[1])
        assert data["runs"][0]["timelines"][0]["whole"] == [[n, n, 1] for n in range(step)]
        version = data["version"]
    assert get(served, f"/data.json?after={version}") == (204, "")


def test_the_server_gives_only_its_page_and_only_to_this_machine(served, tmp_path, capsys):
    (tmp_path / "live.jsonl").touch()
    assert served.socket.getsockname()[0] == "127.0.0.1"
    assert get(served, "/")[0] == 200
    for target in ("/live.jsonl", f"/{tmp_path}/live.jsonl", "/../live.jsonl", "/page.html"):
        assert get(served, target)[0] == 404
    assert get(served, "/", Host="other.example")[0] == 403
    assert main(["report", "log.jsonl", "--serve", "--port", str(served.server_port)]) == 2
    assert "Cannot serve" in capsys.readouterr().err
