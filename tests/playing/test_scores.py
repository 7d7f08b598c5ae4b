"""A number that stops a run, picks weights or is shown as a score is one of whole games."""

import json
import os
import signal
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from pettingzoo import AECEnv
from support import (
    DUEL,
    HUNT,
    KEEP_ALL,
    PLAIN,
    PROBE,
    SMALL,
    TURNS,
    cli,
    python,
    rewind,
    rows_of,
    task_set,
)

import puffer
from puffer.store.checkpoints import read_weights

EVAL = {"eval.interval": 512, "eval.episodes": 16}
# Half the envs lose 2 and start again, while the others take 100 steps to lose 100.
UNEVEN = SMALL | {"env.first_arm": -1, "env.second_arm": -1, "env.terminate_at": 2}
UNEVEN |= {"env.odd_terminate_at": 100}


def best_of(run):
    return read_weights(Path(run, "best.safetensors"))[0]["eval"]


def test_the_first_to_finish_do_not_stop_a_run():
    summary = puffer.train(PROBE, UNEVEN | {"train.stop_score": -10})
    assert (summary["env/score"], summary["stop_reason"]) == (-2, "total_timesteps")
    summary = puffer.train(PROBE, UNEVEN | {"train.stop_score": -60}, run_dir="run")
    assert (summary["epoch"], summary["stop_reason"]) == (2, "stop_score")
    rows = rows_of("run/metrics.jsonl")
    assert puffer.train(resume="run")["epoch"] == 2 and rows_of("run/metrics.jsonl") == rows


def test_the_logged_score_spans_a_short_time_limit():
    scores = []
    settings = UNEVEN | {"env.max_steps": 32, "train.horizon": 16, "train.total_timesteps": 8192}
    puffer.train(PROBE, settings, callback=lambda log: scores.append(log.get("env/score")))
    assert scores == [None] + [pytest.approx(-64 / 17)] * 14 + [-17]  # the last is played


class Coin(gymnasium.Env):
    """It pays 2 a step. Every other env ends after one step, and the rest never do."""

    observation_space, action_space = gymnasium.spaces.Box(0, 1, (1,)), gymnasium.spaces.Discrete(2)
    made = 0

    def __init__(self):
        Coin.made += 1
        self.is_short = bool(Coin.made % 2)

    def reset(self, seed=None, options=None):
        return np.zeros(1, "f"), {}

    def step(self, action):
        return np.zeros(1, "f"), 2.0, self.is_short, False, {}


def recorded_coin():
    return gymnasium.wrappers.ClipReward(gymnasium.wrappers.RecordEpisodeStatistics(Coin()), 0, 1)


class ReportingCoin(Coin):
    def step(self, action):
        *step, _ = super().step(action)
        return *step, {"episode": {"r": 2.0}} if self.is_short else {}


@pytest.mark.parametrize("make", [Coin, recorded_coin, ReportingCoin])
def test_episodes_that_a_time_limit_cuts_count_in_the_envs_own_units(make):
    puffer.train(make, SMALL | {"env.max_steps": 9, "env.vectorizer": "sync"})
    assert puffer.evaluate(episodes=64, env=make)["score"] == 10


@pytest.mark.parametrize(
    ("env", "more", "score"),
    [
        (PROBE, {"env.odd_terminate_at": 1, "env.first_arm": 2, "env.second_arm": 2}, 65),
        (Coin, {"env.vectorizer": "sync"}, 65),
    ],
)
def test_episodes_that_never_end_count_as_they_stand(env, more, score, caplog, monkeypatch):
    monkeypatch.setattr("puffer.training.evaluation.LONGEST_EPISODE", 64)
    summary = puffer.train(env, SMALL | EVAL | more)
    assert (summary["eval/episodes"], summary["eval/score"]) == (16, score)
    assert caplog.text.count("cut episodes short: each is allowed 64 steps") == 1


