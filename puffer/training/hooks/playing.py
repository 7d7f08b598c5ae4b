"""What the hooks share that play weights on envs of their own, between epochs."""

import contextlib
import math
import random
import sys
from collections.abc import Callable, Iterator

import numpy as np

from puffer._core import bindings
from puffer.envs.batch import EnvBatch
from puffer.playing.episodes import LONGEST_EPISODE, play_episodes
from puffer.playing.match import play_match
from puffer.playing.player import JUDGING_SEEDS, Player, with_env
from puffer.policy.lineup import Lineup
from puffer.policy.weights import Version, Weights
from puffer.report.announce import quietly
from puffer.report.log import Log, dict_get_default
from puffer.selfplay.seating import Rival, random_player
from puffer.training.hooks.base import Hook
from puffer.training.stop_signals import STOP_SIGNALS
from puffer.training.trainer import Trainer


def newest_player(
    trainer: Trainer, env: dict[str, object], shelf: dict[int, EnvBatch] | None = None
) -> Player:
    config, net = with_env(trainer.config, env), trainer.architecture
    pool, weights = trainer.batch.pool, trainer.learner.version
    return Player(
        "the newest policy", config, net, weights, pool=pool, seeds=JUDGING_SEEDS, shelf=shelf
    )


def check_evaluable(trainer: Trainer) -> None:
    if trainer.config.eval.interval and trainer.config.eval.env:
        with _leaving_no_trace():
            player = newest_player(trainer, trainer.config.eval.env)
            player.name = "[eval]"
            player.open_envs(1).close()


@contextlib.contextmanager
def _leaving_no_trace() -> Iterator[None]:
    """Python envs in this process may draw from the global streams."""
    torch = sys.modules.get("torch")
    streams = random.getstate(), np.random.get_state(), torch and torch.get_rng_state()
    with quietly():
        yield
    random.setstate(streams[0])
    np.random.set_state(streams[1])
    if torch:
        torch.set_rng_state(streams[2])


class Playing(Hook):
    """It always plays the same seeds, so scores differ by the policy alone. Every rank plays them,
    so none waits for another. What a stop signal cuts short is made up when the run resumes."""

    def __init__(self, trainer: Trainer) -> None:
        self._trainer, self._has_cut = trainer, False
        self.stop_signal: Callable[[], int] = lambda: 0
        self.outcome = Log()  # for the run's summary
        self._shelf: dict[int, EnvBatch] = {}

    def close(self) -> None:
        while self._shelf:
            self._shelf.popitem()[1].close()

    def is_behind(self) -> bool:
        return self.is_due()

    @contextlib.contextmanager
    def _between_epochs(self) -> Iterator[None]:
        with self._trainer.feed.at_rest(), _leaving_no_trace():
            yield
        bindings.enter_phase("logging")

    def _gives_up(self, steps: int) -> bool:
        self._has_cut |= steps >= LONGEST_EPISODE
        return bool(steps >= LONGEST_EPISODE or self.stop_signal())

    def _play(
        self, weights: Weights, opponent: Weights | None = None, episodes: int = 0
    ) -> tuple[Log, np.ndarray]:
        """Gives the merit by which the best is chosen too: one, or each team's in a game of two."""
        trainer, settings = self._trainer, self._trainer.config.eval
        player = newest_player(trainer, settings.env, self._shelf)
        player.version, player.greedy = Version(0, weights), settings.greedy
        if not trainer.league or player.agents_per_env == 1:
            result = play_episodes(player, episodes or settings.episodes, self._gives_up)
            return result, np.array([dict_get_default(result, "score", -math.inf)])
        is_greedy = settings.greedy and opponent is not None
        player.rival = Rival("", player.architecture, opponent or random_player(weights), is_greedy)
        match = play_match(player, episodes or settings.episodes, self._gives_up)
        result = {
            "episodes": match["games"],
            "score": match["mean_return"],
            "win_rate": match["score"],
        }
        names = player.architecture.names if isinstance(player.architecture, Lineup) else ()
        teams = {f"{name}/score": match[f"seat/{name}/mean_return"] for name in names}
        # Among more teams some may be allies, whose versions must stay together.
        return result | teams, np.array([*teams.values()] if len(teams) == 2 else [match["score"]])

    def _was_interrupted(self) -> bool:
        arrived = self._trainer.ranks.add([self.stop_signal() == each for each in STOP_SIGNALS])
        for index in np.flatnonzero(arrived)[:1]:
            self._trainer.stop(STOP_SIGNALS[index].name)
        return self._trainer.was_signalled
