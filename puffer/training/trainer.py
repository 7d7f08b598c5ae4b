"""One epoch of training, and the state that lets a run go on after a restart."""

import logging
import math
from contextlib import ExitStack, closing

from puffer._core.bindings import add_rows
from puffer.algorithms.base import Setup, algorithm_of
from puffer.config.resuming import check_resumable, fixed_settings
from puffer.config.schema import Config
from puffer.envs.batch import EnvBatch, open_envs
from puffer.errors import BadInput, RunFailed
from puffer.experience.choice import open_feed
from puffer.experience.collector import CollectorState
from puffer.experience.feeds import Feed
from puffer.experience.rollout import Rollout
from puffer.learning.diagnosis import NotFinite, explain
from puffer.policy.architecture import check_ids
from puffer.policy.lineup import each_network
from puffer.policy.placement import precision_of, warn_if_cpu_is_faster
from puffer.ranks import Ranks
from puffer.report.formats import several
from puffer.report.log import Log, announce
from puffer.selfplay.league import League
from puffer.selfplay.seating import Seating
from puffer.store.files import Folder
from puffer.store.migrations import with_layout
from puffer.store.state import State
from puffer.system.crowding import Crowding
from puffer.system.processes import StallClock
from puffer.teams.collecting import open_collectors, segment_shape
from puffer.teams.envs import by_policy, gather_rows
from puffer.teams.learning import learner_for, networks_for
from puffer.training.memory import check_network_fits, check_run_fits
from puffer.training.progress import Progress, Schedule, Timings
from puffer.training.symptoms import Symptoms
from puffer.training.warm_start import starting_point

logger = logging.getLogger("puffer")


