"""Play at a run's end: of its policies, of random play and of the expert."""

import dataclasses
import math
from collections.abc import Callable

from puffer.envs.batch import EnvBatch
from puffer.errors import BadInput, RunFailed
from puffer.playing.episodes import play_episodes
from puffer.playing.match import figures_of, play_games, return_leads
from puffer.playing.player import FINAL_SEEDS, HORIZON, Player
from puffer.policy.weights import Version, Weights
from puffer.report.log import Log, dict_get_default
from puffer.selfplay.seating import Rival, random_player, scripted_rival
from puffer.training.evaluation import newest_player
from puffer.training.trainer import Trainer

SHARE = 0.03  # of training's steps
PLAYS = 6  # for which that must last: two policies, both greedy too, random play and the expert
LEAST_EPISODES, MOST_EPISODES = 4, 256  # of a play
LONGEST = 6  # times the mean length, which the longest of those episodes may be expected to reach
CLEAR = 1.5  # standard errors


def doubt(*results: Log) -> float:
    """The least difference between their scores that counts. Equal seeds only lessen the noise."""
    variances = (dict_get_default(x, "score_std", x["score"]) ** 2 / x["games"] for x in results)
    return CLEAR * math.sqrt(sum(variances))


def is_ahead(result: Log, other: Log) -> bool:
    return bool(result and other and result["score"] - other["score"] > doubt(result, other))


class Judge:
    """Every player gets the same episodes, which nothing else has used, and all share one allowance
    of steps. A result is empty if its episodes outlast that, or if the env fails.

    `length` is the most that the run's episodes have averaged, in the env's steps.
    """

    def __init__(self, trainer: Trainer, length: float, stops: Callable[[], bool]) -> None:
        config, progress = trainer.config, trainer.progress
        self._trainer, self.stops = trainer, stops
        self._agents = config.definition.agents_per_env(config.env)
        # Every rank plays all, and a set that is not scored is played too.
        steps = progress.steps * progress.repeat * progress.scored_share / trainer.ranks.size
        self._left, limit = SHARE * steps, trainer.envs.shortest_limit
        longest = max(min(LONGEST * length, limit + HORIZON if limit > 1 else math.inf), HORIZON)
        wanted = max(min(self._left / (PLAYS * longest), MOST_EPISODES), LEAST_EPISODES)
        seats = config.vec.total_agents if config.definition.is_own_vector else self._agents
        seats *= self._agents if trainer.league else 1  # it takes each seat in turn
        self.episodes = seats * max(int(wanted / seats), 1)
        self.can_compare = self._left >= 2 * self.episodes * (length + HORIZON)
        self._shelf: dict[int, EnvBatch] = {}
        self._scores: dict[tuple[int, bool], tuple[Weights, Log]] = {}

    def close(self) -> None:
        while self._shelf:
            self._shelf.popitem()[1].close()

    def score(self, weights: Weights, greedy: bool = False) -> Log:
        if (key := (id(weights), greedy)) not in self._scores:  # held, so that the id stays theirs
            self._scores[key] = weights, self._play(self._player(weights, greedy=greedy))
        return self._scores[key][1]

    def script_score(self, name: str) -> Log:
        """Of `random` or `expert`. Only envs that were made for it ask their expert."""
        player = self._player(random_player(self._trainer.learner.version.weights))
        player.architecture = player.architecture.with_settings(action_repeat=1)
        if name == "expert":
            player.is_expert, player.shelf = True, None
            player.teacher = self._trainer.envs.teacher
        return self._play(player)

    def match(self, weights: Weights, opponent: Weights | None = None) -> Log:
        """Against random play, unless an opponent is given."""
        player = self._player(weights)
        player.rival = scripted_rival("random", player.architecture, weights)
        if opponent:
            player.rival = Rival("", player.architecture, opponent, False)
        return self._play(player)

    def _player(self, weights: Weights, greedy: bool = False) -> Player:
        player = newest_player(self._trainer, {}, self._shelf)
        player = dataclasses.replace(player, seeds=FINAL_SEEDS, replays_seeds=True)
        player.version, player.greedy = Version(0, weights), greedy
        return player

    def _play(self, player: Player) -> Log:
        spent, is_cut = 0, False

        def gives_up(steps: int) -> bool:
            nonlocal spent, is_cut
            spent = (steps + HORIZON) * self.episodes  # by the next time that it is asked
            return (is_cut := spent > self._left or self.stops())

        if gives_up(0):
            return {}
        try:
            if player.rival:
                games = play_games(player, self.episodes // self._agents, gives_up)
                result, leads = figures_of(games, player.team), return_leads(games)
                result["lead_low"] = leads.mean() - CLEAR * leads.std() / math.sqrt(len(leads))
            else:
                result = play_episodes(player, self.episodes, gives_up)
                result["games"] = result["episodes"] / self._agents  # an env's agents fare alike
        except (BadInput, RunFailed):
            result = {}
        self._left -= spent
        return {} if is_cut or not math.isfinite(result.get("score", math.nan)) else result
