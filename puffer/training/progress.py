"""How far a run has come, and whether it is over."""

import math
import time
from collections import deque
from collections.abc import Iterator, Sequence

import numpy as np

from puffer.config.schema import TrainSettings
from puffer.envs.vector.episodes import LOG_KEYS, RECENT_EPISODES, episode_means
from puffer.learning.backend import cosine
from puffer.report.log import Log
from puffer.store.state import State

LONGEST_SPAN = 8  # epochs
SPS_WINDOW_SECONDS = 10.0
LAG_FACTOR = 2
LAG_DEVIATIONS = 3.5  # of a Poisson count: with few agents, long gaps come by chance


class RecentEpisodes:
    """The sums of the newest epochs: the fewest that cover a span of them, and enough episodes.

    An epoch's are of all agents, and then of each team.
    """

    def __init__(self, span: int, enough: int) -> None:
        self._span, self._enough, self.count = span, enough, 0.0
        self._sums: deque[np.ndarray] = deque()
        self._epochs: deque[int] = deque()

    def add(self, epoch: int, sums: np.ndarray, keeps_all: bool = False) -> None:
        if not sums[0, 0]:
            return
        self._sums.append(sums)
        self._epochs.append(epoch)
        self.count += sums[0, 0]
        while (
            not keeps_all
            and self.count - self._sums[0][0, 0] >= self._enough
            and epoch - self._epochs[0] >= self._span
        ):
            self._epochs.popleft()
            self.count -= self._sums.popleft()[0, 0]

    def counts_since(self) -> Iterator[tuple[int, float]]:
        """Each epoch that is kept, and how many episodes have ended after it."""
        later = self.count
        for epoch, sums in zip(self._epochs, self._sums, strict=True):
            later -= sums[0, 0]
            yield epoch, later

    def mean(self, key: str) -> float:
        """One of LOG_KEYS, over all agents; NaN if there is none. Far cheaper than `means`."""
        column = LOG_KEYS.index(key)
        total: float = sum(sums.item(0, column) for sums in self._sums)
        return total / self.count if self._sums else math.nan

    def spread(self, key: str) -> float:
        """Of that mean, from epoch to epoch."""
        column, mean = LOG_KEYS.index(key), self.mean(key)
        each = ((sums.item(0, 0), sums.item(0, column)) for sums in self._sums)
        return math.sqrt(sum(n * (total / n - mean) ** 2 for n, total in each) / self.count)

    def means(self, metrics: tuple[str, ...]) -> list[Log]:
        return [episode_means(x, metrics) for x in np.sum(self._sums, axis=0)] if self._sums else []

    def state(self) -> State:
        return {"recent": np.array(self._sums), "recent_epochs": list(self._epochs)}

    def restore(self, state: State) -> None:
        self._sums, self._epochs = deque(state["recent"]), deque(state["recent_epochs"])
        self.count = sum(sums[0, 0] for sums in self._sums)


class Progress:
    def __init__(
        self,
        settings: TrainSettings,
        metrics: tuple[str, ...],
        time_limit: int,
        teams: Sequence[str] = (),
        scored_share: float = 1.0,
    ) -> None:
        self._settings, self._metrics = settings, metrics
        self._scored_share = scored_share  # of the steps: those whose episodes are counted
        self.epoch = self.steps = self.episodes = 0
        self._update: Log = {}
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
        return self.steps / self._settings.total_timesteps

    def learning_rate(self) -> float:
        settings = self._settings
        annealed = cosine(self.fraction, settings.min_lr_ratio) if settings.anneal_lr else 1
        return settings.learning_rate * annealed

    @property
    def uptime(self) -> float:
        """Seconds spent training, over all resumes."""
        return self._earlier_uptime + time.monotonic() - self._started

    @property
    def score(self) -> float | None:
        score = float(self._recent.mean("score"))
        return None if self.epoch < self._span or math.isnan(score) else score

    @property
    def lag(self) -> float:
        """How many times longer episodes now last than those of the score; 1 unless that is sure.

        If far fewer have ended of late than their mean length predicts, the steps went into longer
        ones that have no score yet.
        """
        if self.score is None or not (length := self._recent.mean("episode_length")) > 0:
            return 1
        spread, lag = self._recent.spread("episode_length"), 1.0
        for epoch, ended in self._recent.counts_since():
            epochs = self.epoch - epoch
            if epochs * self._settings.horizon < length - spread:
                break  # episodes of like length end in waves, and so short a time may lie between
            due = epochs * self._scored_share * self.steps / self.epoch / length
            if due > LAG_FACTOR * ended and due - ended > LAG_DEVIATIONS * math.sqrt(due):
                lag = max(lag, due / max(ended, 1))
        return lag

    @property
    def is_over(self) -> bool:
        return self.steps >= self._settings.total_timesteps

    def has_reached(self, target: float, factor: float = 1) -> bool:
        score = self.score if self._recent.count >= RECENT_EPISODES else None
        return score is not None and factor * score >= target

    def advance(self, update: Log, episode_sums: np.ndarray) -> None:
        """The sums are of all agents, and then of each team."""
        self.epoch += 1
        self.steps += (steps := int(update.pop("steps")))
        self._update = update or self._update
        self.episodes += int(episode_sums[0, 0])
        # Once tasks run out, only the longest episodes are left, which alone would mislead.
        self._recent.add(self.epoch, episode_sums, keeps_all=2 * steps < self.steps / self.epoch)

    def _episode_means(self, is_last: bool) -> Log:
        if self.epoch < self._span and not is_last:
            return {}
        each = zip(self._prefixes, self._recent.means(self._metrics), strict=False)
        return {prefix + key: mean for prefix, own in each for key, mean in own.items()}

    def log(self, is_last: bool = False) -> Log:
        log = {"agent_steps": self.steps, "epoch": self.epoch, "uptime": self.uptime}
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
            "uptime": self.uptime,
            "update": self._update,
        }

    def restore(self, state: State) -> None:
        self.epoch, self.steps, self.episodes = state["counts"]
        self._earlier_uptime, self._update = state["uptime"], state["update"]
        self._recent.restore(state)
