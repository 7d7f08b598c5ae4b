"""The checks of a class: those of any env, and that its two forms agree."""

import hashlib
from collections.abc import Callable
from typing import TYPE_CHECKING, cast

import numpy as np

from puffer._core import bindings
from puffer.envs.vector.actions import expert_actions, random_actions
from puffer.envs.vector.contract import Contract, Remark
from puffer.envs.vector.native import NativeEnvs, plain_blocks

if TYPE_CHECKING:
    from puffer.envs.compiled.library import ClassEnvLibrary

ENVS, STEPS, LONG_STEPS = 4, 200, 1000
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
        last = {"fills in its observation": self.shows_something}
        last |= {"starts each episode afresh": self.starts_afresh}
        return {**first, **usual, **last, "plays alike uncompiled": self.plays_alike_uncompiled}

    def shows_something(self) -> None:
        envs = self._make()
        if not any(envs.rows.obs.any() for _ in self._play(envs)):
            raise Remark("it is all zeros: observe must write into obs, as in obs[:] = ...")

    def starts_afresh(self) -> None:
        """Plays again from fields as play has left them, in place of what `setup` gave."""
        envs = self._make(short=False)
        first = cast("ClassEnvLibrary", self._library).first_state(envs.variants[0])
        kept, names = first.copy(), (first.dtype.names or ())[1:]
        steps = min(envs.variants[0].max_steps, LONG_STEPS)

        def changed(state: np.ndarray) -> list[str]:
            return [x for x in names if state[x].tobytes() != kept[x].tobytes()]

        def outcome(fields: list[str]) -> bytes:
            digest, logs = hashlib.sha256(), np.empty((len(envs.variants), bindings.LOG_SIZE))
            try:
                for name in fields:
                    first[name] = left[name][0]
                envs.start(0)
            finally:
                first[...] = kept
            for step in self._play(envs, steps):
                digest.update(envs.rows.obs.tobytes() + envs.rows.masks.tobytes())
                digest.update(envs.rows.rewards.tobytes() * (step > 0))
            envs.drain_logs(bindings.ALL_BUFFERS, logs)
            return digest.digest() + logs.tobytes()

        left, own = kept, range(min(ENVS, envs.layout.block_envs[0]))
        for _ in self._play(envs, steps - 1):  # it keeps the latest of the most changed
            states = (np.frombuffer(envs.core.state_of(0, x), first.dtype) for x in own)
            left = max(*states, left, key=lambda state: len(changed(state)))
        outcome([])  # which drains the logs
        if outcome(changed(left)) != (usual := outcome([])):
            guilty = [x for x in changed(left) if outcome([x]) != usual] or changed(left)
            raise Remark(
                f"reset leaves self.{', self.'.join(guilty)} as the last episode did. Training "
                "carries that over, but evaluation and replay start anew: set it in reset"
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
