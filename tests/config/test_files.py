"""INI files, flags and their layers."""

import codecs
import dataclasses
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import PROBE, SMALL, configure

import puffer
from puffer.cli.arguments import split_flags
from puffer.config.ini import format_ini
from puffer.errors import BadInput
from puffer.settings import resolve

CLEAN = """[base]
seed = 7
tag = caf\u00e9

[env]
gravity = 3.5

[train]
total_timesteps = 50000
anneal_lr = false
optimizer = muon
"""


def load(content, *arguments, env="cartpole"):
    Path("my.ini").write_bytes(
        content if isinstance(content, bytes) else content.encode(errors="surrogatepass")
    )
    settings, rest = split_flags(arguments, ())
    assert not rest
    return resolve(env, Path("my.ini"), settings)


AS_SAVED = {
    "bom": codecs.BOM_UTF8 + CLEAN.encode(),
    "utf-16": CLEAN.encode("utf-16"),
    "latin-1": CLEAN.encode("latin-1"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last newline": CLEAN.rstrip(),
    "upper case": CLEAN.upper().replace("CAF\u00c9", "caf\u00e9"),
    "stray spaces": CLEAN.replace("\n", " \t\n  ").replace("[", "[ ").replace(" = ", "\xa0=\t"),
    "colons and hyphens": CLEAN.replace(" = ", ": ").replace("_", "-"),
    "comments": "# top\n; more\n" + CLEAN.replace("\n", " # why\n").replace("7 #", "7;"),
    "quotes": CLEAN.replace("muon", "'muon'").replace("caf\u00e9", '"caf\u00e9" ; a tag'),
    "other spellings": CLEAN.replace("50000", "5e4").replace("false", "0").replace("7", "7.0"),
    "underscores": CLEAN.replace("50000", "50_000").replace("false", "False"),
}


@pytest.mark.parametrize("content", AS_SAVED.values(), ids=AS_SAVED)
def test_a_file_as_people_save_it_reads_like_a_clean_one(content):
    config = load(content)
    assert (config.base.seed, config.train.total_timesteps, config.env["gravity"]) == (
        7,
        50000,
        3.5,
    )
    assert format_ini(config) == format_ini(load(CLEAN))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (
            "learnig_rate = 1",
            r"unknown key train.learnig_rate \(did you mean train.learning_rate\?\)",
        ),
        ("hidden_size = 1", "did you mean policy.hidden_size"),
        ("gamma = 1.5", "train.gamma must be a number from 0 to 1, or auto, not 1.5"),
        ("gamma = nan", "train.gamma must be"),
        ("gamma = 0,99", "train.gamma must be"),
        ("gamma =", "train.gamma must be"),
        ("horizon = 2.5", "train.horizon must be a whole number"),
        ("horizon = true", "train.horizon must be a whole number"),
        ("horizon = 1e999", "train.horizon must be"),
        ("anneal_lr = maybe", "must be true or false"),
        ("optimizer = adm", "did you mean adam"),
        ("eps = 1", "train.eps is already set on line 2"),
        ("just words", r"expected \[section\] or key = value"),
        ("[env", r"expected \[section\]"),
    ],
)
def test_a_fault_names_its_file_and_line(line, message):
    with pytest.raises(BadInput, match=rf"^my\.ini:3: .*{message}"):
        load(f"[train]\neps = 0.1\n{line}\n")


def test_an_envs_own_refusal_names_the_line():
    with pytest.raises(BadInput, match=r"^my\.ini:2: .*brick_cols"):
        load("[env]\nbrick_cols = 30\n", env="breakout")


def test_huge_binary_and_missing_files_are_refused():
    with pytest.raises(BadInput, match="larger than the limit of 1 MiB"):
        load("#" * (2 << 20))
    with pytest.raises(BadInput, match="not a text file"):
        load(b"\x7fELF\0\0")
    with pytest.raises(BadInput, match=r"cannot read none\.ini"):
        resolve("cartpole", Path("none.ini"))


