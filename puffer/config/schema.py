"""Every setting, with its type, range, default and help. INI files and flags derive from these.

A setting that may be `auto`, and whose type has no None, is filled in by defaults.py.
"""

import dataclasses
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from puffer.config.build import Build
from puffer.config.entries import Entry
from puffer.config.parameters import BUFFERS, MOST_SIMULATIONS, SEED, THREADS, Parameter
from puffer.errors import BadInput

ENV_KEYS = ("base.env", "base.env_name")  # either names the env; the second is PufferLib's
BUILT_IN_ALGORITHMS = ("ppo", "sac")
BUILT_IN_NETWORKS = ("mlp", "mingru", "lstm")
ENCODERS = ("linear", "grid", "conv", "embedding", "set")


def _field(parameter: Parameter) -> Any:
    return field(default=parameter.default, metadata={"parameter": parameter})


def _whole(default: int | None, low: int, high: float, help: str, unset: str = "") -> Any:
    return _field(Parameter(int, default, help, low, high, unset=unset))


def _real(default: float | None, low: float, high: float, help: str, unset: str = "") -> Any:
    return _field(Parameter(float, default, help, low, high, unset=unset))


def _flag(default: bool | None, help: str) -> Any:
    return _field(Parameter(bool, default, help, unset="auto" if default is None else ""))


def _text(default: str | None, help: str) -> Any:
    return _field(Parameter(str, default, help, unset="none" if default is None else ""))


def _sizes(high: int, help: str) -> Any:
    return _field(Parameter(tuple, None, help, 1, high, unset="auto"))


def _choice(*choices: str, help: str) -> Any:
    """The first is the default."""
    return _field(Parameter(str, choices[0], help, choices=choices))


@dataclass(frozen=True)
class BaseSettings:
    env: str = _text("breakout", "a bundled env, a path to one, or KIND:NAME")
    seed: int = _field(SEED)
    load_model_path: str | None = _text(None, "start from these weights: a file, a run, or latest")
    checkpoint_interval: int = _whole(1000, 1, math.inf, "epochs between checkpoints")
    checkpoint_seconds: float = _real(60.0, 0, 60, "the longest time between checkpoints")
    keep_checkpoints: int = _whole(3, 2, 10**6, "how many of the newest checkpoints are kept")
    log_interval: int | None = _whole(None, 1, 2**62, "steps between rows of metrics", "auto")
    stall_timeout: float = _real(120.0, 0.2, 10**6, "seconds without progress that end the run")
    trace_episodes: bool = _flag(False, "write each episode to episodes.jsonl")
    raylib: str | None = _text(None, "raylib's folder, for an env written for PufferLib")
    tensorboard: bool = _flag(False, "also log to TensorBoard, in the run's folder")
    wandb: bool = _flag(False, "also log to Weights & Biases")
    wandb_project: str = _text("puffer", "the Weights & Biases project")
    wandb_group: str | None = _text(None, "the Weights & Biases group")
    tag: str | None = _text(None, "a label for the run")


@dataclass(frozen=True)
class VecSettings:
    total_agents: int = _whole(None, 1, math.inf, "agents over all envs and ranks", "auto")
    num_buffers: int | None = _field(BUFFERS)
    num_threads: int | None = _field(THREADS)
    min_blocks: int | None = _whole(
        None, 1, 2**20, "of C envs, for threads to share; auto is 16, or 4 in window mode", "auto"
    )


