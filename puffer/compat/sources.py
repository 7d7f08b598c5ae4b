"""Compiling envs of PufferLib 3.0, 4.0 and 5.0, and where its checkouts keep things."""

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

from puffer.config.build import Build
from puffer.errors import BadInput
from puffer.store.files import user_path
from puffer.system.compiler import CXX_SUFFIXES, rpath_flags
from puffer.system.text import BUNDLED, read_source

HEADERS = BUNDLED / "include" / "pufferlib"
RAYLIB_FILE = BUNDLED / "raylib"  # the folder that was last named to build.sh
BINDING = "binding.c"
NO_RAYLIB = "raylib was not found: give --raylib=DIR, or install it for pkg-config"

_OBS_TYPE = re.compile(rb"\bobs_t\s*[;=]|define\s+obs_t\b")
# Its bf16 is a plain uint16_t, so only the source's words tell the two apart.
_BF16_OBS = re.compile(rb"\bbf16\s+obs_t\b|\bobs_t\s*=?\s*bf16\b|\bbf16\s*\*\s*observations\b")
_ONLY_IN_CXX = re.compile(rb"\bnullptr\b|std::|\bconstexpr\b|_cast<|include\s*<[a-z_]+>")

THEIR_RUNTIME = ("pufferenv.h", "vecenv.h", "env_binding.h", "ini.h", "raylib.h")  # not followed

_INCLUDE = re.compile(rb'^[ \t\xef\xbb\xbf]*#[ \t]*include[ \t]*["<]([^">\n]+)[">]', re.MULTILINE)


class Adapted(NamedTuple):
    """How one of its envs compiles."""

    style: int
    original: bytes
    copy: Path  # which ends by including our adapter
    flags: list[str]
    as_cxx: tuple[bool, ...]  # the languages to try, in turn
    raylib: Path | None
    advice: str  # in case it does not


def adapt(path: Path, text: bytes, named_raylib: str | None, cache: Path) -> Adapted:
    """`text` is the source with its headers."""
    style, raylib = style_of(text), _raylib_folder(named_raylib, path)
    drawing = _raylib_flags(raylib)
    if not drawing and "raylib.h" in included_names(text):
        raise BadInput(f"{path} includes raylib.h, and {NO_RAYLIB}")
    original, cxx = read_source(path), path.suffix in CXX_SUFFIXES
    as_cxx: tuple[bool, ...] = (cxx,)
    if style == 5:  # its trainer compiles them as C++, and its player as C
        as_cxx = (True, False) if cxx or _ONLY_IN_CXX.search(text) else (False, True)
    flags = [*_adapter_flags(style, text), f"-iquote{path.parent}", *drawing]
    copy, advice = _with_adapter(path, original, cache), "" if drawing else f"{NO_RAYLIB}\n"
    return Adapted(style, original, copy, flags, as_cxx, raylib, advice)


def style_of(text: bytes) -> int:
    """The version of PufferLib that a source, with its headers, is written for; or 0."""
    names = included_names(text)
    if "pufferenv.h" in names:
        return 5
    if "env_binding.h" in names and b"ACT_SIZES" not in text:
        return 3
    return 4 if names & {"vecenv.h", "env_binding.h"} else 0


def checkout_of(source: Path) -> Path | None:
    """Its envs lie in ocean/NAME."""
    return source.parents[2] if source.parent.parent.name == "ocean" else None


def ini_of(source: Path) -> Path | None:
    root, name = checkout_of(source), f"{source.parent.name}.ini"
    places = [root / "config" / name, root / "config" / "ocean" / name] if root else []
    return next(filter(os.path.isfile, places), None)


def config_folder(ini: Path) -> Path:
    folder = ini.resolve().parent
    return folder.parent if folder.name == "ocean" else folder


def folder_of(ini: Path, name: str) -> Path:
    """Where the checkout that holds this INI would keep that env."""
    return config_folder(ini).parent / "ocean" / name


def checkout_build(source: Path) -> Build:
    root = checkout_of(source)
    folders = [root, root / "src", root / "vendor"] if root else []
    return Build(include=tuple(filter(os.path.isdir, folders)))


