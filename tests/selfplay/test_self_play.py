"""Seats, the pool and its ratings. In `duel`, a policy that always plays n earns n a step."""

import itertools
import json
import math
from pathlib import Path

import numpy as np
import pytest
import torch
from support import (
    DUEL,
    ENVS,
    KEEP_ALL,
    SMALL,
    cli,
    flags,
    kill_three_times,
    plain_collector,
    rewind,
    rows_of,
    trained,
    weights_of,
)

import puffer
from puffer._core.bindings import ALL_BUFFERS
from puffer.errors import BadInput
from puffer.policy.weights import Version
from puffer.selfplay.ratings import (
    Pairing,
    Record,
    expected_score,
    fitted_ratings,
    likeliest_rating,
)
from puffer.selfplay.referee import Referee
from puffer.store.checkpoints import read_run, read_weights, weights_file
from puffer.store.run_folder import RunFolder
from puffer.teams.envs import teams_of

ON = SMALL | {"selfplay.enabled": True}
COLLECTORS = {
    "fused": {},
    "stepped": {"train.collector": "stepped"},
    "torch": {"train.acting_device": "cpu:0"},
}


class Counter(torch.nn.Module):
    """A user's recurrent network, whose features are the steps that it has seen."""

    state_size = 1

    def __init__(self, obs_shape, hidden_size, num_layers):
        super().__init__()

    def forward(self, obs, state):
        return state, state + 1


def always(weights, number):
    bias = np.where(np.arange(5) == number, 50, 0).astype("f")
    return dict(weights) | {"actor.weight": 0 * weights["actor.weight"], "actor.bias": bias}


class Table:
    """A collector whose opponents always play 1, 2 and 3, and whose learner plays 4."""

    def __init__(self, trainer):
        weights, self.seating = trainer.learner.version.weights, trainer.league._seating
        for number in 1, 2, 3:
            self.seating.set_opponent(number, always(weights, number))
        self.seating.upcoming[:] = 1
        self.seating.seat_first_games()
        self.collector, self.version = plain_collector(trainer), Version(0, always(weights, 4))

    def play(self):
        rollout = self.collector.new_rollout()
        self.collector.collect(rollout, self.version)
        return rollout

    def results(self):
        return Referee(self.seating.teams).results(self.seating.take_records(), 4).sum(axis=(0, 1))


@pytest.mark.parametrize("collector", COLLECTORS)
@pytest.mark.parametrize("turns", [False, True])
def test_opponents_change_only_between_games_and_seats_alternate(build_trainer, collector, turns):
    table = Table(build_trainer(DUEL, ON | COLLECTORS[collector] | {"env.turns": turns}))
    rollouts = []
    for index in range(5):  # of 8 steps, so games of 5 straddle them
        rollouts.append(table.play())
        table.seating.upcoming[:] = 1 + (index + 1) % 3
    paid = np.concatenate([each.rewards for each in rollouts], 1).reshape(2, 8, 5, 8, 2)
    learned = np.concatenate([each.active[:, :-1] for each in rollouts], 1).reshape(paid.shape)
    for block, game, env in np.ndindex(2, 8, 8):
        ours = (env + game) % 2
        opponent = 1 + max(5 * game - 1, 0) // 8 % 3  # as promised when the game before ended
        acts = np.arange(5)[:, None] % 2 == [0, 1] if turns else np.ones((5, 2), bool)
        numbers = np.where(np.arange(2) == ours, 4, opponent)
        assert (paid[block, game, :, env] == acts * numbers).all()
        assert (learned[block, game, :, env] == acts * (numbers == 4)).all()
    wins, draws, losses = table.results()
    assert wins + draws + losses == 2 * 8 * 8 and (turns or wins == 128)


@pytest.mark.parametrize("backend", ["native", "torch"])
def test_no_gradient_comes_from_a_frozen_seat(build_trainer, backend):
    def learned(change):
        trainer = build_trainer(
            DUEL, ON | {"train.backend": backend, "train.normalize_rewards": True}
        )
        table = Table(trainer)
        table.version = trainer.learner.version
        rollout = table.play()
        frozen = ~rollout.active
        assert frozen.mean() == 0.5
        change(rollout, frozen)
        trainer.learner.update(rollout, 0)
        return {name: array.tobytes() for name, array in trainer.learner.version.weights.items()}

    def scramble(rollout, rows):
        rollout.obs[rows] += 3
        rollout.actions[rows[:, :-1]] = 0
        rollout.log_probs[rows[:, :-1]] -= 1

    untouched = learned(lambda *_: None)
    assert learned(scramble) == untouched != learned(lambda rollout, rows: scramble(rollout, ~rows))


