"""train.minutes, on a clock that only the tests move."""

import logging
import random
import sys
import types
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from support import CHORES, DUEL, HUNT, KEEP_ALL, SMALL, cli, configure, flags, rewind, task_set

import puffer
from puffer.config.ini import read_ini
from puffer.envs.python import masks
from puffer.errors import BadInput
from puffer.training import pacing
from puffer.training.trainer import Trainer

MINUTE = {key: x for key, x in SMALL.items() if "timesteps" not in key} | {"train.minutes": 1}


class FakeTime:
    """An epoch lasts as long as its steps do at `speed`."""

    def __init__(self):
        self.now, self.speed = 0.0, lambda trainer: 400

    def monotonic(self):
        return self.now


@pytest.fixture
def clock(monkeypatch):
    fake, run_epoch = FakeTime(), Trainer.run_epoch

    def timed(trainer):
        before = trainer.progress.steps
        run_epoch(trainer)
        fake.now += (trainer.progress.steps - before) / fake.speed(trainer)

    monkeypatch.setattr(pacing, "time", fake)
    monkeypatch.setattr(Trainer, "run_epoch", timed)
    return fake


def saved(run="run"):
    return {entry.key: entry.literal for entry in read_ini(Path(run, "config.ini"))}


def repeats(run="run"):
    puffer.train(config=Path(run, "config.ini"), run_dir="again")
    first, second = (Path(each, "policy.safetensors").read_bytes() for each in (run, "again"))
    return first == second


def test_a_steady_run_ends_on_time_and_says_its_steps_once(clock, caplog):
    clock.speed = lambda trainer: 1000
    with caplog.at_level(logging.INFO, "puffer"):
        summary = puffer.train("cartpole", MINUTE, run_dir="run")
    assert clock.now == pytest.approx(60, rel=0.03)
    assert (summary["stop_reason"], summary["minutes"]) == ("minutes", 1)
    assert summary["agent_steps"] > 0.94 * 60_000  # little went into measuring
    assert f"about {saved()['train.total_timesteps']:,} steps" in caplog.text
    assert len(caplog.messages) == len(set(caplog.messages))
    assert [path.name for path in Path().iterdir()] == ["run"]


@pytest.mark.parametrize("factor", [0.1, 5])
@pytest.mark.parametrize("moment", [10, 50])
def test_it_ends_on_time_though_the_speed_changes(clock, factor, moment):
    clock.speed = lambda trainer: 600 * (factor if clock.now > moment else 1)
    summary = puffer.train("cartpole", MINUTE, run_dir="run")
    assert clock.now == pytest.approx(60, rel=0.08)
    assert summary["learning_rate"] < 0.2 * saved()["train.learning_rate"]
    assert summary["total_timesteps"] == pytest.approx(summary["agent_steps"], abs=256)


def test_the_sizes_are_those_of_the_steps_that_it_makes(clock):
    """Here the guess is 50 times too many, and its sizes would be ten times as fast."""
    Path("plain.c").write_text(Path(CHORES).read_text())  # with no INI
    guess = configure("plain.c", {"train.minutes": 1}).vec.total_agents
    clock.speed = lambda trainer: 20_000 if trainer.config.vec.total_agents >= guess else 2000
    summary = puffer.train("plain.c", {"train.minutes": 1}, run_dir="run")
    assert saved()["train.total_timesteps"] == pytest.approx(summary["agent_steps"], rel=0.1)
    usual = configure("plain.c", {"train.total_timesteps": saved()["train.total_timesteps"]})
    assert saved()["vec.total_agents"] == usual.vec.total_agents < guess


@pytest.mark.parametrize(
    ("env", "more"),
    [
        ("cartpole", {"schedule.env.gravity": "5..10", "eval.interval": 5000}),
        ("cartpole", {"collector.mode": "fixed_lag"}),
        ("tag", {"train.imitate": "expert"}),
        (HUNT, {}),
        (DUEL, {"selfplay.enabled": True}),
        ("gym:CartPole-v1", {"vec.num_threads": 1}),
    ],
)
def test_its_config_repeats_it(clock, env, more):
    clock.speed = lambda trainer: 400 if clock.now < 20 else 150 if clock.now < 40 else 600
    puffer.train(env, MINUTE | more, run_dir="run")
    assert saved()["train.revisions"].count(":") > 3
    assert repeats()


