"""Sokoban's reader of XSB files."""

import re
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import puffer
from puffer.envs.vector.library import EnvLibrary

SOKOBAN = "sokoban"

SMALL = "#####\n#@$.#\n#####\n"
RAGGED = "  ####\n###  #\n#+$* #\n#   ##\n#####\n"


def read(text):
    Path("set.xsb").write_bytes(text if isinstance(text, bytes) else text.encode())
    levels = EnvLibrary(SOKOBAN).read_levels("set.xsb")
    return [levels[index] for index in range(len(levels))]


def run_length_encoded(row):
    return re.sub(r"(.)\1+", lambda run: f"{len(run[0])}{run[1]}", row)


def room(width, height):
    rows = ["#" * width, "#@$." + " " * (width - 5) + "#"]
    return "\n".join(rows + ["#" + " " * (width - 2) + "#"] * (height - 3) + rows[:1]) + "\n"


def test_every_symbol_reaches_the_observation():
    Path("set.xsb").write_text("#####\n#-*_#\n#$+.#\n# $ #\n#####\n")
    with puffer.make(SOKOBAN, levels="set.xsb", num_envs=1) as envs:
        walls, boxes, goals = envs.reset()[0][0][:3]
    assert walls.sum() == 16 and not walls[1:4, 1:4].any()
    assert np.argwhere(boxes).tolist() == [[1, 2], [2, 1], [3, 2]]
    assert np.argwhere(goals).tolist() == [[1, 2], [2, 2], [2, 3]]


def test_episodes_draw_from_every_file():
    Path("a.xsb").write_text(SMALL)
    Path("b.xsb").write_text(RAGGED)
    with puffer.make(SOKOBAN, levels="*.xsb", num_envs=32) as envs:
        assert len({obs.tobytes() for obs in envs.reset()[0]}) == 2


FORMS = {
    "dashes": RAGGED.replace(" ", "-"),
    "underscores": RAGGED.replace(" ", "_"),
    "indented": "".join(" " * 100 + row for row in RAGGED.splitlines(True)),
    "indented by tabs": "".join("\t" + row for row in RAGGED.splitlines(True)),
    "trailing blanks": RAGGED.replace("\n", " \t" * 50 + "\n"),
    "run lengths": "2-4#\n3#2-#\n#+$*-#\n#3-2#\n5#\n",
    "one line": "2-4#|3#2 #|#+$* #|#3_2#|5#",
    "one line, wrapped": "2-4#|3#2-#|\n#+$*-#|#3-2#|\n5#|\n",
    "CRLF": RAGGED.replace("\n", "\r\n"),
    "CR": RAGGED.replace("\n", "\r"),
    "BOM": "\ufeff" + RAGGED,
    "Latin-1": ("Author: Fran\xe7ois\n" + RAGGED).encode("latin-1"),
    "no last line end": RAGGED.rstrip(),
}

BETWEEN = [
    "",
    " \t",
    "; 12",
    ";#@$.#",
    "Title: ###@$.###",
    "Author: me@example.org #1",
    "Comment:\n#####\n#@$$#\n#####\nComment-End:",
    "COMMENT: like this\n#@@#\ncomment-end:",
    "Comment: one line, never closed",
    "Push the $ onto the . (see #3)",
    "#7",
    "#7.",
    "# Level 7",
    "### Part two ###",
    "### \u0427\u0430\u0441\u0442\u044c ###",
    "\n#########\n# Set 2 #\n#########\n",
    "2024",
    "-" * 80,
    "* * *",
    "...",
    "\n$$$\n",
]


@pytest.mark.parametrize("form", FORMS)
def test_every_form_reads_the_same(form):
    assert read(FORMS[form]) == read(RAGGED)


@pytest.mark.parametrize("between", BETWEEN)
def test_text_around_levels_is_passed_over(between):
    text = f"{between}\n{SMALL}{between}\n{RAGGED}{between}\n"
    assert read(text) == read(SMALL) + read(RAGGED)


def test_encoded_levels_need_nothing_between_them():
    assert read("5#|#@$.#|5#\n" * 3) == read(SMALL) * 3


def test_levels_are_stored_unpadded():
    (small,), (large,) = read(SMALL), read(room(64, 64))
    assert len(large) - len(small) == 64 * 64 - 5 * 3


@pytest.mark.parametrize(
    "level", ["#######\n#@$.#*#\n#######", "#####\n#@$.# *\n#####", "####\n#@*#\n####"]
)
def test_boxes_on_goals_may_be_anywhere(level):
    assert len(read(level)) == 1


