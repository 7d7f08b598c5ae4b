"""policy.safetensors: weights, and in the file's metadata all that it takes to play them."""

import dataclasses
import json
import os
from pathlib import Path
from typing import Any, NamedTuple

import safetensors
import safetensors.numpy

from puffer.errors import BadInput
from puffer.policy.architecture import Architecture
from puffer.policy.weights import Weights
from puffer.store.state import read_state
from puffer.store.tensors import Damaged, tensor_file, verified_header

FORMAT = 1


class Origin(NamedTuple):
    """What a policy was trained on. Files of release 0.1.0 do not say."""

    name: str = ""
    reference: str = ""  # empty for a user's C env, whose source only its run has
    parameters: dict[str, Any] | None = None
    source: int = 0  # which of the run's copies of that source
    bonus: float | None = None  # for entropy, by then


class PolicyFile(NamedTuple):
    architecture: Architecture
    weights: Weights
    origin: Origin
    run: Path  # the folder of its run, if it is still in one


def describe_policy(architecture: Architecture, origin: Origin) -> dict[str, Any]:
    """A checkpoint holds this too, under the key "policy"."""
    described = {"architecture": dataclasses.asdict(architecture), "env": origin._asdict()}
    return {"format": FORMAT, **described}


def policy_file(about: dict[str, Any], weights: Weights) -> list[bytes | memoryview]:
    return tensor_file(dict(weights), {"puffer": json.dumps(about)})


def read_policy(path: Path) -> PolicyFile:
    """Takes a policy.safetensors, or a checkpoint."""
    if not os.path.isfile(path):
        raise BadInput(f"there are no weights at {path}")
    try:
        with safetensors.safe_open(path, "np") as file:
            metadata = file.metadata()
        return _from_checkpoint(path) if "state" in metadata else _from_weights(path, metadata)
    except Damaged as error:
        raise BadInput(f"{path} is damaged: {error}; a run's checkpoints play too") from None
    except BadInput:
        raise
    except (safetensors.SafetensorError, OSError, ValueError, TypeError, KeyError):
        raise BadInput(
            f"{path} is not a whole policy.safetensors or checkpoint written by puffer "
            "(PufferLib's weight files hold no shapes, and are not supported)"
        ) from None


def read_description(path: Path) -> dict[str, Any]:
    """As `describe_policy` gave it, with any additions, from a whole weights file."""
    read_policy(path)
    with safetensors.safe_open(path, "np") as file:
        about: dict[str, Any] = json.loads(file.metadata()["puffer"])
    return about


def _from_weights(path: Path, metadata: dict[str, str]) -> PolicyFile:
    if "sha256" in metadata:
        with path.open("rb") as file:
            verified_header(file)
    architecture, origin = _parse(json.loads(metadata["puffer"]), path)
    return PolicyFile(architecture, safetensors.numpy.load_file(path), origin, path.parent)


def _from_checkpoint(path: Path) -> PolicyFile:
    with path.open("rb") as file:
        state = read_state(file)
    run = path.parents[1] if path.parent.name == "checkpoints" else path.parent
    if "policy" in state:
        architecture, origin = _parse(state["policy"], path)
    elif os.path.isfile(beside := run / "policy.safetensors") and beside != path:
        architecture, origin = read_policy(beside).architecture, Origin()
    else:
        raise BadInput(f"{path} does not describe its network: put it back in its run")
    return PolicyFile(architecture, state["learner"]["weights"], origin, run)


def _parse(about: dict[str, Any], path: Path) -> tuple[Architecture, Origin]:
    if about["format"] > FORMAT:
        raise BadInput(f"{path} was written by a newer puffer: upgrade to read it")
    fields = about["architecture"]
    tuples = {key: tuple(value) for key, value in fields.items() if isinstance(value, list)}
    return Architecture(**fields | tuples), Origin(**about.get("env", {}))


def check_shapes(weights: Weights, expected: Weights, origin: str) -> None:
    for name in {**expected, **weights}:
        found, wanted = (
            side[name].shape if name in side else "absent" for side in (weights, expected)
        )
        if found != wanted:
            raise BadInput(
                f"{origin} does not fit this env and policy: {name} is {found} there, {wanted} here"
            )
