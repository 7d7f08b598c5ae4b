"""The [sweep] sections: what to search over, and for what."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from puffer.compat import settings as pufferlib
from puffer.config.entries import Entry
from puffer.config.parameters import Parameter
from puffer.config.schema import PARAMETERS, Config
from puffer.errors import BadInput, suggestion
from puffer.report.log import metric_key

Function = Callable[[float], float]

# Each is searched uniformly after the first function, which the second undoes.
DISTRIBUTIONS: dict[str, tuple[Function, Function]] = {
    "uniform": (float, float),
    "int_uniform": (float, float),
    "uniform_pow2": (math.log2, lambda x: 2.0**x),
    "log_normal": (math.log, math.exp),
    "logit_normal": (lambda x: math.log(x / (1 - x)), lambda x: 1 / (1 + math.exp(-x))),
}
_OPTIONS = {
    "metric": Parameter(str, "score", ""),
    "goal": Parameter(str, "maximize", "", choices=("maximize", "minimize")),
    "max_runs": Parameter(int, 50, "", 1),
}
_DISTRIBUTION = Parameter(str, "uniform", "", choices=tuple(DISTRIBUTIONS))
_NUMBER = Parameter(float, 0, "")


@dataclass(frozen=True)
class Range:
    key: str
    distribution: str
    low: float
    high: float
    whole: bool  # the setting takes whole numbers
    first: float | None = None  # the first trial's value

    def _searched(self, value: float) -> float:
        searched = DISTRIBUTIONS[self.distribution][0](value)
        return round(searched) if self._discrete else searched

    @property
    def _discrete(self) -> bool:
        return self.distribution in ("int_uniform", "uniform_pow2")

    def first_guess(self) -> dict[str, float]:
        inside = self.first is not None and self.low <= self.first <= self.high
        return {self.key: self._searched(self.first)} if inside and self.first is not None else {}

    def suggest(self, trial: Any) -> Entry:
        suggest = trial.suggest_int if self._discrete else trial.suggest_float
        searched = suggest(self.key, self._searched(self.low), self._searched(self.high))
        value = min(max(DISTRIBUTIONS[self.distribution][1](searched), self.low), self.high)
        return Entry(self.key, self._rounded(value), f"sweep.{self.key}")

    def _rounded(self, value: float) -> float:
        return round(value) if self.whole or self._discrete else float(f"{value:.5g}")

    def would_give(self, searched: float, value: str | None) -> bool:
        """Whether a trial's searched value stands for its setting, if it got as far as one."""
        if isinstance(searched, int) != self._discrete:
            return False
        if value is None:
            return True
        try:
            given = self._rounded(DISTRIBUTIONS[self.distribution][1](searched))
            # A bound stands in for a power of two that lies beyond it.
            return math.isclose(given, float(value), rel_tol=1e-4) or (
                self._discrete and self._searched(float(value)) == searched
            )
        except (ValueError, OverflowError):
            return False


@dataclass(frozen=True)
class SearchSpace:
    metric: str
    sign: int  # -1 to minimize
    max_runs: int
    ranges: list[Range]

    @classmethod
    def of(cls, config: Config, flags: Sequence[Entry] = ()) -> "SearchSpace":
        """A setting among the `flags` stays as it is, unless they give its range too."""
        options = {name: parameter.default for name, parameter in _OPTIONS.items()}
        sections: dict[str, dict[str, Entry]] = {}
        for entry in config.sweep:
            key, _, name = entry.key.removeprefix("sweep.").rpartition(".")
            if key and not pufferlib.is_meaningless(key, config.definition):
                sections.setdefault(pufferlib.OLDER_NAMES.get(key, key), {})[name] = entry
            elif not key and name in _OPTIONS:
                options[name] = entry.parse(_OPTIONS[name])
        ranges = [_read_range(key, entries, config) for key, entries in sections.items()]
        given = {pufferlib.OLDER_NAMES.get(entry.key, entry.key) for entry in flags}
        ranges = [
            each
            for each in ranges or _usual_ranges(config)
            if each.key not in given or f"sweep.{each.key}.min" in given
        ]
        if not ranges:
            raise BadInput("the flags fix every setting that the sweep would vary: drop one")
        sign = 1 if options["goal"] == "maximize" else -1
        metric = metric_key(options["metric"])
        return cls(metric, sign, options["max_runs"], ranges)


def _read_range(key: str, entries: dict[str, Entry], config: Config) -> Range:
    first = next(iter(entries.values()))
    parameter = pufferlib.parameter_for(key, config.definition)
    if key.startswith("env.") and config.definition.open_parameters:
        parameter = parameter or _NUMBER
    if not parameter or parameter.kind in (str, tuple):
        hint = "" if parameter else suggestion(key, PARAMETERS)
        raise first.error(f"{key} is no numeric setting{hint}")
    if unknown := entries.keys() - {"distribution", "min", "max", "mean", "scale"}:
        raise entries[min(unknown)].error(
            f"a range takes distribution, min, max, mean and scale, not {min(unknown)}"
        )
    if not {"min", "max"} <= entries.keys():
        raise first.error(f"[sweep.{key}] needs both min and max")
    distribution = (
        entries["distribution"].parse(_DISTRIBUTION) if "distribution" in entries else "uniform"
    )
    low, high = entries["min"].parse(_NUMBER), entries["max"].parse(_NUMBER)
    try:
        in_order = DISTRIBUTIONS[distribution][0](low) <= DISTRIBUTIONS[distribution][0](high)
    except (ValueError, ZeroDivisionError):
        in_order = False
    if not in_order:
        raise entries["min"].error(f"{low:g} to {high:g} is no range for {distribution}")
    mean = entries["mean"].literal if "mean" in entries else None
    start = mean if isinstance(mean, int | float) else _value_of(key, config)
    return Range(key, distribution, low, high, parameter.kind is not float, start)


def _value_of(key: str, config: Config) -> float | None:
    section, _, name = key.partition(".")
    value = (
        config.env.get(name) if section == "env" else getattr(getattr(config, section), name, None)
    )
    return value if isinstance(value, int | float) else None


def _usual_ranges(config: Config) -> Iterator[Range]:
    """Around the present settings, for when there are no [sweep.*] sections."""
    train = config.train
    rate, steps, minutes = train.learning_rate or 1e-3, train.total_timesteps, train.minutes
    for key, distribution, low, high in (
        ("train.minutes", "log_normal", minutes / 4, 1.5 * minutes)
        if minutes
        else ("train.total_timesteps", "log_normal", max(steps / 4, 1), 1.5 * steps),
        ("train.learning_rate", "log_normal", rate / 4, rate * 4),
        ("train.gamma", "logit_normal", 0.85, 0.999),
        *config.algorithm.swept(config),
    ):
        whole = PARAMETERS[key].kind is int
        yield Range(key, distribution, low, high, whole, _value_of(key, config))
