"""A run's folder stays its own, and whole, whatever is done to it."""

import json
from pathlib import Path

import pytest
from support import (
    CHORES,
    ENDLESS,
    KEEP_ALL,
    SMALL,
    checkpoints_of,
    contents,
    flags,
    rewind,
    rows_of,
    spawn,
    task_set,
    trained,
    wait_for_line,
    wait_until,
    weights_of,
)

import puffer
from puffer.store.checkpoints import read_run
from puffer.store.run_folder import RunFolder

RUN = SMALL | KEEP_ALL
LONGER = {"train.total_timesteps": 4096}


def test_a_run_that_is_moved_writes_only_in_its_own_folder():
    with spawn("train", "cartpole", *flags(ENDLESS), "--tensorboard") as process:
        wait_until(lambda: list(Path("run").glob("tensorboard/*")))
        Path("run").rename("old")
        puffer.train("pendulum", SMALL | {"tensorboard": True}, run_dir="run")
        second = contents("run")
        process.terminate()
        assert process.wait(30) == 143
    summary = json.loads(Path("old/summary.json").read_text())
    assert contents("run") == second and Path(summary["run_dir"]).samefile("old")
    assert int(checkpoints_of("old")[-1].stem) == summary["epoch"] > 0


@pytest.mark.parametrize("kept", [None, 0, 0.5])
def test_the_checkpoint_knows_its_settings(kept, caplog):
    settings = RUN | {"train.gamma": 0.5, "collector.mode": "fixed_lag", "env.gravity": 3}
    expected, config = trained("cartpole", settings, run_dir="run"), Path("run/config.ini")
    lines, score = config.read_text().splitlines(True), puffer.evaluate("run")
    config.write_text("".join(lines[: int(len(lines) * (kept or 0))]))
    if kept is None:
        config.unlink()
    assert puffer.evaluate("run") == score
    rewind("run", 3)
    assert trained(None, {}, resume="run") == expected
    assert config.read_text() == "".join(lines) and "taken from the checkpoint" in caplog.text


def test_an_edit_to_config_ini_still_applies():
    puffer.train("cartpole", SMALL, run_dir="run")
    config = Path("run/config.ini")
    config.write_text(config.read_text().replace("timesteps = 2048", "timesteps = 2304"))
    assert puffer.train(resume="run")["epoch"] == 9


@pytest.mark.parametrize("name", ["metrics.jsonl", "episodes.jsonl"])
def test_a_log_cut_mid_line_goes_on_with_whole_rows(name):
    puffer.train("cartpole", SMALL | {"trace_episodes": True}, run_dir="run")
    log = Path("run", name)
    *kept, _ = rows_of(log)
    log.write_bytes(log.read_bytes()[:-9])
    puffer.train(None, LONGER, resume="run")
    assert rows_of(log)[: len(kept)] == kept and len(rows_of(log)) > len(kept)


def test_a_killed_extension_leaves_no_summary():
    puffer.train("cartpole", SMALL, run_dir="run")
    with spawn("train", "--resume=run", "--train.total-timesteps=1e12") as process:
        wait_for_line(process, "SPS")
        process.kill()
    assert not Path("run/summary.json").exists()


def live_source(name, expression):
    Path(f"{name}.py").write_text(f"def tasks():\n    while True:\n        yield {expression}\n")
    return task_set(source=f"python:{name}:tasks")


@pytest.mark.parametrize("line", ["null", "-1", "1.5", "true", "[1]", '"!"', "{"])
def test_a_damaged_journal_is_named(line):
    puffer.train(CHORES, SMALL | live_source("sevens", "7"), run_dir="run")
    with Path("run/tasks/a.0.jsonl").open("a") as journal:
        print(line, file=journal)
    with pytest.raises(RuntimeError, match=r"a\.0\.jsonl is damaged at byte"):
        puffer.train(None, LONGER, resume="run")


@pytest.mark.slow
def test_a_live_source_of_long_levels_saves_and_resumes():
    settings = SMALL | live_source("padded", "'ab' + '\\n' * 300_000") | {"vec.total_agents": 64}
    puffer.train(CHORES, settings | {"train.total_timesteps": 1, "train.horizon": 1}, run_dir="run")
    (state,) = read_run(RunFolder(Path("run"))).state["ranks"]
    assert len(json.dumps(state["tasks"]["sets"]["a"]["source"])) > 100e6
    assert puffer.train(None, {"train.total_timesteps": 128}, resume="run")["epoch"] == 2


@pytest.mark.parametrize(
    "levels", [task_set(source="file:a/levels/*.xsb"), {"env.levels": "a/levels"}]
)
def test_levels_move_with_the_run(levels):
    Path("a/levels").mkdir(parents=True)
    Path("a/levels/one.xsb").write_text("######\n#@ $.#\n######\n")
    expected = trained("sokoban", RUN | levels, run_dir="a/runs/r")
    score = puffer.evaluate("a/runs/r")
    Path("deeper").mkdir()
    Path("a").rename("deeper/[b]")
    assert puffer.evaluate("deeper/[b]/runs/r") == score
    rewind("deeper/[b]/runs/r", 3)
    puffer.train(resume="deeper/[b]/runs/r")
    assert weights_of("deeper/[b]/runs/r") == expected


@pytest.mark.parametrize("levels", [task_set(source="file:a/one.xsb"), {"env.levels": "a/one.xsb"}])
def test_only_the_same_levels_are_accepted(levels):
    Path("a").mkdir()
    Path("a/one.xsb").write_text("######\n#@ $.#\n######\n")
    puffer.train("sokoban", SMALL | levels, run_dir="a/run")
    Path("a/one.xsb").write_text("######\n#@$ .#\n######\n")
    before = contents("a/run")
    with pytest.raises(ValueError, match="than at the checkpoint"):
        puffer.train(None, LONGER, resume="a/run")
    Path("a/one.xsb").rename("one.xsb")
    for use in (puffer.evaluate, lambda run: puffer.train(None, LONGER, resume=run)):
        with pytest.raises(ValueError, match="no file of levels matches"):
            use("a/run")
    assert contents("a/run") == before


@pytest.mark.slow
def test_rows_thin_out_as_a_run_ages(monkeypatch):
    day, epochs = 86_400, 8000
    settings = SMALL | {"train.total_timesteps": 256 * epochs, "checkpoint_interval": 10**9}
    settings |= {"env.max_steps": 16}  # so that no env waits, and the epochs are as counted
    monkeypatch.setattr("puffer.training.logs.LOG_SECONDS", 0)
    monkeypatch.setattr(
        "puffer.training.progress.Progress.uptime", property(lambda self: self.epoch * day / epochs)
    )
    puffer.train("cartpole", settings, run_dir="run")
    times = [row["uptime"] for row in rows_of("run/metrics.jsonl")]
    assert sum(time < day / 24 for time in times) > 300 > 61 > sum(t > day * 23 / 24 for t in times)
    assert times[-1] == day and len(times) < 2500
