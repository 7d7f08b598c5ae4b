// Runs host.c's module, and shows it. The env's own text only ever becomes textContent.

const LAST_STATE_MS = 900; // that an episode's end stays in view
const FRAME_BUDGET_MS = 12;
const LOG_COUNT = 0, LOG_SCORE = 3, LOG_OWN = 5; // as in block.h
const NOT_SUPPORTED = 52; // WASI's ENOSYS

const byId = (id) => document.getElementById(id);
const facts = JSON.parse(byId("facts").textContent);
const canvas = Object.assign(byId("picture"), { width: facts.width, height: facts.height });
const controls = new Controls(facts, byId("controls"), canvas);
const game = { person: -1, playing: true, dueAt: 0, returns: [], last: null, total: 0, episodes: 0 };
let env;

const view = (Type, address, length) => new Type(env.memory.buffer, address, length);

function check(error) {
  if (!error) return;
  const bytes = new Uint8Array(env.memory.buffer, error);
  throw new Error(new TextDecoder().decode(bytes.slice(0, bytes.indexOf(0))));
}

function restart() {
  check(env.start(Math.random() * 2 ** 32));
  Object.assign(game, { returns: Array(facts.agents).fill(0), last: null, total: 0, episodes: 0, dueAt: 0 });
  controls.tapped.length = 0;
}

const personMoves = () => game.person >= 0 && view(Uint8Array, env.active_at(), facts.agents)[game.person];

// Gives false if the game waits for the person.
function step() {
  if (personMoves()) {
    const size = controls.dims.flat().length;
    controls.allow(facts.masked ? view(Uint8Array, env.masks_at() + game.person * size, size) : null);
    const action = controls.take();
    if (!action) return false;
    view(Float32Array, env.actions_at() + 4 * game.person * action.length, action.length).set(action);
  }
  controls.tapped.length = 0;
  if (env.is_over()) game.returns.fill(0);
  env.step(game.person, byId("greedy").checked);
  view(Float32Array, env.rewards_at(), facts.agents).forEach((reward, agent) => (game.returns[agent] += reward));
  if (env.is_over()) {
    game.last = game.returns[Math.max(game.person, 0)];
    game.total += game.last;
    game.episodes++;
  }
  return true;
}

// Takes the steps that are due. A person's move is never kept waiting by the clock.
function advance(now) {
  const speed = Number(byId("speed").value), deadline = performance.now() + FRAME_BUDGET_MS;
  const interval = 1000 / facts.frameRate / speed;
  game.dueAt = Math.max(game.dueAt, now - 100);
  if (controls.waits && controls.tapped.length && personMoves()) game.dueAt = now;
  while (game.dueAt <= now && performance.now() < deadline) {
    if (!step()) return void (game.dueAt = now);
    game.dueAt += env.is_over() ? Math.max(interval, LAST_STATE_MS / speed) : interval;
  }
}

function numbers() {
  const log = view(Float64Array, env.log_at(), LOG_OWN + facts.metrics.length);
  const mean = (index) => (log[LOG_COUNT] ? log[index] / log[LOG_COUNT] : null);
  const own = [["return", game.returns[Math.max(game.person, 0)]], ["last return", game.last], ["episodes", game.episodes]];
  // Over all seats, a game's mean score says nothing of who wins.
  if (facts.agents > 1) return [...own, ["mean return", game.episodes ? game.total / game.episodes : null]];
  return [...own, ["mean score", mean(LOG_SCORE)], ...facts.metrics.map((name, i) => [name, mean(LOG_OWN + i)])];
}

function status() {
  if (env.is_over()) return "The episode is over.";
  if (game.person < 0) return facts.summary;
  return personMoves() ? (controls.waits ? "Your move." : "You are playing.") : "The policy moves.";
}

function show() {
  const context = canvas.getContext("2d"), image = context.createImageData(facts.width, facts.height);
  const rgb = view(Uint8Array, env.draw(game.person), 3 * facts.width * facts.height), rgba = image.data.fill(255);
  for (let from = 0, to = 0; from < rgb.length; to++) {
    for (let channel = 0; channel < 3; channel++) rgba[to++] = rgb[from++];
  }
  context.putImageData(image, 0, 0);
  byId("numbers").replaceChildren();
  for (const [name, value] of numbers()) {
    const pair = element(byId("numbers"), "div");
    element(pair, "dt", { textContent: name });
    element(pair, "dd", { textContent: value === null ? "\u2013" : Number(value.toFixed(2)) });
  }
  if (byId("status").textContent !== status()) byId("status").textContent = status();
}

function frame(now) {
  if (game.playing) advance(now);
  show();
  requestAnimationFrame(frame);
}

function setPlaying(playing) {
  game.playing = playing;
  byId("play").textContent = playing ? "Pause" : "Play";
}

function wire() {
  document.title = byId("name").textContent = facts.name;
  canvas.style.setProperty("--aspect", facts.width / facts.height);
  byId("greedy").checked = facts.greedy;
  for (let seat = 0; seat < facts.agents; seat++) {
    byId("seat").add(new Option(facts.agents > 1 ? `Play seat ${seat + 1}` : "Play yourself", seat));
  }
  byId("play").onclick = () => setPlaying(!game.playing);
  byId("step").onclick = () => (setPlaying(false), step());
  byId("restart").onclick = restart;
  byId("speed").onchange = () => (game.dueAt = 0);
  byId("seat").onchange = ({ target }) => {
    game.person = Number(target.value);
    byId("controls").hidden = game.person < 0;
    canvas.classList.toggle("played", game.person >= 0);
    target.blur(); // so that the arrow keys go to the game
    restart();
  };
}

addEventListener("error", ({ message }) => (byId("status").textContent = `It stopped: ${message}`));
wire();
const system = new Proxy({}, { get: () => () => NOT_SUPPORTED });
const code = Uint8Array.from(atob(facts.module), (letter) => letter.charCodeAt(0));
env = (await WebAssembly.instantiate(code, { wasi_snapshot_preview1: system })).instance.exports;
env._initialize();
check(env.open_env());
restart();
requestAnimationFrame(frame);
