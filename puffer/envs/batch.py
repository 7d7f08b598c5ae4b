"""Building one rank's envs, of whichever kind a Config names."""

import contextlib
import functools
import math
from typing import NamedTuple

from puffer._core import bindings
from puffer.config.defaults import POOL_SHARE, TEAMS_POOL_SHARE, Sizes, acting_place
from puffer.config.schema import Config
from puffer.envs.cpu import start_pool
from puffer.envs.tasks.dealer import Dealer
from puffer.envs.tasks.plan import plan_blocks
from puffer.envs.vector.interface import BOX
from puffer.envs.vector.library import EnvLibrary
from puffer.envs.vector.native import NativeEnvs
from puffer.envs.vector.protocol import Envs
from puffer.envs.vector.roles import Team, are_alike
from puffer.envs.vector.spaces import Spaces
from puffer.envs.vector.teacher import Teacher, teacher_named
from puffer.errors import BadInput
from puffer.ranks import ALONE, Ranks
from puffer.report.formats import several
from puffer.report.log import announce


class EnvBatch(NamedTuple):
    config: Config  # with the env's extent, its size, and what goes by its spaces settled
    ranks: Ranks
    pool: bindings.Pool
    envs: Envs
    dealer: Dealer | None
    teams: tuple["EnvBatch", ...] = ()  # if each has a policy; see puffer/teams
    team: Team | None = None  # whose rows these are, in one of those

    @property
    def by_policy(self) -> tuple["EnvBatch", ...]:
        return self.teams or (self,)

    @property
    def policy_spaces(self) -> list[Spaces]:
        return [each.envs.spaces for each in self.by_policy]

    @property
    def team_names(self) -> list[str]:
        return [each.team.name for each in self.teams if each.team]

    def start(self, first_stream: int = 0) -> None:
        if self.dealer:
            self.dealer.refill(self.envs.layout.blocks_of(bindings.ALL_BUFFERS))
        self.envs.start(self.config.base.seed, first_stream)

    def level_digests(self, of_eval: bool = True) -> dict[str, str]:
        """By the pattern of their files."""
        config, env = self.config, self.config.definition
        if not (isinstance(env, EnvLibrary) and env.core.reads_levels):
            return {}
        named = {config.levels_of(name): each.env for name, each in config.task_sets.items()}
        named = named or {config.levels_of(""): {}}
        if of_eval and config.eval.interval:
            named.setdefault(config.eval.env.get("levels", ""), config.eval.env)
        return {p: env.read_levels(p, config.env | own).digest for p, own in named.items() if p}

    def close(self) -> None:
        if self.dealer:
            self.dealer.close()
        with contextlib.suppress(RuntimeError):  # a stalled collector is still inside them
            self.envs.close()


def open_envs(
    config: Config,
    ranks: Ranks = ALONE,
    recording: bool = False,
    pool: bindings.Pool | None = None,
    teacher: Teacher | None = None,
) -> EnvBatch:
    """A `teacher` takes the place of the one that train.imitate names."""
    if not teacher and config.train.imitates_expert and config.train.imitate != "expert":
        teacher = teacher_named(str(config.train.imitate), "train.imitate")
    announce("starting the worker threads")
    pool = pool or start_pool(config.vec.num_threads or ranks.cpus)
    announce(f"allocating {several(config.vec.total_agents, 'agent')} of {config.definition.name}")
    total = config.vec.total_agents // config.definition.agents_per_env(config.env)
    count, left_over = divmod(total, ranks.size)
    if left_over:
        raise BadInput(
            f"vec.total_agents gives {total} envs, which {ranks.size} ranks cannot share equally"
        )
    if not isinstance(config.definition, EnvLibrary):
        envs: Envs = _python_envs(config, count, ranks, pool.threads, recording, teacher)
        config = config.with_settings({"vec.total_agents": envs.layout.rows * ranks.size})
        return _fitted(EnvBatch(config, ranks, pool, envs, None))
    if config.train.imitates_expert and not (teacher or config.definition.core.has_expert):
        how = (
            "it a method `expert`"
            if config.definition.source.is_class
            else "PUF_ENV an .expert function"
        )
        raise BadInput(f"{config.definition.name} has no expert: give {how}")
    if not config.train.obey_masks:
        raise BadInput("train.obey_masks = false needs a Python env")
    config, blocks, dealer = plan_blocks(config, config.definition, count, ranks)
    # With the reset in a step of its own, a recording shows the last state of each episode.
    autoreset = "next_step" if recording else "same_step"
    # One buffer steps while a device decides for the other. More would only shrink its batches.
    is_on_cpu = acting_place(config, blocks[0][0].spaces.obs_parts).device == "cpu"
    buffers = _buffers(config, len(blocks), pool.threads if is_on_cpu else min(pool.threads, 2))
    envs = NativeEnvs(blocks, pool, buffers, autoreset, teacher)
    if dealer:
        queues = dealer.queues
        envs.core.set_queues(queues.counts, queues.waiting, queues.running, queues.finished)
    return _fitted(EnvBatch(config, ranks, pool, envs, dealer))


