"""Stock settings learn."""

import pytest

import puffer

TARGETS = {"cartpole": 475, "breakout": 800, "pendulum": -200, "memory": 0.9}
TARGETS |= {"acrobot": -90, "pong": 18}


@pytest.mark.parametrize("name", TARGETS)
def test_stock_training_reaches_its_score(name, caplog):
    summary = puffer.train(name)
    assert not caplog.messages
    assert puffer.evaluate(summary["run_dir"], episodes=512)["score"] > TARGETS[name]


def test_recall_needs_memory():
    assert puffer.train("memory", {"policy.network": "mlp"})["env/score"] < 0.2


@pytest.mark.parametrize("network", ["mingru", "lstm"])
def test_torch_learns_to_recall(network):
    settings = {"policy.network": network, "train.backend": "torch", "train.stop_score": 0.9}
    assert puffer.train("memory", settings | {"env.length": 4})["stop_reason"] == "stop_score"
