"""SAC's transitions, updates and actions, against their formulas in float64."""

import copy
import dataclasses
import itertools
import math
from statistics import NormalDist

import numpy as np
import pytest
import torch
from exported import in_onnx
from support import (
    ENVS,
    MASKED_QUIZ,
    QUIZ,
    collected,
)
from torch.distributions import Normal

from puffer._core.bindings import Pool
from puffer.algorithms.sac.critics import Critics, played_in
from puffer.algorithms.sac.in_torch import TorchUpdates
from puffer.algorithms.sac.updates import Batches, NativeUpdates, Steering
from puffer.learning.autograd import TorchBackend
from puffer.learning.backend import Step
from puffer.learning.native import NativeBackend
from puffer.learning.replay import Replay
from puffer.policy.layers import tensors_of
from puffer.policy.module import loaded_policy, run_heads
from puffer.policy.packing import packing_of

pytestmark = pytest.mark.usefixtures("one_torch_thread")

SMALL = {"train.algorithm": "sac", "train.total_timesteps": 320, "vec.total_agents": 4}
SMALL |= {"policy.hidden_size": 16, "sac.batch_size": 40}
BOXES = SMALL | {"env.continuous": True, "env.dims": 3}
PICTURE = {"policy.encoder": "conv", "env.obs_size": 72, "env.rows": 6, "env.columns": 6}
NETWORKS = {
    "plain": {"policy.layer_norm": False, "policy.hidden_size": 21, "sac.actor_interval": 1},
    "normed": {"train.normalize_obs": True, "env.obs_size": 37, "sac.batch_size": 150},
    "bytes": {"env.bytes": True, "env.density": 0.1, "policy.activation": "tanh"},
    "conv": PICTURE | {"env.bytes": True, "policy.conv_channels": 5},
    "embedding": {"policy.encoder": "embedding", "policy.critic_only_inputs": 2},
    "set": {"policy.encoder": "set", "env.obs_size": 12, "env.rows": 4, "env.columns": 3},
}
ACTIONS = {
    "choice": (QUIZ, {}),
    "choices": (QUIZ, {"env.dims": 3, "sac.batch_size": 150}),
    "masked": (MASKED_QUIZ, {"env.dims": 2, "env.choices": 40}),
    "mixed": ("python:market:Market", {}),
    "things": (str(ENVS / "orchard.py"), {}),
    "cells": ("connect4", {"selfplay.enabled": False, "policy.encoder": "grid"}),
}


def random_weights(net, rng):
    shapes = tensors_of(net)
    weights = {n: rng.normal(size=s) / math.sqrt(math.prod(s[1:]) + 1) for n, s in shapes.items()}
    scaling = {"obs_offset": np.full(net.obs_size, 0.5), "obs_scale": np.full(net.obs_size, 0.7)}
    return {name: each.astype("f") for name, each in (weights | scaling).items()}


