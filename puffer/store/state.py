"""A tree of arrays and JSON values, as a tensor file. Nothing in such a file is ever run."""

import io
import json
from typing import IO, Any

import numpy as np

from puffer.store.tensors import read_tensors, tensor_file

State = dict[str, Any]

LONGEST_IN_HEADER = 1 << 22  # a longer tree goes into the tensor "state"


def state_file(tree: State) -> list[bytes | memoryview]:
    """The file's parts, which are views of the tree's arrays."""
    arrays: dict[str, np.ndarray] = {}

    def lift(array: np.ndarray) -> dict[str, str]:
        name = str(len(arrays))
        arrays[name] = np.asarray(array)
        return {"$array": name}

    text = json.dumps(tree, default=lift)
    if len(text) > LONGEST_IN_HEADER:
        arrays["state"], text = np.frombuffer(text.encode(), np.uint8), "{}"
    return tensor_file(arrays, {"state": text})


def read_state(file: IO[bytes]) -> State:
    arrays, metadata = read_tensors(file)
    tree: State = json.loads(
        arrays.pop("state").tobytes() if "state" in arrays else metadata["state"],
        object_hook=lambda node: arrays[node["$array"]] if list(node) == ["$array"] else node,
    )
    return tree


def encode_state(tree: State) -> bytes:
    return b"".join(state_file(tree))


def decode_state(content: bytes) -> State:
    return read_state(io.BytesIO(content))
