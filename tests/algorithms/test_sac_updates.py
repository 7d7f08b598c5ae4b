"""SAC's transitions, updates and actions, against their formulas in float64."""

import copy
import math
from statistics import NormalDist

import numpy as np
import pytest
import torch
from exported import in_onnx
from support import (
    QUIZ,
    collected,
)

from puffer._core.bindings import Pool
from puffer.algorithms.sac.critics import Critics
from puffer.algorithms.sac.in_torch import TorchUpdates
from puffer.algorithms.sac.learner import played_in
from puffer.algorithms.sac.updates import Batches, NativeUpdates, Steering
from puffer.learning.autograd import TorchBackend
from puffer.learning.backend import Step
from puffer.learning.native import NativeBackend
from puffer.learning.replay import Replay
from puffer.policy.layers import tensors_of
from puffer.policy.module import loaded_policy, run_heads
from puffer.policy.packing import packing_of

pytestmark = pytest.mark.usefixtures("one_torch_thread")

BOXES = {"train.algorithm": "sac", "train.total_timesteps": 320, "vec.total_agents": 4}
BOXES |= {"policy.hidden_size": 16, "sac.batch_size": 40, "env.continuous": True, "env.dims": 3}
PICTURE = {"policy.encoder": "conv", "env.obs_size": 72, "env.rows": 6, "env.columns": 6}
NETWORKS = {
    "plain": {"policy.layer_norm": False, "policy.hidden_size": 21, "sac.actor_interval": 1},
    "normed": {"train.normalize_obs": True, "env.obs_size": 37, "sac.batch_size": 150},
    "bytes": {"env.bytes": True, "env.density": 0.1, "policy.activation": "tanh"},
    "conv": PICTURE | {"env.bytes": True, "policy.conv_channels": 5},
    "embedding": {"policy.encoder": "embedding", "policy.critic_only_inputs": 2},
    "set": {"policy.encoder": "set", "env.obs_size": 12, "env.rows": 4, "env.columns": 3},
}


def random_weights(net, rng):
    shapes = tensors_of(net)
    weights = {n: rng.normal(size=s) / math.sqrt(math.prod(s[1:]) + 1) for n, s in shapes.items()}
    scaling = {"obs_offset": np.full(net.obs_size, 0.5), "obs_scale": np.full(net.obs_size, 0.7)}
    return {name: each.astype("f") for name, each in (weights | scaling).items()}


def by_the_paper(config, actor, critics, target, numbers, batches, rate):
    """With torch's own distributions and optimizer. Yields each update's figures."""
    size, dims = config.sac.batch_size, len(actor.architecture.action_sizes)
    optimizers = {x: torch.optim.Adam(x.parameters(), rate) for x in (actor, critics)}
    log_temperature = math.log(0.3)

    def drawn(obs, noise):
        mean, log_std = actor(obs)[0].chunk(2, 1)
        normal = torch.distributions.Normal(mean, log_std.clamp(-10, 2).exp())
        raw = normal.loc + normal.scale * noise
        log_slope = torch.distributions.TanhTransform().log_abs_det_jacobian(raw, raw.tanh())
        return raw.tanh(), (normal.log_prob(raw) - log_slope).sum(1)

    def twins(net, obs, actions):
        heads, _ = run_heads(net, torch.cat([obs, actions], 1))
        return torch.stack([heads["q1"][:, 0], heads["q2"][:, 0]])

    def minimize(net, loss):
        optimizers[net].zero_grad()
        loss.backward()
        optimizers[net].step()

    for number, (records, *arrays) in enumerate(zip(*batches, strict=True), 1):
        taken, following = (
            torch.tensor(numbers(records[x][:size])).double() for x in ("seen", "next")
        )
        rewards, discounts, noise = map(
            torch.tensor, (arrays[0][:size], arrays[1][:size], arrays[2][:, :size])
        )
        obs = taken[:, :-dims]
        following = following[:, :-dims]
        temperature = math.exp(log_temperature)
        with torch.no_grad():
            actions, log_probs = drawn(following, noise[0])
            soft = twins(target, following, actions).amin(0) - temperature * log_probs
        errors = twins(critics, obs, taken[:, -dims:]) - (rewards + discounts * soft)
        minimize(critics, error := 0.5 * errors.square().sum(0).mean())
        for trailing, leading in zip(target.parameters(), critics.parameters(), strict=True):
            trailing.data.lerp_(leading.data, config.sac.tau)
        if number % config.sac.actor_interval:
            yield error.item(), 0, log_temperature, optimizers
            continue
        actions, log_probs = drawn(obs, noise[1])
        value = twins(critics, obs, actions).amin(0) - 0.2 * (
            actions - taken[:, -dims:]
        ).square().sum(1)
        minimize(actor, (temperature * log_probs - value).mean())
        log_temperature += 0.002 * np.clip(log_probs.mean().item() / dims - 1, -1, 1)
        yield error.item(), -log_probs.mean().item(), log_temperature, optimizers


