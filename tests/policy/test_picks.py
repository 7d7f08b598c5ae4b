"""Choices among the rows of a set or the cells of a grid."""

import json
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import safetensors.numpy
import torch
from gymnasium import spaces
from oracle import Case
from support import (
    ENVS,
    KEEP_ALL,
    SMALL,
    collected,
    configure,
    reference,
    rewind,
    trained,
    weights_of,
)

import puffer
from puffer.algorithms.imitation.loss import ImitationLoss, ImitationNumbers
from puffer.cli.export import export_command
from puffer.envs.python.contract import PythonContract
from puffer.envs.vector.contract import Contract, NotApplicable
from puffer.envs.vector.library import EnvLibrary
from puffer.errors import BadInput, RunFailed
from puffer.learning.backend import Term
from puffer.policy.module import loaded_policy
from puffer.spaces import Pick
from puffer.store.checkpoints import read_weights

pytestmark = pytest.mark.usefixtures("one_torch_thread")

AUCTION, GEARS = str(ENVS / "auction.c"), 2
FLOOR = {"env.on_floor": True, "policy.encoders": "lots:conv", "policy.conv_padding": True}
FLOOR |= {"policy.conv_channels": [5]}
CASES = {
    "declared": {"env.slots": 70, "policy.set_size": 11},
    "several, masked": {"env.each": 3, "env.others": 2, "env.masks": True, "policy.set_size": 20},
    "found": {"env.declared": False, "env.each": 2, "env.others": 1, "policy.network": "mingru"}
    | {"policy.attention": False},
    "cells": FLOOR | {"env.each": 2, "env.masks": True, "policy.critic": "separate"},
    "found cells": FLOOR | {"env.declared": False, "env.others": 1, "policy.activation": "gelu"},
}


@pytest.mark.usefixtures("kernel_isa")
@pytest.mark.parametrize("name", CASES)
def test_the_kernels_match_the_oracle(build_trainer, name):
    case = Case.of(build_trainer(AUCTION, SMALL | CASES[name]))
    assert len(case.architecture.pointers) == {"found": 4, "found cells": 2}.get(name, 1)
    case.check_outputs()
    case.check_gradient()
    case.check_steps()


def test_imitation_leaves_out_empty_slots(build_trainer):
    case = Case.of(build_trainer(AUCTION, SMALL))
    rollout, held = case.rollout, lots_in(case.architecture, case.rollout.obs[:, :-1])
    targets = rollout.actions.copy()
    targets[..., 1] = case.rng.integers(6, size=held.shape[:-1])
    assert not np.take_along_axis(held, targets[..., 1:2].astype(int), -1).all()
    loss = ImitationLoss(targets, np.ones_like(rollout.rewards), ImitationNumbers(1, 0.3))
    rows, *_, cost = case.check_gradient(terms=[Term(rollout, [*case.terms()[0].losses, loss])])
    assert cost / rows < 100  # an empty slot's would be 1e8


def lots_in(net, obs):
    return net.by_name(obs)["lots"].any(-1)


def test_shuffling_the_rows_shuffles_the_picks_and_nothing_else(build_trainer):
    own = SMALL | {"env.each": 2, "env.others": 1, "policy.network": "lstm"}
    case = Case.of(build_trainer(AUCTION, own))
    net, policy = case.architecture, loaded_policy(case.architecture, case.weights)
    obs = case.rollout.obs[case.rollout.active]
    obs = obs[lots_in(net, obs).any(1)]
    order, moved = case.rng.permutation(6), obs.copy()
    net.by_name(moved)["lots"][:] = net.by_name(obs)["lots"][:, order]
    picks = GEARS + np.arange(12).reshape(6, 2)[order].ravel()
    (outputs, values, _), after = (policy(torch.tensor(x)) for x in (obs, moved))
    assert outputs[:, picks].softmax(1).amax(1).std() > 0.05
    torch.testing.assert_close(after[:2], (outputs[:, [0, 1, *picks, 14, 15]], values))

    plain, backwards = (
        collected(build_trainer(AUCTION, own | {"env.shuffled": each}), case.weights)
        for each in (False, True)
    )
    np.testing.assert_allclose(backwards.values, plain.values, atol=1e-4)
    np.testing.assert_allclose(backwards.actions[..., ::2], plain.actions[..., ::2], atol=1e-4)


