"""What SAC can train, and with what settings. docs/sac.md has these as a table."""

import dataclasses
import math
from collections.abc import Iterator

import numpy as np

from puffer.algorithms.base import Algorithm
from puffer.algorithms.sac.critics import Critics
from puffer.algorithms.sac.warm_start import earlier_run
from puffer.config.defaults import ENDLESS, MOMENTUM, WIDTH, Settling, Sizes, power_of_two
from puffer.config.schema import Config
from puffer.envs.vector.interface import ANGLE, BOX
from puffer.envs.vector.spaces import Spaces
from puffer.errors import BadInput
from puffer.policy.architecture import Architecture
from puffer.policy.layers import tensors_of
from puffer.policy.placement import state_size

FULL_RATE, FULL_RATE_STEPS = 2, 100_000  # the updates that a step earns, up to this budget
TENFOLD_SHARE = 0.25  # of its updates that a step earns, in a budget ten times as large
BUFFER, BUFFER_NUMBERS = 1_000_000, 1 << 27  # steps; and the most numbers that they see
WIDEST_POLICY, WIDEST_CRITIC = 128, 256
UNITS_FOR_A_BOX = 40  # in a critic, which must tell the values of all their blends apart
# Each step shakes the critics' values, and those of wide ones more. That must stay under what an
# action is worth, or a body only stands still until the rate has fallen.
MUON_RATE, WIDE_MUON_RATE, ADAM_RATE = 0.003, 0.002, 0.001
TENFOLD_RATE_SHARE = 0.5  # of Muon's, in a budget ten times as large
HINDSIGHT = 4
CHOICE_RETURN_STEPS = 3  # with boxes, several help some bodies and harm others
# At 0.99, a sprint that ends in a fall after 250 steps is worth more than a gait that lasts.
# Choices learn better with that.
BOX_GAMMA, CHOICE_GAMMA = 0.995, 0.99
CRITIC_COPIES = 16  # with moments, gradients, the target and a checkpoint
# About what learning from a step takes, up to an observation of this size.
STEP_SECONDS, SMALL_OBSERVATION = 5e-4, 64


def _tenfolds(config: Config) -> float:
    return max(math.log10(min(config.train.total_timesteps, ENDLESS) / FULL_RATE_STEPS), 0)


def _updates_per_step(config: Config) -> float:
    """A larger budget says that steps are cheaper."""
    usual = FULL_RATE * TENFOLD_SHARE ** _tenfolds(config)
    return config.sac.updates_per_step or float(f"{usual:.2g}")


def _learning_rate(config: Config, critic_size: int) -> float:
    if config.train.learning_rate is not None:
        return config.train.learning_rate
    if config.train.optimizer == "adam":
        return ADAM_RATE
    first = WIDE_MUON_RATE if critic_size >= WIDEST_CRITIC else MUON_RATE
    return float(f"{first * TENFOLD_RATE_SHARE ** _tenfolds(config):.2g}")


def _critic_shape(config: Config, sizes: Sizes, policy_width: int) -> tuple[int, int]:
    """Its width and its layers. Several boxes make it deeper than the policy, and then wider."""
    sac, layers = config.sac, config.policy.num_layers
    if not (sac.critic_size and sac.critic_layers) and (earlier := earlier_run(config)):
        width, layers = (earlier.settings[f"sac.critic_{x}"] for x in ("size", "layers"))
    else:
        width = power_of_two(UNITS_FOR_A_BOX * sizes.numbers, 1, WIDEST_CRITIC)
        width, layers = max(width, policy_width), layers + (width >= WIDEST_POLICY)
    return sac.critic_size or width, sac.critic_layers or layers


def refusal(what: str, advice: str = "use ppo") -> BadInput:
    return BadInput(f"train.algorithm = sac cannot train {what}: {advice}")


def _check_trainable(config: Config, net: Architecture) -> None:
    if net.dims_of(ANGLE):
        raise refusal("an action that has an angle")
    if net.dims_of(BOX) and not net.settings.scale_actions:
        raise refusal("with policy.scale_actions = false", "its actions always span the box")
    if not np.all(net.spans_box[net.dims_of(BOX)]):
        raise refusal("a box of actions without bounds", "give the env's action space some")
    if state_size(net, config.train):
        raise refusal(f"a recurrent network (policy.network = {net.settings.network})")
    if config.selfplay.enabled:
        raise refusal("by self-play (selfplay.enabled)")
    if config.policy.sharing == "team":
        raise refusal("a policy for each team (policy.sharing)")
    sac, steps = config.sac, config.train.total_timesteps
    if sac.learning_starts >= steps:
        raise BadInput(
            f"sac.learning_starts = {sac.learning_starts:,} leaves none of the {steps:,} steps"
        )
    if sac.buffer_size < sac.batch_size:
        raise BadInput(
            f"sac.buffer_size = {sac.buffer_size:,} cannot fill a batch of {sac.batch_size:,}"
        )
    if sac.hindsight and net.settings.action_repeat > 1:
        raise refusal(
            "in hindsight with policy.action_repeat", "give sac.hindsight = 0, or drop it"
        )


