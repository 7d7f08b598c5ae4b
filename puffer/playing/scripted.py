"""The players that need no training: `random`, and the env's own `expert`."""

import contextlib
import dataclasses
from collections.abc import Sequence
from pathlib import Path

from puffer._core import bindings
from puffer.algorithms.by_team import lineup_for
from puffer.config.entries import Entry, entries_from
from puffer.config.ini import read_ini
from puffer.config.schema import PolicySettings
from puffer.envs.batch import open_envs
from puffer.errors import BadInput
from puffer.playing.player import Player
from puffer.playing.saved_player import ANYWHERE, names_seeds, with_given_env
from puffer.policy.architecture import Architecture
from puffer.policy.initial import first_weights
from puffer.policy.weights import Version
from puffer.selfplay.seating import random_player
from puffer.settings import resolve

SCRIPTS = ("random", "expert")


def scripted_player(
    name: str, env: str | None, overrides: Sequence[Entry], config_file: Path | None = None
) -> Player:
    """Each has the smallest network, which acts at random."""
    given = [*(read_ini(config_file) if config_file else ()), *overrides]
    if not env and all(entry.key != "base.env" for entry in given):
        raise BadInput(f"{name} needs an env: name one with --env (a run of that name is ./{name})")
    own = entries_from(ANYWHERE | {"train.imitate": "none"})
    config = resolve(env, config_file, [*overrides, *own])
    config = dataclasses.replace(
        config, policy=PolicySettings(hidden_size=1, num_layers=1, sharing=config.policy.sharing)
    )
    bindings.watch_env(config.definition.name, config.base.stall_timeout)
    with contextlib.closing(open_envs(config)) as batch:
        net = lineup_for(batch) if batch.teams else Architecture.of(batch.config, batch.envs.spaces)
        version = Version(0, random_player(first_weights(net, batch.policy_spaces, 0)))
    config, replays = with_given_env(batch.config, given), names_seeds(given)
    return Player(name, config, net, version, replays_seeds=replays, is_expert=name == "expert")
