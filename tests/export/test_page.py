"""The page, opened from disk in headless Chromium. .ci/run installs what this needs."""

import fcntl
import itertools
import json
import logging
import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from support import DUEL, ENVS, SMALL, cli
from visitor import Fingers, Typist, Visitor

import puffer
from puffer.envs.building.catalog import find_env
from puffer.errors import BadInput
from puffer.export.page import web_page
from puffer.playing.loading import saved_player
from puffer.store.run_folder import find_weights

pytest.importorskip("ziglang")
playwright = pytest.importorskip("playwright.sync_api")
CHROMIUM = shutil.which("chromium")
pytestmark = [pytest.mark.slow, pytest.mark.skipif(not CHROMIUM, reason="there is no chromium")]
RED, CYAN, PURPLE, WHITE = 0xE8615A, 0x4CC3D4, 0xA684E8, 0xEEF1F6  # as in draw.h
QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--disable-gpu",
]
BUNDLED = [name for name in puffer.env_names() if not find_env(name).is_mujoco]
# The template of --kind=teams is tag.
TEMPLATES = {"maze": [], "puck": ["--cpp"], "hex": ["--players=2"], "ghosts": ["--kind=arena"]}
# Those whose scores are checked. The others are hardly trained.
SKILLED = {
    "breakout": {},
    "memory": {},
    "puck": {},
    "tag": {"train.total_timesteps": 1_000_000},
    "ghosts": {"train.total_timesteps": 2_000_000},
}
ENDINGS = ("You won!", "You lost.", "A draw.", "Your team", "Solved", "Game over", "Out of", "Time")
ARROWS = ["ArrowLeft", "ArrowUp", "ArrowRight", "ArrowDown"]


def exported(*arguments):
    result = cli("export", "run", "--out=page.html", *arguments, timeout=280)
    assert result.returncode == 0, result.stderr
    return Path("page.html")


@pytest.fixture
def built(tmp_path_factory, worker_id, monkeypatch):
    """Gives the folder with an env's run and page, which all tests and workers share."""
    root = tmp_path_factory.getbasetemp()
    pages = (root if worker_id == "master" else root.parent) / "pages"

    def build(name):
        (folder := pages / name).mkdir(parents=True, exist_ok=True)
        with (folder / "lock").open("w") as lock, monkeypatch.context() as patch:
            fcntl.flock(lock, fcntl.LOCK_EX)
            patch.chdir(folder)
            if not Path("page.html").exists():
                assert name not in TEMPLATES or cli("new", name, *TEMPLATES[name]).returncode == 0
                settings = SKILLED.get(name, SMALL | {"eval.interval": "none"})
                puffer.train(f"./{name}" if name in TEMPLATES else name, settings, run_dir="run")
                Path("page.html").write_text(web_page(saved_player(find_weights("run"))))
        return folder

    return build


@pytest.fixture(scope="module")
def tabs():
    """A desktop's and a phone's. Every game in them has the same seed."""
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=CHROMIUM, args=QUIET)
        desktop, phone = (browser.new_page(offline=True, **x.screen) for x in (Visitor, Fingers))
        faults = []
        for page in desktop, phone:
            page.add_init_script("Math.random = () => 0.25")
            page.on("pageerror", lambda error: faults.append(error))
            page.on("request", lambda x: x.url.startswith(("file:", "data:")) or faults.append(x))
        yield {Visitor: desktop, Typist: desktop, Fingers: phone}, faults


@pytest.fixture
def visit(tabs, built):
    """Takes the name of an env, or a page's path."""
    pages, faults = tabs
    faults.clear()

    def opened(page, kind=Visitor, seat=None):
        path = page if isinstance(page, Path) else built(page) / "page.html"
        visitor = kind(pages[kind])
        visitor.page.goto(path.absolute().as_uri())
        visitor.page.wait_for_selector("dd")
        if seat is not None:
            visitor.choose("seat", seat)
        return visitor

    yield opened
    for page in set(pages.values()):
        if page.url != "about:blank":
            page.goto("about:blank")
    assert not faults


