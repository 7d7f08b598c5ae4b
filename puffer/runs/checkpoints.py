"""checkpoints/EPOCH.safetensors: all the state of a run, with a checksum."""

import logging
from pathlib import Path

from puffer.errors import BadInput, RunFailed
from puffer.system.state import Damaged, State, decode_state, encode_state
from puffer.system.storage import sync_folder, write_atomically, writing

FORMAT = 1

logger = logging.getLogger("puffer")


class Checkpoints:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def paths(self) -> list[Path]:
        """Oldest first."""
        found = [path for path in self.folder.glob("*.safetensors") if path.stem.isdecimal()]
        return sorted(found, key=lambda path: int(path.stem))

    def save(self, epoch: int, state: State, keep: int) -> None:
        with writing(self.folder):
            self.folder.mkdir(exist_ok=True)
            # Any of a later epoch were passed over as damaged, and must not outlast good ones.
            for path in self.paths():
                if int(path.stem) > epoch:
                    path.replace(path.with_suffix(".damaged"))
        write_atomically(
            self.folder / f"{epoch:09}.safetensors", encode_state({"format": FORMAT, **state})
        )
        sync_folder(self.folder)
        with writing(self.folder):
            for path in self.paths()[:-keep]:
                path.unlink()

    def load_newest(self) -> State | None:
        """Falls back past damaged ones. Gives None if there are none at all."""
        paths = self.paths()
        for path in reversed(paths):
            try:
                state = decode_state(path.read_bytes())
            except (Damaged, OSError) as error:
                logger.warning("passing over the damaged checkpoint %s: %s", path, error)
                continue
            if state.get("format") != FORMAT:
                raise BadInput(
                    f"{path} has format {state.get('format')}, and this puffer reads {FORMAT}: "
                    "upgrade puffer to resume it"
                )
            return state
        if paths:
            raise RunFailed(f"every checkpoint in {self.folder} is damaged")
        return None