def check_updates(build_trainer, network, backend):
    settings = BOXES | NETWORKS[network] | {"train.max_grad_norm": None, "sac.tau": 0.3}
    trainer = build_trainer(QUIZ, settings | {"train.precision": "float32", "train.eps": 1e-8})
    config, rng = trainer.config, np.random.default_rng(0)
    nets = trainer.architecture, (net := Critics.for_policy(trainer.architecture))
    weights = [random_weights(each, rng) for each in (*nets, net)]
    shape = 4, -(-config.sac.batch_size // 16) * 16
    records = rng.choice(played_in(collected(trainer), net), shape)
    noise = rng.normal(size=(4, 2, shape[1], 3)).astype("f")
    batches = Batches(records, records["reward"].copy(), 0.9 * records["goes_on"], noise)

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

    def numbers(rows):
        return net.as_numbers(rows.copy().view(net.obs_dtype))

    errors, entropies, temperatures, optimizers = zip(
        *by_the_paper(config, *modules, numbers, batches, 1e-4), strict=True
    )
    done = updates.run(batches, Step(1e-4, 1), Step(1e-4, 1), Steering(math.log(0.3), -3, 0.4))
    expected = 4, temperatures[-1], sum(errors), sum(entropies)
    assert (done.updates, done.log_temperature, done.error, done.entropy) == pytest.approx(
        expected, rel=2e-4
    )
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
@pytest.mark.parametrize("network", NETWORKS)
def test_updates_match_the_paper_in_float64(build_trainer, network, backend):
    check_updates(build_trainer, network, backend)


def test_so_do_those_of_every_instruction_set(build_trainer, kernel_isa):
    check_updates(build_trainer, "normed", "native")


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


def test_a_transition_reaches_the_agents_next_turn_or_its_final_observation(build_trainer):
    sizes = {"env.agents": 2, "env.idle": 0.4, "train.horizon": 20}
    trainer = build_trainer(QUIZ, BOXES | sizes)
    rollout, net, expected = collected(trainer), Critics.for_policy(trainer.architecture), []
    for segment, row, step in np.argwhere(rollout.active[:, :-1].swapaxes(1, 2)):
        for last in range(step, 20):
            at, after = (segment, last, row), (segment, last + 1, row)
            if rollout.truncated[at] or rollout.terminated[at] or rollout.active[after]:
                following = (
                    rollout.final_obs[segment, last // 6, row]
                    if rollout.truncated[at]
                    else rollout.obs[after]
                )
                earned = rollout.rewards[segment, step : last + 1, row].sum()
                own = (segment, step, row)
                expected.append(
                    [
                        *rollout.obs[own],
                        *rollout.actions[own],
                        *following,
                        0,
                        0,
                        0,
                        earned,
                        not rollout.terminated[at],
                    ]
                )
                break
    assert rollout.truncated.any() and rollout.terminated.any()
    np.testing.assert_allclose(
        played_in(rollout, net).view("f").reshape(-1, 22), expected, atol=1e-6
    )


@pytest.mark.slow
def test_onnx_acts_alike(build_trainer):
    net = build_trainer(QUIZ, BOXES).architecture
    weights, obs = random_weights(net, np.random.default_rng(0)), np.eye(7, dtype="f")
    expected = loaded_policy(net, weights).act(obs, greedy=True)[0]
    np.testing.assert_allclose(in_onnx(net, weights)[2](obs, None, None)[0], expected, atol=1e-5)
