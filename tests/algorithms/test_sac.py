"""SAC: against its formulas in float64, and in whole runs."""

import copy
import math
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from exported import compiled, in_onnx
from gymnasium import spaces
from support import (
    KEEP_ALL,
    MEDLEY,
    QUIZ,
    checkpoints_of,
    collected,
    configure,
    flags,
    rewind,
    spawn,
    trained,
    wait_until,
    weights_of,
)

import puffer
from puffer.algorithms.sac.critics import Critics
from puffer.algorithms.sac.in_torch import TorchUpdates
from puffer.algorithms.sac.search import Search
from puffer.algorithms.sac.transitions import played_in
from puffer.algorithms.sac.updates import Batches, NativeUpdates, Steering
from puffer.errors import BadInput, RunFailed
from puffer.learning.autograd import TorchBackend
from puffer.learning.backend import Step
from puffer.learning.native import NativeBackend
from puffer.policy.layers import tensors_of
from puffer.policy.module import loaded_policy
from puffer.policy.packing import packing_of

pytestmark = pytest.mark.usefixtures("one_torch_thread")

SAC = {"train.algorithm": "sac"}
# Epochs of 32 steps, which earn 4 updates.
TINY = SAC | {"policy.hidden_size": 16, "sac.batch_size": 40, "sac.updates_per_step": 0.125}
TINY |= {"train.total_timesteps": 320, "vec.total_agents": 4}
BOXES = TINY | {"env.continuous": True, "env.dims": 3}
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
        mean, log_spread = actor(obs)[0].chunk(2, 1)
        normal = torch.distributions.Normal(mean, log_spread.clamp(-10, 2).exp())
        raw = normal.loc + normal.scale * noise
        log_slope = torch.distributions.TanhTransform().log_abs_det_jacobian(raw, raw.tanh())
        return raw.tanh(), (normal.log_prob(raw) - log_slope).sum(1)

    def twins(net, obs, actions):
        first, second, _ = net(torch.cat([obs, actions], 1))
        return torch.stack([first[:, 0], second])

    def minimize(net, loss):
        optimizers[net].zero_grad()
        loss.backward()
        optimizers[net].step()

    for number, (records, *arrays) in enumerate(zip(*batches, strict=True), 1):
        seen, following = (
            torch.tensor(numbers(records[x][:size])).double() for x in ("seen", "next")
        )
        rewards, discounts, noise = map(
            torch.tensor, (arrays[0][:size], arrays[1][:size], arrays[2][:, :size])
        )
        obs = seen[:, :-dims]
        following = following[:, :-dims]
        temperature = math.exp(log_temperature)
        with torch.no_grad():
            actions, log_probs = drawn(following, noise[0])
            soft = twins(target, following, actions).amin(0) - temperature * log_probs
        errors = twins(critics, obs, seen[:, -dims:]) - (rewards + discounts * soft)
        minimize(critics, error := 0.5 * errors.square().sum(0).mean())
        for trailing, leading in zip(target.parameters(), critics.parameters(), strict=True):
            trailing.data.lerp_(leading.data, config.sac.tau)
        if number % config.sac.actor_interval:
            yield error.item(), 0, log_temperature, optimizers
            continue
        actions, log_probs = drawn(obs, noise[1])
        worth = twins(critics, obs, actions).amin(0) - 0.2 * (
            actions - seen[:, -dims:]
        ).square().sum(1)
        minimize(actor, (temperature * log_probs - worth).mean())
        log_temperature += 0.002 * np.clip(log_probs.mean().item() / dims - 1, -1, 1)
        yield error.item(), -log_probs.mean().item(), log_temperature, optimizers


def check_updates(build_trainer, network, backend):
    settings = BOXES | NETWORKS[network] | {"train.max_grad_norm": None, "sac.tau": 0.3}
    trainer = build_trainer(QUIZ, settings | {"train.precision": "float32", "train.eps": 1e-8})
    config, rng = trainer.config, np.random.default_rng(0)
    nets = trainer.architecture, (net := Critics.for_policy(trainer.architecture))
    weights = [random_weights(each, rng) for each in (*nets, net)]
    shape = 4, -(-config.sac.batch_size // 16) * 16
    records = rng.choice(played_in(collected(trainer), net).records, shape)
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
        played_in(rollout, net).records.view("f").reshape(-1, 22), expected, atol=1e-6
    )


