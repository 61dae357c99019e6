import errno
import os
import signal
import subprocess
import sys

import pytest

from netgraph import FileError
from netgraph.io.atomic import atomic_write

posix = pytest.mark.skipif(os.name != "posix", reason="needs signals, links or named pipes")


@pytest.fixture
def old(tmp_path):
    (tmp_path / "out").write_text("old")
    return tmp_path / "out"


@pytest.mark.parametrize(
    ("fault", "raised"),
    [(OSError(errno.ENOSPC, "No space left"), FileError), (KeyboardInterrupt(), KeyboardInterrupt)],
)
def test_a_failed_write_leaves_only_the_earlier_file(old, fault, raised):
    with pytest.raises(raised), atomic_write(old, "w") as file:
        file.write("new")
        raise fault
    assert [path.read_text() for path in old.parent.iterdir()] == ["old"]


@posix
def test_a_kill_leaves_the_earlier_file(old):
    script = (
        "import os, sys; from netgraph.io.atomic import atomic_write\n"
        "with atomic_write(sys.argv[1]) as f: f.write(b'new'); f.flush(); os.kill(os.getpid(), 9)"
    )
    assert subprocess.run([sys.executable, "-c", script, old]).returncode == -signal.SIGKILL
    assert old.read_text() == "old"


@posix
def test_a_link_and_the_permissions_stay(old):
    old.chmod(0o640)
    (link := old.with_name("link")).symlink_to(old)
    with atomic_write(link, "w") as file:
        file.write("é")
    assert (link.is_symlink(), old.read_bytes()) == (True, "é".encode())
    assert old.stat().st_mode & 0o777 == 0o640


@posix
def test_a_pipe_is_written_not_replaced(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    reader = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
    with atomic_write(pipe) as file:
        file.write(b"data")
    assert os.read(reader, 9) == b"data"
    os.close(reader)


@pytest.mark.parametrize(("name", "cause"), [("no/out", "does not exist"), (".", "is a folder")])
def test_a_bad_place_is_named(tmp_path, name, cause):
    with pytest.raises(FileError, match=cause), atomic_write(tmp_path / name):
        pass
