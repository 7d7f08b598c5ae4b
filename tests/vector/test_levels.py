"""Skipping levels that are broken, or too large."""

from pathlib import Path

import pytest
from support import CHORES, SMALL, task_set

import puffer

GOOD, WIDER = "######\n#@ $.#\n######\n\n", "#######\n#@  $.#\n#######\n\n"
BAD = {"larger than 64": "70#|#@$.65-#|70#\n\n", "no player": "#####\n# $.#\n#####\n\n"}
SKIP = {"env.skip_bad_levels": True}


@pytest.mark.parametrize("fault", BAD)
def test_the_error_names_the_setting_that_skips_with_a_count(fault, caplog):
    Path("set.xsb").write_text(GOOD + BAD[fault] + GOOD * 2 + BAD[fault])
    settings = SMALL | task_set(source="file:set.xsb", max_epochs=1)
    with pytest.raises(ValueError, match=f"set.xsb:5: .*{fault}.*--env.skip-bad-levels"):
        puffer.train("sokoban", settings)
    assert puffer.train("sokoban", settings | SKIP)["tasks/a/dealt"] == 3
    (notice,) = caplog.messages
    assert notice.startswith("skipped 2 of 5 levels") and "set.xsb:5" in notice


def test_a_level_beyond_the_size_is_skipped_too(caplog):
    Path("set.xsb").write_text(GOOD + WIDER)
    with pytest.raises(ValueError, match="skip-bad-levels"):
        puffer.make("sokoban", levels="set.xsb", size=6)
    puffer.make("sokoban", levels="set.xsb", size=6, skip_bad_levels=True).close()
    assert "skipped 1 of 2" in caplog.text


def test_a_live_source_may_skip_too(caplog):
    Path("noisy.py").write_text("def tasks():\n    yield from ['a', '!', 'too long', 'b']\n")
    summary = puffer.train(CHORES, SMALL | SKIP | task_set(source="python:noisy:tasks"))
    assert summary["tasks/a/finished"] == 2 and "skipped 1 bad levels" in caplog.text
