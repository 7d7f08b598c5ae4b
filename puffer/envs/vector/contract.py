"""What every env must do, as checks that play it. Each gives what is wrong, or nothing."""

import hashlib
from collections.abc import Callable, Iterator, Mapping

import numpy as np

from puffer._core import bindings
from puffer.envs.vector.actions import (
    expert_actions,
    first_empty_pick,
    first_illegal,
    random_actions,
)
from puffer.envs.vector.library import AT_ONCE, EnvLibrary
from puffer.envs.vector.native import NativeEnvs, plain_blocks
from puffer.envs.vector.protocol import Envs
from puffer.envs.vector.roles import Role
from puffer.envs.vector.rows import NO_SUCH_TEAM, WINNER_RULE

AGENTS = 128
STEPS = 300
EARLY_STEPS = 6  # later on, few games look alike
SHORT_LIMIT = 40  # so that resets are played too


class NotApplicable(Exception):
    pass


class Remark(Exception):
    """A check has passed, with something that the author should know."""


def _step_alike(envs: NativeEnvs, rng: np.random.Generator) -> np.ndarray:
    """All the envs prefer the same choices. Gives those in which an episode has ended."""
    sizes, rows = envs.spaces.choice_sizes, envs.rows
    liking = (1 + rng.random(sum(sizes))) * (rows.masks if envs.spaces.masked else 1)
    dims = np.split(np.broadcast_to(liking, (len(rows.obs), sum(sizes))), np.cumsum(sizes)[:-1], 1)
    envs.step(np.column_stack([each.argmax(axis=1) for each in dims]))
    return np.asarray((rows.terminated | rows.truncated).reshape(envs.layout.envs, -1).any(axis=1))


def _futures(envs: NativeEnvs, rng: np.random.Generator) -> list[bytes]:
    """Of each env, up to the end of its episode."""
    count, rows = envs.layout.envs, envs.rows
    digests, has_ended = [hashlib.sha256() for _ in range(count)], np.zeros(count, bool)
    for _ in range(SHORT_LIMIT):
        ends = _step_alike(envs, rng)
        obs, rewards = rows.obs.reshape(count, -1), rows.rewards.reshape(count, -1)
        for env in np.flatnonzero(~has_ended):
            digests[env].update(rewards[env].tobytes() + (b"" if ends[env] else obs[env].tobytes()))
        has_ended |= ends
    return [each.digest() for each in digests]


def expert_fault(envs: Envs, actions: np.ndarray, step: int) -> str | None:
    """What training would refuse in the expert's actions now. A Python env's NaN is no answer."""
    rows, layout = envs.rows, envs.layout
    each = envs.roles or [Role.whole("", envs.spaces)] * layout.agents
    names = np.tile([role.name for role in each], layout.envs)
    whole = rows.obs.reshape(layout.rows, -1).view(np.uint8)
    for name, role in {role.name: role for role in each}.items():
        own, masks = actions[:, role.dims], rows.masks[:, role.mask_columns(envs.spaces)]
        asked = rows.active & (names == name) & (envs.is_native | ~np.isnan(own[:, 0]))
        whose = name and f", for team {name}"
        if illegal := first_illegal(role.spaces, own[asked], masks[asked]):
            return f"at step {step}, its action {illegal[1]}{whose}"
        obs = np.zeros((layout.rows, role.spaces.obs_bytes), np.uint8)
        for in_row, in_own, size in role.pieces:
            obs[:, in_own : in_own + size] = whole[:, in_row : in_row + size]
        sets = [part.name for part in role.spaces.obs_parts if part.is_set]
        if fault := first_empty_pick(role.spaces, sets, obs, own, masks, asked):
            return f"at step {step}, it {fault}{whose}"
    return None


