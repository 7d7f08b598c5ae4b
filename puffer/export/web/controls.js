// What a person in one seat is pressing, as an action. A choice has a button, and a number a slider.

const DIRECTIONS = { Up: [0, -1], Left: [-1, 0], Down: [0, 1], Right: [1, 0] };
const ARROWS = { Up: "\u2191", Left: "\u2190", Down: "\u2193", Right: "\u2192" };
const KEYS = { Up: ["ArrowUp", "w", "i"], Left: ["ArrowLeft", "a", "j"], Down: ["ArrowDown", "s", "k"], Right: ["ArrowRight", "d", "l"] };
const AREAS = { Up: [0.2, 0, 0.8, 0.4], Left: [0, 0, 0.4, 1], Down: [0.2, 0.6, 0.8, 1], Right: [0.6, 0, 1, 1] }; // as in abi.h
const REPEAT_MS = 400; // before a held direction moves a piece again, in a game that waits
const CURSOR_CONE = 0.55; // the cosine of how far from an arrow's direction the next cell may lie
const SWIPE_PIXELS = 24; // of the screen: a press that moves less is a tap

function element(parent, tag, properties = {}) {
  return parent.appendChild(Object.assign(document.createElement(tag), properties));
}

const rounded = (value) => String(Number(value.toFixed(2)));
const minus = (a, b) => [a[0] - b[0], a[1] - b[1]];
const dot = (a, b) => a[0] * b[0] + a[1] * b[1];
const sum = (ways) => ways.reduce((a, b) => [a[0] + b[0], a[1] + b[1]], [0, 0]);
const hasArea = ({ area }) => area?.[2] > area?.[0];
const middle = ({ area: [left, top, right, bottom] }) => [(left + right) / 2, (top + bottom) / 2];

class Controls {
  // `dims` has a list of {dim, name, index, flag, label, keys, area} for each discrete dimension.
  // `onPress` gives false if the game takes no moves.
  constructor({ dims, sliders }, { panel, locates, takesTurns, onPress }) {
    Object.assign(this, { dims, sliders, locates, onPress, latest: dims.map(() => 0), moves: 0 });
    this.held = new Map(); // by a key's code or a pointer's id
    this.tapped = []; // pressed since the last step, however briefly
    this.selected = new Set();
    this.target = this.goal = null; // places in the picture: to aim at, and to go to
    // Without a choice for doing nothing, the game waits for each move. So it does where players take
    // turns. A move that one press cannot make is then put together, and confirmed.
    const needed = sliders.length ? [] : dims.filter((own) => own.every(({ label }) => label !== null));
    const isOnePress = needed.length === 1 && dims.length === 1;
    this.waits = needed.length > 0 || takesTurns;
    this.confirm = needed.length > 1 || (takesTurns && !isOnePress) ? { label: "Make the move", keys: ["Enter"] } : null;
    this.angle = sliders.find(({ kind }) => kind === "angle");
    this.choices = [...dims.flat(), ...(this.confirm ? [this.confirm] : [])];
    if (!this.confirm) this.choices.push(...this.pushes());
    if (!this.confirm && this.angle) this.choices.push(...this.spareKeys("aim"));
    this.cells = this.choices.filter((each) => hasArea(each) && !each.keys.length && !each.label);
    if (this.cells.length) this.choices.push(...this.spareKeys("shift"), { label: "", keys: this.free(["Enter", "Space"]), picks: true });
    for (const choice of this.choices) {
      choice.direction = Object.hasOwn(DIRECTIONS, choice.label) ? DIRECTIONS[choice.label] : null;
    }
    this.layOut(panel);
  }

  free(keys) {
    return keys.filter((key) => !this.choices.some((each) => each.keys.includes(key)));
  }

  // The directions that push the first two boxes to their ends. Up is more, unless they move a piece in the picture.
  pushes() {
    const boxes = this.sliders.filter(({ kind }) => kind === "box"), hasAreas = this.choices.some(hasArea);
    return Object.entries(DIRECTIONS).flatMap(([label, way]) => {
      const box = boxes[way[0] ? 0 : 1], keys = KEYS[label].slice(0, 2);
      if (!box || this.free(keys).length < keys.length) return [];
      return { label, keys, area: hasAreas ? null : AREAS[label], box, value: way[0] + (this.locates ? way[1] : -way[1]) < 0 ? box.min : box.max };
    });
  }

