"""The loop of a run: epochs, with the hooks that are due between them."""

import itertools
from collections.abc import Callable, Sequence

from puffer.training.hooks.base import Hook
from puffer.training.stop_signals import STOP_SIGNALS
from puffer.training.trainer import Trainer


def run_epochs(trainer: Trainer, hooks: Sequence[Hook], stop_signal: Callable[[], int]) -> None:
    is_behind = any(hook.is_behind() for hook in hooks)  # a resume first does what was still due
    while is_behind or not trainer.stop_reason:
        if not is_behind:
            trainer.run_epoch()
        is_behind = False
        # Clocks and signals differ between ranks, which must all take the same steps.
        arrived = stop_signal()
        signalled = [arrived == number for number in STOP_SIGNALS]
        votes = trainer.ranks.add([hook.is_due() for hook in hooks] + signalled)
        if stop := next(itertools.compress(STOP_SIGNALS, votes[len(hooks) :]), None):
            trainer.stop(stop.name)
        for hook in itertools.compress(hooks, votes):
            if not trainer.stop_reason:
                hook.after_epoch()
        if trainer.stop_reason:  # a hook may have given one
            for symptoms in trainer.symptoms if trainer.stop_reason != "stop_score" else ():
                symptoms.conclude()
            with trainer.feed.at_rest():
                for hook in hooks:
                    hook.after_epoch()
