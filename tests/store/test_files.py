import fcntl
import io
from pathlib import Path

import numpy as np
import safetensors.numpy

from puffer.store.files import Folder
from puffer.store.state import decode_state, encode_state, read_tensors, tensor_file


def test_the_library_reads_our_tensor_files():
    arrays = {
        "odd": np.arange(3, dtype="u1"),
        "turned": np.arange(6.0).reshape(2, 3).T,
        "scalar": np.array(7),
        "empty": np.zeros((2, 0), bool),
        "half": np.ones(3, "f2"),
    }
    content = b"".join(tensor_file(arrays, {"key": "value"}))
    for loaded in (safetensors.numpy.load(content), read_tensors(io.BytesIO(content))[0]):
        np.testing.assert_equal(loaded, arrays)
        assert all(loaded[name].dtype == array.dtype for name, array in arrays.items())


def test_a_tree_too_long_for_a_header_is_still_a_safetensors_file():
    content = encode_state({"text": "x" * 101_000_000, "array": np.ones(2)})
    assert len(decode_state(content)["text"]) == 101_000_000
    assert safetensors.numpy.load(content)["0"].tolist() == [1, 1]


def test_syncing_goes_past_the_drives_cache_where_that_takes_another_call(monkeypatch):
    calls = []
    monkeypatch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", lambda _, command: calls.append(command))
    folder = Folder(Path("run"))
    folder.write("file", b"a", b"b")
    folder.close()
    assert calls == [51, 51] and Path("run/file").read_bytes() == b"ab"  # the file, then its name