class Paper:
    """With torch's own distributions, and an expectation that lists every joint choice."""

    def __init__(self, actor, anchor):
        self.actor, self.net, self.anchor = actor, actor.architecture, anchor
        self.choices, self.boxes = self.net.dims_of("choice"), self.net.dims_of("box")
        self.joint = torch.tensor([*itertools.product(*map(range, self.net.choice_sizes))]).long()

    def policy(self, obs, masks):
        sizes = [*self.net.choice_sizes, len(self.boxes), len(self.boxes)]
        *logits, mean, log_std = self.actor(obs)[0].split(sizes, 1)
        if self.net.masked:
            each = zip(logits, masks[:, : sum(sizes[:-2])].split(sizes[:-2], 1), strict=True)
            logits = [x.masked_fill(~allowed, -1e9) for x, allowed in each]
        std = log_std.clamp(-10, 2).exp()
        return [x.log_softmax(1) for x in logits], Normal(mean, std, validate_args=False)

    def twins(self, net, obs, boxes, chosen):
        """[2, rows, n] of chosen [rows, n, choices]. The choices that they read are noise."""
        actions = torch.rand(len(obs), len(self.net.action_sizes)).double()
        actions[:, self.boxes] = boxes
        heads, _ = run_heads(net, torch.cat([obs, actions], 1))
        entries = chosen + torch.tensor(np.cumsum([0, *self.net.choice_sizes])[:-1]).long()
        rows = torch.arange(len(obs))[:, None, None]
        return torch.stack([x[:, -1:] + x[rows, entries].sum(2) for x in heads.values()])

    def soft_value(self, net, obs, masks, noise, temperatures, taken=None):
        """Gives the entropies of the boxes and of the choices too, and that of uniform choices."""
        logs, normal = self.policy(obs, masks)
        raw = normal.loc + normal.scale * noise[:, self.boxes]
        log_slope = torch.distributions.TanhTransform().log_abs_det_jacobian(raw, raw.tanh())
        log_joint = sum((x[:, self.joint[:, n]] for n, x in enumerate(logs)), obs[:, :1] * 0)
        chances, joint = log_joint.exp(), self.joint.expand(len(obs), -1, -1)
        entropy = -torch.stack(
            [(normal.log_prob(raw) - log_slope).sum(1), (chances * log_joint).sum(1)], 1
        )
        value = (chances * self.twins(net, obs, raw.tanh(), joint)).sum(2).amin(0)
        if taken is not None:
            others = (chances * (joint != taken[:, None, self.choices]).sum(2)).sum(1)
            squares = (raw.tanh() - taken[:, self.boxes]).square().sum(1)
            value = value - self.anchor * (others + squares / 2)
        return value + entropy @ temperatures, entropy, (log_joint > -1e7).sum(1).log()

    def imitation(self, obs, masks, taught):
        logs, normal = self.policy(obs, masks)
        targets = taught.nan_to_num()
        teacher = Normal(targets[:, self.boxes], 0.4, validate_args=False)
        cost = torch.distributions.kl_divergence(teacher, normal).sum(1)
        z = (teacher.loc - normal.loc) / normal.scale.detach()
        cost = cost + 0.5 * (1 / 64 + z.square()).log().sum(1)
        for each, chosen in zip(logs, targets[:, self.choices].T.long(), strict=True):
            is_legal = each > -1e7
            mean = each.where(is_legal, 0).sum(1) / is_legal.sum(1)
            cost = cost - 0.98 * each[range(len(obs)), chosen] - 0.02 * mean
        return cost.where(~taught[:, 0].isnan(), 0)


def by_the_paper(config, actor, critics, target, numbers, batches, rate, steering):
    """With torch's own optimizer. Yields each update's figures."""
    size, dims = config.sac.batch_size, len(actor.architecture.action_sizes)
    optimizers = {x: torch.optim.Adam(x.parameters(), rate) for x in (actor, critics)}
    paper, logs = Paper(actor, steering.anchor), np.array(steering.log_temperatures)

    def minimize(net, loss):
        optimizers[net].zero_grad()
        loss.backward()
        optimizers[net].step()

    for number, (records, *arrays) in enumerate(zip(*batches, strict=True), 1):
        records = records[:size]
        seen, following = (torch.tensor(numbers(records[x])).double() for x in ("seen", "next"))
        rewards, discounts, noise = map(
            torch.tensor, (arrays[0][:size], arrays[1][:size], arrays[2][:, :size])
        )
        next_masks, masks = torch.tensor(records["masks"].copy()).unbind(1)
        obs, taken, temperature = seen[:, :-dims], seen[:, -dims:], torch.tensor(np.exp(logs))
        with torch.no_grad():
            soft, *_ = paper.soft_value(
                target, following[:, :-dims], next_masks, noise[0], temperature
            )
        chosen = taken[:, None, paper.choices].long()
        values = paper.twins(critics, obs, taken[:, paper.boxes], chosen)[..., 0]
        errors = values - (rewards + discounts * soft)
        minimize(critics, error := 0.5 * errors.square().sum(0).mean())
        for trailing, leading in zip(target.parameters(), critics.parameters(), strict=True):
            trailing.data.lerp_(leading.data, config.sac.tau)
        if number % config.sac.actor_interval:
            yield error.item(), 0, logs, optimizers
            continue
        soft, entropy, uniform = paper.soft_value(critics, obs, masks, noise[1], temperature, taken)
        if steering.taught:
            taught = torch.tensor(records["taught"].copy()).double()
            soft = soft - steering.taught * paper.imitation(obs, masks, taught)
        minimize(actor, -soft.mean())
        targets = steering.box_entropy, steering.choice_share * uniform.mean().item()
        lacks = (targets - entropy.mean(0).detach().numpy()) / [
            len(paper.boxes) or 1,
            len(paper.choices) or 1,
        ]
        logs = logs + 0.002 * (1 - steering.taught) * lacks.clip(-1, 1)
        yield error.item(), entropy.sum(1).mean().item(), logs, optimizers


