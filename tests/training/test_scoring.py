"""A run's last score, and the one that stops it, are its policy's."""

import json
import signal
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from support import KEEP_ALL, PROBE, SMALL, cli, rewind, rows_of, task_set, trained

import puffer

# Half the envs earn 2 and start again, while the others take 300 steps to earn 300. Of the episodes
# that end in training, none is long.
UNEVEN = SMALL | {"env.terminate_at": 2, "env.odd_terminate_at": 300, "train.total_timesteps": 8192}
BREAKOUT = {"train.total_timesteps": 3e5, "train.precision": "float32"}


class Uneven(gymnasium.Env):
    """As UNEVEN. It calls `on_step` with its own number."""

    observation_space, action_space = gymnasium.spaces.Box(0, 1, (1,)), gymnasium.spaces.Discrete(2)
    made, steps, long, on_step = 0, 0, 300, staticmethod(lambda number: None)

    def __init__(self):
        Uneven.made += 1
        self.number, self.length = Uneven.made, Uneven.long if Uneven.made % 2 else 2

    def reset(self, seed=None, options=None):
        self.age = 0
        return np.zeros(1, "f"), {}

    def step(self, action):
        self.age, Uneven.steps = self.age + 1, Uneven.steps + 1
        self.on_step(self.number)
        return np.zeros(1, "f"), 1.0, self.age == self.length, False, {"is_long": self.age > 2}


IN_PYTHON = SMALL | {"env.vectorizer": "sync", "train.total_timesteps": 8192}


@pytest.fixture
def interrupt():
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield lambda: signal.raise_signal(signal.SIGINT)
    signal.signal(signal.SIGINT, previous)


def summary_of(run):
    return json.loads(Path(run, "summary.json").read_text())


@pytest.mark.parametrize(("env", "settings"), [(PROBE, UNEVEN), (Uneven, IN_PYTHON)])
def test_the_last_score_counts_episodes_that_training_did_not_finish(env, settings):
    summary = puffer.train(env, settings, run_dir="run")
    *earlier, last = rows_of("run/metrics.jsonl")
    assert {row["env/score"] for row in earlier} == {2}
    assert summary["env/score"] == summary["env/episode_length"] == last["env/score"] == 151
    assert summary["env/n"] == 10 and summary.get("env/is_long", 0.5) == 0.5
    assert puffer.train(resume="run")["env/score"] == 151
    assert rows_of("run/metrics.jsonl") == [*earlier, last]


def test_the_commands_give_the_score_of_a_policy_whose_episodes_have_grown():
    flags = [f"--{key}={value}" for key, value in BREAKOUT.items()]
    said = cli("train", "breakout", *flags, "--seeds=0..0", "--run-dir=seeds")
    score, rows = summary_of("seeds/seed-0")["env/score"], rows_of("seeds/seed-0/metrics.jsonl")
    truth = puffer.evaluate("seeds/seed-0", episodes=64)
    assert abs(score - truth["score"]) <= truth["score_std"] and score > 2 * rows[-2]["env/score"]
    assert f"env/score: mean {score:.4g} " in said.stdout and not said.stderr
    assert f"with score {score:.4g} (from only " in cli("train", "--resume=seeds/seed-0").stdout


@pytest.mark.parametrize(
    ("length", "words"), [(300, "151 (from only 10 episodes);"), (2, "with score 2;")]
)
def test_the_last_line_says_when_its_score_is_of_few_episodes(length, words):
    puffer.train(PROBE, UNEVEN | {"env.odd_terminate_at": length}, run_dir="run")
    assert words in cli("train", "--resume=run").stdout


def test_a_run_has_a_score_though_its_time_limit_outlasts_it():
    assert puffer.train(PROBE, SMALL | {"env.max_steps": 300, "train.total_timesteps": 8192})[
        "env/score"
    ] == pytest.approx(300)


def test_no_env_is_made_for_a_score_that_is_current(monkeypatch):
    monkeypatch.setattr(Uneven, "long", 2)
    made = []
    puffer.train(Uneven, IN_PYTHON, callback=lambda log: made.append(Uneven.made))
    assert made[0] == Uneven.made


