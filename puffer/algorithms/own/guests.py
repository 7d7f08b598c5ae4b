"""Building a user's modules, calling them, and holding them to what the docs ask."""

import contextlib
import functools
import math
import operator
import random
import traceback
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn

import puffer
from puffer._core.bindings import mark_progress
from puffer.algorithms.own.attributes import Attributes, Unfit
from puffer.algorithms.own.run import Run, Steps, steps_in
from puffer.config.schema import PARAMETERS
from puffer.envs.batch import EnvBatch
from puffer.errors import BadInput, RunFailed
from puffer.experience.rollout import Rollout
from puffer.learning.autograd import TorchBackend
from puffer.learning.backend import Backend, NoNumbers, Step
from puffer.learning.diagnosis import NotFinite
from puffer.learning.returns import RewardScaler
from puffer.learning.samples import Outputs
from puffer.policy.module import as_shown
from puffer.report.log import Log
from puffer.store.state import State
from puffer.system.imports import import_call, split_calls, without_digests

LEAST_LOGIT = -1e4  # stands for the log of 0
_LIBRARIES = tuple(str(Path(str(each.__file__)).parent) + "/" for each in (torch, np, puffer))


@contextlib.contextmanager
def _blamed(title: str, when: str, kind: type[Exception] = RunFailed) -> Iterator[None]:
    try:
        yield
    except Unfit as error:
        raise kind(f"{title}: {error}") from None
    except (NotFinite, MemoryError, BadInput):
        raise
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        own = [x for x in frames if not x.filename.startswith((*_LIBRARIES, contextlib.__file__))]
        where = f" ({own[-1].filename}:{own[-1].lineno})" if own else ""
        raise kind(f"{title} raised {error!r} {when}{where}") from error


class Guest:
    """One user's module."""

    def __init__(self, key: str, text: str, method: str, run: Run) -> None:
        kind, arguments, keywords = import_call(text, key)
        self.title, policy = f"{key} {without_digests(text)}", run.policy
        parts = (*policy.named_modules(), *policy.named_parameters(), *policy.named_buffers())
        shared = {"run": run, "settings": run.settings} | {f"policy.{k}": x for k, x in parts}
        if isinstance(kind, type) and not issubclass(kind, nn.Module):
            raise BadInput(f"{self.title} must be a subclass of torch.nn.Module")
        with _blamed(self.title, "as it was built, with the run as its first argument", BadInput):
            self.module = kind(run, *arguments, **keywords).to(run.device)
            self.attributes = Attributes(self.module, "self", shared, run.device)
        if getattr(type(self.module), method, None) is getattr(nn.Module, method, None):
            raise BadInput(f"{self.title} needs a method `{method}`")
        self.name, known = type(self.module).__name__, {*map(id, shared.values())}
        named = self.module.named_parameters()
        self.parameters = {f"{self.name}/{k}": x for k, x in named if id(x) not in known}

    def figures(self, given: object) -> Log:
        """A tensor's is its mean."""
        if not isinstance(given, Mapping | None):
            what = type(given).__name__
            raise BadInput(f"{self.title}: its figures must be a dict of numbers, not a {what}")
        log = {}
        for key, value in (given or {}).items():
            try:
                log[f"{self.name}/{key}"] = float(torch.as_tensor(value).detach().double().mean())
            except (TypeError, ValueError, RuntimeError):
                raise BadInput(f"{self.title}: its figure {key!r} is not a number") from None
        return log


def _shape_of(value: object) -> str:
    return f"shape {[*value.shape]}" if isinstance(value, Tensor) else f"a {type(value).__name__}"


def _check_loss(loss: object, title: str, rows: int | None = None) -> Tensor:
    """Gives its mean."""
    if not isinstance(loss, Tensor) or loss.shape not in ((), (rows or loss.numel(),)):
        wanted = f"a tensor of one number, or of one for each row: [] or [{rows or 'rows'}]"
        raise BadInput(f"{title}: a loss must be {wanted}, not {_shape_of(loss)}")
    if not math.isfinite((mean := loss.float().mean()).item()):
        raise NotFinite("its loss", title)
    if not (loss.grad_fn or isinstance(loss, nn.Parameter)) and loss.any():
        raise BadInput(
            f"{title}: its loss has no gradient, so nothing would learn from it: look for "
            "detach, item, numpy or no_grad on its way. Only a loss of 0 may be a constant"
        )
    return mean


def _is_finite(tensors: Iterable[Tensor | None]) -> bool:
    return all(each is None or each.isfinite().all() for each in tensors)


def _global_streams(device: torch.device, reads_all: bool) -> dict[str, object]:
    """Where they stand. Only torch's is quick enough to read at every step."""
    torchs = torch.cuda.get_rng_state(device) if device.type == "cuda" else torch.get_rng_state()
    found: dict[str, object] = {"torch": torchs.numpy().tobytes()}
    if not reads_all:
        return found
    _, key, *rest = cast(tuple[Any, ...], np.random.get_state())
    return found | {"numpy": (key.tobytes(), rest), "random": random.getstate()}


