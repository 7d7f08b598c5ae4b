// Paces the game, and shows it. The env's own text only ever becomes textContent.

const LAST_STATE_MS = 1200; // that an episode's end stays in view for one who watches
const FRAME_BUDGET_MS = 12;
const FASTEST_FOR_PEOPLE = 12; // steps a second, above which a seat starts at half speed

const byId = (id) => document.getElementById(id);
addEventListener("error", ({ message }) => (byId("status").textContent = `It stopped: ${message}`));
const facts = JSON.parse(byId("facts").textContent), game = await Game.open(facts);
const canvas = Object.assign(byId("picture"), { width: facts.width, height: facts.height });
const pointer = new Pointer(canvas, () => game.place);
let controls = null, dueAt = 0;
let phase = "playing"; // or "paused"; or "ready" and "ended", which wait for the person

function setPhase(next) {
  phase = next;
  if (next !== "playing") controls?.clear(), (pointer.touch = null);
  if (next === "ended") byId("again").hidden = false, byId("again").focus({ preventScroll: true });
}

// A game that would not wait for each move waits for the first.
function begin() {
  dueAt = performance.now() + (controls ? 1000 / facts.frameRate : 0);
  controls?.clear();
  setPhase(controls && !controls.waits ? "ready" : "playing");
  show();
}

function takeSeat() {
  const person = Number(byId("seat").value), seat = facts.seats[person];
  game.seat(person);
  const onPress = () => phase !== "ended" && (setPhase("playing"), true);
  pointer.controls = controls = seat && new Controls(seat, { panel: byId("controls"), locates: facts.locates, takesTurns: game.takesTurns, onPress });
  byId("speed").value = controls && !controls.waits && facts.frameRate > FASTEST_FOR_PEOPLE ? "0.5" : "1";
  byId("controls").hidden = !seat;
  canvas.classList.toggle("played", Boolean(seat));
  begin();
}

// Gives false if the game waits for the person.
function step() {
  controls?.allow(game.personMoves, game.mask);
  if (game.personMoves && !controls.write(game.action, pointer.steering())) return false;
  const hasEnded = game.step(byId("greedy").checked);
  if (!game.personMoves) controls?.clear();
  if (controls && (game.isOver || (hasEnded && !game.isOut))) setPhase("ended");
  return true;
}

// Takes the steps that are due. A person's move is never kept waiting by the clock.
function advance(now) {
  const speed = Number(byId("speed").value), deadline = performance.now() + FRAME_BUDGET_MS;
  const interval = 1000 / facts.frameRate / speed;
  dueAt = controls?.waits && controls.tapped.length ? now : Math.max(dueAt, now - Math.min(interval, 100));
  while (phase === "playing" && dueAt <= now && performance.now() < deadline) {
    if (!step()) return void (dueAt = now);
    dueAt += game.isOver ? Math.max(interval, LAST_STATE_MS / speed) : interval;
  }
}

function outcome() {
  const winner = game.isOver ? game.winner : null, ours = facts.teams[game.agent];
  if (winner === DRAW) return "A draw.";
  if (winner !== null && !controls) return `The winner: ${facts.teamNames[winner] ?? "the other side"}.`;
  if (winner !== null) return winner === ours ? "You won!" : "You lost.";
  if (facts.agents > 1) return `Game over, with a return of ${rounded(game.last)}.`;
  const verdict = game.latest?.[LOG_PERF] >= 1 ? "Solved" : "Game over";
  return `${verdict}, with a score of ${rounded(game.latest?.[LOG_SCORE] ?? game.last)}.`;
}

function status() {
  if (phase === "ended" || game.isOver) return outcome();
  if (phase === "paused") return controls ? "Paused. Any move goes on." : "Paused.";
  if (!controls) return "The policy is playing. Choose a seat above to play yourself.";
  if (phase === "ready") return "Ready. It starts with your first move.";
  if (game.personMoves) return controls.waits ? "Your move." : "You are playing.";
  return game.isOut ? "You are out, and the game goes on." : "The policy moves.";
}

function help() {
  if (!controls) return "";
  const { name } = facts.seats[game.person], keys = controls.keysInWords(), gesture = pointer.inWords();
  const tab = document.activeElement === byId("seat") && keys ? " (press Tab first)" : "";
  const ways = [keys && `Keys${tab}: ${keys}.`, gesture && `${keys ? "Or" : "To play,"} ${gesture}.`];
  return [name && `You are ${name}.`, ...ways].filter(Boolean).join(" ");
}

function draw() {
  const context = canvas.getContext("2d"), image = context.createImageData(facts.width, facts.height);
  const rgb = game.pixels, rgba = image.data.fill(255);
  for (let from = 0, to = 0; from < rgb.length; to++) {
    for (let channel = 0; channel < 3; channel++) rgba[to++] = rgb[from++];
  }
  context.putImageData(image, 0, 0);
}

function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

function show() {
  draw();
  controls?.allow(game.personMoves && phase !== "ended", game.mask);
  byId("again").hidden = phase !== "ended";
  setText(byId("status"), status());
  setText(byId("help"), help());
  setText(byId("play"), phase === "playing" ? "Pause" : "Play");
  byId("play").disabled = byId("step").disabled = phase === "ended";
  game.numbers().forEach(([name, value], index) => {
    const pair = byId("numbers").children[index] ?? element(byId("numbers"), "div");
    setText(pair.children[0] ?? element(pair, "dt"), name);
    setText(pair.children[1] ?? element(pair, "dd"), value === null ? "\u2013" : rounded(value));
  });
}

function frame(now) {
  advance(now);
  show();
  requestAnimationFrame(frame);
}

function listenToPerson() {
  addEventListener("keydown", (event) => {
    if (!controls || event.ctrlKey || event.metaKey || event.altKey || event.target.tagName === "SELECT") return;
    if (controls.pressKey(event)) event.preventDefault();
  });
  addEventListener("keyup", ({ code }) => controls?.release(code));
  addEventListener("pointerup", ({ pointerId }) => controls?.release(pointerId));
  addEventListener("pointercancel", ({ pointerId }) => controls?.release(pointerId));
  addEventListener("blur", () => controls && phase === "playing" && (controls.waits ? controls.clear() : setPhase("paused")));
}

// One who went through a list with the keys stays in it. Otherwise the keys go back to the game.
function onChoosing(list, work) {
  let byKey = false;
  list.onkeydown = () => (byKey = true);
  list.onpointerdown = () => (byKey = false);
  list.onchange = () => (byKey || canvas.focus({ preventScroll: true }), work());
}

function onClick(id, work) {
  byId(id).onclick = ({ detail }) => (work(), (detail || id === "again") && canvas.focus({ preventScroll: true }));
}

document.title = byId("name").textContent = facts.name;
byId("summary").textContent = facts.summary;
canvas.style.setProperty("--aspect", facts.width / facts.height);
byId("greedy").checked = facts.greedy;
facts.seats.forEach(({ option }, seat) => byId("seat").add(new Option(option, seat)));
byId("seat").value = facts.firstSeat;
onChoosing(byId("seat"), takeSeat);
onChoosing(byId("speed"), () => (dueAt = 0));
onClick("play", () => setPhase(phase === "playing" ? "paused" : "playing"));
onClick("step", () => (setPhase("paused"), step()));
onClick("restart", () => (game.restart(), begin()));
onClick("again", () => (game.isOver && game.restart(), begin()));
addEventListener("pageshow", () => (byId("seat").value = game.person));
listenToPerson();
takeSeat();
requestAnimationFrame(frame);
