"""[build]: C++, further sources, libraries and data."""

import shutil
from pathlib import Path

import pytest
from support import ENVS, PROBE, RANDOM, ROOT, SMALL, cli, run, trained

import puffer

HOME = Path("a $(rover) #1, 'x'")


def build_library(gain, kind="a"):
    Path("gain.c").write_text(f"float gain(void) {{ return {gain}; }}")
    library = HOME / "vendor" / f"libgain.{kind}"
    library.unlink(missing_ok=True)
    assert run(["cc", "-fPIC", "-c", "gain.c"]).returncode == 0
    versioned = ["-shared", f"-Wl,-soname,libgain.so.{gain}", "-o", f"{library}.{gain}"]
    assert (
        run(
            ["ar", "rcs", library, "gain.o"] if kind == "a" else ["cc", "gain.o", *versioned]
        ).returncode
        == 0
    )
    if kind == "so":
        library.symlink_to(f"libgain.so.{gain}")


@pytest.fixture
def rover(monkeypatch):
    """An episode pays 100, and 6 times the library's gain."""
    monkeypatch.setenv("PUFFER_CACHE", "cache")
    shutil.copytree(ENVS / "rover", HOME)
    build_library(2)
    return HOME / "rover.cpp"


def edit(name, old, new):
    (HOME / name).write_text((HOME / name).read_text().replace(old, new))


def score(env, **parameters):
    with puffer.make(env, **parameters) as envs:
        envs.reset()
        return sum(envs.step([0])[1][0] for _ in range(3))


def test_a_change_to_any_input_is_seen(rover):
    assert score(rover) == 112
    build_library(3)
    assert score(rover) == 118
    edit("maps/plain.txt", "3", "4")
    assert score(rover) == 121
    edit("map.cpp", "return {", "return {1, 1, 1}; //")
    assert score(rover) == 109


@pytest.mark.slow
@pytest.mark.parametrize("library", ["libraries = vendor/libgain.a", "flags = -Lvendor -l gain"])
def test_a_run_outlives_its_folder_and_the_cache(rover, library, caplog):
    if "flags" in library:
        build_library(5, "so")
    edit("rover.ini", "libraries = vendor/libgain.a", library)
    (HOME / "maps/steep.txt").write_text("10")
    settings = SMALL | {"env.world": (HOME / "maps/steep.txt").absolute()}
    expected = puffer.train(rover, settings, run_dir="run")["env/score"]
    assert expected == (150 if "flags" in library else 120)
    assert caplog.text.count("no snapshots") == 1
    for gone in (HOME, "cache"):
        shutil.rmtree(gone)
    Path("run").rename("moved")
    assert f'"score": {expected}' in cli("eval", "moved", "--json").stdout
    assert (
        puffer.train(None, {"train.total_timesteps": 4096}, resume="moved")["env/score"] == expected
    )


def test_a_resume_notices_changed_data_and_each_policy_keeps_its_own(rover, caplog):
    puffer.train(rover, SMALL, run_dir="run")
    edit("maps/plain.txt", "3", "4")
    puffer.train(resume="run")
    assert "plain.txt has changed" in caplog.text and puffer.evaluate("run")["score"] == 112
    puffer.train(None, {"train.total_timesteps": 4096}, resume="run")
    (HOME / "vendor/libgain.a").unlink()
    assert puffer.train(None, {"train.total_timesteps": 6000}, resume="run")["env/score"] == 114


@pytest.mark.slow
def test_it_passes_the_check_and_what_it_throws_is_an_error(rover):
    assert cli("check", rover).returncode == 0
    with pytest.raises(ValueError, match="there is no such map"):
        score(rover, map="nowhere.txt")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("map.cpp", "maps.cpp", r"rover\.ini:2: build\.sources: there is no file .*maps\.cpp"),
        ("libgain.a", "libgone.a", r"rover\.ini:4: .*there is no file"),
        ("sources", "source", r"did you mean build\.sources"),
        ("libraries", "#", r"undefined symbol: gain; name what defines it under \[build\]"),
        ("data = maps", "flags = -DA='", "no closing quotation"),
    ],
)
def test_a_wrong_recipe_is_named(rover, old, new, message):
    edit("rover.ini", old, new)
    with pytest.raises(ValueError, match=message):
        score(rover)


