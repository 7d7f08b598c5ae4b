"""Bringing what earlier releases stored into today's form, in memory, as it is read.

No other module knows that there was a past. A file goes through each format in turn, and a step is
named for the format that it gives. Format 1 was written by two releases, of which the second added
keys without raising the number: so its steps fill in whatever is missing.
"""

import ast
import contextlib
import hashlib
import itertools
import json
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from puffer.errors import BadInput
from puffer.store.state import State

FORMAT = 3

_MAKER, _MODEL = "base.env's maker", "env.xml_file's checksum"


def description(about: State, path: Path) -> State:
    """Of a policy, as a weights file and a checkpoint both hold it."""
    stored = _format_of(about, path)
    about = _description_2(about) if stored < 2 else about
    return (_description_3(about) if stored < 3 else about) | {"format": FORMAT}


def checkpoint_description(state: State, path: Path, of_run: Callable[[], State]) -> State:
    """`of_run` gives the description in the weights file of the checkpoint's run."""
    if _format_of(state, path) > 1 or "policy" in state:
        return description(state["policy"], path)
    return of_run() | {"env": _origin_3(_ORIGIN)}


def run(ini: str, state: State, path: Path) -> tuple[str, State]:
    """A run's config.ini, and its checkpoint at `path`. `with_layout` does the rest."""
    stored = _format_of(state, path)
    if stored < 2:
        ini, state = _run_2(ini, state, path)
    if stored < 3:
        ini = _run_3(ini, state)
    if "policy" in state:
        state["policy"] = description(state["policy"], path)
    return ini, state | {"format": FORMAT}


def settings(ini: str) -> str:
    """Any INI. Up to format 2, puffer wrote no heading, and quoted an env's lists and dicts."""

    def unquoted(line: re.Match[str]) -> str:
        with contextlib.suppress(ValueError, RecursionError):
            json.loads(text := json.loads(line[2]))
            return line[1] + str(text).replace("#", r"\u0023").replace(";", r"\u003b")
        return line[0]

    if not re.match(r"\[base\]\nenv = .*\nseed = \d+\nload_model_path = ", ini):
        return ini
    ini = re.sub(r"(?m)^(env|wrappers) = .*:.*", lambda line: _unnumbered(line[0]), ini)
    if "\nalgorithm = sac\n" not in ini:  # only a default may stand in another algorithm's key
        ini = re.sub(r"(?m)^batch_size = 256$(?=\nupdates_per_step)", "", ini)
    own = r'(?m)^((?!wrappers |sources |include |libraries |flags |data )[\w.]+ = )("[\[{].*")$'
    return re.sub(own, unquoted, ini)


def _unnumbered(names: str) -> str:
    """A program's second function of one name ended in __2, and was imported without that."""
    return re.sub(r"__\d{1,6}\b", "", names)


def with_details(before: State, now: State) -> State:
    """A checkpoint's fixed settings. Up to format 2 they held less, and `now` gives the rest."""
    if _MAKER in before:
        return before
    added = {k: v for k, v in now.items() if k.startswith(("env.", _MAKER))}  # as a partial's
    if _MODEL in added and _MODEL not in before:  # a model then went by its file's name
        name = Path(str(before.get("env.xml_file"))).name
        added[_MODEL] = now[_MODEL] if name == Path(now["env.xml_file"]).name else None
    return {
        key: now[key] if key in now and _may_be(key, old, now[key]) else old
        for key, old in (added | before).items()
    }


def _may_be(key: str, old: Any, new: Any) -> bool:
    if key in ("policy.network", "env.wrappers") and old and new:  # no digests, no partials
        old, new = (re.sub(r"[\w.]*locals_?\.|_*__[0-9a-f]+\b|_\b", "", str(x)) for x in (old, new))
        return old in (new, re.sub(r"\(.*?\)", "", new))
    if isinstance(new, dict) and "$literal" in new:  # a tuple became a list
        with contextlib.suppress(ValueError, SyntaxError):
            new = json.loads(json.dumps(ast.literal_eval(new["$literal"])))
    return bool(old == new)


def _format_of(stored: State, path: Path) -> int:
    if stored["format"] > FORMAT:
        raise BadInput(f"{path} has format {stored['format']}: upgrade puffer to read it")
    return int(stored["format"])


# From format 2 to 3. The steps of a checkpoint change it in place.


