"""Playing a saved policy, to measure it."""

import contextlib
import dataclasses
import math
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from puffer._core import bindings
from puffer.config.entries import Entry
from puffer.config.ini import read_ini
from puffer.config.resolve import resolve
from puffer.config.schema import Config, TaskSetSettings
from puffer.config.task_sets import checked_set
from puffer.errors import BadInput
from puffer.experience.collectors.base import Collector
from puffer.experience.collectors.choice import open_collector
from puffer.experience.env_batch import EnvBatch, open_envs
from puffer.policy.architecture import Architecture
from puffer.policy.files import check_shapes, read_policy
from puffer.policy.initial import initial_weights
from puffer.policy.weights import Version
from puffer.report.announce import announce
from puffer.report.log import Log, dict_get_default
from puffer.runs.env_copy import using_copy
from puffer.runs.folder import RUNS, RunFolder
from puffer.vector.native import episode_means

MAX_ENVS = 1024
TASK_AGENTS = 256
HORIZON = 32
UNSEEN_SEEDS = 1 << 63  # flipped in the run's seed, so that no episode of its training repeats


class SavedPolicy:
    """Weights, with the settings of the run beside them if there is one."""

    def __init__(
        self,
        path: Path,
        env: str | None = None,
        overrides: Sequence[Entry] = (),
        config_file: Path | None = None,
    ) -> None:
        self.path = path
        self.architecture, weights = read_policy(path)
        self.version = Version(0, weights)
        run = RunFolder(path.parent)
        saved = using_copy(read_ini(run.config), run.env) if run.config.is_file() else None
        # A run trained on a GPU can be played anywhere.
        defaults = [
            Entry(k, v, "eval") for k, v in (("train.device", "cpu"), ("train.backend", "auto"))
        ]
        cache = (run if saved else RunFolder(RUNS)).cache
        self.config = resolve(
            env, config_file, [*defaults, *overrides], saved=saved, spare_cache=cache
        )
        bindings.watch_env(self.config.definition.name, self.config.base.stall_timeout)

    @property
    def agents_per_env(self) -> int:
        return self.config.definition.agents_per_env(self.config.env)

    def open_envs(
        self,
        envs: int,
        task_sets: dict[str, TaskSetSettings] | None = None,
        horizon: int = HORIZON,
        recording: bool = False,
    ) -> EnvBatch:
        """Without `task_sets` it plays the run's own, endless and unfiltered, but for live ones."""
        replace, config = dataclasses.replace, self.config
        if task_sets is None:
            task_sets = {
                name: TaskSetSettings(each.source, each.weight, env=each.env)
                for name, each in config.task_sets.items()
                if each.weight and not each.source.startswith("python:")
            }
            task_sets = dict(list(task_sets.items())[:envs])
        config = replace(
            config,
            base=replace(config.base, trace_episodes=False, seed=config.base.seed ^ UNSEEN_SEEDS),
            vec=replace(config.vec, total_agents=envs * self.agents_per_env),
            train=replace(config.train, horizon=horizon),
            collector=replace(config.collector, mode="sync"),
            task_sets=task_sets,
        )
        batch = open_envs(config, recording=recording)
        self._check_fits(config, batch)
        return batch

    def _check_fits(self, config: Config, batch: EnvBatch) -> None:
        wanted = Architecture.of(config, batch.envs.spaces)
        for field in ("obs_shape", "obs_dtype", "action_sizes", "continuous", "masked"):
            there, here = getattr(self.architecture, field), getattr(wanted, field)
            if there != here:
                raise BadInput(
                    f"{self.path} does not fit {batch.envs.name}: "
                    f"{field} is {there} there, {here} here"
                )
        expected = initial_weights(self.architecture, batch.envs.spaces, 0)
        check_shapes(self.version.weights, expected, str(self.path))

    def start(self, batch: EnvBatch) -> Collector:
        collector = open_collector(batch, self.architecture)
        announce(f"playing {self.path}")
        batch.start()
        return collector


def play_episodes(policy: SavedPolicy, episodes: int) -> Log:
    """Every agent plays as many as every other, so that short episodes are not favoured."""
    rounds = math.ceil(episodes / policy.agents_per_env)
    quota = math.ceil(rounds / MAX_ENVS)
    quota = next((each for each in range(quota, 2 * quota) if rounds % each == 0), quota)
    batch = policy.open_envs(envs=math.ceil(rounds / quota))
    batch.envs.set_quota(quota)
    return _play(policy, batch, batch.envs.met_quota)


def play_tasks(policy: SavedPolicy, source: str) -> Log:
    """Plays each task of a finite source once. `solved` is the share that reached a perf of 1."""
    entry = Entry("tasks.held_out.source", source, "--tasks")
    source = checked_set("tasks.held_out", TaskSetSettings(source), {entry.key: entry})
    if not source.startswith(("seeds:", "file:")):
        raise BadInput("--tasks must be finite: seeds:A..B or file:GLOB")
    envs = max(TASK_AGENTS // policy.agents_per_env, 1)
    batch = policy.open_envs(envs, {"held_out": TaskSetSettings(source, max_epochs=1)})
    dealer = batch.dealer
    assert dealer
    result = _play(policy, batch, lambda: bool(dealer.ending))
    (played,) = dealer.sets
    return result | {"tasks": played.finished, "solved": played.solved / played.finished}


def _play(policy: SavedPolicy, batch: EnvBatch, finished: Callable[[], bool]) -> Log:
    with contextlib.closing(batch):
        collector = policy.start(batch)
        rollout, sums = collector.new_rollout(), np.zeros((collector.segments, bindings.LOG_SIZE))
        while not finished():
            collector.collect(rollout, policy.version)
            sums += rollout.logs
    means = episode_means(sums.sum(axis=0), batch.envs.metrics)
    for each in batch.dealer.sets if batch.dealer and len(batch.dealer.sets) > 1 else ():
        own = episode_means(sums[each.blocks].sum(axis=0), ())
        means[f"tasks/{each.name}/score"] = dict_get_default(own, "score", np.nan)
    return {"episodes": int(means.pop("n", 0))} | means
