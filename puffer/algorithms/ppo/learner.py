"""PPO: one update from each rollout, on either backend."""

import itertools
import math
import operator

import numpy as np

from puffer._core.bindings import STRIP_ROWS, add_rows
from puffer.algorithms.base import Algorithm, Setup
from puffer.algorithms.ppo.guides import open_explorer, open_teacher
from puffer.algorithms.ppo.loss import PpoArrays, PpoLoss, PpoNumbers
from puffer.envs.vector.rows import aligned_zeros
from puffer.experience.rollout import Rollout
from puffer.learning.backend import Step, Term, over_ranks, sums_of
from puffer.learning.choice import open_backend
from puffer.learning.controllers import BoxBounds, GivenBonus, SteeredBonus
from puffer.learning.diagnosis import NotFinite
from puffer.learning.minibatches import Shuffler
from puffer.learning.normalizers import Scaling, Standardizer
from puffer.learning.returns import Credit, RewardScaler, Yardstick
from puffer.policy.weights import Version
from puffer.report.log import Log
from puffer.store.files import Folder
from puffer.store.state import State

YARDSTICK = Yardstick(trace=0.96, recency=4)  # about an advantage's span, under the latest policies
PROBED_ROWS = 512  # at which the KL is measured, once the update is over
MINIBATCHES_A_CALL = 4096  # a whole update, but for a replay ratio whose shuffles would fill memory
# A new optimizer's first steps are as long as the learning rate, whatever the gradient.
FIRST_RATE_SHARE, RATE_GROWTH, RATE_CUT = 0.003, 1.2, 0.5
# A sure policy shows no KL until a choice flips, and Muon's steps do not shrink with the gradient.
LOADED_RATE_SHARE = 0.2
USUAL_STEPS_MEMORY = 0.99  # from one rollout to the next
TAUGHT_KL = 0.005  # reward's part of an update, once it starts to take over from a teacher


