"""Records and their replay, functions as players and teachers, and paired comparisons."""

import json
import time
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from PIL import Image
from scipy import stats
from support import MEDLEY, SMALL, reference, rows_of, trained

import puffer
from puffer.adapters.gymnasium import PufferEnv
from puffer.cli.main import run


class Drift(gymnasium.Env):
    """Its luck is drawn at the start. Action 1 earns 0.1 more, at a cost."""

    observation_space = gymnasium.spaces.Dict(
        luck=gymnasium.spaces.Box(0, 9), day=gymnasium.spaces.Discrete(9)
    )
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.luck, self.day = self.np_random.uniform(0, 9, 1).astype(np.float32), 0
        self.days = self.np_random.integers(2, 6)
        return {"luck": self.luck, "day": 0}, {}

    def step(self, action):
        self.day += 1
        is_over = bool(self.day == self.days)
        info = ({"cost": 2} if action else {}) | ({"days": self.days} if is_over else {})
        return (
            {"luck": self.luck, "day": self.day},
            self.luck[0] + action / 10,
            is_over,
            False,
            info,
        )


def same_step(num_envs):
    return gymnasium.vector.SyncVectorEnv([Drift] * num_envs, autoreset_mode="SameStep")


def next_step(num_envs):
    return gymnasium.vector.SyncVectorEnv([Drift] * num_envs)


def shared_stream(num_envs):
    return gymnasium.make_vec("CartPole-v1", num_envs)


def always(obs):
    return 1


def never(obs):
    return 0


@pytest.mark.parametrize(
    "env, settings",
    [
        ("breakout", {"policy.network": "lstm", "policy.action_repeat": 2, "env.max_steps": 300}),
        (MEDLEY, {}),
        ("connect4", {}),
        ("tag", {}),
        ("gym:CartPole-v1", {}),
        (Drift, {"env.vectorizer": "workers"}),
        (shared_stream, {}),
    ],
)
def test_a_records_seed_plays_its_episode_again(env, settings):
    puffer.train(env, SMALL | settings | {"train.judge": False}, run_dir="run")
    result = puffer.evaluate("run", episodes=70)
    records = result["records"]
    assert sorted(each["score"] for each in records) == result["scores"]
    assert np.mean([each["length"] for each in records]) == pytest.approx(result["episode_length"])
    assert len({(each["score"], each["length"]) for each in records}) > 1
    for seed in records[5]["seed"], records[-2]["seed"]:
        again = puffer.evaluate("run", replay=seed)
        own = [each for each in records if each["seed"] == seed]
        assert all(a.items() <= b.items() for a, b in zip(again["records"], own, strict=True))
        assert again["score"] == pytest.approx(
            np.mean([each["score"] for each in again["records"]])
        )


@pytest.mark.parametrize("env, make", [(Drift, Drift), ("cartpole", lambda: PufferEnv("cartpole"))])
def test_a_function_scores_what_it_does_in_ones_own_loop(env, make):
    def rule(obs):
        return int(obs["day"] % 2 if env is Drift else obs[2] > 0)

    for record in puffer.evaluate(rule, env=env, episodes=40)["records"][::13]:
        own, rewards, is_over = make(), [], False
        obs, _ = own.reset(seed=record["seed"])
        while not is_over:
            obs, reward, terminated, truncated, _ = own.step(rule(obs))
            rewards, is_over = [*rewards, reward], terminated or truncated
        assert (record["score"], record["length"]) == (pytest.approx(sum(rewards)), len(rewards))


def test_a_function_is_given_the_mask_and_refused_by_name():
    def first(obs, info):
        return info["action_mask"].argmax()

    assert puffer.evaluate(first, env="connect4", episodes=40)["win_rate"] > 0.6
    for env in "connect4", Drift:
        with pytest.raises(ValueError, match=r"the function <lambda> (must|gave)"):
            puffer.evaluate(lambda obs: "left", env=env)
    with pytest.raises(ValueError, match="the function never gave an illegal action: 0 is masked"):
        puffer.evaluate(never, env="connect4")


@pytest.mark.parametrize("env", [Drift, same_step, next_step])
def test_a_steps_numbers_are_summed_over_its_episode(env):
    result = puffer.evaluate(lambda obs: int(obs["luck"][0] > 4), env=env, episodes=32)
    costs = [2 * x["length"] * (x["score"] / x["length"] > 4.05) for x in result["records"]]
    assert [each["sum/cost"] for each in result["records"]] == costs and 0 in costs
    assert result["sum/cost"] == pytest.approx(np.mean(costs))
    assert result["days"] == result["episode_length"] and "sum/days" not in result


