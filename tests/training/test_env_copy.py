"""Saved weights always stand beside the source that they were trained on."""

from pathlib import Path

import pytest
from support import KEEP_ALL, PROBE, SMALL, checkpoints_of, rewind

import puffer

RUN = SMALL | KEEP_ALL | {"env.terminate_at": 1}


def write_env(pay):
    source = Path(PROBE).read_text()
    Path("mine.c").write_text(source.replace("rewards[env] = ", f"rewards[env] = 1 ? {pay} : "))


def pay_in(weights):
    return puffer.evaluate(weights, episodes=4)["score"]


@pytest.fixture(autouse=True)
def finished_run(in_empty_folder):
    write_env(3)
    puffer.train("mine.c", RUN, run_dir="run", resume="auto")


def test_a_change_that_trains_nothing_keeps_the_copy(caplog):
    original = Path("mine.c").read_text()
    write_env(4)
    puffer.train("mine.c", RUN, run_dir="run", resume="auto")
    assert Path("run/env/mine.c").read_text() == original and pay_in("run") == 3
    assert "mine.c has changed" in caplog.text


def test_each_checkpoint_plays_its_own_source():
    for pay, epochs in ((4, 9), (5, 10)):
        write_env(pay)
        puffer.train(None, {"train.total_timesteps": 256 * epochs}, resume="run")
    assert [*map(pay_in, checkpoints_of("run")[-3:]), pay_in("run")] == [3, 4, 5, 5]
    assert Path("run/env/mine.c").read_text() == Path("mine.c").read_text()
    Path("mine.c").unlink()
    rewind("run", 9)
    puffer.train(resume="run")
    assert pay_in("run") == 4


def test_an_unchanged_source_is_copied_once_and_in_silence(caplog):
    puffer.train(None, {"train.total_timesteps": 4096}, resume="run")
    assert [path.name for path in Path("run").glob("env*")] == ["env"] and not caplog.text
