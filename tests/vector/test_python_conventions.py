"""Python envs as people write them: each is read rightly, or refused by name."""

import itertools
import multiprocessing
import signal
import subprocess
from pathlib import Path

import gymnasium
import numpy as np
import pettingzoo
import pytest
from gymnasium import spaces
from gymnasium.vector import SyncVectorEnv
from pettingzoo.utils.conversions import parallel_to_aec
from support import SMALL, cli, python

import puffer
from puffer.errors import BadInput, RunFailed

SYNC, WORKERS = (SMALL | {"env.vectorizer": each} for each in ("sync", "workers"))


class Plain(gymnasium.Env):
    observation_space, action_space = spaces.Box(0, 1, (2,)), spaces.Discrete(3)
    obs, reward = np.zeros(2, "f"), 1.0

    def reset(self, *, seed=None, options=None):
        return self.obs, {}

    def step(self, action):
        return self.obs, self.reward, True, False, {}


def plain_but(**members):
    return type("Changed", (Plain,), members)


class Guarded(Plain):
    """It pays for the one choice that its mask forbids."""

    def action_masks(self):
        return [True, False, True]

    def step(self, action):
        return self.obs, float(action == 1), True, False, {}


@pytest.mark.parametrize(
    "make",
    [
        Guarded,
        lambda: gymnasium.wrappers.TimeLimit(Guarded(), 5),
        lambda num_envs: SyncVectorEnv([Guarded] * num_envs),
    ],
)
def test_a_mask_from_a_method_is_obeyed_unless_that_is_turned_off(make, caplog):
    caplog.set_level("INFO", "puffer")
    assert puffer.train(make, SMALL)["env/score"] == 0
    assert caplog.text.count("obeys the env's action mask") == 1
    assert puffer.train(make, SMALL | {"train.obey_masks": False})["env/score"] > 0.2


def test_a_reward_may_be_an_array_of_one_number():
    assert puffer.train(plain_but(reward=np.float32([2])), SYNC)["env/score"] == 2


def test_a_reward_and_a_flag_for_each_player_are_the_teams():
    def step(self, action):
        self.steps = getattr(self, "steps", 0) % 3 + 1
        return self.obs, [1, 2], [self.steps > 1, self.steps > 2], [False, False], {}

    team = plain_but(action_space=spaces.Tuple([spaces.Discrete(2)] * 2), step=step)
    assert puffer.train(team, SYNC)["env/score"] == 9


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"reward": np.zeros(2)}, "a reward must be one number"),
        ({"reward": None}, "a reward must be one number"),
        ({"obs": np.zeros(1)}, r"has the shape \(1,\), and its space \(2,\)"),
        (
            {"observation_space": spaces.Box(0, 255, (2,), np.uint8), "obs": np.full(2, 0.5)},
            "is of uint8",
        ),
        ({"reset": lambda self: self.obs}, "Changed has the old Gym"),
        ({"reset": lambda self, seed=None: self.obs}, "Changed has the old Gym"),
        ({"reset": lambda self: self.obs, "step_wait": None}, "is a Stable-Baselines3 VecEnv"),
        ({"step": lambda self, action: (self.obs, 0, True, {})}, "Changed has the old Gym"),
        ({"reset": lambda self, seed=None: (self.obs, None)}, "an info must be a dict, not None"),
        ({"step": lambda self, action: (self.obs, 0, False, False, [])}, "an info must be a dict"),
        ({"reward": {"a": 1}}, "a reward must be one number"),
        ({"step": lambda self, action: None}, r"step must return \(obs, .*, not None"),
        ({"step": lambda self, action: (self.obs, 0, self.obs, False, {})}, "one flag each"),
        ({"obs": None}, r"obs must be numbers, not \[None\]"),
        ({"action_space": None}, "has no action_space"),
        ({"action_space": [2, 3]}, "builtins.list, which is no space of Gymnasium"),
        ({"observation_space": lambda self, agent: None}, "no possible_agents"),
        ({"action_masks": lambda self: [0, 1]}, "its mask has 2 flags for 3 choices"),
        ({"action_masks": lambda self: [0, -np.inf, 0]}, "must be true where a choice is allowed"),
        ({"__init__": lambda self: [][0]}, r"IndexError(.|\n)*test_python_conventions\.py"),
    ],
)
def test_what_would_be_misread_is_named(members, message):
    with pytest.raises((BadInput, RunFailed), match=message):
        puffer.train(plain_but(**members), SYNC)