def test_a_new_policy_picks_evenly_among_the_slots_that_are_held(build_trainer):
    trainer = build_trainer(AUCTION, SMALL)
    net, rollout = trainer.architecture, collected(trainer)
    obs = rollout.obs[:, :-1][rollout.active[:, :-1]]
    held, picks = lots_in(net, obs), rollout.actions[rollout.active[:, :-1]][:, 1].astype(int)
    assert {0, 1, 6} <= set(held.sum(1))
    possible = held | ~held.any(1, keepdims=True)
    assert possible[np.arange(len(obs)), picks].all()
    chances = loaded_policy(net, trainer.learner.version.weights).probabilities(
        obs, mask=np.ones(8)
    )
    np.testing.assert_allclose(chances[:, GEARS:], possible / possible.sum(1, keepdims=True), 0.1)


def test_an_empty_slot_stays_below_logits_that_have_drifted_far(build_trainer):
    trainer = build_trainer(AUCTION, SMALL)
    weights = dict(trainer.learner.version.weights)
    weights["trunk.picks.1.0.bias"] = weights["trunk.picks.1.0.bias"] - 1e5
    rollout = collected(trainer, weights)
    held = lots_in(trainer.architecture, rollout.obs[:, :-1])
    taken = np.take_along_axis(held, rollout.actions[..., 1:2].astype(int), -1)[..., 0]
    assert (taken == held.any(-1))[rollout.active[:, :-1]].all()


def test_a_file_whose_pick_overruns_its_choice_is_refused():
    about, weights = read_weights(
        Path(puffer.train(AUCTION, SMALL)["run_dir"], "policy.safetensors")
    )
    about["architecture"]["picks"][0]["each"] = 9
    safetensors.numpy.save_file(weights, "edited.safetensors", {"puffer": json.dumps(about)})
    with pytest.raises(BadInput, match=r"each=9\) does not fit the spaces"):
        puffer.load_policy("edited.safetensors")


def score_of(run, **settings):
    settings = {f"env.{key}": value for key, value in settings.items()}
    return puffer.evaluate(run, episodes=200, greedy=True, settings=settings)["score"]


def test_picks_are_learned_from_rewards_and_ordinary_logits_cannot_tell_the_slots_apart():
    budget = {"train.total_timesteps": 30_000, "policy.hidden_size": 16, "vec.num_threads": 1}
    runs = [{}, {"env.declared": False}, {"policy.picks": "none"}]
    declared, found, control = (puffer.train(AUCTION, budget | x)["run_dir"] for x in runs)
    assert score_of(declared) > 0.85 and score_of(found) > 0.85 and score_of(control) < 0.5
    assert score_of(declared, slots=11) > 0.75


def test_a_run_that_picks_repeats_exactly():
    own = SMALL | KEEP_ALL | CASES["several, masked"]
    whole = trained(AUCTION, own | {"vec.num_threads": 1}, run_dir="run")
    assert whole == trained(AUCTION, own | {"vec.num_threads": 3})
    rewind("run", 3)
    puffer.train(resume="run")
    assert weights_of("run") == whole


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"env.fault": 1}, "lot: a pick must name one of obs_parts"),
        ({"env.fault": 2}, "lot: a pick must name one of obs_parts"),
        ({"env.fault": 3}, "lot: a pick needs a set, or a grid"),
        ({"env.fault": 4}, r"grid's cells;.* is \(2, 6, 7\), so give 12 or 42, and not 6$"),
        (
            {"env.fault": 4, "env.slots": 42, "policy.conv_layout": "channels_last"},
            r"conv_layout = channels_last gives lots \(2, 6, 7\) 12 cells.* picks among 42: set",
        ),
        ({"env.fault": 6, "env.on_floor": True}, r"number of cells.*\(3, 4, 2\), so give 8 or 12$"),
        ({"env.fault": 7}, "rows must be all of a set's slots.* give 7, and not 6$"),
        ({"policy.encoder": "grid"}, r"grid needs cells.*lots \(6, 2\) \(a set\)"),
        ({"env.fault": 5}, "team blind picks among lots, which it does not see"),
        ({"env.each": 0}, "at least 1 choice for each row or cell"),
        ({"env.others": -1}, "0 or more others"),
        ({"env.each": 99999}, "lot: a choice must be among 1 to 65,536"),
        ({"policy.encoder": "linear"}, "among 6 rows or cells of lots.*policy.picks = none"),
        ({"policy.critic_only_inputs": 12}, "the actor has no features for each"),
    ],
)
def test_a_pick_that_cannot_be_is_refused(settings, message):
    with pytest.raises(BadInput, match=message):
        puffer.train(AUCTION, SMALL | settings)


