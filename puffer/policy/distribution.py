"""The distribution of actions, in torch. csrc/nn/heads has its native form."""

import math

import torch
from torch import Tensor

from puffer.envs.vector.interface import ACTION_KINDS
from puffer.policy.architecture import LOG_STD_BOUNDS, Architecture
from puffer.policy.picks import EMPTY_LOGIT

MASKED_LOGIT = -1e9  # as in the C kernels
MODE_WIDTH = 1 / 8  # as in box.h
LOG_TAU = math.log(math.tau)


class Distribution:
    """Of outputs [rows, outputs], in any float type. Actions are [rows, dims], in the policy's
    units, and what is said of them is [rows]."""

    def __init__(
        self, net: Architecture, outputs: Tensor, log_std: Tensor | None, allowed: Tensor | None
    ) -> None:
        self._net, self._log_std, self._allowed = net, log_std, allowed
        self._dims = [net.dims_of(kind) for kind in ACTION_KINDS]
        logits, self._means, aims = outputs, outputs, outputs
        if net.is_squashed:
            choices, boxes, _ = net.output_sizes
            logits, self._means, log_stds = outputs.split([choices, boxes, boxes], 1)
            self._log_std = log_stds.clamp(*LOG_STD_BOUNDS)
        elif len(set(net.action_kinds)) > 1:
            logits, self._means, aims = outputs.split(net.output_sizes, 1)
        self._logits = logits if allowed is None else logits.masked_fill(~allowed, MASKED_LOGIT)
        if self._dims[2]:
            self._x, self._y = aims[:, 0::2], aims[:, 1::2]
            self._s = (1 + self._x.square() + self._y.square()).sqrt()

    def _split(self, actions: Tensor) -> list[Tensor | None]:
        """The choices, the boxes and the angles, or None for a kind that it lacks."""

        def columns(dims: list[int]) -> Tensor:
            if len(dims) == actions.shape[1]:
                return actions
            return torch.stack([actions[:, each] for each in dims], 1)  # an index would be uploaded

        return [columns(dims) if dims else None for dims in self._dims]

    def _log_probabilities(self) -> list[Tensor]:
        """[choices, rows] for each dimension, since torch's CPU kernels then work across rows."""
        logits, sizes = self._logits.T.contiguous(), self._net.choice_sizes
        return [each.log_softmax(0) for each in (logits.split(sizes) if sizes[1:] else [logits])]

    def probabilities(self) -> Tensor:
        return torch.cat([x.softmax(1) for x in self._logits.split(self._net.choice_sizes, 1)], 1)

    def _inverse_density(self, angles: Tensor) -> Tensor:
        """Of a wrapped Cauchy distribution, divided by tau. See csrc/nn/heads/angle.h."""
        turned = math.pi * angles.to(self._x)
        along = self._x * turned.cos() + self._y * turned.sin()
        across = self._x * turned.sin() - self._y * turned.cos()
        total = self._s + torch.where(along > 0, along, -along)
        return torch.where(along > 0, (1 + across.square()) / total, total)

    def _gaussian(self, boxes: Tensor, std: float = 0) -> tuple[Tensor, Tensor]:
        """The cross-entropy with a teacher of that std, and the entropy."""
        assert self._log_std is not None
        precision, normalizer = (-self._log_std).exp(), (self._log_std + LOG_TAU / 2).sum(-1)
        z = (boxes.to(self._means) - self._means) * precision
        squares = z.square().sum(1) + (std * precision).square().sum(-1)
        return 0.5 * squares + normalizer, (normalizer + 0.5 * z.shape[1]).expand(len(z))

    def _toward_mode(self, boxes: Tensor) -> Tensor:
        """Zeros, with the gradient of a Cauchy loss at the means; see box.h."""
        assert self._log_std is not None
        z = (boxes.to(self._means) - self._means) * (-self._log_std.detach()).exp()
        cost = 0.5 * (MODE_WIDTH**2 + z.square()).log().sum(1)
        return cost - cost.detach()

    def assess(self, actions: Tensor) -> tuple[Tensor, Tensor]:
        """Gives their log-probability, and the entropy."""
        choices, boxes, angles = self._split(actions)
        parts = []
        if choices is not None:
            for dim, each in enumerate(self._log_probabilities()):
                chosen = each.gather(0, choices[None, :, dim].long()).squeeze(0)
                parts.append((chosen, -(each.exp() * each).sum(0)))
        if boxes is not None:
            cost, entropy = self._gaussian(boxes)
            parts.append((-cost, entropy))
        if angles is not None:
            cost = (self._inverse_density(angles).log() + LOG_TAU).sum(1)
            parts.append((-cost, (LOG_TAU - (0.5 + 0.5 * self._s).log()).sum(1)))
        log_prob, entropy = (sum(rest, first) for first, *rest in zip(*parts, strict=True))
        return log_prob, entropy

    def squash(self, noise: Tensor) -> tuple[Tensor, Tensor]:
        """From standard normal draws [rows, dims]: the boxes, with 0 for each choice; and their
        log-probability."""
        assert self._log_std is not None
        none = torch.zeros_like(noise := noise.to(self._means))
        if (own := self._split(noise)[1]) is None:
            return none, none[:, 0]
        noise, boxes = own, self._dims[1]
        drawn = self._means + self._log_std.exp() * noise
        log_slope = 2 * (math.log(2) - drawn - torch.nn.functional.softplus(-2 * drawn))
        density = -0.5 * (noise.square() + LOG_TAU) - self._log_std - log_slope
        columns = dict(enumerate(none.T)) | dict(zip(boxes, drawn.tanh().T, strict=True))
        return torch.stack([*columns.values()], 1), density.sum(1)

    def weigh(self) -> tuple[Tensor, Tensor, Tensor]:
        """The choices' chances [rows, logits], their entropy, and that of uniform ones."""
        each = self._log_probabilities() if self._dims[0] else []
        logs, uniform = torch.cat(each).T if each else self._logits, self._logits.new_zeros(())
        for own in each:
            uniform = uniform + (~(own < EMPTY_LOGIT / 2)).sum(0).to(own).log()
        return logs.exp(), -(logs.exp() * logs).sum(1), uniform.expand(len(logs))

    def overshoot(self) -> Tensor | None:
        """Half the squared distance of the boxes' means from -1 to 1, if it has any."""
        if not self._dims[1]:
            return None
        return 0.5 * (self._means.abs() - 1).relu().square().sum(1)

    def cross_entropy(self, targets: Tensor, smoothing: float, std: float) -> Tensor:
        """With a teacher that is a little unsure; see ImitationNumbers."""
        choices, boxes, angles = self._split(targets)
        cost = self._means.new_zeros(())
        if choices is not None:
            masks = torch.ones_like(self._logits).bool() if self._allowed is None else self._allowed
            dims = (
                self._log_probabilities(),
                choices.T.long(),
                masks.T.split(self._net.choice_sizes),
            )
            for each, chosen, allowed in zip(*dims, strict=True):
                is_held = ~(each < EMPTY_LOGIT / 2)  # a pick's empty slots teach nothing
                mean = each.where(allowed & is_held, 0).sum(0) / (allowed & is_held).sum(0).clamp(1)
                own = (1 - smoothing) * each.gather(0, chosen[None])[0] + smoothing * mean
                cost = cost - own.where(is_held.gather(0, chosen[None])[0], 0)
        if boxes is not None:
            cost = cost + self._gaussian(boxes, std)[0] + self._toward_mode(boxes)
        if angles is not None:
            size = (1 - std) * self._inverse_density(angles) + std**2 / 2 * (self._s - 1) + std
            cost = cost + (size.log() + LOG_TAU).sum(1)
        return cost

    def against(self, chances: Tensor) -> tuple[Tensor, Tensor]:
        """Of choices alone: the cross-entropy with chances [rows, logits], and the entropy."""
        logs = torch.cat(self._log_probabilities()).T
        counts = ~(logs < EMPTY_LOGIT / 2)  # neither masked, nor a pick's empty slot
        return -(chances * logs).where(counts, 0).sum(1), -(logs.exp() * logs).sum(1)

    def choose(self, greedy: bool) -> Tensor:
        """Gives them in the env's own units: as whole numbers if all are choices."""
        net, (choices, boxes, angles) = self._net, self._dims
        columns = [
            each.argmax(1, keepdim=True) if greedy else each.softmax(1).multinomial(1)
            for each in (self._logits.split(net.choice_sizes, 1) if choices else ())
        ]
        if not net.has_numbers:
            chosen = torch.cat(columns, 1)
            return chosen + chosen.new_tensor(net.action_starts or 0)
        if boxes:
            assert self._log_std is not None
            drawn = self._means if greedy else torch.normal(self._means, self._log_std.exp())
            columns.append(drawn.tanh() if net.is_squashed else drawn)
        if angles:
            columns.append(self._angles(greedy))
        places = [(choices + boxes + angles).index(dim) for dim in range(len(net.action_kinds))]
        own = torch.cat([each.to(self._means) for each in columns], 1)[:, places]
        centre, radius = own.new_tensor(net.action_units.T.tolist())
        actions: Tensor = centre + radius * own
        if net.action_low:
            actions = actions.clamp(own.new_tensor(net.action_low), own.new_tensor(net.action_high))
        return actions + own.new_tensor(net.action_starts or 0)

    def _angles(self, greedy: bool) -> Tensor:
        likeliest = torch.atan2(self._y, self._x) / math.pi
        if greedy:
            return likeliest
        slope = (math.pi * (torch.rand_like(self._x) - 0.5)).tan()
        offset = 2 * (slope / (self._s + torch.hypot(self._x, self._y))).atan() / math.pi
        return (likeliest + offset + 1) % 2 - 1
