"""SAC in whole runs."""

import copy
import json
import math
import shutil
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from exported import compiled
from gymnasium import spaces
from market import Market
from support import (
    ENVS,
    KEEP_ALL,
    MASKED_QUIZ,
    MEDLEY,
    QUIZ,
    checkpoints_of,
    collected,
    configure,
    flags,
    reference,
    rewind,
    spawn,
    trained,
    wait_until,
    weights_of,
)

import puffer
from puffer.algorithms.sac.entropy import EntropySchedule
from puffer.algorithms.sac.updates import NativeUpdates
from puffer.errors import BadInput, RunFailed
from puffer.learning.replay import transitions_in

pytestmark = pytest.mark.usefixtures("one_torch_thread")

SAC = {"train.algorithm": "sac"}
# Epochs of 32 steps, which earn 4 updates.
TINY = SAC | {"policy.hidden_size": 16, "sac.batch_size": 40, "sac.updates_per_step": 0.125}
TINY |= {"train.total_timesteps": 320, "vec.total_agents": 4}
BOXES = TINY | {"env.continuous": True, "env.dims": 3}


@pytest.mark.parametrize(
    ("env", "settings", "autocorrelation"),
    [("gym:MountainCarContinuous-v0", {"vec.num_threads": 1}, 0.65), ("pendulum", {}, 0)],
)
def test_noise_drifts_only_while_reward_shows_no_way(build_trainer, env, settings, autocorrelation):
    sizes = {"vec.total_agents": 64, "train.total_timesteps": 10**6, "sac.learning_starts": 10**5}
    trainer = build_trainer(env, SAC | settings | sizes)
    trainer.start()
    for _ in range(10):
        trainer.run_epoch()
    noise = np.arctanh(trainer.feed.next_rollout().actions[..., 0].clip(-0.99999, 0.99999))
    noise = noise.swapaxes(1, 2)[noise.any(axis=1)]
    assert noise.std() == pytest.approx(1, abs=0.15)
    assert np.corrcoef(noise[:, 1:].ravel(), noise[:, :-1].ravel())[0, 1] == pytest.approx(
        autocorrelation, abs=0.2
    )


@pytest.mark.parametrize(
    "settings",
    [{}, {"train.backend": "torch"}, {"train.optimizer": "adam"}, {"policy.hidden_size": 200}],
)
def test_neither_threads_nor_a_resume_change_it(settings):
    settings = BOXES | KEEP_ALL | settings | {"sac.buffer_size": 210, "sac.batch_size": 200}
    expected = trained(QUIZ, settings | {"vec.num_threads": 1}, run_dir="run")
    for epoch in 7, 0:
        rewind("run", epoch)
        threads = {} if "train.backend" in settings else {"vec.num_threads": 3}
        assert trained(None, threads, resume="run") == expected


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        (MASKED_QUIZ, {"env.dims": 2, "env.choices": 40}),
        (str(ENVS / "blend.c"), {"train.imitate": "expert"}),
    ],
)
def test_nor_with_choices_or_an_expert(env, settings):
    settings = TINY | KEEP_ALL | settings | {"sac.batch_size": 200}
    expected = trained(env, settings | {"vec.num_threads": 1}, run_dir="run")
    rewind("run", 4)
    assert trained(None, {"vec.num_threads": 3}, resume="run") == expected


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


def test_it_learns_masked_choices_beside_a_box_and_its_header_acts_alike():
    summary = puffer.train(Market, QUICK | {"train.total_timesteps": 4000, "train.gamma": 0.2})
    assert puffer.evaluate(summary["run_dir"], greedy=True, episodes=64)["score"] > 3.6  # of 4
    assert 0.5 < summary["sac/q"] < 1.3  # the shut stall's 9 never counts
    policy = puffer.load_policy(summary["run_dir"])
    library, act = compiled(policy.architecture, policy.weights())
    rng = np.random.default_rng(0)
    obs, masks = rng.random((50, policy.architecture.obs_size), "f"), rng.random((50, 4)) < 0.8
    masks[:, 0] = True
    expected = policy.act(obs, mask=masks, greedy=True)[0]
    expected = np.column_stack([expected["price"], expected["stall"]])
    assert library.self_test() and np.allclose(act(obs, masks, obs)[0], expected, atol=1e-3)


def test_an_expert_teaches_where_reward_says_nothing():
    settings = QUICK | {"train.imitate": "expert"}
    unpaid = gymnasium.wrappers.TransformReward(Market(), lambda _: 0.0)
    run = puffer.train(lambda: copy.deepcopy(unpaid), settings | {"log_interval": 64})["run_dir"]
    rows = map(json.loads, Path(run, "metrics.jsonl").read_text().splitlines())
    losses = [row["loss/imitation"] for row in rows if "loss/imitation" in row]
    assert min(losses) < losses[0] - 1
    assert puffer.evaluate(run, env=Market, greedy=True, episodes=64)["score"] > 3.6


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


