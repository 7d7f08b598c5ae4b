"""The recipe: what the sizes and rates that are left to `auto` become.

They follow from the step budget and the spaces, never from timing or from an env's name.
docs/when-it-does-not-learn.md has them as a table.
"""

import math
from collections.abc import Mapping
from typing import Any

from puffer.config.schema import BUILT_IN_NETWORKS, PARAMETERS, Config

USUAL_STEPS, USUAL_ROLLOUT, LONG_RUN = 10_000_000, 8192, 50_000_000
ENDLESS = 160_000_000  # a larger budget may only mean that something else will stop the run
LEAST_AGENTS, MOST_AGENTS, MOST_PYTHON_AGENTS = 16, 1024, 32  # a Python env may be large
LEAST_HORIZON, MOST_HORIZON = 32, 256
MINIBATCHES, LEAST_MINIBATCH, MOST_MINIBATCH = 4, 128, 8192
MOST_PASSES = 8
RATES = {"muon": 0.01, "adam": 0.003}
LEAST_MUON_RATE = 0.005  # a lower one was meant for Adam, as other libraries' are
MAX_KL = 0.02
WIDTH, LARGE_OBSERVATION = 64, 2048
MOMENTUM, MOMENTUM_IN_BOXES = 0.9, 0.7  # with more, a box's mean overshoots
SAC_FULL_RATE_STEPS = 100_000  # up to this budget, every step earns an update
SAC_BUFFER, SAC_BUFFER_NUMBERS = 1_000_000, 1 << 27  # steps; and the most numbers that they see
SAC_LARGE_OBSERVATION = 256  # a smaller one gets more updates in place of more width
HINDSIGHT = 4


def _power_of_two(wanted: float, low: int, high: int) -> int:
    return 1 << round(math.log2(min(max(wanted, low), high)))


def by_budget(given: Mapping[str, Any], is_python: bool) -> dict[str, Any]:
    """Gives the values that it settles. A rollout's size and the number of rollouts both grow with
    the root of the budget. A small budget says that steps are dear, so each is used more often."""
    settled: dict[str, Any] = {}

    def value(key: str) -> Any:
        return given.get(key, PARAMETERS[key].default)

    def settle(key: str, chosen: object) -> Any:
        return settled.setdefault(key, chosen if value(key) is None else value(key))

    settle("train.normalize_rewards", True)
    settle("policy.layer_norm", value("policy.network") in BUILT_IN_NETWORKS)
    is_recorded = value("train.imitate") not in (None, "expert")
    if value("policy.sharing") == "auto" and (is_recorded or value("train.algorithm") != "ppo"):
        settled["policy.sharing"] = "all"  # teams could not learn so
    if value("train.algorithm") == "sac":
        for key, chosen in _for_sac(value("train.total_timesteps")).items():
            settle(key, chosen)
        # Envs step while the learner works, and the run still repeats.
        settled["collector.mode"] = given.get("collector.mode", "fixed_lag")
        settled["train.optimizer"] = "muon" if value("train.optimizer") == "muon" else "adam"
        return settled
    root = math.sqrt(min(value("train.total_timesteps"), ENDLESS) / USUAL_STEPS)
    steps, most = USUAL_ROLLOUT * root, MOST_PYTHON_AGENTS if is_python else MOST_AGENTS
    wanted = steps / (value("train.horizon") or LEAST_HORIZON)
    agents = settle("vec.total_agents", _power_of_two(wanted, LEAST_AGENTS, most))
    settle("train.horizon", _power_of_two(steps / agents, LEAST_HORIZON, MOST_HORIZON))
    settle("train.replay_ratio", float(round(min(max(1 / root, 1), MOST_PASSES))))
    optimizer, rate = value("train.optimizer"), value("train.learning_rate")
    if optimizer == "auto":
        is_adams = rate is not None and rate < LEAST_MUON_RATE
        optimizer = settled["train.optimizer"] = "adam" if is_adams else "muon"
    settle("train.learning_rate", RATES[optimizer])
    settle("train.max_kl", MAX_KL if rate is None else 0.0)
    return settled


def _for_sac(steps: int) -> dict[str, Any]:
    """A larger budget says that steps are cheaper, so ten times as many each earn half."""
    size = min(steps, ENDLESS) / SAC_FULL_RATE_STEPS
    return {
        "vec.total_agents": _power_of_two(8 * math.sqrt(size), 4, 256),
        "train.horizon": 8,
        "train.learning_rate": 0.001,
        "train.momentum": MOMENTUM,
        "sac.updates_per_step": float(f"{min(0.5 ** math.log10(size), 1):.2g}"),
        "sac.learning_starts": min(steps // 20, 5000),
    }


def _sac_by_spaces(config: Config, obs_size: int, dims: int, has_goals: bool) -> Config:
    policy, sac = config.policy, config.sac
    hindsight = HINDSIGHT * has_goals if sac.hindsight is None else sac.hindsight
    transitions = min(config.train.total_timesteps, SAC_BUFFER) * (1 + hindsight)
    critic = "separate" if policy.critic_only_inputs else "shared"
    return config.with_settings(
        {
            "policy.hidden_size": policy.hidden_size
            or _power_of_two(
                16 * (obs_size + dims), WIDTH, 256 if obs_size >= SAC_LARGE_OBSERVATION else 128
            ),
            "policy.critic": critic if policy.critic == "auto" else policy.critic,
            "sac.hindsight": hindsight,
            "sac.buffer_size": sac.buffer_size
            or max(min(max(transitions, SAC_BUFFER), SAC_BUFFER_NUMBERS // obs_size), 1),
        }
    )


def by_spaces(config: Config, obs_size: int, boxes: int, has_goals: bool = False) -> Config:
    """The rest, once the envs are open. `boxes` is 0 unless all the action's dimensions are."""
    policy, train, has_only_boxes = config.policy, config.train, bool(boxes)
    if train.algorithm == "sac":
        return _sac_by_spaces(config, obs_size, boxes, has_goals)
    rows = config.vec.total_agents * train.horizon / MINIBATCHES
    minibatch = _power_of_two(rows, LEAST_MINIBATCH, MOST_MINIBATCH)
    doublings = (obs_size >= LARGE_OBSERVATION) + (train.total_timesteps >= LONG_RUN)
    momentum = MOMENTUM_IN_BOXES if has_only_boxes and train.optimizer == "muon" else MOMENTUM
    is_apart = policy.critic_only_inputs or (has_only_boxes and policy.network == "mlp")
    critic = "separate" if is_apart else "shared"
    return config.with_settings(
        {
            "policy.hidden_size": policy.hidden_size or WIDTH << doublings,
            "policy.critic": critic if policy.critic == "auto" else policy.critic,
            "train.minibatch_size": train.minibatch_size or minibatch,
            "train.momentum": momentum if train.momentum is None else train.momentum,
        }
    )
