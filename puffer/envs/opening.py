"""Opening the env that some settings name, with the [build] that they give it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from puffer.compat.settings import ENV_COUNTS, env_named_by
from puffer.compat.sources import folder_of
from puffer.config.build import is_of_build, read_build
from puffer.config.entries import Entry, last_value
from puffer.config.ini import read_ini
from puffer.config.schema import ENV_KEYS, PARAMETERS, EnvDefinition
from puffer.envs.building.binaries import BuildOptions
from puffer.envs.building.catalog import EnvSource, default_env, env_names, find_env, source_at
from puffer.envs.vector.library import EnvLibrary
from puffer.errors import BadInput


def is_python(env: str) -> bool:
    return env.startswith(("gym:", "pettingzoo:", "envpool:", "python:"))


def open_python_env(env: str) -> EnvDefinition:
    from puffer.envs.python.definitions import DEFINITIONS

    return DEFINITIONS[env.partition(":")[0]](env)


def env_name(env: str) -> str:
    """Without compiling or loading anything."""
    return open_python_env(env).name if is_python(env) else find_env(env).name


def build_options(
    source: EnvSource,
    given: Sequence[Entry] = (),
    saved: Sequence[Entry] = (),
    spare_cache: Path | None = None,
) -> BuildOptions:
    """A run's `saved` [build] takes the place of the INI's, if it is for this source."""
    fits = any(e.key == "base.env" and e.value == str(source.path) for e in saved)
    build = [entry for entry in saved if fits and is_of_build(entry)]
    if not build and source.ini and not source.bundled:
        build = read_ini(source.ini)
    named = [e.parse(PARAMETERS[e.key]) for e in (*saved, *given) if e.key == "base.raylib"]
    return BuildOptions(
        spare_cache, named[-1] if named else None, build=read_build([*build, *given])
    )


def library_of(env: str, options: BuildOptions) -> EnvLibrary:
    if find_env(env).is_class:
        from puffer.envs.compiled.library import ClassEnvLibrary

        return ClassEnvLibrary(env, options)
    return EnvLibrary(env, options)


def open_library(env: str) -> tuple[EnvLibrary, dict[str, Any]]:
    """With its parameters' defaults, if it declares none and has them in its INI."""
    library = library_of(env, build_options(find_env(env)))
    entries = read_ini(library.ini) if library.open_parameters and library.ini else []
    own = (e for e in entries if e.key.startswith("env.") and e.key not in ENV_COUNTS)
    return library, {entry.key.removeprefix("env."): entry.argument for entry in own}


def open_named_env(
    env: str | None, saved: Sequence[Entry], given: Sequence[Entry], spare_cache: Path | None
) -> EnvDefinition:
    def opened(name: str) -> EnvDefinition:
        if not is_python(name):
            return library_of(name, build_options(find_env(name), given, saved, spare_cache))
        if stray := next(filter(is_of_build, given), None):
            raise stray.error("[build] is for envs in C or C++")
        return open_python_env(name)

    named = [entry for entry in (*saved, *given) if entry.key in ENV_KEYS]
    teacher = str(last_value(given, "train.imitate")).lower()
    if not (env or named) and (teacher.endswith(".npz") or teacher.startswith("minari:")):
        raise BadInput(
            "train.imitate needs an env as well as a recording, and none was named: "
            "give the one in which it was recorded"
        )
    if env or not named:
        return opened(env or default_env())
    entry = named[-1]
    name = env_named_by(entry) if entry.key == "base.env_name" else str(entry.value)
    bare = name.removeprefix("puffer_")
    try:
        if entry.file and (beside := source_at(str(entry.file.parent / bare))):
            return opened(name if name in env_names() and entry.key == "base.env" else str(beside))
        theirs = entry.file and source_at(str(folder_of(entry.file, bare)))
        if theirs and entry.key == "base.env_name":
            return opened(str(theirs))
        return opened(name)
    except BadInput as error:
        raise entry.error(str(error)) from None