def test_a_warm_start_follows_a_changed_env():
    first = puffer.train(Market, QUICK)["run_dir"]
    flipped = gymnasium.wrappers.TransformReward(Market(), lambda reward: -reward)
    settings = QUICK | {"load_model_path": first, "train.gamma": 0.2}
    run = puffer.train(lambda: copy.deepcopy(flipped), settings)["run_dir"]
    before, after = (puffer.evaluate(x, env=Market, greedy=True)["score"] for x in (first, run))
    assert before > 2 and after < 1


def test_a_warm_start_takes_the_critics_of_its_run_if_rewards_are_of_their_size():
    steady = QUICK | {"env.continuous": True, "env.max_steps": 2, "train.gamma": 0.8}
    first = puffer.train("cartpole", steady | {"sac.target_entropy": 0}, run_dir="run")["sac/q"]
    Path("alone").mkdir(), shutil.copy("run/policy.safetensors", "alone/weights.safetensors")
    short = steady | {"train.total_timesteps": 64, "sac.updates_per_step": 0.1}

    def estimate(path, settings={}):  # noqa: B006
        return puffer.train("cartpole", short | {"load_model_path": path} | settings)["sac/q"]

    assert first > 3 and estimate("run") == pytest.approx(first, rel=0.2)
    assert estimate("alone/weights.safetensors") < 1
    assert estimate("run", {"train.normalize_rewards": False, "train.reward_scale": 100}) < 1


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({}, "critics come too, with 2"),
        ({"env.gravity": 5}, "not its transitions: the env or its parameters differ"),
        ({"train.gamma": 0.9}, "not its transitions: their rewards were summed under train.gamma"),
        ({"sac.critic_size": 8}, "anew, since that run's are of other spaces or sizes; the policy"),
        ({"load_model_path": "alone.safetensors"}, "anew, since these weights are not in a run"),
    ],
)
def test_a_warm_start_says_what_comes_with_it(caplog, change, words):
    short = QUICK | {"train.total_timesteps": 256, "sac.updates_per_step": 0.1}
    puffer.train("cartpole", short, run_dir="run")
    shutil.copy("run/policy.safetensors", "alone.safetensors")
    caplog.set_level("INFO", "puffer")
    puffer.train("cartpole", short | {"load_model_path": "run"} | change)
    assert words in caplog.text


def test_a_warm_start_borrows_the_transitions_of_the_same_env_until_half_way(build_trainer):
    first = puffer.train(QUIZ, BOXES | {"sac.critic_size": 24})["run_dir"]
    settings = BOXES | {"load_model_path": first, "sac.learning_starts": 0}

    def borrowed(more):
        trainer = build_trainer(QUIZ, settings | more)
        assert trainer.config.sac.critic_size == 24
        trainer.start()
        while not trainer.progress.is_over:
            yield trainer.learner.state()["replay"]["borrowed"]
            trainer.run_epoch()

    counts = [*borrowed({})]
    assert counts[0] >= 300 and counts[3] == 192 and counts[5] > 0 and not any(counts[6:])
    assert not any(borrowed({"env.idle": 0.1}))
    expected = trained(QUIZ, settings | KEEP_ALL, run_dir="run")
    shutil.rmtree(first)
    for epoch in 3, 0:
        rewind("run", epoch)
        assert trained(None, {}, resume="run") == expected


@pytest.mark.parametrize("backend", ["native", "torch"])
def test_weights_before_a_norm_keep_their_size(backend):
    settings = BOXES | {"train.backend": backend, "train.learning_rate": 0.02}
    run = puffer.train(QUIZ, settings | {"train.total_timesteps": 1600})["run_dir"]
    weights = puffer.load_policy(run).weights()
    for name in "trunk.encoder.weight", "trunk.layers.0.weight":
        assert np.square(weights[name]).sum(1).mean() == pytest.approx(1, abs=0.01)


class Corridor(gymnasium.Env):
    """It shows which door is open, and that changes at each step."""

    observation_space, action_space = spaces.Box(0, 2, (1,)), spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return self.show()

    def show(self):
        return np.array([self.steps], "f"), {"action_mask": np.arange(3) == self.steps}

    def step(self, action):
        self.steps += 1
        obs, info = self.show()
        return obs, 1.0, False, self.steps == 2, info


@pytest.mark.parametrize("mode", [None, *gymnasium.vector.AutoresetMode])
def test_a_time_limit_keeps_the_mask_of_its_final_observation(build_trainer, mode):
    def vector(num_envs):
        return gymnasium.vector.SyncVectorEnv([Corridor] * num_envs, autoreset_mode=mode)

    rollout = collected(build_trainer(reference(vector if mode else Corridor), TINY))
    found = transitions_in(rollout)
    assert 2 in found.following
    np.testing.assert_array_equal(found.masks, np.arange(3) == found.following)