def test_new_wrappers_around_one_env_are_refused():
    shared = Plain()
    with pytest.raises(BadInput, match="not only a new wrapper"):
        puffer.train(lambda: gymnasium.wrappers.TimeLimit(shared, 5), SYNC)


class Tuned(Plain):
    def __init__(self, N=0, gain=1, max_steps=0):
        self.reward = N * gain + max_steps


gymnasium.register("Tuned-v0", Tuned, vector_entry_point=lambda num_envs, **_: other(num_envs))


def other(count):
    return SyncVectorEnv([plain_but(reward=-1.0)] * count)


@pytest.mark.parametrize("env", [Tuned, "gym:Tuned-v0"])
def test_capitals_and_a_limit_reach_the_constructor_and_survive_being_saved(env):
    settings = SMALL | {"env.N": 4, "env.Gain": 2, "env.max_steps": 100}
    assert puffer.train(env, settings, run_dir="run")["env/score"] == 108
    assert puffer.train(resume="run", settings={"train.total_timesteps": 4096})["env/score"] == 108
    assert puffer.evaluate("run", {"env.N": 5})["score"] == 110


def test_another_makers_vector_form_is_taken_only_by_name():
    assert puffer.train("gym:Tuned-v0", SMALL)["env/score"] == 0
    assert puffer.train("gym:Tuned-v0", SMALL | {"env.vectorizer": "vector"})["env/score"] == -1


class Pair:
    metadata, possible_agents = {}, ("ann", "bob")

    def observation_space(self, agent):
        return Plain.observation_space

    def action_space(self, agent):
        return Plain.action_space

    def each(self, value):
        return dict.fromkeys(self.possible_agents, value)


class Race(Pair, pettingzoo.ParallelEnv):
    """Ann ends at step 2 and stays listed: dead, or with `respawns` in a new life."""

    def __init__(self, respawns=False):
        self.respawns = respawns

    def reset(self, seed=None, options=None):
        self.agents, self.clock = list(self.possible_agents), 0
        return self.each(Plain.obs), self.each({})

    def step(self, actions):
        self.clock += 1
        ann = self.clock in (2, 5, 6, 7, 8) if self.respawns else self.clock >= 2
        ended = {"ann": ann or self.clock == 12, "bob": self.clock == 12}
        return self.each(Plain.obs), self.each(1), ended, self.each(False), self.each({})


def test_an_agent_that_has_ended_must_leave_or_start_a_new_life():
    with pytest.raises(BadInput, match="ann has ended, and must leave"):
        puffer.train(Race, SYNC)
    assert puffer.train(Race, SYNC | {"env.respawns": True})["episodes"]


class Latecomer(Pair, pettingzoo.ParallelEnv):
    """A step pays each agent 1, and Bob 5 as he joins. Only one of them has a mask."""

    render_mode = None

    def __init__(self, joins=2, masked="ann", since=0):
        self.joins, self.masked, self.since = joins, masked, since

    def seen(self, agents):
        mask = {"action_mask": np.int8([1, 0, 0])} if self.clock >= self.since else {}
        return dict.fromkeys(agents, Plain.obs), {
            a: mask if a == self.masked else {} for a in agents
        }

    def reset(self, seed=None, options=None):
        self.agents, self.clock = ["ann", "bob"] if self.joins == 0 else ["ann"], 0
        return self.seen(self.agents)

    def step(self, actions):
        assert self.clock < self.since or not actions.get(self.masked), "forbidden"
        self.clock += 1
        paid = dict.fromkeys(self.agents, 1) | ({"bob": 5} if self.clock == self.joins else {})
        self.agents, (obs, infos) = [] if self.clock == 6 else list(paid), self.seen(paid)
        return obs, paid, dict.fromkeys(paid, self.clock == 6), dict.fromkeys(paid, False), infos


JOININGS = [
    (0, "ann", 0, 6),
    (0, "bob", 0, 6),
    (2, "bob", 0, 9),
    (2, "ann", 3, 9),
    (6, "ann", 0, 5),
]


