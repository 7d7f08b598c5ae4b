import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from gymnasium.vector import AutoresetMode
from gymnasium.wrappers import vector as wrappers
from support import MASKED_QUIZ

import puffer
from puffer.adapters.gymnasium import PufferEnv, PufferVectorEnv

NAMES = [name for name in puffer.env_names() if name not in ("connect4", "leduc", "snake", "tag")]


def make_vec(name="cartpole", num_envs=3, **options):
    return gymnasium.make_vec(f"puffer.adapters.gymnasium:puffer/{name}-v0", num_envs, **options)


@pytest.mark.filterwarnings("ignore:.*(infinity|symmetric and normalized)")
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", NAMES)
def test_gymnasiums_checker_passes(name):
    check_env(gymnasium.make(f"puffer/{name}-v0", render_mode="rgb_array").unwrapped)


@pytest.mark.parametrize("name", NAMES)
def test_gymnasiums_vector_wrappers_work(name):
    envs = wrappers.RecordEpisodeStatistics(make_vec(name, max_episode_steps=5))
    envs = wrappers.NormalizeReward(
        wrappers.NormalizeObservation(wrappers.FlattenObservation(envs))
    )
    envs = wrappers.DictInfoToList(envs)
    envs.reset(seed=0)
    envs.action_space.seed(0)
    infos = [info for _ in range(12) for info in envs.step(envs.action_space.sample())[4]]
    lengths = [info["episode"]["l"] for info in infos if "episode" in info]
    assert len(lengths) >= 6 and max(lengths) <= 5


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("name", ["cartpole", "g2048", "pendulum"])
def test_it_steps_as_gymnasiums_own_vectorizer_does(name, mode):
    ours = make_vec(name, autoreset_mode=mode, max_steps=13)
    theirs = make_vec(
        name, vectorization_mode="sync", vector_kwargs={"autoreset_mode": mode}, max_steps=13
    )
    assert ours.metadata["autoreset_mode"] is mode and ours.action_space == theirs.action_space
    results = [[envs.reset(seed=[4, 9, 2])] for envs in (ours, theirs)]
    ours.action_space.seed(0)
    for _ in range(40):
        actions = ours.action_space.sample()
        for envs, seen in zip((ours, theirs), results, strict=True):
            seen.append(envs.step(actions))
            if mode is AutoresetMode.DISABLED and (ended := seen[-1][2] | seen[-1][3]).any():
                seen.append(envs.reset(options={"reset_mask": ended})[:1])
    for mine, expected in zip(*results, strict=True):  # compared last, so arrays must be fresh
        for value, wanted in zip(mine, expected, strict=True):
            for key in (
                {"final_obs", "_final_obs", "action_mask"} & set(wanted)
                if isinstance(wanted, dict)
                else ()
            ):
                np.testing.assert_equal(list(value[key]), list(wanted[key]))
            assert isinstance(wanted, dict) or np.array_equal(value, wanted)


def test_seeds_may_be_absent_or_left_out_of_a_list():
    assert not np.array_equal(make_vec().reset()[0], make_vec().reset()[0])
    first, second = (make_vec().reset(seed=[5, None, 0])[0] for _ in range(2))
    assert (first == second).all(axis=1).tolist() == [True, False, True]


def test_masks_are_what_sample_takes():
    env = PufferEnv(MASKED_QUIZ, dims=2)
    mask = env.reset()[1]["action_mask"]
    assert all(2 not in env.action_space.sample(mask) for _ in range(50))
    assert make_vec("g2048").reset()[1]["action_mask"].dtype == np.int8


def test_it_renders_each_env():
    envs = make_vec(render_mode="rgb_array")
    envs.reset()
    assert [frame.shape for frame in envs.render()] == [(288, 576, 3)] * 3


def test_several_agents_are_sent_to_pettingzoo():
    assert "puffer/snake-v0" not in gymnasium.registry
    with pytest.raises(ValueError, match="pettingzoo"):
        PufferVectorEnv("snake")
