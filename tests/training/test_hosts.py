"""Two hosts under torchrun: network namespaces joined by one cable, with no folder in common."""

import contextlib
import json
import subprocess
import sys
from pathlib import Path

import pytest
from support import SMALL, checkpoints_of, flags, run, wait_until, weights_of

from puffer.system.processes import start_child

SETTINGS = SMALL | {"train.total_timesteps": 200_000, "checkpoint_interval": 50, "stall_timeout": 4}
PIPES = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}


class Host:
    def __init__(self, stack, rank, launcher):
        self.rank, self.address, self._stack = rank, f"10.0.0.{rank + 1}", stack
        self.folder = Path(f"host{rank}")
        self.folder.mkdir()
        holder = self._start([*launcher, "sh", "-c", "echo; exec sleep 600"])
        assert holder.stdout.readline() == "\n", "this needs user namespaces"
        self.pid = holder.pid
        self.inside = ["nsenter", f"--target={self.pid}", "-U", "-n", "--preserve-credentials"]

    def _start(self, command):
        process = self._stack.enter_context(start_child(command, **PIPES))
        self._stack.callback(process.kill)
        return process

    def ip(self, words):
        result = run([*self.inside, "ip", *words.split()])
        assert result.returncode == 0, result.stderr

    def train(self, run_dir):
        variables = ["env", f"--chdir={self.folder}", f"GLOO_SOCKET_IFNAME=cable{self.rank}"]
        torchrun = [sys.executable, "-m", "torch.distributed.run", "--nnodes=2"]
        torchrun += [f"--node-rank={self.rank}", "--master-addr=10.0.0.1", "--master-port=29500"]
        train = ["-m", "puffer", "train", "cartpole", *flags(SETTINGS), "--vec.num-threads=1"]
        where = [f"--run-dir={run_dir}", "--resume=auto"]
        return self._start([*self.inside, *variables, *torchrun, *train, *where])


@pytest.fixture
def hosts():
    with contextlib.ExitStack() as stack:
        first = Host(stack, 0, ["unshare", "--map-root-user", "--net"])
        second = Host(stack, 1, [*first.inside, "unshare", "--net"])
        first.ip(f"link add name cable0 type veth peer name cable1 netns {second.pid}")
        for host in first, second:
            host.ip(f"address add {host.address}/24 dev cable{host.rank}")
            host.ip(f"link set cable{host.rank} up")
            host.ip("link set lo up")
        yield first, second


def finish(processes):
    for process in processes:
        output, _ = process.communicate(timeout=180)
        assert process.returncode == 0, output


@pytest.mark.slow
def test_a_run_resumes_exactly_after_one_host_is_cut_off(hosts):
    finish([host.train("whole") for host in hosts])
    assert json.loads(Path("host0/whole/summary.json").read_text())["ranks"] == 2
    processes = [host.train("cut") for host in hosts]
    wait_until(lambda: len(checkpoints_of("host0/cut")) > 1, 120)
    hosts[1].ip("link set cable1 down")
    for rank, process in enumerate(processes):
        output, _ = process.communicate(timeout=120)
        assert process.returncode and f"rank {rank} lost another rank" in output
    hosts[1].ip("link set cable1 up")
    finish([host.train("cut") for host in hosts])
    assert weights_of("host0/cut") == weights_of("host0/whole")
