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
    this.view(Float64Array, this.env.agent_log_at(this.agent), this.sums.length).fill(0);
    this.restart();
  }

  restart() {
    this.check(this.env.start(Math.random() * 2 ** 32));
    this.beginGame();
    this.takesTurns = this.facts.idles && this.active.includes(0);
  }

  beginGame() {
    Object.assign(this, { returns: Array(this.facts.agents).fill(0), steps: 0, replies: [] });
    this.beginEpisode();
  }

  // `latest` is the log of the agent's episode, once that has ended.
  beginEpisode() {
    Object.assign(this, { earned: 0, isOut: false, hasEnded: false, ranOut: false, latest: null });
  }

  get isOver() {
    return Boolean(this.env.is_over());
  }

  get active() {
    return this.view(Uint8Array, this.env.active_at(), this.facts.agents);
  }

  get isActive() {
    return Boolean(this.active[this.agent]);
  }

  get personMoves() {
    return this.person >= 0 && this.isActive;
  }

  get mask() {
    const size = this.facts.maskSize;
    return size ? this.view(Uint8Array, this.env.masks_at() + this.agent * size, size) : null;
  }

  actionOf(agent) {
    const dims = this.facts.actionDims;
    return this.view(Float32Array, this.env.actions_at() + 4 * agent * dims, dims);
  }

  get place() {
    return this.facts.locates ? [...this.view(Float32Array, this.env.locate(this.agent), 2)] : null;
  }

  get pixels() {
    return this.view(Uint8Array, this.env.draw(this.person), 3 * this.facts.width * this.facts.height);
  }

  // Gives true if the agent's episode has ended.
  step(greedy, skill = 1) {
    const restarts = this.isOver; // which takes a step of its own
    if (restarts) this.beginGame();
    if (this.hasEnded && this.isActive) this.beginEpisode();
    if (this.personMoves) this.replies = [];
    const tells = this.person >= 0 && this.takesTurns && this.facts.movesArePublic;
    const others = tells ? this.facts.seats.map((_, agent) => agent).filter((agent) => this.active[agent] && agent !== this.person) : [];
    this.env.step(this.person, greedy, skill);
    this.steps += !restarts;
    this.replies.push(...others.map((agent) => this.moveOf(agent)));
    const rewards = this.view(Float32Array, this.env.rewards_at(), this.facts.agents);
    rewards.forEach((reward, agent) => (this.returns[agent] += reward));
    this.earned += rewards[this.agent];
    this.takeLog(this.facts.agents > 1 ? this.env.agent_log_at(this.agent) : this.env.log_at());
    if (!this.env.has_ended(this.agent) && !(this.isOver && !this.isOut)) return false;
    Object.assign(this, { last: this.earned, total: this.total + this.earned, hasEnded: true });
    this.ranOut = Boolean(this.env.ran_out(this.agent));
    this.isOut = !this.isActive && !(this.isOver && this.takesTurns);
    this.episodes++;
    return true;
  }

  takeLog(address) {
    const log = this.view(Float64Array, address, this.sums.length);
    if (!log[LOG_COUNT]) return;
    this.latest = log.map((sum) => sum / log[LOG_COUNT]);
    log.forEach((sum, index) => (this.sums[index] += sum));
    log.fill(0);
  }

  // In the last step, in terms of that seat's controls.
  moveOf(agent) {
    const { dims, sliders } = this.facts.seats[agent], action = this.actionOf(agent);
    return { agent, choices: dims.map((own) => own[action[own[0].dim]]), numbers: sliders.map(({ name, dim }) => [name, action[dim]]) };
  }

  // A team, DRAW, or null where that is not known.
  get winner() {
    const { namesWinner, areEqual, teams } = this.facts;
    if (!this.isOver) return null;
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
    return [...own, [`mean ${this.facts.scoreName || "score"}`, mean(LOG_SCORE)], ...this.facts.metrics.map((name, i) => [name, mean(LOG_OWN + i)])];
  }
}
