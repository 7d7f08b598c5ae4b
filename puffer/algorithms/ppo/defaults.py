"""PPO's sizes and rates. docs/when-it-does-not-learn.md has them as a table."""

import math
from collections.abc import Iterator

from puffer.config.defaults import ENDLESS, MOMENTUM, WIDTH, Settling, Sizes, power_of_two
from puffer.config.schema import Config

USUAL_STEPS, USUAL_ROLLOUT, LONG_RUN = 10_000_000, 8192, 50_000_000
LEAST_AGENTS, MOST_AGENTS, MOST_PYTHON_AGENTS = 16, 1024, 32  # a Python env may be large
LEAST_HORIZON, MOST_HORIZON = 32, 256
MINIBATCHES, LEAST_MINIBATCH, MOST_MINIBATCH = 4, 128, 8192
MOST_PASSES = 8
RATES = {"muon": 0.01, "adam": 0.003}
MAX_KL = 0.02
LARGE_OBSERVATION = 2048


def by_budget(settings: Settling, is_python: bool) -> None:
    """A rollout's size and the number of rollouts both grow with the root of the budget. A small
    budget says that steps are dear, so each is used more often."""
    root = math.sqrt(min(settings["train.total_timesteps"], ENDLESS) / USUAL_STEPS)
    steps, most = USUAL_ROLLOUT * root, MOST_PYTHON_AGENTS if is_python else MOST_AGENTS
    wanted = steps / (settings["train.horizon"] or LEAST_HORIZON)
    agents = settings.offer("vec.total_agents", power_of_two(wanted, LEAST_AGENTS, most))
    settings.offer("train.horizon", power_of_two(steps / agents, LEAST_HORIZON, MOST_HORIZON))
    settings.offer("train.replay_ratio", float(round(min(max(1 / root, 1), MOST_PASSES))))
    if (optimizer := settings["train.optimizer"]) == "auto":
        optimizer = settings.chosen["train.optimizer"] = "muon"
    settings.offer("train.learning_rate", RATES[optimizer])
    settings.offer("train.max_kl", MAX_KL)


def _usual_minibatch(config: Config) -> float:
    return config.vec.total_agents * config.train.horizon / MINIBATCHES


def by_spaces(config: Config, sizes: Sizes) -> Config:
    policy, train = config.policy, config.train
    minibatch = power_of_two(_usual_minibatch(config), LEAST_MINIBATCH, MOST_MINIBATCH)
    doublings = (sizes.observation >= LARGE_OBSERVATION) + (train.total_timesteps >= LONG_RUN)
    is_apart = policy.critic_only_inputs or (sizes.boxes and policy.network == "mlp")
    critic = "separate" if is_apart else "shared"
    return config.with_settings(
        {
            "policy.hidden_size": policy.hidden_size or WIDTH << doublings,
            "policy.critic": critic if policy.critic == "auto" else policy.critic,
            "train.minibatch_size": train.minibatch_size or minibatch,
            "train.momentum": MOMENTUM if train.momentum is None else train.momentum,
        }
    )


def swept(config: Config) -> Iterator[tuple[str, str, float, float]]:
    """What steers itself is left alone."""
    train = config.train
    batch = train.minibatch_size or _usual_minibatch(config)
    yield "train.minibatch_size", "uniform_pow2", max(batch / 4, 1), batch * 4
    if train.gae_lambda is not None:
        yield "train.gae_lambda", "logit_normal", 0.5, 0.99
    if train.ent_coef is not None:
        yield "train.ent_coef", "log_normal", 1e-4, 0.1