def test_layers_apply_in_order():
    stock = configure("cartpole")
    config = load("[train]\ngamma = 0.1\neps = 0.1\n", "--train.eps=0.2")
    assert (config.train.gamma, config.train.eps) == (0.1, 0.2)
    assert (
        config.train.learning_rate == stock.train.learning_rate != type(stock.train)().learning_rate
    )


@pytest.mark.parametrize(
    "arguments",
    [
        ["--train.total-timesteps=5e4"],
        ["--train.total_timesteps", "50_000"],
        ["--TRAIN.Total-Timesteps=50000"],
    ],
)
def test_flags_take_any_spelling(arguments):
    assert load("", *arguments).train.total_timesteps == 50_000


@pytest.mark.parametrize("flag", ["--seed", "--base.seed", "--train.seed", "--vec.seed"])
def test_the_seed_has_four_names(flag):
    assert load("", f"{flag}=18446744073709551615").base.seed == 2**64 - 1


@pytest.mark.parametrize(
    ("arguments", "value"),
    [(["=False"], False), (["=0"], False), (["", "no"], False), ([""], True)],
)
def test_a_boolean_flag_may_stand_bare(arguments, value):
    given = ["--train.anneal-lr" + arguments[0], *arguments[1:], "--train.stop-score", "-5"]
    config = load(f"[train]\nanneal_lr = {not value}", *given)
    assert (config.train.anneal_lr, config.train.stop_score) == (value, -5)


@pytest.mark.parametrize("flag", ["--slowly", "--wandb", "--env.continuous"])
def test_a_bare_flag_does_not_swallow_the_env(flag):
    assert split_flags([flag, "cartpole"], ())[1] == ["cartpole"]


def test_a_layer_with_task_sets_replaces_the_earlier_sets():
    sets = "[tasks.a]\nsource = procedural\nenv.gravity = 1\n[tasks.b]\nsource = seeds:0..9\n"
    assert load(sets).task_sets["a"].env == {"gravity": 1}
    assert list(load(sets, "--tasks.c.source=procedural").task_sets) == ["c"]


def test_auto_and_none_are_saved_as_such():
    saved = format_ini(load("[train]\nmax_grad_norm = 'None'\n[vec]\nnum_threads = AUTO"))
    assert "num_threads = auto\n" in saved and "max_grad_norm = none\n" in saved


@given(st.text(st.characters(exclude_characters="\0")), st.floats(0, 1), st.integers(0, 2**64 - 1))
def test_saved_settings_read_back_exactly(text, gamma, seed):
    config = configure("cartpole", {"train.gamma": gamma, "seed": seed})
    config = dataclasses.replace(config, base=dataclasses.replace(config.base, wandb_project=text))
    assert load(format_ini(config), env=None).sections() == config.sections()


PIECES = [
    "[",
    "]",
    "train",
    "env",
    "tasks",
    ".",
    "gamma",
    "source",
    "=",
    "\n",
    "\r",
    "#",
    '"',
    "\\",
    "1",
    "e9",
    "-",
    "none",
]


@given(
    st.binary(max_size=60) | st.lists(st.sampled_from(PIECES) | st.text(max_size=2)).map("".join)
)
def test_any_file_loads_or_gives_one_line(content):
    try:
        load(content)
    except BadInput as error:
        assert str(error).startswith("my.ini:") and "\n" not in str(error)


def test_a_c_envs_parameter_may_have_capitals():
    Path("loud.c").write_text(Path(PROBE).read_text().replace("first_arm", "Arm"))
    run = puffer.train("./loud.c", SMALL | {"env.Arm": 3, "env.second_arm": 3, "env.max_steps": 2})
    assert run["env/score"] == puffer.evaluate(run["run_dir"], episodes=4)["score"] == 6
    assert puffer.evaluate(run["run_dir"], {"env.Arm": 1, "env.second_arm": 1})["score"] == 2
