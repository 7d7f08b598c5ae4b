import sys
from pathlib import Path

from support import run

import puffer
from puffer.policy.module import Policy


def test_a_program_written_against_the_release_still_works():
    result = run([sys.executable, Path(__file__).with_name("public_names.py")])
    assert result.stdout == "all public names work\n", result.stderr


def test_no_name_becomes_public_by_accident():
    """Each is permanent, so a new one belongs in the docs and in public_names.py too."""

    def public(names):
        return {name for name in names if not name.startswith("_")}

    functions = {"dict_get_default", "env_names", "evaluate", "load_policy", "make", "train"}
    assert public(dir(puffer)) == functions | {"VecEnv"}
    assert public(vars(Policy)) == {"act", "forward", "load", "weights"}
    stepping = {"reset", "step", "send", "recv", "log", "snapshot", "restore", "render", "close"}
    facts = {"num_waiting", "single_action_space", "single_observation_space"}
    assert public(vars(puffer.VecEnv)) == stepping | facts
