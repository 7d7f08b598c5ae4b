"""The rules of squared, 2048, pong and snake, against plain models of them."""

import itertools

import numpy as np
import pytest

import puffer


def transitions(name, steps, num_envs=5, policy=None, **parameters):
    """Yields (before, mask, action, after, reward, terminated) for each agent's every step."""
    rng = np.random.default_rng(0)
    with puffer.make(name, num_envs, **parameters) as envs:
        obs, info = envs.reset()
        for _ in range(steps):
            before, masks = obs.copy(), info.get("action_mask", obs).copy()
            actions = (
                policy(obs, rng)
                if policy
                else rng.integers(envs.single_action_space.n, size=len(obs))
            )
            obs, rewards, terminated, truncated, info = envs.step(actions)
            after = obs.copy()
            after[terminated | truncated] = info["final_obs"][terminated | truncated]
            yield from zip(before, masks, actions, after, rewards, terminated, strict=True)


def test_squared():
    seen = set()
    for before, _, action, after, reward, terminated in transitions("squared", 600):
        (agent,), (target,) = np.argwhere(before == 1), np.argwhere(before == 2)
        agent = agent + [(0, 0), (1, 0), (-1, 0), (0, -1), (0, 1)][action]
        inside = 0 <= agent.min() <= agent.max() < 11
        assert np.argwhere(after == 1).tolist() == [agent.tolist()] * int(inside)
        assert reward == (np.array_equal(agent, target) if inside else -1) and terminated == bool(
            reward
        )
        seen.add(reward)
    assert seen == {-1, 0, 1}


def test_squared_starts_in_the_centre_and_lasts_three_sides():
    with puffer.make("squared", 3000) as envs:
        obs, _ = envs.reset()
        assert np.all(obs[:, 5, 5] == 1) and np.count_nonzero((obs == 2).any(axis=0)) == 120
        assert [envs.step([0] * 3000)[3].all() for _ in range(33)] == [False] * 32 + [True]


def slid(board, move):
    """Gives the ranks after up, down, left or right, and the points."""
    turns, rows, points = [1, 3, 0, 2][move], [], 0
    for row in np.rot90(board, turns):
        merged = []
        for rank, run in itertools.groupby(filter(None, row)):
            pairs, single = divmod(len(list(run)), 2)
            merged += [rank + 1] * pairs + [rank] * single
            points += pairs * 2 ** (rank + 1)
        rows.append(merged + [0] * (4 - len(merged)))
    return np.rot90(rows, -turns), points


def test_2048():
    new_tiles, endings = [], 0
    for before, mask, action, after, reward, terminated in transitions("g2048", 400):
        before, after = before.argmax(-1), after.argmax(-1)
        assert mask.tolist() == [
            not np.array_equal(slid(before, move)[0], before) for move in range(4)
        ]
        expected, points = slid(before, action)
        changed = after != expected
        assert (reward, changed.sum()) == (points, mask[action]) and not expected[changed].any()
        assert terminated == all(np.array_equal(slid(after, move)[0], after) for move in range(4))
        new_tiles, endings = [*new_tiles, *after[changed]], endings + terminated
    assert (
        endings and set(new_tiles) == {1, 2} and np.mean(new_tiles) == pytest.approx(1.1, abs=0.03)
    )


def test_2048_starts_with_two_tiles_and_scores_the_largest():
    with puffer.make("g2048", max_steps=60) as envs:
        assert np.count_nonzero(envs.reset()[0].argmax(-1)) == 2
        points = sum(envs.step([step % 4])[1][0] for step in range(59))
        _, rewards, _, _, info = envs.step([0])
        log = envs.log()
    assert (log["score"], log["merge_score"]) == (
        2 ** info["final_obs"].argmax(-1).max(),
        points + rewards[0],
    )


def pong_step(state, direction):
    """Gives the state, or None after a point, and the reward. Paddles are at their centres."""
    opponent, paddle, x, y, vx, vy = state
    reward = 0
    for _ in range(8):
        opponent += np.clip(y + 16 - opponent, -8, 8)
        paddle = np.clip(paddle + 8 * direction, 0, 640)
        x, y = x + vx, y + vy
        if not 0 <= y <= 608:
            y, vy = np.clip(y, 0, 608), -vy
        if not 0 <= x <= 468:
            if abs(y + 16 - (paddle if vx > 0 else opponent)) >= 16 + 35:
                return None, reward - np.sign(vx)
            if vx > 0:
                vy, reward = np.clip(vy + 3 * direction, -13, 13), reward + 0.1
            x, vx = np.clip(x, 0, 468), -vx
    return [opponent, paddle, x, y, vx, vy], reward


