"""A learner for each team. Each knows only its own rows, as if the others were part of the env."""

from dataclasses import replace

from puffer.algorithms.base import Algorithm, Setup, algorithm_of
from puffer.envs.batch import EnvBatch
from puffer.errors import BadInput
from puffer.experience.rollout import Rollout
from puffer.policy.architecture import settings_of_teams
from puffer.policy.lineup import Lineup, Networks, TeamWeights, each_weights
from puffer.policy.weights import Version
from puffer.report.log import Log
from puffer.store.files import Folder
from puffer.store.state import State


def networks_for(batch: EnvBatch) -> Networks:
    config, spaces = batch.config, batch.policy_spaces
    policy_for = algorithm_of(config).policy_for
    if not batch.teams:
        return policy_for(config, batch.envs.spaces)
    if config.train.imitate and not config.train.imitates_expert:
        raise BadInput(
            "a recording cannot teach policy.sharing = team: use all, or imitate the expert"
        )
    configs = (replace(config, policy=own) for own in settings_of_teams(config.policy, spaces))
    return Lineup(config.policy, tuple(batch.team_names), tuple(map(policy_for, configs, spaces)))


def learner_for(setup: Setup) -> "Algorithm | TeamLearners":
    return TeamLearners(setup) if setup.batch.teams else algorithm_of(setup.batch.config)(setup)


class TeamLearners:
    """It has the methods of an Algorithm."""

    def __init__(self, setup: Setup) -> None:
        batch, shape, weights, rate, known = setup
        self._names = batch.team_names
        each = zip(batch.teams, shape.teams, each_weights(shape.architecture, weights), strict=True)
        setups = (Setup(*own, rate, [flags]) for own, flags in zip(each, known, strict=True))
        self._teams = [*map(algorithm_of(batch.config), setups)]
        self.backend = self._teams[0].backend
        self.explorers = [own for each in self._teams for own in each.explorers]
        self._join_versions()

    def _join_versions(self) -> None:
        weights = TeamWeights([each.version.weights for each in self._teams])
        asks = any(each.version.asks_expert for each in self._teams)
        scales = tuple(scale for each in self._teams for scale in each.version.scales)
        self.version = Version(self._teams[0].version.number, weights, False, asks, scales)

    def start(self, folder: Folder | None) -> None:
        for each in self._teams:
            each.start(folder)

    def update(self, rollout: Rollout, fraction: float) -> Log:
        """Its log has each team's as TEAM/KEY, and their mean as KEY."""
        pairs = zip(self._teams, rollout.teams, strict=True)
        logs = [each.update(own, fraction) for each, own in pairs]
        self._join_versions()
        steps = sum(log.pop("steps") for log in logs)
        by_key: dict[str, list[float]] = {}
        joined: Log = {"steps": steps}
        for name, log in zip(self._names, logs, strict=True):
            for key, value in log.items():
                joined[f"{name}/{key}"] = value
                by_key.setdefault(key, []).append(value)
        return {key: sum(each) / len(each) for key, each in by_key.items()} | joined

    def described(self, fraction: float) -> list[State]:
        return [own for each in self._teams for own in each.described(fraction)]

    def state(self) -> State:
        """The weights lie where one learner's would."""
        own = [{k: x for k, x in each.state().items() if k != "weights"} for each in self._teams]
        return {"weights": dict(self.version.weights), "teams": own}

    def own_state(self) -> State:
        return {"learners": [each.own_state() for each in self._teams]}

    def restore(self, state: State, own: State) -> None:
        for each, *states in zip(self._teams, state["teams"], own["learners"], strict=True):
            each.restore(*states)
        self._join_versions()

    def save_beside(self, folder: Folder) -> None:
        """No algorithm that trains teams has anything."""
