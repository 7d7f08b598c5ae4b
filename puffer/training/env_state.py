"""Saving and restoring what each rank has to itself: envs, tasks and recurrent state."""

import logging

from puffer.system.state import State
from puffer.training.assembly import Assembly

logger = logging.getLogger("puffer")


def save_rank(parts: Assembly, queued: State) -> State:
    envs, layout = parts.envs, parts.envs.state_layout
    return {
        "layout": layout,
        "envs": envs.save() if layout else None,
        "steps": parts.carry.steps,
        "recurrent_state": parts.carry.state,
        "tasks": parts.dealer and parts.dealer.state(),
        "segment_bytes": parts.shape.bytes,
        "queued": queued,
    }


def restore_tasks(parts: Assembly, saved: list[State]) -> None:
    if parts.dealer and saved[0]["tasks"]:
        parts.dealer.restore([each["tasks"] for each in saved], parts.ranks.rank, parts.ranks.size)


def start_or_restore_envs(parts: Assembly, saved: list[State], epoch: int) -> State:
    """Gives the feed's saved queue, where it still applies."""
    envs, carry, ranks, dealer = parts.envs, parts.carry, parts.ranks, parts.dealer
    own = saved[ranks.rank] if len(saved) == ranks.size else None
    if own and envs.state_layout and own["layout"] == envs.state_layout:
        envs.load(own["envs"])
        carry.steps[:], carry.state[:] = own["steps"], own["recurrent_state"]
        if dealer and not own["tasks"]:
            dealer.adopt_running_episodes()
        queued: State = own.get("queued", {}) if own["segment_bytes"] == parts.shape.bytes else {}
        return queued
    if saved:
        carry.steps[:] = max(each["steps"].max() for each in saved)
    if saved and epoch and ranks.rank == 0:
        logger.warning("%s; all else is restored", _what_restarts(parts, len(saved)))
    if dealer:
        dealer.take_back()
    # A restart takes streams that no earlier start has used.
    parts.start_envs((epoch * ranks.size + ranks.rank) * envs.layout.envs)
    return {}


def _what_restarts(parts: Assembly, saved_ranks: int) -> str:
    name = parts.envs.name
    if saved_ranks != parts.ranks.size:
        tasks = ", and so do the task epochs under way and the difficulty pools"
        change = f"the checkpoint is of {saved_ranks} ranks, not {parts.ranks.size}"
        return f"{change}: episodes restart{tasks if parts.config.task_sets else ''}"
    if parts.envs.state_layout:
        return f"{name}'s state layout has changed: episodes restart"
    return f"{name}'s state cannot be saved: episodes restart"
