"""Saving and restoring what each rank has to itself: envs, tasks, seats and recurrent state."""

import logging

from puffer.envs.batch import EnvBatch
from puffer.experience.collectors.base import CollectorState
from puffer.store.state import State

logger = logging.getLogger("puffer")


def save_envs(batch: EnvBatch, carried: CollectorState, queued: State) -> State:
    layout = batch.envs.state_layout
    return carried.saved() | {
        "layout": layout,
        "envs": batch.envs.save() if layout else None,
        "tasks": batch.dealer and batch.dealer.state(),
        "segment_bytes": carried.shape.bytes,
        "queued": queued,
    }


def start_or_restore_envs(
    batch: EnvBatch, carried: CollectorState, saved: list[State], epoch: int
) -> State:
    """Takes every rank's state. Gives the feed's saved queue, where it still applies."""
    envs, dealer, ranks = batch.envs, batch.dealer, batch.ranks
    own = ranks.own(saved) if len(saved) == ranks.size else None
    if own and envs.can_load(own["layout"]):
        envs.load(own["envs"])
        carried.restore(own)
        if dealer and not own["tasks"]:
            dealer.adopt_running_episodes()
        queued: State = own["queued"] if own["segment_bytes"] == carried.shape.bytes else {}
        return queued
    for state in (carried, *carried.teams) if saved else ():
        state.steps[:] = max(each["steps"].max() for each in saved)
    if saved and epoch and ranks.is_first:
        logger.warning("%s; all else is restored", _what_restarts(batch, saved))
    if dealer:
        dealer.take_back()
    # A restart takes streams that no earlier start has used.
    batch.start((epoch * ranks.size + ranks.rank) * envs.layout.envs)
    return {}


def _what_restarts(batch: EnvBatch, saved: list[State]) -> str:
    if (saved_ranks := len(saved)) != batch.ranks.size:
        tasks = ", and so do the task epochs under way and the difficulty pools"
        change = f"the checkpoint is of {saved_ranks} ranks, not {batch.ranks.size}"
        return f"{change}: episodes restart{tasks if batch.config.task_sets else ''}"
    if layout := batch.envs.state_layout:
        before = saved[0]["layout"] if isinstance(saved[0]["layout"], dict) else layout
        if before["blocks"] != layout["blocks"] and before["variants"] == layout["variants"]:
            return (
                "the envs are now in other blocks, as for another collector.mode: episodes restart"
            )
        return f"{batch.envs.name}'s state layout has changed: episodes restart"
    return f"{batch.envs.name}'s state cannot be saved: episodes restart"
