"""The episodes of Python envs, as a block of C envs would log them."""

import threading
from collections import deque
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from puffer.config.parameters import INT32_MAX
from puffer.envs.python.readers.base import CUT, Infos
from puffer.envs.vector.rows import RECENT_EPISODES, RETRACTED

# An evaluation believes that an env reports no scores once a row has ended this often without one.
# It goes by whether that env was known to report them.
MOST_LIVES = {False: 0, None: 10, True: 200}


class Outcome(NamedTuple):
    """Of one step, by the row."""

    acted: np.ndarray
    rewards: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    over: np.ndarray
    scores: np.ndarray  # NaN where the env reported none


class Episode(NamedTuple):
    row: int
    score: float
    total: float
    length: int
    info: Mapping[str, float]
    is_sure: bool  # or else it may yet prove a lost life


class Tally:
    """Of one buffer. Where an env reports scores, a termination without one is a lost life, and
    its game goes on. A truncation always ends the game."""

    def __init__(self, resting: np.ndarray, agents: int, reported: threading.Event) -> None:
        """All of a batch's tallies share `reported`."""
        rows, self._resting, self._reported = len(resting), resting.reshape(-1, agents), reported
        resting[:] = False
        self._returns, self._lengths = np.zeros(rows), np.zeros(rows, int)
        self._earlier = np.zeros((rows, 2))  # the return and length of what may be earlier lives
        # Count, return, length and score; apart for terminations that may yet prove lost lives.
        self._sums, self._doubtful = np.zeros((2, rows, 4))
        self._logged = np.zeros(rows)  # of those in doubt
        self._finished, self._doubts, self._rounds = np.zeros((3, rows), int)
        self.quota, self._lives = INT32_MAX, 0
        self._undrained: list[Episode] = []
        self.drained: list[Episode] = []  # by the last `drain`
        self.infos: deque[Mapping[str, float]] = deque(maxlen=RECENT_EPISODES)
        self.keeps_episodes = False

    def restart(self) -> None:
        self._returns[:] = self._lengths[:] = self._earlier[:] = 0

    def set_quota(self, episodes: int, reports: bool | None) -> None:
        self.quota, self._lives = episodes, MOST_LIVES[reports]

    def rest_finished(self) -> None:
        """Between steps. Envs that have met the quota are told so."""
        if self.quota < INT32_MAX:
            self._resting[:] = self._are_done().reshape(self._resting.shape).all(1, keepdims=True)

    def _are_done(self) -> np.ndarray:
        """An agent that sits out whole rounds of its env is not waited for. While terminations are
        in doubt, one row plays on, to see whether a score follows."""
        self._settle_doubts()
        done: np.ndarray = np.maximum(self._finished, self._rounds) >= self.quota
        if self._doubts.any() and not self.shows_no_reports(self._lives):
            done[self._doubts.argmax()] = False
        return done

    def shows_no_reports(self, lives: int = MOST_LIVES[None]) -> bool:
        return bool(self._rounds.any() or self._finished.max() >= lives)

    def _settle_doubts(self) -> None:
        """They were lost lives, if any row has since reported a score."""
        if self._reported.is_set() and self._doubts.any():
            self._finished -= self._doubts
            self._returns += self._earlier[:, 0]
            self._lengths += self._earlier[:, 1].astype(int)
            self._doubts[:] = self._doubtful[:] = self._earlier[:] = 0
            self._undrained = [each for each in self._undrained if each.is_sure]
            self.infos.clear()

    def add(self, step: Outcome, infos: Infos) -> None:
        if self.quota < INT32_MAX and 1 in self._resting.tobytes():
            awake = ~self._resting.ravel()
            step = step._replace(acted=step.acted * awake, rewards=step.rewards * awake)
        self._lengths += step.acted
        self._returns += step.rewards
        if 1 not in step.terminated.tobytes() + step.truncated.tobytes():  # quicker than numpy
            return
        ended = step.terminated | step.truncated
        if np.count_nonzero(cut := step.scores == CUT):
            self._returns[cut] = self._lengths[cut] = self._earlier[cut] = 0
            step.scores[cut], ended = np.nan, ended & ~cut
            step = step._replace(truncated=step.truncated & ~cut)
        if np.count_nonzero(reported := ~np.isnan(step.scores)):
            self._reported.set()
        self._settle_doubts()
        is_sure = reported | step.truncated | step.over & (ended | (self._lengths > 0))
        for row in (is_sure if self._reported.is_set() else ended).nonzero()[0].tolist():
            if is_sure[row]:
                self._earlier[row] = 0
            else:
                self._earlier[row, 0] += self._returns[row]
                self._earlier[row, 1] += self._lengths[row]
                self._doubts[row] += 1
            self._end(row, is_sure[row], step.scores[row], infos.get(row))
        self._rounds += step.over
        step.scores.fill(np.nan)

    def add_steps(self, steps: Outcome, infos: Mapping[int, Infos]) -> None:
        """Takes arrays of [steps, rows]. Up to each ending, they add up to one long step."""
        is_last = (steps.terminated | steps.truncated).any(axis=1)
        is_last[-1] = True
        lasts = np.flatnonzero(is_last)
        firsts = np.append(0, lasts[:-1] + 1)
        acted = np.add.reduceat(steps.acted, firsts, dtype=int)
        rewards = np.add.reduceat(steps.rewards, firsts, dtype=float)
        ends = (each[lasts] for each in steps[2:])
        for last, *step in zip(lasts.tolist(), acted, rewards, *ends, strict=True):
            self.add(Outcome(*step), infos.get(last, {}))

    def _end(
        self, row: int, is_sure: bool, score: float, info: Mapping[str, float] | None = None
    ) -> None:
        total, sums = self._returns[row], self._sums if is_sure else self._doubtful
        if max(self._finished[row], self._rounds[row]) < self.quota:
            score = total if np.isnan(score) else score
            sums[row] += 1, total, self._lengths[row], score
            if info or self.keeps_episodes:
                figures = float(score), float(total), int(self._lengths[row])
                self._undrained.append(Episode(row, *figures, info or {}, is_sure))
        self._finished[row] += 1
        self._returns[row] = self._lengths[row] = 0

    def cut_episodes(self) -> None:
        self._settle_doubts()
        self._lives = 0
        for row in np.flatnonzero(self._lengths).tolist() if self.quota < INT32_MAX else ():
            self._end(row, True, np.nan)

    def drain(self) -> np.ndarray:
        """Gives each row's sums, as LOG_KEYS. Under a quota, those in doubt are held back."""
        self._settle_doubts()
        waits = not self.shows_no_reports(self._lives)
        sums = np.zeros((len(self._sums), RETRACTED + 1))
        sums[:, :4], sums[:, 4], self._sums[:] = self._sums, np.nan, 0  # it has no perf
        if self._reported.is_set():
            sums[:, RETRACTED], self._logged[:] = self._logged, 0
        elif not waits:
            sums[:, :4] += self._doubtful
            self._logged += self._doubtful[:, 0]
            self._doubtful[:] = 0
        self.drained = [each for each in self._undrained if each.is_sure or not waits]
        self._undrained = [each for each in self._undrained if waits and not each.is_sure]
        self.infos.extend(each.info for each in self.drained if each.info)
        return sums

    def met_quota(self) -> bool:
        return bool(self._are_done().all())
