"""What all the trials of a sweep share, so that they can be compared however often it resumes."""

import dataclasses
import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from puffer.config.schema import SECTIONS, Config, parameters_of
from puffer.sweep.space import SearchSpace

# These change no trial's score. Nor does [base], but for its env and the weights to start from.
FREE = ("vec.num_threads", "vec.num_buffers", "train.torch_threads")
MOST_NAMED = 3


@dataclass(frozen=True)
class Terms:
    aim: dict[str, str]
    settings: dict[str, str]  # all that is not swept
    judge: str  # the key, in a trial's last row of metrics, that gives its score
    threads: int  # of a trial; 0 if not known

    @classmethod
    def of(cls, config: Config, space: SearchSpace, threads: int) -> "Terms":
        """An env's metric is taken from an evaluation, since training's favours short episodes."""
        aim = {"base.env": config.definition.name, "sweep.metric": space.metric}
        aim["sweep.goal"] = "maximize" if space.sign > 0 else "minimize"
        settings = _settings_of(config, {*FREE, *(each.key for each in space.ranges)})
        return cls(aim, settings, space.metric.replace("env/", "eval/", 1), threads)


def _settings_of(config: Config, left_out: set[str]) -> dict[str, str]:
    """A key that comes and goes with a release is no change. So where users choose the keys, those
    are a value too."""
    env = config.definition
    values: dict[str, Any] = {f"env.{key}": value for key, value in config.env.items()}
    undeclared = values.keys() - left_out - {f"env.{key}" for key in env.parameters}
    values |= {
        "the env's source": _digest(env.binary.own_files.values()) if env.binary else env.reference,
        "the list of the env's arguments": sorted(undeclared),
        "base.load_model_path": config.base.load_model_path,
        "[eval] env": dict(sorted(config.eval.env.items())),
        "[schedule]": dict(sorted(config.schedule.items())),
        "[tasks.*]": {name: dataclasses.asdict(each) for name, each in config.task_sets.items()},
    }
    for name in (name for name in SECTIONS if name != "base"):
        section = getattr(config, name)
        values |= {f"{name}.{key}": getattr(section, key) for key in parameters_of(type(section))}
    return {key: repr(value) for key, value in values.items() if key not in left_out}


def _digest(files: Iterable[bytes]) -> str:
    return f"checksum {hashlib.sha256(b''.join(sorted(files))).hexdigest()[:8]}"


def changes(before: Mapping[str, str], now: Mapping[str, str]) -> str:
    """In words; empty if there are none."""
    found = [
        f"{key} was {old[:200]}, and is now {now[key][:200]}"
        for key, old in before.items()
        if now.get(key, old) != old
    ]
    more = [f"{len(found) - MOST_NAMED} more differ"] if len(found) > MOST_NAMED else []
    return "; ".join(found[:MOST_NAMED] + more)
