"""When the env pays: which says how far back a reward is credited, and where episodes end."""

import numpy as np

from puffer.learning.backend import Peers, over_ranks
from puffer.learning.normalizers import RewardSums
from puffer.store.state import State

# Lambda, by when the reward is paid. One step of a box moves little, so it needs a longer trace.
AS_IT_GOES, AS_IT_GOES_IN_BOXES, AT_THE_END = 0.85, 0.92, 0.98
MEMORY = 0.95  # of what was paid, from one rollout to the next


class Credit:
    def __init__(self, has_boxes: bool, ranks: Peers) -> None:
        self._least, self._ranks = AS_IT_GOES_IN_BOXES if has_boxes else AS_IT_GOES, ranks
        self._paid_last = self._paid = self._verdicts = self._truncations = 0.0

    def add(self, sums: RewardSums) -> None:
        own = [sums.paid_last, sums.paid, sums.verdicts, sums.truncations]
        paid_last, paid, verdicts, truncations = over_ranks(self._ranks, own)
        self._paid_last = MEMORY * self._paid_last + paid_last
        self._paid = MEMORY * self._paid + paid
        self._verdicts += verdicts
        self._truncations += truncations

    @property
    def gae_lambda(self) -> float:
        """Leaning on the critic takes out noise. But a final reward may depend on earlier actions
        that are no longer observed, and then only a long trace reaches them."""
        share = self._paid_last / self._paid if self._paid > 0 else 0
        return self._least + (AT_THE_END - self._least) * share**2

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