class Contract:
    """`heartbeat` is called before each call into the env, and `guard` with each new batch."""

    def __init__(
        self,
        library: EnvLibrary,
        parameters: Mapping[str, object],
        heartbeat: Callable[[], object] = lambda: None,
        guard: Callable[[NativeEnvs], object] = lambda envs: None,
    ) -> None:
        self._library, self._parameters = library, dict(parameters)
        self._heartbeat, self._guard = heartbeat, guard

    def checks(self) -> dict[str, Callable[[], str | None]]:
        return {
            "runs without memory errors": self.runs,
            "writes all its observations": self.writes_everything,
            "gives finite values within bounds": self.gives_sound_values,
            "always allows an action": self.allows_an_action,
            "keeps no global state": self.keeps_no_global_state,
            "does not depend on threads": self.ignores_threads,
            "replays from a snapshot": self.replays,
            "has an expert that keeps the rules": self.has_sound_expert,
            "names a team as the winner": self.names_sound_winners,
            "can be searched without cheating": self.is_searched_fairly,
        }

    def _make(
        self,
        threads: int = 1,
        seed: int | None = 0,
        short: bool = True,
        autoreset: str = "same_step",
    ) -> NativeEnvs:
        self._heartbeat()
        variant = self._library.configure(self._parameters)
        if short and variant.max_steps > SHORT_LIMIT and not self._library.core.resets_itself:
            variant = self._library.configure(self._parameters | {"max_steps": SHORT_LIMIT})
        # Whole strips of rows, so that the env writes straight into the arrays that are checked.
        envs = max(AGENTS // variant.agents // 16, 1) * 16
        blocks = (
            [(variant, 16)] * (envs // 16) if variant.agents > 1 else plain_blocks(variant, envs)
        )
        batch = NativeEnvs(blocks, bindings.Pool(threads), autoreset=autoreset)
        self._guard(batch)
        if seed is not None:
            batch.start(seed)
        return batch

    def _play(self, envs: NativeEnvs, steps: int = STEPS) -> Iterator[int]:
        """Yields before each step, and after the last."""
        rng = np.random.default_rng(0)
        for step in range(steps):
            yield step
            self._heartbeat()
            envs.step(random_actions(envs.spaces, envs.layout.rows, rng))
        yield steps

    def _digest(self, envs: NativeEnvs, between: Callable[[], object] = lambda: None) -> bytes:
        digest, rows = hashlib.sha256(), envs.rows
        for step in self._play(envs):
            between()
            outcomes = (rows.rewards, rows.terminated) if step else ()
            for array in (rows.obs, rows.masks, rows.active, *outcomes):
                digest.update(array.tobytes())
        return digest.digest()

    def runs(self) -> None:
        modes = ["same_step"] if self._library.core.resets_itself else ["same_step", "next_step"]
        for autoreset in modes:
            envs = self._make(short=autoreset != "same_step", autoreset=autoreset)
            for step in self._play(envs, 4 * STEPS):
                if step % 100 == 0 and self._library.core.renders:
                    envs.render(envs.layout.envs - 1)
            envs.drain_logs(bindings.ALL_BUFFERS, np.empty((len(envs.variants), bindings.LOG_SIZE)))
            envs.close()

    def writes_everything(self) -> str | None:
        """An element is unwritten if it keeps each of two different fillings."""
        twins = {fill: self._make(seed=None) for fill in (0x5A, 0xA5)}
        rng = np.random.default_rng(0)
        for step in range(STEPS):
            self._heartbeat()
            kept = {"obs": np.array(True), "masks": np.array(True)}
            for fill, envs in twins.items():
                arrays = {
                    name: getattr(envs.rows, name).reshape(envs.layout.rows, -1) for name in kept
                }
                for array in arrays.values():
                    array.view(np.uint8)[:] = fill
                if step:
                    envs.step(random_actions(envs.spaces, envs.layout.rows, rng))
                else:
                    envs.start(0)
                for name, array in arrays.items():
                    kept[name] = kept[name] & (array.view(np.uint8) == fill)
            for part, elements, stored in envs.spaces.placed:
                octets = kept["obs"][:, stored].reshape(envs.layout.rows, part.size, -1)
                for _, index in np.argwhere(octets.all(axis=-1))[:1]:
                    return (
                        f"{envs.spaces.name_of(elements.start + index)} is unwritten at step {step}"
                    )
            for _, index in np.argwhere(kept["masks"])[:1]:
                return f"element {index} of masks is unwritten at step {step}"
        return None

    def gives_sound_values(self) -> str | None:
        envs = self._make(short=False)
        rows, (low, high) = envs.rows, envs.spaces.obs_info.T[:2]
        for step in self._play(envs, 4 * STEPS):
            ended = rows.terminated | rows.truncated
            obs = np.concatenate([rows.obs, rows.final_obs[ended]])
            obs = envs.spaces.as_numbers(obs).reshape(-1, len(low))
            if (bad := ~(np.isfinite(obs) & (low <= obs) & (obs <= high))).any():
                row, index = np.argwhere(bad)[0]
                rule = f"it must be finite, in [{low[index]:g}, {high[index]:g}]"
                return f"{envs.spaces.name_of(index)} is {obs[row, index]:g} at step {step}; {rule}"
            if (bad := ~np.isfinite(rows.rewards)).any():
                return f"a reward is {rows.rewards[bad][0]} at step {step}"
        return None

    def allows_an_action(self) -> str | None:
        if not self._library.core.masked:
            raise NotApplicable("it has no masks")
        envs = self._make(short=False)
        starts = np.cumsum([0, *envs.spaces.choice_sizes[:-1]])
        for step in self._play(envs, 4 * STEPS):
            if not np.logical_or.reduceat(envs.rows.masks, starts, axis=1)[envs.rows.active].all():
                return f"an active agent has all actions masked at step {step}"
        return None

    def keeps_no_global_state(self) -> str | None:
        alone = self._digest(self._make())
        envs, neighbour = self._make(), self._play(self._make(seed=1))
        if self._digest(envs, between=lambda: next(neighbour)) != alone:
            return "the same seed gave another run: look for rand(), the clock or a mutable static"
        return None

    def ignores_threads(self) -> str | None:
        if self._digest(self._make(threads=3)) != self._digest(self._make()):
            return "three threads gave another run than one"
        return None

    def replays(self) -> str | None:
        if not self._library.core.snapshots:
            raise NotApplicable("it has no snapshots")
        envs = self._make()
        self._digest(envs)
        snapshot, expected = envs.save(), self._digest(envs)
        other = self._make(seed=1)
        other.load(snapshot)
        if self._digest(other) != expected:
            return "a restored run went another way: the state must be whole, and hold no pointer"
        return None

    def has_sound_expert(self) -> str | None:
        if not self._library.core.has_expert:
            raise NotApplicable("it has no expert")
        envs = self._make(short=False)
        for step in self._play(envs):
            before = envs.save() if self._library.core.snapshots else None
            actions = expert_actions(envs)
            if before is not None:
                envs.load(before)
                if expert_actions(envs).tobytes() != actions.tobytes():
                    return "it gave two actions in one state: draw from its rng, and keep nothing"
            if fault := expert_fault(envs, actions, step):
                return fault
        return None

    def names_sound_winners(self) -> str | None:
        envs = self._make()
        if not self._library.core.names_winner or envs.layout.agents == 1:
            raise NotApplicable("it has one agent, or no `winner` function")
        for step in self._play(envs, 4 * STEPS):
            if (envs.rows.verdict[envs.rows.over] == NO_SUCH_TEAM).any():
                return f"at step {step}, it named a team that the env does not have: {WINNER_RULE}"
        return None

    def is_searched_fairly(self) -> str | None:
        envs = self._make(short=False)
        variant, rows = envs.variants[0], envs.rows
        is_at_once = rows.active.reshape(envs.layout.envs, -1).sum(axis=1).max() > 1
        if obstacle := variant.obstacle_to_search or AT_ONCE * bool(is_at_once):
            raise NotApplicable(obstacle.partition(". ")[0])
        if self._library.core.redraws and (fault := self._fault_in_redraw(envs)):
            return fault
        if (step := self._step_with_secrets(self._make(short=False))) is None:
            return None
        found = f"at step {step}, games that had looked alike to their movers went different ways"
        if variant.core.spec["hides_nothing"]:
            raise Remark(f"{found}, so `hides_nothing` lets a search know more than its agent sees")
        return f"{found} after the same redraw: it leaves a secret, which a search would see"

    def _step_with_secrets(self, envs: NativeEnvs) -> int | None:
        """Where movers have seen and done the same, one redraw must leave the same game."""
        rows, agents, rng = envs.rows, envs.layout.agents, np.random.default_rng(0)
        histories, has_ended = [b""] * envs.layout.rows, np.zeros(envs.layout.envs, bool)
        for step in range(EARLY_STEPS):
            self._heartbeat()
            histories = [x + obs.tobytes() for x, obs in zip(histories, rows.obs, strict=True)]
            start, movers = envs.save(), np.flatnonzero(rows.active & ~has_ended.repeat(agents))
            envs.core.redraw(step)
            futures, first = _futures(envs, rng), dict[tuple[int, bytes], bytes]()
            for row in movers.tolist():
                if (
                    first.setdefault((row % agents, histories[row]), x := futures[row // agents])
                    != x
                ):
                    return step
            envs.load(start)
            has_ended |= _step_alike(envs, rng)
        return None

    def _fault_in_redraw(self, envs: NativeEnvs) -> str | None:
        """Where its outcome owes nothing to what was hidden, one redraw wipes out another."""
        rows = envs.rows

        def seen() -> bytes:
            return b"".join(
                x.tobytes() for x in (rows.obs[active], rows.masks[active], rows.active)
            )

        for step in self._play(envs):
            start, active = envs.save(), rows.active.copy()
            before = seen()
            envs.core.redraw(step)
            once = envs.save()
            if seen() != before:
                return f"at step {step}, it changed the mover's observation, its mask or its turn"
            envs.core.redraw(STEPS + step)
            envs.core.redraw(step)
            if not np.array_equal(envs.save(), once):
                return (
                    f"at step {step}, what it drew depends on what was hidden, so a search could "
                    "cheat: build it from what the agent sees, and from `rng`"
                )
            envs.load(start)
        return None