def _are_probabilities(outputs: Tensor, sizes: Sequence[int]) -> bool:
    choices = [x for x in outputs[:, : sum(sizes)].float().split([*sizes], 1) if x.shape[1] > 1]
    return any(x.min() >= 0 and (x.sum(1) - 1).abs().max() < 1e-5 for x in choices)


class Guests:
    """The modules that a setting names. Their parameters join the policy's in a new backend."""

    def __init__(
        self, key: str, texts: Sequence[str], method: str, batch: EnvBatch, backend: Backend
    ) -> None:
        assert isinstance(backend, TorchBackend)
        config, self._rank = batch.config, batch.ranks.rank
        settings = {name: operator.attrgetter(name)(config) for name in PARAMETERS}
        self.run, self._seed = Run(backend.policy, settings), config.base.seed
        self._first = backend.weights()
        with self._seeded():
            self._each = [Guest(key, text, method, self.run) for text in texts]
        if backend.weights().keys() != self._first.keys():
            raise BadInput(f"{key} changed the policy's layers: keep new ones in its own module")
        if len({each.name for each in self._each}) < len(texts):
            raise BadInput(f"{key} names two classes alike, whose figures would mix: subclass one")
        parameters = {k: x for each in self._each for k, x in each.parameters.items()}
        self.backend = TorchBackend(backend.policy, config.train, parameters)
        self._key, self._shapes = key, {k: [*x.shape] for k, x in parameters.items()}
        with _blamed(key, "as it was built", BadInput):  # it may change more than the weights
            policy = Attributes(backend.policy, "run.policy", {"run": self.run}, self.run.device)
        self._saved = [(key, policy), *((each.title, each.attributes) for each in self._each)]
        self._gradient_steps = 0  # through run.step
        self._sums: dict[str, np.ndarray] = {}  # of each figure in this update, with its weight

    @contextlib.contextmanager
    def _seeded(self, *key: int) -> Iterator[None]:
        """Seeds the global random streams, so that they need no saving, and then puts them back."""
        seed = int(np.random.SeedSequence([self._seed, 5, *key]).generate_state(1)[0])
        device, before = self.run.device, (random.getstate(), np.random.get_state())
        with torch.random.fork_rng([device] if device.type == "cuda" else []):
            random.seed(seed)
            np.random.seed(seed)
            is_cpu = device.type == "cpu"
            (torch.default_generator.manual_seed if is_cpu else torch.manual_seed)(seed)
            try:
                yield
            finally:
                random.setstate(before[0])
                np.random.set_state(before[1])

    @contextlib.contextmanager
    def updating(self, number: int, fraction: float, log: Log) -> Iterator[None]:
        """Adds the figures' means to the log, which has the learning rate."""
        self.run.fraction, self.run.learning_rate, self._sums = fraction, log["learning_rate"], {}
        with self._seeded(1 + self._rank, number):
            yield
        log |= {f"loss/{key}": float(total / weight) for key, (total, weight) in self._sums.items()}

    def _note(self, figures: Log, weight: int = 1) -> None:
        for key, value in figures.items():
            self._sums[key] = self._sums.get(key, 0) + np.array([value * weight, weight])

    def state(self) -> State:
        counts = [self.run.fraction, self.run.learning_rate, self._gradient_steps]
        modules = []
        for title, attributes in self._saved:
            with _blamed(title, "as it was saved"):
                modules.append(attributes.state())
        return {"counts": counts, "shapes": self._shapes, "modules": modules}

    def restore(self, state: State) -> None:
        for name in state["shapes"] | self._shapes:
            old, new = (each.get(name, "absent") for each in (state["shapes"], self._shapes))
            if old != new:
                raise BadInput(
                    f"the parameters of {self._key} cannot change when a run resumes: {name} was "
                    f"{old}, and is now {new}. Put it back, or start anew with --load-model-path"
                )
        self.run.policy.load(self._first)  # a constructor may have set its own first weights
        self.run.fraction, self.run.learning_rate, self._gradient_steps = state["counts"]
        for (title, attributes), own in zip(self._saved, state["modules"], strict=True):
            with _blamed(title, "as it was restored", BadInput):
                attributes.restore(own)