def test_an_evaluation_cuts_endless_episodes_unless_it_is_given_a_limit(caplog, monkeypatch):
    monkeypatch.setattr("puffer.playing.episodes.LONGEST_EPISODE", 64)
    puffer.train(Coin, SMALL | {"env.vectorizer": "sync"}, run_dir="run")
    assert puffer.evaluate("run", episodes=16)["episodes"] == 16
    assert caplog.text.count("cut 8 of 16 episodes short") == 1
    result = puffer.evaluate("run", {"env.max_steps": 200}, episodes=16)
    assert result["episode_length"] > 80 and caplog.text.count("episodes short") == 1


def test_an_evaluation_keeps_to_a_python_envs_own_time_limit(caplog, monkeypatch):
    monkeypatch.setattr("puffer.playing.episodes.LONGEST_EPISODE", 64)
    puffer.train("gym:Pendulum-v1", SMALL | {"env.vectorizer": "sync"}, run_dir="run")
    assert puffer.evaluate("run", episodes=4)["episode_length"] == 200 and not caplog.messages


@pytest.mark.parametrize(("limit", "length"), [({}, 64), ({"env.max_steps": 90}, 90)])
def test_tasks_that_never_end_are_cut(limit, length, caplog, monkeypatch):
    monkeypatch.setattr("puffer.playing.episodes.LONGEST_EPISODE", 64)
    puffer.train(PROBE, SMALL, run_dir="run")
    result = puffer.evaluate("run", limit, tasks="seeds:0..599")
    assert (result["tasks"], result["episode_length"]) == (600, length)
    assert ("cut 600 of 600 episodes short" in caplog.text) == (not limit)
    caplog.clear()
    puffer.evaluate("run", {"env.terminate_at": 50}, tasks="seeds:0..599")
    assert not caplog.messages


def test_a_run_that_was_killed_says_how_old_its_weights_are(caplog):
    puffer.train("cartpole", SMALL | KEEP_ALL, run_dir="run")
    puffer.load_policy("run")
    assert "has not finished" not in caplog.text
    Path("run/summary.json").unlink()
    for epoch, words in (2, "after 2 epochs"), (0, "before any training"):
        rewind("run", epoch)
        puffer.load_policy("run")
        assert f"run has not finished: its weights were saved {words}" in caplog.text


def test_a_resume_says_when_its_budget_is_spent_already(caplog):
    steps = puffer.train("cartpole", SMALL, run_dir="run")["agent_steps"]
    assert puffer.train(None, {"train.total_timesteps": 100}, resume="run")["agent_steps"] == steps
    assert f"nothing is left to train: the run has made {steps:,} steps" in caplog.text


def test_evaluation_plays_seeds_that_training_has_not_seen():
    learned = {"env.size": 7, "train.total_timesteps": 4e5} | task_set(source="seeds:0..3")
    assert puffer.train("squared", learned)["env/perf"] > 0.9 > 0.5 > puffer.evaluate()["perf"]
    assert puffer.evaluate(settings=task_set(source="seeds:0..3"))["perf"] > 0.9


def test_evaluation_plays_seeds_that_did_not_choose_the_best():
    summary = puffer.train("pendulum", SMALL | EVAL | {"eval.greedy": True})
    assert puffer.evaluate(episodes=16, greedy=True)["score"] != summary["eval/score"]


@pytest.mark.parametrize("levels", [task_set(source="file:a.xsb"), {"env.levels": "a.xsb"}])
def test_levels_that_were_trained_on_are_reported(levels, caplog):
    Path("a.xsb").write_text("######\n#@ $.#\n######\n")
    Path("b.xsb").write_text("######\n#@$ .#\n######\n")
    puffer.train("sokoban", SMALL | levels)
    assert "training_levels" not in puffer.evaluate(tasks="file:b.xsb") and not caplog.text
    assert puffer.evaluate()["training_levels"] == 1 and "trained on" in caplog.text


@pytest.mark.parametrize("mode", ["sync", "window"])
@pytest.mark.parametrize(("scored", "score"), [(None, 2), (True, pytest.approx(3, abs=0.4))])
def test_a_set_that_changes_the_env_has_a_score_apart(scored, score, mode):
    sets = task_set("own", source="procedural")
    sets |= task_set("easy", source="procedural", env_terminate_at=4, scored=scored)
    settings = SMALL | sets | {"env.terminate_at": 2, "collector.mode": mode}
    summary, result = puffer.train(PROBE, settings), puffer.evaluate(episodes=64)
    assert (summary["tasks/easy/score"], result["tasks/easy/score"]) == (4, 4)
    assert (result["episodes"], result["score"]) == (64, score)
    assert (summary["env/score"] == 2) == (not scored)


