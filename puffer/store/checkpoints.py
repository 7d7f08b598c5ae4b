"""A checkpoint, which is all the state of a run; and a policy's weights, with its description as
JSON in the file's metadata.
"""

import json
import logging
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
import safetensors
import safetensors.numpy

from puffer.errors import BadInput, RunFailed
from puffer.store import migrations
from puffer.store.files import Folder, writing
from puffer.store.run_folder import CHECKPOINTS, POLICY, RunFolder
from puffer.store.state import Damaged, State, read_state, state_file, tensor_file, verified_header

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


def weights_file(about: State, weights: Mapping[str, np.ndarray]) -> list[bytes | memoryview]:
    return tensor_file(dict(weights), {"puffer": json.dumps(about)})


def read_weights(path: Path) -> tuple[State, dict[str, np.ndarray]]:
    """Takes a weights file or a checkpoint. BadInput says that its content is wrong, and RunFailed
    that it cannot be read just now."""
    try:
        with path.open("rb") as file:
            with safetensors.safe_open(path, "np") as opened:
                metadata = opened.metadata()
            if "state" in metadata:
                return _from_checkpoint(read_state(file), path)
            if "sha256" in metadata:
                verified_header(file)
        about = migrations.description(json.loads(metadata["puffer"]), path)
        return about, safetensors.numpy.load_file(path)
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
        raise BadInput(f"there are no weights at {path}") from None
    except OSError as error:
        raise RunFailed(f"cannot read {path}: {error.strerror or error}") from None
    except Damaged as error:
        raise BadInput(f"{path} is damaged: {error}; a run's checkpoints play too") from None
    except BadInput:
        raise
    except (safetensors.SafetensorError, ValueError, TypeError, KeyError, RecursionError):
        raise BadInput(
            f"{path} is not a whole policy.safetensors or checkpoint written by puffer "
            "(PufferLib's weight files hold no shapes, and are not supported)"
        ) from None


def _from_checkpoint(state: State, path: Path) -> tuple[State, dict[str, np.ndarray]]:
    def of_run() -> State:
        beside = RunFolder.around(path).path / POLICY
        if beside == path or not os.path.isfile(beside):
            raise BadInput(f"{path} does not describe its network: put it back in its run")
        return read_weights(beside)[0]

    return migrations.checkpoint_description(state, path, of_run), state["learner"]["weights"]
