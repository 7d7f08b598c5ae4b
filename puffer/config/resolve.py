"""From layers of entries, and an env that is already open, to one checked Config."""

import contextlib
import dataclasses
import os
import re
from pathlib import Path
from typing import Any

from puffer.config import arguments
from puffer.config.build import is_of_build
from puffer.config.defaults import OWN_KEYS, Defaults, by_budget
from puffer.config.entries import Entry
from puffer.config.schema import (
    BUILT_IN_ALGORITHMS,
    BUILT_IN_NETWORKS,
    PARAMETERS,
    SECTIONS,
    Config,
    EnvDefinition,
    EvalSettings,
    TaskSetSettings,
    TrainSettings,
    is_expert,
    parameters_of,
)
from puffer.config.task_sets import absolute_pattern, checked_set
from puffer.errors import BadInput, suggestion
from puffer.store.files import user_path
from puffer.system.imports import split_calls
from puffer.system.machine import round_up, usable_cpus

_SET_KEY = re.compile(r"tasks\.([^.]*)\.(.+)")
_ENV_KEY = re.compile(r"(?:tasks\.[^.]*\.|eval\.|schedule\.)?env\.(.+)")
SEARCH = "search"
_SET_PARAMETERS = parameters_of(TaskSetSettings)
_STEPS, _MINUTES, _REVISIONS = "train.total_timesteps", "train.minutes", "train.revisions"