  // Four choices without buttons, each with its direction as `role`, on the keys that are left.
  spareKeys(role) {
    const sets = [0, 1, 2].filter((set) => this.free(Object.values(KEYS).map((keys) => keys[set])).length === 4);
    return Object.entries(DIRECTIONS).map(([name, way]) => ({ label: "", keys: sets.map((set) => KEYS[name][set]), [role]: way }));
  }

  // ---- Buttons and sliders

  // Where several dimensions have a choice of buttons, each gets a row with its name.
  layOut(panel) {
    panel.replaceChildren();
    const newRow = () => element(panel, "div", { className: "row" }), isPlain = ({ label, direction }) => label && !direction;
    const lists = this.dims.filter((own) => own.filter(isPlain).length > 1);
    for (const own of lists.length > 1 ? lists : []) {
      const row = newRow();
      element(row, "label", { textContent: own[0].name });
      for (const choice of own.filter(isPlain)) this.addButton(choice, row);
    }
    const row = newRow(), pad = element(row, "div", { className: "pad" });
    for (const choice of this.choices) {
      if (choice.label && !panel.contains(choice.button ?? null)) this.addButton(choice, choice.direction ? pad : row);
    }
    for (const slider of this.sliders) this.addSlider(slider, newRow());
  }

  // In a game that waits, a press counts as it ends: until then it may become a scroll.
  addButton(choice, parent) {
    const { label, direction, keys } = choice;
    const button = element(parent, "button", { textContent: direction ? ARROWS[label] : label, ariaLabel: label, title: keys.join(", ") });
    if (direction) button.style.gridArea = label;
    button.addEventListener("pointerdown", (event) => {
      if (event.button !== 0) return;
      if (!this.waits) this.press(choice, event.pointerId);
      else if (!choice.masked) this.hold(choice, event.pointerId);
    });
    button.addEventListener("pointerup", ({ pointerId }) => {
      const held = this.held.get(pointerId);
      if (this.waits && held?.choice === choice && !held.hasCounted) this.press(choice);
    });
    button.addEventListener("click", ({ detail }) => {
      if (detail) return;
      this.keyedButton = button;
      this.press(choice);
    });
    choice.button = button;
  }

  // The browser moves a slider as a finger lands on it, even if that finger then scrolls.
  addSlider(slider, row) {
    const { name, min, max, dim } = slider;
    element(row, "label", { textContent: name, htmlFor: `slider${dim}` });
    const input = (slider.input = element(row, "input", { id: `slider${dim}`, type: "range", min, max, step: "any" }));
    slider.output = element(row, "output");
    let landedAt = null; // while the finger's meaning is open
    const accept = () => {
      landedAt = slider.isPushed = null;
      this.set(slider, input.valueAsNumber);
      if (slider === this.angle) Object.assign(this, { target: null, hasAimed: true });
      this.onPress();
    };
    const listeners = {
      pointerdown: ({ pointerType, clientX }) => (landedAt = pointerType === "touch" ? clientX : null),
      pointermove: ({ clientX }) => landedAt !== null && Math.abs(clientX - landedAt) > SWIPE_PIXELS && accept(),
      pointerup: () => landedAt !== null && accept(),
      touchend: () => ((landedAt = null), this.set(slider, slider.value)),
      input: () => landedAt === null && accept(),
    };
    for (const [name, listener] of Object.entries(listeners)) input.addEventListener(name, listener);
  }

  set(slider, value = (slider.min + slider.max) / 2) {
    slider.input.value = slider.value = value;
    slider.output.value = rounded(value);
  }

  // `mask` is null where all is allowed.
  allow(isTheirTurn, mask) {
    for (const choice of this.choices) {
      choice.masked = !isTheirTurn || mask?.[choice.flag] === 0;
      const { button, masked } = choice;
      if (!button) continue;
      if (this.confirm) button.ariaPressed = this.selected.has(choice);
      if (button.disabled === masked) continue;
      button.disabled = masked; // which takes the focus away
      if (button === this.keyedButton && document.activeElement === document.body) button.focus({ preventScroll: true });
    }
  }

  // ---- Presses

  get directions() {
    return this.choices.filter(({ direction }) => direction);
  }

  get holdsDirection() {
    return [...this.held.values()].some(({ choice }) => choice.direction);
  }

  // Gives false for a key that means nothing here.
  pressKey({ key, code, repeat }) {
    const name = key === " " ? "Space" : key.length === 1 ? key.toLowerCase() : key;
    const choice = this.choices.find(({ keys }) => keys.includes(name));
    if (choice?.shift) this.shiftCursor(choice.shift);
    else if (choice?.picks && !this.cursor) this.shiftCursor([0, 0]);
    else if (choice && !repeat) this.press(choice.picks ? this.cursor : choice, code);
    return Boolean(choice);
  }

