"""puffer new, puffer check and GIFs."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support import PROBE, ROOT, cli, run

import puffer
from puffer.cli.check import sanitizer_runtime


def test_a_new_env_passes_the_check_learns_and_is_recorded():
    assert cli("new", "maze").returncode == 0
    checked = cli("check", "./maze")
    assert checked.returncode == 0 and "steps a second" in checked.stdout, checked.stdout
    assert cli("train", "./maze", "--run-dir=run").returncode == 0
    assert json.loads(Path("run/summary.json").read_text())["env/perf"] > 0.8
    assert cli("eval", "run", "--gif=maze.gif", "--frames=20").returncode == 0
    with Image.open("maze.gif") as gif:
        first = np.array(gif.convert("RGB"))
        gif.seek(gif.n_frames - 1)
        assert gif.n_frames > 10 and gif.size == (324, 324)
        assert not np.array_equal(first, np.array(gif.convert("RGB")))


def test_new_overwrites_nothing_and_takes_only_plain_names():
    Path("maze").mkdir()
    Path("maze/maze.ini").write_text("mine")
    assert [cli("new", name).returncode for name in ("maze", 'a"b', "../up")] == [2] * 3
    assert [path.read_text() for path in Path().rglob("*.*")] == ["mine"]


@pytest.mark.slow
def test_a_new_game_passes_the_check():
    assert cli("new", "duel", "--players=2").returncode == 0
    checked = cli("check", "./duel")
    assert checked.returncode == 0, checked.stdout


@pytest.mark.slow
@pytest.mark.parametrize(
    "source", sorted((ROOT / "tests/bench/field").rglob("*.c")), ids=lambda path: path.stem
)
def test_an_env_of_the_field_passes_the_check(source):
    shallow = ["--env.depth=2"] * (source.stem == "breakthru")  # its script searches
    checked = cli("check", source, *shallow)
    assert checked.returncode == 0, checked.stdout


def joins_top_and_bottom(stones):
    reached = {(0, x) for x in np.flatnonzero(stones[0])}
    around = [(0, 0), (0, 1), (0, -1), (1, 0), (-1, 0), (1, -1), (-1, 1)]
    cells = set(map(tuple, np.argwhere(stones)))
    for _ in cells:
        reached = {(y + dy, x + dx) for y, x in reached for dy, dx in around} & cells
    return any(y == len(stones) - 1 for y, _ in reached)


def test_a_new_games_players_take_turns_and_see_their_own_sides():
    cli("new", "duel", "--players=2")
    rng, mover, winners = np.random.default_rng(0), 0, set()
    with puffer.make("./duel") as envs:
        obs, info = envs.reset()
        for _ in range(1000):
            assert info["active"].tolist() == [mover == 0, mover == 1]
            assert np.array_equal(obs[1], obs[0, ::-1].transpose(0, 2, 1))
            assert np.array_equal(info["action_mask"][mover], obs[mover].sum(0).ravel() == 0)
            cell, expected = rng.integers(25), obs[mover].copy()
            legal = bool(info["action_mask"][mover, cell])
            expected[0].flat[cell] += legal
            obs, rewards, terminated, truncated, info = envs.step(np.roll([cell, 0], mover))
            won, ended = joins_top_and_bottom(expected[0]), (terminated | truncated).all()
            assert np.array_equal((info["final_obs"] if ended else obs)[mover], expected)
            assert rewards[mover] == -rewards[1 - mover] == won
            assert terminated.tolist() == [won, won]
            winners |= {mover} if won else set()
            mover = 0 if ended else mover ^ legal
    assert winners == {0, 1}


def test_a_new_games_lone_agent_draws_its_seat():
    cli("new", "duel", "--players=2")
    with puffer.make("./duel", 400, opponent=True) as envs:
        obs, info = envs.reset()
        assert envs.num_agents == 400 and info["active"].all() and not obs[:, 0].any()
        assert obs[:, 1].sum() / 400 == pytest.approx(0.5, abs=0.1)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--players=0"], "--players: must be a whole number from 1 to 2"),
        (["--players=3"], "--players: must be a whole number from 1 to 2"),
        (["--players=two"], "--players: must be a whole number from 1 to 2"),
        (["--players=2", "--cpp"], "in C or Python"),
    ],
)
def test_new_refuses_players_that_it_has_no_env_for(flags, message):
    refused = cli("new", "duel", *flags)
    assert refused.returncode == 2 and message in refused.stderr and not Path("duel").exists()


STEP, OBSERVE = "    const Cell next = moved(maze->agent, action", "    obs[1] ="
PLANTED = {
    "write past the observation": (
        OBSERVE,
        "obs[6] = 0; obs[1] =",
        "memory errors",
        "WRITE of size",
    ),
    "index past an array": (
        STEP,
        "maze->pillar[0][next_index(maze)] = 0;" + STEP,
        "memory errors",
        "out of bounds",
    ),
    "rand": (STEP, "maze->agent.x = rand() % 2 * 2;" + STEP, "global state", "rand()"),
    "unwritten observation": (
        OBSERVE,
        "if (maze->agent.x) obs[1] =",
        "writes all",
        "element 1 of obs",
    ),
    "nan observation": (OBSERVE, "obs[1] = NAN +", "finite", "element 1 of obs is nan"),
    "nan reward": (
        ".reward = ",
        ".reward = maze->agent.y == 3 ? NAN : ",
        "finite",
        "a reward is nan",
    ),
    "endless loop": (
        STEP,
        "while (*(volatile int *)&maze->agent.x == 4) {}" + STEP,
        "memory errors",
        "endless loop",
    ),
    "all masked": (
        ".reset = reset",
        ".reset = reset, .mask = forbid",
        "allows",
        "all actions masked",
    ),
    "pointer in the state": (
        STEP,
        "maze->agent.y ^= 2 * on_heap(maze) * (maze->agent.y < 8);" + STEP,
        "snapshot",
        "another way",
    ),
    "forgetful expert": (
        "action.discrete[0] = move;",
        "action.discrete[0] = (move + rand()) % 4;",
        "expert",
        "two actions in one state",
    ),
    "illegal expert": (
        "action.discrete[0] = move;",
        "action.discrete[0] = move + 1;",
        "expert",
        "4 is no choice",
    ),
}
HELPERS = """
#include <stdlib.h>
static inline int next_index(Maze *maze) { return 31 + maze->agent.x; }
static inline void forbid(const Config *c, const Maze *maze, uint8_t *allowed) {
    memset(allowed, maze->agent.x != 2, 4);
}
static inline int on_heap(Maze *maze) {
    int *counter;
    memcpy(&counter, maze->pillar[30], sizeof counter);
    if (!counter) counter = calloc(1, sizeof *counter);
    memcpy(maze->pillar[30], &counter, sizeof counter);
    return ++*counter % 7 == 0;
}
enum { UP,"""


@pytest.mark.parametrize(("old", "new", "check", "detail"), PLANTED.values(), ids=PLANTED)
@pytest.mark.slow
def test_check_catches_a_planted_fault(old, new, check, detail):
    cli("new", "maze")
    source = Path("maze/maze.c")
    assert source.read_text().count(old) == 1
    source.write_text(source.read_text().replace(old, new).replace("enum { UP,", HELPERS))
    result = cli("check", "./maze", "--json", "--timeout=3")
    first = next(each for each in json.loads(result.stdout)["checks"] if each["status"] == "FAILED")
    assert result.returncode == 1 and check in first["check"] and detail in first["detail"]


def test_check_refuses_bad_input_as_other_commands_do():
    result = cli("check", "cartpole", "--env.gravty=1")
    assert result.returncode == 2 and "did you mean env.gravity" in result.stderr


@pytest.mark.parametrize("installed", [True, False])
@pytest.mark.slow
def test_check_follows_a_linker_script_to_asan(installed):
    real = run(["gcc", "-print-file-name=libasan.so"]).stdout.strip()
    Path("libasan.so").write_text(f"/* ld script */\nINPUT ( {real if installed else '/none'} )\n")
    answer = f"echo {Path.cwd()}/libasan.so"
    Path("cc.sh").write_text(f'case $1 in *=libasan.so) {answer};; *) exec gcc "$@";; esac')
    report = json.loads(cli("check", "memory", "--json", env={"CC": "sh cc.sh"}).stdout)
    assert (report["passed"], report["sanitizers"]) == (True, installed)


def test_check_looks_for_the_dylib_on_macos(monkeypatch):
    Path("libclang_rt.asan_osx_dynamic.dylib").write_bytes(bytes(9999))
    Path("cc.sh").write_text('case $1 in --version) echo clang;; *) echo "$PWD/${1#*=}";; esac')
    monkeypatch.setenv("CC", "sh cc.sh")
    monkeypatch.setattr(sys, "platform", "darwin")
    assert sanitizer_runtime()[0].endswith("asan_osx_dynamic.dylib")


def test_check_outlasts_an_env_that_cancels_alarms():
    result = cli("check", PROBE, "--env.fault=alarm", "--timeout=1")
    assert result.returncode == 1 and "endless loop" in result.stdout
