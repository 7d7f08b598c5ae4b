"""Compiling C, with a cache. setup.py loads this file alone: keep to the standard library."""

import contextlib
import hashlib
import json
import os
import platform
import re
import shlex
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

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


ATTEMPTS = 5  # at compiling a source that is being saved meanwhile
ROOM_BYTES = 1 << 22  # a failed compile that had less than this is put down to the disk


class CompilerError(ValueError):
    """Carries all that the compiler said."""


class Compiled(NamedTuple):
    path: Path
    inputs: dict[str, bytes]  # the source and the headers, but for the system's, as compiled


def command() -> list[str]:
    return [*shlex.split(os.environ.get("CC") or "cc"), *shlex.split(os.environ.get("CFLAGS", ""))]


def run(arguments: Sequence[str], scratch: str | None = None) -> str:
    """Raises OSError where the machine, and not the input, is at fault."""
    cc, variables = command(), os.environ | ({"TMPDIR": scratch} if scratch else {})
    try:
        result = subprocess.run(
            [*cc, *arguments], capture_output=True, text=True, errors="replace", env=variables
        )
    except (FileNotFoundError, PermissionError):
        raise CompilerError(f"no C compiler '{cc[0]}': install one, or set CC") from None
    if result.returncode < 0:
        raise OSError(f"{cc[0]} was ended by signal {-result.returncode}")
    if result.returncode and scratch:
        Path(scratch, "room").write_bytes(os.urandom(ROOM_BYTES))
    if result.returncode:
        raise CompilerError(f"{cc[0]} failed:\n{result.stdout}{result.stderr}".rstrip())
    return result.stdout


def version() -> str:
    return run(["--version"]).partition("\n")[0]


def compile_env(
    source: Path, isa: str, cache: Path, include: Path, extra_flags: Sequence[str] = ()
) -> Compiled:
    """Gives the env's shared object for one instruction set."""
    flags = [*COMMON_FLAGS, "-O2", "-ftree-vectorize", *ISA_FLAGS[isa], "-shared", f"-I{include}"]
    strict = ["-Werror=implicit-function-declaration", "-Werror=incompatible-pointer-types"]
    return compile_cached(source, [*flags, *strict, *extra_flags, "-lm"], cache, ".so")


def compile_cached(source: Path, flags: Sequence[str], cache: Path, suffix: str) -> Compiled:
    """Compiles unless the source, the headers that it includes and the flags are all unchanged.

    The result is named after all of those, since a process loads each path only once.
    """
    source = source.resolve()
    recipe = json.dumps([str(source), command(), list(flags)])
    listing = cache / f"{source.stem}-{_digest(recipe, {})}.json"

    def named_after(inputs: dict[str, bytes]) -> Compiled:
        return Compiled(cache / f"{source.stem}-{_digest(recipe, inputs)}{suffix}", inputs)

    with contextlib.suppress(OSError, ValueError):
        known = named_after(_contents(json.loads(listing.read_text())))
        if known.path.stat().st_size:  # a crash may leave a new file empty
            return known
    cache.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=cache) as scratch:
        compiled = named_after(_compile_steadily(source, flags, scratch))
        Path(scratch, "inputs").write_text(json.dumps(list(compiled.inputs)))
        Path(scratch, "out").replace(compiled.path)
        Path(scratch, "inputs").replace(listing)
    return compiled


def _compile_steadily(source: Path, flags: Sequence[str], scratch: str) -> dict[str, bytes]:
    """Writes scratch/out, and gives its inputs, none of which was saved while it compiled."""
    rule = Path(scratch, "rule")

    def inputs_in(*step: str) -> list[str]:
        given = ["-x", "c", str(source), "-x", "none", "-MT", "out", "-MF", str(rule), *flags]
        run([*given, *step], scratch)
        return prerequisites(os.fsdecode(rule.read_bytes()))

    def stamps(names: list[str]) -> dict[str, int]:
        return {name: Path(name).stat().st_ctime_ns for name in names}

    for _ in range(ATTEMPTS):
        names = inputs_in("-MM", "-w", "-Wno-unused-command-line-argument")
        with contextlib.suppress(FileNotFoundError):  # some editors remove a file to save it
            before = stamps(names), _contents(names)
            names = inputs_in("-MMD", "-o", f"{scratch}/out")
            if (stamps(names), _contents(names)) == before:
                return before[1]
    raise OSError(f"{source.name} kept changing while it compiled")


def _contents(names: Sequence[str]) -> dict[str, bytes]:
    return {name: Path(name).read_bytes() for name in names}


def prerequisites(rule: str) -> list[str]:
    """The files in a make rule, as a compiler escapes them."""
    words = re.findall(r"(?:\\[ \t]|\S)+", rule.partition(":")[2].replace("\\\n", " "))
    return [re.sub(r"\\([ \t#])|\$(\$)", r"\1\2", word) for word in words]


def _digest(recipe: str, inputs: dict[str, bytes]) -> str:
    # The first byte sets these names apart from those of release 0.1.0, which could be stale.
    digest = hashlib.sha256(b"2" + recipe.encode())
    for content in inputs.values():
        digest.update(hashlib.sha256(content).digest())
    return digest.hexdigest()[:16]