def watch_fast(visitor, episodes):
    visitor.choose("speed", "Infinity")
    visitor.wait_for(lambda: visitor.number("episodes") >= episodes)
    visitor.press("#play")


def stays(visitor, milliseconds=300):
    before = visitor.picture()
    visitor.page.wait_for_timeout(milliseconds)
    return (visitor.picture() == before).all()


def discs(visitor):
    """Of connect4, the bottom row first."""
    return (visitor.picture()[340:89:-50, 52::50] != [0x14, 0x18, 0x1F]).any(axis=2)


# ---- Whole games


def test_the_policy_holds_its_actions(visit):
    """The env fines any breach of the rule."""
    puffer.train(ENVS / "holder.c", SMALL | {"policy.action_repeat": 3}, run_dir="run")
    Path("page.html").write_text(web_page(saved_player(find_weights("run"))))
    watch_fast(visitor := visit(Path("page.html")), 50)
    assert visitor.number("mean score") > 0.5


def hold_to_the_end(visitor, side):
    """Toward the top left, the bottom right, or with None nowhere. Gives how it ended."""
    visitor.until("Ready")
    if side is None:
        release = lambda: None  # noqa: E731
        visitor.press("#play")
    elif isinstance(visitor, Typist):
        key = ARROWS[2 * side + ("\u2190" not in visitor.text("help"))]
        release = partial(visitor.keys.up, key)
        visitor.keys.down(key)
    else:
        release = visitor.up
        visitor.down(visitor.share(*[(0.15, 0.2), (0.85, 0.95)][side]))
    words = visitor.until(*ENDINGS)
    release()
    ending = words, visitor.number("last return"), visitor.picture().tobytes()
    visitor.press("#again")
    return ending


def move_to_the_end(visitor):
    """By the picture at first, if the help offers that; then by a button, if there is one."""
    is_typist, has_buttons = isinstance(visitor, Typist), bool(visitor.text("controls"))
    on_picture = 4 if visitor.text("gestures") else 0
    places = [(0.1, 0.5), (0.5, 0.9), (0.9, 0.5), (0.5, 0.1)]
    if not has_buttons:
        places = [(x, y) for x in np.linspace(0.3, 0.8, 9) for y in np.linspace(0.2, 0.8, 5)]
    places, rng = itertools.cycle([visitor.share(*x) for x in places]), np.random.default_rng(0)
    visitor.until("Your move.")
    first, has_changed = visitor.picture(), False
    for move in range(1000):
        if (buttons := visitor.await_turn()) is None:
            break
        keys, *place = buttons[move % len(buttons) if move < 8 else 0] if has_buttons else [""]
        if is_typist:
            for key in keys.split(", ")[:1] if has_buttons else [rng.choice(ARROWS), "Enter"]:
                visitor.keys.press(key)
        else:
            visitor.tap(next(places) if move < on_picture or not has_buttons else place)
        has_changed = has_changed or (visitor.picture() != first).any()
    assert has_changed and visitor.until(*ENDINGS)


@pytest.mark.parametrize("name", [*BUNDLED, *TEMPLATES])
def test_a_whole_game_is_played_by_clicks_alone_by_taps_alone_and_by_keys_alone(visit, name):
    """A game that waits moves only by the visitor. Any other is compared with one left alone."""
    untouched = set()
    for kind in Visitor, Fingers, Typist:
        visitor = visit(name, kind, seat=0)
        visitor.choose("speed", "Infinity")
        if visitor.until("Ready", "Your move.") == "Your move.":
            assert stays(visitor, 100)
            move_to_the_end(visitor)
            assert stays(visitor, 100) and visitor.number("episodes") == 1
            visitor.press("#again")
            visitor.until("Your move.")
        else:
            untouched = untouched or {hold_to_the_end(visitor, None) for _ in range(2)}
            assert len(untouched) == 1
            assert any(hold_to_the_end(visitor, side) not in untouched for side in (0, 1)), kind


@pytest.mark.parametrize("name", ["connect4", "hex", "leduc"])
def test_the_second_seat_is_played_too_and_the_verdict_follows_the_return(visit, name):
    visitor = visit(name, seat=1)
    visitor.choose("speed", 8)
    move_to_the_end(visitor)
    verdicts = {1: "You won!", 0: "A draw.", -1: "You lost."}
    assert visitor.text("status") == verdicts[np.sign(visitor.number("last return"))]


