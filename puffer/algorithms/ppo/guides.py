"""What shows PPO the way before reward does: a teacher, or a bonus for exploring."""

from typing import TYPE_CHECKING

from puffer.algorithms.base import Setup
from puffer.algorithms.imitation.identity import check_same_teacher
from puffer.config.schema import TrainSettings
from puffer.errors import BadInput
from puffer.learning.novelty import Explorer
from puffer.report.announce import announce

if TYPE_CHECKING:
    from puffer.algorithms.imitation.teachers import Teacher

TEACHING = ("imitate_share", "imitate_coef")


def open_teacher(setup: Setup) -> "Teacher | None":
    settings, teacher = setup.batch.config.train, None
    if settings.imitate:
        announce("opening the teacher")
        from puffer.algorithms.imitation.teachers import Expert, Recording

        teacher = (Expert if settings.imitates_expert else Recording)(setup.batch, setup.shape)
    elif tuned := [k for k in TEACHING if getattr(settings, k) != getattr(TrainSettings, k)]:
        raise BadInput(f"train.{tuned[0]} needs a teacher: name one with train.imitate")
    check_same_teacher(settings, teacher.identity if teacher else None, setup.saved)
    if teacher and setup.saved:
        teacher.restore(setup.saved["teacher"])
    return teacher


def open_explorer(setup: Setup) -> Explorer | None:
    """A teacher shows the way, and an opponent brings new positions by itself."""
    batch, config = setup.batch, setup.batch.config
    weight = config.train.exploration
    if weight == 0 or (weight is None and (config.train.imitate or config.selfplay.enabled)):
        return None
    explorer = Explorer(weight, len(batch.envs.layout.block_envs), batch.pool, setup.ranks.sum)
    if setup.saved and (state := setup.saved["explorer"]):
        explorer.restore(state)
    return explorer