def _description_3(about: State) -> State:
    teams = {"teams": [*map(_origin_3, about["teams"])]} if "teams" in about else {}
    for net in about["architecture"]["teams"] if teams else [about["architecture"]]:
        net["obs_bounds"] = ()  # not known
        net["omitted"] = net["found"] = net["unpicked"] = net["picks"] = ()
        net["settings"] |= _for_stacks([net])
    if teams:
        about["architecture"]["settings"] |= _for_stacks(about["architecture"]["teams"])
    for net in about["architecture"], *about["architecture"].get("teams", ()):
        net["settings"] |= {"action_repeat": 1, "attention": False, "picks": "none"}
        net["settings"] |= {"grid_channels": 8, "grid_blocks": None}
    return about | {"env": _origin_3(about["env"])} | teams


def _for_stacks(nets: Sequence[State]) -> dict[str, str]:
    """The policy's settings that keep its parts of four axes from the convolution, as they were."""
    each = [pair for net in nets for pair in zip(net["obs_parts"], net["encoders"], strict=True)]
    names = {x["name"] for x, y in each if len(x["shape"]) == 4 and y["kind"] == "linear"}
    if not names or nets[0]["settings"]["encoder"] not in ("auto", "conv", "set"):
        return {}
    if "" in names:
        return {"encoder": "linear"} if all(y["kind"] == "linear" for _, y in each) else {}
    named = (x.strip() for net in nets for x in (net["settings"]["encoders"] or "").split(","))
    pins = {*named, *(f"{name}:linear" for name in names)} - {""}
    return {"encoders": ", ".join(sorted(pins))}


def _origin_3(origin: State) -> State:
    """Of one policy."""
    return origin | {"reports_scores": None, "reference": _unnumbered(origin["reference"])}


def _run_3(ini: str, state: State) -> str:
    is_sac = state["settings"]["train.algorithm"] == "sac"
    for learner in state["learner"].get("teams", [state["learner"]]):
        learner["reward_peak"] = 0.0
        if is_sac:
            learner |= {"hindsight": None, "inherited": None, "has_new_critics": True}
            learner["replay"]["borrowed"] = 0
            learner["log_temperatures"] = [learner.pop("log_temperature")] * 2
            _with_twin_heads(learner)
        else:
            learner["verdicts"] = np.zeros(2)
    for rank in state["ranks"]:
        for own in rank.get("learners", [rank]):
            own["returns"] = np.zeros(0)
            if own.get("teacher"):
                own["teacher"]["has_left"] = False
            if explorer := own.get("explorer"):
                explorer["varied_at"] = 0.0 if explorer.pop("has_varied") else None
    state["known"] = []  # every input, or none
    state["settings"] |= {"policy.action_repeat": 1, "policy.grid_channels": 8}
    _progress_3(state)
    return _settings_3(ini, state)


def _with_twin_heads(learner: State) -> None:
    """SAC's critics were a policy's two heads, of a box with an unused log_std."""
    for tensors in learner["critics"], learner["target"], *learner["critic_moments"].values():
        del tensors["log_std"]
        for old, new in ("actor", "q1"), ("critic", "q2"):
            tensors |= {f"{new}.{x}": tensors.pop(f"{old}.{x}") for x in ("weight", "bias")}


def _settings_3(ini: str, state: State) -> str:
    """Of config.ini, and of the checkpoint's "config" and "settings". See `_pin`, `_with_lines`."""
    net = state.get("policy", {}).get("architecture", {})
    for key, value in _for_stacks([x for x in net.get("teams", [net]) if "obs_parts" in x]).items():
        ini, state["settings"][f"policy.{key}"] = _pin(ini, state, key, value, ".*"), value
    state["settings"] |= {"policy.picks": "none", "policy.attention": False}
    lines = [("policy", "picks", "none"), ("policy", "attention", "false")]
    if not re.search(r"(?m)^ent_coef = auto$", state["config"]):  # a number left boxes unsteered
        lines.append(("train", "steer_boxes", "false"))
    if state["settings"]["train.algorithm"] == "sac":  # its critics were of the policy's shape
        for key, own in ("critic_size", "hidden_size"), ("critic_layers", "num_layers"):
            state["settings"][f"sac.{key}"] = size = state["settings"][f"policy.{own}"]
            lines.append(("sac", key, str(size)))
        lines.append(("sac", "return_steps", "1"))
    ini, state["config"] = (_with_lines(text, lines) for text in (ini, state["config"]))
    return ini


def _progress_3(state: State) -> None:
    """The progress, the symptoms, the league and the hooks' parts."""
    budget = re.search(r"(?m)^total_timesteps = (\d+)$", state["config"])
    last = int(budget[1]) if budget else max(state["progress"]["counts"][1], 1)
    state["progress"]["leg"] = [0, last, 0.0, 0.0]  # schedules ran over the whole budget