def test_an_agent_is_paid_before_its_first_turn():
    with puffer.make(TURNS, 64, ending=0.5) as envs:
        envs.reset()
        for _ in range(20):
            assert not envs.step(np.zeros(128, int))[1].reshape(64, 2).sum(axis=1).any()
        assert envs.log()["score"] == 0


class Blind(AECEnv):
    """The opener folds at once, and pays 1 to a player who has not moved."""

    possible_agents = ("opener", "other")

    def observation_space(self, agent):
        return Coin.observation_space

    def action_space(self, agent):
        return Coin.action_space

    def observe(self, agent):
        return np.zeros(1, "f")

    def reset(self, seed=None, options=None):
        self.agents, self.agent_selection = list(self.possible_agents), "opener"
        self.rewards, self._cumulative_rewards, self.terminations, self.truncations = (
            dict.fromkeys(self.agents, 0) for _ in range(4)
        )
        self.infos = {agent: {} for agent in self.agents}

    def step(self, action):
        if self.terminations[self.agent_selection]:
            return self._was_dead_step(action)
        self.rewards = {"opener": -1, "other": 1}
        self.terminations = dict.fromkeys(self.agents, True)


def test_an_agent_of_a_python_env_is_paid_before_its_first_turn():
    assert puffer.train(Blind, SMALL)["env/score"] == 0 == puffer.evaluate(env=Blind)["score"]


@pytest.mark.parametrize(("returns", "episodes", "caught"), [(False, 3, 3), (True, 4, 2.5)])
def test_a_metric_of_the_game_is_read_at_its_end(returns, episodes, caught):
    """An agent's score stays what it was at its own end, as do the metrics of one that returns."""
    with puffer.make(HUNT, 1, returns=returns) as envs:
        envs.reset()
        envs.step([0] * 3)
        with puffer.make(HUNT, 1, returns=returns) as restored:
            restored.restore(envs.snapshot())
            for _ in range(2):
                restored.step([0] * 3)
            log = restored.log()
    assert (log["n"], log["caught"], log["score"]) == (episodes, caught, 2 + returns / 4)


def test_in_self_play_the_best_is_judged_against_opponents():
    """Both seats earn alike against itself, whatever it has learned."""
    settings = SMALL | EVAL | {"selfplay.enabled": True, "train.total_timesteps": 8192}
    summary = puffer.train(DUEL, settings | PLAIN | {"train.learning_rate": 0.02}, run_dir="run")
    assert summary["eval/win_rate"] > 0.9 and best_of("run")["steps"] > 4096
    worse = {"train.ent_coef": 100, "train.anneal_lr": False, "train.total_timesteps": 16384}
    assert puffer.train(None, worse, resume="run")["eval/win_rate"] < 0.8
    match = cli("match", "run/best.safetensors", "random", "--json")
    assert json.loads(match.stdout)["score"] > 0.9


@pytest.mark.parametrize("change", [{"eval.episodes": 17}, {"eval.env.second_arm": 2}])
def test_the_best_is_judged_again_when_the_rules_change(change):
    bandit = SMALL | EVAL | {"env.terminate_at": 1, "env.second_arm": 5, "train.learning_rate": 0.1}
    puffer.train(PROBE, bandit | {"train.total_timesteps": 8192}, run_dir="run")
    best = Path("run/best.safetensors").read_bytes()
    worse = {"train.ent_coef": 1000, "train.anneal_lr": False, "train.total_timesteps": 16384}
    puffer.train(None, worse | change | {"eval.interval": 8192, "eval.episodes": 99}, resume="run")
    assert Path("run/best.safetensors").read_bytes() == best