# ---- Lists, keys and pace


@pytest.mark.parametrize("kind", [Visitor, Fingers, Typist])
def test_one_press_takes_a_seat_and_the_game_fits_the_screen(visit, kind):
    visitor = visit("arena", kind)
    visitor.press("#join")
    visitor.until("Ready")
    width, height = kind.screen["viewport"].values()
    assert visitor.read("document.documentElement.scrollWidth") <= width
    assert visitor.share(0, 0, "#status")[1] > 0 and visitor.share(1, 1, ".pad")[1] <= height


@pytest.mark.parametrize("kind", [Visitor, Typist])
@pytest.mark.parametrize("name", ["seat", "speed"])
def test_keys_go_back_to_the_game_when_a_list_is_closed(visit, kind, name):
    visitor = visit("sokoban", kind, seat=0)
    visitor.press(f"#{name}")
    for key in "ArrowUp", "Escape", "ArrowUp", "w":  # W is also how "Watch the policy" starts
        visitor.keys.press(key)
    visitor.wait_for(lambda: visitor.text("detail") == "Moves left: 118.")
    assert [visitor.page.input_value(x) for x in ("#seat", "#speed")] == ["0", "1"]


def test_a_game_in_real_time_stops_for_a_list_whose_closing_is_no_move(visit):
    visitor = visit("pendulum", seat=0)
    visitor.keys.press("ArrowLeft")
    visitor.until("You are playing.")
    visitor.press("#speed")
    assert visitor.until("Paused") and stays(visitor)
    visitor.tap(visitor.share(0.1, 0.1))
    assert stays(visitor)


@pytest.mark.parametrize("speed", [0.25, 1, 8])
def test_the_speed_is_as_labelled(visit, speed):
    """Against the page's own clock, which the test turns. Each step of this env costs 1."""
    page = visit("mountaincar", seat=0).page.context.browser.new_page()
    page.clock.install()
    page.goto(visit("mountaincar").page.url)
    visitor = Visitor(page)
    visitor.choose("seat", 0)
    visitor.choose("speed", speed)
    rate = json.loads(page.text_content("#facts"))["frameRate"]
    page.clock.pause_at(page.evaluate("Date.now() / 1000 + 60"))
    visitor.keys.press("ArrowLeft")
    page.clock.run_for(640)
    assert -visitor.number("return") == pytest.approx(0.64 * rate * speed, rel=0.03, abs=1)
    page.close()


def test_a_pause_says_truly_how_to_go_on(visit):
    visitor = visit("connect4", seat=0)
    visitor.press("#play")
    assert visitor.text("status") == "Paused. Any move goes on."
    visitor.choose("speed", 0.25)
    visitor.keys.press("1")
    visitor.wait_for(lambda: discs(visitor).sum() > 0)
    visitor.press("#play")
    is_ours = discs(visitor).sum() == 2  # on a machine too busy to pause in time
    assert is_ours or visitor.text("status") == "Paused. Press Play to go on."
    visitor.keys.press("2") if not is_ours else visitor.press("#play")
    visitor.until("Your move.")
    assert discs(visitor).sum() == 2


def test_the_tally_outlasts_a_new_episode_and_the_seat_a_return_to_the_page(visit):
    visitor = visit("snake", Typist, seat=2)
    assert "white ring" in visitor.text("help")
    visitor.keys.down("ArrowLeft")
    assert visitor.until("Game over").startswith("Game over. Length: ")
    visitor.keys.up("ArrowLeft")
    visitor.press("#restart")
    assert visitor.number("episodes") == 1 and visitor.number("last return") < 0
    visitor.page.goto("data:,")
    visitor.page.go_back()
    visitor.page.wait_for_selector("dd")
    assert (visitor.page.input_value("#seat") == "-1") == visitor.page.is_hidden("#controls")


# ---- Steering and aiming


