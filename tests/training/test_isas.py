"""Runs move between instruction sets, whose kernels lay the weights out differently."""

from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file
from support import KEEP_ALL, SMALL, rewind

import puffer
from puffer.envs.cpu import current_isa

NETWORKS = {
    "mlp": {"policy.hidden_size": 20, "train.optimizer": "muon"},
    "lstm": {"policy.hidden_size": 20, "policy.network": "lstm"},
}


@pytest.mark.parametrize("network", NETWORKS)
def test_a_checkpoint_moves_to_another_isa_and_back(kernel_isa, network, monkeypatch):
    monkeypatch.setenv("PUFFER_ISA", "baseline")
    puffer.train("memory", SMALL | KEEP_ALL | NETWORKS[network], run_dir="run")
    expected = load_file("run/policy.safetensors")
    for epoch, isa in (5, kernel_isa), (7, "baseline"):
        rewind("run", epoch)
        monkeypatch.setenv("PUFFER_ISA", isa)
        puffer.train(resume="run")
        for name, found in load_file("run/policy.safetensors").items():
            np.testing.assert_allclose(found, expected[name], rtol=1e-3, atol=1e-3)


def test_the_default_is_the_widest_set_that_the_cpu_has(monkeypatch):
    monkeypatch.delenv("PUFFER_ISA", raising=False)
    features = set(Path("/proc/cpuinfo").read_text().split())
    widest = {"amx_bf16": "amx", "avx512vl": "avx512", "avx2": "avx2", "asimd": "neon"}
    expected = next((isa for feature, isa in widest.items() if feature in features), "baseline")
    assert current_isa() == expected


def test_a_resume_that_trains_nothing_keeps_the_record_of_what_trained(monkeypatch):
    first = puffer.train("cartpole", SMALL | {"vec.num_threads": 3}, run_dir="run")
    monkeypatch.setenv("PUFFER_ISA", "baseline")
    again = puffer.train(resume="run", settings={"vec.num_threads": 1})
    assert (again["isa"], again["threads"]) == (first["isa"], 3)
    assert puffer.train(resume="run", settings={"train.total_timesteps": 4096})["isa"] == "baseline"
