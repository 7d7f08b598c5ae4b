// Paces the game, and shows it. The env's own text only ever becomes textContent.

const LAST_STATE_MS = 1200; // that an episode's end stays in view for one who watches
const FRAME_BUDGET_MS = 12;
const MOST_LAG_MS = 250; // that a late frame makes up for
const DOUBLE_CLICK_MS = 500; // after a move in turn, in which no other is taken
const FASTEST_FOR_PEOPLE = 12; // steps a second, above which a seat starts at half speed

const byId = (id) => document.getElementById(id);
addEventListener("error", ({ message }) => (byId("status").textContent = `It stopped: ${message}`));
const facts = JSON.parse(byId("facts").textContent), game = await Game.open(facts);
const canvas = Object.assign(byId("picture"), { width: facts.width, height: facts.height });
const pointer = new Pointer(canvas, () => game.place);
let controls = null, dueAt = 0, mayMoveAt = 0, isDrawn = false, hasTabbed = false;
let phase = "playing"; // or "paused"; or "ready" and "ended", which wait for the person

const speed = () => Number(byId("speed").value);
const mayMove = () => game.personMoves && phase !== "ended" && !mayMoveAt;

// ---- Pace

function setPhase(next) {
  if (next !== phase) dueAt = performance.now();
  phase = next;
  if (next !== "playing") controls?.clear(), pointer.touches.clear();
  if (next === "ended") byId("again").hidden = false, byId("again").focus();
}

// On a small screen, the page's own buttons are a scroll away from the game.
function bringIntoView() {
  if (controls) byId("state").scrollIntoView({ block: "nearest" });
}

// For when the person looks away, or their keys go elsewhere.
function interrupt() {
  if (controls && phase === "playing") controls.waits ? controls.clear() : setPhase("paused");
}

// A game that would not wait for each move waits for the first.
function begin() {
  controls?.reset();
  setPhase(controls && !controls.waits ? "ready" : "playing");
  dueAt = performance.now() + (controls ? 1000 / facts.frameRate : 0);
  (mayMoveAt = 0), (isDrawn = false);
  Object.assign(pointer, { lastPlace: null, stride: 0 });
  bringIntoView();
  show();
}

function takeSeat() {
  const person = Number(byId("seat").value), seat = facts.seats[person];
  game.seat(person);
  const onPress = () => phase !== "ended" && (setPhase("playing"), true);
  pointer.controls = controls = seat && new Controls(seat, { panel: byId("controls"), locates: facts.locates, takesTurns: game.takesTurns, onPress });
  byId("speed").value = controls && !controls.waits && facts.frameRate > FASTEST_FOR_PEOPLE ? "0.5" : "1";
  byId("controls").hidden = byId("help").hidden = !seat;
  byId("join").hidden = Boolean(seat);
  byId("controls").classList.toggle("held", Boolean(seat) && !controls.waits);
  byId("you").textContent = seat?.name ? `You are ${seat.name}.` : "";
  byId("keys").textContent = seat ? keysInWords(controls) : "";
  byId("gestures").textContent = seat ? gesturesInWords(pointer) : "";
  begin();
}

// Gives false if the game waits for the person.
function step() {
  controls?.allow(mayMove(), game.mask);
  if (game.personMoves && !controls.write(game.actionOf(game.person), pointer.steering())) return false;
  if (game.personMoves && controls.waits && facts.idles) mayMoveAt = performance.now() + DOUBLE_CLICK_MS;
  const hasEnded = game.step(byId("greedy").checked, Number(byId("level").value));
  isDrawn = false;
  if (controls?.waits && !mayMove()) controls.clear();
  if (controls && (game.isOver || (hasEnded && !game.isOut))) setPhase("ended");
  return true;
}

// Takes the steps that are due. A person's move is never kept waiting by the clock.
function advance() {
  const now = performance.now(), interval = 1000 / facts.frameRate / speed();
  if (now >= mayMoveAt) mayMoveAt = 0;
  dueAt = controls?.waits && controls.tapped.length ? now : Math.max(dueAt, now - MOST_LAG_MS);
  while (phase === "playing" && dueAt <= now && performance.now() < now + FRAME_BUDGET_MS) {
    if (!step()) return void (dueAt = now);
    dueAt += game.isOver ? Math.max(interval, LAST_STATE_MS / speed()) : interval;
  }
}

// ---- Showing

function status() {
  if (phase === "ended" || game.isOver) return outcomeInWords(game, controls?.waits);
  if (phase === "paused") return game.personMoves ? "Paused. Any move goes on." : "Paused. Press Play to go on.";
  if (!controls) return "The policy is playing.";
  if (phase === "ready") return "Ready. It starts with your first move.";
  if (mayMove()) return controls.waits ? "Your move." : "You are playing.";
  if (game.isOut) return hasTeammates(game) ? "You are out, but your team plays on." : "You are out, and the game goes on.";
  return game.personMoves && !game.replies.length ? "You have moved." : "The policy moves.";
}

function detail() {
  if (!controls) return "";
  if (phase !== "ended") return limitInWords(game, controls.waits, speed());
  return game.winner !== null && facts.scoreName ? scoreInWords(game) : "";
}

