"""The checks of a class: those of any env, and that its two forms agree."""

from collections.abc import Callable
from typing import TYPE_CHECKING, cast

import numpy as np

from puffer._core import bindings
from puffer.envs.vector.actions import expert_actions, random_actions
from puffer.envs.vector.contract import Contract, Remark
from puffer.envs.vector.native import NativeEnvs, plain_blocks

if TYPE_CHECKING:
    from puffer.envs.compiled.library import ClassEnvLibrary

ENVS, STEPS = 4, 200
TOLERANCE = 1e-4
CAUSES = (
    "numba widens small integers and float32s in arithmetic, where numpy wraps and rounds; and its "
    "ints wrap at 64 bits"
)


def _shown(envs: NativeEnvs) -> dict[str, np.ndarray]:
    rows = envs.rows
    shown = {
        "observation": envs.spaces.as_numbers(rows.obs),
        "mask": rows.masks,
        "turn": rows.active,
    }
    shown |= {"reward": rows.rewards, "ending": rows.terminated}
    shown |= {"expert": expert_actions(envs)} if envs.has_expert else {}
    return {name: each.astype(float) for name, each in shown.items()}


class ClassContract(Contract):
    def checks(self) -> dict[str, Callable[[], str | None]]:
        usual = {k: x for k, x in super().checks().items() if x != self.writes_everything}
        del usual["runs without memory errors"]
        first = {"runs without an exception": self.runs}
        last = {"starts each episode afresh": self.starts_afresh}
        return {**first, **usual, **last, "plays alike uncompiled": self.plays_alike_uncompiled}

    def starts_afresh(self) -> None:
        """Plays again with each field as play has left it, in place of what `setup` gave."""
        library = cast("ClassEnvLibrary", self._library)
        usual = self._digest(envs := self._make())
        first = library.first_state(envs.variants[0])
        left, kept = np.frombuffer(envs.core.state_of(0, 0), first.dtype), first.copy()
        for name in (first.dtype.names or ())[1:]:
            first[name] = left[name][0]
            try:
                envs.start(0)
                is_alike = self._digest(envs) == usual
            finally:
                first[name] = kept[name]
            if not is_alike:
                raise Remark(
                    f"reset leaves self.{name} as the last episode did. Training carries it over, "
                    "but evaluation and replay start it anew: set it in reset"
                )

    def plays_alike_uncompiled(self) -> None:
        """Both take each step from the same state, so that roundings do not add up."""
        variants = (
            self._library.configure(self._parameters | {"compiled": x}) for x in (True, False)
        )
        compiled, plain = (NativeEnvs(plain_blocks(x, ENVS), bindings.Pool(1)) for x in variants)
        rng = np.random.default_rng(0)
        for envs in compiled, plain:
            envs.start(0)
        for step in range(STEPS):
            self._heartbeat()
            ours, theirs = _shown(compiled), _shown(plain)
            for name in ours:
                if not np.allclose(ours[name], theirs[name], TOLERANCE, TOLERANCE, equal_nan=True):
                    raise Remark(f"at step {step}, its {name} differs: {CAUSES}")
            plain.load(compiled.save())
            actions = random_actions(
                compiled.spaces, compiled.layout.rows, rng, compiled.rows.masks
            )
            for envs in compiled, plain:
                self._heartbeat()
                envs.step(actions)
