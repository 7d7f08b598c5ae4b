"""[eval], [schedule], callbacks and rows at fixed steps."""

import shutil
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from support import (
    KEEP_ALL,
    PROBE,
    SMALL,
    cli,
    flags,
    rewind,
    rows_of,
    task_set,
    trained,
    weights_of,
)

import puffer
from puffer.store.checkpoints import read_weights

BANDIT = SMALL | {"env.terminate_at": 1, "env.first_arm": 1, "env.second_arm": 1}
EVAL = {"eval.interval": 600, "eval.episodes": 16}


def column(run, key):
    return [(row["agent_steps"], row[key]) for row in rows_of(f"{run}/metrics.jsonl") if key in row]


class Drawing(gymnasium.Env):
    observation_space, action_space = gymnasium.spaces.Box(0, 1, (1,)), gymnasium.spaces.Discrete(2)
    pay = 1.0

    def reset(self, seed=None, options=None):
        return np.random.random(1).astype(np.float32), {}

    def step(self, action):
        return self.reset()[0], self.pay, True, False, {}


@pytest.mark.parametrize(
    ("env", "more"),
    [
        ("cartpole", {}),
        ("mountaincar", {"collector.mode": "fixed_lag"}),
        (Drawing, {"env.vectorizer": "sync"}),
    ],
)
def test_evaluation_and_a_callback_change_no_weight(env, more):
    assert trained(env, SMALL | more | EVAL, callback=len) == trained(env, SMALL | more)


def test_evaluation_has_its_own_parameters_and_ends_the_run():
    summary = puffer.train(PROBE, BANDIT | EVAL | {"eval.env.terminate_at": 3}, run_dir="run")
    assert column("run", "eval/score") == [(768, 3), (1280, 3), (2048, 3)]
    assert (summary["env/score"], summary["eval/score"], summary["eval/episodes"]) == (1, 3, 16)


def test_the_best_policy_is_kept_over_a_resume():
    settings = SMALL | KEEP_ALL | EVAL | {"eval.interval": 256, "train.learning_rate": 1}
    settings |= {"train.normalize_rewards": False}
    puffer.train("cartpole", settings, run_dir="run")
    scores, best = column("run", "eval/score"), Path("run/best.safetensors").read_bytes()
    highest = max(score for _, score in scores)
    judged = read_weights(Path("run/best.safetensors"))[0]["eval"]
    assert (judged["steps"], judged["score"]) in scores
    assert judged["score"] == highest > scores[-1][1]
    rewind("run", 3)
    puffer.train(resume="run")
    assert (
        column("run", "eval/score") == scores and Path("run/best.safetensors").read_bytes() == best
    )


def test_greedy_play_takes_the_likeliest_action():
    settings = (
        BANDIT | EVAL | {"env.second_arm": 5, "eval.greedy": True, "train.learning_rate": 0.001}
    )
    assert puffer.train(PROBE, settings)["eval/score"] == 5 == puffer.evaluate(greedy=True)["score"]
    assert puffer.evaluate()["score"] < 4


@pytest.mark.parametrize("env", [PROBE, Drawing])
def test_a_schedule_is_linear_and_evaluation_plays_its_end(env):
    arms = dict.fromkeys(("schedule.env.first_arm", "schedule.env.second_arm"), "1..9")
    settings = BANDIT | arms if env == PROBE else SMALL | {"schedule.env.pay": (1, 9)}
    scores = []
    puffer.train(env, settings, callback=lambda log: scores.append(log["env/score"]))
    assert scores == [1, 2, 3, 4, 5, 6, 7, 8] and puffer.evaluate()["score"] == 9
    shutil.copy(*Path().glob("runs/*/*/policy.safetensors"), "alone.safetensors")
    assert puffer.evaluate("alone.safetensors", env=env)["score"] == 9


def test_a_task_sets_own_value_holds_over_a_schedule():
    sets = task_set("a", source="procedural") | task_set(
        "b", source="procedural", env_terminate_at=2
    )
    summary = puffer.train(PROBE, BANDIT | sets | {"schedule.env.terminate_at": "1..1"})
    assert (summary["tasks/a/score"], summary["tasks/b/score"]) == (1, 2)


@pytest.mark.parametrize("mode", ["sync", "fixed_lag"])
def test_a_schedule_survives_a_resume(mode):
    moving = {"schedule.env.gravity": "1..20", "schedule.env.max_steps": "9..2"}
    whole = trained("cartpole", SMALL | KEEP_ALL | moving | {"collector.mode": mode}, run_dir="run")
    rewind("run", 3)
    assert trained(None, {}, resume="run") == whole != trained("cartpole", SMALL)


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        ("squared", {"schedule.env.size": "5..9"}, "would change the env's spaces"),
        ("squared", {"schedule.env.size": "5"}, "two numbers"),
        ("cartpole", {"schedule.env.gravity": "1...5"}, "two numbers"),
        ("cartpole", {"schedule.env.continuous": "0..1"}, "two numbers"),
        ("cartpole", {"schedule.env.gravty": "1..2"}, "did you mean env.gravity"),
        ("cartpole", {"schedule.env.dt": "-1..2"}, "must be a number"),
        ("gym:Pendulum-v1", {"schedule.env.wind": "1..2"}, "no attribute wind"),
        ("squared", EVAL | {"eval.env.size": 5}, "does not fit"),
    ],
)
def test_what_cannot_work_is_refused_before_there_is_a_folder(env, settings, message):
    with pytest.raises(ValueError, match=message):
        puffer.train(env, SMALL | settings, run_dir="run")
    assert not Path("run").exists()


def test_a_callback_sees_each_epoch_once_and_may_stop_the_run():
    seen = []

    def callback(log):
        seen.append(log["epoch"])
        return log["epoch"] != 3 and None

    assert (
        puffer.train("cartpole", SMALL, run_dir="run", callback=callback)["stop_reason"]
        == "callback"
    )
    puffer.train(resume="run", callback=callback)
    epochs = [epoch for _, epoch in column("run", "epoch")]
    assert seen == [1, 2, 3, 4, 5, 6, 7, 8] and epochs == sorted(set(epochs))
    assert weights_of("run") == trained("cartpole", SMALL)


def test_a_callback_that_raises_loses_nothing():
    with pytest.raises(ZeroDivisionError):
        puffer.train("cartpole", SMALL, run_dir="run", callback=lambda log: 1 / (log["epoch"] - 5))
    assert Path("run/checkpoints/000000005.safetensors").exists()


def test_rows_fall_at_the_same_steps_over_a_resume():
    puffer.train("cartpole", SMALL | KEEP_ALL | {"log_interval": 600}, run_dir="run")
    rewind("run", 4)
    puffer.train(resume="run")
    assert column("run", "epoch") == [(768, 3), (1280, 5), (2048, 8)]


def test_the_command_goes_on_showing_the_last_evaluation():
    result = cli("train", PROBE, *flags(BANDIT | EVAL | {"eval.env.terminate_at": 3}))
    assert "score 1  eval/score 3" in result.stdout and "playing" not in result.stdout
