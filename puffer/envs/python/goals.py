"""Asks a goal env what its steps would have paid, had the goal been one that it reached later.

This runs beside the envs, in a worker if they have one. The env's methods get its own goals and
that step's info, and see its attributes as they were at that step.
"""

import contextlib
import math
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from puffer._core.bindings import mark_progress
from puffer.envs.python.definitions import has_agents, is_vector, wrapper_chain
from puffer.envs.python.readers.base import Reader, as_reward
from puffer.envs.vector.parts import View

ACHIEVED, DESIRED = "achieved_goal", "desired_goal"
MOST_STEPS = 1000  # a longer episode counts as several

# For a goal: what compute_reward gives, less what it would right at that goal; what this comes to
# through the reward wrappers; and what compute_terminated says.
ANSWER = [("nearness", float), ("share", float), ("is_over", float)]
# The real reward; and through the reward wrappers, the env's own and compute_reward's.
STEP = np.dtype([("reward", float), ("inner", float), ("computed", float), *ANSWER])
COPY = np.dtype([("step", int), ("later", int), *ANSWER])


class CannotCopy(Exception):
    """Its message says why."""


class Episode(NamedTuple):
    row: int
    obs: np.ndarray  # [steps + 1, numbers]
    actions: np.ndarray  # [steps, dims] in the env's units
    masks: np.ndarray  # [steps + 1, flags] the last repeats the one before it
    is_terminated: bool
    steps: np.ndarray  # of STEP
    copies: np.ndarray  # of COPY; its goal is what step `later` achieved


def goal_numbers(view: View) -> tuple[np.ndarray, np.ndarray]:
    """Where the achieved and the desired goal lie among an observation's numbers."""
    keys = np.concatenate([np.full(x.numbers, str(x.path and x.path[0])) for x in view.observation])
    return np.flatnonzero(keys == ACHIEVED), np.flatnonzero(keys == DESIRED)


def _mapped(function: Callable[[Any], Any], tree: Any) -> Any:
    if isinstance(tree, Mapping):
        return {key: _mapped(function, each) for key, each in tree.items()}
    if type(tree) in (tuple, list):
        return type(tree)(_mapped(function, each) for each in tree)
    return function(tree)


def _copied(tree: Any) -> Any:
    """Envs write into the arrays that they gave, and methods into those that they are given."""
    return _mapped(lambda x: x.copy() if isinstance(x, np.ndarray) else x, tree)


def _row_of(info: Mapping[str, Any], row: int) -> dict[str, Any]:
    """A vector env's info has an array or a dict for each key, and flags for the rows it is of."""
    return {
        key: _row_of(each, row) if isinstance(each, Mapping) else each[row]
        for key, each in info.items()
        if f"_{key}" in info and info[f"_{key}"][row]
    }


class Moment(NamedTuple):
    """A step, as the env that has compute_reward gave it."""

    achieved: Any
    desired: Any  # from before the step, which may have replaced it
    info: Any
    reward: float | None  # None where the env's own steps cannot be seen
    attributes: list[dict[str, Any]]  # of the env and each wrapper


