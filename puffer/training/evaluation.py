"""Hooks that play weights on envs of their own: for [eval], and against the env's expert."""

import contextlib
import logging
import math
import os
import random
import sys
import time
from collections.abc import Callable, Iterator

import numpy as np

from puffer._core import bindings
from puffer.envs.batch import EnvBatch
from puffer.errors import BadInput
from puffer.playing.episodes import LONGEST_EPISODE, play_episodes
from puffer.playing.match import play_match
from puffer.playing.player import JUDGING_SEEDS, Player, with_env
from puffer.policy.files import check_shapes
from puffer.policy.lineup import Lineup, TeamWeights, each_weights
from puffer.policy.weights import Version, Weights
from puffer.report.log import Log, dict_get_default, finite, quietly
from puffer.selfplay.league import PAIR_GAMES, League, Member
from puffer.selfplay.seating import Rival, scripted_rival
from puffer.store.checkpoints import read_weights, weights_file
from puffer.store.files import Folder
from puffer.store.run_folder import BEST
from puffer.store.state import State
from puffer.training.loop import STOP_SIGNALS, Hook, Interval
from puffer.training.saving import KeepingSource, Snapshot, description
from puffer.training.trainer import Trainer

EXPERT_EVERY = 4  # versions
EXPERT_SHARE = 0.05  # of training's steps, at most

logger = logging.getLogger("puffer")


def newest_player(
    trainer: Trainer, env: dict[str, object], shelf: dict[int, EnvBatch] | None = None
) -> Player:
    config, net = with_env(trainer.config, env), trainer.architecture
    pool, weights = trainer.batch.pool, trainer.learner.version
    return Player(
        "the newest policy", config, net, weights, pool=pool, seeds=JUDGING_SEEDS, shelf=shelf
    )


def check_evaluable(trainer: Trainer) -> None:
    settings = trainer.config.eval
    if settings.interval and (settings.env or settings.simulations):
        with leaving_no_trace():
            player = newest_player(trainer, settings.env)
            player.name, player.simulations = "[eval]", settings.simulations
            player.open_envs(1).close()


@contextlib.contextmanager
def leaving_no_trace() -> Iterator[None]:
    """Python envs in this process may draw from the global streams."""
    torch = sys.modules.get("torch")
    streams = random.getstate(), np.random.get_state(), torch and torch.get_rng_state()
    with quietly():
        yield
    random.setstate(streams[0])
    np.random.set_state(streams[1])
    if torch:
        torch.set_rng_state(streams[2])


class Playing(Hook):
    """It always plays the same seeds, so scores differ by the policy alone. Every rank plays them,
    so none waits for another. What a stop signal cuts short is made up when the run resumes."""

    def __init__(self, trainer: Trainer) -> None:
        self._trainer, self._has_cut = trainer, False
        self.stop_signal: Callable[[], int] = lambda: 0
        self._log, self.outcome = Log(), Log()  # for the next row, and for the run's summary
        self._shelf: dict[int, EnvBatch] = {}
        self.seconds = 0.0  # that it last played for

    def close(self) -> None:
        while self._shelf:
            self._shelf.popitem()[1].close()

    def is_behind(self) -> bool:
        return self.is_due()

    def take_log(self) -> Log:
        log, self._log = self._log, {}
        return log

    @contextlib.contextmanager
    def _between_epochs(self) -> Iterator[None]:
        with self._trainer.feed.at_rest(), leaving_no_trace():
            began = time.monotonic()
            yield
            self.seconds = time.monotonic() - began
        bindings.enter_phase("logging")

    def _gives_up(self, steps: int) -> bool:
        self._has_cut |= steps >= LONGEST_EPISODE
        return bool(steps >= LONGEST_EPISODE or self.stop_signal())

    def _play(
        self, policy: Snapshot, opponent: Weights | None = None, episodes: int = 0
    ) -> tuple[Log, np.ndarray]:
        """Gives the merit by which the best is chosen too: one, or each team's in a game of two."""
        trainer, settings = self._trainer, self._trainer.config.eval
        player = newest_player(trainer, settings.env, self._shelf)
        weights, scales = policy.weights, tuple(x["reward_scale"] or 0 for x in policy.learned)
        player.version, player.greedy = Version(0, weights, scales=scales), settings.greedy
        player.simulations = settings.simulations * (opponent is None)  # who could not search back
        if not trainer.league or player.agents_per_env == 1:
            result = play_episodes(player, episodes or settings.episodes, self._gives_up)
            return result, np.array([dict_get_default(result, "score", -math.inf)])
        if opponent is None:
            player.rival = scripted_rival("random", player.architecture, weights)
        else:
            player.rival = Rival("", player.architecture, opponent, settings.greedy)
        match = play_match(player, episodes or settings.episodes, self._gives_up)
        result = {
            "episodes": match["games"],
            "score": match["mean_return"],
            "win_rate": match["score"],
        }
        names = player.architecture.names if isinstance(player.architecture, Lineup) else ()
        teams = {f"{name}/score": match[f"seat/{name}/mean_return"] for name in names}
        # Among more teams some may be allies, whose versions must stay together.
        return result | teams, np.array([*teams.values()] if len(teams) == 2 else [match["score"]])

    def _was_interrupted(self) -> bool:
        arrived = self._trainer.ranks.add([self.stop_signal() == each for each in STOP_SIGNALS])
        for index in np.flatnonzero(arrived)[:1]:
            self._trainer.stop(STOP_SIGNALS[index].name)
        return self._trainer.was_signalled