class Trainer:
    """Building one checks the settings and writes no file. No env runs before `start`."""

    def __init__(self, config: Config, ranks: Ranks, saved: State | None = None) -> None:
        self.ranks, self._saved = ranks, saved
        with ExitStack() as undo:
            self.batch = batch = by_policy(undo.enter_context(closing(open_envs(config, ranks))))
            self.config, self.envs, self.dealer = batch.config, batch.envs, batch.dealer
            self._build(saved)
            undo.pop_all()

    def _build(self, saved: State | None) -> None:
        batch, config, ranks = self.batch, self.config, self.ranks
        self.architecture = networks_for(batch)
        for net in (networks := each_network(self.architecture)):
            check_network_fits(net)
        self.schedule = Schedule(config.schedule, self.envs)  # it may shorten the time limit
        if saved:
            self._take_up_tasks(with_layout(saved, self.envs.state_layout))
        announce("building the policy")
        self.architecture, weights, self._known = starting_point(batch, self.architecture, saved)
        networks = each_network(self.architecture)
        # Ranks that round otherwise would drift apart.
        is_plain = any(precision_of(net, config) == "float32" for net in networks)
        self.precision = "float32" if ranks.any(is_plain) else "bfloat16"
        self.envs.repeat_actions(repeat := config.policy.action_repeat)
        shape = segment_shape(batch, self.architecture, self.precision, learns=True)
        needs = [part for net in networks for part in algorithm_of(config).memory(config, net)]
        check_run_fits(batch, shape, bool(saved), needs)
        teams, limit = batch.team_names, math.ceil(self.envs.shortest_limit / repeat)
        scored = sum(each.share for each in self.dealer.sets if each.scored) if self.dealer else 1
        self.progress = Progress(config.train, self.envs.metrics, limit, teams, scored, repeat)
        setup = Setup(batch, shape, weights, self.progress.learning_rate, self._known)
        self.learner = learner_for(setup)
        samples = algorithm_of(config).minibatch_size(config)
        warn_if_cpu_is_faster(config, networks, batch.pool.threads, samples)
        seating = Seating(batch, shape, self.architecture) if config.selfplay.enabled else None
        self._carried, self.make_collector = open_collectors(
            batch, shape, seating, self.learner.explorers, learns=True
        )
        self.timings = Timings()
        self.league = League(config, seating, ranks) if seating else None
        self.symptoms = [Symptoms(config, self.progress, limit, team) for team in teams or [""]]
        self.feed, self._out_of_tasks = Feed(), False
        self._stopped_by = ""
        self._idle = StallClock(config.base.stall_timeout)
        self._crowding = Crowding(batch.pool.threads)
        if saved:
            self._restore(saved)
        if self.league:
            now = self.progress.steps, self.progress.epoch
            self.league.begin(self.learner.version.weights, *now, saved and saved["league"])

    def _take_up_tasks(self, saved: State) -> None:
        """Refuses settings, tasks and levels that are not the checkpoint's."""
        check_resumable(self.config, saved["settings"])
        if self.dealer and saved["ranks"][0]["tasks"]:
            self.dealer.restore([each["tasks"] for each in saved["ranks"]], self.ranks)
        for pattern, digest in self.batch.level_digests(of_eval=False).items():
            if saved["levels"] is not None and digest not in saved["levels"]:
                raise BadInput(
                    f"{pattern} has other levels than at the checkpoint: put those back, "
                    "or start a new run with --load-model-path"
                )

    def _restore(self, saved: State) -> None:
        """The envs follow in `start`."""
        self.learner.restore(saved["learner"], self.ranks.own(saved["ranks"]))
        self.progress.restore(saved["progress"])
        for symptoms, state in zip(self.symptoms, saved["symptoms"], strict=True):
            symptoms.state = state
        self.schedule.move_to(self.progress.fraction)
        self.timings.restore(saved["timings"] | ({} if self.ranks.is_first else {"evicted": 0}))

    def start(self, folder: Folder | None = None) -> None:
        """Live task sources record their pulls in the run's `folder`."""
        announce(f"starting {several(self.envs.layout.envs, 'env')}")
        if self.dealer:
            self.dealer.open_journals(folder, self.ranks.rank)
        saved, self._saved = self._saved["ranks"] if self._saved else [], None
        queued = start_or_restore_envs(self.batch, self._carried, saved, self.progress.epoch)
        gather_rows(self.batch)
        for net, own in zip(each_network(self.architecture), self.batch.by_policy, strict=True):
            check_ids(net, own.envs.rows.obs)
        if not self.envs.is_native and self.envs.spaces.masked and self.config.train.obey_masks:
            logger.info("the policy obeys the env's action mask (train.obey_masks)")
        self.learner.start(folder)
        self.progress.start_clock()
        self.feed = open_feed(
            self.config, self.make_collector, self.envs.layout.buffers, self.learner.version, queued
        )
        self._agree_on_tasks()

    @property
    def stop_reason(self) -> str | None:
        return (
            self._stopped_by
            or ("total_timesteps" if self.progress.is_over else None)
            or ("out_of_tasks" if self._out_of_tasks else None)
        )

    @property
    def was_signalled(self) -> bool:
        return self._stopped_by.startswith("SIG")

    def stop(self, reason: str) -> None:
        """Every rank must call this together, between epochs."""
        self._stopped_by = reason

    def revise(self, budget: int) -> None:
        """Every rank must call this together, between epochs."""
        progress = self.progress
        earlier = {step: each for step, each in progress.budgets.items() if step < progress.steps}
        progress.budgets = earlier | {progress.steps: budget}
        progress.follow_budgets()
        revisions = ", ".join(f"{step}:{each}" for step, each in progress.budgets.items())
        self.config = self.config.with_settings({"train.revisions": revisions})

    def run_epoch(self) -> None:
        """One rollout and one update. Between epochs, `log` and `state` may be called."""
        feed, learner, progress, timings = self.feed, self.learner, self.progress, self.timings
        timings.enter("collecting")
        rollout = feed.next_rollout()
        timings.enter("learning")
        timings.note_lags(learner.version.number, rollout.versions.tolist())
        update = self._learn(rollout)
        progress.advance(update, self.ranks.add([*map(add_rows, rollout.all_logs())]))
        if self.ranks.is_first:
            for symptoms, own in zip(self.symptoms, rollout.teams, strict=True):
                symptoms.observe(own, update)
                symptoms.observe_waiting(own.shape.architecture, timings.log())
        if self.league:
            with feed.at_rest():
                self.league.budget = progress.budget
                self.league.after_epoch(learner.version.weights, progress.steps, progress.epoch)
        feed.publish(learner.version)
        if self.config.schedule:
            with feed.at_rest():
                self.schedule.move_to(progress.fraction)
        if self.config.train.revisions:
            progress.follow_budgets()
        self._agree_on_tasks()
        self.batch.pool.limit_teams(self._crowding.team_size())
        timings.end_epoch()

    def _agree_on_tasks(self) -> None:
        """A rank that has run out goes on with empty rollouts until all have."""
        if self.dealer:
            self._out_of_tasks = not self.ranks.any(not self.feed.out_of_tasks)

    def _learn(self, rollout: Rollout) -> Log:
        try:
            update = self.learner.update(rollout, self.progress.fraction)
        except NotFinite as error:
            message = explain(error, rollout, self.envs, self.progress.epoch + 1, self.ranks.size)
            raise RunFailed(message) from None
        if self._idle.has_stalled(self.progress.steps + update["steps"]):
            raise RunFailed(
                f"no agent of {self.envs.name} has been active within base.stall_timeout"
            )
        return update

    def log(self) -> Log:
        """Every rank must call this together, and rank 0 gets the whole."""
        own = self.timings.collector_log(self.feed.evicted)
        if self.dealer:
            own |= self.dealer.log()
        shared = (
            self.progress.log(bool(self.stop_reason)) | self.timings.log() | self.schedule.log()
        )
        shared |= {f"env/{key}": mean for key, mean in self.envs.info_means().items()}
        if self.league:
            shared |= self.league.log()
        return shared | self.ranks.merge(own)

    def take_trace(self) -> str:
        """Every rank must call this together. Gives the new lines of episodes.jsonl."""
        if not (self.config.base.trace_episodes and self.dealer):
            return ""
        return "".join(self.ranks.gather(self.dealer.take_trace()))

    def state(self, queued: State) -> State:
        """Every rank must call this together, inside `feed.at_rest`. The arrays are lent."""
        (evicted,) = map(int, self.ranks.add([self.feed.evicted]))
        own = save_envs(self.batch, self._carried, queued) | self.learner.own_state()
        return {
            "settings": fixed_settings(self.config),
            "levels": list(self.batch.level_digests().values()),
            "learner": self.learner.state(),
            "known": list(self._known),
            "progress": self.progress.state(),
            "symptoms": [each.state for each in self.symptoms],
            "league": self.league and self.league.state(),
            "timings": self.timings.state(evicted),
            "ranks": self.ranks.gather(own),
        }

    def close(self) -> None:
        self.feed.close()
        self.batch.close()


