"""A heat pump warms a house through its floor slab, in changing weather and on a three-rate tariff.
The score is minus a week's cost in euros: the bill, and 0.50 for each degree-hour of discomfort."""

import numpy as np
from gymnasium.spaces import Box

import puffer

HOURS = 0.25  # in a step
MAX_HEAT = 9.0  # kW
AIR_MASS, SLAB_MASS = 2.5, 8.0  # kWh/K
SLAB_TO_AIR, AIR_TO_OUT = 0.9, 0.2  # kW/K
SETPOINT = 20.7  # Celsius


class Heating(puffer.Env):
    observation_space, action_space = Box(-np.inf, np.inf, (9,)), Box(0, MAX_HEAT, (1,))
    max_steps = 7 * 24 * 4
    air: float  # Celsius
    slab: float
    season: float  # the week's mean outdoors
    front: float  # the weather's departure from it
    clearness: float  # of the sky, from 0 to 1
    hour: float
    shortfall: float  # the thermostat's running sum of degree-hours under the setpoint

    def daily(self, peak):
        return np.cos((self.hour - peak) * 2 * np.pi / 24)

    def outdoors(self):
        return self.season + self.front + (2 + 3 * self.clearness) * self.daily(15)

    def sun(self):
        return 4 * self.clearness * max(0, self.daily(12) - 0.3)

    def coldest(self):
        return 20 if 6 <= self.hour < 23 else 17

    def tariff(self):
        return 0.12 if self.hour < 6 else 0.45 if 16 <= self.hour < 20 else 0.28

    def reset(self):
        self.season, self.front = self.rng.uniform(-3, 9), self.rng.uniform(-2, 2)
        self.air = self.rng.uniform(19.5, 21.5)
        self.slab = self.air + self.rng.uniform(2, 4)
        self.clearness, self.hour, self.shortfall = self.rng.random(), 0, 0

    def step(self, action):
        heat, outside = action[0], self.outdoors()
        water = self.slab + 5 + 1.2 * heat  # harder running needs hotter water
        cop = 0.4 * (water + 273) / max(water - outside, 15)
        bill = self.tariff() * heat / cop * HOURS

        from_slab, lost = SLAB_TO_AIR * (self.slab - self.air), AIR_TO_OUT * (self.air - outside)
        gains = self.sun() + self.rng.uniform(0, 0.6)
        self.slab += HOURS * (heat - from_slab) / SLAB_MASS
        self.air += HOURS * (from_slab + gains - lost) / AIR_MASS
        self.shortfall = np.clip(self.shortfall + HOURS * (SETPOINT - self.air), -30, 30)

        self.front += -0.005 * self.front + self.rng.uniform(-0.5, 0.5)
        self.clearness = np.clip(self.clearness + self.rng.uniform(-0.08, 0.08), 0, 1)
        self.hour = (self.hour + HOURS) % 24
        discomfort = max(0, self.coldest() - self.air) + max(0, self.air - 23.5)
        return -bill - 0.5 * discomfort * HOURS, False

    def observe(self, obs):
        obs[:4] = self.air, self.slab, self.outdoors(), self.sun()
        obs[4:] = self.tariff(), self.coldest(), self.shortfall, self.daily(0), self.daily(6)

    def expert(self):
        """A PI thermostat, which knows nothing of the tariff."""
        return np.clip(2.5 + 3 * (SETPOINT - self.air) + 0.1 * self.shortfall, 0, MAX_HEAT)
