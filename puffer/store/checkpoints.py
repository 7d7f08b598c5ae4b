"""checkpoints/EPOCH.safetensors: all the state of a run, with a checksum."""

import logging
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from puffer.errors import RunFailed
from puffer.store import migrations
from puffer.store.files import Folder, writing
from puffer.store.run_folder import CHECKPOINTS, RunFolder
from puffer.store.state import State, read_state, state_file
from puffer.store.tensors import Damaged

logger = logging.getLogger("puffer")


class SavedRun(NamedTuple):
    """In a form that rank 0 can send to the others."""

    path: str
    settings: str  # its config.ini
    state: State | None  # its newest checkpoint


def _oldest_first(names: Iterable[str]) -> list[Path]:
    found = [Path(CHECKPOINTS, name) for name in names if name.endswith(".safetensors")]
    return sorted((path for path in found if path.stem.isdecimal()), key=lambda p: int(p.stem))


def save_checkpoint(run: Folder, epoch: int, state: State, keep: int) -> None:
    name, content = Path(CHECKPOINTS, f"{epoch:09}.safetensors"), {"format": migrations.FORMAT}
    with writing(run.path / CHECKPOINTS):
        # Any of a later epoch were passed over as damaged, and must not outlast good ones.
        for other in _oldest_first(run.names(CHECKPOINTS)):
            if int(other.stem) > epoch:
                run.set_aside(other)
        run.write(name, *state_file(content | state))
        for other in _oldest_first(run.names(CHECKPOINTS))[:-keep]:
            run.remove(other)


def read_run(run: RunFolder) -> SavedRun:
    """Falls back past damaged checkpoints, but not past one that cannot be read just now."""
    folder, settings = run.path / CHECKPOINTS, run.settings()
    try:
        names = _oldest_first(each.name for each in folder.iterdir()) if folder.exists() else []
        for path in (run.path / name for name in reversed(names)):
            try:
                with path.open("rb") as file:
                    return SavedRun(
                        str(run.path), *migrations.run(settings, read_state(file), path)
                    )
            except Damaged as error:
                logger.warning("passing over the damaged checkpoint %s: %s", path, error)
    except OSError as error:
        raise RunFailed(f"cannot read {error.filename or folder}: {error.strerror}") from None
    if names:
        raise RunFailed(f"every checkpoint in {folder} is damaged")
    return SavedRun(str(run.path), settings, None)
