"""An env with masked choices and a box, whose best play is known."""

import gymnasium
import numpy as np
from gymnasium import spaces


class Market(gymnasium.Env):
    """Take the stall that is shown, or the next if that is shut, and name its own price. A stall
    pays up to 1. The last one would pay 9, and is always shut."""

    observation_space = spaces.Dict(
        wanted=spaces.Discrete(3),
        stock=spaces.Sequence(spaces.Box(0, 1, (2,))),
        action_mask=spaces.MultiBinary(4),
    )
    action_space = spaces.Dict(price=spaces.Box(0, 10, (1,)), stall=spaces.Discrete(4, start=1))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.deal()

    def deal(self):
        wanted, shut = self.np_random.integers(3, size=2)
        self.best, mask = (wanted + (wanted == shut)) % 3, np.array([1, 1, 1, 0], np.int8)
        mask[shut] = 0
        stock = tuple(self.np_random.random((2, 2), np.float32))
        expert = {"price": np.array([2 + 3 * self.best], "f"), "stall": 1 + self.best}
        return {"wanted": wanted, "stock": stock, "action_mask": mask}, {"expert_action": expert}

    def step(self, action):
        stall, self.steps = action["stall"] - 1, self.steps + 1
        miss = abs(float(action["price"][0]) - (2 + 3 * stall)) / 10
        reward = 9 * (stall == 3) + (stall == self.best) * (1 - miss)
        obs, info = self.deal()
        return obs, reward, self.steps == 4, False, info
