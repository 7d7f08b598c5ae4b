"""checkpoints/EPOCH.safetensors: all the state of a run, with a checksum."""

import logging
import os
from collections.abc import Iterable
from pathlib import Path

from puffer.errors import BadInput, RunFailed
from puffer.store.files import Folder, writing
from puffer.store.state import State, read_state, state_file
from puffer.store.tensors import Damaged

FORMAT = 1
CHECKPOINTS = Path("checkpoints")

logger = logging.getLogger("puffer")


def _oldest_first(names: Iterable[str]) -> list[Path]:
    found = [CHECKPOINTS / name for name in names if name.endswith(".safetensors")]
    return sorted((path for path in found if path.stem.isdecimal()), key=lambda p: int(p.stem))


def save_checkpoint(run: Folder, epoch: int, state: State, keep: int) -> None:
    with writing(run.path / CHECKPOINTS):
        # Any of a later epoch were passed over as damaged, and must not outlast good ones.
        for name in _oldest_first(run.names(CHECKPOINTS)):
            if int(name.stem) > epoch:
                run.rename(name, name.with_suffix(".damaged"))
        run.write(CHECKPOINTS / f"{epoch:09}.safetensors", *state_file({"format": FORMAT, **state}))
        for name in _oldest_first(run.names(CHECKPOINTS))[:-keep]:
            run.remove(name)


def newest_checkpoint(run: Path) -> State | None:
    """Falls back past damaged ones. Gives None if there are none at all."""
    folder = run / CHECKPOINTS
    names = _oldest_first(path.name for path in folder.iterdir()) if os.path.isdir(folder) else []
    for path in (run / name for name in reversed(names)):
        try:
            with path.open("rb") as file:
                state = read_state(file)
        except (Damaged, OSError) as error:
            logger.warning("passing over the damaged checkpoint %s: %s", path, error)
            continue
        if state.get("format") != FORMAT:
            raise BadInput(
                f"{path} has format {state.get('format')}, and this puffer reads {FORMAT}: "
                "upgrade puffer to resume it"
            )
        return state
    if names:
        raise RunFailed(f"every checkpoint in {folder} is damaged")
    return None
