"""Connect Four and Leduc poker against OpenSpiel, and connect4's openings and scripted opponent."""

import collections
import itertools

import numpy as np
import pyspiel
import pytest

import puffer

CONNECT4, LEDUC = pyspiel.load_game("connect_four"), pyspiel.load_game("leduc_poker")
OWN_CARD, SHARED_CARD = slice(2, 8), slice(8, 14)


def allowed_actions(info, rng):
    masks = info["action_mask"]
    return (masks * rng.uniform(1, 2, masks.shape)).argmax(axis=1)


def board_of(state, player):
    """The player's discs and then the other's, from the bottom row up."""
    cells = np.array([list(line) for line in reversed(str(state).split())])
    return np.array([cells == "xo"[player], cells == "xo"[1 - player]])


def assert_same_turn(state, info):
    mover = state.current_player()
    assert np.flatnonzero(info["active"]).tolist() == [mover]
    assert np.flatnonzero(info["action_mask"][mover]).tolist() == state.legal_actions()


def assert_same_outcome(state, rewards, terminated, truncated):
    assert rewards.tolist() == state.returns()
    assert terminated.tolist() == [state.is_terminal()] * 2 and not truncated.any()


def quiet_column(state, rng):
    """A move that does not win, if there is one, so that games run long and some are drawn."""
    columns = rng.permutation(state.legal_actions())
    return min(columns, key=lambda column: any(state.child(column).returns()))


def test_connect4_plays_as_openspiel_does():
    rng, outcomes = np.random.default_rng(0), set()
    with puffer.make("connect4", 1, autoreset="disabled") as envs:
        for game in range(400):
            state, (obs, info) = CONNECT4.new_initial_state(), envs.reset()
            assert not obs.any()
            while not state.is_terminal():
                assert_same_turn(state, info)
                actions, mover = allowed_actions(info, rng), state.current_player()
                if game % 2:
                    actions[mover] = quiet_column(state, rng)
                state.apply_action(actions[mover])
                obs, *outcome, info = envs.step(actions)
                assert_same_outcome(state, *outcome)
                assert np.array_equal(obs, [board_of(state, 0), board_of(state, 1)])
            outcomes.add(state.returns()[0])
    assert outcomes == {-1, 0, 1}


def test_leduc_plays_as_openspiel_does():
    rng, seen, payouts = np.random.default_rng(0), set(), set()
    with puffer.make("leduc", 1, autoreset="disabled") as envs:
        for _ in range(3000):
            state, (obs, info) = LEDUC.new_initial_state(), envs.reset()
            for card in obs[:, OWN_CARD].argmax(axis=1):
                state.apply_action(card)
            while True:
                assert obs.tolist() == [state.information_state_tensor(each) for each in (0, 1)]
                if state.is_terminal():
                    break
                assert_same_turn(state, info)
                seen.add(state.information_state_string())
                actions = allowed_actions(info, rng)
                state.apply_action(actions[state.current_player()])
                obs, *outcome, info = envs.step(actions)
                if state.is_chance_node():
                    assert obs[0, SHARED_CARD].argmax() in state.legal_actions()
                    state.apply_action(obs[0, SHARED_CARD].argmax())
                assert_same_outcome(state, *outcome)
            payouts.add(state.returns()[0])
    assert len(seen) > 800  # of 936
    assert payouts == {0, *range(-13, 14, 2)}


def test_leduc_deals_every_three_cards_equally_often():
    with puffer.make("leduc", 24_000) as envs:
        envs.reset()
        for _ in range(2):
            obs = envs.step(np.ones(envs.num_agents, int))[0]
        cards = [obs[::2, OWN_CARD], obs[1::2, OWN_CARD], obs[::2, SHARED_CARD]]
        deals = collections.Counter(zip(*np.argmax(cards, axis=2).tolist(), strict=True))
    assert set(deals) == set(itertools.permutations(range(6), 3))
    assert all(140 < count < 260 for count in deals.values())


@pytest.mark.parametrize(
    ("name", "before", "masked"),
    [("connect4", [3] * 6, 3), ("leduc", [], 0), ("leduc", [2, 2], 2)],
)
def test_a_masked_action_changes_nothing(name, before, masked):
    with puffer.make(name, 1) as envs:
        obs, info = envs.reset()
        for action in before:
            obs, *_, info = envs.step([action] * 2)
        assert not info["action_mask"][:, masked].any()
        expected = obs.tolist(), info["active"].tolist()
        obs, rewards, terminated, _, info = envs.step([masked] * 2)
        assert (obs.tolist(), info["active"].tolist()) == expected
        assert not rewards.any() and not terminated.any()


