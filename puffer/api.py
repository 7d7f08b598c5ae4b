"""The functions that `import puffer` offers. Stepping envs does not load the trainer."""

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from puffer.config.flags import entries_from
from puffer.config.resolve import undeclared_parameters
from puffer.errors import BadInput
from puffer.system.imports import name_of
from puffer.system.storage import user_path
from puffer.vector.library import EnvLibrary
from puffer.vector.native import AUTORESET_MODES, NativeEnvs, plain_blocks, start_pool
from puffer.vector.parameters import BUFFERS, EPISODES, SEED, THREADS, Parameter
from puffer.vector.vecenv import VecEnv

if TYPE_CHECKING:
    from puffer.policy.module import Policy

StrPath = str | os.PathLike[str]

_ENVS = Parameter(int, 1, "", 1)
_AUTORESET = Parameter(str, "same_step", "", choices=AUTORESET_MODES)


def make(
    env: StrPath,
    num_envs: int = 1,
    *,
    seed: int = 0,
    num_threads: int | str | None = None,
    num_buffers: int | str | None = None,
    autoreset: str = "same_step",
    **parameters: object,
) -> VecEnv:
    """Makes `num_envs` copies of a bundled env, or of the env at a path.

    Threads default to the usable CPUs, and buffers to the threads. `autoreset` is `same_step`,
    `next_step` or `disabled`. Other keywords are the env's parameters, and `max_steps`.
    """
    num_envs, seed = _ENVS.check("num_envs", num_envs), SEED.check("seed", seed)
    threads = THREADS.check("num_threads", num_threads)
    buffers = BUFFERS.check("num_buffers", num_buffers)
    autoreset = _AUTORESET.check("autoreset", autoreset)
    library = EnvLibrary(env)
    if library.core.resets_itself and autoreset != "same_step":
        raise BadInput(f"{library.name} resets itself, so autoreset must be same_step")
    blocks = plain_blocks(library.configure(undeclared_parameters(library) | parameters), num_envs)
    return VecEnv(NativeEnvs(blocks, start_pool(threads), buffers, autoreset), seed)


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
    It prints nothing. On Ctrl-C it writes a checkpoint before it raises KeyboardInterrupt.
    """
    from puffer.runs.request import Request
    from puffer.runs.session import train_run
    from puffer.runs.stop_signals import deferred_in_python

    named = {k: name_of(v) if isinstance(v, type) else v for k, v in (settings or {}).items()}
    request = Request(
        env=os.fspath(env) if env else None,
        config_file=user_path(config) if config else None,
        overrides=entries_from(named),
        run_dir=user_path(run_dir) if run_dir else None,
        resume=os.fspath(resume) if resume else None,
    )
    return train_run(request, deferred_in_python)


def evaluate(
    run: StrPath = "latest",
    settings: Mapping[str, object] | None = None,
    *,
    episodes: int = EPISODES.default,
    tasks: str | None = None,
) -> dict[str, float]:
    """Does what `puffer eval` does. Gives `episodes`, and the means of `score` and the rest."""
    from puffer.runs.evaluation import play_episodes, play_tasks
    from puffer.runs.folder import find_weights
    from puffer.runs.saved_policy import SavedPolicy

    policy = SavedPolicy(find_weights(os.fspath(run)), overrides=entries_from(settings or {}))
    if tasks is not None:
        return play_tasks(policy, tasks)
    return play_episodes(policy, EPISODES.check("episodes", episodes))


def load_policy(run: StrPath = "latest") -> "Policy":
    """Gives the policy of a run, a checkpoint or a weights file, as a torch module on the CPU."""
    from puffer.policy.files import read_policy
    from puffer.policy.module import build_policy
    from puffer.runs.folder import find_weights

    architecture, weights, *_ = read_policy(find_weights(os.fspath(run)))
    policy = build_policy(architecture)
    policy.load(weights)
    return policy
