"""A compiled class is a C env in all that it can do."""

import functools
import json
import re
import runpy
from pathlib import Path

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete
from gymnasium.utils.env_checker import check_env
from support import (
    ENVS,
    KEEP_ALL,
    ROOT,
    SMALL,
    cli,
    kill_three_times,
    python,
    record,
    rewind,
    trained,
    weights_of,
)

import puffer
from puffer.adapters.gymnasium import PufferEnv
from puffer.cli.main import run
from puffer.spaces import Angle

ORCHARD = str(ENVS / "orchard.py")
BOARD = str(ROOT / "puffer/cli/template/board.py")
FIELD = ROOT / "tests/bench/field"


@pytest.mark.parametrize("env", [ORCHARD, BOARD])
def test_compiled_and_plain_give_the_same_episodes(env):
    compiled = record(env, num_envs=5, seed=3)
    assert compiled == record(env, num_envs=5, seed=3, compiled=False)
    assert compiled[1][1]["n"] > 3


def test_methods_see_what_the_object_itself_does():
    shelf = runpy.run_path(ORCHARD)["Orchard"](growth=0.0)
    shelf.reset(np.array([[1.0, 5, 2, 3]]))
    Path("levels.txt").write_text("1 5 2 3\n")
    with puffer.make(ORCHARD, growth=0.0, levels="levels.txt") as envs:
        assert envs.reset()[0]["trees"][0, :, 0].tolist() == [1, 5, 2, 3]
        obs, rewards, *_ = envs.step([{"tree": 1, "way": 1}])
        assert rewards[0] == shelf.step({"tree": 1, "way": 1})[0] == 10
        assert (
            obs["place"].tolist() == [[1, 0]] and envs.render(0).tolist() == shelf.render().tolist()
        )


def test_weights_follow_neither_threads_nor_a_resume():
    settings = SMALL | KEEP_ALL | {"vec.total_agents": 64, "schedule.env.growth": "0.1..1"}
    whole = trained(ORCHARD, settings | {"vec.num_threads": 1}, run_dir="run")
    assert whole == trained(ORCHARD, settings | {"vec.num_threads": 3})
    rewind("run", 2)
    assert whole == trained(None, {}, resume="run")


@pytest.mark.slow
def test_a_killed_run_ends_with_the_same_weights():
    settings = ["--train.total-timesteps=1e6", "--checkpoint-interval=5", "--train.judge=false"]
    assert cli("train", ORCHARD, *settings, "--run-dir=whole").returncode == 0
    killed = ["train", ORCHARD, *settings, "--run-dir=killed", "--resume=auto"]
    kill_three_times(killed, 0.2)
    assert cli(*killed).returncode == 0 and weights_of("killed") == weights_of("whole")


def test_it_learns_from_its_expert_and_is_searched_and_exported():
    settings = {
        "train.imitate": "expert",
        "train.imitate_share": 1,
        "train.total_timesteps": 20_000,
    }
    summary = puffer.train(ORCHARD, settings, run_dir="run")
    assert summary["env/picks"] == pytest.approx(12 * summary["env/perf"])
    expert, chance = (puffer.evaluate(x, env=ORCHARD)["score"] for x in ("expert", "random"))
    assert puffer.evaluate("run", greedy=True)["score"] > 0.95 * expert > 1.1 * chance
    assert run(["export", "run", "--out=bot.h"]) == 0
    assert "picks among the 4 rows of trees" in Path("bot.h").read_text()
    assert run(["play", "run"]) == 2


def test_tasks_are_its_seeds_and_its_levels():
    Path("levels.txt").write_text("0 0 0 1\n0 0 0 3\n")
    result = puffer.evaluate("expert", {"env.growth": 0}, env=ORCHARD, tasks="file:levels.txt")
    assert [(each["task"], each["score"]) for each in result["records"]] == [(0, 2), (1, 6)]
    whole, one = (
        puffer.evaluate("expert", env=ORCHARD, tasks=x) for x in ("seeds:0..9", "seeds:7..7")
    )
    assert whole["records"][7] == one["records"][0] != whole["records"][6]


def test_two_players_train_against_each_other_and_search_wins_more():
    settings = {"env.size": 4, "env.needed": 3, "train.total_timesteps": 10_000}
    assert "selfplay/elo" in puffer.train(BOARD, settings, run_dir="run")
    alone, searched = (puffer.evaluate("run", episodes=100, simulations=n) for n in (0, 200))
    assert searched["win_rate"] > alone["win_rate"] + 0.1


