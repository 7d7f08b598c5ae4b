"""SAC's sizes and rates. docs/sac.md has them as a table."""

import math
from collections.abc import Iterator

from puffer.config.defaults import ENDLESS, MOMENTUM, WIDTH, Settling, Sizes, power_of_two
from puffer.config.schema import Config

FULL_RATE_STEPS = 100_000  # up to this budget, every step earns an update
BUFFER, BUFFER_NUMBERS = 1_000_000, 1 << 27  # steps; and the most numbers that they see
LARGE_OBSERVATION = 256  # a smaller one gets more updates in place of more width
COSTLY_OBSERVATION = 64  # from here, reading it is a large part of an update
HINDSIGHT = 4


def by_budget(settings: Settling, is_python: bool) -> None:
    steps = settings["train.total_timesteps"]
    size = min(steps, ENDLESS) / FULL_RATE_STEPS
    settings.offer("vec.total_agents", power_of_two(8 * math.sqrt(size), 4, 256))
    settings.offer("train.horizon", 8)
    settings.offer("train.learning_rate", 0.001)
    settings.offer("train.momentum", MOMENTUM)
    settings.offer("sac.learning_starts", min(steps // 20, 5000))
    # Envs step while the learner works, and the run still repeats.
    settings.chosen["collector.mode"] = settings.given.get("collector.mode", "fixed_lag")
    for key, usual in ("train.optimizer", "adam"), ("policy.sharing", "all"):
        if settings[key] == "auto":
            settings.chosen[key] = usual


def _updates_per_step(config: Config, observation: int = 0) -> float:
    """A larger budget says that steps are cheaper, so ten times as many each earn half, or a
    quarter where updates cost more."""
    tenfolds = math.log10(min(config.train.total_timesteps, ENDLESS) / FULL_RATE_STEPS)
    usual = (0.25 if observation >= COSTLY_OBSERVATION else 0.5) ** max(tenfolds, 0)
    return config.sac.updates_per_step or float(f"{usual:.2g}")


def by_spaces(config: Config, sizes: Sizes) -> Config:
    policy, sac = config.policy, config.sac
    widest = 256 if sizes.observation >= LARGE_OBSERVATION else 128
    width = power_of_two(16 * (sizes.observation + sizes.boxes), WIDTH, widest)
    critic = "separate" if policy.critic_only_inputs else "shared"
    hindsight = HINDSIGHT * sizes.has_goals if sac.hindsight is None else sac.hindsight
    wanted = max(min(config.train.total_timesteps, BUFFER) * (1 + hindsight), BUFFER)
    transitions = max(min(wanted, BUFFER_NUMBERS // sizes.observation), 1)
    return config.with_settings(
        {
            "policy.hidden_size": policy.hidden_size or width,
            "policy.critic": critic if policy.critic == "auto" else policy.critic,
            "sac.updates_per_step": _updates_per_step(config, sizes.observation),
            "sac.hindsight": hindsight,
            "sac.buffer_size": sac.buffer_size or transitions,
        }
    )


def swept(config: Config) -> Iterator[tuple[str, str, float, float]]:
    ratio = _updates_per_step(config)
    yield "sac.updates_per_step", "log_normal", ratio / 4, ratio * 2
