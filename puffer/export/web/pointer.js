// What a pointer or a finger means on the picture. Places are in the picture's own pixels.

const SWIPE_PIXELS = 24; // of the screen
const NEAR_SHARE = 0.015; // of the picture: a piece this close to the pointer has arrived
const DIAGONAL = 0.38; // the sine of half the angle between a straight move and a diagonal one

const minus = (a, b) => [a[0] - b[0], a[1] - b[1]];
const along = (offset, { direction }) => offset[0] * direction[0] + offset[1] * direction[1];
const furthest = (choices, offset) => choices.toSorted((a, b) => along(offset, b) - along(offset, a))[0];

class Pointer {
  // `locate` gives the place of the person's piece, or null.
  constructor(canvas, locate) {
    Object.assign(this, { canvas, locate, controls: null, touch: null, lastPlace: null });
    canvas.onpointerdown = (event) => this.controls && event.button === 0 && this.down(event);
    canvas.onpointermove = (event) => this.controls && this.move(event);
    canvas.onpointerup = (event) => this.touch?.id === event.pointerId && this.up();
    canvas.onpointercancel = () => (this.touch = null);
  }

  placeOf({ clientX, clientY }) {
    const { left, top, width, height } = this.canvas.getBoundingClientRect();
    return [((clientX - left) / width) * this.canvas.width, ((clientY - top) / height) * this.canvas.height];
  }

  // In a game that waits, a direction is known only once the gesture is over.
  get swipes() {
    return this.controls.waits && this.controls.directions.length > 0;
  }

  down(event) {
    if (!this.controls.onPress()) return;
    const place = this.placeOf(event), aims = this.controls.sliders.some(({ kind }) => kind === "angle");
    const steers = !(aims && event.pointerType === "mouse"); // a mouse aims, and keys move
    this.touch = { id: event.pointerId, start: place, place, since: performance.now(), steers };
    this.canvas.setPointerCapture(event.pointerId);
    this.move(event);
    if (this.swipes) return;
    const chosen = this.controls.waits ? [this.choiceAt(place)] : this.steering();
    for (const choice of chosen) this.controls.press(null, choice);
  }

  move(event) {
    const place = this.placeOf(event), touch = this.touch;
    this.aim(place);
    if (touch?.id !== event.pointerId) return;
    const offset = minus((touch.place = place), touch.start);
    const isFar = (Math.hypot(...offset) * this.canvas.clientWidth) / this.canvas.width > SWIPE_PIXELS;
    if (!this.swipes || !isFar || touch.hasSteered) return;
    const choice = furthest(this.controls.directions, offset);
    if (along(offset, choice) > 0) this.controls.press(null, choice);
    this.touch = null;
  }

  up() {
    const { place, hasSteered } = this.touch, piece = this.locate();
    this.touch = null;
    if (!this.swipes || hasSteered) return;
    const tapped = piece && furthest(this.controls.directions, minus(place, piece));
    this.controls.press(null, this.choiceAt(place) ?? tapped);
  }

  aim(place) {
    const angle = this.controls.sliders.find(({ kind }) => kind === "angle");
    if (!angle) return;
    const [x, y] = minus(place, this.locate() ?? [this.canvas.width / 2, this.canvas.height / 2]);
    const turn = angle.max - angle.min, turns = Math.atan2(y, x) / (2 * Math.PI) - angle.min / turn;
    angle.input.value = angle.min + turn * (turns - Math.floor(turns));
    angle.output.value = rounded(angle.input.valueAsNumber);
  }

  // Where areas overlap, that with the nearest middle. A piece's directions go by where it is.
  choiceAt(place) {
    const x = place[0] / this.canvas.width, y = place[1] / this.canvas.height;
    const holds = ({ area: [left, top, right, bottom] }) => left <= x && x < right && top <= y && y < bottom;
    const distance = ({ area: [left, top, right, bottom] }) => Math.hypot(x - (left + right) / 2, y - (top + bottom) / 2);
    const choices = this.controls.choices.filter((each) => holds(each) && !(each.direction && this.controls.locates));
    return choices.sort((a, b) => distance(a) - distance(b))[0];
  }

  // The choices that a held pointer makes in this step.
  steering() {
    const { touch, controls } = this, piece = this.locate(), before = this.lastPlace ?? piece;
    this.lastPlace = piece;
    if (!touch || (controls.waits && !(piece && this.swipes && performance.now() - touch.since > REPEAT_MS))) return [];
    touch.hasSteered = true;
    const pressed = controls.waits ? [] : [this.choiceAt(touch.place)].filter(Boolean);
    if (!piece || !touch.steers) return pressed;
    const offset = minus(touch.place, piece), ways = controls.directions;
    const isFlat = ways.some(({ direction }) => direction[0]) && ways.some(({ direction }) => direction[1]);
    const stride = Math.hypot(...minus(piece, before)); // it must not swing round the pointer
    const least = Math.max(NEAR_SHARE * this.canvas.width, stride / 2, isFlat ? DIAGONAL * Math.hypot(...offset) : 0);
    const toward = ways.filter((each) => along(offset, each) > least);
    return [...toward.sort((a, b) => along(offset, b) - along(offset, a)), ...pressed];
  }

  inWords() {
    const { controls } = this, words = [];
    if (this.swipes) words.push(controls.locates ? "swipe, or press where you want to go" : "swipe on the picture");
    else if (controls.locates && controls.directions.length) words.push("press or drag where you want to go");
    else if (controls.choices.some(({ area }) => area[2] > area[0])) words.push("click or tap the picture");
    if (controls.sliders.some(({ kind }) => kind === "angle")) words.push("point to aim");
    return words.join(", and ");
  }
}
