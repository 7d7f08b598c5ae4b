"""Hindsight relabelling (Andrychowicz et al., 2017): a transition is stored again, as if its goal
had been one that its episode went on to reach."""

from collections.abc import Callable
from typing import Any

import numpy as np

from puffer._core.bindings import mark_progress
from puffer.algorithms.sac.critics import Critics
from puffer.algorithms.sac.transitions import Played
from puffer.config.schema import Config
from puffer.envs.python.definitions import PythonDefinition, wrapper_chain
from puffer.errors import BadInput, RunFailed
from puffer.store.state import State

ACHIEVED, DESIRED = "achieved_goal", "desired_goal"
LONGEST_EPISODE = 1000  # a longer one counts as several


def _is_abstract(method: Callable[..., Any], goal: np.ndarray) -> bool:
    """Any other failure shows later, on real goals."""
    try:
        method(goal, goal, {})
    except Exception as error:
        return isinstance(error, NotImplementedError)
    return False


class Hindsight:
    """It has an env of its own, which it never steps."""

    def __init__(self, config: Config, critics: Critics) -> None:
        self._critics = critics
        self._copies = config.sac.hindsight
        self._name = config.definition.name
        shapes = {part.name: (part.shape, part.dtype) for part in critics.obs_parts}
        is_python = isinstance(definition := config.definition, PythonDefinition)
        if not is_python or ACHIEVED not in shapes or shapes[ACHIEVED] != shapes.get(DESIRED):
            raise BadInput(
                f"sac.hindsight needs a Python env whose observation has {ACHIEVED} and {DESIRED}, "
                "of one shape"
            )
        assert isinstance(definition, PythonDefinition)
        self._env = definition.make(config.env, 1)
        self._reward, self._is_over = map(self._method, ("compute_reward", "compute_terminated"))
        if not self._reward:
            self.close()
            raise BadInput(
                f"{self._name} has goals but no compute_reward: add it, or set sac.hindsight = 0"
            )
        blank = np.zeros(*shapes[ACHIEVED])
        if self._is_over and _is_abstract(self._is_over, blank):
            self._is_over = None
        self._waiting: dict[int, np.ndarray] = {}  # by agent: its episode so far

    def _method(self, name: str) -> Callable[..., Any] | None:
        owners = [*wrapper_chain(self._env), *getattr(self._env, "envs", ())[:1]]
        owners += [getattr(owners[-1], "unwrapped", None)]
        return next((getattr(each, name) for each in owners if hasattr(type(each), name)), None)

    def relabelled(self, played: Played, rng: np.random.Generator) -> list[np.ndarray]:
        """Of the episodes that have ended."""
        cuts = np.flatnonzero(played.ends | (np.diff(played.agents, append=-1) != 0)) + 1
        found = []
        for first, end in zip([0, *cuts], cuts, strict=False):
            agent, own = int(played.agents[first]), played.records[first:end]
            episode = np.concatenate([self._waiting.pop(agent, own[:0]), own])
            if played.ends[end - 1] or len(episode) >= LONGEST_EPISODE:
                found.append(self._with_later_goals(episode, rng))
            else:
                self._waiting[agent] = episode
        return found

    def _with_later_goals(self, episode: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Only the goal's share of a reward changes, so a cost for crashing stays."""
        after = self._critics.by_name(episode["next"])
        steps = np.arange(len(episode)).repeat(self._copies)
        goals, copies = after[ACHIEVED][rng.integers(steps, len(episode))], episode[steps]
        for field in "seen", "next":
            self._critics.by_name(copies[field])[DESIRED][:] = goals
        before, now = (after[ACHIEVED], after[DESIRED]), (after[ACHIEVED][steps], goals)
        copies["reward"] += self._ask(self._reward, *now) - self._ask(self._reward, *before)[steps]
        if self._is_over:
            has_failed = (episode["goes_on"] == 0) & (self._ask(self._is_over, *before) == 0)
            copies["goes_on"] = ~has_failed[steps] & (self._ask(self._is_over, *now) == 0)
        return copies

    def _ask(self, method: Any, achieved: np.ndarray, desired: np.ndarray) -> np.ndarray:
        """A goal at a time, since many envs' methods mistake a batch for one goal."""
        mark_progress()
        try:
            answers = [
                method(*pair, {}) for pair in zip(achieved.copy(), desired.copy(), strict=True)
            ]
            found = np.array(answers, float).reshape(len(achieved))
            if not np.isfinite(found).all():
                raise ValueError("it gave NaN or infinity")
        except Exception as error:
            advice = "Set sac.hindsight = 0 to train without it"
            raise RunFailed(
                f"{self._name}'s {method.__name__} failed on two goals and an empty info: "
                f"{type(error).__name__}: {error}. {advice}"
            ) from error
        return found

    def state(self) -> State:
        return {str(agent): each.view(np.uint8) for agent, each in self._waiting.items()}

    def restore(self, state: State) -> None:
        self._waiting = {int(k): each.view(self._critics.record) for k, each in state.items()}

    def close(self) -> None:
        self._env.close()