@pytest.mark.parametrize(
    ("env", "settings", "likeness"),
    [("gym:MountainCarContinuous-v0", {"vec.num_threads": 1}, 0.65), ("pendulum", {}, 0)],
)
def test_noise_drifts_only_while_reward_shows_no_way(build_trainer, env, settings, likeness):
    sizes = {"vec.total_agents": 64, "train.total_timesteps": 10**6, "sac.learning_starts": 10**5}
    trainer = build_trainer(env, SAC | settings | sizes)
    trainer.start()
    for _ in range(10):
        trainer.run_epoch()
    noise = np.arctanh(trainer.feed.next_rollout().actions[..., 0].clip(-0.99999, 0.99999))
    noise = noise.swapaxes(1, 2)[noise.any(axis=1)]
    assert noise.std() == pytest.approx(1, abs=0.15)
    assert np.corrcoef(noise[:, 1:].ravel(), noise[:, :-1].ravel())[0, 1] == pytest.approx(
        likeness, abs=0.2
    )


@pytest.mark.parametrize(
    "settings",
    [{}, {"train.backend": "torch"}, {"train.optimizer": "muon", "policy.hidden_size": 200}],
)
def test_neither_threads_nor_a_resume_change_it(settings):
    settings = BOXES | KEEP_ALL | settings | {"sac.buffer_size": 210, "sac.batch_size": 200}
    expected = trained(QUIZ, settings | {"vec.num_threads": 1}, run_dir="run")
    for epoch in 7, 0:
        rewind("run", epoch)
        threads = {} if "train.backend" in settings else {"vec.num_threads": 3}
        assert trained(None, threads, resume="run") == expected


def test_nor_does_a_kill():
    settings = TINY | {
        "train.total_timesteps": 6400,
        "checkpoint_interval": 7,
        "sac.buffer_size": 500,
    }
    process = spawn("train", "pendulum", *flags(settings), "--run-dir=run")
    wait_until(lambda: any(int(each.stem) > 30 for each in checkpoints_of("run")))
    process.kill()
    process.communicate()
    assert trained(None, {}, resume="run") == trained("pendulum", settings)


def pieces():
    return sorted(Path("run/replay").glob("*.safetensors"))


def test_a_checkpoint_writes_only_what_is_new_and_old_pieces_go():
    settings = TINY | {
        "train.total_timesteps": 3200,
        "checkpoint_interval": 5,
        "sac.buffer_size": 640,
    }
    puffer.train("pendulum", settings, run_dir="run")
    assert len({each.stat().st_size for each in pieces()}) == 1
    assert 640 / 160 + 2 <= len(pieces()) <= 640 / 160 + 4
    expected, oldest = weights_of("run"), int(checkpoints_of("run")[0].stem)
    rewind("run", oldest)
    assert trained(None, {}, resume="run") == expected


@pytest.mark.parametrize(
    "harm", [Path.unlink, lambda path: path.write_bytes(path.read_bytes()[:-9])]
)
def test_a_lost_piece_is_named_and_the_run_goes_on(caplog, harm):
    puffer.train("pendulum", TINY | KEEP_ALL, run_dir="run")
    harm(pieces()[3])
    assert puffer.train(None, {"train.total_timesteps": 640}, resume="run")["agent_steps"] == 640
    assert "damaged before transition 128: going on with the newest 192" in caplog.text


