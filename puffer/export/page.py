"""One HTML file in which a policy plays its env, and a person may too."""

import base64
import itertools
import json
import string
from typing import Any

import numpy as np

from puffer.envs.vector.interface import CHOICE
from puffer.envs.vector.library import EnvLibrary, Variant
from puffer.envs.vector.spaces import Spaces
from puffer.errors import BadInput
from puffer.export.header import c_header
from puffer.export.wasm import WEB, check_portable, compile_module
from puffer.playing.player import Player

WIDEST_SLIDER = 1e6  # a wider box gets one from -1 to 1


def _choices(variant: Variant) -> list[list[dict[str, Any]]]:
    """For each discrete dimension. Where the env names none, the digits work the first."""
    numbers = itertools.count()

    def choice(index: int) -> dict[str, Any]:
        number = next(numbers)
        digit = str(index) if number == index and index < 10 else ""
        label, keys, area = variant.core.control(number) or (str(index), digit, [0, 0, 0, 0])
        return {"label": label, "keys": keys.split(), "area": area}

    return [[choice(index) for index in range(size)] for size in variant.spaces.choice_sizes]


def _sliders(spaces: Spaces) -> list[dict[str, Any]]:
    """For each dimension that is no choice."""
    names = [f"Action {dim + 1}" for dim in range(len(spaces.action_kinds))]
    if spaces.views and (parts := spaces.views[0].action)[0].path:
        names = [f"{x.path[0]} {i + 1 if x.size > 1 else ''}" for x in parts for i in range(x.size)]
    sliders = []
    for dim, (low, high) in enumerate(np.transpose(spaces.action_bounds).tolist()):
        low, high = (low, high) if high - low < WIDEST_SLIDER else (-1, 1)
        if (kind := spaces.action_kinds[dim]) != CHOICE:
            sliders.append(
                {"dim": dim, "kind": kind, "name": names[dim].strip(), "min": low, "max": high}
            )
    return sliders


def _facts(variant: Variant) -> dict[str, Any]:
    height, width, _ = variant.frame_shape
    return {
        "name": variant.library.name,
        "summary": variant.library.core.summary,
        "agents": variant.agents,
        "width": width,
        "height": height,
        "frameRate": variant.frame_rate,
        "metrics": variant.metrics,
        "masked": variant.spaces.masked,
        "choices": _choices(variant),
        "sliders": _sliders(variant.spaces),
    }


def web_page(player: Player) -> str:
    config, library = player.config, player.config.definition
    if not isinstance(library, EnvLibrary):
        raise BadInput(f"{library.reference} cannot run in a page: it is written in Python")
    variant = library.configure(config.env | config.last_scheduled)
    check_portable(variant)
    player.open_envs(1, {}).close()  # this refuses a policy that does not fit
    header = c_header(player.architecture, player.version.weights, "policy", self_test=False)
    module = base64.b64encode(compile_module(variant, header)).decode()
    facts = json.dumps(_facts(variant) | {"greedy": player.greedy, "module": module})
    script = "\n".join((WEB / name).read_text() for name in ("controls.js", "page.js"))
    # Without a `<`, no text of the env's can end its element.
    return string.Template((WEB / "page.html").read_text()).substitute(
        facts=facts.replace("<", "\\u003c"), script=script
    )
