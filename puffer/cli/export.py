"""puffer export and puffer play"""

import argparse
import contextlib
import logging
from pathlib import Path

from puffer.cli.arguments import Parser
from puffer.cli.console import stdout_reserved
from puffer.config.entries import Entry
from puffer.errors import BadInput, require_torch
from puffer.export.header import c_header, check_name
from puffer.export.page import web_page
from puffer.playing.loading import locate_weights, saved_player
from puffer.playing.searching import search_of, searching
from puffer.policy.architecture import Architecture
from puffer.policy.carrying import as_trained, carried
from puffer.policy.files import REPEAT, SLOTS, read_as_given, value_scale
from puffer.policy.matching import with_picked_slots
from puffer.report import formats
from puffer.store.files import user_path
from puffer.store.outputs import Output

SUFFIXES = {"c": ".h", "onnx": ".onnx", "web": ".html"}
KINDS = {suffix: kind for kind, suffix in SUFFIXES.items()} | {".htm": "web"}
KINDS |= dict.fromkeys((".c", ".hpp"), "c")

logger = logging.getLogger("puffer")


def add_export_options(parser: Parser) -> None:
    parser.add_run()
    parser.add_argument("--out", type=user_path, metavar="FILE", help="where to write it")
    parser.add_argument(
        "--greedy", action="store_true", help="a page starts with the likeliest actions"
    )
    parser.add_search()
    parser.add_team("the team whose policy is written, or whose seat a page starts in")
    parser.add_force()


def exported(kind: str, options: argparse.Namespace, settings: list[Entry]) -> bytes:
    path, env = locate_weights(options.run, settings)
    if kind == "web":
        player = saved_player(path, env, settings, greedy=options.greedy)
        player = searching(player, options.simulations, options.skill)
        return web_page(player, options.team, settings).encode()
    known = "policy.network", SLOTS, REPEAT
    if idle := [entry.origin for entry in settings if entry.key not in known]:
        raise BadInput(
            f"{idle[0]} applies only to --format=web: a header or an ONNX model holds no env, and "
            "its observations and actions keep the order and the units of training. For more rows "
            "of a Sequence, or of a set that a pick is among, give --policy.set-slots"
        )
    file = read_as_given(path, settings)
    net, weights, origin = file.one_policy(options.team, "--team")
    search, scales = search_of(file, options.simulations, options.skill)
    if search.simulations and (kind != "c" or len(scales) > 1):
        whose = "an ONNX model" if kind != "c" else "the header of one team's policy"
        raise BadInput(f"{whose} cannot search: a page can, and so can load_player")
    if any(entry.key == SLOTS for entry in settings):
        if net.picks:
            wider = with_picked_slots(net, net.settings.set_slots)
            net, weights = (now := as_trained(net, wider)), carried(net, weights, now, {})
        trained = read_as_given(path, [entry for entry in settings if entry.key != SLOTS])
        _announce_slots(trained.one_policy(options.team, "--team")[0], net)
    if kind == "c":
        scale = scales[0] if search.simulations else None
        with contextlib.suppress(BadInput):
            scale = value_scale(net, origin)
        own = search if search.simulations else None
        return c_header(net, weights, options.name, value_scale=scale, search=own).encode()
    require_torch("an ONNX model")
    from puffer.export.onnx_model import onnx_model

    return onnx_model(net, weights)


def _announce_slots(trained: Architecture, net: Architecture) -> None:
    """Of what policy.set_slots did that the user may not have meant."""
    slots, picked = net.settings.set_slots, {pick.part for pick in net.picks}
    for old, (new, encoder) in zip(trained.obs_parts, net.encoded(), strict=True):
        name = old.name or "the observation"
        if new.part.shape[0] < old.shape[0]:
            notice = "policy.set_slots leaves %s with %d slots, of the %d that it was trained with"
            logger.warning(notice, name, slots, old.shape[0])
        elif old.name in picked and encoder.kind != "set":
            notice = "policy.set_slots does not apply to %s: a grid keeps the shape %s of training"
            logger.warning(notice, name, old.shape)


def write_export(kind: str, out: Path, options: argparse.Namespace, settings: list[Entry]) -> None:
    if out.suffix and KINDS.get(out.suffix.lower()) != kind:
        raise BadInput(f"{out} is named as another format's files are: end it in {SUFFIXES[kind]}")
    output = Output(out, SUFFIXES[kind], options.force)
    with stdout_reserved():
        content = exported(kind, options, settings)
    output.write(content)
    print(formats.printable(f"wrote {out} ({len(content) / 1000:,.0f} KB)"))


def export_command(arguments: list[str]) -> int:
    parser = Parser("export", "Write a policy as a C header, an ONNX model or a page that plays.")
    add_export_options(parser)
    parser.add_argument("--format", choices=SUFFIXES, help="default: as --out ends, or else c")
    parser.add_argument("--name", default="policy", help="begins every name in a C header")
    options, settings = parser.parse_with_settings(arguments)
    check_name(options.name)
    ending = options.out.suffix.lower() if options.out else ""
    if not (kind := options.format or KINDS.get(ending or ".h")):
        raise BadInput(
            f"there is no export to {ending}: end {options.out} in .h for C, in .onnx, or in .html"
        )
    write_export(kind, options.out or Path(options.name + SUFFIXES[kind]), options, settings)
    return 0


def play_command(arguments: list[str]) -> int:
    import webbrowser

    parser = Parser("play", "Watch a policy in a browser, or play against it. --env.KEY applies.")
    add_export_options(parser)
    options, settings = parser.parse_with_settings(arguments)
    page = (options.out or Path("play.html")).absolute()
    write_export("web", page, options, settings)
    if not webbrowser.open(page.as_uri()):
        print(formats.printable(f"there is no browser here: open {page} in one"))
    return 0