  // It starts in the middle, and goes to the nearest cell that lies that way.
  shiftCursor(way) {
    const cheapest = (cells, cost) => cells.toSorted((a, b) => cost(a) - cost(b))[0];
    this.cursor ??= cheapest(this.cells, (cell) => Math.hypot(...minus(middle(cell), [0.5, 0.5])));
    const offset = (cell) => minus(middle(cell), middle(this.cursor));
    const ahead = this.cells.filter((cell) => dot(offset(cell), way) > CURSOR_CONE * Math.hypot(...offset(cell)));
    this.cursor = cheapest(ahead, (cell) => Math.hypot(...offset(cell)) + Math.abs(dot(offset(cell), [way[1], way[0]]))) ?? this.cursor;
  }

  // It is held until its `source` is released, if it has one.
  press(choice, source = null) {
    if (!choice || !this.onPress()) return;
    if (source !== null && !(choice.masked && this.waits)) this.hold(choice, source);
    if (choice.masked) return;
    if (choice.aim) Object.assign(this, { target: null, hasAimed: true });
    if (choice.direction) this.goal = null;
    if (this.confirm && choice !== this.confirm) this.select(choice);
    else this.tapped.push(choice);
  }

  hold(choice, source) {
    this.held.set(source, { choice, since: performance.now(), hasCounted: false });
  }

  release(source) {
    this.held.delete(source);
  }

  // A second press takes it back.
  select(choice) {
    const isNew = !this.selected.has(choice);
    for (const other of this.dims.find((own) => own.includes(choice))) this.selected.delete(other);
    if (isNew) this.selected.add(choice);
  }

  clear() {
    this.held.clear();
    this.tapped.length = 0;
    this.goal = null;
  }

  // For a new game.
  reset() {
    this.clear();
    this.selected.clear();
    this.hasAimed = false;
    for (const slider of this.sliders) this.set(slider);
  }

  // ---- The action

  turnTo([x, y]) {
    if (!x && !y) return;
    const { min, max } = this.angle, turns = Math.atan2(y, x) / (2 * Math.PI) - min / (max - min);
    this.set(this.angle, min + (max - min) * (turns - Math.floor(turns)));
  }

  // The newest first.
  pressed(steered) {
    const counts = ({ choice, since }) =>
      !this.waits || (this.locates && choice.direction && !this.confirm && performance.now() - since > REPEAT_MS);
    const held = [...this.held.values()].filter(counts);
    for (const each of held) each.hasCounted = true;
    const fresh = this.tapped.splice(0, this.waits && this.dims.length === 1 ? 1 : Infinity);
    return [...new Set([...fresh.reverse(), ...held.map(({ choice }) => choice).reverse(), ...steered])].filter(({ masked }) => !masked);
  }

  // Fills in its own dimensions, or gives false while it waits. `steered` are a pointer's choices.
  write(action, steered) {
    const isFresh = this.tapped.length > 0, pressed = this.pressed(steered);
    if (this.waits && !pressed.length) return false;
    pressed.push(...[...this.selected].filter(({ masked }) => !masked));
    this.selected.clear();
    this.moves = isFresh ? 0 : this.moves + 1;
    this.dims.forEach((own, place) => {
      // A dimension takes one choice a step, so those that are held together alternate.
      const ours = pressed.filter((each) => own.includes(each)), way = ours.find(({ direction }) => direction);
      const rivals = ours.filter((each) => each === way || !each.direction);
      const chosen = rivals[this.moves % rivals.length] ?? own.find(({ label }) => label === null);
      action[own[0].dim] = this.latest[place] = (chosen ?? [own[this.latest[place]], ...own].find(({ masked }) => !masked) ?? own[0]).index;
    });
    // Until the person aims, it faces the way that it goes.
    if (this.angle && !this.target) this.turnTo(sum(pressed.map((each) => (this.hasAimed ? each.aim : each.direction) ?? [0, 0])));
    for (const slider of this.sliders) {
      const push = pressed.find(({ box }) => box === slider);
      if (push || slider.isPushed) this.set(slider, push?.value); // it goes back to rest as the push ends
      slider.isPushed = Boolean(push);
      action[slider.dim] = slider.value;
    }
    return true;
  }
}
