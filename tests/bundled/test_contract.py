"""What holds for every bundled env."""

import contextlib

import gymnasium
import numpy as np
import pytest
from support import as_array, random_actions, record, trajectory

import puffer
from puffer.envs.vector.contract import Contract, NotApplicable
from puffer.envs.vector.library import EnvLibrary

pytestmark = pytest.mark.parametrize("name", puffer.env_names())


@pytest.mark.usefixtures("isa")
def test_threads_and_buffers_do_not_change_trajectories(name):
    expected = record(name, num_envs=137, num_threads=1, max_steps=25)
    assert record(name, num_envs=137, num_threads=3, max_steps=25) == expected
    assert (
        record(name, split=True, num_envs=137, num_threads=2, num_buffers=5, max_steps=25)
        == expected
    )


def test_a_seeded_reset_and_a_snapshot_both_replay(name):
    with puffer.make(name, num_envs=19, seed=1) as envs:
        envs.reset()
        trajectory(envs)
        snapshot, expected = envs.snapshot(), trajectory(envs)
        first = as_array(envs.reset(seed=0)[0]).tobytes()
        assert (first, trajectory(envs)) == record(name, num_envs=19)
        envs.restore(snapshot)
        assert trajectory(envs) == expected


@pytest.mark.parametrize("autoreset", ["same_step", "next_step"])
def test_it_stays_in_its_spaces_and_logs_what_it_flags(name, autoreset):
    rng, flags = np.random.default_rng(0), 0
    with puffer.make(name, num_envs=9, max_steps=150, autoreset=autoreset) as envs:
        space = gymnasium.spaces.flatten_space(envs.single_observation_space)
        envs.reset()
        for _ in range(310):
            obs, rewards, terminated, truncated, _ = envs.step(random_actions(envs, rng))
            rows = as_array(obs).reshape(len(rewards), -1)
            assert np.all((space.low <= rows) & (rows <= space.high)) and np.isfinite(rewards).all()
            flags += np.count_nonzero(terminated | truncated)
        log = envs.log()
    assert log["n"] == flags and 0 <= log["perf"] <= 1 and "score" in log


def test_a_resting_env_keeps_its_state(name):
    rng = np.random.default_rng(0)
    with puffer.make(name, num_envs=5, max_steps=2, autoreset="disabled") as envs:
        envs.reset()
        ended = [envs.step(random_actions(envs, rng))[0].copy() for _ in range(4)]
    assert np.array_equal(ended[1], ended[3])


def test_any_parameter_at_an_extreme_runs_or_is_named(name):
    for key, parameter in EnvLibrary(name).parameters.items():
        extremes = {0, -1, 10**12, parameter.low, min(parameter.high, 3000)}
        for value in extremes if parameter.kind is not str else ["\n?"]:
            try:
                record(name, steps=3, num_envs=2, num_threads=1, **{key: value})
            except (ValueError, TypeError) as error:
                assert key in str(error)


def test_it_draws_a_picture_that_moves(name):
    with puffer.make(name, num_envs=2) as envs:
        envs.reset()
        first = envs.render(1)
        trajectory(envs, steps=7)
        assert first.dtype == np.uint8 and first.shape[2] == 3
        assert not np.array_equal(envs.render(1), first)


@pytest.mark.usefixtures("isa")
def test_it_passes_what_puffer_check_asks(name):
    for title, check in Contract(EnvLibrary(name), {}).checks().items():
        with contextlib.suppress(NotApplicable):
            assert check() is None, title
