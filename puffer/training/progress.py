"""How far a run has come: its steps and scores, its schedules, and where its time goes."""

import math
import time
from collections import deque
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from puffer._core import bindings
from puffer.config.schema import TrainSettings
from puffer.envs.vector.protocol import Envs
from puffer.envs.vector.rows import LOG_KEYS, RECENT_EPISODES, RETRACTED, episode_means
from puffer.errors import BadInput
from puffer.report.log import Log
from puffer.store.state import State

LONGEST_SPAN = 8  # epochs
SPS_WINDOW_SECONDS = 10.0
CURRENT_SHARE = 0.1  # of the run so far, and of the steps in a score's episodes
FALLING_SHARE = 0.7  # the last of the run, over which the learning rate falls in a line
RETURN_SHARE = 0.1  # of the steps left in an extended run, over which its learning rate comes back

Sums = list[list[float]]  # of an epoch's episodes, as LOG_KEYS: all agents', and then each team's


class Leg(NamedTuple):
    """The steps over which the schedules now run. Another budget starts a new one."""

    first: int
    last: int
    fraction: float = 0.0  # where the schedules stood at the first
    annealing: float = 0.0  # and the learning rate's

    def share_at(self, steps: int) -> float:
        return min((steps - self.first) / (self.last - self.first), 1)

    def fraction_at(self, steps: int) -> float:
        return self.fraction + (1 - self.fraction) * self.share_at(steps)

    def annealing_at(self, steps: int) -> float:
        """It alone goes back, to where it would be had the budget always been this: a rate near 0
        would waste the steps that were added."""
        share, start = self.share_at(steps), min(self.annealing, self.first / self.last)
        returning = (self.annealing - start) * max(1 - share / RETURN_SHARE, 0)
        return start + (1 - start) * share + returning


class RecentEpisodes:
    """The sums of the newest epochs: the fewest that cover a span of them, and enough episodes."""

    def __init__(self, span: int, enough: int) -> None:
        self._span, self._enough, self.count = span, enough, 0.0
        self._sums: deque[Sums] = deque()
        self._epochs: deque[int] = deque()

    def add(self, epoch: int, sums: Sums, keeps_all: bool = False) -> None:
        if not sums[0][0]:
            return
        self._sums.append(sums)
        self._epochs.append(epoch)
        self.count += sums[0][0]
        while (
            not keeps_all
            and self.count - self._sums[0][0][0] >= self._enough
            and epoch - self._epochs[0] >= self._span
        ):
            self._epochs.popleft()
            self.count -= self._sums.popleft()[0][0]

    @property
    def first_epoch(self) -> int:
        return self._epochs[0]

    def mean(self, key: str) -> float:
        """One of LOG_KEYS, over all agents; NaN if there is none. Far cheaper than `means`."""
        column = LOG_KEYS.index(key)
        return sum([x[0][column] for x in self._sums]) / self.count if self._sums else math.nan

    def means(self, metrics: tuple[str, ...]) -> list[Log]:
        by_team = (zip(*epochs, strict=True) for epochs in zip(*self._sums, strict=True))
        return [episode_means([*map(sum, columns)], metrics) for columns in by_team]

    def state(self) -> State:
        return {"recent": np.array(self._sums), "recent_epochs": list(self._epochs)}

    def restore(self, state: State) -> None:
        self._sums = deque(each.tolist() for each in state["recent"])
        self._epochs = deque(state["recent_epochs"])
        self.count = sum(sums[0][0] for sums in self._sums)


