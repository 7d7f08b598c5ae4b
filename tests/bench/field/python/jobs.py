"""One machine works through 50 jobs as they arrive: pick the next. Another product takes a setup.
The score, paid at the end, is minus the jobs' minutes late, each times its weight."""

import numpy as np
from gymnasium.spaces import Box, Dict, Discrete

import puffer
from puffer.spaces import Set

BAYS, PRODUCTS, JOBS, SETUP_MINUTES = 12, 3, 50, 8
JOB = [("minutes", float), ("due", float), ("weight", float), ("product", int)]


class Jobs(puffer.Env):
    observation_space = Dict(jobs=Set(BAYS, 5 + PRODUCTS), shop=Box(0, np.inf, (PRODUCTS + 3,)))
    action_space = Discrete(BAYS)
    max_steps = JOBS
    bays: np.ndarray = np.zeros(BAYS, JOB)  # an empty bay has no weight
    now: float
    next_arrival: float
    tardiness: float
    product: int
    arrived: int
    done: int

    def admit(self):
        """Fills free bays with the jobs that have come. The rest wait outside."""
        if self.arrived == self.done:
            self.now = max(self.now, self.next_arrival)
        for bay in range(BAYS):
            if self.bays[bay]["weight"] or self.arrived == JOBS or self.next_arrival > self.now:
                continue
            minutes = self.rng.uniform(2, 18)
            due = self.next_arrival + minutes + self.rng.uniform(10, 120)
            self.bays[bay] = minutes, due, self.rng.choice((1, 2, 4)), self.rng.integers(PRODUCTS)
            self.arrived += 1
            if self.arrived >= 6:  # six jobs are there at the start
                self.next_arrival += self.rng.exponential(12.5)

    def reset(self):
        self.bays["weight"][:] = 0
        self.now = self.next_arrival = self.tardiness = self.arrived = self.done = 0
        self.product = self.rng.integers(PRODUCTS)
        self.admit()

    def setup_for(self, job):
        return 0 if job["product"] == self.product else SETUP_MINUTES

    def step(self, action):
        job = self.bays[action]
        if not job["weight"]:
            return 0, False
        self.now += self.setup_for(job) + job["minutes"]
        self.tardiness += job["weight"] * max(0, self.now - job["due"])
        self.product, job["weight"] = job["product"], 0
        self.done += 1
        if self.done == JOBS:
            return -self.tardiness, True
        self.admit()
        return 0, False

    def mask(self, allowed):
        for bay, job in enumerate(self.bays):
            allowed[bay] = job["weight"] > 0 or self.done == JOBS

    def observe(self, obs):
        for bay, job in enumerate(self.bays):
            if job["weight"]:
                row, due_in = obs["jobs"][bay], job["due"] - self.now
                row[:5] = bay, job["minutes"], self.setup_for(job), due_in, job["weight"]
                row[5 + job["product"]] = 1
        obs["shop"][self.product] = 1
        obs["shop"][PRODUCTS:] = self.arrived - self.done, JOBS - self.done, self.tardiness

    def expert(self):
        """Weighted modified due date: the least of max(work, time until due) / weight."""
        least, best = np.inf, 0
        for bay, job in enumerate(self.bays):
            if job["weight"]:
                minutes = max(job["minutes"], 0.5 * (job["due"] - self.now))
                index = (minutes + 4 * self.setup_for(job)) / job["weight"]
                if index < least:
                    least, best = index, bay
        return best