@dataclass(frozen=True)
class PolicySettings:
    network: str = _text("mlp", "mlp, mingru, lstm, or module:Class")
    hidden_size: int = _whole(None, 1, 2**20, "units in a hidden layer", "auto")
    num_layers: int = _whole(None, 1, 1024, "hidden layers in the trunk", "auto")
    arguments: str | None = _text(None, "for a network of your own, as heads=4, act='gelu'")
    encoder: str = _choice(
        "auto", *ENCODERS, help="the first layers; auto goes by each part's shape"
    )
    encoders: str | None = _text(None, "for single parts, as camera:conv, things:set")
    set_size: int = _whole(32, 1, 4096, "features of each thing in a set")
    attention: bool = _flag(None, "a set's things are related and weighed; auto is with a teacher")
    set_slots: int = _whole(64, 1, 2**16, "the most things in a Gymnasium Sequence")
    picks: str = _choice(
        "auto", "declared", "none", help="choices scored by rows or cells; auto also finds them"
    )
    grid_channels: int = _whole(8, 1, 256, "features of each cell in a grid")
    grid_blocks: int | None = _whole(None, 0, 32, "each lets a cell see one further", "auto")
    conv_channels: tuple[int, ...] | None = _sizes(
        4096, "of each convolution; auto is 16,32, and more if large"
    )
    conv_kernels: tuple[int, ...] | None = _sizes(
        64, "one, or one each; auto goes by the picture's size"
    )
    conv_strides: tuple[int, ...] | None = _sizes(
        64, "one, or one each; auto shrinks a large picture"
    )
    conv_padding: bool = _flag(False, "zeros around each picture keep its size")
    conv_blocks: int = _whole(0, 0, 16, "residual blocks after each convolution")
    conv_layout: str = _choice("auto", "channels_first", "channels_last", help="of the observation")
    embedding_size: int = _whole(8, 1, 4096, "features for each id")
    activation: str = _choice(
        "auto",
        "relu",
        "tanh",
        "gelu",
        help="auto is relu, but gelu before an lstm and none before a mingru",
    )
    layer_norm: bool = _flag(None, "normalize each hidden layer; auto does")
    critic: str = _choice(
        "auto",
        "shared",
        "separate",
        help="its trunk; auto is separate for box actions, or inputs of its own",
    )
    critic_only_inputs: int = _whole(
        0, 0, 2**24, "the observation's last elements, hidden from the actor"
    )
    scale_actions: bool = _flag(True, "the policy's -1 to 1 spans the action box")
    action_repeat: int = _whole(1, 1, 1024, "steps of the env for which each action is held")
    sharing: str = _choice(
        "auto", "all", "team", help="who shares a policy; auto is team if their spaces differ"
    )

    @property
    def is_built_in(self) -> bool:
        """It has a list of layers, and so runs in C."""
        return self.network in BUILT_IN_NETWORKS

    @property
    def encoder_of_part(self) -> dict[str, str]:
        named = {}
        for item in filter(str.strip, (self.encoders or "").split(",")):
            name, _, kind = (each.strip() for each in item.rpartition(":"))
            if not name or name in named or kind.lower() not in ENCODERS:
                raise BadInput(
                    "policy.encoders must read like camera:conv, things:set, with each part once "
                    f"and one of {', '.join(ENCODERS)}; not {item.strip()[:200]!r}"
                )
            named[name] = kind.lower()
        return named


def is_expert(teacher: str | None) -> bool:
    """The env's own, or a function. Any other teacher is a recording."""
    is_function = re.match(r"(?!minari:)[\w.]+:[\w.]+(\(|$)", teacher or "")
    return teacher == "expert" or bool(is_function and not str(teacher).lower().endswith(".npz"))


