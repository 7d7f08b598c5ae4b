"""The page, opened from disk in headless Chromium. .ci/run installs what this needs."""

import base64
import io
import logging
import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support import DUEL, SMALL, cli, wait_until

import puffer
from puffer.export.page import web_page
from puffer.playing.saved_player import saved_player
from puffer.store.run_folder import find_weights

pytest.importorskip("ziglang")
playwright = pytest.importorskip("playwright.sync_api")
CHROMIUM = shutil.which("chromium")
pytestmark = [pytest.mark.slow, pytest.mark.skipif(not CHROMIUM, reason="there is no chromium")]
RED, CYAN, PURPLE = 0xE8615A, 0x4CC3D4, 0xA684E8  # as in draw.h
PHONE = {"has_touch": True, "viewport": {"width": 360, "height": 700}}
QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
]


@pytest.fixture
def open_page():
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=CHROMIUM, args=QUIET)
        errors, requests = [], []

        def opened(*arguments, **options):
            result = cli("export", "run", "--out=page.html", *arguments, timeout=280)
            assert result.returncode == 0, result.stderr
            page = browser.new_page(offline=True, **options)
            page.on("pageerror", lambda error: errors.append(error))
            page.on("request", lambda request: requests.append(request.url))
            page.goto(Path("page.html").absolute().as_uri())
            page.wait_for_selector("dd")
            return page

        yield opened
        assert not errors and all(url.startswith(("file:", "data:")) for url in requests)


def number(page, name):
    return float(page.locator(f"dt:text-is('{name}') + dd").text_content())


def picture(page):
    """After the next drawing."""
    url = page.evaluate("""async () => {
        await new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)));
        return picture.toDataURL();
    }""")
    return np.array(Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2]))))[..., :3]


def until(page, start):
    wait_for(page, lambda: page.text_content("#status").startswith(start))


def status(page):
    picture(page)
    return page.text_content("#status")


def at(page, x, y):
    """A place in the picture's own pixels, on the screen."""
    box, width = page.locator("#picture").bounding_box(), page.evaluate("picture.width")
    return box["x"] + x * box["width"] / width, box["y"] + y * box["width"] / width


class Finger:
    """It has a mouse's methods."""

    def __init__(self, page):
        self.session, self.place, self.is_down = page.context.new_cdp_session(page), None, False

    def send(self, kind, *points):
        self.session.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})

    def move(self, x, y):
        self.place = {"x": x, "y": y}
        if self.is_down:
            self.send("touchMove", self.place)

    def down(self):
        self.is_down = True
        self.send("touchStart", self.place)

    def up(self):
        self.is_down = False
        self.send("touchEnd")


def drag(page, hand, start, *rest):
    """It leaves the hand down."""
    hand.move(*at(page, *start))
    hand.down()
    for place in rest:
        hand.move(*at(page, *place))


def where(page, color):
    """The middle of all that has it."""
    rows, columns = np.nonzero((picture(page) == list(color.to_bytes(3, "big"))).all(axis=2))
    return np.array([columns.mean(), rows.mean()])


def wait_for(page, condition):
    wait_until(lambda: page.wait_for_timeout(30) or condition(), 20)


def play_out(page, move):
    """Gives how the game ended, which must stay in view."""
    page.select_option("#speed", "8")
    while not page.is_visible("#again"):
        if page.text_content("#status") == "Your move.":
            move()
        page.wait_for_timeout(20)
    ending, last = status(page), picture(page)
    page.wait_for_timeout(400)  # at this speed, one who watches would have the next game by now
    assert status(page) == ending and (picture(page) == last).all()
    assert (
        ending
        == {1: "You won!", 0: "A draw.", -1: "You lost."}[np.sign(number(page, "last return"))]
    )
    page.click("#again")
    assert number(page, "episodes") == 1 and not page.is_visible("#again")


def play_fast(page, episodes):
    page.select_option("#speed", "Infinity")
    while number(page, "episodes") < episodes:
        page.wait_for_timeout(100)
    page.click("#play")


def follows_every_hand(page, color, axis, keys):
    """The paddle of that color, in a game that waits for the first move."""
    for way in "keys", page.mouse, Finger(page):
        for sign, key in zip((-1, 1), keys, strict=True):
            page.click("#restart")
            start = where(page, color)
            assert status(page).startswith("Ready") and (where(page, color) == start).all()
            aim = start + sign * 130 * np.eye(2)[axis]
            page.keyboard.down(key) if way == "keys" else drag(page, way, start, aim)
            wait_for(page, lambda: sign * (where(page, color) - start)[axis] > 80)  # noqa: B023
            if way != "keys":
                page.wait_for_timeout(300)
                assert abs(where(page, color) - aim)[axis] < 70
            page.keyboard.up(key) if way == "keys" else way.up()


