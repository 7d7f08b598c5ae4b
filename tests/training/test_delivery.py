"""A run delivers the best policy that it had, and says how that stands beside others."""

import json
import re
import signal
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from support import (
    DUEL,
    KEEP_ALL,
    PLAIN,
    PROBE,
    SMALL,
    checkpoints_of,
    cli,
    flags,
    rewind,
    rows_of,
    weights_of,
)

import puffer
from puffer.store.checkpoints import read_weights

STEPS = 65536
LONG = SMALL | {"train.total_timesteps": STEPS}
# The best play scores 40, and random play 24.
BANDIT = LONG | {"env.terminate_at": 8, "env.second_arm": 5}
RUIN = {"train.ent_coef": 1000, "train.anneal_lr": False, "train.anneal_ent_coef": False}


def score_of(run):
    return puffer.evaluate(run, episodes=256)["score"]


def ruined_half_way(run, settings=BANDIT, env=PROBE, **options):
    puffer.train(env, settings, run_dir=run, callback=lambda log: log["agent_steps"] < STEPS / 2)
    return puffer.train(None, RUIN, resume=run, **options)


def test_a_run_that_collapses_delivers_an_earlier_policy():
    summary = ruined_half_way("run")
    assert summary["judged/newest"] < 30 < 39 < summary["env/score"]
    assert summary["policy_steps"] <= STEPS / 2 and summary["agent_steps"] == STEPS
    assert score_of("run") > 39 > 30 > score_of(checkpoints_of("run")[-1])
    assert rows_of("run/metrics.jsonl")[-1]["env/score"] == summary["env/score"]
    delivered, said = weights_of("run"), cli("train", "--resume=run").stdout
    assert "its policy is that of step" in said and weights_of("run") == delivered


def test_without_judging_it_delivers_the_newest():
    summary = ruined_half_way("run", BANDIT | {"train.judge": False})
    assert score_of("run") < 30 and summary["policy_steps"] == STEPS
    assert not any(key.startswith("judged/") for key in summary)


def test_the_choice_is_the_same_after_a_kill_and_at_any_number_of_threads():
    summary = ruined_half_way("run", BANDIT | {"checkpoint_interval": 32, "keep_checkpoints": 99})
    delivered, newest = weights_of("run"), read_weights(checkpoints_of("run")[-1])[1]
    rewind("run", 160)
    again = puffer.train(None, {"vec.num_threads": 1}, resume="run")
    assert weights_of("run") == delivered
    assert all(again[key] == summary[key] for key in summary if key.startswith("judged/"))
    now = read_weights(checkpoints_of("run")[-1])[1]
    assert all((now[name] == newest[name]).all() for name in newest)


def test_a_resume_goes_on_from_the_newest_weights_and_not_the_delivered():
    newest = []
    for judge in True, False:
        ruined_half_way(run := f"{judge}", BANDIT | {"train.judge": judge})
        puffer.train(None, {"train.total_timesteps": STEPS + 512}, resume=run)
        newest.append(read_weights(checkpoints_of(run)[-1])[1])
    assert all((newest[0][name] == newest[1][name]).all() for name in newest[0])


def test_an_extended_run_may_deliver_its_earlier_end():
    puffer.train(PROBE, BANDIT, run_dir="run")
    first = weights_of("run")
    summary = puffer.train(None, RUIN | {"train.total_timesteps": 2 * STEPS}, resume="run")
    assert summary["policy_steps"] == STEPS and weights_of("run") == first


def test_a_warm_start_ends_no_worse_than_it_began():
    puffer.train(PROBE, BANDIT, run_dir="first")
    warm = BANDIT | RUIN | {"load_model_path": "first", "train.warm_start_kl": "none"}
    assert puffer.train(PROBE, warm, run_dir="run")["judged/newest"] < 30 < 39 < score_of("run")


def test_the_last_row_has_the_evaluation_of_the_delivered_policy():
    summary = ruined_half_way("run", BANDIT | {"eval.interval": 8192})
    assert summary["eval/score"] > 39 > 30 > rows_of("run/metrics.jsonl")[-2]["env/score"]