@dataclass(frozen=True)
class TrainSettings:
    algorithm: str = _text("ppo", "ppo; sac, where steps are dear; or module:Class")
    losses: str | None = _text(None, "of your own, beside PPO's, as module:Class, module:Other")
    total_timesteps: int = _whole(10_000_000, 1, 2**62, "agent steps to learn from")
    minutes: float | None = _real(
        None, 0.001, 10**7, "of wall clock to train for, in place of those steps", "none"
    )
    revisions: str | None = _text(None, "STEP:BUDGET, ...: how the clock moved a run's budget")
    stop_score: float | None = _real(
        None, -math.inf, math.inf, "stop once 100 whole episodes average this", "none"
    )
    judge: bool = _flag(True, "play at the end, to deliver the best policy and to compare it")
    backend: str = _choice("auto", "native", "torch", help="the learner; auto prefers native")
    collector: str = _choice("auto", "fused", "stepped", help="auto prefers fused")
    precision: str = _choice(
        "auto", "float32", "bfloat16", help="of matrix products; auto takes the faster"
    )
    device: str = _text("cpu", "where the policy learns: cpu, cuda, cuda:1, mps...")
    acting_device: str | None = _field(
        Parameter(str, None, "where it acts; auto is the CPU for a small network", unset="auto")
    )
    cuda_graphs: bool = _flag(True, "on a GPU, replay acting and learning from CUDA graphs")
    torch_threads: int = _whole(1, 1, 1024, "torch's own threads, which use OpenMP")
    horizon: int = _whole(None, 1, 2**24, "steps of each agent in a rollout", "auto")
    minibatch_size: int = _whole(
        None, 1, 2**62, "samples in a gradient step, over all ranks", "auto"
    )
    replay_ratio: float = _real(
        None, 1e-6, 10**4, "passes over a rollout; may be fractional", "auto"
    )
    optimizer: str = _choice("auto", "muon", "adam", help="muon leaves vectors to adam")
    learning_rate: float = _real(None, 0, 100, "at the start", "auto")
    anneal_lr: bool = _flag(True, "lower the learning rate over the run's last 70%")
    min_lr_ratio: float = _real(0.0, 0, 1, "the share of the learning rate left at the end")
    momentum: float = _real(None, 0, 0.999999, "muon's momentum, and adam's beta1", "auto")
    beta2: float = _real(0.999, 0, 0.999999, "adam's beta2")
    eps: float = _real(1e-8, 1e-30, 1, "adam's epsilon")
    max_grad_norm: float | None = _real(0.5, 1e-12, 1e30, "bounds the gradient's norm", "none")
    gamma: float = _real(None, 0, 1, "the discount", "auto")
    gae_lambda: float | None = _real(
        None, 0, 1, "GAE's lambda; auto goes by when reward is paid", "auto"
    )
    clip_coef: float = _real(0.2, 0, 1e30, "how far the policy's ratio may move from 1")
    target_kl: float | None = _real(None, 0, 1e30, "ends an update that has moved this far", "none")
    max_kl: float = _real(
        None, 0, 1e30, "the rate falls while updates move further than this; 0 is no limit", "auto"
    )
    warm_start_kl: float | None = _real(
        0.002, 0, 1e30, "loaded weights learn slowly enough to move about this far", "none"
    )
    vf_coef: float = _real(0.5, 0, 1e30, "the weight of the value loss")
    vf_clip_coef: float | None = _real(None, 0, 1e30, "how far a value may move", "none")
    ent_coef: float | None = _real(
        None, 0, 1e30, "the weight of the entropy bonus, at the start; auto steers it", "auto"
    )
    anneal_ent_coef: bool = _flag(False, "lower the entropy bonus along a cosine")
    min_ent_coef_ratio: float = _real(0.0, 0, 1, "the share of the entropy bonus left at the end")
    steer_boxes: bool = _flag(
        True, "keep a box's mean inside it, and its noise under a falling bound"
    )
    normalize_advantages: bool = _flag(True, "give each rollout's advantages mean 0 and std 1")
    normalize_obs: bool | None = _flag(
        None, "by running statistics; auto does unless the env has scaled them"
    )
    normalize_rewards: bool = _flag(
        None, "by their running size, after any scale and clip; auto does"
    )
    reward_scale: float = _real(1.0, 0, 1e30, "multiplies rewards for learning; logs stay raw")
    reward_clip: float | None = _real(None, 0, 1e30, "bounds the scaled rewards", "none")
    exploration: float | None = _real(
        None,
        0,
        100,
        "the weight of a bonus for new observations; auto ends once reward comes",
        "auto",
    )
    obey_masks: bool = _flag(True, "choose only what a Python env's mask allows")
    simulations: int = _whole(
        0, 0, MOST_SIMULATIONS, "of a search that plays, and teaches; 0 is off"
    )
    imitate: str | None = _text(None, "a teacher: expert, module:function, FILE.npz or minari:ID")
    imitate_share: float = _real(
        0.3, 0, 1, "the share of the run before reward starts to take over"
    )
    imitate_coef: float = _real(
        0.01, 0, 1, "the teacher's weight falls to this; at 0.01 or less, it then leaves"
    )

    @property
    def budgets(self) -> dict[int, int]:
        """By the step from which each holds."""
        pairs = (each.split(":") for each in (self.revisions or "").split(",") if each)
        return {0: self.total_timesteps} | {int(step): int(budget) for step, budget in pairs}

    @property
    def imitates_expert(self) -> bool:
        return is_expert(self.imitate)

    @property
    def only_copies(self) -> bool:
        return bool(self.imitate) and self.imitate_share >= 1

    @property
    def has_own_algorithm(self) -> bool:
        return self.algorithm not in BUILT_IN_ALGORITHMS


