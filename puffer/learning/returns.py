"""What rewards say: how large they are, when they are paid, and whether they show the way."""

import math
from typing import NamedTuple

import numpy as np

from puffer.envs.batch import EnvBatch
from puffer.envs.vector.rows import aligned_zeros
from puffer.experience.rollout import Rollout
from puffer.ranks import Ranks
from puffer.store.state import State

LARGEST_REWARD = 10.0  # once scaled. The first of a sparse reward is huge beside the rest
# Between sparse rewards, advantages are only the critic's errors, and must stay small.
NORMALIZED_STD = 0.1
LONG_EPISODE = 1000  # steps; a longer or an endless one counts as several
SHAPED = 0.5  # a reward whose autocorrelation is above this depends on the state
AS_IT_GOES, AT_THE_END = 0.8, 0.98  # lambda, by when the reward is paid
MEMORY = 0.95  # of what was paid, from one rollout to the next


class Yardstick(NamedTuple):
    """What an algorithm measures rewards by: the size of their running sums."""

    trace: float  # with gamma, it fades a sum from one step to the next
    recency: int  # step n of the run counts as n to this power


class RewardSums(NamedTuple):
    """As PufRewardSums."""

    steps: float
    squares: float
    peak: float
    paid: float
    paid_last: float
    truncations: float
    verdicts: float


class RewardScaler:
    """The settings' scale and clip come first. What they give is multiplied by one factor, so that
    each reward keeps its size beside the others."""

    def __init__(self, batch: EnvBatch, by: Yardstick) -> None:
        self._settings = settings = batch.config.train
        self._pool, self._ranks = batch.pool, batch.ranks
        self._blocks = len(batch.envs.layout.block_envs)
        self._normalizes, (self._trace, self._recency) = settings.normalize_rewards, by
        self._clip = math.inf if settings.reward_clip is None else settings.reward_clip
        self.least_std = NORMALIZED_STD if self._normalizes else 1e-8  # of the advantages
        # The steps so far, their number times the mean square of the running sums, and the peak.
        self._steps, self._squares, self._peak = 0.0, 0.0, 0.0
        self.carried: np.ndarray = np.zeros(0)  # this rank's running sums

    def add(self, rollout: Rollout) -> RewardSums:
        """Gives this rank's."""
        if self.carried.shape != (shape := (self._blocks, rollout.shape.rows)):
            self.carried = aligned_zeros(shape, float)
        settings = self._settings
        share = (
            settings.horizon / rollout.shape.horizon
        )  # of a decision, where held steps are in it
        discount = settings.gamma**share, self._trace**share, settings.reward_scale, self._clip
        sums = rollout.core.sum_rewards(self._pool, discount, rollout.blocks, self.carried)
        if self._normalizes:
            self._follow(*sums[:3])
        return RewardSums(*sums)

    def _follow(self, steps: float, squares: float, peak: float) -> None:
        steps, squares, *peaks = self._ranks.add([steps, squares, *self._ranks.apart(peak)])
        peak = max(peaks)
        if not steps:
            self._peak = max(self._peak, peak)
            return
        total = self._steps + steps
        earlier = self._steps / total
        fading = earlier**self._recency
        self._squares = fading * self._squares + (1 - fading * earlier) * total * squares / steps
        self._steps, self._peak = total, max(self._peak * math.sqrt(fading), peak)

    def allow_for(self, rewards: np.ndarray) -> None:
        """Keeps these too within LARGEST_REWARD."""
        largest = float(np.abs(rewards).max(initial=0)) * self._settings.reward_scale
        self._peak = max(self._peak, min(largest, self._clip))

    @property
    def _factor(self) -> float:
        size = max(math.sqrt(self._squares / max(self._steps, 1)), self._peak / LARGEST_REWARD)
        return 1 / size if self._normalizes and size > 0 else 1

    @property
    def scale(self) -> float:
        """Of the critic's values, over the env's own units."""
        return self._settings.reward_scale * self._factor

    @property
    def clip(self) -> float:
        """train.reward_clip, in the units of `scale`."""
        return self._clip * self._factor

    def scaled(self, rewards: np.ndarray) -> np.ndarray:
        return np.asarray(np.clip(rewards * np.float32(self.scale), -self.clip, self.clip))

    def state(self) -> State:
        """The same on every rank, as `carried` is not."""
        return {"return_sums": np.array([self._steps, self._squares]), "reward_peak": self._peak}

    def restore(self, state: State) -> None:
        self._steps, self._squares = state["return_sums"].tolist()
        self._peak = state["reward_peak"]


class Credit:
    """When the env pays: which says how far back a reward is credited, and where episodes end."""

    def __init__(self, ranks: Ranks) -> None:
        self._ranks = ranks
        self._paid_last = self._paid = self._verdicts = self._truncations = 0.0

    def add(self, sums: RewardSums) -> None:
        own = [sums.paid_last, sums.paid, sums.verdicts, sums.truncations]
        paid_last, paid, verdicts, truncations = self._ranks.add(own)
        self._paid_last = MEMORY * self._paid_last + paid_last
        self._paid = MEMORY * self._paid + paid
        self._verdicts += verdicts
        self._truncations += truncations

    @property
    def gae_lambda(self) -> float:
        """Leaning on the critic takes out noise. But a final reward may depend on earlier actions
        that are no longer observed, and then only a long trace reaches them."""
        share = self._paid_last / self._paid if self._paid > 0 else 0
        return AS_IT_GOES + (AT_THE_END - AS_IT_GOES) * share**2

    @property
    def limit_is_an_end(self) -> bool:
        """An env that pays for reaching it cannot go on from there. A critic that took it to would
        count that pay again at every step beyond."""
        return 2 * self._verdicts > self._truncations + 4  # a few may be chance

    def state(self) -> State:
        return {
            "paid": np.array([self._paid_last, self._paid]),
            "verdicts": np.array([self._verdicts, self._truncations]),
        }

    def restore(self, state: State) -> None:
        self._paid_last, self._paid = state["paid"].tolist()
        self._verdicts, self._truncations = state["verdicts"].tolist()


def count_successes(rollout: Rollout) -> int:
    """A success is a reward above 0; or, where every step costs, an ending that costs no more."""
    rewards, ends = rollout.rewards, rollout.terminated
    if rewards.min() >= 0 or not ends.any():  # which saves picking out the steps
        return int(np.count_nonzero(rewards > 0))
    usual = rewards[rollout.active[:, :-1] & ~ends]
    best = usual.max() if len(usual) else 0
    return int(np.count_nonzero((rewards > 0) | (ends & (best < 0) & (rewards >= best))))


def rewards_vary(rollout: Rollout) -> bool:
    """Any reward for an agent that did not act counts too."""
    rewards, acted = rollout.rewards, rollout.active[:, :-1]
    if acted.all():
        return bool(np.ptp(rewards) > 0)
    return bool((acted.any() and np.ptp(rewards[acted]) > 0) or rewards[~acted].any())


def autocorrelation(rollout: Rollout) -> float:
    """The correlation of each reward with the next, within episodes."""
    goes_on = rollout.active[:, :-1] & ~(rollout.terminated | rollout.truncated)
    pairs = goes_on[:, :-1] & goes_on[:, 1:]
    now, then = (x[pairs].astype(float) for x in (rollout.rewards[:, :-1], rollout.rewards[:, 1:]))
    if not (len(now) and np.isfinite(now + then).all() and np.ptp(now) and np.ptp(then)):
        return 0
    return float(np.mean((now - now.mean()) * (then - then.mean())) / (now.std() * then.std()))
