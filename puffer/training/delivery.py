"""Which of its policies a run delivers: the newest, unless an earlier one plays clearly better.

Three may challenge it: the one at the peak of training's own score, which costs no play to find;
the one that the run began with, or delivered before it was extended; and the best of [eval].
"""

import math
from collections.abc import Callable
from typing import NamedTuple

from puffer.envs.vector.rows import LOG_KEYS
from puffer.policy.lineup import Lineup
from puffer.report.log import Log
from puffer.store.state import State
from puffer.training.evaluation import Best
from puffer.training.judging import LEAST_EPISODES, Judge, doubt, is_ahead
from puffer.training.loop import Hook
from puffer.training.saving import Snapshot
from puffer.training.trainer import Trainer

STRETCH_SHARE = 0.02  # of the steps so far, at least
SCHEDULE_SHARE = 0.75  # before which a scheduled env is too unlike the last for its peak to count

_SUMMED = [LOG_KEYS.index(key) for key in ("n", "score", "episode_length")]


class Verdict(NamedTuple):
    chosen: Snapshot
    result: Log  # of its episodes; empty in self-play
    facts: Log  # for the summary


class Delivery(Hook):
    """It cuts the run into stretches, each of an episode for every agent or more. Their score is
    credited to the weights at their start, since later ones may have been ruined already."""

    def __init__(self, trainer: Trainer, best: Best | None) -> None:
        self._trainer, self._best = trainer, best
        self.is_on = trainer.config.train.judge and not trainer.config.has_live_tasks
        self.curve: list[list[float]] = []  # each stretch's last step, score and mean length
        self._sums, self._epoch = [0.0] * len(_SUMMED), 0
        self._held: dict[str, Snapshot] = {}  # "start" of this stretch, "peak", "kept", "chosen"
        self._peak_score, self._facts = -math.inf, Log()
        self._judge: Judge | None = None

    def restore(self, checkpoint: State) -> None:
        trainer, progress = self._trainer, self._trainer.progress
        self._epoch = progress.epoch
        if not self.is_on:
            return
        if saved := checkpoint.get("delivery"):
            self.curve, self._sums, self._peak_score, self._facts = saved["numbers"]
            self._held = {name: Snapshot(*each) for name, each in saved["held"].items()}
        self._held.setdefault("start", Snapshot.of(trainer))
        if checkpoint:
            _, budget, *_ = checkpoint["progress"]["leg"]
            was_over = saved["is_over"] if saved else progress.steps >= budget
            if was_over and not progress.is_over:
                self._held["kept"] = self.policy()
        elif trainer.config.base.load_model_path:
            self._held["kept"] = self.policy()

    def state(self) -> State:
        held = {name: [dict(each.weights), *each[1:]] for name, each in self._held.items()}
        numbers = self.curve, self._sums, self._peak_score, self._facts
        own = {"held": held, "numbers": numbers, "is_over": self._trainer.progress.is_over}
        return {"delivery": own if self.is_on else None}

    def after_epoch(self) -> None:
        trainer, progress = self._trainer, self._trainer.progress
        if progress.epoch == self._epoch or not self.is_on:
            return
        self._epoch = progress.epoch
        self.accept(None)
        self._sums = [x + progress.ended[at] for x, at in zip(self._sums, _SUMMED, strict=True)]
        is_long = self._held["start"].steps <= (1 - STRETCH_SHARE) * progress.steps
        if is_long and self._sums[0] >= max(trainer.config.vec.total_agents, LEAST_EPISODES):
            self._end_stretch()

    def _end_stretch(self) -> None:
        trainer, (episodes, scores, lengths) = self._trainer, self._sums
        score = trainer.league.rating if trainer.league else scores / episodes
        self.curve.append([trainer.progress.steps, score, lengths / episodes])
        is_early = trainer.config.schedule and trainer.progress.fraction < SCHEDULE_SHARE
        if score >= self._peak_score or is_early:
            self._held["peak"], self._peak_score = self._held["start"], score
        self._held["start"], self._sums = Snapshot.of(trainer), [0.0] * len(_SUMMED)

    def policy(self) -> Snapshot:
        return self._held.get("chosen") or Snapshot.of(self._trainer)

    def accept(self, verdict: Verdict | None) -> None:
        """It stands until the next epoch."""
        self._held.pop("chosen", None)
        self._facts = verdict.facts if verdict else {}
        if verdict:
            self._held["chosen"] = verdict.chosen

    @property
    def outcome(self) -> Log:
        return {"policy_steps": self.policy().steps} | self._facts

    def judge(self, stops: Callable[[], bool]) -> Judge | None:
        """The one of this run's end, if that can afford it."""
        if not self._judge:
            progress = self._trainer.progress
            lengths = [progress.episode_length * progress.repeat, *(x[2] for x in self.curve)]
            self._judge = Judge(self._trainer, max(lengths), stops)
        self._judge.stops = stops
        return self._judge if self.is_on and self._judge.can_compare else None

    def close(self) -> None:
        if self._judge:
            self._judge.close()

    def verdict(self, stops: Callable[[], bool]) -> Verdict | None:
        """None for the newest. Every rank must call this together, and gets the first one's."""
        trainer, best = self._trainer, self._best and self._best.snapshot
        if trainer.config.train.only_copies:  # it is after a likeness, and not a score
            return None
        found = (self._held.get("peak"), self._held.get("kept"), best)
        earlier = {x.steps: x for x in found if x and x.steps < trainer.progress.steps}
        if not (earlier and (judge := self.judge(stops))):
            return None
        is_contest = trainer.league and trainer.envs.layout.agents > 1
        latest_first = [earlier[steps] for steps in sorted(earlier, reverse=True)]  # for ties
        own = (self._by_matches if is_contest else self._by_scores)(judge, latest_first)
        shared = trainer.ranks.broadcast(own and (own.chosen.steps, own.result, own.facts))
        return Verdict(earlier[shared[0]], *shared[1:]) if shared else None

    def _worth_playing(self, earlier: list[Snapshot], least: float) -> list[Snapshot]:
        """The peak is, if it lay above that score."""
        peak = self._held.get("peak")
        return [each for each in earlier if each is not peak or self._peak_score > least]

    def _by_scores(self, judge: Judge, earlier: list[Snapshot]) -> Verdict | None:
        newest = self._trainer.learner.version.weights
        if not (own := judge.score(newest)):
            return None
        least = min([own["score"], *(each[1] for each in self.curve[-1:])]) + doubt(own)
        played = ((judge.score(x.weights), x) for x in self._worth_playing(earlier, least))
        better = [(result, x) for result, x in played if self._serves_all_better(result, own)]
        if not better:
            return None
        result, chosen = max(better, key=lambda each: each[0]["score"])
        # An early policy may owe its score to its noise, and users ship greedy ones too.
        if is_ahead(judge.score(newest, True), judge.score(chosen.weights, True)):
            return None
        return Verdict(chosen, result, {"judged/newest": own["score"]})

    def _serves_all_better(self, result: Log, newest: Log) -> bool:
        """The teams' mean may rise only because one of them plays worse."""
        net = self._trainer.architecture
        teams = [f"{name}/score" for name in net.names] if isinstance(net, Lineup) else []
        return is_ahead(result, newest) and all(
            result.get(key, 0) >= newest.get(key, 0) for key in teams
        )

    def _by_matches(self, judge: Judge, earlier: list[Snapshot]) -> Verdict | None:
        """Strategies may go in circles, so the winner must also do as well against random play. And
        it must earn more: in poker, one who never folds wins most hands and loses money."""
        league, newest = self._trainer.league, self._trainer.learner.version.weights
        assert league
        played = (
            (judge.match(each.weights, newest), each)
            for each in self._worth_playing(earlier, league.rating)
        )
        winners = ((x, each) for x, each in played if x and x["score_low"] > 0.5)
        if not (better := [(x["score"], each) for x, each in winners if x["lead_low"] >= 0]):
            return None
        share, chosen = max(better, key=lambda each: each[0])
        theirs, own = judge.match(chosen.weights), judge.match(newest)
        if theirs and own and theirs["score_high"] >= own["score"]:
            return Verdict(chosen, {}, {"judged/win_rate": share})
        return None