class Settings:
    """The values so far, by their full keys."""

    def __init__(self, definition: EnvDefinition) -> None:
        self.definition = definition
        self.values: dict[str, Any] = {}
        self.origins: dict[str, Entry] = {}
        self.sweep: list[Entry] = []
        self.notes: list[str] = []
        self.envs = 0  # if they are counted, in place of vec.total_agents
        self.is_resumed = False
        self._first_budget: dict[str, Any] = {}  # of a resumed run

    def still_applies(self, saved: Entry) -> bool:
        """The env may have lost a parameter since a run saved it."""
        definition, own = self.definition, _ENV_KEY.fullmatch(saved.key)
        declared = map(str.lower, (*definition.parameters, *definition.aliases))
        if not own or definition.open_parameters or own[1] in declared:
            return True
        self.notes.append(f"ignored {saved.key}, which {definition.name} no longer has")
        return False

    def apply(self, layer: list[Entry]) -> None:
        if any(_SET_KEY.fullmatch(e.key) and e.key.endswith(".source") for e in layer):
            self.values = {k: v for k, v in self.values.items() if not _SET_KEY.fullmatch(k)}
        for entry in layer:
            if entry.key.startswith("sweep."):
                self.sweep.append(entry)
            if entry.key.startswith("sweep.") or is_of_build(entry):
                continue
            if entry.value is dataclasses.MISSING:  # the env's function has that argument already
                self._forget(entry.key)
                continue
            key, value = self._parse(entry)
            self.values[key], self.origins[key] = value, entry
        self._take_budget({entry.key for entry in layer})

    def _take_budget(self, keys: set[str]) -> None:
        """A layer's steps or minutes replace an earlier one's. A resumed run keeps its first steps,
        which gave it its sizes."""
        if self.is_resumed and not self._first_budget:
            self._first_budget = {k: v for k, v in self.values.items() if k in (_STEPS, _REVISIONS)}
        if _MINUTES in keys and self.values[_MINUTES]:
            if _STEPS not in keys:
                self._forget(_STEPS)
            self.values |= self._first_budget
        elif _STEPS in keys:
            for key in {_MINUTES, _REVISIONS} - keys:
                self._forget(key)

    def _settle_budget(self, algorithm: type[Defaults]) -> frozenset[str]:
        """Gives the keys whose values rest on a guess at the speed."""
        values, is_python = self.values, self.definition.binary is None
        is_guess = bool(values.get(_MINUTES)) and _STEPS not in values
        if is_guess:
            values[_STEPS] = round(values[_MINUTES] * 60 * (2000 if is_python else 100_000))
        if f"{values.get(_REVISIONS)},".partition(",")[0] != f"0:{values.get(_STEPS)}":
            values[_REVISIONS] = None  # they were of other steps
        env = self.definition
        is_vector = env.is_own_vector or env.is_light(env.check(self.under("env.")))
        chosen = by_budget(algorithm, values, not is_vector)
        left_open = {key for key in chosen if values.get(key) != chosen[key]}
        values |= chosen
        return frozenset({_STEPS, *left_open} if is_guess else ())

    def _parse(self, entry: Entry) -> tuple[str, Any]:
        key = entry.key
        if key == "base.raylib":
            folder = entry.parse(PARAMETERS[key])
            return key, folder and str(user_path(folder).absolute())
        if key == "policy.network":
            return key, _network(entry)
        if key == "train.algorithm":
            return key, algorithm_in(entry)
        if key == "train.losses":
            return key, _losses(entry)
        if key == "train.imitate":
            return key, _teacher(entry)
        if key == _REVISIONS:
            return key, _revisions(entry)
        if key in PARAMETERS:
            return key, entry.parse(PARAMETERS[key])
        if key.startswith("schedule.env."):
            return self._parse_range(entry)
        if key.startswith("eval.env."):
            return self._parse_for_env(entry, "eval.")
        if not (in_set := _SET_KEY.fullmatch(key)):
            return self._parse_for_env(entry, "")
        if not re.fullmatch(r"[\w-]{1,64}", in_set[1]):
            raise entry.error("a task set's name must be 1 to 64 letters, digits, _ or -")
        if in_set[2] in _SET_PARAMETERS:
            return key, entry.parse(_SET_PARAMETERS[in_set[2]])
        return self._parse_for_env(entry, f"tasks.{in_set[1]}.")

    def _parse_for_env(self, entry: Entry, prefix: str) -> tuple[str, Any]:
        """A key that is none of ours must be `prefix`, then env., then a parameter."""
        env = self.definition
        if not entry.key.startswith(f"{prefix}env."):
            raise self._unknown(entry, prefix)
        given = entry.key.removeprefix(f"{prefix}env.")
        spellings = entry.spelled_key.rpartition(".")[2], *env.parameters  # keys are in lower case
        given = next((x for x in spellings if x in env.parameters and x.lower() == given), given)
        if (name := env.aliases.get(given, given)) not in env.parameters:
            if not env.open_parameters:
                raise self._unknown(entry, prefix)
            if not arguments.KEY.fullmatch(given):
                raise entry.error(f"{given[:200]!r} cannot be the name of an env's argument")
            self._forget(entry.key)
            return entry.spelled_key, self._from_source(entry.argument, entry)
        value = self._from_source(entry.parse(env.parameters[name]), entry)
        if name == "levels" and value and isinstance(value, str):
            value = absolute_pattern(value, entry)
        if name == "xml_file" and env.models and value.removesuffix(".xml") not in env.models:
            found = absolute_pattern(value, entry)
            value = found if Path(found).is_absolute() else value
        return f"{prefix}env.{name}", value

    def _forget(self, key: str) -> None:
        self.values = {k: v for k, v in self.values.items() if k.lower() != key.lower()}

    def _unknown(self, entry: Entry, prefix: str) -> BadInput:
        known = [*(_SET_PARAMETERS if prefix else PARAMETERS)]
        known += [f"env.{parameter}" for parameter in self.definition.parameters]
        last = entry.key.rpartition(".")[2]
        same_name = [key for key in known if key.rpartition(".")[2] == last]
        hint = suggestion(entry.key, [prefix + each for each in same_name or known])
        return entry.error(f"unknown key {entry.key[:200]}{hint}")

    def _parse_range(self, entry: Entry) -> tuple[str, Any]:
        is_list = isinstance(entry.value, list | tuple)
        ends = entry.value if is_list else re.split(r"(?<!\.)\.\.(?!\.)", str(entry.value))
        if entry.literal is None:
            return entry.key, None
        key = entry.key.removeprefix("schedule.")
        bare = dataclasses.replace(entry, is_quoted=False)
        pairs = [self._parse(bare.renamed(key, e)) for e in ends if len(ends) == 2]
        if len(pairs) != 2 or any(type(value) not in (int, float) for _, value in pairs):
            raise entry.error(f"{entry.key} must be two numbers, as in 0.5..2")
        return f"schedule.{pairs[0][0]}", tuple(value for _, value in pairs)

    def _from_source(self, value: Any, entry: Entry) -> Any:
        """A `data` file is named by its path from the source, which holds in a run's copy too."""
        env = self.definition
        if isinstance(value, str) and env.binary and env.binary.own_files:
            folder = (entry.file.parent if entry.file else Path()).resolve()
            path = env.binary.build.data_named(value, folder)
            if path and value != path.name:
                return os.path.relpath(path, Path(env.reference).parent)
        return value

    def _cap_threads(self) -> None:
        """A file may have been written for another machine."""
        key = "vec.num_threads"
        threads = self.values.get(key)
        if threads and self.origins[key].file and threads > (usable := usable_cpus().usable):
            self.notes.append(f"capped {key} from {threads} to the {usable} usable CPUs")
            self.values[key] = usable

    def under(self, prefix: str) -> dict[str, Any]:
        return {k.removeprefix(prefix): v for k, v in self.values.items() if k.startswith(prefix)}

    def _section(self, name: str, section: type, **more: Any) -> Any:
        return section(**{k: v for k, v in self.under(f"{name}.").items() if "." not in k}, **more)

    @property
    def algorithm(self) -> str:
        name = self.values.get("train.algorithm", TrainSettings.algorithm)
        return learner_of(name, self.values.get("train.simulations", 0))

    def _refuse_foreign_keys(self, borrowed: tuple[str, ...]) -> None:
        for owner, keys in OWN_KEYS.items():
            for key in keys if owner != self.algorithm else ():
                usual = PARAMETERS[key].default
                if key not in borrowed and self.values.get(key, usual) != usual:
                    needs = f"needs train.algorithm = {owner}, and this is {self.algorithm}"
                    needs = (
                        "has no part in train.simulations" if self.algorithm == SEARCH else needs
                    )
                    raise self.origins[key].error(f"{key} {needs}")

    def finish(self, algorithm: type[Defaults]) -> Config:
        self._cap_threads()
        if self.definition.binary and self.definition.binary.raylib:
            self.values["base.raylib"] = str(self.definition.binary.raylib)  # for the run's copy
        env = self.definition.check(self.under("env."))
        try:
            agents = self.definition.agents_per_env(env)
        except BadInput as error:
            raise self._blamed(error) from None
        if self.envs:
            self.values["vec.total_agents"] = self.envs * agents
        if self.values.get("vec.total_agents") and self.values["vec.total_agents"] % agents:
            self.notes.append(f"rounded vec.total_agents up to whole envs of {agents}")
        self._refuse_foreign_keys(algorithm.borrowed_keys)
        guessed = self._settle_budget(algorithm)
        self.values["vec.total_agents"] = round_up(self.values["vec.total_agents"], agents)
        self.values["base.env"] = self.definition.reference
        # Sorted, since blocks follow this order and a resume may name the sets in another.
        set_names = sorted({m[1] for m in map(_SET_KEY.fullmatch, self.values) if m})
        sections = {name: self._section(name, section) for name, section in SECTIONS.items()}
        sections["eval"] = self._section("eval", EvalSettings, env=self.under("eval.env."))
        return Config(
            algorithm=algorithm,
            definition=self.definition,
            env=env,
            task_sets={name: self._task_set(f"tasks.{name}") for name in set_names},
            sweep=tuple(self.sweep),
            schedule={key: ends for key, ends in self.under("schedule.env.").items() if ends},
            guessed=guessed,
            **sections,
        )

    def _blamed(self, refusal: BadInput) -> BadInput:
        """Names the last setting without which the env would have accepted its parameters."""
        given = self.under("env.")
        for key in reversed(given):
            with contextlib.suppress(BadInput):
                self.definition.agents_per_env({k: v for k, v in given.items() if k != key})
                return self.origins[f"env.{key}"].error(str(refusal))
        return refusal

    def _task_set(self, name: str) -> TaskSetSettings:
        task_set: TaskSetSettings = self._section(
            name, TaskSetSettings, env=self.under(f"{name}.env.")
        )
        return dataclasses.replace(task_set, source=checked_set(name, task_set, self.origins))


