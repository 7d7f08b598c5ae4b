"""A stack of frames is one picture, whose channels are those of all its frames."""

import gymnasium
import numpy as np
import pytest
import torch
from exported import compiled
from gymnasium import spaces
from oracle import Case
from support import SMALL, reference

from puffer.policy.module import loaded_policy

FRAMES, HEIGHT, WIDTH, COLOURS = 4, 17, 19, 3
LAST, FIRST = (FRAMES, HEIGHT, WIDTH, COLOURS), (FRAMES, COLOURS, HEIGHT, WIDTH)
PLANES = FRAMES * COLOURS, HEIGHT, WIDTH
SETTINGS = SMALL | {"vec.total_agents": 8, "env.vectorizer": "sync", "train.precision": "float32"}

pytestmark = pytest.mark.usefixtures("one_torch_thread")


class Camera(gymnasium.Env):
    action_space = spaces.Box(-1, 1, (2,))

    def __init__(self, shape, is_part=False):
        picture = spaces.Box(0, 255, tuple(shape), np.uint8, seed=0)
        parts = spaces.Dict(speed=spaces.Box(0, 1), view=picture, seed=0)
        self.observation_space = parts if is_part else picture

    def reset(self, *, seed=None, options=None):
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.observation_space.sample(), float(action[0]), False, False, {}


@pytest.mark.parametrize("shape", [LAST, FIRST])
def test_a_stack_acts_as_its_channels_side_by_side_would(build_trainer, shape):
    stack, whole = (
        build_trainer(reference(Camera), SETTINGS | {"env.shape": list(x)}) for x in (shape, PLANES)
    )
    rng = np.random.default_rng(0)
    weights = {
        name: array if "obs_" in name else array + rng.normal(0, 0.05, array.shape).astype("f")
        for name, array in whole.learner.version.weights.items()
    }
    obs = rng.integers(256, size=(5, *shape)).astype("f")
    planes = (np.moveaxis(obs, -1, 2) if shape == LAST else obs).reshape(5, *PLANES)
    expected = loaded_policy(whole.architecture, weights).act(planes, greedy=True)[0]
    assert torch.unique(expected).numel() > 5
    found = loaded_policy(stack.architecture, weights).act(obs, greedy=True)[0]
    np.testing.assert_allclose(found, expected, atol=1e-5)
    _, in_header = compiled(stack.architecture, weights)
    np.testing.assert_allclose(in_header(obs, None, np.zeros((5, 0), "f"))[0], expected, atol=1e-4)


@pytest.mark.parametrize("is_part", [False, True])
def test_the_kernels_read_a_stack_as_torch_does(build_trainer, is_part):
    settings = SETTINGS | {"env.shape": list(LAST), "env.is_part": is_part}
    case = Case.of(build_trainer(reference(Camera), settings))
    assert case.architecture.encoders[-1].kind == "conv"
    case.check_outputs()
