"""What SAC cannot do."""

import numpy as np

from puffer.config.schema import Config
from puffer.envs.vector.interface import BOX
from puffer.errors import BadInput
from puffer.policy.architecture import Architecture
from puffer.policy.placement import state_size


def refusal(what: str, advice: str = "use ppo") -> BadInput:
    return BadInput(f"train.algorithm = sac cannot train {what}: {advice}")


def check_trainable(config: Config, net: Architecture) -> None:
    if others := set(net.action_kinds) - {BOX}:
        raise refusal(
            f"an action that has {'a choice' if net.choice_sizes else f'an {min(others)}'}"
        )
    if not net.settings.scale_actions:
        raise refusal("with policy.scale_actions = false", "its actions always span the box")
    if not np.all(net.spans_box):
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
    if config.train.imitates_expert:
        raise refusal("with train.imitate = expert", "give it recorded episodes, or use ppo")
