"""From the same state and action, the same next state as Gymnasium's."""

import gymnasium
import numpy as np
import pytest
from support import random_actions

import puffer
from puffer.envs.vector.library import EnvLibrary

# Gymnasium's id, and its state from an observation.
PEERS = {
    "cartpole": ("CartPole-v1", lambda obs: obs),
    "pendulum": ("Pendulum-v1", lambda obs: [np.arctan2(obs[1], obs[0]), obs[2]]),
    "acrobot": ("Acrobot-v1", lambda obs: [*np.arctan2(obs[[1, 3]], obs[[0, 2]]), *obs[4:]]),
    "mountaincar": ("MountainCar-v0", lambda obs: obs),
}

pytestmark = pytest.mark.parametrize("name", PEERS)


@pytest.mark.usefixtures("isa")
def test_steps_match(name):
    gym_id, state_of = PEERS[name]
    peer, rng = gymnasium.make(gym_id).unwrapped, np.random.default_rng(0)
    endings = 0
    with puffer.make(name, num_envs=11) as envs:
        obs, _ = envs.reset()
        for _ in range(250):
            before, actions = obs.astype(float), random_actions(envs, rng)
            if name in ("acrobot", "mountaincar"):  # pushing along with the motion reaches the goal
                actions[:6] = 2 * (obs[:6, -1] > 0)
            obs, rewards, terminated, truncated, info = envs.step(actions)
            after = np.where((terminated | truncated)[:, None], info["final_obs"], obs)
            for i in range(11):
                peer.reset()
                peer.state = np.array(state_of(before[i]))
                expected, reward, ended, _, _ = peer.step(actions[i])
                np.testing.assert_allclose(
                    after[i], expected, rtol=1e-5, atol=2e-5 if name == "acrobot" else 2e-6
                )
                assert (rewards[i], terminated[i]) == (pytest.approx(reward, abs=1e-5), ended)
                endings += ended
    assert endings or name == "pendulum"


def test_spaces_starts_and_time_limits_match(name):
    peer = gymnasium.make(PEERS[name][0])
    peer.reset(seed=0)
    starts = np.array([peer.reset()[0] for _ in range(2000)])
    with puffer.make(name, num_envs=2000) as envs:
        assert envs.single_observation_space == peer.observation_space
        assert envs.single_action_space == peer.action_space
        quantiles = [
            np.quantile(each, [0, 0.25, 0.75, 1], axis=0) for each in (envs.reset()[0], starts)
        ]
    assert np.all(np.abs(quantiles[0] - quantiles[1]) <= 0.06 * np.ptp(starts, axis=0) + 1e-6)
    assert EnvLibrary(name).configure({}).max_steps == peer.spec.max_episode_steps