class Chase(puffer.Env):
    agents, teams, max_steps = 3, ("hunter", "prey", "prey"), 5
    observation_space = Dict(gap=Box(-1, 1, (1,)), scent=Box(0, 9, (1,)))
    action_space = Dict(aim=Angle(), hide=Discrete(2))
    team_parts = {"hunter": ["gap", "aim"], "prey": ["scent", "hide"]}  # noqa: RUF012

    def reset(self):
        pass

    def step(self, actions, rewards, terminated):
        rewards[:] = np.cos(actions[0]["aim"][0]), actions[1]["hide"], -actions[2]["hide"]
        terminated[2] = actions[2]["hide"]
        return False

    def observe(self, obs, agent):
        obs["scent"] = agent


def test_each_agent_has_its_own_row_and_each_team_its_parts():
    with puffer.make(Chase) as envs:
        assert envs.reset()[0]["scent"].ravel().tolist() == [0, 1, 2]
        _, rewards, terminated, *_ = envs.step({"aim": np.zeros((3, 1)), "hide": np.ones(3, int)})
        assert rewards.tolist() == [1, 1, -1] and terminated.tolist() == [False, False, True]
    puffer.train(Chase, SMALL, run_dir="run")
    action, _ = puffer.load_player("run", team="prey").act({"scent": np.ones(1)})
    assert set(action) == {"hide"}


class Dial(puffer.Env):
    observation_space, action_space, max_steps = Box(0, 9, (1,)), Angle(0, 360), 3
    start: int = 4
    resets: int

    def setup(self):
        self.resets = self.start

    def reset(self):
        self.resets += 1

    def step(self, action):
        return action[0], False

    def observe(self, obs):
        obs[0] = self.resets


@pytest.mark.parametrize("compiled", [True, False])
def test_it_is_a_gymnasium_env_whose_state_starts_as_setup_left_it(compiled):
    env = PufferEnv(functools.partial(Dial, start=2), compiled=compiled)
    assert [env.reset(seed=0)[0][0], env.reset()[0][0], env.reset(seed=1)[0][0]] == [3, 4, 3]
    assert env.step(np.array([370.0]))[1] == 10
    check_env(PufferEnv(ORCHARD, compiled=compiled), skip_render_check=True)


def test_a_c_env_never_imports_numba_and_a_class_needs_no_compiler_in_a_process():
    python(f"""
        import os, sys, puffer
        puffer.evaluate(puffer.train("squared", {SMALL})["run_dir"], episodes=2)
        puffer.make({ORCHARD!r}, compiled=False).reset()
        assert "numba" not in sys.modules
        os.environ["CC"] = "false"
        puffer.make({ORCHARD!r}).reset()
    """)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["chain", "heating", "mines", "jobs"])
def test_the_fields_python_forms_play_as_their_c_forms(name):
    forms = FIELD / f"{name}.c", FIELD / "python" / f"{name}.py"
    assert len(forms[1].read_text()) <= len(forms[0].read_text())
    for player in "expert", "random":
        c, ours = (puffer.evaluate(player, env=x, episodes=2000) for x in forms)
        assert ours["score"] == pytest.approx(c["score"], abs=0.13 * c["score_std"])  # 4 errors


def blocks_of(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


@pytest.mark.slow
@pytest.mark.parametrize("page", ["compiled-envs.md", "comparing.md"])
def test_a_pages_programs_run(page):
    Path("page.py").write_text("\n".join(blocks_of(page, "python")))
    assert "could not be kept" not in python("import runpy; runpy.run_path('page.py')")


@pytest.mark.slow
def test_the_tutorial_ends_as_it_says():
    field, start, move, space, seen, replay, use = blocks_of("tutorial-python.md", "python")
    assert run(["new", "maze", "--python"]) == 0
    text = Path("maze/maze.py").read_text()
    for before, added in {
        "    is_pillar: np": field,
        "\n    def step": start,
        "        has_arrived = ": move,
        "        self.action_space": space,
        "\n    def expert": seen,
    }.items():
        text = text.replace(before, added + before)
    Path("maze/maze.py").write_text(text)
    assert cli("check", "./maze").returncode == cli("train", "./maze").returncode == 0
    result = json.loads(cli("compare", "latest", "expert", "--episodes=1000", "--json").stdout)
    assert (
        result["a_score"] > 0.88
        and 0.5 < result["b_score"] < 0.7
        and result["difference_low"] > 0.2
    )
    assert python(replay + use).split()[-2:] == ["-1.0", "right"]
