"""best.safetensors: the weights that [eval] has found best, over all of a run's resumes."""

import logging
import os

import numpy as np

from puffer.errors import BadInput
from puffer.policy.files import check_shapes
from puffer.policy.lineup import TeamWeights, each_weights
from puffer.policy.weights import Weights
from puffer.report.log import finite
from puffer.store.files import Folder
from puffer.store.run_folder import BEST
from puffer.store.state import State
from puffer.store.weights import read_weights, weights_file
from puffer.training.hooks.saving import description
from puffer.training.hooks.source import KeepingSource
from puffer.training.trainer import Trainer

logger = logging.getLogger("puffer")


class Best:
    """Every rank has rank 0's. The file may be newer than the checkpoint."""

    def __init__(self, trainer: Trainer, folder: Folder | None, source: KeepingSource) -> None:
        self._trainer, self._folder, self._source = trainer, folder, source
        self._fault = ""  # why the file there is of no use
        found = trainer.ranks.broadcast(self._read())
        self.weights: Weights | None = found["weights"]
        self.steps: float = found["steps"]
        self.merit: np.ndarray | None = None  # until this process has played them

    def _read(self) -> State:
        if self._folder and os.path.lexists(path := self._folder.path / BEST):
            try:
                about, weights = read_weights(path)
                check_shapes(weights, self._trainer.learner.version.weights, str(path))
                return {"weights": weights, "steps": finite(about.get("eval", {}), "steps") or 0}
            except BadInput as error:
                self._fault = str(error)
        return {"weights": None, "steps": 0}

    def replace_teams(self, chosen: np.ndarray, weights: Weights, returns: np.ndarray) -> None:
        """The other teams keep theirs."""
        assert self.weights and self.merit is not None
        old, new = (each_weights(self._trainer.architecture, x) for x in (self.weights, weights))
        mixed = [(new if is_chosen else old)[team] for team, is_chosen in enumerate(chosen)]
        merit = np.where(chosen, returns, self.merit)
        self.replace(TeamWeights(mixed), merit, float(merit.mean()))

    def replace(self, weights: Weights, merit: np.ndarray, score: float) -> None:
        self.weights, self.merit, self.steps = weights, merit, self._trainer.progress.steps
        if not (folder := self._folder):
            return
        if self._fault:
            logger.warning("%s; it is kept as %s", self._fault, folder.set_aside(BEST))
            self._fault = ""
        about = description(self._trainer, self._source.state()["source"])
        about["eval"] = {"score": score, "steps": self.steps}
        folder.write(BEST, *weights_file(about, weights))