def test_a_best_under_easier_rules_gives_way():
    puffer.train(PROBE, SMALL | EVAL | {"eval.env.terminate_at": 9}, run_dir="run")
    puffer.train(None, {"eval.env.terminate_at": 3, "train.total_timesteps": 2560}, resume="run")
    assert best_of("run") == {"score": 3, "steps": 2560}


def test_a_damaged_best_is_set_aside():
    puffer.train("cartpole", SMALL | EVAL, run_dir="run")
    Path("run/best.safetensors").write_text("something else")
    puffer.train(None, {"train.total_timesteps": 2560}, resume="run")
    assert Path("run/best.damaged").read_text() == "something else" and best_of("run")


class Interrupting(Coin):
    """It sends Ctrl-C from the first evaluation that comes after the file `stop` is made."""

    def __init__(self, judged=False):
        self.judged, self.is_short = judged, True

    def step(self, action):
        if self.judged and Path("stop").exists():
            Path("stop").unlink()
            os.kill(os.getpid(), signal.SIGINT)
        return super().step(action)


@pytest.mark.parametrize(("interval", "steps"), [(1024, [1024, 2048]), (10**6, [2048])])
def test_an_evaluation_that_a_signal_cuts_short_is_made_up(interval, steps):
    settings = SMALL | {"eval.interval": interval, "eval.env.judged": True}
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    Path("stop").touch()
    with pytest.raises(KeyboardInterrupt):
        puffer.train(Interrupting, settings | {"env.vectorizer": "sync"}, run_dir="run")
    signal.signal(signal.SIGINT, previous)
    assert not Path("run/best.safetensors").exists()
    puffer.train(Interrupting, resume="run")
    rows = rows_of("run/metrics.jsonl")
    assert [row["agent_steps"] for row in rows if "eval/score" in row] == steps and best_of("run")


def test_evaluations_memory_does_not_grow_with_its_episodes():
    settings = SMALL | {"env.size": 200, "env.max_steps": 2, "train.total_timesteps": 1}
    puffer.train("squared", settings, run_dir="run")
    code = "import puffer.training.logs as u, puffer; puffer.evaluate('run', episodes=%d)"
    few, many = (
        float(python(code % n + "; print(u.peak_memory_mb())").split()[0]) for n in (32, 2000)
    )
    assert many < 1.2 * few


def test_named_levels_take_the_place_of_a_sets_own():
    Path("a.xsb").write_text("######\n#@$. #\n######\n")
    Path("stuck.xsb").write_text("######\n#@.$ #\n######\n")
    settings = SMALL | EVAL | task_set(source="file:a.xsb") | {"eval.env.levels": "stuck.xsb"}
    assert puffer.train("sokoban", settings)["eval/perf"] == 0 < puffer.evaluate()["perf"]
    assert puffer.evaluate(settings={"env.levels": "stuck.xsb"})["perf"] == 0


def test_a_run_shorter_than_its_time_limit_ends_with_a_score():
    settings = UNEVEN | {"env.max_steps": 32, "train.total_timesteps": 512}
    assert puffer.train(PROBE, settings)["env/score"] == -2


def test_stop_score_weighs_sets_as_evaluation_does():
    sets = task_set("a", source="procedural")
    sets |= task_set("b", source="procedural", env_terminate_at=20, scored=True)
    settings = SMALL | sets | {"env.terminate_at": 2, "train.stop_score": 9}
    assert puffer.train(PROBE, settings)["stop_reason"] == "stop_score"


def test_in_self_play_stop_score_is_the_return_against_random_play():
    settings = {"selfplay.enabled": True, "eval.env.opponent": 0, "train.total_timesteps": 2e6}
    summary = puffer.train("connect4", settings | {"train.stop_score": 0.6})
    assert summary["stop_reason"] == "stop_score" and abs(summary["env/score"]) < 0.2


def test_weights_alone_play_other_levels_without_their_own():
    Path("a.xsb").write_text("######\n#@ $.#\n######\n")
    puffer.train("sokoban", SMALL | {"env.levels": "a.xsb"}, run_dir="run")
    Path("a.xsb").rename("b.xsb")
    Path("run/policy.safetensors").rename("alone.safetensors")
    assert puffer.evaluate("alone.safetensors", tasks="file:b.xsb")["tasks"] == 1
