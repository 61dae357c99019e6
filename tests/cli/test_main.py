import os
import pkgutil
import subprocess
import sys

import pytest

import netgraph.cli
from netgraph.cli import SUMMARIES, _output, devices, main
from netgraph.kernels import jit


def test_help_describes_every_command(capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["--help"])
    said = " ".join(capsys.readouterr().out.split())
    for module in pkgutil.iter_modules(netgraph.cli.__path__):
        assert module.name[0] == "_" or f"{module.name} {SUMMARIES[module.name]}" in said


def test_a_bug_does_not_exit_like_a_finding(monkeypatch, capsys):
    monkeypatch.setattr(devices, "main", lambda args: [][0])
    assert main(["devices"]) == 70
    assert "IndexError" in capsys.readouterr().err


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
@pytest.mark.parametrize(("word", "unbuffered"), [("devices", "1"), ("--help", "")])
def test_a_full_standard_output_is_one_line_of_error(word, unbuffered):
    with open("/dev/full", "w") as full:
        done = subprocess.run(
            [sys.executable, "-m", "netgraph", word],
            stdout=full,
            stderr=subprocess.PIPE,
            text=True,
            env=os.environ | {"PYTHONUNBUFFERED": unbuffered},
        )
    assert (done.returncode, done.stderr.count("\n")) == (2, 1), done.stderr


def test_a_table_is_aligned_and_never_cut(capsys):
    _output.print_table(["n", "name"], [[5, "[b]" + "x" * 300], [1200, "層"]])
    assert capsys.readouterr().out.splitlines() == [
        "   n  name",
        "   5  [b]" + "x" * 300,
        "1200  層",
    ]


def test_a_terminal_gets_a_bar_while_kernels_compile(monkeypatch, capsys):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    stderr = sys.stderr
    with _output.announcing_compilation():
        for done in (0, 1, 3):  # an interrupted batch jumps to its end
            jit.progress_listeners[-1](done, 3)
    assert "compiling" in capsys.readouterr().err and sys.stderr is stderr