class Progress:
    """Its steps are decisions, each of which lasts `repeat` steps of the env."""

    def __init__(
        self,
        settings: TrainSettings,
        metrics: tuple[str, ...],
        time_limit: int,
        teams: Sequence[str] = (),
        scored_share: float = 1.0,
        repeat: int = 1,
    ) -> None:
        self._settings, self._metrics, self.repeat = settings, metrics, repeat
        self.scored_share = scored_share  # of the steps: those whose episodes are counted
        self.epoch = self.steps = self.episodes = 0
        self.budgets, self.budget = settings.budgets, settings.total_timesteps
        self._leg, self._time_limit = Leg(0, self.budget), time_limit
        self._update: Log = {}
        self.ended: list[float] = []  # the newest epoch's episodes, summed as LOG_KEYS
        # Episodes that run to the time limit end in waves, and those in between are the short ones.
        # So a mean spans that limit, unless it would then lag far behind the policy.
        span = math.ceil(time_limit / settings.horizon)
        self._span = span if span <= LONGEST_SPAN else 1
        self._recent = RecentEpisodes(self._span, RECENT_EPISODES * max(len(teams), 1))
        self._prefixes = ["", *(f"{team}/" for team in teams)]
        self._earlier_uptime = 0.0
        self.start_clock()

    def start_clock(self) -> None:
        self._started = time.monotonic()
        self._samples = deque([(self._started, self.steps)])

    @property
    def fraction(self) -> float:
        """Where the schedules stand, from 0 to 1. It never goes back."""
        return self._leg.fraction_at(self.steps)

    def learning_rate(self) -> float:
        settings, annealing = self._settings, self._leg.annealing_at(self.steps)
        floor = settings.min_lr_ratio if settings.anneal_lr else 1
        left = min(max(1 - annealing, 0) / FALLING_SHARE, 1)
        return settings.learning_rate * (floor + (1 - floor) * left)

    @property
    def uptime(self) -> float:
        """Seconds spent training, over all resumes."""
        return self._earlier_uptime + time.monotonic() - self._started

    @property
    def score(self) -> float | None:
        score = float(self._recent.mean("score"))
        return None if self.epoch < self._span or math.isnan(score) else score

    @property
    def scored_episodes(self) -> float:
        return self._recent.count

    @property
    def episode_length(self) -> float:
        """Of the score's episodes, or else the time limit; infinite if nothing is known."""
        if not self._recent.count:
            return self._time_limit if self._time_limit > 1 else math.inf
        length = self._recent.mean("episode_length") / self.repeat
        return length if length > 0 else self.steps / self.episodes

    @property
    def score_is_current(self) -> bool:
        """Its episodes began of late, and are about as long in all as the steps taken while they
        were ending. If they fall short of that, the rest went into longer ones."""
        if self.score is None:
            return False
        epochs, length = self.epoch + 1 - self._recent.first_epoch, self.episode_length
        taken = epochs * self.scored_share * self.steps / self.epoch
        return (
            epochs + length / self._settings.horizon <= CURRENT_SHARE * self.epoch
            and abs(self._recent.count * length - taken) <= CURRENT_SHARE * taken
        )

    @property
    def is_over(self) -> bool:
        return self.steps >= self.budget

    def has_reached(self, target: float) -> bool:
        score = self.score if self._recent.count >= RECENT_EPISODES else None
        return score is not None and score >= target

    def advance(self, update: Log, episode_sums: Sums) -> None:
        self.epoch += 1
        self.steps += (steps := int(update.pop("steps")))
        self._update, self.ended = update or self._update, episode_sums[0]
        if not self._metrics and (lives := int(episode_sums[0][RETRACTED])):
            self.episodes -= lives
            self._recent.restore({"recent": [], "recent_epochs": []})
        self.episodes += int(episode_sums[0][0])
        # Once tasks run out, only the longest episodes are left, which alone would mislead.
        self._recent.add(self.epoch, episode_sums, keeps_all=2 * steps < self.steps / self.epoch)

    def _episode_means(self, is_last: bool) -> Log:
        if self.epoch < self._span and not is_last:
            return {}
        each = zip(self._prefixes, self._recent.means(self._metrics), strict=False)
        return {prefix + key: mean for prefix, own in each for key, mean in own.items()}

    def log(self, is_last: bool = False) -> Log:
        log = {"agent_steps": self.steps, "epoch": self.epoch, "uptime": self.uptime}
        if len(self.budgets) > 1:
            log["total_timesteps"] = self.budget
        now = time.monotonic()
        while len(self._samples) > 1 and now - self._samples[1][0] > SPS_WINDOW_SECONDS:
            self._samples.popleft()
        since, steps = self._samples[0]
        if self.steps > steps:
            log["SPS"] = (self.steps - steps) / (now - since)
        self._samples.append((now, self.steps))
        episodes = {f"env/{key}": mean for key, mean in self._episode_means(is_last).items()}
        return log | {"episodes": self.episodes} | episodes | self._update

    def state(self) -> State:
        return self._recent.state() | {
            "counts": [self.epoch, self.steps, self.episodes],
            "leg": list(self._leg),
            "uptime": self.uptime,
            "update": self._update,
        }

    def restore(self, state: State) -> None:
        self.epoch, self.steps, self.episodes = state["counts"]
        self._earlier_uptime, self._update = state["uptime"], state["update"]
        self._recent.restore(state)
        self._leg = Leg(*state["leg"])
        self.follow_budgets()

    def follow_budgets(self) -> None:
        leg, steps = self._leg, self.steps
        self.budget = budget = self.budgets[max(each for each in self.budgets if each <= steps)]
        if budget > steps == leg.first:
            self._leg = leg._replace(last=budget)
        elif budget != leg.last and budget > steps:
            self._leg = Leg(steps, budget, leg.fraction_at(steps), leg.annealing_at(steps))


