import signal
from pathlib import Path

import optuna
import pytest
from support import PROBE, SMALL, cli, flags, spawn

from puffer.cli.sweep import sweep_command
from puffer.settings import resolve
from puffer.sweep.space import SearchSpace
from puffer.sweep.trials import Outcome, is_hopeless, winner
from puffer.system.machine import usable_cpus

RANGES = """
[sweep]
method = Protein
metric = perf
goal = minimize
downsample = 5
[sweep.train.bptt_horizon]
distribution = uniform_pow2
min = 8
max = 64
scale = auto
[sweep.train.gamma]
distribution = logit_normal
min = 0.8
max = 0.9999
mean = 0.98
[sweep.train.total_timesteps]
distribution = log_normal
min = 1e3
max = 1e7
[sweep.policy.num_layers]
distribution = int_uniform
min = 1
max = 3
[sweep.env.gravity]
min = 1
max = 2
[sweep.train.prio_alpha]
min = 0
"""


def space_of(text):
    Path("sweep.ini").write_text(text)
    return SearchSpace.of(resolve("cartpole", Path("sweep.ini")))


def test_ranges_follow_their_distributions():
    space, study = space_of(RANGES), optuna.create_study(sampler=optuna.samplers.RandomSampler(0))
    assert (space.metric, space.sign) == ("env/perf", -1)
    study.enqueue_trial({k: v for each in space.ranges for k, v in each.first_guess().items()})
    trials = [study.ask() for _ in range(200)]
    values = {each.key: [each.suggest(trial).value for trial in trials] for each in space.ranges}
    assert values["train.gamma"][0] == 0.98 and 0.99 < sorted(values["train.gamma"])[100] < 0.998
    assert set(values["train.horizon"]) == {8, 16, 32, 64} and set(values["policy.num_layers"]) == {
        1,
        2,
        3,
    }
    assert 3e4 < sorted(values["train.total_timesteps"])[100] < 3e5 and len(values) == 5
    assert 1 <= min(values["env.gravity"]) < 1.1 < 1.9 < max(values["env.gravity"]) <= 2


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[sweep.train.gama]\nmin = 0\nmax = 1", "did you mean train.gamma"),
        ("[sweep.train.gamma]\nmin = 0", "needs both min and max"),
        (
            "[sweep.train.gamma]\nmin = 0\nmax = 1\ndistribution = log_normal",
            "no range for log_normal",
        ),
        ("[sweep.train.gamma]\nmin = 1\nmax = 0", "no range for uniform"),
        ("[sweep]\ngoal = win", "maximize, minimize"),
    ],
)
def test_a_bad_range_names_its_line(text, message):
    with pytest.raises(ValueError, match=rf"sweep\.ini:2: .*{message}"):
        space_of(text)


DONE = [
    Outcome(i, "done", score, seconds, half_way=score / 2, quarter_way=score / 4)
    for i, (score, seconds) in enumerate([(100, 9), (99.5, 4), (90, 1), (80, 5), (70, 5)])
]


def test_the_quickest_trial_near_the_best_wins():
    assert (winner(DONE, 1).number, winner(DONE, -1).number) == (1, 4)


def test_pruning_needs_evidence_and_a_poor_or_slow_trial():
    poor, early, good, slow = [(0.5, 1, 30)], [(0.2, 1, 0)], [(0.5, 1, 45)], [(0.1, 13, 95)]
    assert [is_hopeless(curve, DONE, 1) for curve in (poor, early, good, slow, [])] == [
        True,
        False,
        False,
        True,
        False,
    ]
    assert not is_hopeless(poor, DONE[:4], 1)
    assert is_hopeless([(0.25, 1, 17)], DONE, 1) and not is_hopeless([(0.25, 1, 20)], DONE, 1)
    assert is_hopeless([(0.25, 1, 20), (0.5, 1, 44)], DONE, 1)


# The probe pays its first arm, and emits NaN unless fault_after is beyond the run.
SEARCH = SMALL | {"env.terminate_at": 1, "env.fault": "nan_reward", "env.fault_after": 64}
SEARCH |= {"sweep.env.first_arm.min": 0, "sweep.env.first_arm.max": 100}
SEARCH |= {"sweep.env.fault_after.min": 0, "sweep.env.fault_after.max": 128}