class Lever(gymnasium.Env):
    """Its best action is its observation, in other units."""

    def __init__(self, unit=1.0, poisoned=False):
        self.unit, self.poisoned = unit, poisoned
        self.observation_space = spaces.Box(-np.inf, np.inf, (1,))
        self.action_space = spaces.Box(10, 30, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.wanted = self.np_random.uniform(12, 28)
        return np.array([self.wanted * self.unit], "f"), {}

    def step(self, action):
        reward = math.nan if self.poisoned else -abs(action[0] - self.wanted) * self.unit
        return np.zeros(1, "f"), float(reward), True, False, {}


QUICK = SAC | {
    "policy.hidden_size": 32,
    "sac.batch_size": 64,
    "vec.num_threads": 1,
    "train.total_timesteps": 2000,
}


@pytest.mark.parametrize("unit", [1e-4, 1e4])
def test_it_learns_in_any_units_and_its_exports_act_alike(unit):
    run = puffer.train(Lever, QUICK | {"env.unit": unit})["run_dir"]
    assert puffer.evaluate(run, greedy=True, episodes=64)["score"] / unit > -0.7
    policy = puffer.load_policy(run)
    obs = np.linspace(12, 28, 9, dtype="f")[:, None] * np.float32(unit)
    library, act = compiled(policy.architecture, policy.weights())
    expected = policy.act(obs, greedy=True)[0].numpy()
    assert library.self_test() and np.allclose(act(obs, None, obs)[0], expected, atol=1e-3)
    many = obs[4:5].repeat(2000, 0)
    drawn = act(many, None, many, np.zeros(1, np.uint64))[0], policy.act(many)[0].numpy()
    assert drawn[0].std() == pytest.approx(drawn[1].std(), rel=0.15)


@pytest.mark.slow
def test_onnx_acts_alike(build_trainer):
    net = build_trainer(QUIZ, BOXES).architecture
    weights, obs = random_weights(net, np.random.default_rng(0)), np.eye(7, dtype="f")
    expected = loaded_policy(net, weights).act(obs, greedy=True)[0]
    np.testing.assert_allclose(in_onnx(net, weights)[2](obs, None, None)[0], expected, atol=1e-5)


def test_a_time_limit_bootstraps():
    """Every step pays 1, so an action is worth 1 / (1 - gamma) however near the limit is."""
    settings = QUICK | {"env.continuous": True, "env.max_steps": 2, "train.gamma": 0.8}
    summary = puffer.train(
        "cartpole", settings | {"sac.target_entropy": 0, "train.total_timesteps": 4000}
    )
    assert summary["sac/q"] == pytest.approx(5, rel=0.15)


def test_a_nan_is_blamed_on_the_env():
    with pytest.raises(RunFailed, match="emitted NaN or infinity in a reward"):
        puffer.train(Lever, QUICK | {"env.poisoned": True})


def test_loaded_weights_bring_their_algorithm_and_keep_their_skill():
    first = puffer.train(Lever, QUICK)["run_dir"]
    settings = {"load_model_path": first, "train.total_timesteps": 1000, "vec.num_threads": 1}
    run = puffer.train(Lever, settings | {"eval.interval": 500})["run_dir"]
    assert puffer.evaluate(f"{run}/best.safetensors", greedy=True, episodes=64)["score"] > -0.7
    with pytest.raises(BadInput, match="was trained by sac, and ppo needs"):
        puffer.train(Lever, settings | {"train.algorithm": "ppo"})
    with pytest.raises(BadInput, match="algorithm cannot change: it was sac"):
        puffer.train(Lever, {"train.algorithm": "ppo"}, resume=run)


@pytest.mark.parametrize(
    ("pay", "ends", "is_hurried"), [(-1, True, True), (1, True, False), (-1, False, False)]
)
def test_it_settles_sooner_where_random_play_costs_and_ends_episodes(
    build_trainer, pay, ends, is_hurried
):
    rollout = collected(build_trainer(QUIZ, BOXES))
    rollout.rewards[:], rollout.terminated[:] = pay, False
    rollout.rewards[:, 0], rollout.terminated[:, -1] = 0.5, ends  # finds, which end the search
    search, resumed = (Search(-1, is_needed=True, is_warm=False) for _ in range(2))
    search.observe(rollout, 0)
    resumed.restore(search.state())
    assert resumed.entropy(0.05) == (-1 if is_hurried else pytest.approx(0.6 - 1.6 / 6))


def record_lever(**changes):
    rng = np.random.default_rng(0)
    obs, actions = rng.uniform(12, 28, (2, 500, 1))
    arrays = {"observations": obs, "actions": actions, "rewards": -abs(obs - actions)[:, 0]}
    arrays |= dict.fromkeys(("episode_starts", "terminations"), np.ones(500, bool))
    np.savez("shown.npz", **{k: v for k, v in (arrays | changes).items() if v is not None})
    return {"train.imitate": "shown.npz"}


def test_a_minari_dataset_teaches_as_the_same_npz_does(monkeypatch):
    import minari
    from minari.data_collector import EpisodeBuffer

    monkeypatch.setenv("MINARI_DATASETS_PATH", str(Path("datasets").absolute()))
    given, shown = record_lever(), dict(np.load("shown.npz"))
    steps = zip(*(shown[key][:40] for key in ("observations", "actions", "rewards")), strict=True)
    record_lever(**{key: array[:40] for key, array in shown.items()})
    ends = {"terminations": [True], "truncations": [False]}
    episodes = [
        EpisodeBuffer(observations=np.array([a, a]), actions=b[None], rewards=[c], **ends)
        for a, b, c in steps
    ]
    with pytest.warns(UserWarning):  # of the author and the like, which it is not told
        minari.create_dataset_from_buffers(
            "lever/shown-v0",
            episodes,
            observation_space=Lever().observation_space,
            action_space=Lever().action_space,
        )
    theirs = trained(Lever, QUICK | {"train.imitate": "minari:lever/shown-v0"})
    assert theirs == trained(Lever, QUICK | given) != trained(Lever, QUICK)


def test_demonstrations_teach_where_its_own_steps_are_too_few():
    settings = QUICK | {
        "train.total_timesteps": 32,
        "vec.total_agents": 1,
        "sac.updates_per_step": 60,
    }
    run = puffer.train(Lever, settings | record_lever() | {"train.imitate_share": 0.9})["run_dir"]
    alone = puffer.train(Lever, settings)["run_dir"]
    taught, untaught = (
        puffer.evaluate(x, greedy=True, episodes=128)["score"] for x in (run, alone)
    )
    assert taught > -0.6 and taught > untaught
    with pytest.raises(BadInput, match="needs an array named rewards"):
        puffer.train(Lever, settings | record_lever(rewards=None))
    with pytest.raises(BadInput, match="not the same teacher"):
        puffer.train(Lever, record_lever(rewards=np.zeros(500)), resume=run)


@pytest.mark.parametrize(
    ("env", "settings", "words"),
    [
        ("cartpole", {}, "an action that has a choice"),
        (MEDLEY, {}, "an action that has a choice"),
        ("pendulum", {"policy.network": "lstm"}, "a recurrent network"),
        ("pendulum", {"train.imitate": "expert"}, "expert"),
        ("pendulum", {"policy.scale_actions": False}, "scale_actions"),
        ("pong", {"env.continuous": True, "env.players": 2, "selfplay.enabled": True}, "self-play"),
        ("pendulum", {"train.clip_coef": 0.1}, "train.clip_coef needs train.algorithm = ppo"),
        ("pendulum", {"train.algorithm": "ppo"}, "needs train.algorithm = sac"),
        ("pendulum", {"sac.learning_starts": 320}, "leaves none of the 320 steps"),
        ("pendulum", {"sac.buffer_size": 10}, "cannot fill a batch"),
        ("pendulum", {"sac.hindsight": 2}, "achieved_goal and desired_goal"),
        ("pendulum", {"sac.buffer_size": 10**12}, r"sac.buffer_size = 1,000,000,000,000"),
    ],
)
def test_what_it_cannot_do_is_refused_by_name_before_any_work(env, settings, words):
    with pytest.raises(BadInput, match=words):
        puffer.train(env, TINY | settings, run_dir="run")
    assert not Path("run").exists()


def test_an_envs_tuning_for_ppo_is_left_out():
    tuned, config = configure("pendulum"), configure("pendulum", SAC)
    assert config.train.total_timesteps == tuned.train.total_timesteps
    assert (config.train.gamma, config.train.learning_rate, config.train.ent_coef) == (
        0.99,
        0.001,
        None,
    )
    assert tuned.train.gamma != 0.99


def test_a_network_of_ones_own_acts_beside_built_in_critics():
    summary = puffer.train("pendulum", TINY | {"policy.network": "support_networks:Plain"})
    assert summary["backend"] == "torch" and summary["sac/updates"] == 38