def follows_every_hand(visit, page, seat, color, axis, keys):
    """The paddle of that color, in a game that waits for the first move."""
    for kind in Typist, Visitor, Fingers:
        visitor = visit(page, kind, seat)
        for sign, key in zip((-1, 1), keys, strict=True):
            visitor.press("#restart")
            visitor.until("Ready")
            start = visitor.where(color)
            aim = start + sign * 130 * np.eye(2)[axis]
            visitor.keys.down(key) if kind is Typist else visitor.down(visitor.at(*aim))
            visitor.wait_for(lambda: sign * (visitor.where(color) - start)[axis] > 80)  # noqa: B023
            if kind is not Typist:
                visitor.page.wait_for_timeout(300)
                assert abs(visitor.where(color) - aim)[axis] < 70
            visitor.keys.up(key) if kind is Typist else visitor.up()


def test_breakout_scores_as_in_evaluation_and_a_person_moves_the_paddle(visit, built):
    assert (built("breakout") / "page.html").stat().st_size < 300_000
    watch_fast(visitor := visit("breakout"), 40)
    evaluated = puffer.evaluate(built("breakout") / "run")["score"]
    assert visitor.number("mean score") == pytest.approx(evaluated, rel=0.1)
    follows_every_hand(visit, "breakout", 0, PURPLE, 0, ["ArrowLeft", "d"])


def test_each_paddle_of_pong_is_named_and_follows_its_person(visit):
    puffer.train("pong", SMALL | {"env.players": 2, "env.ball_initial_speed_x": 0.1}, run_dir="run")
    page = exported()
    for seat, (color, side) in enumerate([(CYAN, "right"), (RED, "left")]):
        assert f"on the {side}. Keys: \u2191 \u2193 to move" in visit(page, seat=seat).text("help")
        follows_every_hand(visit, page, seat, color, 1, ["ArrowUp", "ArrowDown"])


@pytest.mark.parametrize("kind", [Visitor, Fingers])
def test_a_piece_goes_to_a_tap_and_stops_there(visit, kind):
    visitor = visit("squared", kind, seat=0)
    aim = visitor.where(WHITE) + np.array([3, 0]) * 32
    visitor.tap(visitor.at(*aim))
    visitor.until("Time is up")
    assert visitor.where(WHITE) == pytest.approx(aim, abs=1)


def aim_of(visitor):
    visitor.read("0")
    return float(visitor.page.get_by_label("aim").input_value())


def is_aimed(visitor, offset):
    return np.cos(aim_of(visitor) - np.arctan2(offset[1], offset[0])) > 0.98


def test_the_aim_follows_a_resting_mouse_and_a_press_walks(visit):
    visitor = visit("ghosts", seat=0)
    visitor.move(visitor.at(*(mouse := np.array([160, 260]))))
    assert is_aimed(visitor, (0, 1))
    visitor.keys.down("ArrowLeft")
    visitor.wait_for(lambda: visitor.where(WHITE)[0] < 90)
    visitor.keys.up("ArrowLeft")
    visitor.page.wait_for_timeout(200)
    assert is_aimed(visitor, mouse - visitor.where(WHITE))
    visitor.down(visitor.at(*mouse))
    visitor.wait_for(lambda: np.hypot(*(visitor.where(WHITE) - mouse)) < 12)
    visitor.up()


def test_keys_aim_where_the_piece_walks_until_they_aim_by_themselves(visit):
    visitor = visit("arena", Typist, seat=0)
    assert "I J K L to aim" in visitor.text("help")
    for key, way in ("ArrowUp", (0, -1)), ("j", (-1, 0)), ("ArrowDown", (-1, 0)), ("l", (1, 0)):
        visitor.keys.press(key)
        visitor.page.wait_for_timeout(150)
        visitor.wait_for(partial(is_aimed, visitor, way))


def test_one_finger_walks_while_a_second_aims(visit):
    visitor = visit("ghosts", Fingers, seat=0)
    visitor.down(visitor.at(60, 160))
    visitor.down(visitor.at(*(second := np.array([300, 300]))), finger=1)
    visitor.wait_for(lambda: np.hypot(*(visitor.where(WHITE) - (60, 160))) < 12)
    assert is_aimed(visitor, second - visitor.where(WHITE))
    visitor.up(finger=1)
    visitor.move(visitor.at(60, 100))
    visitor.wait_for(lambda: visitor.where(WHITE)[1] < 120)
    visitor.up()


