"""A folder on a file system that has no locks."""

import errno
import fcntl
import os
import socket
from contextlib import closing
from pathlib import Path

import pytest
from support import SMALL

import puffer
from puffer.store.files import Folder


@pytest.fixture(autouse=True)
def without_locks(monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(fcntl, "flock", refuse)
    puffer.train("cartpole", SMALL, run_dir="run")


@pytest.mark.parametrize("holder", ["elsewhere 1 x", f"{socket.gethostname()} {os.getppid()} x"])
def test_a_holder_that_may_be_alive_keeps_it_until_its_lease_runs_out(holder):
    Path("run/.lock").write_text(holder)
    with pytest.raises(RuntimeError, match="another process is using"):
        puffer.train(resume="run")
    os.utime("run/.lock", (0, 0))
    assert puffer.train(resume="run")["epoch"] == 8


def test_a_holder_that_has_died_here_is_not_waited_for():
    Path("run/.lock").write_text(f"{socket.gethostname()} {2**22 + 1} x")
    assert puffer.train(resume="run")["epoch"] == 8 and Path("run/.lock").read_text() == ""


def test_a_holder_that_was_taken_for_dead_writes_no_more():
    with closing(Folder(Path("run"))) as folder:
        folder.lock()
        folder.write("a", b"ours")
        Path("run/.lock").write_text("elsewhere 1 x")
        with pytest.raises(RuntimeError, match="taken the run over"):
            folder.write("a", b"late")
    assert Path("run/a").read_text() == "ours" and Path("run/.lock").read_text() == "elsewhere 1 x"
