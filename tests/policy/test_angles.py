"""An angle's distribution, against the textbook's wrapped Cauchy and sums around the circle."""

import math

import gymnasium
import numpy as np
import pytest
import torch
from exported import compiled
from gymnasium import spaces
from support import MEDLEY, collected

import puffer
from puffer.algorithms.base import open_backend
from puffer.algorithms.imitation.loss import ImitationLoss, ImitationNumbers
from puffer.algorithms.ppo import PpoArrays, PpoLoss, PpoNumbers
from puffer.learning.backend import Step, Term, pieces_of
from puffer.policy.module import loaded_policy
from puffer.spaces import Angle

pytestmark = pytest.mark.usefixtures("one_torch_thread")

CIRCLE = (np.arange(40_000) + 0.5) * (STEP := math.tau / 40_000) - math.pi
AIMS = [(0, 0), (3, 0.6), (-2, 0.995)]  # the likeliest angle, and the mean cosine from it


def outputs_for(centre, sharpness):
    """The network's two that stand for that distribution."""
    return 2 * sharpness / (1 - sharpness**2) * np.array([math.cos(centre), math.sin(centre)])


def density(angles, centre, sharpness):
    return (
        (1 - sharpness**2) / (1 + sharpness**2 - 2 * sharpness * np.cos(angles - centre)) / math.tau
    )


def aiming(build_trainer, aim, backend="native"):
    settings = {"env.only_aims": True, "vec.total_agents": 128, "train.horizon": 32}
    settings |= {"policy.hidden_size": 4, "policy.set_size": 2, "train.backend": backend}
    trainer = build_trainer(MEDLEY, settings)
    weights = {name: each.copy() for name, each in trainer.learner.version.weights.items()}
    weights["actor.weight"][:], weights["actor.bias"][1:] = 0, outputs_for(*aim)
    return trainer, weights, collected(trainer, weights)


@pytest.mark.parametrize("aim", AIMS)
def test_samples_follow_the_density(build_trainer, aim):
    trainer, weights, rollout = aiming(build_trainer, aim)
    net, obs = trainer.architecture, np.zeros((4096, trainer.architecture.obs_size), "f")
    act = compiled(net, weights, "-O0")[1]
    torch.manual_seed(0)
    for angles in (
        math.pi * rollout.actions[rollout.active[:, :-1]][:, 0],
        loaded_policy(net, weights).act(obs, mask=[1])[0]["aim"].numpy()[:, 0],
        act(obs, None, obs[:, :0], np.ones(1, np.uint64))[0][:, 0],
    ):
        shares = np.interp(np.sort(angles), CIRCLE, density(CIRCLE, *aim).cumsum() * STEP)
        assert np.abs(angles).max() <= np.float32(math.pi)
        assert np.abs(shares - np.linspace(0, 1, 4096)).max() < 0.03  # 1 in 1,000 by chance


@pytest.mark.parametrize("backend", ["native", "torch"])
@pytest.mark.parametrize("aim", AIMS)
def test_density_entropy_and_cross_entropy(build_trainer, aim, backend):
    trainer, weights, rollout = aiming(build_trainer, aim, backend)
    learner = open_backend(rollout.shape, weights, trainer.config.train, trainer.batch.pool)
    active = rollout.active[:, :-1]
    expected = np.log(density(math.pi * rollout.actions[active][:, 0].astype(float), *aim))
    np.testing.assert_allclose(rollout.log_probs[active], expected, atol=1e-3)
    learner.reassess(rollout)
    np.testing.assert_allclose(rollout.log_probs[active], expected, atol=1e-3)

    ones, targets, target = np.ones_like(rollout.rewards), np.zeros_like(rollout.actions), -2.1
    targets[..., 0] = target / math.pi
    played = PpoArrays(rollout.actions, rollout.log_probs, rollout.values, ones, ones)
    ppo = PpoLoss(played, PpoNumbers(0.1, 1.3, 0.1, 0.15, 0.7, 0.05))
    imitation, seen = ImitationLoss(targets, ones, ImitationNumbers(1, 0.1, 0.3)), []
    terms, names = [Term(rollout, [ppo, imitation])], (*ppo.sums, *imitation.sums)
    learner.descend(terms, [pieces_of(rollout)], Step(0, 1), lambda x: seen.append(x.tolist()))
    sums = dict(zip(names, seen[0][-len(names) :], strict=True))
    own = density(CIRCLE, *aim)
    for name, other in ("entropy", own), ("imitation", density(CIRCLE, target, 1 - 0.3)):
        assert sums[name] / active.sum() == pytest.approx(-other @ np.log(own) * STEP, abs=1e-3)


class Turret(gymnasium.Env):
    """One thing is marked. It pays for the bearing and kind of that, and for the given range."""

    thing = spaces.Dict(at=spaces.Box(-1, 1, (2,)), kind=spaces.Discrete(3))
    observation_space = spaces.Dict(things=spaces.Sequence(thing), range=spaces.Box(2, 6))
    action_space = spaces.Tuple([Angle(0, 360), spaces.Discrete(2, start=1), spaces.Box(2, 6)])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        rng = self.np_random
        self.turn, self.range = rng.uniform(0, math.tau), rng.choice([2, 6])
        self.kind = rng.integers(1, 3)
        things = [{"at": rng.uniform(-1, 1, 2), "kind": 0} for _ in range(rng.integers(2))]
        marked = {"at": [math.cos(self.turn), math.sin(self.turn)], "kind": self.kind}
        things.insert(rng.integers(len(things) + 1), marked)
        self.obs = {"things": tuple(things), "range": [self.range]}
        return self.obs, {}

    def step(self, action):
        (degrees,), kind, (reach,) = action
        hits = {
            "aim": math.cos(math.radians(degrees) - self.turn),
            "kind": float(kind == self.kind),
        }
        hits["range"] = 1 - abs(float(reach) - self.range) / 4
        return self.obs, sum(hits.values()), True, False, hits


def test_an_angle_a_choice_and_a_box_are_learned_together():
    """By chance they would be 0, 0.5 and 0.5."""
    settings = {"vec.num_threads": 1, "policy.set_slots": 2, "train.total_timesteps": 12_000}
    policy, env, hits = puffer.load_policy(puffer.train(Turret, settings)["run_dir"]), Turret(), []
    for seed in range(50):
        hits.append([*env.step(policy.act(env.reset(seed=seed)[0], greedy=True)[0])[4].values()])
    assert (np.mean(hits, 0) > 0.85).all()
