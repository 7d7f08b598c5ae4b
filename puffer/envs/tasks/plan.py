"""From a Config's task sets to blocks of envs and their dealer."""

import dataclasses
import functools
import math
from typing import NamedTuple

import numpy as np

from puffer.config.schema import Config
from puffer.config.task_sets import SourceName
from puffer.envs.tasks.dealer import Dealer
from puffer.envs.tasks.live import Live
from puffer.envs.tasks.pools import Filter
from puffer.envs.tasks.sets import TaskSet, share_out
from puffer.envs.tasks.sources import Finite, Ordinary, Procedural, Source, key_of
from puffer.envs.vector.levels import parse_levels
from puffer.envs.vector.library import EnvLibrary, Variant
from puffer.envs.vector.native import plain_blocks
from puffer.envs.vector.rows import FEW_BLOCKS, split
from puffer.errors import BadInput
from puffer.ranks import Ranks
from puffer.system.imports import import_object
from puffer.system.text import clean

MANY_BLOCKS = 16
BLOCK_SIMULATIONS = 1 << 15  # in a step of a block that searches, so that threads can share them


class Plan(NamedTuple):
    config: Config  # with the env's extent settled
    blocks: list[tuple[Variant, int]]
    dealer: Dealer | None


def plan_blocks(config: Config, library: EnvLibrary, envs: int, ranks: Ranks) -> Plan:
    config = dataclasses.replace(config, env=_fitted_to_levels(config, library))
    common = library.configure(config.env)
    if simulations := config.train.simulations:
        most = min(max(BLOCK_SIMULATIONS // simulations, 1), common.block_envs or math.inf)
        common = dataclasses.replace(common, block_envs=int(most))
    blocks = plain_blocks(common, envs, _least_blocks(config))
    sets: list[TaskSet] = []
    if config.task_sets:
        blocks, sets = _blocks_by_set(config, common, envs, ranks)
    elif config.base.trace_episodes:
        sets = [TaskSet("", Ordinary(0, ranks), range(len(blocks)), 1)]
    if not sets:
        return Plan(config, blocks, None)
    floor = math.ceil(config.tasks.normal_pool_min_examples / ranks.size)
    block_envs = np.array([size for _, size in blocks])
    return Plan(config, blocks, Dealer(sets, block_envs, floor, config.base.trace_episodes))


def _least_blocks(config: Config) -> int:
    """The window collector counts its limits in blocks, and its defaults assume few."""
    return config.vec.min_blocks or (
        FEW_BLOCKS if config.collector.mode == "window" else MANY_BLOCKS
    )


def _fitted_to_levels(config: Config, library: EnvLibrary) -> dict[str, object]:
    named = [library.levels_named_in(config.env)]
    for name, task_set in config.task_sets.items():
        source = SourceName.parse(task_set.source)
        try:
            named.append(library.levels_named_in(config.env | task_set.env))
            if source.kind == "file":
                named.append(library.read_levels(source.argument, config.env | task_set.env))
        except BadInput as error:
            raise BadInput(f"{error} (tasks.{name})") from None
    return library.fitted(config.env, [levels for levels in named if levels])


def _blocks_by_set(
    config: Config, common: Variant, envs: int, ranks: Ranks
) -> tuple[list[tuple[Variant, int]], list[TaskSet]]:
    library, weights = common.library, [each.weight for each in config.task_sets.values()]
    if library.core.resets_itself:
        raise BadInput(f"{library.name} resets itself, so it cannot be given tasks")
    if not any(weights):
        raise BadInput("every task set has weight 0")
    blocks: list[tuple[Variant, int]] = []
    sets, block_size = [], common.block_size(envs, _least_blocks(config))
    for (name, settings), count in zip(
        config.task_sets.items(), share_out(weights, envs), strict=True
    ):
        try:
            variant = library.configure(config.env | settings.env)
            variant = dataclasses.replace(variant, own_keys=tuple(settings.env))
            fixed = ("spaces", "agents", "metrics")
            if any(getattr(variant, key) != getattr(common, key) for key in fixed):
                raise BadInput(f"env.{', env.'.join(settings.env)} would change the env's spaces")
            source = _open_source(name, config, variant, ranks)
        except BadInput as error:
            raise BadInput(f"tasks.{name}: {error}") from None
        first = len(blocks)
        blocks += [(variant, size) for size in split(count, block_size)]
        sets.append(
            TaskSet(
                name, source, range(first, len(blocks)), count / envs, name in config.scored_sets
            )
        )
    return blocks, sets


def _open_source(name: str, config: Config, variant: Variant, ranks: Ranks) -> Source:
    settings, key = config.task_sets[name], key_of(config.base.seed, name)
    source = SourceName.parse(settings.source)
    if source.kind == "procedural":
        return Procedural(key, ranks)
    if source.kind == "python":
        factory = import_object(source.argument, "source")
        if not callable(factory):
            raise BadInput(f"{source.argument} is not a function")
        read_level = functools.partial(_read_one_level, variant)
        timeout, skips = config.base.stall_timeout, variant.values.get("skip_bad_levels", False)
        return Live(f"tasks.{name}", str(source), factory, read_level, timeout, skips)
    thresholds = settings.easy_threshold, settings.hard_threshold
    difficulty = Filter(*thresholds, config.tasks.min_episodes, config.tasks.retest_fraction)
    filtered = None if thresholds == (None, None) else difficulty
    if source.kind == "seeds":
        return Finite(source.seeds(), key, ranks, settings.max_epochs, filtered)
    levels = variant.library.read_levels(source.argument, variant.values)
    return Finite(levels, key, ranks, settings.max_epochs, filtered)


def _read_one_level(variant: Variant, text: str) -> np.ndarray:
    library = variant.library
    if not library.core.reads_levels:
        raise BadInput(f"{library.name} has no level reader: give it seeds")
    levels = parse_levels(clean(text.encode(errors="replace")), "line", library.core.read_levels)
    if len(levels) != 1:
        raise BadInput(f"a task must hold one level, not {len(levels)}")
    library.fitted(variant.values, [levels])
    return levels.data
