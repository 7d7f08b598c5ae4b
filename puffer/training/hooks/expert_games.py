"""The hook that plays some of the pool's versions against the env's expert, for the ratings."""

import logging

from puffer.errors import BadInput
from puffer.playing.match import play_match
from puffer.policy.weights import Version
from puffer.selfplay.league import PAIR_GAMES, League
from puffer.selfplay.seating import Rival, random_player
from puffer.store.state import State
from puffer.training.hooks.evaluation import Playing, newest_player
from puffer.training.trainer import Trainer

EVERY = 4  # versions
STEP_SHARE = 0.05  # of training's steps, at most

logger = logging.getLogger("puffer")


class ExpertGames(Playing):
    """Nothing is learned from them."""

    def __init__(self, trainer: Trainer, league: League) -> None:
        super().__init__(trainer)
        self._league, self._version, self._steps = league, 0, 0
        self._has_failed = False

    def restore(self, checkpoint: State) -> None:
        self._version, self._steps = checkpoint.get("expert_games", (0, 0))

    def state(self) -> State:
        return {"expert_games": (self._version, self._steps)}

    def is_due(self) -> bool:
        is_new = self._league.members[-1].version >= self._version + EVERY
        return (
            is_new
            and self._steps <= STEP_SHARE * self._trainer.progress.steps
            and not self._has_failed
        )

    def after_epoch(self) -> None:
        if self._trainer.was_signalled or not self.is_due():
            return
        member, player = self._league.members[-1], newest_player(self._trainer, {}, self._shelf)
        player.version, lengths = Version(0, self._league.weights_of(member)), [0]
        player.rival = Rival(
            "expert", player.architecture, random_player(player.version.weights), False, True
        )
        player.seeds ^= member.version << 32

        def gives_up(steps: int) -> bool:
            lengths.append(steps)
            return self._gives_up(steps)

        try:
            with self._between_epochs():
                match = play_match(player, PAIR_GAMES, gives_up)
        except BadInput as error:
            self._has_failed = True
            logger.warning("the ratings go on without the expert: %s", error)
            return
        if not self._was_interrupted():
            self._version = member.version
            self._steps += lengths[-1] * int(match["games"]) * player.agents_per_env
            self._league.add_expert_games(member.version, match["score"], int(match["games"]))