class Source:
    """The env or wrapper that has compute_reward, and what lies around it.

    A copy of the env, which its own code may make, has a Source of its own.
    """

    def __init__(self, env: Any, is_stepped: bool, row: int | None = None) -> None:
        """With a `row`, the env is a vector env whose methods take a batch."""
        self._chain, self._row = list(wrapper_chain(env)), row
        owners = [x for x in self._chain if "compute_reward" in dir(x)]
        if not owners:
            raise CannotCopy("it has no compute_reward")
        self._owner = owner = owners[0]
        outside = self._chain[: self._chain.index(owner)]
        self._wrappers = [x for x in reversed(outside) if isinstance(x, gymnasium.RewardWrapper)]
        self._judge = next((x for x in self._chain if "compute_terminated" in dir(x)), None)
        space: Any = getattr(owner, "observation_space", None)
        has_goals = isinstance(space, gymnasium.spaces.Dict) and DESIRED in space.spaces
        self.space: Any = space[DESIRED] if has_goals and row is None else None
        self.moments: deque[Moment] = deque(maxlen=2)  # since the track last took one
        self.is_tapped = is_stepped and self.space is not None
        if self.is_tapped:  # wrappers may change the goals, the reward and the info
            self._step, self._reset = owner.step, owner.reset
            owner.step, owner.reset = self._tapped_step, self._tapped_reset

    def _tapped_reset(self, *args: Any, **kwargs: Any) -> Any:  # Gymnasium checks the name
        result = self._reset(*args, **kwargs)
        with contextlib.suppress(Exception):
            self._goal = _copied(result[0][DESIRED])
        return result

    def _tapped_step(self, action: Any) -> Any:
        result = self._step(action)
        with contextlib.suppress(Exception):  # only its wrappers need give steps in the usual form
            obs, reward, _, _, info = result
            self.moments.append(self.moment(obs[ACHIEVED], self._goal, info, as_reward(reward)))
            self._goal = _copied(obs[DESIRED])
        return result

    def moment(self, achieved: Any, desired: Any, info: Any, reward: float | None) -> Moment:
        attributes = [dict(vars(each)) for each in self._chain]
        return Moment(_copied(achieved), desired, _copied(info), reward, attributes)

    @contextlib.contextmanager
    def _as_at(self, moment: Moment) -> Iterator[None]:
        """Whatever a method then assigns is lost, so asking leaves the env as it was."""
        present = [vars(each) for each in self._chain]
        for each, attributes in zip(self._chain, moment.attributes, strict=True):
            each.__dict__ = dict(attributes)
        try:
            yield
        finally:
            for each, attributes in zip(self._chain, present, strict=True):
                each.__dict__ = attributes

    def _ask(self, method: Callable[..., Any], moment: Moment, goal: Any) -> float:
        """A goal at a time, since many envs' methods mistake a batch for one goal."""
        goals, info = _copied((moment.achieved, goal)), _copied(moment.info)
        if self._row is None:
            return as_reward(method(*goals, info))
        batches = _mapped(lambda x: np.stack([x] * self._owner.num_envs), goals)
        return as_reward(method(*batches, info)[self._row])

    def _is_over(self, moment: Moment, goal: Any) -> bool:
        with contextlib.suppress(NotImplementedError):  # as an abstract one does
            return bool(self._judge and self._ask(self._judge.compute_terminated, moment, goal))
        return False

    def _wrapped(self, reward: float) -> float:
        for wrapper in self._wrappers:
            reward = as_reward(wrapper.reward(reward))
        return reward

    def answers(self, moment: Moment, goals: Sequence[Any]) -> list[tuple[float, ...]]:
        """STEP's fields after the first; and then an ANSWER for each of the goals."""
        with self._as_at(moment):
            asked = moment.achieved, moment.desired, *goals
            at_goal, *paid = (self._ask(self._owner.compute_reward, moment, x) for x in asked)
            if not math.isfinite(at_goal + sum(paid)):
                raise CannotCopy("compute_reward gave NaN or infinity")
            inner = paid[0] if moment.reward is None else moment.reward
            other = inner - paid[0]  # such as a cost for crashing
            most = self._wrapped(other + at_goal)
            own, *rest = (
                (x - at_goal, self._wrapped(other + x) - most, self._is_over(moment, goal))
                for x, goal in zip(paid, asked[1:], strict=True)
            )
            return [(self._wrapped(inner), self._wrapped(paid[0]), *own), *rest]


