"""Weights, and the envs in which they can play."""

import contextlib
import dataclasses
import functools
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, cast

from puffer._core import bindings
from puffer.config.schema import Config, PolicySettings, TaskSetSettings
from puffer.envs.batch import EnvBatch, open_envs
from puffer.envs.vector.library import EnvLibrary
from puffer.envs.vector.native import memory_needed
from puffer.envs.vector.teacher import Teacher
from puffer.errors import BadInput
from puffer.experience.collector import Collector
from puffer.experience.search import searchable
from puffer.policy.lineup import Lineup, Networks, each_network, each_weights, number_of
from puffer.policy.trained_on import Trained, fitted_to_play
from puffer.policy.weights import Version
from puffer.report.log import announce
from puffer.selfplay.seating import Rival, Seating
from puffer.teams.collecting import open_collectors, segment_shape
from puffer.teams.envs import by_policy, by_team

if TYPE_CHECKING:
    from puffer.envs.python.batch import PythonEnvs

HORIZON = 32
# An evaluation takes this much, or else no more than a rollout and its envs.
PLAYING_BYTES = 1 << 24
MAX_ENVS = 1024
# A rollout has about so many simulations, or else one step of so few envs. Ctrl-C waits for it.
ROLLOUT_SIMULATIONS, FEWEST_ENVS = 1 << 21, 16
# Flipped in the run's seed, so that training, a user's evaluation, [eval] and the choice of the
# policy to deliver share no episode.
UNSEEN_SEEDS, JUDGING_SEEDS, FINAL_SEEDS = 0b10 << 62, 0b11 << 62, 0b111 << 61