def test_a_sweep_outlives_failures_resumes_and_writes_the_best_ini():
    doomed = "--sweep.env.fault_after.mean=10"  # a later one might be pruned before it fails
    first = cli("sweep", PROBE, *flags(SEARCH), doomed, "--sweep.max-runs=3", "--workers=2")
    second = cli("sweep", PROBE, *flags(SEARCH), "--sweep.max-runs=8", "--workers=2")
    assert (first.returncode, second.returncode) == (0, 0), second.stderr
    lines = [
        line.split()
        for result in (first, second)
        for line in result.stdout.split("\n\n")[0].splitlines()
    ]
    assert sorted(int(words[1]) for words in lines) == list(range(8))
    assert any(words[2] == "failed" and "NaN" in words for words in lines)
    best = max((words for words in lines if words[2] == "done"), key=lambda words: float(words[3]))
    assert (
        f"env.first_arm={resolve(config_file=Path('sweeps/probe/best.ini')).env['first_arm']}"
        in best
    )
    assert "another env, metric or goal" in cli("sweep", PROBE, "--sweep.metric=perf").stderr


def test_a_signal_stops_the_sweep_and_its_trials():
    with spawn("sweep", "cartpole", *flags(SMALL), "--sweep.max-runs=1000") as process:
        assert "trial 0" in process.stdout.readline()
        process.send_signal(signal.SIGTERM)
        assert process.wait(30) == 143
    assert cli("sweep", "cartpole", *flags(SMALL), "--sweep.max-runs=3").returncode == 0


def test_what_a_flag_gives_stays_and_a_trial_is_judged_on_whole_games():
    uneven = {"env.terminate_at": 2, "env.odd_terminate_at": 100}
    result = cli("sweep", PROBE, *flags(SMALL | uneven), "--sweep.max-runs=2")
    assert [line.split()[3] for line in result.stdout.splitlines()[:2]] == ["51", "51"]
    assert "learning_rate" in result.stdout
    assert "total_timesteps" not in result.stdout and "minibatch_size" not in result.stdout


def test_a_journal_that_was_cut_mid_line_goes_on():
    assert cli("sweep", "cartpole", *flags(SMALL), "--sweep.max-runs=1").returncode == 0
    with Path("sweeps/cartpole/study.log").open("a") as journal:
        journal.write('{"op_code":4,"wor')
    assert cli("sweep", "cartpole", *flags(SMALL), "--sweep.max-runs=2").returncode == 0


def test_a_sweep_goes_on_only_where_its_trials_still_compare(caplog, monkeypatch):
    monkeypatch.setattr("puffer._core.bindings.defer_signals", lambda _: None)
    source = Path("probe.c")
    source.write_text(Path(PROBE).read_text())
    first = SMALL | {"env.terminate_at": 1, "sweep.max_runs": 1}
    first |= {"sweep.train.gamma.min": 0.5, "sweep.train.gamma.max": 0.9}
    first |= {"sweep.policy.num_layers.min": 1, "sweep.policy.num_layers.max": 4}

    def sweep(settings):
        return sweep_command(["./probe.c", *flags(first | settings)])

    assert sweep({}) == 0
    for settings, cause in [
        ({"env.first_arm": 3}, "env.first_arm was 1.0, and is now 3.0"),
        ({"eval.env.first_arm": 3}, r"\[eval\] env was"),
        ({"eval.greedy": True}, "eval.greedy was False"),
        ({"schedule.env.first_arm": "1..2"}, r"\[schedule\] was"),
        ({"tasks.a.source": "seeds:0..3"}, r"\[tasks.\*\] was"),
        ({"policy.hidden_size": 8}, "policy.hidden_size was 16"),
        ({"sweep.goal": "minimize"}, "sweep.goal was maximize"),
        ({"sweep.train.gamma.distribution": "log_normal"}, "train.gamma was not log_normal"),
        ({"sweep.policy.num_layers.distribution": "int_uniform"}, "layers was not int_uniform"),
    ]:
        with pytest.raises(ValueError, match=cause):
            sweep(settings)
    wider = {"sweep.train.gamma.max": 0.99, "sweep.env.first_arm.min": 1, "seed": 5}
    wider |= {"sweep.env.first_arm.max": 2, "vec.num_threads": usable_cpus().usable + 1}
    assert sweep(wider | {"sweep.max_runs": 2}) == 0 and "seconds do not compare" in caplog.text
    source.write_text(source.read_text() + "// other rules\n")
    with pytest.raises(ValueError, match="the env's source was"):
        sweep({})


def test_an_edited_best_ini_is_kept():
    assert cli("sweep", "cartpole", *flags(SMALL), "--sweep.max-runs=1").returncode == 0
    (best := Path("sweeps/cartpole/best.ini")).write_text("# mine")
    result = cli("sweep", "cartpole", *flags(SMALL), "--sweep.max-runs=2")
    assert best.read_text() == "# mine" and result.stdout.endswith("settings.ini\n")
