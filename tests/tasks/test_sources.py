"""Finite and procedural sources, by themselves and in training."""

from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import (
    CHORES,
    KEEP_ALL,
    PROBE,
    SMALL,
    checkpoints_of,
    played,
    rewind,
    rows_of,
    task_set,
    trained,
)

import puffer
from puffer.envs.tasks import records
from puffer.envs.tasks.sets import share_out
from puffer.envs.tasks.sources import Finite, Procedural, shuffled
from puffer.ranks import Ranks
from puffer.store.state import decode_state, encode_state

RUN = SMALL | KEEP_ALL | {"trace_episodes": True}
ENDLESS = {"train.total_timesteps": 10**9}


@given(st.integers(1, 3000), st.integers(0, 2**40), st.integers(0, 2**64 - 1))
def test_a_shuffle_is_a_permutation(size, epoch, key):
    assert sorted(shuffled(np.arange(size), np.full(size, epoch), size, key)) == list(range(size))


def test_any_task_is_as_likely_at_any_place():
    epochs, places = np.divmod(np.arange(70_000), 7)
    counts = np.bincount(7 * places + shuffled(places, epochs, 7, key=1))
    assert np.abs(counts / (10_000 / 7) - 1).max() < 0.12


def test_the_order_does_not_depend_on_how_it_is_drawn():
    whole, pieces = (Finite(range(5, 1005), 9, Ranks()) for _ in range(2))
    drawn = np.concatenate([pieces.draw(count) for count in (1, 0, 16_000, 23_999)])
    assert np.array_equal(whole.draw(40_000), drawn)
    assert not np.array_equal(drawn["seed"][:1000], drawn["seed"][1000:2000])


@pytest.mark.parametrize(
    "make", [lambda ranks: Finite(range(10), 0, ranks, 1), lambda ranks: Procedural(0, ranks)]
)
def test_shards_are_disjoint(make):
    seeds = np.concatenate([make(Ranks(rank, 3)).draw(50)["seed"] for rank in range(3)])
    assert len(set(seeds)) == len(seeds) >= 10


@pytest.mark.parametrize(
    "mode", [{}, {"train.collector": "stepped"}, {"collector.mode": "fixed_lag"}]
)
@pytest.mark.parametrize(("size", "epochs"), [(300, 4), (5, 240)])
def test_each_task_is_played_once_an_epoch_across_two_resumes(mode, size, epochs):
    settings = RUN | ENDLESS | mode | task_set(source=f"seeds:10..{9 + size}", max_epochs=epochs)
    whole = puffer.train(CHORES, settings, run_dir="run")
    trace = Path("run/episodes.jsonl").read_text()
    for epoch in (2, 5):
        rewind("run", epoch)
        summary = puffer.train(resume="run")
    assert Path("run/episodes.jsonl").read_text() == trace
    assert sorted(played("run")) == [
        (e, task) for e in range(epochs) for task in range(10, 10 + size)
    ]
    assert (
        summary["stop_reason"] == "out_of_tasks"
        and f"tasks.a reached max_epochs = {epochs}" in summary["stop_detail"]
    )
    assert [summary[f"tasks/a/{key}"] for key in ("dealt", "finished", "epoch")] == [
        1200,
        1200,
        epochs,
    ]
    assert (
        summary["agent_steps"]
        == whole["agent_steps"]
        == sum(row["length"] for row in rows_of("run/episodes.jsonl"))
    )
    assert puffer.train(resume="run")["epoch"] == summary["epoch"]


def test_the_last_few_episodes_spoil_neither_the_policy_nor_its_score():
    summary = puffer.train("sokoban", task_set(source="seeds:0..999", max_epochs=20))
    played_well = puffer.evaluate(tasks="seeds:0..999")
    assert summary["stop_reason"] == "out_of_tasks" and played_well["solved"] > 0.7
    assert min(summary["env/perf"], summary["tasks/a/perf"]) > 0.5


def test_more_epochs_extend_a_run_that_ran_out():
    puffer.train(CHORES, RUN | ENDLESS | task_set(source="seeds:0..2", max_epochs=1), run_dir="run")
    puffer.train(None, {"tasks.a.max_epochs": 2}, resume="run")
    assert sorted(played("run")) == [(epoch, task) for epoch in range(2) for task in range(3)]


