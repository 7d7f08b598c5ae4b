// host.c's module, and the tally of its episodes as one agent sees them.

const LOG_COUNT = 0, LOG_SCORE = 3, LOG_PERF = 4, LOG_OWN = 5; // as in block.h
const DRAW = -1;

class Game {
  static async open(facts) {
    const code = Uint8Array.from(atob(facts.module), (letter) => letter.charCodeAt(0));
    const system = systemCalls(() => instance.exports.memory);
    const { instance } = await WebAssembly.instantiate(code, { wasi_snapshot_preview1: system });
    return new Game(facts, instance.exports);
  }

  constructor(facts, env) {
    Object.assign(this, { facts, env });
    env._initialize();
    this.check(env.open_env());
  }

  view(Type, address, length) {
    return new Type(this.env.memory.buffer, address, length);
  }

  check(error) {
    if (!error) return;
    const bytes = this.view(Uint8Array, error);
    throw new Error(new TextDecoder().decode(bytes.slice(0, bytes.indexOf(0))));
  }

  // `person` is an agent, or -1 for one who watches the first. The tally starts anew.
  seat(person) {
    Object.assign(this, { person, agent: Math.max(person, 0), episodes: 0, total: 0, last: null });
    this.sums = new Float64Array(LOG_OWN + this.facts.metrics.length);
    this.restart();
  }

  restart() {
    this.check(this.env.start(Math.random() * 2 ** 32));
    this.beginGame();
    this.takesTurns = this.facts.idles && this.view(Uint8Array, this.env.active_at(), this.facts.agents).includes(0);
  }

  beginGame() {
    Object.assign(this, { returns: Array(this.facts.agents).fill(0), earned: 0, isOut: false, hasEnded: false });
  }

  get isOver() {
    return Boolean(this.env.is_over());
  }

  get isActive() {
    return Boolean(this.view(Uint8Array, this.env.active_at() + this.agent, 1)[0]);
  }

  get personMoves() {
    return this.person >= 0 && this.isActive;
  }

  get mask() {
    const size = this.facts.maskSize;
    return size ? this.view(Uint8Array, this.env.masks_at() + this.agent * size, size) : null;
  }

  // The person's, to be filled in.
  get action() {
    const dims = this.facts.actionDims;
    return this.view(Float32Array, this.env.actions_at() + 4 * this.agent * dims, dims);
  }

  get place() {
    return this.facts.locates ? [...this.view(Float32Array, this.env.locate(this.agent), 2)] : null;
  }

  get pixels() {
    return this.view(Uint8Array, this.env.draw(this.person), 3 * this.facts.width * this.facts.height);
  }

  // Gives true if the agent's episode has ended.
  step(greedy) {
    if (this.isOver) this.beginGame();
    if (this.hasEnded && this.isActive) Object.assign(this, { earned: 0, isOut: false, hasEnded: false });
    this.env.step(this.person, greedy);
    const rewards = this.view(Float32Array, this.env.rewards_at(), this.facts.agents);
    rewards.forEach((reward, agent) => (this.returns[agent] += reward));
    this.earned += rewards[this.agent];
    const log = this.view(Float64Array, this.env.log_at(), this.sums.length);
    if (log[LOG_COUNT]) {
      this.latest = log.map((sum) => sum / log[LOG_COUNT]);
      log.forEach((sum, index) => (this.sums[index] += sum));
      log.fill(0);
    }
    if (!this.env.has_ended(this.agent) && !(this.isOver && !this.isOut)) return false;
    Object.assign(this, { last: this.earned, total: this.total + this.earned, hasEnded: true });
    this.isOut = !this.isActive;
    this.episodes++;
    return true;
  }

  // Of a game that is over: a team, DRAW, or null where that is not known.
  get winner() {
    const { namesWinner, areEqual, teams } = this.facts;
    if (namesWinner) return this.env.winner();
    if (!areEqual) return null;
    const sums = new Map(); // equal teams have the same size
    teams.forEach((team, agent) => sums.set(team, (sums.get(team) ?? 0) + this.returns[agent]));
    const [first, second] = [...sums].sort((a, b) => b[1] - a[1]);
    return first[1] > second[1] ? first[0] : DRAW;
  }

  numbers() {
    const mean = (index) => (this.sums[LOG_COUNT] ? this.sums[index] / this.sums[LOG_COUNT] : null);
    const own = [["return", this.earned], ["last return", this.last], ["episodes", this.episodes]];
    // Over all seats, a game's mean score says nothing of who wins.
    if (this.facts.agents > 1) return [...own, ["mean return", this.episodes ? this.total / this.episodes : null]];
    return [...own, ["mean score", mean(LOG_SCORE)], ...this.facts.metrics.map((name, i) => [name, mean(LOG_OWN + i)])];
  }
}
