"""policy.safetensors: weights, with the architecture in the file's metadata."""

import dataclasses
import json
import os
from pathlib import Path

import safetensors
import safetensors.numpy

from puffer.errors import BadInput
from puffer.policy.architecture import Architecture
from puffer.policy.weights import Weights

FORMAT = 1


def encode_policy(architecture: Architecture, weights: Weights) -> bytes:
    # One key, because safetensors writes several in an order that changes from run to run.
    about = {"format": FORMAT, "architecture": dataclasses.asdict(architecture)}
    return safetensors.numpy.save(weights, {"puffer": json.dumps(about)})


def read_policy(path: Path) -> tuple[Architecture, Weights]:
    if not os.path.isfile(path):
        raise BadInput(f"there are no weights at {path}")
    try:
        with safetensors.safe_open(path, "np") as file:
            about = json.loads(file.metadata()["puffer"])
            weights = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        newer = about["format"] > FORMAT
        if not newer:
            fields = about["architecture"]
            tuples = {key: tuple(value) for key, value in fields.items() if isinstance(value, list)}
            return Architecture(**fields | tuples), weights
    except (safetensors.SafetensorError, OSError, ValueError, TypeError, KeyError):
        raise BadInput(
            f"{path} is not a whole policy.safetensors written by puffer "
            "(PufferLib's weight files hold no shapes, and are not supported)"
        ) from None
    raise BadInput(f"{path} was written by a newer puffer: upgrade to read it")


def check_shapes(weights: Weights, expected: Weights, origin: str) -> None:
    for name in {**expected, **weights}:
        found, wanted = (
            side[name].shape if name in side else "absent" for side in (weights, expected)
        )
        if found != wanted:
            raise BadInput(
                f"{origin} does not fit this env and policy: {name} is {found} there, {wanted} here"
            )