def check_updates(build_trainer, network, backend, taught=0.0):
    env, settings = ACTIONS.get(network) or (QUIZ, BOXES | NETWORKS[network])
    settings = SMALL | settings | {"train.max_grad_norm": None, "sac.tau": 0.3}
    settings |= {"train.optimizer": "adam", "sac.critic_size": 40}
    trainer = build_trainer(env, settings | {"train.precision": "float32", "train.eps": 1e-8})
    config, rng = trainer.config, np.random.default_rng(0)
    net = dataclasses.replace(
        Critics.for_policy(trainer.architecture, config), is_taught=taught > 0
    )
    nets = trainer.architecture, net
    weights = [random_weights(each, rng) for each in (*nets, net)]
    weights[1:] = (net.scaled_as(each, weights[0]) for each in weights[1:])
    shape, dims = (4, -(-config.sac.batch_size // 16) * 16), len(nets[0].action_sizes)
    records = rng.choice(played_in(collected(trainer), net, 2, 0.9), shape)
    noise = rng.normal(size=(4, 2, shape[1], dims)).astype("f")
    batches = Batches(records, records["reward"].copy(), 0.9 * records["goes_on"], noise)
    steering = Steering(
        (math.log(0.3), math.log(0.7)), -len(nets[0].dims_of("box")), 0.6, 0.4, taught
    )

    def numbers(rows):
        return net.as_numbers(rows.copy().view(net.obs_dtype))

    if taught:  # the first strip of each batch has no answer
        taken = numbers(records["seen"].reshape(records.size, -1))[:, -dims:]
        records["taught"][:, 16:] = taken.reshape(*shape, dims)[:, 16:]

    modules = [loaded_policy(*each).double() for each in zip((*nets, net), weights, strict=True)]
    if backend == "native":
        pool = trainer.batch.pool
        ours = [
            NativeBackend(packing_of(n), w, config.train, pool)
            for n, w in zip(nets, weights, strict=False)
        ]
    else:
        ours = [TorchBackend(copy.deepcopy(each).float(), config.train) for each in modules[:2]]
    updates = (NativeUpdates if backend == "native" else TorchUpdates)(
        config, net, *ours, weights[2]
    )
    errors, entropies, temperatures, optimizers = zip(
        *by_the_paper(config, *modules, numbers, batches, 1e-4, steering), strict=True
    )
    done = updates.run(batches, Step(1e-4, 1), Step(1e-4, 1), steering)
    expected = 4, *temperatures[-1], sum(errors), sum(entropies)
    found = done.updates, *done.log_temperatures, done.error, done.entropy
    assert found == pytest.approx(expected, rel=2e-4)
    for each, module in zip(ours, modules, strict=False):
        state, momenta = optimizers[0][module].state, each.moments()["momentum"]
        for name, parameter in module.named_parameters():
            wanted = state[parameter]["exp_avg"].numpy() if parameter in state else np.zeros(1)
            np.testing.assert_allclose(
                momenta[name],
                wanted + 0 * momenta[name],
                atol=1e-3 * abs(wanted).max(),
                err_msg=name,
            )
    for name, wanted in modules[2].weights().items():
        np.testing.assert_allclose(updates.target()[name], wanted, atol=1e-4, err_msg=name)


@pytest.mark.parametrize("backend", ["native", "torch"])
@pytest.mark.parametrize("network", [*NETWORKS, *ACTIONS])
def test_updates_match_the_paper_in_float64(build_trainer, network, backend):
    check_updates(build_trainer, network, backend)


@pytest.mark.parametrize("backend", ["native", "torch"])
@pytest.mark.parametrize("network", ["plain", "masked", "mixed"])
def test_so_do_those_with_an_expert(build_trainer, network, backend):
    check_updates(build_trainer, network, backend, taught=0.7)


@pytest.mark.parametrize("network", ["normed", "mixed"])
def test_so_do_those_of_every_instruction_set(build_trainer, kernel_isa, network):
    check_updates(build_trainer, network, "native")


def test_batches_are_drawn_evenly_from_the_newest_records_with_normal_noise():
    replay = Replay(record := np.dtype([("number", "i4"), ("negated", "i4")]), 10, 1)
    replay.add(np.array([(n, -n) for n in range(14)], record))
    records, noise = replay.sample(Pool(1), 5, 50, 208, 3)
    np.testing.assert_array_equal(records["number"], -records["negated"])
    counts = np.bincount(records["number"].ravel())
    assert not counts[:4].any() and counts[4:] == pytest.approx([1040] * 10, abs=125)
    quantiles = [NormalDist().cdf(x) for x in np.sort(noise, axis=None)[::100]]
    assert quantiles == pytest.approx(np.arange(624) / 624, abs=0.008)
    for series, limit in (noise.reshape(50, -1), 0.15), (noise.reshape(-1, 16).T, 0.07):
        assert np.triu(abs(np.corrcoef(series)), 1).max() < limit
    for ours, again in zip((records, noise), replay.sample(Pool(3), 5, 50, 208, 3), strict=True):
        np.testing.assert_array_equal(ours, again)
    assert (replay.sample(Pool(1), 6, 50, 208, 3)[1] != noise).mean() > 0.99


@pytest.mark.parametrize("steps", [1, 3])
def test_a_transition_reaches_a_later_turn_or_the_final_observation(build_trainer, steps):
    sizes = {"env.agents": 2, "env.idle": 0.4, "train.horizon": 20}
    trainer = build_trainer(QUIZ, BOXES | sizes)
    net = Critics.for_policy(trainer.architecture, trainer.config)
    rollout, expected = collected(trainer), []
    for segment, row, step in np.argwhere(rollout.active[:, :-1].swapaxes(1, 2)):
        own, turns, earned, found = (segment, step, row), 0, 0, []
        for last in range(step, 20):
            at, after = (segment, last, row), (segment, last + 1, row)
            earned += 0.5**turns * rollout.rewards[at]
            is_over = rollout.truncated[at] or rollout.terminated[at]
            if is_over or rollout.active[after]:
                final = rollout.final_obs[segment, last // 6, row]
                following = final if rollout.truncated[at] else rollout.obs[after]
                found = [*following, 0, 0, 0, earned, 0.5**turns * (not rollout.terminated[at])]
                if is_over or (turns := turns + 1) == steps:
                    break
        expected += [[*rollout.obs[own], *rollout.actions[own], *found]] * bool(found)
    assert rollout.truncated.any() and rollout.terminated.any()
    records = played_in(rollout, net, steps, 0.5)
    np.testing.assert_allclose(records.view("f").reshape(-1, 22), expected, atol=1e-6)


@pytest.mark.slow
def test_onnx_acts_alike(build_trainer):
    net = build_trainer(QUIZ, BOXES).architecture
    weights, obs = random_weights(net, np.random.default_rng(0)), np.eye(7, dtype="f")
    expected = loaded_policy(net, weights).act(obs, greedy=True)[0]
    np.testing.assert_allclose(in_onnx(net, weights)[2](obs, None, None)[0], expected, atol=1e-5)
