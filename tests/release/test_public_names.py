import sys
from pathlib import Path

from support import run


def test_a_program_written_against_the_release_still_works():
    result = run([sys.executable, Path(__file__).with_name("public_names.py")])
    assert result.stdout == "all public names work\n", result.stderr
