"""Episodes that repeat each other count for what they tell."""

from pathlib import Path

import pytest
from support import DUEL, PROBE, SMALL

import puffer
from puffer.config.entries import entries_from
from puffer.playing.match import pair_up, play_match


def match(a, b, settings, greedy=True, team=None):
    player = pair_up(a, b, entries_from(settings), greedy)
    player.team = team
    return play_match(player, 400)


@pytest.mark.parametrize("sharing", ["all", "team"])
def test_greedy_players_have_one_game_for_each_seat_and_start(sharing):
    settings = SMALL | {"eval.interval": "none", "policy.sharing": sharing}
    puffer.train("connect4", settings, run_dir="run")
    fixed = match("run", "run", {"env.opening": 0})
    assert (fixed["games"], fixed["effective_games"], fixed["score"]) == (400, 2, 0.5)
    assert (fixed["score_low"], fixed["score_high"]) == pytest.approx((0.0945, 0.9055), abs=1e-3)
    assert match("run", "run", {"env.opening": 0}, team=1)["effective_games"] == 1
    assert 8 <= match("run", "run", {"env.opening": 1})["effective_games"] <= 2 * (1 + 7)
    assert match("run", "run", {"env.opening": 0}, greedy=False)["effective_games"] == 400


@pytest.mark.parametrize(
    ("other", "greedy", "worth"),
    [("random", True, 400), ("expert", False, 400), ("expert", True, 2)],
)
def test_either_sides_draws_count_though_they_come_out_alike(other, greedy, worth):
    """The game has one move and three outcomes, and its expert always plays 0."""
    expert = "static void expert(const Config *c, const Duel *d, PufRng *r, int i, PufChoice a) {"
    source = Path(DUEL).read_text().replace(".active", ".expert = expert, .active")
    Path("duel.c").write_text(source.replace("PUF_ENV(", expert + "*a.discrete = 0;}\nPUF_ENV("))
    puffer.train("./duel.c", SMALL | {"env.cyclic": True, "env.steps": 1}, run_dir="run")
    for sides in ("run", other), (other, "run"):
        assert match(*sides, {}, greedy)["effective_games"] == worth


@pytest.mark.parametrize("steps", [3, 50])
def test_an_evaluation_says_what_its_repeats_are_worth(steps, caplog):
    """Each of the two agents sees its own number, and nothing else varies."""
    puffer.train(DUEL, SMALL | {"env.steps": steps}, run_dir="run")
    assert "effective_episodes" not in puffer.evaluate("run") and not caplog.text
    assert puffer.evaluate("run", episodes=6000, greedy=True)["effective_episodes"] == 2
    assert "the 6,000 episodes repeat each other" in caplog.text


def test_episodes_that_differ_only_in_what_is_seen_are_no_repeats():
    puffer.train(PROBE, SMALL | {"env.terminate_at": 1}, run_dir="run")
    assert "effective_episodes" not in puffer.evaluate("run", greedy=True)
