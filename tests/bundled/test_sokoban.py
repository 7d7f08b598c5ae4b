"""Sokoban's rules against a plain model, and its generated levels against a search."""

from collections import deque
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

import puffer

SOKOBAN = "sokoban"

UP, DOWN, LEFT, RIGHT = range(4)
MOVES = [(-1, 0), (1, 0), (0, -1), (0, 1)]
WALLS, BOXES, GOALS, WALLS_FROM_BOX, GOALS_FROM_BOX = range(5)


class Game(NamedTuple):
    """Cells are (row, column), on a board that wraps around as the observation does."""

    side: int
    walls: frozenset
    boxes: frozenset
    goals: frozenset
    player: tuple

    @classmethod
    def seen_in(cls, obs):
        side = obs.shape[-1]
        planes = (frozenset(map(tuple, np.argwhere(plane).tolist())) for plane in obs[:3])
        return cls(side, *planes, (side // 2, side // 2))

    @property
    def solved(self):
        return self.boxes == self.goals

    def beside(self, cell, action):
        return (cell[0] + MOVES[action][0]) % self.side, (cell[1] + MOVES[action][1]) % self.side

    def after(self, action):
        ahead = self.beside(self.player, action)
        if ahead in self.walls:
            return self
        if ahead not in self.boxes:
            return self._replace(player=ahead)
        beyond = self.beside(ahead, action)
        if beyond in self.walls or beyond in self.boxes:
            return self
        return self._replace(player=ahead, boxes=self.boxes - {ahead} | {beyond})

    def plane(self, cells, centre):
        plane = np.zeros((self.side, self.side), np.uint8)
        plane[tuple(np.transpose(list(cells)))] = 1
        return np.roll(plane, self.side // 2 - np.array(centre), (0, 1))

    def view(self):
        return [self.plane(cells, self.player) for cells in (self.walls, self.boxes, self.goals)]


def shortest_solution(game):
    queue, seen = deque([(game, ())]), {game}
    while queue:
        game, actions = queue.popleft()
        if game.solved:
            return actions
        for action in range(4):
            if (after := game.after(action)) not in seen:
                seen.add(after)
                queue.append((after, (*actions, action)))
    return None


def generated(count, **parameters):
    with puffer.make(SOKOBAN, num_envs=count, **parameters) as envs:
        return [Game.seen_in(obs) for obs in envs.reset(seed=0)[0]]


def playing(level, **options):
    Path("level.xsb").write_text(level)
    envs = puffer.make(SOKOBAN, levels="level.xsb", num_envs=1, **options)
    envs.reset()
    return envs


def play(envs, actions):
    """Gives each step's reward, and whether the last one terminated."""
    rewards = []
    for action in actions:
        _, reward, terminated, _, _ = envs.step(np.array([action]))
        rewards.append(round(float(reward[0]), 4))
    return rewards, bool(terminated[0])


@pytest.mark.parametrize(("size", "boxes"), [(5, 1), (7, 4), (10, 3), (21, 40)])
def test_random_play_follows_the_model(size, boxes):
    rng, paid = np.random.default_rng(0), set()
    with puffer.make(SOKOBAN, num_envs=16, size=size, boxes=boxes) as envs:
        games = [Game.seen_in(obs) for obs in envs.reset(seed=0)[0]]
        for _ in range(130):
            actions = rng.integers(4, size=16)
            obs, rewards, terminated, truncated, info = envs.step(actions)
            for env, before in enumerate(games):
                game, ended = before.after(actions[env]), terminated[env] or truncated[env]
                placed = len(game.boxes & game.goals) - len(before.boxes & before.goals)
                assert abs(rewards[env] - (-0.1 + placed + 10 * game.solved)) < 1e-5
                assert terminated[env] == game.solved
                assert np.array_equal((info["final_obs"] if ended else obs)[env][:3], game.view())
                games[env] = Game.seen_in(obs[env]) if ended else game
                paid.add(placed)
    assert 1 in paid


def test_rewards_score_and_perf():
    with playing("#######\n#     #\n#@$.  #\n#     #\n#######") as envs:
        assert play(envs, [LEFT, RIGHT]) == ([-0.1, 10.9], True)
        log = envs.log()
    assert (log["perf"], log["score"]) == (1, pytest.approx(10.8))


def test_a_box_pays_onto_a_goal_and_costs_off_one():
    with playing("########\n#@$.. $#\n########") as envs:
        assert play(envs, [RIGHT] * 4) == ([0.9, -0.1, -1.1, -0.1], False)


def test_time_runs_out_after_120_steps():
    with playing("#####\n#@$.#\n#####") as envs:
        play(envs, [UP] * 119)
        _, _, terminated, truncated, _ = envs.step(np.array([UP]))
        log = envs.log()
    assert truncated[0] and not terminated[0]
    assert (log["perf"], log["score"]) == (0, pytest.approx(-12))


def test_a_level_that_starts_solved_is_tested_after_the_move():
    with playing("#####\n#@* #\n#####") as envs:
        assert play(envs, [UP]) == ([9.9], True)
        assert play(envs, [RIGHT]) == ([-1.1], False)


def test_the_last_planes_are_centred_on_the_nearest_loose_box():
    with playing("#########\n#$ *@ $.#\n#.      #\n#########") as envs:
        obs = envs.reset()[0][0]
    assert np.array_equal(obs[WALLS_FROM_BOX:], np.roll(obs[[WALLS, GOALS]], -2, axis=2))


@pytest.mark.parametrize(
    ("size", "boxes", "count"),
    [(3, 1, 50), (4, 2, 50), (5, 2, 200), (6, 4, 40), (7, 2, 30), (10, 1, 100)],
)
def test_generated_levels_are_unsolved_and_solvable(size, boxes, count):
    for game in generated(count, size=size, boxes=boxes):
        assert len(game.boxes) == len(game.goals) == boxes
        assert shortest_solution(game)


@pytest.mark.parametrize(("size", "boxes"), [(10, 16), (18, 64), (64, 1), (64, 64)])
def test_crowded_and_large_boards_generate(size, boxes):
    for game in generated(4, size=size, boxes=boxes):
        assert len(game.boxes) == len(game.goals) == boxes and not game.solved


def test_generated_levels_vary():
    games = generated(100)
    lengths = [len(shortest_solution(game)) for game in games]
    assert len({game.walls for game in games}) == 100
    assert np.mean([len(game.walls) for game in games]) > 36 + 8
    assert min(lengths) < 5 and np.median(lengths) >= 9 and max(lengths) > 20


def test_too_many_boxes_are_refused():
    with pytest.raises(ValueError, match="boxes"):
        puffer.make(SOKOBAN, size=6, boxes=5)


def test_size_follows_the_levels_unless_it_is_given():
    level = "#" * 13 + "\n#@$.        #\n" + "#" * 13
    with playing(level) as envs:
        assert envs.single_observation_space.shape == (5, 13, 13)
    with playing(level, size=20) as envs:
        assert envs.single_observation_space.shape == (5, 20, 20)
        assert play(envs, [RIGHT]) == ([10.9], True)
    with pytest.raises(ValueError, match=r"level\.xsb:1: .*size"):
        playing(level, size=12)


def test_the_smallest_level_plays():
    with playing("###\n#@#\n###") as envs:
        assert play(envs, [LEFT]) == ([9.9], True)
