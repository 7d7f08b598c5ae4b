"""The hook that checks whole episodes before train.stop_score ends a run."""

import dataclasses
import logging
import math

from puffer.envs.vector.episodes import RECENT_EPISODES
from puffer.playing.episodes import play_episodes
from puffer.report.log import dict_get_default
from puffer.store.state import State
from puffer.training.hooks.playing import Playing, newest_player
from puffer.training.trainer import Trainer

logger = logging.getLogger("puffer")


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
        if progress.steps < self._retry_at:
            return False
        is_near = progress.has_reached(self._target)
        if not self._is_live and progress.episodes >= RECENT_EPISODES:
            # Self-play's own score says nothing, and that of sets favours the shorter episodes.
            scored = trainer.config.scored_sets
            log = trainer.dealer.log() if trainer.dealer and len(scored) > 1 else {}
            scores = (log.get(f"tasks/{name}/score", -math.inf) for name in scored)
            is_near |= bool(trainer.league) or any(score >= self._target for score in scores)
            # A score may grow with the episodes' length.
            is_near = is_near or progress.has_reached(self._target, progress.lag)
        return is_near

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
            self.outcome = {"checked_score": score}
            trainer.stop("stop_score")
            return
        if not self._retry_at:
            logger.info("train.stop_score is not reached yet: whole episodes average %.4g", score)
        # Looking again takes no more steps than training has taken in between.
        played = dict_get_default(result, "episode_length", 1) * result["episodes"]
        if trainer.league:  # it always has a reason to look
            played = max(played, trainer.config.train.total_timesteps / 100)
        self._retry_at = trainer.ranks.broadcast({"at": trainer.progress.steps + played})["at"]
