"""Proximal policy optimization (Schulman et al., 2017): one update from each rollout."""

import itertools
import math
import operator
from collections.abc import Iterator
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from puffer._core.bindings import STRIP_ROWS, add_rows
from puffer.algorithms.base import Algorithm, Setup
from puffer.config.defaults import ENDLESS, MOMENTUM, WIDTH, Settling, Sizes, power_of_two
from puffer.config.schema import Config, TrainSettings
from puffer.envs.vector.rows import aligned_zeros
from puffer.errors import BadInput
from puffer.experience.rollout import Rollout
from puffer.learning.backend import Shuffler, Step, Term, sums_of
from puffer.learning.controllers import Entropy, StepSize
from puffer.learning.diagnosis import NotFinite
from puffer.learning.novelty import Explorer
from puffer.learning.returns import Credit, Yardstick
from puffer.policy.weights import Version
from puffer.report.log import Log, announce
from puffer.store.files import Folder
from puffer.store.state import State

if TYPE_CHECKING:
    from torch import Tensor

    from puffer.algorithms.imitation.teachers import Teacher
    from puffer.learning.samples import Outputs

# The defaults, which docs/when-it-does-not-learn.md has as a table.
USUAL_STEPS, USUAL_ROLLOUT = 10_000_000, 8192
LEAST_AGENTS, MOST_AGENTS, MOST_PYTHON_AGENTS = 16, 1024, 32  # a Python env may be large
LEAST_HORIZON, MOST_HORIZON = 32, 256
MINIBATCHES, LEAST_MINIBATCH, MOST_MINIBATCH = 8, 128, 8192
MOST_PASSES = 8
RATES = {"muon": 0.01, "adam": 0.003}
# A teacher's gradient has little noise, so a copy takes many small steps, and the critic hardly
# steers it.
COPYING_RATE_SHARE, COPYING_VALUE_SHARE = 0.4, 0.1
MAX_KL, GAMMA = 0.02, 0.997
LARGE_OBSERVATION = 2048

PROBED_ROWS = 512  # at which the KL is measured, once the update is over
MINIBATCHES_A_CALL = 4096  # a whole update, but for a replay ratio whose shuffles would fill memory


class PpoArrays(NamedTuple):
    actions: np.ndarray  # these three are the rollout's
    log_probs: np.ndarray
    values: np.ndarray
    advantages: np.ndarray  # the value's target is this plus `values`
    importance: np.ndarray | None  # weights the policy loss


class PpoNumbers(NamedTuple):
    advantage_shift: float  # the policy sees (advantage - shift) * scale
    advantage_scale: float
    clip: float
    value_clip: float
    value_coef: float
    entropy_coef: float
    # On how far a box's means lie beyond -1 to 1. Out there every sample is clipped alike, so
    # reward could never bring them back.
    overshoot_coef: float = 0


class PpoLoss:
    """csrc/losses/ppo.h is its native form."""

    name, sums = "ppo", ("policy", "value", "entropy", "approx_kl", "clip_fraction")
    heads = "actor", "critic"

    def __init__(self, arrays: PpoArrays, numbers: PpoNumbers) -> None:
        self.arrays, self.numbers = arrays, numbers

    def in_torch(self, outputs: "Outputs", *arrays: Any) -> tuple["Tensor", list["Tensor"]]:
        ppo, (actions, old_log_probs, old_values, advantages, importance) = self.numbers, arrays
        distribution = outputs.distribution
        log_probs, entropy = distribution.assess(actions)
        advantages = advantages.to(outputs.values)

        log_ratio = (log_probs - old_log_probs).where(outputs.active, 0)
        ratio = log_ratio.exp()
        cost = (ppo.advantage_shift - advantages) * ppo.advantage_scale
        if importance is not None:
            cost = cost * importance
        plain, clipped = cost * ratio, cost * ratio.detach().clamp(1 - ppo.clip, 1 + ppo.clip)
        policy = clipped.where(plain < clipped, plain)

        change = outputs.values - old_values
        error = (change - advantages).square()
        limited = change.detach().clamp(-ppo.value_clip, ppo.value_clip)
        clipped_error = (limited - advantages).square()
        error = 0.5 * clipped_error.where(error < clipped_error, error)

        loss = policy + ppo.value_coef * error - ppo.entropy_coef * entropy
        if (overshoot := distribution.overshoot()) is not None:
            loss = loss + ppo.overshoot_coef * overshoot
        excess = ratio.detach() - 1
        return loss, [policy, error, entropy, excess - log_ratio, excess.abs() > ppo.clip]


def _usual_minibatch(config: Config) -> float:
    return config.vec.total_agents * config.train.horizon / MINIBATCHES


