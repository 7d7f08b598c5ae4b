"""Files that a command writes where the user says: exports, plots, GIFs and new envs.

An Output ends with a checksum of the rest, in a comment of its format. So puffer knows its own, as
long as nobody has edited it, and replaces nothing else unless it is forced to.
"""

import hashlib
import os
import zlib
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path

from puffer.errors import BadInput, explained
from puffer.store.files import Folder

MAX_BYTES = 1 << 32  # a larger file is no output of ours, and is not read


def _png_chunk(text: bytes) -> bytes:
    body = b"tEXtComment\0" + text
    return (len(body) - 4).to_bytes(4, "big") + body + zlib.crc32(body).to_bytes(4, "big")


# By a format's ending: its comment, and the number of bytes that must follow it.
_COMMENTS: dict[str, tuple[Callable[[bytes], bytes], int]] = {
    ".h": (lambda text: b"// %s\n" % text, 0),
    ".onnx": (lambda text: b"\x32%c%s" % (len(text), text), 0),  # the model's doc_string
    ".gif": (lambda text: b"\x21\xfe%c%s\0" % (len(text), text), 1),
    ".png": (_png_chunk, 12),
    **dict.fromkeys((".html", ".svg"), (lambda text: b"<!-- %s -->\n" % text, 0)),
    **dict.fromkeys((".pdf", ".ps", ".eps", ".pgf"), (lambda text: b"%% %s\n" % text, 0)),
    **dict.fromkeys((".jpg", ".jpeg"), (lambda text: b"\xff\xfe\0%c%s" % (len(text) + 2, text), 2)),
}


def _signed(content: bytes, kind: str) -> bytes:
    if kind not in _COMMENTS:
        return content
    comment, tail = _COMMENTS[kind]
    digest, cut = hashlib.sha256(content).hexdigest()[:32].encode(), len(content) - tail
    return content[:cut] + comment(b"Written by puffer, checksum " + digest) + content[cut:]


def _is_signed(content: bytes, kind: str) -> bool:
    if kind not in _COMMENTS:
        return False
    end = len(content) - _COMMENTS[kind][1]
    start = end - len(_signed(b"", kind))
    return start >= 0 and _signed(content[:start] + content[end:], kind) == content


class Output:
    """Make it before the work, so that a refusal comes first. `kind` is the format's ending."""

    def __init__(self, path: Path, kind: str, force: bool) -> None:
        self.path, self._kind, self._force = path, kind, force
        self._target = Path(os.path.realpath(path))  # a link stays a link
        self._check()

    def _check(self) -> None:
        path, target = self.path, self._target
        exists = os.path.lexists(target)
        if not os.path.isdir(target.parent) or (exists and not os.path.isfile(target)):
            raise BadInput(f"cannot write {path}: it must be a file, in a folder that exists")
        if exists and not self._force and not self._is_ours():
            raise BadInput(
                f"{path} is not as puffer wrote it: give another name, or --force to replace it"
            )

    def _is_ours(self) -> bool:
        try:
            is_small = self._target.stat().st_size < MAX_BYTES
            return is_small and _is_signed(self._target.read_bytes(), self._kind)
        except OSError as error:
            raise explained(error, f"cannot read {self.path}, which is in the way") from None

    def write(self, content: bytes) -> None:
        self._check()
        with closing(Folder(self._target.parent)) as folder:
            folder.write(self._target.name, _signed(content, self._kind))


def write_new_files(path: Path, files: dict[str, bytes]) -> None:
    """All of them or none, in a folder that has none of their names."""
    if taken := [path / name for name in files if os.path.lexists(path / name)]:
        raise BadInput(f"{taken[0]} already exists")
    is_new = not os.path.lexists(path)
    with closing(Folder(path)) as folder, ExitStack() as undo:
        if is_new:
            undo.callback(path.rmdir)
        for name, content in files.items():
            folder.write(name, content)
            undo.callback(folder.remove, name)
        undo.pop_all()