def test_a_direction_and_a_button_of_one_choice_both_count(visit):
    visitor = visit("minatar_space_invaders", Fingers, seat=0)
    start = visitor.where(CYAN)[0]
    visitor.down(visitor.share(0.5, 0.5, "[aria-label=Left]"))
    visitor.down(visitor.share(0.5, 0.5, "[aria-label=Fire]"), finger=1)
    visitor.wait_for(lambda: visitor.number("return") > 0)
    assert visitor.where(CYAN)[0] < start - 64
    visitor.up(finger=1)
    visitor.up()


def test_g2048_slides_as_a_key_a_swipe_or_a_button_says_and_names_its_score(visit):
    mouse, fingers = visit("g2048", seat=0), visit("g2048", Fingers, seat=0)

    def after(visitor, move):
        visitor.press("#restart")
        move()
        return visitor.picture().tobytes()

    boards = set()
    for name, way in {"Right": (1, 0), "Left": (-1, 0), "Down": (0, 1), "Up": (0, -1)}.items():
        boards.add(board := after(mouse, partial(mouse.keys.press, f"Arrow{name}")))
        for visitor in mouse, fingers:
            start, end = (visitor.share(*(0.5 - back * np.array(way))) for back in (0.3, 0.1))
            assert after(visitor, partial(visitor.drag, start, end)) == board
        click = partial(mouse.page.get_by_label(name).click, delay=600, force=True)
        assert after(mouse, click) == board
    assert len(boards) > 2
    left, up, right = (mouse.page.get_by_label(x).bounding_box() for x in ("Left", "Up", "Right"))
    assert left["x"] < up["x"] < right["x"] and up["y"] < left["y"] == right["y"]
    while not mouse.has_ended():
        for key in 5 * ARROWS:
            mouse.keys.press(key)
    tile, points = mouse.number("mean largest tile"), mouse.number("last return")
    assert mouse.text("status") == f"Game over. Largest tile: {tile:g}, merge score: {points:g}."


# ---- Scrolling and sliders


def scroll_from(visitor, place):
    visitor.drag(place, (place[0] + 4, place[1] - 120))
    visitor.wait_for(lambda: visitor.read("scrollY") > 0)
    visitor.page.wait_for_timeout(200)


@pytest.mark.parametrize("start", ["#picture", "#controls button"])
def test_a_scroll_is_no_move(visit, start):
    visitor = visit("connect4", Fingers, seat=0)
    scroll_from(visitor, visitor.share(0.5, 0.7, start))
    assert not discs(visitor).any()


def test_a_slider_takes_a_tap_and_a_drag_but_no_scroll_and_a_push_leaves_it_at_rest(visit):
    visitor = visit("pendulum", Fingers, seat=0)
    slider, output = visitor.page.get_by_label("torque"), visitor.page.locator("output")
    scroll_from(visitor, visitor.share(0.9, 0.5, "#slider0"))
    assert visitor.text("status").startswith("Ready")
    assert slider.input_value() == output.text_content() == "0"
    visitor.tap(visitor.share(0.9, 0.5, "#slider0"))
    visitor.until("You are playing.")
    assert float(output.text_content()) == pytest.approx(float(slider.input_value()), abs=0.01)
    assert float(output.text_content()) > 1.5
    visitor.drag(visitor.share(0.9, 0.5, "#slider0"), visitor.share(0.1, 0.5, "#slider0"))
    visitor.wait_for(lambda: float(output.text_content()) < -1.5)
    visitor.press("[aria-label=Right]")
    visitor.wait_for(lambda: output.text_content() == "0")


def drawn_duel(settings, *edits):
    drawn = "static void render(const Config *c, const Duel *d, PufFrame f) {}\nPUF_ENV("
    source = Path(DUEL).read_text().replace("PUF_ENV(", drawn)
    sized = "spec->frame_width = spec->frame_height = 99; return NULL;"
    for old, new in (".active", ".render = render, .active"), ("return NULL;", sized), *edits:
        source = source.replace(old, new)
    Path("duel.c").write_text(source)
    puffer.train("./duel.c", SMALL | settings, run_dir="run")