REFUSALS = [
    ("#####\n# $.#\n#####", 1, "no player"),
    ("5#|#-$.#|5#", 1, "no player"),
    ("#####\n#@$.#\n# + #\n#####", 3, "more than one player"),
    ("6#|#2@$.#|6#", 1, "more than one player"),
    ("######\n#@$$.#\n######", 1, "unequal"),
    ("#####\n#+$.#\n#####", 1, "unequal"),
    ("#####\n#@$.\n#####", 1, "open boundary"),
    ("#####\n#@$.#\n###", 1, "open boundary"),
    ("#####\n#@$.*\n#####", 1, "open boundary"),
    ("#####\n#@$.#\n\n#####", 1, "open boundary"),
    ("#@$.#", 1, "open boundary"),
    ("########\n#@$..#$#\n########", 1, "out of the player's reach"),
    ("######\n#@$..#\n######\n  $", 1, "out of the player's reach"),
    (room(65, 3), 1, "larger than 64"),
    (room(5, 65), 65, "larger than 64"),
    ("5#|#@$.#|" + "#3-#|" * 62 + "5#", 1, "larger than 64"),
    ("5#\n#@$.#\n4294967301#", 3, "run length"),
    ("5#\n#@$.0-#\n5#", 2, "run length"),
    ("##x##\n#@$.#\n#####", 1, "damaged row"),
    ("#####\n#@$o#\n#####", 2, "damaged row"),
    ("#####\n#@$.#\n#\t  #\n#####", 3, "damaged row"),
    ("#####\n#@$.#\n#####\n#$?.#", 4, "damaged row"),
    ("#####\n#@$.#3\n#####", 2, "damaged row"),
    ("######\n#@$. #\n#oops#\n######", 3, "damaged row"),
    ("######\n#oops#\n#@$. #\n######", 2, "damaged row"),
    ("5#|#@$x.#|5#", 1, "damaged row"),
]


@pytest.mark.parametrize(("level", "line", "reason"), REFUSALS, ids=range(len(REFUSALS)))
def test_a_fault_is_refused_with_its_line(level, line, reason):
    before = f"Comment:\n#\nComment-End:\n{SMALL}\n"
    with pytest.raises(ValueError, match=rf"set\.xsb:{7 + line}: .*{reason}"):
        read(f"{before}{level}\n\n{SMALL}")


@st.composite
def levels(draw):
    """The rows of a walled room, with anything in it that a legal level may hold."""
    width, height = draw(st.integers(3, 12)), draw(st.integers(1, 5))
    filling = st.text("   #*", min_size=width, max_size=width)
    rows = [draw(st.sampled_from(["@$.", "+$ ", "*@*"])) + draw(filling)[3:]]
    rows += [draw(filling) for _ in range(height - 1)]
    return [
        "#" * (width + 2),
        *(f"#{row}#" for row in draw(st.permutations(rows))),
        "#" * (width + 2),
    ]


@st.composite
def written(draw, rows):
    indent, floor = " " * draw(st.integers(0, 70)), draw(st.sampled_from(" -_"))
    rows = [(indent + row).replace(" ", floor) for row in rows]
    if draw(st.booleans()):
        return draw(st.sampled_from(["|", "\n", "|\n"])).join(map(run_length_encoded, rows))
    return "\n".join(rows)


@settings(max_examples=60)
@given(st.lists(levels(), min_size=1, max_size=3), st.sampled_from(["\n", "\r\n", "\r"]), st.data())
def test_levels_in_random_forms_read_the_same(boards, line_end, data):
    parts = [
        f"{data.draw(written(rows))}\n{data.draw(st.sampled_from(BETWEEN))}\n" for rows in boards
    ]
    expected = read("\n\n".join("\n".join(rows) for rows in boards))
    assert len(expected) == len(boards)
    assert read("".join(parts).replace("\n", line_end)) == expected


SCRAPS = st.sampled_from([SMALL, RAGGED, "Comment:", "Comment-End:", "\n"])


@settings(max_examples=150)
@given(st.lists(SCRAPS | st.text("#@+$*. -_|;0369\n\t", max_size=12) | st.text(max_size=3)))
def test_any_text_plays_or_is_refused(scraps):
    Path("set.xsb").write_text("".join(scraps), encoding="utf-8")
    try:
        envs = puffer.make(SOKOBAN, levels="set.xsb", num_envs=4, num_threads=1)
    except ValueError as error:
        assert "set.xsb" in str(error)
        return
    with envs:
        envs.reset()
        for _ in range(3):
            obs = envs.step(np.arange(4))[0]
    assert np.array_equal(obs[:, 1].sum((1, 2)), obs[:, 2].sum((1, 2)))