@pytest.mark.parametrize(  # PettingZoo cannot convert an env in which one joins only to end
    ("in_turns", "joins", "masked", "since", "bobs"),
    [*((False, *x) for x in JOININGS), *((True, *x) for x in JOININGS[:-1])],
)
def test_each_agent_gets_its_own_mask_and_its_pay_for_joining(in_turns, joins, masked, since, bobs):
    def make():
        env = Latecomer(joins, masked, since)
        return parallel_to_aec(env) if in_turns else env

    run = puffer.train(make, SYNC | {"train.total_timesteps": 512})["run_dir"]
    assert set(puffer.evaluate(run, episodes=8)["scores"]) == {6, bobs}


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"possible_agents": ("ann",)}, "'bob' is among its agents, and not among its possible"),
        ({"reset": lambda self, seed=None: {"ann": Plain.obs}}, r"must return \(observations, inf"),
        ({"step": lambda self, actions: ({}, {}, {}, {})}, "must return five dicts"),
        ({"seen": lambda self, agents: ({}, {})}, "gave no observation for it"),
        ({"action_space": Plain.action_space}, r"methods observation_space\(agent\)"),
    ],
)
def test_a_parallel_env_is_refused_by_its_cause(members, message):
    with pytest.raises((BadInput, RunFailed), match=message):
        puffer.train(type("Changed", (Latecomer,), members), SYNC)


class Lives(Race):
    """Its infos give each agent's score at the end of the game."""

    def step(self, actions):
        *result, infos = super().step(actions)
        return *result, self.each({"episode": {"r": 40}}) if self.clock == 12 else infos


def test_agents_may_report_their_whole_games():
    found = puffer.evaluate("random", {"env.respawns": True}, env=Lives, episodes=4)
    assert (found["scores"], found["episode_return"]) == ([40] * 4, 12)


class Round(Pair, pettingzoo.AECEnv):
    """Both move twice, and each move pays both 1. Only `last` shows that."""

    def observe(self, agent):
        return Plain.obs

    def reset(self, seed=None, options=None):
        self.agents, self.agent_selection, self.moves = list(self.possible_agents), "ann", 0
        self.rewards, self._cumulative_rewards, self.infos = map(self.each, (0, 0, {}))
        self.terminations, self.truncations = self.each(False), self.each(False)

    def step(self, action):
        if self.terminations[mover := self.agent_selection]:
            return self._was_dead_step(action)
        self._cumulative_rewards[mover], self.rewards = 0, self.each(1)
        self._accumulate_rewards()
        self._clear_rewards()
        self.moves += 1
        self.agent_selection = self.possible_agents[self.moves % 2]
        self.terminations = self.each(self.moves == 4)


def test_rewards_that_show_only_in_last_are_paid():
    assert puffer.train(Round, SYNC)["env/score"] == 4


def test_pettingzoo_takes_an_id():
    assert puffer.train("pettingzoo:classic/connect_four-v3", SYNC)["episodes"]


@pytest.mark.slow
def test_envpools_masks_are_obeyed_and_what_cannot_be_played_is_refused():
    run = puffer.train("envpool:Play2048-v1", SMALL)["run_dir"]
    assert puffer.evaluate(run, episodes=8)["episode_length"] > 60
    with pytest.raises(BadInput, match="several players"):
        puffer.train("envpool:TicTacToe-v1", SMALL)
    with pytest.raises(BadInput, match="batch_size"):
        puffer.train("envpool:CartPole-v1", SMALL | {"env.batch_size": 8})


class WithPrograms(Plain):
    def __init__(self):
        program = subprocess.Popen(["sleep", "5"])
        program.terminate()
        self.reward = float(program.wait() == -signal.SIGTERM)


def test_a_program_that_an_env_starts_in_a_worker_obeys_sigterm():
    assert puffer.train(WithPrograms, WORKERS | {"vec.total_agents": 2})["env/score"] == 1


def test_workers_start_inside_a_pools_worker():
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply(puffer.train, (Plain, WORKERS))["env/score"] == 1


def test_an_env_that_uses_torchs_threads_runs_in_a_worker():
    python("""
        import gymnasium, puffer, torch
        torch.set_num_threads(2)
        def make():
            torch.ones(100_000).sin()
            return gymnasium.make("CartPole-v1")
        settings = {"env.vectorizer": "workers", "train.total_timesteps": 1, "stall_timeout": 20}
        puffer.train(make, settings)
    """)


def test_evaluating_a_lambdas_run_elsewhere_points_to_env():
    puffer.train(lambda: Plain(), SMALL, run_dir="run")
    assert "as env=" in cli("eval", Path("run")).stderr


def test_the_one_env_with_a_wrong_observation_is_the_one_that_is_named():
    made = itertools.count(-2)  # two are made only to be looked at

    def make():
        return plain_but(obs=np.zeros(3 if next(made) == 5 else 2))()

    with pytest.raises(RunFailed, match=r"shape \(3,\), and its space \(2,\).*\(env 5\)"):
        puffer.train(make, SYNC)