@dataclass(frozen=True)
class SacSettings:
    buffer_size: int = _whole(None, 1, 2**40, "the newest transitions, to learn from", "auto")
    batch_size: int = _whole(128, 1, 2**20, "transitions in an update")
    critic_size: int = _whole(None, 1, 8192, "the width of each critic", "auto")
    critic_layers: int = _whole(None, 1, 64, "the hidden layers of each critic", "auto")
    updates_per_step: float = _real(None, 1e-6, 1000, "auto is 2, and fewer in a long run", "auto")
    actor_interval: int = _whole(2, 1, 1000, "updates for each one in which the policy steps too")
    return_steps: int = _whole(None, 1, 1000, "of reward, before the critics take over", "auto")
    tau: float = _real(0.01, 1e-9, 1, "how far the target critics follow, in an update")
    learning_starts: int = _whole(None, 0, 2**62, "steps before the first update", "auto")
    target_entropy: float = _real(
        -1.0, -8, 0.6, "the temperature comes to aim at this, in each dimension"
    )
    hindsight: int = _whole(
        None, 0, 64, "copies of a step with other goals; auto is 4 in a goal env", "auto"
    )


@dataclass(frozen=True)
class CollectorSettings:
    mode: str = _choice("sync", "fixed_lag", "window", help="how collecting overlaps learning")
    max_staleness: int = _whole(1, 0, 1000, "how many weight versions old experience may be")
    capacity: int | None = _whole(
        None, 1, 2**40, "window: segments queued or being collected", "auto"
    )
    max_in_flight: int | None = _whole(None, 1, 2**40, "window: segments being collected", "auto")
    sample_freshest_first: bool = _flag(True, "window: learn from the newest segments first")
    correct_staleness: bool = _flag(True, "weight stale experience by importance (decoupled PPO)")
    importance_cap: float = _real(2.0, 1, 1e30, "bounds those weights")


@dataclass(frozen=True)
class EvalSettings:
    interval: int | None = _whole(None, 1, 2**62, "steps between evaluations", "none")
    episodes: int = _whole(64, 1, 10**9, "in each")
    greedy: bool = _flag(False, "take the likeliest action")
    simulations: int = _whole(0, 0, MOST_SIMULATIONS, "of a search for each move; 0 is none")
    env: dict[str, Any] = field(default_factory=dict)  # what differs from [env]


@dataclass(frozen=True)
class SelfPlaySettings:
    enabled: bool | None = _flag(
        None, "play and rate earlier versions; auto does if an env of two agents names a winner"
    )
    pool_size: int = _whole(8, 1, 10**6, "earlier versions that are kept")
    snapshot_interval: int | None = _whole(
        None, 1, 2**62, "steps between additions to the pool; auto is 1/32 of the run", "auto"
    )
    pool_share: float = _real(
        None,
        0,
        1,
        "the share of games against the pool; auto is 0.25, or 0.75 between teams",
        "auto",
    )
    teams: tuple[int, ...] | None = _field(
        Parameter(
            tuple, None, "each agent's, as in 0,0,1,1; auto asks the env", 0, 255, unset="auto"
        )
    )


@dataclass(frozen=True)
class TasksSettings:
    normal_pool_min_examples: int = _whole(0, 0, 2**62, "parked tasks return below this many")
    min_episodes: int = _whole(8, 1, 2**31, "episodes of a task before it is judged")
    retest_fraction: float = _real(0.05, 0, 1, "the share of parked tasks dealt in each epoch")


@dataclass(frozen=True)
class TaskSetSettings:
    source: str = _text("", "seeds:A..B, file:GLOB, procedural, or python:module:function")
    weight: float = _real(1.0, 0, 1e12, "the set's share of the steps")
    scored: bool | None = _flag(None, "it counts in env/score; auto does unless it changes the env")
    max_epochs: int | None = _whole(None, 1, 2**62, "passes over a finite source", "none")
    easy_threshold: float | None = _real(None, 0, 1, "park tasks at or above this perf", "none")
    hard_threshold: float | None = _real(None, 0, 1, "park tasks at or below this perf", "none")
    env: dict[str, Any] = field(default_factory=dict)  # what differs from [env]


SECTIONS: dict[str, type] = {
    "base": BaseSettings,
    "vec": VecSettings,
    "policy": PolicySettings,
    "train": TrainSettings,
    "sac": SacSettings,
    "collector": CollectorSettings,
    "tasks": TasksSettings,
    "eval": EvalSettings,
    "selfplay": SelfPlaySettings,
}