def test_breakout_scores_as_in_evaluation_and_a_person_moves_the_paddle(open_page):
    puffer.train("breakout", run_dir="run")
    page = open_page(has_touch=True)
    assert Path("page.html").stat().st_size < 300_000
    play_fast(page, 40)
    assert number(page, "mean score") == pytest.approx(puffer.evaluate("run")["score"], rel=0.1)
    page.select_option("#seat", "0")
    follows_every_hand(page, PURPLE, 0, ["ArrowLeft", "d"])


def test_each_paddle_of_pong_is_named_and_follows_its_person(open_page):
    puffer.train("pong", SMALL | {"env.players": 2, "env.ball_initial_speed_x": 0.1}, run_dir="run")
    page = open_page(**PHONE)
    for seat, (color, side) in enumerate([(CYAN, "right"), (RED, "left")]):
        page.select_option("#seat", str(seat))
        assert f"on the {side}. Keys: \u2191 \u2193 to move" in page.text_content("#help")
        follows_every_hand(page, color, 1, ["ArrowUp", "ArrowDown"])


def test_g2048_slides_as_a_key_a_swipe_or_a_button_says(open_page):
    puffer.train("g2048", SMALL, run_dir="run")
    page = open_page(**PHONE)
    page.evaluate("Math.random = () => 0.25")  # every game starts alike
    page.select_option("#seat", "0")

    def after(move):
        page.click("#restart")
        move()
        page.wait_for_timeout(150)
        return picture(page).tobytes()

    def swipe(hand, x, y):
        drag(page, hand, (160 - 100 * x, 160 - 100 * y), (160 - 30 * x, 160 - 30 * y))
        hand.up()

    boards = set()
    for name, way in {"Right": (1, 0), "Left": (-1, 0), "Down": (0, 1), "Up": (0, -1)}.items():
        if page.click("#restart") or page.get_by_label(name).is_disabled():
            continue
        boards.add(board := after(partial(page.keyboard.press, f"Arrow{name}")))
        assert (
            after(partial(swipe, page.mouse, *way))
            == after(partial(swipe, Finger(page), *way))
            == board
        )
        assert after(partial(page.get_by_label(name).click, delay=600)) == board
    assert len(boards) > 2
    left, up, right = (page.get_by_label(x).bounding_box() for x in ("Left", "Up", "Right"))
    assert left["x"] < up["x"] < right["x"] and up["y"] < left["y"] == right["y"]


def test_the_templates_board_is_played_by_clicks_from_either_seat(open_page):
    assert cli("new", "hex", "--players=2").returncode == 0
    puffer.train("./hex", SMALL, run_dir="run")
    page = open_page()
    cells = [
        (int(48 * (x + y / 2 + 1.5)), int(48 * (0.87 * y + 1.25))) for y, x in np.ndindex(5, 5)
    ]

    def stone_at(x, y):
        return int.from_bytes(picture(page)[y, x].tobytes(), "big")

    def click_an_empty_cell():
        cell = next(cell for cell in cells[1:] + cells[:1] if stone_at(*cell) not in (RED, CYAN))
        page.mouse.click(*at(page, *cell))
        wait_for(page, lambda: stone_at(*cell) == (RED, CYAN)[int(page.input_value("#seat"))])

    for seat in "01":
        page.select_option("#seat", seat)
        assert not page.locator("#controls button").count()
        play_out(page, click_an_empty_cell)


def test_leduc_lights_the_legal_buttons_at_once_and_is_played_from_either_seat(open_page):
    puffer.train("leduc", SMALL, run_dir="run")
    page = open_page()
    page.select_option("#seat", "0")
    fold = page.get_by_label("Fold")
    assert fold.is_disabled() and page.get_by_label("Call").is_enabled()
    fold.click(force=True)
    assert status(page) == "Your move."
    page.select_option("#seat", "1")
    assert page.locator("#controls button:enabled").count() in (0, 2, 3)
    for seat in "01":
        page.select_option("#seat", seat)
        play_out(page, lambda: page.keyboard.press("c"))