@pytest.mark.parametrize("backend", ["native", "torch"])
def test_so_does_that_of_a_c_env(build_trainer, backend):
    def transitions(limit):
        settings = {"env.max_steps": limit, "env.choices": 9, "train.backend": backend}
        found = transitions_in(rollout := collected(build_trainer(MASKED_QUIZ, TINY | settings)))
        is_first = found.acted[1] == 0
        return found.masks[is_first], rollout.truncated[found.last][is_first]

    (masks, is_cut), (expected, _) = transitions(1), transitions(6)
    assert is_cut.any() and not masks[is_cut].all()
    np.testing.assert_array_equal(masks[is_cut], expected[is_cut])


@pytest.mark.slow
def test_a_run_of_any_length_from_good_weights_ends_as_good():
    settings = {"train.algorithm": "sac", "vec.num_threads": 1, "sac.batch_size": 128}
    first = puffer.train("pendulum", settings | {"train.total_timesteps": 12_000})["run_dir"]
    before = puffer.evaluate(first, greedy=True)["score"]
    assert before > -200
    for steps in 200, 1000, 4000:
        more = {"load_model_path": first, "train.total_timesteps": steps}
        run = puffer.train("pendulum", settings | more)["run_dir"]
        assert puffer.evaluate(run, greedy=True)["score"] > before - 20


def test_an_extended_run_s_entropy_target_does_not_go_back(monkeypatch):
    targets, run = [], NativeUpdates.run

    def noting(self, *given):
        targets.append(given[-1].box_entropy)
        return run(self, *given)

    monkeypatch.setattr(NativeUpdates, "run", noting)
    puffer.train("pendulum", TINY, run_dir="run")
    first = len(targets)
    puffer.train(None, {"train.total_timesteps": 3200}, resume="run")
    assert targets[0] > 0 and set(targets[first - 1 :]) == {-1} and len(targets) > 5 * first


@pytest.mark.parametrize(("pay", "entropy"), [(0.5, -0.2), (0, 0.6)])
def test_the_entropy_falls_once_reward_has_been_found(build_trainer, pay, entropy):
    rollout = collected(build_trainer(QUIZ, BOXES))
    rollout.rewards[:] = 0
    rollout.rewards[:, 0] = pay
    first, resumed = (EntropySchedule(-1, is_needed=True, is_skilled=False) for _ in range(2))
    first.observe(rollout, 0)
    resumed.restore(first.state())
    assert resumed.entropy(0.025) == pytest.approx(entropy)


def record_lever(**changes):
    rng = np.random.default_rng(0)
    obs, actions = rng.uniform(12, 28, (2, 500, 1))
    arrays = {"observations": obs, "actions": actions, "rewards": -abs(obs - actions)[:, 0]}
    arrays |= dict.fromkeys(("episode_starts", "terminations"), np.ones(500, bool))
    np.savez("shown.npz", **{k: v for k, v in (arrays | changes).items() if v is not None})
    return {"train.imitate": "shown.npz"}


def test_a_recording_of_choices_teaches():
    obs, actions = np.eye(7, dtype="f")[np.arange(600) % 2], np.arange(600) // 2 % 3
    arrays = {"observations": obs, "actions": actions, "rewards": 1.0 * (actions == obs[:, 0])}
    ends = dict.fromkeys(("episode_starts", "terminations"), np.ones(600, bool))
    np.savez("shown.npz", **arrays, **ends)
    settings = {"train.imitate": "shown.npz", "train.imitate_share": 1, "sac.updates_per_step": 30}
    few = {"train.total_timesteps": 32, "vec.total_agents": 1, "train.normalize_obs": False}
    policy = puffer.load_policy(puffer.train(QUIZ, QUICK | settings | few)["run_dir"])
    assert policy.act(obs[:2], greedy=True)[0].tolist() == [1, 0]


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
        (MEDLEY, {}, "an action that has an angle"),
        ("pendulum", {"policy.network": "lstm"}, "a recurrent network"),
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


def test_an_envs_tuning_for_ppo_is_left_out(build_trainer):
    tuned, ours = configure("pendulum").train, build_trainer("pendulum", SAC).config.train
    assert ours.total_timesteps == tuned.total_timesteps
    assert (ours.gamma, ours.learning_rate, ours.ent_coef) == (0.995, 0.0023, None)
    assert tuned.gamma != 0.995


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"env.continuous": False}, (128, 2, 0.99)),
        ({"env.dims": 1}, (128, 2, 0.995)),
        ({"env.dims": 3}, (128, 3, 0.995)),
        ({"env.dims": 6, "train.gamma": 0}, (256, 3, 0)),
    ],
)
def test_the_action_gives_the_critics_and_the_discount(build_trainer, settings, expected):
    config = build_trainer(QUIZ, SAC | {"env.continuous": True} | settings).config
    assert (config.sac.critic_size, config.sac.critic_layers, config.train.gamma) == expected


def test_a_network_of_ones_own_acts_beside_built_in_critics():
    summary = puffer.train("pendulum", TINY | {"policy.network": "support_networks:Plain"})
    assert summary["backend"] == "torch" and summary["sac/updates"] == 38