class Schedule:
    """[schedule]: env parameters that move over a run."""

    def __init__(self, ranges: dict[str, tuple[Any, Any]], envs: Envs) -> None:
        """Refuses what the envs would. They are left at the start."""
        self._ranges, self._envs = ranges, envs
        self._values: dict[str, float] = {}
        for fraction in (1, 0.5, 0):
            self.move_to(fraction)

    def move_to(self, fraction: float) -> None:
        """No env may be stepping."""
        share = min(fraction, 1)
        values = {key: _between(*ends, share) for key, ends in self._ranges.items()}
        if values == self._values:
            return
        try:
            self._envs.set_parameters(values)
        except BadInput as error:
            raise BadInput(f"[schedule], at {share:.0%} of the run: {error}") from None
        self._values = values

    def log(self) -> Log:
        return {f"schedule/{key}": value for key, value in self._values.items()}


def _between(first: float, last: float, share: float) -> float:
    value = min(max(first + (last - first) * share, min(first, last)), max(first, last))
    return round(value) if isinstance(first, int) and isinstance(last, int) else value


class Timings:
    """Where the loop's time goes, and how stale its experience is."""

    def __init__(self) -> None:
        self._seconds = {"collecting": 0.0, "learning": 0.0, "logging": 0.0}
        self._phase, self._since = "logging", time.monotonic()
        self._epoch_ended = self._since
        self.epoch_seconds = 0.0  # of the last, with the hooks before it
        self._lags: list[int] = []  # since the last log
        self._evicted_earlier = 0

    def enter(self, phase: str) -> None:
        bindings.enter_phase(phase)
        now = time.monotonic()
        self._seconds[self._phase] += now - self._since
        self._phase, self._since = phase, now

    def end_epoch(self) -> None:
        self.enter("logging")
        self.epoch_seconds, self._epoch_ended = self._since - self._epoch_ended, self._since

    def note_lags(self, version: int, played_by: list[int]) -> None:
        self._lags += [version - each for each in played_by]

    def log(self) -> Log:
        return {
            "perf/collect": self._seconds["collecting"],
            "perf/learn": self._seconds["learning"],
        }

    def collector_log(self, evicted: int) -> Log:
        lags, self._lags = self._lags or [0], []
        return {
            "collector/lag_mean": sum(lags) / len(lags),
            "collector/lag_max": max(lags),
            "collector/evicted": self._evicted_earlier + evicted,
            "collector/wait_seconds": self._seconds["collecting"],
        }

    def state(self, evicted: int) -> State:
        return {"seconds": self._seconds, "evicted": self._evicted_earlier + evicted}

    def restore(self, state: State) -> None:
        self._seconds, self._evicted_earlier = state["seconds"], state["evicted"]
