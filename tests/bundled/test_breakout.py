"""Breakout's vector kernel against its plain reference, and its rules one by one."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

import puffer

REFERENCE = str(Path(__file__).parents[1] / "envs" / "breakout_reference.c")

STAY, LEFT, RIGHT = range(3)
PADDLE_X, PADDLE_Y, BALL_X, BALL_Y, VX, VY, SERVED, SCORE, SPARES, SIZE, GAUGES = range(11)
UNITS = np.array([576, 330, 576, 330, 512 * 60, 512 * 60, 5, 864, 5, 62])  # to px, px/s and counts

ODD_SETTINGS = {
    "one frame": {"frameskip": 1},
    "many frames": {"frameskip": 37},
    "continuous": {"continuous": True},
    "one brick": {"brick_rows": 1, "brick_cols": 1, "brick_width": 576},
    "narrow wall": {"brick_rows": 3, "brick_cols": 7, "brick_width": 41, "brick_height": 17},
    "largest wall": {"brick_rows": 32, "brick_cols": 32, "brick_width": 18, "brick_height": 3},
    "tiny ball": {"ball_width": 1, "ball_height": 3, "paddle_width": 201, "paddle_height": 1},
    "tiny paddle": {"ball_width": 150, "paddle_width": 1, "paddle_speed": 2000},
    "small field": {
        "width": 97,
        "height": 171,
        "brick_rows": 2,
        "brick_cols": 9,
        "brick_width": 10,
    },
    "huge field": {
        "width": 4096,
        "height": 4096,
        "brick_width": 227,
        "paddle_width": 4096,
        "frameskip": 200,
    },
    "faster than the field": {
        "initial_ball_speed": 9e4,
        "max_ball_speed": 1e5,
        "paddle_width": 576,
    },
}


def at_random(envs):
    rng = np.random.default_rng(0)
    if envs.single_action_space.shape:
        return lambda obs: rng.uniform(-1, 1, (len(obs), 1)).astype(np.float32)
    return lambda obs: rng.integers(3, size=len(obs))


def following(envs, width=576, paddle_width=62, ball_width=32, frameskip=4, **_):
    """Chases the ball, aiming a little off at random so that no rally repeats for ever."""
    rng = np.random.default_rng(0)

    def act(obs):
        ball = obs[:, BALL_X] * width + ball_width / 2 + obs[:, VX] * 512 * frameskip
        paddle = obs[:, PADDLE_X] * width + obs[:, SIZE] * paddle_width / 2
        gap = (ball - paddle + rng.uniform(-6, 6, len(obs))) / (10 * frameskip)
        if envs.single_action_space.shape:
            return gap.clip(-1, 1).astype(np.float32)[:, None]
        return LEFT * (gap < -0.5) + RIGHT * (gap > 0.5)

    return act


class Trace(NamedTuple):
    before: np.ndarray  # [steps, envs, obs] what each action was chosen on
    after: np.ndarray  # [steps, envs, obs] what it led to, before any reset
    actions: np.ndarray  # [steps, envs], like the rest
    rewards: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray


def play(envs, policy, steps=None):
    """Without `steps`, plays until some game ends."""
    obs, _ = envs.reset()
    rows, ended = [], False
    while len(rows) < steps if steps else not np.any(ended):
        before, actions = obs.copy(), policy(obs)
        obs, rewards, terminated, truncated, info = envs.step(actions)
        after, ended = obs.copy(), terminated | truncated
        if "final_obs" in info:
            after[ended] = info["final_obs"][ended]
        rows.append((before, after, actions, rewards.copy(), terminated.copy(), truncated.copy()))
    return Trace(*map(np.array, zip(*rows, strict=True)))


def play_beside_reference(steps=None, *, skilled, **settings):
    """Checks that the kernel matches the reference and stays in bounds, and gives its trace."""
    traces = []
    for source in (REFERENCE, "breakout"):
        with puffer.make(source, seed=3, num_threads=1, **settings) as envs:
            policy = following(envs, **settings) if skilled else at_random(envs)
            traces.append(play(envs, policy, steps))
            space = envs.single_observation_space
    expected, trace = traces
    for name in Trace._fields:
        assert np.array_equal(getattr(trace, name), getattr(expected, name)), name
    assert np.all((space.low <= trace.after) & (trace.after <= space.high))
    return trace


@pytest.mark.usefixtures("isa")
class TestKernelMatchesReference:
    @pytest.mark.parametrize("num_envs", [1, 13, 67])
    def test_in_random_play(self, num_envs):
        assert play_beside_reference(300, skilled=False, num_envs=num_envs).terminated.any()

    def test_through_both_walls(self):
        trace = play_beside_reference(skilled=True, num_envs=3)
        assert trace.after[trace.terminated][:, SCORE].max() == 1

    @pytest.mark.parametrize("settings", ODD_SETTINGS.values(), ids=ODD_SETTINGS)
    def test_with_odd_settings(self, settings):
        play_beside_reference(200, skilled=True, num_envs=5, **settings)

    def test_when_some_envs_sit_out_a_step(self):
        trace = play_beside_reference(
            400, skilled=False, num_envs=21, autoreset="next_step", max_steps=140
        )
        assert trace.terminated.any() and trace.truncated.any()


def test_random_play_scores_about_0_8_in_139_steps():
    with puffer.make("breakout", num_envs=4096, seed=0, num_threads=1) as envs:
        obs, _ = envs.reset()
        policy, playing, score, length = at_random(envs), np.ones(4096, bool), 0, 0
        while playing.any():
            obs, rewards, terminated, _, _ = envs.step(policy(obs))
            score, length = score + rewards[playing].sum(), length + playing.sum()
            playing &= ~terminated
    assert score / 4096 == pytest.approx(0.8, abs=0.08)
    assert length / 4096 == pytest.approx(139, abs=3)


# ---- The rules, read from single frames


class Frames(NamedTuple):
    """One row for each frame of each env, in px, px/s and counts."""

    before: np.ndarray  # [frames, GAUGES]
    after: np.ndarray
    gone_before: np.ndarray  # [frames, 6, 18]
    gone_after: np.ndarray
    actions: np.ndarray  # [frames], like the rest
    rewards: np.ndarray
    terminated: np.ndarray

    @classmethod
    def of(cls, trace):
        before, after, *rest = (np.concatenate(field.swapaxes(0, 1)) for field in trace[:5])
        gauges = [(obs[:, :GAUGES] * UNITS).round(3) for obs in (before, after)]
        gone = [obs[:, GAUGES:].reshape(-1, 6, 18) == 1 for obs in (before, after)]
        return cls(*gauges, *gone, *rest)

    def where(self, mask):
        assert mask.any()
        return Frames(*(field[mask] for field in self))

    @property
    def in_flight(self):
        return (self.before[:, SERVED] == 1) & (self.after[:, SERVED] == 1)

    @property
    def paddle_hit(self):
        stayed = np.all(self.before[:, [BALL_X, BALL_Y]] == self.after[:, [BALL_X, BALL_Y]], axis=1)
        return self.in_flight & stayed & (self.after[:, BALL_Y] > 270)

    @property
    def speed(self):
        return np.hypot(self.after[:, VX], self.after[:, VY]).round()


@pytest.fixture(scope="module")
def clumsy():
    with puffer.make("breakout", num_envs=16, seed=0, num_threads=1, frameskip=1) as envs:
        return Frames.of(play(envs, at_random(envs), 1000))


@pytest.fixture(scope="module")
def won():
    """One whole game, played to its end by a script."""
    with puffer.make("breakout", num_envs=1, seed=0, frameskip=1, max_steps=10**6) as envs:
        return Frames.of(play(envs, following(envs, frameskip=1)))


def test_a_game_starts_centred_and_at_rest(clumsy):
    assert clumsy.before[0].tolist() == [257, 312, 272, 135, 0, 0, 0, 0, 5, 62]
    assert not clumsy.gone_before[0].any()


def test_a_serve_ignores_the_action_and_goes_either_way(clumsy):
    serves = clumsy.where(clumsy.before[:, SERVED] == 0)
    assert np.all(serves.after[:, PADDLE_X] == 257) and np.all(serves.speed == 256)
    angles = np.arctan2(serves.after[:, VX], serves.after[:, VY])
    assert np.abs(angles) == pytest.approx(np.pi / 3.25, abs=1e-4)
    assert 0.35 < np.mean(angles > 0) < 0.65


def test_the_paddle_moves_620_px_a_second_inside_the_field(won):
    frames = won.where(won.in_flight)
    wanted = frames.before[:, PADDLE_X] + np.array([0, -620, 620])[frames.actions] / 60
    allowed = wanted.clip(0, 576 - frames.before[:, SIZE])
    assert np.any(allowed != wanted)
    np.testing.assert_allclose(frames.after[:, PADDLE_X], allowed, atol=0.01)


def test_a_side_stops_the_ball_and_mirrors_it(won):
    turned = won.before[:, VX] * won.after[:, VX] < 0
    frames = won.where(turned & ~won.paddle_hit & (won.rewards == 0))
    assert set(frames.after[:, BALL_X]) == {0, 576 - 32}
    assert np.array_equal(frames.after[:, [VX, VY]], frames.before[:, [VX, VY]] * [-1, 1])


def test_the_ceiling_halves_the_paddle(won):
    assert np.all(won.where(won.after[:, BALL_Y] == 0).after[:, SIZE] == 31)
    assert np.all(won.where(won.after[:, SIZE] < won.before[:, SIZE]).after[:, BALL_Y] == 0)


def test_the_place_on_the_paddle_sets_the_angle(won):
    hits = won.where(won.paddle_hit).after
    place = (hits[:, BALL_X] + 16 - hits[:, PADDLE_X]) / hits[:, SIZE]
    angles = np.degrees(np.arctan2(hits[:, VX], -hits[:, VY]))
    np.testing.assert_allclose(angles, (place - 0.5) * 90, atol=0.01)


def test_every_fourth_hit_speeds_up_the_bounces_after_it():
    # A paddle as wide as the field never misses, and a deep wall keeps the ball off the top rows.
    settings = {"paddle_width": 576, "brick_rows": 32, "brick_height": 3}
    with puffer.make("breakout", num_envs=1, seed=0, **settings) as envs:
        trace = play(envs, lambda obs: np.array([STAY]), 1000)
    before, after = trace.before[:, 0], trace.after[:, 0]
    bounces = after[(before[:, VY] > 0) & (after[:, VY] < 0) & (after[:, BALL_Y] > 0.5)]
    speeds = np.hypot(bounces[:, VX], bounces[:, VY]) * UNITS[VX]
    assert speeds[:20].round().tolist() == [256] * 4 + [320] * 4 + [384] * 4 + [448] * 8


def test_a_high_brick_sets_top_speed_from_the_next_bounce():
    with puffer.make("breakout", num_envs=1, seed=0, paddle_width=576, brick_rows=3) as envs:
        trace = play(envs, lambda obs: np.array([STAY]), 100)
    speeds = (np.hypot(trace.after[:, 0, VX], trace.after[:, 0, VY]) * UNITS[VX]).round()
    first_brick = np.flatnonzero(trace.rewards)[0]
    next_bounce = first_brick + np.flatnonzero(trace.after[first_brick:, 0, VY] < 0)[0]
    assert set(speeds[:next_bounce]) == {256} and set(speeds[next_bounce:]) == {448}


def test_a_frame_breaks_at_most_one_brick_and_pays_for_its_row(won):
    broken = won.gone_after & ~won.gone_before
    assert broken.sum(axis=(1, 2)).max() == 1
    assert np.array_equal(won.rewards, broken.sum(axis=2) @ [7, 7, 4, 4, 1, 1])


def test_the_first_hit_after_the_wall_falls_rebuilds_it(won):
    cleared = won.gone_before.all(axis=(1, 2))
    rebuilt = np.any(won.gone_before & ~won.gone_after, axis=(1, 2))
    assert np.array_equal(rebuilt, cleared & won.paddle_hit)
    assert rebuilt.sum() == 1 and not won.gone_after[rebuilt].any()


def test_the_game_is_won_at_864(won):
    assert won.rewards.sum() == won.after[-1, SCORE] == 864
    assert won.rewards[-1] > 0


def test_the_sixth_lost_ball_ends_the_game(clumsy):
    lost = (clumsy.before[:, SERVED] == 1) & (clumsy.after[:, SERVED] == 0)
    assert np.array_equal(lost, clumsy.before[:, BALL_Y] + clumsy.before[:, VY] / 60 >= 320)
    assert np.array_equal(clumsy.terminated, lost & (clumsy.before[:, SPARES] == 0))
    others = clumsy.where(lost & ~clumsy.terminated)
    assert np.array_equal(others.after[:, SPARES], others.before[:, SPARES] - 1)


# ---- Settings, reports and pictures


def test_the_spaces_follow_the_settings():
    with puffer.make("breakout", num_envs=1) as envs:
        assert (envs.single_observation_space.shape, envs.single_action_space.n) == ((118,), 3)
    with puffer.make("breakout", num_envs=1, brick_rows=2, brick_cols=5, continuous=True) as envs:
        assert envs.single_observation_space.shape == (20,)
        assert envs.single_action_space.shape == (1,)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("brick_cols", 19),
        ("brick_rows", 20),
        ("paddle_width", 577),
        ("ball_width", 576),
        ("height", 100),
        ("initial_ball_speed", 449),
        ("frameskip", 0),
    ],
)
def test_an_unplayable_setting_is_refused_by_name(name, value):
    with pytest.raises(ValueError, match=name):
        puffer.make("breakout", num_envs=1, **{name: value})


def test_perf_is_the_share_of_the_best_score():
    with puffer.make("breakout", num_envs=8, seed=0, max_steps=200) as envs:
        trace = play(envs, following(envs), 200)
        log = envs.log()
    assert log["score"] == pytest.approx(trace.rewards.sum() / 8) and log["score"] > 0
    assert log["perf"] == pytest.approx(log["score"] / 864)


def test_the_picture_shows_the_standing_bricks():
    with puffer.make("breakout", num_envs=3, seed=0) as envs:
        gone = play(envs, following(envs), 300).after[-1, 2, GAUGES:].reshape(6, 18) == 1
        picture = envs.render(2)
    assert picture.shape == (330, 576, 3) and gone.any()
    centres = picture[56:122:12, 16::32].astype(int)
    coloured, under_ball = np.ptp(centres, axis=2) > 50, centres.min(axis=2) > 200
    assert np.array_equal(coloured[~under_ball], ~gone[~under_ball])
