"""Each pass takes every piece once, in an order of its own."""

import collections

import numpy as np
from support import PROBE, SMALL, plain_collector

from puffer._core import bindings
from puffer.learning.backend import Shuffler, pieces_of
from puffer.ranks import Ranks


def test_each_pass_update_rank_and_seed_has_its_own_order(build_trainer):
    trainer = build_trainer(PROBE, SMALL | {"train.replay_ratio": 2, "train.horizon": 32})
    rollout, orders = plain_collector(trainer).new_rollout(), []
    for seed, rank, update in (0, 0, 0), (1, 0, 0), (0, 1, 0), (0, 0, 1), (0, 0, 0):
        config = trainer.config.with_settings({"base.seed": seed})
        shuffler = Shuffler(trainer.batch._replace(config=config, ranks=Ranks(rank)))
        pieces = np.concatenate([*shuffler.minibatches(rollout, update)])
        orders += map(tuple, pieces.reshape(2, -1).tolist())
    assert all(sorted(each) == pieces_of(rollout).tolist() for each in orders)
    assert orders[-2:] == orders[:2]
    assert len(set(orders)) == 8


def test_all_orders_are_equally_likely():
    counts = collections.Counter()
    for update in range(6000):
        bindings.shuffle(pieces := np.arange(3, dtype=np.int32), (0, 0, update, 0))
        counts[tuple(pieces)] += 1
    assert len(counts) == 6
    assert all(900 < each < 1100 for each in counts.values())
