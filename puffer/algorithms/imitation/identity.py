"""A resumed run must have the teacher that it began with."""

from puffer.config.schema import TrainSettings
from puffer.errors import BadInput
from puffer.store.state import State


def check_same_teacher(settings: TrainSettings, identity: str | None, saved: State | None) -> None:
    if saved and (saved["teacher"] and saved["teacher"]["identity"]) != identity:
        raise BadInput(
            f"train.imitate = {settings.imitate or 'none'} is not the same teacher, with the "
            "same content, as at the checkpoint: put that back, or start a new run with "
            "--load-model-path"
        )
