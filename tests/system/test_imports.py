"""A function that makes an env is found again, or said to be lost, and never mistaken."""

import dataclasses
import functools
import gc
import os
import shutil
import sys
import types
import weakref
from argparse import Namespace
from decimal import Decimal
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from support import ROOT, checkpoints_of, run

import puffer
from puffer.store.lock import Lock
from puffer.store.state import decode_state, encode_state

TINY = {"train.total_timesteps": 1, "vec.total_agents": 1, "train.horizon": 2}


class Pays(gymnasium.Env):
    observation_space, action_space = gymnasium.spaces.Box(0, 1), gymnasium.spaces.Discrete(2)

    def __init__(self, pay=1, times=(1,), max_steps=1):
        self.pay, self.times, self.more = pay, times, max_steps

    def reset(self, seed=None, options=None):
        return np.zeros(1, "f"), {}

    def step(self, action):
        return np.zeros(1, "f"), float(self.pay) * self.times[0] * self.more, True, False, {}


def scaled(env, by=1):
    return gymnasium.wrappers.TransformReward(env, lambda reward: by * reward)


def score(run="run", settings=None, env=None):
    return puffer.evaluate(run, settings, episodes=1, env=env)["score"]


@pytest.mark.parametrize(
    ("arguments", "keywords"),
    [((), {"pay": 5}), ((5,), {}), ((), {"times": [5]}), ((), {"max_steps": 5})],
    ids=repr,
)
def test_a_partial_is_made_again_with_its_arguments(arguments, keywords):
    puffer.train(functools.partial(Pays, *arguments, **keywords), TINY, run_dir="run")
    gc.collect()
    assert (
        score() == puffer.train(None, {"train.total_timesteps": 4}, resume="run")["env/score"] == 5
    )
    assert puffer.train(functools.partial(Pays, *arguments, **keywords), resume="run")
    with pytest.raises(ValueError, match=r"env\.pay|maker"):
        puffer.train(functools.partial(Pays, **keywords | {"pay": 2}), resume="run")
    alone = shutil.copy("run/policy.safetensors", "alone.safetensors")
    assert score(alone, env=Pays) == score(env=Pays) == 1


def test_a_given_function_inherits_settings_but_not_the_arguments_of_a_partial(caplog):
    puffer.train(functools.partial(Pays, pay=5), TINY | {"env.times": [3]}, run_dir="run")
    other = functools.partial(Pays, max_steps=2)
    assert score(env=Pays) == 3 and "trained with env.pay = 5" in caplog.text
    assert score(env=other) == 6
    caplog.clear()
    assert score(puffer.train(other, TINY | {"load_model_path": "run"})["run_dir"]) == 6
    assert "trained with env.pay = 5" in caplog.text


def paid_if_same(given):
    return Pays(given == ODD)


ODD = ("007 # é;\n[base]", float("-inf"), -1e-9, None, (1,))


def test_the_arguments_of_a_partial_keep_their_values():
    puffer.train(functools.partial(paid_if_same, ODD), TINY, run_dir="run")
    gc.collect()
    assert score() == 1


def test_the_arguments_of_a_given_partial_replace_the_recorded_ones():
    puffer.train(functools.partial(Pays, pay=5), TINY, run_dir="run")
    assert score(settings={"env.pay": 3}) == 3
    for pay in 2, Decimal(2):
        assert score(env=functools.partial(Pays, pay=pay)) == 2


def test_a_partial_shares_its_lists_with_the_env_while_it_trains():
    times, settings = [1], TINY | {"train.total_timesteps": 2000, "train.horizon": 500}
    make, later = functools.partial(Pays, times=times), lambda log: times.insert(0, 7)
    assert puffer.train(make, settings, callback=later, run_dir="run")["env/score"] > 1
    assert score() == 1


def test_a_wrapper_keeps_the_arguments_of_its_partial():
    puffer.train(Pays, TINY | {"env.wrappers": [functools.partial(scaled, by=3)]}, run_dir="run")
    assert score() == 3


class Factory:
    def __init__(self, pay):
        self.pay = pay

    def __call__(self):
        return Pays(self.pay)


