"""Arrays, and trees of them and of JSON values, as safetensors files. Nothing in one is ever run.

A file's checksum is the SHA-256 of the whole with its own digits set to 0. The safetensors library
copies all the arrays, and aborts the process when memory runs short. This writes them from where
they lie, and reads each straight into place.
"""

import hashlib
import io
import json
from typing import IO, Any

import numpy as np

MAX_HEADER_BYTES = 100_000_000  # the library's limit
CHUNK_BYTES = 1 << 22

_LABEL = b'"sha256":"'
_BLANK = b"0" * 64
_DTYPES = {f"{kind.upper()}{8 * n}": np.dtype(f"{kind}{n}") for kind in "iuf" for n in (2, 4, 8)}
_DTYPES |= {
    "BOOL": np.dtype(bool),
    "U8": np.dtype("u1"),
    "I8": np.dtype("i1"),
    "C64": np.dtype("F"),
}
_CODES = {dtype: code for code, dtype in _DTYPES.items()}

State = dict[str, Any]

LONGEST_IN_HEADER = 1 << 22  # a longer tree goes into the tensor "state"


class Damaged(ValueError):
    pass


def _bytes_of(array: np.ndarray) -> memoryview:
    return np.require(array, requirements="C").reshape(-1).view(np.uint8).data


def tensor_file(
    arrays: dict[str, np.ndarray], metadata: dict[str, str]
) -> list[bytes | memoryview]:
    """The file's parts, in order. They are views: write them before the arrays change."""
    entries: dict[str, object] = {"__metadata__": {"sha256": _BLANK.decode(), **metadata}}
    parts, end = [], 0
    for name, array in sorted(arrays.items(), key=lambda item: -item[1].itemsize):  # aligns them
        span = [end, end := end + array.nbytes]
        entries[name] = {"dtype": _CODES[array.dtype], "shape": array.shape, "data_offsets": span}
        parts.append(_bytes_of(array))
    text = json.dumps(entries, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    header = len(text).to_bytes(8, "little") + text
    digest = hashlib.sha256(header)
    for part in parts:
        digest.update(part)
    return [header.replace(_LABEL + _BLANK, _LABEL + digest.hexdigest().encode(), 1), *parts]


def verified_header(file: IO[bytes]) -> bytes:
    """Reads the file to its end, and raises Damaged unless the checksum matches."""
    size = file.read(8)
    header = file.read(min(int.from_bytes(size, "little"), MAX_HEADER_BYTES))
    before, _, after = header.partition(_LABEL)
    digest = hashlib.sha256(size + before + _LABEL + _BLANK + after[len(_BLANK) :])
    while chunk := file.read(CHUNK_BYTES):
        digest.update(chunk)
    if digest.hexdigest().encode() != after[: len(_BLANK)]:
        raise Damaged("it is truncated or altered: its checksum does not match")
    return header


def read_tensors(file: IO[bytes]) -> tuple[dict[str, np.ndarray], dict[str, str]]:
    """Gives the arrays and the metadata."""
    header = verified_header(file)
    entries, arrays = json.loads(header), {}
    metadata = entries.pop("__metadata__")
    for name, entry in entries.items():
        arrays[name] = np.empty(entry["shape"], _DTYPES[entry["dtype"]])
        file.seek(8 + len(header) + entry["data_offsets"][0])
        file.readinto(_bytes_of(arrays[name]))  # type: ignore[attr-defined]
    return arrays, metadata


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