def test_each_team_is_played_by_its_own_policy_and_offers_its_own_controls(open_page):
    puffer.train("tag", {"train.total_timesteps": 1_000_000}, run_dir="run")
    evaluated = puffer.evaluate("run", episodes=1000, team="hunter")["score"]
    page = open_page("--team=hiders")
    assert "hider" in page.text_content("#help") and not page.get_by_label("Dash").count()
    page.select_option("#speed", "Infinity")
    page.keyboard.press("ArrowUp")
    until(page, "You")
    page.wait_for_selector("#again")
    assert number(page, "episodes") == 1 and abs(number(page, "last return")) == 1
    page.select_option("#seat", "0")
    assert page.get_by_label("Dash").is_enabled()
    page.select_option("#seat", "-1")
    play_fast(page, 300)
    assert evaluated > 1 and number(page, "mean return") == pytest.approx(evaluated, abs=0.25)


def test_a_snakes_death_is_counted_and_the_tally_outlasts_a_new_episode(open_page):
    puffer.train("snake", SMALL, run_dir="run")
    page = open_page()
    page.focus("#seat")
    for _ in range(3):
        page.keyboard.press("ArrowDown")
    assert page.input_value("#seat") == "2" and "white ring" in page.text_content("#help")
    page.keyboard.press("Tab")
    page.keyboard.down("ArrowLeft")
    until(page, "Game over")
    page.click("#restart")
    assert number(page, "episodes") == 1 and number(page, "last return") < 0
    page.goto("data:,")
    page.go_back()
    page.wait_for_selector("dd")
    assert (page.input_value("#seat") == "-1") == page.is_hidden("#controls")


def test_a_slider_shows_its_name_and_value(open_page):
    puffer.train("pendulum", SMALL, run_dir="run")
    page = open_page()
    page.select_option("#seat", "0")
    page.get_by_label("torque").fill("1.5")
    assert page.text_content("output") == "1.5" and status(page) == "You are playing."


def test_a_seat_with_a_slider_waits_for_its_move_to_be_confirmed(open_page):
    drawn = "static void render(const Config *c, const Duel *d, PufFrame f) {}\nPUF_ENV("
    source = (
        Path(DUEL)
        .read_text()
        .replace("PUF_ENV(", drawn)
        .replace(".active", ".render = render, .active")
    )
    Path("duel.c").write_text(
        source.replace(
            "    return NULL;", "spec->frame_width = spec->frame_height = 99; return NULL;"
        )
    )
    puffer.train("./duel.c", SMALL | {"env.continuous": True, "env.turns": True}, run_dir="run")
    page = open_page("--team=1")
    for value in "1", "3":
        until(page, "Your move.")
        page.get_by_label("action 1").fill(value)
        page.wait_for_timeout(200)
        assert status(page) == "Your move."
        page.get_by_label("Make the move").click()
    page.wait_for_selector("#again")
    assert number(page, "return") == number(page, "last return") == 4


def test_an_env_that_opens_files_is_refused():
    assert cli("new", "mine").returncode == 0
    source = (
        Path("mine/mine.c")
        .read_text()
        .replace("return NULL;", 'return fopen("absent", "r") ? "" : NULL;', 1)
    )
    Path("mine/mine.c").write_text("#include <stdio.h>\n" + source)
    puffer.train("./mine", SMALL, run_dir="run")
    assert "it opens files" in cli("export", "run", "--out=page.html", timeout=280).stderr


def test_a_recurrent_policy_remembers(open_page):
    puffer.train("memory", run_dir="run")
    page = open_page()
    play_fast(page, 200)
    assert number(page, "mean score") > 0.95


def test_connect_four_is_played_by_touch_from_either_seat_and_a_press_is_one_move(open_page):
    puffer.train("connect4", SMALL | {"eval.interval": "none"}, run_dir="run")
    page = open_page("--env.opening=0", **PHONE)

    def discs():
        holes = picture(page)[340:89:-50, 52::50]  # the bottom row first
        return (holes != [0x14, 0x18, 0x1F]).any(axis=2)

    def leaves(count):
        wait_for(page, lambda: discs().sum() >= count)
        page.wait_for_timeout(900)
        return discs().sum() == count and status(page) == "Your move."

    page.select_option("#seat", "0")
    page.mouse.click(*at(page, 40, 99), button="right")
    assert leaves(0) and page.evaluate("document.documentElement.scrollWidth") <= 360
    page.click("#play")
    assert status(page).startswith("Paused")
    drag(page, finger := Finger(page), (340, 99))
    assert leaves(2) and discs()[0, 6]
    finger.up()
    page.keyboard.down("Digit1")
    page.keyboard.down("Shift")
    page.keyboard.up("Digit1")
    page.keyboard.up("Shift")
    assert leaves(4) and discs()[0, 0]
    for seat in "01":
        page.select_option("#seat", seat)
        play_out(page, lambda: page.touchscreen.tap(*at(page, 40 + 50 * discs()[-1].argmin(), 99)))


