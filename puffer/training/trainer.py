"""The training loop, and the state that lets it go on after a restart."""

import contextlib
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from puffer.config.schema import Config
from puffer.errors import RunFailed
from puffer.experience.feeds.base import Feed
from puffer.experience.feeds.choice import open_feed
from puffer.experience.rollout import Rollout
from puffer.learning.diagnosis import NotFinite, explain
from puffer.learning.ppo import Learner
from puffer.policy.files import check_shapes, read_policy
from puffer.policy.weights import Weights, initial_weights
from puffer.report.announce import announce
from puffer.report.log import Log, merge_ranks
from puffer.runs.request import check_resumable
from puffer.system.state import State
from puffer.training import env_state
from puffer.training.assembly import Assembly
from puffer.training.progress import Progress
from puffer.training.ranks import Ranks
from puffer.training.timings import Timings


class Trainer:
    """Building one checks the settings and writes no file. No env runs before `start`."""

    def __init__(self, config: Config, ranks: Ranks, saved: State | None = None) -> None:
        self.ranks, self._saved = ranks, saved
        self.parts = parts = Assembly(config, ranks)
        self.config = parts.config
        if saved:
            check_resumable(self.config, saved)
            env_state.restore_tasks(parts, saved["ranks"])
        announce("building the policy")
        self.learner = Learner(parts.backend(self._first_weights()), self.config, parts.pool, ranks)
        self._make_collector = parts.collector_factory()
        self.progress, self.timings = Progress(config.train, parts.envs.metrics), Timings()
        self.feed, self._out_of_tasks = Feed(), False
        if saved:
            self.learner.restore(saved["learner"])
            self.progress.restore(saved["progress"])
            self.timings.restore(saved["timings"] | ({"evicted": 0} if ranks.rank else {}))

    def _first_weights(self) -> Weights:
        parts, base = self.parts, self.config.base
        weights = initial_weights(parts.architecture, parts.envs.spaces, base.seed)
        if self._saved:
            loaded, origin = self._saved["learner"]["weights"], "the checkpoint"
        elif base.load_model_path:
            loaded, origin = read_policy(Path(base.load_model_path))[1], base.load_model_path
        else:
            return weights
        check_shapes(loaded, weights, origin)
        return dict(loaded)

    def start(self, journals: Path | None = None) -> None:
        """`journals` is the folder in which live task sources record their pulls."""
        parts = self.parts
        announce(f"starting {parts.envs.layout.envs:,} envs")
        if parts.dealer:
            parts.dealer.open_journals(journals, self.ranks.rank)
        saved, self._saved = self._saved["ranks"] if self._saved else [], None
        queued = env_state.start_or_restore_envs(parts, saved, self.progress.epoch)
        self.progress.start_clock()
        self.feed = open_feed(
            self.config,
            self._make_collector,
            parts.envs.layout.buffers,
            self.learner.version,
            queued,
        )
        self._agree_on_tasks()

    @property
    def stop_reason(self) -> str | None:
        return self.progress.stop_reason or ("out_of_tasks" if self._out_of_tasks else None)

    def epochs(self) -> Iterator[None]:
        """Yields between epochs, when `log` and `at_rest` may be called."""
        feed, learner, progress, timings = self.feed, self.learner, self.progress, self.timings
        while not self.stop_reason:
            timings.enter("collecting")
            rollout = feed.next_rollout()
            timings.enter("learning")
            timings.note_lags(learner.version.number - rollout.versions)
            update = self._learn(rollout)
            progress.advance(update, self.ranks.sum(rollout.logs.sum(axis=0)))
            feed.publish(learner.version)
            self._agree_on_tasks()
            timings.enter("logging")
            yield

    def _agree_on_tasks(self) -> None:
        """A rank that has run out goes on with empty rollouts until all have."""
        if self.parts.dealer:
            (ranks_out,) = self.ranks.sum(np.array([float(self.feed.out_of_tasks)]))
            self._out_of_tasks = ranks_out == self.ranks.size

    def _learn(self, rollout: Rollout) -> Log:
        try:
            update = self.learner.update(rollout, self.progress.fraction)
        except NotFinite as error:
            message = explain(
                error, rollout, self.parts.envs, self.progress.epoch + 1, self.ranks.size
            )
            raise RunFailed(message) from None
        if update["steps"] or not self.timings.last_step:
            self.timings.last_step = time.monotonic()
        elif time.monotonic() - self.timings.last_step > self.config.base.stall_timeout:
            raise RunFailed(
                f"no agent of {self.parts.envs.name} has been active within base.stall_timeout"
            )
        return update

    def log(self) -> Log:
        """Every rank must call this together, and rank 0 gets the whole."""
        own = self.timings.collector_log(self.feed.evicted)
        if self.parts.dealer:
            own |= self.parts.dealer.log()
        return self.progress.log() | self.timings.log() | merge_ranks(self.ranks.gather(own))

    def take_trace(self) -> str:
        """Likewise. Gives the lines of episodes.jsonl since the last call."""
        if not (self.config.base.trace_episodes and self.parts.dealer):
            return ""
        traces = self.ranks.gather({"lines": self.parts.dealer.take_trace()})
        return "".join(each["lines"] for each in traces)

    @contextlib.contextmanager
    def at_rest(self) -> Iterator[State]:
        """Likewise. Gives all the state, which stays as it is until the block ends."""
        with self.feed.at_rest() as queued:
            (evicted,) = self.ranks.sum(np.array([self.feed.evicted])).tolist()
            yield {
                "settings": self.config.fixed_settings(),
                "learner": self.learner.state(),
                "progress": self.progress.state(),
                "timings": self.timings.state(evicted),
                "ranks": self.ranks.gather(env_state.save_rank(self.parts, queued)),
            }

    def close(self) -> None:
        self.feed.close()
        self.parts.close()