def save_envs(batch: EnvBatch, carried: CollectorState, queued: State) -> State:
    layout = batch.envs.state_layout
    return carried.saved() | {
        "layout": layout,
        "envs": batch.envs.save() if layout else None,
        "tasks": batch.dealer and batch.dealer.state(),
        "segment_bytes": carried.shape.bytes,
        "queued": queued,
    }


def start_or_restore_envs(
    batch: EnvBatch, carried: CollectorState, saved: list[State], epoch: int
) -> State:
    """Takes every rank's state. Gives the feed's saved queue, where it still applies."""
    envs, dealer, ranks = batch.envs, batch.dealer, batch.ranks
    own = ranks.own(saved) if len(saved) == ranks.size else None
    if own and envs.can_load(own["layout"]):
        envs.load(own["envs"])
        carried.restore(own)
        if dealer and not own["tasks"]:
            dealer.adopt_running_episodes()
        queued: State = own["queued"] if own["segment_bytes"] == carried.shape.bytes else {}
        return queued
    if saved:
        carried.go_on_from(max(each["steps"].max() for each in saved))
    if saved and epoch and ranks.is_first:
        logger.warning("%s; all else is restored", _what_restarts(batch, saved))
    if dealer:
        dealer.take_back()
    # A restart takes streams that no earlier start has used.
    batch.start((epoch * ranks.size + ranks.rank) * envs.layout.envs)
    return {}


def _what_restarts(batch: EnvBatch, saved: list[State]) -> str:
    if (saved_ranks := len(saved)) != batch.ranks.size:
        tasks = ", and so do the task epochs under way and the difficulty pools"
        change = f"the checkpoint is of {saved_ranks} ranks, not {batch.ranks.size}"
        return f"{change}: episodes restart{tasks if batch.config.task_sets else ''}"
    if layout := batch.envs.state_layout:
        before = saved[0]["layout"] if isinstance(saved[0]["layout"], dict) else layout
        if before["blocks"] != layout["blocks"] and before["variants"] == layout["variants"]:
            return (
                "the envs are now in other blocks, as for another collector.mode: episodes restart"
            )
        return f"{batch.envs.name}'s state layout has changed: episodes restart"
    return f"{batch.envs.name}'s state cannot be saved: episodes restart"
