"""The native backend beside torch in float64, on one rollout."""

import math

import numpy as np
import pytest
from support import MASKED_QUIZ, PLAIN, QUIZ, collected

from puffer.algorithms.base import open_backend
from puffer.algorithms.ppo import PpoArrays, PpoLoss, PpoNumbers
from puffer.learning.autograd import TorchBackend
from puffer.learning.backend import Step, Term, pieces_of, sums_of
from puffer.policy.module import build_policy
from puffer.policy.weights import SCALING, PackedWeights

HEADS = {
    "discrete": (QUIZ, {}),
    "multi-discrete bytes": (QUIZ, {"env.dims": 3, "env.bytes": True}),
    "gaussian": (QUIZ, {"env.dims": 2, "env.continuous": True, "train.normalize_obs": True}),
    "masked": (MASKED_QUIZ, {"env.dims": 2}),
}
NETWORKS = ["mlp", "mingru", "lstm"]
# On any error, over the array's largest element. That of bfloat16 is beside an oracle that rounds.
BOUNDS = {"float32": 1e-4, "bfloat16": 2e-2}


def random_stack(rng):
    def one_of(*choices):
        return choices[rng.integers(len(choices))]

    rows, columns, channels = (int(each) for each in rng.integers((5, 5, 1), (10, 10, 6)))
    encoder = one_of("linear", "linear", "conv", "embedding")
    settings = {"env.rows": rows, "env.columns": columns, "env.obs_size": rows * columns * channels}
    settings |= {"env.density": one_of(0.05, 0.15, 1), "env.bytes": one_of(True, False)}
    settings |= {
        "train.horizon": int(rng.integers(7, 20)),
        "train.optimizer": one_of("adam", "muon"),
    }
    policy = {"encoder": encoder, "network": one_of(*NETWORKS), "layer_norm": one_of(True, False)}
    policy |= {"hidden_size": int(rng.integers(5, 110)), "num_layers": int(rng.integers(1, 4))}
    policy |= {"activation": one_of("auto", "relu", "tanh", "gelu")}
    policy |= one_of({}, {"critic": "separate"}, {"critic_only_inputs": int(rng.integers(1, 20))})
    if encoder == "conv":
        policy |= {"conv_channels": rng.integers(2, 35, rng.integers(1, 3)).tolist()}
        policy |= {"conv_strides": one_of(1, 2), "conv_layout": "channels_last"}
    if encoder == "embedding":
        policy |= {"embedding_size": int(rng.integers(1, 12))}
    if encoder == "conv":
        policy |= {"conv_padding": one_of(True, False), "conv_blocks": one_of(0, 0, 1, 2)}
    return settings | {f"policy.{key}": value for key, value in policy.items()}


def close(actual, expected, name="", precision="float32"):
    actual, expected = np.asarray(actual, float), np.asarray(expected, float)
    assert np.isfinite(expected).all() and np.abs(expected).max() > 0, name
    np.testing.assert_allclose(
        actual, expected, rtol=0, atol=BOUNDS[precision] * np.abs(expected).max(), err_msg=name
    )


