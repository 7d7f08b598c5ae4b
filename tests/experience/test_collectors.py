"""What the two collectors record, and the advantages that follow from it."""

import math

import numpy as np
import pytest
from support import ACTION, MASKED_QUIZ, PROBE, QUIZ, STEP, collected

from puffer.experience import choice


@pytest.fixture
def collect(build_trainer):
    def collect(env, settings, weights=None, rollouts=1):
        trainer = build_trainer(env, {"vec.total_agents": 16, "train.horizon": 8} | settings)
        first = dict(trainer.learner.backend.weights())
        for name, value in (weights or {}).items():
            first[name][:] = value
        return trainer.batch, collected(trainer, first, rollouts)

    return collect


def advantages_of(batch, rollout, gamma, gae_lambda, scale=1, clip=math.inf):
    advantages, sums = np.empty_like(rollout.rewards), np.empty((len(rollout), 5))
    rollout.core.estimate_advantages(batch.pool, gamma, gae_lambda, scale, clip, advantages, sums)
    assert sums[:, 0].sum() == rollout.active[:, :-1].sum()
    return advantages


def decide_in_torch(monkeypatch):
    """As for a device other than the CPU."""
    monkeypatch.setattr(choice, "obstacle_to_c", lambda *_: "a test")


@pytest.fixture(params=["fused", "stepped", "torch"])
def either(request, monkeypatch):
    if request.param == "torch":
        decide_in_torch(monkeypatch)
    return {"train.collector": request.param.replace("torch", "stepped")}


def test_an_action_lines_up_with_the_observation_before_it(collect, either):
    _, rollout = collect(PROBE, either | {"env.second_arm": 5}, rollouts=2)
    assert np.all(range(8, 17) == rollout.obs[0, :, :, STEP].T)
    assert np.array_equal(rollout.obs[:, 1:, :, ACTION], rollout.actions[..., 0])
    assert np.array_equal(rollout.rewards, np.where(rollout.actions[..., 0], 5, 1))


@pytest.mark.parametrize(
    ("ending", "error"),
    [
        ({"env.max_steps": 3}, 0),
        ({"env.terminate_at": 3}, -9),
        ({"env.max_steps": 3, "env.terminate_at": 3}, -9),
    ],
)
def test_only_a_time_limit_bootstraps(collect, either, ending, error):
    batch, rollout = collect(PROBE, either | ending, {"critic.weight": 0, "critic.bias": 10})
    rollout.values[:, 3] = 1000  # the next episode's first value
    assert advantages_of(batch, rollout, 0.9, 1)[0, 2] == pytest.approx(error, abs=1e-5)


def test_every_truncation_keeps_its_own_final_observation(collect, either):
    _, rollout = collect(PROBE, either | {"env.max_steps": 3})
    assert rollout.truncated[0, :, 0].nonzero()[0].tolist() == [2, 5]
    assert np.array_equal(rollout.final_obs[0, :2, :, ACTION], rollout.actions[0, [2, 5], :, 0])


def test_the_last_step_of_a_rollout_teaches(collect, either):
    batch, rollout = collect(PROBE, either, {"critic.weight": 0})
    rollout.rewards[:, :7] = 0
    assert np.all(advantages_of(batch, rollout, 1, 1) == 1)


@pytest.mark.usefixtures("kernel_isa")
def test_advantages_match_their_definition_when_agents_idle(collect):
    batch, rollout = collect(QUIZ, {"env.agents": 2, "env.idle": 0.3, "train.horizon": 21})
    actual = advantages_of(batch, rollout, 0.9, 0.8, scale=3, clip=2)[0]
    for row in range(16):
        active, values = rollout.active[0, :, row], rollout.values[0, :, row].astype(float)
        turns, following = [*np.flatnonzero(active[:-1]), 21], 0
        for start, end in zip(turns[-2::-1], turns[:0:-1], strict=True):
            earned, future = 0, values[end] + 0.8 * following
            for t in range(start, end):
                earned += min(3 * rollout.rewards[0, t, row], 2)
                if rollout.terminated[0, t, row] or rollout.truncated[0, t, row]:
                    future = rollout.final_values[0, t, row] * rollout.truncated[0, t, row]
                    break
            following = earned + 0.9 * future - values[start]
            assert actual[start, row] == pytest.approx(following, abs=1e-4)
        assert not actual[~active[:-1], row].any()


@pytest.mark.parametrize("network", ["mlp", "mingru", "lstm"])
@pytest.mark.parametrize(("env", "continuous"), [(MASKED_QUIZ, False), (QUIZ, True)])
@pytest.mark.parametrize("decider", ["c", "torch"])
def test_the_collectors_agree(collect, monkeypatch, network, env, continuous, decider):
    settings = {"policy.network": network, "env.continuous": continuous, "env.dims": 2}
    settings |= {"vec.total_agents": 57, "vec.num_buffers": 3, "env.agents": 3, "env.idle": 0.2}
    settings["train.precision"] = "float32" if decider == "torch" else "auto"
    _, fused = collect(env, settings, rollouts=2)
    if decider == "torch":
        decide_in_torch(monkeypatch)
    _, stepped = collect(env, settings | {"train.collector": "stepped"}, rollouts=2)
    assert np.array_equal(fused.active, stepped.active) and np.allclose(fused.logs, stepped.logs)
    for name in ("obs", "values", "actions", "log_probs", "rewards", "truncated", "masks"):
        ours, theirs = fused.arrays[name], stepped.arrays[name]
        active = fused.active[:, : ours.shape[1]]
        np.testing.assert_allclose(
            ours[active], theirs[active], atol=1e-5 * (decider == "torch"), err_msg=name
        )
    np.testing.assert_allclose(
        fused.initial_state[:, :12], stepped.initial_state[:, :12], atol=1e-5
    )


MANY = {"vec.total_agents": 1024, "train.horizon": 64}


@pytest.mark.usefixtures("kernel_isa")
def test_actions_follow_their_probabilities_independently(collect):
    chances = [0.2, 0.5, 0.3]
    _, rollout = collect(PROBE, MANY, {"actor.weight": 0, "actor.bias": np.log(chances)})
    actions = rollout.actions[..., 0]
    assert np.bincount(actions.ravel()) / actions.size == pytest.approx(chances, abs=0.008)
    for axis in range(3):
        assert abs(np.corrcoef(actions.ravel(), np.roll(actions, 1, axis).ravel())[0, 1]) < 0.015


@pytest.mark.usefixtures("kernel_isa")
def test_continuous_actions_are_gaussian(collect):
    weights = {"actor.weight": 0, "actor.bias": [1, -2], "log_std": np.log([0.5, 3])}
    _, rollout = collect(QUIZ, MANY | {"env.continuous": True, "env.dims": 2}, weights)
    z = (rollout.actions.reshape(-1, 2) - [1, -2]) / [0.5, 3]
    assert np.abs(z.mean(0)).max() < 0.015 and np.allclose(np.cov(z.T), np.eye(2), atol=0.02)
    assert np.mean(np.abs(z) > 2) == pytest.approx(0.0455, abs=0.003)


def test_a_masked_action_is_never_sampled(collect, either):
    _, rollout = collect(MASKED_QUIZ, either | MANY, {"actor.bias": [0, 0, 50]})
    assert set(rollout.actions.ravel()) == {0, 1}