class OwnLosses(Guests):
    """train.losses, as one more Loss at a rollout's rows."""

    name, heads, sums, numbers = "own", (), (), NoNumbers()

    def __init__(self, batch: EnvBatch, backend: Backend) -> None:
        texts = split_calls(batch.config.train.losses or "")
        super().__init__("train.losses", texts, "forward", batch, backend)
        self.run.step = self._refuse_step
        self._at_fault: list[Guest] = []  # for a gradient that is not finite

    def _refuse_step(self, loss: Tensor) -> None:
        raise TypeError("run.step is for an algorithm: a loss returns its value")

    def prepare(self, rollout: Rollout, scaler: RewardScaler, advantages: np.ndarray) -> None:
        self._steps, acted = steps_in(self.run, rollout, scaler, advantages)
        places = np.full(rollout.rewards.shape, -1)  # in the steps, of the rows that are there
        places[acted] = np.arange(len(self._steps))
        self.arrays = (places,)

    def in_torch(self, outputs: Outputs, *arrays: Any) -> tuple[Tensor, list[Tensor]]:
        (places,), total = arrays, outputs.values.new_zeros(())
        kept = places >= 0
        if not (rows := int(kept.sum())) or not torch.is_grad_enabled():  # as when it is probed
            return total, []
        for each in self._each:
            heads = as_shown({name: head[kept] for name, head in outputs.heads.items()})
            for head in (x for x in heads.values() if x.requires_grad):
                head.register_hook(functools.partial(self._watch, each))  # type: ignore[no-untyped-call]
            with _blamed(each.title, "in forward"):
                given = each.module(self._steps[places[kept]], heads)
            loss, figures = given if isinstance(given, tuple) and len(given) == 2 else (given, None)
            try:
                mean = _check_loss(loss, each.title, rows)
            except NotFinite:
                if _is_finite([outputs.values[kept]]):
                    raise
                raise NotFinite("its outputs") from None
            self._note({each.name: mean.item()} | each.figures(figures), rows)
            total = total + mean
        return total, []  # it counts once for each active row

    def _watch(self, guest: Guest, gradient: Tensor | None) -> None:
        if not _is_finite([gradient]):
            self._at_fault.append(guest)

    def at_fault(self) -> str:
        """Right after a gradient that was not finite. One that calls run.policy goes unseen."""
        for each in self._each:
            if each in self._at_fault or not _is_finite(x.grad for x in each.parameters.values()):
                return each.title
        return " or ".join(["the policy", *(each.title for each in self._each)])


class OwnUpdates(Guests):
    """The module that train.algorithm names."""

    def __init__(self, batch: EnvBatch, backend: Backend) -> None:
        text = batch.config.train.algorithm
        super().__init__("train.algorithm", [text], "update", batch, backend)
        (self._guest,), self.run.step = self._each, self._step
        self.explores = hasattr(self._guest.module, "explore")
        self._has_explored, self._is_new_rollout = False, True
        if self.run.policy.state_size and not getattr(self._guest.module, "recurrent", False):
            raise BadInput(
                f"{self._guest.title} cannot train a recurrent network, unless it has "
                "`recurrent = True` and takes its outputs from run.unroll()"
            )

    def _step(self, loss: Tensor) -> None:
        title = self._guest.title
        mean = _check_loss(loss, title)
        if not mean.requires_grad:
            return
        self._gradient_steps += 1
        if not self.backend.step_on(mean, Step(self.run.learning_rate, self._gradient_steps)):
            raise NotFinite("the gradient", title)
        self._note({self._guest.name: mean.item()})

    def update(self, steps: Steps) -> None:
        guest, self._is_new_rollout = self._guest, True
        with _blamed(guest.title, "in update"):
            given = guest.module.update(steps)  # type: ignore[operator]
        self._note(guest.figures(given))
        if not _is_finite(self.run.policy.parameters()):
            raise NotFinite("the policy's weights", guest.title)

    @torch.no_grad()
    def explore(self, outputs: np.ndarray, masks: np.ndarray) -> np.ndarray:
        run, guest = self.run, self._guest
        masks = masks if masks.shape[1] else np.ones((len(masks), sum(run.choices)), bool)
        given = [torch.from_numpy(each).to(run.device) for each in (outputs, masks)]
        before = _global_streams(run.device, self._is_new_rollout)
        with _blamed(guest.title, "in explore"):
            found = guest.module.explore(*given)  # type: ignore[operator]
        after = _global_streams(run.device, self._is_new_rollout)
        for name in (each for each in before if before[each] != after[each]):
            raise BadInput(
                f"{guest.title}: explore drew from the global stream of {name}, which no resume "
                "could repeat: give log-probabilities and let training draw, or make a generator "
                "in __init__"
            )
        if not (isinstance(found, Tensor) and found.shape == outputs.shape):
            wanted = f"a tensor of shape {list(outputs.shape)}, not {_shape_of(found)}"
            raise BadInput(f"{guest.title}: explore must give {wanted}")
        if not (found < math.inf).all() and np.isfinite(outputs).all():
            raise RunFailed(f"{guest.title}: explore gave NaN or infinity")
        # Over a whole run, some logits would add up to 1 by chance.
        if not self._has_explored and run.choices and _are_probabilities(found, run.choices):
            raise BadInput(f"{guest.title}: explore gave probabilities, and must give their logs")
        self._has_explored, self._is_new_rollout = True, False
        mark_progress()
        return found.float().clamp(min=LEAST_LOGIT).cpu().numpy()