def test_the_run_ends_when_every_limited_set_has():
    sets = task_set(source="seeds:0..9", max_epochs=1) | task_set(
        "b", source="seeds:0..499", max_epochs=1
    )
    summary = puffer.train(CHORES, RUN | ENDLESS | sets | task_set("c", source="procedural"))
    assert (summary["tasks/a/finished"], summary["tasks/b/finished"]) == (10, 500)


def test_the_books_balance_at_every_checkpoint():
    puffer.train(CHORES, RUN | task_set(source="seeds:0..99", max_epochs=7), run_dir="run")
    for path in checkpoints_of("run"):
        tasks = decode_state(path.read_bytes())["ranks"][0]["tasks"]
        counts, books = tasks["hands"]["counts"].view(records.COUNTS), tasks["sets"]["a"]
        running = np.count_nonzero(tasks["hands"]["running"].view(records.RECORD)["task"]["kind"])
        assert (
            books["dealt"]
            == books["finished"] + running + sum(counts["dealt"] - counts["taken"])
            > 0
        )


def test_a_procedural_cursor_is_restored_at_once_and_repeats_nothing():
    puffer.train(CHORES, RUN | task_set(source="procedural"), run_dir="run")
    newest = checkpoints_of("run")[-1]
    state = decode_state(newest.read_bytes())
    state["ranks"][0]["tasks"]["sets"]["a"]["source"]["counter"] = 10**12
    newest.write_bytes(encode_state(state))
    puffer.train(None, {"train.total_timesteps": 4096}, resume="run")
    seeds = [task for _, task in played("run")]
    assert (
        len(set(seeds)) == len(seeds)
        and 10**12 - 2000 < (seeds[-1] - seeds[0]) % 2**63 < 10**12 + 2000
    )


def test_a_seed_starts_the_same_episode_anywhere():
    puffer.train(CHORES, RUN | task_set(source="seeds:0..19"), run_dir="run")
    lengths = {(row["task"], row["length"]) for row in rows_of("run/episodes.jsonl")}
    assert len(lengths) == 20 and {length for _, length in lengths} == {1, 2, 3}


def test_sets_share_the_steps_by_weight_with_their_own_parameters():
    sets = task_set(source="procedural", weight=3, env_even=0.25, env_odd=0.25)
    sets |= task_set("b", source="seeds:0..9", weight=1) | task_set(
        "off", source="seeds:0..9", weight=0
    )
    summary = puffer.train(CHORES, RUN | sets, run_dir="run")
    steps = Counter()
    for row in rows_of("run/episodes.jsonl"):
        steps[row["set"]] += row["length"]
    assert steps["a"] / steps.total() == pytest.approx(0.75, abs=0.01) == summary["tasks/a/share"]
    assert [summary[f"tasks/{key}"] for key in ("a/score", "b/score", "off/dealt")] == [
        0.25,
        0.5,
        0,
    ]
    result = puffer.evaluate("run")
    assert (result["tasks/a/score"], result["tasks/b/score"]) == (0.25, 0.5)


def test_every_weighted_set_gets_an_env():
    assert share_out([1000, 1, 0, 1], 10) == [8, 1, 0, 1]
    assert share_out([1, 1, 1], 256) == [86, 85, 85]


def test_tracing_without_sets_changes_nothing():
    settings = SMALL | {"env.terminate_at": 3}
    assert trained(PROBE, settings | {"trace_episodes": True}, run_dir="run") == trained(
        PROBE, settings
    )
    assert [row["length"] for row in rows_of("run/episodes.jsonl")] == [3] * 32 * 21