class Learner(Algorithm):
    is_on_policy = True

    def __init__(self, setup: Setup) -> None:
        config, pool, ranks = setup.batch.config, setup.batch.pool, setup.ranks
        self._config, self._pool, self._ranks, net = config, pool, ranks, setup.shape.architecture
        self._teacher = teacher = open_teacher(setup)
        self._explorer = open_explorer(setup)
        self._settings = settings = config.train
        self._learning_rate = setup.learning_rate
        self.backend = backend = open_backend(setup.shape, setup.weights, settings, pool)
        self.version = Version(0, backend.weights())
        self._shuffler, self._gradient_steps = Shuffler(config, ranks.rank, ranks.size), 0
        is_warm = bool(config.base.load_model_path)
        self._observations = Standardizer(net, config, backend.weights(), pool, ranks.sum)
        self.rewards = RewardScaler(settings, setup.batch.envs.layout, ranks, YARDSTICK, pool)
        if setup.saved:
            self.rewards.carried = setup.saved["returns"].copy()
        self._guesses_value = settings.normalize_rewards and not is_warm
        self._net, self._has_boxes, self._is_as_new = net, bool(net.output_sizes[1]), False
        self._steer_noise(is_new=not (is_warm or teacher))
        self._warm_start_kl = settings.warm_start_kl if is_warm else None
        self._rate_share = 1.0 if self._warm_start_kl is None else FIRST_RATE_SHARE
        self._credit = Credit(self._has_boxes, ranks)
        self._advantages, self._advantage_sums = np.empty(0, np.float32), np.empty(0)
        self._most_steps = 0.0  # in any rollout of late

    def _steer_noise(self, is_new: bool, from_uniform: bool = False) -> None:
        settings, net = self._settings, self._net
        self._boxes = BoxBounds(net, settings.steer_boxes, is_new)
        is_auto = settings.ent_coef is None
        self.entropy = SteeredBonus(net, is_new, from_uniform) if is_auto else GivenBonus(settings)

    def start(self, folder: Folder | None) -> None:
        if self._teacher:
            self._teacher.check_start()

    def update(self, rollout: Rollout, fraction: float) -> Log:
        teacher = self._teacher
        shown = teacher.prepare(rollout, self.version.number, self.backend) if teacher else []
        is_first = not self._gradient_steps
        if is_first and (first := self._observations.first_scaling([rollout, *shown])):
            self._rescale_before_learning(first, rollout)
            if self._config.base.load_model_path:
                self._learn_as_new()
        self._credit.add(self.rewards.add(rollout))
        if self._guesses_value and is_first:
            self._start_critic_at(self.rewards.constant_value(rollout), rollout)
        taught = teacher.weight(rollout, fraction, self._ranks) if teacher else 0
        loss, log = self._loss(rollout, fraction, 1 - taught)
        if not log["steps"]:
            self.version = Version(self.version.number + 1, self.version.weights)
            return {"steps": 0}
        log["learning_rate"] = self._learning_rate() * self._rate_share
        log["learning_rate"] *= self._fullness(log["steps"])
        terms = [Term(rollout, [loss])]
        if teacher:
            terms, log["imitation_weight"] = teacher.join(terms[0], rollout, taught), taught
        log |= self._descend(rollout, terms, log["learning_rate"])
        if teacher:
            teacher.observe(log["loss/imitation"], taught)
        self._adjust_rate_share(log["loss/approx_kl"], taught)
        log_std = self.version.weights["log_std"].tolist() if self._has_boxes else []
        self.entropy.observe(log["loss/entropy"], log_std, fraction)
        self._settle([rollout, *shown], fraction)
        self.version = Version(self.version.number + 1, self.backend.weights())
        return log

    def _fullness(self, steps: float) -> float:
        """While envs wait, or as tasks run out, a rollout holds only a few episodes, and no fair
        sample. The optimizer's steps do not shrink with their number, and would undo the policy."""
        self._most_steps = max(USUAL_STEPS_MEMORY * self._most_steps, steps)
        return min(2 * steps / self._most_steps, 1) ** 2

    def _learn_as_new(self) -> None:
        """Loaded weights meet inputs that they never saw, so they have no skill to protect."""
        self._is_as_new, self._warm_start_kl, self._rate_share = True, None, 1.0
        self._steer_noise(is_new=not self._teacher, from_uniform=True)

    def _adjust_rate_share(self, kl: float, taught: float) -> None:
        """A policy that is already good, from a file or a teacher, is easily undone by reward, and
        so has a lower limit."""
        target = (
            (self._settings.max_kl or None) if self._warm_start_kl is None else self._warm_start_kl
        )
        if self._teacher and taught < 1:
            target = TAUGHT_KL / (1 - taught) ** 2  # the teacher's part of a move is no risk
        is_loaded = self._warm_start_kl is not None and self._settings.optimizer == "muon"
        most = LOADED_RATE_SHARE if is_loaded else 1
        change = RATE_CUT if target is not None and kl > target else RATE_GROWTH
        self._rate_share = min(max(self._rate_share * change, FIRST_RATE_SHARE), most)

    def _settle(self, rollouts: list[Rollout], fraction: float) -> None:
        """The changes to the weights that follow a descent."""
        if self._has_boxes:
            self.backend.clamp("log_std", *self._boxes.log_std(fraction))
        if scaling := self._observations.next_scaling(rollouts, self.version.number):
            self.backend.set_scaling(*scaling)

    def _start_critic_at(self, value: float, rollout: Rollout) -> None:
        rollout.values[:] = rollout.final_values[:] = value
        self.backend.clamp("critic.bias", value, value)

    def _rescale_before_learning(self, scaling: Scaling, rollout: Rollout) -> None:
        """A new policy is nearly uniform under any scaling, so this rollout might have been its."""
        self.backend.set_scaling(*scaling)
        self.backend.reassess(rollout)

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
        numbers = PpoNumbers(
            advantage_shift=shift,
            advantage_scale=weight / std,
            clip=settings.clip_coef,
            value_clip=math.inf if settings.vf_clip_coef is None else settings.vf_clip_coef,
            value_coef=settings.vf_coef,
            entropy_coef=weight * log["ent_coef"],
            overshoot_coef=weight * self._boxes.overshoot_coef,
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
            self._pool, settings.gamma, trace, scale, clip, *into, rewards
        )
        return over_ranks(self._ranks, add_rows(self._advantage_sums))

    def _descend(self, rollout: Rollout, terms: list[Term], learning_rate: float) -> Log:
        reduce = self._ranks.sum if self._ranks.size > 1 else None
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
            done = self.backend.descend(terms, minibatches, step, reduce)
            self._gradient_steps += done.steps
            if not done.finite:
                raise NotFinite("the gradient")
            totals = list(map(operator.add, totals, [done.norms, *done.sums]))
            if done.steps < len(minibatches):
                break
        norms, rows, *sums = totals
        means = {f"loss/{k}": x / max(rows, 1) for k, x in zip(names[1:], sums, strict=True)}
        means["loss/approx_kl"] = done.after[names.index("approx_kl")] / max(done.after[0], 1)
        return means | {"loss/grad_norm": norms / (self._gradient_steps - first_step)}

    def bonuses(self, fraction: float) -> tuple[float | None, float]:
        return self.entropy.bonus(fraction), self._explorer.weight if self._explorer else 0.0

    def own_state(self) -> State:
        return {
            "teacher": self._teacher and self._teacher.state(),
            "explorer": self._explorer and self._explorer.state(),
            "returns": self.rewards.carried,
        }

    def state(self) -> State:
        return {
            **self.rewards.state(),
            **self._credit.state(),
            "version": self.version.number,
            "weights": dict(self.version.weights),
            "moments": self.backend.moments(),
            "gradient_steps": self._gradient_steps,
            "obs_sums": self._observations.sums,
            "entropy": self.entropy.state(),
            "is_as_new": self._is_as_new,
            "rate_share": self._rate_share,
            "most_steps": self._most_steps,
        }

    def restore(self, state: State) -> None:
        self.version = Version(state["version"], self.version.weights)
        self.backend.load_moments(state["moments"])
        self._gradient_steps = state["gradient_steps"]
        self._observations.sums = state["obs_sums"].copy()
        self._most_steps = state["most_steps"]
        self._credit.restore(state)
        if state["is_as_new"]:
            self._learn_as_new()
        self.entropy.restore(state["entropy"])
        self.rewards.restore(state)
        is_steered = self._teacher or self._settings.max_kl or self._warm_start_kl is not None
        self._rate_share = state["rate_share"] if is_steered else 1.0
