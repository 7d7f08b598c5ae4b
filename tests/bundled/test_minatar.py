"""The MinAtar games against episodes of gymnax's, which record_minatar.py makes."""

from pathlib import Path

import numpy as np
import pytest
from support import ENVS, ROOT

import puffer
from puffer.envs.vector.library import EnvLibrary

LIMITS = {"asterix": 1000, "breakout": 1000, "freeway": 2500, "space_invaders": 1000}
PLAYER, ENEMY, TRAIL, GOLD = range(4)  # Asterix's channels
BALL, ALIEN, BOMB, FIRST_TRAIL = 1, 1, 5, 2


def episodes_of(game):
    """Row 0 of each is its reset."""
    with np.load(ROOT / "tests" / "data" / "minatar" / f"{game}.npz") as file:
        data = dict(file)
    channels = data["obs"].shape[1] * 8 // 100
    obs = np.unpackbits(data["obs"], axis=1, count=100 * channels).reshape(-1, 10, 10, channels)
    rows = {"obs": obs} | {key: data[key] for key in ("actions", "rewards", "terminated")}
    split = {key: np.split(rows[key], data["row_counts"].cumsum()[:-1]) for key in rows}
    split["draws"] = np.split(data["draws"], data["draw_counts"].cumsum()[:-1])
    return [dict(zip(split, values, strict=True)) for values in zip(*split.values(), strict=True)]


def replayed(game):
    return "minatar_space_invaders" if game == "space_invaders" else ENVS / f"replayed_{game}.c"


def assert_shares(outcomes, expected):
    """Each outcome's count is within four standard deviations."""
    counts, expected = np.bincount(np.ravel(outcomes), minlength=len(expected)), np.array(expected)
    means = counts.sum() * expected
    assert counts.sum() > 1000
    assert np.all(np.abs(counts - means) <= 4 * np.sqrt(means * (1 - expected)))


@pytest.mark.parametrize("game", LIMITS)
def test_it_replays_gymnax_given_the_same_draws(game):
    with puffer.make(replayed(game), num_envs=1, max_steps=10**4, autoreset="disabled") as envs:
        for number, episode in enumerate(episodes_of(game)):
            Path("draws").write_bytes(episode["draws"].tobytes())
            assert np.array_equal(envs.reset(seed=0)[0][0], episode["obs"][0])
            for step in range(1, len(episode["obs"])):
                obs, rewards, terminated, _, _ = envs.step(episode["actions"][step : step + 1])
                assert np.array_equal(obs[0], episode["obs"][step]), (number, step)
                assert rewards[0] == episode["rewards"][step], (number, step)
                assert terminated[0] == episode["terminated"][step], (number, step)


def test_the_recordings_reach_the_late_game():
    def best_score(game):
        return max(episode["rewards"].sum() for episode in episodes_of(game))

    assert max(len(each["obs"]) for each in episodes_of("asterix")) > 11 * 102  # it has 9 ramps
    assert best_score("breakout") > 2 * 30
    assert best_score("freeway") > 10
    assert best_score("space_invaders") > 8 * 24  # it has 6 ramps


def test_the_recordings_hold_every_way_of_losing_to_the_invaders():
    def ending(before, after):
        cannon = after[9, :, PLAYER].argmax()
        if after[9, cannon, BOMB]:
            return "bombed"
        if before[9, cannon, ALIEN]:
            return "ran into an alien"
        return "run over" if after[9, cannon, ALIEN] else "landed"

    lost = [each["obs"] for each in episodes_of("space_invaders") if each["terminated"][-1]]
    assert len({ending(*obs[-2:]) for obs in lost}) == 4


@pytest.mark.parametrize("game", LIMITS)
def test_it_has_gymnax_time_limit(game):
    assert EnvLibrary(f"minatar_{game}").configure({}).max_steps == LIMITS[game]


def test_asterix_spawns_evenly_and_a_third_is_gold():
    with puffer.make("minatar_asterix", num_envs=4000) as envs:
        envs.reset(seed=0)
        for _ in range(11):
            obs = envs.step(np.zeros(4000, int))[0]
        _, rows, columns, gold = np.nonzero(obs[..., [ENEMY, GOLD]])
    assert len(rows) == 4000
    cases = 4 * (rows - 1) + 2 * (columns > 4) + gold
    assert_shares(cases, [2 / 3 / 16, 1 / 3 / 16] * 16)


def test_breakout_serves_from_either_side():
    with puffer.make("minatar_breakout", num_envs=4000) as envs:
        assert_shares(envs.reset(seed=0)[0][:, 3, 9, BALL], [1 / 2] * 2)


def test_freeway_gives_each_lane_any_speed_and_direction():
    with puffer.make("minatar_freeway", num_envs=4000) as envs:
        _, _, columns, waits = np.nonzero(envs.reset(seed=0)[0][..., FIRST_TRAIL:])
    cases = (2 * waits + (columns == 9)).reshape(4000, 8)
    for lane in range(7):
        assert_shares(10 * cases[:, lane] + cases[:, lane + 1], [1 / 100] * 100)