class SacDefaults(Algorithm):
    borrowed_keys = ("train.warm_start_kl",)  # `none` lifts the hold on loaded weights
    shown = ("sac/q",)

    @staticmethod
    def by_budget(settings: Settling, steps_singly: bool) -> None:
        steps = settings["train.total_timesteps"]
        size = min(steps, ENDLESS) / FULL_RATE_STEPS
        settings.offer("vec.total_agents", power_of_two(8 * math.sqrt(size), 4, 256))
        settings.offer("train.horizon", 8)
        settings.offer("train.momentum", MOMENTUM)
        settings.offer("train.gamma", None)  # these two wait for the spaces
        settings.offer("train.learning_rate", None)
        settings.offer("selfplay.enabled", False)
        settings.offer("sac.learning_starts", min(steps // 20, 5000))
        # Envs step while the learner works, and the run still repeats.
        settings.chosen["collector.mode"] = settings.given.get("collector.mode", "fixed_lag")
        for key, usual in ("train.optimizer", "muon"), ("policy.sharing", "all"):
            if settings[key] == "auto":
                settings.chosen[key] = usual

    @staticmethod
    def by_spaces(config: Config, sizes: Sizes) -> Config:
        policy, sac = config.policy, config.sac
        inputs = sizes.observation + sizes.numbers
        width = policy.hidden_size or power_of_two(16 * inputs, WIDTH, WIDEST_POLICY)
        critic_size, critic_layers = _critic_shape(config, sizes, width)
        critic = "separate" if policy.critic_only_inputs else "shared"
        hindsight = HINDSIGHT * sizes.has_goals if sac.hindsight is None else sac.hindsight
        wanted = max(min(config.train.total_timesteps, BUFFER) * (1 + hindsight), BUFFER)
        # A sum would be clipped as one reward.
        is_single = config.train.reward_clip or sizes.numbers
        transitions = max(min(wanted, BUFFER_NUMBERS // sizes.observation), 1)
        gamma = BOX_GAMMA if sizes.numbers else CHOICE_GAMMA
        return config.with_settings(
            {
                "train.gamma": gamma if config.train.gamma is None else config.train.gamma,
                "train.learning_rate": _learning_rate(config, critic_size),
                "policy.hidden_size": width,
                "sac.critic_size": critic_size,
                "sac.critic_layers": critic_layers,
                "policy.critic": critic if policy.critic == "auto" else policy.critic,
                "sac.updates_per_step": _updates_per_step(config),
                "sac.return_steps": sac.return_steps or (1 if is_single else CHOICE_RETURN_STEPS),
                "sac.hindsight": hindsight,
                "sac.buffer_size": sac.buffer_size or transitions,
            }
        )

    @staticmethod
    def swept(config: Config) -> Iterator[tuple[str, str, float, float]]:
        ratio = _updates_per_step(config)
        yield "sac.updates_per_step", "log_normal", ratio / 4, ratio * 2

    @staticmethod
    def policy_for(config: Config, spaces: Spaces) -> Architecture:
        _check_trainable(config, net := Architecture.of(config, spaces))
        return dataclasses.replace(net, is_squashed=True)

    @staticmethod
    def memory(config: Config, net: Architecture) -> list[tuple[int, str]]:
        critics, sac = Critics.for_policy(net, config), config.sac
        weights, record = sum(map(math.prod, tensors_of(critics).values())), critics.record.itemsize
        return [
            (sac.buffer_size * record, f"sac.buffer_size = {sac.buffer_size:,}"),
            (4 * sac.batch_size * record, f"sac.batch_size = {sac.batch_size:,}"),
            (4 * CRITIC_COPIES * weights, f"sac.critic_size = {sac.critic_size:,}"),
        ]

    @staticmethod
    def minibatch_size(config: Config) -> int:
        return config.sac.batch_size

    @staticmethod
    def for_timing(config: Config) -> Config:
        return config.with_settings({"sac.learning_starts": 0})

    @staticmethod
    def suits_slow_env(config: Config, net: Architecture, step_seconds: float) -> bool:
        """It repays its arithmetic only where a step takes longer than that does."""
        return bool(
            step_seconds > STEP_SECONDS * max(net.obs_size / SMALL_OBSERVATION, 1)
            and net.spans_box[net.dims_of(BOX)].all()
            and not (net.dims_of(ANGLE) or config.selfplay.enabled)
            and config.policy.network == "mlp"
        )
