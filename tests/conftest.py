import contextlib
import os
import shutil
import signal
import sys
import tempfile

import pytest
from hypothesis import HealthCheck, settings
from support import ROOT, new_trainer

from puffer.envs.building.isa_table import ISAS
from puffer.envs.cpu import supported_isas

os.environ["PUFFER_CACHE"] = str(ROOT / "build" / "test-cache")

# Under nohup, or in the background, these are ignored, and every child would inherit that.
for number in (signal.SIGHUP, signal.SIGINT):
    if signal.getsignal(number) == signal.SIG_IGN:
        signal.signal(number, lambda *_: None)

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_configure(config):
    """Runs sync every file, which is slow on a disk. --basetemp names a folder that is kept."""
    memory, variable = "/dev/shm", "PYTEST_DEBUG_TEMPROOT"
    with contextlib.suppress(OSError, AttributeError):
        runs_code = not os.statvfs(memory).f_flag & os.ST_NOEXEC
        if variable not in os.environ and runs_code and shutil.disk_usage(memory).free > 8 << 30:
            os.environ[variable] = root = tempfile.mkdtemp(dir=memory)
            config.add_cleanup(lambda: shutil.rmtree(root, ignore_errors=True))


@pytest.fixture(params=[name for name in supported_isas() if ISAS[name].envs == name])
def isa(request, monkeypatch):
    """Each that envs are built for."""
    monkeypatch.setenv("PUFFER_ISA", request.param)
    return request.param


@pytest.fixture(params=[name for name in supported_isas() if not ISAS[name].extends])
def kernel_isa(request, monkeypatch):
    """Each that has float32 kernels of its own."""
    monkeypatch.setenv("PUFFER_ISA", request.param)
    return request.param


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    """Modules from it are forgotten afterward, since another test may use the same names."""
    monkeypatch.chdir(tmp_path)
    known = set(sys.modules)
    yield
    for name in sys.modules.keys() - known:
        file = getattr(sys.modules[name], "__dict__", {}).get("__file__")
        if str(file).startswith(f"{tmp_path}/"):
            del sys.modules[name]


@pytest.fixture
def build_trainer():
    """The one way in which tests build a trainer. Each is closed when the test ends."""
    with contextlib.ExitStack() as stack:
        yield lambda *given: stack.enter_context(contextlib.closing(new_trainer(*given)))


@pytest.fixture
def one_torch_thread():
    """On a busy machine, torch's threads spin for far longer than tiny products take."""
    import torch

    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)
