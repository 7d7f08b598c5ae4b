"""A C env whose observation and action are in parts."""

import math

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from support import KEEP_ALL, MEDLEY, SMALL, rewind, trained, weights_of

import puffer
from puffer.adapters.gymnasium import PufferEnv, PufferVectorEnv
from puffer.envs.vector.contract import Contract
from puffer.envs.vector.library import EnvLibrary
from puffer.errors import BadInput
from puffer.spaces import Angle

FAULTS = [
    *["leave obs_shape and obs_type alone"] * 2,
    "late: obs_parts has a gap before it",
    "each of obs_parts needs a name",
    "each of obs_parts needs a shape",
    "taken: .* a 0 before its end",
    r"1 to 2\^24 elements",
    "its slots and its fields",
    "unknown obs_type",
    "two parts named lights",
    "letters, digits and underscores, not 'last action'",
    "every slot of things alike",
    "leave the other action fields alone",
    "action_parts has a gap",
    *["needs a dimension, and all may have 64"] * 2,
    "push: its low bound is above its high one",
    "aim: .* must be one turn",
    "1 to 65,536",
    "unknown action_type",
    "two parts named tool",
    "cannot be masked",
    "an angle must be one of action_parts",
    "more entries than action_dims",
    *["to mix choices and boxes, set action_parts"] * 2,
]


@pytest.mark.parametrize(("fault", "message"), list(enumerate(FAULTS, 1)))
def test_a_spec_that_contradicts_itself_is_refused(fault, message):
    with pytest.raises(BadInput, match=message):
        puffer.make(MEDLEY, 1, fault=fault)


def test_each_part_has_its_own_type_and_place():
    actions = {"gear": [0, 2, 2], "push": [[1], [3], [9]], "aim": [[0.5]] * 3, "tool": [3, 0, 1]}
    with puffer.make(MEDLEY, 3, max_steps=1) as envs:
        assert envs.single_action_space == spaces.Dict(
            gear=spaces.Discrete(3), push=spaces.Box(2, 6), aim=Angle(), tool=spaces.Discrete(4)
        )
        obs, info = envs.reset()
        assert envs.single_observation_space.contains({k: x[2] for k, x in obs.items()})
        assert (obs["things"].any(2).sum(1) == obs["lights"][:, 1]).all()
        assert (info["action_mask"][:, 3:] == np.eye(4)[obs["lights"][:, 2]]).all()
        final = envs.step(actions)[4]["final_obs"]
        assert final["taken"].tolist() == [[0, 2, 0.5, 3], [2, 3, 0.5, 0], [2, 6, 0.5, 1]]
        assert final["tail"].dtype == np.uint8 and final["tail"].tolist() == [[201, 255]] * 3
        with pytest.raises(BadInput, match=r"whole number from 0 to 2, not 0\.5"):
            envs.step([[0.5, 3, 0, 0]] * 3)


def test_neither_padding_nor_one_byte_of_a_float_is_taken_for_unwritten():
    assert Contract(EnvLibrary(MEDLEY), {}).writes_everything() is None


def test_an_angle_from_outside_wraps():
    angles = np.array([3, 4, -4, 100, -7 * math.tau + 1])
    with puffer.make(MEDLEY, 5, max_steps=1) as envs:
        envs.reset()
        taken = envs.step([[0, 3, each, 0] for each in angles])[4]["final_obs"]["taken"]
        assert taken[:, 2] == pytest.approx(np.angle(np.exp(1j * angles)), abs=1e-5)


def test_an_experts_angle_wraps_and_its_whole_action_is_learned():
    settings = SMALL | {"train.imitate": "expert", "train.total_timesteps": 30_000}
    settings |= {"train.imitate_share": 1}
    policy = puffer.load_policy(puffer.train(MEDLEY, settings)["run_dir"])
    obs, info = PufferEnv(MEDLEY).reset(seed=0)
    action, _ = policy.act(obs, mask=info["action_mask"], greedy=True)
    assert [action["gear"], *action["push"], *action["aim"]] == pytest.approx([2, 5, -1], abs=0.3)


def test_a_policy_acts_in_gymnasiums_loops():
    policy = puffer.load_policy(puffer.train(MEDLEY, SMALL)["run_dir"])
    env = gymnasium.wrappers.PassiveEnvChecker(PufferEnv(MEDLEY))
    for seed in range(10):
        obs, info = env.reset(seed=seed)
        tool, mask = obs["lights"][2], info["action_mask"]
        action, _ = policy.act(obs, mask=mask)
        assert env.action_space.contains(action) and action["gear"] != 1
        assert action["tool"] == env.action_space.sample(mask)["tool"] == tool
        assert env.step(action)[0]["taken"] == pytest.approx(np.hstack([*action.values()]))
    envs = PufferVectorEnv(MEDLEY, 9)
    obs, info = envs.reset(seed=0)
    actions, _ = policy.act(obs, mask=info["action_mask"])
    following = envs.step(actions)[0]
    assert envs.observation_space.contains(following)
    assert (following["taken"][:, 3] == obs["lights"][:, 2]).all()


@pytest.mark.parametrize("backend", ["native", "torch"])
def test_a_resume_with_other_threads_ends_as_an_undisturbed_run(backend):
    settings = SMALL | KEEP_ALL | {"train.backend": backend, "policy.network": "mingru"}
    settings |= {"vec.total_agents": 70, "vec.num_threads": 1}
    expected = trained(MEDLEY, settings, run_dir="run")
    rewind("run", 1)
    puffer.train(None, {"vec.num_threads": 3 if backend == "native" else 1}, resume="run")
    assert weights_of("run") == expected