class Queue(gymnasium.Env):
    """It fails if a job that is not there is picked."""

    observation_space = spaces.Dict(
        jobs=spaces.Sequence(spaces.Box(0, 1, (2,))), clock=spaces.Box(0, 1, (3,))
    )

    def __init__(self, rows=4, among="jobs"):
        self.action_space = Pick(rows, among)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        count = 1 + self.np_random.integers(self.action_space.n)
        self.jobs = self.np_random.random((count, 2), "f")
        return {"jobs": tuple(self.jobs), "clock": np.zeros(3, "f")}, {}

    def step(self, action):
        pay = float(self.jobs[action][0])
        return self.reset()[0], pay, True, False, {}


TINY = {"vec.num_threads": 1, "vec.total_agents": 2, "train.total_timesteps": 128}


@pytest.mark.parametrize("backend", ["native", "torch"])
def test_a_pick_alone_needs_no_other_logits_and_takes_more_things(backend):
    run = puffer.train(Queue, TINY | {"train.backend": backend})["run_dir"]
    assert not [name for name in weights_of(run) if name.startswith("actor.")]
    assert 0 < score_of(run, rows=9) < 1
    again = {"load_model_path": run, "env.rows": 9, "train.learning_rate": 0}
    narrow, wide = map(puffer.load_policy, (run, puffer.train(Queue, TINY | again)["run_dir"]))
    seen = Queue().reset(seed=0)[0]
    np.testing.assert_allclose(wide.probabilities(seen)[:4], narrow.probabilities(seen), 1e-5)
    with pytest.raises(ValueError, match=r"5 things, and 4 slots.*a Pick .* raise its rows"):
        narrow.act(seen | {"jobs": (np.zeros(2, "f"),) * 5})


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"env.among": "job"}, "among 'job', and the observation has the parts jobs, clock"),
        ({"env.among": "clock"}, r"needs as many rows or cells, and clock .* shape \(3,\)"),
        ({"env.rows": 0}, "rows must be a whole number from 1, not 0"),
    ],
)
def test_a_wrong_pick_in_python_is_refused(settings, message):
    with pytest.raises((BadInput, RunFailed), match=message):
        puffer.train(Queue, TINY | settings)


@pytest.mark.parametrize(("cells", "is_first"), [(12, False), (42, True)])
def test_the_number_of_cells_tells_where_a_c_grids_channels_are(build_trainer, cells, is_first):
    net = build_trainer(AUCTION, SMALL | {"env.fault": 4, "env.slots": cells}).architecture
    assert (net.action_sizes[1], net.encoders[1].channels_first) == (cells, is_first)


def test_a_teacher_may_pick_an_empty_slot_only_where_nothing_else_is_allowed():
    """Where there are no lots, its expert picks the first."""
    taught = SMALL | {"train.imitate": "expert", "env.each": 2}
    assert puffer.train(AUCTION, taught)["loss/imitation"] > 0
    with pytest.raises(BadInput, match="expert of auction picks slot 0 of lots, which is empty"):
        puffer.train(AUCTION, taught | {"env.others": 1})
    obs, masks = np.zeros((2, 13)), np.ones((2, 8), bool)
    obs[:, :3], masks[1, GEARS] = [[1, 1, 1], [-1, 1, 2]], False
    shown = {"observations": obs, "actions": [[0, 0, 0], [0, 3, 0]]}
    np.savez("masked.npz", **shown, action_masks=masks)
    assert puffer.train(AUCTION, SMALL | {"train.imitate": "masked.npz", "env.fault": 6})
    np.savez("free.npz", **shown)
    with pytest.raises(BadInput, match=r"free\.npz picks slot 3 of lots, which is empty"):
        puffer.train(AUCTION, SMALL | {"train.imitate": "free.npz"})


