"""Difficulty pools, their floor and the starvation guard."""

from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from support import CHORES, ENVS, KEEP_ALL, SMALL, checkpoints_of, played, rewind, task_set, trained

import puffer
from puffer.envs.tasks.pools import EASY, HARD, NORMAL, Filter, Pools, recycle_oldest
from puffer.store.state import decode_state, encode_state

RUN = SMALL | {"trace_episodes": True, "tasks.retest_fraction": 0, "tasks.min_episodes": 2}
FILTERED = {"source": "seeds:0..19", "easy_threshold": 0.9, "hard_threshold": 0.1}


def epochs(count):
    return {"train.total_timesteps": 256 * count}


def books(summary, name="a"):
    return [summary[f"tasks/{name}/{key}"] for key in ("normal", "easy", "hard", "recycled")]


def test_a_task_is_judged_on_its_mean_with_both_thresholds_included():
    pools = Pools(5, Filter(0.9, 0.25, min_episodes=2, retest_fraction=0))
    pools.observe(np.array([0, 1, 2, 3]), np.float32([0.9, 0, 1, 1]), now=1)
    assert not pools.pool.any()
    pools.observe(np.array([0, 1, 2]), np.float32([0.9, 0.5, 0]), now=2)
    assert pools.pool.tolist() == [EASY, HARD, NORMAL, NORMAL, NORMAL]
    pools.observe(np.array([1, 1]), np.float32([0.5, 0.5]), now=3)
    assert pools.sizes.tolist() == [4, 1, 0]


def test_parked_tasks_return_oldest_first_across_sets():
    first, second = (Pools(3, Filter(0.9, 0.1, 1, 0)) for _ in range(2))
    for now, (pools, task) in enumerate([(second, 2), (first, 1), (second, 0), (first, 0)]):
        pools.observe(np.array([task]), np.ones(1), now)
    recycle_oldest([first, second], 2)
    assert first.parked().tolist() == second.parked().tolist() == [0]


@pytest.mark.parametrize(("fraction", "share"), [(0, 0), (0.25, 0.25)])
def test_parked_tasks_are_dealt_only_as_retests(fraction, share):
    settings = (
        RUN | epochs(20) | {"tasks.retest_fraction": fraction} | task_set(**FILTERED, env_odd=1)
    )
    summary = puffer.train(CHORES, settings, run_dir="run")
    late = Counter(task for epoch, task in played("run") if 40 <= epoch < 80)
    assert [late[task] for task in range(20)] == [40, 40 * share] * 10
    assert books(summary) == [10, 10, 0, 0] and summary["agent_steps"] == 256 * 20


@pytest.mark.parametrize("resume", [False, True])
def test_a_set_that_scores_zero_for_45_updates_is_recycled_and_recovers(caplog, resume):
    sets = task_set(**FILTERED, env_slump=45 * 8) | task_set("healthy", **FILTERED)
    sets |= task_set("off", **FILTERED, weight=0)
    if resume:
        puffer.train(CHORES, RUN | sets | epochs(20), run_dir="run")
    slump = puffer.train(CHORES, RUN | sets | epochs(45), run_dir="run", resume="auto")
    assert slump["tasks/a/score"] == 0 and slump["tasks/a/recycled"] > 200
    assert slump["tasks/a/finished"] == pytest.approx(slump["tasks/healthy/finished"], rel=0.25)
    assert "tasks.a is out of normal tasks" in caplog.text and "healthy" not in caplog.text
    recovered = puffer.train(None, epochs(60), resume="run")
    assert recovered["tasks/a/score"] == 0.5 and recovered["tasks/a/normal"] > 1
    assert books(recovered, "healthy") == books(recovered, "off") == [20, 0, 0, 0]


def test_an_env_without_a_report_has_no_perf_to_log_filter_or_solve_by(caplog):
    exam, hard = str(ENVS / "gauntlet" / "exam.c"), task_set(source="seeds:0..9", hard_threshold=0)
    summary = puffer.train(exam, SMALL | hard, run_dir="run")
    result = puffer.evaluate("run", tasks="seeds:10..19")
    assert summary["tasks/a/score"] > 0 == summary["tasks/a/hard"] == summary["tasks/a/recycled"]
    assert not {"env/perf", "tasks/a/perf"} & summary.keys()
    assert result["tasks"] == 10 and not {"perf", "solved"} & result.keys()
    assert caplog.text.count("tasks.a is not filtered") == 1


def test_an_all_easy_set_is_recycled():
    summary = puffer.train(CHORES, RUN | task_set(**FILTERED, env_even=1, env_odd=1), run_dir="run")
    assert summary["tasks/a/recycled"] > 20 and summary["agent_steps"] == 2048
    assert len({task for _, task in played("run")[-300:]}) == 20


def test_one_survivor_does_not_take_the_whole_share():
    Path("levels.txt").write_text("a\n" * 19 + "a" * 50)
    puffer.train(
        CHORES,
        RUN | epochs(30) | task_set(**FILTERED | {"source": "file:levels.txt"}),
        run_dir="run",
    )
    assert Counter(task for _, task in played("run"))[19] < 0.2 * len(played("run"))


def test_the_guard_applies_to_a_restored_pool(caplog):
    puffer.train(CHORES, RUN | task_set(**FILTERED), run_dir="run")
    newest = checkpoints_of("run")[-1]
    state = decode_state(newest.read_bytes())
    state["ranks"][0]["tasks"]["sets"]["a"]["source"]["pools"]["pool"] = np.full(20, HARD, np.uint8)
    newest.write_bytes(encode_state(state))
    assert books(puffer.train(None, epochs(9), resume="run")) == [20, 0, 0, 20]
    assert "recycled 0 easy and 20 hard" in caplog.text


def test_the_floor_holds_the_normal_pools_together(caplog):
    sets = task_set(**FILTERED, env_odd=1) | task_set("b", source="seeds:0..4")
    summary = puffer.train(CHORES, RUN | epochs(20) | sets | {"tasks.normal_pool_min_examples": 18})
    assert books(summary)[:2] == [13, 7] and summary["tasks/a/recycled"] > 0 and not caplog.text


def test_a_filtered_run_resumes_exactly_and_at_any_thread_count():
    settings = (
        RUN
        | KEEP_ALL
        | {"tasks.retest_fraction": 0.2, "vec.total_agents": 100, "train.total_timesteps": 8000}
    )
    settings |= task_set(**FILTERED | {"source": "seeds:0..499"}, env_odd=0) | task_set(
        "b", source="procedural"
    )
    expected = trained(CHORES, settings | {"vec.num_threads": 1}, run_dir="one")
    assert trained(CHORES, settings | {"vec.num_threads": 3}, run_dir="three") == expected
    rewind("three", 7)
    assert trained(None, {"vec.num_threads": 2}, resume="three") == expected
    assert Path("one/episodes.jsonl").read_text() == Path("three/episodes.jsonl").read_text()
    assert puffer.train(resume="three")["tasks/a/hard"] > 0