def parameters_of(section: type) -> dict[str, Parameter]:
    return {f.name: f.metadata["parameter"] for f in dataclasses.fields(section) if f.metadata}


PARAMETERS = {
    f"{name}.{key}": parameter
    for name, section in SECTIONS.items()
    for key, parameter in parameters_of(section).items()
}


class Compiled(Protocol):
    """How an env that the core steps was built."""

    @property
    def build(self) -> Build: ...
    @property
    def own_files(self) -> Mapping[Path, bytes]: ...
    @property
    def style(self) -> int: ...
    @property
    def raylib(self) -> Path | None: ...


class EnvDefinition(Protocol):
    """What the configuration needs to know of an env."""

    name: str
    reference: str  # finds the env again from any working directory
    ini: Path | None
    parameters: dict[str, Parameter]
    aliases: dict[str, str]
    open_parameters: bool  # it takes undeclared ones too
    takes_time_limit: bool  # env.max_steps can set one; known once an env has been made
    models: tuple[str, ...]  # the bundled ones, if its `xml_file` names a MuJoCo model
    reports_scores: bool | None  # in info["episode"]; None until its play has shown

    @property
    def binary(self) -> Compiled | None: ...

    @property
    def is_own_vector(self) -> bool:
        """A user's function makes all the envs at once, and each may differ from the next."""

    def check(self, given: Mapping[str, object]) -> dict[str, Any]: ...

    def agents_per_env(self, given: Mapping[str, object]) -> int: ...

    def is_light(self, values: Mapping[str, Any]) -> bool: ...


@dataclass(frozen=True)
class Config:
    algorithm: Any  # the class that train.algorithm names, which has the methods of Defaults
    definition: EnvDefinition
    env: dict[str, Any]
    base: BaseSettings
    vec: VecSettings
    policy: PolicySettings
    train: TrainSettings
    sac: SacSettings
    collector: CollectorSettings
    tasks: TasksSettings
    eval: EvalSettings
    selfplay: SelfPlaySettings
    schedule: dict[str, tuple[Any, Any]]  # an env parameter's first and last values
    task_sets: dict[str, TaskSetSettings]
    sweep: tuple[Entry, ...]  # unchecked: only `puffer sweep` reads them
    env_defaults: dict[str, Any] | None = None  # a C env's own, when the run began
    guessed: frozenset[str] = frozenset()  # keys that await a measurement for train.minutes

    @property
    def last_scheduled(self) -> dict[str, Any]:
        """The env's scheduled parameters, as they stand at the end of the run."""
        return {key: last for key, (_, last) in self.schedule.items()}

    @property
    def tasks_may_run_out(self) -> bool:
        return self.has_live_tasks or any(each.max_epochs for each in self.task_sets.values())

    @property
    def has_live_tasks(self) -> bool:
        return any(each.source.startswith("python:") for each in self.task_sets.values())

    @property
    def scored_sets(self) -> list[str]:
        """A set with parameters of its own is another env, and counts only where all are so."""
        sets = {name: each for name, each in self.task_sets.items() if each.weight}
        is_own = {name: each.env.items() <= self.env.items() for name, each in sets.items()}
        chosen = [n for n, s in sets.items() if (is_own[n] if s.scored is None else s.scored)]
        return chosen or [n for n, s in sets.items() if s.scored is None] or list(sets)

    def levels_of(self, name: str) -> str:
        """The pattern of the level files that a task set plays, or without one the env; if any."""
        own = self.task_sets.get(name, TaskSetSettings())
        if own.source.startswith("file:"):
            return own.source.removeprefix("file:")
        return str((self.env | own.env).get("levels") or "")

    def with_settings(self, settings: Mapping[str, object]) -> "Config":
        """Takes keys such as "train.horizon", and does not check their values."""
        config = self
        for key, value in settings.items():
            name, _, own = key.partition(".")
            section: Any = dataclasses.replace(getattr(config, name), **{own: value})
            config = dataclasses.replace(config, **{name: section})
        return config

    def sections(self) -> dict[str, Any]:
        named = {name: getattr(self, name) for name in SECTIONS}
        return named | {f"tasks.{name}": task_set for name, task_set in self.task_sets.items()}
