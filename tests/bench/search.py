"""What search gives, and what it costs.

Run this file for one row, with a run of your own: `search.py connect4 RUN FILE --simulations=400`.
"""

import argparse
import collections
import contextlib
import itertools
import tempfile
import time
from pathlib import Path
from unittest import mock

import numpy as np
from field import FIELD

import puffer
from puffer.config.entries import entries_from
from puffer.experience import collector
from puffer.playing.loading import saved_player
from puffer.playing.searching import searching
from puffer.store.run_folder import find_weights

SKILLS = 0, 0.25, 0.5, 0.75, 1


def milliseconds(run, env, simulations, moves=8, games=4):
    """Of the first moves of a lone game on one thread, where no proof ends a search early."""
    player, times = puffer.load_player(run, simulations=simulations), []
    for seed in range(games):
        envs = puffer.make(env, num_threads=1, seed=seed)
        envs.reset()
        for _ in range(moves):
            began = time.perf_counter()
            actions = player.search(envs)
            times.append(time.perf_counter() - began)
            envs.step(actions)
    print(f"{1000 * np.median(times):.2f} ms a move")


def connect4(run, positions, simulations):
    """A line of `positions` has a set's name, the columns played and the best columns, from 1."""
    lines = [line.split() for line in Path(positions).read_text().splitlines()]
    player, mistakes = puffer.load_player(run, simulations=simulations), collections.Counter()
    for length, group in itertools.groupby(sorted(lines, key=_length), _length):
        names, played, best = zip(*group, strict=True)
        envs = puffer.make("connect4", len(names), opening=0)
        envs.reset()
        for columns in zip(*played, strict=True):
            envs.step(np.repeat([int(column) - 1 for column in columns], 2))
        moves = player.search(envs, greedy=True)[length % 2 :: 2]
        mistakes.update(
            x for x, ok, m in zip(names, best, moves, strict=True) if str(m + 1) not in ok
        )
    for name, count in collections.Counter(line[0] for line in lines).items():
        print(f"{name}: {mistakes[name] / count:.1%} are mistakes")


def _length(line):
    return len(line[1])


def against_open_spiel(run, games, first=0, *, simulations, rollouts=100_000):
    """Its MCTS has one random rollout for each simulation, and its solver. Seats alternate."""
    import pyspiel

    game, points = pyspiel.load_game("connect_four"), []
    for number in range(int(first), int(first) + int(games)):
        evaluator = pyspiel.RandomRolloutEvaluator(1, number)
        rival = pyspiel.MCTSBot(game, evaluator, 2, rollouts, 1000, True, number, False)
        player = puffer.load_player(run, simulations=simulations, seed=number)
        envs, state = puffer.make("connect4", opening=0, num_threads=1), game.new_initial_state()
        envs.reset()
        while not state.is_terminal():
            is_own = state.current_player() == number % 2
            column = int(player.search(envs)[number % 2]) if is_own else rival.step(state)
            state.apply_action(column)
            envs.step([column, column])
        points.append((1 + state.returns()[number % 2]) / 2)
    print(f"{np.mean(points):.1%} of the points: {collections.Counter(points)}")


def skills(run, env, simulations, games=1000):
    """Each level against the one below, in one game of each env."""
    for weak, strong in itertools.pairwise(SKILLS):
        players = [
            puffer.load_player(run, simulations=simulations, skill=x) for x in (weak, strong)
        ]
        envs, returns = puffer.make(env, games), np.full(games, np.nan)
        is_strong = np.arange(2 * games) % 4 % 3 == 0
        envs.reset()
        while np.isnan(returns).any():
            actions = np.where(is_strong, *(each.search(envs) for each in players[::-1]))
            _, rewards, ended, *_ = envs.step(actions)
            is_new = np.isnan(returns) & ended[is_strong]
            returns[is_new] = rewards[is_strong][is_new]
        print(f"skill {strong} takes {(1 + returns.mean()) / 2:.0%} of the points from {weak}")


def evaluations_a_second(run, simulations, seconds=0.5):
    player = saved_player(find_weights(run), None, entries_from({"vec.num_threads": 1}))
    player, searchers, steps = searching(player, simulations), [], 0

    def opened(*given, open_searcher=collector.open_searcher):
        searchers.append(open_searcher(*given))
        return searchers[-1]

    with (
        contextlib.closing(player.open_envs(128, horizon=1 if simulations > 100 else 32)) as batch,
        mock.patch.object(collector, "open_searcher", opened),
    ):
        playing = player.start(batch)
        rollout, began = playing.new_rollout(), time.perf_counter()
        while (took := time.perf_counter() - began) < seconds:
            playing.collect(rollout, player.version)
            steps += np.count_nonzero(rollout.active[:, :-1])
    return (sum(each.evaluations for each in searchers) or steps) / took


def rates(*runs, simulations=(16, 128, 1024, 8192)):
    print(f"evaluations a second on one thread, over plain acting's, at {simulations} simulations")
    for run in runs:
        plain, *own = (evaluations_a_second(run, n) for n in (0, *simulations))
        print(f"  {run}: {plain / 1e6:.2f}M;", ", ".join(f"{x / plain:.2f}" for x in own))


def search_rates(_):
    envs = "connect4", "g2048", "sokoban", FIELD / "two-players/breakthru.c", FIELD / "packer.c"
    with tempfile.TemporaryDirectory() as folder:
        runs = [f"{folder}/{Path(env).stem}" for env in envs]
        for env, run in zip(envs, runs, strict=True):
            puffer.train(env, {"train.minutes": 0.2}, run_dir=run)
        rates(*runs)


SUITES = (search_rates,)


def main():
    rows = {
        each.__name__: each for each in (milliseconds, connect4, against_open_spiel, skills, rates)
    }
    parser = argparse.ArgumentParser(description=__doc__, argument_default=argparse.SUPPRESS)
    parser.add_argument("row", choices=rows)
    parser.add_argument("given", nargs="+")
    parser.add_argument("--simulations", type=int)
    options = vars(parser.parse_args())
    rows[options.pop("row")](*options.pop("given"), **options)


if __name__ == "__main__":
    main()
