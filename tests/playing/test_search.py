"""Most of these networks are hardly trained, so the search must do the work."""

import functools
import itertools
import json

import numpy as np
import pytest
from support import NIM, QUIZ, ROOT, SHELLS, SMALL, cli, random_actions, rows_of

import puffer
from puffer.envs.vector.contract import Contract, Remark
from puffer.envs.vector.library import EnvLibrary
from puffer.envs.vector.vecenv import batch_of
from puffer.errors import BadInput
from puffer.playing.loading import saved_player
from puffer.playing.searching import measured_scales
from puffer.store.run_folder import find_weights

MINES = str(ROOT / "tests/bench/field/mines.c")
NEW = SMALL | {"train.total_timesteps": 256, "train.learning_rate": 0, "eval.interval": "none"}


def untrained(env, settings=None):
    return puffer.train(env, NEW | {"train.judge": False} | (settings or {}))["run_dir"]


def scrambled(env, count, steps, **parameters):
    """Envs after some random legal moves, with what they show."""
    envs, rng = puffer.make(env, count, **parameters), np.random.default_rng(0)
    obs, info = envs.reset()
    for _ in range(steps):
        mask = None if envs.single_action_space.shape else info.get("action_mask")
        drawn = None if mask is None else (rng.random(mask.shape) * mask).argmax(axis=1)
        obs, *_, info = envs.step(random_actions(envs, rng) if drawn is None else drawn)
    return envs, obs, info["active"]


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"env.wide": True},
        {"env.names_winner": False},
        {"policy.sharing": "team"},
        {"policy.network": "lstm", "policy.critic": "separate"},
    ],
    ids=str,
)
def test_it_finds_the_winning_move_of_nim(settings):
    parameters = {key[4:]: x for key, x in settings.items() if key.startswith("env.")}
    player = puffer.load_player(untrained(NIM, settings), simulations=400)
    envs, obs, active = scrambled(NIM, 64, 3, **parameters)
    heaps, taken = obs.argmax(axis=1), 1 + player.search(envs).reshape(len(obs), -1).sum(axis=1)
    can_win = active & (heaps % 4 > 0)
    assert can_win[::2].any() and can_win[1::2].any()
    np.testing.assert_array_equal(np.minimum(taken, heaps)[can_win], heaps[can_win] % 4)


def has_four(cells):
    steps = (0, 1), (1, 0), (1, 1), (1, -1)
    return any(
        all((y + n * dy, x + n * dx) in cells for n in (1, 2, 3))
        for (y, x), (dy, dx) in itertools.product(cells, steps)
    )


@functools.cache
def results(own, other):
    """Of each column of Connect Four, with best play."""
    found = {}
    for x in range(7):
        if (y := sum((row, x) in own or (row, x) in other for row in range(6))) < 6:
            after = own | {(y, x)}
            found[x] = 1 if has_four(after) else -max(results(other, after).values(), default=0)
    return found


def test_it_plays_endgames_of_connect_four_as_a_full_search_does():
    player = puffer.load_player(untrained("connect4"), simulations=1000)
    envs, obs, active = scrambled("connect4", 1000, 4, opening=30)
    late = np.flatnonzero(active & (obs.sum(axis=(1, 2, 3)) >= 33))
    moves, mattered = player.search(envs), 0
    for row in late:
        by_column = results(*(frozenset(map(tuple, np.argwhere(x).tolist())) for x in obs[row]))
        assert by_column[moves[row]] == max(by_column.values())
        mattered += len(set(by_column.values())) > 1
    assert mattered >= 5


def test_it_solves_levels_in_which_a_walk_goes_in_circles():
    run = untrained("sokoban", {"env.size": 7})
    alone, searched = (
        puffer.evaluate(run, episodes=32, greedy=True, simulations=n)["perf"] for n in (0, 600)
    )
    assert alone < 0.2 and searched == 1


@pytest.mark.parametrize(("sure", "guesses"), [(0.3, True), (0.85, False)])
def test_it_weighs_chances_and_does_not_see_the_prize(sure, guesses):
    player = puffer.load_player(untrained(SHELLS), simulations=1000)
    envs, obs, _ = scrambled(SHELLS, 64, 0, sure=sure)
    np.testing.assert_array_equal(player.search(envs), obs.argmax(axis=1) if guesses else 3)


@pytest.mark.parametrize("env", ["leduc", "g2048", "cartpole", SHELLS, MINES])
def test_neither_the_hidden_state_nor_the_envs_stream_changes_a_move(env):
    run, (envs, _, _) = untrained(env), scrambled(env, 64, 1)
    batch = batch_of(envs)
    before, moves = batch.save(), puffer.load_player(run, simulations=40).search(envs)
    np.testing.assert_array_equal(batch.save(), before)
    batch.core.redraw(1)
    assert (batch.save() != before).any()
    np.testing.assert_array_equal(puffer.load_player(run, simulations=40).search(envs), moves)
    assert len(set(moves)) > 1


@pytest.mark.parametrize(
    ("env", "settings"),
    [("g2048", {}), ("connect4", {}), ("leduc", {}), ("cartpole", {"policy.action_repeat": 2})],
)
def test_threads_change_nothing(env, settings):
    run = untrained(env, settings | {"env.max_steps": 40})
    one, three = (
        puffer.evaluate(run, {"vec.num_threads": n}, episodes=80, simulations=70) for n in (1, 3)
    )
    assert one == three != puffer.evaluate(run, episodes=80)


def test_a_block_of_envs_is_searched_one_env_at_a_time():
    run = untrained("cartpole", {"env.max_steps": 60})
    scores = [puffer.evaluate(run, episodes=60, simulations=n)["score"] for n in (0, 100)]
    assert scores[0] < 25 and scores[1] > 48


