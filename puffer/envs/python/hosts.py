"""A host runs a reader, and names the env that fails. This one is in the trainer's process."""

import contextlib
import traceback
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from puffer._core import bindings
from puffer.envs.python.readers.base import Reader
from puffer.envs.vector.parts import Misfit
from puffer.errors import BadInput, RunFailed

NewReader = Callable[[Callable[[int], None]], Reader]  # given its `enter`


class Share(NamedTuple):
    """Which of a batch's envs a host has."""

    name: str
    buffer: int
    first_env: int
    end_env: int

    def failure(self, index: int, what: str, trace: str) -> RunFailed:
        which = f" (env {self.first_env + index})" if index >= 0 else ""
        return RunFailed(f"env {self.name} in buffer {self.buffer} {what}{which}\n{trace}".rstrip())


class LocalHost:
    """Does its work in `recv`."""

    def __init__(self, share: Share, new_reader: NewReader, make: Callable[[int], Any]) -> None:
        self.share, self._make, self._index = share, make, -1
        self._reader = new_reader(self._enter)
        self._call: tuple[Any, ...] = ()

    def _enter(self, index: int) -> None:
        self._index = index
        bindings.mark_progress(self.share.buffer)

    def send(self, *call: Any) -> None:
        """Takes the name of one of the reader's methods, and its arguments."""
        self._call = call

    def recv(self) -> Any:
        try:
            return carry_out(self._call, self._reader, self._make)
        except BadInput:
            raise
        except Exception as error:
            what, trace = account_of(error, self._reader)
            raise self.share.failure(self._index, what, trace) from error
        finally:
            bindings.mark_progress()

    def close(self) -> None:
        with contextlib.suppress(Exception):
            self._reader.close()


def account_of(error: BaseException, reader: Reader | None = None) -> tuple[str, str]:
    """What an env did, and the trace of the error that is being handled, where that would help."""
    if isinstance(error, Misfit):
        return f"does not keep to its spaces: {error}", ""
    seen = reader.traits.spaces.as_numbers(reader.exchange.rows.obs) if reader else 0
    cause = (
        "" if np.isfinite(seen).all() else "gave an observation that is NaN or infinite, and then "
    )
    return f"{cause}raised {error!r}", traceback.format_exc()


def carry_out(call: tuple[Any, ...], reader: Reader, make: Callable[[int], Any]) -> Any:
    """`make` cannot be pickled, so it is no part of the call that needs it."""
    method, *arguments = call
    if method == "run":
        return arguments[0](reader, *arguments[1:])
    if method == "open":
        arguments.insert(0, make)
    return getattr(reader, method)(*arguments)
