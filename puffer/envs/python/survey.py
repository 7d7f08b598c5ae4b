"""What one sample tells of a Python env: its interface, its spaces and how slow it is."""

import dataclasses
import logging
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from puffer.config.schema import PolicySettings
from puffer.envs.python.definitions import has_agents, is_vector, wrapper_chain
from puffer.envs.python.hosts import account_of
from puffer.envs.python.readers.base import Exchange, Growth, Reader, Traits, with_masks
from puffer.envs.python.readers.parallel import ParallelReader
from puffer.envs.python.readers.single import SingleReader
from puffer.envs.python.readers.turns import TurnReader
from puffer.envs.python.readers.vector import VectorReader
from puffer.envs.vector.actions import random_actions
from puffer.envs.vector.roles import are_alike
from puffer.envs.vector.rows import Rows, aligned_zeros
from puffer.errors import BadInput, RunFailed

RECORDERS = {"RecordEpisodeStatistics", "Monitor"}  # Gymnasium's and Stable-Baselines3's
TRIAL_STEPS, TRIAL_SECONDS = 50, 0.1

logger = logging.getLogger("puffer")


class Survey(NamedTuple):
    reader: type[Reader]
    traits: Traits
    frame_rate: float
    reports_scores: bool  # it has a wrapper that is known to
    has_time_limit: bool


def new_exchange(
    traits: Traits,
    rows: int,
    zeros: Callable[[tuple[int, ...], DTypeLike], np.ndarray] = aligned_zeros,
) -> Exchange:
    spaces = traits.spaces
    actions = zeros((rows, len(spaces.action_sizes)), spaces.action_dtype)
    advice = zeros(actions.shape, np.float32)
    scores, resting, taken = (zeros((rows,), x) for x in (np.float64, np.bool_, np.int32))
    flags = resting, taken, zeros((rows,), np.bool_)
    return Exchange(Rows.allocate(rows, spaces, zeros), actions, scores, advice, *flags)


def survey(name: str, env: Any, policy: PolicySettings, obeys_masks: bool) -> Survey:
    reader: Any = VectorReader if is_vector(env) else SingleReader
    if reader is SingleReader and has_agents(env):
        reader = TurnReader if hasattr(env, "agent_iter") else ParallelReader
    try:
        traits = reader.traits_of(env, policy)
    except BadInput:
        raise
    except Exception as error:
        what, trace = account_of(error)
        raise RunFailed(f"env {name} {what}\n{trace}".rstrip()) from error
    if not obeys_masks:
        unmasked = with_masks(traits.spaces, False)
        spaces = dataclasses.replace(unmasked, masked=traits.needs_masks)
        alike = are_alike(traits.roles)
        roles = (
            x._replace(spaces=spaces if alike else with_masks(x.spaces, False))
            for x in traits.roles
        )
        traits = traits._replace(spaces=spaces, roles=tuple(roles))
    traits = traits._replace(ignores_masks=not obeys_masks)
    if any(type(each).__name__ == "NormalizeObservation" for each in wrapper_chain(env)):
        logger.warning(
            "NormalizeObservation's statistics are not saved, so evaluation and a resume start "
            "without them: drop it, and set train.normalize_obs"
        )
    frame_rate = getattr(env, "metadata", {}).get("render_fps") or 30
    inner = [env, *getattr(env, "envs", ())[:1]] if is_vector(env) else [env]
    names = {type(each).__name__ for outer in inner for each in wrapper_chain(outer)}
    reports_scores = not has_agents(env) and bool(names & RECORDERS)
    return Survey(reader, traits, frame_rate, reports_scores, "TimeLimit" in names)


def seconds_a_step(env: Any, found: Survey) -> tuple[float, float]:
    """On the clock, and of this process's CPU: the medians, under random legal actions. They are 0
    for an env that fails, which the run will then name."""
    traits, rng = found.traits, np.random.default_rng(0)
    exchange = new_exchange(traits, traits.agents)
    times: list[tuple[float, float]] = []
    reader = found.reader(traits, exchange, lambda index: None, Growth("", 1, 0, 0))
    reader.envs = [env]
    try:
        reader.reset(0, 0)
        while len(times) < TRIAL_STEPS and sum(wall for wall, _ in times) < TRIAL_SECONDS:
            exchange.actions[:] = random_actions(
                traits.spaces, traits.agents, rng, exchange.rows.masks
            )
            began, had = time.perf_counter(), time.process_time()
            reader.step()
            times.append((time.perf_counter() - began, time.process_time() - had))
    except Exception:
        return 0, 0
    wall, cpu = np.median(times, axis=0).tolist()
    return wall, cpu
