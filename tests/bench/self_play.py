"""Stock self-play, judged by OpenSpiel, with the pool and without."""

import statistics
import tempfile

import numpy as np
from harness import ROOT, unversioned

import puffer

SEEDS = range(3)
POOLS = {"stock": {}, "no pool": {"selfplay.pool_share": 0}}


def connect4_wins(policy, opponent, games):
    """The greedy policy's share, in both seats, from openings of 0 to 4 random moves."""
    import pyspiel

    game, rng, wins = pyspiel.load_game("connect_four"), np.random.default_rng(0), 0
    for number in range(games):
        state, seat = game.new_initial_state(), number % 2
        for _ in range(number // 2 % 5):
            state.apply_action(rng.choice(state.legal_actions()))
        while not state.is_terminal():
            if state.current_player() != seat:
                state.apply_action(opponent(state))
                continue
            cells = np.array([list(row) for row in str(state).split()[::-1]])
            planes = np.array([[cells == "xo"[seat], cells == "ox"[seat]]], np.uint8)
            action, _ = policy.act(planes, mask=[state.legal_actions_mask()], greedy=True)
            state.apply_action(int(action))
        wins += state.returns()[seat] > 0
    return wins / games


def judge_connect4(run):
    import pyspiel
    from open_spiel.python.algorithms.minimax import alpha_beta_search

    game, policy = pyspiel.load_game("connect_four"), puffer.load_policy(run)
    tree = pyspiel.MCTSBot(
        game, pyspiel.RandomRolloutEvaluator(1, 0), 2, 1000, 1000, True, 0, False
    )

    def search(state):
        return alpha_beta_search(game, state, value_function=lambda _: 0, maximum_depth=4)[1]

    ours = puffer.evaluate(
        run, episodes=1000, greedy=True, settings={"env.opponent": 4, "env.opening": 4}
    )
    return {
        "wins against alpha-beta 4": connect4_wins(policy, search, 200),
        "against MCTS 1,000": connect4_wins(policy, tree.step, 100),
        "points against env.opponent = 4": ours["perf"],
    }


def judge_leduc(run):
    import pyspiel
    import torch
    from open_spiel.python.algorithms.exploitability import exploitability
    from open_spiel.python.policy import TabularPolicy

    game = pyspiel.load_game("leduc_poker")
    table = TabularPolicy(game)
    with torch.no_grad():
        logits, *_ = puffer.load_policy(run)(torch.tensor(table.state_in))
    legal = torch.tensor(table.legal_actions_mask).bool()
    table.action_probability_array[:] = (
        logits.double().masked_fill(~legal, -np.inf).softmax(1).numpy()
    )
    return {"exploitability": exploitability(game, table)}


def judge_pong(run):
    return {
        "lead over the scripted paddle": puffer.evaluate(run, settings={"env.players": 1})["score"]
    }


def report(env, judge, config=None):
    for name, pool in POOLS.items():
        rows = []
        for seed in SEEDS:
            with tempfile.TemporaryDirectory() as run:
                summary = puffer.train(env, pool | {"seed": seed}, config=config, run_dir=run)
                rows.append(judge(run) | {"seconds": summary["uptime"]})
        print(f"\n{env}, {name}: by seed (median)")
        for key in rows[0]:
            values = [row[key] for row in rows]
            print(
                f"  {key:34}",
                *(f"{v:.3g}" for v in values),
                f"({statistics.median(values):.3g})",
                flush=True,
            )


def connect4(_):
    report("connect4", judge_connect4)


def leduc(_):
    report("leduc", judge_leduc)


def two_player_pong(_):
    report("pong", judge_pong, ROOT / "envs/pong/two_players.ini")


def opponent_cost(bench):
    def games_a_second(share):
        settings = {"selfplay.pool_share": share, "train.total_timesteps": 2_000_000}
        return unversioned(bench.job("puffer", "games_a_second", env="connect4", settings=settings))

    jobs = {"against the pool": games_a_second(1), "against itself": games_a_second(0)}
    bench.compare("connect4, with random moves", jobs, "K games/s", 1e-3)


SUITES = (connect4, leduc, two_player_pong, opponent_cost)
