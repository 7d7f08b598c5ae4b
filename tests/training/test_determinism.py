"""Native training never depends on threads or timing. These also run under TSan."""

import pytest
from support import MASKED_QUIZ, trained


@pytest.mark.parametrize("network", ["mlp", "mingru"])
@pytest.mark.parametrize("optimizer", ["adam", "muon"])
def test_threads_and_buffers_do_not_change_native_weights(network, optimizer):
    settings = {"policy.network": network, "train.optimizer": optimizer, "vec.total_agents": 200}
    settings |= {
        "train.total_timesteps": 20_000,
        "train.minibatch_size": 2000,
        "train.normalize_obs": True,
    }
    one, *more = (
        trained("cartpole", settings | {"vec.num_threads": threads, "vec.num_buffers": buffers})
        for threads, buffers in [(1, 1), (2, 2), (3, 5)]
    )
    assert more == [one, one]
    assert trained("cartpole", settings | {"seed": 1}) != one


@pytest.mark.parametrize(("network", "optimizer"), [("mlp", "adam"), ("mingru", "muon")])
def test_weights_are_the_same_from_1_to_64_threads(network, optimizer):
    """The network is large enough that every loop of an update is split."""
    settings = {"policy.network": network, "policy.hidden_size": 136, "policy.num_layers": 3}
    settings |= {"train.optimizer": optimizer, "train.horizon": 8, "train.replay_ratio": 1}
    settings |= {"train.total_timesteps": 4096, "train.minibatch_size": 2048}
    one, *more = (
        trained("cartpole", settings | {"vec.total_agents": 512, "vec.num_threads": threads})
        for threads in (1, 2, 5, 16, 64)
    )
    assert more == [one] * 4


def test_nor_do_they_change_a_table_of_which_each_shard_touches_a_part():
    settings = {"env.choices": 600, "env.legal": 0.002, "policy.hidden_size": 32}
    settings |= {"vec.total_agents": 64, "train.horizon": 16, "train.total_timesteps": 4096}
    settings |= {"train.minibatch_size": 1024}
    one, *more = (trained(MASKED_QUIZ, settings | {"vec.num_threads": n}) for n in (1, 2, 5))
    assert more == [one, one]
