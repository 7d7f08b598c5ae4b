"""What steps some Python envs, whatever their interface, and where it writes."""

import dataclasses
import logging
import random
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Protocol

import gymnasium
import numpy as np

from puffer.config.schema import PolicySettings
from puffer.envs.python.definitions import wrapper_chain
from puffer.envs.python.gym_spaces import spaces_of, with_whole_ids, without_text
from puffer.envs.python.masks import LateMasks
from puffer.envs.python.scheduled import set_attributes
from puffer.envs.vector.parts import Misfit, View, mask_in
from puffer.envs.vector.roles import Role
from puffer.envs.vector.rows import SUM, Rows
from puffer.envs.vector.spaces import Spaces
from puffer.envs.vector.teacher import Teacher
from puffer.errors import BadInput
from puffer.system.machine import check_room, free_memory

GOLDEN_RATIO = 0x9E3779B9 / 2**32

EXPERT = "expert_action"
CUT = -np.inf  # the score of an episode that was cut short, and is not counted
EVERY = slice(None)
TELLING_BYTES = 1 << 22  # a smaller growth may be the allocator's own
SCALARS = float, int, np.number

Make = Callable[..., Any]  # takes a number of envs, and then any arguments beyond the run's own
Infos = dict[int, dict[str, float]]  # by row, the numbers in the info of an episode's last step

logger = logging.getLogger("puffer")


class Phases:
    """Keeps a reader's envs out of step, by the rule of `steps_to_wait` in block.c. An env that
    waits has been reset, and its rows rest."""

    def __init__(self, rows: Rows, resting: np.ndarray, agents: int, first: int, horizon: int):
        """`first` is the number of the reader's first env in its batch."""
        self._rows, self._agents, self._first, self._horizon = rows, agents, first, horizon
        self._resting, self._active = (x.reshape(-1, agents) for x in (resting, rows.active))
        self._began, self._last_length, self._span = np.zeros((3, len(self._active)), int).tolist()
        self._now = 0
        self._waking: dict[int, list[tuple[int, np.ndarray]]] = {}  # envs, and who then acts

    def after_step(self) -> None:
        rows = self._rows
        self._now += 1
        if self._waking:
            rows.rewards[self._resting.ravel()] = 0
            for env, active in self._waking.pop(self._now, ()):
                self._resting[env], self._active[env] = False, active
        ended = rows.over[:: self._agents] if self._agents > 1 else rows.terminated | rows.truncated
        for env in ended.nonzero()[0].tolist():
            wait = self._steps_to_wait(env, self._now - self._began[env])
            self._began[env] = self._now + wait
            if wait:
                waking = self._waking.setdefault(self._now + wait, [])
                waking.append((env, self._active[env].copy()))
                self._resting[env], self._active[env] = True, False

    def _steps_to_wait(self, env: int, length: int) -> int:
        last, self._last_length[env] = self._last_length[env], length
        if length <= self._horizon or length // 2 <= self._span[env]:
            return 0
        if length != last and not self._rows.truncated.reshape(-1, self._agents)[env].any():
            return 0
        self._span[env] = length
        return int((self._first + env) * GOLDEN_RATIO % 1 * length)


class Traits(NamedTuple):
    """What a sample env has shown."""

    spaces: Spaces
    observation: gymnasium.Space  # the parts that are read
    action: gymnasium.Space
    agents: int = 1
    teams: tuple[int, ...] = ()
    roles: tuple[Role, ...] = ()
    has_expert: bool = False
    asks_expert: bool = False
    ignores_masks: bool = False  # the env's own
    needs_masks: bool = False  # for the choices that some agents lack
    teacher: Teacher | None = None


class Exchange(NamedTuple):
    """All that passes between the trainer and its envs."""

    rows: Rows
    actions: np.ndarray
    scores: np.ndarray  # [rows] from info["episode"]; the trainer puts NaN back
    expert_actions: np.ndarray  # float32; NaN where the env gave none
    resting: np.ndarray  # [rows] its episodes count no more, so its env need not step
    taken: np.ndarray  # [rows] how many of its env's steps the agent has just acted in
    unasked: np.ndarray  # [rows] a teacher's advice is no longer wanted

    def select(self, rows: slice) -> "Exchange":
        return Exchange(self.rows.select(rows), *(array[rows] for array in self[1:]))