function draw() {
  const context = canvas.getContext("2d"), image = context.createImageData(facts.width, facts.height);
  const rgb = game.pixels, rgba = image.data.fill(255);
  for (let from = 0, to = 0; from < rgb.length; to++) {
    for (let channel = 0; channel < 3; channel++) rgba[to++] = rgb[from++];
  }
  context.putImageData(image, 0, 0);
  isDrawn = true;
}

// Outlines, over the picture, of choices that have no button to show them.
function mark(kind, choices) {
  const areas = choices.filter((each) => each && !each.label && hasArea(each)).map(({ area }) => area);
  const layer = byId(kind), state = String(areas);
  if (layer.dataset.areas === state) return;
  layer.dataset.areas = state;
  layer.replaceChildren();
  for (const [left, top, right, bottom] of areas) {
    element(layer, "div").style.inset = [top, 1 - right, 1 - bottom, left].map((share) => `${100 * share}%`).join(" ");
  }
}

function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

function show() {
  if (!isDrawn) draw();
  controls?.allow(mayMove(), game.mask);
  canvas.classList.toggle("played", Boolean(controls));
  canvas.classList.toggle("held", Boolean(controls) && phase !== "ended" && pointer.takesDrags);
  mark("cursor", [controls?.cursor]);
  mark("ringed", [...game.replies.flatMap(({ choices }) => choices), ...(controls?.selected ?? [])]);
  byId("again").hidden = phase !== "ended";
  setText(byId("status"), status());
  setText(byId("replies"), repliesInWords(game));
  setText(byId("detail"), detail());
  setText(byId("play"), phase === "playing" ? "Pause" : "Play");
  byId("play").disabled = byId("step").disabled = phase === "ended";
  game.numbers().forEach(([name, value], index) => {
    const pair = byId("numbers").children[index] ?? element(byId("numbers"), "div");
    setText(pair.children[0] ?? element(pair, "dt"), name);
    setText(pair.children[1] ?? element(pair, "dd"), value === null ? "\u2013" : rounded(value));
  });
}

function frame() {
  advance();
  show();
  requestAnimationFrame(frame);
}

// ---- Listening

// Keys are the game's, wherever the focus is. The exceptions are an open list, Enter on a button, and
// the keys that work a control which the person went to with Tab.
function belongsToControl({ target, key }) {
  if (key === "Tab" || target.matches("option") || (key === "Enter" && target.matches("button"))) return true;
  if (!hasTabbed) return false;
  if (target.matches("[type=range]")) return key.startsWith("Arrow");
  return target.matches("select") || (key === " " && target.matches("button, input") && !target.closest("#controls"));
}

function listenToKeys() {
  addEventListener("pointerdown", () => (hasTabbed = false));
  addEventListener("keydown", (event) => {
    hasTabbed = event.key === "Tab" || (hasTabbed && !event.target.matches("option"));
    if (event.key === "Enter" && event.repeat) return event.preventDefault(); // or a last move would also play again
    if (!controls || event.ctrlKey || event.metaKey || event.altKey || belongsToControl(event)) return;
    const isInList = event.target.matches("select");
    if (isInList) returnKeys();
    if (controls.pressKey(event) || isInList) event.preventDefault();
  });
  addEventListener("keyup", ({ key, code }) => {
    hasTabbed &&= key !== "Escape"; // a system's own list keeps the keydown to itself
    controls?.release(code);
  });
}

function returnKeys() {
  if (controls) (phase === "ended" ? byId("again") : canvas).focus({ preventScroll: true });
}

function on(id, kind, work) {
  byId(id).addEventListener(kind, () => {
    work();
    hasTabbed &&= !controls;
    returnKeys();
  });
}

document.title = byId("name").textContent = facts.name;
byId("summary").textContent = facts.summary;
byId("board").style.setProperty("--aspect", facts.width / facts.height);
byId("greedy").checked = facts.greedy;
byId("level").hidden = facts.skill === null;
if (facts.skill !== null && facts.skill % 0.25) byId("level").add(new Option(`Skill ${facts.skill}`, facts.skill));
byId("level").value = facts.skill ?? 1;
facts.seats.forEach(({ option }, seat) => byId("seat").add(new Option(option, seat)));
byId("seat").value = facts.firstSeat;
on("seat", "change", takeSeat);
on("join", "click", () => ((byId("seat").value = 0), takeSeat()));
on("speed", "change", () => (dueAt = performance.now()));
on("greedy", "change", show);
on("level", "change", show);
on("play", "click", () => setPhase(phase === "playing" ? "paused" : "playing"));
on("step", "click", () => (setPhase("paused"), step()));
on("restart", "click", () => (game.restart(), begin()));
on("again", "click", () => (game.isOver && game.restart(), begin()));
for (const list of [byId("seat"), byId("speed"), byId("level")]) {
  list.addEventListener("pointerdown", interrupt);
  list.addEventListener("focus", ({ relatedTarget }) => (list.contains(relatedTarget) ? returnKeys() : interrupt()));
  // A list takes the focus back as it closes, which is after its change.
  list.addEventListener("change", () => setTimeout(() => (returnKeys(), bringIntoView())));
}
for (const kind of ["pointerup", "pointercancel"]) addEventListener(kind, ({ pointerId }) => controls?.release(pointerId));
addEventListener("blur", interrupt);
addEventListener("visibilitychange", interrupt);
addEventListener("pageshow", () => (byId("seat").value = game.person));
listenToKeys();
takeSeat();
requestAnimationFrame(frame);
