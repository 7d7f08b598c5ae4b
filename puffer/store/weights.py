"""A policy on disk: its weights, and as JSON in the file's metadata, its description."""

import json
import os
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import safetensors
import safetensors.numpy

from puffer.errors import BadInput, RunFailed
from puffer.store import migrations
from puffer.store.run_folder import POLICY, RunFolder
from puffer.store.state import State, read_state
from puffer.store.tensors import Damaged, tensor_file, verified_header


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