def _teacher(entry: Entry) -> str | None:
    name: str | None = entry.parse(PARAMETERS[entry.key])
    if not name or name.lower() == "expert" or name.startswith("minari:"):
        return name.lower() if name and ":" not in name else name or None
    if is_expert(name) and len(calls := split_calls(name)) == 1:
        return calls[0]
    if not name.lower().endswith(".npz"):
        raise entry.error(
            "train.imitate must be expert, module:function, FILE.npz or minari:ID, "
            f"not {name[:200]!r}"
        )
    return str(Path(absolute_pattern(name, entry)).absolute())


def _revisions(entry: Entry) -> str | None:
    text: str | None = entry.parse(PARAMETERS[entry.key])
    if text and not re.fullmatch(r"0:[1-9]\d{0,18}(, *\d{1,19}:[1-9]\d{0,18})*", text, re.ASCII):
        raise entry.error(f"{entry.key} must read like 0:5000, 1024:6000, not {text[:200]!r}")
    return text


def learner_of(algorithm: str, simulations: int) -> str:
    """With simulations, PPO gives way to search."""
    return SEARCH if simulations and algorithm == "ppo" else algorithm


def algorithm_in(entry: Entry) -> str:
    name: str = entry.parse(PARAMETERS[entry.key]).strip()
    if name.lower() in BUILT_IN_ALGORITHMS:
        return name.lower()
    if len(calls := split_calls(name)) != 1:
        choices = f"{', '.join(BUILT_IN_ALGORITHMS)} or module:Class"
        hint = suggestion(name, BUILT_IN_ALGORITHMS)
        raise entry.error(f"train.algorithm must be {choices}, not {name[:200]!r}{hint}")
    return calls[0]


def _losses(entry: Entry) -> str | None:
    text = entry.parse(PARAMETERS[entry.key]) or ""
    if text.strip() and not split_calls(text):
        example = "module:Class, module:Other(weight=0.1)"
        raise entry.error(f"train.losses must read like {example}, not {text[:200]!r}")
    return ", ".join(split_calls(text)) or None


def _network(entry: Entry) -> str:
    name: str = entry.parse(PARAMETERS[entry.key])
    if name.lower() in BUILT_IN_NETWORKS:
        return name.lower()
    if not re.fullmatch(r"[\w.]+:[\w.]+", name):
        choices = f"{', '.join(BUILT_IN_NETWORKS)} or module:Class"
        hint = suggestion(name, BUILT_IN_NETWORKS)
        raise entry.error(f"policy.network must be {choices}, not {name[:200]!r}{hint}")
    return name