@pytest.mark.parametrize(
    ("settings", "sides"),
    [
        ({}, [[0], [1], [2], [3]]),
        ({"env.paired": True}, [[0, 3], [1, 2]]),
        ({"env.paired": True, "selfplay.teams": "7,7,7,9"}, [[0, 1, 2], [3]]),
    ],
)
def test_the_learner_plays_each_team_in_turn(build_trainer, settings, sides):
    table = Table(build_trainer(DUEL, ON | {"env.agents": 4, "env.steps": 1} | settings))
    seats = [np.flatnonzero(step[:4]).tolist() for step in table.play().active[0, :8]]
    assert seats == sides * (8 // len(sides))
    assert table.results().tolist() == pytest.approx([64, 0, 0])


def test_a_frozen_seat_has_its_own_memory(build_trainer):
    """A copy of the learner must then play just as the learner would have."""

    def paid(opponent, settings):
        trainer = build_trainer(DUEL, ON | {"env.continuous": True, "env.turns": True} | settings)
        rng, weights = np.random.default_rng(0), dict(trainer.learner.version.weights)
        weights["actor.weight"] = rng.normal(0, 0.3, weights["actor.weight"].shape).astype("f")
        seating = trainer.league._seating
        seating.set_opponent(1, weights)
        seating.upcoming[:] = opponent
        seating.seat_first_games()
        collector = plain_collector(trainer)
        rollout = collector.new_rollout()
        for _ in range(2):
            collector.collect(rollout, Version(0, weights))
        return rollout.rewards

    for settings in ({"policy.network": "lstm"}, {"policy.network": f"{__name__}:Counter"}):
        np.testing.assert_allclose(paid(1, settings), paid(0, settings), atol=1e-5)


def test_a_users_recurrent_network_takes_turns():
    settings = {"env.turns": True, "policy.network": f"{__name__}:Counter"}
    assert puffer.train(DUEL, ON | settings)["env/episode_length"] == 2.5


def test_the_likeliest_rating_is_the_true_one():
    for truth, guess in itertools.product([-300, 50, 2500], [-4000, 0, 4000]):
        records = [Record(each, 100 * expected_score(truth - each), 100) for each in (0, 200, 900)]
        assert likeliest_rating(records, guess) == pytest.approx(truth, abs=0.1)
    assert expected_score(400) == pytest.approx(10 / 11)


def test_fitted_ratings_are_the_true_ones():
    truths = [0, -300, 50, 900, 2500]
    pairs = itertools.combinations(range(5), 2)
    games = [Pairing(a, b, 9 * expected_score(truths[a] - truths[b]), 9) for a, b in pairs]
    assert fitted_ratings(games, 0) == pytest.approx(dict(enumerate(truths)), abs=0.1)


def test_going_round_in_circles_earns_no_rating(build_trainer):
    """Each version mostly beats the one before it, and loses to the one before that."""
    settings = {"env.steps": 1, "env.cyclic": True, "env.noise": 1, "vec.total_agents": 1024}
    trainer = build_trainer(DUEL, ON | settings | {"selfplay.snapshot_interval": 16})
    league, weights, logged = trainer.league, trainer.learner.version.weights, []
    trainer.batch.start()
    collector = trainer.make_collector(ALL_BUFFERS)
    rollout = collector.new_rollout()
    for step in range(32 * 16):
        version = Version(0, always(weights, 2 * (step // 16) % 5))
        collector.collect(rollout, version)
        league.after_epoch(version.weights, step + 1, step + 1)
        logged.append(league.log().get("selfplay/elo", 0))
    assert np.abs(logged[8 * 16 + 15 :: 16]).max() < 150  # by symmetry, a round robin gives all 0


def test_ratings_recover_known_strengths(build_trainer):
    """Under logistic noise, playing one more is a known lead. Random play is close to playing 2."""
    settings = {"env.steps": 1, "env.noise": 4, "vec.total_agents": 1024, "selfplay.pool_share": 1}
    trainer = build_trainer(DUEL, ON | settings | {"selfplay.snapshot_interval": 64})
    league, weights = trainer.league, trainer.learner.version.weights
    trainer.batch.start()
    collector = trainer.make_collector(ALL_BUFFERS)
    rollout = collector.new_rollout()
    for number in 0, 3, 1, 4:
        version = Version(0, always(weights, number))
        for _ in range(64):
            collector.collect(rollout, version)
            trainer.progress.steps += 1
            trainer.progress.epoch += 1
            league.after_epoch(version.weights, trainer.progress.steps, trainer.progress.epoch)
    unit = 400 / math.log(10) / 4
    assert [league.ratings[each.version] for each in league.members] == pytest.approx(
        [0, -2 * unit, unit, -unit, 2 * unit], abs=25
    )


def test_the_pool_is_bounded_and_spread_over_the_run_and_favours_those_that_still_win(
    build_trainer,
):
    settings = {"vec.total_agents": 1024, "selfplay.pool_size": 3, "selfplay.snapshot_interval": 10}
    trainer = build_trainer(DUEL, ON | settings | {"selfplay.pool_share": 0.5})
    league, weights = trainer.league, trainer.learner.version.weights
    trainer.batch.start()
    collector = trainer.make_collector(ALL_BUFFERS)
    rollout, met = collector.new_rollout(), []
    for number, steps in [(0, 10), (4, 10), (1, 10), (0, 10), (0, 10), (0, 10), *[(3, 0)] * 40]:
        version = Version(0, always(weights, number))
        for step in 0, 0, 0, 0, steps:
            collector.collect(rollout, version)
            trainer.progress.steps += step
            trainer.progress.epoch += 1
            league.after_epoch(version.weights, trainer.progress.steps, trainer.progress.epoch)
            met.append(league._seating.upcoming.copy())
    assert league.log()["selfplay/pool_size"] == 3 and len(league._seating.opponents) <= 5
    shares = np.bincount(np.ravel(met[-100:])) / np.size(met[-100:])
    assert shares[0] == pytest.approx(0.5, abs=0.02) and shares[league.members[1].player] > 0.25
    assert [member.version for member in league.members] == [0, 2, 4, 6]
    assert league._seating.opponents[league.members[1].player - 1]["actor.bias"].argmax() == 4


def outcome_of(run):
    league = read_run(RunFolder(Path(run))).state["league"]
    pool = [{name: array.tobytes() for name, array in each.items()} for each in league["opponents"]]
    return weights_of(run), pool, league["members"], league["pairings"]


GAME = SMALL | {"vec.total_agents": 128, "train.total_timesteps": 30_000, "selfplay.pool_size": 3}
GAME |= {"policy.encoder": "linear", "policy.num_layers": 1, "eval.interval": "none"}


@pytest.mark.parametrize("mode", ["sync", "fixed_lag"])
def test_threads_change_neither_weights_nor_pool_nor_ratings(mode):
    for threads in 1, 2, 5:
        settings = GAME | {"vec.num_threads": threads, "collector.mode": mode}
        puffer.train("connect4", settings, run_dir=f"run{threads}")
    assert outcome_of("run1") == outcome_of("run2") == outcome_of("run5")
    assert len(outcome_of("run1")[2]) == 4


def test_nor_do_kills():
    settings = GAME | {"policy.network": "mingru", "checkpoint_interval": 1}
    arguments = ["train", "connect4", *flags(settings), "--run-dir=run", "--resume=auto"]
    kill_three_times(arguments, 0.04)
    assert "selfplay/elo" in cli(*arguments).stdout
    puffer.train("connect4", settings, run_dir="whole")
    assert outcome_of("run") == outcome_of("whole")


def test_a_run_may_take_up_self_play_when_it_resumes():
    trained(DUEL, SMALL | KEEP_ALL, run_dir="run")
    rewind("run", 2)
    more = {"selfplay.enabled": True, "selfplay.pool_share": 1, "collector.mode": "window"}
    assert puffer.train(None, more, resume="run")["selfplay/pool_size"] > 0


@pytest.mark.slow
def test_a_new_game_learns_to_beat_its_script():
    assert cli("new", "hex", "--players=2").returncode == 0
    summary = puffer.train("hex/hex.c", {"vec.num_threads": 1}, run_dir="run")
    assert summary["eval/perf"] > 0.85 and summary["selfplay/elo"] > 400
    assert "wrote" in cli("plot", "run").stdout
    assert all("selfplay/win_rate" in row for row in rows_of("run/metrics.jsonl")[1:])


def test_pettingzoo_takes_turns():
    env, settings = "pettingzoo:pettingzoo.classic.tictactoe_v3", {"env.vectorizer": "sync"}
    settings |= {
        "train.total_timesteps": 16_000,
        "train.horizon": 16,
        "train.replay_ratio": 4,
        "train.learning_rate": 0.01,
        "policy.hidden_size": 64,
    }
    summary = puffer.train(env, ON | settings, run_dir="run")
    assert summary["env/score"] == 0 and 2.5 <= summary["env/episode_length"] <= 4.5
    assert match("run", "random", "--games=200")["score"] > 0.68


def test_pufferlibs_keys_and_policies_map_onto_this(build_trainer):
    source = (ENVS / "pufferlib/flock.h").read_text()
    opening = source.index("{", source.index("puf_init(")) + 1
    Path("flock.h").write_text(source[:opening] + "env->agents[0].policy = 1;" + source[opening:])
    Path("flock.ini").write_text(
        "[base]\nenv_name = flock\n[selfplay]\nenabled = 1\nmax_size = 5\nopp_timeout_steps = 1e6\n"
        "eval_games = 4\n[vec]\ntotal_agents = 48\nnum_policies = 2\nhist_policy_percent = 0.1\n"
        "[env]\nnum_agents = 3\npatience = 20\nmotto = go on\n"
    )
    trainer = build_trainer("flock.h", {"train.horizon": 8})
    own = trainer.config.selfplay
    assert (own.enabled, own.pool_size, own.snapshot_interval, own.pool_share) == (
        True,
        5,
        10**6,
        0.1,
    )
    assert [team.agents for team in teams_of(trainer.config, trainer.envs)] == [(1, 2), (0,)]


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        ("cartpole", {}, "cartpole has one agent"),
        (DUEL, {"selfplay.teams": "0,1,1"}, "the 2 agents of duel"),
        (DUEL, {"selfplay.teams": "1,1"}, "two or more teams"),
    ],
)
def test_an_env_without_two_sides_is_refused(env, settings, message):
    with pytest.raises(BadInput, match=message):
        puffer.train(env, ON | settings, run_dir="run")
    assert not Path("run").exists()


def with_winner():
    text = "c->paired ? 1 : PUF_DRAW"
    function = f"static int winner(const Config *c, const Duel *d) {{ (void)d; return {text}; }}\n"
    source = Path(DUEL).read_text().replace("PUF_ENV(", function + "PUF_ENV(")
    Path("judged.c").write_text(source.replace(".active =", ".winner = winner, .active ="))
    return "judged.c"


def test_self_play_is_the_default_where_two_agents_have_a_winner():
    def is_rated(env, settings):
        return "selfplay/pool_size" in puffer.train(env, SMALL | settings)

    judged, in_sac = with_winner(), {"train.algorithm": "sac", "env.continuous": True}
    assert is_rated(judged, {}) and not is_rated(DUEL, {})
    for settings in {"selfplay.enabled": False}, {"env.agents": 1}, {"env.agents": 4}:
        assert not is_rated(judged, settings)
    assert "selfplay/pool_size" not in puffer.train(judged, in_sac | {"train.total_timesteps": 64})
    Path("allies.c").write_text(Path(judged).read_text().replace("{0, 1, 1, 0}", "{0, 0}"))
    assert not is_rated("allies.c", {"env.paired": True})


# ---- Matches


def match(*arguments):
    result = cli("match", *arguments, "--json")
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def player_of(number, settings=None):
    """A run whose policy always plays that number."""
    run = Path(f"plays{number}")
    puffer.train(DUEL, SMALL | (settings or {}), run_dir=run)
    path = run / "policy.safetensors"
    weights = always(puffer.load_policy(run).weights(), number)
    path.write_bytes(b"".join(weights_file(read_weights(path)[0], weights)))
    return run


def test_a_match_plays_both_seats_between_different_networks():
    """With turns, the first seat has three moves and the second two."""
    a, b = player_of(3, {"policy.network": "lstm"}), player_of(2, {"policy.hidden_size": 40})
    found = match(a, b, "--games=50", "--env.turns=true", "--greedy")
    assert [found[key] for key in ("wins", "draws", "losses", "games")] == [25, 25, 0, 50]
    assert found["effective_games"] == 2  # each seat has only one
    assert (found["score_low"], found["score_high"]) == pytest.approx((0.1979, 0.9733), abs=1e-3)
    assert found["mean_return"] == 7.5 and found["elo"] == pytest.approx(190.8, abs=0.1)
    assert match(b, a, "--games=2400")["losses"] == 2400
    assert match("random", a, "--env.steps=1")["score"] == pytest.approx(0.3, abs=0.04)
    assert match("random", "random", "--env=leduc")["score"] == pytest.approx(0.5, abs=0.05)


def test_unequal_sides_are_compared_in_the_same_seat():
    """The first seat has two moves and the second one, so it earns more whoever plays it."""
    a, b = player_of(4), player_of(3)
    noisy = "--env.turns=true", "--env.steps=3", "--env.noise=0.01"
    found = match(a, b, "--games=100", *noisy)
    assert (
        found["by_seat"] and found["score"] == found["seat/0/score"] == found["seat/1/score"] == 1
    )
    assert [found["seat/1/mean_return"], found["seat/1/rival_return"]] == [4, 3]
    assert match(a, a, *noisy)["score"] == pytest.approx(0.5, abs=0.04)
    alone = match(b, a, "--team=1", "--games=30", *noisy)
    assert [alone[key] for key in ("games", "losses", "mean_return")] == [30, 30, 3]


@pytest.mark.parametrize("collector", ["fused", "stepped"])
def test_an_envs_own_verdict_outweighs_the_returns(collector):
    with_winner()
    given = "random", "random", "--env=judged.c", "--games=40", f"--train.collector={collector}"
    assert match(*given)["draws"] == 40
    found = match(*given, "--env.agents=4", "--env.paired=true")
    assert [found["seat/0/losses"], found["seat/1/wins"], found["by_seat"]] == [20, 20, False]


def test_a_users_network_can_be_either_side():
    Path("mine.py").write_text(
        "from torch import nn\ndef Net(shape, size, layers): return nn.Linear(shape[0], size)"
    )
    a, b = player_of(3), player_of(4, {"policy.network": "mine:Net"})
    assert match(a, b, "--games=20")["losses"] == 20


def test_a_match_is_recorded_and_misfits_are_refused_by_name():
    for env in "connect4", "leduc", "cartpole":
        puffer.train(env, SMALL | {"eval.interval": "none"}, run_dir=f"{env}-run")
    match("connect4-run", "random", "--games=2", "--gif=game.gif", "--frames=9")
    assert Path("game.gif").read_bytes().startswith(b"GIF")
    for a, b, message in [
        ("connect4-run", "leduc-run", "leduc-run/policy.safetensors does not fit connect4"),
        ("cartpole-run", "random", "cartpole has one agent"),
        ("random", "random", "--env"),
    ]:
        result = cli("match", a, b)
        assert result.returncode == 2 and message in result.stderr


@pytest.mark.parametrize("collector", ["fused", "stepped"])
@pytest.mark.parametrize(
    ("turns", "expected"), [(9, (30, 0, 30, 2 / 3)), (1, (20, 20, 20, -1 / 3))]
)
def test_a_game_whose_first_mover_folds_counts_once(collector, turns, expected):
    settings = [
        f"--env={ENVS / 'fold.c'}",
        f"--env.turns={turns}",
        f"--train.collector={collector}",
    ]
    result = json.loads(cli("match", "random", "random", *settings, "--games=60", "--json").stdout)
    found = [result[key] for key in ("wins", "draws", "losses", "mean_return")]
    assert found == pytest.approx(expected, rel=1e-4)
