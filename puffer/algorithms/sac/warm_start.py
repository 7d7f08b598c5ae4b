"""The critics that loaded weights bring, from the newest checkpoint of their run."""

import contextlib
from pathlib import Path
from typing import NamedTuple

from puffer.algorithms.sac.critics import Critics
from puffer.config.schema import Config
from puffer.errors import BadInput
from puffer.policy.files import check_shapes, described, read_policy
from puffer.policy.weights import Weights
from puffer.store.checkpoints import read_run
from puffer.store.state import State

MEANINGS = "obs_parts", "action_kinds", "action_sizes", "action_low", "action_high", "action_starts"


class Inherited(NamedTuple):
    critics: Weights
    log_temperature: float
    rewards: State  # as RewardScaler has it, with its `scale`


def inherited(config: Config, net: Critics, new: Weights) -> Inherited | None:
    """None where the file has left its run, or the spaces or the network have changed."""
    with contextlib.suppress(BadInput):
        path, policy = Path(str(config.base.load_model_path)), config.policy
        state = read_run(read_policy(path, policy.network, policy.set_slots).run).state
        if not (state and "policy" in state):
            return None
        then, (origin, *_) = described(state["policy"])
        is_alike = all(getattr(then, x, None) == getattr(net.policy, x) for x in MEANINGS)
        if is_alike and origin.reward_scale and "critics" in (learner := state["learner"]):
            check_shapes(learner["critics"], new, "its critics")
            rewards = {key: learner[key] for key in ("return_sums", "reward_peak")}
            rewards["scale"] = origin.reward_scale
            return Inherited(learner["critics"], learner["log_temperature"], rewards)
    return None
