"""An env's teams, and each team's rows as a batch of their own."""

import itertools
import math
from typing import cast

import numpy as np

from puffer.config.schema import Config
from puffer.envs.batch import EnvBatch
from puffer.envs.vector.protocol import Envs
from puffer.envs.vector.roles import Role, Team, are_alike
from puffer.envs.vector.rows import Layout, Rows
from puffer.errors import BadInput

MAX_TEAMS = 256
MOST_NAMES = 4  # that a team's own may join, as alice+bob


def teams_of(config: Config, envs: Envs) -> list[Team]:
    """An env that names no teams, or one for all, has a team for each agent."""
    agents, given = envs.layout.agents, config.selfplay.teams
    if agents < 2:
        advice = ": give --selfplay.enabled=false to train it so" if config.selfplay.enabled else ""
        raise BadInput(f"{envs.name} has one agent with these settings, and no opponent{advice}")
    if given and (len(given) != agents or len(set(given)) < 2):
        raise BadInput(
            f"selfplay.teams must put the {agents} agents of {envs.name} in two or more teams"
        )
    declared = envs.teams if len(set(envs.teams)) > 1 else range(agents)
    distinct, numbers = np.unique(given or declared, return_inverse=True)
    if len(distinct) > MAX_TEAMS:
        raise BadInput(
            f"there can be at most {MAX_TEAMS} teams: group the agents with selfplay.teams"
        )
    whole = Role.whole("", envs.spaces)
    roles, teams = envs.roles or [whole] * agents, []
    for number in range(len(distinct)):
        own = np.flatnonzero(numbers == number).tolist()
        first, is_apart = roles[own[0]], config.policy.sharing != "all"
        if is_apart and not are_alike([roles[agent] for agent in own]):
            raise BadInput(
                f"selfplay.teams puts agents with unlike spaces in team {number}, "
                "which needs policy.sharing = all"
            )
        names = dict.fromkeys(roles[agent].name for agent in own)
        namesakes = [agent for agent, role in enumerate(roles) if role.name in names]
        name = (
            "+".join(names)
            if all(names) and namesakes == own and len(names) <= MOST_NAMES
            else str(number)
        )
        teams.append(Team(name, tuple(own), first if is_apart else whole))
    return teams


def by_team(batch: EnvBatch) -> EnvBatch:
    """Before the envs start. A team has its share of the agents, and of a minibatch."""
    config, batches = batch.config, []
    for team in teams_of(config, batch.envs):
        share = len(team.agents) / batch.envs.layout.agents
        own = {
            "vec.total_agents": round(share * config.vec.total_agents),
            "train.minibatch_size": math.ceil(share * (config.train.minibatch_size or 0)),
        }
        envs = cast(Envs, TeamEnvs(batch.envs, team))
        batches.append(
            EnvBatch(config.with_settings(own), batch.ranks, batch.pool, envs, None, team=team)
        )
    return batch._replace(teams=tuple(batches))


def by_policy(batch: EnvBatch) -> EnvBatch:
    """Split as policy.sharing says."""
    return batch if batch.config.policy.sharing == "all" else by_team(batch)


def gather_rows(batch: EnvBatch) -> None:
    """Brings each team's up to date, outside a collector."""
    for team, buffer in itertools.product(batch.teams, range(batch.envs.layout.buffers)):
        cast(TeamEnvs, team.envs).gather(buffer)


def _index(numbers: tuple[int, ...] | np.ndarray) -> slice | np.ndarray:
    """A slice copies nothing."""
    is_run = len(numbers) and (np.diff(numbers) == 1).all()
    return slice(numbers[0], numbers[-1] + 1) if is_run else np.array(numbers, int)


class TeamEnvs:
    """As much of `Envs` as a collector's turn and a learner need. Its blocks and buffers are the
    whole batch's, and threads may use different buffers at once."""

    def __init__(self, whole: Envs, team: Team) -> None:
        self._whole, self.team, self.spaces = whole, team, team.role.spaces
        self.name, self.is_native, self.agents_wait = whole.name, whole.is_native, whole.agents_wait
        self.teacher, self.repeat = whole.teacher, 1
        self.layout = Layout(
            whole.layout.block_envs.tolist(), len(team.agents), whole.layout.buffers
        )
        self.rows = Rows.allocate(self.layout.rows, self.spaces)
        self._agents, self._dims = _index(team.agents), _index(team.role.dims)
        self._choices = _index(team.role.mask_columns(whole.spaces))
        self._logs, buffers = whole.agent_logs(), range(whole.layout.buffers)
        self._by_env = [[_by_env(envs, each) for envs in (whole, self)] for each in buffers]
        self._experts: dict[int, np.ndarray] = {}  # by buffer

    @property
    def shortest_limit(self) -> int:
        return self._whole.shortest_limit

    def spread_phases(self, horizon: int) -> None:
        self._whole.spread_phases(horizon)

    def gather(self, buffer: int, experts: np.ndarray | None = None) -> None:
        """Takes what the last step left, and the whole's expert actions [envs, agents, dims]."""
        (theirs, ours), agents = self._by_env[buffer], self._agents
        if experts is not None:
            self._experts[buffer] = experts
        for field in "rewards", "terminated", "truncated", "active":
            getattr(ours, field)[:] = getattr(theirs, field)[:, agents]
        for prefix in ("", "final_") if ours.truncated.any() else ("",):
            if ours.masks.size:
                masks = getattr(theirs, f"{prefix}masks")[:, agents]
                getattr(ours, f"{prefix}masks")[:] = masks[:, :, self._choices]
            into, given = getattr(ours, f"{prefix}obs"), getattr(theirs, f"{prefix}obs")[:, agents]
            for in_row, in_own, size in self.team.role.pieces:
                into[:, :, in_own : in_own + size] = given[:, :, in_row : in_row + size]

    def scatter(self, own: np.ndarray, actions: np.ndarray) -> None:
        """From its [rows, dims] into the whole's [envs, agents, dims]."""
        own, agents = own.reshape(len(actions), self.layout.agents, -1), self._agents
        is_scattered = not isinstance(agents, slice) and not isinstance(self._dims, slice)
        actions[:, np.c_[agents] if is_scattered else agents, self._dims] = own

    def ask_expert(self, buffer: int, actions: np.ndarray) -> None:
        """Gives what it last gathered, or else asks the whole."""
        if (given := self._experts.pop(buffer, None)) is None:
            rows, dims = self._by_env[buffer][0].active.shape, len(self._whole.spaces.action_sizes)
            given = np.empty((*rows, dims), np.float32)
            self._whole.ask_expert(buffer, given.reshape(-1, dims))
        actions[:] = given[:, self._agents][:, :, self._dims].reshape(actions.shape)

    def drain_logs(self, buffer: int, logs: np.ndarray) -> None:
        """After the whole's."""
        own = self.layout.blocks_of(buffer), self._agents
        logs[:] = self._logs[own].sum(axis=1)
        self._logs[own] = 0


def _by_env(envs: Envs | TeamEnvs, buffer: int) -> Rows:
    """Views of a buffer's rows as [envs, agents, ...], with observations in bytes."""
    rows = envs.rows.select(envs.layout.rows_of(buffer))
    leading = len(rows.active) // envs.layout.agents, envs.layout.agents
    seen = (each.reshape(*leading, -1).view(np.uint8) for each in rows[:2])
    return Rows(*seen, *(each.reshape(*leading, *each.shape[1:]) for each in rows[2:]))