class Case:
    """A rollout with every kind of ending and idling, and both backends just past its policy."""

    def __init__(self, build_trainer, network, head="discrete", **more):
        env, settings = HEADS[head]
        sizes = {"policy.hidden_size": 13, "policy.num_layers": 2, "train.horizon": 11}
        agents = {"vec.total_agents": 39, "env.agents": 3, "env.idle": 0.2}
        agents |= {"train.normalize_rewards": False, "train.precision": "float32"}
        sizes |= PLAIN | {
            "train.learning_rate": 0.003,
            "train.momentum": 0.9,
            "train.ent_coef": 0.003,
        }
        sizes |= {} if "policy.critic_only_inputs" in more else {"policy.critic": "shared"}
        self.take(
            build_trainer(env, {"policy.network": network} | settings | sizes | agents | more)
        )

    @classmethod
    def of(cls, trainer, shake=1):
        """Of any env."""
        case = cls.__new__(cls)
        case.take(trainer, shake)
        return case

    def take(self, trainer, shake=1):
        self.config, self.architecture = trainer.config, trainer.architecture
        self.precision, self.batch = trainer.precision, trainer.batch
        self.pool, self.rng = trainer.batch.pool, np.random.default_rng(0)
        self.behaviour = self.shaken(trainer.learner.version.weights, 0.2 * shake)
        self.rollout = collected(trainer, self.behaviour, rollouts=2)
        self.weights = self.shaken(self.behaviour, 0.08 * shake)
        self.native = open_backend(self.rollout.shape, self.weights, self.config.train, self.pool)
        self.oracle = self.oracle_with(self.weights)

    def shaken(self, weights, size):
        def spread(weight):
            return min(1, 4 / math.sqrt(weight[0].size))

        moved = {
            n: (w + size * spread(w) * self.rng.normal(size=w.shape)).astype("f")
            for n, w in weights.items()
        }
        for (part, elements, _), encoder in self.architecture.encoded():
            for name in SCALING if encoder.kind == "set" else ():  # its slots are scaled alike
                slots = moved[name][elements].reshape(part.shape)
                slots[:] = slots[0]
        return moved

    def oracle_with(self, weights):
        policy = build_policy(self.architecture)
        policy.load(weights)
        return TorchBackend(policy.double(), self.config.train)

    def ppo(self, advantages, importance, *numbers):
        played = self.rollout.actions, self.rollout.log_probs, self.rollout.values
        loss = PpoLoss(PpoArrays(*played, advantages, importance), PpoNumbers(*numbers))
        return [Term(self.rollout, [loss])]

    def terms(self, clips=(0.1, 0.15)):
        shape = self.rollout.rewards.shape
        advantages, importance = self.rng.normal(size=shape), self.rng.uniform(0, 2, shape)
        numbers = 0.1, 1.3, *clips, 0.7, 0.05, 0.3
        return self.ppo(advantages.astype("f"), importance.astype("f"), *numbers)

    def gradient(self, backend, terms, pieces):
        """Before it is averaged or clipped, and then the sums. The weights stay."""
        seen = []
        backend.descend(terms, [pieces], Step(0, 1), lambda g: seen.append(np.asarray(g).copy()))
        return seen[0]

    def pieces(self, count):
        return np.random.default_rng(1).permutation(pieces_of(self.rollout))[:count]

    def check_gradient(self, pieces=None, terms=None):
        terms, pieces = terms or self.terms(), self.pieces(pieces)
        sums = len(sums_of(terms))
        ours = self.gradient(self.native, terms, pieces)
        expected = self.gradient(self.oracle, terms, pieces)
        close(ours[-sums:], expected[-sums:], "losses", self.precision)
        unpacked = PackedWeights(self.rollout.shape.packing, scaling=False)
        unpacked.array[:], offset = ours[:-sums], 0
        for name, parameter in self.oracle.policy.named_parameters():
            own = expected[offset : (offset := offset + parameter.numel())]
            close(unpacked[name].ravel(), own, name, self.precision)
        assert np.count_nonzero(ours[:-sums]) == sum(map(np.count_nonzero, unpacked.values())), (
            "padding"
        )
        return ours[-sums:]

    def check_outputs(self):
        """Those that the collector stored, and those of reassessing."""
        stored = self.outputs()
        self.oracle_with(self.behaviour).reassess(self.rollout)
        pairs = [*zip(stored, self.outputs(), strict=True)]
        self.native.reassess(self.rollout)
        native = self.outputs()
        self.oracle.reassess(self.rollout)
        for ours, expected in (*pairs, *zip(native, self.outputs(), strict=True)):
            if len(expected):
                close(ours, expected, precision=self.precision)

    def check_steps(self, tapers=False):
        """Once weights differ by rounding, some ReLU among a million may open on one side alone. So
        the oracle checks each gradient as a whole, and then steps along the native one."""
        terms, minibatches, seen = self.terms(clips=(1e3, 1e3)), [self.pieces(None)] * 3, []
        step = Step(0.003, 1, probed_pieces=2, tapers=tapers)
        ours = self.native.descend(terms, minibatches, step, lambda g: seen.append(g.copy()))
        trained, upcoming = dict(self.oracle.policy.named_parameters()), iter(seen[:3])
        unpacked = PackedWeights(self.rollout.shape.packing, scaling=False)

        def follow(gradient):
            if (packed := next(upcoming, None)) is not None:
                unpacked.array[:] = packed[: len(unpacked.array)]
                found = np.concatenate([unpacked[name].ravel() for name in trained])
                own = gradient.numpy()[: len(found)]
                assert np.linalg.norm(found - own) < 1e-3 * np.linalg.norm(own)
                own[:] = found

        expected = self.oracle.descend(terms, minibatches, step, follow)
        assert ours.steps == 3 and ours.norms == pytest.approx(expected.norms, rel=1e-5)
        assert ours.after[0] and ours.after == pytest.approx(expected.after, rel=1e-2, abs=1e-2)
        ours, expected = self.native.weights(), self.oracle.weights()
        momenta = [each.moments()["momentum"] for each in (self.native, self.oracle)]
        for name in trained:
            np.testing.assert_allclose(ours[name], expected[name], rtol=0, atol=2e-6, err_msg=name)
            # A lone number can all but cancel over the steps, so its layer gives it a scale.
            names = [name, "critic.weight"] if name == "critic.bias" else [name]
            assert max(np.abs(expected[n] - self.weights[n]).max() for n in names) > 3e-5, name
            close(*(np.concatenate([m[n].ravel() for n in names]) for m in momenta), name)

    def outputs(self):
        rollout, active = self.rollout, self.rollout.active
        picked = rollout.values[active], rollout.log_probs[active[:, :-1]]
        return *picked, rollout.final_values[rollout.truncated]
