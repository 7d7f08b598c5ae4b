"""Reading text files as people save them."""

import codecs
from pathlib import Path

from puffer.errors import BadInput

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def read_text(path: Path, max_bytes: int) -> str:
    try:
        with path.open("rb") as file:
            too_large = path.stat().st_size > max_bytes  # a pipe has no size
            content = b"" if too_large else file.read(path.stat().st_size or max_bytes + 1)
    except (OSError, ValueError) as error:
        raise BadInput(f"cannot read {path}: {getattr(error, 'strerror', error)}") from None
    if too_large or len(content) > max_bytes:
        raise BadInput(f"{path} is larger than the limit of {max_bytes >> 20} MiB")
    text = clean_text(_decode(content))
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise BadInput(f"{path}:{line}: this is not a text file")
    return text


def clean_text(text: str) -> str:
    """Ends every line with LF, and drops byte-order marks and a DOS end-of-file mark."""
    text = text.replace("\ufeff", "").replace("\r\n", "\n").replace("\r", "\n").rstrip("\x1a")
    return text if text.endswith("\n") else text + "\n"


def _decode(content: bytes) -> str:
    encoding = next((name for mark, name in _MARKS if content.startswith(mark)), "utf-8")
    try:
        return content.decode(encoding)
    except UnicodeDecodeError:
        return content.removeprefix(codecs.BOM_UTF8).decode("cp1252", errors="replace")
