// What every page uses. Recorded text reaches a page only as text nodes, through `make`.

const $ = (id) => document.getElementById(id);
const number = (value) => value.toLocaleString("en");
const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
const sum = (values) => values.reduce((a, b) => a + b, 0);
const moment = (time) => new Date(time * 1000).toLocaleString([], { dateStyle: "medium", timeStyle: "medium" });

// A child that is false, null or undefined is left out.
function make(tag, className, ...children) {
  const element = document.createElement(tag);
  if (className) element.className = className;
  element.append(...children.filter(Boolean));
  return element;
}

// Someone's words within a line of ours. Written right to left, they would otherwise reorder what stands around them.
const isolated = (text) => make("bdi", "", text);
const isolatedPieces = (pieces) => pieces.map(isolated);

function button(className, action, ...children) {
  return Object.assign(make("button", className, ...children), { type: "button", onclick: action });
}

function seconds(value) {
  if (value < 0.00995) return `${(value * 1000).toFixed(1)} ms`;
  if (value < 0.9995) return `${(value * 1000).toFixed(0)} ms`;
  if (value < 59.95) return `${value.toFixed(1)} s`;
  const minutes = Math.floor(Math.round(value) / 60);
  if (minutes < 60) return `${minutes} min ${Math.round(value) % 60} s`;
  return `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
}

function totalsOf(totals) {
  return Object.entries(totals).map(([name, value]) => make("div", "", make("dt", "caption", name), make("dd", "", value)));
}

// A decision has a verdict, and a verdict a tone: the class that colours it. The gravest comes first.

const SIGNS = { blocked: "✕", rewritten: "✎", approved: "✓", pending: "?", other: "•" };
const TONES = {
  blocked: "blocked", stopped: "blocked", refused: "blocked",
  rewritten: "rewritten", supplied: "rewritten", approved: "approved", asked: "pending",
};
const FAILURES = ["error", "timeout", "unknown", "invalid"];
const toneOf = (verdict) => TONES[verdict] ?? "other";

function chip(verdict, label, ...rest) {
  return make("span", `chip clip ${toneOf(verdict)}`, `${SIGNS[toneOf(verdict)]} ${label}`, make("span", "", ...rest));
}

// One for each verdict and author, however many slots they wrote.
function chipsOf(step) {
  const distinct = new Map(step.marks.map((mark) => [`${mark.verdict} ${mark.who}`, mark]));
  const chips = [...distinct.values()].map(({ verdict, who }) => chip(verdict, verdict, " by ", isolated(who)));
  if (FAILURES.includes(step.status)) chips.unshift(make("span", "chip pending", `! ${step.status}`));
  return chips;
}

// Give each row its `above`, `below` and `depth`, and return them in the order of their tree.
function linked(rows) {
  const byId = new Map(rows.map((row) => [row.id, Object.assign(row, { below: [] })]));
  const roots = [], ordered = [];
  for (const row of [...rows].sort((a, b) => a.id - b.id)) {
    row.above = byId.get(row.parent);
    row.depth = row.above ? row.above.depth + 1 : 0;
    (row.above?.below ?? roots).push(row);
  }
  const visit = (row) => {
    ordered.push(row);
    row.below.forEach(visit);
  };
  roots.forEach(visit);
  return ordered;
}
