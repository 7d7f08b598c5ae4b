"""policy.action_repeat. The holder env fines any breach of the rule, wherever it is played."""

import exported
import numpy as np
import pytest
import torch
from pettingzoo.utils import parallel_to_aec
from support import ACTION, ENVS, PROBE, SMALL, STEP, collected

import puffer
from puffer.adapters.gymnasium import PufferEnv, PufferVectorEnv
from puffer.adapters.pettingzoo import parallel_env
from puffer.algorithms.imitation.demonstrations import Demonstrations
from puffer.config.entries import entries_from
from puffer.errors import BadInput
from puffer.experience import choice
from puffer.playing.match import pair_up, play_match

HOLDER, IN_TURNS = str(ENVS / "holder.c"), str(ENVS / "holder_in_turns.c")
HELD = SMALL | {"policy.action_repeat": 3, "train.total_timesteps": 1024, "vec.num_threads": 2}
TWO, LSTM = {"env.agents": 2}, {"policy.network": "lstm"}
FEW = {"vec.total_agents": 8, "train.total_timesteps": 256}


def keeps_the_rule(env, settings):
    """Gives the summary."""
    scores = []
    summary = puffer.train(
        env,
        HELD | settings,
        run_dir="run",
        callback=lambda log: scores.append(log.get("env/score")),
    )
    assert min(score for score in scores if score is not None) > 0.5
    return summary


@pytest.mark.parametrize("collector", ["fused", "stepped"])
def test_a_step_is_a_decision_and_lengths_are_the_envs(collector, build_trainer):
    own = {"env.terminate_at": 7, "env.max_steps": 10, "env.odd_terminate_at": 99}
    arms = {"env.first_arm": 1, "env.second_arm": 2, "train.collector": collector}
    rollout = collected(build_trainer(PROBE, HELD | own | arms))
    steps, ended = rollout.obs[0, :, :2, STEP].T.tolist(), rollout.final_obs[0, :, 1, STEP]
    assert steps == [[0, 3, 6] * 3, [0, 3, 6, 9] * 2 + [0]]
    assert rollout.terminated[0, :, 0].nonzero()[0].tolist() == [2, 5]
    assert rollout.truncated[0, :, 1].nonzero()[0].tolist() == [3, 7] and (ended == 10).all()
    lasted = np.array([[3, 3, 1, 3, 3, 1, 3, 3], [3, 3, 3, 1] * 2]).T
    assert (rollout.rewards[0, :, :2] == lasted * (1 + (rollout.actions[0, :, :2, 0] > 0))).all()
    assert (rollout.obs[0, 1, :, ACTION] == rollout.actions[0, 0, :, 0]).all()
    count, _, lengths = rollout.logs.sum(axis=0)[:3]
    assert lengths / count == 8.5


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        (HOLDER, LSTM | {"tasks.own.source": "seeds:0..99", "train.imitate": "expert"}),
        (HOLDER, TWO | LSTM | {"collector.mode": "fixed_lag"}),
        (HOLDER, TWO | {"selfplay.enabled": True, "selfplay.pool_share": 1}),
        (IN_TURNS, TWO | {"policy.sharing": "team", "selfplay.enabled": True}),
        (IN_TURNS, TWO | {"policy.sharing": "team", "train.collector": "stepped"}),
    ],
)
def test_c_envs_get_held_actions(env, settings):
    keeps_the_rule(env, settings)
    assert (
        min(
            puffer.evaluate("run", episodes=64, team=0 if "env.agents" in settings else None)[
                "scores"
            ]
        )
        >= 0
    )


def test_torch_holds_them_for_itself_and_its_opponents(monkeypatch, one_torch_thread):
    monkeypatch.setattr(choice, "obstacle_to_c", lambda *_: "a test")
    keeps_the_rule(IN_TURNS, TWO | LSTM | {"selfplay.enabled": True, "train.total_timesteps": 512})


def single():
    return PufferEnv(HOLDER)


def vector(num_envs):
    return PufferVectorEnv(HOLDER, num_envs)


def parallel():
    return parallel_env(HOLDER, agents=2, ending=0)


def in_turns():
    return parallel_to_aec(parallel())


@pytest.mark.parametrize(
    ("make", "mode"),
    [
        (single, "sync"),
        (single, "workers"),
        (vector, "auto"),
        (parallel, "workers"),
        (in_turns, "sync"),
    ],
)
def test_python_envs_get_held_actions(make, mode):
    summary = keeps_the_rule(make, FEW | {"env.vectorizer": mode})
    if make in (parallel, in_turns):
        assert summary["env/episode_length"] == 14
    else:
        assert 3.5 < summary["env/episode_length"] < 10 and summary["env/score"] < 4
    assert min(puffer.evaluate("run", episodes=8)["scores"]) >= 0


