"""Building the module that `policy.network` names, and giving it observations."""

import ast
from typing import Any

import torch
from torch import Tensor, nn

from puffer.config.schema import PolicySettings
from puffer.envs.vector.interface import Interface
from puffer.errors import BadInput
from puffer.system.imports import import_object


def takes_parts(network: object) -> bool:
    return bool(getattr(network, "takes_parts", False))


def own_inputs(net: Interface, network: object, scaled: Tensor) -> Tensor | dict[str, Tensor]:
    """From [rows, obs_size] to what its `forward` takes."""
    rows = scaled.shape[0]
    if not takes_parts(network):
        return scaled.reshape(rows, *net.obs_shape)
    return {x.name or "obs": scaled[:, at].reshape(rows, *x.shape) for x, at, _ in net.placed}


def _arguments(text: str) -> dict[str, Any]:
    """Nothing in the text is run. A bare word is text, but for true, false and none."""
    words = {"true": True, "false": False, "none": None}
    try:
        call: Any = ast.parse(f"f({text.replace(chr(0xA0), ' ')})", mode="eval").body
        if (
            call.args
            or not isinstance(call.func, ast.Name)
            or not all(x.arg for x in call.keywords)
        ):
            raise ValueError
        return {
            each.arg: words.get(each.value.id.lower(), each.value.id)
            if isinstance(each.value, ast.Name)
            else ast.literal_eval(each.value)
            for each in call.keywords
        }
    except (SyntaxError, ValueError, AttributeError, TypeError, RecursionError, MemoryError):
        raise BadInput(
            f"policy.arguments must read like heads=4, act='gelu', not {text[:200]!r}"
        ) from None


def build_own(net: Interface, settings: PolicySettings) -> tuple[nn.Module, int]:
    """Gives the number of features too."""
    kind = import_object(settings.network, "policy.network")
    arguments = _arguments(settings.arguments or "")
    by_name = {part.name or "obs": part.shape for part in net.obs_parts}
    try:
        shape = by_name if takes_parts(kind) else net.obs_shape
        trunk = kind(shape, settings.hidden_size, settings.num_layers, **arguments)
        inputs = [own_inputs(net, trunk, torch.zeros(2, net.obs_size))]
        if state_size := getattr(trunk, "state_size", 0):
            inputs.append(torch.zeros(2, state_size))
        with torch.no_grad():
            result = trunk.eval()(*inputs)
        named = result[0] if state_size else result
        named = named if isinstance(named, dict) else {"features": named}
        _, features = named["features"].shape
    except Exception as error:
        hint = (
            f" (with takes_parts = True, it gets {by_name} by name)"
            if net.has_parts or takes_parts(kind)
            else ""
        )
        raise BadInput(
            f"policy.network {settings.network} must be an nn.Module built from (obs_shape, "
            f"hidden_size, num_layers{', **arguments' * bool(arguments)}) that maps "
            f"[rows, *obs_shape] to [rows, features], "
            f"or to a dict that has those as 'features'{hint}: {error!r}"
        ) from error
    for name, each in named.items():
        if name in ("actor", "critic") or not (isinstance(each, Tensor) and each.shape[:1] == (2,)):
            raise BadInput(
                f"policy.network {settings.network}: its output {name!r} must be a tensor that "
                "leads with the row, and be called neither actor nor critic"
            )
    return trunk, features


def has_embedding(net: Interface, settings: PolicySettings) -> bool:
    """Leaves torch's random stream as it was."""
    with torch.random.fork_rng(devices=[]):
        trunk, _ = build_own(net, settings)
    return any(isinstance(each, nn.Embedding | nn.EmbeddingBag) for each in trunk.modules())