# From format 1 to 2.

# What the second release added, at the values that behave as the first did.
_ARCHITECTURE = {
    **{"encoder": "linear", "activation": "auto"},
    **dict.fromkeys(("embedding_size", "first_id", "ids", "critic_only_inputs"), 0),
    **dict.fromkeys(("channels_first", "layer_norm", "separate_critic", "scale_actions"), False),
    **dict.fromkeys(("conv_channels", "conv_kernels", "conv_strides"), ()),
    **dict.fromkeys(("action_low", "action_high", "action_starts", "action_shape"), ()),
}
_ADDED_POLICY_SETTINGS = {
    **{"conv_padding": False, "conv_blocks": 0, "set_size": 32, "set_slots": 64},
    **{"encoders": None, "arguments": None, "sharing": "all"},
}
_ORIGIN = {
    "name": "",
    "reference": "",
    "parameters": {},
    "attributes": {},
    "source": 0,
    "bonus": None,
    "reward_scale": None,
    "exploration": 0.0,
    "algorithm": "ppo",
}
_FIXED_SETTINGS = {
    **{
        "vec.min_blocks": 4,
        "selfplay.teams": None,
        "train.algorithm": "ppo",
        "policy.encoder": "linear",
    },
    **{"policy.embedding_size": 8, "policy.critic_only_inputs": 0},
    **{f"policy.{key}": value for key, value in _ADDED_POLICY_SETTINGS.items()},
    **dict.fromkeys(("policy.layer_norm", "policy.scale_actions"), False),
    **dict.fromkeys(("policy.conv_layout", "policy.activation", "policy.critic"), "auto"),
    **dict.fromkeys(("policy.conv_channels", "policy.conv_kernels", "policy.conv_strides")),
}
_INI_LINES = (
    ("vec", "min_blocks", "4"),
    ("policy", "scale_actions", "false"),
    ("policy", "encoder", "linear"),
    ("policy", "layer_norm", "false"),
    ("policy", "critic", "auto"),
    ("train", "warm_start_kl", "none"),
)
_LATER_INI_LINES = (
    ("train", "exploration", "0"),
    ("train", "max_kl", "0"),
    ("policy", "sharing", "all"),
    ("selfplay", "enabled", "false"),
)
_FIRST_SECTIONS = ("base", "vec", "policy", "train", "collector", "tasks")
_SYMPTOMS = {"streaks": {}, "first": {}, "high_kls": 0.0, "rewarded": True, "improved": True}


def _took_any_vector_form(env: str, vectorizer: object) -> bool:
    """As `auto` did for a registered env. It now takes only those that are known to be the same."""
    return str(env).startswith("gym:") and vectorizer == "auto"


def _in_parts(old: State) -> State:
    """Format 1 has one part, one encoder and one kind of action, all in one flat list of keys."""
    kept = ("network", "hidden_size", "num_layers", "encoder", "activation", "layer_norm")
    settings = {key: old[key] for key in (*kept, "scale_actions", "critic_only_inputs")}
    sizes = {key: old[f"conv_{key}"] for key in ("channels", "kernels", "strides")}
    layout = "channels_first" if old["channels_first"] else "channels_last"
    settings |= {f"conv_{key}": each or None for key, each in sizes.items()} | {
        "conv_layout": layout if old["encoder"] == "conv" else "auto",
        "embedding_size": old["embedding_size"] or 8,
        "critic": "separate" if old["separate_critic"] else "shared",
    }
    encoder = {key: old[key] for key in ("channels_first", "first_id", "ids")} | sizes
    normalized = bool(old["obs_clip"]) and old["encoder"] != "embedding"
    part = {"name": "", "shape": old["obs_shape"], "dtype": old["obs_dtype"], "is_set": False}
    actions = (f"action_{key}" for key in ("sizes", "low", "high", "starts", "shape"))
    return {key: old[key] for key in (*actions, "masked")} | {
        "settings": settings | _ADDED_POLICY_SETTINGS,
        "encoders": [encoder | {"kind": old["encoder"], "normalized": normalized}],
        "obs_parts": [part],
        "action_kinds": ["box" if old["continuous"] else "choice"] * len(old["action_sizes"]),
        "views": (),
        "is_squashed": False,
    }


def _description_2(about: State) -> State:
    architecture = _in_parts(_ARCHITECTURE | about["architecture"])
    origin = _ORIGIN | about.get("env", {})
    if _took_any_vector_form(origin["reference"], origin["parameters"].get("vectorizer")):
        origin["parameters"] = origin["parameters"] | {"vectorizer": "vector"}
    return about | {"architecture": architecture, "env": origin}


