"""The programs and env sources that the released docs show, as they stood there."""

import importlib.util
import os
import sys
from pathlib import Path

import pytest
from support import ROOT, run

SHOWN = ROOT / "tests/data/shown"
QUICK = ("configuration", "python", "tasks")
NEEDS = {"readme": "ziglang", "export": "onnxscript", "simulators": "envpool"}

# The commands are the docs' own, but that each run is cut short.
PRELUDE = """
set -e
STEPS=20000
puffer() {
    case $1 in train | sweep) set -- "$@" --train.total-timesteps=$STEPS ;; esac
    python -m puffer "$@"
}
torchrun() { python -m torch.distributed.run "$@" --train.total-timesteps=20000; }
"""


@pytest.mark.parametrize(
    "program",
    [
        pytest.param(path, id=path.stem, marks=[pytest.mark.slow] * (path.stem not in QUICK))
        for path in sorted(SHOWN.glob("programs/*.sh"))
    ],
)
def test_it_still_works(program):
    if not importlib.util.find_spec(needed := NEEDS.get(program.stem, "puffer")):
        pytest.skip(f"there is no {needed}")
    variables = {"CHECKOUT": str(ROOT), "ENVS": str(SHOWN / "envs"), "BROWSER": "true"}
    variables["PATH"] = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    result = run(["bash", "-c", PRELUDE + program.read_text()], variables, timeout=280)
    assert result.returncode == 0, result.stderr
    assert list(Path().glob("runs/**/policy.safetensors"))