def test_a_person_at_leduc_sees_only_their_own_card(open_page):
    puffer.train("leduc", SMALL, run_dir="run")
    page = open_page()

    def faces_up(seat):
        page.select_option("#seat", str(seat))
        corners = picture(page)[55, [85 - 22, 335 - 22]]
        return (corners.min(axis=1) > 200).tolist()  # a face is white, and a back blue

    assert [faces_up(seat) for seat in (0, 1, -1)] == [[True, False], [False, True], [True, True]]


def test_a_page_plays_the_levels_of_a_file(open_page):
    Path("one.xsb").write_text("#######\n#@$  .#\n#######\n")
    puffer.train("sokoban", SMALL | {"env.levels": "one.xsb"}, run_dir="run")
    page = open_page()
    page.select_option("#seat", "0")
    for _ in range(3):
        page.keyboard.press("ArrowRight")
    until(page, "Solved")
    assert number(page, "last return") == pytest.approx(10 + 1 - 3 * 0.1)


def test_a_cxx_env_scores_as_in_evaluation(open_page):
    assert cli("new", "mine", "--cpp").returncode == 0
    puffer.train("mine/mine.cpp", run_dir="run")
    page = open_page()
    play_fast(page, 200)
    assert number(page, "mean score") == pytest.approx(puffer.evaluate("run")["score"], rel=0.1)


def test_a_users_env_gets_buttons_and_a_clock_and_its_text_stays_text(open_page):
    hostile = "</script><img src=x onerror=alert(1)> $facts"
    assert cli("new", "mine").returncode == 0
    source = Path("mine/mine.c").read_text()
    source = source.replace("spec->controls = CONTROLS;", f'spec->metrics[0] = "{hostile}";')
    asks = (
        '(getenv("UNSET") || time(0) < 1e9 || clock() < 0 || puts("hi") < 0) ? "no system" : NULL;'
    )
    source = "#include <stdio.h>\n#include <stdlib.h>\n#include <time.h>\n" + source
    Path("mine/mine.c").write_text(source.replace("return NULL;", f"return {asks}", 1))
    puffer.train("mine/mine.c", SMALL, run_dir="run")
    shutil.rmtree("mine")
    page = open_page()
    page.select_option("#seat", "0")
    assert page.locator("#controls button").all_text_contents() == ["0", "1", "2", "3"]
    assert hostile in page.locator("dt").all_text_contents() and not page.locator("img").count()


def test_an_env_in_parts_scores_as_in_evaluation_and_is_aimed_with_the_pointer(open_page):
    assert (
        cli("new", "ghosts", "--kind=arena").returncode == cli("check", "./ghosts").returncode == 0
    )
    puffer.train("./ghosts", {"train.total_timesteps": 2_000_000}, run_dir="run")
    evaluated = puffer.evaluate("run")["score"]
    assert evaluated > 10  # random play scores 1.3
    page = open_page()
    play_fast(page, 100)
    assert number(page, "mean score") == pytest.approx(evaluated, rel=0.2)
    page.select_option("#seat", "0")
    page.mouse.move(*at(page, 160, 300))
    assert float(page.get_by_label("aim").input_value()) == pytest.approx(np.pi / 2, abs=0.05)


def test_play_prints_the_path_where_there_is_no_browser():
    puffer.train("pendulum", SMALL)
    result = cli(
        "play", env={"BROWSER": "", "DISPLAY": "", "WAYLAND_DISPLAY": "", "TERM": ""}, timeout=280
    )
    assert f"open {Path('play.html').absolute()}" in result.stdout and Path("play.html").exists()


def test_a_long_compile_shows_its_progress_and_cut_levels_are_counted(monkeypatch, caplog):
    Path("many.xsb").write_text("#####\n#@$.#\n#####\n\n" * 1001)
    puffer.train("sokoban", SMALL | {"env.levels": "many.xsb"}, run_dir="run")
    monkeypatch.setattr("puffer.export.wasm.PROGRESS_SECONDS", 0.01)
    with caplog.at_level(logging.WARNING):  # what the command shows
        web_page(saved_player(find_weights("run")))
    assert "compiling sokoban to WebAssembly" in caplog.text
    assert "the first 1000 of 1001 levels" in caplog.text
