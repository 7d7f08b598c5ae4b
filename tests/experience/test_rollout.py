"""Values in a game of turns, where a rollout ends while one agent waits."""

import numpy as np
import pytest
import torch
from support import KEEP_ALL, QUIZ, SMALL, TURNS, plain_collector, rewind, trained

import puffer
from puffer._core.bindings import ALL_BUFFERS

SELF_PLAY = {"selfplay.enabled": True, "selfplay.pool_share": 0.25}


@pytest.mark.parametrize("self_play", [{}, SELF_PLAY], ids=["alone", "self-play"])
@pytest.mark.parametrize(
    ("mode", "horizon"),
    [
        *(("sync", horizon) for horizon in (2, 4, 32)),
        *(pytest.param(mode, 4, marks=pytest.mark.slow) for mode in ("fixed_lag", "window")),
    ],
)
@pytest.mark.parametrize(
    ("ending", "true"),
    # Without chance, agent 1 waits at the end of every rollout. With it, a move may end the game.
    [(0, [4, -4, 4, -4]), (0.5, [1.875, -2.75, 3.5, -4])],
)
def test_known_values_are_learned(ending, true, horizon, mode, self_play):
    settings = {"env.ending": ending, "train.horizon": horizon, "collector.mode": mode}
    settings |= {"train.gamma": 1, "train.normalize_rewards": False, "train.minibatch_size": 256}
    settings |= {"policy.hidden_size": 16, "policy.num_layers": 1, "train.learning_rate": 0.01}
    puffer.train(
        TURNS,
        settings | self_play | {"train.total_timesteps": 500_000, "policy.critic": "separate"},
    )
    values = puffer.load_policy()(torch.eye(4))[1]
    # A window's batches depend on timing, so its noise is new in every run.
    np.testing.assert_allclose(values.detach(), true, atol=0.15 if mode == "window" else 0.05)


def actions_and_pay(collector, version, rollouts):
    """For each agent, its actions in order, and all that it has earned."""
    rollout, actions, earned = collector.new_rollout(), {}, 0
    for _ in range(rollouts):
        collector.collect(rollout, version)
        earned += rollout.rewards.sum(dtype=float)
        for at in map(tuple, np.argwhere(rollout.active[:, :-1])):
            step = rollout.obs[at].tobytes(), rollout.actions[at].item(), rollout.log_probs[at]
            actions.setdefault((at[0], at[2]), []).append(step)
    return actions, earned


@pytest.mark.parametrize("horizon", [1, 3])
def test_every_action_and_reward_is_learned_from_once(build_trainer, horizon):
    settings = SMALL | {"env.agents": 2, "env.idle": 0.6, "train.horizon": horizon}
    plain, moving = build_trainer(QUIZ, settings), build_trainer(QUIZ, settings)
    played, paid = actions_and_pay(plain_collector(plain), plain.learner.version, 21)
    moving.batch.start()
    collector = moving.make_collector(ALL_BUFFERS)
    learned, counted = actions_and_pay(collector, moving.learner.version, 21)
    held = collector.carried.pending.arrays
    for agent, actions in played.items():
        assert learned[agent] == actions[: len(actions) - held["active"][agent]]
    assert held["active"].any() and counted + held["rewards"][held["active"]].sum() == paid


@pytest.mark.parametrize(
    "collector", [{}, {"train.collector": "stepped"}, {"train.acting_device": "cpu:0"}]
)
@pytest.mark.parametrize("horizon", [1, 3])
def test_a_moved_action_has_the_memory_that_it_was_taken_with(build_trainer, collector, horizon):
    settings = {"env.agents": 2, "env.idle": 0.5, "policy.network": "lstm"}
    settings |= {"train.horizon": horizon, "train.normalize_rewards": False}
    trainer = build_trainer(QUIZ, SMALL | settings | collector)
    trainer.start()
    for _ in range(8):
        rollout = trainer.feed.next_rollout()
        recorded = rollout.values[rollout.active]
        trainer.learner.backend.reassess(rollout)
        np.testing.assert_allclose(rollout.values[rollout.active], recorded, atol=1e-5)
    assert np.ptp(recorded) > 0.01


@pytest.mark.parametrize("mode", ["sync", "fixed_lag"])
def test_held_actions_survive_a_resume_and_any_threads(mode):
    settings = SMALL | KEEP_ALL | {"policy.network": "mingru", "collector.mode": mode}
    whole = trained(TURNS, settings | {"vec.num_threads": 1}, run_dir="run")
    rewind("run", 3)
    assert trained(None, {"vec.num_threads": 3}, resume="run") == whole
