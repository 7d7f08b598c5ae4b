"""The search: asking Optuna for settings, running them, and pruning the hopeless."""

import contextlib
import dataclasses
import logging
import os
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from puffer._core import bindings
from puffer.config.entries import Entry
from puffer.config.schema import Config
from puffer.errors import BadInput, RunFailed, import_extra
from puffer.report.formats import several
from puffer.report.log import quietly
from puffer.store import migrations
from puffer.store.files import Appender
from puffer.store.run_folder import RunFolder
from puffer.sweep.space import SearchSpace
from puffer.sweep.terms import Terms, changes
from puffer.sweep.trials import (
    HALF_WAY,
    QUARTER_WAY,
    Outcome,
    TrialProcess,
    is_hopeless,
    score_at,
    winner,
)
from puffer.system.machine import usable_cpus

JOURNAL, JOURNAL_START = "study.log", b'{"op_code"'
POLL_SECONDS = 0.05
JUDGE_SECONDS = 0.5

logger = logging.getLogger("puffer")


def _trial_folder(number: int) -> Path:
    return Path("trials", f"{number:04}")


def _check_free(folder: Path) -> None:
    journal, names = folder / JOURNAL, ["best.ini", "trials"]
    if os.path.isfile(journal) and journal.stat().st_size:
        with journal.open("rb") as file:
            names = [] if JOURNAL_START.startswith(file.read(len(JOURNAL_START))) else [JOURNAL]
    if taken := [folder / name for name in names if os.path.lexists(folder / name)]:
        raise BadInput(f"a sweep would replace {taken[0]}: move it, or give another --sweep-dir")


class _NoLock:
    """The folder is locked already, and Optuna's lock file would outlive a kill."""

    def acquire(self) -> bool:
        return True

    def release(self) -> None:
        pass