def has_four(discs):
    """For each of some [6, 7] planes."""
    padded = np.pad(discs, [(0, 0), (0, 3), (3, 3)])
    lines = [
        [np.roll(padded, (i * up, i * right), axis=(1, 2)) for i in range(4)]
        for up, right in [(0, 1), (1, 0), (1, 1), (1, -1)]
    ]
    return np.all(lines, axis=1).any(axis=(0, 2, 3))


@pytest.mark.parametrize("opening", [1, 30])
def test_an_opening_is_an_unfinished_game_of_any_length_up_to_the_limit(opening):
    with puffer.make("connect4", 300 * (opening + 1), opening=opening) as envs:
        obs, info = envs.reset()
        boards, discs = obs[::2], obs[::2].sum(axis=(2, 3), dtype=int)
        lengths = discs.sum(axis=1)
        counts = np.bincount(lengths)
        assert len(counts) == opening + 1 and np.all((counts > 225) & (counts < 375))
        assert np.array_equal(discs[:, 0] - discs[:, 1], lengths % 2)
        assert np.array_equal(info["active"].reshape(-1, 2).argmax(axis=1), lengths % 2)
        taken = boards.sum(axis=1)
        assert taken.max() == 1 and np.all(taken[:, 1:] <= taken[:, :-1])
        assert taken[:, 0].any(axis=0).all() and not has_four(obs[:, 0]).any()


def test_both_agents_are_paid_whatever_the_opening():
    rng = np.random.default_rng(0)
    with puffer.make("connect4", 256, opening=30) as envs:
        _, info = envs.reset()
        for _ in range(100):
            _, rewards, terminated, _, info = envs.step(allowed_actions(info, rng))
            assert np.array_equal(rewards[::2], -rewards[1::2])
            assert np.array_equal(terminated[::2], terminated[1::2])
        log = envs.log()
    assert log["n"] > 1000 and log["score"] == 0 and log["perf"] == 0.5


def replies(depth, games):
    """Plays at random, checking each step. Yields the state and the column of each reply."""
    rng = np.random.default_rng(0)
    with puffer.make("connect4", 1, opponent=depth, autoreset="disabled") as envs:
        for _ in range(games):
            state, (obs, info) = CONNECT4.new_initial_state(), envs.reset()
            seat, reward, ended = int(obs.sum()), 0, False
            while True:
                if state.current_player() == 1 - seat:
                    ((_, column),) = np.argwhere(obs[0, 1] != board_of(state, seat)[1])
                    yield state.clone(), column
                    state.apply_action(column)
                assert np.array_equal(obs[0], board_of(state, seat))
                assert (reward, ended) == (state.returns()[seat], state.is_terminal())
                if ended:
                    break
                assert np.flatnonzero(info["action_mask"]).tolist() == state.legal_actions()
                assert info["active"].all()
                actions = allowed_actions(info, rng)
                state.apply_action(actions[0])
                obs, (reward,), (ended,), _, info = envs.step(actions)


def move_value(state, column, depth):
    """Minimax without pruning. A win is worth the depth left at its move."""
    child = state.child(column)
    if child.is_terminal() or depth == 1:
        return depth * child.returns()[state.current_player()]
    return -max(move_value(child, reply, depth - 1) for reply in child.legal_actions())


@pytest.mark.parametrize(("depth", "games"), [(1, 100), (2, 100), (3, 40), (4, 20)])
def test_the_opponent_plays_a_minimax_move(depth, games):
    wins = blocks = 0
    for state, column in replies(depth, games):
        values = {each: move_value(state, each, depth) for each in state.legal_actions()}
        assert values[column] == max(values.values())
        wins += values[column] == depth
        blocks += min(values.values()) == 1 - depth < values[column] < depth
    assert wins > 0 and (blocks > 0 or depth == 1)


@pytest.mark.parametrize("depth", [1, 4])
def test_the_seat_and_the_opponents_ties_are_drawn_evenly(depth):
    with puffer.make("connect4", 2800, opponent=depth) as envs:
        obs, _ = envs.reset()
        assert envs.num_agents == 2800 and not obs[:, 0].any()
        first_moves = obs[:, 1, 0].sum(axis=0)
    assert np.all((first_moves > 150) & (first_moves < 250))


@pytest.mark.parametrize(("depth", "most"), [(1, -0.4), (2, -0.8), (4, -0.9)])
def test_the_opponent_beats_random_play(depth, most):
    rng = np.random.default_rng(0)
    with puffer.make("connect4", 128, opponent=depth, opening=2) as envs:
        _, info = envs.reset()
        for _ in range(100):
            info = envs.step(allowed_actions(info, rng))[4]
        log = envs.log()
    assert log["score"] < most and log["perf"] == pytest.approx((log["score"] + 1) / 2, abs=1e-6)
