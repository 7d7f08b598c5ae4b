"""[schedule]: env parameters that move over a run."""

from typing import Any

from puffer.envs.vector.protocol import Envs
from puffer.errors import BadInput
from puffer.report.log import Log


class Schedule:
    def __init__(self, ranges: dict[str, tuple[Any, Any]], envs: Envs) -> None:
        """Refuses what the envs would. They are left at the start."""
        self._ranges, self._envs = ranges, envs
        self._values: dict[str, float] = {}
        for fraction in (1, 0.5, 0):
            self.move_to(fraction)

    def move_to(self, fraction: float) -> None:
        """No env may be stepping."""
        share = min(fraction, 1)
        values = {key: _between(*ends, share) for key, ends in self._ranges.items()}
        if values == self._values:
            return
        try:
            self._envs.set_parameters(values)
        except BadInput as error:
            raise BadInput(f"[schedule], at {share:.0%} of the run: {error}") from None
        self._values = values

    def log(self) -> Log:
        return {f"schedule/{key}": value for key, value in self._values.items()}


def _between(first: float, last: float, share: float) -> float:
    value = min(max(first + (last - first) * share, min(first, last)), max(first, last))
    return round(value) if isinstance(first, int) and isinstance(last, int) else value
