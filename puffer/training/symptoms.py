"""Saying why a run has learned nothing. docs/when-it-does-not-learn.md explains each notice."""

import logging

import numpy as np

from puffer.config.schema import BUILT_IN_ALGORITHMS, Config
from puffer.envs.vector.rows import LOG_KEYS
from puffer.experience.rollout import Rollout
from puffer.policy.architecture import Architecture
from puffer.ranks import under_torchrun
from puffer.report.log import Log, dict_get_default
from puffer.settings import algorithm_named
from puffer.store.state import State
from puffer.training.progress import Progress

EVERY, MOST_CHECKS = 4, 32  # epochs between checks, at least; checks while a run's age doubles
LASTING = 3  # checks in a row at which a symptom must show
LEAST_STEPS = 20_000
OVERDUE_STEPS = 10_000  # of an episode, unless the env has a limit
RISE = 0.1  # of its first size, by which a score or the reward of a step counts as better
BETTER_RATING = 100  # above random play's, in self-play
COLLAPSED_SHARE, COLLAPSED_NATS = 0.03, 3.0  # of the first entropy; below it, in each dimension
HIGH_KL, KL_MEMORY, KL_BURST = 0.3, 0.95, 2.0  # a burst is a few such updates in twenty
STUCK_SHARE = 0.98
SLOW_SECONDS, SLOW_SHARE = 10.0, 0.75  # of collecting
TARGET_KL = 0.02

SLOW_ENV = (
    "the learner mostly waits for this env: a run with --train.algorithm=%s would learn more from "
    "each step"
)

logger = logging.getLogger("puffer")


def _notices(config: Config) -> dict[str, str]:
    """Each names only settings that this run could change for the better."""
    limit = "--env.max-steps" if config.definition.takes_time_limit else ""
    target = config.train.target_kl
    stop = "" if target and target <= TARGET_KL else f", or --train.target-kl={TARGET_KL}"
    return {
        "reward": "no reward yet: every step has paid the same, and no goal has been reached. Try "
        "an easier start (--schedule.env.KEY=A..B), a reward for progress, or, if episodes run out "
        f"of time, a longer {limit or 'time limit in the env'}",
        "entropy": "entropy collapsed before the score moved: try --train.ent-coef=auto, or a "
        "smaller --train.learning-rate",
        "kl": "KL is far too high in some updates, and the score has not risen: try a smaller "
        f"--train.learning-rate{stop}",
        "bound": "an action is stuck at a bound of its box, where small changes do nothing: try a "
        "wider box, or a smaller --train.learning-rate",
        "episodes": "no episode has ended, so there is no score: "
        + (f"try {limit}=1000" if limit else "give the env a time limit of its own"),
        "contest": "what one agent wins another loses, so the score is always 0: "
        "--selfplay.enabled rates the policy against its earlier versions",
    }


