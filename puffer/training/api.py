"""Training, evaluating and loading policies from Python."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from puffer.config.flags import entries_from
from puffer.imports import name_of
from puffer.training.evaluation import SavedPolicy, play_episodes, play_tasks
from puffer.training.policies.files import read_policy
from puffer.training.run import train_run
from puffer.training.runs.folder import find_weights
from puffer.training.runs.request import Request
from puffer.vector.parameters import Parameter

if TYPE_CHECKING:
    from puffer.training.policies.module import Policy

StrPath = str | os.PathLike[str]

EPISODES = Parameter(int, 256, "episodes to play", 1, 10**9)


def train(
    env: StrPath | None = None,
    settings: Mapping[str, object] | None = None,
    *,
    config: StrPath | None = None,
    run_dir: StrPath | None = None,
    resume: StrPath | None = None,
) -> dict[str, Any]:
    """Does what `puffer train` does, and gives the content of the run's summary.json.

    `settings` maps keys such as "train.total_timesteps" to values; "policy.network" may be a class.
    It prints nothing, and installs no signal handler.
    """
    named = {k: name_of(v) if isinstance(v, type) else v for k, v in (settings or {}).items()}
    request = Request(
        env=os.fspath(env) if env else None,
        config_file=Path(config) if config else None,
        overrides=entries_from(named),
        run_dir=Path(run_dir) if run_dir else None,
        resume=os.fspath(resume) if resume else None,
    )
    return train_run(request)


def evaluate(
    run: StrPath = "latest",
    settings: Mapping[str, object] | None = None,
    *,
    episodes: int = EPISODES.default,
    tasks: str | None = None,
) -> dict[str, float]:
    """Does what `puffer eval` does. Gives `episodes`, and the means of `score` and the rest."""
    policy = SavedPolicy(find_weights(os.fspath(run)), overrides=entries_from(settings or {}))
    if tasks is not None:
        return play_tasks(policy, tasks)
    return play_episodes(policy, EPISODES.check("episodes", episodes))


def load_policy(run: StrPath = "latest") -> "Policy":
    """Gives the policy of a run, or of a policy.safetensors, as a torch module on the CPU."""
    from puffer.training.policies.module import build_policy

    architecture, weights = read_policy(find_weights(os.fspath(run)))
    policy = build_policy(architecture)
    policy.load(weights)
    return policy
