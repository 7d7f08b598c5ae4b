"""Saying where a NaN or an infinity came from."""

import numpy as np

from puffer._core.bindings import Pool
from puffer.envs.vector.protocol import Envs
from puffer.experience.rollout import Rollout


class NotFinite(ArithmeticError):
    """The learner met a value that is not finite, and has not stepped with it."""

    def __init__(self, where: str, own_code: str = "") -> None:
        """`own_code` names the user's, if that is to blame."""
        super().__init__(where)
        self.own_code = own_code


def explain(error: NotFinite, rollout: Rollout, envs: Envs, epoch: int, ranks: int) -> str:
    source = (error.own_code or "the policy") + ", or another rank's env," * (ranks > 1)
    advice = "lower train.learning_rate, or scale the rewards"
    if error.own_code:
        advice = "look in it for a log, a root or a division at 0, or for numbers that keep growing"
    own = f"{source} put NaN or infinity in {error} at epoch {epoch}: {advice}"
    return blame_env(rollout, envs, f"at epoch {epoch}") or own


def is_finite(rollout: Rollout, pool: Pool) -> bool:
    """Far quicker than `blame_env`, though it may fail on numbers that do not count."""
    placed = rollout.shape.architecture.placed
    floats = [(x.bytes.start, x.part.size) for x in placed if x.part.dtype != "uint8"]
    return all(rollout.core.is_finite(pool, *each) for each in floats or [(0, 0)])


def blame_env(rollout: Rollout, envs: Envs, when: str) -> str:
    """Empty if all that the env emitted is finite."""
    found = ((each, _first_not_finite(each)) for each in rollout.teams)
    own, blamed = next((each for each in found if each[1]), (rollout, None))
    if not blamed:
        return ""
    what, block, row = blamed
    agents = max(int(own.used_rows[0]) // int(envs.layout.block_envs[own.blocks[0]]), 1)
    buffer = np.searchsorted(envs.layout.buffer_starts, block, side="right") - 1
    place = f"env {envs.layout.first_envs[block] + row // agents}, buffer {buffer}"
    return f"env {envs.name} emitted NaN or infinity in {what} {when} ({place})"


def _first_not_finite(rollout: Rollout) -> tuple[str, int, int] | None:
    """What it is, with its block and row."""
    obs, final_obs = map(rollout.shape.architecture.as_numbers, (rollout.obs, rollout.final_obs))
    emitted = (obs, rollout.rewards, final_obs)
    if all(array.dtype == np.uint8 or np.isfinite(array).all() for array in emitted):
        return None
    used = np.arange(rollout.shape.rows) < rollout.used_rows[:, None, None]
    final_slots = np.arange(rollout.shape.horizon) // rollout.shape.final_period
    bad_final_obs = ~np.isfinite(final_obs).all(axis=-1)
    suspects = {
        "an observation": ~np.isfinite(obs).all(axis=-1) & rollout.active,
        "a reward": ~np.isfinite(rollout.rewards) & used,
        "a final observation": bad_final_obs[:, final_slots] & rollout.truncated,
    }
    for what, bad in suspects.items():
        if bad.any():
            segment, _, row = np.argwhere(bad)[0]
            return what, int(rollout.blocks[segment]), int(row)
    return None