class Best:
    """best.safetensors: the weights that [eval] has found best, over all of a run's resumes. Every
    rank has rank 0's. The file may be newer than the checkpoint."""

    def __init__(self, trainer: Trainer, folder: Folder | None, source: KeepingSource) -> None:
        self._trainer, self._folder, self._source = trainer, folder, source
        self._fault = ""  # why the file there is of no use
        found = trainer.ranks.broadcast(self._read())
        self.weights: Weights | None = found["weights"]
        self.steps: int = found["steps"]
        self._learned: list[State] = found["learned"]
        self.merit: np.ndarray | None = None  # until this process has played them

    @property
    def snapshot(self) -> Snapshot | None:
        return Snapshot(self.weights, self.steps, self._learned) if self.weights else None

    def _read(self) -> State:
        learned = Snapshot.of(self._trainer).learned
        if self._folder and os.path.lexists(path := self._folder.path / BEST):
            try:
                about, weights = read_weights(path)
                check_shapes(weights, self._trainer.learner.version.weights, str(path))
                steps = int(finite(about.get("eval", {}), "steps") or 0)
                pairs = zip(about.get("teams", [about.get("env", {})]), learned, strict=False)
                learned = [{key: then.get(key, now[key]) for key in now} for then, now in pairs]
                return {"weights": weights, "steps": steps, "learned": learned}
            except BadInput as error:
                self._fault = str(error)
        return {"weights": None, "steps": 0, "learned": learned}

    def replace_teams(self, chosen: np.ndarray, weights: Weights, returns: np.ndarray) -> None:
        """The other teams keep theirs."""
        assert self.weights and self.merit is not None
        old, new = (each_weights(self._trainer.architecture, x) for x in (self.weights, weights))
        mixed = [(new if is_chosen else old)[team] for team, is_chosen in enumerate(chosen)]
        merit = np.where(chosen, returns, self.merit)
        self.replace(TeamWeights(mixed), merit, float(merit.mean()))

    def replace(self, weights: Weights, merit: np.ndarray, score: float) -> None:
        newest = Snapshot.of(self._trainer)
        self.weights, self.merit, self.steps, self._learned = weights, merit, *newest[1:]
        if not (folder := self._folder):
            return
        if self._fault:
            logger.warning("%s; it is kept as %s", self._fault, folder.set_aside(BEST))
            self._fault = ""
        about = description(self._trainer, self._source.state()["source"], newest)
        about["eval"] = {"score": score, "steps": self.steps}
        folder.write(BEST, *weights_file(about, weights))


class Evaluating(Playing):
    """[eval]. In self-play a policy's score against itself says nothing, so there it meets random
    play, and then the best so far."""

    def __init__(self, trainer: Trainer, best: Best) -> None:
        super().__init__(trainer)
        self._best, self._settings = best, trainer.config.eval
        self._interval = Interval(self._settings.interval, trainer.progress)
        self._played_at = 0

    def restore(self, checkpoint: State) -> None:
        if last := checkpoint.get("evaluation"):
            self._interval.passed, self._played_at = last["steps"], last["epoch"]

    def state(self) -> State:
        return {"evaluation": {"steps": self._interval.passed, "epoch": self._played_at}}

    def is_due(self) -> bool:
        trainer = self._trainer
        is_last = trainer.stop_reason and trainer.progress.epoch > self._played_at
        return bool(self._interval.is_due() or is_last)

    def after_epoch(self) -> None:
        trainer, best, had_cut = self._trainer, self._best, self._has_cut
        if trainer.was_signalled or not self.is_due():
            return
        newest = Snapshot.of(trainer)
        with self._between_epochs():
            result, merit = self._play(newest)
            # Its score is not stored, since the env or these settings may have changed.
            to_beat = (
                self._play(best.snapshot)[1] if best.snapshot and best.merit is None else best.merit
            )
            lead = self._lead_over_best(newest, len(merit)) if "win_rate" in result else 0.0
        if self._was_interrupted():
            return
        if self._has_cut and not had_cut:
            logger.warning(
                "[eval] cut episodes short: each is allowed %s steps", f"{LONGEST_EPISODE:,}"
            )
        self._interval.mark()
        self._played_at, best.merit = trainer.progress.epoch, to_beat
        self._log = {f"eval/{key}": value for key, value in result.items()}
        is_better = (merit > -math.inf) & (to_beat is None or merit + lead >= to_beat)
        if is_better.all():
            best.replace(newest.weights, merit, result["score"])
        elif is_better.any():
            best.replace_teams(is_better, newest.weights, merit)

    def _lead_over_best(self, newest: Snapshot, merits: int) -> float | np.ndarray:
        best = self._best
        if best.steps >= self._trainer.progress.steps:  # a resume goes over old ground
            return -math.inf
        if not best.snapshot:
            return 0.0
        level = 0.5 if merits == 1 else self._play(best.snapshot, best.weights)[1]
        return np.asarray(self._play(newest, best.weights)[1] - level)


class ExpertGames(Playing):
    """Some of the pool's versions meet the expert, for the ratings. Nothing is learned."""

    def __init__(self, trainer: Trainer, league: League) -> None:
        super().__init__(trainer)
        self._league, self._version, self._steps = league, 0, 0
        self._has_failed = False

    def restore(self, checkpoint: State) -> None:
        self._version, self._steps = checkpoint.get("expert_games", (0, 0))

    def state(self) -> State:
        return {"expert_games": (self._version, self._steps)}

    def is_due(self) -> bool:
        is_new = self._league.members[-1].version >= self._version + EXPERT_EVERY
        return (
            is_new
            and self._steps <= EXPERT_SHARE * self._trainer.progress.steps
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
        player.rival = scripted_rival("expert", player.architecture, weights)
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
