"""A loaded policy takes what its env gives, and gives what its env takes."""

import functools

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.vector.utils import batch_space, concatenate, create_empty_array, iterate
from pettingzoo import ParallelEnv

import puffer

SEEN = []  # by the envs of this process, with the action that followed
QUICK = {"vec.num_threads": 1, "vec.total_agents": 8, "train.total_timesteps": 1024}
NESTED = spaces.Dict(
    goal=spaces.Box(-1, 1, (2,)),
    more=spaces.Tuple([spaces.Discrete(3, start=2), spaces.Dict({7: spaces.MultiBinary(2)})]),
)
PAIRS = {
    "dict, tuple": (NESTED, spaces.Tuple([spaces.Discrete(2, start=-1), spaces.MultiBinary(2)])),
    "discrete, dict": (
        spaces.Discrete(5, start=1),
        spaces.Dict(move=spaces.MultiDiscrete([2, 3]), dial=spaces.Box(-3, 4, (2,), np.int8)),
    ),
    "several, boxes": (
        spaces.MultiDiscrete([2, 3]),
        spaces.Dict(arm=spaces.Box(0.1, 0.3, (2, 2), np.float64), grip=spaces.Box(-5, 5)),
    ),
    "box, whole box": (spaces.Box(0, 1, (2, 3)), spaces.Box(-10, 10, (1,), np.int64)),
    "box, discrete": (spaces.Box(0, 1, (4,)), spaces.Discrete(3)),
}


class Recording(gymnasium.Env):
    def __init__(self, pair):
        self.observation_space, self.action_space = PAIRS[pair]

    def reset(self, *, seed=None, options=None):
        if seed is not None:
            self.observation_space.seed(seed)
        self.obs = self.observation_space.sample()
        return self.obs, {}

    def step(self, action):
        assert self.action_space.contains(action), action
        SEEN.append((self.obs, action))
        return self.obs, 1.0, True, False, {}


@pytest.mark.parametrize("pair", PAIRS)
def test_act_gives_the_env_what_evaluation_gave_it(pair):
    observations, actions = PAIRS[pair]
    flat = functools.partial(spaces.flatten, actions)
    run = puffer.train(functools.partial(Recording, pair), QUICK)["run_dir"]
    SEEN.clear()
    puffer.evaluate(run, episodes=8, greedy=True, env=functools.partial(Recording, pair))
    policy, (seen, taken) = puffer.load_policy(run), zip(*SEEN[-8:], strict=True)
    for obs, action in zip(seen, taken, strict=True):
        own, _ = policy.act(obs, greedy=True)
        assert actions.contains(own)
        assert flat(own) == pytest.approx(flat(action), abs=1e-5)
    batch = concatenate(observations, seen, create_empty_array(observations, 8))
    chosen, _ = policy.act(batch, greedy=True)
    as_numpy = torch.utils._pytree.tree_map(np.asarray, chosen)
    for own, action in zip(iterate(batch_space(actions, 8), as_numpy), taken, strict=True):
        assert flat(own) == pytest.approx(flat(action), abs=1e-5)


@pytest.mark.parametrize(
    ("obs", "message"),
    [
        ({"goal": [0, 0]}, r"obs\['more'\]\[0\]"),
        ({"goal": [0, 0, 0], "more": (2, {7: [0, 1]})}, r"obs\['goal'\] has the shape \(3,\)"),
        ({"goal": [0, 0], "more": (5, {7: [0, 1]})}, "holds 5, outside its space of 2 to 4"),
        ({"goal": np.eye(2), "more": ([2], {7: [[0, 1]]})}, "in a batch like the rest"),
    ],
)
def test_an_observation_of_another_space_is_refused_by_its_part(obs, message):
    run = puffer.train(functools.partial(Recording, "dict, tuple"), QUICK)["run_dir"]
    with pytest.raises(ValueError, match=message):
        puffer.load_policy(run).act(obs)


class OneWay(gymnasium.Env):
    observation_space = spaces.Dict(x=spaces.Box(0, 1), action_mask=spaces.MultiBinary(4))
    action_space = spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.obs = {"x": np.float32([0]), "action_mask": np.eye(4)[self.np_random.integers(4)]}
        return self.obs, {}

    def step(self, action):
        return self.obs, 0.0, True, False, {}


def test_the_mask_in_an_observation_is_obeyed():
    policy = puffer.load_policy(puffer.train(OneWay, QUICK)["run_dir"])
    batch = {"x": np.zeros((4, 1)), "action_mask": np.eye(4)}
    assert policy.act(batch)[0].tolist() == [0, 1, 2, 3]
    assert policy.probabilities({"x": [0], "action_mask": [0, 0, 1, 0]}).tolist() == [0, 0, 1, 0]


class Unlike(ParallelEnv):
    metadata, possible_agents = {}, ["big", "small"]

    def observation_space(self, agent):
        return spaces.Box(0, 1, (3,)) if agent == "big" else spaces.Dict(at=spaces.Discrete(2))

    def action_space(self, agent):
        return spaces.Discrete(9) if agent == "big" else spaces.Discrete(2, start=20)

    def reset(self, seed=None, options=None):
        self.agents = list(self.possible_agents)
        self.obs = {agent: self.observation_space(agent).sample() for agent in self.agents}
        return self.obs, {}

    def step(self, actions):
        SEEN.extend((agent, self.obs[agent], actions[agent]) for agent in self.agents)
        ended, self.agents = dict.fromkeys(self.agents, True), []
        paid = self.obs["big"][0]  # with one sum in every game, it would be played against chance
        return self.obs, dict.fromkeys(ended, paid), ended, {}, {}


def test_each_kind_of_agent_acts_in_its_own_spaces():
    run = puffer.train(Unlike, QUICK | {"policy.sharing": "all"})["run_dir"]
    puffer.evaluate(run, episodes=8, greedy=True)
    policy = puffer.load_policy(run)
    for agent, obs, action in SEEN[-8:]:
        assert policy.act(obs, greedy=True, agent=agent)[0] == action
    assert {policy.act({"at": 1}, agent="small")[0] for _ in range(50)} == {20, 21}
    with pytest.raises(ValueError, match="agent="):
        policy.act({"at": 1})
    with pytest.raises(ValueError, match="one of big, small"):
        policy.act({"at": 1}, agent="middling")


class Prize(gymnasium.Env):
    observation_space, action_space = spaces.Discrete(2), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.kind = self.np_random.integers(2)
        return self.kind, {}

    def step(self, action):
        return self.kind, [200.0, 500.0][self.kind], True, False, {}


@pytest.mark.parametrize("settings", [{}, {"train.reward_scale": 0.004}])
def test_a_value_is_in_the_units_of_the_rewards(settings):
    settings |= {"vec.num_threads": 1, "train.total_timesteps": 40_000}
    policy = puffer.load_policy(puffer.train(Prize, settings)["run_dir"])
    assert [policy.value(0), policy.value(1)] == pytest.approx([200, 500], rel=0.05)
