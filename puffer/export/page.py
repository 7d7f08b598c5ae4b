"""One HTML file in which a policy plays its env, and a person may too."""

import base64
import contextlib
import json
import string
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from puffer.config.entries import Entry
from puffer.config.parameters import INT32_MAX
from puffer.envs.vector.library import EnvLibrary, Variant
from puffer.envs.vector.roles import Role, Team, are_alike
from puffer.errors import BadInput
from puffer.experience.search import Search
from puffer.export.c_layers import wrapped
from puffer.export.header import c_header
from puffer.export.seats import MAX_SEATS, seats_of
from puffer.export.wasm import WEB, check_portable, compile_module
from puffer.playing.player import Player
from puffer.policy.lineup import Lineup, each_network, each_weights, number_of
from puffer.teams.envs import MAX_TEAMS, teams_of

SCRIPTS = ("system.js", "game.js", "controls.js", "pointer.js", "words.js", "page.js")


def _ints(numbers: Iterable[int]) -> str:
    """C has no empty array."""
    return f"(const int[]){{{wrapped(map(str, [*numbers, 0]))}}}"


def _policies_header(player: Player, variant: Variant, teams: Sequence[Team]) -> str:
    """As host.c takes it."""
    row, net, policy_of = variant.spaces, player.architecture, np.zeros(variant.agents, int)
    teams = teams if isinstance(net, Lineup) else [Team("", (), Role.whole("", row))]
    headers, entries = [], []
    search = Search.of(player.config.train, player.skill)._replace(simulations=player.simulations)
    each = zip(teams, each_network(net), each_weights(net, player.version.weights), strict=True)
    for number, ((_, agents, role), own, weights) in enumerate(each):
        policy_of[list(agents)] = number
        scale = player.version.scales[number] if player.simulations else None
        headers.append(c_header(own, weights, f"team{number}", False, scale, search))
        placed = (x.elements for x in row.placed if x.part in role.spaces.obs_parts)
        elements = "NULL" if own.obs_size == row.obs_size else _ints(np.r_[tuple(placed)])
        sizes = own.obs_size, role.spaces.mask_size, len(role.dims)
        lists = elements, _ints(role.mask_columns(row)), _ints(role.dims)
        parts = ("judge", "rules", "sizes") if player.simulations else ()
        fields = f"team{number}_act", *sizes, *lists, *(f"team{number}_{x}" for x in parts)
        entries.append(f"{{{', '.join(map(str, fields))}}}")
    size = "VALUE_STATE_SIZE" if player.simulations else "STATE_SIZE"
    states = " + ".join(f"TEAM{number}_{size}" for number in range(len(teams)))
    return "".join(headers) + (
        f"static const Policy POLICIES[] = {{{', '.join(entries)}}};\n"
        f"static const int *const POLICY_OF = {_ints(policy_of)};\n"
        f"enum {{ MOST_OBS = {row.obs_size}, MOST_MASK = {row.mask_size}, "
        f"MOST_STATE = {states} }};\n"
    )


def _sides(variant: Variant, seats: list[dict[str, Any]]) -> dict[str, Any]:
    """By the env's own numbers, in which it names a winner."""
    is_declared = len(set(variant.teams)) > 1
    teams, names = list(variant.teams if is_declared else range(variant.agents)), {}
    for agent, seat in reversed(list(enumerate(seats))):
        role = variant.roles[agent].name if variant.roles else ""
        own = seat["name"].partition(",")[0].removeprefix("in ")
        names[teams[agent]] = f"the {role}" if role else own or "the policy"
    sizes = set(np.unique(teams, return_counts=True)[1].tolist())
    are_equal = variant.agents > 1 and len(sizes) == 1 and are_alike(variant.roles)
    return {"teams": teams, "teamNames": names, "areEqual": are_equal}


def _facts(variant: Variant, teams: Sequence[Team]) -> dict[str, Any]:
    height, width, _ = variant.frame_shape
    core, spec = variant.library.core, variant.core.spec
    seats = seats_of(variant, teams)
    return _sides(variant, seats) | {
        "name": variant.library.name,
        "summary": spec["rules"] or core.summary,
        "scoreName": spec["score_name"],
        "movesArePublic": spec["moves_are_public"],
        "maxSteps": variant.max_steps if variant.max_steps < INT32_MAX else None,
        "agents": variant.agents,
        "width": width,
        "height": height,
        "frameRate": variant.frame_rate,
        "metrics": variant.metrics,
        "maskSize": variant.spaces.mask_size,
        "actionDims": len(variant.spaces.action_kinds),
        "namesWinner": core.names_winner,
        "locates": core.locates,
        "idles": core.idles,
        "seats": seats,
    }


def _as_played(library: EnvLibrary, values: dict[str, Any], given: Sequence[Entry]) -> Variant:
    """A parameter that only helps training takes its default, unless it is given for the page."""
    trained = library.configure(values)
    aids = trained.core.spec["training_params"]
    if unknown := [name for name in aids if name not in library.parameters]:
        raise BadInput(f"{library.name}: training_params names {unknown[0]}, which is no parameter")
    aids = [name for name in aids if f"env.{name}".lower() not in {entry.key for entry in given}]
    played = library.configure({k: v for k, v in values.items() if k not in aids})
    if played.spaces != trained.spaces:
        raise BadInput(
            f"{library.name}: the policy does not fit the default of {' or '.join(aids)}: "
            "take it out of training_params"
        )
    return played


def web_page(player: Player, team: str | None = None, given: Sequence[Entry] = ()) -> str:
    """With a `team`, it opens with the person in that team's first seat."""
    config, library = player.config, player.config.definition
    if not isinstance(library, EnvLibrary):
        raise BadInput(f"{library.reference} cannot run in a page: it is written in Python")
    variant = _as_played(library, config.env | config.last_scheduled, given)
    check_portable(variant)
    # Opening the envs refuses a policy that does not fit them.
    with contextlib.closing(player.open_envs(1, {})) as batch:
        has_teams = batch.teams or team is not None or 1 < variant.agents <= MAX_TEAMS
        teams = teams_of(batch.config, batch.envs) if has_teams else []
    seat = -1 if team is None else teams[number_of(team, [x.name for x in teams])].agents[0]
    if seat >= MAX_SEATS:
        raise BadInput(
            f"a page offers the first {MAX_SEATS} seats, and team {team} has none of them"
        )
    code = compile_module(variant, _policies_header(player, variant, teams))
    own: dict[str, Any] = {
        "greedy": player.greedy,
        "firstSeat": seat,
        "module": base64.b64encode(code).decode(),
    }
    own["skill"] = player.skill if player.simulations else None
    facts = json.dumps(_facts(variant, teams) | own)
    script = "\n".join((WEB / name).read_text() for name in SCRIPTS)
    # Without a `<`, no text of the env's can end its element.
    return string.Template((WEB / "page.html").read_text()).substitute(
        facts=facts.replace("<", "\\u003c"), script=script
    )
