"""Every command that writes, with a foreign file in its way, on a full disk, and killed."""

import importlib.util
import resource
import shlex
import shutil
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

import pytest
from PIL import Image
from support import SMALL, cli, contents, flags

import puffer
from puffer.errors import BadInput
from puffer.store.outputs import Output

TINY = " ".join(flags(SMALL | {"vec.num_threads": 1}))
MINE = b"written by hand\n"


class Command(NamedTuple):
    line: str
    targets: str  # files that it would write
    again: str = ""  # flags with which it goes on from its earlier output
    forces: bool = True
    needs: str = ""


RUN_FILES = (
    "config.ini metrics.jsonl summary.json best.safetensors episodes.jsonl env/main.txt "
    "env.0/main.txt tasks/a.0.jsonl checkpoints/mine.pt"
)
LONGER = "--resume=auto --train.total-timesteps=4096"
COMMANDS = {
    "train": Command(
        f"train cartpole {TINY} --eval.interval=1000 --run-dir=out",
        " ".join(f"out/{name}" for name in RUN_FILES.split()),
        LONGER,
        forces=False,
    ),
    "seeds": Command(
        f"train cartpole {TINY} --seeds=0..1 --run-dir=out",
        "out/seed-1/best.safetensors",
        LONGER,
        forces=False,
    ),
    "sweep": Command(
        f"sweep cartpole {TINY} --sweep.max-runs=1 --sweep-dir=out",
        "out/best.ini out/study.log out/trials/0000/settings.ini",
        "--sweep.max-runs=2",
        forces=False,
    ),
    "new": Command("new maze", "maze/maze.ini", forces=False),
    "header": Command("export run", "policy.h"),
    "plot": Command("plot run --metric=SPS", "plot.png"),
    "eval": Command("eval run --episodes=2 --frames=9 --gif=play.gif", "play.gif"),
    "match": Command("match run random --games=2 --frames=9 --gif=play.gif", "play.gif"),
    "onnx": Command("export run --format=onnx", "policy.onnx", needs="onnxscript"),
    "page": Command("export run --format=web", "policy.html", needs="ziglang"),
    "play": Command("play run", "play.html", needs="ziglang"),
}

# Every Python process dies as it is about to give a file in the working directory its name.
KILLER = """
import os, signal
replace = os.replace
def die(old, new, **folders):
    if folders or not os.path.isabs(new):
        os.kill(os.getpid(), signal.SIGKILL)
    replace(old, new)
os.replace = die
"""


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    return puffer.train("connect4", SMALL, run_dir=tmp_path_factory.mktemp("run"))["run_dir"]


@pytest.fixture(
    params=[
        pytest.param(command, id=name, marks=[pytest.mark.slow] * bool(command.needs))
        for name, command in COMMANDS.items()
    ]
)
def command(request, trained, monkeypatch):
    if request.param.needs and not importlib.util.find_spec(request.param.needs):
        pytest.skip(f"there is no {request.param.needs}")
    monkeypatch.setenv("BROWSER", "true")
    shutil.copytree(trained, "run")
    return request.param


def carry_out(command, more="", **options):
    return cli(*shlex.split(f"{command.line} {more}"), timeout=280, **options)


@pytest.mark.slow
def test_a_foreign_file_in_the_way_stays(command):
    for target in map(Path, command.targets.split()):
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_bytes(MINE)
        before = contents()
        for more in {"", command.again}:
            result = carry_out(command, more)
            assert result.returncode == 2 and contents() == before, (target, result.stderr)
        shutil.rmtree(target.parts[0], ignore_errors=True)
    if command.forces:
        assert carry_out(command, "--force").returncode == 0 and target.read_bytes() != MINE


def full_disk():
    resource.setrlimit(resource.RLIMIT_FSIZE, (200, 200))


# ONNX's bytes are written as a header's are, and play's as a page's. Both are slow to make.
@pytest.mark.slow
@pytest.mark.parametrize(
    "command",
    [pytest.param(x, id=k) for k, x in COMMANDS.items() if k not in ("onnx", "play")],
    indirect=True,
)
@pytest.mark.parametrize("mishap", ["full disk", "kill"])
def test_a_mishap_loses_nothing_and_the_next_try_works(command, mishap, tmp_path_factory):
    site = tmp_path_factory.mktemp("site")
    (site / "sitecustomize.py").write_text(KILLER)
    options = {"env": {"PYTHONPATH": str(site)}} if mishap == "kill" else {"preexec_fn": full_disk}
    for more in ("", command.again)[: 1 if command.line.startswith("new") else 2]:
        before = contents()
        assert carry_out(command, more, **options).returncode != 0
        after = contents()
        assert all(after[path].startswith(content) for path, content in before.items())
        target = Path(command.targets.split()[0])
        assert after.get(target) == before.get(target)
        result = carry_out(command, more)
        assert result.returncode == 0, result.stderr


def test_a_start_that_fails_leaves_no_folder():
    Path("mine").mkdir()
    for folder in ("new", "mine"):
        with pytest.raises(ValueError, match="embedding needs ids"):
            puffer.train(fractions, SMALL | {"policy.encoder": "embedding"}, run_dir=folder)
    assert not Path("new").exists() and list(Path("mine").iterdir()) == []


def fractions():
    import gymnasium

    bounded = gymnasium.spaces.Box(-5, 5, (4,))
    return gymnasium.wrappers.TransformObservation(gymnasium.make("CartPole-v1"), abs, bounded)


def test_an_edited_output_is_the_users():
    path = Path("policy.h")
    Output(path, ".h", force=False).write(b"int a;\n")
    Output(path, ".h", force=False).write(b"int b;\n")
    path.write_bytes(path.read_bytes().replace(b"int b", b"int c"))
    with pytest.raises(BadInput, match="--force"):
        Output(path, ".h", force=False)


def test_a_replaced_file_keeps_its_links_and_permissions():
    Path("real.h").touch(0o600)
    Path("link.h").symlink_to("real.h")
    Output(Path("link.h"), ".h", force=True).write(b"int a;\n")
    assert Path("link.h").is_symlink() and Path("real.h").stat().st_mode & 0o777 == 0o600
    assert Path("real.h").read_bytes().startswith(b"int a;")


@pytest.mark.slow
@pytest.mark.parametrize("ending", ["png", "jpg", "svg", "pdf"])
def test_a_signed_plot_is_still_a_file_of_its_format(trained, ending):
    path = Path(f"a.{ending}")
    for _ in range(2):
        assert cli("plot", trained, "--metric=SPS", f"--out={path}").returncode == 0
    if ending == "svg":
        assert ElementTree.parse(path).getroot().tag.endswith("svg")
    elif ending == "pdf":
        assert path.read_bytes().startswith(b"%PDF") and b"%%EOF" in path.read_bytes()[-100:]
    else:
        Image.open(path).verify()
        assert Image.open(path).convert("L").size == (1200, 480)


@pytest.mark.parametrize(
    "line",
    [
        "eval --gif run/policy.safetensors --force",
        "eval run --gif=a.mp4",
        "eval run --gif=a.gif --tasks=procedural",
        "export run --format=c --out=a.onnx",
        "export run --out=run/summary.json --force",
        "plot run --metric=SPS --out=scores",
    ],
)
def test_a_refused_command_writes_nothing(trained, line):
    shutil.copytree(trained, "run")
    before = contents()
    assert cli(*line.split()).returncode == 2 and contents() == before
