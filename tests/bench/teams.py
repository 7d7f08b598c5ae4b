"""Teams against scripts and random play, and the logged rating against a round robin."""

import itertools
import tempfile
from contextlib import closing
from pathlib import Path

import numpy as np
from harness import ROOT

import puffer
from puffer.config.entries import entries_from
from puffer.playing.match import pair_up, play_match
from puffer.policy.weights import Version
from puffer.ranks import Ranks
from puffer.selfplay.seating import Rival, random_player
from puffer.settings import resolve
from puffer.training.evaluation import newest_player
from puffer.training.trainer import Trainer

SEEDS = (102, 103, 104)
TAG_STEPS, MPE_STEPS = 70_000_000, 500_000
CYCLING = {"env.cyclic": True, "env.steps": 1, "selfplay.enabled": True, "train.ent_coef": 0}
CYCLING |= {"train.anneal_lr": False, "train.total_timesteps": 2_000_000}
RATED = {
    "connect4, which improves": ("connect4", {"train.total_timesteps": 8_000_000}),
    "a game like rock, paper, scissors, which cycles": (str(ROOT / "tests/envs/duel.c"), CYCLING),
}


def seat_returns(first, second, teams, games, settings=None):
    found = play_match(pair_up(first, second, entries_from(settings or {}), False), games)
    return ", ".join(f"{team} {found[f'seat/{team}/mean_return']:.3g}" for team in teams)


def tag(_, seeds=SEEDS):
    teams = "hunter", "hiders"
    print("\ntag: each side's return against the other's script")
    print("  the scripts:", seat_returns("expert", "expert", teams, 16_000, {"base.env": "tag"}))
    for seed in seeds:
        with tempfile.TemporaryDirectory() as run:
            summary = puffer.train(
                "tag", {"train.total_timesteps": TAG_STEPS, "seed": seed}, run_dir=run
            )
            print(
                f"  {summary['uptime']:.0f} s:",
                seat_returns(run, "expert", teams, 16_000),
                flush=True,
            )


class Deaf:
    """simple_speaker_listener, but that the listener hears a message at random."""

    def __init__(self, env):
        self.env = env

    def __getattr__(self, name):
        return getattr(self.env, name)

    def step(self, actions):
        return self.env.step(actions | {"speaker_0": np.random.randint(3)})


def mpe(_, seeds=SEEDS):
    talk, chase = (f"pettingzoo:mpe2.simple_{name}_v4" for name in ("speaker_listener", "tag"))
    teams, budget = ("adversary", "agent"), {"train.total_timesteps": MPE_STEPS}
    print(
        "\nsimple_tag, random against random:",
        seat_returns("random", "random", teams, 600, {"base.env": chase}),
    )
    for seed in seeds:
        with tempfile.TemporaryDirectory() as folder:
            run = puffer.train(talk, budget | {"seed": seed}, run_dir=Path(folder, "a"))["run_dir"]
            heard, deaf = (
                puffer.evaluate(run, own, episodes=400)["score"]
                for own in ({}, {"env.wrappers": [Deaf]})
            )
            print(f"  speaker_listener {heard:.3g}, and with random messages {deaf:.3g}")
            settings = budget | {"seed": seed, "selfplay.enabled": True}
            run = puffer.train(chase, settings, run_dir=Path(folder, "b"))["run_dir"]
            print(
                "  simple_tag against random:", seat_returns(run, "random", teams, 600), flush=True
            )


def round_robin(player, versions, games=200):
    """By Zermelo's iteration, with the first at 0. A twentieth of a draw keeps each finite."""
    points = np.zeros((len(versions), len(versions)))
    for a, b in itertools.combinations(range(len(versions)), 2):
        player.version = Version(0, versions[a])
        player.rival = Rival("", player.architecture, versions[b], False)
        points[a, b] = games * play_match(player, games)["score"] + 0.025
        points[b, a] = games + 0.05 - points[a, b]
    strengths = np.ones(len(versions))
    for _ in range(20_000):
        strengths = points.sum(1) / ((points + points.T) / np.add.outer(strengths, strengths)).sum(
            1
        )
    return 400 * np.log10(strengths / strengths[0])


def ratings(_, seeds=SEEDS):
    print("\nthe rating logged as each of 32 versions joined, against a round robin of them all")
    for (name, (env, settings)), seed in itertools.product(RATED.items(), seeds):
        config = resolve(env, overrides=entries_from(settings | {"seed": seed}))
        with closing(Trainer(config, Ranks())) as trainer:
            trainer.start()
            versions, logged = [random_player(trainer.learner.version.weights)], [0.0]
            while not trainer.stop_reason:
                trainer.run_epoch()
                if trainer.league.members[-1].version == len(versions):
                    versions.append(trainer.learner.version.weights)
                    logged.append(trainer.league.log()["selfplay/elo"])
            true = round_robin(newest_player(trainer, {}), versions)
        gaps = np.abs(logged - true)
        print(
            f"  {name}: last {logged[-1]:.0f} against {true[-1]:.0f}; "
            f"gap: median {np.median(gaps):.0f}, largest {gaps.max():.0f}",
            flush=True,
        )


SUITES = (tag, mpe, ratings)