@pytest.mark.parametrize(
    "sources", ["a.c, b c.c", 'a.c,"b c.c",', '["a.c", "b c.c"]', "[a.c, 'b c.c']", "a.c b.c"]
)
def test_lists_read_as_people_write_them_and_flags_stay_text(sources):
    probe = (
        (ENVS / "probe.c").read_text().replace("rewards[env] = ", "rewards[env] = 1 ? a() + b() : ")
    )
    Path("mine.c").write_text(f"int a(void), b(void);\n{probe}")
    Path("a.c").write_text("int a(void) { return sizeof WORD; }")
    for name in ("b.c", "b c.c"):
        Path(name).write_text("int b(void) { return 100; }")
    Path("mine.ini").write_text(
        f"[build]\nsources = {sources}\nflags = -O1,\xa0'-DWORD=\"$(touch x)\"'"
    )
    assert score("mine.c") == 3 * 111 and not Path("x").exists()


@pytest.mark.parametrize("compiler", ["c++", "clang++"])
def test_the_headers_compile_as_strict_cxx(compiler):
    if not shutil.which(compiler):
        pytest.skip(f"there is no {compiler}")
    Path("all.cpp").write_text(
        f'#include <puffer/columns.h>\n#include "{ROOT}/puffer/cli/template/cpp.cpp"'
    )
    strict = [
        "-std=c++17",
        "-Wall",
        "-Wextra",
        "-Werror",
        "-fsyntax-only",
        f"-I{ROOT}/csrc/include",
    ]
    assert run([compiler, *strict, "all.cpp"]).stderr == ""


@pytest.mark.slow
def test_the_cxx_template_learns_and_resumes_exactly(caplog):
    assert cli("new", "puck", "--cpp").returncode == cli("check", "./puck").returncode == 0
    assert puffer.train("./puck")["env/perf"] > 0.95
    settings = SMALL | {"train.anneal_lr": False, "train.ent_coef": 0, "train.exploration": 0}
    settings |= {"train.steer_boxes": False}  # so that nothing goes by the budget
    trained("./puck", settings | {"train.total_timesteps": 1024}, run_dir="cut")
    assert trained(None, settings, resume="cut") == trained("puck/puck.cpp", settings)
    assert not caplog.text


def shared_library(name, source, *flags):
    Path("library.c").write_text(source)
    (path := HOME / "lib" / f"lib{name}.so").parent.mkdir(exist_ok=True)
    path.unlink(missing_ok=True)
    command = ["cc", "-fPIC", "-shared", f"-Wl,-soname,{path.name}", "library.c", "-o", path]
    assert run([*command, f"-L{path.parent}", *flags]).returncode == 0


@pytest.mark.parametrize("kind", ["a", "so"])
def test_a_librarys_function_wins_over_the_c_librarys_of_its_name(rover, kind):
    """glibc still exports an `advance`."""
    source = "float advance(void) { return 3; }\nfloat gain(void) { return advance(); }"
    if kind == "so":
        shared_library("clash", source)
        edit("rover.ini", "vendor/libgain.a", "clash")
    else:
        Path("gain.c").write_text(source)
        assert run(["cc", "-fPIC", "-c", "gain.c"]).returncode == 0
        assert run(["ar", "rcs", HOME / "vendor/libgain.a", "gain.o"]).returncode == 0
    assert score(rover) == 118


def test_one_listed_library_may_need_another(rover):
    shared_library("inner", "float inner(void) { return 4; }")
    shared_library("outer", "float inner(void); float gain(void) { return inner(); }", "-linner")
    edit("rover.ini", "vendor/libgain.a", "outer, inner")
    assert score(rover) == 124


def test_a_rebuilt_library_gives_its_new_code_or_an_error(rover):
    showing = "#include <puffer/rng.h>\nfloat gain(void);\n#define puf_rng_float(rng) gain()"
    (HOME / "shows.c").write_text(f'#define _GNU_SOURCE\n{showing}\n#include "{PROBE}"')
    (HOME / "shows.ini").write_text("[build]\nlibraries = rebuilt")

    def rebuilt(gain):
        shared_library("rebuilt", f"float gain(void) {{ return {gain}; }}")
        return puffer.make(HOME / "shows.c")

    assert [rebuilt(gain).reset()[0][0, RANDOM] for gain in (1, 2)] == [1, 2]
    with rebuilt(3), pytest.raises(RuntimeError, match="still uses another librebuilt"):
        rebuilt(4)