def test_poker_is_played_better_than_the_policy_plays_it():
    run = untrained("leduc")
    alone, searched = (puffer.evaluate(run, episodes=2000, simulations=n) for n in (0, 100))
    assert abs(alone["score"]) < 0.25 and searched["score"] > 1


def test_each_skill_does_better_than_the_one_below():
    run, settings = untrained("connect4"), {"env.opponent": 2}
    skills = 0, 0.25, 0.5, 0.75, 1
    results = (puffer.evaluate(run, settings, episodes=300, skill=x) for x in skills)
    rates = [each["perf"] for each in results]
    assert np.diff(rates).min() > 0.03, rates
    assert rates[0] == pytest.approx(puffer.evaluate(run, settings)["perf"], abs=0.05)


def test_only_the_lowest_skill_passes_over_a_win_in_one():
    run = untrained(NIM)
    for names_winner, skill in itertools.product((True, False), (0, 0.1, 0.5)):
        envs, obs, active = scrambled(NIM, 200, 1, heap=5, names_winner=names_winner)
        heaps, taken = obs.argmax(axis=1), 1 + puffer.load_player(run, skill=skill).search(envs)
        assert (taken == heaps)[active & (heaps < 4)].all() == (skill > 0)


def test_a_critics_scale_is_measured_where_its_file_lacks_it():
    settings = {"train.total_timesteps": 300_000, "train.reward_scale": 7}
    run = puffer.train("squared", settings | {"train.normalize_rewards": False})["run_dir"]
    assert measured_scales(saved_player(find_weights(run))) == pytest.approx([7], rel=0.2)
    old = ROOT / "tests/data/format-1/cartpole"
    assert saved_player(find_weights(str(old))).version.scales == (0,)
    scores = [puffer.evaluate(old, episodes=16, simulations=n)["score"] for n in (0, 200)]
    assert scores[1] > scores[0] > 30
    assert puffer.load_player(old, simulations=4).search(scrambled("cartpole", 3, 0)[0]).size == 3


def test_eval_searches_while_a_run_trains():
    settings = {"eval.interval": 256, "eval.episodes": 400}
    runs = [untrained(NIM, settings | {"eval.simulations": n}) for n in (0, 200)]
    alone, searched = (rows_of(f"{run}/metrics.jsonl")[-1]["eval/win_rate"] for run in runs)
    assert alone < 0.6 and searched > 0.85  # some games are lost from the start


def test_only_the_first_player_of_a_match_searches_in_a_process():
    run = untrained(NIM)
    result = cli("match", run, run, "--simulations=200", "--json")
    assert json.loads(result.stdout)["score"] > 0.85
    assert "give --simulations" in cli("eval", run, "--eval.simulations=5").stderr


@pytest.mark.parametrize(
    ("env", "settings", "cause"),
    [
        ("pendulum", {}, "not all choices"),
        ("snake", {}, "at the same time"),
        (NIM, {"env.together": True}, "at the same time"),
        (NIM, {"env.loss": 0}, "do not cancel"),
        (NIM, {"policy.action_repeat": 2}, "action_repeat"),
        (QUIZ, {}, "hides_nothing"),
        ("gym:CartPole-v1", {}, "written in Python"),
        ("cartpole", {"policy.network": "support_networks:Plain"}, "only in torch"),
    ],
)
def test_what_cannot_be_searched_is_refused_by_name(env, settings, cause):
    with pytest.raises(BadInput, match=cause):
        puffer.evaluate(untrained(env, settings), simulations=8)


def test_other_misuses_are_refused(monkeypatch):
    run, envs = untrained(NIM), scrambled(NIM, 4, 0)[0]
    for misuse, cause in [
        (lambda: puffer.evaluate("expert", env=NIM, skill=0.5), "expert has no critic"),
        (lambda: puffer.evaluate(run, skill=1.5), "skill"),
        (lambda: puffer.load_player(run, simulations=10**7 + 1), "simulations"),
        (lambda: puffer.load_player(run).search(envs), "does not search"),
        (lambda: puffer.load_player(run, skill=0).search(puffer.make("connect4")), "does not fit"),
    ]:
        with pytest.raises(BadInput, match=cause):
            misuse()
    monkeypatch.setattr("puffer.system.machine.free_memory", lambda: (1 << 30, 1 << 30))
    with pytest.raises(BadInput, match=r"10,000,000 simulations .* GiB"):
        puffer.evaluate(run, simulations=10**7)


@pytest.mark.parametrize(
    ("env", "parameters", "fault"),
    [
        (SHELLS, {}, None),
        (MINES, {}, None),
        (SHELLS, {"peeks": True}, "could cheat"),
        (SHELLS, {"forgets": True}, "leaves a secret"),
        ("leduc", {}, None),
        (SHELLS, {"smudges": True}, "changed the mover's observation"),
    ],
)
def test_a_redraw_is_checked(env, parameters, fault):
    found = Contract(EnvLibrary(env), parameters).is_searched_fairly()
    assert fault in found if fault else found is None


def test_a_claim_to_hide_nothing_is_questioned_where_the_state_holds_more():
    with pytest.raises(Remark, match="know more than its agent sees"):
        Contract(EnvLibrary(SHELLS), {"is_open": True, "forgets": True}).is_searched_fairly()


def test_a_small_search_keeps_what_a_good_policy_knows_of_a_lottery():
    run = puffer.train(SHELLS, {"train.total_timesteps": 100_000})["run_dir"]
    envs, obs, _ = scrambled(SHELLS, 1000, 0)
    for simulations in 1, 8, 32:
        moves = puffer.load_player(run, simulations=simulations).search(envs)
        assert np.mean(moves == obs.argmax(axis=1)) > 0.85, simulations