def is_two_player_game(batch: EnvBatch) -> bool:
    """By the env's own declaration: it names a winner, and its two agents are no allies."""
    env, envs = batch.config.definition, batch.envs
    names_winner = isinstance(env, EnvLibrary) and env.core.names_winner
    return names_winner and envs.layout.agents == 2 and len(set(envs.teams)) != 1


def _fitted(batch: EnvBatch) -> EnvBatch:
    config, envs = batch.config, batch.envs
    if config.selfplay.enabled is None:
        config = config.with_settings({"selfplay.enabled": is_two_player_game(batch)})
    if config.policy.sharing == "auto":
        config = config.with_settings(
            {"policy.sharing": "all" if are_alike(envs.roles) else "team"}
        )
    is_shared = config.policy.sharing == "all"
    if config.selfplay.pool_share is None:
        share = POOL_SHARE if is_shared else TEAMS_POOL_SHARE
        config = config.with_settings({"selfplay.pool_share": share})
    spaces = [envs.spaces] if is_shared or not envs.roles else [x.spaces for x in envs.roles]
    has_only_boxes = all(set(each.action_kinds) == {BOX} for each in spaces)
    keys = {key for view in envs.spaces.views for x in view.observation for key in x.path[:1]}
    has_goals = keys >= {"achieved_goal", "desired_goal"} and not envs.is_native
    boxes = has_only_boxes * len(spaces[0].action_kinds)
    numbers = max(len(each.action_kinds) - len(each.choice_sizes) for each in spaces)
    sizes = Sizes(max(x.obs_size for x in spaces), boxes, has_goals, numbers)
    return batch._replace(config=config.algorithm.by_spaces(config, sizes))


def _python_envs(
    config: Config, count: int, ranks: Ranks, threads: int, recording: bool, teacher: Teacher | None
) -> Envs:
    from puffer.envs.python.batch import BatchOptions, PythonEnvs
    from puffer.envs.python.definitions import PythonDefinition

    assert isinstance(config.definition, PythonDefinition)
    if config.task_sets or config.base.trace_episodes:
        raise BadInput("task sets and base.trace_episodes need a C env")
    options = BatchOptions(
        envs=count,
        threads=threads,
        buffers=functools.partial(_buffers, config),
        seed=config.base.seed,
        rank=ranks.rank,
        stall_timeout=config.base.stall_timeout,
        policy=config.policy,
        recording=recording,
        asks_expert=config.train.imitates_expert,
        obeys_masks=config.train.obey_masks,
        schedule=config.schedule,
        horizon=config.train.horizon,
        teacher=teacher,
    )
    return PythonEnvs(config.definition, config.env, options)


def _buffers(config: Config, blocks: int, usual: int) -> int:
    buffers, settings = config.vec.num_buffers or usual, config.collector
    if settings.mode != "window":
        return buffers
    if settings.capacity and settings.capacity < blocks:
        raise BadInput(f"collector.capacity must hold a batch: at least {blocks} segments")
    # A buffer's segments are collected together, so it may have no more than may be in flight.
    return max(buffers, math.ceil(blocks / (settings.max_in_flight or blocks)))
