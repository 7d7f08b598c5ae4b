"""SAC's share of an epoch: a rollout joins the replay buffer, and earns some updates from it."""

import dataclasses
import logging
import math
from typing import Any

import numpy as np

from puffer._core.bindings import STRIP_ROWS
from puffer.algorithms.base import Setup, open_backend
from puffer.algorithms.imitation.demonstrations import check_units, read_demonstrations
from puffer.algorithms.imitation.teachers import Expert
from puffer.algorithms.sac.critics import Critics, played_in, shown_in
from puffer.algorithms.sac.defaults import SacDefaults, refusal
from puffer.algorithms.sac.entropy import EntropySchedule
from puffer.algorithms.sac.updates import Batches, NativeUpdates, Steering, Updates
from puffer.algorithms.sac.warm_start import earlier_run
from puffer.envs.vector.interface import BOX
from puffer.experience.rollout import Rollout
from puffer.learning.backend import Step
from puffer.learning.diagnosis import NotFinite
from puffer.learning.native import NativeBackend
from puffer.learning.normalizers import Scaling
from puffer.learning.replay import Replay, transitions_in
from puffer.learning.returns import LONG_EPISODE, Yardstick
from puffer.policy.initial import initial_weights
from puffer.policy.layers import normalized_layers
from puffer.policy.weights import Version, Weights
from puffer.report.log import Log
from puffer.store.files import Folder
from puffer.store.state import State
from puffer.system.machine import round_up

FIRST_TEMPERATURE = 0.03
# The most that a box's nat is worth, beside a goal. A narrow goal allows less entropy than the
# target. If the temperature rose for that, uniform play would come to pay better than the goal.
# A choice has no such limit: under one, an entry that looked poor would never be tried again.
STAKE_SHARE = 0.03
# New critics give poor advice, so loaded weights that bring none are held near the actions that
# they took. As in TD3+BC (Fujimoto and Gu, 2021), that cost is in units of the values.
ANCHOR, WARM_TEMPERATURE = 0.3, 0.005
FARTHEST_SCALE = 10  # of rewards, from that at which loaded critics were trained
FARTHEST_LABEL = 0.98  # of an expert's box: the tanh reaches 1 only at infinity
BYTES_A_CALL = 1 << 20  # of sampled records, so that they stay in cache
LOAN_SHARE = 0.5  # of the run, over which another run's transitions leave the buffer

logger = logging.getLogger("puffer")


