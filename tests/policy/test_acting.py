"""What a loaded policy takes, and what it refuses."""

import numpy as np
import pytest
from support import MASKED_QUIZ, SMALL

import puffer
from puffer.errors import BadInput


def policy_and_start(env, settings=None):
    policy = puffer.load_policy(puffer.train(env, SMALL | (settings or {}))["run_dir"])
    with puffer.make(env, 6) as envs:
        return policy, *envs.reset()


@pytest.mark.parametrize("env", ["cartpole", "pendulum", "minatar_breakout"])
def test_one_observation_gets_its_own_action(env):
    policy, obs, _ = policy_and_start(env, {"policy.network": "lstm"})
    together, states = policy.act(obs, greedy=True)
    for row, each in enumerate(obs):
        action, state = policy.act(each, greedy=True)
        assert action.shape == together[row].shape
        assert isinstance(action, np.integer | np.ndarray) and np.isscalar((action * 2).sum())
        np.testing.assert_allclose(action, together[row].numpy(), atol=1e-5)
        np.testing.assert_allclose(state[0], states[row], atol=1e-5)
    assert policy(obs)[1].shape == (6,)


def test_probabilities_are_those_by_which_it_acts():
    policy, obs, info = policy_and_start(MASKED_QUIZ)
    mask = info["action_mask"][0]
    chances = policy.probabilities(obs[0], mask=mask).numpy()
    drawn = policy.act(obs[:1].repeat(20_000, 0), mask=mask)[0]
    np.testing.assert_allclose(np.bincount(drawn, minlength=len(mask)) / 20_000, chances, atol=0.02)
    assert not mask.all() and not chances[~mask].any()


def test_what_does_not_fit_is_refused():
    policy, obs, info = policy_and_start(MASKED_QUIZ)
    for given, mask, message in [
        (obs, None, "trained with an action mask"),
        (obs, info["action_mask"][:, :1], "mask must have shape"),
        (obs.T, info["action_mask"], r"must have shape \(7,\)"),
        ({"seen": obs}, info["action_mask"], "this is a dict"),
    ]:
        with pytest.raises(BadInput, match=message):
            policy.act(given, mask=mask)
