"""A tree of arrays and JSON values, as the bytes of a safetensors file with a checksum.

The checksum is the SHA-256 of the whole file with the checksum's own digits set to 0.
Nothing in such a file is ever run.
"""

import hashlib
import json
from typing import Any

import numpy as np
import safetensors.numpy

State = dict[str, Any]

_LABEL = b'"sha256":"'
_BLANK = b"0" * 64


class Damaged(ValueError):
    pass


def encode_state(tree: State) -> bytes:
    arrays: dict[str, np.ndarray] = {}

    def lift(array: np.ndarray) -> dict[str, str]:
        name = str(len(arrays))
        arrays[name] = np.require(array, requirements="C")
        return {"$array": name}

    metadata = {"state": json.dumps(tree, default=lift), "sha256": _BLANK.decode()}
    content = safetensors.numpy.save(arrays, metadata)
    checksum = hashlib.sha256(content).hexdigest().encode()
    return content.replace(_LABEL + _BLANK, _LABEL + checksum, 1)


def decode_state(content: bytes) -> State:
    header_end = 8 + int.from_bytes(content[:8], "little")
    start = content.find(_LABEL, 0, min(header_end, len(content))) + len(_LABEL)
    view = memoryview(content)
    digest = hashlib.sha256(view[:start])
    digest.update(_BLANK)
    digest.update(view[start + len(_BLANK) :])
    if digest.hexdigest().encode() != content[start : start + len(_BLANK)]:
        raise Damaged("it is truncated or altered: its checksum does not match")
    arrays = safetensors.numpy.load(content)
    tree: State = json.loads(
        json.loads(content[8:header_end])["__metadata__"]["state"],
        object_hook=lambda node: arrays[node["$array"]] if list(node) == ["$array"] else node,
    )
    return tree
