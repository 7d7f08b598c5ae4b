"""Running a policy's C header and its ONNX model."""

import ctypes
import tempfile
from pathlib import Path

import numpy as np
import pytest
from support import run

from puffer.export.header import c_header
from puffer.export.onnx_model import onnx_model

STRICT = ["-Wall", "-Wextra", "-Wshadow", "-Wconversion", "-Wdouble-promotion", "-pedantic"]
STRICT += ["-Werror", "-O2"]
VALUE_SCALE = 0.5


def compiled(net, weights, *flags, with_value=False):
    """Gives the library, and a function that acts for several rows."""
    scale = VALUE_SCALE if with_value and not net.is_squashed else None
    Path("policy.h").write_text(c_header(net, weights, "policy", value_scale=scale))
    Path("use.c").write_text(
        '#include "policy.h"\n'
        "int self_test(void) { return policy_self_test(); }\n"
        "int state_size(void) { return POLICY_STATE_SIZE; }\n"
        "void act(float *o, uint8_t *m, float *s, uint64_t *r, float *a) {\n"
        "    policy_act(o, m, s, r, a);\n}\n"
        + "float value(float *o, float *s) { return policy_value(o, s); }\n"
        * bool(scale)
    )
    built = Path(tempfile.mkdtemp(dir="."), "use.so").absolute()  # a path is loaded only once
    command = ["cc", "-std=c99", *STRICT, *flags, "-shared", "-fPIC", "use.c", "-o", built, "-lm"]
    result = run(command)
    assert result.returncode == 0, result.stderr
    library = ctypes.CDLL(str(built))

    def act(obs, mask, state, rng=None):
        actions = np.zeros((len(obs), len(net.action_sizes)), "f")
        for row in range(len(obs)):
            given = obs[row], None if mask is None else mask[row], state[row], rng, actions[row]
            library.act(*(None if each is None else each.ctypes for each in given))
        return actions, state

    return library, act


def onnx_runtime():
    """Torch's exporter is slow, so .ci/run installs these apart from the test extra."""
    pytest.importorskip("onnxscript")
    return pytest.importorskip("onnxruntime")


def in_onnx(net, weights):
    """Gives the model's bytes, its session, and a function that acts for several rows."""
    runtime, content = onnx_runtime(), onnx_model(net, weights)
    session = runtime.InferenceSession(content)
    names = [each.name for each in session.get_inputs()]

    def act(obs, mask, state):
        given = {"obs": obs, "mask": mask, "state": state}
        actions, _, *following = session.run(None, {name: given[name] for name in names})
        return actions, following[0] if following else state

    return content, session, act
