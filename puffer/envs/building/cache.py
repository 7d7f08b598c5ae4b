"""Where envs are compiled."""

import os
import tempfile
from pathlib import Path

from puffer.errors import BadInput, RunFailed, explained


def writable_cache(spare: Path | None) -> Path:
    failure, advice = "there is nowhere to compile the env", "set PUFFER_CACHE to a writable folder"
    errors = []
    for folder in filter(None, (_user_cache(), spare)):
        try:
            folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()
            return folder.resolve()
        except OSError as error:
            errors.append(explained(error, failure, advice))
    passing = [error for error in errors if isinstance(error, RunFailed)]
    raise (passing or errors or [BadInput(f"{failure}: {advice}")])[0]


def _user_cache() -> Path | None:
    if folder := os.environ.get("PUFFER_CACHE"):
        return Path(folder)
    if folder := os.environ.get("XDG_CACHE_HOME"):
        return Path(folder, "puffer")
    return Path(home, ".cache", "puffer") if (home := os.environ.get("HOME")) else None