@pytest.mark.usefixtures("isa")
def test_pong():
    def chase(obs, rng):
        gap = (obs[:, 3] + 0.025 + 0.3 * obs[:, 5] * (0.94 - obs[:, 2]) - obs[:, 1]) + rng.normal(
            0, 0.03, len(obs)
        )
        return ((gap > 0.04) + 2 * (gap < -0.04)) * (np.arange(len(obs)) > 1)

    units, seen, endings = np.array([640, 640, 500, 640, 10, 13, 21, 21]), set(), 0
    for before, _, action, after, reward, terminated in transitions("pong", 900, 11, chase):
        before, after = (before * units).round(), (after * units).round()
        state, expected = pong_step(before[:6], [0, 1, -1][action])
        assert reward == pytest.approx(expected)
        assert after[:6].tolist() == (state or [320, 320, 100, 304, 10, np.sign(after[5])])
        assert (after - before)[6:].tolist() == [reward < -0.5, reward > 0.5]
        assert terminated == (after[6:].max() == 21)
        seen, endings = seen | {round(float(reward), 1)}, endings + terminated
    assert endings and seen == {-1, 0, 0.1, 1}


FOOD, CORPSE, EMPTY, WALL, SNAKE = range(5)


@pytest.mark.parametrize("corpses", [True, False])
def test_a_lone_snake(corpses):
    """It sees the whole 5 x 5 grid, so its body can be followed. Its death ends the env."""
    settings = {"width": 5, "height": 5, "num_agents": 1, "num_food": 8, "max_snake_length": 6}
    settings |= {"leave_corpse_on_death": corpses}
    body, seen = [np.zeros(2, int)], set()  # relative to the head
    for before, _, action, after, reward, terminated in transitions("snake", 3000, 1, **settings):
        assert {tuple(part + 5) for part in body} == set(map(tuple, np.argwhere(before == SNAKE)))
        way = np.array([(-1, 0), (1, 0), (0, -1), (0, 1)][action])
        way *= -1 if len(body) > 1 and np.array_equal(way, body[1]) else 1
        met = before[tuple(way + 5)]
        assert (reward, terminated) == (pytest.approx([0.1, 0.1, 0, -1, -1][met]), met > EMPTY)
        left = len(body) // 2 if terminated and corpses else 0
        assert np.sum(after == CORPSE) == np.sum(before == CORPSE) + left
        assert np.sum(after == FOOD) == 8 or not np.any(after == EMPTY)
        length = 1 if terminated else min(len(body) + (met < EMPTY), 6)
        body, seen = [0 * way, *(part - way for part in body)][:length], seen | {met}
    assert seen == {FOOD, EMPTY, WALL, SNAKE}


def test_a_corpse_feeds():
    settings = {"width": 6, "height": 6, "num_snakes": 2, "num_food": 12, "reward_corpse": 0.5}
    eaten = 0
    for before, _, action, _, reward, _ in list(transitions("snake", 600, 1, **settings))[::2]:
        if before[[4, 6, 5, 5][action], [5, 5, 4, 6][action]] == CORPSE:
            assert reward == 0.5  # the first snake moves first
            eaten += 1
    assert eaten


def test_snakes_die_one_at_a_time_and_score_their_length():
    with puffer.make("snake", 1, num_snakes=6, width=6, height=6, num_food=30) as envs:
        envs.reset()
        rng, lengths, deaths, most_at_once = np.random.default_rng(0), np.ones(6), [], set()
        for _ in range(200):
            obs, rewards, terminated, _, _ = envs.step(rng.integers(4, size=6))
            deaths = [*deaths, *lengths[terminated]]
            most_at_once = most_at_once | {terminated.sum()}
            lengths = np.where(terminated, 1, lengths + (rewards > 0))
            assert np.all((obs == SNAKE).sum(axis=(1, 2)) == lengths.sum())
        assert envs.log()["score"] == pytest.approx(np.mean(deaths)) and 1 in most_at_once
