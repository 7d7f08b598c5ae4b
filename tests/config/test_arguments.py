"""An env's arguments keep their values and their types, wherever they are stored."""

import math
import shutil
from pathlib import Path

import gymnasium
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import configure

import puffer
from puffer.cli.arguments import split_flags
from puffer.config.ini import format_ini
from puffer.settings import resolve

TINY = {"train.total_timesteps": 1, "vec.total_agents": 1, "train.horizon": 2}
MAKE = f"python:{__name__}:make"
TEXTS = ["007", "1.10", "no", "none", "", " a ", "a\n[base]\nb", "5 # x", "5;x", "%(a)s", "[1]"]
TEXTS += ['"a"', "'", "(1,)", "inf", "\\", "a: b", "\u201cq\u201d", "\U0001f600\u2028"]
OTHERS = [None, True, 1, 1.0, 1e16, 10**30, -0.0, -math.inf, math.nan, (), (1,), [(1, "2"), " #"]]
OTHERS += [{1: 2.0}, {"$array": "0"}, {"$literal": "1"}, {"b": None, "a": [math.inf]}]

got = []


def make(**arguments):
    got.append(repr(sorted(arguments.items())))
    for each in arguments.values():
        getattr(each, "clear", list)()  # which must not reach the run's record
    return gymnasium.make("CartPole-v1")


def test_through_a_run_its_weights_and_a_warm_start():
    values = {f"Key{n}": value for n, value in enumerate(TEXTS + OTHERS)}
    got.clear()
    puffer.train(MAKE, TINY | {f"env.{key}": x for key, x in values.items()}, run_dir="run")
    alone = shutil.copy("run/policy.safetensors", "alone.safetensors")
    puffer.train(resume="run")
    puffer.train(config="run/config.ini")
    puffer.train(MAKE, TINY | {"load_model_path": alone}, run_dir="warm")
    for run, env in ("run", None), (alone, MAKE), ("warm", None):
        puffer.evaluate(run, episodes=1, env=env)
    assert set(got) == {repr(sorted(values.items()))}


SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | st.text()
PLAIN = st.recursive(
    SCALARS,
    lambda x: st.lists(x) | st.lists(x).map(tuple) | st.dictionaries(SCALARS, x),
    max_leaves=6,
)


@given(PLAIN)
def test_any_plain_value_reads_back_from_an_ini(value):
    Path("a.ini").write_text(format_ini(configure("gym:CartPole-v1", {"env.x": value})))
    assert repr(resolve(config_file=Path("a.ini")).env["x"]) == repr(value)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("007", 7),
        ('"007"', "007"),
        ("[1,\xa0null]", [1, None]),
        ("(1, 'a')", (1, "a")),
        ("(a)", "(a)"),
    ],
)
def test_a_flag_and_a_line_read_alike(text, value):
    Path("a.ini").write_text(f"[env]\nx = {text}  # a comment")
    for layers in (Path("a.ini"), ()), (None, split_flags([f"--env.x={text}"], ())[0]):
        assert repr(resolve("gym:CartPole-v1", *layers).env["x"]) == repr(value)


def test_a_list_in_the_settings_of_an_earlier_release_is_still_a_list():
    lines = ["[base]", f"env = {MAKE}__2", "seed = 0", "load_model_path = none", "[env]"]
    Path("old.ini").write_text("\n".join([*lines, r'desc = "[\"S #G\"]"', 'name = "[a"']))
    env = resolve(config_file=Path("old.ini")).env
    assert (env["desc"], env["name"]) == (["S #G"], "[a")


@pytest.mark.parametrize("setting", [{"env.kind": gymnasium.Env}, {"env.a\n[base]\nb": 1}])
def test_what_could_not_be_read_back_is_refused(setting):
    with pytest.raises(ValueError, match=r"must be text|cannot be the name"):
        configure("gym:CartPole-v1", setting)