def test_pairing_shows_a_difference_that_luck_would_hide():
    result = puffer.compare(always, never, env=Drift, episodes=20)
    a, b = ([each[side] for each in result["records"]] for side in "ab")
    interval = stats.ttest_rel(a, b).confidence_interval()
    assert (result["difference_low"], result["difference_high"]) == pytest.approx(interval, 1e-3)
    assert interval.low > 0.2 and result["a_ahead"] == 20 and stats.ttest_ind(a, b).pvalue > 0.5


def test_runs_of_other_seeds_meet_the_same_episodes_or_tasks():
    for seed in 1, 2:
        puffer.train("squared", SMALL | {"seed": seed}, run_dir=f"run{seed}")
    assert puffer.compare("run1", puffer.load_player("run1"), episodes=50)["ties"] == 50
    other = puffer.compare("run1", "run2", episodes=50)
    assert other["paired"] and other["episodes"] == 50 > other["ties"]
    by_task = puffer.compare("random", "run2", tasks="seeds:3..9")
    assert [each["task"] for each in by_task["records"]] == [*range(3, 10)]
    puffer.train("squared", SMALL | {"tasks.a.source": "seeds:0..9"}, run_dir="sets")
    assert not puffer.compare("sets", "run2", episodes=50)["paired"]


def test_the_commands_take_a_function_and_draw_a_replay(capsys):
    Path("rules.py").write_text("def lean(obs):\n    return int(obs[2] > 0)\n")
    assert run(["compare", "rules:lean", "random", "--env=cartpole", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["difference_low"] > 10
    playing = ["eval", "rules:lean", "--env=cartpole", "--trace-episodes"]
    assert run([*playing, "--episodes=3"]) == 0
    seed, _, length, *_ = capsys.readouterr().out.splitlines()[-1].split()
    assert run([*playing, f"--replay={seed}", "--gif=one.gif", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["records"][0]["length"] == int(length)
    assert int(length) / 2 < Image.open("one.gif").n_frames <= int(length) + 1


@pytest.mark.parametrize("env", ["cartpole", "gym:CartPole-v1"])
def test_a_function_teaches(env):
    def rule(obs):
        return int(obs[2] + obs[3] > 0)

    copying = {"train.imitate": rule, "train.imitate_share": 1, "train.total_timesteps": 4096}
    puffer.train(env, copying | {"train.judge": False}, run_dir="run")
    assert puffer.evaluate("run", greedy=True, episodes=8)["score"] > 300


def test_a_teacher_that_has_left_is_not_called():
    calls = []
    settings = SMALL | {
        "train.total_timesteps": 8192,
        "env.vectorizer": "sync",
        "train.judge": False,
    }
    puffer.train(Drift, settings | {"train.imitate": lambda obs: calls.append(1) or 1})
    assert 1000 < len(calls) < 6000


def test_a_callback_scores_the_present_policy_and_leaves_the_run_as_it_was():
    players = []

    def callback(log):
        if log["epoch"] % 4 == 0:
            players.append(log.player)
            log["mine/score"] = np.float32(puffer.evaluate(log.player, episodes=20)["score"])

    settings = SMALL | {"train.judge": False}
    assert trained("cartpole", settings, run_dir="run", callback=callback) == trained(
        "cartpole", settings
    )
    scores = [row["mine/score"] for row in rows_of("run/metrics.jsonl") if "mine/score" in row]
    assert len(scores) == 2 and scores[1] == pytest.approx(
        puffer.evaluate("run", episodes=20)["score"]
    )
    first, last = (x.probabilities(np.ones(4)) for x in players)
    assert (last == puffer.load_player("run").probabilities(np.ones(4))).all() and (
        first != last
    ).all()
    with pytest.raises(TypeError, match="may add numbers to its log, by name: not 'note'"):
        puffer.train("cartpole", SMALL, callback=lambda log: log.update(note="text"))


class Remote(Drift):
    def step(self, action):
        time.sleep(0.002)
        return super().step(action)


def test_defaults_suit_an_envs_form(build_trainer):
    settings = {"train.total_timesteps": 10**7, "vec.num_threads": 1}
    vector, single = (build_trainer(reference(x), settings).envs for x in (shared_stream, Drift))
    assert (vector.layout.envs, single.layout.envs, single.workers) == (256, 32, 0)
    assert build_trainer(reference(Remote), settings | {"vec.total_agents": 4}).envs.workers == 4
