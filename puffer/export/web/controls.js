// What a person is pressing, as one action. Each dimension has buttons, or a slider if it is a number.

// The keys that push the first two sliders to their ends, as in a picture, where down is more.
const PUSHES = { ArrowLeft: [0, "min"], ArrowRight: [0, "max"], ArrowUp: [1, "min"], ArrowDown: [1, "max"] };

function element(parent, tag, properties = {}) {
  return parent.appendChild(Object.assign(document.createElement(tag), properties));
}

class Controls {
  // `choices` has a list for each discrete dimension, of {label, keys, area}.
  constructor({ choices, sliders }, panel, canvas) {
    this.held = new Map(); // by key or pointer: the choice, or for a slider's key its end
    this.tapped = []; // pressed since the last step, however briefly
    this.dims = choices.map((own) => {
      const row = element(panel, "div", { className: "row" });
      return own.map((choice) => this.withButton(choice, row));
    });
    this.latest = choices.map(() => 0);
    this.sliders = sliders.map(({ dim, kind, name, min, max }) => {
      const label = element(element(panel, "div", { className: "row" }), "label");
      label.append(`${name} `);
      return element(label, "input", { type: "range", min, max, step: "any", value: (min + max) / 2, dim, kind });
    });
    this.listen(panel, canvas);
  }

  withButton(choice, row) {
    if (choice.label === null) return choice;
    choice.button = element(row, "button", { textContent: choice.label, title: choice.keys.join(", ") });
    choice.button.onpointerdown = (event) => this.press(event.pointerId, choice);
    choice.button.onclick = (event) => event.detail === 0 && this.tapped.push(choice); // by keyboard
    return choice;
  }

  listen(panel, canvas) {
    const name = ({ key }) => (key === " " ? "Space" : key.length === 1 ? key.toLowerCase() : key);
    addEventListener("keydown", (event) => {
      if (panel.hidden || event.ctrlKey || event.metaKey || event.altKey) return;
      const choice = this.dims.flat().find(({ keys }) => keys.includes(name(event)));
      const [slider, end] = PUSHES[event.key] ?? [];
      if (!choice && this.sliders[slider]?.kind !== "box") return;
      event.preventDefault();
      if (!event.repeat) this.press(name(event), choice ?? { slider, end });
    });
    addEventListener("keyup", (event) => this.held.delete(name(event)));
    addEventListener("blur", () => this.held.clear());
    for (const type of ["pointerup", "pointercancel"]) {
      addEventListener(type, (event) => this.held.delete(event.pointerId));
    }
    canvas.onpointermove = ({ offsetX, offsetY }) => {
      const input = this.sliders.find(({ kind }) => kind === "angle");
      if (!input) return;
      const turns = Math.atan2(offsetY - canvas.clientHeight / 2, offsetX - canvas.clientWidth / 2) / (2 * Math.PI);
      const [low, turn] = [Number(input.min), input.max - input.min];
      input.value = low + turn * ((((turns - low / turn) % 1) + 1) % 1);
    };
    canvas.onpointerdown = (event) => {
      canvas.onpointermove(event);
      const choice = this.choiceAt(event.offsetX / canvas.clientWidth, event.offsetY / canvas.clientHeight);
      if (choice && !panel.hidden) this.press(event.pointerId, choice);
    };
  }

  // Where areas overlap, that with the nearest middle.
  choiceAt(x, y) {
    const distance = ({ area: [left, top, right, bottom] }) =>
      left <= x && x < right && top <= y && y < bottom
        ? Math.hypot(x - (left + right) / 2, y - (top + bottom) / 2)
        : Infinity;
    return this.dims.flat().filter((each) => distance(each) < Infinity).sort((a, b) => distance(a) - distance(b))[0];
  }

  press(source, choice) {
    this.held.set(source, { choice, since: performance.now() });
    this.tapped.push(choice);
  }

  // Without a choice for doing nothing, the game waits for each move.
  get waits() {
    return !this.sliders.length && this.dims.some((own) => own.every(({ label }) => label !== null));
  }

  allow(mask) {
    this.dims.flat().forEach((choice, index) => {
      choice.masked = mask?.[index] === 0;
      if (choice.button) choice.button.disabled = choice.masked;
    });
  }

  // Gives null while it waits. One long click must not make two moves.
  take() {
    const repeats = ({ since }) => !this.waits || performance.now() - since > 400;
    const held = [...this.held.values()].filter(repeats).map(({ choice }) => choice);
    const pressed = [...this.tapped.splice(0).reverse(), ...held.reverse()].filter(({ masked }) => !masked);
    if (this.waits && !pressed.length) return null;
    this.latest = this.dims.map((own, dim) => {
      const chosen = pressed.find((each) => own.includes(each)) ?? own.find(({ label }) => label === null);
      return chosen ? own.indexOf(chosen) : this.latest[dim];
    });
    const action = [...this.latest];
    this.sliders.forEach((input, index) => {
      action.splice(input.dim, 0, Number(input[pressed.find(({ slider }) => slider === index)?.end ?? "value"]));
    });
    return action;
  }
}