def test_a_seat_with_a_slider_waits_for_its_move_to_be_confirmed(visit):
    drawn_duel({"env.continuous": True, "env.turns": True})
    visitor = visit(exported("--team=1"))
    for share in 0, 1:
        visitor.until("Your move.")
        assert visitor.text("replies").startswith("The policy chose action 1 ")
        visitor.tap(visitor.share(0.02 + 0.96 * share, 0.5, "#slider0"))
        visitor.page.wait_for_timeout(200)
        assert visitor.text("status") == "Your move."
        visitor.press("[aria-label='Make the move']")
        visitor.read("0")
    visitor.until(*ENDINGS)
    assert visitor.number("return") == visitor.number("last return") == 4


def test_arrows_push_the_sliders_that_the_help_names_and_tab_reaches_the_rest(visit):
    drawn_duel(
        {"env.continuous": True, "env.agents": 1},
        ("spec->action_sizes[0] = 5", "spec->action_dims = 3"),
        ("++duel->step == config->steps", "++duel->step == 9999"),
    )
    visitor = visit(exported(), Typist, seat=0)
    assert "\u2191 \u2193 for action 2, \u2190 \u2192 for action 1, Tab to" in visitor.text("help")

    def wait_until_at(dim, value):
        thumb, number = (visitor.page.locator(x).nth(dim) for x in ("[type=range]", "output"))
        visitor.wait_for(lambda: thumb.input_value() == number.text_content() == value)

    for key, dim, end in zip(ARROWS, [0, 1, 0, 1], ["0", "1", "4", "-1"], strict=True):
        visitor.keys.down(key)
        wait_until_at(dim, end)
        visitor.keys.up(key)
        wait_until_at(dim, "20"[dim])
    visitor.press("#slider2")
    visitor.keys.press("ArrowRight")
    assert float(visitor.page.input_value("#slider2")) > 0


# ---- Games in turns


def test_connect_four_starts_empty_and_a_press_is_one_move(visit, built):
    def leaves(count):
        visitor.wait_for(lambda: discs(visitor).sum() >= count)
        visitor.until("Your move.")
        return stays(visitor, 600) and discs(visitor).sum() == count

    visitor = visit("connect4", seat=0)
    visitor.page.mouse.click(*visitor.at(40, 99), button="right")
    assert leaves(0)
    visitor.choose("speed", "Infinity")
    visitor.page.mouse.dblclick(*visitor.at(340, 99), delay=40)
    assert leaves(2) and discs(visitor)[0, 6]
    (_, reply), *_ = np.argwhere(discs(visitor) & (np.arange(42) != 6).reshape(6, 7))
    assert visitor.text("replies") == f"The policy chose {reply + 1}."
    visitor.keys.down("Digit1")
    visitor.keys.down("Shift")
    visitor.keys.up("Digit1")
    visitor.keys.up("Shift")
    assert leaves(4) and discs(visitor)[0, 0]
    shutil.copytree(built("connect4") / "run", "run")
    assert discs(visit(exported("--env.opening=6"), seat=0)).any()


@pytest.mark.parametrize(
    ("names", "message"), [("agent", "agent, which is no parameter"), ("continuous", "not fit")]
)
def test_training_params_are_checked(names, message):
    named = f'spec->training_params = "steps {names}"; return NULL;'
    drawn_duel({"env.continuous": True}, ("return NULL;", named))
    with pytest.raises(BadInput, match=message):
        web_page(saved_player(find_weights("run")))