@dataclass
class Player:
    """A scheduled parameter has its last value."""

    name: str
    config: Config
    architecture: Networks
    version: Version
    greedy: bool = False
    pool: bindings.Pool | None = None  # or else it starts its own
    rival: Rival | None = None  # or else it has every seat
    seeds: int = UNSEEN_SEEDS
    replays_seeds: bool = False  # or else new seeds stand in for a task set's range
    training_levels: frozenset[str] = frozenset()  # patterns of files
    is_expert: bool = False  # the env's script acts in place of the weights
    teacher: Teacher | None = None  # acts in the expert's place
    team: int | str | None = None  # the one whose results are wanted
    # Where Python envs wait between games, by their number. Its owner closes them.
    shelf: dict[int, EnvBatch] | None = None
    # Of its weights and its rival's, by their names, until they first meet an env.
    trained: dict[str, Trained] = field(default_factory=dict)
    simulations: int = 0  # of its own search. A rival has none
    skill: float = 1.0

    @property
    def agents_per_env(self) -> int:
        return self.config.definition.agents_per_env(self.config.env)

    @property
    def draws_actions(self) -> bool:
        return self.skill < 1 or not (self.greedy or self.is_expert)

    @property
    def most_envs(self) -> int:
        """More than the run had only where they are small. A Python env may be a simulator."""
        config = self.config
        is_light = config.definition.is_light(config.env)
        small = PLAYING_BYTES // self._bytes_an_env if is_light else 0
        most = min(max(ROLLOUT_SIMULATIONS // max(self.simulations, 1), FEWEST_ENVS), MAX_ENVS)
        return min(max(config.vec.total_agents // self.agents_per_env, small), most)

    @functools.cached_property
    def _bytes_an_env(self) -> int:
        nets, env = each_network(self.architecture), self.config.definition
        seen = self.agents_per_env * max(net.obs_bytes for net in nets)
        own = memory_needed(env.configure(self.config.env), 1) if isinstance(env, EnvLibrary) else 0
        return own + 2 * (HORIZON + 1) * seen  # any step may have a final observation

    def _horizon(self, envs: int) -> int:
        is_small = envs * self._bytes_an_env <= PLAYING_BYTES
        most = min(max(ROLLOUT_SIMULATIONS // max(envs * self.simulations, 1), 1), HORIZON)
        return most if is_small else min(self.config.train.horizon, most)

    @property
    def _expert_seats(self) -> tuple[bool, bool]:
        return self.is_expert, bool(self.rival and self.rival.is_expert)

    @property
    def _settings(self) -> PolicySettings:
        """Teams have spaces of their own unless both players have one policy for all."""
        if self.agents_per_env == 1:
            return dataclasses.replace(self.architecture.settings, sharing="all")
        if self.rival and self.rival.architecture.settings.sharing == "team":
            return dataclasses.replace(self.architecture.settings, sharing="team")
        return self.architecture.settings

    def task_sets(self) -> dict[str, TaskSetSettings]:
        """The run's own, endless and unfiltered, but for live ones. The scored ones come first."""
        config, sets = self.config, {}
        for name in dict.fromkeys([*config.scored_sets, *config.task_sets]):
            each = config.task_sets[name]
            is_seen = each.source.startswith("seeds:") and not self.replays_seeds
            source = "procedural" if is_seen else each.source
            if each.weight and not source.startswith("python:"):
                sets[name] = TaskSetSettings(source, each.weight, scored=True, env=each.env)
        return sets

    def open_envs(
        self,
        envs: int,
        task_sets: dict[str, TaskSetSettings] | None = None,
        horizon: int | None = None,
        recording: bool = False,
        is_traced: bool = False,
    ) -> EnvBatch:
        if task_sets is None:
            task_sets = dict(sorted(list(self.task_sets().items())[:envs]))
        settings = {
            "base.trace_episodes": is_traced,
            "base.seed": self.config.base.seed ^ self.seeds,
            "vec.total_agents": envs * self.agents_per_env,
            "train.horizon": horizon or self._horizon(envs),
            "collector.mode": "sync",
            "selfplay.enabled": False,
            "train.imitate": "expert" if any(self._expert_seats) else None,
            "train.simulations": self.simulations,
        }
        settings |= (
            {"train.collector": "auto", "train.acting_device": "cpu"} if self.simulations else {}
        )
        config = dataclasses.replace(
            self.config.with_settings(settings),
            policy=self._settings,
            task_sets=task_sets,
            schedule={key: (last, last) for key, last in self.config.last_scheduled.items()},
        )
        batch = open_envs(config, recording=recording, pool=self.pool, teacher=self.teacher)
        try:
            batch = self._fitted_to(by_policy(batch))
            if self.simulations:
                searchable(batch.envs, each_network(self.architecture))
            if config.schedule:
                batch.envs.set_parameters(config.last_scheduled)
        except BadInput:
            batch.close()
            raise
        return batch

    @contextlib.contextmanager
    def borrowed_envs(self, envs: int) -> Iterator[EnvBatch]:
        """A Python env may be slow to make, so it stays on the shelf if there is one."""
        if self.shelf is None or isinstance(self.config.definition, EnvLibrary):
            with contextlib.closing(self.open_envs(envs)) as batch:
                yield batch
            return
        batch = self.shelf[envs] = self._fitted_to(self.shelf.get(envs) or self.open_envs(envs))
        cast("PythonEnvs", batch.envs).forget_episodes()
        yield batch

    def _fitted_to(self, batch: EnvBatch) -> EnvBatch:
        """Gives it split by team, if that is how it will be played or scored."""
        if self.agents_per_env == 1 and not self.rival:
            self._choose_team(batch)
        is_scored_apart = self.team is not None and not self.rival
        if not batch.teams and (is_scored_apart or isinstance(self.architecture, Lineup)):
            batch = by_team(batch)
        self.architecture, weights = fitted_to_play(
            self.name,
            self.architecture,
            self.version.weights,
            batch,
            self.trained.pop(self.name, None),
        )
        scales = self.version.scales  # a shared policy may have become each team's
        scales *= len(each_network(self.architecture)) if len(scales) == 1 else 1
        self.version = self.version._replace(weights=weights, scales=scales)
        if rival := self.rival:
            net, weights = fitted_to_play(
                rival.name,
                rival.architecture,
                rival.weights,
                batch,
                self.trained.pop(rival.name, None),
            )
            self.rival = rival._replace(architecture=net, weights=weights)
        return batch

    def _choose_team(self, batch: EnvBatch) -> None:
        """An env's only agent gets the policy of `team`, or else the first that fits."""
        net, team, self.team = self.architecture, self.team, None
        names = net.names if isinstance(net, Lineup) else ("0",)
        numbers = range(len(names)) if team is None else [number_of(team, names)]
        if not isinstance(net, Lineup):
            return
        weights, refusals = each_weights(net, self.version.weights), []
        for number in numbers:
            name = f"{self.name} (team {names[number]})"
            try:
                self.architecture, own = fitted_to_play(
                    name, net.teams[number], weights[number], batch, self.trained.get(self.name)
                )
            except BadInput as refusal:
                refusals.append(refusal)
                continue
            scales = self.version.scales[number : number + 1]
            self.name, self.version = name, self.version._replace(weights=own, scales=scales)
            return
        raise refusals[0]

    def seating(self, batch: EnvBatch, first_seed: int = 0) -> Seating | None:
        """A rival plays every game. The seats go round with the envs, and so with their seeds."""
        if not self.rival:
            return None
        seating = Seating(batch, segment_shape(batch, self.architecture), self.rival.architecture)
        seating.set_opponent(1, self.rival.weights)
        seating.upcoming[:], seating.greedy = 1, self.rival.greedy
        names = [team.name for team in seating.teams]
        seating.first_team = (number_of(self.team or 0, names) + first_seed) % len(names)
        seating.seat_first_games()
        return seating

    def start(
        self, batch: EnvBatch, seating: Seating | None = None, first_seed: int | None = None
    ) -> Collector:
        """With a `first_seed`, each env's first episode follows from a seed of its own."""
        shape = segment_shape(batch, self.architecture)
        seating = seating or self.seating(batch, first_seed or 0)
        experts = self._expert_seats if shape.has_expert else ()
        carried, make = open_collectors(
            batch, shape, seating, greedy=self.greedy, expert_plays=experts, skill=self.skill
        )
        if first_seed is not None:
            carried.draw_by_episode(first_seed)
        collector = make(bindings.ALL_BUFFERS)
        if first_seed is None:
            announce(f"playing {self.name}")
            batch.start()
        else:
            bindings.enter_phase(f"playing {self.name}")
            batch.envs.start_from(first_seed)
        return collector


def with_env(config: Config, values: dict[str, object]) -> Config:
    """These parameters hold over the config's own, its schedule and its sets' levels."""
    sets = dict(config.task_sets)
    for name, each in sets.items() if values.get("levels") else ():
        source = "procedural" if each.source.startswith("file:") else each.source
        own = {key: value for key, value in each.env.items() if key != "levels"}
        scored = name in config.scored_sets
        sets[name] = dataclasses.replace(each, source=source, env=own, scored=scored)
    schedule = {key: ends for key, ends in config.schedule.items() if key not in values}
    return dataclasses.replace(config, env=config.env | values, schedule=schedule, task_sets=sets)
