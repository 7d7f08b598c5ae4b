"""Saved weights, and the envs in which they can play."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

from puffer._core import bindings
from puffer.config.entries import Entry
from puffer.config.envs import env_name, is_python
from puffer.config.ini import read_ini
from puffer.config.resolve import resolve
from puffer.config.schema import TaskSetSettings
from puffer.errors import BadInput
from puffer.experience.collectors.base import Collector
from puffer.experience.collectors.choice import open_collector
from puffer.experience.env_batch import EnvBatch, open_envs
from puffer.policy.architecture import SPACE_FIELDS
from puffer.policy.files import PolicyFile, check_shapes, read_policy
from puffer.policy.initial import initial_weights
from puffer.policy.weights import Version
from puffer.report.announce import announce
from puffer.runs.checkpoints import newest_checkpoint
from puffer.runs.folder import RUNS, RunFolder
from puffer.runs.saved_settings import (
    config_text,
    following_move,
    is_whole,
    saved_entries,
    using_copy,
)

HORIZON = 32
MAX_ENVS = 1024
ENV_KEYS = ("base.env", "base.env_name")
UNSEEN_SEEDS = 1 << 63  # flipped in the run's seed, so that no episode of its training repeats


def _settings_of_run(file: PolicyFile) -> list[Entry]:
    """Empty unless the weights lie in a run of their own env."""
    text = config_text(file.run)
    checkpoint = None if is_whole(text, file.run) else newest_checkpoint(file.run)
    saved = saved_entries(file.run, text, checkpoint)
    saved = using_copy(saved, file.run, file.origin.source)
    envs = [str(entry.value) for entry in saved if entry.key == "base.env"]
    origin = file.origin
    return [] if origin.name and envs and origin.name != env_name(envs[0]) else saved


def _settings_in_file(file: PolicyFile, env: str | None) -> list[Entry]:
    origin = file.origin
    if not (reference := env or origin.reference) or env_name(reference) != origin.name:
        return []
    settings = {f"env.{key}": value for key, value in (origin.parameters or {}).items()}
    entries = (Entry(k, v, "the weights") for k, v in ({"base.env": reference} | settings).items())
    return [following_move(entry, file.run) for entry in entries]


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
        file = read_policy(path)
        self.architecture, self.version = file.architecture, Version(0, file.weights)
        run = RunFolder(file.run)
        given = [*(read_ini(config_file) if config_file else ()), *overrides]
        named = env or next((e.value for e in reversed(given) if e.key in ENV_KEYS), None)
        saved = _settings_of_run(file) or _settings_in_file(file, named and str(named))
        if named and is_python(str(named)) and file.origin.name != env_name(str(named)):
            saved = [entry for entry in saved if not entry.key.startswith(("env.", "build."))]
        if not saved and not named:
            which = f"{file.origin.name}'s source" if file.origin.name else "the env"
            raise BadInput(f"{path} is not in its run's folder: name {which} with --env")
        # A run trained on a GPU can be played anywhere.
        defaults = [
            Entry(k, v, "eval") for k, v in (("train.device", "cpu"), ("train.backend", "auto"))
        ]
        cache = (run if run.holds_run else RunFolder(RUNS)).cache
        self.config = resolve(
            env, config_file, [*defaults, *overrides], saved=saved, spare_cache=cache
        )
        bindings.watch_env(self.config.definition.name, self.config.base.stall_timeout)

    @property
    def agents_per_env(self) -> int:
        return self.config.definition.agents_per_env(self.config.env)

    @property
    def most_envs(self) -> int:
        """A Python env may be a whole simulator, so no more are made than the run had."""
        in_run = self.config.vec.total_agents // self.agents_per_env
        return min(in_run, MAX_ENVS) if is_python(self.config.base.env) else MAX_ENVS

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
            policy=self.architecture.settings(),
            train=replace(config.train, horizon=horizon),
            collector=replace(config.collector, mode="sync"),
            task_sets=task_sets,
        )
        batch = open_envs(config, recording=recording)
        try:
            self._check_fits(batch)
        except BadInput:
            batch.close()
            raise
        return batch

    def _check_fits(self, batch: EnvBatch) -> None:
        wanted = batch.envs.spaces
        if wanted.masked:  # release 0.1.0 did not read a Python env's masks
            self.architecture = dataclasses.replace(self.architecture, masked=True)
        for field in SPACE_FIELDS:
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
