"""Drawn spaces and networks: every way of running a policy must agree with the others."""

import functools
import math

import gymnasium
import numpy as np
import pytest
import safetensors
from exported import compiled, in_onnx
from gymnasium import spaces
from gymnasium.vector.utils import create_empty_array, iterate
from oracle import Case
from safetensors.numpy import load_file, save_file
from support import reference

import puffer
from puffer._core.bindings import ALL_BUFFERS
from puffer.algorithms.imitation.loss import ImitationLoss, ImitationNumbers
from puffer.learning.backend import Term
from puffer.policy.weights import Version
from puffer.spaces import Angle

pytestmark = pytest.mark.usefixtures("one_torch_thread")

# These seeds cover most kinds of space and network. Only the slow ones go to ONNX too.
QUICK, SLOW = [1, 21, 36, 39, 43, 49, 51, 55, 56], [9, 22, 57]
SLOTS = 5
EPISODES = []  # that the envs of this process began: each a list of (obs, mask, action)


class Draw:
    def __init__(self, seed):
        self.rng, self.encoders = np.random.default_rng(seed), {}
        self.observation = self.nested(self.seen, self.one_of(0, 1, 1, 1, 2, 2))
        self.action = self.nested(self.move, self.one_of(0, 1, 1, 1, 2))
        has_choices = any(is_choice(each) for each in leaves(self.action))
        self.masks = self.one_of(None, "flat", "nested") if has_choices else None
        self.settings = self.network()

    def one_of(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def size(self, low=1, high=4):
        return int(self.rng.integers(low, high + 1))

    def nested(self, leaf, depth, path=()):
        if not depth:
            return leaf(".".join(map(str, path)))
        keys = self.one_of("zam", range(3))[: self.one_of(1, 2, 3, 3)]
        parts = [self.nested(leaf, self.size(0, depth - 1), (*path, key)) for key in keys]
        return (
            spaces.Tuple(parts) if keys[0] == 0 else spaces.Dict([*zip(keys, parts, strict=True)])
        )

    def choice(self):
        sizes = self.rng.integers(2, 5, self.one_of(2, (2, 2)))
        return self.one_of(
            spaces.Discrete(self.size(2, 6), start=self.size(-3, 3)),
            spaces.MultiDiscrete(sizes, start=self.rng.integers(-2, 3, sizes.shape)),
            spaces.MultiBinary(self.size()),
            spaces.Box(self.size(-3, 0), self.size(), (self.size(1, 2),), np.int16),
        )

    def plain(self, name=""):
        return self.one_of(
            self.choice(),
            spaces.Box(-1, 1, (self.size(1, 20),)),
            spaces.Box(-5, 40, (self.size(), 2), np.float64),
            spaces.Box(0, 9, (self.size(1, 7),), np.uint8),
        )

    def seen(self, name):
        kind = self.one_of(
            "plain", "plain", "sequence", "sequence", "picture", "conv", "set", "ids"
        )
        if kind == "plain":
            return self.plain()
        if kind == "sequence":
            things = self.nested(self.plain, self.one_of(0, 1, 2))
            return spaces.Sequence(things, stack=self.one_of(True, False))
        if kind == "picture":
            return spaces.Box(0, 255, self.one_of((17, 19, 3), (2, 17, 17), (17, 21)), np.uint8)
        self.encoders[name] = "embedding" if kind == "ids" else kind
        if kind == "ids":
            ids = spaces.Box(0, 20, (3,), self.one_of(np.uint8, np.int32))
            return self.one_of(ids, spaces.Discrete(15, start=-2), spaces.MultiDiscrete([3, 12]))
        shape = (5, 7, self.size()) if kind == "conv" else (self.size(2, 6), self.size(1, 19))
        return spaces.Box(0, 2, shape, self.one_of(np.uint8, np.float32))

    def move(self, name):
        return self.one_of(
            self.choice(),
            self.choice(),
            spaces.Box(self.size(-9, 1), self.size(2, 9), self.one_of((1,), (3,), (2, 2))),
            spaces.Box(-np.inf, self.one_of(0.1, np.inf), (2,), np.float64),
            self.one_of(Angle(), Angle(0, 360, (2,))),
        )

    def network(self):
        policy = {"network": self.one_of("mlp", "mingru", "lstm"), "set_slots": SLOTS}
        policy |= {"hidden_size": self.size(5, 35), "num_layers": self.size(1, 2)}
        policy |= {key: self.one_of(True, False) for key in ("layer_norm", "scale_actions")}
        *others, last = leaves(self.observation)
        kinds = [*self.encoders.values()]
        if "set" in kinds or any(isinstance(x, spaces.Sequence) for x in (*others, last)):
            policy["set_size"] = self.size(3, 35)
            policy["attention"] = policy["set_size"] % 3 > 0
        if "" in self.encoders:
            policy["encoder"] = self.encoders[""]
        elif self.encoders:
            policy["encoders"] = ", ".join(f"{name}:{x}" for name, x in self.encoders.items())
        elif others and not self.size(0, 3):
            policy = {k: v for k, v in policy.items() if k != "set_size"} | {"encoder": "linear"}
        critics = [{}, {"critic": "separate"}]
        if others and isinstance(last, spaces.Box):
            whole = math.prod(last.shape)
            critics += [
                {"critic_only_inputs": whole if "set" in kinds else self.size(1, whole)}
            ] * 2
        policy |= self.one_of(*critics)
        return {f"policy.{key}": value for key, value in policy.items()} | {
            **{"vec.num_threads": 1, "vec.total_agents": 6, "train.horizon": 9},
            **{"train.total_timesteps": 108, "train.precision": "float32"},
            "train.normalize_obs": self.one_of("auto", "auto", True, False),
        }


def leaves(space, value=None):
    """The spaces within dicts and tuples; or with a value, its parts."""
    if not isinstance(space, spaces.Dict | spaces.Tuple):
        return [space if value is None else value]
    keys = space.keys() if isinstance(space, spaces.Dict) else range(len(space))
    return [x for key in keys for x in leaves(space[key], None if value is None else value[key])]


def is_choice(space):
    return space.dtype.kind != "f"


def numbers(space, action):
    return np.hstack([np.ravel(each) for each in leaves(space, action)]).astype(float)


def choices_of(space):
    """The first choice and the number of choices of each dimension."""
    if isinstance(space, spaces.Box):
        return space.low.ravel(), (space.high - space.low + 1).ravel()
    if isinstance(space, spaces.MultiBinary):
        return [0] * space.n, [2] * space.n
    return np.ravel(space.start), np.ravel(space.nvec if space.shape else space.n)


class Drawn(gymnasium.Env):
    def __init__(self, seed):
        draw = Draw(seed)
        self.observation_space, self.action_space = draw.observation, draw.action
        self.masks = draw.masks

    def sample(self, space):
        if isinstance(space, spaces.Dict):
            return {key: self.sample(part) for key, part in space.items()}
        if isinstance(space, spaces.Tuple):
            return tuple(map(self.sample, space))
        if isinstance(space, spaces.Sequence):
            if count := int(self.np_random.integers(SLOTS + 1)):
                return space.sample((count, None))
            return create_empty_array(space.feature_space, 0) if space.stack else ()
        value = space.sample()
        if value.ndim == 2:  # which may be a set, with empty rows
            value *= (
                self.np_random.random((len(value), 1)) < 0.7 if isinstance(space, spaces.Box) else 1
            )
        return value

    def mask(self, space):
        if isinstance(space, spaces.Dict):
            return {key: self.mask(part) for key, part in space.items()}
        if isinstance(space, spaces.Tuple):
            return tuple(map(self.mask, space))
        if not is_choice(space):
            return None
        draws = [self.np_random.random(count) for count in choices_of(space)[1]]
        self.allowed += (own := [each >= min(each.max(), 0.4) for each in draws])
        return np.hstack(own).astype(np.int8)

    def look(self):
        self.obs, self.allowed = self.sample(self.observation_space), []
        self.given = self.mask(self.action_space) if self.masks else None
        if self.masks == "flat":
            self.given = np.hstack(self.allowed)
        return self.obs, {"action_mask": self.given} if self.masks else {}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if seed is not None:
            self.observation_space.seed(seed)
        EPISODES.append(episode := [])
        self.episode = episode
        return self.look()

    def step(self, action):
        assert self.action_space.contains(action), action
        parts = zip(leaves(self.action_space), leaves(self.action_space, action), strict=True)
        chosen = [x for s, a in parts if is_choice(s) for x in np.ravel(a) - choices_of(s)[0]]
        assert all(flags[x] for flags, x in zip(self.allowed, chosen, strict=False))
        flags = np.hstack(self.allowed) if self.masks else None
        self.episode.append((self.obs, self.given, flags, numbers(self.action_space, action)))
        obs, info = self.look()
        reward, ending = self.np_random.random(2)
        return obs, reward, ending < 0.15, ending > 0.9, info


def flat(space, obs, name, ids):
    """As the exports take it."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        keys = space.keys() if isinstance(space, spaces.Dict) else range(len(space))
        return np.hstack([flat(space[k], obs[k], f"{name}.{k}".lstrip("."), ids) for k in keys])
    if not isinstance(space, spaces.Sequence):
        return np.ravel(obs) if name in ids else spaces.flatten(space, obs)
    inner = space.feature_space
    things = iterate(space.stacked_feature_space, obs) if space.stack else obs
    slots = np.zeros((SLOTS, spaces.flatdim(inner) + 1))
    for slot, thing in zip(slots, things, strict=False):
        slot[:] = *spaces.flatten(inner, thing), 1
    return slots.ravel()


def check_gradients(case):
    (played,), rollout = case.terms(), case.rollout
    case.check_gradient(terms=[played])
    weights = case.rng.uniform(-1, 2, rollout.rewards.shape).clip(0).astype("f")
    loss = ImitationLoss(rollout.actions, weights, ImitationNumbers(0.7, 0.1, 0.3))
    case.check_gradient(terms=[Term(rollout, [*played.losses, loss])])
    case.check_outputs()


def trained_and_shaken(env, settings, case):
    """A new policy's choices are all but tied."""
    path = f"{puffer.train(env, settings, run_dir='run')['run_dir']}/policy.safetensors"
    with safetensors.safe_open(path, "np") as file:
        about = {"puffer": file.metadata()["puffer"]}
    weights = load_file(path)
    weights = case.shaken(weights, 0.2) | {k: weights[k] for k in ("obs_offset", "obs_scale")}
    save_file(weights, path, about)
    return weights


@pytest.mark.parametrize(
    "seed", [*QUICK, *(pytest.param(each, marks=pytest.mark.slow) for each in SLOW)]
)
def test_every_way_of_running_a_policy_agrees(build_trainer, seed):
    draw, env = Draw(seed), reference(functools.partial(Drawn, seed))
    case = Case.of(build_trainer(env, draw.settings))
    check_gradients(case)

    weights = trained_and_shaken(env, draw.settings, case)
    trainer = build_trainer(env, draw.settings)
    EPISODES.clear()
    trainer.batch.start()
    collector = trainer.make_collector(ALL_BUFFERS)
    collector.carried.greedy = True
    collector.collect(collector.new_rollout(), Version(0, weights))
    assert sum(map(len, EPISODES)) == 6 * 9
    puffer.evaluate("run", {"env.vectorizer": "sync"}, episodes=2, greedy=True, env=env)

    policy = puffer.load_policy("run")
    net, ids = policy.architecture, [k for k, kind in draw.encoders.items() if kind == "embedding"]
    library, in_c = compiled(net, weights, "-O0")
    exports = [in_c, in_onnx(net, weights)[2]] if seed in SLOW else [in_c]
    assert library.self_test() == 1
    for episode in EPISODES:
        state, states = None, [np.zeros((1, library.state_size()), "f") for _ in exports]
        for obs, mask, flags, taken in episode:
            expected = pytest.approx(taken, rel=1e-3, abs=1e-3)
            action, state = policy.act(obs, state, mask, greedy=True)
            assert draw.action.contains(action) and numbers(draw.action, action) == expected
            row = flat(draw.observation, obs, "", ids).astype("f").reshape(1, *net.obs_shape)
            for index, act in enumerate(exports):
                action, states[index] = act(
                    row, flags if flags is None else flags[None], states[index]
                )
                assert action.ravel() == expected
