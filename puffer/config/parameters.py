"""A named, typed and bounded value: an env's parameter, or a setting of the trainer."""

import contextlib
import json
import math
import numbers
import os
import re
import reprlib
from dataclasses import dataclass
from typing import Any

from puffer.errors import BadInput, suggestion

INT32_MAX = 2**31 - 1
MAX_LIST = 64


class WrongType(BadInput, TypeError):
    pass


@dataclass(frozen=True)
class Parameter:
    kind: type  # int, float, bool, str; tuple for a list of whole numbers, list for one of texts
    default: Any
    help: str
    low: float = -math.inf
    high: float = math.inf
    choices: tuple[str, ...] = ()
    unset: str = ""  # "auto" or "none" where the value may be None, which that word stands for

    def check(self, name: str, value: object) -> Any:
        """Gives the value as its plain Python type, or raises naming `name`."""
        if self.unset and (value is None or (isinstance(value, str) and value == self.unset)):
            return None
        if self.kind is str:
            return self._check_text(name, value)
        if self.kind is tuple:
            return self._check_list(name, value)
        if self.kind is list:
            return self._check_texts(name, value)
        if type(value).__module__ == "numpy" and getattr(value, "shape", None) == ():
            value = value.item()  # type: ignore[attr-defined]
        if not isinstance(value, numbers.Real) or (
            isinstance(value, bool) and self.kind is not bool
        ):
            raise WrongType(self.refusal(name, value))
        number: Any = value
        low, high = (0, 1) if self.kind is bool else (self.low, self.high)
        in_range = low <= number <= high and abs(number) < 1e308
        if not in_range or (self.kind is not float and number != int(number)):
            raise BadInput(self.refusal(name, value))
        return self.kind(value)

    def _check_list(self, name: str, value: Any) -> tuple[int, ...]:
        items = value if isinstance(value, list | tuple) else [value]
        if isinstance(value, str):  # 16,32 or 16 32, in brackets or not
            words = value.strip(" \t[]()").replace(",", " ").split()
            items = [int(word) if word.isdecimal() and len(word) < 20 else word for word in words]
        whole = Parameter(int, None, "", self.low, self.high)
        with contextlib.suppress(BadInput):
            if 0 < len(items) <= MAX_LIST:
                return tuple(whole.check(name, item) for item in items)
        raise BadInput(self.refusal(name, value))

    def _check_texts(self, name: str, value: Any) -> list[str]:
        """One text stays one item: how it splits is up to its reader."""
        if isinstance(value, str) and value.startswith("["):
            with contextlib.suppress(ValueError, RecursionError):
                value = json.loads(value)
        items = value if isinstance(value, list | tuple) else [value]
        return [text for item in items if (text := self._check_text(name, item).strip())]

    def _check_text(self, name: str, value: object) -> str:
        if re.match(r"-?(\d|inf\b)", str(self.default)):  # text that holds numbers takes them too
            value = ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
        text = os.fspath(value) if isinstance(value, os.PathLike) else value
        if not isinstance(text, str) or "\0" in text:
            raise WrongType(self.refusal(name, value))
        if self.choices and text.lower() not in self.choices:
            raise BadInput(self.refusal(name, text) + suggestion(text, self.choices))
        return text.lower() if self.choices else text

    def refusal(self, name: str, value: object) -> str:
        return f"{name} must be {self.expectation}, not {reprlib.repr(value)}"

    @property
    def expectation(self) -> str:
        if self.choices:
            text = "one of " + ", ".join(self.choices)
        elif self.kind is tuple:
            text = f"a list such as 16,32, of up to {MAX_LIST} numbers "
            text += f"from {self.low:.0f} to {self.high:,.0f}"
        elif self.kind in (bool, str, list):
            text = {bool: "true or false", str: "text", list: "a list of texts"}[self.kind]
        else:
            text = "a whole number" if self.kind is int else "a number"
            show = (lambda x: f"{int(x):,}") if self.kind is int else (lambda x: f"{x:g}")
            if self.high < math.inf:
                text += f" from {show(self.low)} to {show(self.high)}"
            elif self.low > -math.inf:
                text += f" of at least {show(self.low)}"
        return f"{text}, or {self.unset}" if self.unset else text


SEED = Parameter(int, 0, "seeds the envs, the weights and all sampling", 0, 2**64 - 1)
THREADS = Parameter(int, None, "worker threads; auto is the usable CPUs", 1, 1024, unset="auto")
BUFFERS = Parameter(
    int,
    None,
    "groups of envs that step together; auto is the threads, or 2 if a GPU acts",
    1,
    2**20,
    unset="auto",
)
MAX_STEPS = Parameter(
    int, None, "an episode's time limit; auto is the env's own", 1, INT32_MAX, unset="auto"
)
MOST_SIMULATIONS = 10**7
SIMULATIONS = Parameter(int, 0, "of a search for each move", 0, MOST_SIMULATIONS)
SKILL = Parameter(float, None, "from 0 to 1; alone, it has 200 simulations", 0, 1, unset="none")
EPISODES = Parameter(int, 256, "episodes to play", 1, 10**9)
REPLAY = Parameter(int, None, "play only the episode with this seed", 0, INT32_MAX, unset="none")
