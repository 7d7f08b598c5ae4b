"""Resets, time limits, seeds and logs, as VecEnv shows them."""

import numpy as np
import pytest
from support import ENV, EPISODE, PROBE, QUIZ, RANDOM, STEP, random_actions, record, trajectory

import puffer


def five_steps(**options):
    with puffer.make(PROBE, **options) as envs:
        envs.reset()
        rows = []
        for _ in range(5):
            obs, reward, terminated, truncated, info = envs.step([0])
            rows.append(
                (obs[0, STEP], reward[0], terminated[0], truncated[0], info["final_obs"][0, STEP])
            )
    return [[int(value) for value in column] for column in zip(*rows, strict=True)]


def test_same_step_resets_at_once_and_keeps_the_final_observation():
    steps, rewards, terminated, truncated, final = five_steps(max_steps=3)
    assert (steps, rewards) == ([1, 2, 0, 1, 2], [1] * 5)
    assert (terminated, truncated, final[2]) == ([0] * 5, [0, 0, 1, 0, 0], 3)


def test_next_step_spends_an_unpaid_step_on_the_reset():
    steps, rewards, _, truncated, _ = five_steps(max_steps=3, autoreset="next_step")
    assert (steps, rewards, truncated) == ([1, 2, 3, 0, 1], [1, 1, 1, 0, 1], [0, 0, 1, 0, 0])


def test_without_autoreset_an_ended_env_waits():
    steps, rewards, _, truncated, _ = five_steps(max_steps=3, autoreset="disabled")
    assert (steps, rewards, truncated) == ([1, 2, 3, 3, 3], [1, 1, 1, 0, 0], [0, 0, 1, 0, 0])


def test_an_ending_on_the_last_allowed_step_is_a_termination():
    _, _, terminated, truncated, _ = five_steps(max_steps=3, terminate_at=3)
    assert (terminated, truncated) == ([0, 0, 1, 0, 0], [0] * 5)


@pytest.mark.parametrize("autoreset", ["same_step", "next_step", "disabled"])
@pytest.mark.parametrize(
    "env",
    [
        {"env": PROBE, "odd_terminate_at": 3, "max_steps": 7},
        {"env": QUIZ, "agents": 3, "idle": 0.3},
    ],
)
def test_the_log_holds_exactly_the_flagged_episodes(env, autoreset):
    rng, flags, earned, finished = np.random.default_rng(0), 0, 0, 0
    with puffer.make(num_envs=37, autoreset=autoreset, **env) as envs:
        envs.reset()
        assert envs.log() == {}
        for _ in range(30):
            _, rewards, terminated, truncated, _ = envs.step(random_actions(envs, rng))
            ended, earned = terminated | truncated, earned + rewards
            flags, finished = flags + ended.sum(), finished + earned[ended].sum()
            earned[ended] = 0
        log = envs.log()
        assert log["n"] == flags > 0
        assert log["episode_return"] == log["score"] == pytest.approx(finished / flags)
        assert envs.log() == {}


def test_a_seeded_reset_replays_as_a_new_instance_does():
    options = {"num_envs": 21, "max_steps": 7, "autoreset": "next_step"}
    with puffer.make(PROBE, seed=9, **options) as envs:
        envs.reset()
        for _ in range(15):
            envs.step(np.ones(21, int))
        replay = envs.reset(seed=4)[0].tobytes(), trajectory(envs)
    assert replay == record(PROBE, seed=4, **options)


def test_an_unseeded_reset_goes_on_with_the_streams():
    with puffer.make(PROBE, num_envs=4) as envs:
        first = envs.reset()[0].copy()
        assert not np.any(envs.reset()[0][:, RANDOM] == first[:, RANDOM])


@pytest.mark.parametrize("seed", [None, 5])
def test_a_partial_reset_leaves_the_others_alone(seed):
    mask = np.arange(37) % 3 == 0
    with (
        puffer.make(PROBE, 37, max_steps=6) as envs,
        puffer.make(PROBE, 37, max_steps=6) as control,
    ):
        for each in (envs, control):
            each.reset()
            each.step(np.ones(37, int))
        obs, _ = envs.reset(seed=seed, mask=mask)
        assert np.array_equal(obs[:, STEP], ~mask) and np.array_equal(obs[:, EPISODE], mask)
        for _ in range(12):
            ours, theirs = (each.step(np.ones(37, int)) for each in (envs, control))
            assert all(np.array_equal(ours[i][~mask], theirs[i][~mask]) for i in range(4))


def test_no_two_seeds_share_a_stream():
    starts = []
    for seed in (0, 1, 2, 2**64 - 1):
        with puffer.make("cartpole", num_envs=500, seed=seed) as envs:
            starts += map(bytes, envs.reset()[0])
    assert len(set(starts)) == 2000


def test_each_of_a_list_of_seeds_plays_as_a_single_env():
    with puffer.make("cartpole", num_envs=3) as envs, puffer.make("cartpole") as single:
        obs, _ = envs.reset(seed=[7, 3, 7])
        assert np.array_equal(obs, [single.reset(seed=seed)[0][0].copy() for seed in (7, 3, 7)])


@pytest.mark.parametrize(("threads", "buffers"), [(2, 2), (3, 7), (4, 1), (1, 3)])
@pytest.mark.parametrize("split", [False, True])
def test_threads_buffers_and_delays_change_nothing(threads, buffers, split):
    options = {"num_envs": 137, "max_steps": 9, "odd_terminate_at": 4}
    expected = record(PROBE, num_threads=1, **options)
    assert (
        record(PROBE, split, num_threads=threads, num_buffers=buffers, jitter_us=100, **options)
        == expected
    )


def test_rows_are_in_env_order():
    with puffer.make(PROBE, num_envs=20) as envs:
        assert envs.reset()[0][:, ENV].tolist() == [*range(16), *range(4)]
