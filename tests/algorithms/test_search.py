"""Search as a teacher."""

import numpy as np
import pytest
from oracle import HEADS, Case
from support import KEEP_ALL, NIM, ROOT, SHELLS, SMALL, rewind, trained, weights_of

import puffer
from puffer.algorithms.search import SearchLoss, SearchNumbers
from puffer.errors import BadInput
from puffer.learning.backend import Term

SEARCH = {"train.simulations": 8, "eval.interval": "none"}
BREAKTHRU = str(ROOT / "tests/bench/field/two-players/breakthru.c")


def check_loss(case):
    rollout, net = case.rollout, case.architecture
    odds = case.rng.random((*rollout.rewards.shape, sum(net.choice_sizes)))
    odds *= rollout.masks[:, :-1] if net.masked else 1
    dims = np.split(odds, np.cumsum(net.choice_sizes)[:-1], axis=-1)
    shares = [each / each.sum(axis=-1, keepdims=True).clip(1e-9) for each in dims]
    rollout.improved = np.concatenate(shares, axis=-1, dtype="f")
    advantages = case.rng.normal(size=rollout.rewards.shape).astype("f")
    case.check_gradient(
        terms=[Term(rollout, [SearchLoss(rollout, advantages, SearchNumbers(0.7))])]
    )


@pytest.mark.parametrize("head", [name for name in HEADS if name != "gaussian"])
@pytest.mark.parametrize("network", ["mlp", "lstm"])
def test_the_loss_matches_torch(build_trainer, network, head):
    check_loss(Case(build_trainer, network, head))


def test_the_loss_matches_torch_where_few_choices_are_legal(build_trainer):
    check_loss(Case.of(build_trainer(BREAKTHRU, SMALL | {"train.precision": "float32"})))


@pytest.mark.parametrize(
    "settings",
    [{}, {"policy.sharing": "team"}, {"policy.network": "mingru"}],
    ids=str,
)
def test_the_policy_alone_learns_to_play_nim(settings):
    run = puffer.train(NIM, SEARCH | settings | {"train.total_timesteps": 40_000})["run_dir"]
    heaps = np.array([heap for heap in range(1, 12) if heap % 4])
    player, obs = puffer.load_player(run, team=0), np.eye(25, dtype="f")[heaps]
    taken = 1 + player.act(obs, mask=np.arange(3) < heaps[:, None], greedy=True)[0]
    np.testing.assert_array_equal(taken, heaps % 4)
    assert player.value(obs).min() > 0.5 > -0.5 > player.value(np.eye(25, dtype="f")[4])


def test_it_learns_the_values_of_a_game_of_chance():
    settings = {"train.total_timesteps": 40_000, "train.simulations": 32}
    player = puffer.load_player(puffer.train(SHELLS, settings)["run_dir"])
    np.testing.assert_array_equal(player.act(np.eye(3, dtype="f"), greedy=True)[0], range(3))
    np.testing.assert_allclose(player.value(np.eye(3, dtype="f")), 0.55, atol=0.1)


@pytest.mark.parametrize(
    ("env", "settings"), [("connect4", {}), ("g2048", {"collector.mode": "fixed_lag"})]
)
def test_neither_threads_nor_a_resume_change_it(env, settings):
    settings = SMALL | SEARCH | KEEP_ALL | settings
    expected = trained(env, settings | {"vec.num_threads": 1})
    assert trained(env, settings | {"vec.num_threads": 3}, run_dir="run") == expected
    rewind("run", 3)
    puffer.train(resume="run")
    assert weights_of("run") == expected


def test_it_goes_on_from_weights_that_ppo_trained():
    start = puffer.train(NIM, SMALL)["run_dir"]
    settings = SMALL | SEARCH | {"load_model_path": start}
    assert trained(NIM, settings) != weights_of(start)
    with pytest.raises(BadInput, match=r"cannot turn train\.simulations on or off"):
        puffer.train(settings=SEARCH, resume=start)


@pytest.mark.parametrize(
    ("env", "settings", "cause"),
    [
        ("pendulum", {}, "not all choices"),
        ("gym:CartPole-v1", {}, "written in Python"),
        ("pendulum", {"train.algorithm": "sac"}, "train.simulations needs train.algorithm = ppo"),
        (NIM, {"train.ent_coef": 0.1}, "train.ent_coef has no part in train.simulations"),
        (NIM, {"train.imitate": "expert"}, "cannot go with train.imitate"),
        (NIM, {"train.collector": "stepped"}, "a stepped collector"),
        (NIM, {"env.loss": 0}, "do not cancel"),
    ],
)
def test_what_it_cannot_train_is_refused(env, settings, cause):
    with pytest.raises(BadInput, match=cause):
        puffer.train(env, SEARCH | settings | {"train.total_timesteps": 2048})