class Symptoms:
    """A run may yet recover from most, so they wait for its end, and are said only if it ends no
    better than it began. Each is said once, over all its resumes."""

    def __init__(self, config: Config, progress: Progress, time_limit: int, team: str = "") -> None:
        self._prefix, self._whose = (f"{team}/", f"team {team}: ") if team else ("", "")
        self._config, self._progress, self._time_limit = config, progress, time_limit
        has_rivals = config.definition.agents_per_env(config.env) > 1 and not team
        could_rate = config.train.algorithm == "ppo" and not config.selfplay.enabled
        self._may_be_contest = has_rivals and could_rate
        self.state: State = {
            "streaks": {},
            "said": [],
            "first": {},  # the reward, its mean over a rollout, the entropy and the score
            "high_kls": 0.0,
            "rewarded": False,
            "improved": False,
        }

    @property
    def is_zero_sum(self) -> bool:
        return self._may_be_contest and "contest" in self.state["streaks"]

    def observe(self, rollout: Rollout, log: Log) -> None:
        """After each update."""
        state, first = self.state, self.state["first"]
        if prefix := self._prefix:
            log = {k.removeprefix(prefix): x for k, x in log.items() if k.startswith(prefix)}
        if not state["rewarded"] and len(rewards := rollout.rewards[rollout.active[:, :-1]]):
            same = (rewards == first.setdefault("reward", float(rewards[0]))).all()
            is_paid_waiting = bool(rollout.rewards[~rollout.active[:, :-1]].any())
            state["rewarded"] = (
                not same or is_paid_waiting or bool(rewards[0] and rollout.terminated.any())
            )
        if self._may_be_contest:
            self._observe_sides(rollout)
        if "loss/entropy" not in log:
            return
        first.setdefault("entropy", log["loss/entropy"])
        is_high = dict_get_default(log, "loss/approx_kl", 0) > HIGH_KL
        if state["high_kls"] < KL_BURST:  # one is enough: a wrecked policy soon stops moving
            state["high_kls"] = KL_MEMORY * state["high_kls"] + is_high
        epoch = self._progress.epoch
        if (
            epoch % max(EVERY, 2 ** epoch.bit_length() // (2 * MOST_CHECKS))
            and "mean_reward" in first
        ):
            return
        state["improved"] = self._has_improved(rollout)
        for name, shows in self._symptoms(rollout, log).items():
            streak = state["streaks"].get(name, 0)
            state["streaks"][name] = streak + 1 if shows else 0
        self._say("episodes")

    def _observe_sides(self, rollout: Rollout) -> None:
        """One block whose episodes' scores do not cancel settles it."""
        ended, paid = rollout.logs[:, LOG_KEYS.index("n")], np.abs(rollout.rewards).max()
        if not (ended.any() and paid):
            return
        scores, streaks = rollout.logs[:, LOG_KEYS.index("score")], self.state["streaks"]
        cancels = (np.abs(scores) <= 1e-5 * paid * ended).all()
        self._may_be_contest = bool(cancels)
        if cancels and rollout.rewards.min() < 0 < rollout.rewards.max():
            streaks["contest"] = streaks.get("contest", 0) + 1
            self._say("contest")

    def observe_waiting(self, net: Architecture, seconds: Log) -> None:
        config, train = self._config, self._config.train
        collecting = dict_get_default(seconds, "perf/collect", 0)
        learning = dict_get_default(seconds, "perf/learn", 0)
        is_slow = collecting > max(SLOW_SECONDS, SLOW_SHARE * (collecting + learning))
        if not is_slow or train.algorithm != "ppo" or "slow" in self.state["said"]:
            return
        if self._prefix or under_torchrun() or train.imitate or config.base.load_model_path:
            return
        for name in BUILT_IN_ALGORITHMS:
            if algorithm_named(name).suits_slow_env(config, net, collecting / self._progress.steps):
                self.state["said"].append("slow")
                logger.info(SLOW_ENV, name)

    def conclude(self, rating: float) -> None:
        config = self._config
        # Against itself a policy's score stands still, and loaded weights may be at their best.
        is_judged = not (config.base.load_model_path or config.selfplay.enabled)
        if not self.state["rewarded"]:
            self._say("reward")
        if not (self.state["improved"] or rating > BETTER_RATING):
            self._say("kl", *(("entropy", "bound") if is_judged else ()))

    def _say(self, *names: str) -> None:
        for name in names:
            if self.state["streaks"].get(name, 0) >= LASTING and name not in self.state["said"]:
                self.state["said"].append(name)
                logger.warning("%s%s", self._whose, _notices(self._config)[name])

    def _has_improved(self, rollout: Rollout) -> bool:
        """The first episodes to end may be the easy ones, so the reward of a step counts too."""
        steps = max(int(np.count_nonzero(rollout.active[:, :-1])), 1)
        mean = float(rollout.rewards.sum(dtype=float)) / steps
        now, first = {"mean_reward": mean, "score": self._progress.score}, self.state["first"]
        starts = {key: first.setdefault(key, x) for key, x in now.items() if x is not None}
        return any(now[key] > start + RISE * abs(start) for key, start in starts.items())

    def _symptoms(self, rollout: Rollout, log: Log) -> dict[str, bool]:
        progress, state, net = self._progress, self.state, rollout.shape.architecture
        budget, agents = self._config.train.total_timesteps, self._config.vec.total_agents
        entropy, fresh = dict_get_default(log, "loss/entropy"), state["first"]["entropy"]
        numbers = len(net.action_sizes) - len(net.choice_sizes)
        of_choices = np.log(net.choice_sizes).sum() if numbers else fresh
        least = fresh - COLLAPSED_NATS * numbers - (1 - COLLAPSED_SHARE) * of_choices
        due = min(OVERDUE_STEPS, max(budget / agents / 2, 1000))
        is_given = self._config.train.ent_coef is not None
        will_end = 1 < self._time_limit <= budget / agents
        return {
            "reward": progress.steps >= LEAST_STEPS and not state["rewarded"],
            "entropy": is_given and entropy < least and "score" in state["first"],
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
