import html
import re

import numpy as np

from netgraph import core, workspace
from netgraph.modifiers import WatchBlobs
from netgraph.monitor import Monitor, diagnose
from tests.modifiers.nets import feed_random, run

HOSTILE = '</script><b>x</b>&"$title'


def test_findings_and_table_are_plain_html_and_names_stay_text(tmp_path):
    net = core.Net(HOSTILE)
    net.Log("x", HOSTILE).Relu([], "y")
    feed_random(x=20)
    diagnose(net, report=tmp_path / "r.html")
    page = (tmp_path / "r.html").read_text("utf-8")
    assert "<b>x" not in page
    assert page.count("</script>") == 3
    assert not re.search(r"""(src|href)=(?!"#|"data:)|url\((?!#)""", page)
    plain = page[: page.index('<script id="data"')]
    assert plain.index("<strong>nan</strong> at op 0 (Log)") < plain.index("<table")
    assert re.findall(r'<tr id="blob=[^"]+" class="(\w+)"', plain) == [
        "healthy",
        "fault",
        "affected",
    ]


def test_the_report_does_not_grow_with_the_samples(tmp_path):
    net = core.Net("noise")
    net.GaussianFill([], "x", shape=[500])
    WatchBlobs()(net)
    sizes = []
    for steps in (128, 2048):
        with Monitor(net, report=tmp_path / "r.html"):
            run(net, steps)
        sizes.append((tmp_path / "r.html").stat().st_size)
    assert sizes[1] < 1.2 * sizes[0]


def test_a_notebook_shows_the_report_in_a_frame(tmp_path):
    net = core.Net(HOSTILE)
    net.Relu("x", HOSTILE)
    WatchBlobs()(net)
    workspace.FeedBlob("x", np.float32([1, -2]))
    with Monitor(net, report=tmp_path / "report.html") as monitor:
        assert "0 watched values" in monitor._repr_html_()
        workspace.RunNetOnce(net)
    frame = re.fullmatch(r'<iframe [^<>]* srcdoc="([^"<>]*)"></iframe>', monitor._repr_html_())
    assert html.unescape(frame[1]) == (tmp_path / "report.html").read_text("utf-8")