def test_a_stop_by_signal_delivers_the_best(monkeypatch):
    monkeypatch.setattr("puffer.training.scoring.SIGNAL_SECONDS", 100)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)

    def stop(log):
        if log["epoch"] == 240:
            signal.raise_signal(signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        ruined_half_way("run", callback=stop)
    signal.signal(signal.SIGINT, previous)
    assert json.loads(Path("run/summary.json").read_text())["env/score"] > 39 < score_of("run")


def test_a_peak_in_an_easier_env_does_not_win():
    falling = {"schedule.env.first_arm": "9..1", "schedule.env.second_arm": "1..5"}
    assert puffer.train(PROBE, BANDIT | falling)["policy_steps"] == STEPS


def test_in_self_play_an_earlier_policy_must_beat_the_newest():
    settings = LONG | PLAIN | {"selfplay.enabled": True, "train.learning_rate": 0.02}
    assert ruined_half_way("run", settings, DUEL)["judged/win_rate"] > 0.7
    assert puffer.evaluate("run")["win_rate"] > 0.9


def test_winning_most_games_is_not_enough_where_the_others_cost_more():
    settings = LONG | {"selfplay.enabled": True, "env.gamble": True}
    rash = puffer.train(DUEL, settings | {"train.total_timesteps": 1})["run_dir"]
    warm = {"load_model_path": rash, "train.warm_start_kl": None, "train.total_timesteps": 500_000}
    summary = puffer.train(DUEL, settings | warm, run_dir="run")
    match = json.loads(cli("match", rash, checkpoints_of("run")[-1], "--json").stdout)
    assert match["score"] > 0.6 and match["mean_return"] < match["rival_return"]
    assert summary["policy_steps"] == summary["agent_steps"]


class Lamp(gymnasium.Env):
    """It pays 1 for naming the lamp that is lit, in each of 16 steps. Its expert always can."""

    observation_space, action_space = gymnasium.spaces.Box(0, 1, (1,)), gymnasium.spaces.Discrete(2)
    steps = 0

    def __init__(self, shows=True, advises=True, falters=False):
        self.shows, self.advises, self.falters = shows, advises, falters

    def _next(self):
        self.lamp = int(self.np_random.integers(2))
        advice = 7 if self.falters else self.lamp
        return np.full(1, self.lamp * self.shows, "f"), {
            "expert_action": advice
        } if self.advises else {}

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.age = 0
        return self._next()

    def step(self, action):
        reward, self.age, Lamp.steps = float(action == self.lamp), self.age + 1, Lamp.steps + 1
        obs, info = self._next()
        return obs, reward, self.age == 16, False, info


IN_PYTHON = LONG | {"env.vectorizer": "sync", "train.horizon": 32, "train.total_timesteps": 131072}


def test_the_summary_has_random_play_and_the_expert_for_under_three_percent_more_steps():
    counts = []
    for judge in False, True:
        before, summary = Lamp.steps, puffer.train(Lamp, IN_PYTHON | {"train.judge": judge})
        counts.append(Lamp.steps - before)
    assert counts[0] < counts[1] < 1.03 * counts[0]
    assert summary["judged/expert"] == 16 and summary["judged/random"] == pytest.approx(8, abs=2)
    assert summary["judged/policy"] > 15.5 and "advice" not in summary


@pytest.mark.parametrize(
    ("more", "words"),
    [
        ({}, "no better than random play: see docs/when-it-does-not-learn.md, or try --train.imit"),
        ({"train.imitate": "expert"}, "cannot copy the expert: check that the observation"),
    ],
)
def test_a_policy_that_cannot_see_is_told_what_to_look_at(more, words):
    assert words in puffer.train(Lamp, IN_PYTHON | more | {"env.shows": False})["advice"]


def test_a_run_that_is_still_rising_is_told_to_take_longer():
    slowly = {"train.learning_rate": 0.0002, "train.anneal_lr": False, "env.advises": False}
    assert "try a larger budget" in puffer.train(Lamp, IN_PYTHON | slowly)["advice"]


def test_a_noisy_policy_is_told_to_play_greedily():
    summary = puffer.train(
        Lamp, IN_PYTHON | {"train.ent_coef": 0.3, "train.anneal_ent_coef": False}
    )
    assert summary["judged/greedy"] == 16 and "--greedy" in summary["advice"]


class Fined(Lamp):
    """A third choice is so dear that, beside random play, every other policy is near the expert."""

    action_space = gymnasium.spaces.Discrete(3)

    def step(self, action):
        obs, reward, *rest = super().step(action)
        return obs, -100 if action == 2 else reward - 2, *rest


def test_a_policy_is_behind_by_the_experts_own_costs():
    summary = puffer.train(Fined, IN_PYTHON | {"env.shows": False})
    assert summary["judged/random"] < -400 and "under the expert" in summary["advice"]


def test_choosing_an_earlier_policy_leaves_steps_for_the_comparison():
    summary = ruined_half_way("run", BANDIT | {"env.terminate_at": 0, "env.max_steps": 40})
    assert {"judged/newest", "judged/policy", "judged/random"} <= set(summary)


def test_a_copy_is_not_blamed_unless_its_greedy_play_was_scored():
    short = {"train.imitate": "expert", "env.shows": False, "train.total_timesteps": 16384}
    summary = puffer.train(Lamp, IN_PYTHON | short)
    assert summary["judged/expert"] > summary["judged/policy"] + 4
    assert "judged/greedy" not in summary and "cannot copy" not in summary.get("advice", "")


def test_an_expert_that_fails_is_left_out():
    summary = puffer.train(Lamp, IN_PYTHON | {"env.falters": True})
    assert "judged/expert" not in summary and "judged/random" in summary


def test_an_expert_that_is_too_slow_is_left_out(monkeypatch):
    monkeypatch.setattr("puffer.training.standing.EXPERT_SECONDS", -1)
    monkeypatch.setattr("puffer.training.standing.SHARE", -1)
    summary = puffer.train(Lamp, IN_PYTHON | {"train.total_timesteps": 32768})
    assert "judged/expert" not in summary and "judged/random" in summary


def test_the_last_line_has_them():
    last = cli("train", PROBE, *flags(BANDIT)).stdout.splitlines()[-1]
    assert re.fullmatch(r"on the same 6 new episodes: policy 40, random play [23]\d(\.\d+)?", last)


def test_a_run_that_cannot_afford_it_plays_nothing():
    summary = puffer.train(PROBE, BANDIT | KEEP_ALL | {"train.total_timesteps": 4096})
    assert not any(key.startswith("judged/") for key in summary)
