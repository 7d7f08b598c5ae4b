import json
import shutil
import signal
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from pettingzoo import ParallelEnv
from support import (
    DUEL,
    KEEP_ALL,
    PROBE,
    SMALL,
    checkpoints_of,
    cli,
    collected,
    plain_collector,
    rewind,
    spawn,
    trained,
    weights_of,
)

import puffer
from puffer.learning.diagnosis import is_finite


@pytest.mark.parametrize(
    ("fault", "what"), [("nan_obs", "an observation"), ("nan_reward", "a reward")]
)
def test_a_nan_is_named(fault, what):
    puffer.train(PROBE, SMALL | {"env.terminate_at": 3})
    with pytest.raises(RuntimeError, match=f"env probe emitted NaN or infinity in {what} in eval"):
        puffer.evaluate(settings={"env.fault": fault})


@pytest.mark.parametrize("array", ["obs", "final_obs", "rewards", "log_probs"])
def test_the_quick_check_for_nan_reaches_the_last_of_each_array(build_trainer, array):
    trainer = build_trainer(PROBE, SMALL | {"env.max_steps": 4})
    rollout = collected(trainer)
    assert is_finite(rollout, trainer.batch.pool)
    rollout.arrays[array].flat[-1] = np.inf
    assert not is_finite(rollout, trainer.batch.pool)


def test_an_env_that_has_played_its_quota_rests(build_trainer):
    trainer = build_trainer(PROBE, SMALL | {"env.terminate_at": 2, "env.odd_terminate_at": 3})
    trainer.envs.set_quota(2)
    collector = plain_collector(trainer)
    collector.collect(rollout := collector.new_rollout(), trainer.learner.version)
    assert rollout.active.sum(axis=1).ravel().tolist() == [4, 6] * 16
    assert rollout.terminated.sum() == rollout.logs[:, 0].sum() == 2 * 32


@pytest.mark.slow
def test_an_endless_episode_shows_progress_and_the_way_out():
    puffer.train(PROBE, SMALL)
    with spawn("eval", "--episodes=2", "--env.max-steps=2e9") as process:
        line = process.stderr.readline()
        process.kill()
    assert "episodes ended: 0, after" in line and "env.max_steps" in line
    assert puffer.evaluate(settings={"env.max_steps": 7})["episode_length"] == 7


def test_a_checkpoint_plays_and_loads_as_the_policy_of_its_epoch():
    puffer.train("cartpole", SMALL | KEEP_ALL | {"env.gravity": 3}, run_dir="run")
    shutil.copy(checkpoints_of("run")[3], "copied.safetensors")
    results = [puffer.evaluate(path) for path in (checkpoints_of("run")[3], "copied.safetensors")]
    frozen = {"load_model_path": "copied.safetensors", "train.learning_rate": 0}
    loaded = trained("cartpole", SMALL | frozen)
    rewind("run", 3)
    puffer.train(None, {"train.total_timesteps": 1}, resume="run")
    assert results == [puffer.evaluate("run")] * 2 and loaded == weights_of("run")


@pytest.mark.parametrize("env", ["squared", "gym:CartPole-v1"])
def test_weights_outside_their_run_know_their_env(env):
    puffer.train(env, SMALL | {"env.max_steps": 4}, run_dir="run")
    puffer.train("pendulum", SMALL, run_dir="other")
    for place in ("alone.safetensors", "other/guest.safetensors"):
        shutil.copy("run/policy.safetensors", place)
        named = env if env.startswith("gym:") else None
        assert puffer.evaluate(place, episodes=16, env=named) == puffer.evaluate("run", episodes=16)


def test_weights_that_cannot_know_their_env_ask_for_it():
    puffer.train(PROBE, SMALL | {"env.terminate_at": 5}, run_dir="run")
    shutil.copy("run/policy.safetensors", "own.safetensors")
    refusal = cli("eval", "own.safetensors")
    assert refusal.returncode == 2 and "--env" in refusal.stderr
    played = cli("eval", "own.safetensors", f"--env={PROBE}", "--json")
    assert json.loads(played.stdout)["episode_length"] == 5


def test_damaged_weights_are_refused():
    puffer.train("cartpole", SMALL, run_dir="run")
    policy = Path("run/policy.safetensors")
    policy.write_bytes(policy.read_bytes()[:-300] + bytes(8) + policy.read_bytes()[-292:])
    for use in (puffer.evaluate, puffer.load_policy):
        with pytest.raises(ValueError, match="is damaged"):
            use("run")


