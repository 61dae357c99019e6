import numpy as np
import pytest

import netgraph
from netgraph import FileError, LimitError, core
from netgraph.io.content import Kind, opened
from netgraph.proto import NetDef

TEXTS = ["°C;b\n1\xa0234,5;2\n", "1\u2019234.5;2\n", 'op { input: "données" }\n' * 400]
ENCODINGS = ["utf-8", "utf-8-sig", "cp1252", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("text", [*TEXTS, "°C;b\n1\xa0234,5;\u22122\n"], ids=range(4))
def test_text_comes_back_from_any_encoding(tmp_path, text, encoding):
    (tmp_path / "f").write_bytes(data := text.encode(encoding, "ignore"))
    with opened(tmp_path / "f") as source:
        assert (source.kind, source.text()) == (Kind.TEXT, data.decode(encoding))


def test_utf_16_that_is_cut_short_is_refused(tmp_path):
    (tmp_path / "f").write_bytes(TEXTS[2].encode("utf-16")[:-1])
    with pytest.raises(FileError, match="truncated"), opened(tmp_path / "f") as source:
        source.text()


@pytest.mark.parametrize("name", ["", "n"])
@pytest.mark.parametrize("blob", ["x", "xy"])
def test_a_short_binary_net_is_not_taken_for_utf_16(tmp_path, name, blob):
    net = NetDef(name=name, op=[core.CreateOperator("Relu", blob, "y")])
    netgraph.save_net(net, tmp_path / "n")
    assert netgraph.load_net(tmp_path / "n").Proto().op == net.op


def test_a_net_that_cannot_be_saved_is_refused_before_its_weights_are_read(tmp_path, monkeypatch):
    monkeypatch.delattr("netgraph._loading.nets.add_fills")
    net = core.Net("large")
    net.initializers = {"w": np.broadcast_to(np.float32(1), 430_000_000)}
    with pytest.raises(FileError, match="does not exist"):
        netgraph.save_net(net, tmp_path / "nowhere" / "n.pb")
    with pytest.raises(LimitError, match="2 GiB"):
        netgraph.save_net(net, tmp_path / "n.pb")
