"""What one sample tells of a Python env: its interface, its spaces and how slow it is."""

import logging
import time
import traceback
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from puffer.errors import BadInput, RunFailed
from puffer.vector.actions import random_actions
from puffer.vector.python.definitions import has_agents, is_vector, layers_of
from puffer.vector.python.readers.base import Form, Reader, Sheet
from puffer.vector.python.readers.parallel import ParallelReader
from puffer.vector.python.readers.single import SingleReader
from puffer.vector.python.readers.turns import TurnReader
from puffer.vector.python.readers.vector import VectorReader
from puffer.vector.rows import Rows, aligned_zeros

TRIAL_STEPS, TRIAL_SECONDS = 50, 0.1

logger = logging.getLogger("puffer")


class Survey(NamedTuple):
    reader: type[Reader]
    form: Form
    frame_rate: float


def new_sheet(
    form: Form, rows: int, zeros: Callable[[tuple[int, ...], DTypeLike], np.ndarray] = aligned_zeros
) -> Sheet:
    spaces = form.spaces
    actions = zeros((rows, len(spaces.action_sizes)), np.float32 if spaces.continuous else np.int32)
    scores, over = zeros((rows,), np.float64), zeros((rows,), bool)
    return Sheet(Rows.allocate(rows, spaces, zeros), actions, scores, over)


def survey(name: str, env: Any, ids: bool) -> Survey:
    reader: Any = VectorReader if is_vector(env) else SingleReader
    if reader is SingleReader and has_agents(env):
        reader = TurnReader if hasattr(env, "agent_iter") else ParallelReader
    try:
        form = reader.form_of(env, ids)
    except BadInput:
        raise
    except Exception as error:
        raise RunFailed(
            f"env {name} raised {error!r}\n{traceback.format_exc()}".rstrip()
        ) from error
    if any(type(layer).__name__ == "NormalizeObservation" for layer in layers_of(env)):
        logger.warning(
            "NormalizeObservation's statistics are not saved, so evaluation and a resume start "
            "without them: drop it, and set train.normalize_obs"
        )
    frame_rate = getattr(env, "metadata", {}).get("render_fps") or 30
    return Survey(reader, form, frame_rate)


def seconds_a_step(env: Any, found: Survey) -> float:
    """The median, under random legal actions. It is 0 for an env that fails, which the run will
    then name."""
    form, rng = found.form, np.random.default_rng(0)
    sheet = new_sheet(form, form.agents)
    times: list[float] = []
    reader = found.reader(form, sheet, lambda index: None)
    reader.envs = [env]
    try:
        reader.reset(0, 0)
        while len(times) < TRIAL_STEPS and sum(times) < TRIAL_SECONDS:
            sheet.actions[:] = random_actions(form.spaces, form.agents, rng, sheet.rows.masks)
            began = time.perf_counter()
            reader.step()
            times.append(time.perf_counter() - began)
    except Exception:
        return 0
    return float(np.median(times))
