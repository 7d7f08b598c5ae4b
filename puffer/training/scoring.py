"""The hooks that score the policy on whole episodes: for train.stop_score, and at the run's end.

Short episodes end first, and long ones began under an earlier policy. So training's own score may
be far from the policy's.
"""

import dataclasses
import logging
import math
import time
from collections.abc import Callable

from puffer.envs.vector.library import EnvLibrary
from puffer.envs.vector.rows import RECENT_EPISODES
from puffer.errors import BadInput, RunFailed
from puffer.playing.episodes import LONGEST_EPISODE, play_episodes
from puffer.report.log import Log, dict_get_default
from puffer.store.state import State
from puffer.training.delivery import Delivery, Verdict
from puffer.training.evaluation import Playing, newest_player
from puffer.training.saving import Snapshot
from puffer.training.trainer import Trainer

FEW_EPISODES = 10
STEP_SHARE = 1 / 8  # of training's steps, which play that nobody asked for aims to take
LEAST_STEPS = 4000  # a shorter run does not repay making new envs
AGREEMENT = 0.025  # of a score, within which another and its standard error bear it out
GLANCE_GAP = 0.05  # of the steps so far, at least
SIGNAL_SECONDS = 1.0  # for which the last score may put off a stop

logger = logging.getLogger("puffer")


class _Scoring(Playing):
    def __init__(self, trainer: Trainer) -> None:
        super().__init__(trainer)
        self._is_live = trainer.config.has_live_tasks

    def _can_do_better(self, share: float) -> bool:
        """Than training's own score, with a few episodes in that share of its steps. Self-play's
        score says nothing, and a live source's tasks cannot be played twice."""
        progress = self._trainer.progress
        return (
            not (self._trainer.league or self._is_live)
            and progress.steps >= max(FEW_EPISODES * progress.episode_length / share, LEAST_STEPS)
            and not progress.score_is_current
        )

    def _score(self, episodes: int, gives_up: Callable[[int], bool]) -> Log:
        player = newest_player(self._trainer, {}, self._shelf)
        return play_episodes(dataclasses.replace(player, replays_seeds=True), episodes, gives_up)

    def _steps_of(self, result: Log) -> float:
        length = dict_get_default(result, "episode_length", 1) / self._trainer.progress.repeat
        return float(length * result["episodes"])

    def _longest(self, episodes: int) -> float:
        """The env's steps allowed to each, so that all take no more than training has."""
        config, progress = self._trainer.config, self._trainer.progress
        played = max(episodes, config.definition.agents_per_env(config.env))
        return min(progress.steps * progress.repeat / played, LONGEST_EPISODE)


def _as_trainings(result: Log) -> Log:
    own = (key for key in result if key not in ("episodes", "games", "score_std"))
    means = {key if key.startswith("tasks/") else f"env/{key}": result[key] for key in own}
    return means | {"env/n": result["episodes"]} if "score" in result else {}


class Confirming(_Scoring):
    """train.stop_score, for which training's own score is only a reason to look. While that score
    is out of date, a glance at a few episodes stands in for it."""

    def __init__(self, trainer: Trainer, target: float) -> None:
        super().__init__(trainer)
        self._target, self._retry_at, self._glance_at = target, 0.0, 0.0

    def restore(self, checkpoint: State) -> None:
        self._retry_at = checkpoint.get("confirm_at", 0)
        self._glance_at = checkpoint.get("glance_at", 0)

    def state(self) -> State:
        return {"confirm_at": self._retry_at, "glance_at": self._glance_at}

    def _is_near(self) -> bool:
        trainer, progress = self._trainer, self._trainer.progress
        is_near = progress.has_reached(self._target)
        if not self._is_live and progress.episodes >= RECENT_EPISODES:
            # Self-play's own score says nothing, and that of sets favours the shorter episodes.
            scored = trainer.config.scored_sets
            log = trainer.dealer.log() if trainer.dealer and len(scored) > 1 else {}
            scores = (log.get(f"tasks/{name}/score", -math.inf) for name in scored)
            is_near |= bool(trainer.league) or any(score >= self._target for score in scores)
        return is_near

    def is_due(self) -> bool:
        steps = self._trainer.progress.steps
        return steps >= self._retry_at and (
            self._is_near() or (steps >= self._glance_at and self._can_do_better(STEP_SHARE))
        )

    def after_epoch(self) -> None:
        trainer = self._trainer
        if trainer.stop_reason:
            return
        if self._is_live:
            trainer.stop("stop_score")
        elif trainer.ranks.broadcast(self._is_near()) or self._glance():
            self._check()

    def _glance(self) -> bool:
        steps, longest = self._trainer.progress.steps, self._longest(FEW_EPISODES)
        with self._between_epochs():
            result = self._score(FEW_EPISODES, lambda n: n >= longest or self._gives_up(n))
        if self._was_interrupted():
            return False
        result = self._trainer.ranks.broadcast(result)  # a Python env may not repeat itself
        if dict_get_default(result, "score", -math.inf) >= self._target:
            return True
        self._glance_at = steps + max(self._steps_of(result) / STEP_SHARE, GLANCE_GAP * steps)
        return False

    def _check(self) -> None:
        trainer = self._trainer
        with self._between_epochs():
            if trainer.league:
                result, _ = self._play(Snapshot.of(trainer), episodes=RECENT_EPISODES)
            else:
                result = self._score(RECENT_EPISODES, self._gives_up)
        if self._was_interrupted():
            return
        result = trainer.ranks.broadcast(result)
        if (score := dict_get_default(result, "score", -math.inf)) >= self._target:
            self.outcome = {"checked_score": score}
            self._log = {} if trainer.league else _as_trainings(result)
            trainer.stop("stop_score")
            return
        if not self._retry_at:
            logger.info("train.stop_score is not reached yet: whole episodes average %.4g", score)
        # Looking again takes no more steps than training has taken in between.
        played = self._steps_of(result)
        if trainer.league:  # it always has a reason to look
            played = max(played, trainer.config.train.total_timesteps / 100)
        self._retry_at = trainer.progress.steps + played