def _open_teacher(setup: Setup) -> "Teacher | None":
    settings = setup.batch.config.train
    if settings.imitate:
        announce("opening the teacher")
        from puffer.algorithms.imitation.teachers import Expert, Recording

        return (Expert if settings.imitates_expert else Recording)(setup.batch, setup.shape)
    for key in "imitate_share", "imitate_coef":
        if getattr(settings, key) != getattr(TrainSettings, key):
            raise BadInput(f"train.{key} needs a teacher: name one with train.imitate")
    return None


class Ppo(Algorithm):
    # About an advantage's span, under the latest policies.
    yardstick = Yardstick(trace=0.96, recency=4)

    @staticmethod
    def by_budget(settings: Settling, steps_singly: bool) -> None:
        """A rollout's size and the number of rollouts both grow with the root of the budget. A
        small budget says that steps are dear, so each is used more often."""
        root = math.sqrt(min(settings["train.total_timesteps"], ENDLESS) / USUAL_STEPS)
        steps, most = USUAL_ROLLOUT * root, MOST_PYTHON_AGENTS if steps_singly else MOST_AGENTS
        wanted = steps / (settings["train.horizon"] or LEAST_HORIZON)
        agents = settings.offer("vec.total_agents", power_of_two(wanted, LEAST_AGENTS, most))
        settings.offer("train.horizon", power_of_two(steps / agents, LEAST_HORIZON, MOST_HORIZON))
        settings.offer("train.replay_ratio", float(round(min(max(1 / root, 1), MOST_PASSES))))
        if (optimizer := settings["train.optimizer"]) == "auto":
            optimizer = settings.chosen["train.optimizer"] = "muon"
        if settings["train.imitate"] and settings["train.imitate_share"] >= 1:
            settings.offer("train.minibatch_size", LEAST_MINIBATCH)
            settings.offer("train.learning_rate", COPYING_RATE_SHARE * RATES[optimizer])
        settings.offer("train.learning_rate", RATES[optimizer])
        settings.offer("train.max_kl", MAX_KL)
        settings.offer("train.gamma", GAMMA)
        if settings["policy.network"] == "mlp":
            settings.offer("policy.num_layers", 3)

    @staticmethod
    def by_spaces(config: Config, sizes: Sizes) -> Config:
        policy, train = config.policy, config.train
        minibatch = power_of_two(_usual_minibatch(config), LEAST_MINIBATCH, MOST_MINIBATCH)
        doublings = (sizes.observation >= LARGE_OBSERVATION) + (train.total_timesteps >= ENDLESS)
        is_apart = policy.critic_only_inputs or (sizes.boxes and policy.network == "mlp")
        critic = "separate" if is_apart else "shared"
        return config.with_settings(
            {
                "policy.hidden_size": policy.hidden_size or WIDTH << doublings,
                "policy.critic": critic if policy.critic == "auto" else policy.critic,
                "train.minibatch_size": train.minibatch_size or minibatch,
                "train.momentum": MOMENTUM if train.momentum is None else train.momentum,
            }
        )

    @staticmethod
    def swept(config: Config) -> Iterator[tuple[str, str, float, float]]:
        """What steers itself is left alone."""
        train = config.train
        batch = train.minibatch_size or _usual_minibatch(config)
        yield "train.minibatch_size", "uniform_pow2", max(batch / 4, 1), batch * 4
        if train.gae_lambda is not None:
            yield "train.gae_lambda", "logit_normal", 0.5, 0.99
        if train.ent_coef is not None:
            yield "train.ent_coef", "log_normal", 1e-4, 0.1

    def __init__(self, setup: Setup) -> None:
        self._teacher = _open_teacher(setup)
        super().__init__(setup)
        batch, net = setup.batch, setup.shape.architecture
        self._settings = settings = batch.config.train
        # A teacher shows the way, and an opponent brings new positions by itself.
        is_guided = settings.imitate or batch.config.selfplay.enabled
        explores = not is_guided if settings.exploration is None else settings.exploration
        self._explorer = Explorer(batch) if explores else None
        self._losses = None
        if settings.losses:
            from puffer.algorithms.own.guests import OwnLosses

            self._losses = OwnLosses(batch, self.backend)
            self.backend = self._losses.backend
            self.version = Version(0, self.backend.weights())  # a constructor may have set them
        self._shuffler, self._gradient_steps = Shuffler(batch), 0
        self._is_as_new = False
        self.entropy = Entropy(settings, net, is_new=not (self._is_skilled or self._teacher))
        self._step_size = StepSize(settings, self._is_skilled)
        self._credit = Credit(batch.ranks)
        self._advantages, self._advantage_sums = np.empty(0, np.float32), np.empty(0)

    def start(self, folder: Folder | None) -> None:
        # A rollout must be a fair sample of play, and half an episode is sample enough.
        self._batch.envs.spread_phases(2 * self._shape.horizon * self._batch.envs.repeat)
        if self._teacher:
            self._teacher.check_start()

    def update(self, rollout: Rollout, fraction: float) -> Log:
        teacher = None if self._is_alone else self._teacher
        shown = teacher.prepare(rollout, self.version.number, self.backend) if teacher else []
        is_first = not self._gradient_steps
        if is_first and (first := self._observations.first_scaling([rollout, *shown])):
            # A new policy is nearly uniform under any scaling, so the rollout might have been its.
            self.backend.set_scaling(*first)
            self.backend.reassess(rollout)
            if self._observations.has_rescaled_known:
                self._learn_as_new()
        self._credit.add(self.rewards.add(rollout))
        taught = teacher.weight(rollout, fraction) if teacher else 0
        loss, log = self._loss(rollout, fraction, 1 - taught)
        if not log["steps"]:
            self.version = self.version._replace(number=self.version.number + 1)
            return {"steps": 0}
        log["learning_rate"] = self._step_size.rate(self._learning_rate(), log["steps"])
        terms = [Term(rollout, [loss])]
        if teacher and taught:
            terms = teacher.join(terms[0], rollout, taught)
        if self._teacher:
            log["imitation_weight"] = taught
        if own := self._losses:
            terms[0] = Term(rollout, [*terms[0].losses, own])
            own.prepare(rollout, self.rewards, self._advantages)
        with own.updating(self.version.number, fraction, log) if own else nullcontext():
            log |= self._descend(rollout, terms, log["learning_rate"])
        self._step_size.observe(log["loss/approx_kl"], taught)
        self.entropy.observe(log["loss/entropy"], self.version.weights, fraction)
        self.entropy.bound_stds(self.backend, fraction)
        if scaling := self._observations.next_scaling([rollout, *shown], self.version.number):
            self.backend.set_scaling(*scaling)
        number = self.version.number + 1
        self.version = Version(number, self.backend.weights(), asks_expert=not self._is_alone)
        return log

    @property
    def _is_alone(self) -> bool:
        return not self._teacher or self._teacher.has_left

    def _learn_as_new(self) -> None:
        """Loaded weights meet inputs that they never saw, so they have no skill to protect."""
        self._is_as_new = True
        self._step_size.forget_warmth()
        net = self._shape.architecture
        self.entropy = Entropy(self._settings, net, not self._teacher, from_uniform=True)

    def _loss(self, rollout: Rollout, fraction: float, weight: float) -> tuple[PpoLoss, Log]:
        """`weight` is that of all but the value loss."""
        settings = self._settings
        importance = self._correct_staleness(rollout)
        bonus = self._explorer.bonus(rollout, fraction) if self._explorer else None
        sums = self._estimate_advantages(rollout, bonus)
        if not all(map(math.isfinite, sums)):
            raise NotFinite("the advantages")
        mean, square, target_mean, target_square = (x / max(sums[0], 1) for x in sums[1:])
        variance, target_variance = max(square - mean**2, 0), target_square - target_mean**2
        log: Log = {"steps": round(sums[0]), "ent_coef": self.entropy.bonus(fraction)}
        if self._explorer:
            log["exploration"] = self._explorer.weight
        if target_variance > 0:
            log["loss/explained_variance"] = 1 - variance / target_variance
        shift, std = 0.0, 1.0
        if settings.normalize_advantages and sums[0] > 1:
            shift, std = mean, math.sqrt(variance) + self.rewards.least_std
        # The critic's errors are the advantages. In their units, it keeps its share of the gradient
        # however well it has learned.
        value_scale = 1 / std if settings.normalize_rewards else 1
        numbers = PpoNumbers(
            advantage_shift=shift,
            advantage_scale=weight / std,
            clip=settings.clip_coef,
            value_clip=math.inf if settings.vf_clip_coef is None else settings.vf_clip_coef,
            value_coef=settings.vf_coef
            * (COPYING_VALUE_SHARE if settings.only_copies else value_scale),
            entropy_coef=weight * log["ent_coef"],
            overshoot_coef=weight * self.entropy.overshoot_coef,
        )
        played = rollout.actions, rollout.log_probs, rollout.values
        return PpoLoss(PpoArrays(*played, self._advantages, importance), numbers), log

    def _correct_staleness(self, rollout: Rollout) -> np.ndarray | None:
        """Decoupled PPO (Hilton et al., 2022): clip around the present weights, and reweight."""
        settings = self._config.collector
        is_fresh = settings.mode == "sync" or rollout.versions.min() == self.version.number
        if is_fresh or not settings.correct_staleness:
            return None
        behaviour = rollout.log_probs.copy()
        self.backend.reassess(rollout)
        log_ratio = np.where(rollout.active[:, :-1], rollout.log_probs - behaviour, 0)
        importance: np.ndarray = np.exp(np.minimum(log_ratio, math.log(settings.importance_cap)))
        return importance

    def _estimate_advantages(self, rollout: Rollout, bonus: np.ndarray | None) -> list[float]:
        """Gives PufAdvantageSums, over all ranks."""
        settings, scale, clip, rewards = self._settings, self.rewards.scale, self.rewards.clip, None
        if bonus is not None:
            scale, clip, rewards = 1, math.inf, self.rewards.scaled(rollout.rewards) + bonus
        if self._advantages.shape != rollout.rewards.shape:
            self._advantages = aligned_zeros(rollout.rewards.shape, np.float32)
            self._advantage_sums = np.empty((len(rollout), 5))
        if self._credit.limit_is_an_end:
            rollout.final_values.fill(0)
        trace = self._credit.gae_lambda if settings.gae_lambda is None else settings.gae_lambda
        into = self._advantages, self._advantage_sums
        rollout.core.estimate_advantages(
            self._batch.pool, settings.gamma, trace, scale, clip, *into, rewards
        )
        return self._batch.ranks.add(add_rows(self._advantage_sums))

    def _descend(self, rollout: Rollout, terms: list[Term], learning_rate: float) -> Log:
        upcoming = self._shuffler.minibatches(rollout, self.version.number)
        names, target_kl = sums_of(terms), self._settings.target_kl
        limit = "approx_kl", math.inf if target_kl is None else target_kl
        first_step, totals = self._gradient_steps, [0.0] * (1 + len(names))
        piece_rows = STRIP_ROWS * (rollout.shape.horizon if rollout.shape.state_size else 1)
        probed = math.ceil(PROBED_ROWS / piece_rows)
        # Muon's steps are equally long whatever the gradient. At one rate they swing between the
        # clip's bounds, in time with the updates, and each update may end on the losing side.
        tapers = self._settings.optimizer == "muon"
        while minibatches := list(itertools.islice(upcoming, MINIBATCHES_A_CALL)):
            rate = learning_rate * (2 / (1 + 1 / len(minibatches)) if tapers else 1)  # same mean
            step = Step(rate, self._gradient_steps + 1, limit, probed, tapers)
            done = self.backend.descend(terms, minibatches, step, self._batch.ranks.reduce)
            self._gradient_steps += done.steps
            if not done.finite:
                raise NotFinite("the gradient", self._losses.at_fault() if self._losses else "")
            totals = list(map(operator.add, totals, [done.norms, *done.sums]))
            if done.steps < len(minibatches):
                break
        norms, rows, *sums = totals
        means = {f"loss/{k}": x / max(rows, 1) for k, x in zip(names[1:], sums, strict=True)}
        means["loss/approx_kl"] = done.after[names.index("approx_kl")] / max(done.after[0], 1)
        return means | {"loss/grad_norm": norms / (self._gradient_steps - first_step)}

    def described(self, fraction: float) -> list[State]:
        exploration = self._explorer.weight if self._explorer else 0.0
        own = {"bonus": self.entropy.bonus(fraction), "exploration": exploration}
        return [each | own for each in super().described(fraction)]

    def own_state(self) -> State:
        parts: State = {
            "teacher": self._teacher,
            "explorer": self._explorer,
            "guests": self._losses,
        }
        return super().own_state() | {name: each and each.state() for name, each in parts.items()}

    def state(self) -> State:
        own = {"gradient_steps": self._gradient_steps, "is_as_new": self._is_as_new}
        steered = self._credit.state() | self._step_size.state() | {"entropy": self.entropy.state()}
        return super().state() | own | steered

    def restore(self, state: State, own: State) -> None:
        self._check_same_teacher(self._teacher.identity if self._teacher else None, own)
        if self._losses:
            self._losses.restore(own["guests"])
            self.version = Version(0, self.backend.weights())
        super().restore(state, own)
        self._gradient_steps = state["gradient_steps"]
        if state["is_as_new"]:
            self._learn_as_new()
        self._credit.restore(state)
        self._step_size.restore(state)
        self.entropy.restore(state["entropy"])
        if self._teacher:
            self._teacher.restore(own["teacher"])
            self.version = self.version._replace(asks_expert=not self._is_alone)
        if self._explorer and own["explorer"]:
            self._explorer.restore(own["explorer"])
