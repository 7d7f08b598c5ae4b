import contextlib
import os

import pytest
from hypothesis import HealthCheck, settings
from support import ROOT, new_trainer

from puffer.building.isa import supported_isas

os.environ["PUFFER_CACHE"] = str(ROOT / "build" / "test-cache")

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(params=supported_isas())
def isa(request, monkeypatch):
    monkeypatch.setenv("PUFFER_ISA", request.param)
    return request.param


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def build_trainer():
    """The one way in which tests build a trainer. Each is closed when the test ends."""
    with contextlib.ExitStack() as stack:
        yield lambda *given: stack.enter_context(contextlib.closing(new_trainer(*given)))
