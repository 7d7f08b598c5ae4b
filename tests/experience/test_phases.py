"""Envs whose episodes are equally long do not stay in step, and lose nothing by that."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from pettingzoo import ParallelEnv
from support import KEEP_ALL, PROBE, SMALL, STEP, reference, rewind, rows_of, trained, weights_of

import puffer

LENGTH = 100
RUN = SMALL | {"train.total_timesteps": 32 * 5 * LENGTH}


class Clock(gymnasium.Env):
    """Shows the step where the probe does, and pays 1 for each."""

    observation_space, action_space = spaces.Box(0, LENGTH, (STEP + 1,)), spaces.Discrete(2)

    def __init__(self, is_limit=False):
        self.is_limit = is_limit

    def reset(self, seed=None, options=None):
        self.now = 0
        return np.zeros(STEP + 1, np.float32), {}

    def step(self, action):
        self.now += 1
        ends = [self.now == LENGTH and self.is_limit == each for each in (False, True)]
        return np.full(STEP + 1, self.now, np.float32), 1, *ends, {}


class Clocks(gymnasium.vector.VectorEnv):
    """All its envs share one clock."""

    single_observation_space, single_action_space = Clock.observation_space, Clock.action_space

    def __init__(self, num_envs):
        self.num_envs, self.clock = num_envs, Clock()

    def reset(self, seed=None, options=None):
        return np.tile(self.clock.reset()[0], (self.num_envs, 1)), {}

    def step(self, actions):
        obs, *outcome, _ = (
            (self.clock.reset()[0], 0, False, False, {})
            if self.clock.now == LENGTH
            else self.clock.step(0)
        )
        return np.tile(obs, (self.num_envs, 1)), *(np.full(self.num_envs, x) for x in outcome), {}


class Pair(ParallelEnv):
    possible_agents = ("a_0", "a_1")

    def observation_space(self, agent):
        return Clock.observation_space

    def action_space(self, agent):
        return Clock.action_space

    def reset(self, seed=None, options=None):
        self.clock, self.agents = Clock(), list(self.possible_agents)
        return [dict.fromkeys(self.agents, each) for each in self.clock.reset()]

    def step(self, actions):
        result = self.clock.step(0)
        self.agents = [] if result[2] else self.agents
        return [dict.fromkeys(actions, each) for each in result]


def gymnasiums_own(num_envs, mode="SameStep"):
    return gymnasium.vector.SyncVectorEnv([Clock] * num_envs, autoreset_mode=mode)


class WithoutOptions(Clocks):
    def reset(self, seed=None):
        return super().reset(seed)


class Blind(Clocks):
    """Shows no time. Env i pays i - 15.5 more, so only all 32 together average the usual."""

    def reset(self, seed=None, options=None):
        return 0 * super().reset()[0], {}

    def step(self, actions):
        obs, rewards, *rest = super().step(actions)
        return 0 * obs, rewards * (np.arange(self.num_envs) - 14.5), *rest


def recorded(num_envs):
    return gymnasium.wrappers.vector.RecordEpisodeStatistics(gymnasiums_own(num_envs, "NextStep"))


FORMS = {
    "a time limit": (PROBE, {"env.max_steps": LENGTH}),
    "its own clock": (PROBE, {"env.terminate_at": LENGTH}),
    "stepped": (PROBE, {"env.terminate_at": LENGTH, "train.collector": "stepped"}),
    "python": (reference(Clock), {"env.vectorizer": "sync"}),
    "workers": (reference(Clock), {"env.vectorizer": "async", "env.is_limit": True}),
    "several agents": (reference(Pair), {"env.vectorizer": "sync"}),
    **{
        mode: (reference(gymnasiums_own), {"env.mode": mode})
        for mode in ("SameStep", "NextStep", "Disabled")
    },
}


def rollouts_of(trainer):
    trainer.start()
    rollouts, update = [], trainer.learner.update

    def kept(rollout, fraction):
        rollouts.append((rollout.obs[:, :-1, :, STEP].copy(), rollout.active[:, :-1].copy()))
        return update(rollout, fraction)

    trainer.learner.update = kept
    while not trainer.stop_reason:
        trainer.run_epoch()
    return rollouts


@pytest.mark.parametrize(("env", "settings"), FORMS.values(), ids=FORMS)
def test_a_rollout_comes_to_show_every_part_of_an_episode(build_trainer, env, settings):
    trainer = build_trainer(env, RUN | settings | {"vec.num_threads": 2})
    rollouts = rollouts_of(trainer)
    for steps, active in rollouts[-5:]:
        seen = steps[active]
        assert len(seen) > 0.95 * 256 and len(set(seen // (LENGTH / 4))) >= 3
    log = trainer.log()
    assert (log["env/score"], log["env/episode_length"]) == (LENGTH, LENGTH)


@pytest.mark.parametrize("make", [gymnasiums_own, Clocks, Blind, WithoutOptions, recorded])
def test_a_cut_episode_counts_in_no_score(make):
    logs = []
    puffer.train(make, RUN | {"log_interval": 1}, callback=logs.append)
    assert {log.get("env/score", LENGTH) for log in logs} == {LENGTH}
    assert logs[-1]["episodes"] >= 3 * 32
    assert puffer.evaluate(episodes=5)["score"] == LENGTH


def test_no_env_waits_where_a_rollout_shows_half_an_episode():
    summary = puffer.train(PROBE, RUN | {"env.max_steps": 16})
    assert summary["agent_steps"] == 256 * summary["epoch"]


def test_each_task_is_played_whole_once_in_each_epoch():
    tasks = {"tasks.all.source": "seeds:0..99", "tasks.all.max_epochs": 2, "trace_episodes": True}
    settings = SMALL | tasks | {"env.max_steps": LENGTH, "train.total_timesteps": 10**6}
    summary = puffer.train(PROBE, settings, run_dir="run")
    played = sorted((x["epoch"], x["task"], x["length"]) for x in rows_of("run/episodes.jsonl"))
    first = played[0][0]
    assert played == [(first + epoch, task, LENGTH) for epoch in (0, 1) for task in range(100)]
    assert summary["agent_steps"] == 200 * LENGTH


def test_a_resume_takes_up_the_waiting():
    settings = RUN | KEEP_ALL | {"env.max_steps": LENGTH, "env.second_arm": 2}
    trained(PROBE, settings, run_dir="run")
    expected = weights_of("run")
    rewind("run", 16)
    assert trained(None, {"vec.num_threads": 2, "vec.num_buffers": 2}, resume="run") == expected


def test_workers_do_not_change_who_waits():
    hosts = ({"env.vectorizer": "sync"}, {"env.vectorizer": "workers", "vec.num_threads": 3})
    alone, in_workers = (trained(Clock, RUN | each) for each in hosts)
    assert alone == in_workers
