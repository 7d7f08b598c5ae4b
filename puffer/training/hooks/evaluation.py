"""The hooks that play the newest weights on envs of their own: for [eval], and for stop_score."""

import contextlib
import dataclasses
import logging
import math
import random
import sys
from collections.abc import Callable, Iterator

import numpy as np

from puffer._core import bindings
from puffer.envs.batch import EnvBatch
from puffer.envs.vector.episodes import RECENT_EPISODES
from puffer.playing.episodes import play_episodes
from puffer.playing.match import play_match
from puffer.playing.player import JUDGING_SEEDS, Player, with_env
from puffer.policy.lineup import Lineup
from puffer.policy.weights import Version, Weights
from puffer.report.announce import quietly
from puffer.report.log import Log, dict_get_default
from puffer.selfplay.seating import Rival, random_player
from puffer.store.state import State
from puffer.training.hooks.base import Hook, Interval
from puffer.training.hooks.best import Best
from puffer.training.stop_signals import STOP_SIGNALS
from puffer.training.trainer import Trainer

LONGEST_EPISODE = 100_000  # steps; then it is cut, and counts as it stands

logger = logging.getLogger("puffer")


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
        arrived = np.array([self.stop_signal() == number for number in STOP_SIGNALS], float)
        for index in np.flatnonzero(self._trainer.ranks.sum(arrived))[:1]:
            self._trainer.stop(STOP_SIGNALS[index].name)
        return self._trainer.was_signalled


class Confirming(Playing):
    """Short episodes end first, so training's own score is only a reason to look."""

    def __init__(self, trainer: Trainer, target: float) -> None:
        super().__init__(trainer)
        self._target, self._retry_at = target, 0
        self._is_live = any(
            s.source.startswith("python:") for s in trainer.config.task_sets.values()
        )

    def restore(self, checkpoint: State) -> None:
        self._retry_at = checkpoint.get("confirm_at", 0)

    def state(self) -> State:
        return {"confirm_at": self._retry_at}

    def is_due(self) -> bool:
        trainer, progress = self._trainer, self._trainer.progress
        is_near = progress.has_reached(self._target)
        if not self._is_live and progress.episodes >= RECENT_EPISODES:
            # Self-play's own score says nothing, and that of sets favours the shorter episodes.
            scored = trainer.config.scored_sets
            log = trainer.dealer.log() if trainer.dealer and len(scored) > 1 else {}
            scores = (log.get(f"tasks/{name}/score", -math.inf) for name in scored)
            is_near |= bool(trainer.league) or any(score >= self._target for score in scores)
        return progress.steps >= self._retry_at and is_near

    def after_epoch(self) -> None:
        trainer = self._trainer
        if trainer.stop_reason:
            return
        if self._is_live:
            trainer.stop("stop_score")  # a live source's tasks cannot be played twice
            return
        with self._between_epochs():
            if trainer.league:
                result, _ = self._play(trainer.learner.version.weights, episodes=RECENT_EPISODES)
            else:
                player = dataclasses.replace(
                    newest_player(trainer, {}, self._shelf), replays_seeds=True
                )
                result = play_episodes(player, RECENT_EPISODES, self._gives_up)
        if self._was_interrupted():
            return
        score = dict_get_default(result, "score", -math.inf)
        if trainer.ranks.broadcast({"passed": score >= self._target})["passed"]:
            trainer.stop("stop_score")
            return
        if not self._retry_at:
            logger.info("going on past train.stop_score: whole games average only %.4g", score)
        # Looking again takes no more steps than training has taken in between.
        played = dict_get_default(result, "episode_length", 1) * result["episodes"]
        if trainer.league:  # it always has a reason to look
            played = max(played, trainer.config.train.total_timesteps / 100)
        self._retry_at = trainer.ranks.broadcast({"at": trainer.progress.steps + played})["at"]


class Evaluating(Playing):
    """[eval]. In self-play a policy's score against itself says nothing, so there it meets random
    play, and then the best so far."""

    def __init__(self, trainer: Trainer, best: Best) -> None:
        super().__init__(trainer)
        self._best, self._settings = best, trainer.config.eval
        self._interval = Interval(self._settings.interval, trainer.progress)
        self._played_at, self._log = 0, Log()

    def restore(self, checkpoint: State) -> None:
        if last := checkpoint.get("evaluation"):
            self._interval.passed, self._played_at = last["steps"], last["epoch"]

    def state(self) -> State:
        return {"evaluation": {"steps": self._interval.passed, "epoch": self._played_at}}

    def is_due(self) -> bool:
        trainer = self._trainer
        is_last = trainer.stop_reason and trainer.progress.epoch > self._played_at
        return bool(self._interval.is_due() or is_last)

    def after_epoch(self) -> None:
        trainer, best, had_cut = self._trainer, self._best, self._has_cut
        if trainer.was_signalled or not self.is_due():
            return
        newest = trainer.learner.version.weights
        with self._between_epochs():
            result, merit = self._play(newest)
            # Its score is not stored, since the env or these settings may have changed.
            to_beat = (
                self._play(best.weights)[1] if best.weights and best.merit is None else best.merit
            )
            lead = self._lead_over_best(newest, len(merit)) if "win_rate" in result else 0.0
        if self._was_interrupted():
            return
        if self._has_cut and not had_cut:
            logger.warning("[eval] cut episodes at %s steps", f"{LONGEST_EPISODE:,}")
        self._interval.mark()
        self._played_at, best.merit = trainer.progress.epoch, to_beat
        self._log = {f"eval/{key}": value for key, value in result.items()}
        is_better = (merit > -math.inf) & (to_beat is None or merit + lead >= to_beat)
        if is_better.all():
            best.replace(newest, merit, result["score"])
        elif is_better.any():
            best.replace_teams(is_better, newest, merit)

    def _lead_over_best(self, newest: Weights, merits: int) -> float | np.ndarray:
        best = self._best
        if best.steps >= self._trainer.progress.steps:  # a resume goes over old ground
            return -math.inf
        if not best.weights:
            return 0.0
        level = 0.5 if merits == 1 else self._play(best.weights, best.weights)[1]
        return np.asarray(self._play(newest, best.weights)[1] - level)

    def take_log(self) -> Log:
        log, self._log = self._log, {}
        return log
