"""How far a run has come, and whether it is over."""

import math
import time
from collections import deque

import numpy as np

from puffer.config.schema import TrainSettings
from puffer.envs.vector.episodes import RECENT_EPISODES, episode_means
from puffer.report.log import Log, dict_get_default
from puffer.store.state import State

LONGEST_SPAN = 8  # epochs
SPS_WINDOW_SECONDS = 10.0


class Progress:
    def __init__(self, settings: TrainSettings, metrics: tuple[str, ...], time_limit: int) -> None:
        self._settings, self._metrics = settings, metrics
        self.epoch = self.steps = self.episodes = 0
        self._update: Log = {}
        # Episodes that run to the time limit end in waves, and those in between are the short ones.
        # So a mean spans that limit, unless it would then lag far behind the policy.
        span = math.ceil(time_limit / settings.horizon)
        self._span = span if span <= LONGEST_SPAN else 1
        # Episode sums of the newest epochs: the fewest that cover that, and RECENT_EPISODES.
        self._recent: deque[np.ndarray] = deque()
        self._recent_epochs: deque[int] = deque()
        self._recent_count = 0.0
        self._earlier_uptime = 0.0
        self.start_clock()

    def start_clock(self) -> None:
        self._started = time.monotonic()
        self._samples = deque([(self._started, self.steps)])

    @property
    def fraction(self) -> float:
        return self.steps / self._settings.total_timesteps

    @property
    def uptime(self) -> float:
        """Seconds spent training, over all resumes."""
        return self._earlier_uptime + time.monotonic() - self._started

    @property
    def score(self) -> float | None:
        score: float | None = dict_get_default(self._episode_means(), "score")
        return score

    @property
    def is_over(self) -> bool:
        return self.steps >= self._settings.total_timesteps

    def has_reached(self, target: float) -> bool:
        score = self.score if self._recent_count >= RECENT_EPISODES else None
        return score is not None and score >= target

    def advance(self, update: Log, episode_sums: np.ndarray) -> None:
        self.epoch += 1
        self.steps += int(update.pop("steps"))
        self._update = update or self._update
        if not (count := episode_sums[0]):
            return
        self.episodes += int(count)
        self._recent.append(episode_sums)
        self._recent_epochs.append(self.epoch)
        self._recent_count += count
        while (
            self._recent_count - self._recent[0][0] >= RECENT_EPISODES
            and self.epoch - self._recent_epochs[0] >= self._span
        ):
            self._recent_epochs.popleft()
            self._recent_count -= self._recent.popleft()[0]

    def _episode_means(self, is_last: bool = False) -> Log:
        if not self._recent or (self.epoch < self._span and not is_last):
            return {}
        return episode_means(np.sum(self._recent, axis=0), self._metrics)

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
        return {
            "counts": [self.epoch, self.steps, self.episodes],
            "uptime": self.uptime,
            "update": self._update,
            "recent": np.array(self._recent),
            "recent_epochs": list(self._recent_epochs),
        }

    def restore(self, state: State) -> None:
        self.epoch, self.steps, self.episodes = state["counts"]
        self._earlier_uptime, self._update = state["uptime"], state["update"]
        self._recent, self._recent_epochs = deque(state["recent"]), deque(state["recent_epochs"])
        self._recent_count = sum(sums[0] for sums in self._recent)
