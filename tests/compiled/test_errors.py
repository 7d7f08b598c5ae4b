"""What is wrong with a class is said with the user's own line."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from support import SMALL, cli

import puffer

CLASS = """
import random
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete
import puffer

TABLE = {{0: 1}}

def share(total, count):
    return total / count

class Mine(puffer.Env):
    observation_space, action_space, max_steps = Box(-9, 9, (2,)), Discrete(5), 9
    size: int = 3
    count: int
    cells: np.ndarray = np.zeros(3, np.uint8)
    {field}

    def reset(self):
        {reset}

    def step(self, action):
        {step}
        return 0, False

    def observe(self, obs):
        {observe}
"""


def written(**lines):
    lines = dict.fromkeys(("field", "reset", "step", "observe"), "pass") | lines
    Path("mine.py").write_text(CLASS.format(**lines))
    return "./mine.py"


def place_of(text):
    number = next(i for i, x in enumerate(Path("mine.py").read_text().split("\n"), 1) if text in x)
    return rf'mine.py", line {number}, in \w+\n    {re.escape(text)}'


@pytest.mark.parametrize(
    "method, line, said",
    [
        ("reset", "self.size = 4", "size has a default, so it is a parameter"),
        ("reset", "self.cuont = 0", r"self.cuont is unknown \(did you mean count\?\)"),
        ("reset", "self.max_steps = 4", "max_steps is a constant"),
        ("reset", "self.count = 0.5", "count is declared as int64, and cannot hold float64"),
        ("reset", "self.cells = self.cells[::-1]", r"write self.cells\[:\] = "),
        ("reset", "self.count = self.action_space.n", "self.action_space is a Discrete"),
        ("reset", "self.count = TABLE[0]", "TABLE"),
        ("reset", "self.count = len(open('x').read())", "open"),
        ("reset", "self.count = np.random.randint(3)", "draw from self.rng"),
        ("reset", "self.count = random.randrange(3)", "draw from self.rng"),
        ("reset", "self.count = self.np_random.integers(3)", r"did you mean rng\?"),
        ("reset", "self.reset()", "a method cannot call itself"),
        ("reset", "self.count = np.zeros(3, dtype=int)[0]", "give a numpy dtype"),
        ("reset", "self.count = np.concatenate([self.cells, self.cells])[0]", "give it a tuple"),
        ("reset", "self.count = sum(x for x in self.cells)", "a list comprehension"),
        ("reset", "import math", "import at the top"),
        ("step", "return self.cells, 0, False, False, {}", "step returns only"),
        ("observe", "obs = np.zeros(2, np.float32)", r"write obs\[:\] = "),
        ("observe", "obs += 1; obs = obs / 2", r"write obs\[:\] = "),
        ("observe", "obs[0] = self.rng.random()", "may not draw"),
        ("observe", "self.count += 1", "may not change the state"),
        ("observe", "self.cells[0] = 1", "may not change the state"),
    ],
)
def test_what_cannot_be_compiled_is_named_by_its_line(method, line, said):
    env = written(**{method: line})
    with pytest.raises(ValueError, match=f"(?s){said}.*{place_of(line)}"):
        puffer.make(env)


@pytest.mark.parametrize(
    "lines, said",
    [
        ({"observe": "return np.zeros(2)"}, "observe must return nothing"),
        ({"step": "return np.zeros(2), 0, False, False"}, "step must return reward, terminated"),
        ({"field": "def __init__(self): pass"}, "put the rest in setup"),
        ({"field": "seen: list[int]"}, "Mine.seen is part of the state, so it must be"),
        ({"field": "grid: np.ndarray"}, "grid must be an array of numbers"),
        ({"field": "rate: float = puffer.param(3, 0, 1)"}, "default of Mine.rate must be"),
        ({"field": "agents = 2"}, r"step\(self, actions, rewards\)"),
        ({"field": "def mask(self): pass"}, r"mask\(self, allowed\)"),
        ({"field": "observation_space = Discrete(4)"}, r"take MultiBinary\(n\)"),
        ({"field": "action_space = Discrete(4, start=1)"}, "choices that start at 0"),
        ({"field": "action_space = Dict(a=MultiDiscrete([2, 2]))"}, "split a"),
        ({"field": "action_space = Discrete(10**12)"}, "1 to 65,536"),
        ({"field": "teams = ('a', 'b')"}, "each of its 1 agents"),
        ({"field": "def setup(self): 1 / 0"}, 'ZeroDivisionError.*\n.*mine.py", line 17'),
        ({"field": "def broken(:"}, "SyntaxError.*mine.py"),
    ],
)
def test_a_class_of_the_wrong_form_is_refused(lines, said):
    with pytest.raises(ValueError, match=said):
        puffer.make(written(**lines))


FAILING = {
    1: ("self.cells[self.size] = 1", "IndexError"),
    2: ("share(1, self.count)", "ZeroDivisionError"),
    3: ("raise KeyError('three')", "KeyError: 'three'"),
    4: ("self.cells[:] = 1, 2", "ValueError"),
}
BRANCHES = "\n        ".join(f"if action == {n}:\n            {x}" for n, (x, _) in FAILING.items())


@pytest.mark.parametrize("compiled", [True, False])
def test_an_exception_has_its_traceback_and_lasts_until_a_reset(compiled):
    envs = puffer.make(written(step=BRANCHES), 200, num_threads=2, compiled=compiled)
    for action, (line, said) in FAILING.items():
        envs.reset()
        envs.step(np.zeros(200, int))
        inner = f".*{place_of('return total / count')}" * (action == 2)
        for actions in action * (np.arange(200) == 150), np.zeros(200, int):
            with pytest.raises(RuntimeError, match=f"(?s)raised {said}.*{place_of(line)}{inner}"):
                envs.step(actions)


@pytest.mark.parametrize(
    "line, compiled, said",
    [
        ("self.count = 2 ** -self.size > 0", True, "negative int as its power"),
        ("self.count = pow(2, -self.size) > 0", True, "negative int as its power"),
        ("self.count = self.size * 0.95", False, "gives a float to self.count"),
    ],
)
def test_a_number_is_never_cut_to_an_int_in_silence(line, compiled, said):
    with pytest.raises(RuntimeError, match=said):
        puffer.make(written(reset=line), compiled=compiled).reset()


@pytest.mark.parametrize("reset, is_said", [("pass", True), ("self.count = 0", False)])
def test_a_check_in_a_process_names_state_that_reset_forgets(reset, is_said):
    env = written(
        reset=reset, step="self.count += 1; self.cells[0] += 1", observe="obs += self.count % 7"
    )
    done = cli("check", env)
    assert ("reset leaves self.count" in done.stdout) == is_said and "self.cells" not in done.stdout


def test_any_and_all_compile():
    both = "any([x > 1 for x in range(self.size)]), all([x > 1 for x in range(self.size)])"
    assert puffer.make(written(observe=f"obs[:] = {both}"), 1).reset()[0].tolist() == [[1, 0]]


def test_a_run_that_raises_fails_with_the_line():
    with pytest.raises(RuntimeError, match=r'env mine raised .*\n.*mine.py", line'):
        puffer.train(written(step=BRANCHES), SMALL)


@pytest.mark.slow
def test_check_names_an_index_out_of_range_and_a_number_that_wraps():
    result = cli("check", written(step="self.cells[action] = 1"))
    assert result.returncode == 1 and re.search(place_of("self.cells[action] = 1"), result.stdout)
    wraps = written(reset="self.cells[:] = 200", observe="obs[0] = (self.cells[0] + 100) / 99")
    report = json.loads(cli("check", wraps, "--json").stdout)
    (alike,) = (each for each in report["checks"] if "uncompiled" in each["check"])
    assert report["passed"] and alike["status"] == "WARNING" and "observation" in alike["detail"]
