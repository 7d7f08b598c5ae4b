"""What loaded weights bring from the newest checkpoint of their run."""

import contextlib
import dataclasses
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from puffer.algorithms.sac.critics import Critics
from puffer.config.ini import parse_ini
from puffer.config.schema import PARAMETERS, Config, is_expert
from puffer.errors import BadInput
from puffer.learning.replay import Replay
from puffer.policy.files import described, read_policy
from puffer.policy.trained_on import differences
from puffer.policy.weights import Weights
from puffer.store.checkpoints import read_run
from puffer.store.files import Folder
from puffer.store.state import State

MEANINGS = "obs_parts", "action_kinds", "action_sizes", "action_low", "action_high", "action_starts"
GAMMA = "train.gamma"
READ = "sac.critic_size", "sac.critic_layers", "sac.return_steps", GAMMA, "train.imitate"


class EarlierRun(NamedTuple):
    path: Path
    state: State
    settings: dict[str, Any]  # those that are READ

    @property
    def rewards(self) -> State:
        """As RewardScaler has them, with its `scale`."""
        scale = {"scale": described(self.state["policy"])[1][0].reward_scale}
        return {key: self.state["learner"][key] for key in ("return_sums", "reward_peak")} | scale

    def has_critics_like(self, net: Critics, new: Weights) -> bool:
        then, old = described(self.state["policy"])[0], self.state["learner"]["critics"]
        return (
            all(getattr(then, x, None) == getattr(net.policy, x) for x in MEANINGS)
            and {x: old[x].shape for x in old} == {x: new[x].shape for x in new}
            and bool(self.rewards["scale"])
        )

    def why_no_transitions(self, config: Config, net: Critics) -> str | None:
        then, (origin, *_) = described(self.state["policy"])
        if differences(origin, then, config, net.policy):
            return "the env or its parameters differ"
        if self.settings["sac.return_steps"] > 1 and config.train.gamma != self.settings[GAMMA]:
            return f"their rewards were summed under {GAMMA} = {self.settings[GAMMA]}"
        return None

    def transitions(self, config: Config, net: Critics, most: int) -> np.ndarray:
        """A fair sample of its buffer, in no order."""
        was_taught = is_expert(self.settings["train.imitate"] or "")
        record = dataclasses.replace(net, is_taught=was_taught).record
        replay = Replay(record, config.sac.buffer_size, kept_checkpoints=1)
        replay.restore(self.state["learner"]["replay"])
        with contextlib.closing(Folder(self.path)) as folder:
            replay.load(folder)
        old = replay.shuffled(np.random.default_rng(config.base.seed), most)
        new = net.blank_records(len(old))
        for field in {*(old.dtype.names or ())} - {"taught"}:
            new[field] = old[field]
        return new


def earlier_run(config: Config) -> EarlierRun | None:
    """None unless the run starts from a file that lies in a run of SAC."""
    with contextlib.suppress(BadInput):
        if path := config.base.load_model_path:
            run = read_policy(Path(path), config.policy.network, config.policy.set_slots).run
            state = read_run(run).state
            if state and "policy" in state and "critics" in state["learner"]:
                entries = (x for x in parse_ini(state["config"], run.config) if x.key in READ)
                return EarlierRun(
                    run.path, state, {x.key: x.parse(PARAMETERS[x.key]) for x in entries}
                )
    return None
