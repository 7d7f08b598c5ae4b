"""What an env without an INI gets: the same learning in any units, and safe warm starts."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from safetensors.numpy import load_file
from support import ENVS, PROBE, QUIZ, SMALL, collected, reference, weights_of

import puffer

QUADROTOR, VAULT, BOILER = (ENVS / "gauntlet" / f"{n}.c" for n in ("quadrotor", "vault", "boiler"))


def steps(count):
    return {"train.total_timesteps": count}


@pytest.mark.parametrize(
    "units",
    [
        {},
        {"env.reward_unit": 1e-5, "env.obs_unit": 1e4},
        {"env.reward_unit": 1e4, "env.obs_unit": 1e-5},
        {"env.least_thrust": 15, "env.most_thrust": 30},
        {"env.least_thrust": 0, "env.most_thrust": 1000, "train.collector": "stepped"},
    ],
)
def test_units_do_not_matter(units):
    assert puffer.train(QUADROTOR, steps(1_000_000) | units)["env/score"] > 0.7


def test_a_sparse_reward_is_waited_for_and_then_learned():
    entropies = []
    puffer.train(
        VAULT,
        steps(1e5) | {"env.arm": 40, "train.exploration": 0},
        callback=lambda log: entropies.append(log["loss/entropy"]),
    )
    assert min(entropies) == pytest.approx(np.log(4), abs=1e-3)
    assert puffer.train(VAULT, steps(1e6))["env/score"] > 0.9


@pytest.mark.parametrize(
    ("rewards", "is_flat"),
    [
        ({}, True),
        ({"train.normalize_rewards": True, "train.reward_clip": 5}, True),
        ({"train.normalize_rewards": False}, False),
        ({"train.reward_scale": 0.1}, True),
    ],
)
def test_the_critic_starts_flat_for_normalised_rewards(build_trainer, rewards, is_flat):
    values = collected(build_trainer(QUIZ, SMALL | rewards)).values
    assert (np.ptp(values) == 0) == is_flat


def test_the_critic_starts_flat_in_self_play(build_trainer):
    trainer = build_trainer("leduc", SMALL)
    assert not trainer.config.train.normalize_rewards
    assert not trainer.learner.version.weights["critic.weight"].any()


def test_observations_of_mixed_scales_are_learned_from():
    assert puffer.train(BOILER, steps(2e6))["env/score"] > 0.8


def scaling_of(summary):
    weights = load_file(f"{summary['run_dir']}/policy.safetensors")
    return weights["obs_offset"].tolist(), weights["obs_scale"].tolist()


def test_declared_scaling_wins(build_trainer):
    declared = build_trainer("pong", {}).envs.spaces.obs_info.T[2:].tolist()
    assert list(scaling_of(puffer.train("pong", SMALL))) == declared


class Echo(gymnasium.Env):
    """Shows a flag that is rarely set, and keeps the actions that it is given."""

    observation_space = spaces.Box(-np.inf, np.inf, (1,))

    def __init__(self, actions, given):
        self.action_space, self.given = actions, given

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        return np.float32([0]), {}

    def step(self, action):
        self.given.append(action)
        return np.float32([self.np_random.random() < 0.005]), 0, True, False, {}


class Rare(Echo):
    def step(self, action):
        return super().step(action)[0], 0, False, False, {}


def test_a_rare_flag_is_not_blown_up():
    summary = puffer.train(lambda: Rare(spaces.Discrete(2), []), steps(10_000))
    assert scaling_of(summary)[1] == [pytest.approx(2, abs=0.5)]


@pytest.mark.parametrize("network", ["mlp", "support_networks:Plain"])
@pytest.mark.parametrize(
    "actions",
    [
        spaces.Box(np.float32([[15, -np.inf], [0, 1]]), np.float32([[30, np.inf], [1e3, 1]])),
        spaces.Discrete(3, start=-1),
        spaces.MultiDiscrete([[2, 3]], start=[[-1, 4]]),
    ],
)
def test_a_loaded_policy_acts_as_its_env_was_told(actions, network):
    given = []
    settings = SMALL | {"env.vectorizer": "sync", "policy.network": network}
    settings |= {"train.steer_boxes": False, "train.learning_rate": 1e-4}  # so that its std stays
    puffer.train(reference(lambda: Echo(actions, given)), settings)
    policy, sampled, obs = puffer.load_policy(), np.array(given), np.zeros((2048, 1), np.float32)
    again = policy.act(obs)[0].numpy()
    assert all(each in actions for each in again)
    np.testing.assert_allclose(again.std(axis=0), sampled.std(axis=0), rtol=0.15)
    puffer.evaluate(episodes=1, greedy=True)
    np.testing.assert_allclose(policy.act(obs[:1], greedy=True)[0][0], given[-1], 1e-4, 1e-5)


@pytest.mark.parametrize("bonus", ["auto", 0.01])
def test_a_boxs_spread_narrows_though_nothing_asks_for_it(bonus):
    summary = puffer.train(lambda: Echo(spaces.Box(0, 8), []), SMALL | {"train.ent_coef": bonus})
    assert np.exp(load_file(f"{summary['run_dir']}/policy.safetensors")["log_std"]) < 0.2


def test_the_entropy_bonus_rises_against_certainty_and_falls_to_the_end():
    logs = []
    settings = SMALL | steps(50_000) | {"env.terminate_at": 1, "log_interval": 1}
    puffer.train(PROBE, settings | {"env.first_arm": 5}, callback=logs.append)
    bonuses = [log["ent_coef"] for log in logs]
    assert max(bonuses) > 5 * bonuses[0] and bonuses[-1] < 0.002
    puffer.train(
        PROBE,
        settings | {"env.first_arm": 0, "env.second_arm": 0, "train.exploration": 0},
        callback=logs.append,
    )
    assert max(log["ent_coef"] for log in logs[len(bonuses) :]) == bonuses[0]


def test_a_verdict_at_the_end_reaches_the_first_deeds():
    settings = steps(1e6) | {"env.questions": 40, "env.delayed": True, "train.replay_ratio": 1}
    exam = ENVS / "gauntlet" / "exam.c"
    auto, short = (puffer.train(exam, settings | {"train.gae_lambda": x}) for x in ("auto", 0.85))
    assert auto["env/score"] > short["env/score"] + 0.05


def test_a_reward_scale_leaves_normalizing_on():
    plain, scaled = (
        weights_of(puffer.train(QUIZ, SMALL | {"train.reward_scale": scale})["run_dir"])
        for scale in (1, 1 / 64)
    )
    assert plain == scaled


class Shown(Echo):
    """Whatever its space says, its first element is from `low` to `high`, and its second 1."""

    def __init__(self, space, low, high):
        super().__init__(spaces.Discrete(2), [])
        self.observation_space, self.range = space, (low, high + 1)

    def reset(self, seed=None, options=None):
        gymnasium.Env.reset(self, seed=seed)
        return np.array([self.np_random.integers(*self.range), 1], self.observation_space.dtype), {}

    def step(self, action):
        return self.reset()[0], 0, True, False, {}


@pytest.mark.parametrize(
    ("space", "low", "high", "offset", "scale"),
    [
        (spaces.Box(0, 255, (2,), np.uint8), 4, 4, [0, 0], [1 / 4, 1 / 4]),
        (spaces.Box(0, 255, (2,), np.uint8), 0, 255, [0, 0], [1 / 255, 1 / 255]),
        (spaces.Box(-1, 1, (2,)), 900, 1100, [1000, 0], [3 / 200, 1]),
        (spaces.Box(-1, 1, (2,)), -1, 1, [0, 0], [1, 1]),
    ],
)
def test_declared_bounds_give_way_to_what_is_seen(space, low, high, offset, scale):
    summary = puffer.train(lambda: Shown(space, low, high), SMALL)
    np.testing.assert_allclose(scaling_of(summary), [offset, scale], rtol=0.15)


def test_a_warm_start_rescales_an_input_that_was_constant_and_learns_at_full_rate():
    space, settled = spaces.Box(-100, 100, (2,)), SMALL | {"train.exploration": 0}
    warm = {"load_model_path": puffer.train(lambda: Shown(space, 0, 0), settled)["run_dir"]}
    same, other = (
        puffer.train(lambda x=x: Shown(space, x, x), SMALL | warm | steps(1)) for x in (0, 50)
    )
    assert (scaling_of(same)[1], same["learning_rate"]) == ([1, 1], pytest.approx(3e-5))
    assert (scaling_of(other)[1], other["learning_rate"]) == (pytest.approx([0.02, 1]), 0.01)


@pytest.mark.parametrize("backend", ["native", "torch"])
def test_the_spread_of_an_action_that_changes_nothing_is_bounded(backend):
    settings = {"env.continuous": True, "train.ent_coef": 10, "train.learning_rate": 1}
    settings |= {"train.steer_boxes": False}
    summary = puffer.train(QUIZ, SMALL | settings | {"train.backend": backend})
    assert load_file(f"{summary['run_dir']}/policy.safetensors")["log_std"].max() == 1


def test_ids_reach_an_embedding_whole(build_trainer):
    trainer = build_trainer("gym:FrozenLake-v1", {"policy.encoder": "embedding"})
    assert (trainer.architecture.obs_shape, trainer.architecture.encoders[0].ids) == ((1,), 16)
    assert {0, 1, 4} <= set(collected(trainer).obs.ravel()) <= set(range(16))


def test_a_users_module_can_take_ids():
    summary = puffer.train(make_ids, SMALL | {"policy.network": "support_networks:Looking"})
    assert scaling_of(summary) == ([0], [1])


def make_ids():
    whole = spaces.Box(0, 15, (1,), np.int64)
    return gymnasium.wrappers.TransformObservation(
        gymnasium.make("FrozenLake-v1"), np.atleast_1d, whole
    )


@pytest.mark.parametrize("name", ["cartpole", "pendulum", QUADROTOR])
def test_a_warm_start_does_not_collapse(name):
    first = puffer.train(name, steps(1e6) if name == QUADROTOR else {})
    loaded, scores = puffer.evaluate(episodes=128)["score"], []
    settings = {"load_model_path": first["run_dir"], "eval.interval": 30_000, "eval.episodes": 128}
    puffer.train(
        name, steps(300_000) | settings, callback=lambda log: scores.append(log.get("eval/score"))
    )
    assert min(filter(None, scores)) > loaded - 0.1 * abs(loaded)


@pytest.mark.parametrize("normalize", ["true", "auto"])
def test_a_warm_start_keeps_its_scaling(normalize):
    settings = SMALL | {"env.obs_unit": 1e6, "train.normalize_obs": normalize}
    puffer.train(QUADROTOR, settings, run_dir="first")
    frozen = {"load_model_path": "first", "train.learning_rate": 0}
    assert weights_of(puffer.train(QUADROTOR, settings | frozen)["run_dir"]) == weights_of("first")


@pytest.mark.parametrize("backend", ["native", "torch"])
def test_target_kl_ends_an_update(backend):
    settings = SMALL | {"train.backend": backend, "train.replay_ratio": 50, "env.second_arm": 5}
    settings |= steps(1) | {"train.learning_rate": 0.01}
    free, held = (puffer.train(PROBE, settings | {"train.target_kl": kl}) for kl in (None, 0.003))
    assert 0.003 < held["loss/approx_kl"] < 0.005 and free["loss/approx_kl"] > 0.015


@pytest.mark.parametrize("backend", ["native", "torch"])
def test_the_kl_is_that_of_the_whole_update(backend):
    """One step leaves a uniform policy, and no minibatch sees where it leads."""
    settings = {"vec.total_agents": 64, "train.minibatch_size": 512, "train.learning_rate": 0.05}
    settings |= steps(1) | {"train.backend": backend, "env.second_arm": 5, "env.terminate_at": 1}
    logged = puffer.train(PROBE, SMALL | settings)["loss/approx_kl"]
    with puffer.make(PROBE, 64) as envs:
        after = np.asarray(puffer.load_policy().probabilities(envs.reset()[0]))
    assert logged == pytest.approx(np.log(1 / 3 / after).mean(), rel=0.3) and logged > 0.004


@pytest.mark.parametrize("key", ["learning_rate", "ent_coef", "gae_lambda", "momentum", "max_kl"])
def test_a_key_that_is_given_changes_no_other(build_trainer, key):
    usual, given = (
        vars(build_trainer(str(QUADROTOR), each).config.train)
        for each in ({}, {f"train.{key}": 0.0049})
    )
    assert given == usual | {key: 0.0049}


@pytest.mark.slow
def test_a_long_run_keeps_what_it_learned_early():
    """A thermostat scores -31. Where Muon's rate is the same throughout an update, this falls
    under -200 by 3M steps."""
    scores = []

    def watch(log):
        scores.extend([log["env/score"]] if log["agent_steps"] > 1e6 else [])
        return log["agent_steps"] < 5e6

    heating = ENVS.parent / "bench" / "field" / "heating.c"
    puffer.train(heating, steps(4e7) | {"log_interval": 8}, callback=watch)
    assert min(scores) > -60


class Countdown(gymnasium.Env):
    """Shows a clock that runs down once round. It pays `usual` a step, and 100 as the limit
    strikes."""

    observation_space, action_space = spaces.Box(0, 1), spaces.Discrete(2)

    def __init__(self, usual):
        self.usual = usual

    def reset(self, seed=None, options=None):
        self.left = 10
        return np.float32([0]), {}

    def step(self, action):
        self.left -= 1
        reward = self.usual if self.left else 100
        return np.float32([self.left / 10]), reward, False, not self.left, {}


@pytest.mark.parametrize(("usual", "least", "most"), [(1, 90, 110), (100, 8000, 12_000)])
def test_pay_for_reaching_the_time_limit_is_counted_once(usual, least, most):
    puffer.train(Countdown, steps(60_000) | {"env.usual": usual, "train.gamma": 0.99})
    assert least < float(puffer.load_policy().value(np.float32([0.1]))) < most