class Advised(Queue):
    def __init__(self, beyond=0):
        super().__init__()
        self.beyond = beyond

    def reset(self, **given):
        obs, _ = super().reset(**given)
        return obs, {"expert_action": min(len(self.jobs) - 1 + self.beyond, 3)}

    def step(self, action):
        obs, info = self.reset()
        return obs, 0.0, True, False, info


def test_the_check_finds_an_expert_that_picks_an_empty_slot():
    def in_c(others):
        return Contract(EnvLibrary(AUCTION), {"each": 2, "others": others}).has_sound_expert()

    def in_python(env, settings=None):
        checks = PythonContract(configure(env, settings), lambda: None).checks()
        return checks["steps"]() or checks["its expert keeps the rules"]()

    assert in_c(0) is None and "it picks slot 0 of lots, which is empty" in in_c(1)
    assert in_python(reference(Advised)) is None
    assert "of jobs, which is empty" in in_python(reference(Advised), {"env.beyond": 1})
    with pytest.raises(NotApplicable, match="it has no expert"):
        in_python("gym:CartPole-v1")


@pytest.mark.parametrize("slots", [9, 64])
def test_an_export_takes_more_rows(slots):
    run = puffer.train(Queue, TINY)["run_dir"]
    assert not export_command([run, "--out=wide.h", f"--policy.set-slots={slots}"])
    assert f"jobs [{slots}, 3]" in Path("wide.h").read_text()


class Shelves(Queue):
    observation_space = spaces.Dict(
        {**Queue.observation_space, "spare": spaces.Sequence(spaces.Box(0, 1, (1,)))}
    )

    def reset(self, **given):
        return super().reset(**given)[0] | {"spare": ()}, {}


def test_an_export_tells_of_slots_that_it_takes_away_or_cannot_give(caplog):
    shelves = puffer.train(Shelves, TINY | {"policy.set_slots": 12})["run_dir"]
    floor = puffer.train(AUCTION, SMALL | {"env.on_floor": True})["run_dir"]
    for run, slots, notices in (
        (shelves, 12, []),
        (shelves, 9, ["leaves spare with 9 slots, of the 12 that it was trained with"]),
        (floor, 20, ["does not apply to lots: a grid keeps the shape (3, 4, 2) of training"]),
    ):
        caplog.clear()
        assert not export_command([run, f"--policy.set-slots={slots}"])
        assert caplog.messages == [f"policy.set_slots {each}" for each in notices]
    assert "12 cells of lots, counted line by line:\n//   it is the cell's number" in header_of(
        floor
    )


def header_of(run):
    assert not export_command([run])
    return Path("policy.h").read_text()


def test_a_header_says_what_a_picks_number_means():
    run = puffer.train(AUCTION, SMALL | {"env.each": 3, "env.others": 2})["run_dir"]
    assert (
        "// actions[1] picks among the 6 rows of lots:\n"
        "//   row * 3 + j does the j-th of 3 things with that row\n"
        "//   the other choices come last, from 18 to 19\n"
    ) in header_of(run)


def test_a_warm_start_that_would_lose_layers_names_the_setting():
    again = SMALL | {"load_model_path": puffer.train(AUCTION, SMALL)["run_dir"]}
    for key, now, then in ("policy.picks", "none", "auto"), ("policy.attention", False, "true"):
        with pytest.raises(BadInput, match=f"with {key} = {then} .* --{key}={then}, or") as why:
            puffer.train(AUCTION, again | {key: now})
        assert "trunk" not in str(why.value)


def test_a_c_envs_pick_is_one_in_gymnasium_too():
    with puffer.make(AUCTION, 1, each=2, others=1) as envs:
        pick = envs.single_action_space["lot"]
    assert (pick.rows, pick.among, pick.each, pick.n) == (6, "lots", 2, 13)
