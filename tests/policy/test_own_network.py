"""A user's network that takes the observation's parts, and arguments of its own."""

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from support import MEDLEY, SMALL
from torch import nn

import puffer
from puffer.errors import BadInput

QUICK = {"vec.num_threads": 1, "vec.total_agents": 4, "train.horizon": 8}
QUICK |= {"train.total_timesteps": 64, "policy.hidden_size": 8}


class Pooling(nn.Module):
    takes_parts = True

    def __init__(self, shapes, hidden_size, num_layers, heads, act="relu"):
        super().__init__()
        self.built, self.layer = (shapes, heads, act), nn.Linear(shapes["things"][1], heads)

    def forward(self, parts):
        self.given = parts
        return torch.cat([self.layer(parts["things"]).sum(1), parts["lights"]], 1)


def test_it_gets_its_parts_by_name_and_its_arguments():
    settings = SMALL | {"policy.network": Pooling, "policy.arguments": "heads=4, act='gelu'"}
    run = puffer.train(MEDLEY, settings)["run_dir"]
    puffer.train(None, {"train.total_timesteps": 2304}, resume=run)
    policy, shapes = puffer.load_policy(run), {"lights": (3,), "taken": (4,), "things": (5, 3)}
    assert policy.trunk.built == (shapes | {"tail": (2,)}, 4, "gelu")
    with puffer.make(MEDLEY, 16) as envs:
        obs, info = envs.reset()
        policy.act(obs, mask=info["action_mask"])
    things, held = policy.trunk.given["things"].numpy(), obs["things"].any(2)
    assert not things[~held].any(), "an empty slot stays so"
    np.testing.assert_allclose(things[held], 1.5 * (obs["things"][held] - 11), atol=0.2)


@pytest.mark.parametrize(
    ("network", "arguments", "message"),
    [
        (Pooling, "heads=print(4)", "policy.arguments must read like"),
        (Pooling, "4", "policy.arguments must read like"),
        (Pooling, "heads=4, tails=2", "tails"),
        ("mlp", "heads=4", "policy.arguments needs a network of your own"),
    ],
)
def test_wrong_arguments_are_refused(network, arguments, message):
    with pytest.raises(BadInput, match=message):
        puffer.train(MEDLEY, SMALL | {"policy.network": network, "policy.arguments": arguments})


class Words(gymnasium.Env):
    observation_space = spaces.Dict(word=spaces.Box(0, 99, (1,), int), at=spaces.Box(0.5, 90))
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return {
            "word": self.np_random.integers(100, size=1),
            "at": 1 + self.np_random.random(1),
        }, {}

    def step(self, action):
        return self.reset()[0], 0.0, True, False, {}


class Reading(nn.Embedding):
    takes_parts = True

    def __init__(self, shapes, hidden_size, num_layers):
        super().__init__(100, hidden_size)

    def forward(self, parts):
        self.given = parts
        return super().forward(parts["word"][:, 0].long()) + parts["at"]


def test_ids_beside_normalized_numbers_reach_it_whole_after_a_warm_start_too():
    puffer.train(Words, QUICK | {"policy.network": Reading}, run_dir="first")
    puffer.train(
        Words, QUICK | {"policy.network": Reading, "base.load_model_path": "first"}, run_dir="warm"
    )
    for run in "first", "warm":
        (policy := puffer.load_policy(run)).act({"word": [77], "at": [90]})
        assert {name: x.item() for name, x in policy.trunk.given.items()} == {"word": 77, "at": 10}
