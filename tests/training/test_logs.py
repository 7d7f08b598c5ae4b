"""metrics.jsonl has one row for a step, however the run came to log there twice."""

import contextlib
import signal

import pytest
from support import SMALL, checkpoints_of, rows_of

import puffer

EVAL = SMALL | {"eval.interval": 512, "eval.episodes": 4}


def evaluated_at(run):
    rows = rows_of(f"{run}/metrics.jsonl")
    steps = [row["agent_steps"] for row in rows]
    assert steps == sorted(set(steps)) and all("loss/value" in row for row in rows)
    return [row["epoch"] for row in rows if "eval/score" in row]


@pytest.mark.parametrize("killed", [False, True])
@pytest.mark.parametrize("epoch", [3, 4, 8])
def test_an_evaluation_that_is_made_up_joins_its_steps_row(epoch, killed):
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt), contextlib.ExitStack() as stack:
        stack.callback(signal.signal, signal.SIGTERM, previous)
        stop = lambda log: (log["epoch"] == epoch - 1 and signal.raise_signal(15)) or None  # noqa: E731
        puffer.train("cartpole", EVAL, run_dir="run", callback=stop)
    stopped = (path := checkpoints_of("run")[-1]).read_bytes()
    puffer.train(resume="run")
    if killed:  # before its first checkpoint after the evaluation
        for each in checkpoints_of("run"):
            each.unlink()
        path.write_bytes(stopped)
        puffer.train(resume="run")
    puffer.train("cartpole", EVAL, run_dir="whole")
    assert evaluated_at("run") == evaluated_at("whole")


def test_the_last_evaluation_joins_the_row_at_which_a_callback_stopped():
    puffer.train("cartpole", EVAL, run_dir="run", callback=lambda log: log["epoch"] < 1)
    assert evaluated_at("run") == [1]


def test_the_last_evaluation_joins_the_row_at_which_a_score_was_reached():
    settings = EVAL | {"eval.interval": 10**6, "train.stop_score": 1, "log_interval": 1}
    summary = puffer.train("cartpole", settings | {"train.total_timesteps": 8192}, run_dir="run")
    assert summary["stop_reason"] == "stop_score" and evaluated_at("run") == [summary["epoch"]]


def test_an_evaluation_that_is_added_to_a_finished_run_joins_its_last_row():
    summary = puffer.train("cartpole", SMALL, run_dir="run")
    before = rows_of("run/metrics.jsonl")[-1]
    puffer.train(None, EVAL, resume="run")
    assert evaluated_at("run") == [summary["epoch"]]
    assert before.items() < rows_of("run/metrics.jsonl")[-1].items()