class Track:
    """One row's episode so far, as the policy saw it."""

    def __init__(self, watcher: "GoalWatcher", row: int, source: Source) -> None:
        self._watcher, self._row, self._source = watcher, row, source
        self._rng = watcher.streams.setdefault(row, np.random.default_rng([*watcher.seed, row]))
        self.begin(None)

    def begin(self, obs: Any) -> None:
        """With None, it waits for the next episode."""
        self.obs = [] if obs is None else [_copied(obs)]
        self._steps: list[tuple[Any, np.ndarray, float, Moment]] = []
        self._source.moments.clear()

    def add(self, action: Any, obs: Any, reward: Any, ends: Sequence[Any], info: Any) -> None:
        """`ends` is terminated and truncated."""
        source = self._source
        if not source.is_tapped:
            source.moments.append(source.moment(obs[ACHIEVED], self.obs[-1][DESIRED], info, None))
        if len(source.moments) != 1:
            raise CannotCopy("a wrapper does not pass on the env's steps one by one")
        self.obs.append(_copied(obs))
        mask = self._watcher.masks_of(self._row)
        self._steps.append((action, mask, as_reward(reward), source.moments.pop()))
        if any(ends) or len(self._steps) == MOST_STEPS:
            self._watcher.found.append(self._episode(bool(ends[0])))
            self.begin(None if any(ends) else obs)

    def _episode(self, is_terminated: bool) -> Episode:
        (actions, masks, rewards, moments), view = (
            zip(*self._steps, strict=True),
            self._watcher.view,
        )
        obs, count = view.observation_rows(self.obs).astype(np.float32), len(moments)
        if self._source.is_tapped:
            self._check_wrappers(obs, moments)
        steps, copies = [], []
        for step, (reward, moment) in enumerate(zip(rewards, moments, strict=True)):
            mark_progress()
            later = self._rng.integers(step, count, self._watcher.copies)
            own, *others = self._source.answers(moment, [moments[i].achieved for i in later])
            steps.append((reward, *own))
            copies += [(step, i, *answer) for i, answer in zip(later, others, strict=True)]
        made = np.array(steps, STEP), np.array(copies, COPY)
        taken = view.action_rows(list(actions)), np.array([*masks, masks[-1]])
        return Episode(self._row, obs, *taken, is_terminated, *made)

    def _check_wrappers(self, obs: np.ndarray, moments: Sequence[Moment]) -> None:
        """An achieved goal can stand for a desired one only if both are shown in the same way."""
        achieved, desired = goal_numbers(self._watcher.view)
        goals = [x.achieved for x in moments] + [x.desired for x in moments]
        own = np.array([gymnasium.spaces.flatten(self._source.space, x) for x in goals], float)
        shown = np.vstack([obs[1:, achieved], obs[:-1, desired]])
        if not np.array_equal(own.astype(np.float32), shown):
            own = np.c_[own, np.ones(len(own))]
            error = own @ np.linalg.lstsq(own, shown, rcond=None)[0] - shown
            if abs(error).max() > 1e-4 * abs(shown).max():
                raise CannotCopy("a wrapper changes the goals by more than one scale and shift")


class Watched:
    """Stands for an env, and shows its steps to the tracks."""

    def __init__(self, env: Any, watcher: "GoalWatcher", row: int) -> None:
        self.env, self._watcher = env, watcher
        self._tracks: list[Track] = []
        with watcher.guarded():
            sources = enumerate(self._sources(), row)
            self._tracks = [Track(watcher, *each) for each in sources]

    def __getattr__(self, name: str) -> Any:
        return getattr(self.env, name)

    def reset(self, **keywords: Any) -> Any:
        options = dict(keywords.get("options") or {})  # a vector env takes its mask out
        result = self.env.reset(**keywords)
        if not self._watcher.has_failed:
            with self._watcher.guarded():
                self._note_reset(result[0], options)
        return result

    def step(self, action: Any) -> Any:
        taken, result = _copied(action), self.env.step(action)
        if not self._watcher.has_failed:
            with self._watcher.guarded():
                self._note_step(taken, *result)
        return result

    def _sources(self) -> list[Source]:
        return [Source(self.env, is_stepped=True)]

    def _note_reset(self, obs: Any, options: dict[str, Any]) -> None:
        self._tracks[0].begin(obs)

    def _note_step(self, action: Any, obs: Any, reward: Any, *rest: Any) -> None:
        self._tracks[0].add(action, obs, reward, rest[:2], rest[2])