def test_a_resume_goes_on_with_the_actions_that_were_held():
    settings = HELD | TWO | LSTM
    puffer.train(HOLDER, settings, run_dir="whole")
    puffer.train(HOLDER, settings, run_dir="cut", callback=lambda log: log["epoch"] < 2)
    with pytest.raises(BadInput, match=r"policy\.action_repeat cannot change"):
        puffer.train(None, {"policy.action_repeat": 2}, resume="cut")
    puffer.train(None, {"vec.num_threads": 1}, resume="cut")
    whole, cut = (puffer.load_policy(run).weights() for run in ("whole", "cut"))
    assert all(np.array_equal(whole[name], cut[name]) for name in whole)


def test_each_player_of_a_match_has_its_own_repeat():
    """Where the env expects none, a game of 14 steps pays for about each decision."""
    free = TWO | {"env.repeat": 1, "env.masking": 0, "env.ending": 0, "train.learning_rate": 0}
    for repeat in 2, 7:
        puffer.train(HOLDER, HELD | free | {"policy.action_repeat": repeat}, run_dir=str(repeat))

    def decisions(first, second, settings=None):
        match = play_match(pair_up(first, second, entries_from(settings or {}), False), 200)
        return pytest.approx([match["mean_return"], match["rival_return"]], rel=0.07)

    assert puffer.evaluate("7", {"env.repeat": 8}, team=0)["score"] < 0  # the fines are real
    assert decisions("2", "7") == [7, 2]
    assert decisions("7", "expert") == [2, 14]
    assert decisions("random", "2") == [14, 7]
    assert decisions("2", "7", {"policy.action_repeat": 5}) == [3, 3]


@pytest.mark.parametrize("form", ["act", "header", pytest.param("onnx", marks=pytest.mark.slow)])
def test_a_player_holds_its_action_through_its_state(form, one_torch_thread):
    puffer.train(HOLDER, HELD | LSTM | {"train.total_timesteps": 256}, run_dir="run")
    policy = puffer.load_policy("run")
    net, rng = policy.architecture, np.array([1], np.uint64)
    state = np.zeros((16, policy.state_size + 3), "f")

    def act(obs, mask, state):
        actions, following = policy.act(obs, torch.tensor(state), mask)
        return np.column_stack([actions["number"], actions["choice"]]), following.numpy()

    if form == "header":
        library, in_c = exported.compiled(net, policy.weights())
        assert library.self_test() and library.state_size() == state.shape[1]
        act = lambda *given: in_c(*given, rng)  # noqa: E731
    elif form == "onnx":
        act = exported.in_onnx(net, policy.weights())[2]
    with puffer.make(HOLDER, 16, seed=1) as envs:
        (obs, info), memories = envs.reset(), []
        for _ in range(40):
            before = state[:, :-3].copy()
            actions, state = act(obs, info["action_mask"], state)
            memories.append((state[:, :-3] != before).any(axis=1) == (state[:, -3] == 2))
            obs, rewards, terminated, truncated, info = envs.step(actions)
            state[terminated | truncated] = 0
            assert rewards.min() >= 0
    assert np.all(memories)  # they move at a decision, and only then
    assert policy.probabilities(obs, torch.tensor(state), info["action_mask"]).shape == (16, 24)
    assert len(policy.outputs(obs, torch.tensor(state))["critic"]) == 16


@pytest.mark.parametrize("rows", [(), (1,), (3,)])
def test_one_mask_may_stand_for_all_rows_while_actions_are_held(rows, one_torch_thread):
    policy = puffer.load_policy(puffer.train("connect4", HELD | FEW)["run_dir"])
    obs, only = np.zeros((*rows, policy.architecture.obs_size), "f"), np.eye(7, dtype="i1")
    _, state = policy.act(obs, None, only[2])
    for mask, wanted in (only.sum(0), 2), (only[5], 5):
        assert np.all(np.asarray(policy.act(obs, state, mask)[0]) == wanted)


def test_a_recording_is_read_a_decision_at_a_time():
    steps, ends = np.arange(7), np.array([0, 0, 0, 0, 1, 0, 1], bool)
    outcomes = 2.0**steps, np.array([0, 0, 0, 0, 1, 0, 0], bool)
    held = Demonstrations(steps, steps, steps, ends, outcomes).held_for(3)
    episodes = np.split(held.obs, held.ends.nonzero()[0][:-1] + 1)
    assert [each.tolist() for each in episodes] == [[0, 3], [1, 4], [2], [6], [5]]
    assert held.outcomes[0].tolist() == [7, 24, 14, 16, 28, 64, 96]
    assert held.outcomes[1].tolist() == [0, 1, 0, 1, 1, 0, 0]