def from_options(pay):
    options = Namespace(pay=pay, started=os.urandom(8))  # the env does not read the second
    return lambda: Pays(options.pay)


def local_class(pay):
    class Local(Pays):
        def __init__(self):
            super().__init__(pay)

    return Local


UNRECORDABLE = {
    "a closure": lambda pay: lambda: Pays(pay),
    "a default": lambda pay: lambda own=pay: Pays(own),
    "other code": lambda pay: (lambda: Pays(5)) if pay == 5 else (lambda: Pays(2)),
    "an object in a partial": lambda pay: functools.partial(Pays, np.array(pay)),
    "a callable object": Factory,
    "a method": lambda pay: Factory(pay).__call__,
    "options": from_options,
    "a local class": local_class,
}


@pytest.mark.parametrize("maker", UNRECORDABLE.values(), ids=UNRECORDABLE)
def test_what_cannot_be_recorded_is_not_taken_for_its_namesake(maker):
    puffer.train(first := maker(5), TINY, run_dir="run")
    puffer.train(second := maker(2), TINY, run_dir="other")
    assert (score(), score("other")) == (5, 2)
    del first
    gc.collect()
    with pytest.raises(ValueError, match="made inside the program"):
        score()
    with pytest.raises(ValueError, match="maker cannot change"):
        puffer.train(second, resume="run")
    assert puffer.train(maker(5), {"train.total_timesteps": 4}, resume="run")["env/score"] == 5


def test_a_function_is_another_once_a_number_that_it_reads_has_changed():
    made, calls = [], 0

    def make():
        nonlocal calls
        made.append(calls := calls + 1)  # which changes nothing
        return Pays(pay)

    for pay in 5, 2:
        puffer.train(make, TINY, run_dir=str(pay))
    assert score("2") == 2
    with pytest.raises(ValueError, match="make or a value that it uses has changed"):
        score("5")
    with pytest.raises(ValueError, match="maker cannot change"):
        puffer.train(make, resume="5")


@dataclasses.dataclass
class Options:
    pay: int


# Each is given a dict, a list, a dataclass and a namespace, and reads one of them.
READERS = {
    "dict": lambda d, *_: lambda: Pays(**d),
    "dict, also by a key": lambda d, *_: lambda: Pays(**d) if d["times"] else None,
    "list": lambda d, items, *_: lambda: Pays(items[0]),
    "dataclass": lambda d, items, options, _: lambda: Pays(options.pay),
    "namespace": lambda d, items, options, space: lambda: Pays(**vars(space)),
    "another function": lambda d, *_: (lambda inner: lambda: inner())(lambda: Pays(d.get("pay"))),
}


@pytest.mark.parametrize("reader", READERS.values(), ids=READERS)
def test_the_plain_values_that_a_lambda_uses_count_at_each_use(reader):
    values = {"pay": 5, "times": [1]}, [5], Options(5), Namespace(pay=5)

    def set_pay(pay):
        values[0]["pay"] = values[1][0] = values[2].pay = values[3].pay = pay

    puffer.train(make := reader(*values), TINY, run_dir="run")
    set_pay(2)
    puffer.train(make, TINY, run_dir="other")
    for use in score, lambda: puffer.train(make, resume="run"):
        with pytest.raises(ValueError, match="or a value that it uses has changed"):
            use()
    assert score("other") == score(env=make) == 2
    set_pay(5)
    assert score() == 5


def test_a_wrapper_is_another_once_a_value_that_it_uses_has_changed():
    options = {"by": 3}
    wrapper = lambda env: scaled(env, **options)  # noqa: E731
    puffer.train(Pays, TINY | {"env.wrappers": [wrapper]}, run_dir="run")
    options["by"] = 4
    with pytest.raises(ValueError, match=r"has changed.*env\.wrappers"):
        score()


def test_an_env_may_keep_a_log_in_a_list_of_its_function():
    log = []
    make = lambda: scaled(log.append(len(log)) or Pays(5))  # noqa: E731
    puffer.train(make, TINY | {"eval.interval": 1}, run_dir="run")
    assert score() == puffer.train(make, {"train.total_timesteps": 4}, resume="run")["env/score"]
    log.clear()
    assert score() == 5
    make()
    with pytest.raises(ValueError, match="as env="):
        score()
    assert score(env=make) == 5