class LastScore(_Scoring):
    """Has the policy to deliver chosen. Gives its `env/` means, where the episodes that ended
    cannot."""

    def __init__(
        self, trainer: Trainer, delivery: Delivery, is_overdue: Callable[[], bool]
    ) -> None:
        super().__init__(trainer)
        self._delivery = delivery
        self._is_overdue = is_overdue  # by train.minutes, which must not sway what is delivered
        self._played_at, self._deadline, self._is_late = -1, math.inf, False

    def restore(self, checkpoint: State) -> None:
        self._played_at = checkpoint.get("scored_at", -1)

    def state(self) -> State:
        return {"scored_at": self._played_at}

    def is_due(self) -> bool:
        trainer = self._trainer
        if trainer.stop_reason in (None, "stop_score") or trainer.progress.epoch == self._played_at:
            return False
        # Making a Python env may take any time.
        return isinstance(trainer.config.definition, EnvLibrary) or not trainer.was_signalled

    def after_epoch(self) -> None:
        trainer = self._trainer
        if not self.is_due():
            return
        with self._between_epochs():
            verdict = self._delivery.verdict(self._is_out_of_time)
        try:
            with self._between_epochs():
                means = self._means_of(verdict)
        except (BadInput, RunFailed) as error:  # the run must still be saved
            logger.warning("env/score covers only training's episodes, since %s", error)
            means = {}
        if trainer.ranks.broadcast(self._is_late) and self._was_interrupted():
            return
        self._delivery.accept(verdict)
        if means and self._has_cut:
            logger.warning("env/score counts some long episodes as they stood, cut short")
        if trainer.was_signalled:  # the rows must be those of a run that never stopped
            self.outcome = means | {"checked_score": means["env/score"]} if means else {}
        else:
            self._log, self._played_at = means, trainer.progress.epoch

    def _means_of(self, verdict: Verdict | None) -> Log:
        if not verdict:
            is_stale = self._can_do_better(4 * STEP_SHARE)
            return _as_trainings(self._play_in_two_rounds()) if is_stale else {}
        means = _as_trainings(verdict.result)
        if self._trainer.config.eval.interval and not self._trainer.was_signalled:
            means |= {f"eval/{key}": x for key, x in self._play(verdict.chosen)[0].items()}
        return means

    def _is_out_of_time(self) -> bool:
        if self.stop_signal():
            self._deadline = min(self._deadline, time.monotonic() + SIGNAL_SECONDS)
        self._is_late = time.monotonic() > self._deadline
        return self._is_late

    def _play_in_two_rounds(self) -> Log:
        """The first shows how many episodes the run can afford. Empty if it bears out training's
        own score, which rests on more of them."""
        progress, result = self._trainer.progress, self._play_round(FEW_EPISODES)
        if not result:
            return {}
        if progress.score is not None and "score_std" in result:
            error = result["score_std"] / math.sqrt(result["episodes"])
            if abs(result["score"] - progress.score) + error <= AGREEMENT * abs(progress.score):
                return {}
        length = dict_get_default(result, "episode_length") or math.inf
        wanted = max(RECENT_EPISODES, progress.scored_episodes)
        episodes = int(min(STEP_SHARE * progress.steps * progress.repeat / length, wanted))
        if self._has_cut or self._is_late or episodes < 2 * result["episodes"]:
            return result
        return self._play_round(episodes) or result

    def _play_round(self, episodes: int) -> Log:
        """Empty if time ran out, since those that had ended are the short ones."""
        longest = self._longest(episodes)

        def gives_up(steps: int) -> bool:
            self._is_late = self._is_out_of_time() or self._is_overdue()
            self._has_cut = steps >= longest and not self._is_late
            return self._is_late or self._has_cut

        result = {} if self._is_overdue() else self._score(episodes, gives_up)
        return {} if self._is_late else result
