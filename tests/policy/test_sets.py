"""The encoder of things in no order."""

import gymnasium
import numpy as np
import pytest
import torch
from exported import compiled
from gymnasium import spaces
from oracle import Case
from support import ENVS, MEDLEY, SMALL, collected

import puffer
from puffer.errors import RunFailed

pytestmark = pytest.mark.usefixtures("one_torch_thread")

THINGS = slice(7, 22)  # among the medley's numbers


def test_the_order_and_the_slots_of_things_change_nothing(build_trainer):
    policy = puffer.load_policy(puffer.train(MEDLEY, SMALL)["run_dir"])
    net, weights = policy.architecture, policy.weights()
    weights["actor.weight"] *= 30
    policy.load(weights)
    plain, shuffled = (
        collected(build_trainer(MEDLEY, SMALL | {"env.shuffled": each}), weights)
        for each in (False, True)
    )
    for name in "values", "log_probs", "actions":
        np.testing.assert_allclose(getattr(shuffled, name), getattr(plain, name), atol=1e-4)
    obs, other = (net.as_numbers(each.obs[each.active]) for each in (plain, shuffled))
    counts = obs[:, 1]
    assert {0, 5} <= set(counts) and (obs != other)[counts > 0, THINGS].any(1).all()
    values, act = plain.values[plain.active], compiled(net, weights, "-O0")[1]
    expected = np.hstack([x.reshape(len(obs), -1) for x in greedy(policy, obs)])
    for each in obs, other:
        np.testing.assert_allclose(policy(torch.tensor(each))[1].detach(), values, atol=1e-4)
        np.testing.assert_allclose(act(each, None, np.zeros((len(obs), 0)))[0], expected, atol=1e-3)


def greedy(policy, obs):
    return policy.act(obs, mask=np.ones(7), greedy=True)[0].values()


def test_an_empty_set_gives_nothing_and_every_slot_of_a_full_one_counts(build_trainer):
    case = Case.of(build_trainer(MEDLEY, SMALL))
    case.check_gradient()
    rollout = case.rollout
    things = case.architecture.by_name(rollout.obs)["things"]

    def values(weights):
        case.oracle_with(weights).reassess(rollout)
        expected = rollout.values[rollout.active]
        if weights is case.weights:
            case.native.reassess(rollout)
            np.testing.assert_allclose(rollout.values[rollout.active], expected, atol=1e-4)
        return expected

    things[:] = 0
    moved = {name: x + 1 if ".set." in name else x for name, x in case.weights.items()}
    assert (values(case.weights) == values(moved)).all()
    things[:] = case.rng.normal(size=things.shape)
    for slot in range(5):
        before, things[..., slot, :] = values(case.weights), things[..., slot, :] + 1
        assert (values(case.weights) != before).all()


@pytest.mark.parametrize("normalize", [True, "auto"])
def test_all_slots_share_statistics_that_leave_out_the_empty_ones(normalize):
    """Its fields are uniform from 10 to 12."""
    run = puffer.train(MEDLEY, SMALL | {"train.normalize_obs": normalize})["run_dir"]
    weights = puffer.load_policy(run).weights()
    for name, expected in ("obs_offset", 11), ("obs_scale", 3 / 2):
        slots = weights[name][THINGS].reshape(5, 3)
        assert (slots == slots[0]).all() and slots[0] == pytest.approx(expected, abs=0.08)


def hits(**settings):
    copying = {"train.imitate": "expert", "train.imitate_share": 1, "train.replay_ratio": 1}
    run = puffer.train(ENVS / "marksman.c", copying | {"train.total_timesteps": 80_000} | settings)
    return puffer.evaluate(run["run_dir"], greedy=True, episodes=1000)["score"]


def test_attention_reads_one_things_field():
    assert hits() > max(0.75, hits(**{"policy.attention": False}) + 0.05)


def test_a_copy_takes_the_likelier_of_two_aims_and_not_their_mean():
    """That mean hits only the one target in a thousand that is near the corner."""
    assert hits(**{"env.fickle": 0.25}) > 0.6


class Growing(gymnasium.Env):
    observation_space = spaces.Dict(crowd=spaces.Sequence(spaces.Discrete(2)))
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.crowd = ()
        return {"crowd": ()}, {}

    def step(self, action):
        self.crowd += (0,)
        return {"crowd": self.crowd}, 0.0, len(self.crowd) == 4, False, {}


def test_too_many_things_name_the_setting():
    settings = {"vec.num_threads": 1, "vec.total_agents": 2, "train.total_timesteps": 64}
    with pytest.raises(RunFailed, match=r"has 4 things, and 3 slots: raise policy\.set_slots"):
        puffer.train(Growing, settings | {"policy.set_slots": 3})
    policy = puffer.load_policy(
        puffer.train(Growing, settings | {"policy.set_slots": 4})["run_dir"]
    )
    assert all(policy.act({"crowd": (1,) * count})[0] in (0, 1) for count in range(5))
    with pytest.raises(ValueError, match=r"has 5 things, and 4 slots"):
        policy.act({"crowd": (1,) * 5})


def test_trained_weights_take_more_slots():
    settings = {"vec.num_threads": 1, "vec.total_agents": 2, "train.total_timesteps": 64}
    first = puffer.train(Growing, settings | {"policy.set_slots": 4, "policy.set_size": 8})
    again = {"load_model_path": first["run_dir"], "train.learning_rate": 0, "policy.set_slots": 9}
    narrow, wide = (
        puffer.load_policy(each["run_dir"])
        for each in (first, puffer.train(Growing, settings | again))
    )
    seen = {"crowd": (0, 1, 1)}
    np.testing.assert_allclose(wide.probabilities(seen)[0], narrow.probabilities(seen)[0], 1e-6)
    assert wide.act({"crowd": (1,) * 9})[0] in (0, 1)
    with pytest.raises(RunFailed, match="and 3 slots"):
        puffer.evaluate(first["run_dir"], settings={"policy.set_slots": 3})