def test_keys_choose_a_cell_of_the_templates_board_and_the_reply_is_ringed(visit):
    def color_under(mark):
        x, y = np.subtract(visitor.share(0.5, 0.5, mark), visitor.share(0, 0))
        scale = visitor.read("picture.width / picture.clientWidth")
        return int.from_bytes(visitor.picture()[int(y * scale), int(x * scale)].tobytes(), "big")

    for seat, (ours, theirs) in enumerate([(RED, CYAN), (CYAN, RED)]):
        visitor = visit("hex", Typist, seat)
        visitor.until("Your move.")
        is_taken = visitor.picture()[60, 264].tobytes() == theirs.to_bytes(3, "big")
        for key in *5 * ["ArrowUp"], *5 * ["ArrowRight"], *is_taken * ["ArrowLeft"], "Enter":
            visitor.keys.press(key)
        visitor.wait_for(lambda: color_under("#cursor div") == ours)  # noqa: B023
        corner = visitor.at(264 - 48 * is_taken, 60)
        assert visitor.share(0.5, 0.5, "#cursor div") == pytest.approx(corner, abs=2)
        visitor.until("Your move.")
        assert color_under("#ringed div") == theirs


def test_leduc_shows_a_person_their_own_card_their_legal_moves_and_the_policys(visit):
    visitor = visit("leduc")

    def faces_up(seat):
        visitor.choose("seat", seat)
        corners = visitor.picture()[55, [85 - 22, 335 - 22]]
        return (corners.min(axis=1) > 200).tolist()  # a face is white, and a back blue

    assert [faces_up(seat) for seat in (1, -1, 0)] == [[False, True], [True, True], [True, False]]
    assert visitor.page.locator("#controls :enabled").all_text_contents() == ["Call", "Raise"]
    visitor.tap(visitor.share(0.5, 0.5, "[aria-label=Fold]"))
    assert stays(visitor) and visitor.text("status") == "Your move."
    visitor.choose("seat", 1)
    visitor.until("Your move.")
    told = "Raise" if visitor.page.get_by_label("Fold").is_enabled() else "Call"
    assert visitor.text("replies") == f"The policy chose {told}."


def test_a_double_click_is_one_move_where_the_turn_stays(visit):
    drawn_duel({"env.turns": True}, ("duel->step % config", "duel->step / 2 % config"))
    visitor = visit(exported("--team=0"))
    visitor.page.dblclick("[aria-label='3']", delay=40)
    visitor.page.wait_for_timeout(700)
    assert visitor.until("Your move.") and visitor.number("return") == 3


def test_a_move_of_two_choices_is_put_together_first(visit):
    sizes = "spec->action_dims = 2, spec->action_sizes[1] = 3, spec->action_sizes[0]"
    paid = "(10 * agents.actions.discrete[1] + agents.actions.discrete[0])"
    edits = ("spec->action_sizes[0]", sizes), ("agents.actions.discrete[agent]", paid)
    drawn_duel({"env.agents": 1}, *edits)
    visitor = visit(exported(), Fingers, seat=0)
    for button in ":text('action 1') ~ [aria-label='4']", ":text('action 2') ~ [aria-label='2']":
        visitor.press(button)
    visitor.press("[aria-label='Make the move']")
    visitor.wait_for(lambda: visitor.number("return") > 0)
    assert visitor.number("return") == 24


def test_moves_are_not_told_where_the_env_hides_something(visit):
    hidden = "static void seen(const Config *c, const Duel *d, int a, PufFrame f) {}\nPUF_ENV("
    drawn_duel(
        {"env.turns": True}, ("PUF_ENV(", hidden), (".active", ".render_for = seen, .active")
    )
    visitor = visit(exported("--team=1"))
    visitor.until("Your move.")
    assert not visitor.text("replies")


# ---- Endings and scores


def test_a_limit_on_moves_is_counted_down_and_named_as_the_ending(visit):
    Path("one.xsb").write_text("#######\n#@$  .#\n#######\n")
    settings = {"env.levels": "one.xsb", "env.max_steps": 4}
    puffer.train("sokoban", SMALL | settings, run_dir="run")
    visitor = visit(exported(), seat=0)
    for left in 4, 3, 2, 1:
        assert visitor.text("detail") == f"Moves left: {left}."
        visitor.keys.press("ArrowLeft")
    assert visitor.until(*ENDINGS) == "Out of moves. Score: -0.4."
    visitor.press("#again")
    for _ in range(3):
        visitor.tap(visitor.share(0.6, 0.55))  # anywhere to the right of the piece
        visitor.read("0")
    visitor.until("Solved")
    assert visitor.number("last return") == pytest.approx(10 + 1 - 3 * 0.1)


