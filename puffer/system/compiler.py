"""Compiling, with a cache. setup.py loads this file alone: keep to the standard library."""

import contextlib
import hashlib
import json
import os
import re
import shlex
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

# Without contraction, an env's plain arithmetic gives the same result on every ISA.
COMMON_FLAGS = [
    "-fPIC",
    "-fvisibility=hidden",
    "-ffp-contract=off",
    "-fno-math-errno",
]

CXX_SUFFIXES = (".cpp", ".cc", ".cxx", ".hpp")
ATTEMPTS = 5  # at compiling a source that is being saved meanwhile
ROOM_BYTES = 1 << 22  # a failed compile that had less than this is put down to the disk


class CompilerError(ValueError):
    """Carries all that the compiler said."""


class Compiled(NamedTuple):
    path: Path
    inputs: dict[str, bytes]  # the source and the headers, but for the system's, as compiled


def command(cxx: bool = False) -> list[str]:
    program, usual, flags = ("CXX", "c++", "CXXFLAGS") if cxx else ("CC", "cc", "CFLAGS")
    return [*shlex.split(os.environ.get(program) or usual), *shlex.split(os.environ.get(flags, ""))]


def run(arguments: Sequence[str], scratch: str | None = None, cxx: bool = False) -> str:
    """Raises OSError where the machine, and not the input, is at fault."""
    cc, variables = command(cxx), os.environ | ({"TMPDIR": scratch} if scratch else {})
    try:
        result = subprocess.run(
            [*cc, *arguments], capture_output=True, text=True, errors="replace", env=variables
        )
    except (FileNotFoundError, PermissionError):
        name, variable = ("C++", "CXX") if cxx else ("C", "CC")
        raise CompilerError(
            f"no {name} compiler '{cc[0]}': install one, or set {variable}"
        ) from None
    if result.returncode < 0:
        raise OSError(f"{cc[0]} was ended by signal {-result.returncode}")
    if result.returncode and scratch:
        Path(scratch, "room").write_bytes(os.urandom(ROOM_BYTES))
    if result.returncode:
        raise CompilerError(f"{cc[0]} failed:\n{result.stdout}{result.stderr}".rstrip())
    return result.stdout


def version() -> str:
    return run(["--version"]).partition("\n")[0]


def env_flags(isa_flags: Sequence[str], include: Path, cxx: bool = False) -> list[str]:
    strict = ["-Werror=implicit-function-declaration", "-Werror=incompatible-pointer-types"]
    own = ["-Wno-invalid-offsetof"] if cxx else strict
    return [*COMMON_FLAGS, "-O2", "-ftree-vectorize", *isa_flags, f"-I{include}", *own]


def rpath_flags(folder: Path) -> list[str]:
    """Unlike -Wl, these leave a comma in the path alone."""
    return ["-Xlinker", "-rpath", "-Xlinker", str(folder)]


def compile_cached(
    source: Path,
    flags: Sequence[str],
    cache: Path,
    suffix: str,
    cxx: bool = False,
    linked: Sequence[Path] = (),
) -> Compiled:
    """Compiles unless the source, its headers, the `linked` files and the flags are all unchanged.

    The result is named after all of those, since a process loads each path only once.
    """
    source = source.resolve()
    flags = ["-std=gnu++17" if cxx else "-std=gnu11", *flags]
    invocation = json.dumps([str(source), command(cxx), flags])
    listing = cache / f"{source.stem}-{_digest(invocation, {})}.json"

    def named_after(inputs: dict[str, bytes]) -> Compiled:
        return Compiled(cache / f"{source.stem}-{_digest(invocation, inputs)}{suffix}", inputs)

    with contextlib.suppress(OSError, ValueError):
        known = named_after(_contents(json.loads(listing.read_text())))
        if known.path.stat().st_size:  # a crash may leave a new file empty
            return known
    cache.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=cache) as scratch:
        compiled = named_after(_compile_steadily(source, flags, scratch, cxx, linked))
        Path(scratch, "inputs").write_text(json.dumps(list(compiled.inputs)))
        Path(scratch, "out").replace(compiled.path)
        Path(scratch, "inputs").replace(listing)
    return compiled


def _compile_steadily(
    source: Path, flags: Sequence[str], scratch: str, cxx: bool, linked: Sequence[Path]
) -> dict[str, bytes]:
    """Writes scratch/out, and gives its inputs, none of which was saved while it compiled."""
    rule = Path(scratch, "rule")

    def inputs_in(*step: str) -> list[str]:
        language = ["-x", "c++" if cxx else "c", str(source), "-x", "none"]
        run([*language, "-MT", "out", "-MF", str(rule), *flags, *step], scratch, cxx)
        return [*prerequisites(os.fsdecode(rule.read_bytes())), *map(str, linked)]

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


def _digest(invocation: str, inputs: dict[str, bytes]) -> str:
    digest = hashlib.sha256(invocation.encode())
    for content in inputs.values():
        digest.update(hashlib.sha256(content).digest())
    return digest.hexdigest()[:16]
