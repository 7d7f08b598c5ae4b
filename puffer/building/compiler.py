"""Compiling C, with a cache. setup.py loads this file alone: keep to the standard library."""

import hashlib
import json
import os
import platform
import re
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

ISA_FLAGS: dict[str, list[str]] = {"baseline": []}
if platform.machine() == "x86_64":
    ISA_FLAGS["avx2"] = ["-mavx2", "-mfma"]

# Without contraction, an env's plain arithmetic gives the same result on every ISA.
COMMON_FLAGS = [
    "-std=gnu11",
    "-fPIC",
    "-fvisibility=hidden",
    "-ffp-contract=off",
    "-fno-math-errno",
]


class CompilerError(ValueError):
    """Carries all that the compiler said."""


def command() -> list[str]:
    return [*shlex.split(os.environ.get("CC") or "cc"), *shlex.split(os.environ.get("CFLAGS", ""))]


def run(arguments: Sequence[str]) -> str:
    cc = command()
    try:
        result = subprocess.run([*cc, *arguments], capture_output=True, text=True, errors="replace")
    except OSError:
        raise CompilerError(f"no C compiler '{cc[0]}': install one, or set CC") from None
    if result.returncode:
        raise CompilerError(f"{cc[0]} failed:\n{result.stdout}{result.stderr}".rstrip())
    return result.stdout


def version() -> str:
    return run(["--version"]).partition("\n")[0]


def compile_env(
    source: Path, isa: str, cache: Path, include: Path, extra_flags: Sequence[str] = ()
) -> Path:
    """Gives the env's shared object for one instruction set."""
    flags = [*COMMON_FLAGS, "-O2", "-ftree-vectorize", *ISA_FLAGS[isa], "-shared", f"-I{include}"]
    strict = ["-Werror=implicit-function-declaration", "-Werror=incompatible-pointer-types"]
    return compile_cached(source, [*flags, *strict, *extra_flags, "-lm"], cache, ".so")


def compile_cached(source: Path, flags: Sequence[str], cache: Path, suffix: str) -> Path:
    """Compiles unless the source, the headers that it includes and the flags are all unchanged.

    The result is named after all of those, since a process loads each path only once.
    """
    source = source.resolve()
    recipe = json.dumps([str(source), command(), list(flags)])
    listing = cache / f"{source.stem}-{_digest(recipe, [])}.json"

    def named_after(inputs: list[str]) -> Path:
        return cache / f"{source.stem}-{_digest(recipe, inputs)}{suffix}"

    try:
        output = named_after(json.loads(listing.read_text()))
        if output.exists() and inputs_of(output):
            return output
    except (OSError, ValueError):
        pass
    cache.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=cache) as folder:
        fresh, rule, fresh_listing = (Path(folder, name) for name in ("out", "rule", "inputs"))
        outputs = ["-o", str(fresh), "-MMD", "-MT", "out", "-MF", str(rule)]
        run(["-x", "c", str(source), "-x", "none", *outputs, *flags])
        inputs = prerequisites(os.fsdecode(rule.read_bytes()))
        fresh_listing.write_text(json.dumps(inputs))
        output = named_after(inputs)
        shutil.copy(fresh_listing, rule)
        rule.replace(output.with_suffix(".inputs"))
        fresh.replace(output)
        fresh_listing.replace(listing)
    return output


def inputs_of(output: Path) -> list[str]:
    """The source and the headers, but for the system's, that `compile_cached` read."""
    inputs: list[str] = json.loads(output.with_suffix(".inputs").read_text())
    return inputs


def prerequisites(rule: str) -> list[str]:
    """The files in a make rule, as a compiler escapes them."""
    words = re.findall(r"(?:\\[ \t]|\S)+", rule.partition(":")[2].replace("\\\n", " "))
    return [re.sub(r"\\([ \t#])|\$(\$)", r"\1\2", word) for word in words]


def _digest(recipe: str, inputs: Sequence[str]) -> str:
    digest = hashlib.sha256(recipe.encode())
    for name in inputs:
        digest.update(hashlib.sha256(Path(name).read_bytes()).digest())
    return digest.hexdigest()[:16]