class Sac(SacDefaults):
    # A few steps, under all the policies that it replays.
    yardstick = Yardstick(trace=0.8, recency=0)

    def __init__(self, setup: Setup) -> None:
        batch, net, config = setup.batch, setup.shape.architecture, setup.batch.config
        if batch.ranks.size > 1:
            raise refusal("on several ranks", "run it without torchrun")
        super().__init__(setup)
        self._net = Critics.for_policy(net, config)
        self._open_critics(*[self._new_critics()] * 2)
        self._replay = Replay(
            self._net.record, config.sac.buffer_size, config.base.keep_checkpoints
        )
        self._open_teacher(setup)
        self._hindsight = None
        if config.sac.hindsight:
            from puffer.algorithms.sac.hindsight import Hindsight

            self._hindsight = Hindsight(batch, self._net, self._replay)
        self._entropy = self._new_schedule()
        is_sure = self._is_skilled or self._expert
        self._log_temperatures = (math.log(WARM_TEMPERATURE if is_sure else FIRST_TEMPERATURE),) * 2
        self._steps, self._owed, self._critic_steps, self._actor_steps = 0, 0.0, 0, 0
        self._inherited: State | None = None  # loaded critics' rewards, until the first update
        self._may_inherit = self._has_new_critics = self._is_skilled

    def _new_critics(self) -> Weights:
        spaces, seed = self._batch.envs.spaces, self._config.base.seed + 1
        first = initial_weights(self._net, spaces, seed, flat_critic=True)
        return self._net.scaled_as(first, self.backend.weights())

    def _inherit(self) -> None:
        earlier = earlier_run(self._config)
        if not earlier:
            return self._announce_new_critics("these weights are not in a run with a checkpoint")
        if not earlier.has_critics_like(self._net, self._critics.weights()):
            return self._announce_new_critics("that run's are of other spaces or sizes")
        learner, self._inherited = earlier.state["learner"], earlier.rewards
        self._open_critics(learner["critics"], learner["critics"])
        self._log_temperatures, self._has_new_critics = tuple(learner["log_temperatures"]), False
        if reason := earlier.why_no_transitions(self._config, self._net):
            return logger.warning(
                "that run's critics come too, but not its transitions: %s", reason
            )
        self._replay.borrow(earlier.transitions(self._config, self._net, self._loan(0)))
        logger.info("that run's critics come too, with %s transitions", f"{len(self._replay):,}")

    def _announce_new_critics(self, reason: str) -> None:
        is_held = self._config.train.warm_start_kl is not None
        held = "; the policy moves slowly until they learn (train.warm_start_kl = none frees it)"
        logger.warning("the critics start anew, since %s%s", reason, held * is_held)

    def _loan(self, fraction: float) -> int:
        """Another run's transitions hold the failures that its policy now avoids. They go in time,
        since the env's code may have been edited."""
        most = min(self._config.train.total_timesteps, self._config.sac.buffer_size)
        return round(most * max(1 - fraction / LOAN_SHARE, 0))

    def _settle_inheritance(self, theirs: State) -> None:
        """Once this run knows its rewards' size. If that is far from theirs, so are the values."""
        if 1 / FARTHEST_SCALE < self.rewards.scale / theirs["scale"] < FARTHEST_SCALE:
            self.rewards.restore(theirs)
        else:
            self._announce_new_critics("the rewards are of another size")
            self._open_critics(*[self._new_critics()] * 2)
            self._log_temperatures, self._has_new_critics = (math.log(WARM_TEMPERATURE),) * 2, True
            self._replay.give_back(0)
        self._inherited = None

    def _new_schedule(self) -> EntropySchedule:
        is_guided = (self._hindsight and self._hindsight.is_on) or self._config.train.imitate
        is_sure = self._is_skilled or bool(self._expert)
        return EntropySchedule(self._config.sac.target_entropy, not is_guided, is_sure)

    def _open_critics(self, weights: Weights, target: Weights) -> None:
        is_native, train = isinstance(self.backend, NativeBackend), self._config.train
        shape = dataclasses.replace(self._shape, architecture=self._net)
        settings = train if is_native else dataclasses.replace(train, backend="torch")
        self._critics = open_backend(shape, weights, settings, self._batch.pool)
        kind: Any = NativeUpdates
        if not is_native:
            from puffer.algorithms.sac.in_torch import TorchUpdates as kind
        self._updates: Updates = kind(self._config, self._net, self.backend, self._critics, target)

    def _open_teacher(self, setup: Setup) -> None:
        settings = self._config.train
        self._data, self._shown, self._teacher = None, np.zeros(0, self._net.record), None
        self._expert, self._taught = None, 0.0
        if settings.imitates_expert:
            self._expert = Expert(setup.batch, setup.shape)
            self._teacher = self._expert.identity
        elif name := settings.imitate:
            self._data = read_demonstrations(
                name, setup.batch.envs, recurrent=False, with_outcomes=True
            ).held_for(self._config.policy.action_repeat)
            self._shown = shown_in(self._data, name, self._net)
            self._teacher = self._data.digest()

    def start(self, folder: Folder | None) -> None:
        if self._data:
            check_units(str(self._config.train.imitate), self._data, self._batch.envs)
        if self._expert:
            self._expert.check_start()
        if folder:
            self._replay.load(folder)
        if self._may_inherit:
            self._inherit()

    def update(self, rollout: Rollout, fraction: float) -> Log:
        sac, number = self._config.sac, self.version.number
        rng = np.random.default_rng([self._config.base.seed, number, 3])
        if self._expert:
            self._taught = 0 if self._expert.has_left else self._expert.weight(rollout, fraction)
        steps = self._take_in(rollout, rng)
        self._entropy.observe(rollout, fraction)
        self._steps += steps
        self._owed += sac.updates_per_step * min(steps, max(self._steps - sac.learning_starts, 0))
        count, self._owed = divmod(self._owed, 1)
        log = self._learn(int(count), fraction, rng) if count and len(self._replay) else {}
        self.version = Version(number + 1, self.backend.weights(), self._entropy.drifts)
        self._note_expert()
        return log | {"steps": steps} | ({"imitation_weight": self._taught} if self._expert else {})

    def _note_expert(self) -> None:
        """One that has left is asked no more."""
        if self._expert:
            self.version = self.version._replace(asks_expert=not self._expert.has_left)

    def _take_in(self, rollout: Rollout, rng: np.random.Generator) -> int:
        """Gives its number of steps."""
        train = self._config.train
        records = played_in(rollout, self._net, self._config.sac.return_steps, train.gamma)
        if self._expert and self._taught:
            acted = transitions_in(rollout).acted
            targets, answered = (each[acted] for each in self._expert.labels(rollout))
            boxes = self._net.policy.dims_of(BOX)
            targets[:, boxes] = np.arctanh(targets[:, boxes].clip(-FARTHEST_LABEL, FARTHEST_LABEL))
            records["taught"][answered] = targets[answered]
        numbers = (
            self._net.as_numbers(records[x].view(self._net.obs_dtype)) for x in ("seen", "next")
        )
        if not all(np.isfinite(each).all() for each in (*numbers, records["reward"])):
            raise NotFinite("the transitions")
        if not self._steps:
            self._rescale(self._observations.first_scaling([rollout]))
        self._rescale(self._observations.next_scaling([rollout], self.version.number))
        self.rewards.add(rollout)
        self._replay.add(records)
        if self._hindsight and self._hindsight.add_copies(rng):
            self._entropy = self._new_schedule()
        return len(records)

    def _rescale(self, scaling: Scaling | None) -> None:
        if scaling:
            self.backend.set_scaling(*scaling)
            self._critics.set_scaling(*self._net.scaling(*scaling))
            self._updates.scale_target(*self._net.scaling(*scaling))

    def _learn(self, count: int, fraction: float, rng: np.random.Generator) -> Log:
        if theirs := self._inherited:
            self._settle_inheritance(theirs)
        self._replay.give_back(self._loan(fraction))
        self._normalize_weights()
        is_held = self._has_new_critics and self._config.train.warm_start_kl is not None
        rate, sums, earlier = self._learning_rate(), np.zeros(4), self._actor_steps
        boxes = len(self._net.policy.dims_of(BOX))
        targets = boxes * self._entropy.entropy(fraction), self._entropy.choice_share(fraction)
        rows = round_up(self._config.sac.batch_size, STRIP_ROWS)
        most = max(BYTES_A_CALL // (rows * self._net.record.itemsize), 1)
        for first in range(0, count, most):
            if self._hindsight and (stake := self._hindsight.stake * self.rewards.scale):
                of_boxes, of_choices = self._log_temperatures
                self._log_temperatures = min(of_boxes, math.log(STAKE_SHARE * stake)), of_choices
            batches = self._sample((min(most, count - first), rows), fraction, rng)
            doubt, unknown = self._doubt(batches) if is_held else (0, 0)
            done = self._updates.run(
                batches,
                Step(rate, self._critic_steps + 1),
                Step(rate * (1 - doubt), self._actor_steps + 1),
                Steering(self._log_temperatures, *targets, ANCHOR * unknown, self._taught),
            )
            if done.updates < len(batches.records):
                raise NotFinite("the gradient")
            self._critic_steps += done.updates
            self._actor_steps += done.actor_updates
            self._log_temperatures = done.log_temperatures
            sums += done.error, done.estimate, done.entropy, done.imitation
        taken = self._actor_steps - earlier
        error, estimate, entropy, imitation = (sums / np.repeat([count, taken or 1], 2)).tolist()
        scale = self.rewards.scale or 1
        log: Log = {"learning_rate": rate, "loss/value": error, "sac/q": estimate / scale}
        log |= {"sac/updates": self._critic_steps}
        of_boxes, of_choices = (math.exp(each) / scale for each in self._log_temperatures)
        log |= {"sac/temperature": of_boxes} if boxes else {}
        log |= {"sac/choice_temperature": of_choices} if self._net.policy.choice_sizes else {}
        log |= {"loss/imitation": imitation} if taken and self._taught else {}
        return log | ({"loss/entropy": entropy} if taken else {})

    def _normalize_weights(self) -> None:
        """Weights that a norm follows only ever grow, and each step would then turn them less."""
        for backend, net in (self.backend, self._net.policy), (self._critics, self._net):
            for layer in normalized_layers(net):
                backend.normalize(*layer.tensors)

    def _doubt(self, batches: Batches) -> tuple[float, float]:
        """The share of a value that has yet to reach new critics, through their trailing targets;
        and about how large that share is."""
        fading = max(1 - float(batches.discounts.mean()), 1 / LONG_EPISODE)
        share = (1 - self._config.sac.tau * fading) ** self._critic_steps
        return share, share * float(abs(batches.rewards).mean()) / fading

    def _sample(self, shape: tuple[int, int], fraction: float, rng: np.random.Generator) -> Batches:
        train, dims = self._config.train, self._net.obs_parts[-1].size
        seed = rng.bit_generator.random_raw()
        records, noise = self._replay.sample(self._batch.pool, seed, *shape, dims)
        if shown := len(self._shown):
            rows = round(train.imitate_share * max(1 - fraction, 0) * self._config.sac.batch_size)
            records[:, :rows] = self._shown.take(rng.integers(shown, size=(shape[0], rows)))
        rewards = records["reward"].copy()
        self.rewards.allow_for(rewards)  # copies and recordings were never played
        discounts = np.float32(train.gamma) * records["goes_on"]
        return Batches(records, self.rewards.scaled(rewards), discounts, noise)

    def state(self) -> State:
        return super().state() | {
            "critics": dict(self._critics.weights()),
            "critic_moments": self._critics.moments(),
            "target": dict(self._updates.target()),
            "counts": [self._steps, self._owed, self._critic_steps, self._actor_steps],
            "log_temperatures": list(self._log_temperatures),
            "inherited": self._inherited,
            "has_new_critics": self._has_new_critics,
            "search": self._entropy.state(),
            "replay": self._replay.state(),
            "hindsight": self._hindsight and self._hindsight.state(),
        }

    def own_state(self) -> State:
        teacher = self._teacher and {"identity": self._teacher}
        return super().own_state() | {"teacher": self._expert.state() if self._expert else teacher}

    def restore(self, state: State, own: State) -> None:
        self._check_same_teacher(self._teacher, own)
        super().restore(state, own)
        if self._expert:
            self._expert.restore(own["teacher"])
        if self._hindsight and state["hindsight"]:
            self._hindsight.restore(state["hindsight"])
        self._entropy = self._new_schedule()
        self._entropy.restore(state["search"])
        self.version = self.version._replace(drifts=self._entropy.drifts)
        self._note_expert()
        self._open_critics(state["critics"], state["target"])
        self._critics.load_moments(state["critic_moments"])
        self._steps, self._owed, self._critic_steps, self._actor_steps = state["counts"]
        self._log_temperatures = tuple(state["log_temperatures"])
        self._inherited, self._may_inherit = state["inherited"], False
        self._has_new_critics = state["has_new_critics"] and self._is_skilled
        self._replay.restore(state["replay"])

    def save_beside(self, folder: Folder) -> None:
        self._replay.save(folder)
