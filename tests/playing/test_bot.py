"""`load_player` beside `load_policy`, which computes in torch."""

import numpy as np
import pytest
from support import MASKED_QUIZ, MEDLEY, NIM, QUIZ, SMALL, python

import puffer
from puffer.errors import BadInput

SETTINGS = SMALL | {"train.exploration": 0, "train.judge": False, "train.learning_rate": 0.03}


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        ("g2048", {"policy.action_repeat": 3}),
        ("pendulum", {"policy.network": "lstm"}),
        (MEDLEY, {}),
        (MASKED_QUIZ, {"env.dims": 2, "policy.network": "mingru"}),
        (QUIZ, {"env.dims": 2, "env.continuous": True, "policy.action_repeat": 2}),
        ("gym:Taxi-v4", {}),
        ("gym:Blackjack-v1", {}),
    ],
)
def test_it_gives_what_the_torch_policy_does(env, settings):
    run = puffer.train(env, SETTINGS | settings)["run_dir"]
    player, policy = puffer.load_player(run), puffer.load_policy(run)
    envs = puffer.make(env, 5, **{k[4:]: x for k, x in settings.items() if k.startswith("env.")})
    (obs, info), ours, theirs = envs.reset(), None, None
    for _ in range(8):
        mask = info.get("action_mask")
        np.testing.assert_allclose(player.value(obs, ours), policy.value(obs, theirs), 1e-3, 1e-3)
        if policy.architecture.choice_sizes:
            chances = player.probabilities(obs, ours, mask), policy.probabilities(obs, theirs, mask)
            np.testing.assert_allclose(*chances, atol=1e-4)
        actions, ours = player.act(obs, ours, mask, greedy=True)
        expected, theirs = policy.act(obs, theirs, mask, greedy=True)
        np.testing.assert_allclose(ours, theirs, atol=1e-4)
        for key in actions if isinstance(actions, dict) else [...]:
            assert actions[key].shape == expected[key].shape
            np.testing.assert_allclose(actions[key], expected[key], atol=1e-4)
        obs, *_, info = envs.step(actions)


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        ("connect4", {}),
        ("pendulum", {"policy.network": "lstm"}),
        (MEDLEY, {}),
        (MASKED_QUIZ, {"env.dims": 2}),
        ("gym:Pendulum-v1", {}),
        ("gym:Acrobot-v1", {}),
    ],
)
def test_one_observation_gets_what_a_batch_of_it_does(env, settings):
    run = puffer.train(env, SETTINGS | settings)["run_dir"]
    alone, batched, state = puffer.load_player(run), puffer.load_player(run), None
    envs = puffer.make(env, 5, **{k[4:]: x for k, x in settings.items() if k.startswith("env.")})
    obs, info = envs.reset()
    for row in range(5):
        rows = row, slice(row, row + 1)
        seen = [
            {k: x[at] for k, x in obs.items()} if isinstance(obs, dict) else obs[at] for at in rows
        ]
        masks = [info["action_mask"][at] if "action_mask" in info else None for at in rows]
        actions, expected = batched.act(seen[1], state, masks[1])
        action, state = alone.act(seen[0], state, masks[0])
        assert state.tolist() == expected.tolist()
        for key in action if isinstance(action, dict) else [None]:
            own, theirs = (x if key is None else x[key] for x in (action, actions))
            assert (own.tolist(), own.dtype.kind) == (theirs[0].tolist(), theirs.dtype.kind)


def test_its_draws_follow_its_probabilities_and_its_seed():
    run = puffer.train("cartpole", SETTINGS)["run_dir"]
    player, obs = puffer.load_player(run), np.array([0, 0, 0.01, 0], "f")
    drawn = [player.act(obs)[0] for _ in range(2000)]
    assert np.mean(drawn) == pytest.approx(player.probabilities(obs)[1], abs=0.04)
    for seed in 0, 1:
        other = puffer.load_player(run, seed=seed)
        assert ([other.act(obs)[0] for _ in range(2000)] == drawn) == (seed == 0)


def test_it_acts_for_one_team_and_refuses_what_does_not_fit():
    run = puffer.train(NIM, SETTINGS | {"policy.sharing": "team"})["run_dir"]
    obs, mask = np.eye(25, dtype="f")[1], [1, 0, 0]
    assert puffer.load_player(run, team=1).act(obs, mask=mask)[0] == 0
    with pytest.raises(BadInput, match="a policy for each team"):
        puffer.load_player(run).act(obs, mask=mask)
    with pytest.raises(BadInput, match="must have shape"):
        puffer.load_player(run, team=0).act(obs[1:], mask=mask)
    with pytest.raises(BadInput, match="state must have shape"):
        puffer.load_player(run, team=0).act(obs, np.zeros((2, 3)), mask)


def test_it_never_imports_torch():
    puffer.train("connect4", SETTINGS | {"eval.interval": "none"}, run_dir="run")
    python("""
        import sys, puffer
        player, envs = puffer.load_player("run", simulations=8), puffer.make("connect4")
        obs, info = envs.reset()
        player.act(obs, mask=info["action_mask"]), player.value(obs), envs.step(player.search(envs))
        assert "torch" not in sys.modules
    """)
