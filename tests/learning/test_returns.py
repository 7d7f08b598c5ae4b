"""One factor scales all rewards, whatever the horizon, and follows the policy."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from support import PROBE, QUIZ, SMALL, epochs, plain_collector, reference

import puffer
from puffer.algorithms.ppo import Ppo
from puffer.algorithms.sac.learner import Sac
from puffer.learning.returns import RewardScaler


@pytest.mark.parametrize("blocks", [None, [1, 0, 1, 1]], ids=["each block once", "a window's"])
def test_the_sums_of_rewards_match_their_definition(build_trainer, blocks):
    settings = {"env.agents": 2, "env.idle": 0.3, "env.max_steps": 5, "vec.total_agents": 64}
    trainer = build_trainer(QUIZ, SMALL | settings | {"vec.num_threads": 3})
    collector, rng = plain_collector(trainer), np.random.default_rng(0)
    rollout = collector.new_rollout()
    rollout.blocks[:] = blocks or rollout.blocks
    carried, so_far = np.zeros((2, len(rollout), rollout.shape.rows))
    for _ in range(2):
        collector.collect(rollout, trainer.learner.version)
        rollout.rewards[:] = rng.normal(size=rollout.rewards.shape) * (1 + 20 * rollout.truncated)
        rewards, counted = np.clip(3.0 * rollout.rewards, -2, 2), []
        ended, sizes = rollout.terminated | rollout.truncated, abs(rollout.rewards)
        for segment, t in np.ndindex(rewards.shape[:2]):
            own = so_far[rollout.blocks[segment]]
            own += rewards[segment, t]
            counted += own[rollout.active[segment, t]].tolist()
            own *= 0.45 * ~ended[segment, t]
        verdicts = sizes[rollout.truncated] > 4 * sizes.sum() / len(counted)
        assert 0 < verdicts.sum() < len(verdicts)
        returns = [len(counted), np.square(counted).sum(), abs(rewards).max()]
        paid = [sizes.sum(), sizes[ended].sum(), len(verdicts), verdicts.sum()]
        given = trainer.batch.pool, (0.9, 0.5, 3, 2), rollout.blocks, carried
        assert rollout.core.sum_rewards(*given) == pytest.approx(returns + paid, rel=1e-5)


def scale_of(env, settings):
    return puffer.load_policy(puffer.train(env, settings)["run_dir"]).origin.reward_scale


def test_the_scale_does_not_depend_on_the_horizon():
    settings = SMALL | {"train.total_timesteps": 32 * 2048}
    scales = [scale_of(PROBE, settings | {"train.horizon": each}) for each in (8, 32, 256)]
    assert scales == pytest.approx([scales[0]] * 3, rel=0.01)


@pytest.mark.parametrize(("by", "expected"), [(Ppo.yardstick, 1), (Sac.yardstick, 1 / 3.3)])
def test_the_scale_follows_the_rewards_unless_they_are_replayed(build_trainer, by, expected):
    """A tenth of the run pays 10, and the rest 1."""
    trainer = build_trainer(PROBE, SMALL | {"env.terminate_at": 1})
    collector = plain_collector(trainer)
    collector.collect(rollout := collector.new_rollout(), trainer.learner.version)
    scaler = RewardScaler(trainer.batch, by)
    for reward in [10] * 10 + [1] * 90:
        rollout.rewards[rollout.active[:, :-1]] = reward
        scaler.add(rollout)
    assert scaler.scale == pytest.approx(expected, rel=0.01)


class Rarely(gymnasium.Env):
    """Pays 1 or 2, once in 500 steps."""

    observation_space, action_space = spaces.Box(0, 1), spaces.Box(0, 1)

    def reset(self, seed=None, options=None):
        self.now = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.now += 1
        ends = self.now == 500
        return np.zeros(1, np.float32), ends * (1 + (action[0] > 0.5)), ends, False, {}


@pytest.mark.parametrize("settings", [{}, {"train.algorithm": "sac", "sac.learning_starts": 4990}])
def test_rare_rewards_keep_their_sizes(build_trainer, settings):
    trainer = build_trainer(
        reference(Rarely), settings | {"vec.total_agents": 8, "train.total_timesteps": 5000}
    )
    trainer.start()
    list(epochs(trainer))
    small, large, unseen = trainer.learner.rewards.scaled(np.float32([1, 2, 20]))
    assert small > 3 and (large, unseen) == pytest.approx((2 * small, 20 * small))
