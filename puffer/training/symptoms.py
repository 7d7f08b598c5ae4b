"""Noticing that a run is going wrong. docs/when-it-does-not-learn.md explains each notice."""

import logging

import numpy as np

from puffer.config.schema import Config
from puffer.experience.rollout import Rollout
from puffer.report.log import Log, dict_get_default
from puffer.store.state import State
from puffer.training.progress import Progress

EVERY = 4  # epochs
LASTING = 3  # checks in a row at which a symptom must show
PATIENCE_STEPS, PATIENCE_SHARE = 1_000_000, 0.25  # whichever comes first
LEAST_STEPS = 20_000
LONGEST_EPISODE = 10_000  # steps, unless the env has a limit
COLLAPSED_SHARE, COLLAPSED_NATS = 0.03, 3.0  # of the first entropy; below it, in each dimension
HIGH_KL, KL_MEMORY, KL_BURST = 0.3, 0.95, 2.0  # a burst is a few such updates in twenty
STUCK_SHARE = 0.98

NOTICES = {
    "reward": "no reward yet: every step has paid the same, and no goal has been reached. Try an "
    "easier start (--schedule.env.KEY=A..B), a longer --env.max-steps, or a reward for progress",
    "entropy": "entropy collapsed before the score moved: try a larger --train.ent-coef, or a "
    "smaller --train.learning-rate",
    "kl": "KL is far too high, so each update undoes the last: try a smaller "
    "--train.learning-rate, or --train.target-kl=0.02",
    "bound": "an action is stuck at a bound of its box, where small changes do nothing: try a "
    "wider box, or a smaller --train.learning-rate",
    "episodes": "no episode has ended, so there is no score: try --env.max-steps=1000",
}

logger = logging.getLogger("puffer")


class Symptoms:
    """Says each once in a run, over all its resumes."""

    def __init__(self, config: Config, progress: Progress, time_limit: int) -> None:
        self._config, self._progress, self._time_limit = config, progress, time_limit
        self.state: State = {
            "streaks": {},
            "first": {},  # the reward, entropy and score
            "high_kls": 0.0,
            "rewarded": False,
            # Against itself a policy's score stands still.
            "improved": bool(config.base.load_model_path) or config.selfplay.enabled,
        }

    def observe(self, rollout: Rollout, log: Log) -> None:
        """After each update."""
        state, first = self.state, self.state["first"]
        if not state["rewarded"] and len(rewards := rollout.rewards[rollout.active[:, :-1]]):
            same = (rewards == first.setdefault("reward", float(rewards[0]))).all()
            state["rewarded"] = not same or bool(rewards[0] and rollout.terminated.any())
        if "loss/entropy" not in log:
            return
        first.setdefault("entropy", log["loss/entropy"])
        is_high = dict_get_default(log, "loss/approx_kl", 0) > HIGH_KL
        if state["high_kls"] < KL_BURST:  # one is enough: a wrecked policy soon stops moving
            state["high_kls"] = KL_MEMORY * state["high_kls"] + is_high
        if self._progress.epoch % EVERY:
            return
        if not state["improved"] and (score := self._progress.score) is not None:
            start = first.setdefault("score", score)
            state["improved"] = score > start + 0.1 * abs(start)
        for name, shows in self._symptoms(rollout, log).items():
            streak = state["streaks"].get(name, 0)
            state["streaks"][name] = streak + 1 if shows or streak >= LASTING else 0
            if state["streaks"][name] == LASTING:
                logger.warning("%s", NOTICES[name])

    def _symptoms(self, rollout: Rollout, log: Log) -> dict[str, bool]:
        progress, state, net = self._progress, self.state, rollout.shape.architecture
        budget, agents = self._config.train.total_timesteps, self._config.vec.total_agents
        waited = progress.steps >= max(min(PATIENCE_STEPS, PATIENCE_SHARE * budget), LEAST_STEPS)
        entropy, fresh = dict_get_default(log, "loss/entropy"), state["first"]["entropy"]
        numbers = len(net.action_sizes) - len(net.choice_sizes)
        of_choices = np.log(net.choice_sizes).sum() if numbers else fresh
        least = fresh - COLLAPSED_NATS * numbers - (1 - COLLAPSED_SHARE) * of_choices
        due = min(LONGEST_EPISODE, max(budget / agents / 2, 1000))
        will_end = 1 < self._time_limit <= budget / agents
        return {
            "reward": waited and not state["rewarded"],
            "entropy": entropy < least and "score" in state["first"] and not state["improved"],
            "kl": state["high_kls"] >= KL_BURST,
            "bound": net.has_numbers and _is_stuck(rollout),
            "episodes": not (progress.episodes or will_end) and progress.steps / agents >= due,
        }


def _is_stuck(rollout: Rollout) -> bool:
    """Judged by the first and last steps."""
    net, ends = rollout.shape.architecture, [0, rollout.shape.horizon - 1]
    actions = net.in_env_units(rollout.actions[:, ends][rollout.active[:, ends]])
    beyond = np.concatenate([actions < net.action_low, actions > net.action_high], axis=1)
    return bool(beyond.sum(axis=0).max() > STUCK_SHARE * max(len(actions), 16))
