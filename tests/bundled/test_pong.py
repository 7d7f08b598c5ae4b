"""Pong's parameter `players`. test_games.py has the rules of the one-player game."""

import contextlib

import numpy as np
import pytest
from support import record

import puffer
from puffer.envs.vector.contract import Contract, NotApplicable
from puffer.envs.vector.library import EnvLibrary

pytestmark = pytest.mark.usefixtures("isa")

UNITS = np.array([640, 640, 500, 640, 10, 13, 21, 21])
SERVE = [320, 320, 100, 304, 10]


def pixels(obs):
    """[envs][agent][variable]. With the default parameters, all are whole numbers."""
    return (obs * UNITS).round().reshape(-1, 2, 8)


def mirrored(view):
    opponent, paddle, x, y, vx, vy, lost, won = view
    return [paddle, opponent, 468 - x, y, -vx, vy, won, lost]


def chase(obs, rng):
    gap = obs[:, 3] + 0.025 - obs[:, 1] + rng.normal(0, 0.08, len(obs))
    return (gap > 0.04) * 1 - (gap < -0.04)


def model_step(view, own, other):
    """From either agent's side. Gives the view, or None after a point, and the reward."""
    opponent, paddle, x, y, vx, vy = view[:6]
    for _ in range(8):
        opponent, paddle = (min(max(p, 0), 640) for p in (opponent + 8 * other, paddle + 8 * own))
        x, y = x + vx, y + vy
        if not 0 <= y <= 608:
            y, vy = np.clip(y, 0, 608), -vy
        if not 0 <= x <= 468:
            place, direction = (paddle, own) if vx > 0 else (opponent, other)
            if abs(y + 16 - place) >= 16 + 35:
                return None, -np.sign(vx)
            x, vx, vy = np.clip(x, 0, 468), -vx, np.clip(vy + 3 * direction, -13, 13)
    return [opponent, paddle, x, y, vx, vy], 0


@pytest.mark.parametrize("continuous", [False, True])
def test_both_players_have_the_same_rules_and_see_each_others_mirror_image(continuous):
    rng, endings = np.random.default_rng(0), 0
    with puffer.make("pong", 11, players=2, continuous=continuous) as envs:
        obs, _ = envs.reset()
        for _ in range(700):
            before, ways = pixels(obs), chase(obs, rng)
            obs, rewards, ended, _, info = envs.step(ways[:, None] if continuous else ways % 3)
            after = pixels(np.where(ended[:, None], info["final_obs"], obs))
            assert np.array_equal(rewards[::2], -rewards[1::2])
            assert np.array_equal(ended, (after[..., 6:].max(-1) == 21).ravel())
            endings += ended.sum()
            for row, reward in enumerate(rewards):
                old, new, others = before[row // 2, row % 2], *after[row // 2, [row % 2, ~row % 2]]
                view, expected = model_step(old, ways[row], ways[row ^ 1])
                assert reward == expected and new.tolist() == mirrored(others)
                assert (new - old)[6:].tolist() == [reward < 0, reward > 0]
                if view:
                    assert new[:6].tolist() == view
                else:
                    assert SERVE in (new[:5].tolist(), others[:5].tolist())
    assert endings


def test_serves_favour_neither_player():
    with puffer.make("pong", 4000, players=2) as envs:
        right = pixels(envs.reset()[0])[:, 0]
    _, counts = np.unique(right[:, 4:6], axis=0, return_counts=True)
    assert counts.tolist() == pytest.approx([1000] * 4, abs=100)


@pytest.mark.parametrize("idler", [0, 1])
def test_each_player_scores_its_own_points(idler):
    rng = np.random.default_rng(0)
    with puffer.make("pong", players=2, autoreset="disabled") as envs:
        (obs, _), ended, points = envs.reset(), np.zeros(2, bool), np.zeros(2)
        while not ended.any():
            actions = np.where(np.arange(2) == idler, 1, chase(obs, rng) % 3)
            obs, rewards, ended, _, _ = envs.step(actions)
            points += rewards
        log = envs.log()
    assert ended.all() and points[idler] < 0
    assert (log["n"], log["score"], log["perf"]) == (2, 0, pytest.approx(0.5))


def test_two_players_have_the_spaces_of_one():
    with puffer.make("pong", 3) as one, puffer.make("pong", 3, players=2) as two:
        assert (one.num_agents, two.num_agents) == (3, 6)
        assert one.single_observation_space == two.single_observation_space
        assert one.single_action_space == two.single_action_space
        one.reset(), two.reset()
        with pytest.raises(ValueError, match="other sizes or parameters"):
            two.restore(one.snapshot())


def test_two_players_keep_the_contract():
    for title, check in Contract(EnvLibrary("pong"), {"players": 2}).checks().items():
        with contextlib.suppress(NotApplicable):
            assert check() is None, title
    options = {"players": 2, "num_envs": 137, "max_steps": 25}
    assert record("pong", num_threads=3, **options) == record("pong", num_threads=1, **options)