def test_episodes_that_never_end_take_no_more_steps_than_training_did(monkeypatch, caplog):
    monkeypatch.setattr(Uneven, "long", None)
    before, summary = Uneven.steps, puffer.train(Uneven, IN_PYTHON)
    assert Uneven.steps - before < 2.1 * summary["agent_steps"]
    assert summary["env/score"] > 400 and "cut short" in caplog.text


def test_an_env_that_fails_in_the_last_play_costs_the_run_nothing(monkeypatch, caplog):
    def fail_in_new_envs(log):
        known = Uneven.made
        monkeypatch.setattr(Uneven, "on_step", staticmethod(lambda number: 1 / (number <= known)))

    summary = puffer.train(Uneven, IN_PYTHON, run_dir="run", callback=fail_in_new_envs)
    assert summary["stop_reason"] == "total_timesteps" and "only training's episodes" in caplog.text
    assert Path(f"run/checkpoints/{summary['epoch']:09}.safetensors").exists()


def test_a_last_score_that_a_signal_cuts_short_is_made_up(monkeypatch, interrupt):
    def interrupt_once(number):
        if number > trained_on[0] and not sent:
            sent.append(number)
            interrupt()

    trained_on, sent = [np.inf], []
    monkeypatch.setattr("puffer.training.scoring.SIGNAL_SECONDS", -1)
    monkeypatch.setattr(Uneven, "on_step", staticmethod(interrupt_once))
    with pytest.raises(KeyboardInterrupt):
        note = lambda log: trained_on.insert(0, Uneven.made)  # noqa: E731
        puffer.train(Uneven, IN_PYTHON, run_dir="run", callback=note)
    assert (summary_of("run")["stop_reason"], summary_of("run")["env/score"]) == ("SIGINT", 2)
    assert puffer.train(Uneven, resume="run")["env/score"] == 151


def test_a_stopped_run_has_its_score_in_its_summary_alone(interrupt, monkeypatch):
    monkeypatch.setattr("puffer.training.scoring.SIGNAL_SECONDS", 100)
    settings = UNEVEN | {"log_interval": 256}
    whole = trained(PROBE, settings, run_dir="whole")
    with pytest.raises(KeyboardInterrupt):
        stop = lambda log: (log["epoch"] == 24 and interrupt()) or None  # noqa: E731
        puffer.train(PROBE, settings, run_dir="run", callback=stop)
    assert summary_of("run")["env/score"] == 151
    assert trained(None, {}, resume="run") == whole
    ours, theirs = (rows_of(f"{run}/metrics.jsonl") for run in ("run", "whole"))
    assert [row["env/score"] for row in ours] == [row["env/score"] for row in theirs]


def test_unscored_sets_stay_out_of_the_last_score():
    sets = task_set(source="procedural")
    sets |= task_set("b", source="procedural", env_terminate_at=5, env_odd_terminate_at=5)
    assert puffer.train(PROBE, UNEVEN | sets)["env/score"] == pytest.approx(151, rel=0.1)


def test_a_run_stops_at_a_score_that_its_own_never_shows():
    settings = UNEVEN | KEEP_ALL | {"train.stop_score": 150}
    summary = puffer.train(PROBE, settings, run_dir="run")
    assert summary["stop_reason"] == "stop_score" and summary["agent_steps"] < 8192
    assert (summary["env/score"], summary["checked_score"], summary["env/n"]) == (151, 151, 100)
    assert puffer.train(PROBE, UNEVEN | {"train.stop_score": 152})["agent_steps"] >= 8192


def test_a_resume_stops_at_the_same_step():
    settings = KEEP_ALL | {"train.precision": "float32", "train.stop_score": 60}
    summary = puffer.train("breakout", settings, run_dir="run")
    assert summary["stop_reason"] == "stop_score" and summary["env/score"] >= 60
    rewind("run", summary["epoch"] // 2)
    again = puffer.train(resume="run")
    assert (again["epoch"], again["env/score"]) == (summary["epoch"], summary["env/score"])
