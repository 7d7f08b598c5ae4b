"""A user's own env: compiling it, caching it and keeping it."""

import shutil
from pathlib import Path

import pytest
from support import PROBE, ROOT, SMALL, record, run

import puffer
from puffer.system import compiler


@pytest.fixture
def mine(monkeypatch):
    """An env in an awkward folder, whose reward comes from a header above it."""
    monkeypatch.setenv("PUFFER_CACHE", "cache")
    folder = Path("-my $(env) #1; 'x'/mine")
    folder.mkdir(parents=True)
    source = Path(PROBE).read_text().replace("PUF_FLOAT(first_arm, 1,", "PUF_FLOAT(first_arm, PAY,")
    (folder / "mine.c").write_text('#include "../pay.h"\n' + source)
    (folder / "../pay.h").write_text("#define PAY 7\n")
    return folder


def pay(env):
    with puffer.make(env) as envs:
        envs.reset()
        return envs.step([0])[1][0]


def test_it_compiles_again_only_when_a_header_or_a_flag_changes(mine, monkeypatch):
    calls, real = [], compiler.run
    monkeypatch.setattr(
        compiler, "run", lambda *given: calls.extend({"-o"} & {*given[0]}) or real(*given)
    )
    assert [pay(form) for form in (mine, mine / "mine.c", f"./{mine}/mine")] == [7] * 3 and len(
        calls
    ) == 1
    (mine / "../pay.h").write_text("#define PAY 8\n")
    assert (pay(mine), len(calls)) == (8, 2)
    monkeypatch.setenv("CFLAGS", "-DUNUSED")
    assert (pay(mine), len(calls)) == (8, 3)


def test_a_source_saved_on_windows_compiles(mine):
    source = mine / "mine.c"
    source.write_bytes(b"\xef\xbb\xbf" + source.read_bytes().replace(b"\n", b"\r\n"))
    assert pay(mine) == 7


def test_compiler_errors_arrive_whole():
    Path("bad.c").write_text("int first = nope;\n\nint second = neither;\n")
    with pytest.raises(ValueError, match=r"(?s)bad\.c:1:.*nope.*bad\.c:3:.*neither"):
        puffer.make("bad.c")


def test_a_binary_loads_unless_it_is_of_another_abi():
    headers = shutil.copytree(ROOT / "csrc/include", Path("include"))
    build = ["cc", "-shared", "-fPIC", "-Iinclude", PROBE, "-o"]
    assert run([*build, "same.so"]).returncode == 0 and record("same.so") == record(PROBE)
    abi = headers / "puffer/abi.h"
    abi.write_text(abi.read_text().replace("PUF_ABI_VERSION 1", "PUF_ABI_VERSION 99"))
    assert run([*build, "other.so"]).returncode == 0
    with pytest.raises(ValueError, match="other headers; compile it again"):
        puffer.make("other.so")


def test_the_runs_folder_serves_where_the_cache_cannot(mine, monkeypatch):
    monkeypatch.setenv("PUFFER_CACHE", "/dev/null/cache")
    puffer.train(mine, SMALL, run_dir="run")
    assert list(Path("run/.cache").glob("*.so"))


def test_a_run_is_evaluated_and_resumed_after_its_source_is_gone(mine):
    puffer.train(mine, SMALL | {"env.terminate_at": 2}, run_dir="run")
    expected = puffer.evaluate("run")
    (mine / "mine.c").write_text("broken")
    assert puffer.evaluate("run") == expected
    shutil.rmtree(mine.parent)
    Path("run").rename("moved")
    assert puffer.train(None, {"train.total_timesteps": 2304}, resume="moved")["epoch"] == 9


@pytest.mark.parametrize("when", ['cc "$@"; save', 'save; cc "$@"'])
def test_a_source_saved_while_it_compiles_leaves_no_stale_binary(mine, monkeypatch, when):
    header = (mine / "../pay.h").resolve()
    Path("pay.h").symlink_to(header)
    save = 'save() { [ -e saved ] || { touch saved; echo "#define PAY 8" >pay.h; }; }'
    Path("cc.sh").write_text(f'{save}\ncase "$*" in *" -o "*) {when};; *) cc "$@";; esac')
    monkeypatch.setenv("CC", "sh cc.sh")
    assert pay(mine) == pay(mine) == 8
    header.write_text("#define PAY 7\n")
    assert pay(mine) == 7


def test_raylib_may_be_a_dylib(monkeypatch):
    Path("raylib/lib").mkdir(parents=True)
    Path("raylib/raylib.h").write_text("int GetFPS(void);")
    Path("ray.c").write_text("int GetFPS(void) { return 0; }")
    assert run(["cc", "-shared", "ray.c", "-o", "raylib/lib/libraylib.dylib"]).returncode == 0
    monkeypatch.setenv("PUFFER_RAYLIB", "raylib")
    assert puffer.train(ROOT / "tests/envs/pufferlib/flock.h", SMALL)["epoch"] == 8