class Watcher(Protocol):
    """Sees each step of a reader's envs in their own form, in the process that has them."""

    def wrap(self, index: int, env: Any) -> Any: ...
    def drain(self) -> list[Any]: ...


class Growth:
    """Refuses envs that will not fit in memory, from what the first of them take: as they are made,
    and again at their first reset. A worker has `count` of `in_all`, which is 0 without workers."""

    def __init__(self, what: str, count: int, in_all: int, beside: int) -> None:
        self._what, self._count, self._in_all, self._beside = what, count, in_all, beside
        self._calls, self._free = 0, list[Any]()

    def count_one(self) -> None:
        rounds, before = divmod(self._calls, self._count)
        self._calls, done = self._calls + 1, before + 1
        if rounds > 1 or done & before:  # it looks at each power of 2
            return
        self._free = [*(self._free[-2:] if before else []), np.array(free_memory(), float)]
        if len(self._free) < 3:
            return
        # A growth that does not last for two doublings is no env's.
        with np.errstate(invalid="ignore"):  # where there is no limit
            earlier, later = np.nan_to_num(-np.diff(self._free, axis=0))
        each = np.minimum(2 * earlier, later) * (later >= TELLING_BYTES) / (done // 2)
        # Workers share the machine's memory, and each has an address space of its own.
        left = max(self._in_all, self._count) - done, self._count - done
        for size, count, free in zip(each, left, self._free[-1], strict=True):
            if size > 0:
                check_room(size * count + self._beside * (not rounds), free, self._what)


class Reader(ABC):
    """Steps envs that it has made. `enter` is told which of them it is about to call."""

    def __init__(
        self, traits: Traits, exchange: Exchange, enter: Callable[[int], None], growth: Growth
    ) -> None:
        self.growth = growth
        self.traits, self.exchange, self.enter = traits, exchange, enter
        self.envs: list[Any] = []
        self.view = traits.spaces.views[0]
        self._arguments: Mapping[str, float] = {}  # as [schedule] now has them
        self._attributes: Mapping[str, float] = {}
        self._made_with: dict[int, Mapping[str, float]] = {}
        self._infos: Infos = {}
        self._sums: dict[str, np.ndarray] | None = None  # of infos, by row, since the reset
        self._watcher: Watcher | None = None
        self._phases: Phases | None = None
        self._repeat = 1
        self._bounds = tuple(np.array(traits.spaces.action_bounds))
        seats = enumerate([role.spaces for role in traits.roles] or [traits.spaces])
        self._embedding = [(seat, spaces) for seat, spaces in seats if spaces.embedded]
        self.count = len(exchange.scores) // traits.agents
        self.obs, self.final_obs = (each.reshape(len(each), -1) for each in exchange.rows[:2])

    def open(self, make: Make, seed: int, first: int) -> None:
        self._make = make
        seed_globals(seed, first)
        self._open(make)
        if self.traits.asks_expert and not self.traits.teacher:
            _check_expert_units(self.envs[0])

    def _open(self, make: Make) -> None:
        for index in range(self.count):
            self.enter(index)
            self.envs.append(make(1))
            self.growth.count_one()
            if index and _innermost(self.envs[index]) is _innermost(self.envs[0]):
                raise BadInput("each call must give a new env, and not only a new wrapper")

    def watch(self, new_watcher: Callable[["Reader", int], Watcher], first: int) -> None:
        self._watcher = new_watcher(self, first)
        self.envs = [self._watcher.wrap(*each) for each in enumerate(self.envs)]

    def drain_watcher(self) -> list[Any]:
        return self._watcher.drain() if self._watcher else []

    def reset(self, seed: int | None, first: int) -> None:
        """Env i gets stream `first + i` of the seed. Without one, that number is its seed, and its
        infos are summed."""
        seed_globals(seed or 0, first)
        self.exchange.rows.active[:] = True
        self._seeds, self._sums = [*range(first, first + self.count)], {}
        if seed is not None:
            self._seeds, self._sums = [stream_seed(seed, each) for each in self._seeds], None
        for index in range(len(self.envs)):
            self.enter(index)
            self._renew(index)
        self._late_masks = LateMasks(self._seeds.copy(), self.traits.agents)
        self._reset(self._seeds)
        self._check_ids()

    @abstractmethod
    def _reset(self, seeds: list[int]) -> None: ...

    def spread_phases(self, horizon: int, first: int) -> None:
        """Once the envs have been reset."""
        exchange = self.exchange
        horizon //= self._repeat
        self._phases = Phases(exchange.rows, exchange.resting, self.traits.agents, first, horizon)

    def step(self) -> Infos | None:
        self.exchange.taken[...] = self.exchange.rows.active
        self._step()
        if self._embedding:
            self._check_ids()
        if self._phases:
            self._phases.after_step()
        infos, self._infos = self._infos, {}
        return infos or None

    @abstractmethod
    def _step(self) -> None: ...

    def _check_ids(self) -> None:
        """An embedding would take the nearest that it has."""
        agents, active = self.traits.agents, self.exchange.rows.active
        for seat, spaces in self._embedding:
            envs = np.flatnonzero(active[seat::agents])
            if stray := spaces.stray_id(self.obs[seat::agents][envs]):
                self.enter(int(envs[stray[0]]))
                raise Misfit(stray[1])

    def actions(self) -> np.ndarray:
        """The policy's, within their bounds. It is called once a step."""
        chosen = self._late_masks.obey(self.exchange.actions)
        low, high = self._bounds
        return np.minimum(np.maximum(chosen, low), high) if len(low) else chosen  # `clip` is slower

    def note_late_mask(
        self, row: int, obs: Any, info: Mapping[str, Any], view: View, dims: slice = EVERY
    ) -> None:
        """For a row whose policy takes no mask."""
        if not self.traits.ignores_masks and (mask := mask_in(info, obs)) is not None:
            self._late_masks.add(row, mask, view, dims)

    def add_to_sums(self, rows: Any, numbers: Mapping[str, Any]) -> None:
        assert self._sums is not None
        for key, value in numbers.items():
            if key not in self._sums:
                self._sums[key] = np.zeros(len(self.obs))
            self._sums[key][rows] += value

    def note_step_info(self, row: int, info: Any) -> None:
        if self._sums is not None and info:
            self.add_to_sums(row, _numbers_in(as_info(info)))

    def note_last_info(self, row: int, info: Mapping[Any, Any]) -> None:
        numbers = _numbers_in(info)
        numbers |= {SUM + k: float(x[row]) for k, x in (self._sums or {}).items() if x[row]}
        if numbers:
            self._infos[row] = numbers
        if isinstance(episode := info.get("episode"), dict) and "r" in episode:
            self.exchange.scores[row : row + 1] = episode["r"]

    def note_expert(
        self, row: int, obs: Any, info: Mapping[Any, Any], view: View, dims: slice = EVERY
    ) -> None:
        into, teacher = self.exchange.expert_actions[row, dims], self.traits.teacher
        who, action = f'info["{EXPERT}"]', info.get(EXPERT)
        if teacher:
            who = f"the action of {teacher.name}"
            action = None if self.exchange.unasked[row] else teacher(obs, info)
        try:
            given = np.nan if action is None else view.action_rows([action])[0].astype(float)
            into[:] = given
        except Misfit:
            raise BadInput(f"{who} must be of {self.traits.action}, not {action!r:.200}") from None
        if action is not None and np.isnan(given).any():
            raise BadInput(f"{who} is NaN: give None where the expert has no advice")

    def follow_schedule(
        self, arguments: Mapping[str, float], attributes: Mapping[str, float]
    ) -> None:
        """Attributes change at once. An env takes new arguments when its episode ends."""
        self._arguments, self._attributes = arguments, attributes
        for env in self.envs:
            set_attributes(env, attributes)

    def _renew(self, index: int) -> bool:
        """Makes the env again, if its arguments have moved."""
        if self._arguments == self._made_with.get(index, {}):
            return False
        getattr(self.envs[index], "close", lambda: None)()
        self.envs[index], self._made_with[index] = self._make(1, self._arguments), self._arguments
        set_attributes(self.envs[index], self._attributes)
        if self._watcher:
            self.envs[index] = self._watcher.wrap(index, self.envs[index])
        return True

    def next_episode(self, index: int) -> tuple[Any, int | None]:
        """Gives the env to reset, and the seed for that."""
        if not self._renew(index):
            return self.envs[index], None
        self._seeds[index] = stream_seed(self._seeds[index])
        return self.envs[index], self._seeds[index]

    def render(self, env: int) -> Any:
        return self.envs[env].render()

    def close(self) -> None:
        while self.envs:
            if close := getattr(self.envs.pop(), "close", None):
                close()


def _numbers_in(info: Mapping[Any, Any]) -> dict[str, float]:
    return {
        key: float(value)
        for key, value in info.items()
        if isinstance(value, (*SCALARS, np.bool_)) and isinstance(key, str) and key != EXPERT
    }


def _innermost(env: Any) -> Any:
    """A user's own env may hold a simulator that is rightly shared, and so ends the search."""
    is_wrapper = isinstance(env, gymnasium.Wrapper) or "pettingzoo.utils" in type(env).__module__
    return _innermost(vars(env)["env"]) if is_wrapper and "env" in vars(env) else env


def _check_expert_units(env: Any) -> None:
    """An expert's action comes out unchanged through a wrapper that changes the policy's."""
    for each in wrapper_chain(env):
        passes_info = type(each).step is gymnasium.ActionWrapper.step
        if passes_info and not isinstance(each, gymnasium.wrappers.ClipAction):
            raise BadInput(
                f'{type(each).__name__} changes the actions, and not info["{EXPERT}"]: take it '
                "away, or give that key from a wrapper outside it, in its units"
            )
        if not (passes_info or type(each).__module__.startswith("gymnasium.")):
            return  # the key may come from here


def stream_seed(seed: int, *stream: int) -> int:
    """Small enough for any env."""
    return int(np.random.SeedSequence([seed, *stream]).generate_state(1)[0] >> 1)


def seed_globals(seed: int, first: int) -> None:
    """For envs that draw from them. Forked workers would otherwise all draw the same."""
    own = stream_seed(seed, first, 1)
    random.seed(own)
    np.random.seed(own)
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(own)


def as_reward(given: Any) -> float:
    """It may be an array of one number."""
    if isinstance(given, SCALARS):
        return float(given)
    try:
        return float(np.asarray(given).item())
    except (TypeError, ValueError):
        raise Misfit(f"a reward must be one number, not {given!r:.200}") from None


def as_info(given: Any) -> Mapping[Any, Any]:
    if not isinstance(given, dict) and not isinstance(given, Mapping):
        raise Misfit(f"an info must be a dict, not {given!r:.200}")
    return given


def store_observations(into: np.ndarray, rows: np.ndarray) -> None:
    """Assigning alone would broadcast a wrong shape, and wrap what is no byte."""
    if rows.shape != into.shape:
        raise Misfit(f"an observation has {rows.shape[-1]} numbers, and its space {into.shape[-1]}")
    into[...] = rows
    if into.itemsize == 1 and rows.dtype != np.uint8 and not np.array_equal(into, rows):
        raise Misfit("its observation space is of uint8, and it gave other numbers")


def with_masks(spaces: Spaces, masked: bool) -> Spaces:
    views = tuple(dataclasses.replace(view, masked=masked) for view in spaces.views)
    return dataclasses.replace(spaces, masked=masked, views=views)


def traits_of(
    observation: gymnasium.Space, action: gymnasium.Space, is_masked: bool, policy: PolicySettings
) -> Traits:
    observation, dropped = without_text(observation)
    if dropped:
        logger.warning("the policy cannot read text, so it does not see %s", ", ".join(dropped))
    observation = with_whole_ids(observation, policy)
    spaces = spaces_of(observation, action, policy)
    return Traits(with_masks(spaces, is_masked and bool(spaces.choice_sizes)), observation, action)