def _run_2(ini: str, state: State, path: Path) -> tuple[str, State]:
    if "config" not in state:
        ini = state["config"] = _first_ini(ini, path)
    state = {"symptoms": _SYMPTOMS, "league": None, "source": 0, "levels": None} | state
    state["settings"] = _FIXED_SETTINGS | state["settings"]
    if _took_any_vector_form(*map(state["settings"].get, ("base.env", "env.vectorizer"))):
        state["settings"]["env.vectorizer"] = "vector"
        ini = _pin(ini, state, "vectorizer", "vector")
    net = state.get("policy", {}).get("architecture", {})
    if ":" in net.get("network", "") and not net["obs_clip"]:  # any whole bounds passed for ids
        ini = _pin(ini, state, "normalize_obs", "false")
        if "train.normalize_obs" in state["settings"]:
            state["settings"]["train.normalize_obs"] = False
    if net.get("encoder") == "conv" and not state["settings"]["policy.conv_strides"]:
        state["settings"]["policy.conv_strides"] = [1]  # as `auto` was, whatever the picture
        ini = _pin(ini, state, "conv_strides", "1")
    if state["settings"]["policy.critic"] == "auto":
        critic = "separate" if state["settings"]["policy.critic_only_inputs"] else "shared"
        ini, state["settings"]["policy.critic"] = _pin(ini, state, "critic", critic), critic
    ini = _with_one_way_to_normalize(ini, state)
    ini, state["config"] = (_with_lines(text, _LATER_INI_LINES) for text in (ini, state["config"]))
    symptoms = state["symptoms"]
    said = [name for name, streak in symptoms["streaks"].items() if streak >= 3]
    state["symptoms"] = [symptoms | {"said": said}]
    state["learner"] |= {"entropy": {}, "paid": np.zeros(2), "is_as_new": False, "most_steps": 0}
    state["learner"]["rate_share"] = state["learner"].pop("warmth", 1.0)
    epoch, recent = state["progress"]["counts"][0], len(state["progress"]["recent"])
    state["progress"]["recent_epochs"] = list(range(epoch - recent + 1, epoch + 1))
    state["progress"]["recent"] = state["progress"]["recent"][:, None]
    if state["league"]:
        state["league"] = _with_pairings(state["league"], state["progress"]["counts"][1])
    if "evaluated" in state:
        steps = state.pop("evaluated")
        is_played = steps == state["progress"]["counts"][1]
        state["evaluation"] = {"steps": steps, "epoch": epoch if is_played else 0}
    state["ranks"] = [
        dict.fromkeys(("seating", "pending", "teacher", "explorer")) | {"teams": []} | each
        for each in state["ranks"]
    ]
    for seating in filter(None, (each["seating"] for each in state["ranks"])):
        seating |= _as_records(seating.pop("results")) | {"memories": [seating["state"]]}
    return ini, state


def _as_records(results: np.ndarray) -> State:
    """It counted wins, draws and losses for each block and opponent. Each becomes a game in the
    first seat, with that verdict and no returns."""
    counts = results[..., :3].round().astype(int)
    _, opponents, kinds = np.indices(counts.shape).reshape(3, -1).repeat(counts.ravel(), axis=1)
    records = np.stack([opponents, 0 * opponents, np.array([2, 1, 3])[kinds]], axis=1)
    return {"records": records, "recorded": counts.sum(axis=(1, 2))}


def _with_pairings(league: State, steps: int) -> State:
    """It kept ratings, and not their games. These are games that would give them again."""
    ratings = [member.pop("rating") for member in league["members"]]
    scores = (1 / (1 + 10 ** ((a - b) / 400)) for a, b in itertools.pairwise(ratings))
    return league | {
        "members": [each | {"version": n} for n, each in enumerate(league["members"])],
        "pairings": [(n + 1, n, 16 * score, 16) for n, score in enumerate(scores)],
        "judged_at": steps,
        "evidence": 0,
    }