class Sweep:
    """`configure` gives the Config with some further settings. `stack` holds the folder's lock."""

    def __init__(
        self,
        configure: Callable[[Sequence[Entry]], Config],
        flags: Sequence[Entry],
        folder: Path | None,
        workers: int,
        stack: contextlib.ExitStack,
    ) -> None:
        self._configure, self._config, self._workers = configure, configure([]), workers
        self.space = SearchSpace.of(self._config, flags)
        self._optuna = optuna = import_extra("optuna", "sweep")
        optuna.logging.set_verbosity(logging.ERROR)
        self.folder = folder or Path("sweeps", self._config.definition.name)
        _check_free(self.folder)
        self._claimed = RunFolder(self.folder).claim(stack)
        self._study = study = self._open_study()
        told = [x.user_attrs["outcome"] for x in study.trials if "outcome" in x.user_attrs]
        stored, told = migrations.sweep(study.user_attrs, told, self.folder / JOURNAL)
        self.outcomes = [Outcome(**outcome) for outcome in told]
        self._threads = self._config.vec.num_threads or max(usable_cpus().usable // workers, 1)
        self._terms = Terms.of(self._config, self.space, self._threads)
        if stored:
            self._go_on_from(Terms(**stored))
        study.set_user_attr("terms", vars(self._terms) | {"format": migrations.FORMAT})
        seed = (self._config.base.seed + len(study.trials)) % 2**32
        study.sampler = optuna.samplers.TPESampler(seed=seed)
        for trial in study.get_trials(states=[optuna.trial.TrialState.RUNNING]):  # it was killed
            study.tell(trial.number, state=optuna.trial.TrialState.FAIL)

    def _open_study(self) -> Any:
        """The folder's own, if it has one."""
        optuna = self._optuna
        Appender(self._claimed, JOURNAL, sys.maxsize).close()  # drops a line that was cut short
        journal = optuna.storages.journal.JournalFileBackend(
            str(self._claimed.lasting_path / JOURNAL), _NoLock()
        )
        directions = ["maximize" if self.space.sign > 0 else "minimize", "minimize"]
        return optuna.create_study(
            study_name="sweep",
            storage=optuna.storages.JournalStorage(journal),
            directions=directions,
            load_if_exists=True,
        )

    def _go_on_from(self, earlier: Terms) -> None:
        """Refuses whatever would make the earlier trials mean something else."""
        now = self._terms
        for what, changed in (
            ("of another env, metric or goal", changes(earlier.aim, now.aim)),
            ("over another distribution", self._changed_distribution()),
            ("with other settings", self.done and changes(earlier.settings, now.settings)),
        ):
            if changed:
                raise BadInput(
                    f"{self.folder} holds a sweep {what} ({changed}): undo that, or give another "
                    "--sweep-dir"
                )
        if not self.done:
            return
        self._terms = dataclasses.replace(now, judge=earlier.judge)
        if earlier.threads not in (0, now.threads):
            logger.warning(
                "a trial now has %s, and had %d before: their seconds do not compare",
                *(several(now.threads, "thread"), earlier.threads),
            )

    def _changed_distribution(self) -> str:
        """Optuna knows only the searched values, which stand for others under another one."""
        for trial in self._study.trials:
            values = dict(x.split("=") for x in trial.user_attrs.get("settings", "").split())
            for each in (each for each in self.space.ranges if each.key in trial.params):
                if not each.would_give(trial.params[each.key], values.get(each.key)):
                    return f"that of {each.key} was not {each.distribution}"
        return ""

    @property
    def done(self) -> list[Outcome]:
        return [each for each in self.outcomes if each.status == "done"]

    def run(self) -> Iterator[Outcome]:
        """Until max_runs trials have ended, over all resumes, or a deferred signal arrives."""
        running: dict[Any, TrialProcess] = {}
        judged_at = time.monotonic()
        try:
            while len(self.outcomes) < self.space.max_runs and not bindings.deferred_signal():
                if self._claimed.has_moved:  # trials find their folders by name
                    raise RunFailed(f"{self.folder} has been moved: continue with --sweep-dir")
                if len(running) < min(self._workers, self.space.max_runs - len(self.outcomes)):
                    trial = self._ask()
                    try:
                        running[trial] = self._launch(trial)
                    except BadInput as error:
                        yield self._tell(trial, Outcome(trial.number, "failed", detail=str(error)))
                    continue
                time.sleep(POLL_SECONDS)
                if judging := time.monotonic() - judged_at > JUDGE_SECONDS:
                    judged_at = time.monotonic()
                for trial, child in list(running.items()):
                    if not bindings.deferred_signal() and (
                        outcome := self._inspect(trial.number, child, judging)
                    ):
                        running.pop(trial).stop()
                        yield self._tell(trial, outcome)
        finally:
            for child in running.values():
                child.stop()

    def _ask(self) -> Any:
        if not self._study.get_trials(deepcopy=False):
            self._study.enqueue_trial(
                {k: v for each in self.space.ranges for k, v in each.first_guess().items()}
            )
        return self._study.ask()

    def _launch(self, trial: Any) -> TrialProcess:
        entries = [each.suggest(trial) for each in self.space.ranges]
        trial.set_user_attr("settings", " ".join(f"{e.key}={e.value}" for e in entries))
        # A seed for each trial, so that the search cannot fit itself to one.
        base = self._config.base
        entries.append(Entry("base.seed", (base.seed + trial.number) % 2**64, "sweep"))
        entries.append(Entry("base.load_model_path", base.load_model_path, "sweep"))
        with quietly():  # the settings have given their notices once
            config = self._configure(entries)
        folder, threads = _trial_folder(trial.number), config.vec.num_threads or self._threads
        return TrialProcess(config, self._claimed, folder, threads, self._terms.judge)

    def _inspect(self, number: int, child: TrialProcess, judging: bool) -> Outcome | None:
        status = child.process.poll()
        if status:
            return Outcome(number, "failed", detail=child.error_message())
        if status is None and not judging:
            return None
        curve = child.curve(self.space.metric)
        if status is None and not is_hopeless(curve, self.done, self.space.sign):
            return None
        if not curve:
            return Outcome(number, "failed", detail=f"it logged no {self.space.metric}")
        _, seconds, score = curve[-1]
        if status is not None and (judged := child.last_score()) is not None:
            score = judged
        ending = "pruned" if status is None else "done"
        half, quarter = score_at(curve, HALF_WAY), score_at(curve, QUARTER_WAY)
        return Outcome(number, ending, score, seconds, "", half, quarter)

    def _tell(self, trial: Any, outcome: Outcome) -> Outcome:
        if not outcome.detail:
            outcome = dataclasses.replace(outcome, detail=trial.user_attrs["settings"])
        trial.set_user_attr("outcome", vars(outcome))
        states = self._optuna.trial.TrialState
        if outcome.status == "done":
            self._study.tell(trial, [outcome.score, outcome.seconds])
        else:
            self._study.tell(
                trial, state=states.PRUNED if outcome.status == "pruned" else states.FAIL
            )
        self.outcomes.append(outcome)
        if self.done and not self.best_is_edited():
            best = _trial_folder(winner(self.done, self.space.sign).number) / "settings.ini"
            with self._claimed.open(best, "rb") as settings:
                self._claimed.write("best.ini", settings.read())
        return outcome

    def best_is_edited(self) -> bool:
        best, trials = self.folder / "best.ini", self.folder.glob("trials/*/settings.ini")
        return best.is_file() and best.read_bytes() not in map(Path.read_bytes, trials)

    def best_settings(self) -> Path:
        own = _trial_folder(winner(self.done, self.space.sign).number) / "settings.ini"
        return self.folder / (own if self.best_is_edited() else "best.ini")

    def front(self) -> list[Outcome]:
        """The trials that no other beats in both score and time, quickest first."""
        numbers = {trial.number for trial in self._study.best_trials}
        return sorted(
            (each for each in self.done if each.number in numbers),
            key=lambda each: each.seconds or 0,
        )
