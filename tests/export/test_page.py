"""The page, opened from disk in headless Chromium. .ci/run installs what this needs."""

import logging
import shutil
from pathlib import Path

import numpy as np
import pytest
from support import SMALL, cli

import puffer
from puffer.export.page import web_page
from puffer.playing.saved_player import saved_player
from puffer.store.run_folder import find_weights

pytest.importorskip("ziglang")
playwright = pytest.importorskip("playwright.sync_api")
CHROMIUM = shutil.which("chromium")
pytestmark = [pytest.mark.slow, pytest.mark.skipif(not CHROMIUM, reason="there is no chromium")]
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
    pixels = page.evaluate("""async () => {
        await new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)));
        const {width, height} = picture;
        const {data} = picture.getContext("2d").getImageData(0, 0, width, height);
        return [height, width, Array.from(data).join()];
    }""")
    return np.array(pixels[2].split(","), int).reshape(*pixels[:2], 4)[..., :3]


def play_fast(page, episodes):
    page.select_option("#speed", "Infinity")
    while number(page, "episodes") < episodes:
        page.wait_for_timeout(100)
    page.click("#play")


def test_breakout_scores_as_in_evaluation_and_a_person_moves_the_paddle(open_page):
    puffer.train("breakout", run_dir="run")
    page = open_page()
    assert Path("page.html").stat().st_size < 300_000
    play_fast(page, 40)
    assert number(page, "mean score") == pytest.approx(puffer.evaluate("run")["score"], rel=0.1)

    def paddle():
        bottom = picture(page)[-20:]
        return np.nonzero((bottom != bottom[0, 0]).any(axis=2))[1].mean()

    page.select_option("#seat", "0")
    start = paddle()
    page.keyboard.press("ArrowLeft")
    page.click("#step")
    assert (left := paddle()) < start - 5
    page.click(
        "#picture", position={"x": page.locator("#picture").bounding_box()["width"] - 9, "y": 50}
    )
    page.click("#step")
    assert paddle() > left + 5


def test_a_recurrent_policy_remembers(open_page):
    puffer.train("memory", run_dir="run")
    page = open_page()
    play_fast(page, 200)
    assert number(page, "mean score") > 0.95


def test_a_person_plays_connect_four_by_touch_and_the_policy_answers(open_page):
    puffer.train("connect4", SMALL | {"eval.interval": "none"}, run_dir="run")
    page = open_page("--env.opening=0", has_touch=True, viewport={"width": 360, "height": 700})

    def discs():
        holes = picture(page)[340:89:-50, 52::50]  # the bottom row first
        return (holes != holes[-1, 0]).any(axis=2)

    page.select_option("#seat", "0")
    page.wait_for_timeout(500)
    assert not discs().any() and page.text_content("#status") == "Your move."
    page.tap(
        "#picture", position={"x": page.locator("#picture").bounding_box()["width"] * 0.89, "y": 99}
    )
    while discs().sum() < 2:
        page.wait_for_timeout(50)
    page.wait_for_timeout(700)
    assert discs()[0, 6] and discs().sum() == 2
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_a_person_at_leduc_sees_only_their_own_card(open_page):
    puffer.train("leduc", SMALL, run_dir="run")
    page = open_page()
    page.click("#play")

    def faces_up(seat):
        page.select_option("#seat", str(seat))
        corners = picture(page)[55, [85 - 22, 335 - 22]]
        return (corners.min(axis=1) > 200).tolist()  # a face is white, and a back blue

    assert [faces_up(seat) for seat in (0, 1, -1)] == [[True, False], [False, True], [True, True]]


def test_a_page_plays_the_levels_of_a_file(open_page):
    Path("one.xsb").write_text("#######\n#@$  .#\n#######\n")
    puffer.train("sokoban", SMALL | {"env.levels": "one.xsb"}, run_dir="run")
    page = open_page()
    page.click("#play")
    page.select_option("#seat", "0")
    for _ in range(3):
        page.keyboard.press("ArrowRight")
        page.click("#step")
    picture(page)
    assert number(page, "last return") == pytest.approx(10 + 1 - 3 * 0.1)


def test_a_cxx_env_scores_as_in_evaluation(open_page):
    assert cli("new", "mine", "--cpp").returncode == 0
    puffer.train("mine/mine.cpp", run_dir="run")
    page = open_page()
    play_fast(page, 200)
    assert number(page, "mean score") == pytest.approx(puffer.evaluate("run")["score"], rel=0.1)


def test_a_users_env_gets_buttons_and_its_text_stays_text(open_page):
    hostile = "</script><img src=x onerror=alert(1)> $facts"
    assert cli("new", "mine").returncode == 0
    source = Path("mine/mine.c").read_text()
    source = source.replace("spec->controls = CONTROLS;", f'spec->metrics[0] = "{hostile}";')
    Path("mine/mine.c").write_text(source)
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
    puffer.train("./ghosts", {"train.total_timesteps": 1_000_000}, run_dir="run")
    evaluated = puffer.evaluate("run")["score"]
    assert evaluated > 10  # random play scores 1.3
    page = open_page()
    play_fast(page, 100)
    assert number(page, "mean score") == pytest.approx(evaluated, rel=0.2)
    page.select_option("#seat", "0")
    box = page.locator("canvas").first.bounding_box()
    page.mouse.move(box["x"] + box["width"] / 2, box["y"] + box["height"] * 0.9)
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