def _with_one_way_to_normalize(ini: str, state: State) -> str:
    """A scale or a clip turned off the rewards' `auto`. Under `true` they came after normalizing,
    and observations had a standard deviation of 1."""
    settings, learner = state["settings"], state["learner"]
    if settings["train.normalize_rewards"] is None:
        lines = set(state["config"].splitlines())
        is_on = settings["train.normalize_rewards"] = {
            "reward_scale = 1.0",
            "reward_clip = none",
        } <= lines
        ini = _pin(ini, state, "normalize_rewards", str(is_on).lower())
    elif settings["train.normalize_rewards"]:
        ini = _pin(ini, state, "reward_clip", "none", r"\S+")
    if len(sums := learner["obs_sums"]) == 3:  # the count, the sum and the squares
        mean, square = sums[1:] / np.maximum(sums[0], 1)
        variance = np.maximum(square - mean**2, 0)
        learner["obs_sums"] = np.array([sums[0], mean, *(sums[0] * [variance, np.sqrt(variance)])])
    return ini


def _pin(ini: str, state: State, key: str, value: str, old: str = "auto") -> str:
    """Writes what the `old` value used to mean, in the checkpoint's settings too."""
    ini, state["config"] = (
        re.sub(rf"(?m)^{key} = {old}$", f"{key} = {value}", text) for text in (ini, state["config"])
    )
    return ini


def _first_ini(text: str, path: Path) -> str:
    if not all(re.search(rf"^\s*\[{name}\]", text, re.MULTILINE) for name in _FIRST_SECTIONS):
        raise BadInput(
            f"{path.parents[1] / 'config.ini'} has lost some of its sections, and {path.name} does "
            "not hold them: put the file back, or start a new run with --load-model-path"
        )
    return _with_lines(text, _INI_LINES)


def _with_lines(text: str, lines: Sequence[tuple[str, str, str]]) -> str:
    """Of a section, a key and a value each, where the text lacks that key."""
    for section, key, value in lines:
        if not re.search(rf"^\s*{key.replace('_', '[_-]')}\b", text, re.MULTILINE | re.IGNORECASE):
            text += f"\n[{section}]\n{key} = {value}"
    return text


def sweep(stored: State, outcomes: list[State], path: Path) -> tuple[State, list[State]]:
    """What a study keeps of itself: its terms, which are empty if it is new, and its outcomes.

    Up to format 2 it kept only the env's settings, and at first it went by training's own score.
    """
    is_evaluated = all(x.get("evaluated") for x in outcomes if x["status"] == "done")
    outcomes = [{key: x for key, x in each.items() if key != "evaluated"} for each in outcomes]
    if "terms" in stored or "aim" not in stored:
        terms = stored.get("terms", {"format": FORMAT})
        _format_of(terms, path)
        return {key: x for key, x in terms.items() if key != "format"}, outcomes
    env, metric, sign = stored["aim"]
    aim = {"base.env": env, "sweep.metric": metric}
    aim["sweep.goal"] = "maximize" if sign > 0 else "minimize"
    judge = metric.replace("env/", "eval/", 1) if is_evaluated else metric
    return {"aim": aim, "settings": stored.get("env", {}), "judge": judge, "threads": 0}, outcomes


def with_layout(state: State, layout: State | None) -> State:
    """Format 1 has only a hash of its envs' layout, so this step needs the envs that it may be of.

    `state` is a checkpoint or a snapshot.
    """
    for part in state.get("ranks", [state]):
        if not isinstance(part.get("layout"), str):
            continue
        if not layout or part["layout"] not in _hashes_of(layout):
            continue
        key = "envs" if "ranks" in state else "memory"
        part["layout"], part[key] = layout, np.pad(part[key], (0, layout["bytes"] - len(part[key])))
        sets = part["tasks"]["sets"].values() if part.get("tasks") else ()
        state["levels"] = [each["identity"] for each in sets]
        state["levels"] += [each["levels"] for each in layout["variants"] if each["levels"]]
    return state


def _hashes_of(layout: State) -> Iterator[str]:
    """An env may since have gained a run of parameters. The first release hashed levels' paths."""
    names, defaults = list(layout["variants"][0]["parameters"]), layout["hints"]["defaults"]
    runs = (names[a:b] for a, b in itertools.combinations(range(len(names) + 1), 2))
    for gained, with_paths in itertools.product([[], *runs], (False, True)):
        variants = []
        for each, path in zip(layout["variants"], layout["hints"]["level_files"], strict=True):
            values = each["parameters"] | ({"levels": path} if with_paths and path else {})
            kept = {k: v for k, v in values.items() if k not in gained or v != defaults.get(k)}
            variants.append((kept, each["state_bytes"], each["agents"], each["levels"]))
        identity = [layout["versions"], variants, (layout["blocks"], layout["autoreset"])]
        identity += [layout["data"]] if layout["data"] else []
        yield hashlib.sha256(json.dumps(identity).encode()).hexdigest()
