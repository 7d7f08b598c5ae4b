"""Choosing and building the parts that a Config asks for."""

import contextlib
import functools
import math
from collections.abc import Callable
from typing import TYPE_CHECKING

from puffer._core import bindings
from puffer.config.schema import Config
from puffer.errors import BadInput
from puffer.experience.collectors.base import Carry, Collector
from puffer.experience.collectors.fused import FusedCollector
from puffer.experience.env_batch import build_envs
from puffer.experience.rollout import SegmentShape
from puffer.learning.backend import Backend
from puffer.learning.native import MAX_SHARDS, NativeBackend
from puffer.policy.architecture import Architecture
from puffer.policy.weights import Weights
from puffer.report.announce import announce
from puffer.system.machine import check_fits
from puffer.tasks.sources import Shard
from puffer.training.ranks import Ranks
from puffer.vector.native import NativeEnvs, start_pool

if TYPE_CHECKING:
    import torch


class Assembly:
    """One rank's threads and envs, and the means to build what runs on them."""

    def __init__(
        self,
        config: Config,
        ranks: Ranks,
        architecture: Architecture | None = None,
        recording: bool = False,
    ) -> None:
        self.ranks = ranks
        announce("starting the worker threads")
        self.pool = start_pool(config.vec.num_threads or ranks.cpus)
        announce(f"allocating {config.vec.total_agents:,} agents of {config.definition.name}")
        shard = Shard(ranks.rank, ranks.size)
        self.config, self.envs, self.dealer = build_envs(config, shard, self.pool, recording)
        self.architecture = architecture or Architecture.of(config, self.envs.spaces)
        self.fused, self.native = self._choose_paths()
        self._check_network_fits()
        strip, layout = bindings.STRIP_ROWS, self.envs.layout
        self.shape = SegmentShape(
            self.architecture,
            config.train.horizon,
            rows=math.ceil(int(layout.block_rows.max()) / strip) * strip,
            state_size=self._state_size(),
            final_period=self.envs.shortest_limit,
        )
        self._check_rollouts_fit()
        blocks, first_agent = len(layout.block_envs), ranks.rank * layout.rows
        self.carry = Carry.fresh(self.shape, blocks, config.base.seed, first_agent)

    def start_envs(self, first_stream: int) -> None:
        if self.dealer:
            self.dealer.refill(self.envs.layout.blocks_of(bindings.ALL_BUFFERS))
        self.envs.start(self.config.base.seed, first_stream)

    def close(self) -> None:
        if self.dealer:
            self.dealer.close()
        with contextlib.suppress(RuntimeError):  # a stalled collector is still inside them
            self.envs.close()

    def _choose_paths(self) -> tuple[bool, bool]:
        """Whether the collector is fused, and whether the backend is native."""
        settings = self.config.train
        obstacle = ""
        if not self.architecture.runs_in_c:
            obstacle = f"policy.network = {self.architecture.network}"
        elif settings.device != "cpu":
            obstacle = f"train.device = {settings.device}"
        if obstacle and settings.backend == "native":
            raise BadInput(f"train.backend = native cannot run {obstacle}: use auto or torch")
        native = not obstacle and settings.backend != "torch"
        if not isinstance(self.envs, NativeEnvs):
            obstacle = "an env written in Python"
        if obstacle and settings.collector == "fused":
            raise BadInput(f"train.collector = fused cannot run {obstacle}: use auto or stepped")
        return not obstacle and settings.collector != "stepped", native

    @functools.cached_property
    def device(self) -> "torch.device":
        announce("importing torch")
        from puffer.policy.torch_setup import prepare_torch

        return prepare_torch(self.config.train, self.ranks.local_rank)

    def _state_size(self) -> int:
        net = self.architecture
        if net.runs_in_c:
            return net.hidden_size * net.num_layers if net.network == "mingru" else 0
        _ = self.device
        from puffer.policy.module import build_policy

        return build_policy(net).state_size

    def _check_network_fits(self) -> None:
        net = self.architecture
        matrices = {"mlp": 1, "mingru": 3, "lstm": 8}.get(net.network, 0) * net.num_layers
        size = net.hidden_size * (net.obs_size + net.outputs)
        size += (matrices - (net.network == "mlp")) * net.hidden_size**2
        copies = 8 + (MAX_SHARDS if self.native else 0)  # gradients, moments and checkpoints
        what = f"policy.hidden_size = {net.hidden_size:,} with policy.num_layers = {net.num_layers}"
        check_fits(4 * size * copies, what)

    def _check_rollouts_fit(self) -> None:
        collector, blocks = self.config.collector, len(self.envs.layout.block_envs)
        queued = {"sync": 0, "fixed_lag": blocks * (collector.max_staleness + 1)}
        # A checkpoint copies the queue.
        segments = blocks + 3 * queued.get(collector.mode, collector.capacity or 2 * blocks)
        agents, horizon = self.config.vec.total_agents, self.shape.horizon
        what = f"rollouts of vec.total_agents = {agents:,} by train.horizon = {horizon:,}"
        check_fits(segments * self.shape.bytes, what)

    def collector_factory(self) -> Callable[[int], Collector]:
        """Gives a function of the buffer."""
        if self.fused:
            assert isinstance(self.envs, NativeEnvs)
            return functools.partial(FusedCollector, self.envs, self.shape, self.carry, self.dealer)
        device = self.device
        from puffer.experience.collectors.stepped import SteppedCollector

        return functools.partial(
            SteppedCollector, self.envs, self.shape, self.carry, self.dealer, device=device
        )

    def backend(self, weights: Weights) -> Backend:
        if self.native:
            return NativeBackend(self.architecture, weights, self.config.train, self.pool)
        device = self.device
        from puffer.learning.autograd import TorchBackend
        from puffer.policy.module import build_policy

        policy = build_policy(self.architecture)
        policy.load(weights)
        return TorchBackend(policy.to(device), self.config.train)