class Higher(ParallelEnv):
    """The higher of two numbers earns `win`, and the other `loss`. Equals share the two."""

    possible_agents = ("left", "right")

    def __init__(self, win=1, loss=-1, steps=1, signal_number=0):
        self.pay = {1: win, -1: loss, 0: (win + loss) / 2}
        self.steps, self.signal_number = steps, signal_number

    def observation_space(self, agent):
        return gymnasium.spaces.Box(0, 1, (1,))

    def action_space(self, agent):
        return gymnasium.spaces.Discrete(2)

    def each(self, value):
        return dict.fromkeys(self.possible_agents, value)

    def reset(self, seed=None, options=None):
        self.agents, self.left = list(self.possible_agents), self.steps
        return self.each(np.zeros(1, "f")), self.each({})

    def step(self, actions):
        if self.signal_number and Path("stop").exists():
            Path("stop").unlink()
            signal.raise_signal(self.signal_number)
        lead, self.left = int(actions["left"]) - int(actions["right"]), self.left - 1
        self.agents = self.agents if self.left else []
        rewards = {"left": self.pay[lead], "right": self.pay[-lead]}
        ends = self.each(not self.left), self.each(False)
        return self.each(np.zeros(1, "f")), rewards, *ends, self.each({})


QUICK = SMALL | {"env.vectorizer": "sync", "train.learning_rate": 0.1, "train.optimizer": "adam"}


@pytest.mark.parametrize(
    ("settings", "score"),
    [({"selfplay.enabled": True}, 0.5), ({"env.loss": 0}, 0.75), ({"policy.sharing": "team"}, 0.5)],
)
def test_a_contest_is_scored_against_random_play(settings, score):
    """The higher number wins half its games against random play, and draws the rest."""
    puffer.train(Higher, QUICK | settings)
    result = puffer.evaluate(env=Higher, episodes=1000, greedy=True)
    assert (result["opponent"], result["episodes"], result["episode_length"]) == ("random", 1000, 1)
    assert result["score"] == pytest.approx(np.mean(result["scores"])) == pytest.approx(score, 0.1)
    assert result["win_rate_low"] < 0.75 < result["win_rate_high"] < result["win_rate_low"] + 0.06
    assert "opponent" not in puffer.evaluate(env=Higher, team="left")


def test_allies_are_scored_together():
    puffer.train(DUEL, SMALL | {"env.steps": 1})
    assert "opponent" not in puffer.evaluate(greedy=True)
    puffer.train(Higher, QUICK | {"env.win": 0, "env.loss": 0})
    assert "opponent" not in puffer.evaluate(env=Higher)


def test_a_contests_tasks_and_scripts_meet_random_play_too():
    assert cli("new", "hex", "--players=2").returncode == 0
    result = puffer.evaluate("expert", env="./hex", tasks="seeds:0..39")
    assert (result["tasks"], len(result["scores"])) == (40, 40) and result["win_rate"] > 0.8


def test_a_policy_for_each_team_plays_a_mode_with_one_agent():
    puffer.train(DUEL, SMALL | {"policy.sharing": "team", "selfplay.enabled": True}, run_dir="run")
    first, second = (puffer.evaluate("run", {"env.agents": 1}, team=team) for team in (0, 1))
    assert puffer.evaluate("run", {"env.agents": 1}) == first != second
    refusal = cli("match", "run", "random", "--env.agents=1").stderr
    assert "has one agent" in refusal and "selfplay" not in refusal


def test_games_that_never_end_are_draws_with_their_returns_so_far(monkeypatch):
    monkeypatch.setattr("puffer.playing.episodes.LONGEST_EPISODE", 32)
    settings = {"env.steps": -1, "env.loss": 1, "selfplay.enabled": True}
    puffer.train(Higher, QUICK | settings)
    result = puffer.evaluate(env=Higher, episodes=2)
    assert (result["win_rate"], result["score"]) == (0.5, 32)


@pytest.mark.parametrize("hook", [{"eval.interval": 512}, {"train.stop_score": 10**6}])
def test_a_signal_before_the_first_game_ends_leaves_a_checkpoint(hook):
    settings = QUICK | {"selfplay.enabled": True, "env.steps": 100, "eval.interval": 10**6}
    settings |= hook | {"eval.env.signal_number": int(signal.SIGINT), "train.total_timesteps": 2e4}
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    Path("stop").touch()
    with pytest.raises(KeyboardInterrupt):
        puffer.train(Higher, settings, run_dir="run")
    signal.signal(signal.SIGINT, previous)
    summary = json.loads(Path("run/summary.json").read_text())
    assert summary["stop_reason"] == "SIGINT" and "eval/score" not in summary
    assert int(checkpoints_of("run")[-1].stem) == summary["epoch"] > 0


def test_a_gif_shows_the_tasks_that_were_asked_for():
    Path("a.xsb").write_text("######\n#@ $.#\n######\n")
    puffer.train("sokoban", SMALL)
    for name, more in ("tasks", "--tasks=file:a.xsb"), ("levels", "--env.levels=a.xsb"):
        assert cli("eval", more, f"--gif={name}.gif", "--frames=1", "--episodes=1").returncode == 0
    assert Path("tasks.gif").read_bytes() == Path("levels.gif").read_bytes()


def test_a_recording_with_no_env_is_refused_for_that():
    with pytest.raises(ValueError, match="needs an env as well as a recording"):
        puffer.train(None, {"train.imitate": "logged.npz"})
