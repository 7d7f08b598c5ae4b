"""What `puffer check` asks of a Python env, under random legal actions."""

import contextlib
import itertools
from collections.abc import Callable, Iterator

import numpy as np

from puffer.config.schema import Config
from puffer.envs.batch import open_envs
from puffer.envs.vector.actions import expert_actions, random_actions
from puffer.envs.vector.contract import NotApplicable, expert_fault
from puffer.envs.vector.protocol import Envs
from puffer.errors import BadInput, RunFailed

ENVS, STEPS, REPEATED_STEPS = 2, 1000, 200
ROUNDING = 1e-6  # of a bound, as float32 holds it


class PythonContract:
    """Each check gives the problem that it found, or None."""

    def __init__(self, config: Config, heartbeat: Callable[[], None]) -> None:
        agents = ENVS * config.definition.agents_per_env(config.env)
        self._config = config.with_settings({"vec.total_agents": agents, "vec.num_threads": 1})
        self._heartbeat = heartbeat
        self._found: dict[str, str] = {}
        self._has_played = self._has_ended = False

    def checks(self) -> dict[str, Callable[[], str | None]]:
        return {
            "steps": self._steps,
            "finite numbers": lambda: self._result_of("finite"),
            "observations in bounds": lambda: self._result_of("bounds"),
            "episodes end": self._ends,
            "a seed repeats": self._repeats,
            "its expert keeps the rules": self._has_sound_expert,
        }

    def _play(self, steps: int, asks_expert: bool = False) -> Iterator[Envs]:
        rng = np.random.default_rng(0)
        config = self._config.with_settings({"train.imitate": "expert"} if asks_expert else {})
        with contextlib.closing(open_envs(config)) as batch:
            batch.start()
            envs = batch.envs
            for _ in range(steps):
                self._heartbeat()
                yield envs
                envs.step(random_actions(envs.spaces, envs.layout.rows, rng, envs.rows.masks))

    def _steps(self) -> str | None:
        try:
            for step, envs in enumerate(self._play(STEPS)):
                self._look_at(envs, step)
        except RunFailed as error:
            return str(error)
        self._has_played = True
        return None

    def _look_at(self, envs: Envs, step: int) -> None:
        rows, (low, high) = envs.rows, envs.spaces.obs_info.T[:2]
        obs = envs.spaces.as_numbers(rows.obs).reshape(len(rows.obs), -1)[rows.active]
        self._has_ended |= bool((rows.terminated | rows.truncated).any())
        for name, values in ("a reward", rows.rewards), ("an observation", obs):
            if not np.isfinite(values).all():
                self._found.setdefault("finite", f"{name} is NaN or infinite at step {step}")
        outside = (obs < low - ROUNDING * abs(low)) | (obs > high + ROUNDING * abs(high))
        for row, at in np.argwhere(outside)[:1]:
            bounds = f"its space says {low[at]:g} to {high[at]:g}"
            problem = f"{envs.spaces.name_of(at)} is {obs[row, at]:g} at step {step}, and {bounds}"
            self._found.setdefault("bounds", problem)

    def _result_of(self, kind: str) -> str | None:
        if not (self._has_played or kind in self._found):
            raise NotApplicable("it failed to step")
        return self._found.get(kind)

    def _ends(self) -> str | None:
        if not self._has_ended:
            raise NotApplicable(f"none did within {STEPS:,} steps")
        return None

    def _has_sound_expert(self) -> str | None:
        if not self._has_played:
            raise NotApplicable("it failed to step")
        has_answered = False
        try:
            for step, envs in enumerate(self._play(REPEATED_STEPS, asks_expert=True)):
                actions = expert_actions(envs)
                has_answered |= not np.isnan(actions).all()
                if fault := expert_fault(envs, actions, step):
                    return fault
        except (BadInput, RunFailed) as error:
            if has_answered:
                return str(error)
            raise NotApplicable(f"it cannot be asked: {error}") from None
        if not has_answered:
            raise NotApplicable("it has no expert")
        return None

    def _repeats(self) -> str | None:
        if not self._has_played:
            raise NotApplicable("it failed to step")
        first, second = (
            [
                hash(e.rows.obs.tobytes() + e.rows.rewards.tobytes())
                for e in self._play(REPEATED_STEPS)
            ]
            for _ in range(2)
        )
        differ = (a != b for a, b in zip(first, second, strict=True))
        if (step := next(itertools.compress(itertools.count(), differ), None)) is None:
            return None
        return (
            f"two runs differ at step {step}: draw random numbers from the seed that reset is given"
        )
