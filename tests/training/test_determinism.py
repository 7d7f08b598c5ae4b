"""Native training never depends on threads or timing. These also run under TSan."""

import pytest
from support import trained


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
