"""The training loop, and the state that lets it go on after a restart."""

import logging
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from puffer._core import bindings
from puffer.config.schema import Config
from puffer.errors import RunFailed
from puffer.report.log import Log
from puffer.sealed import State
from puffer.training.assembly import Assembly
from puffer.training.collectors.feed import Feed, SyncFeed
from puffer.training.learners.diagnosis import NotFinite, blame_env
from puffer.training.learners.ppo import Learner
from puffer.training.phases import announce
from puffer.training.policies.files import check_shapes, read_policy
from puffer.training.policies.weights import Weights, initial_weights
from puffer.training.progress import Progress
from puffer.training.ranks import Ranks
from puffer.training.rollout import Rollout

logger = logging.getLogger("puffer")


class Trainer:
    """Building one checks the settings and touches no file. No env runs before `start`."""

    def __init__(self, config: Config, ranks: Ranks, saved: State | None = None) -> None:
        self.config, self.ranks, self._saved = config, ranks, saved
        self.parts = parts = Assembly(config, ranks)
        announce("building the policy")
        backend = parts.backend(self._first_weights())
        self.learner = Learner(backend, config, parts.pool, ranks)
        self._make_collector = parts.collector_factory()
        self.progress = Progress(config.train, parts.envs.metrics)
        self._seconds = {"perf/collect": 0.0, "perf/learn": 0.0}
        self._feed: Feed | None = None
        if saved:
            self.learner.restore(saved["learner"])
            self.progress.restore(saved["progress"])
            self._seconds = saved["seconds"]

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

    def start(self) -> None:
        announce(f"starting {self.parts.envs.layout.envs:,} envs")
        self._start_envs()
        self._feed = SyncFeed(self._make_collector(bindings.ALL_BUFFERS), self.learner.version)
        self._saved = None
        self.progress.start_clock()

    def _start_envs(self) -> None:
        envs, carry, ranks = self.parts.envs, self.parts.carry, self.ranks
        saved_ranks = self._saved["ranks"] if self._saved else []
        own = saved_ranks[ranks.rank] if len(saved_ranks) == ranks.size else None
        if own and envs.state_layout and own["layout"] == envs.state_layout:
            envs.load(own["envs"])
            carry.steps[:], carry.state[:] = own["steps"], own["recurrent_state"]
            return
        if saved_ranks:
            carry.steps[:] = max(each["steps"].max() for each in saved_ranks)
        if saved_ranks and self.progress.epoch:
            if not own:
                reason = f"the checkpoint is of {len(saved_ranks)} ranks, not {ranks.size}"
            elif envs.state_layout:
                reason = f"{envs.name}'s state layout has changed"
            else:
                reason = f"{envs.name}'s state cannot be saved"
            logger.warning("%s: episodes restart, and all else is restored", reason)
        # A restart takes streams that no earlier start has used.
        start = self.progress.epoch * ranks.size + ranks.rank
        envs.start(self.config.base.seed, start * envs.layout.envs)

    @property
    def stop_reason(self) -> str | None:
        return self.progress.stop_reason

    def epochs(self) -> Iterator[None]:
        """Yields between epochs, when `state` and `log` may be called."""
        feed, learner, progress = self._feed, self.learner, self.progress
        assert feed
        while not self.stop_reason:
            began = self._enter("collecting")
            rollout = feed.next_rollout()
            collected = self._enter("learning")
            update = self._learn(rollout)
            progress.advance(update, self.ranks.sum(rollout.logs.sum(axis=0)))
            feed.publish(learner.version)
            self._seconds["perf/collect"] += collected - began
            self._seconds["perf/learn"] += self._enter("logging") - collected
            yield

    @staticmethod
    def _enter(phase: str) -> float:
        bindings.enter_phase(phase)
        return time.monotonic()

    def _learn(self, rollout: Rollout) -> Log:
        try:
            return self.learner.update(rollout, self.progress.fraction)
        except NotFinite as error:
            epoch, envs = self.progress.epoch + 1, self.parts.envs
            if not (blamed := blame_env(rollout)):
                source = (
                    "the policy" if self.ranks.size == 1 else "the policy, or another rank's env,"
                )
                raise RunFailed(
                    f"{source} put NaN or infinity in {error} at epoch {epoch}: "
                    "lower train.learning_rate, or scale the rewards"
                ) from None
            what, block, row = blamed
            buffer = np.searchsorted(envs.layout.buffer_starts, block, side="right") - 1
            index = envs.layout.first_envs[block] + row // envs.layout.agents
            raise RunFailed(
                f"env {envs.name} emitted NaN or infinity in {what} at epoch {epoch} "
                f"(env {index}, buffer {buffer})"
            ) from None

    def log(self) -> Log:
        assert self._feed
        return self.progress.log() | self._seconds | self._feed.log()

    def state(self) -> State:
        """Every rank must call this together."""
        envs, carry = self.parts.envs, self.parts.carry
        own = {
            "layout": envs.state_layout,
            "envs": envs.save() if envs.state_layout else None,
            "steps": carry.steps,
            "recurrent_state": carry.state,
        }
        return {
            "settings": self.config.fixed_settings(),
            "learner": self.learner.state(),
            "progress": self.progress.state(),
            "seconds": self._seconds,
            "ranks": self.ranks.gather(own),
        }

    def close(self) -> None:
        if self._feed:
            self._feed.close()
        self.parts.envs.close()
