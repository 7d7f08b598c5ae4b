"""A run keeps its class, wherever that came from; and the cache never serves other code."""

import linecache
import shutil
import sys
import types
from pathlib import Path

import pytest
from support import SMALL, python

import puffer

CLASS = """
import enum, typing
import numpy as np
import gymnasium as gym
import puffer
import rules
from rules import doubled

class Mode(enum.IntEnum):
    LOW, HIGH = 1, 10

class Pair(typing.NamedTuple):
    first: int
    second: int = 0

PAY, TABLE, PAIR = 3, np.arange(2000), Pair(1)

def make(extra):
    class Base(puffer.Env):
        observation_space, action_space = gym.spaces.Box(0, 1, (1,)), gym.spaces.Discrete(2)
        bonus: int = extra

        def reset(self):
            pass

        def observe(self, obs):
            pass

    class PaidWork(Base):
        tip = 0

        def step(self, action):
            own = PAY + TABLE[100] + PAIR.first + Mode.HIGH.value + self.bonus + self.tip
            return doubled(own) + rules.BASE, True

    return PaidWork

PaidWork = make(20)
"""
RULES = "BASE = {}\n\ndef doubled(x):\n    return 2 * x\n"
PLAIN = {"env.compiled": False}


def paid(pay=3, tip=0, base=1000):
    return 2 * (pay + 100 + 1 + 10 + 20 + tip) + base


def score_of(*given, **options):
    return puffer.evaluate(*given, episodes=1, **options)["score"]


@pytest.fixture
def notebook(monkeypatch):
    """Its cell is known to linecache alone, as IPython's are."""
    Path("rules.py").write_text(RULES.format(1000))
    monkeypatch.syspath_prepend(".")
    monkeypatch.setitem(linecache.cache, "<cell>", (0, None, CLASS.splitlines(True), "<cell>"))
    monkeypatch.setitem(sys.modules, "__main__", main := types.ModuleType("__main__"))
    exec(compile(CLASS, "<cell>", "exec"), vars(main))
    yield main
    del sys.modules["rules"]


def test_a_notebooks_class_is_kept_as_it_stood_when_it_trained(notebook):
    notebook.PAY, notebook.PaidWork.tip = 4, 5
    assert puffer.train(notebook.PaidWork, SMALL, run_dir="run")["env/score"] == paid(4, 5)
    notebook.PAY, notebook.rules.BASE = 7, 0
    assert score_of("random", env=notebook.PaidWork) == paid(7, 5, 0)
    assert score_of("run") == paid(4, 5)
    assert "doubled(own)" in Path("run/env/paid_work.py").read_text()
    summary = puffer.train(notebook.PaidWork, {"train.total_timesteps": 4096}, resume="run")
    assert summary["env/score"] == paid(7, 5, 0)
    Path("rules.py").unlink()
    assert score_of("run") == paid(7, 5, 0)


def test_a_module_that_was_edited_after_its_import_is_not_taken_for_what_ran(notebook, caplog):
    Path("rules.py").write_text(RULES.format(1000).replace("2 * x", "30 * x"))
    linecache.checkcache()
    assert score_of("random", PLAIN, env=notebook.PaidWork) == paid()
    assert "rules.py has changed since it was imported" in caplog.text


def test_a_class_without_text_trains_and_must_be_given_again(notebook, caplog):
    del linecache.cache["<cell>"]
    work = notebook.make(20)
    puffer.train(work, SMALL | PLAIN, run_dir="run")
    assert "could not be kept" in caplog.text and score_of("run", env=work) == paid()
    with pytest.raises(ValueError, match="give the class itself as env="):
        puffer.evaluate("run")


def test_a_file_is_kept_with_the_modules_beside_it():
    Path("work").mkdir()
    Path("work/work.py").write_text(CLASS)
    Path("work/rules.py").write_text(RULES.format(1000))
    puffer.train("./work", SMALL | PLAIN, run_dir="run")
    Path("work/rules.py").write_text(RULES.format(2000))
    assert (score_of("run"), score_of("run", env="./work")) == (paid(), paid(base=2000))
    shutil.rmtree("work")
    assert puffer.train(None, {"train.total_timesteps": 4096}, resume="run")["env/score"] == paid()
    assert sorted(each.name for each in Path("run/env").iterdir()) == [
        "main.txt",
        "rules.py",
        "work.py",
    ]
    assert "rules" not in sys.modules


def test_a_state_of_other_fields_is_not_restored():
    def snapshot_of(fields):
        Path("rules.py").write_text(RULES.format(0))
        Path("work.py").write_text(CLASS.replace("tip = 0", f"tip = 0; {fields}"))
        envs = puffer.make("./work.py", compiled=False)
        envs.reset()
        return envs, envs.snapshot()

    envs, own = snapshot_of("a: int; b: float")
    envs.restore(own)
    with pytest.raises(ValueError, match="another env"):
        envs.restore(snapshot_of("b: float; a: int")[1])


@pytest.mark.slow
def test_another_process_compiles_only_what_has_changed():
    def in_a_process(base, text=CLASS):
        Path("rules.py").write_text(RULES.format(base))
        Path("work.py").write_text(text)
        code = """
            import sys, puffer
            score = puffer.evaluate("random", env="./work.py", episodes=1)["score"]
            print(score, "puffer.envs.compiled.entry" in sys.modules)
        """
        return python(code, env={"PUFFER_CACHE": "cache"}).split()

    assert in_a_process(1000) == [f"{paid():.1f}", "True"]
    assert in_a_process(1000, "# moved\n" + CLASS) == [f"{paid():.1f}", "False"]
    assert in_a_process(2000) == [f"{paid(base=2000):.1f}", "True"]
    for path in Path("cache").glob("*.numba"):
        path.write_bytes(path.read_bytes()[:999])
    assert in_a_process(2000) == [f"{paid(base=2000):.1f}", "True"]