def test_each_team_is_played_by_its_own_policy_and_offers_its_own_controls(visit, built):
    evaluated = puffer.evaluate(built("tag") / "run", episodes=1000, team="hunter")["score"]
    shutil.copytree(built("tag") / "run", "run")
    visitor = visit(exported("--team=hiders"))
    assert "hider" in visitor.text("help") and not visitor.page.get_by_label("Dash").count()
    visitor.choose("seat", 0)
    assert visitor.page.get_by_label("Dash").is_enabled()
    visitor.choose("seat", -1)
    watch_fast(visitor, 300)
    assert evaluated > 1 and visitor.number("mean return") == pytest.approx(evaluated, abs=0.25)


def test_one_who_is_out_is_told_of_their_teams_result(visit, built):
    """This hunter stands still and these hiders too, but for the person, who walks into it."""
    Path("tag.c").write_text(
        find_env("tag")
        .path.read_text()
        .replace("agent ? config->hider_speed :", "agent ? (agent == 1) * config->hider_speed :")
    )
    puffer.train("./tag.c", SMALL | {"env.hunter_speed": 0}, run_dir="run")
    visitor = visit(exported(), seat=1)
    visitor.choose("speed", 2)
    visitor.tap(visitor.at(*visitor.where(RED)))
    assert visitor.until("You are out") == "You are out, but your team plays on."
    assert visitor.until(*ENDINGS) == "Your team won, although you were out."


@pytest.mark.parametrize(
    ("name", "least", "error"), [("memory", 0.95, 0.05), ("puck", 1, 0.1), ("ghosts", 10, 0.2)]
)
def test_memory_cxx_and_parts_score_as_in_evaluation(visit, built, name, least, error):
    evaluated = puffer.evaluate(built(name) / "run")["score"]
    watch_fast(visitor := visit(name), 200)
    assert evaluated > least and visitor.number("mean score") == pytest.approx(evaluated, rel=error)


# ---- Building


def test_the_template_in_parts_passes_its_check(built):
    assert cli("check", built("ghosts") / "ghosts").returncode == 0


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


def test_a_users_env_gets_buttons_and_a_clock_and_its_text_stays_text(visit):
    hostile = "</script><img src=x onerror=alert(1)> $facts"
    assert cli("new", "mine").returncode == 0
    source = Path("mine/mine.c").read_text()
    texts = f'spec->metrics[0] = spec->score_name = "{hostile}";'
    source = source.replace("spec->controls = CONTROLS;", texts)
    asks = (
        '(getenv("UNSET") || time(0) < 1e9 || clock() < 0 || puts("hi") < 0) ? "no system" : NULL;'
    )
    source = "#include <stdio.h>\n#include <stdlib.h>\n#include <time.h>\n" + source
    Path("mine/mine.c").write_text(source.replace("return NULL;", f"return {asks}", 1))
    puffer.train("mine/mine.c", SMALL, run_dir="run")
    shutil.rmtree("mine")
    page = visit(exported(), seat=0).page
    assert page.locator("#controls button").all_text_contents() == ["0", "1", "2", "3"]
    assert hostile in page.locator("dt").all_text_contents() and not page.locator("img").count()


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


def test_a_page_searches_as_the_core_does_and_offers_levels(visit):
    assert not visit("connect4").page.is_visible("#level")
    puffer.train("connect4", SMALL | {"eval.interval": "none"}, run_dir="run")
    visitor = visit(exported("--simulations=200", "--greedy", "--skill=0.6"), seat=0)
    assert visitor.page.input_value("#level") == "0.6"
    visitor.choose("level", 1)
    player, envs = puffer.load_player("run", simulations=200), puffer.make("connect4", opening=0)
    envs.reset()
    for column in 3, 3, 2:
        visitor.until("Your move.")
        visitor.keys.press(str(column + 1))
        envs.step([column, 0])
        board = envs.step(player.search(envs, greedy=True))[0][0].any(axis=0)
        visitor.wait_for(lambda board=board: discs(visitor).sum() == board.sum())
        np.testing.assert_array_equal(discs(visitor), board)