def test_sac_is_timed_with_its_updates(clock):
    def speed(trainer):
        return 50 if trainer.progress.steps > trainer.config.sac.learning_starts else 5000

    clock.speed = speed
    settings = {"train.algorithm": "sac", "train.minutes": 1, "vec.total_agents": 4}
    puffer.train("pendulum", settings | {"sac.batch_size": 16}, run_dir="run")
    assert clock.now == pytest.approx(60, rel=0.05)
    assert saved()["train.total_timesteps"] == pytest.approx(3000, rel=0.1)
    assert repeats()


def test_a_resume_trains_for_the_rest_and_still_repeats(clock):
    clock.speed = lambda trainer: 400 if clock.now < 30 else 200
    puffer.train("cartpole", MINUTE | KEEP_ALL | {"checkpoint_interval": 32}, run_dir="run")
    rewind(Path("run"), 32)  # about 22 seconds in, and before revisions that config.ini has
    clock.now, clock.speed = 1000, lambda trainer: 500
    assert puffer.train(resume="run")["stop_reason"] == "minutes"
    assert clock.now - 1000 == pytest.approx(38, abs=3)
    assert repeats()


@pytest.mark.parametrize("first", [MINUTE, SMALL])
def test_more_minutes_extend_a_run_and_count_those_it_has_had(clock, first, caplog):
    Path("first.ini").write_text("[train]\ntotal_timesteps = 2048")
    puffer.train("cartpole", first, config="first.ini", run_dir="run")
    had, clock.now = 60 * first.get("train.minutes", 0), 0
    again = {"settings": {"train.minutes": 1.5}, "config": "first.ini", "resume": "run"}
    steps = puffer.train(**again)["agent_steps"]
    assert clock.now == pytest.approx(90 - had, abs=4)
    assert repeats()
    assert puffer.train(**again)["agent_steps"] == steps
    assert "nothing is left to train" in caplog.text


def test_a_resume_that_is_given_steps_leaves_the_clock(clock):
    steps = puffer.train("cartpole", MINUTE, run_dir="run")["agent_steps"] + 1024
    summary = puffer.train(settings={"train.total_timesteps": steps}, resume="run")
    assert steps <= summary["agent_steps"] < steps + 256
    assert summary["stop_reason"] == "total_timesteps"


def test_steps_beside_the_minutes_are_the_first_plan_however_short(clock):
    summary = puffer.train("cartpole", MINUTE | {"train.total_timesteps": 100}, run_dir="run")
    assert saved()["train.total_timesteps"] == 100
    assert clock.now == pytest.approx(60, rel=0.03)
    assert summary["agent_steps"] == pytest.approx(400 * clock.now)  # none went into measuring
    assert repeats()


def test_the_later_layer_gives_the_budget(clock):
    Path("timed.ini").write_text("[train]\nminutes = 5")
    assert puffer.train("cartpole", SMALL, config="timed.ini")["agent_steps"] == 2048
    puffer.train("cartpole", MINUTE, run_dir="run")
    steps = {"train.total_timesteps": 512}
    assert puffer.train(settings=steps, config="run/config.ini")["agent_steps"] == 512


@pytest.mark.parametrize(
    ("key", "value"), [("minutes", 0), ("minutes", "soon"), ("revisions", "0:5,9:0")]
)
def test_bad_values_are_refused(key, value):
    with pytest.raises(BadInput, match=f"train.{key}"):
        configure("cartpole", {f"train.{key}": value})


def test_a_bad_setting_is_refused_as_in_any_run(clock):
    with pytest.raises(BadInput, match="has no expert"):
        puffer.train(CHORES, MINUTE | {"train.imitate": "expert"})
    assert not any(Path().iterdir())


