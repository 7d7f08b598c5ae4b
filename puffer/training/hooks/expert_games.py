"""The hook that plays some of the pool's versions against the env's expert, for the ratings."""

import logging

from puffer.errors import BadInput
from puffer.playing.match import play_match
from puffer.policy.weights import Version
from puffer.selfplay.league import PAIR_GAMES, League, Member
from puffer.selfplay.seating import Rival, random_player
from puffer.store.state import State
from puffer.training.hooks.playing import Playing, newest_player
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
        member = self._league.members[-1]
        with self._between_epochs():
            played = self._meet_expert(member)
        if self._was_interrupted():
            return
        played = self._trainer.ranks.broadcast(played)  # a Python env may not repeat itself
        if "error" in played:
            self._has_failed = True
            logger.warning("the ratings go on without the expert: %s", played["error"])
            return
        self._version, self._steps = member.version, self._steps + played["steps"]
        self._league.add_expert_games(member.version, played["score"], played["games"])

    def _meet_expert(self, member: Member) -> State:
        player = newest_player(self._trainer, {}, self._shelf)
        weights = self._league.weights_of(member)
        player.version, player.seeds = Version(0, weights), player.seeds ^ member.version << 32
        player.rival = Rival("expert", player.architecture, random_player(weights), False, True)
        lengths = [0]  # of a game, so far

        def gives_up(steps: int) -> bool:
            lengths.append(steps)
            return self._gives_up(steps)

        try:
            match = play_match(player, PAIR_GAMES, gives_up)
        except BadInput as error:
            return {"error": str(error)}
        steps = lengths[-1] * match["games"] * player.agents_per_env
        return {"score": match["score"], "games": match["games"], "steps": steps}
