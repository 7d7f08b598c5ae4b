"""From an env's source and its recipe to a shared object that this CPU can run."""

import hashlib
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from puffer.building import compiler, mujoco, pufferlib
from puffer.building.cache import writable_cache
from puffer.building.catalog import BUNDLED, EnvSource
from puffer.building.includes import expanded, included_names, read_source
from puffer.building.isa_table import ISAS
from puffer.building.recipe import Recipe
from puffer.errors import BadInput, RunFailed

INCLUDE = BUNDLED / "include"
CXX_LIBRARY = "-lc++" if sys.platform == "darwin" else "-lstdc++"


@dataclass(frozen=True)
class BuildOptions:
    spare_cache: Path | None = None  # serves where the user's cache cannot be written
    raylib: str | None = None  # a folder with include/ and lib/
    flags: tuple[str, ...] = ()
    recipe: Recipe = field(default_factory=Recipe)


class Binary(NamedTuple):
    path: Path
    recipe: Recipe
    own_files: dict[
        Path, bytes
    ]  # what it takes to build and play it again, besides what is installed
    data_digest: str = ""
    style: int = 0  # the version of PufferLib that it is written for
    raylib: Path | None = None


def binary_of(source: EnvSource, isa: str, options: BuildOptions) -> Binary:
    isa = ISAS[isa].envs
    prebuilt = source.path.with_name(f"{isa}.so")
    if (
        source.bundled
        and prebuilt.exists()
        and options == BuildOptions(options.spare_cache, options.raylib)
    ):
        return Binary(prebuilt, Recipe(), {})
    recipe = options.recipe + Recipe(data=mujoco.gymnasium_models() if source.is_mujoco else ())
    data = recipe.read_data()
    if source.path.suffix == ".so":
        binary = Binary(source.path, recipe, {source.path: read_source(source.path)})
    else:
        cache = writable_cache(options.spare_cache)
        try:
            binary = _compiled(source.path, recipe, _Build(isa, cache), options)
        except OSError as error:
            reason = error.strerror or error
            raise RunFailed(f"cannot compile {source.path} in {cache}: {reason}") from None
    hashes = b"".join(hashlib.sha256(content).digest() for content in data.values())
    return binary._replace(
        own_files={} if source.bundled else binary.own_files | data,
        data_digest=hashlib.sha256(hashes).hexdigest() if data else "",
    )


class _Build(NamedTuple):
    isa: str
    cache: Path

    def compile(self, main: Path, cxx: bool, recipe: Recipe, flags: list[str]) -> compiler.Compiled:
        """Gives the inputs of every source."""
        flags = [*flags, *(f"-I{folder}" for folder in recipe.include), *recipe.flags]
        inputs: dict[str, bytes] = {}
        linking, files = [], recipe.library_files()
        for source in recipe.sources:
            is_cxx = source.suffix in compiler.CXX_SUFFIXES
            own = [*compiler.env_flags(ISAS[self.isa].flags, INCLUDE, is_cxx), *flags, "-c"]
            compiled = compiler.compile_cached(source, own, self.cache, ".o", is_cxx)
            inputs |= compiled.inputs
            linking.append(str(compiled.path))
        for library in recipe.libraries:
            linking.append(str(library) if isinstance(library, Path) else f"-l{library}")
        for folder in dict.fromkeys(each.parent for each in files if each.suffix != ".a"):
            linking += compiler.rpath_flags(folder)
        if any(source.suffix in compiler.CXX_SUFFIXES for source in recipe.sources):
            linking.append(CXX_LIBRARY)
        own = [
            *compiler.env_flags(ISAS[self.isa].flags, INCLUDE, cxx),
            "-shared",
            *linking,
            *flags,
            "-lm",
        ]
        compiled = compiler.compile_cached(main, own, self.cache, ".so", cxx, files)
        return compiled._replace(inputs=inputs | compiled.inputs)


def _compiled(path: Path, recipe: Recipe, build: _Build, options: BuildOptions) -> Binary:
    found = pufferlib.checkout_recipe(path)
    text = expanded(path, (recipe + found).include)
    names, style = included_names(text), pufferlib.style_of(text)
    main, flags, languages = path, list(options.flags), [path.suffix in compiler.CXX_SUFFIXES]
    advice, raylib, read = "", None, {}
    if "mujoco.h" in names and not any("mujoco" in str(each) for each in recipe.libraries):
        flags += mujoco.mujoco_flags()
    if style:
        recipe += Recipe(include=tuple(f for f in found.include if f not in recipe.include))
        raylib = pufferlib.raylib_folder(options.raylib, path)
        drawing = pufferlib.raylib_flags(raylib)
        advice = "" if drawing else f"{pufferlib.NO_RAYLIB}\n"
        if advice and "raylib.h" in names:
            raise BadInput(f"{path} includes raylib.h, and {pufferlib.NO_RAYLIB}")
        read = {path: read_source(path)}
        main = pufferlib.with_adapter(path, read[path], build.cache)
        flags += [*pufferlib.adapter_flags(style, text), f"-iquote{path.parent}", *drawing]
    if style == 5:  # its trainer compiles them as C++, and its player as C
        languages = (
            [True, False] if languages[0] or pufferlib.looks_like_cxx(text) else [False, True]
        )
    errors = []
    for cxx in languages:
        lenient = ["-Wno-error=incompatible-pointer-types"] if style and not cxx else []
        try:
            compiled = build.compile(main, cxx, recipe, flags + lenient)
        except compiler.CompilerError as error:
            errors.append(error)
            continue
        linked = set(recipe.library_files())  # a link's own name is what the loader asks for
        named = {Path(name): content for name, content in compiled.inputs.items()}
        inputs = {p if p in linked else p.resolve(): content for p, content in named.items()}
        own = {p: c for p, c in inputs.items() if not p.is_relative_to(BUNDLED) and p != main}
        own |= read or {path: inputs[path]}
        return Binary(compiled.path, recipe, own, "", style, raylib)
    raise BadInput(f"cannot compile {path}: {advice}{errors[0]}")
