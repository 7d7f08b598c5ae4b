"""A visitor to a page in Chromium, who acts only by real input: a mouse's, fingers' or keys'."""

import base64
import io

import numpy as np
from PIL import Image
from support import wait_until

DESKTOP = {"viewport": {"width": 1000, "height": 760}}
PHONE = {"viewport": {"width": 360, "height": 640}, "has_touch": True, "is_mobile": True}
TWO_FRAMES = "await new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))"


class Visitor:
    """With a mouse and keys. Places are (x, y) on the screen."""

    screen = DESKTOP

    def __init__(self, page):
        self.page, self.keys = page, page.keyboard

    # ---- Looking

    def read(self, expression):
        """After the next drawing."""
        return self.page.evaluate(f"async () => {{ {TWO_FRAMES}; return {expression}; }}")

    def text(self, name):
        return self.read(f"document.getElementById('{name}').innerText").strip()

    def number(self, name):
        return float(self.page.locator(f"dt:text-is('{name}') + dd").text_content())

    def picture(self):
        content = base64.b64decode(self.read("picture.toDataURL()").partition(",")[2])
        return np.array(Image.open(io.BytesIO(content)))[..., :3]

    def where(self, color):
        """The middle of all that has it, in the picture's own pixels."""
        rows, columns = np.nonzero((self.picture() == list(color.to_bytes(3, "big"))).all(axis=2))
        return np.array([columns.mean(), rows.mean()])

    def share(self, x, y, selector="#picture"):
        """A place in shares of an element."""
        box = self.page.locator(selector).first.bounding_box()
        return box["x"] + x * box["width"], box["y"] + y * box["height"]

    def at(self, x, y):
        """A place in the picture's own pixels."""
        width, height = self.page.evaluate("[picture.width, picture.height]")
        return self.share(x / width, y / height)

    def wait_for(self, condition):
        wait_until(lambda: self.page.wait_for_timeout(30) or condition(), 30)

    def until(self, *starts):
        """Gives the status, once it starts with one of these."""
        found = "starts.some((start) => text.startsWith(start)) && text"
        check = f"(starts) => ((text) => {found})(document.getElementById('status').textContent)"
        return self.page.wait_for_function(check, arg=starts).json_value()

    def await_turn(self):
        """Gives the keys and the middle of each button that is lit, or None if the game ends."""
        return self.page.evaluate("""async () => {
            do await new Promise(requestAnimationFrame);
            while (again.hidden && document.getElementById("status").textContent != "Your move.");
            return again.hidden ? [...controls.querySelectorAll(":enabled")].map((button) => {
                const { x, y, width, height } = button.getBoundingClientRect();
                return [button.title, x + width / 2, y + height / 2];
            }) : null;
        }""")

    def has_ended(self):
        return self.page.is_visible("#again")

    # ---- Acting

    def tap(self, place):
        self.page.mouse.click(*place)

    def press(self, selector):
        self.page.click(selector)

    def down(self, place):
        self.move(place)
        self.page.mouse.down()

    def move(self, place):
        self.page.mouse.move(*place)

    def up(self):
        self.page.mouse.up()

    def drag(self, start, end):
        self.down(start)
        for place in np.linspace(start, end, 6)[1:].tolist():
            self.move(place)
        self.up()

    def choose(self, name, value):
        self.press(f"#{name}")
        self.press(f"#{name} option[value='{value}']")
        self.read("0")


class Fingers(Visitor):
    screen = PHONE

    def __init__(self, page):
        super().__init__(page)
        self.session, self.points = page.context.new_cdp_session(page), {}

    def _send(self, kind, points):
        listed = [{"id": finger, "x": x, "y": y} for finger, (x, y) in points.items()]
        self.session.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": listed})

    def tap(self, place):
        self.page.touchscreen.tap(*place)

    def press(self, selector):
        self.page.tap(selector)

    def down(self, place, finger=0):
        self.points[finger] = place
        self._send("touchStart", self.points)

    def move(self, place, finger=0):
        self.points[finger] = place
        self._send("touchMove", self.points)

    def up(self, finger=0):
        self._send("touchEnd", {finger: self.points.pop(finger)})


class Typist(Visitor):
    def press(self, selector):
        target = self.page.locator(selector).first
        is_behind = "(e) => Boolean(e.compareDocumentPosition(document.activeElement) & 4)"
        for _ in range(40):
            if target.evaluate("(e) => e === document.activeElement"):
                return self.keys.press("Enter")
            self.keys.press("Shift+Tab" if target.evaluate(is_behind) else "Tab")
        raise AssertionError(f"Tab never reaches {selector}")

    def choose(self, name, value):
        self.press(f"#{name}")
        values = self.read(f"[...document.getElementById('{name}').options].map((x) => x.value)")
        for key in ["Home", *["ArrowDown"] * values.index(str(value)), "Enter"]:
            self.keys.press(key)
        self.read("0")
