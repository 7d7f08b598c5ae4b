"""Finding files, and reading them as people save them."""

import codecs
import glob
import os
from pathlib import Path
from typing import Any

from puffer.errors import BadInput, explained

BUNDLED = Path(__file__).resolve().parents[1] / "_bundled"
MAX_INI_BYTES, MAX_SOURCE_BYTES = 1 << 20, 1 << 28
ENCODINGS = ["utf_8", "utf_16", "cp1252", "latin_1"]


def matching_files(pattern: str) -> list[Path]:
    """Takes a file, a folder or a glob. The order is the same on every machine."""
    if os.path.isfile(pattern):
        return [Path(pattern)]
    if os.path.isdir(pattern):
        pattern = f"{glob.escape(pattern)}/*"
    found = sorted(glob.glob(pattern, recursive=True))  # noqa: PTH207 - Path takes no absolute glob
    return [Path(name) for name in found if os.path.isfile(name)]


def patterns_under(folder: Path, pattern: str | Path) -> list[str]:
    """As a plain path, and as a glob in which the folder's name is not one."""
    return [str(base / pattern) for base in (folder, Path(glob.escape(str(folder))))]


def read_utf8(path: Path, max_bytes: int) -> bytes:
    """Gives `clean` text from UTF-8, UTF-16 with a byte-order mark, or Latin-1."""
    try:
        with path.open("rb") as file:
            size = path.stat().st_size  # 0 for a pipe
            content = file.read(size or max_bytes + 1) if size <= max_bytes else b""
    except OSError as error:
        raise explained(error, f"cannot read {path}") from None
    except ValueError as error:
        raise BadInput(f"cannot read {path}: {error}") from None
    if max(size, len(content)) > max_bytes:
        raise BadInput(f"{path} is larger than the limit of {max_bytes >> 20:,} MiB")
    if not content.isascii():
        content = _decode(content).encode()
    content = clean(content)
    if b"\0" in content:
        line = content.count(b"\n", 0, content.index(b"\0")) + 1
        raise BadInput(f"{path}:{line}: this is not a text file")
    return content


def clean(text: bytes) -> bytes:
    """Ends every line with LF, and drops byte-order marks and a DOS end-of-file mark."""
    for old, new in ((codecs.BOM_UTF8, b""), (b"\r\n", b"\n"), (b"\r", b"\n")):
        text = text.replace(old, new)
    text = text.rstrip(b"\x1a")
    return text if text.endswith(b"\n") else text + b"\n"


def _decode(content: bytes) -> str:
    import charset_normalizer

    # With a sample of one character, the first encoding that fits wins, however odd the text looks.
    options: Any = {"steps": 1, "chunk_size": 1, "threshold": 99, "preemptive_behaviour": False}
    return str(charset_normalizer.from_bytes(content, cp_isolation=ENCODINGS, **options).best())


def read_source(path: Path) -> bytes:
    try:
        if path.suffix != ".so" and path.stat().st_size > MAX_SOURCE_BYTES:
            raise BadInput(f"{path} is larger than the limit of {MAX_SOURCE_BYTES >> 20} MiB")
        return path.read_bytes()
    except OSError as error:
        raise explained(error, f"cannot read {path}") from None
