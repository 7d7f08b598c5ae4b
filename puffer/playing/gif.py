"""Recording a policy's play as a GIF."""

import contextlib
import io

import numpy as np

from puffer.errors import import_extra
from puffer.playing.episodes import held_out
from puffer.playing.player import Player
from puffer.system.machine import check_fits

PALETTE_SAMPLES = 8
FASTEST_DELAY = 20  # ms; viewers slow down anything faster


def record_gif(player: Player, frames: int, every: int = 1, tasks: str | None = None) -> bytes:
    """One frame for each `every` steps of one env, over as many episodes as that takes."""
    image = import_extra("PIL.Image", "gif")
    sets = held_out(player, tasks) if tasks else None
    with contextlib.closing(player.open_envs(1, sets, every, recording=True)) as batch:
        collector = player.start(batch)
        rollout, pictures = collector.new_rollout(), [batch.envs.render(0)]
        check_fits(2 * frames * pictures[0].nbytes, f"{frames:,} frames")
        while len(pictures) < frames:
            collector.collect(rollout, player.version)
            pictures.append(batch.envs.render(0))
    # One palette for all frames: nothing flickers, and what stands still is stored once.
    samples = np.concatenate(pictures[:: max(frames // PALETTE_SAMPLES, 1)])
    palette = image.fromarray(samples).quantize(255, image.Quantize.MAXCOVERAGE)
    first, *rest = (
        image.fromarray(each).quantize(palette=palette, dither=image.Dither.NONE)
        for each in pictures
    )
    content, delay = io.BytesIO(), max(round(100 / batch.envs.frame_rate) * 10, FASTEST_DELAY)
    first.save(content, "GIF", save_all=True, append_images=rest, duration=delay, loop=0)
    return content.getvalue()
