"""Where torch is not installed."""

from pathlib import Path

import pytest
from support import SMALL, cli, flags, run


@pytest.fixture
def command():
    Path("hiding").mkdir()
    Path("hiding/sitecustomize.py").write_text("import sys; sys.modules['torch'] = None")
    return lambda *words: cli(
        *words, env={"PYTHONPATH": str(Path("hiding").absolute())}, timeout=280
    )


@pytest.mark.parametrize("given", [["sokoban", "--policy.network=lstm"], ["gym:Pendulum-v1"]])
def test_it_trains_evaluates_and_exports_c(command, given):
    for words in ["train", *given, *flags(SMALL)], ["eval", "--episodes=8"], ["export"]:
        result = command(*words)
        assert result.returncode == 0, result.stderr
    Path("main.c").write_text('#include "policy.h"\nint main(void) { return !policy_self_test(); }')
    assert run(["cc", "main.c", "-lm"]).returncode == run(["./a.out"]).returncode == 0


@pytest.mark.slow
def test_it_exports_a_page_and_benchmarks(command):
    pytest.importorskip("ziglang")
    for words in (
        ["train", "tag", *flags(SMALL)],
        ["export", "--out=page.html"],
        ["bench", "cartpole", "--seconds=0.1"],
    ):
        assert command(*words).returncode == 0
    assert Path("page.html").exists()


def test_what_needs_it_says_so(command):
    assert command("train", "cartpole", *flags(SMALL)).returncode == 0
    for words in (
        ["export", "--out=policy.onnx"],
        ["train", "cartpole", "--train.backend=torch"],
        ["train", "cartpole", "--policy.network=puffer.networks:SmallConv"],
    ):
        result = command(*words)
        assert result.returncode == 2 and "needs torch, which is not installed" in result.stderr