def _adapter_flags(style: int, text: bytes) -> list[str]:
    # 3.0's bindings ask for ../env_binding.h, which is ours when seen from the second folder.
    folders = [HEADERS, HEADERS / "python"] if style == 3 else [HEADERS]
    flags = [f"-{kind}{folder}" for kind in ("iquote", "I") for folder in folders]
    flags += ["-DPLATFORM_DESKTOP", "-fwrapv", "-fno-strict-aliasing", "-w"]
    if style < 5:  # so that a refused hook's message stands alone
        flags += ["-Wfatal-errors"]
    if style == 5 and not _OBS_TYPE.search(text.partition(b'pufferenv.h"')[0]):
        flags += ["-DPUF_LATE_OBS_T"]
    return [*flags, f"-DPUF_BF16_OBS={int(bool(_BF16_OBS.search(text)))}"]


def _raylib_folder(named: str | None, source: Path) -> Path | None:
    if folder := named or os.environ.get("PUFFER_RAYLIB"):
        return user_path(folder).resolve()
    root = checkout_of(source)
    for home in (root, root.parent) if root else ():  # 3.0's envs lie one level further down
        for library in sorted(home.glob("raylib-*/lib/libraylib.*")):
            if "webassembly" not in library.parts[-3]:
                return library.parents[1]
    return Path(os.fsdecode(RAYLIB_FILE.read_bytes())) if RAYLIB_FILE.exists() else None


def _raylib_flags(root: Path | None) -> list[str]:
    """Empty if there is no raylib."""
    if not root:
        return _pkg_config_flags()
    homes = (root / "include", root / "src", root)
    headers = next((each for each in homes if (each / "raylib.h").is_file()), None)
    found = (path for kind in ("a", "so", "dylib") for path in root.glob(f"**/libraylib.{kind}"))
    if not (headers and (library := next(found, None))):
        raise BadInput(f"{root} is no raylib: it needs raylib.h, and libraylib.a, .so or .dylib")
    return [
        "-isystem",
        str(headers),
        str(library),
        *rpath_flags(library.parent),
        "-ldl",
        "-pthread",
    ]


def _pkg_config_flags() -> list[str]:
    try:
        command = ["pkg-config", "--cflags", "--libs", "raylib"]
        return shlex.split(subprocess.run(command, capture_output=True, text=True).stdout)
    except OSError:
        return []


def _with_adapter(path: Path, text: bytes, cache: Path) -> Path:
    """A copy away from its checkout, where it would find PufferLib's own headers before ours."""
    line = b"#line 1 " + json.dumps(str(path), ensure_ascii=False).encode(errors="replace")
    adapter = b"\n#include <pufferlib/adapter.h>\n"
    content = b"\n".join([line, text.removeprefix(b"\xef\xbb\xbf"), adapter])
    copy = cache / "adapted" / hashlib.sha256(content).hexdigest()[:16] / path.name
    if not (copy.exists() and copy.read_bytes() == content):
        copy.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=copy.parent, delete=False) as fresh:
            fresh.write(content)
        Path(fresh.name).replace(copy)
    return copy


def exporting(path: Path) -> Path:
    """In its folders NAME.c is a demo, and the env is NAME.h or else binding.c."""
    others = [p for p in (path.with_suffix(".h"), path.with_name(BINDING)) if p.is_file()]
    if path.suffix not in (".c", ".h") or not others:
        return path
    is_ours = re.search(rb"include\s*[<\"]puffer/", expanded(path))
    return next((p for p in others if not is_ours and style_of(expanded(p))), path)


def expanded(path: Path, folders: Sequence[Path] = (), seen: set[Path] | None = None) -> bytes:
    """Its text, with that of the headers beside it or in `folders` in their places. It tells what a
    source is written for, before the compiler has the flags to read it."""
    seen = set() if seen is None else seen
    seen.add(path.resolve())

    def text_of(line: re.Match[bytes]) -> bytes:
        places = (folder / os.fsdecode(line[1]) for folder in (path.parent, *folders))
        header = next((each for each in places if os.path.isfile(each)), None)
        if not header or header.name in THEIR_RUNTIME:
            return line[0]
        return b"" if header.resolve() in seen else expanded(header, folders, seen)

    return _INCLUDE.sub(text_of, read_source(path))


def included_names(text: bytes) -> set[str]:
    return {os.fsdecode(name).rpartition("/")[2] for name in _INCLUDE.findall(text)}
