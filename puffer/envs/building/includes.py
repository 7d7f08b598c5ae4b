"""What a source includes, read before the compiler has the flags to say so itself."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from puffer.errors import BadInput, explained

BUNDLED = Path(__file__).resolve().parents[2] / "_bundled"
MAX_SOURCE_BYTES = 1 << 28
THEIR_RUNTIME = ("pufferenv.h", "vecenv.h", "env_binding.h", "ini.h", "raylib.h")  # not followed

_INCLUDE = re.compile(rb'^[ \t\xef\xbb\xbf]*#[ \t]*include[ \t]*["<]([^">\n]+)[">]', re.MULTILINE)


def read_source(path: Path) -> bytes:
    try:
        if path.suffix != ".so" and path.stat().st_size > MAX_SOURCE_BYTES:
            raise BadInput(f"{path} is larger than the limit of {MAX_SOURCE_BYTES >> 20} MiB")
        return path.read_bytes()
    except OSError as error:
        raise explained(error, f"cannot read {path}") from None


def expanded(path: Path, folders: Sequence[Path] = (), seen: set[Path] | None = None) -> bytes:
    """Its text, with that of the headers beside it or in `folders` in their places."""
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