def test_a_changed_value_stops_the_resume_of_a_script_but_an_edit_does_not(monkeypatch, caplog):
    def script(pay, more=""):
        """`times` is an attribute too, and neither the logger nor the generator is a value."""
        lines = ["import logging, random", f"PAY, times = {pay}, random.random()"]
        lines += ["log, rng = logging.getLogger('x'), random.Random()", "def make():"]
        lines += [f"    log.debug(rng.random()); Pays().times; {more}", "    return Pays(PAY)"]
        exec("\n".join(lines), vars(main))
        gc.collect()
        return main.make

    monkeypatch.setitem(sys.modules, "__main__", main := types.ModuleType("__main__"))
    main.Pays = Pays
    puffer.train(script(5), TINY, run_dir="run")
    assert puffer.train(script(5, "Pays(PAY)"), resume="run") and "not the code" in caplog.text
    make = script(2)
    for use in score, lambda: puffer.train(make, resume="run"):
        with pytest.raises(ValueError, match="make or a value that it uses has changed"):
            use()


def test_a_run_of_an_earlier_format_is_held_only_to_what_it_recorded():
    def make(times=(), pay=1):
        return Pays(pay, times)

    puffer.train(make, TINY | {"env.times": [5]}, run_dir="run")
    state = decode_state((last := checkpoints_of("run")[-1]).read_bytes())
    del state["settings"]["base.env's maker"]
    last.write_bytes(encode_state(state))
    with pytest.raises(ValueError, match=r"env\.times cannot change"):
        puffer.train(make, {"env.times": (4,)}, resume="run")
    assert puffer.train(functools.partial(make, pay=1), {"env.times": (5,)}, resume="run")


@pytest.mark.slow
def test_another_program_has_only_its_own_functions():
    def program(pay, call):
        lines = ["import puffer", f"from {__name__} import Pays", f"def make(): return Pays({pay})"]
        Path("main.py").write_text("\n".join([*lines, f"print({call})"]))
        done = run([sys.executable, "main.py"], {"PYTHONPATH": f"{ROOT}:{ROOT / 'tests'}"})
        return done.stdout + done.stderr

    runs = {"a": "make", "b": "lambda: make()"}
    program(5, ", ".join(f"puffer.train({x}, {TINY}, run_dir='{k}')" for k, x in runs.items()))
    assert program(5, "puffer.evaluate('a')['score']") == "5.0\n"
    assert "make or a value that it uses has changed" in program(2, "puffer.evaluate('a')")
    assert "is not the code" in program(2, "puffer.train(make, resume='a')")
    assert "Error" not in program(5, "puffer.train(lambda: make(), resume='b')")


@pytest.mark.parametrize("fails", [False, True])
def test_a_finished_call_holds_on_to_nothing(fails):
    held = weakref.WeakSet()

    def kept(thing):
        held.add(thing)
        return thing

    def calls(folder):
        class Failing(Pays):
            def step(self, action):
                return 1 / 0 if fails else super().step(action)

        make = kept(lambda: kept(kept(Failing)()))
        settings = TINY | {
            "env.wrappers": [kept(lambda env: kept(scaled(env)))],
            "eval.interval": 1,
        }
        for call in (
            lambda: puffer.train(make, settings, run_dir=folder, callback=kept(lambda log: None)),
            lambda: puffer.train(make, resume=folder),
            lambda: puffer.evaluate(folder, episodes=1, env=make),
            lambda: puffer.make(make).close(),
        ):
            try:
                call()
            except RuntimeError:
                assert fails

    calls("first")  # which imports and loads what stays
    gc.collect()
    descriptors = len(os.listdir("/dev/fd"))  # noqa: PTH208
    calls("second")
    gc.collect()
    assert not held and len(os.listdir("/dev/fd")) == descriptors  # noqa: PTH208
    assert not [each for each in gc.get_objects() if type(each) is Lock]