class WatchedVector(Watched):
    def _sources(self) -> list[Source]:
        chain, rows = list(wrapper_chain(self.env)), range(self.env.num_envs)
        self._is_batched = any("compute_reward" in dir(each) for each in chain)
        if hasattr(chain[-1], "envs") and not self._is_batched:
            return [Source(each, is_stepped=True) for each in chain[-1].envs]
        if self._is_batched or not hasattr(chain[-1], "env_fns"):
            return [Source(self.env, False, row) for row in rows]
        # Its envs are in other processes, so twins of them answer.
        twins = {make: make() for make in dict.fromkeys(chain[-1].env_fns)}
        self._twins = list(twins.values())
        for twin in self._twins:
            twin.reset(seed=0)
        sources = [Source(twins[make], is_stepped=False) for make in chain[-1].env_fns]
        if sources[0].space not in (None, self.env.single_observation_space[DESIRED]):
            raise CannotCopy("a wrapper changes the goals, in another process")
        return sources

    def _note_reset(self, obs: Any, options: dict[str, Any]) -> None:
        for row in np.flatnonzero(options.get("reset_mask", [True] * len(self._tracks))).tolist():
            self._tracks[row].begin(self._one(obs, row))

    def _one(self, obs: Any, row: int) -> Any:
        return _mapped(lambda batch: batch[row], obs)

    def _note_step(self, action: Any, obs: Any, reward: Any, *rest: Any) -> None:
        terminated, truncated, info = rest
        for row, track in enumerate(self._tracks):
            seen, own, ends = (
                self._one(obs, row),
                _row_of(info, row),
                [terminated[row], truncated[row]],
            )
            if not track.obs:  # this step was its reset
                track.begin(seen)
                continue
            last = own.get("final_obs", seen) if any(ends) else seen
            told = info if self._is_batched else own.get("final_info", own)
            track.add(self._one(action, row), last, reward[row], ends, told)
            if last is not seen:
                track.begin(seen)

    def close(self) -> None:
        for each in self.env, *vars(self).get("_twins", ()):
            each.close()


class WatchedAgents(Watched):
    def _sources(self) -> list[Source]:
        if hasattr(self.env, "agent_iter"):
            raise CannotCopy("its agents take turns")
        return [Source(self.env, is_stepped=False) for _ in self.env.possible_agents]

    def _note_reset(self, obs: Any, options: dict[str, Any]) -> None:
        for agent, track in zip(self.env.possible_agents, self._tracks, strict=True):
            track.begin(obs.get(agent))

    def _note_step(self, action: Any, obs: Any, reward: Any, *rest: Any) -> None:
        for agent, track in zip(self.env.possible_agents, self._tracks, strict=True):
            *ends, info = (each.get(agent) for each in rest)
            if track.obs and agent in action and agent in obs:
                track.add(action[agent], obs[agent], reward.get(agent, 0), ends, info or {})
            else:
                track.begin(obs.get(agent))


class GoalWatcher:
    """It finds episodes; or once, the reason why it cannot. Nothing that fails here ends a run."""

    def __init__(self, copies: int, seed: Sequence[int], reader: Reader, first_env: int) -> None:
        self.copies, self.seed, self.view = copies, seed, reader.view
        self._agents, self._first_env = reader.traits.agents, first_env
        self._masks = reader.exchange.rows.masks
        self.streams: dict[int, np.random.Generator] = {}  # by row; they outlast a remade env
        self.found: list[Episode | str] = []
        self.has_failed = False
        with self.guarded():
            if len(reader.traits.spaces.views) > 1:
                raise CannotCopy("its agents have different spaces")
            if len({len(each) for each in goal_numbers(self.view)}) > 1:
                raise CannotCopy(f"{ACHIEVED} and {DESIRED} have different shapes")

    def masks_of(self, row: int) -> np.ndarray:
        """During a step, the reader still has those under which the action was chosen."""
        return np.array(self._masks[row - self._first_env * self._agents])

    def wrap(self, index: int, env: Any) -> Any:
        kind = WatchedVector if is_vector(env) else WatchedAgents if has_agents(env) else Watched
        return env if self.has_failed else kind(env, self, (self._first_env + index) * self._agents)

    @contextlib.contextmanager
    def guarded(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # the env's methods are its author's code
            is_ours = isinstance(error, CannotCopy)
            self.found = [str(error) if is_ours else f"asking about other goals raised {error!r}"]
            self.has_failed = True

    def drain(self) -> list[Episode | str]:
        found, self.found = self.found, []
        return found
