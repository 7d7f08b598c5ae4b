// What a mouse or fingers mean on the picture. Places are in the picture's own pixels.

const NEAR_SHARE = 0.015; // of the picture: a piece this close to the pointer has arrived
const STRIDE_SHARE = 0.1; // of the picture: a piece that moves further has jumped
const DIAGONAL = 0.38; // the sine of half the angle between a straight move and a diagonal one

const along = (offset, { direction }) => dot(offset, direction);
const byLength = (choices, offset) => choices.toSorted((a, b) => along(offset, b) - along(offset, a));
const distance = (a, b) => Math.hypot(...minus(a, b));

class Pointer {
  // `locate` gives the place of the person's piece, or null.
  constructor(canvas, locate) {
    Object.assign(this, { canvas, locate, controls: null, lastPlace: null, stride: 0 });
    this.touches = new Map(); // by id, the oldest first. A mouse with its button down is one too
    canvas.addEventListener("pointerdown", (event) => this.controls && event.button === 0 && this.down(event));
    addEventListener("pointermove", (event) => this.controls && this.move(event));
    canvas.addEventListener("pointerup", (event) => this.up(event));
    canvas.addEventListener("lostpointercapture", ({ pointerId }) => this.touches.delete(pointerId));
  }

  placeOf({ clientX, clientY }) {
    const { left, top, width, height } = this.canvas.getBoundingClientRect();
    return [((clientX - left) / width) * this.canvas.width, ((clientY - top) / height) * this.canvas.height];
  }

  get swipes() {
    return this.controls.waits && this.controls.directions.length > 0;
  }

  // Or else a finger that moves on the picture scrolls the page.
  get takesDrags() {
    return !this.controls.waits || this.swipes;
  }

  // In a game that waits, a press counts as it ends: until then it may become a swipe or a scroll.
  down(event) {
    const { controls } = this, place = this.placeOf(event);
    if (document.activeElement.matches("option")) return; // it only closes that list
    if (this.takesDrags && !controls.onPress()) return;
    this.touches.set(event.pointerId, { start: place, place, since: performance.now() });
    this.canvas.setPointerCapture(event.pointerId);
    controls.cursor = null;
    if (controls.waits) return;
    this.aimAt(place);
    for (const choice of this.steering()) controls.press(choice);
  }

  // The newest finger aims, and so does a mouse that is on no control.
  move(event) {
    const { controls, touches } = this, place = this.placeOf(event), touch = touches.get(event.pointerId);
    const hovers = event.pointerType !== "touch" && !event.target.closest?.("#controls, button, select, label");
    if (!controls.waits && (touch ? touch === [...touches.values()].at(-1) : hovers)) this.aimAt(place);
    if (!touch) return;
    const offset = minus((touch.place = place), touch.start), length = Math.hypot(...offset);
    touch.isFar ||= (length * this.canvas.clientWidth) / this.canvas.width > SWIPE_PIXELS;
    if (!this.swipes || !touch.isFar || touch.hasSteered) return;
    const [choice] = byLength(controls.directions, offset);
    if (along(offset, choice) > length / 2) controls.press(choice);
    touches.delete(event.pointerId);
  }

  up({ pointerId }) {
    const { controls } = this, touch = this.touches.get(pointerId), piece = this.locate();
    this.touches.delete(pointerId);
    if (!touch || touch.isFar) return;
    if (!controls.waits) {
      // After a tap the piece goes on to that place, unless a tap is also how to aim.
      const isTap = performance.now() - touch.since < REPEAT_MS && !this.touches.size;
      if (isTap && piece && !controls.angle) controls.goal = touch.place;
    } else if (!touch.hasSteered && controls.onPress()) {
      this.aimAt(touch.place);
      controls.press(this.choiceAt(touch.place) ?? (piece && byLength(controls.directions, minus(touch.place, piece))[0]));
    }
  }

  aimAt(place) {
    if (!this.controls.angle) return;
    this.controls.target = place;
    this.followTarget();
  }

  followTarget() {
    const { controls, canvas } = this;
    if (controls.target) controls.turnTo(minus(controls.target, this.locate() ?? [canvas.width / 2, canvas.height / 2]));
  }

  // The choices that are made on the picture. A piece's directions go by where it is.
  get areas() {
    return this.controls.choices.filter((each) => hasArea(each) && !(each.direction && this.controls.locates));
  }

  // Where areas overlap, that with the nearest middle.
  choiceAt(place) {
    const x = place[0] / this.canvas.width, y = place[1] / this.canvas.height;
    const holds = ({ area: [left, top, right, bottom] }) => left <= x && x < right && top <= y && y < bottom;
    return this.areas.filter(holds).sort((a, b) => distance([x, y], middle(a)) - distance([x, y], middle(b)))[0];
  }

  // The choices that the pointers make in this step. The first steers, and each presses its area.
  steering() {
    const { controls } = this, touches = [...this.touches.values()], [first] = touches;
    const piece = this.locate(), before = this.lastPlace ?? piece;
    this.lastPlace = piece;
    if (piece) this.stride = Math.min(distance(piece, before), STRIDE_SHARE * this.canvas.width) || this.stride;
    if (controls.waits) {
      if (!first || !piece || !this.swipes || performance.now() - first.since < REPEAT_MS) return [];
      first.hasSteered = true;
      return this.toward(first.place, piece);
    }
    this.followTarget();
    const place = first?.place ?? controls.goal;
    const ways = piece && place && !controls.holdsDirection ? this.toward(place, piece) : [];
    if (!ways.length || distance(place, piece) > distance(place, before)) controls.goal = null;
    return [...(first || controls.goal ? ways : []), ...touches.reverse().flatMap((each) => this.choiceAt(each.place) ?? [])];
  }

  // It stops within half a stride, so as not to swing round the place.
  toward(place, piece) {
    const offset = minus(place, piece), ways = this.controls.directions;
    const isFlat = ways.some(({ direction }) => direction[0]) && ways.some(({ direction }) => direction[1]);
    const least = Math.max(NEAR_SHARE * this.canvas.width, this.stride / 2, isFlat ? DIAGONAL * Math.hypot(...offset) : 0);
    return byLength(ways, offset).filter((each) => along(offset, each) > least);
  }
}
