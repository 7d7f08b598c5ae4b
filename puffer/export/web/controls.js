// What a person in one seat is pressing, as an action. A choice has a button, and a number a slider.

const DIRECTIONS = { Up: [0, -1], Left: [-1, 0], Down: [0, 1], Right: [1, 0] };
const ARROWS = { Up: "\u2191", Left: "\u2190", Down: "\u2193", Right: "\u2192" };
const PUSH_KEYS = { Up: ["ArrowUp", "w"], Left: ["ArrowLeft", "a"], Down: ["ArrowDown", "s"], Right: ["ArrowRight", "d"] };
const REPEAT_MS = 400; // before a held direction moves a piece again, in a game that waits
const MOST_KEYS_SHOWN = 12;

function element(parent, tag, properties = {}) {
  return parent.appendChild(Object.assign(document.createElement(tag), properties));
}

const rounded = (value) => String(Number(value.toFixed(2)));

class Controls {
  // `dims` has a list of {dim, index, flag, label, keys, area} for each discrete dimension.
  constructor({ dims, sliders }, { panel, locates, takesTurns, onPress }) {
    Object.assign(this, { dims, locates, onPress, latest: dims.map(() => 0) });
    this.held = new Map(); // by a key's code or a pointer's id
    this.tapped = []; // pressed since the last step, however briefly
    // Without a choice for doing nothing, the game waits for each move. So it does where players take
    // turns; and there a move that one press cannot make is put together, and then confirmed.
    const needsPress = !sliders.length && dims.some((own) => own.every(({ label }) => label !== null));
    this.waits = needsPress || takesTurns;
    this.confirm = takesTurns && !(needsPress && dims.length === 1) ? { label: "Make the move", keys: ["Enter"], area: [0, 0, 0, 0] } : null;
    this.selected = new Set();
    this.boxes = this.confirm ? [] : sliders.filter(({ kind }) => kind === "box").slice(0, 2);
    this.choices = [...dims.flat(), ...this.pushes(), ...(this.confirm ? [this.confirm] : [])];
    for (const choice of this.choices) {
      choice.direction = Object.hasOwn(DIRECTIONS, choice.label) ? DIRECTIONS[choice.label] : null;
    }
    panel.replaceChildren();
    const row = element(panel, "div", { className: "row" }), pad = element(row, "div", { className: "pad" });
    for (const choice of this.choices.filter(({ label }) => label)) this.addButton(choice, choice.direction ? pad : row);
    this.sliders = sliders.map((slider) => this.addSlider(slider, element(panel, "div", { className: "row" })));
  }

  // The directions that push the first two boxes to their ends. As in a picture, down is more.
  pushes() {
    const taken = this.dims.flat().flatMap(({ keys }) => keys);
    return Object.entries(DIRECTIONS).flatMap(([label, way]) => {
      const box = this.boxes[way[0] ? 0 : 1], keys = PUSH_KEYS[label];
      if (!box || keys.some((key) => taken.includes(key))) return [];
      return { label, keys, area: [0, 0, 0, 0], box, value: way[0] + way[1] < 0 ? box.min : box.max };
    });
  }

  addButton(choice, parent) {
    const { label, direction, keys } = choice;
    choice.button = element(parent, "button", { textContent: direction ? ARROWS[label] : label, ariaLabel: label, title: keys.join(", ") });
    if (direction) choice.button.style.gridArea = label;
    choice.button.onpointerdown = (event) => event.button === 0 && this.press(event.pointerId, choice);
    choice.button.onclick = (event) => event.detail === 0 && this.press(null, choice); // by keyboard
  }

  addSlider(slider, row) {
    const { name, min, max, dim } = slider;
    element(row, "label", { textContent: name, htmlFor: `slider${dim}` });
    slider.input = element(row, "input", { id: `slider${dim}`, type: "range", min, max, step: "any", value: (min + max) / 2 });
    slider.output = element(row, "output", { value: rounded(slider.input.valueAsNumber) });
    slider.input.oninput = () => ((slider.output.value = rounded(slider.input.valueAsNumber)), this.onPress());
    return slider;
  }

  get directions() {
    return this.choices.filter(({ direction }) => direction);
  }

  // Gives false for a key that means nothing here.
  pressKey({ key, code, repeat }) {
    const name = key === " " ? "Space" : key.length === 1 ? key.toLowerCase() : key;
    const choice = this.choices.find(({ keys }) => keys.includes(name));
    if (choice && !repeat) this.press(code, choice);
    return Boolean(choice);
  }

  // It is held until its `source` is released, if it has one.
  press(source, choice) {
    if (!choice || choice.masked || !this.onPress()) return;
    if (this.confirm && choice !== this.confirm) return this.select(choice);
    if (source !== null) this.held.set(source, { choice, since: performance.now() });
    this.tapped.push(choice);
  }

  // A second press takes it back.
  select(choice) {
    const isNew = !this.selected.has(choice);
    for (const other of this.dims.find((own) => own.includes(choice))) this.selected.delete(other);
    if (isNew) this.selected.add(choice);
  }

  release(source) {
    this.held.delete(source);
  }

  clear() {
    this.held.clear();
    this.tapped.length = 0;
  }

  // `mask` is null where all is allowed.
  allow(isTheirTurn, mask) {
    for (const choice of this.choices) {
      choice.masked = !isTheirTurn || mask?.[choice.flag] === 0;
      if (choice.button) choice.button.disabled = choice.masked;
      if (choice.button && this.confirm) choice.button.ariaPressed = this.selected.has(choice);
    }
  }

  // Fills in its own dimensions, or gives false while it waits. `steered` are a pointer's choices.
  write(action, steered) {
    const repeats = ({ choice, since }) =>
      !this.waits || (this.locates && choice.direction && performance.now() - since > REPEAT_MS);
    const held = [...this.held.values()].filter(repeats).map(({ choice }) => choice);
    const fresh = this.tapped.splice(0, this.waits && this.dims.length === 1 ? 1 : Infinity);
    const pressed = [...fresh.reverse(), ...held.reverse(), ...steered].filter(({ masked }) => !masked);
    if (this.waits && !pressed.length) return false;
    pressed.push(...[...this.selected].filter(({ masked }) => !masked));
    this.selected.clear();
    this.dims.forEach((own, place) => {
      const chosen = pressed.find((each) => own.includes(each)) ?? own.find(({ label }) => label === null);
      action[own[0].dim] = this.latest[place] = (chosen ?? [own[this.latest[place]], ...own].find(({ masked }) => !masked) ?? own[0]).index;
    });
    for (const slider of this.sliders) {
      action[slider.dim] = pressed.find(({ box }) => box === slider)?.value ?? slider.input.valueAsNumber;
      slider.output.value = rounded(action[slider.dim]);
    }
    return true;
  }

  // As "\u2190 \u2192 to move, Space for Fire".
  keysInWords() {
    const shown = (key) => ARROWS[key.replace("Arrow", "")] ?? (key.length === 1 ? key.toUpperCase() : key);
    const keyed = this.choices.filter(({ keys, label }) => keys.length && label !== null);
    const listed = (choices) => choices.map(({ keys }) => shown(keys[0])).join(" ");
    const moves = keyed.filter(({ direction }) => direction), others = keyed.filter(({ direction }) => !direction);
    const plain = others.filter(({ keys, label }) => keys[0] === label || !label);
    const named = others.filter((each) => !plain.includes(each)).map((each) => `${listed([each])} for ${each.label}`);
    const words = [moves.length && `${listed(moves)} to move`, listed(plain), ...named];
    return words.filter(Boolean).slice(0, MOST_KEYS_SHOWN).join(", ");
  }
}
