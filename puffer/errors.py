"""The two ways in which puffer refuses to go on. Each message is meant for the user."""

import errno
import importlib.util
from collections.abc import Iterable
from types import ModuleType


class BadInput(ValueError):
    """Something that the user gave is wrong. The command line exits 2."""


class RunFailed(RuntimeError):
    """The work cannot be done, though the input may be right. The command line exits 1."""


# What a path that is wrong gives. Any other error is the machine's, and may pass.
_WRONG_PATH = (
    *(errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.EEXIST, errno.ELOOP, errno.ENAMETOOLONG),
    *(errno.EACCES, errno.EPERM, errno.EROFS, errno.EINVAL),
)


def explained(error: OSError, failure: str, advice: str = "") -> BadInput | RunFailed:
    """For an error on a path that the user chose."""
    kind = BadInput if error.errno in _WRONG_PATH else RunFailed
    return kind(": ".join(filter(None, (failure, error.strerror or str(error), advice))))


def suggestion(name: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown name."""
    import difflib

    nearest = difflib.get_close_matches(name[:200], list(known), n=1, cutoff=0.5)
    return f" (did you mean {nearest[0]}?)" if nearest else ""


def import_extra(module: str, extra: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissingExtra(f"{error}: run pip install 'puffer-runtime[{extra}]'") from error


def require_torch(purpose: str) -> None:
    if not importlib.util.find_spec("torch"):
        raise MissingExtra(f"{purpose} needs torch, which is not installed: run pip install torch")


class MissingExtra(BadInput, ImportError):
    """An optional dependency is not installed."""