def test_measuring_claims_no_live_task(clock, monkeypatch):
    server, claimed = types.ModuleType("server"), []
    server.tasks = lambda: (claimed.append(seed) or seed for seed in range(10**9))
    monkeypatch.setitem(sys.modules, "server", server)
    puffer.train(CHORES, MINUTE | task_set(source="python:server:tasks"), run_dir="run")
    (journal,) = Path("run/tasks").iterdir()
    assert journal.read_text().split() == [*map(str, claimed)]
    assert saved()["train.total_timesteps"] == pytest.approx(24_000, rel=0.1)


class Simulator(gymnasium.Env):
    """It draws from the global streams, and each step takes `seconds`."""

    observation_space = gymnasium.spaces.Box(-1, 1, (2,))
    action_space = gymnasium.spaces.Discrete(2)
    clock, seconds, steps = None, 0.0, 0

    def reset(self, seed=None, options=None):
        self.age = 0
        return np.zeros(2, np.float32), {}

    def step(self, action):
        Simulator.steps, self.age = Simulator.steps + 1, self.age + 1
        Simulator.clock.now += Simulator.seconds
        obs = np.array([random.random(), np.random.rand()], np.float32)
        return obs, float(action), self.age == 100, False, {}


@pytest.fixture
def simulator(clock, monkeypatch):
    clock.speed = lambda trainer: 1e9
    monkeypatch.setattr(Simulator, "clock", clock)
    return lambda seconds: monkeypatch.setattr(Simulator, "seconds", seconds)


def test_a_slow_simulator_is_measured_by_single_steps(clock, simulator):
    simulator(0.02)  # a rollout is 5 seconds
    summary = puffer.train(Simulator, MINUTE | {"vec.num_threads": 1}, run_dir="run")
    assert clock.now == pytest.approx(60, rel=0.08)
    assert summary["agent_steps"] >= 2500
    assert saved()["train.total_timesteps"] == pytest.approx(3000, rel=0.1)


def test_an_epoch_too_long_for_the_time_gets_a_notice(simulator, caplog):
    simulator(0.5)
    assert puffer.train(Simulator, MINUTE | {"vec.num_threads": 1})["epoch"] == 1
    assert caplog.text.count("an epoch takes 2m08s") == 1


def test_the_last_score_does_not_make_it_late(clock, simulator):
    simulator(0.01)  # ten more episodes would take ten seconds
    puffer.train(Simulator, MINUTE | {"vec.num_threads": 1})
    assert 63 < clock.now < 67


def test_measuring_leaves_the_global_streams_alone(simulator):
    def seed():
        random.seed(1), np.random.seed(1)

    simulator(0.02)
    seed()
    puffer.train(Simulator, MINUTE | {"vec.num_threads": 1}, run_dir="run")
    seed()
    assert repeats()


def test_a_notice_that_comes_once_is_not_lost_in_measuring(simulator, caplog):
    class Masked(Simulator):
        def step(self, action):
            return *super().step(action)[:4], {"action_mask": np.ones(2, np.int8)}

    masks._note_late_masks.cache_clear()
    simulator(0.02)
    puffer.train(Masked, MINUTE | {"vec.num_threads": 1})
    assert caplog.text.count("the first reset gave no action_mask") == 1


def test_seeds_share_one_measurement():
    """On the real clock, of which nothing is asked."""
    settings = flags(MINUTE | {"train.minutes": 0.01})
    result = cli("train", "cartpole", "--seeds=0,1", "--run-dir=two", *settings)
    assert result.returncode == 0, result.stderr
    assert (
        saved("two/seed-0")["train.total_timesteps"] == saved("two/seed-1")["train.total_timesteps"]
    )
    assert repeats("two/seed-1")


def test_a_sweep_leaves_each_trial_to_measure():
    pytest.importorskip("optuna")
    result = cli("sweep", CHORES, "--train.minutes=0.01", "--sweep.max-runs=1", "--sweep-dir=s")
    assert result.returncode == 0, result.stderr
    best = {entry.key: entry.literal for entry in read_ini(Path("s/best.ini"))}
    assert best["train.minutes"] == 0.01
    assert not {"train.total_timesteps", "vec.total_agents"} & best.keys()
    assert saved("s/trials/0000/run")["train.revisions"].startswith("0:")