def test_unfinished_tasks_are_dealt_again_when_the_envs_restart():
    puffer.train(
        CHORES, RUN | ENDLESS | task_set(source="seeds:0..699", max_epochs=1), run_dir="run"
    )
    rewind("run", 2)
    newest = checkpoints_of("run")[-1]
    state = decode_state(newest.read_bytes())
    state["ranks"][0]["layout"] = "another"
    newest.write_bytes(encode_state(state))
    puffer.train(resume="run")
    assert sorted(played("run")) == [(0, task) for task in range(700)]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (task_set(source="seeds:5..4"), "tasks.a.source has no tasks"),
        (task_set(source="seeds:a..b"), "whole numbers"),
        (task_set(source="levels.txt"), "must be seeds:A..B, file:GLOB"),
        (task_set(weight=2), "tasks.a.source must be"),
        (task_set(source="file:none*"), "no file of levels matches"),
        (task_set(source="file:empty.txt"), "no levels in"),
        (task_set(source="file:loud.txt"), "loud.txt:3: too loud"),
        (
            task_set(source="file:long.txt") | {"env.size": 3},
            "long.txt:2: this level spans 4 cells, and env.size is 3",
        ),
        (task_set(source="procedural", weight=0), "every task set has weight 0"),
        (task_set(source="procedural", max_epochs=1), "needs a finite source"),
        (
            task_set(source="procedural", env_size=5),
            "tasks.a: env.size would change the env's spaces",
        ),
        (task_set(source="seeds:0..9", easy_threshold=0.1, hard_threshold=0.9), "must be above"),
        (task_set(source="python:nowhere:tasks"), "cannot import nowhere:tasks"),
        (task_set("a b", source="procedural"), "name must be"),
    ],
)
def test_a_bad_set_is_refused_before_any_work(settings, message):
    for name, text in {"empty": "\n", "loud": "a\n\n!\n", "long": "a\nabcd\n"}.items():
        Path(f"{name}.txt").write_text(text)
    with pytest.raises(ValueError, match=message):
        puffer.train(CHORES, SMALL | settings)
    assert not Path("runs").exists()


# ---- Level files


@pytest.fixture
def level_run():
    Path("my [levels]").mkdir()
    Path("my [levels]/1.txt").write_text("a\nabc\n")
    Path("my [levels]/2.txt").write_text("abcde")
    Path("my [levels]/run.ini").write_text("[tasks.a]\nsource = file:*.txt\n")
    puffer.train(CHORES, RUN, config="my [levels]/run.ini", run_dir="run")


@pytest.mark.usefixtures("level_run")
class TestLevelFiles:
    def test_tasks_are_indexes_over_the_files_and_the_size_is_saved(self):
        rewind("run", 3)
        puffer.train(resume="run")
        assert {
            (row["task"], round(100 * row["perf"])) for row in rows_of("run/episodes.jsonl")
        } == {(0, 1), (1, 3), (2, 5)}
        assert "size = 5\n" in Path("run/config.ini").read_text()

    def test_changed_content_is_refused_but_other_line_ends_are_not(self):
        Path("my [levels]/1.txt").write_bytes(b"\xef\xbb\xbfa\r\n\r\nabc\r")
        puffer.train(resume="run")
        Path("my [levels]/1.txt").write_text("a\nab\n")
        with pytest.raises(ValueError, match=r"tasks\.a\.source has other content"):
            puffer.train(resume="run")

    def test_eval_plays_each_held_out_task_once(self):
        Path("held.txt").write_text("a\n" * 700 + "abcd\n" * 300)
        result = puffer.evaluate("run", tasks="file:held.txt")
        assert (result["tasks"], result["episodes"], result["perf"]) == (
            1000,
            1000,
            pytest.approx(0.019),
        )
        assert puffer.evaluate("run", {"env.odd": 1}, tasks="seeds:0..4")["solved"] == 0.4

    def test_a_larger_level_later_is_refused_by_name(self):
        Path("held.txt").write_text("a\nabcdef\n")
        with pytest.raises(ValueError, match=r"held\.txt:2: this level spans 6 cells"):
            puffer.evaluate("run", tasks="file:held.txt")


def test_sets_may_come_in_another_order_on_a_resume():
    first, second = task_set(source="seeds:0..99"), task_set("b", source="seeds:500..599")
    expected = trained(CHORES, RUN | first | second, run_dir="run")
    trace = Path("run/episodes.jsonl").read_text()
    rewind("run", 3)
    assert trained(None, second | first, resume="run") == expected
    assert Path("run/episodes.jsonl").read_text() == trace
