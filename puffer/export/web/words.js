// What the page tells a visitor: how to play, what the others did, and how a game ended.

const MOST_KEYS_SHOWN = 12;
const MOST_MOVES_TOLD = 3, MOST_METRICS_TOLD = 2;
const LONG_LIMIT = 3000; // steps: such a limit is seldom reached, and is shown only from half way

const capitalized = (text) => text.charAt(0).toUpperCase() + text.slice(1);

// As "Keys: \u2190 \u2192 to move, Space for Fire."
function keysInWords({ choices, sliders, locates }) {
  const shown = (key) => ARROWS[key.replace("Arrow", "")] ?? (key.length === 1 ? key.toUpperCase() : key);
  const listed = (some) => some.map(({ keys }) => shown(keys[0])).join(" ");
  const keyed = choices.filter(({ keys, label }) => keys.length && label !== null);
  const purposes = { direction: "to move", aim: "to aim", shift: "to choose a place", picks: "to play it" };
  const purposeOf = (each) => (each.box && !locates ? `for ${each.box.name}` : purposes[Object.keys(purposes).find((role) => each[role])]);
  const words = [...new Set(keyed.map(purposeOf))].map((purpose) => purpose && `${listed(keyed.filter((each) => purposeOf(each) === purpose))} ${purpose}`);
  const others = keyed.filter((each) => !purposeOf(each));
  const plain = others.filter(({ keys, label }) => keys[0] === label || !label);
  words.push(listed(plain), ...others.filter((each) => !plain.includes(each)).map((each) => `${listed([each])} for ${each.label}`));
  const hasKey = (slider) => keyed.some(({ box, aim }) => box === slider || (aim && slider.kind === "angle"));
  const needsTab = choices.some(({ keys, label }) => label && !keys.length) || !sliders.every(hasKey);
  const all = [...words.filter(Boolean).slice(0, MOST_KEYS_SHOWN), ...(needsTab ? ["Tab to reach each control"] : [])];
  return all.length ? `Keys: ${all.join(", ")}.` : "";
}

function gesturesInWords({ controls, swipes, areas }) {
  const steers = controls.locates && controls.directions.length > 0, { angle, waits } = controls;
  const also = steers && areas.length === 1 && areas[0].label ? `, which also presses ${areas[0].label}` : "";
  if (swipes) return steers ? "Swipe, or press where you want to go." : "Swipe on the picture.";
  if (angle && waits) return "Click or tap the picture to aim.";
  const aim = angle ? ` Aim with the mouse, or with a ${steers ? "second " : ""}finger.` : "";
  if (steers) return `${angle ? "Hold" : "Press"} or drag where you want to go${also}.${aim}`;
  if (areas.some(({ direction }) => direction)) return `Hold a side of the picture to push that way.${aim}`;
  return areas.length ? `Click or tap the picture.${aim}` : aim.trim();
}

// The score by the env's name for it, and the env's metrics, as "Largest tile: 128, merge score: 1704."
function scoreInWords({ facts, latest, last }) {
  const metrics = latest ? facts.metrics.slice(0, MOST_METRICS_TOLD).map((name, i) => [name.replaceAll("_", " "), latest[LOG_OWN + i]]) : [];
  const pairs = [[facts.scoreName || "score", latest?.[LOG_SCORE] ?? last ?? 0], ...metrics];
  return `${capitalized(pairs.map(([name, value]) => `${name}: ${rounded(value)}`).join(", "))}.`;
}

function outcomeInWords(game, waits) {
  const { teams, teamNames, agents } = game.facts, ours = teams[game.agent], { winner } = game;
  if (winner === null) {
    const isSolved = agents === 1 && game.latest?.[LOG_PERF] >= 1;
    return `${isSolved ? "Solved" : !game.ranOut ? "Game over" : waits ? "Out of moves" : "Time is up"}. ${scoreInWords(game)}`;
  }
  if (winner === DRAW) return "A draw.";
  if (game.person < 0) return `The winner: ${teamNames[winner] ?? "the other side"}.`;
  if (!hasTeammates(game)) return winner === ours ? "You won!" : "You lost.";
  return winner !== ours ? "Your team lost." : game.isOut ? "Your team won, although you were out." : "Your team won!";
}

function hasTeammates({ facts: { teams }, agent }) {
  return teams.filter((team) => team === teams[agent]).length > 1;
}

// A choice without a label is marked on the picture instead.
function repliesInWords({ replies, facts }) {
  return replies.slice(-MOST_MOVES_TOLD).map(({ agent, choices, numbers }) => {
    const named = choices.map((each) => (each.label === null ? "nothing" : each.label || (hasArea(each) ? "the ringed place" : each.index)));
    const who = facts.agents > 2 ? `Seat ${agent + 1}` : "The policy";
    return `${who} chose ${[...named, ...numbers.map(([name, value]) => `${name} ${rounded(value)}`)].join(", ")}.`;
  }).join(" ");
}

// A limit on a game in turns is mostly a guard against illegal moves, so it counts as a long one.
function limitInWords({ facts, steps }, waits, speed) {
  const left = facts.maxSteps - steps, isLong = facts.maxSteps > LONG_LIMIT || (facts.idles && waits);
  if (!facts.maxSteps || (isLong && left > steps)) return "";
  return waits ? `Moves left: ${left}.` : `Time left: ${Math.ceil(left / facts.frameRate / speed)} s.`;
}
