"""puffer train"""

import logging
import os
import signal
import sys
import time
from collections.abc import Iterator

from puffer.cli.arguments import Parser
from puffer.cli.console import drop_unwritable, show_phases
from puffer.cli.main import BEGAN
from puffer.config import build
from puffer.config.ini import format_value
from puffer.config.parameters import Parameter
from puffer.config.schema import PARAMETERS, Config, TaskSetSettings, parameters_of
from puffer.envs.vector.rows import RECENT_EPISODES
from puffer.ranks import under_torchrun
from puffer.report import formats
from puffer.report.formats import MOST_TEAMS, Lines
from puffer.report.log import Reporter, RunInfo, dict_get_default, finite, team_scores
from puffer.store.files import user_path
from puffer.training.loop import deferred_by_watchdog
from puffer.training.request import Request
from puffer.training.session import Summary, train_run


def new_parser() -> Parser:
    parser = Parser("train", "Train a policy.", add_help=False)
    parser.add_argument(
        "env",
        nargs="?",
        help="a bundled env, a path, or KIND:NAME as in gym:CartPole-v1 (default: the last built)",
    )
    parser.add_argument(
        "-h", "--help", action="store_true", help="show this, and the env's settings"
    )
    parser.add_config()
    parser.add_argument(
        "--run-dir", type=user_path, metavar="DIR", help="default: runs/ENV/TIMESTAMP"
    )
    parser.add_argument(
        "--resume", metavar="RUN", help="a folder, latest, or auto: --run-dir if it holds a run"
    )
    parser.add_argument(
        "--seeds", metavar="A..B", help="train each, in RUN_DIR/seed-N, and compare"
    )
    return parser


def train_command(arguments: list[str]) -> int:
    parser = new_parser()
    options, settings = parser.parse_with_settings(arguments)
    startup = time.monotonic() - BEGAN
    request = Request(
        options.env, options.config, settings, options.run_dir, options.resume, startup
    )
    if options.help:
        print(parser.format_help(), *describe_settings(request.config()), sep="\n")
        return 0
    if options.seeds is not None:
        from puffer.cli.seeds import parse_seeds, train_seeds

        return train_seeds(request, parse_seeds(options.seeds))
    if not under_torchrun() or os.environ["RANK"] == "0":
        show_phases()
    summary = train_run(request, deferred_by_watchdog, display)
    reason = dict_get_default(summary, "stop_reason", "")
    for line in filter(None, (farewell(summary), _if_earlier(summary), _beside_others(summary))):
        logging.getLogger("puffer").info("%s", line)
    drop_unwritable(sys.stdout)  # the run is the result, and it is saved
    return 128 + signal.Signals[reason] if reason.startswith("SIG") else 0


def farewell(summary: Summary) -> str:
    why = dict_get_default(summary, "stop_detail", dict_get_default(summary, "stop_reason"))
    steps = formats.count(finite(summary, "agent_steps"))
    results = [f"score {score}{_if_few(summary)}"] if (score := _last_score(summary)) else []
    if (rating := finite(summary, "selfplay/elo")) is not None:
        results.append(f"rating {round(rating)}")
    result = f" with {' and '.join(results)}" if results else ""
    folder = dict_get_default(summary, "run_dir")
    return f"stopped ({why}) after {steps} steps{result}; the run is in {folder}"


def _if_earlier(summary: Summary) -> str:
    if (score := finite(summary, "judged/newest")) is not None:
        why = f"the newest scores only {formats.number(score)}"
    elif share := finite(summary, "judged/win_rate"):
        why = f"it takes {share:.0%} of the points from the newest"
    else:
        return ""
    return f"its policy is that of step {formats.count(summary['policy_steps'])}, since {why}"


def _beside_others(summary: Summary) -> str:
    if "judged/policy" not in summary:
        return ""
    names = {"policy": "policy", "greedy": "greedy", "random": "random play", "expert": "expert"}
    scores = ((name, finite(summary, f"judged/{key}")) for key, name in names.items())
    each = ", ".join(f"{name} {formats.number(x)}" for name, x in scores if x is not None)
    advice = f"; {summary['advice']}" if "advice" in summary else ""
    return f"on the same {summary['judged/episodes']} new episodes: {each}{advice}"


def _last_score(summary: Summary) -> str:
    if "checked_score" in summary:
        return formats.number(finite(summary, "checked_score"))
    is_against_itself = "selfplay/elo" in summary and not team_scores(summary)
    if is_against_itself or finite(summary, "env/score") is None:
        return ""
    each = (
        f"{formats.number(finite(summary, key))} for {key.split('/')[1]}"
        for key in team_scores(summary)[:MOST_TEAMS]
    )
    score = ", ".join(each) or formats.number(finite(summary, "env/score"))
    is_unchecked = summary["stop_reason"].startswith("SIG")
    return f"{score} in the episodes that had ended" if is_unchecked else score


def _if_few(summary: Summary) -> str:
    count = finite(summary, "env/n") or RECENT_EPISODES
    is_enough = count >= RECENT_EPISODES or summary["stop_reason"] == "stop_score"
    return "" if is_enough else f" (from only {count:.0f} episode{'s' * (count > 1)})"


def display(info: RunInfo) -> Reporter:
    if not sys.stdout.isatty():
        return Lines(info, sys.stdout)
    from rich.console import Console

    from puffer.report.dashboard import Dashboard

    console = Console()
    return Lines(info, sys.stdout) if console.is_dumb_terminal else Dashboard(info, console)


def describe_settings(config: Config) -> Iterator[str]:
    def describe(key: str, parameter: Parameter, value: object) -> str:
        flag = f"  --{key.replace('_', '-')}={format_value(value, parameter.unset)}"
        choices = f" ({', '.join(parameter.choices)})" if parameter.choices else ""
        return formats.printable(f"{flag:44} {parameter.help}{choices}")

    yield f"settings, as they stand for {config.definition.name} (base. may be left out):"
    for key, parameter in PARAMETERS.items():
        section, name = key.split(".")
        yield describe(key, parameter, getattr(getattr(config, section), name))
    for name, parameter in config.definition.parameters.items():
        yield describe(f"env.{name}", parameter, config.env[name])
    for key, parameter in build.PARAMETERS.items():
        yield describe(key, parameter, None)
    for name, parameter in parameters_of(TaskSetSettings).items():
        yield describe(f"tasks.NAME.{name}", parameter, parameter.default)
    yield f"{'  --tasks.NAME.env.KEY=':44} an env parameter of that set alone"
    yield f"{'  --eval.env.KEY=':44} an env parameter for evaluation alone"
    yield f"{'  --schedule.env.KEY=A..B':44} an env parameter that moves over the run"
