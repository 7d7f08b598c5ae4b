"""A class with most of what one may have: parts, a pick, levels, a report and a secret."""

import enum

import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary

import puffer
from puffer.spaces import Pick, Set

TREES = 4
STEPS = [[0, 1], [1, 0]]


class Season(enum.IntEnum):
    WET, DRY = 0, 1


def worth(fruit, price=2):
    return price * fruit


class Orchard(puffer.Env):
    """Pick the ripest tree."""

    growth: float = puffer.param(0.5, 0, 2, "a day")
    style: str = "plain"
    trees: np.ndarray = np.zeros(TREES, [("fruit", float), ("age", np.int32)])
    place: tuple[int, int]
    season: int
    picks: np.int16
    bonus: float  # which no agent sees
    max_steps, metrics = 12, ("picks",)

    def setup(self):
        self.observation_space = Dict(
            trees=Set(TREES, 3), season=MultiBinary(2), place=Box(0, 99, (2,))
        )
        self.action_space = Dict(tree=Pick(TREES, "trees"), way=Discrete(2))
        self.rates = [self.growth * (1 + tree) for tree in range(TREES)]

    @staticmethod
    def read_levels(text):
        yield from ([float(word) for word in line.split()] for line in text.splitlines())

    @property
    def is_dry(self):
        return self.season == Season.DRY

    def reset(self, level):
        for tree in range(TREES):
            self.trees[tree] = level[0, tree] if level.size else self.rng.uniform(0, 3), 0
        self.place, self.season, self.picks = (0, 0), self.rng.integers(2), 0
        self.redraw()

    def redraw(self):
        self.bonus = self.rng.random()

    def step(self, action):
        tree = self.trees[action["tree"]]
        if tree["fruit"] <= 0:
            return 0, False
        paid, tree["fruit"] = worth(tree["fruit"]) + self.bonus * (self.style == "lucky"), 0
        for each, rate in zip(self.trees, self.rates):  # noqa: B905
            each["fruit"] += rate * self.rng.exponential() / (1 + self.is_dry)
        dx, dy = STEPS[action["way"]]
        self.place, self.picks = (self.place[0] + dx, self.place[1] + dy), self.picks + 1
        return paid, self.place[0] == 9

    def observe(self, obs):
        for index, tree in enumerate(self.trees):
            obs["trees"][index] = tree["fruit"], self.rates[index], True
        obs["season"][self.season], obs["place"] = 1, self.place

    def mask(self, allowed):
        allowed[:TREES], allowed[TREES:] = self.trees["fruit"] >= 0, True

    def expert(self):
        return {"way": 0, "tree": self.trees["fruit"].argmax()}

    def report(self, report):
        report["picks"], report["perf"] = self.picks, self.picks / self.max_steps

    def render(self):
        return np.full((4, 6, 3), self.picks, np.uint8)
