"""Hindsight relabelling (Andrychowicz et al., 2017): a transition is stored again, as if its goal
had been one that its episode went on to reach.

The envs' watchers say what the env's methods give for such a goal, and real steps show the rest.
When those show that earlier copies were wrong, the copies leave the buffer.
"""

import logging
from functools import partial

import numpy as np

from puffer.algorithms.sac.critics import Critics
from puffer.algorithms.sac.goal_rules import (
    EVIDENCE,
    GoalRules,
    Reach,
    check_other_rewards,
    goal_features,
    goal_rules,
    goal_slopes,
)
from puffer.envs.batch import EnvBatch
from puffer.envs.python.batch import PythonEnvs
from puffer.envs.python.goals import (
    ACHIEVED,
    DESIRED,
    STEP,
    CannotCopy,
    Episode,
    GoalWatcher,
    goal_numbers,
)
from puffer.errors import BadInput
from puffer.learning.replay import Replay
from puffer.store.state import State

RECENT_STEPS, NEAREST_STEPS = 1024, 256  # kept as evidence, since successes may be rare
EARLY_STEPS, EARLY_EPISODES = 256, 8
STARTS_A_NUMBER = 10  # episodes, for each number of a goal and for two more

logger = logging.getLogger("puffer")


class Hindsight:
    def __init__(self, batch: EnvBatch, critics: Critics, replay: Replay) -> None:
        envs, config, net = batch.envs, batch.config, critics.policy
        goals = [goal_numbers(view) for view in net.views]
        if not (isinstance(envs, PythonEnvs) and any(all(map(len, each)) for each in goals)):
            raise BadInput(
                f"sac.hindsight needs a Python env whose observation has {ACHIEVED} and {DESIRED}"
            )
        self._net, self._critics, self._replay = net, critics, replay
        self._name, self._is_in_step = config.definition.name, config.collector.mode != "window"
        self._achieved, self._desired = goals[0]
        is_float = np.concatenate([[x.dtype == "float32"] * x.size for x in net.obs_parts])
        self._others = np.setdiff1d(np.flatnonzero(is_float), np.concatenate(goals[0]))
        self._queues = envs.watch(partial(GoalWatcher, config.sac.hindsight, (config.base.seed, 4)))
        self.is_on, self._rules = True, GoalRules()
        self._evidence = np.zeros(0, EVIDENCE)  # the oldest first
        self._starts = np.zeros((0, net.obs_size), np.float32)  # until they give the slopes
        self._slopes = np.zeros((len(self._desired) + 1, 0))
        self._new_goals = np.zeros((0, len(self._desired)), np.float32)  # that replaced others
        self._episodes, self._copies, self._is_early = 0, 0, True
        self._doubted = 0  # steps, since any rules last fitted

    def add_copies(self, rng: np.random.Generator) -> bool:
        """Of the episodes that ended in the newest rollout. Gives whether it has just given up."""
        drains = (1 if self._is_in_step else len(queue) for queue in self._queues)
        each = zip(self._queues, drains, strict=True)
        found = [x for queue, count in each for _ in range(count) for x in queue.popleft()]
        if not (found and self.is_on):
            return False
        try:
            if reasons := [x for x in found if isinstance(x, str)]:
                raise CannotCopy(reasons[0])
            found.sort(key=lambda episode: episode.row)  # whichever workers had them
            if self._learn_from(found):
                for episode in found:
                    self._replay.add(records := self._copies_of(episode, rng))
                    self._copies += len(records)
                self._check_early()
        except CannotCopy as reason:
            logger.warning("%s trains without hindsight: %s", self._name, reason)
            self.is_on = False
            self._drop_copies()
        return not self.is_on

    @property
    def stake(self) -> float:
        """The most that a step has lost by missing its goal, in the env's units; or else 0."""
        most = -self._rules.scale * self._evidence["share"].min(initial=0) + self._rules.bonus
        return float(most) * self.is_on

    def _marks(self, records: np.ndarray) -> np.ndarray:
        """A copy is marked in the room for its next action."""
        return records["next"][:, self._critics.action_bytes.stop - 1]

    def _drop_copies(self) -> None:
        self._replay.keep(lambda records: self._marks(records) == 0)

    def _steps_of(self, episode: Episode) -> np.ndarray:
        steps, obs = np.zeros(len(episode.steps), EVIDENCE), episode.obs
        achieved, desired = obs[:, self._achieved], obs[:, self._desired]
        steps[[name for name, *_ in STEP.descr]] = episode.steps
        steps["ended"][-1] = episode.is_terminated
        steps["replaced"] = (desired[1:] != desired[:-1]).any(axis=1)
        for name, own in ("distance", achieved[1:]), ("was", achieved[:-1]):
            steps[name] = np.linalg.norm(own - desired[:-1], axis=1)
        return steps

    def _learn_from(self, episodes: list[Episode]) -> bool:
        """Gives whether any rules fit. A few odd steps may hide them for a while."""
        each = [self._steps_of(x) for x in episodes]
        steps = np.concatenate([self._evidence, *each])
        is_kept = np.arange(len(steps)) >= len(steps) - RECENT_STEPS
        is_kept[steps["nearness"].argsort(kind="stable")[-NEAREST_STEPS:]] = True
        self._evidence, self._episodes = steps[is_kept], self._episodes + len(episodes)
        for episode, own in zip(episodes, each, strict=True):
            drawn = episode.obs[1:][own["replaced"] > 0][:, self._desired]
            self._new_goals = np.vstack([self._new_goals, drawn])[-NEAREST_STEPS:]
        self._learn_slopes(episodes)
        try:
            earlier, self._rules, self._doubted = self._rules, goal_rules(self._evidence), 0
        except CannotCopy:
            self._doubted += sum(map(len, each))
            if self._doubted > RECENT_STEPS:
                raise
            return False
        if not self._rules.agrees_with(earlier):
            self._drop_copies()
        return True

    def _learn_slopes(self, episodes: list[Episode]) -> None:
        wanted = STARTS_A_NUMBER * (len(self._desired) + 2)
        if self._episodes - len(episodes) >= wanted:
            return
        self._starts = starts = np.vstack([self._starts, *(x.obs[0] for x in episodes)])
        if len(starts) < wanted:
            return
        parts = (starts[:, x].astype(float) for x in (self._achieved, self._desired, self._others))
        slopes, self._starts = goal_slopes(*parts), starts[:0]
        if slopes.any():
            self._slopes = slopes
            self._drop_copies()

    def _check_early(self) -> None:
        if (
            self._is_early
            and len(self._evidence) >= EARLY_STEPS
            and self._episodes >= EARLY_EPISODES
        ):
            self._is_early = False
            if not self._copies:
                raise CannotCopy("its goal changes at each step, or compute_reward ignores it")
            check_other_rewards(self._evidence, self._rules)

    def _copies_of(self, episode: Episode, rng: np.random.Generator) -> np.ndarray:
        rules, copies = self._rules, episode.copies
        real = self._steps_of(episode)[copies["step"]]
        is_sure = (real["replaced"] == 0) | rules.replaces.covers(real["nearness"])
        is_sure &= real["nearness"].any() or copies["nearness"].any() or copies["is_over"].any()
        for reach in rules.pays, rules.ends, rules.replaces:
            is_sure &= ~reach.is_unsure(copies["nearness"])
        copies, real = copies[is_sure], real[is_sure]
        now, before, steps = copies["nearness"], real["nearness"], copies["step"]
        rewards = real["reward"] + rules.scale * (copies["share"] - real["share"])
        rewards += rules.bonus * (1.0 * rules.pays.covers(now) - rules.pays.covers(before))
        ends, had_ended = (
            rules.ends.covers(x["nearness"]) | (rules.heeds_method & (x["is_over"] > 0))
            for x in (copies, real)
        )
        ends |= (real["ended"] > 0) & ~had_ended  # for a cause of its own, such as a crash
        goals = episode.obs[copies["later"] + 1][:, self._achieved]
        seen = self._with_goals(episode.obs[steps], goals)
        if (is_new := rules.replaces.covers(now)).any():
            goals[is_new] = rng.choice(self._new_goals, is_new.sum())
        following = self._with_goals(episode.obs[steps + 1], goals)
        actions, masks = self._critics.as_taken(episode.actions[steps]), episode.masks
        records = self._critics.records(
            (seen, masks[steps]), actions, (following, masks[steps + 1]), rewards, ~ends
        )
        self._marks(records)[:] = 1
        return records

    def _with_goals(self, obs: np.ndarray, goals: np.ndarray) -> np.ndarray:
        """Gives them as they are stored."""
        if self._slopes.size:
            new, old = (
                goal_features(obs[:, self._achieved], x) for x in (goals, obs[:, self._desired])
            )
            obs[:, self._others] += (new - old) @ self._slopes
        obs[:, self._desired] = goals
        return self._net.as_stored(obs)

    def state(self) -> State:
        return {
            "is_on": self.is_on,
            "counts": [self._episodes, self._copies, self._is_early, self._doubted],
            "rules": self._rules,
            "arrays": [self._evidence.view(float), self._starts, self._slopes, self._new_goals],
        }

    def restore(self, state: State) -> None:
        self.is_on = state["is_on"]
        self._episodes, self._copies, self._is_early, self._doubted = state["counts"]
        evidence, self._starts, self._slopes, self._new_goals = state["arrays"]
        self._evidence = evidence.view(EVIDENCE)
        self._rules = GoalRules._make(
            Reach(*x) if isinstance(x, list) else x for x in state["rules"]
        )
