"""A reinforcement-learning runtime for CPUs.

Names load on first use, so that importing the package has no side effects.
"""

import importlib

TYPE_CHECKING = False  # importing `typing` would delay the command line's signal handlers
if TYPE_CHECKING:
    from puffer.api import compare as compare
    from puffer.api import evaluate as evaluate
    from puffer.api import load_player as load_player
    from puffer.api import load_policy as load_policy
    from puffer.api import make as make
    from puffer.api import train as train
    from puffer.envs.building.catalog import env_names as env_names
    from puffer.envs.compiled.env import Env as Env
    from puffer.envs.compiled.env import param as param
    from puffer.envs.vector.vecenv import VecEnv as VecEnv
    from puffer.report.log import dict_get_default as dict_get_default

_HOMES = {
    "Env": "puffer.envs.compiled.env",
    "VecEnv": "puffer.envs.vector.vecenv",
    "compare": "puffer.api",
    "dict_get_default": "puffer.report.log",
    "env_names": "puffer.envs.building.catalog",
    "evaluate": "puffer.api",
    "load_player": "puffer.api",
    "load_policy": "puffer.api",
    "make": "puffer.api",
    "param": "puffer.envs.compiled.env",
    "train": "puffer.api",
}
__all__ = [
    "Env",
    "VecEnv",
    "compare",
    "dict_get_default",
    "env_names",
    "evaluate",
    "load_player",
    "load_policy",
    "make",
    "param",
    "train",
]


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'puffer' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return list(__all__)
